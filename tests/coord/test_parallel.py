"""Several jobs of a session at once."""

import json

import pytest

from coord.support import DONE, SANDBOX, SESSION, describe, held

MAX_RUNNING, WINDOW, MAX_POLLS = 64, 128, 192


def ids(prefix, count):
    return [f"{prefix}{n}" for n in range(count)]


def run(coord, *records, sandbox=SANDBOX):
    """Gives a new session to w1. Returns the claims of the jobs that start."""
    coord.admit(*records)
    coord.assign()
    claims = coord.claims()
    if sandbox:
        coord.update(next(iter(claims.values())), fields=sandbox)
    return claims


def cancel(coord, name):
    return coord.run("job_cancel", job=f"t:{name}").target_state


def wanted_profiles(coord):
    return [placement.profile for placement in coord.scan().sessions]


def test_take_starts_parallel_jobs_beside_one_from_the_queue(coord):
    claims = run(coord, "a", "b", coord.parallel("p"), coord.parallel("q"))
    assert {name: claim["seq"] for name, claim in claims.items()} == {"p": 1, "q": 2, "a": 3}
    assert (coord.session().job, coord.session().queued) == ("a", "1")
    coord.finish(claims["a"])
    assert coord.taken() == [("job", "b")]
    coord.admit(coord.parallel("r"))
    assert coord.taken() == [("job", "r")]


def test_take_starts_at_most_64_parallel_jobs_and_the_others_in_order(coord):
    names = ids("p", WINDOW + 5)
    claims = run(coord, *map(coord.parallel, names), "a")
    assert list(claims) == [*names[:MAX_RUNNING], "a"]
    coord.finish(claims.pop("a"))
    assert coord.taken() == []
    for name in names[MAX_RUNNING:]:
        coord.finish(claims.popitem()[1])
        claims |= (started := coord.claims())
        assert list(started) == [name]
    assert coord.session().queued == coord.session().queued_bytes == "0"


def test_reads_have_slots_of_their_own_and_keep_no_other_job_from_starting(coord):
    run(coord, coord.parallel("p"))
    reads = ids("r", MAX_POLLS + 1)
    coord.admit(*(coord.process_record(name, "read") for name in reads))
    claims = coord.claims()
    assert list(claims) == reads[:MAX_POLLS]
    coord.admit(coord.process_record("w", "write"), *map(coord.parallel, ids("q", MAX_RUNNING)))
    assert list(coord.claims()) == ["w", *ids("q", MAX_RUNNING - 2)]
    coord.finish(claims["r0"])
    assert list(coord.claims()) == reads[MAX_POLLS:]


def test_take_repeated_hands_jobs_out_again_in_the_order_of_their_numbers(coord):
    first = run(coord, coord.parallel("p"), "a")
    coord.admit(coord.parallel("q"))
    cancel(coord, "p")
    coord.lose_reply("take")
    coord.take()
    entries = coord.take(connection=1).entries
    assert [(e.kind, e.seq) for e in entries] == [*(("job", n) for n in (1, 2, 3)), ("session", 3)]
    assert [e.job.is_cancelled for e in entries[:3]] == [True, False, False]
    assert coord.finish(first["a"]).verdict == "ok"


def test_take_renumbers_the_jobs_once_for_a_new_owner(coord):
    old = run(coord, coord.parallel("p"), coord.parallel("q"), "a")
    coord.join("w2")
    coord.run("worker_leave", boot="boot")
    cancel(coord, "q")
    *jobs, _ = coord.take("w2").entries  # the cancel comes with its job
    assert [e.seq for e in jobs if e.kind == "job"] == [4, 5, 6]
    *jobs, _ = coord.take("w2", connection=1).entries
    assert [(json.loads(e.job.body)["id"], e.seq, e.job.is_cancelled) for e in jobs] == [
        ("a", 4, False),
        ("p", 5, False),
        ("q", 6, True),
    ]
    assert {e.job.sent_to for e in jobs} == {"guest-1"}
    assert coord.finish(old["p"], "w2", fence=jobs[0].fence).verdict == "not_running"
    assert coord.finish(old["p"], "w2", fence=jobs[0].fence, seq=5).verdict == "ok"


