"""Placement by CPU and memory."""

import pytest

from coord.support import SANDBOX, SESSION, owner_of

OFFER = {"weights": "default:1000:512", "capacity": 10, "millicpus": 16000, "max_millicpus": 2000}


def offer(memory_mb):
    return OFFER | {"memory_mb": memory_mb, "max_memory_mb": memory_mb}


@pytest.fixture
def coord(coord):
    coord.worker_heartbeat(status=offer(2048))
    return coord


def used(coord, worker="w1"):
    amounts = coord.redis.hmget(f"bf:worker:{worker}", "used_millicpus", "used_memory_mb")
    return [int(amount or 0) for amount in amounts]


def sized(memory_mb, name="box"):
    return SANDBOX | {"sandbox": name, "chosen_memory_mb": str(memory_mb)}


def wait_with(coord, memory_mb, session="t:large", **more):
    coord.admit(coord.record(f"j-{session[2:]}", session, **more))
    coord.redis.hset(f"bf:session:{session}", "chosen_memory_mb", memory_mb)


def fill(coord, count):
    return [coord.idle(f"f{n}", f"t:f{n}") for n in range(count)]


def test_a_worker_counts_a_session_from_its_placement_until_it_leaves(coord):
    claim = coord.idle()
    assert used(coord) == [1000, 512]
    coord.update(claim, fields=sized(1024))
    assert used(coord) == [1000, 1024]
    coord.join("w2", **offer(512))
    assert coord.leave(claim, fields=sized(1024)) == "no_worker"
    coord.join("w3", **offer(1024))
    assert coord.leave(claim, fields=sized(1024)) == "ok"
    assert (used(coord), used(coord, "w3")) == ([0, 0], [1000, 1024])


def test_session_announce_restores_what_a_worker_counts(coord):
    claim = coord.idle(sandbox=sized(1024))
    coord.begin_recovery()
    coord.worker_heartbeat(status=offer(2048))
    coord.announce(claim, fields=sized(1024))
    assert used(coord) == [1000, 1024]


def test_placement_apply_checks_that_the_memory_is_still_free(coord):
    fill(coord, 4)
    coord.admit("a")
    coord.assign()
    assert (coord.session().state, used(coord)) == ("waiting", [4000, 2048])


def test_placement_scan_empties_one_worker_for_a_large_session_and_keeps_others_off_it(coord):
    claims = fill(coord, 4)
    wait_with(coord, 1536)
    for claim in claims[:3]:
        assert coord.scan().sessions == []
        [entry] = coord.take().entries
        assert entry.kind == "yield"
        coord.leave(next(c for c in claims if c["session"] == entry.session), fields={})
        if claim is claims[1]:
            assert coord.redis.hget("bf:worker:w1", "reserved_for") == "t:large"
    coord.admit(coord.record("small", "u:small"))
    [placement] = coord.scan().sessions
    assert (placement.session, placement.memory_mb) == ("t:large", 1536)
    coord.run("placement_apply", "s1", placements=[placement | {"worker": "w1"}])
    assert used(coord) == [2000, 2048] and not coord.scan().workers[0].reserved_for


def test_placement_scan_evicts_nobody_in_vain(coord):
    fill(coord, 1)
    for n in range(3):
        coord.start(f"b{n}", f"t:busy{n}")
    wait_with(coord, 1024)
    assert (coord.scan().sessions, coord.taken()) == ([], [])


def test_placement_scan_gives_no_weight_to_a_session_job_or_to_one_that_fits_nowhere(coord):
    fill(coord, 4)
    wait_with(coord, 1024, "t:closing", type="session", op="close")
    wait_with(coord, 4096, "t:huge")
    placements = coord.scan().sessions
    assert {p.session for p in placements if p.is_weightless} == {"t:closing", "t:huge"}


def test_session_update_refuses_a_sandbox_that_has_outgrown_its_place(coord):
    fill(coord, 1)
    claim = coord.start()
    assert coord.update(claim, fields=sized(2048), needs_room=True).verdict == "full"
    reply = coord.update(claim, fields=sized(2049), needs_room=True)
    assert (reply.verdict, reply.max_millicpus, reply.max_memory_mb) == ("no_worker", 2000, 2048)
    coord.join("w2", **offer(4096))
    assert coord.update(claim, fields=sized(2049), needs_room=True).verdict == "full"
    assert "sandbox" not in coord.session(SESSION) and used(coord) == [2000, 1024]


def test_session_update_repeated_counts_a_sandbox_once(coord):
    claim = coord.start()
    coord.lose_reply("session_update")
    reply = coord.run("session_update", **owner_of(claim), fields=sized(2048), needs_room=True)
    assert (reply.verdict, used(coord)) == ("ok", [1000, 2048])


