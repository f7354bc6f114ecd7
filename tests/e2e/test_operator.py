"""The operator's commands. Those that need only Redis are given a Kafka that is not there."""

import json
import signal

import pytest

from harness.client import expect_error, expect_ok
from harness.ports import free_port
from harness.stores import Folder, checkpoints_of
from harness.util import HOLD, PATIENCE, suspend, unique, wait_for

STEERING = "\x1b[2J\x9b1m\n"


def operate(fleet, *args, code=0):
    done = fleet.cli(*args, f"--brokers=127.0.0.1:{free_port()}")
    assert done.returncode == code, done.stderr
    assert not {"\x1b", "\x9b"} & set(done.stdout + done.stderr)
    return done.stdout + done.stderr


def as_json(fleet, *args):
    return json.loads(operate(fleet, *args, "--json"))


def tenant_of(session):
    return f"--tenant={session.common['tenant']}"


def busy(fleet, session, **fields):
    """Returns the ids of a job that runs, and of one that waits behind it."""
    running = session.start(HOLD, **fields)
    fleet.await_file(session, "begun")
    queued = session.start("touch queued")
    wait_for(lambda: fleet.session_record(session)["queued"] == "1", "the job to queue")
    return running, queued


def test_drain_waits_until_the_worker_has_left(new_fleet):
    fleet = new_fleet(drain_sec=60)
    session = fleet.session()
    jobs = busy(fleet, session)
    worker = fleet.worker_of(session)
    assert "will drain" in operate(fleet, "drain", worker.name, "--no-wait")
    wait_for(lambda: fleet.redis.hget(f"bf:worker:{worker.name}", "state") == "draining", "it")
    assert "still draining" in operate(fleet, "drain", worker.name, "--wait=0.2", code=1)
    (fleet.workspace(session) / "go").touch()
    results = [expect_ok(fleet.client.result(job)) for job in jobs]
    assert results[1]["worker"] != worker.name and worker.process.wait(PATIENCE) == 0

    other = fleet.worker_of(session)
    assert "has left" in operate(fleet, "drain", other.name)
    assert not fleet.redis.zcard("bf:workers") and other.process.wait(PATIENCE) == 0
    assert "no worker w1" in operate(fleet, "drain", "w1", code=1)
    assert not fleet.redis.exists("bf:worker:w1")


def test_status_shows_what_needs_attention(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=2, profiles={"default": {"warm": 1}})
    wait_for(lambda: as_json(fleet, "status")["workers"][0]["warm"] == 1, "a warm sandbox")
    fleet.session().sh("true")
    operate(fleet, "tenant", "suspend", "acme")
    suspend(fleet.schedulers[0])  # or it might forget the worker too soon
    fleet.workers[0].kill()
    assert "stopped answering" in operate(fleet, "drain", "w1", code=1)
    fleet.schedulers[0].signal(signal.SIGCONT)
    wait_for(lambda: "1 orphaned" in operate(fleet, "status"), "the orphan")
    assert not as_json(fleet, "status")["recovering"]

    fleet.redis.flushall()
    wait_for(lambda: fleet.redis.hget("bf:meta", "recovery") == "on", "the recovery")
    suspend(fleet.schedulers[0])  # which alone can end it
    shown = operate(fleet, "status")
    assert "recovery is in progress" in shown and "Suspended tenants: acme" in shown
    assert "still recovering" in operate(fleet, "session", "list", "--wait=0.1", code=1)
    fleet.schedulers[0].signal(signal.SIGCONT)
    assert "is resumed" in operate(fleet, "tenant", "resume", "acme")


def test_sessions_are_listed_latest_first(fleet, session):
    odd = fleet.session(f"odd {STEERING}", tenant=session.common["tenant"])
    for each in (session, odd, fleet.session()):
        each.sh("true")
    expect_ok(fleet.client.run({"type": "skill", "op": "list", "tenant": session.common["tenant"]}))
    listed = as_json(fleet, "session", "list", tenant_of(session))
    assert [row["session"] for row in listed["sessions"]] == [odd.name, session.name]
    record = fleet.session_record(odd)
    assert listed["sessions"][0]["worker"] == record["worker"] and not listed["more"]
    table = operate(fleet, "session", "list")
    assert r"odd \x1b[2J" in table and "default" in table
    assert fleet.secret_of(odd) not in table + json.dumps(listed)


