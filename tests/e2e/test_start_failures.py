"""A sandbox that fails to start on one worker is tried on others."""

import os

import pytest

from harness.client import expect_error, expect_ok
from harness.disk import add_worker_on, small_disk
from harness.util import SKILL, wait_for

FAILED = "the job goes to another worker"


def add_worker(fleet, name, source, *flags):
    """One on which sandboxes start only for tenants that have a directory below `source`."""
    fleet.reconfigure(default={"mounts": [{"source": source + "/{tenant}", "target": "/data"}]})
    return fleet.add("worker", name, *flags)


def test_jobs_pass_from_a_worker_that_cannot_start_sandboxes_to_one_that_can(new_fleet):
    fleet = new_fleet(workers=0)
    broken = add_worker(fleet, "broken", "/usr/missing")
    add_worker(fleet, "sound", "/usr")
    sessions = [fleet.session(tenant="share") for _ in range(6)]
    jobs = [each.job("exec", command="echo . >> log; cat log") for each in sessions * 2]
    results = [expect_ok(fleet.client.result(job)) for job in fleet.client.send_many(jobs)]
    assert [(r["worker"], r["sandbox_state"], r["stdout"]) for r in results] == [
        *[("sound", "created", ".\n")] * 6,
        *[("sound", "reused", ".\n.\n")] * 6,
    ]

    # The broken worker is the least loaded, so it gets this one first.
    session = sessions[0]
    expect_ok(session.register(SKILL))
    expect_ok(session.activate("kept"))
    expect_ok(session.op("hibernate"))
    fleet.await_state(session, "hibernated")
    failures = broken.log().count(FAILED)
    result = expect_ok(session.exec("cat log", visible=[]))
    assert (result["sandbox_state"], result["stdout"]) == ("restored", ".\n.\n")
    assert result["deactivated"] == ["kept"] and broken.log().count(FAILED) == failures + 1


def test_a_full_worker_makes_room_for_jobs_that_another_could_not_start(new_fleet):
    fleet = new_fleet(workers=0)
    add_worker(fleet, "sound", "/usr", "--capacity", "1")
    idle = fleet.session(tenant="share")
    idle.sh("touch mine")
    broken = add_worker(fleet, "broken", "/usr/missing")
    jobs = [fleet.session(tenant="share").job("exec", command="true") for _ in range(3)]
    results = [expect_ok(fleet.client.result(job)) for job in fleet.client.send_many(jobs)]
    assert [result["worker"] for result in results] == ["sound"] * 3
    assert broken.log().count(FAILED) == 3 and fleet.redis.scard("bf:owned:sound") == 1
    assert idle.sh("ls") == "mine\n"
    wait_for(lambda: not fleet.redis.exists("bf:waiting-lists"), "no session to be waiting")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_workspace_that_does_not_fit_on_one_worker_is_restored_on_another(new_fleet):
    fleet = new_fleet(workers=1, profiles={"default": {"workspace_mb": 0}})
    session = fleet.session()
    session.sh("yes | head -c 20000000 > big")
    expect_ok(session.op("hibernate"))
    fleet.await_state(session, "hibernated")
    fleet.session().sh("true")  # so that the next worker is the least loaded
    with small_disk() as disk:
        small = add_worker_on(fleet, disk, "small")
        result = expect_ok(session.exec("wc -c < big"))
        assert (result["worker"], result["stdout"]) == ("w1", "20000000\n")
        assert small.log().count(FAILED) == 1
        small.stop()


def test_after_three_workers_the_job_fails_with_the_cause(new_fleet):
    fleet = new_fleet(workers=0)
    workers = [add_worker(fleet, f"w{n}", "/usr") for n in range(4)]
    session = fleet.session(tenant="missing")
    for count in (2, 4):
        result = session.exec("true")
        expect_error(result, "failed", "sandbox_failed", "/usr/missing", "other workers")
        assert sum(worker.log().count(FAILED) for worker in workers) == count
