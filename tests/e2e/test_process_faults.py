"""Processes and file jobs while workers, Redis and sandboxes fail."""

import pytest

from harness.channel import cut_channel
from harness.client import expect_error, expect_ok
from harness.faults import drain_worker, flush_redis, kill_worker
from harness.util import PATIENCE, wait_for


def send_writes(session, numbers):
    jobs = [
        session.job("process", id=f"w{n}", op="write", name="p", data=f"{n}\n") for n in numbers
    ]
    return session.client.send_many(jobs)


@pytest.mark.parametrize("fault", [kill_worker, drain_worker, flush_redis, cut_channel])
def test_every_write_arrives_once_and_in_order(new_fleet, fault):
    fleet = new_fleet(lease_sec=2)
    session = fleet.session()
    tail = session.spawn("p", "cat")
    session.spawn("quiet", "cat")
    read = fleet.client.send(session.job("process", op="read", name="quiet", wait_sec=300))
    writes = send_writes(session, range(1500))
    fleet.client.result(writes[20])
    fault(fleet, session)
    for job in writes:
        expect_ok(fleet.client.result(job))

    [again] = send_writes(session, [1400])
    fleet.client.read_until(lambda: any(r.get("replayed") for r in fleet.client.results[again]))
    tail.write("", eof=True)
    tail.finish()
    assert tail.text == "".join(f"{n}\n" for n in range(1500))
    session.tail("quiet").write("at last")
    assert fleet.client.result(read)["stdout"] == "at last"


def test_a_process_answers_the_next_owner_while_a_command_still_runs(new_fleet):
    fleet = new_fleet(lease_sec=1)
    session = fleet.session()
    tail = session.spawn("p", "tee go")
    job = session.start("touch begun; until [ -s go ]; do sleep 0.02; done")
    fleet.await_file(session, "begun")
    kill_worker(fleet, session)
    tail.write("hello")
    tail.expect("hello")
    expect_ok(fleet.client.result(job))


ONCE = {
    "append": ("file", {"op": "write", "path": "f", "content": "x", "mode": "append"}),
    "edit": ("file", {"op": "edit", "path": "f", "old": "a", "new": "ax"}),
    "start": ("process", {"op": "start", "name": "p", "command": "printf x >>f"}),
}


@pytest.mark.parametrize("name", ONCE)
def test_a_job_whose_worker_dies_before_its_result_is_done_once(new_fleet, name):
    fleet = new_fleet(workers=1, lease_sec=2)
    session = fleet.session()
    session.sh("printf a >f")
    file = fleet.await_file(session, "f")
    doomed = fleet.add("worker", "doomed", BOXFLEET_FAULT_CRASH="ran")
    fleet.workers[0].stop()
    job = fleet.client.send(session.job(ONCE[name][0], **ONCE[name][1]))
    doomed.process.wait(PATIENCE)
    doomed.killed = True
    wait_for(lambda: file.read_text() == "ax", "the job to be done")
    fleet.add("worker", "w2")
    assert expect_ok(fleet.client.result(job))["worker"] == "w2"
    if name == "start":
        session.tail("p").finish()
    assert file.read_text() == "ax"


def test_when_the_sandbox_dies_its_processes_are_not_found(new_fleet):
    fleet = new_fleet(workers=1)
    session = fleet.session()
    session.spawn("p", "sleep 700")
    read = fleet.client.send(session.job("process", op="read", name="p", wait_sec=300))
    expect_ok(session.process("list"))
    fleet.kill_guest(session)
    expect_error(fleet.client.result(read), "rejected", "not_found")
    assert session.process("start", "p", command="true")["sandbox_state"] == "reset"


def test_a_write_to_a_hibernated_session_keeps_its_result_when_redis_is_flushed(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=1)
    session = fleet.session()
    session.spawn("p", "cat > log")
    for job in send_writes(session, range(3)):
        expect_ok(fleet.client.result(job))
    expect_ok(session.op("hibernate"))
    fleet.await_state(session, "hibernated")
    flush_redis(fleet, session)
    *again, new = send_writes(session, range(4))
    expect_error(fleet.client.result(new), "rejected", "not_found")
    for job in again:
        assert expect_ok(fleet.client.result(job, nth=1))["replayed"]
    fleet.await_state(session, "hibernated")
