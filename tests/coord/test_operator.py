"""The scripts of the operator's commands."""

import pytest

from coord.support import DONE, SANDBOX, SESSION


def kill(coord, op="close"):
    return coord.run("session_kill", session=SESSION, id="op", op=op, body='{"id":"op"}')


@pytest.mark.parametrize(
    "script", ["drain", "job_show", "job_cancel", "session_list", "session_kill", "tenant"]
)
def test_a_command_does_nothing_while_redis_lacks_data(coord, script):
    coord.begin_recovery()
    assert coord.run(script).verdict == "recovering"
    coord.redis.flushall()
    assert (coord.run(script).verdict, coord.dump()) == ("empty", {})


def test_check_access_writes_and_leaves_nothing(empty):
    writes = empty.redis.info("persistence")["rdb_changes_since_last_save"]
    assert (empty.run("check_access").verdict, empty.dump()) == ("ok", {})
    assert empty.redis.info("persistence")["rdb_changes_since_last_save"] > writes


def test_check_access_repeated(empty):
    empty.lose_reply("check_access")
    assert empty.run("check_access").verdict == "ok"


def test_drain_reaches_only_the_run_that_is_meant(coord):
    assert coord.run("drain", worker="unknown").boot is None
    assert coord.run("drain", worker="w1", boot="earlier").boot is None
    assert coord.worker_heartbeat().verdict == "ok"
    coord.run("drain", worker="w1", boot="boot")
    assert coord.worker_heartbeat().verdict == "drain"


def test_drain_repeated(coord):
    coord.start()
    coord.lose_reply("drain")
    reply = coord.run("drain", worker="w1")
    assert (reply.boot, reply.sessions) == ("boot", 1) and reply.lease_ms > 0


def test_job_show_names_the_worker_only_while_the_job_runs(coord):
    claim = coord.start()
    assert coord.run("job_show", job="t:a").fields.worker == "w1"
    coord.finish(claim)
    assert coord.run("job_show", job="t:a").fields == coord.job("a")
    assert not coord.run("job_show", job="t:unknown").fields


def test_job_show_repeated(coord):
    coord.admit("a")
    coord.lose_reply("job_show")
    assert coord.run("job_show", job="t:a").fields.state == "queued"


def test_job_cancel_acts_by_the_jobs_state(coord):
    coord.start()
    coord.admit("b")
    states = [coord.run("job_cancel", job=f"t:{name}").target_state for name in "abbc"]
    assert states == ["running", "queued", "finished", "unknown"]
    assert (coord.taken(), coord.error_of("b"), coord.queue()) == (["cancel"], "cancelled", [])


def test_job_cancel_repeated(coord):
    coord.admit("a")
    coord.lose_reply("job_cancel")
    assert coord.run("job_cancel", job="t:a").target_state == "finished"


def test_session_list_pages_through_sessions_with_equal_times(coord):
    coord.redis.zadd("bf:sessions", {f"t:s{n}": 5 for n in range(700)} | {"u:s": 1})
    first = coord.run("session_list", tenant="t")
    second = coord.run("session_list", tenant="t", cursor=first.cursor)
    names = sorted(row.session for row in first.sessions + second.sessions)
    assert (names, second.cursor) == (sorted(f"s{n}" for n in range(700)), None)


def test_session_list_repeated(coord):
    coord.start(sandbox=SANDBOX)
    coord.lose_reply("session_list")
    [row] = coord.run("session_list").sessions
    assert (row.tenant, row.session, row.state, row.sandbox) == ("t", "s", "busy", "box")


def test_session_kill_cancels_the_jobs_and_reports_the_outcome_of_its_own(coord):
    claim = coord.start()
    coord.admit("b")
    assert kill(coord) == {"verdict": "ok", "known": True, "cancelled": 2, "outcome": None}
    coord.finish(claim)
    assert ("job", "op") in coord.taken()
    coord.finish(claim | {"id": "op", "seq": 2})
    assert kill(coord).outcome == DONE


def test_session_kill_has_nothing_to_hibernate_without_a_sandbox(coord):
    reply = kill(coord, "hibernate")
    assert (reply.known, reply.outcome, coord.queue()) == (False, '{"status":"completed"}', [])


def test_session_kill_repeated(coord):
    coord.start()
    coord.lose_reply("session_kill")
    assert (kill(coord).cancelled, coord.queue()) == (1, ["t:op"])


def test_tenant_erases_all_but_what_kafka_may_deliver_again(coord):
    coord.leave(coord.idle("a", offset=100), fields={})
    coord.leave(coord.idle("held", offset=200), fields={})
    coord.admit(coord.record("x", "u:t:s"))
    coord.run("job_cancel", job="t:future")
    coord.run("catalog_mirror", tenant="t", revision=1, digests={"a": "1"})
    coord.release(101)
    coord.run("tenant", tenant="t", op="suspend")
    assert coord.run("tenant", tenant="t", op="erase", cursor="0").cursor == "0"
    coord.run("tenant", tenant="t", op="remove")
    left = {key for key in coord.redis.keys("bf:*") if key.split(":")[2:3] == ["t"]}
    assert (left, coord.error_of("held")) == ({"bf:_job:t:held"}, "state_lost")
    assert coord.session("u:t:s") and not coord.redis.exists("bf:suspended", "bf:_cancels")


def test_tenant_erases_its_exposures_whichever_key_comes_first(coord):
    for n in range(20):
        coord.leave(coord.idle(f"j{n}", f"t:s{n}"), fields={"ports": f'{{"id{n}":{{}}}}'})
    coord.leave(coord.idle("other", "u:s"), fields={"ports": '{"kept":{}}'})
    coord.run("tenant", tenant="t", op="erase", cursor="0")
    assert coord.redis.hkeys("bf:_exposures") == ["kept"]


def test_tenant_repeated(coord):
    coord.lose_reply("tenant")
    assert not coord.run("tenant", tenant="t", op="suspend").changed
    assert coord.run("tenant", tenant="t", op="resume").changed
