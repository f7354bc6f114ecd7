"""The harness's ports, on which every suite that runs beside another depends."""

import subprocess
import sys

from harness.ports import free_ports
from harness.util import ROOT, first_ephemeral_port


def test_a_port_goes_to_one_caller_and_is_not_the_kernels_to_give():
    ours = free_ports(400)
    program = "from harness.ports import free_ports; print(*free_ports(400))"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT / "tests")
    ports = {*ours, *map(int, printed.split())}
    assert len(ports) == 800
    assert max(ports) < first_ephemeral_port()
