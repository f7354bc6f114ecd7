"""The guest's side of root: where it refuses to serve, and Debian's tools for users."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import debian, images
from harness.client import expect_error, expect_ok
from harness.root_saver import CAPABILITIES
from harness.util import PATIENCE, descendants, process_name, public_folder, wait_for

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="sandboxes with root need root")

GUEST = "/boxfleet/boxfleet-guest"
SOUND = {
    "init": ["--as-pid-1"],
    "program": ["--ro-bind", "program", "/boxfleet"],
    "capabilities": CAPABILITIES.split(),
    "files": [],
    "command": [GUEST, "serve", "--root=1000"],
}


def sandbox_argv(folder, **changes):
    """For a sandbox that runs no job. Start it in the folder."""
    parts = SOUND | changes
    (folder / "program").mkdir()
    shutil.copy(images.STATIC_GUEST, folder / "program")
    argv = ["bwrap", "--unshare-pid", "--unshare-net", "--die-with-parent", *parts["init"]]
    argv += ["--proc", "/proc", "--dev", "/dev", "--ro-bind", "/proc/sys", "/proc/sys"]
    argv += ["--dir", "/workspace", "--dir", "/tmp", *parts["program"], *parts["files"]]
    argv += [
        "--cap-drop",
        "ALL",
        *(w for c in parts["capabilities"] for w in ("--cap-add", f"CAP_{c}")),
    ]
    return [*argv, *parts["command"]]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"init": []}, "PID 1"),
        ({"program": ["--bind", "program", "/boxfleet"]}, "could replace"),
        ({"program": ["--ro-bind", "program/boxfleet-guest", GUEST]}, "could replace"),
        ({"files": ["--bind", "program/boxfleet-guest", GUEST]}, "could replace"),
        ({"capabilities": CAPABILITIES.replace("SETPCAP", "").split()}, "needs the capabilities"),
        ({"capabilities": CAPABILITIES.replace("KILL", "").split()}, "needs the capabilities"),
        ({"files": ["--dir", "/sys/fs/cgroup/cgroup.procs"]}, "could write to /sys/fs/cgroup"),
        ({"command": [GUEST, "serve", "--root=0"]}, "cannot be 0"),
        ({"command": [GUEST, "serve", "--root=me"]}, "takes the id"),
    ],
)
def test_it_refuses_to_serve_where_root_could_reach_it(tmp_path, changes, cause):
    argv = sandbox_argv(tmp_path, **changes)
    ended = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    assert ended.returncode == 1 and cause in ended.stderr


def test_it_completes_an_empty_image_and_drops_capabilities_that_it_does_not_need(tmp_path):
    argv = sandbox_argv(tmp_path, capabilities=[*CAPABILITIES.split(), "NET_RAW", "SYS_PTRACE"])
    with subprocess.Popen(argv, cwd=tmp_path) as bwrap:

        def serving_guest():
            guests = (p for p in descendants(bwrap.pid) if process_name(p) == "boxfleet-guest")
            return next((p for p in guests if len(os.listdir(f"/proc/{p}/task")) > 1), None)

        try:
            guest = Path(f"/proc/{wait_for(serving_guest, 'the guest to serve')}")
            status, top = (guest / "status").read_text(), guest / "root"
            assert "Uid:\t0\t1000\t0\t1000" in status
            for name, bits in {"Inh": 0, "Prm": 0x5FB, "Eff": 0x5FB, "Bnd": 0x4FB}.items():
                assert f"Cap{name}:\t{bits:016x}" in status
            users = "root:*:0:0::/root:/bin/sh\nsandbox:*:1000:1000::/workspace:/bin/sh\n"
            assert (top / "etc/passwd").read_text() == users
            assert (top / "etc/group").read_text() == "root:*:0:\nsandbox:*:1000:\n"
            sudo = top / "usr/local/bin/sudo"
            assert (os.readlink(sudo), sudo.lstat().st_uid, sudo.parent.stat().st_uid) == (
                GUEST,
                0,
                0,
            )
        finally:
            bwrap.kill()


@pytest.mark.exhaustive
def test_debians_tools_change_users_and_its_sudo_does_not_get_in_the_way(new_root_fleet):
    with public_folder() as packages:
        subprocess.run(["apt-get", "-qq", "download", "sudo"], cwd=packages, check=True)
        mounts = [{"source": str(packages), "target": "/packages"}]
        fleet = new_root_fleet(image=debian.image(), profiles={"default": {"mounts": mounts}})
        session = fleet.session()
        session.sh("sudo apt-get install -y /packages/sudo*.deb && test -u /usr/bin/sudo")
        session.sh("sudo useradd -m -G sudo -s /bin/bash alice")
        for script, name in {
            "su alice -c whoami": "alice",
            "su - sandbox -c whoami": "sandbox",
            "runuser -u alice whoami": "alice",
            "setpriv --reuid alice --regid alice --init-groups whoami": "alice",
            "/usr/lib/apt/apt-helper drop-privs -- whoami": "_apt",
            "sudo -iu alice whoami": "alice",
        }.items():
            assert session.sh(script, user="root") == session.sh(f"sudo {script}") == f"{name}\n"
        assert session.sh("bash -lc 'sudo whoami'") == "root\n"
        assert session.sh("id -Gn", user="alice") == "alice sudo\n"
        expect_error(session.exec("true", user=70000), "rejected", "invalid_job", "beyond")

        shell = session.spawn("sh", argv=["bash", "-i"], pty=True)
        for prompt, line in (("$ ", "sudo -i"), ("# ", "echo $- $0 $PWD"), ("-bash /root", "exit")):
            shell.expect(prompt)
            shell.write(f"{line}\n")
        shell.expect("logout")
        assert "job control" not in shell.text
        expect_ok(session.op("close"))
