"""Sandboxes without a session, and what Redis knows of the blob store."""

import json

from coord.support import LEASE_MS, SANDBOX, SESSION


def warm(coord, name, **more):
    return coord.run("warm_sandbox", name=name, reach="host", **{"boot": "boot"} | more).verdict


def reap(coord, step, worker="w1", **more):
    return coord.run("reap", worker, step=step, reach="host", lease_ms=LEASE_MS, **more)


def age_epoch(coord, *workers):
    for key in ("meta", *(f"worker:{worker}" for worker in workers)):
        coord.redis.hset(f"bf:{key}", "epoch", 1)


def usage(coord, op, number, **more):
    args = {"session": SESSION, "token": str(next(coord.numbers)), "op": op, "bytes": number}
    return coord.run("storage_usage", **args | more)


def test_warm_sandbox_does_not_retire_one_that_a_session_has_taken(coord):
    assert [warm(coord, "box"), warm(coord, "unused")] == ["ok", "ok"]
    assert warm(coord, "late", boot="earlier") == "evicted"
    coord.start(sandbox=SANDBOX)
    warm(coord, "box", retire=True)
    warm(coord, "unused", retire=True)
    assert coord.redis.hgetall("bf:_sandboxes") == {"box": SESSION}


def test_warm_sandbox_repeated(coord):
    coord.lose_reply("warm_sandbox")
    assert warm(coord, "box") == "ok"


def test_reap_waits_out_a_new_epoch_and_lets_one_worker_list(coord):
    coord.join("w2")
    assert reap(coord, "lock").verdict == "refused"
    age_epoch(coord, "w1", "w2")
    assert [reap(coord, "lock", worker).verdict for worker in ("w1", "w2")] == ["ok", "refused"]


def test_reap_selects_only_sandboxes_without_an_owner(coord):
    coord.start(sandbox=SANDBOX)
    warm(coord, "warm")
    age_epoch(coord, "w1")
    assert reap(coord, "select", names=["box", "warm", "stray"]).names == ["stray"]
    reap(coord, "destroyed", names=["stray"])
    assert not coord.redis.exists("bf:_retired:host")


def test_reap_repeated_selects_the_sandbox_again_a_lease_later(coord):
    age_epoch(coord, "w1")
    coord.lose_reply("reap")
    assert reap(coord, "select", names=["stray"]).names == []
    coord.redis.zincrby("bf:_retired:host", -LEASE_MS, "stray")
    assert reap(coord, "select", names=[]).names == ["stray"]


def test_catalog_mirror_keeps_the_latest_revision(coord):
    for revision, digests in [(1, {"old": "1"}), (3, {"new": "3"}), (2, {"late": "2"})]:
        coord.run("catalog_mirror", tenant="t", revision=revision, digests=digests)
    assert coord.redis.hgetall("bf:skills:t") == {"new": "3"}


def test_catalog_mirror_repeated(coord):
    coord.lose_reply("catalog_mirror")
    coord.run("catalog_mirror", tenant="t", revision=1, digests={"a": "1"})
    assert coord.redis.hgetall("bf:catalogs") == {"t": "1"}


def test_storage_usage_measures_at_first_and_sooner_while_a_tenant_is_refused(coord):
    assert usage(coord, "get", 100).must_measure
    usage(coord, "set", 70)
    usage(coord, "add", -20)
    coord.redis.hincrby("bf:_tenant:t", "measured_at", -1000)
    assert usage(coord, "get", 50) == {"verdict": "ok", "bytes": 50, "must_measure": False}
    assert usage(coord, "get", 49).must_measure


def test_storage_usage_repeated(coord):
    coord.start()
    usage(coord, "set", 10)
    coord.lose_reply("storage_usage")
    usage(coord, "add", 5)
    coord.redis.hset("bf:_tenant:t", "measured_at", 0)
    coord.lose_reply("storage_usage", ignoring=["measured_at"])
    assert usage(coord, "get", 100) == {"verdict": "ok", "bytes": 15, "must_measure": True}


