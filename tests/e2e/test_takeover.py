"""Workers that die, pause or drain."""

import os
import signal
import threading
import time
import types

import pytest

from harness.channel import ChannelProxy
from harness.client import expect_error, expect_ok
from harness.util import HOLD, PATIENCE, SKILL, b64, descendants, is_running, suspend, wait_for


def apart(fleet, name):
    """Flags for a worker that cannot reach the sandboxes of the others."""
    return "--state-dir", fleet.folder / f"state-{name}"


def test_the_same_worker_restarted_collects_a_command_that_ended_meanwhile(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=2)
    session, idle = fleet.session(), fleet.session()
    expect_ok(idle.register(SKILL, aliases=["/skills/kept"]))
    expect_ok(idle.activate("kept"))
    idle.sh("setsid sleep 701 &")
    expect_ok(session.activate("kept"))
    job = session.start(f"{HOLD}; cat /skills/kept/data; touch over; exit 3", stream=True)
    workspace = fleet.await_file(session, "begun").parent
    fence = int(fleet.session_record(session)["fence"])
    fleet.workers[0].kill()
    (workspace / "go").touch()
    wait_for((workspace / "over").exists, "the command to end")

    fleet.add("worker", "w1")
    result = fleet.client.result(job)
    assert (result["exit_code"], result["stdout"], result["stream_truncated"]) == (3, "1", True)
    assert result["rewritten"] and int(fleet.session_record(session)["fence"]) > fence
    after = expect_ok(idle.exec("ls .skills; grep -l '^sleep' /proc/*/comm | wc -l"))
    assert (after["sandbox_state"], after["stdout"]) == ("reused", "kept\n1\n")


def test_idle_orphans_are_adopted_before_their_guests_give_up(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=2, grace_sec=10)
    sessions = [fleet.session() for _ in range(3)]
    for session in sessions:
        session.sh("touch mine")
    fleet.add("worker", "w2", "--capacity", "4")
    fleet.workers[0].kill()
    fleet.session().sh("sleep 13")
    assert {session.exec("ls")["sandbox_state"] for session in sessions} == {"reused"}


def test_an_orphans_command_can_be_cancelled(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=1)
    session = fleet.session()
    job = session.start(f"echo so far; {HOLD}")
    fleet.await_file(session, "begun")
    fleet.workers[0].kill()
    fleet.await_state(session, "orphaned")
    assert fleet.client.run({"type": "cancel", "target": job})["target_state"] == "running"
    fleet.add("worker", "w2")
    result = fleet.client.result(job)
    assert (result["status"], result["stdout"]) == ("cancelled", "so far\n")


def test_out_of_reach_a_started_command_is_lost_once_its_guest_has_ended(new_fleet):
    profiles = {"default": {"checkpoint_sec": 3600}}
    fleet = new_fleet(workers=1, lease_sec=3, grace_sec=8, profiles=profiles)
    plain, safe, idle = fleet.session(), fleet.session(), fleet.session()
    expect_ok(idle.register(SKILL))
    expect_ok(idle.activate("kept"))
    idle.sh("touch saved")
    saved_at = expect_ok(idle.op("checkpoint"))["checkpoint_at"]
    safe.sh("touch /dev/shm/first")
    lost, queued = plain.start(HOLD), plain.start("ls")
    retried = safe.start(
        f"if [ -e /dev/shm/first ]; then {HOLD}; fi; echo again", retry=True, stream=True
    )
    fleet.await_file(plain, "begun")
    fleet.await_file(safe, "begun")
    guests = fleet.guests().values()
    fleet.add("worker", "w2", *apart(fleet, "w2"))

    fleet.workers[0].kill()
    unstarted = idle.start("ls . .skills", retry=True)
    expect_error(fleet.client.result(lost), "lost", "sandbox_lost", "grace_sec")
    assert not any(map(is_running, guests))
    results = [expect_ok(fleet.client.result(job)) for job in (queued, retried, unstarted)]
    assert [(r["worker"], r["sandbox_state"], r["stdout"]) for r in results] == [
        ("w2", "reset", ""),
        ("w2", "reset", "again\n"),
        ("w2", "rolled_back", ".:\nsaved\n\n.skills:\nkept\n"),
    ]
    assert results[1]["attempt"] == fleet.client.outputs[retried][0]["attempt"] == 2
    assert results[2]["checkpoint_at"] == saved_at

    fleet.add("worker", "w3")
    wait_for(lambda: len(fleet.site.sandboxes(fleet)) == 3, "the dead host's folders to be swept")


