"""The scripts of gateways."""

import json

from coord.support import LEASE_MS, SESSION, owner_of


def heartbeat(coord, name="g1", revision="", lease_ms=LEASE_MS):
    status = {"keys_revision": revision, "state": "ready"}
    return coord.run("gateway_heartbeat", name, lease_ms=lease_ms, status=status)


def expect(coord, fingerprint="mine", **args):
    job = {"job": "t:a", "type": "exec", "session": SESSION, "fingerprint": fingerprint}
    return coord.run("job_expect", "g1", **job | args).is_known


def test_gateway_heartbeat_removes_gateways_whose_lease_has_ended(empty):
    empty.redis.zadd("bf:gateways", {"dead": 1})
    assert heartbeat(empty).keys_revision == "0"
    assert empty.redis.zrange("bf:gateways", 0, -1) == ["g1"]
    assert 0 < empty.redis.pttl("bf:gateway:g1") <= LEASE_MS


def test_gateway_heartbeat_repeated(empty):
    empty.lose_reply("gateway_heartbeat", ignoring=["gateways"])
    assert heartbeat(empty).verdict == "ok"


def test_gateway_leave_keeps_the_others(empty):
    heartbeat(empty), heartbeat(empty, "g2")
    empty.run("gateway_leave", "g1")
    assert sorted(empty.dump()) == ["bf:gateway:g2", "bf:gateways"]


def test_gateway_leave_repeated(empty):
    heartbeat(empty)
    empty.lose_reply("gateway_leave")
    empty.run("gateway_leave", "g1")
    assert empty.dump() == {}


def test_keys_changed_lists_the_gateways_that_lack_this_change(empty):
    heartbeat(empty), heartbeat(empty, "g2")
    first = empty.run("keys_changed")
    assert sorted(first.lagging) == ["g1", "g2"]
    later = empty.run("keys_changed").revision
    assert heartbeat(empty, revision=later).keys_revision == later > first.revision
    assert empty.run("keys_changed", revision=first.revision).lagging == ["g2"]


def test_keys_changed_repeated_after_a_loss_of_data(empty):
    revision = empty.run("keys_changed").revision
    empty.redis.flushall()
    empty.lose_reply("keys_changed")
    empty.run("keys_changed", revision=revision)
    assert heartbeat(empty).keys_revision == revision


def test_job_expect_knows_only_the_same_job_and_marks_no_other(coord):
    assert not expect(coord)
    coord.redis.hset("bf:_job:t:a", "fingerprint", "mine")
    assert expect(coord) and not expect(coord, "other", mark_sec=60)
    assert not coord.redis.exists("bf:_expected:t:a")


def test_job_expect_repeated(coord):
    coord.lose_reply("job_expect")
    assert expect(coord, mark_sec=60) and 0 < coord.redis.ttl("bf:_expected:t:a") <= 60


def test_job_result_prefers_the_job_to_its_mark(coord):
    assert coord.run("job_result", job="t:a").state == ""
    expect(coord, mark_sec=60)
    assert coord.run("job_result", job="t:a").state == "queued"
    coord.redis.hset("bf:_job:t:a", mapping={"state": "done", "outcome": '{"ok":true}'})
    assert json.loads(coord.run("job_result", job="t:a").outcome)["ok"]


def test_job_result_repeated_in_a_recovery_does_not_deny_the_job(coord):
    coord.begin_recovery()
    coord.lose_reply("job_result")
    assert coord.run("job_result", job="t:a").verdict == "recovering"


def expose(coord, claim, *ids):
    ports = json.dumps({id: {"port": 80, "secret": "s"} for id in ids}) if ids else ""
    coord.run("session_update", **owner_of(claim), fields={"ports": ports}, jobs=[])


def test_port_find_follows_the_sessions_ports(coord):
    coord.worker_heartbeat(status={"tunnel_address": "10.0.0.1:9"})
    claim = coord.start()
    expose(coord, claim, "a", "b")
    found = coord.run("port_find", id="a")
    assert (found.session, found.address, found.may_have_sandbox) == (SESSION, "10.0.0.1:9", True)
    assert json.loads(found.exposure) == {"port": 80, "secret": "s"}
    expose(coord, claim, "b")
    assert coord.redis.hkeys("bf:_exposures") == ["b"]
    expose(coord, claim)
    assert not coord.redis.exists("bf:_exposures")


def test_port_find_does_not_deny_a_port_during_a_recovery(coord):
    assert coord.run("port_find", id="a").verdict == "ok"
    coord.begin_recovery()
    assert coord.run("port_find", id="a").verdict == "recovering"


def test_port_find_repeated(coord):
    expose(coord, coord.start(), "a")
    coord.lose_reply("port_find")
    assert coord.run("port_find", id="a").session == SESSION
