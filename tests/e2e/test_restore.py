"""The restore of a backup, by the steps of docs/operations.md."""

import shutil

from harness.client import expect_ok
from harness.util import SKILL


def test_a_fleet_goes_back_to_a_copy_of_its_store(new_fleet, tmp_path):
    fleet = new_fleet(workers=1, lease_sec=3)
    session = fleet.session()
    expect_ok(session.register(SKILL))
    expect_ok(session.activate("kept"))
    session.sh("echo early > file")
    expect_ok(session.op("checkpoint"))
    shutil.copytree(fleet.blobs, tmp_path / "backup")

    session.sh("echo late > file")
    expect_ok(session.run("skill", op="delete", skill="kept"))
    for daemon in (*fleet.schedulers, *fleet.workers):
        daemon.stop()
    shutil.rmtree(fleet.blobs)
    shutil.copytree(tmp_path / "backup", fleet.blobs)
    fleet.redis.delete(*fleet.redis.keys("bf:*"))
    fleet.add("scheduler", "s2")
    fleet.add("worker", "w2")

    result = expect_ok(session.exec("cat file .skills/kept/data"))
    assert (result["stdout"], result["sandbox_state"]) == ("early\n1", "rolled_back")
