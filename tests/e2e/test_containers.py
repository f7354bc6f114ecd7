"""What Docker and Kubernetes must both report: a sandbox's fleet, and why it ended."""

import contextlib
import json
import os
import signal

import pytest

from harness.client import expect_error
from harness.container_sites import Docker, Kubernetes
from harness.util import HOLD, unique, wait_for


@pytest.fixture(
    scope="module",
    params=[(Docker, "engine"), (Kubernetes, "cluster")],
    ids=["docker", "kubernetes"],
)
def site(request, tmp_path_factory):
    kind, server = request.param
    made = kind(tmp_path_factory.mktemp("site"), server=request.getfixturevalue(server))
    with contextlib.closing(made):
        yield made


def test_a_worker_takes_over_by_another_address_and_reaps_only_its_fleet(site, new_fleet):
    fleet, other = (new_fleet(site=site, workers=1, lease_sec=2) for _ in range(2))
    stranger, session = other.session(), fleet.session()
    first, job = stranger.start("true"), session.start(f"{HOLD}; exit 7")
    assert other.client.result(first)["ok"]
    workspace = fleet.await_file(session, "begun").parent
    own, [foreign] = site.sandboxes(fleet), site.sandboxes(other)
    fleet.workers[0].kill()

    fleet.config["profiles"]["default"] |= site.direct_way()
    fleet.config_path.write_text(json.dumps(fleet.config | {"redis": fleet.server.socket_url}))
    fleet.enter = site.server.enter
    fleet.add("worker", "w2")
    (workspace / "go").touch()
    assert fleet.client.result(job)["exit_code"] == 7

    site.plant(fleet, f"bf-{unique('0')}")
    wait_for(lambda: site.sandboxes(fleet) == own, "the sweep")
    assert site.sandboxes(other) == {foreign}
    assert stranger.exec("true")["sandbox_state"] == "reused"


@pytest.mark.parametrize("starves", [False, True])
def test_a_killed_guest_returns_to_its_workspace(site, new_fleet, starves):
    """On cgroup v1 the kernel kills only the largest process, so the test kills the rest."""
    fleet = new_fleet(site=site, workers=1, profiles={"default": {"memory_mb": 32}})
    session = fleet.session()
    job = session.start(f"echo kept > note; {'tail /dev/zero;' * starves} {HOLD}")
    fleet.await_file(session, "begun")
    [(name, guest)] = fleet.guests().items()
    os.kill(guest, signal.SIGKILL)
    result = fleet.client.result(job)
    assert result["oom_killed"] if starves else expect_error(result, "lost", "sandbox_lost")
    assert session.sh("cat note") == "kept\n"
    assert fleet.guests()[name] != guest


def test_doctor_tries_a_sandbox_and_leaves_none(site, new_fleet):
    fleet = new_fleet(site=site, workers=1)
    done = fleet.cli("doctor")
    assert done.returncode == 0 and "is not enforced" in done.stdout, done.stdout + done.stderr
    assert not site.sandboxes(fleet)


def test_an_earlier_commands_oom_kill_is_not_blamed_for_a_killed_guest(site, new_fleet):
    fleet = new_fleet(site=site, workers=1, profiles={"default": {"memory_mb": 32}})
    session = fleet.session()
    assert session.exec("tail /dev/zero")["oom_killed"]
    job = session.start(HOLD)
    fleet.await_file(session, "begun")
    fleet.kill_guest(session)
    expect_error(fleet.client.result(job), "lost", "sandbox_lost")
