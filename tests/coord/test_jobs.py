"""Taking a job, streaming its output and finishing it."""

import json

from coord.support import DONE, SANDBOX, SESSION

WINDOW = 16


def test_take_starts_one_job_of_a_session_at_a_time(coord):
    record = coord.record("a", traceparent="00-trace")
    coord.run("catalog_mirror", tenant="t", revision=7, digests={})
    coord.admit(record, "b")
    coord.assign()
    [entry] = coord.take().entries
    assert (entry.kind, entry.session, entry.seq) == ("job", SESSION, 1)
    assert str(entry.fence) == coord.session().fence
    job = entry.job
    assert (job.body, job.fingerprint) == (record["body"], record["fingerprint"])
    assert (job.traceparent, job.catalog_revision, job.is_cancelled) == ("00-trace", 7, False)
    assert (coord.job("a").state, coord.queue(), coord.taken()) == ("running", ["t:b"], [])


def test_take_repeated_hands_the_job_out_again_on_the_next_connection(coord):
    coord.admit("a", "b")
    coord.assign()
    coord.lose_reply("take")
    assert coord.taken() == []
    assert coord.taken(connection=1) == [("job", "a"), "session"]
    assert (coord.session().seq, coord.queue()) == ("1", ["t:b"])


def test_take_gives_nothing_to_an_older_connection_or_run_or_in_a_recovery(coord):
    coord.take(connection=2)
    coord.admit("a")
    coord.assign()
    assert coord.taken(connection=1) == []
    assert coord.take(boot="other", connection=2).verdict == "evicted"
    assert coord.queue() == ["t:a"]
    coord.begin_recovery()
    assert coord.take().verdict == "recovering"


def test_take_skips_expired_jobs(coord):
    coord.admit(coord.record("a", expires_ms=coord.now_ms() + 60_000), "b")
    coord.redis.hset("bf:_job:t:a", "expires", 1)
    coord.assign()
    assert coord.taken() == [("job", "b")]
    assert (coord.error_of("a"), coord.session().queued) == ("expired", "0")


def test_take_starts_nothing_on_a_draining_worker(coord):
    coord.admit("a")
    coord.assign()
    coord.worker_heartbeat(status={"state": "draining"})
    reply = coord.take()
    assert reply.is_draining and [entry.kind for entry in reply.entries] == ["session"]


def test_take_lets_process_requests_bypass_the_queue_but_not_their_start(coord):
    claim = coord.start(sandbox=SANDBOX)
    coord.admit(coord.process_record("early", "read"))
    coord.admit(coord.process_record("start", "start"), coord.process_record("late", "read"))
    assert coord.taken() == [("job", "early")]
    coord.finish(claim)
    assert coord.taken() == [("job", "start")]
    coord.finish(claim | {"id": "start", "seq": 3})
    assert coord.taken() == [("job", "late")]
    assert coord.session().queued == coord.session().queued_bytes == "0"


def test_take_tells_a_new_owner_what_the_job_may_have_reached(coord):
    coord.start(sandbox=SANDBOX)
    coord.admit(coord.process_record("r", "read"))
    coord.take()
    coord.join("w2")
    coord.run("worker_leave", boot="boot")
    job, request, _ = coord.take("w2").entries
    assert request.job.was_interrupted and job.job.was_interrupted
    assert job.job.sent_to == job.job.latest_guest == "guest-1"


def test_finish_answers_the_scheduler_and_readies_the_next_job(coord):
    claim = coord.start(offset=100)
    coord.admit("b")
    assert coord.finish(claim, fields={"workspace": "live"}).ledger_length == 1
    assert coord.inbox() == [("result", "100", DONE)]
    assert (coord.session().state, coord.session().workspace) == ("ready", "live")
    assert coord.taken() == [("job", "b")]
    coord.finish(claim | {"id": "b", "seq": 2})
    assert coord.session().state == "idle"


def test_finish_repeated(coord):
    claim = coord.start()
    coord.lose_reply("finish")
    assert coord.finish(claim).verdict == "not_running"
    assert len(coord.inbox()) == 1


def test_finish_repeated_for_a_process_request(coord):
    coord.start(sandbox=SANDBOX)
    coord.admit(coord.process_record("w", "write"))
    claim = coord.claims()["w"]
    coord.lose_reply("finish")
    assert coord.finish(claim).verdict == "not_running"
    assert (coord.job("w").state, coord.job("a").state) == ("done", "running")


def test_finish_is_only_for_the_owner_and_its_running_job(coord):
    claim = coord.start()
    assert coord.finish(claim, fence=claim["fence"] - 1).verdict == "fenced"
    assert coord.finish(claim, seq=2).verdict == "not_running"
    assert coord.finish(claim, id="other").verdict == "not_running"
    assert coord.job("a").state == "running"
    coord.begin_recovery()
    assert coord.finish(claim).verdict == "unannounced"


def test_finish_logs_failures(coord):
    outcome = json.dumps({"status": "failed", "error": {"message": "why"}})
    coord.finish(coord.start(), status="failed", error_code="sandbox_failed", outcome=outcome)
    [(_, failure)] = coord.redis.xrange("bf:failures")
    assert (failure["job"], failure["code"], failure["message"]) == ("t:a", "sandbox_failed", "why")


def test_finish_trims_the_ledger_up_to_an_uncommitted_job(coord):
    claim = coord.start()
    older = [f"t:old{n}" for n in range(271)]
    coord.redis.rpush(f"bf:_ledger:{SESSION}", *older)
    coord.redis.hset("bf:_job:t:old5", "holds", 1)
    assert coord.finish(claim).ledger_length == 272 - 5
    assert coord.redis.lindex(f"bf:_ledger:{SESSION}", 0) == "t:old5"


def stream(coord, claim, numbers):
    return [coord.run("output", number=n, chunk=f"c{n}", **claim).verdict for n in numbers]


def test_output_goes_to_the_scheduler_until_the_window_is_full(coord):
    claim = coord.start()
    assert stream(coord, claim, range(WINDOW)) == ["ok"] * (WINDOW - 1) + ["full"]
    assert [data for _, _, data in coord.inbox()] == [f"c{n}" for n in range(WINDOW)]
    coord.finish(claim)
    assert stream(coord, claim, [WINDOW]) == ["not_running"]


def test_output_repeated(coord):
    claim = coord.start()
    coord.lose_reply("output")
    assert stream(coord, claim, [1]) == ["ok"]
    assert len(coord.inbox()) == 1


def test_output_ack_drops_published_chunks_and_wakes_the_worker(coord):
    stream(coord, coord.start(), range(WINDOW))
    coord.run("output_ack", "s1", job="t:a", seq=WINDOW - 3)
    assert coord.redis.lrange("bf:_output:t:a", 0, -1) == ["c14", "c15"]
    assert coord.taken() == ["output"]


def test_output_ack_repeated(coord):
    stream(coord, coord.start(), range(WINDOW))
    coord.lose_reply("output_ack")
    coord.run("output_ack", "s1", job="t:a", seq=0)
    assert coord.redis.llen("bf:_output:t:a") == WINDOW - 1
