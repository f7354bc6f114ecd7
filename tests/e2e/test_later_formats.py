"""What a later release has stored is left alone, and the refusal says to upgrade."""

import json
import os

import pytest

from harness.client import expect_ok
from harness.util import HOLD, PATIENCE, wait_for

REFUSAL = "the keys have layout 3, and this version knows only 2"


def contents(redis):
    return {key: redis.execute_command("DUMP", key, NEVER_DECODE=True) for key in redis.scan_iter()}


def test_daemons_wait_out_a_later_layout(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=60)
    session = fleet.session()
    running = session.start(HOLD)
    fleet.await_file(session, "begun")
    fleet.redis.hset("bf:meta", "layout", 3)
    fleet.redis.config_resetstat()
    late = session.start("true")
    (fleet.workspace(session) / "go").touch()
    wait_for(lambda: all(REFUSAL in daemon.log() for daemon in fleet.daemons), "the refusals")
    wait_for(lambda: fleet.redis.info()["total_connections_received"] > 20, "them to try again")
    assert fleet.redis.hget(f"bf:_job:default:{running}", "state") == "running"
    assert not fleet.redis.exists(f"bf:_job:default:{late}")

    fleet.redis.hset("bf:meta", "layout", 2)
    for job in (running, late):
        expect_ok(fleet.client.result(job))


def test_commands_refuse_a_later_layout(new_fleet):
    fleet = new_fleet(workers=1)
    session = fleet.session()
    job = expect_ok(session.exec("true"))["id"]
    for daemon in fleet.daemons:
        daemon.stop()
    fleet.redis.hset("bf:meta", "layout", 3)
    before = contents(fleet.redis)
    garbage = fleet.blobs / "default" / "blobs" / ("0" * 64)
    garbage.parent.mkdir()
    garbage.touch()
    os.utime(garbage, (0, 0))
    for command in (
        ["drain", "w1"],
        ["session", "list"],
        ["session", "kill", session.name],
        ["job", "show", job],
        ["job", "cancel", job],
        ["tenant", "delete", "default", "--yes"],
        ["gc"],
        ["doctor"],
    ):
        done = fleet.cli(*command)
        said = done.stdout + done.stderr
        assert done.returncode == 1 and REFUSAL in said and "upgrade" in said, (command, said)
    assert contents(fleet.redis).items() <= before.items()  # some keys expire
    assert garbage.exists()


@pytest.mark.parametrize(
    ("mark", "cure"),
    [({"format": 2, "id": "ab"}, "upgrade"), ({"format": 2}, "upgrade"), ({"id": "ab"}, "damaged")],
)
def test_a_worker_refuses_a_mark_that_it_cannot_read(new_fleet, mark, cure):
    fleet = new_fleet(schedulers=0, workers=0)
    path = fleet.blobs / ".fleet.json"
    fleet.blobs.mkdir(exist_ok=True)
    path.write_text(json.dumps(mark))
    worker = fleet.start("worker", "w1")
    worker.killed = True
    assert worker.process.wait(PATIENCE) == 1 and cure in worker.log()
    assert json.loads(path.read_text()) == mark
