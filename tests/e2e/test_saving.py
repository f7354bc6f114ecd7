"""When results wait for a save, what they say of it, and what a failing store does to them."""

import signal
import threading

import pytest

from harness.client import expect_error, expect_ok
from harness.faults import kill_worker, lose_everything
from harness.stores import Folder, keys_below, keys_holding, record_of
from harness.util import HOLD, SKILL, paths_below, suspend, unique, wait_for

ENTRY = r"PUT .*/logs/[^.]*$"


def history(session):
    return expect_ok(session.run("snapshot", op="list"))["snapshots"]


def saved_paths(session):
    """Those of the latest snapshot. The jobs have no session, and so pass its queue."""
    log = f"default/logs/{record_of(Folder(session.blobs), session)['log']}"
    entries = [key for key in keys_below(Folder(session.blobs), log) if "." not in key]
    if not entries:
        return set()
    latest = f"snap:{log.rsplit('/', 1)[1]}-{int(max(entries).rsplit('/', 1)[1])}"
    diff = session.client.run(
        {"type": "snapshot", "op": "diff", "from": "snap:empty", "to": latest}
    )
    return {change["path"] for change in diff.get("changes", [])}


def fleet_and_session(new_fleet, profile=None, **settings):
    fleet = new_fleet(**{"workers": 1, "profiles": {"default": profile or {}}} | settings)
    session = fleet.session()
    session.blobs = fleet.blobs
    return fleet, session


@pytest.fixture
def on_s3(new_fleet, place):
    return lambda profile=None, **settings: fleet_and_session(
        new_fleet, profile, blobs=place.url, env=place.env, **settings
    )


def test_a_small_write_is_one_request_and_no_change_is_none(on_s3, place):
    _, session = on_s3()
    session.sh("echo 1 > f")
    for command, requests in ("echo 2 > f", 1), ("cat f", 0), ("mkdir d; mv f d", 1):
        before = place.count(r"/(logs|sessions)/")
        assert expect_ok(session.exec(command))["saved"]
        assert place.count(r"/(logs|sessions)/") - before == requests


def test_a_store_that_refuses_gives_unsaved_results_and_saving_goes_on(on_s3, place):
    fleet, session = on_s3(lease_sec=1)
    kept = expect_ok(session.exec("echo 1 > f"))
    place.faults += [(".", 403)] * 1000
    assert expect_ok(session.exec("cat f"))["snapshot"] == kept["snapshot"]

    for result in session.exec("echo 2 > f"), session.file("read", "f"), session.exec("touch g"):
        assert result["ok"] and not result["saved"] and "snapshot" not in result
        assert "403" in result["warnings"][0]
    place.faults.clear()
    wait_for(lambda: session.file("read", "f")["saved"], "the saver to catch up")
    lose_everything(fleet, session)
    assert session.sh("cat f; ls") == "2\nf\ng\n"


def test_a_stalled_store_holds_one_result_for_save_sec_and_the_next_ones_not(on_s3, place):
    fleet, session = on_s3({"save_sec": 2})
    other = fleet.session()
    for each in session, other:
        each.sh("touch first")
    release = threading.Event()
    place.faults += [(ENTRY, release.wait)] * 2
    try:
        first = expect_ok(session.exec("echo 1 > f"))
        assert not first["saved"] and "no progress for 2 s (save_sec)" in first["warnings"][0]
        assert first["timings_ms"]["saved"] >= 2000
        assert not expect_ok(session.exec("echo 2 > f"))["saved"]
        elsewhere = expect_ok(other.exec("touch g"))
        assert not elsewhere["saved"] and "does not answer" in elsewhere["warnings"][0]
    finally:
        release.set()
    wait_for(lambda: session.file("read", "f")["saved"], "the saver to catch up")
    expect_ok(session.op("hibernate"))
    assert session.sh("cat f") == "2\n"


@pytest.mark.parametrize("fault", ["lose", "drop", 500])
def test_a_commit_with_an_unclear_reply_happens_once(on_s3, place, fault):
    _, session = on_s3()
    session.sh("echo 1 > f")
    place.faults.append((ENTRY, fault))
    result = expect_ok(session.exec("echo 2 >> f"))
    assert result["saved"] and not place.faults
    assert [entry["job"] for entry in history(session)].count(result["id"]) == 1