def test_the_first_chunk_of_a_retried_command_arrives_after_its_worker_and_sandbox_died(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=2)
    session = fleet.session()
    job = session.start(f"echo chunk; {HOLD}", retry=True, stream=True)
    fleet.client.read_until(lambda: fleet.client.outputs[job])
    sandbox = fleet.session_record(session)["sandbox"]
    fleet.workers[0].kill()
    fleet.kill_guest(session)
    fleet.add("worker", "w2")
    wait_for(lambda: fleet.session_record(session).get("sandbox", sandbox) != sandbox, "a new one")
    fleet.await_file(session, "begun").with_name("go").touch()

    result = expect_ok(fleet.client.result(job))
    assert result["attempt"] == 2 and not result.get("stream_truncated")
    assert fleet.client.streamed(job) == ["chunk\n"] * 2
    assert fleet.client.outputs[job][-1]["attempt"] == 2


def test_a_worker_that_wakes_after_its_lease_changes_nothing(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=3, profiles={"default": {"idle_sec": 3}})
    session = fleet.session()
    job = session.job("exec", id="j1", command=f"echo once >> runs; {HOLD}")
    fleet.client.send(job)
    workspace = fleet.await_file(session, "begun").parent
    [sleeper] = fleet.workers
    fleet.add("worker", "w2")
    suspend(sleeper)
    held = session.start(f"rm go begun; {HOLD}; cat runs")
    (workspace / "go").touch()
    assert expect_ok(fleet.client.result("j1"))["worker"] == "w2"
    wait_for(lambda: not (workspace / "go").exists(), "the next command")
    record = fleet.session_record(session)

    sleeper.signal(signal.SIGCONT)
    fleet.await_ready(sleeper)
    assert fleet.session().exec("true")["worker"] == "w1"
    assert fleet.session_record(session) == record
    (workspace / "go").touch()
    assert fleet.client.result(held)["stdout"] == "once\n"
    fleet.client.send(job)
    assert fleet.client.result("j1", nth=1)["worker"] == "w2"


@pytest.mark.parametrize("job", ["hibernate", "register"])
def test_a_worker_that_wakes_in_mid_transfer_stores_and_destroys_nothing(new_fleet, job):
    fleet = new_fleet(workers=1, lease_sec=3, profiles={"default": {"checkpoint_sec": 0}})
    [sleeper], session = fleet.workers, fleet.session()
    session.sh("mkdir s; echo old > s/SKILL.md; head -c 300000 /dev/urandom > s/data")
    fleet.add("worker", "w2")
    # The guest may send that much unasked, so all of it is there when the worker wakes.
    ChannelProxy(fleet, session, cut_after=1000, instead_of_cutting=lambda: suspend(sleeper))
    first = session.op(job) if job == "hibernate" else session.register({"path": "s"}, replace=True)
    assert expect_ok(first)["worker"] == "w2"
    session.sh("echo new > s/SKILL.md")
    expect_ok(session.register({"path": "s"}, replace=True))
    expect_ok(session.op("checkpoint"))
    documents = [*fleet.blobs.glob("default/**/*.json")]
    before = [path.read_text() for path in documents]

    sleeper.signal(signal.SIGCONT)
    fleet.await_ready(sleeper)
    sleeper.stop()
    assert [path.read_text() for path in documents] == before and len(before) == 2
    assert session.exec("true")["sandbox_state"] == "reused"
    expect_ok(session.op("hibernate"))
    assert session.sh("cat s/SKILL.md") == "new\n"


