"""Leases, takeovers, and Redis's recovery."""

import contextlib

import pytest

from coord.support import DONE, SANDBOX, SESSION, Tool, held, owner_of

HEARTBEAT_TIMES = ("workers", "schedulers", "_profiles", "beat")


def end_lease(coord, worker="w1"):
    coord.redis.zadd("bf:workers", {worker: 1})


def test_worker_heartbeat_lets_one_run_have_an_id(coord):
    coord.start()
    assert coord.worker_heartbeat(boot="new", is_joining=True).verdict == "id_taken"
    end_lease(coord)
    assert coord.worker_heartbeat(boot="new", is_joining=True).verdict == "ok"
    assert coord.worker_heartbeat().verdict == "evicted"
    assert (coord.session().state, coord.queue()) == ("waiting", ["t:a"])


def test_worker_heartbeat_gives_equal_specs_one_revision_and_a_new_spec_a_higher(coord):
    def revision(worker, signature):
        specs = [{"profile": "default", "signature": signature}]
        return coord.worker_heartbeat(worker, is_joining=True, specs=specs).specs[0].revision

    assert 0 < revision("w2", "old") == revision("w3", "old") < revision("w4", "new")


def test_worker_heartbeat_withdraws_an_unavailable_profile_if_another_worker_has_it(coord):
    def offer():
        coord.worker_heartbeat(status={"unavailable": "default"})
        return coord.redis.hmget("bf:worker:w1", "profiles", "capacity")

    assert offer() == ["default", "4"]
    coord.join("w2")
    assert offer() == ["", "0"]


def test_worker_heartbeat_adopts_orphans_in_reach(coord):
    coord.start(sandbox=SANDBOX)
    coord.run("worker_leave", boot="boot")
    coord.join("far", reaches="elsewhere")
    assert coord.session().state == "orphaned"
    coord.join("w2", capacity=0)
    assert (coord.session().state, coord.session().worker) == ("busy", "w2")


def test_worker_heartbeat_evicts_a_worker_that_missed_the_recovery(coord):
    coord.join("w2")
    coord.begin_recovery()
    coord.end_recovery()
    assert coord.worker_heartbeat("w2").verdict == "evicted"


def test_worker_heartbeat_repeated(coord):
    coord.lose_reply("worker_heartbeat", ignoring=HEARTBEAT_TIMES)
    reply = coord.worker_heartbeat("w2", is_joining=True, latencies={"ran 1 2": 3})
    assert (reply.verdict, coord.redis.hgetall("bf:_latency")) == ("ok", {"ran 1 2": "3"})


@pytest.mark.parametrize("retry", [False, True])
def test_scheduler_heartbeat_takes_a_dead_workers_sessions_and_later_their_sandboxes(coord, retry):
    coord.start(sandbox=SANDBOX, retry=retry)
    end_lease(coord)
    coord.scheduler_heartbeat()
    assert coord.session().state == "busy"  # Redis may have been unreachable for the worker too
    coord.run_maintenance()
    assert coord.session().state == "orphaned"
    coord.redis.zadd("bf:orphans:host", {SESSION: 1})
    coord.run_maintenance()
    assert "sandbox" not in coord.session()
    assert coord.queue() == ["t:a"] if retry else coord.error_of("a") == "sandbox_lost"


def test_scheduler_heartbeat_expires_jobs_and_unused_sessions(coord):
    claim = coord.idle()
    coord.leave(claim, fields={"workspace": "saved", "retain_ms": "1"})
    coord.admit(coord.record("b", "t:other", expires_ms=coord.now_ms() + 60_000))
    for key, member in [("sessions", SESSION), ("_retention", SESSION), ("_expiries", "t:b")]:
        coord.redis.zadd(f"bf:{key}", {member: 1})
    coord.scheduler_heartbeat()
    assert (coord.session(), coord.error_of("b")) == ({}, "expired")
    assert coord.redis.zrange("bf:_expired:t", 0, -1) == [SESSION]


def test_scheduler_heartbeat_keeps_cancel_markers_while_a_scheduler_is_behind(coord):
    coord.run("job_cancel", job="t:a")
    coord.redis.zadd("bf:_cancels", {"_cancel:t:a": 1})
    coord.scheduler_heartbeat("s2", status={"behind": 1})
    coord.run_maintenance()
    assert coord.redis.exists("bf:_cancel:t:a")
    coord.scheduler_heartbeat("s2")
    coord.run_maintenance()
    assert not coord.redis.exists("bf:_cancel:t:a")


def test_scheduler_heartbeat_restores_its_backup_in_an_emptied_redis(coord):
    coord.run("tenant", tenant="t", op="suspend")
    before = coord.scheduler_heartbeat()
    coord.redis.flushall()
    after = coord.scheduler_heartbeat(uncommitted={"jobs:0": "7"})
    assert after.epoch != before.epoch and after.created != before.created
    assert coord.redis.hget("bf:meta", "recovery") == "on"
    assert [coord.redis.smembers(f"bf:{key}") for key in ("_unannounced", "suspended")] == [
        {"w1"},
        {"t"},
    ]
    assert coord.redis.hgetall("bf:_unheld") == {"jobs:0": "7"}


def test_scheduler_heartbeat_repeated(empty):
    empty.lose_reply("scheduler_heartbeat", ignoring=HEARTBEAT_TIMES)
    incident = {"kind": "jobs_lost", "ttl_ms": 60_000, "message": "why"}
    assert empty.scheduler_heartbeat(incidents=[incident]).schedulers == 1
    assert empty.redis.get("bf:incident:jobs_lost") == "why"
    assert not empty.redis.hexists("bf:meta", "recovery")