def backdate(coord, ms):
    """Makes it seem that every session began to wait, or was placed, that much earlier."""
    for key in coord.redis.keys("bf:*waiting:*"):
        for session in coord.redis.zrange(key, 0, -1):
            coord.redis.zincrby(key, -ms, session)
    for key in coord.redis.keys("bf:session:*"):
        if coord.redis.hexists(key, "placed_at"):
            coord.redis.hincrby(key, "placed_at", -ms)
    if coord.redis.hexists("bf:worker:w1", "reserved_until"):
        coord.redis.hincrby("bf:worker:w1", "reserved_until", -ms)


def place(coord):
    """One round of the scheduler, with w1 as the only worker."""
    placements = [placement | {"worker": "w1"} for placement in coord.scan(turn_ms=5000).sessions]
    coord.run("placement_apply", "s1", placements=placements)


@pytest.mark.parametrize("capacity", [4, 10])
@pytest.mark.parametrize("step_mb", [0, 1])
def test_placement_scan_makes_room_behind_sessions_for_which_it_cannot(coord, capacity, step_mb):
    coord.worker_heartbeat(status=offer(2048) | {"capacity": capacity})
    fill(coord, 2)
    for n in range(2):
        coord.start(f"b{n}", f"t:busy{n}")
    for n in range(8):
        wait_with(coord, 2048 - n * step_mb, f"t:large{n}")
    wait_with(coord, 512, "t:small")
    coord.lose_reply("placement_scan")
    coord.scan()
    assert coord.taken() == ["yield"]


def run_small_sessions(coord, tenant, job_sec, seconds, count=4):
    """A new one arrives each second, and leaves after its job. Yields the running ones."""
    running = {}
    for second in range(seconds):
        for name, (claim, began) in list(running.items()):
            if second - began >= job_sec:
                coord.finish(claim)
                coord.leave(claim, fields={})
                del running[name]
        coord.admit(coord.record(f"s{second}", f"{tenant}:s{second}"))
        if second == count:
            wait_with(coord, 1536)
        place(coord)
        running |= {name: (claim, second) for name, claim in coord.claims().items()}
        yield running
        backdate(coord, 1000)


@pytest.mark.parametrize(("tenant", "job_sec"), [("t", 4), ("u", 4), ("t", 20)])
def test_placement_scan_drains_a_worker_for_a_large_session_among_small_ones(
    coord, tenant, job_sec
):
    flow = run_small_sessions(coord, tenant, job_sec, seconds=5 * job_sec)
    assert any("j-large" in running for running in flow)


def begin_drain(coord):
    """Behind a command that began when the large session had waited for 10 s."""
    claims = [coord.start(f"b{n}", f"t:busy{n}") for n in range(2)]
    wait_with(coord, 2048)
    backdate(coord, 10_000)
    coord.start("long", "t:long")
    place(coord)
    assert not coord.scan().workers[0].reserved_for
    for claim in claims:
        coord.finish(claim)
        coord.leave(claim, fields={})
    place(coord)
    coord.admit(coord.record("small", "t:small"))
    place(coord)
    assert coord.session("t:small").state == "waiting"


def test_placement_scan_ends_a_drain_that_a_long_command_holds_up(coord):
    begin_drain(coord)
    for _ in range(16):
        backdate(coord, 1000)
        place(coord)
    assert coord.session("t:small").state == "ready"
    assert "yield" not in coord.session("t:long")


def test_placement_scan_lets_a_tenant_with_fewer_slots_and_session_jobs_pass_a_drain(coord):
    begin_drain(coord)
    coord.admit(coord.record("other", "u:s"))
    wait_with(coord, 512, "t:closing", type="session", op="close")
    place(coord)
    states = [coord.session(name).state for name in ("u:s", "t:closing", "t:small")]
    assert (states, used(coord)) == (["ready", "ready", "waiting"], [2000, 1024])


def test_placement_scan_drains_one_worker_for_a_tenant(coord):
    coord.join("w2", **offer(2048))
    for worker in ("w1", "w2"):
        wait_with(coord, 2048, f"t:large-{worker}")
    backdate(coord, 10_000)
    for worker in ("w1", "w2"):
        coord.admit(coord.record(worker, f"t:on-{worker}"))
        coord.assign(f"t:on-{worker}", worker)
    for _ in range(2):
        workers = coord.scan(turn_ms=5000).workers
        assert [w.reserved_for for w in workers if w.reserved_for] == ["t:large-w1"]


def test_placement_scan_makes_room_for_a_large_session_while_others_yield_elsewhere(coord):
    fill(coord, 4)
    wait_with(coord, 1024)
    coord.redis.zadd("bf:_yielding", {"t:elsewhere": coord.now_ms()})
    for _ in range(3):
        assert coord.scan().workers[0].reserved_for == "t:large"
    assert coord.taken() == ["yield", "yield"]