def test_sessions_are_read_in_pages(fleet):
    tenant = unique("t")
    fleet.redis.zadd("bf:sessions", {f"{tenant}:{n:04}": 1 + n // 700 for n in range(1600)})
    everything = as_json(fleet, "session", "list", "--tenant", tenant, "--limit=1600")
    assert [int(row["session"]) for row in everything["sessions"]] == list(range(1600))[::-1]
    some = as_json(fleet, "session", "list", "--tenant", tenant)
    assert (len(some["sessions"]), some["more"], everything["more"]) == (100, True, False)


def test_killing_a_session_keeps_its_files_unless_told_otherwise(fleet, session):
    bystander = fleet.session(session.name)
    bystander.sh("true")
    session.sh("echo kept > file; sleep 777 &> /dev/null &")
    jobs = busy(fleet, session)
    kill = ("session", "kill", tenant_of(session), session.name)
    assert "is hibernated. Jobs cancelled: 2" in operate(fleet, *kill)
    assert "sandbox" not in fleet.session_record(session)
    assert [fleet.client.result(job)["status"] for job in jobs] == ["cancelled"] * 2
    assert "Jobs cancelled: 0" in operate(fleet, *kill)
    result = expect_ok(session.exec("cat file; test ! -e queued"))
    assert (result["sandbox_state"], result["stdout"]) == ("restored", "kept\n")
    assert not session.sleepers(777)

    assert "is deleted" in operate(fleet, *kill, "--delete")
    assert not checkpoints_of(Folder(fleet.blobs), session)
    assert expect_ok(session.exec("test ! -e file"))["sandbox_state"] == "created"
    assert bystander.exec("true")["sandbox_state"] == "reused"
    own = fleet.redis.keys(f"bf:_job:{session.common['tenant']}:operator-*")
    assert own and all(fleet.redis.ttl(key) > 0 for key in own)


def test_killing_a_session_that_redis_does_not_know(fleet, session):
    session.sh("true")
    expect_ok(session.run("session", op="hibernate"))
    wait_for(lambda: "worker" not in fleet.session_record(session), "the worker to let go")
    fleet.redis.delete(f"bf:session:{session.common['tenant']}:{session.name}")
    kill = ("session", "kill", tenant_of(session), session.name)
    assert "has no session" in operate(fleet, *kill, code=1)
    assert "Redis knew no session" in operate(fleet, *kill, "--delete")
    assert not checkpoints_of(Folder(fleet.blobs), session)


def test_a_scheduler_that_has_no_kafka_still_places_a_kill(new_fleet):
    fleet = new_fleet(workers=1)
    session = fleet.session()
    session.sh("true")
    operate(fleet, "session", "kill", session.name)
    wait_for(lambda: "worker" not in fleet.session_record(session), "the worker to let go")
    fleet.schedulers[0].stop()
    fleet.start("scheduler", "s2", f"--brokers=127.0.0.1:{free_port()}")
    assert "is deleted" in operate(fleet, "session", "kill", "--delete", session.name)
    assert not checkpoints_of(Folder(fleet.blobs), session)


def test_jobs_are_shown_and_cancelled(fleet, session):
    running, queued = busy(fleet, session, env={"TOKEN": "hunter2"})
    show, cancel = (("job", verb, tenant_of(session)) for verb in ("show", "cancel"))
    shown = as_json(fleet, *show, running)
    assert (shown["state"], shown["session"]) == ("running", session.name)
    assert shown["worker"] == fleet.worker_of(session).name and shown["outcome"] is None
    assert (shown["job"]["command"], shown["job"]["env"]) == (HOLD, {"TOKEN": "(hidden)"})
    assert "hunter2" not in operate(fleet, *show, running)
    assert "state: queued" in operate(fleet, *show, queued)
    assert "has no job" in operate(fleet, "job", "show", running, code=1)

    assert "was queued" in operate(fleet, *cancel, queued)
    assert "being stopped" in operate(fleet, *cancel, running)
    assert "not known" in operate(fleet, *cancel, "late")
    for job in (queued, running, session.start("true", id="late")):
        assert fleet.client.result(job)["status"] == "cancelled"
    assert "already ended" in operate(fleet, *cancel, running, code=1)

    job = session.exec("cat; exit 3", stdin=STEERING)["id"]
    shown = as_json(fleet, *show, job)
    assert (shown["outcome"]["exit_code"], shown["outcome"]["stdout"]) == (3, STEERING)
    assert shown["sent_at"] <= shown["admitted_at"] <= shown["ended_at"]
    assert "exit_code: 3" in operate(fleet, *show, job)


def test_dead_records_are_listed_latest_first(fleet):
    def listed(*flags):
        done = fleet.cli("dead", "list", f"--redis=redis://127.0.0.1:{free_port()}", *flags)
        assert done.returncode == 0 and not {"\x1b", "\x9b"} & set(done.stdout), done.stderr
        return json.loads(done.stdout) if "--json" in flags else done.stdout

    assert listed("--json") == {"records": [], "more": False}
    sources = []
    for record in (b"", b"\0\xff" + STEERING.encode(), b"x" * 5000):
        sources.append(fleet.client.send_raw(record))
        reason = fleet.client.result_at(sources[-1])["error"]["message"]
    wait_for(lambda: len(listed("--json")["records"]) == 3, "the dead letters")
    latest = listed("--json", "--limit=2")
    long, odd = latest["records"]
    assert latest["more"] and long["source"] == "{topic}:{partition}:{offset}".format(**sources[2])
    assert (long["reason"], long["bytes"], long["record"]) == (reason, 5000, "x" * 1024)
    assert odd["record"] == "\0\ufffd" + STEERING and r"\x00\xff\x1b[2J" in listed()
    fleet.client.result_at(fleet.client.send_raw(b'{"Env":{"K":"hunter2"}'))
    wait_for(lambda: len(listed("--json")["records"]) == 4, "the dead letter with a variable")
    assert listed("--json")["records"][0]["record"] == '{"Env"'
    missing = fleet.cli("dead", "list", "--dead-topic", unique())
    assert missing.returncode == 1 and "dead_topic" in missing.stderr


def test_a_suspended_tenant_gets_no_new_job_in(fleet, session):
    tenant = session.common["tenant"]
    jobs = busy(fleet, session)
    assert "is suspended" in operate(fleet, "tenant", "suspend", tenant)
    assert "already" in operate(fleet, "tenant", "suspend", tenant)
    expect_error(session.exec("true"), "rejected", "tenant_suspended")
    fleet.session().sh("true")
    (fleet.workspace(session) / "go").touch()
    for job in jobs:
        expect_ok(fleet.client.result(job))
    assert "is resumed" in operate(fleet, "tenant", "resume", tenant)
    session.sh("test -e queued")


@pytest.mark.parametrize(
    ("args", "code", "cause"),
    [
        (["drain"], 2, "one worker"),
        (["session", "kill"], 2, "one session"),
        (["session", "kill", ""], 2, "not empty"),
        (["session", "list", "--limit=0"], 1, "limit"),
        (["job", "stop", "j1"], 2, '"show" or "cancel"'),
        (["dead"], 2, '"list"'),
        (["tenant", "delete", "acme"], 2, "--yes"),
        (["tenant", "delete", "--yes", ".."], 2, "a tenant's name"),
        (["tenant", "suspend", "acme", "--redis-prefix=other:"], 1, "no fleet has used"),
    ],
)
def test_wrong_use_names_the_cause(fleet, args, code, cause):
    assert cause in operate(fleet, *args, code=code)
