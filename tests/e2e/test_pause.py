"""must_exist, pause and resume, and the lifetime that pauses."""

import contextlib
import json
import time
from datetime import datetime, timezone

import pytest

from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.stores import Folder, move_deadline_to_the_past
from harness.util import HOLD, unique, wait_for

# One for each way in which a job is answered.
KINDS = [
    ("exec", {"command": "true"}),
    ("exec", {"command": "true", "parallel": True}),
    ("process", {"op": "list"}),
    ("session", {"op": "status"}),
    ("session", {"op": "metrics"}),
    ("session", {"op": "configure", "labels": {"a": "b"}}),
    ("cancel", {"all": True}),
    ("cancel", {"target": "nothing"}),
    ("session", {"op": "pause"}),
    ("session", {"op": "resume"}),
    ("session", {"op": "close"}),
]


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    with contextlib.closing(Fleet(brokers, tmp_path_factory.mktemp("fleet"), workers=1)) as made:
        yield made


def info(session, op="status", **fields):
    return expect_ok(session.op(op, **fields))["session_info"]


def seconds_left(session_info):
    ends_at = datetime.fromisoformat(session_info["ends_at"].replace("Z", "+00:00"))
    return (ends_at - datetime.now(timezone.utc)).total_seconds()


def expect_missing(result):
    expect_error(result, "rejected", "session_not_found", "must_exist")
    assert "warnings" not in result


def expect_paused(result):
    expect_error(result, "rejected", "session_paused", "resume")


def start_waiting(fleet, session):
    """Returns the ids of a process's read and of a watch, once both are running."""
    session.spawn("idle", "sleep 1000")
    expect_ok(session.file("mkdir", "quiet"))
    cursor = expect_ok(session.file("watch", "quiet"))["cursor"]
    watch = session.job(
        "file", op="watch", path="quiet", cursor=cursor, wait_sec=300, parallel=True
    )
    read = session.job("process", op="read", name="idle", wait_sec=300, must_exist=True)
    ids = fleet.client.send_many([read, watch])
    wait_for(lambda: set(ids) <= set(info(session).get("parallel_jobs", ())), "them to start")
    return ids


def test_a_refused_job_leaves_nothing_behind(fleet):
    tenant = unique("t")
    session = fleet.session(tenant=tenant, must_exist=True)
    for kind, fields in KINDS:
        expect_missing(session.run(kind, **fields))

    def traces():
        keys = fleet.redis.keys(f"*{session.name}*") + fleet.redis.keys(f"bf:_names:{tenant}")
        keys = [key for key in keys if not key.startswith("bf:_cancel-all:")]  # these expire
        return keys + [name for name in fleet.redis.zrange("bf:sessions", 0, -1) if tenant in name]

    wait_for(lambda: not traces(), "Redis to forget the session")
    assert not list((fleet.blobs / tenant).glob("sessions/*"))


def test_a_session_exists_until_it_is_closed(fleet):
    plain = fleet.session()
    session = fleet.session(plain.name, **plain.common, must_exist=True)
    info(plain)
    expect_missing(session.op("status"))
    info(plain, "configure", on_ttl="pause")
    for kind, fields in KINDS[:-1]:
        expect_ok(session.run(kind, **fields))

    read, watch = start_waiting(fleet, session)
    jobs = [session.job("session", op="close")]
    jobs += [session.job("exec", command="true", parallel=each) for each in (False, True)]
    close, *behind = fleet.client.send_many(jobs)
    expect_ok(fleet.client.result(close))
    expect_error(fleet.client.result(watch), "cancelled", "cancelled")
    for job in (read, *behind):
        expect_missing(fleet.client.result(job))
    for kind, fields in KINDS:
        expect_missing(session.run(kind, **fields))


def test_a_refused_job_leaves_the_end_of_a_lifetime_for_the_next_to_report(fleet, session):
    session.sh("touch file")
    info(session, "configure", ttl_sec=0.1)
    wait_for(lambda: not session.op("status", must_exist=True)["ok"], "the session to be closed")
    expect_missing(session.exec("true", must_exist=True))
    assert "ttl_sec" in expect_ok(session.exec("true"))["warnings"][0]


