"""Redis going away, filling up, and losing its data."""

import shutil
import signal

import pytest

from harness.client import expect_error, expect_ok
from harness.util import HOLD, SKILL, suspend, wait_for


def lose_data(fleet, how):
    if how == "flushed":
        fleet.redis.flushall()
        return
    fleet.server.process.kill()
    fleet.server.stop()
    if how == "emptied":
        (fleet.folder / "dump.rdb").unlink()
    fleet.server.start()


@pytest.mark.parametrize("how", ["flushed", "emptied", "set back"])
def test_nothing_is_lost_or_run_twice_when_redis_loses_data(new_fleet, how):
    fleet = new_fleet(lease_sec=3, partitions=1, profiles={"default": {}, "other": {"shell": "sh"}})
    busy, asleep = fleet.session(), fleet.session(profile="other")
    expect_ok(asleep.register(SKILL))
    expect_ok(asleep.activate("kept"))
    busy.sh("echo 0 >> log")
    fleet.redis.save()

    done = busy.job("exec", id="done", command="echo 1 >> log; echo first")
    slept = asleep.job("exec", id="slept", command="echo 1 >> log")
    expect_ok(fleet.client.run(done))
    running = busy.start(f"echo 2 >> log; {HOLD}; exit 5")
    queued = [busy.start(f"echo {n} >> log") for n in (3, 4)]
    expect_ok(fleet.client.run(slept))
    expect_ok(asleep.op("hibernate"))
    fleet.await_state(asleep, "hibernated")
    workspace = fleet.await_file(busy, "begun").parent
    epoch = fleet.redis.hget("bf:meta", "epoch")

    lose_data(fleet, how)
    fleet.client.send_many([done, slept])
    again = [fleet.client.result(job["id"], nth=1) for job in (done, slept)]
    assert [(r["ok"], r["replayed"]) for r in again] == [(True, True)] * 2
    assert again[0]["stdout"] == "first\n" and fleet.redis.hget("bf:meta", "epoch") != epoch
    # The next scheduler reads everything behind the running job again.
    fleet.schedulers[0].kill()
    fleet.add("scheduler", "s2")
    (workspace / "go").touch()

    assert fleet.client.result(running)["exit_code"] == 5
    assert all(fleet.client.result(job)["ok"] for job in queued)
    after = busy.exec("cat log")
    assert (after["stdout"], after["sandbox_state"]) == ("0\n1\n2\n3\n4\n", "reused")
    after = fleet.session(asleep.name).exec("cat log; echo $0; ls .skills")
    assert (after["stdout"], after["sandbox_state"]) == ("1\nsh\nkept\n", "restored")


def test_a_long_run_of_uncommitted_jobs_survives_two_losses_and_a_rebalance(new_fleet):
    def count_to(first, end):
        jobs = [fast.job("exec", command=f"echo {n} >> log") for n in range(first, end)]
        expect_ok(fleet.client.result(fleet.client.send_many(jobs)[-1]))

    kafka = {"heartbeat.interval.ms": 200, "session.timeout.ms": 3000}
    fleet = new_fleet(workers=1, lease_sec=2, partitions=1, kafka=kafka)
    slow, fast = fleet.session(), fleet.session()
    slow.start(HOLD)
    workspace = fleet.await_file(slow, "begun").parent
    count_to(0, 300)
    for first in (300, 310):
        fleet.redis.flushall()
        count_to(first, first + 10)
    fleet.schedulers[0].kill()
    fleet.add("scheduler", "s2")
    assert fast.sh("cat log").split() == [str(n) for n in range(320)]

    (workspace / "go").touch()
    ledger = f"bf:_ledger:default:{fast.name}"
    wait_for(lambda: fast.sh("true") or fleet.redis.llen(ledger) == 256, "the ledger to shrink")


def test_a_command_that_ends_while_redis_is_down_and_empty_gets_its_result(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=2, profiles={"default": {"warm": 1}})
    session = fleet.session()
    job = session.start(f"{HOLD}; seq 2000; touch over")
    workspace = fleet.await_file(session, "begun").parent
    spares = wait_for(lambda: fleet.redis.hkeys("bf:_warm:w1"), "a spare")
    fleet.server.stop()
    (workspace / "go").touch()
    wait_for((workspace / "over").exists, "the command to end")
    fleet.server.start()
    assert fleet.client.result(job)["stdout"].endswith("\n2000\n")
    assert fleet.redis.hkeys("bf:_warm:w1") == spares


def test_with_a_worker_missing_too_its_command_is_lost_and_not_run_again(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=2)
    session = fleet.session()
    job = session.start(HOLD)
    fleet.await_file(session, "begun")
    other = fleet.add("worker", "w2")
    healthy = fleet.session()
    kept = [healthy.start(HOLD), healthy.start("true")]
    workspace = fleet.await_file(healthy, "begun").parent
    assert fleet.worker_of(healthy) is other
    beat = fleet.redis.hget("bf:scheduler:s1", "beat")
    wait_for(lambda: fleet.redis.hget("bf:scheduler:s1", "beat") != beat, "a census")
    suspend(fleet.workers[0])
    fleet.redis.flushall()

    expect_error(fleet.client.result(job), "lost", "state_lost")
    (workspace / "go").touch()
    assert all(fleet.client.result(job)["ok"] for job in kept)
    fleet.workers[0].signal(signal.SIGCONT)
    wait_for(lambda: len(fleet.site.sandboxes(fleet)) == 1, "its sandbox to be swept")


def test_an_id_in_an_old_ledger_is_free_again(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=1, remember_sec=1)
    session = fleet.session()
    job = session.job("exec", id="j", command="echo . >> log; wc -l < log")
    expect_ok(fleet.client.run(job))
    expect_ok(session.op("hibernate"))
    wait_for(lambda: not fleet.redis.exists("bf:_job:default:j"), "the id to expire")
    fleet.redis.flushall()
    fleet.client.send(job)
    assert fleet.client.result("j", nth=1)["stdout"] == "2\n"


def test_a_new_fleet_finds_the_workspaces_and_profiles_in_the_store(new_fleet):
    old = new_fleet(workers=1, profiles={"only": {}})
    session = old.session(profile="only")
    expect_ok(session.register(SKILL))
    expect_ok(session.activate("kept"))
    session.sh("touch mine")
    old.workers[0].stop()

    new = new_fleet(workers=0, profiles={"only": {}})
    shutil.copytree(old.blobs, new.blobs, dirs_exist_ok=True)
    new.add("worker", "w1")
    info = new.session(session.name).op("status")["session_info"]
    assert (info["state"], info["profile"], info["active"]) == ("hibernated", "only", ["kept"])
    assert new.session(session.name).sh("ls; cat .skills/kept/data") == "mine\n1"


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
