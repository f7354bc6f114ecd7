"""What is particular to `root: true` on Docker. tests/conformance has the rest."""

import contextlib

import pytest

from harness.client import expect_ok
from harness.docker import RemappedEngine
from harness.util import public_folder, wait_for


def shared(folder, mode):
    return {"mounts": [{"source": str(folder), "target": "/shared", "mode": mode}]}


def test_the_container_has_few_capabilities_and_leaves_nothing(engine, new_root_fleet):
    fleet = new_root_fleet("docker")
    assert "is user 0 of the engine's host" in fleet.workers[0].log()
    session = fleet.session()
    assert "Read-only" in session.exec("touch /boxfleet/new", user="root")["stderr"]
    name = fleet.session_record(session)["sandbox"]
    assert fleet.site.sandboxes(fleet) == {name}
    host = engine.inspect(name)["HostConfig"]
    assert (host["CapDrop"], len(host["CapAdd"])) == (["ALL"], 9)
    assert host["RestartPolicy"]["Name"] in ("", "no")
    assert f"{name}-guest" in engine.volumes()

    expect_ok(session.op("close"))
    wait_for(lambda: not any(name in each for each in engine.volumes()), "its volumes to go")
    refusal = fleet.refusal_of(fleet.site.profile | shared(fleet.folder, "rw"))
    assert "set-user-id program" in refusal and "userns-remap" in refusal


@pytest.mark.exhaustive
def test_with_userns_remap_root_is_not_the_hosts(engine, new_fleet):
    """`engine` skips it where none can run."""
    with (
        public_folder() as folder,
        contextlib.closing(RemappedEngine(folder / "engine")) as remapped,
    ):
        (folder / "shared").mkdir()
        (folder / "shared").chmod(0o777)
        profile = remapped.profile(root=True, **shared(folder / "shared", "rw"))
        fleet = new_fleet(workers=1, **remapped.settings(default=profile))
        session = fleet.session()
        session.sh("touch /shared/own; echo kept > /file; chown 7 /file", user="root")
        assert (folder / "shared/own").stat().st_uid == remapped.first_id
        expect_ok(session.op("hibernate"))
        assert session.sh("touch mine; stat -c %u /file mine") == "7\n1000\n"
        assert "userns-remap" not in fleet.workers[0].log()
        expect_ok(session.op("close"))
