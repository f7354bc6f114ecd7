"""One tenant's or session's backlog holds up nobody else, and still drains whole and in order."""

from functools import partial

import pytest

from harness.client import expect_error, expect_ok
from harness.monitoring import LISTEN, metric
from harness.util import HOLD, PATIENCE, unique, wait_for

QUICK_GROUP = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 200}
SMALL = {"partitions": 1, "workers": 1, "max_pending_jobs": 200, "kafka": QUICK_GROUP}


def parked(fleet, scheduler="s1"):
    return int(fleet.redis.hget(f"bf:scheduler:{scheduler}", "parked") or 0)


def block(fleet, session):
    """Starts a command in the session, and returns a function that ends it."""
    session.start(HOLD)
    return (fleet.await_file(session, "begun").parent / "go").touch


def numbered(session, count):
    return [session.job("exec", command=f"echo {n} >> log") for n in range(count)]


def names(count):
    return [f"s{n}" for n in range(count)]


def expect_log(session, count):
    assert session.sh("cat log").split() == [str(n) for n in range(count)]


def expect_all_ok(fleet, jobs):
    for job in jobs:
        expect_ok(fleet.client.result(job))


@pytest.mark.parametrize(
    ("sessions", "each", "padding"), [(18, 33, 990_000), (110, 1000, 0)], ids=["large", "many"]
)
def test_a_stuck_flood_does_not_stop_another_tenant(new_fleet, sessions, each, padding):
    """With the default limits. No worker serves the flood, so none of it can finish."""
    profiles = {"default": {}, "unserved": {}}
    fleet = new_fleet(workers=0, partitions=1, profiles=profiles, no_worker_sec=3600, listen=LISTEN)
    fleet.reconfigure(default={})
    fleet.add("worker", "w1")
    job = {"type": "exec", "tenant": "a", "profile": "unserved", "command": "cat"}
    job |= {"stdin": "x" * padding}
    for n in range(each):
        fleet.client.send_many(job | {"id": f"{s}-{n}", "session": s} for s in names(sessions))

    other = fleet.session(tenant="b").job("exec", command="echo hi")
    # The scheduler must read the whole flood first, which is slow on a crowded machine.
    assert expect_ok(fleet.client.run(other, patience=5 * PATIENCE))["stdout"] == "hi\n"
    assert len(fleet.client.order) == 1
    pending, set_aside = (
        partial(metric, fleet.schedulers, f"boxfleet_jobs_{kind}") for kind in ("pending", "parked")
    )
    wait_for(lambda: pending() + set_aside() == sessions * each, "only the flood to be left")
    assert pending() <= sessions * each / 2


def test_parked_jobs_drain_whole_and_in_order(new_fleet):
    fleet = new_fleet(**SMALL, listen=LISTEN)
    sessions = [fleet.session(tenant="a") for _ in range(4)]
    releases = [block(fleet, session) for session in sessions]
    rounds = zip(*(numbered(session, 120) for session in sessions), strict=True)
    jobs = fleet.client.send_many(job for jobs in rounds for job in jobs)

    fleet.session(tenant="b").sh("true")
    fleet.session(tenant="a").sh("true")
    wait_for(lambda: parked(fleet) > 400, "the heartbeat")
    problems = fleet.status()["problems"]
    assert any("most recently of tenant a" in problem["message"] for problem in problems)
    wait_for(lambda: metric(fleet.schedulers, "boxfleet_fleet_jobs_queued") == 480, "the count")

    releases[0]()
    expect_log(sessions[0], 120)
    for release in releases[1:]:
        release()
    expect_all_ok(fleet, jobs)
    for session in sessions:
        expect_log(session, 120)
    assert all(len(fleet.client.results[job]) == 1 for job in jobs)
    wait_for(lambda: fleet.committed(0) == 4 + 480 + 2 + 5, "the commit")
    wait_for(lambda: not parked(fleet), "the heartbeat")


def test_a_tenant_with_many_sessions_is_parked_as_a_whole(new_fleet):
    fleet = new_fleet(**SMALL | {"workers": 0})
    status = {"type": "session", "op": "status", "tenant": "a"}
    jobs = fleet.client.send_many(status | {"session": name} for name in names(400))
    other = fleet.session(tenant="b").start("true")
    wait_for(lambda: fleet.redis.exists(f"bf:_job:b:{other}"), "the other tenant's job to pass")
    wait_for(lambda: parked(fleet) == 300, "the heartbeat")
    fleet.add("worker", "w1")
    expect_all_ok(fleet, [other, *jobs])