def test_gc_lock_is_for_one_collection(coord):
    callers = [("w1", "a"), ("w2", "a"), ("w1", "b"), ("w1", "a")]
    verdicts = [coord.run("gc_lock", w, token=t, ttl_ms=LEASE_MS).verdict for w, t in callers]
    assert verdicts == ["ok", "refused", "refused", "ok"]


def test_gc_lock_repeated(coord):
    coord.lose_reply("gc_lock")
    assert coord.run("gc_lock", token="a", ttl_ms=LEASE_MS).verdict == "ok"


def test_gc_sweep_changes_with_each_sweep_and_when_redis_forgets(coord):
    def latest(tenant="t", **more):
        return coord.run("gc_sweep", tenant=tenant, **more).latest

    seen = [latest()]
    latest("other", begins=True)
    assert latest() == seen[0]
    seen.append(latest(begins=True))
    assert latest() == seen[1]
    coord.redis.delete("bf:_gc-sweep:t")
    seen.append(latest())
    coord.redis.hset("bf:meta", "epoch", 1)
    assert len({*seen, latest()}) == 4


def test_gc_sweep_repeated(coord):
    coord.lose_reply("gc_sweep")
    assert coord.run("gc_sweep", tenant="t").latest == coord.run("gc_sweep", tenant="t").latest


def claim(coord, op, token="", ms=LEASE_MS):
    return coord.run("gc_claim", tenant="t", op=op, token=token, ms=ms).verdict


def test_gc_claim_pauses_after_a_failure_until_there_is_new_garbage(coord):
    assert [claim(coord, "take", token) for token in "aba"] == ["ok", "busy", "ok"]
    claim(coord, "release", "a", ms=0)
    assert claim(coord, "take", "b") == "ok"
    claim(coord, "release", "b")
    assert claim(coord, "take", "c") == "refused"
    claim(coord, "reset")
    assert claim(coord, "take", "c") == "ok"
    claim(coord, "reset")
    assert [claim(coord, "take", token) for token in "dc"] == ["busy", "ok"]
    claim(coord, "release", "c")
    assert claim(coord, "take", "d") == "ok"


def test_gc_claim_repeated(coord):
    for op in ("take", "reset", "release"):
        coord.lose_reply("gc_claim")
        assert claim(coord, op, "a") == "ok"


def test_session_exists_does_not_guess(empty):
    assert empty.run("session_exists", session=SESSION).verdict == "empty"
    empty.scheduler_heartbeat()
    empty.join("w1")
    assert empty.run("session_exists", session=SESSION) == {"verdict": "ok", "exists": False}
    empty.begin_recovery()
    assert empty.run("session_exists", session=SESSION).verdict == "recovering"


def test_session_exists_repeated(coord):
    coord.admit("a")
    coord.lose_reply("session_exists")
    assert coord.run("session_exists", session=SESSION).exists


def test_gc_references_lists_active_skills_queued_blobs_and_jobs_that_may_pin(coord):
    package, text, blob = (letter * 64 for letter in "abc")
    skills = {"s": {"package": f"sha256:{package}", "instructions": f"sha256:{text}"}}
    coord.start(type="activate", sandbox=SANDBOX | {"skills": json.dumps(skills)})
    coord.admit(coord.record("b", type="attachment") | {"body": f'{{"blob":"sha256:{blob}"}}'})
    reply = coord.run("gc_references")
    assert reply.objects == [f"t/skills/{package}", f"t/skills/{text}", f"t/blobs/{blob}"]
    assert reply.pinning_jobs == [{"tenant": "t", "admitted_us": int(coord.job("a").admitted)}]
    coord.begin_recovery()
    assert coord.run("gc_references").verdict == "recovering"


def test_gc_references_repeated_gives_the_same_page(coord):
    coord.redis.zadd("bf:sessions", {f"t:s{n}": n for n in range(1, 251)})
    coord.lose_reply("gc_references")
    assert coord.run("gc_references").cursor == "200"
    assert coord.run("gc_references", cursor="200").cursor is None
