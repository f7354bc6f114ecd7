"""Leases, fences and the end of a worker; and Redis going away."""

import signal

from harness.client import expect_error, expect_ok
from harness.util import HOLD, descendants, is_running, wait_for

SKILL = {"contents": {"SKILL.md": "---\nname: kept\ndescription: d\n---\n"}}


def test_a_dead_workers_job_is_lost_and_its_sessions_go_on_reset(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=2)
    plain, safe, idle = fleet.session(), fleet.session(), fleet.session()
    expect_ok(idle.register(SKILL))
    expect_ok(idle.activate("kept"))
    safe.sh("touch first")
    lost, queued = plain.start(HOLD), plain.start("ls")
    retried = safe.start(f"if [ -e first ]; then {HOLD}; fi; echo again", retry=True, stream=True)
    old_home = fleet.await_file(plain, "begun").parents[2]
    fleet.await_file(safe, "begun")
    fence = int(fleet.session_record(plain)["fence"])
    processes = descendants(fleet.workers[0].pid)
    fleet.add("worker", "w2")

    fleet.workers[0].kill()
    # Sent before anyone knows, to a session whose worker is already dead.
    unstarted = idle.start("ls .skills")
    expect_error(fleet.client.result(lost), "lost", "sandbox_lost", "w1")
    for job, stdout in ((queued, ""), (retried, "again\n"), (unstarted, "kept\n")):
        result = expect_ok(fleet.client.result(job))
        assert (result["worker"], result["sandbox_state"], result["stdout"]) == (
            "w2",
            "reset",
            stdout,
        )
    assert (
        fleet.client.result(retried)["attempt"] == fleet.client.outputs[retried][0]["attempt"] == 2
    )
    assert int(fleet.session_record(plain)["fence"]) > fence
    assert not any(map(is_running, processes))
    wait_for(lambda: not old_home.exists(), "the dead worker's folder to be swept")


def test_a_worker_that_wakes_after_its_lease_changes_nothing(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=2)
    session = fleet.session()
    job = session.job("exec", id="j1", command=HOLD + "; touch over")
    fleet.client.send(job)
    workspace = fleet.await_file(session, "begun").parent
    [sleeper] = fleet.workers
    fleet.add("worker", "w2")
    sleeper.signal(signal.SIGSTOP)
    expect_error(fleet.client.result("j1"), "lost", "sandbox_lost")
    (workspace / "go").touch()
    wait_for((workspace / "over").exists, "the command to end")
    assert session.exec("true")["worker"] == "w2"
    record = fleet.session_record(session)

    sleeper.signal(signal.SIGCONT)
    fleet.await_ready(sleeper)
    wait_for(lambda: not workspace.exists(), "its old sandbox to be destroyed")
    assert fleet.session_record(session) == record
    fleet.client.send(job)
    assert fleet.client.result("j1", nth=1)["status"] == "lost"
    assert fleet.session().exec("true")["worker"] == "w1"


def test_a_restarted_worker_takes_its_id_back_without_a_scheduler_reaping(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=2)
    session = fleet.session()
    session.sh("true")
    fleet.workers[0].kill()
    fleet.add("worker", "w1")
    assert expect_ok(session.exec("true"))["sandbox_state"] == "reset"


def test_a_stopping_worker_finishes_its_job_and_destroys_its_sandboxes(new_fleet):
    fleet = new_fleet(workers=1, drain_sec=60)
    session = fleet.session()
    running, queued = session.start("setsid sleep 600 & " + HOLD), session.start("ls")
    workspace = fleet.await_file(session, "begun").parent
    [worker] = fleet.workers
    processes = descendants(worker.pid)
    fleet.add("worker", "w2")
    worker.signal(signal.SIGTERM)
    wait_for(lambda: fleet.redis.hget("bf:worker:w1", "state") == "draining", "the drain to begin")
    assert fleet.session().exec("true")["worker"] == "w2"

    (workspace / "go").touch()
    assert expect_ok(fleet.client.result(running))["worker"] == "w1"
    after = expect_ok(fleet.client.result(queued))
    assert (after["worker"], after["sandbox_state"]) == ("w2", "reset")
    assert worker.process.wait(60) == 0
    assert not any(map(is_running, processes)) and not workspace.parents[1].exists()
    assert fleet.redis.zrange("bf:workers", 0, -1) == ["w2"]