def test_a_flood_that_moves_lets_another_tenant_pass(new_fleet):
    fleet = new_fleet(**SMALL)
    flooder, other = fleet.session(tenant="a"), fleet.session(tenant="b")
    other.sh("true")
    jobs = fleet.client.send_many([flooder.job("exec", command="sleep 0.05")] * 2000)
    other.sh("true")
    assert len(fleet.client.order) < 1000
    expect_ok(flooder.run("cancel", all=True))
    assert {fleet.client.result(job)["status"] for job in jobs} <= {"completed", "cancelled"}


def test_parked_jobs_outlive_their_scheduler(new_fleet):
    fleet = new_fleet(**SMALL)
    stuck, other = fleet.session(tenant="a"), fleet.session(tenant="b")
    release = block(fleet, stuck)
    jobs = fleet.client.send_many(numbered(stuck, 250))
    expect_all_ok(fleet, fleet.client.send_many(numbered(other, 20)))
    fleet.schedulers[0].kill()
    fleet.add("scheduler", "s2")
    expect_log(other, 20)
    release()
    expect_all_ok(fleet, jobs)
    expect_log(stuck, 250)


def test_a_parked_job_can_be_cancelled(new_fleet):
    fleet = new_fleet(**SMALL)
    session = fleet.session()
    release = block(fleet, session)
    jobs = fleet.client.send_many(numbered(session, 200))
    expect_ok(session.run("cancel", target=jobs[-1]))
    release()
    expect_error(fleet.client.result(jobs[-1]), "cancelled", "cancelled")
    expect_log(session, 199)


def test_a_repeat_that_was_sent_in_time_does_not_run_however_long_it_is_parked(new_fleet):
    fleet = new_fleet(**SMALL, remember_sec=2)
    session, other = fleet.session(), fleet.session()
    first = session.job("exec", id=unique(), command="echo x >> runs")
    pin = block(fleet, other)  # so that the first is not committed before its repeat is read
    expect_ok(fleet.client.run(first))
    release = block(fleet, session)
    fleet.client.send_many([*numbered(session, 200), first])
    wait_for(lambda: parked(fleet), "the backlog to be parked")
    pin()
    wait_for(lambda: fleet.committed(0) == 2, "the commit of the first")
    assert fleet.redis.ttl(f"bf:_job:default:{first['id']}") == -1
    release()
    assert fleet.client.result(first["id"], nth=1)["replayed"]
    assert session.sh("cat runs") == "x\n"


def test_suspending_a_tenant_rejects_its_parked_jobs(new_fleet):
    fleet = new_fleet(**SMALL)
    session = fleet.session(tenant="a")
    release = block(fleet, session)
    jobs = fleet.client.send_many(numbered(session, 300))
    wait_for(lambda: parked(fleet) > 200, "the backlog to be parked")
    assert fleet.cli("tenant", "suspend", "a").returncode == 0
    release()
    expect_error(fleet.client.result(jobs[-1]), "rejected", "tenant_suspended")


def test_a_long_job_does_not_let_the_outcomes_behind_it_fill_redis(new_fleet):
    fleet = new_fleet(**SMALL, remember_bytes=100_000)
    release = block(fleet, fleet.session(tenant="a"))
    other = fleet.session(tenant="b")
    jobs = [expect_ok(other.exec("echo x >> runs; seq 8000"))["id"] for _ in range(20)]

    def sizes():
        return [fleet.redis.hstrlen(f"bf:_job:b:{job}", "outcome") for job in jobs]

    wait_for(lambda: sum(sizes()) < 110_000, "the outcomes to shrink")
    assert sizes()[-1] > 40_000 and fleet.committed(0) == 0

    fleet.schedulers[0].kill()
    fleet.add("scheduler", "s2")
    release()
    assert other.sh("wc -l < runs") == "20\n"
    wait_for(lambda: fleet.redis.ttl(f"bf:_job:b:{jobs[-1]}") > 0, "the release")
    assert int(fleet.redis.hget("bf:meta", "outcome_bytes")) == sum(sizes()[-2:])


def test_killing_a_session_also_ends_its_parked_jobs(new_fleet):
    fleet = new_fleet(**SMALL)
    session = fleet.session()
    block(fleet, session)
    jobs = fleet.client.send_many(numbered(session, 300))
    wait_for(lambda: parked(fleet) > 200, "the backlog to be parked")
    assert fleet.cli("session", "kill", session.name).returncode == 0
    assert {fleet.client.result(job)["status"] for job in jobs} == {"cancelled"}
    assert session.sh("ls") == "begun\n"
