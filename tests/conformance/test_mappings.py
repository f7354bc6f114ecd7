"""Writes through a shared mapping, which need not change a file's times, on every backend."""

import base64
import gzip
import subprocess
from pathlib import Path

from harness.client import expect_ok


def test_a_write_through_a_mapping_after_a_checkpoint_is_saved(session, tmp_path):
    program, source = tmp_path / "map_file", Path(__file__).with_name("map_file.c")
    subprocess.run(["cc", "-static", "-s", "-o", program, source], check=True)
    packed = base64.b64encode(gzip.compress(program.read_bytes())).decode()
    session.sh("base64 -d | gunzip > map_file; chmod +x map_file; printf v0 > file", stdin=packed)
    writer = session.spawn("writer", "./map_file")
    writer.write("v1\n")
    writer.expect("v1")
    session.sh("sleep 0.1")  # waits out the clock tick in which mtimes are not trusted
    expect_ok(session.op("checkpoint"))
    writer.write("v2\n", eof=True)
    writer.finish()
    expect_ok(session.op("hibernate"))
    result = expect_ok(session.exec("cat file"))
    assert (result["sandbox_state"], result["stdout"]) == ("restored", "v2")