def test_a_job_that_outlasts_the_drain_is_lost(new_fleet):
    fleet = new_fleet(workers=1, drain_sec=0.2)
    session = fleet.session()
    job = session.start("touch begun; yes", stream=True, output_limit=10)
    fleet.await_file(session, "begun")
    fleet.workers[0].stop()
    expect_error(fleet.client.result(job), "lost", "sandbox_lost", "was stopped")


def test_jobs_ride_out_cut_connections_to_redis(new_fleet):
    fleet = new_fleet()
    sessions = [fleet.session() for _ in range(4)]
    jobs = [s.job("exec", command=f"echo {n} >> log") for n in range(150) for s in sessions]
    for number, job in enumerate(fleet.client.send_many(jobs)):
        if number % 20 == 0:
            fleet.redis.client_kill_filter(_type="normal", skipme=True)
        expect_ok(fleet.client.result(job))
    for session in sessions:
        assert session.sh("cat log").split() == [str(n) for n in range(150)]


def test_sandboxes_outlast_a_redis_that_is_down_for_longer_than_a_lease(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=2, redis=["--appendonly", "yes"])
    session = fleet.session()
    job = session.start("touch begun; sleep 3; touch over; echo done")
    workspace = fleet.await_file(session, "begun").parent
    fleet.server.stop()
    queued = session.start("ls")
    wait_for((workspace / "over").exists, "the command to end")
    fleet.server.start()
    assert fleet.client.result(job)["stdout"] == "done\n"
    assert fleet.client.result(queued)["stdout"] == "begun\nover\n"


def test_an_emptied_redis_loses_the_jobs_it_held_but_not_the_skills(new_fleet):
    fleet = new_fleet(workers=1)
    session = fleet.session()
    expect_ok(session.register(SKILL))
    job = session.start(HOLD)
    fleet.await_file(session, "begun")
    fleet.redis.flushall()
    expect_error(fleet.client.result(job), "lost", "state_lost")
    expect_ok(session.activate("kept"))
    assert session.sh("ls") == "" and fleet.redis.hkeys("bf:skills:default") == ["kept"]


def test_redis_with_a_password_a_database_and_a_prefix(new_fleet):
    fleet = new_fleet(schedulers=0, workers=0)
    fleet.redis.acl_setuser("fleet", True, passwords=["+p@ss"], keys=["my:*"], categories=["+@all"])
    url = f"redis://fleet:p%40ss@127.0.0.1:{fleet.server.port}/3"
    flags = ["--redis", url, "--redis-prefix", "my:"]
    scheduler, worker = fleet.start("scheduler", "s1", *flags), fleet.start("worker", "w1", *flags)
    wait_for(lambda: "assigned" in scheduler.log(), "the scheduler")
    fleet.client = fleet.new_client()
    assert fleet.session().sh("echo hi") == "hi\n"
    assert list(fleet.redis.info("keyspace")) == ["db3"]
    assert "p%40ss" not in scheduler.log() + worker.log()


def test_a_full_redis_drains_its_queues_and_makes_new_jobs_wait(new_fleet):
    fleet = new_fleet(workers=1)
    session = fleet.session()
    streaming = session.start(f"{HOLD}; echo unstreamed", stream=True)
    queued = [session.start(f"echo {n}") for n in range(3)]
    workspace = fleet.await_file(session, "begun").parent
    wait_for(lambda: fleet.session_record(session)["queued"] == "3", "the queue")
    fleet.redis.config_set("maxmemory", 1)
    refused = session.start("echo later")
    (workspace / "go").touch()

    result = expect_ok(fleet.client.result(streaming))
    assert result["stream_truncated"] and result["stdout"] == "unstreamed\n"
    assert [fleet.client.result(job)["stdout"] for job in queued] == ["0\n", "1\n", "2\n"]
    wait_for(lambda: "OOM" in fleet.schedulers[0].log(), "Redis to refuse the new job")
    fleet.redis.config_set("maxmemory", 0)
    assert fleet.client.result(refused)["stdout"] == "later\n"


def test_a_session_without_a_sandbox_takes_no_room(new_fleet):
    fleet = new_fleet(workers=1, capacity=1)
    sessions = [fleet.session() for _ in range(20)]
    jobs = [s.job("attachment", op=op, turn=1) for s in sessions for op in ("put", "collect")]
    assert all(fleet.client.result(job)["ok"] for job in fleet.client.send_many(jobs))
    assert fleet.redis.hget("bf:worker:w1", "sessions") == "0"
    assert sessions[0].sh("ls outbox") == "1\n"