def test_take_keeps_the_order_of_each_process(coord):
    record = coord.process_record
    claims = run(
        coord,
        record("start", "start", parallel=True),
        record("write", "write"),
        record("stop", "stop"),
        record("restart", "start"),
        record("other", "write", process="q", **{"class": "run"}),
        record("read", "read"),
    )
    assert list(claims) == ["start", "other"]
    for ended, follows in [("start", "write"), ("write", "stop"), ("stop", "restart")]:
        coord.finish(claims[ended])
        claims = coord.claims()
        assert list(claims) == [follows]
    coord.finish(claims["restart"])
    assert list(coord.claims()) == ["read"]


def test_take_lets_no_job_wait_for_a_poll(coord):
    coord.idle(sandbox=SANDBOX)
    record = coord.process_record
    coord.admit(record("read", "read"), record("list", "list", process=None), coord.exclusive("x"))
    coord.admit(record("write", "write"))
    assert list(coord.claims()) == ["read", "list", "write", "x"]


def test_take_starts_an_exclusive_job_after_the_parallel_ones_before_it(coord):
    claims = run(coord, coord.parallel("p"), coord.exclusive("x"), "a", coord.parallel("later"))
    assert list(claims) == ["p", "later"]
    coord.finish(claims["p"])
    assert coord.taken() == [("job", "x")]


def test_take_holds_back_an_exclusive_job_that_is_far_down_the_list(coord):
    claims = run(coord, *map(coord.parallel, ids("p", WINDOW + 1)), coord.exclusive("x"))
    while "x" not in claims:
        coord.finish(claims.popitem()[1])
        claims |= coord.claims()
    assert (list(claims), coord.listed()) == (["x"], ["t:x"])


def test_take_expires_a_parallel_job_and_starts_what_waited_for_it(coord):
    coord.admit(coord.parallel("p", expires_ms=coord.now_ms() + 60_000), coord.exclusive("x"))
    coord.redis.hset("bf:_job:t:p", "expires", 1)
    coord.assign()
    assert coord.taken() + coord.taken() == [("job", "x")]
    assert (coord.error_of("p"), coord.session().queued) == ("expired", "0")


def test_take_starts_only_process_requests_on_a_draining_worker(coord):
    claims = run(coord, coord.parallel("p"))
    coord.worker_heartbeat(status={"state": "draining"})
    coord.take()
    coord.admit(coord.parallel("q"), coord.process_record("write", "write"))
    assert coord.taken() == [("job", "write")]
    coord.join("w2")
    assert coord.leave(claims["p"], fields=SANDBOX) == "busy"
    coord.finish(claims["p"])
    coord.lose_reply("session_leave")
    coord.leave(claims["p"], fields=SANDBOX)
    assert list(coord.claims("w2")) == ["write", "q"]
    assert coord.job("write").sent_to == "guest-1"


def test_take_yields_a_session_once_its_parallel_jobs_have_ended(coord):
    coord.worker_heartbeat(status={"capacity": 1})
    claims = run(coord, coord.parallel("p"), "a")
    coord.admit(coord.record("b", "u:s"))
    coord.scan(turn_ms=0)
    coord.admit(coord.parallel("q"), coord.process_record("read", "read"))
    coord.finish(claims["a"])
    assert coord.taken() == [("job", "read")]
    coord.finish(claims["p"])
    assert coord.taken() == ["yield"]
    assert coord.leave(claims["p"], fields={"sandbox": "", "guest_instance": ""}) == "ok"
    assert (coord.session().state, coord.listed()) == ("waiting", ["t:q"])
    assert coord.error_of("read") == "not_found"


def test_finish_leaves_a_session_busy_until_its_last_job_other_than_a_request(coord):
    claims = run(coord, coord.parallel("p"), coord.parallel("q"), "a")
    coord.admit(coord.process_record("read", "read"))
    claims |= coord.claims()
    states = []
    for name in ("p", "a", "q", "read"):
        coord.finish(claims[name])
        states.append(coord.session().state)
    assert states == ["busy", "busy", "idle", "idle"]
    assert "listed" not in coord.session()
    coord.admit(coord.process_record("write", "write"))
    assert coord.session().state == "idle"
    coord.admit(coord.parallel("r"))
    assert coord.session().state == "ready"


