"""A fleet that is full, and tenants' quotas."""

from harness.client import expect_error, expect_ok
from harness.util import HOLD, wait_for


def states(fleet, sessions):
    return [fleet.session_record(session)["state"] for session in sessions]


def test_a_full_worker_hibernates_its_least_recently_used_idle_session(new_fleet):
    fleet = new_fleet(workers=1, capacity=3)
    busy, old, recent = sessions = [fleet.session() for _ in range(3)]
    busy.start(HOLD)
    workspace = fleet.await_file(busy, "begun").parent
    for session in (recent, old, recent):
        session.sh("touch mine")
    fleet.session().sh("true")
    assert states(fleet, sessions) == ["busy", "hibernated", "idle"]
    assert len(fleet.site.sandboxes(fleet)) == 3 and old.sh("ls") == "mine\n"
    (workspace / "go").touch()


def test_a_job_waits_for_a_busy_fleet_beyond_no_worker_sec(new_fleet):
    fleet = new_fleet(workers=1, capacity=1, no_worker_sec=0.2)
    busy, waiting = fleet.session(), fleet.session()
    busy.start(f"{HOLD}; sleep 3")
    begun, job = fleet.await_file(busy, "begun"), waiting.start("true")
    fleet.await_state(waiting, "waiting")
    begun.with_name("go").touch()
    assert expect_ok(fleet.client.result(job))["timings_ms"]["queued"] > 3000


def test_many_sessions_share_few_capacity_slots_and_keep_their_files(new_fleet):
    fleet = new_fleet(capacity=2)
    sessions = [fleet.session() for _ in range(12)]
    for n in range(3):
        jobs = fleet.client.send_many(
            [s.job("exec", command=f"echo {n} >> log; cat log") for s in sessions]
        )
        assert {fleet.client.result(job)["stdout"] for job in jobs} == {"0\n1\n2\n"[: 2 * n + 2]}
    assert len(fleet.site.sandboxes(fleet)) <= 4


def test_one_tenants_flood_does_not_starve_another(new_fleet):
    fleet = new_fleet(workers=1, capacity=2, turn_sec=0.2)
    flood = [fleet.session(tenant="loud") for _ in range(20)]
    jobs = fleet.client.send_many(
        [s.job("exec", command="sleep 0.2") for _ in range(300) for s in flood]
    )
    wait_for(lambda: fleet.redis.hget("bf:stats", "admitted") == "6000", "the flood")

    quiet = fleet.session(tenant="quiet")
    assert [quiet.sh("echo . >> log; wc -l < log") for _ in range(3)] == ["1\n", "2\n", "3\n"]
    # No session of the flood has reached the end of its queue.
    assert sum(bool(fleet.client.results[job]) for job in jobs) < 300


def test_a_tenants_quota_of_sandboxes(new_fleet):
    profiles = {"default": {"warm": 1}}
    fleet = new_fleet(
        workers=1, tenant_max_sandboxes=1, tenants={"big": {"max_sandboxes": 0}}, profiles=profiles
    )
    first, second = fleet.session(tenant="t"), fleet.session(tenant="t")
    first.sh("touch mine")
    expect_error(second.exec("true"), "rejected", "quota_exceeded", "tenant_max_sandboxes")
    expect_ok(second.run("skill", op="list"))
    for _ in range(2):
        fleet.session(tenant="big").sh("true")
    expect_ok(first.op("hibernate"))
    second.sh("true")
    expect_error(first.exec("true"), "rejected", "quota_exceeded")
    expect_ok(second.op("close"))
    assert first.sh("ls") == "mine\n"


def test_a_tenants_quota_of_queued_jobs(new_fleet):
    fleet = new_fleet(workers=1, tenants={"t": {"max_jobs": 2}})
    first, second = fleet.session(tenant="t"), fleet.session(tenant="t")
    first.start(HOLD)
    workspace = fleet.await_file(first, "begun").parent
    queued = [first.start("true") for _ in range(2)]
    wait_for(lambda: fleet.redis.hget("bf:_tenant:t", "queued") == "2", "the queue")
    expect_error(second.exec("true"), "rejected", "quota_exceeded", "tenant_max_jobs")
    fleet.session(tenant="other").sh("true")
    (workspace / "go").touch()
    assert all(fleet.client.result(job)["ok"] for job in queued)
    second.sh("true")


def test_a_session_without_a_sandbox_takes_no_room(new_fleet):
    fleet = new_fleet(workers=1, capacity=1)
    sessions = [fleet.session() for _ in range(20)]
    jobs = [s.job("attachment", op=op, turn=1) for s in sessions for op in ("put", "collect")]
    assert all(fleet.client.result(job)["ok"] for job in fleet.client.send_many(jobs))
    wait_for(lambda: fleet.redis.hget("bf:worker:w1", "sessions") == "0", "the places")
    assert sessions[0].sh("ls outbox") == "1\n"
