"""What is particular to `root: true` on bubblewrap. tests/conformance has the rest."""

import subprocess
from pathlib import Path

import pytest

from harness.client import expect_ok
from harness.util import public_folder

BASE = 1878982656


def test_root_is_no_user_of_the_host_and_cannot_leave_one_a_program(new_root_fleet):
    with public_folder() as shared:
        shared.chmod(0o777)
        mounts = [{"source": str(shared), "target": "/shared", "mode": "rw"}]
        fleet = new_root_fleet(profiles={"default": {"mounts": mounts}})
        (shared / "hosts").write_text("of the host's root")
        session = fleet.session()
        maps = session.sh("cat /proc/self/uid_map /proc/self/gid_map", user="root")
        assert maps.split() == ["0", str(BASE), "65536"] * 2
        session.sh("cp /bin/busybox /shared/own; chmod 6755 /shared/own", user="root")
        assert ((shared / "own").stat().st_uid, (shared / "own").stat().st_gid) == (BASE, BASE)
        for command in (
            "echo >> /shared/hosts",
            "chmod u+s /shared/hosts",
            "chown 0 /shared/hosts",
        ):
            assert not session.exec(command, user="root")["ok"]

    [guest] = fleet.guests().values()
    status = Path(f"/proc/{guest}/status").read_text()
    assert f"Uid:\t{BASE}\t{BASE + 1000}\t{BASE}\t" in status
    layout = session.sh("stat -c '%a %u' / /workspace /tmp; hostname -i")
    assert layout.split() == ["755", "0", "755", "1000", "1777", "1000", "127.0.0.1"]


def test_workspace_mb_covers_the_roots_changes(new_root_fleet):
    session = new_root_fleet(profiles={"default": {"workspace_mb": 32}}).session()
    session.sh("dd if=/dev/zero of=/big bs=1M count=20", user="root")
    for path in ("/workspace/more", "/more"):
        full = session.exec(f"dd if=/dev/zero of={path} bs=1M count=20; rm {path}", user="root")
        assert "No space left" in full["stderr"]
    session.sh("rm /big; dd if=/dev/zero of=/workspace/more bs=1M count=20", user="root")


def test_without_a_disk_its_files_are_closed_to_the_hosts_users(new_root_fleet):
    fleet = new_root_fleet(profiles={"default": {"workspace_mb": 0}})
    session = fleet.session()
    session.sh("echo kept > /file; echo t > /tmp/t; chmod 644 /tmp/t; rm /bin/vi", user="root")
    [file] = fleet.site.folders(fleet, "bf-*/volume/tmp/t")
    read = subprocess.run(["cat", file], user=65534, capture_output=True, text=True)
    assert "denied" in read.stderr
    expect_ok(session.op("hibernate"))
    assert session.sh("cat /file; test ! -L /bin/vi") == "kept\n"


@pytest.mark.exhaustive
def test_it_works_in_a_state_dir_that_only_root_can_enter(new_root_fleet, tmp_path):
    tmp_path.chmod(0o700)
    fleet = new_root_fleet(state_dir=str(tmp_path / "state"))
    assert fleet.session().sh("touch /new; id -u", user="root") == "0\n"


def test_a_profile_that_cannot_be_kept_safe_is_refused(new_root_fleet):
    fleet = new_root_fleet(schedulers=0, workers=0)
    profile = fleet.site.profile
    over_guest = {"mounts": [{"source": "/usr", "target": "/boxfleet", "mode": "ro"}]}
    assert "the guest is in /boxfleet" in fleet.refusal_of(profile | over_guest)
    said = fleet.refusal_of(profile, BOXFLEET_SANDBOX_UID=str(BASE + 5))
    assert "sandbox_uid is among" in said

    commands = {key: ["true", "{name}"] for key in ("create", "attach", "destroy")}
    assert "create must use {root}" in fleet.refusal_of(profile | commands | {"backend": "command"})

    unprivileged = ["unshare", "--user", "--map-user=7", "--map-group=7"]
    assert "needs a worker that runs as root" in fleet.refusal_of(profile, unprivileged)
    with_one_id = ["unshare", "--user", "--map-root-user"]
    assert "cannot start a sandbox with root" in fleet.refusal_of(profile, with_one_id)