def test_a_paused_session_keeps_its_files_and_runs_nothing(fleet):
    tenant = unique("t")
    session = fleet.session(tenant=tenant)
    info(session, "configure", ttl_sec=6000)
    command = session.start(HOLD)
    fleet.await_file(session, "begun")
    expect_ok(session.op("pause"))
    expect_error(fleet.client.result(command), "cancelled", "cancelled")
    assert expect_ok(session.op("resume"))["was_paused"]

    waiting = start_waiting(fleet, session)
    jobs = [session.job("file", op="write", path="file", content="kept")]
    jobs += [session.job("session", op="pause"), session.job("exec", command="true", parallel=True)]
    write, pause, behind = (fleet.client.result(job) for job in fleet.client.send_many(jobs))
    expect_ok(write)
    assert expect_ok(pause)["saved"] and not pause["was_paused"] and pause["processes_lost"]
    assert pause["session_info"]["paused"] and "ends_at" not in pause["session_info"]
    expect_paused(behind)
    for job in waiting:
        expect_error(fleet.client.result(job), "cancelled", "cancelled")

    for result in (session.exec("true"), session.file("read", "file"), session.process("list")):
        expect_paused(result)
    assert expect_ok(session.op("pause"))["was_paused"]
    assert "ends_at" not in info(session, "configure", ttl_sec=9000)
    expect_ok(session.snapshot("save", name="paused"))
    expect_ok(session.snapshot("restore", snapshot="paused"))
    expect_ok(session.run("port", op="list"))
    [row] = expect_ok(session.op("list"))["sessions"]
    assert row["paused"] and info(session)["paused"]
    assert "sandbox" not in fleet.session_record(session)

    assert 8000 < seconds_left(info(session, "resume")) <= 9000
    assert not expect_ok(session.op("resume"))["was_paused"]
    assert session.sh("cat file") == "kept"


def test_min_ttl_sec_never_shortens_a_lifetime(session):
    assert "ends_at" not in info(session, "configure", min_ttl_sec=1000)
    ends_at = info(session, "configure", ttl_sec=2000)["ends_at"]
    for op in ("configure", "resume"):
        assert info(session, op, min_ttl_sec=1000)["ends_at"] == ends_at
    assert 4000 < seconds_left(info(session, "resume", min_ttl_sec=5000)) <= 5000
    assert info(session, "pause")["state"] == "new"
    assert 0 < seconds_left(info(session, "resume", min_ttl_sec=1000)) <= 1000


def test_a_lifetime_can_pause_and_a_job_can_resume(fleet, session):
    command = session.start(HOLD, parallel=True)
    fleet.await_file(session, "begun")
    assert info(session, "configure", ttl_sec=0.1, on_ttl="pause")["on_ttl"] == "pause"
    expect_error(fleet.client.result(command), "cancelled", "cancelled", "ttl_sec", "is paused")
    wait_for(lambda: info(session)["paused"], "the pause")
    expect_paused(session.exec("true"))

    assert info(session, "configure", auto_resume=True, ttl_sec=1000)["paused"]
    result = expect_ok(session.exec("ls begun"))
    assert result["sandbox_state"] == "restored" and "warnings" not in result
    after = info(session)
    assert after["auto_resume"] and not after["paused"] and 0 < seconds_left(after) <= 1000
    after = info(session, "configure", reset=["on_ttl", "auto_resume"])
    assert (after["on_ttl"], after["auto_resume"]) == ("close", False)


def test_the_command_line_pauses_and_resumes(fleet):
    name, label = unique("s"), f"run={unique()}"
    done = fleet.cli("session", "pause", name)
    assert done.returncode == 1 and "does not exist" in done.stderr
    options = ["--label", label, "--on-ttl", "pause", "--auto-resume", "--json"]
    shown = json.loads(fleet.cli("session", "configure", *options, name).stdout)["session_info"]
    assert (shown["on_ttl"], shown["auto_resume"]) == ("pause", True)
    assert fleet.cli("session", "pause", name).returncode == 0
    assert "paused" in fleet.cli("session", "list", "--label", label).stdout
    result = json.loads(fleet.cli("session", "resume", "--ttl-sec", 600, "--json", name).stdout)
    assert result["was_paused"] and "ends_at" in result["session_info"]


