"""Sessions without a worker come back from the blob store when Redis has lost its data."""

import json

from harness.client import expect_ok
from harness.util import wait_for


def listed(fleet):
    sessions = expect_ok(fleet.client.run({"type": "session", "op": "list"}))["sessions"]
    return {each.pop("session"): each for each in sessions}


def await_reindex(fleet):
    def is_done():
        epoch, indexed = fleet.redis.hmget("bf:meta", "epoch", "indexed")
        return epoch and epoch == indexed

    wait_for(is_done, "a worker to have read the records")


def record_of(fleet, session):
    paths = fleet.blobs.glob("default/sessions/*.json")
    [path] = [path for path in paths if json.loads(path.read_text())["session"] == session.name]
    return path


def test_sessions_are_listed_as_before_and_end_on_time(new_fleet):
    profile = {"choices": {"max_memory_mb": 4096}}
    fleet = new_fleet(workers=1, lease_sec=1, profiles={"default": profile})
    resting, paused, overdue, closed, damaged = sessions = [fleet.session() for _ in range(5)]
    expect_ok(resting.op("configure", labels={"a": "b"}, memory_mb=300, ttl_sec=6000))
    expect_ok(paused.op("configure", paused_retain_sec=6000))
    for session in sessions:
        session.sh("echo kept > file")
    expect_ok(paused.op("pause"))
    expect_ok(closed.op("close"))
    expect_ok(resting.op("hibernate"))
    for session in (resting, paused):
        fleet.await_state(session, "hibernated")
    before = listed(fleet)
    fleet.workers[0].stop()
    stored = {
        path: path.read_bytes() for path in (record_of(fleet, resting), record_of(fleet, paused))
    }
    record = json.loads((path := record_of(fleet, overdue)).read_text())
    path.write_text(json.dumps(record | {"fields": record["fields"] | {"ends_ms": "1"}}))
    damaged_path = record_of(fleet, damaged)
    wait_for(lambda: not fleet.redis.keys("bf:_held:*"), "Kafka to have committed every job")
    damaged_path.write_text("{")
    fleet.redis.flushall()
    fleet.add("worker", "w2")

    await_reindex(fleet)
    wait_for(lambda: set(listed(fleet)) == {resting.name, paused.name}, "the overdue one's close")
    for name, entry in listed(fleet).items():
        varying = dict.fromkeys(("used_at", "checkpoint_at"))
        assert entry | varying == before[name] | varying
    assert {path: path.read_bytes() for path in stored} == stored
    assert resting.sh("cat file") == "kept\n"
    assert expect_ok(paused.op("resume"))["was_paused"]
    assert paused.sh("cat file") == "kept\n"
    assert not fleet.redis.hexists(f"bf:session:default:{paused.name}", "reindexed")