def test_a_job_whose_sandbox_dies_before_its_changes_are_read_is_lost(on_s3, place):
    fleet, session = on_s3()
    session.sh("echo 1 > f")

    def die():
        fleet.kill_guest(session)

    # The first pack is stored while the guest still has most of the file to send.
    place.faults.append((r"PUT .*/logs/.*\.", die))
    expect_error(session.exec("echo 2 > f; head -c 90M /dev/urandom > big"), "lost", "sandbox_lost")
    after = expect_ok(session.exec("cat f; ls"))
    assert (after["sandbox_state"], after["stdout"]) == ("rolled_back", "1\nf\n")

    place.faults.append((r"PUT .*/logs/.*\.", die))
    retried = expect_ok(session.exec("echo 2 >> f; head -c 90M /dev/urandom > big", retry=True))
    assert retried["saved"] and not place.faults and session.sh("cat f") == "1\n2\n"


def test_a_context_keeps_nothing_of_a_run_whose_changes_were_lost(on_s3, place):
    fleet, session = on_s3()
    session.sh("mkdir src; export A=1", context="c")
    command = "cd src && export A=$A+ && head -c 90M /dev/urandom > big"
    fault = (r"PUT .*/logs/.*\.", lambda: fleet.kill_guest(session))

    place.faults.append(fault)
    expect_error(session.exec(command, context="c"), "lost", "sandbox_lost")
    assert session.sh("echo $PWD $A", context="c") == "/workspace 1\n"

    place.faults.append(fault)
    retried = expect_ok(session.exec(command, context="c", retry=True))
    assert retried["attempt"] == 2
    assert session.sh("echo $PWD $A", context="c") == "/workspace/src 1+\n"


def test_a_job_that_was_committed_and_not_answered_gets_its_result_from_the_log(new_fleet):
    fleet, session = fleet_and_session(new_fleet, workers=0, lease_sec=1)
    doomed = fleet.add("worker", "w1", BOXFLEET_FAULT_CRASH="committed")
    job = session.start("echo once >> log; echo out; exit 3", retry=True)
    doomed.process.wait()
    lose_everything(fleet, session)
    result = fleet.client.result(job)
    assert (result["status"], result["exit_code"], result["stdout"]) == ("completed", 3, "out\n")
    assert session.sh("cat log") == "once\n"


def test_a_long_command_is_saved_as_it_goes_and_does_not_run_again(new_fleet):
    fleet, session = fleet_and_session(new_fleet, {"checkpoint_sec": 0.2}, lease_sec=1)
    session.sh("echo answered > f")
    job = session.job("exec", command=f"echo once >> log; {HOLD}", id=unique())
    fleet.client.send(job)
    wait_for(lambda: "/workspace/begun" in saved_paths(session), "a save")
    lose_everything(fleet, session)
    assert fleet.client.result(job["id"])["status"] == "lost"
    fleet.redis.flushall()
    assert fleet.client.result(fleet.client.send(job), nth=1)["status"] == "lost"
    after = expect_ok(session.exec("cat f log"))
    assert (after["sandbox_state"], after["stdout"]) == ("rolled_back", "answered\nonce\n")


def test_a_parallel_job_whose_changes_another_jobs_save_took_does_not_run_again(new_fleet):
    fleet, session = fleet_and_session(new_fleet, lease_sec=1)
    session.sh("mkfifo gate")
    job = session.job("exec", command="echo once >> log; cat gate", parallel=True, id=unique())
    fleet.client.send(job)
    gate = fleet.await_file(session, "log").with_name("gate")
    session.sh("touch other")
    gate.write_text("")
    assert expect_ok(fleet.client.result(job["id"]))["saved"]
    lose_everything(fleet, session)
    expect_ok(fleet.client.result(fleet.client.send(job), nth=1))
    assert session.sh("cat log") == "once\n"


def test_a_job_that_starts_during_a_save_that_takes_its_changes_does_not_run_again(on_s3, place):
    fleet, session = on_s3(lease_sec=1)
    session.sh("touch first")
    release = threading.Event()
    place.faults.append((r"PUT .*/logs/.*\.", release.wait))  # the guest has more to send then
    try:
        saving = session.start("head -c 90M /dev/urandom > big", parallel=True)
        wait_for(lambda: not place.faults, "the save to be under way")
        job = session.job("exec", command=f"echo once >> log; {HOLD}", parallel=True, id=unique())
        fleet.client.send(job)
        fleet.await_file(session, "begun")
    finally:
        release.set()
    assert expect_ok(fleet.client.result(saving))["saved"]
    lose_everything(fleet, session)
    assert fleet.client.result(job["id"])["status"] == "lost"
    assert session.sh("cat log") == "once\n"