def test_the_store_decides_after_the_loss_of_redis(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=1)
    stored = [fleet.session() for _ in KINDS]
    paused, to_pause, to_close = fleet.session(), fleet.session(), fleet.session()
    for session in (*stored, to_close):
        info(session, "configure", ttl_sec=6000)
    info(to_pause, "configure", ttl_sec=6000, on_ttl="pause")
    paused.sh("echo kept > file")
    info(paused, "pause")
    fleet.workers[0].stop()
    for session in (to_pause, to_close):
        move_deadline_to_the_past(Folder(fleet.blobs), session)
    wait_for(lambda: not fleet.redis.keys("bf:_held:*"), "Kafka to have committed every job")
    fleet.redis.flushall()
    fleet.redis.set("bf:_reindex-lock", "another")  # so that a job is the first to find them
    fleet.add("worker", "w2")

    for session, (kind, fields) in zip(stored, KINDS, strict=True):
        expect_ok(session.run(kind, must_exist=True, **fields))
    expect_missing(to_close.op("status", must_exist=True))
    expect_paused(paused.process("list", must_exist=True))
    expect_paused(to_pause.exec("true"))
    for session in (paused, to_pause):
        assert expect_ok(session.op("resume", must_exist=True))["was_paused"]
    assert paused.sh("cat file") == "kept\n"


@pytest.mark.exhaustive
def test_a_worker_that_dies_before_the_result_does_not_change_it(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=1)
    running, paused, closed = (fleet.session(must_exist=True) for _ in range(3))
    for session in (running, paused, closed):
        info(session, "configure", ttl_sec=6000, must_exist=False)
    info(paused, "pause")
    fleet.workers[0].stop()

    jobs = []
    for session, op in ((running, "pause"), (paused, "resume"), (closed, "close")):
        doomed = fleet.add("worker", f"dies-in-{op}", BOXFLEET_FAULT_CRASH="ran")
        job = fleet.client.send(session.job("session", op=op))
        doomed.process.wait()
        doomed.killed = True
        successor = fleet.add("worker", f"after-{op}")
        jobs.append(expect_ok(fleet.client.result(job)))
        successor.stop()
    shown = [(job["was_paused"], job["session_info"]["paused"]) for job in jobs[:2]]
    assert shown == [(False, True), (True, False)]


def test_a_lifetime_that_pauses_does_not_shorten_retention(fleet):
    def days_kept(**fields):
        session = fleet.session(tenant=unique("t"))
        info(session, "configure", ttl_sec=60, **fields)
        [path] = (fleet.blobs / session.common["tenant"]).glob("sessions/*.json")
        return round((json.loads(path.read_text())["expires_ms"] / 1000 - time.time()) / 86400)

    assert (days_kept(), days_kept(on_ttl="pause")) == (1, 7)


def test_paused_retain_sec_deletes_a_session_only_while_it_is_paused(fleet):
    awake, paused = fleet.session(), fleet.session()
    too_long = awake.op("configure", paused_retain_sec=10**9)
    expect_error(too_long, "rejected", "invalid_job", "retain_sec")
    for session in (awake, paused):
        assert info(session, "configure", paused_retain_sec=3600)["paused_retain_sec"] == 3600
        assert "retained_until" in info(session, "pause") and "retained_until" in info(session)
    assert "retained_until" not in info(awake, "resume")
    for session in (awake, paused):
        expect_ok(session.op("configure", paused_retain_sec=1))
    wait_for(lambda: not fleet.session_record(paused), "the paused session to expire")
    expect_missing(paused.op("status", must_exist=True))
    assert info(awake, must_exist=True)["paused_retain_sec"] == 1


def test_a_forced_close_cancels_the_jobs_before_it(fleet):
    session = fleet.session()
    jobs = [session.start(f"touch a; {HOLD}"), session.start("true")]
    fleet.await_file(session, "a")
    jobs.append(session.start(HOLD, parallel=True))
    expect_ok(session.op("close", force=True))
    for job in jobs:
        expect_error(fleet.client.result(job), "cancelled", "cancelled")
    expect_missing(session.op("status", must_exist=True))


def test_env_from_copies_the_variables_of_a_session_of_the_tenant(fleet):
    source, copy = fleet.session(), fleet.session()
    expect_ok(source.op("configure", env={"A": "b"}))
    expect_error(copy.op("configure", env_from=source.name, env={}), "rejected", "invalid_job")
    stranger = fleet.session(tenant=unique("t"))
    expect_error(stranger.op("configure", env_from=source.name), "rejected", "not_found")
    expect_ok(copy.op("configure", env_from=source.name))
    expect_ok(source.op("close"))
    assert copy.sh("echo $A") == "b\n"
    expect_error(copy.op("configure", env_from=source.name), "rejected", "not_found")