def test_scheduler_leave_removes_only_the_caller(coord):
    coord.scheduler_heartbeat("s2")
    coord.run("scheduler_leave", "s2")
    assert coord.redis.zrange("bf:schedulers", 0, -1) == ["s1"]
    assert not coord.redis.exists("bf:_inbox:s2", "bf:scheduler:s2")


def test_scheduler_leave_repeated(coord):
    coord.lose_reply("scheduler_leave")
    assert coord.run("scheduler_leave", "s1").verdict == "ok"


def test_worker_leave_is_only_for_the_run_that_has_the_id(coord):
    coord.run("worker_leave", boot="earlier")
    assert coord.redis.zrange("bf:workers", 0, -1) == ["w1"]


def test_worker_leave_fails_a_job_that_has_outlived_twenty_workers(coord):
    coord.start(sandbox=SANDBOX)
    for _ in range(20):
        assert coord.job("a").state == "running"
        coord.run("worker_leave", boot="boot")
        coord.join("w1")
    assert coord.error_of("a") == "sandbox_lost"


def test_worker_leave_repeated(coord):
    coord.start(sandbox=SANDBOX)
    coord.lose_reply("worker_leave")
    coord.run("worker_leave", boot="boot")
    assert (coord.session().state, coord.job("a").interruptions) == ("orphaned", "1")


def test_check_server_changes_nothing_on_the_same_server(coord):
    before = coord.dump()
    coord.run("check_server")
    assert coord.dump() == before


def test_check_server_repeated_begins_one_recovery_on_another_server(coord):
    coord.redis.hset("bf:meta", "server", "0123")
    coord.lose_reply("check_server")
    coord.run("check_server")
    assert coord.redis.smembers("bf:_unannounced") == {"w1"}
    assert (coord.take().verdict, coord.worker_heartbeat().verdict) == ("recovering", "announce")


def ledger_row(coord, record):
    known = {"id": record["job"][2:], "fingerprint": record["fingerprint"], "summary": DONE}
    return known | {"first": f"jobs:0:{record['offset']}", "ended_ms": str(coord.now_ms())}


def test_session_announce_restores_the_running_job_and_the_ledger(coord):
    old, record = coord.record("old"), coord.record("a")
    claim = coord.start(offset=record["offset"])
    coord.begin_recovery()
    running = held(claim, type="exec", fingerprint=record["fingerprint"])
    ledger = [ledger_row(coord, old)]
    reply = coord.announce(claim, fields=SANDBOX, has_ledger=True, ledger=ledger, jobs=[running])
    assert (reply.running, reply.seq, coord.worker_heartbeat().verdict) == (["a"], 1, "ok")
    coord.end_recovery()
    coord.admit(old, record)
    assert (coord.inbox(), coord.queue()) == ([("result", old["ticket"], DONE)], [])
    assert coord.finish(claim).ledger_length == 2


def test_session_announce_yields_to_a_later_fence_and_needs_the_current_epoch(coord):
    claim = coord.idle()
    coord.begin_recovery()
    assert coord.announce(claim, epoch="1").verdict == "unannounced"
    coord.announce(claim, "w2", fence=claim["fence"] + 1)
    assert coord.announce(claim).verdict == "fenced"


def test_session_announce_ends_a_job_that_the_session_record_has_an_outcome_for(coord):
    record = coord.record("a")
    claim = coord.start(offset=record["offset"])
    ledger = [ledger_row(coord, record)]
    reply = coord.run("session_announce", has_ledger=True, ledger=ledger, **owner_of(claim))
    assert reply.verdict == "ok" and not reply.running
    assert (coord.job("a").outcome, coord.session().state) == (DONE, "ready")


def test_session_announce_repeated(coord):
    claim = coord.start()
    coord.begin_recovery()
    coord.lose_reply("session_announce")
    assert coord.announce(claim, jobs=[held(claim)]).running == ["a"]


def test_memory_info_says_so_if_info_is_refused(empty, redis_server):
    assert empty.run("memory_info").verdict == "ok"
    empty.redis.execute_command("ACL", "SETUSER", "blind", "on", ">pw", "~bf:*", "+@all", "-info")
    with contextlib.closing(Tool(redis_server.url.replace("//", "//blind:pw@"))) as blind:
        assert blind.run("memory_info", "w1", {}).verdict == "refused"


def test_memory_info_repeated_in_a_full_redis(coord):
    coord.redis.config_set("maxmemory", 1)
    try:
        coord.lose_reply("memory_info")
        reply = coord.run("memory_info")
    finally:
        coord.redis.config_set("maxmemory", 0)
    assert (reply.policy, reply.limit) == ("noeviction", 1) and reply.used > 1


def test_gauges_measures_the_queues_and_samples_latencies(coord):
    coord.start()
    coord.admit("b", coord.record("c", "t:other"))
    coord.worker_heartbeat(latencies={"ran 1000 3000": 9, "ran 9000 11000": 1})
    jobs = [{"ticket": name, "job": f"t:{name}"} for name in "abc"]
    reply = coord.run("gauges", "s1", jobs=jobs, other_queued=5, oldest_unadmitted_ms=10**7)
    assert [job.ticket for job in reply.jobs if job.is_running] == ["a"]
    assert reply.fleet == {"queued": 7, "oldest_queued_ms": 10**7, "orphaned": 0} | {
        "workers": 1,
        "sessions": 2,
        "waiting": 1,
    }
    [(_, sample)] = coord.redis.xrange("bf:history")
    assert (sample["ran_p50_ms"], sample["ran_p99_ms"]) == ("2.000", "10.000")
    assert coord.run("gauges", "unknown").verdict == "evicted"


def test_gauges_repeated(coord):
    coord.lose_reply("gauges")
    coord.run("gauges", "s1")
    assert coord.redis.xlen("bf:history") == 1