def test_a_sandbox_that_dies_with_all_saved_comes_back_as_restored(new_fleet):
    fleet, session = fleet_and_session(new_fleet)
    session.sh("echo 1 > f; echo 2 > /tmp/t")
    fleet.kill_guest(session)
    fleet.await_state(session, "hibernated")
    after = expect_ok(session.exec("cat f /tmp/t"))
    assert (after["sandbox_state"], after["stdout"]) == ("restored", "1\n2\n")


def test_skills_that_change_without_a_sandbox_are_saved(new_fleet):
    fleet, session = fleet_and_session(new_fleet, lease_sec=1)
    expect_ok(session.register(SKILL))
    expect_ok(session.activate("kept"))
    expect_ok(session.op("hibernate"))
    assert expect_ok(session.run("deactivate", skill="kept"))["saved"]
    lose_everything(fleet, session)
    assert session.sh("ls .skills") == ""


def test_results_do_not_wait_in_a_profile_that_is_not_durable(new_fleet):
    _, session = fleet_and_session(new_fleet, {"durable": False, "checkpoint_sec": 3600})
    result = expect_ok(session.exec("touch f"))
    assert result["saved"] is False and "warnings" not in result
    wait_for(lambda: history(session), "the save")
    assert history(session)[0]["job"] == result["id"]
    assert saved_paths(session) == {"/workspace/f"}


def test_without_checkpoint_sec_only_a_request_saves(new_fleet):
    fleet, session = fleet_and_session(new_fleet, {"checkpoint_sec": 0})
    result = expect_ok(session.exec("touch f"))
    assert result["saved"] is False and "warnings" not in result
    assert not keys_below(Folder(fleet.blobs), "default/logs")
    saved = expect_ok(session.op("checkpoint"))
    assert session.file("read", "f")["snapshot"] == saved["snapshot"]


def test_a_paused_owner_commits_nothing_after_a_takeover(on_s3, place):
    fleet, session = on_s3(lease_sec=1)
    session.sh("echo 1 > f")
    release = threading.Event()
    place.faults.append((ENTRY, release.wait))
    try:
        job = session.start("echo 2 >> f")
        wait_for(lambda: not place.faults, "the commit to be on its way")
        suspend(fleet.workers[0].process)
        fleet.add("worker", "w2")
        assert expect_ok(fleet.client.result(job))["worker"] == "w2"
        last = expect_ok(session.exec("echo 3 >> f"))
    finally:
        release.set()
        fleet.workers[0].signal(signal.SIGCONT)
    assert history(session)[0]["id"] == last["snapshot"]
    lose_everything(fleet, session)
    assert session.sh("cat f") == "1\n2\n3\n"


def test_a_takeover_stores_only_what_has_changed(new_fleet):
    fleet, session = fleet_and_session(new_fleet, workers=2, lease_sec=1)
    session.sh("head -c 3M /dev/urandom > big")
    kill_worker(fleet, session)
    assert expect_ok(session.exec("touch small"))["saved"]
    assert sum(path.stat().st_size for path in paths_below(fleet.blobs / "default/logs")) < 4 << 20


def test_the_record_follows_a_long_log_and_its_ledger_is_whole(new_fleet):
    fleet, session = fleet_and_session(new_fleet, lease_sec=1)
    jobs = [
        session.job("file", op="write", path="log", content=f"{n}\n", mode="append", id=unique())
        for n in range(300)
    ]
    for job in fleet.client.send_many(jobs):
        assert expect_ok(fleet.client.result(job))["saved"]
    wait_for(lambda: record_of(Folder(fleet.blobs), session)["log_seq"] >= 256, "the record")
    lose_everything(fleet, session)
    for job in fleet.client.send_many(jobs[100:]):
        expect_ok(fleet.client.result(job, nth=1))
    assert session.sh("cat log").split() == [str(n) for n in range(300)]