@pytest.mark.parametrize("append", [False, True])
def test_a_put_is_done_again_by_the_next_worker(new_fleet, append):
    fleet = new_fleet(workers=0, lease_sec=3)
    first = fleet.add("worker", "w1")
    session = fleet.session()
    session.sh("true")
    fleet.add("worker", "w2")
    ChannelProxy(
        fleet, session, cut_after=1_000_000, cut_upload=True, instead_of_cutting=first.kill
    )
    result = session.put(1, [{"name": "a", "base64": b64("x" * 3_000_000)}], append=append)
    assert (expect_ok(result)["worker"], session.sh("wc -c inbox/1/*")) == (
        "w2",
        "3000000 inbox/1/a\n",
    )


def test_a_drain_hands_sandboxes_to_a_worker_in_reach(new_fleet):
    fleet = new_fleet(workers=1, drain_sec=60)
    session = fleet.session()
    running, queued = session.start("setsid sleep 600 & " + HOLD), session.start("ls")
    workspace = fleet.await_file(session, "begun").parent
    [worker] = fleet.workers
    fleet.add("worker", "w2")
    worker.signal(signal.SIGTERM)
    wait_for(lambda: fleet.redis.hget("bf:worker:w1", "state") == "draining", "the drain to begin")
    assert fleet.session().exec("true")["worker"] == "w2"

    (workspace / "go").touch()
    assert expect_ok(fleet.client.result(running))["worker"] == "w1"
    after = expect_ok(fleet.client.result(queued))
    assert (after["worker"], after["sandbox_state"], after["stdout"]) == (
        "w2",
        "reused",
        "begun\ngo\n",
    )
    assert worker.process.wait(60) == 0 and fleet.session_record(session)["checkpoint_at"]
    assert fleet.redis.zrange("bf:workers", 0, -1) == ["w2"]


def test_with_nobody_in_reach_a_drain_hibernates_them(new_fleet):
    fleet = new_fleet(workers=1, drain_sec=60)
    sessions = [fleet.session() for _ in range(20)]
    for session in sessions:
        session.sh(f"echo {session.name} > file; setsid sleep 600 &")
    processes = descendants(fleet.workers[0].pid)
    fleet.add("worker", "w2", *apart(fleet, "w2"))
    fleet.workers[0].stop()
    assert not fleet.site.sandboxes(fleet)
    wait_for(lambda: not any(map(is_running, processes)), "its processes to end")
    for session in sessions:
        after = expect_ok(session.exec("cat file"))
        assert (after["sandbox_state"], after["stdout"]) == ("restored", session.name + "\n")


def test_a_command_that_outlasts_the_drain_is_collected_by_the_next_worker(new_fleet):
    fleet = new_fleet(workers=1, drain_sec=0.2)
    session = fleet.session()
    job = session.start(f"{HOLD}; echo done")
    workspace = fleet.await_file(session, "begun").parent
    fleet.workers[0].stop()
    assert fleet.session_record(session)["state"] == "orphaned"
    fleet.add("worker", "w2")
    (workspace / "go").touch()
    assert fleet.client.result(job)["stdout"] == "done\n"


def test_a_rolling_restart_under_load_fails_no_job(new_fleet):
    fleet = new_fleet(schedulers=2, drain_sec=30)
    sessions = [fleet.session() for _ in range(6)]
    jobs, count = [], 0
    for old in [*fleet.workers, *fleet.schedulers]:
        batch = [
            s.job("exec", command=f"sleep 0.02; echo {count + n} >> log")
            for n in range(20)
            for s in sessions
        ]
        count += 20
        jobs += fleet.client.send_many(batch)
        fleet.client.result(jobs[-len(batch)])
        old.stop()
        fleet.add("worker" if old in fleet.workers else "scheduler", old.name)
    assert {expect_ok(fleet.client.result(job))["sandbox_state"] for job in jobs} == {
        "created",
        "reused",
    }
    for session in sessions:
        assert session.sh("cat log").split() == [str(n) for n in range(count)]


