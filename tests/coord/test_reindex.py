"""Listing the blob store's sessions in a Redis that has lost them."""

import json

from coord.support import LEASE_MS, SESSION

HOUR_MS = 3_600_000


def reindex(coord, worker="w1", **args):
    common = {"epoch": coord.redis.hget("bf:meta", "epoch"), "lock_ms": LEASE_MS}
    return coord.run("reindex", worker, **common | args).verdict


def copy(coord, now_ms=None, **fields):
    now_ms = now_ms or coord.now_ms()
    common = {
        "reindexed": "1",
        "retain_ms": str(HOUR_MS),
        "record_expires_ms": str(now_ms + 60_000),
    }
    return reindex(coord, session=SESSION, fields=common | fields, written_ms=now_ms)


def test_reindex_is_for_one_worker_once_in_an_epoch(coord):
    assert [reindex(coord, worker) for worker in ("w1", "w2")] == ["ok", "busy"]
    assert reindex(coord, epoch="1", is_last=True) == "busy"
    assert reindex(coord, is_last=True) == "ok"
    assert [reindex(coord, worker) for worker in ("w1", "w2")] == ["refused", "refused"]
    coord.begin_recovery()
    assert reindex(coord) == "recovering"
    coord.end_recovery()
    assert reindex(coord, "w2") == "ok"


def test_reindex_lists_a_session_until_its_record_expires(coord):
    now_ms = coord.now_ms()
    copy(coord, now_ms, workspace="saved", ends_ms="5", ports=json.dumps({"a": {"port": 80}}))
    assert coord.session().state == "hibernated"
    assert len(coord.run("session_find", tenant="t", limit=10).sessions) == 1
    assert coord.run("port_find", id="a").session == SESSION
    assert coord.redis.zscore("bf:_deadlines", SESSION) == 5
    assert coord.redis.zscore("bf:_retention", SESSION) == now_ms + 60_001


def test_reindex_leaves_out_a_closed_session(coord):
    reindex(coord)
    before = coord.dump()
    copy(coord, profile="default")
    assert coord.dump() == before


def test_reindex_leaves_a_session_that_redis_has(coord):
    coord.start()
    reindex(coord)
    before = coord.dump()
    copy(coord, workspace="saved")
    assert coord.dump() == before


def test_reindex_makes_a_copy_that_answers_no_job(coord):
    copy(coord, workspace="saved")
    coord.admit(coord.record("a", type="session", op="status"))
    assert coord.job("a").state == "queued"


def test_reindex_repeated(coord):
    coord.lose_reply("reindex")
    copy(coord, workspace="saved")
    assert coord.session().state == "hibernated"
    coord.lose_reply("reindex")
    assert reindex(coord, is_last=True) == "refused"
