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