def test_a_workspace_too_large_to_save_says_so_and_can_be_undone(new_fleet):
    _, session = fleet_and_session(new_fleet, checkpoint_max_bytes=1 << 20)
    kept = expect_ok(session.exec("touch f"))
    result = expect_ok(session.exec("head -c 2M /dev/urandom > big"))
    assert not result["saved"] and "checkpoint_max_bytes" in result["warnings"][0]
    assert expect_ok(session.exec("mv big /tmp; : > /tmp/big"))["saved"]
    session.sh("head -c 2M /dev/urandom > big")
    undone = expect_ok(session.run("snapshot", op="restore", snapshot=kept["snapshot"]))
    assert "dropped" in undone["warnings"][0] and session.sh("ls") == "f\n"


def test_a_restore_that_has_failed_does_not_take_effect_later(on_s3, place):
    _, session = on_s3()
    old = expect_ok(session.exec("echo 1 > f"))
    session.sh("echo 2 > f")
    place.faults.append((ENTRY, 403))
    restore = session.job("snapshot", op="restore", snapshot=old["snapshot"])
    failed, after = session.client.send_many([restore, session.job("exec", command="cat f")])
    expect_error(session.client.result(failed), "failed", "store_failed", "403")
    assert session.client.result(after)["stdout"] == "2\n"


def test_a_close_that_has_failed_keeps_the_session(on_s3, place):
    _, session = on_s3()
    session.sh("echo 1 > f")
    expect_ok(session.op("hibernate"))
    place.faults.append((r"PUT .*/sessions/", 403))
    expect_error(session.op("close"), "failed", "store_failed")
    after = expect_ok(session.exec("cat f"))
    assert (after["sandbox_state"], after["stdout"]) == ("restored", "1\n")


def test_a_read_after_a_takeover_names_a_state_with_what_was_unsaved(on_s3, place):
    fleet, session = on_s3({"checkpoint_sec": 3600}, workers=2, lease_sec=1)
    session.sh("touch first")
    place.faults += [(ENTRY, 403)] * 1000
    assert not expect_ok(session.exec("echo 1 > f"))["saved"]
    kill_worker(fleet, session)
    place.faults.clear()
    fork = fleet.session()
    expect_ok(fork.run("snapshot", op="restore", snapshot=session.file("read", "f")["snapshot"]))
    assert fork.sh("cat f") == "1\n"


@pytest.mark.parametrize(("kind", "op"), [("session", "close"), ("snapshot", "purge")])
def test_output_from_before_a_close_or_purge_leaves_the_store(new_fleet, kind, op):
    fleet, session = fleet_and_session(new_fleet)
    secret = unique("secret")
    session.sh(f"echo {secret}; touch f")
    session.sh(f"echo {secret}")
    expect_ok(session.op("hibernate"))
    assert keys_holding(Folder(fleet.blobs), "default/", secret)
    expect_ok(session.run(kind, op=op))
    for name in "gh":
        session.sh(f"touch {name}")
        expect_ok(session.op("hibernate"))
    assert fleet.cli("gc").returncode == 0
    assert not keys_holding(Folder(fleet.blobs), "default/", secret)


@pytest.mark.parametrize("is_hibernated", [False, True], ids=["live", "hibernated"])
def test_a_purge_removes_the_files_that_hold_long_output(new_fleet, is_hibernated):
    fleet, session = fleet_and_session(new_fleet)
    path = expect_ok(session.exec("touch kept; seq 100000"))["stdout_path"]
    session.sh(f"test -s {path}")
    if is_hibernated:
        expect_ok(session.op("hibernate"))
    fork = fleet.session()
    purged = expect_ok(session.run("snapshot", op="purge"))
    expect_ok(fork.run("snapshot", op="restore", snapshot=purged["snapshot"]))
    for each in session, fork:
        assert each.sh("find . -type f") == "./kept\n"


def test_jobs_that_change_nothing_keep_the_record_from_expiring(new_fleet):
    fleet, session = fleet_and_session(new_fleet, {"retain_sec": 5})
    session.sh("touch f")
    first = record_of(Folder(fleet.blobs), session)["expires_ms"]

    def is_extended():
        session.sh("true")
        return record_of(Folder(fleet.blobs), session)["expires_ms"] > first

    wait_for(is_extended, "the record to be written again")


def test_an_undo_can_be_undone_whatever_history_mb_says(new_fleet):
    _, session = fleet_and_session(new_fleet, {"history_mb": 1})
    session.sh("head -c 2M /dev/urandom > big")
    undone = expect_ok(session.run("snapshot", op="restore", snapshot="snap:empty"))
    expect_ok(session.run("snapshot", op="restore", snapshot=undone["previous_snapshot"]))
    assert session.sh("ls") == "big\n"