def test_a_worker_without_redis_lets_its_guests_end_after_the_grace_time(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=1, grace_sec=2, redis=["--appendonly", "yes"])
    session = fleet.session()
    session.sh("touch kept")
    fleet.server.stop()
    wait_for(lambda: not fleet.guests(), "the guest to give up")
    fleet.server.start()
    after = expect_ok(session.exec("ls"))
    assert (after["sandbox_state"], after["stdout"]) == ("restored", "kept\n")


def assert_timings_add_up(result, sent_at, at_least_sec):
    """The phases cannot exceed the time since the job was sent."""
    total_sec = sum(result["timings_ms"].values()) / 1000
    assert at_least_sec <= total_sec <= time.monotonic() - sent_at, result["timings_ms"]


def test_the_timings_of_a_command_that_outlives_its_worker_add_up(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=2)
    session, sent_at = fleet.session(), time.monotonic()
    job = session.start(HOLD)
    begun = fleet.await_file(session, "begun")
    begun_at = time.monotonic()
    fleet.workers[0].kill()
    fleet.add("worker", "w2")
    wait_for(lambda: fleet.session_record(session).get("worker") == "w2", "the takeover")
    ran_sec = time.monotonic() - begun_at
    begun.with_name("go").touch()
    result = expect_ok(fleet.client.result(job))
    assert_timings_add_up(result, sent_at, ran_sec)
    assert result["timings_ms"]["ran"] >= 1000 * ran_sec


def test_the_wait_for_a_save_counts_as_saved_and_for_the_next_job_as_queued(new_fleet):
    fleet = new_fleet(workers=1)
    session, clock = fleet.session(), fleet.session()
    first_at, first = time.monotonic(), session.start(f"{HOLD}; head -c 300000 /dev/urandom > data")
    begun, saving, go_on = fleet.await_file(session, "begun"), threading.Event(), threading.Event()
    ChannelProxy(
        fleet,
        session,
        cut_after=100_000,
        instead_of_cutting=lambda: saving.set() or go_on.wait(PATIENCE),
    )
    begun.with_name("go").touch()
    assert saving.wait(PATIENCE)
    sent_at, job = time.monotonic(), session.start("true")
    wait_for(lambda: fleet.session_record(session)["queued"] == "1", "it to be queued")
    clock.sh("sleep 0.5")
    go_on.set()
    saved = expect_ok(fleet.client.result(first))
    assert_timings_add_up(saved, first_at, 0.5)
    assert saved["saved"] and saved["timings_ms"]["saved"] >= 500
    result = expect_ok(fleet.client.result(job))
    assert_timings_add_up(result, sent_at, 0.5)
    assert result["timings_ms"]["queued"] >= 500


def test_collected_files_leave_the_outbox_if_the_job_after_a_takeover_is_cancelled(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=2)
    session = fleet.session()
    session.sh("mkdir -p outbox/1; echo a > outbox/1/report")
    doomed = fleet.add("worker", "doomed", BOXFLEET_FAULT_CRASH="finished")
    fleet.workers[0].stop()
    assert len(expect_ok(session.collect(1))["files"]) == 1
    doomed.process.wait(PATIENCE)
    doomed.killed = True
    fleet.await_state(session, "orphaned")

    # The next owner cannot reach the guest until its first job has been cancelled.
    guest = types.SimpleNamespace(pid=fleet.guests()[fleet.session_record(session)["sandbox"]])
    suspend(guest)
    job = fleet.client.send(session.job("attachment", op="purge"))
    wait_for(lambda: fleet.session_record(session)["queued"] == "1", "the job")
    fleet.add("worker", "w2")
    wait_for(lambda: fleet.session_record(session).get("job") == job, "the worker to take it")
    assert fleet.client.run({"type": "cancel", "target": job})["target_state"] == "running"
    wait_for(lambda: not fleet.redis.exists("bf:_wake:w2"), "the worker to hear of it")
    os.kill(guest.pid, signal.SIGCONT)
    expect_error(fleet.client.result(job), "cancelled", "cancelled")
    assert expect_ok(session.collect(1))["files"] == []
    assert session.exec("ls -d outbox/1")["sandbox_state"] == "reused"
