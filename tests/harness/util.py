import base64
import contextlib
import os
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BOXFLEET_TEST_BUILD", ROOT / "build")).resolve()
BOXFLEET = BUILD / "boxfleet"
PATIENCE = 120  # how long a test waits before it fails

# A command that shows that it has begun, and runs until the test makes the file `go`.
HOLD = "touch begun; until [ -e go ]; do sleep 0.1; done"
HOLD_CELL = """import os, time
open("begun", "w").close()
while not os.path.exists("go"):
    time.sleep(0.02)
"""

SKILL = {"contents": {"SKILL.md": "---\nname: kept\ndescription: d\n---\n", "data": "1"}}


def unique(prefix="x"):
    return f"{prefix}{uuid.uuid4().hex[:10]}"


def b64(data):
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


def paths_below(top):
    """As `top.rglob("*")`, which raises if a daemon removes a directory meanwhile."""
    return [Path(folder, name) for folder, dirs, files in os.walk(top) for name in dirs + files]


def wait_for(condition, what, patience=PATIENCE):
    """Returns the first true value of `condition`. A long wait polls less often, to save CPU."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < patience, f"gave up waiting for {what}"
        time.sleep(min(max(waited / 10, 0.01), 0.05))
    return value


def given_time(attempt, got_far_enough, limits=(1, 4, 16, 64)):
    """For a test of a time limit, before which something must have happened.

    Returns the outcome of `attempt(seconds)` for the first limit that is long enough on this
    machine, or else for the last.
    """
    for seconds in limits:
        if got_far_enough(outcome := attempt(seconds)):
            break
    return outcome


@contextlib.contextmanager
def public_folder(parent="/var/tmp"):
    """A temporary directory that a sandbox's user can reach, unlike those of pytest."""
    folder = Path(tempfile.mkdtemp(prefix="boxfleet-", dir=parent))
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        subprocess.run(["chmod", "-Rf", "u+rwX", folder])
        subprocess.run(["rm", "-rf", folder], check=True)


def first_ephemeral_port():
    return int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])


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


def suspend(process):
    """Returns once every thread has stopped. On a busy machine, some run on after the signal."""

    def states():
        tasks = Path(f"/proc/{process.pid}/task").glob("*")
        return {fields[0] for task in tasks if (fields := stat_fields(task.name))}

    os.kill(process.pid, signal.SIGSTOP)
    wait_for(lambda: states() <= set("TtZX"), "a process to stop")


def children(pid):
    return [child for child in descendants(pid) if (stat_fields(child) or "  ")[1] == str(pid)]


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


def command_line(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")[:-1]
    except OSError:
        return []


def peak_mib(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def is_sanitized(pid):
    """ASan holds freed memory back, so such a process's peak says little."""
    return "libasan" in Path(f"/proc/{pid}/maps").read_text()
