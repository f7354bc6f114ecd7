import base64
import os
import socket
import time
import uuid
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BOXFLEET_TEST_BUILD", ROOT / "build")).resolve()
BOXFLEET = BUILD / "boxfleet"
PATIENCE = 60

# A command that shows that it has begun, and runs until the test makes the file `go`.
HOLD = "touch begun; until [ -e go ]; do sleep 0.02; done"


def unique(prefix="x"):
    return f"{prefix}{uuid.uuid4().hex[:10]}"


def b64(data):
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


def wait_for(condition, what, patience=PATIENCE):
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def clean_env(**extra):
    """This process's environment without boxfleet's own variables."""
    return {k: v for k, v in os.environ.items() if not k.startswith("BOXFLEET_")} | extra


def stat_fields(pid):
    """The fields of /proc/PID/stat after the name, or None if the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None


def is_running(pid):
    fields = stat_fields(pid)
    return bool(fields) and fields[0] != "Z"


def descendants(pid):
    parents = {}
    for entry in os.listdir("/proc"):
        if entry.isdigit() and (fields := stat_fields(entry)):
            parents.setdefault(int(fields[1]), []).append(int(entry))
    found = list(parents.get(pid, []))
    for child in found:
        found += parents.get(child, [])
    return found


def process_name(pid):
    try:
        return Path(f"/proc/{pid}/comm").read_text().strip()
    except OSError:
        return None


def peak_mib(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024
