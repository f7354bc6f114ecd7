"""Sessions without a worker come back from the blob store when Redis has lost its data."""

from harness.client import expect_ok
from harness.stores import Folder, move_deadline_to_the_past, record_key
from harness.util import wait_for


def listed(fleet):
    sessions = expect_ok(fleet.client.run({"type": "session", "op": "list"}))["sessions"]
    return {each.pop("session"): each for each in sessions}


def await_reindex(fleet):
    def is_done():
        epoch, indexed = fleet.redis.hmget("bf:meta", "epoch", "indexed")
        return epoch and epoch == indexed

    wait_for(is_done, "a worker to have read the records")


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
    store = Folder(fleet.blobs)
    stored = {key: store.read(key) for key in map(record_key, (resting, paused))}
    move_deadline_to_the_past(store, overdue)
    wait_for(lambda: not fleet.redis.keys("bf:_held:*"), "Kafka to have committed every job")
    store.write(record_key(damaged), b"{")
    fleet.redis.flushall()
    fleet.add("worker", "w2")

    await_reindex(fleet)
    wait_for(lambda: set(listed(fleet)) == {resting.name, paused.name}, "the overdue one's close")
    for name, entry in listed(fleet).items():
        varying = dict.fromkeys(("used_at", "checkpoint_at"))
        assert entry | varying == before[name] | varying
    assert {key: store.read(key) for key in stored} == stored
    assert resting.sh("cat file") == "kept\n"
    assert expect_ok(paused.op("resume"))["was_paused"]
    assert paused.sh("cat file") == "kept\n"
    assert not fleet.redis.hexists(f"bf:session:default:{paused.name}", "reindexed")
