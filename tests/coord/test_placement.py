"""Which worker has a session, and what Redis keeps of it."""

from coord.support import DONE, SANDBOX, SESSION


def names(reply):
    return [placement.session for placement in reply.sessions]


def load(coord, claim):
    return coord.run("session_load", session=claim["session"], fence=claim["fence"])


def test_placement_scan_puts_the_tenant_with_the_fewest_slots_first(coord):
    coord.start()
    coord.admit(coord.record("b", "t:other"), coord.record("c", "u:s"))
    reply = coord.scan()
    assert names(reply) == ["u:s", "t:other"]
    [worker] = reply.workers
    assert (worker.id, worker.profiles, worker.capacity, worker.sessions) == ("w1", "default", 4, 1)


def test_placement_scan_fails_jobs_whose_profile_has_had_no_worker_for_too_long(coord):
    coord.admit(coord.record("a", profile="gpu", is_profile_configured=True))
    assert (names(coord.scan()), coord.queue()) == ([], ["t:a"])
    coord.scan(no_worker_ms=0)
    assert (coord.error_of("a"), coord.session().state) == ("no_worker", "idle")


def test_placement_scan_makes_a_busy_session_yield_only_to_another_tenant_after_its_turn(coord):
    coord.worker_heartbeat(status={"capacity": 1})
    coord.start()
    coord.admit(coord.record("b", "t:other"))
    coord.scan(turn_ms=0)
    coord.admit(coord.record("c", "u:s"))
    coord.scan()
    assert "yield" not in coord.session()
    coord.scan(turn_ms=0)
    assert "yield" in coord.session()


def test_placement_scan_repeated_asks_one_idle_session_to_yield(coord):
    coord.worker_heartbeat(status={"capacity": 2})
    coord.idle("a")
    coord.idle("b", "t:second")
    coord.admit(coord.record("c", "t:third"))
    coord.lose_reply("placement_scan")
    assert (names(coord.scan()), coord.taken()) == ([], ["yield"])


def test_placement_apply_checks_that_the_worker_still_has_room(coord):
    coord.worker_heartbeat(status={"capacity": 1})
    coord.admit("a", coord.record("b", "t:other"), coord.record("c", "t:"))
    coord.assign(worker="unknown")
    assert coord.session().state == "waiting"
    coord.assign()
    coord.assign("t:", profile="*")
    assert coord.assign("t:other").has_waiting
    states = [coord.session(name).state for name in (SESSION, "t:", "t:other")]
    assert states == ["ready", "ready", "waiting"]


def test_placement_apply_repeated(coord):
    coord.admit("a")
    coord.lose_reply("placement_apply")
    assert not coord.assign().has_waiting
    assert coord.redis.hget("bf:worker:w1", "sessions") == "1"


def test_session_update_retires_the_sandbox_that_it_replaces(coord):
    claim = coord.start(sandbox=SANDBOX)
    assert coord.job("a").sent_to == "guest-1"
    coord.update(claim, fields={"sandbox": "new", "guest_instance": ""}, attempts=1)
    assert coord.redis.hgetall("bf:_sandboxes") == {"new": SESSION}
    assert coord.redis.zrange("bf:_retired:host", 0, -1) == ["box"]
    assert "guest_instance" not in coord.session() and "sent_to" not in coord.job("a")


def test_session_update_enforces_the_fence_and_the_quota_of_sandboxes(coord):
    coord.start("b", "t:other", sandbox=SANDBOX)
    claim, fields = coord.start(), SANDBOX | {"sandbox": "second"}
    assert coord.update(claim, fields=fields, fence=1).verdict == "fenced"
    assert coord.update(claim, fields=fields, max_sandboxes=1).verdict == "quota"
    assert "sandbox" not in coord.session()


def test_session_update_repeated(coord):
    claim = coord.start()
    coord.lose_reply("session_update")
    assert coord.update(claim, fields=SANDBOX, max_sandboxes=1).verdict == "ok"


def test_session_load_gives_the_owner_the_fields_and_the_ledger(coord):
    claim = coord.idle(sandbox=SANDBOX, offset=100)
    reply = load(coord, claim)
    [row] = reply.ledger
    assert (row.id, row.first, row.outcome, row.summary) == ("a", "jobs:0:100", DONE, "")
    assert reply.fields.sandbox == "box"
    assert load(coord, claim | {"fence": 1}).verdict == "fenced"


def test_session_load_repeated_still_tells_that_the_session_had_expired(coord):
    claim = coord.idle()
    coord.redis.zadd("bf:_expired:t", {SESSION: 1})
    coord.lose_reply("session_load")
    assert load(coord, claim).fields.expired == "1"


def test_session_leave_hands_a_sandbox_to_a_worker_in_reach(coord):
    claim = coord.idle(sandbox=SANDBOX)
    coord.join("far", reaches="elsewhere")
    assert coord.leave(claim, fields=SANDBOX) == "no_worker"
    coord.join("w2")
    assert coord.leave(claim, fields=SANDBOX) == "ok"
    assert coord.session().worker == "w2" and int(coord.session().fence) > claim["fence"]


def test_session_leave_is_refused_when_a_job_has_come(coord):
    claim = coord.idle()
    coord.admit("b")
    assert coord.leave(claim, fields={}) == "busy"


def test_session_leave_lets_a_working_session_decline_once(coord):
    claim = coord.idle()
    for intent, verdict in [("postpone", "stays"), ("decline", "stays"), ("decline", "must_leave")]:
        coord.redis.hset(f"bf:session:{SESSION}", "yield", 1)
        assert coord.leave(claim, intent=intent) == verdict


def test_session_leave_tries_a_failed_start_on_three_workers(coord):
    claim = coord.start()
    failed = {"fields": {"profile": "default"}, "job_id": "a", "start_failed": True}
    assert coord.leave(claim, **failed) == "no_worker"
    for name in ("w2", "w3", "w4"):
        coord.join(name)
    verdicts = [coord.leave(claim, **failed)]
    for _ in range(2):
        worker = coord.session().worker
        verdicts.append(coord.leave(coord.claims(worker)["a"], worker, **failed))
    assert verdicts == ["ok", "ok", "exhausted"]


def test_session_leave_repeated(coord):
    claim = coord.idle()
    coord.lose_reply("session_leave")
    assert coord.leave(claim, fields={"workspace": "saved"}) == "fenced"
    assert coord.session().state == "hibernated"