def test_finish_repeated_ends_one_parallel_job(coord):
    claims = run(coord, coord.parallel("p", offset=100), coord.parallel("q"), "a")
    assert coord.finish(claims["p"], seq=claims["q"]["seq"]).verdict == "not_running"
    coord.lose_reply("finish")
    coord.finish(claims["p"])
    assert (coord.inbox(), coord.listed()) == ([("result", "100", DONE)], ["t:q"])
    assert (coord.session().job, coord.session().listed) == ("a", "1")


def test_admit_repeated_lists_a_parallel_job_once_and_counts_it_as_queued(coord):
    record = coord.parallel("p")
    coord.lose_reply("admit")
    coord.admit(record, coord.parallel("p"), coord.parallel("q"), session_max_jobs=1)
    assert (coord.listed(), coord.error_of("q")) == (["t:p"], "quota_exceeded")
    assert coord.session().queued_bytes == str(len(record["body"]))


def test_admit_cancels_each_job_of_a_session_once(coord):
    start, write = coord.process_record("start", "start"), coord.process_record("write", "write")
    claims = run(coord, "a", coord.parallel("p"), start, write)
    coord.admit(coord.record("c", type="cancel"))
    assert json.loads(coord.job("c").outcome)["cancelled"] == ["a", "start", "p", "write"]
    cancelled = [entry.seq for entry in coord.take().entries if entry.kind == "cancel"]
    assert cancelled == [claims["a"]["seq"], claims["p"]["seq"]]
    assert (coord.listed(), coord.session().queued) == (["t:p"], "0")


def test_job_cancel_reaches_one_parallel_job(coord):
    claims = run(coord, coord.parallel("p"), coord.parallel("q"), "a")
    assert cancel(coord, "q") == "running"
    [entry] = coord.take().entries
    assert (entry.kind, entry.seq) == ("cancel", claims["q"]["seq"])
    assert ["cancel" in coord.job(name) for name in "pqa"] == [False, True, False]


def test_job_cancel_repeated_starts_what_waited_for_a_queued_job(coord):
    run(coord, "a", coord.process_record("start", "start"), coord.process_record("read", "read"))
    coord.lose_reply("job_cancel")
    cancel(coord, "start")
    assert (coord.taken(), coord.session().queued) == ([("job", "read")], "0")


def test_output_repeated_has_a_stream_and_a_window_for_each_job(coord):
    claims = run(coord, coord.parallel("p", offset=100), coord.parallel("q", offset=101))
    verdicts = [coord.run("output", number=n, chunk="p", **claims["p"]).verdict for n in range(16)]
    coord.lose_reply("output")
    verdicts.append(coord.run("output", number=15, chunk="q", **claims["q"]).verdict)
    assert verdicts[-3:] == ["ok", "full", "ok"]
    assert coord.inbox() == [("output", "100", "p")] * 16 + [("output", "101", "q")]
    coord.run("output_ack", "s1", job="t:p", seq=0)
    [entry] = coord.take().entries
    assert (entry.kind, entry.seq) == ("output", claims["p"]["seq"])


def test_placement_scan_places_a_session_that_has_only_parallel_jobs(coord):
    coord.join("w2", profiles="gpu")
    coord.admit(coord.parallel("p", profile="gpu"), coord.process_record("read", "read"))
    assert wanted_profiles(coord) == ["gpu"]
    coord.assign(worker="w2", profile="gpu")
    assert (coord.taken("w2"), coord.error_of("read")) == ([("job", "p")], "not_found")


def test_placement_scan_fails_parallel_jobs_that_have_no_worker(coord):
    gpu = {"profile": "gpu", "is_profile_configured": True}
    start = coord.process_record("start", "start", parallel=True, **gpu)
    coord.admit(start, coord.process_record("read", "read"), coord.record("a", **gpu))
    coord.scan(no_worker_ms=0)
    codes = [coord.error_of(name) for name in ("start", "a", "read")]
    assert codes == ["no_worker", "no_worker", "not_found"]
    assert (coord.session().state, coord.session().queued, coord.listed()) == ("idle", "0", [])


def test_session_update_repeated_stores_the_progress_of_each_job(coord):
    claims = run(coord, coord.parallel("p"), coord.parallel("q"), "a")
    jobs = [held(claims["p"], sent_to="guest-1"), held(claims["q"], attempts=1)]
    jobs.append(held(claims["a"], sent_to="guest-1", seq=99))
    coord.lose_reply("session_update")
    coord.run("session_update", session=SESSION, fence=claims["p"]["fence"], fields={}, jobs=jobs)
    assert [coord.job(name).get("sent_to") for name in "pqa"] == ["guest-1", None, None]
    assert coord.job("q").attempts == "1"


