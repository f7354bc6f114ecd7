"""Parallel jobs while workers, Redis, channels and sandboxes fail."""

import pytest

from harness.channel import cut_channel
from harness.client import expect_error, expect_ok
from harness.faults import disconnect_redis, drain_worker, flush_redis, kill_worker
from harness.util import wait_for

COMMAND = "echo {0} >>began; until [ -e go ]; do sleep 0.2; done; echo out{0}; exit {0}"


def start_all(fleet, session, count):
    """The first is an ordered job."""
    jobs = [session.start(COMMAND.format(n), parallel=n > 0) for n in range(count)]
    began = fleet.await_file(session, "began")
    wait_for(lambda: len(began.read_text().split()) == count, "every command to begin")
    return jobs, began


def check_all(fleet, jobs, began):
    for n, job in enumerate(jobs):
        result = fleet.client.result(job)
        assert (result["status"], result["exit_code"]) == ("completed", n), result
        assert result["stdout"] == f"out{n}\n"
    assert sorted(map(int, began.read_text().split())) == list(range(len(jobs)))


@pytest.mark.parametrize(
    "fault", [kill_worker, drain_worker, flush_redis, disconnect_redis, cut_channel]
)
def test_32_running_commands_each_give_their_real_result(new_fleet, fault):
    fleet = new_fleet(lease_sec=2, drain_sec=1)
    session = fleet.session()
    jobs, began = start_all(fleet, session, 32)
    fault(fleet, session)
    expect_ok(session.file("write", "go", content="", parallel=True))
    check_all(fleet, jobs, began)


def test_commands_that_end_while_they_have_no_worker_keep_their_results(new_fleet):
    fleet = new_fleet(lease_sec=2)
    session = fleet.session()
    jobs, began = start_all(fleet, session, 32)
    kill_worker(fleet, session)
    began.with_name("go").touch()
    check_all(fleet, jobs, began)


def test_a_cancel_reaches_one_job_across_a_takeover(new_fleet):
    fleet = new_fleet(lease_sec=2)
    session = fleet.session()
    jobs, began = start_all(fleet, session, 4)
    kill_worker(fleet, session)
    session.run("cancel", target=jobs[3])
    expect_error(fleet.client.result(jobs[3]), "cancelled", "cancelled")
    began.with_name("go").touch()
    assert [fleet.client.result(job)["exit_code"] for job in jobs[:3]] == [0, 1, 2]


@pytest.mark.parametrize("with_worker", [False, True])
def test_when_the_sandbox_dies_only_jobs_with_retry_run_again(new_fleet, with_worker):
    fleet = new_fleet(lease_sec=2)
    session = fleet.session()
    jobs, _ = start_all(fleet, session, 4)
    again = session.start(
        "touch again; [ ! -e began ] || sleep 999; echo ran", retry=True, parallel=True
    )
    fleet.await_file(session, "again")
    if with_worker:
        kill_worker(fleet, session)
    fleet.kill_guest(session)
    for job in jobs:
        expect_error(fleet.client.result(job), "lost", "sandbox_lost")
    result = expect_ok(fleet.client.result(again))
    assert (result["stdout"], result["attempt"]) == ("ran\n", 2)
    assert session.sh("ls") == "again\n"