def test_session_leave_repeated_requeues_the_jobs_that_no_guest_had(coord):
    claims = run(coord, *map(coord.parallel, "pqr"), "a", "b", sandbox=None)
    coord.lose_reply("session_leave")
    coord.leave(claims["p"], fields={}, job_id="p", jobs=[held(claims["q"], sent_to="guest-1")])
    assert (coord.error_of("q"), coord.session().queued) == ("sandbox_lost", "4")
    coord.assign()
    assert list(coord.claims()) == ["p", "r", "a"]


def test_scheduler_heartbeat_decides_on_each_job_of_a_lost_sandbox(coord):
    safe = [coord.parallel(name, retry=True) for name in ("safe", "cancelled")]
    run(coord, coord.parallel("p"), *safe, coord.record("a", retry=True))
    coord.admit(
        coord.process_record("write", "write"), coord.process_record("r", "read", process="q")
    )
    coord.take()
    cancel(coord, "cancelled")
    coord.run("worker_leave", boot="boot")
    coord.admit(coord.parallel("new"))
    assert coord.session().state == "orphaned"
    coord.redis.zadd("bf:orphans:host", {SESSION: 1})
    coord.run_maintenance()
    codes = [coord.error_of(name) for name in ("p", "cancelled", "write", "r")]
    assert codes == ["sandbox_lost"] * 3 + ["not_found"]
    coord.join("w2")
    coord.assign(worker="w2")
    jobs = [entry.job for entry in coord.take("w2").entries]
    assert [(json.loads(job.body)["id"], job.attempts, job.sent_to) for job in jobs] == [
        ("safe", 1, ""),
        ("new", 0, ""),
        ("a", 1, ""),
    ]


@pytest.mark.parametrize("is_repeated", [False, True])
def test_session_announce_restores_several_jobs(coord, is_repeated):
    records = [coord.parallel("p"), coord.process_record("start", "start")]
    claims = run(coord, *records)
    coord.begin_recovery()
    if is_repeated:
        coord.lose_reply("session_announce")
    jobs = list(map(describe, claims.values(), records))
    reply = coord.announce(claims["start"], fields=SANDBOX, jobs=jobs)
    assert (reply.running, reply.seq, coord.session().state) == (["start", "p"], 2, "busy")
    coord.worker_heartbeat()
    coord.end_recovery()
    coord.admit(*records, coord.process_record("write", "write"), coord.parallel("q"))
    again = coord.claims()
    assert again == claims | {"q": claims["p"] | {"id": "q", "seq": 3}}
    coord.finish(claims["start"])
    assert (coord.taken(), coord.session().queued_bytes) == ([("job", "write")], "0")


def fail_over(coord):
    coord.redis.hset("bf:meta", "server", "0123")
    coord.run("check_server")
    assert coord.worker_heartbeat().verdict == "announce"


def test_session_announce_corrects_a_redis_that_is_behind_or_ahead_of_the_worker(coord):
    records = {name: coord.parallel(name) for name in ("ended", "unheard", "started")}
    claim = run(coord, records["ended"], records["unheard"])["ended"]
    coord.admit(records["started"])
    fail_over(coord)
    row = {"id": "ended", "fingerprint": records["ended"]["fingerprint"], "summary": DONE}
    row |= {"first": coord.job("ended").first, "ended_ms": str(coord.now_ms())}
    started = describe(claim | {"id": "started", "seq": 2}, records["started"])
    reply = coord.announce(claim, seq=2, has_ledger=True, ledger=[row], jobs=[started])
    assert sorted(reply.running) == ["started", "unheard"]
    coord.end_recovery()
    assert {name: c["seq"] for name, c in coord.claims().items()} == {"started": 2, "unheard": 3}
    assert (coord.job("ended").outcome, coord.session().queued) == (DONE, "0")


def test_admit_queues_a_job_behind_many_requests_whose_start_was_cancelled(coord):
    writes = [coord.process_record(name, "write") for name in ids("w", WINDOW)]
    coord.admit(coord.process_record("start", "start"), *writes)
    cancel(coord, "start")
    coord.admit(coord.parallel("p"))
    coord.scan()
    coord.assign()
    assert (coord.taken(), coord.error_of("w0")) == ([("job", "p")], "not_found")


def test_session_leave_asks_for_the_profile_of_the_job_that_starts_first(coord):
    """Otherwise the session returns to w1 for ever, which leaves it again for the parallel job."""
    coord.join("w2", profiles="gpu")
    records = coord.record("a", profile="default"), coord.parallel("p", profile="gpu")
    claims = run(coord, *records, sandbox=None)
    assert list(claims) == ["p", "a"]
    coord.leave(claims["p"], fields={"profile": "gpu"}, job_id="p")
    assert wanted_profiles(coord) == ["gpu"]


def test_session_leave_ignores_the_profile_of_a_parallel_job_that_must_wait(coord):
    coord.join("w2", profiles="gpu")
    first = coord.process_record("first", "start", profile="gpu")
    coord.admit(first, coord.process_record("second", "start", parallel=True, profile="default"))
    coord.assign(worker="w2", profile="gpu")
    coord.leave(coord.claims("w2")["first"], "w2", fields={}, job_id="first")
    assert wanted_profiles(coord) == ["gpu"]


def test_session_leave_answers_a_running_poll_that_is_listed_behind_a_start(coord):
    """A session that is placed anew has only its queued jobs handed out."""
    claim = coord.idle(sandbox=SANDBOX)
    records = [coord.process_record("start", "start"), coord.process_record("read", "read")]
    coord.begin_recovery()
    jobs = [describe(claim | {"id": r["job"][2:], "seq": n}, r) for n, r in enumerate(records, 2)]
    coord.announce(claim, seq=3, jobs=jobs)
    coord.leave(claim, fields={}, job_id="start")
    assert (coord.job("read").state, coord.listed()) == ("done", ["t:start"])


def test_session_announce_keeps_track_of_a_running_job_behind_a_long_list(coord):
    """Redis has lost the cancels of the jobs before it."""
    claim = run(coord, *map(coord.parallel, ids("p", WINDOW)))["p0"]
    fail_over(coord)
    last = claim | {"id": "last", "seq": MAX_RUNNING + 1}
    reply = coord.announce(last, jobs=[describe(last, coord.parallel("last"))])
    assert sorted(reply.running) == sorted([*ids("p", MAX_RUNNING), "last"])
    coord.end_recovery()
    coord.run("worker_leave", boot="boot")
    assert coord.job("last").sent_to == "guest-1"


def test_session_leave_lets_a_session_decline_only_once_while_it_is_polled(coord):
    claim = coord.idle(sandbox=SANDBOX)

    def decline_after(record):
        coord.admit(record)
        [started] = coord.claims().values()
        coord.finish(started)
        coord.redis.hset(f"bf:session:{SESSION}", "yield", 1)
        verdict = coord.leave(claim, intent="decline")
        coord.redis.hdel(f"bf:session:{SESSION}", "yield")
        return verdict

    polls = [coord.process_record(name, "read") for name in ids("read", 2)]
    verdicts = list(map(decline_after, [*polls, coord.parallel("p"), coord.record("b")]))
    assert verdicts == ["stays", "must_leave", "stays", "stays"]


def test_session_leave_calls_a_write_lost_only_if_a_guest_may_have_it(coord):
    claim = coord.idle(sandbox=SANDBOX)
    coord.admit(*[coord.process_record(name, "write", process=name) for name in ("sent", "unsent")])
    jobs = [held(coord.claims()["sent"], sent_to="guest-1")]
    coord.leave(claim, fields={"sandbox": "", "guest_instance": ""}, jobs=jobs)
    assert (coord.error_of("sent"), coord.error_of("unsent")) == ("sandbox_lost", "not_found")
    assert coord.redis.lrange(f"bf:_ledger:{SESSION}", 0, -1) == ["t:a", "t:sent"]


def test_admit_cancels_a_long_list_with_a_few_commands_for_each_job(coord):
    """Redis serves no one else meanwhile."""
    names = ids("p", 1000)
    run(coord, *map(coord.parallel, names))
    before = coord.redis.info("stats")["total_commands_processed"]
    coord.admit(coord.record("c", type="cancel"))
    assert coord.redis.info("stats")["total_commands_processed"] - before < 30 * len(names)
    assert (len(coord.listed()), coord.session().state) == (MAX_RUNNING, "busy")
