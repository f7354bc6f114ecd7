"""A worker whose state_dir or backend fails repairs itself, or takes no sessions and says so."""

import contextlib
import os
import shutil

import pytest

from harness.client import expect_error, expect_ok
from harness.disk import MIB, add_worker_on, delete_tree, small_disk
from harness.enclosure import CannotRunHere
from harness.fleet import Fleet
from harness.monitoring import LISTEN, metric
from harness.util import is_running, public_folder, unique, wait_for

FAST_PROBES = {"lease_sec": 3}


@contextlib.contextmanager
def disk_or_skip(size_mb):
    with contextlib.ExitStack() as stack:
        try:
            disk = stack.enter_context(small_disk(size_mb))
        except CannotRunHere as obstacle:
            pytest.skip(str(obstacle))
        yield disk


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    """Worker w1 has the machine's disk, and the worker `small` has `fleet.disk`."""
    with disk_or_skip(128) as disk:
        made = Fleet(brokers, tmp_path_factory.mktemp("fleet"), workers=1, **FAST_PROBES)
        with contextlib.closing(made):
            made.disk, made.small = disk, add_worker_on(made, disk, "small", "--listen", LISTEN)
            yield made


def await_capacity(fleet, worker, is_offered):
    def is_so():
        capacity, trouble = fleet.redis.hmget(f"bf:worker:{worker}", "capacity", "trouble")
        return (capacity != "0", not trouble) == (is_offered, is_offered)

    wait_for(is_so, f"{worker} to {'offer' if is_offered else 'withdraw'} its capacity", 30)


def problems(fleet):
    status = fleet.status()
    return " ".join(problem["message"] for problem in status["problems"])


def workers_of_new_sessions(fleet, count=4):
    sessions = [fleet.session() for _ in range(count)]
    workers = {expect_ok(session.exec("echo 1 > file"))["worker"] for session in sessions}
    for session in sessions:
        expect_ok(session.op("close"))
    return workers


@pytest.mark.parametrize(("fault", "cause"), [("read_only", "Read-only"), ("full", "is full")])
def test_a_worker_with_an_unusable_disk_takes_no_sessions(fleet, fault, cause):
    with getattr(fleet.disk, fault)():
        await_capacity(fleet, "small", False)
        assert workers_of_new_sessions(fleet) == {"w1"}
        assert all(word in problems(fleet) for word in ("Worker small", "state_dir", cause))
        assert metric([fleet.small], "boxfleet_ready") == 0
        assert metric([fleet.small], "boxfleet_sandbox_capacity") == 0
    await_capacity(fleet, "small", True)
    assert workers_of_new_sessions(fleet) == {"w1", "small"}


def replace_with_empty_folders(state_dir):
    aside = state_dir.rename(state_dir.with_name(unique("aside")))
    state_dir.mkdir()
    for folder in aside.iterdir():
        (state_dir / folder.name).mkdir()


@pytest.mark.parametrize("fault", [delete_tree, replace_with_empty_folders])
def test_a_lost_state_dir_is_recreated(new_fleet, fault):
    fleet = new_fleet(workers=1, **FAST_PROBES)
    state_dir = fleet.folder / "state"
    earlier = fleet.session()
    earlier.sh("echo kept > file")
    [(sandbox, guest)] = fleet.guests().items()
    cgroups = fleet.site.cgroups(fleet, sandbox)
    has_disk = any(fleet.site.folders(fleet, f"{sandbox}/disk"))

    fault(state_dir)
    later = fleet.session()
    later.sh("echo new > file")
    wait_for(lambda: any(state_dir.glob("worker-*")), "the worker's own directory")
    if has_disk:  # its image is still open, so its files can be saved
        expect_ok(earlier.op("hibernate"))
        wait_for(lambda: not is_running(guest), "the earlier sandbox to end", 30)
        wait_for(lambda: not any(path.exists() for path in cgroups), "its cgroups to go", 30)
        assert earlier.sh("cat file") == "kept\n"

    fleet.workers[0].kill()
    fleet.add("worker", "w2")
    result = expect_ok(later.exec("cat file"))
    assert (result["stdout"], result["sandbox_state"]) == ("new\n", "reused")


def test_a_worker_goes_on_when_its_disk_is_unmounted(brokers, tmp_path):
    with (
        disk_or_skip(128) as disk,
        contextlib.closing(Fleet(brokers, tmp_path, workers=0)) as fleet,
    ):
        add_worker_on(fleet, disk, "small")
        assert workers_of_new_sessions(fleet, 2) == {"small"}
        disk.unmount()
        assert workers_of_new_sessions(fleet, 2) == {"small"}


@pytest.mark.parametrize("op", ["checkpoint", "hibernate"])
def test_a_deleted_workspace_does_not_replace_its_snapshot(new_fleet, op):
    fleet = new_fleet(workers=1, profiles={"default": {"workspace_mb": 0}})
    session = fleet.session()
    session.sh("echo kept > file; setsid sleep 700 &")
    delete_tree(fleet.folder / "state")
    expect_error(session.op(op), "failed", "sandbox_failed", "died")
    result = expect_ok(session.exec("cat file"))
    assert (result["sandbox_state"], result["stdout"]) == ("rolled_back", "kept\n")


def test_a_worker_that_cannot_start_sandboxes_any_more_takes_no_sessions(new_fleet):
    fleet = new_fleet(workers=0, **FAST_PROBES)
    with public_folder() as programs:
        (programs / "bwrap").symlink_to(shutil.which("bwrap"))
        fleet.add("worker", "w1", PATH=f"{programs}:{os.environ['PATH']}")
        (programs / "bwrap").unlink()
        fleet.session().exec("true")
        wait_for(lambda: "bwrap" in problems(fleet), "status to tell", 30)
        # While no worker can do better, jobs do not wait for one.
        expect_error(fleet.session().exec("true"), "failed", "sandbox_failed", "bwrap")

        fleet.add("worker", "w2")
        await_capacity(fleet, "w1", False)
        assert workers_of_new_sessions(fleet) == {"w2"}
        (programs / "bwrap").symlink_to(shutil.which("bwrap"))
        await_capacity(fleet, "w1", True)
        assert workers_of_new_sessions(fleet) == {"w1", "w2"}


def test_only_the_profile_of_an_unreachable_backend_is_withdrawn(new_fleet, tmp_path):
    reach_host = ["sh", "-c", 'test -e "$HOST_MARK" || exit 255', "{fleet}"]
    remote = {key: [*reach_host, "{name}"] for key in ("create", "attach", "destroy")}
    remote |= {"backend": "command", "list": reach_host}
    fleet = new_fleet(workers=0, profiles={"default": {}, "remote": remote}, **FAST_PROBES)
    fleet.add("worker", "w1", HOST_MARK=str(tmp_path / "up"))
    expect_error(fleet.session(profile="remote").exec("true"), "failed", "sandbox_failed")
    fleet.add("worker", "w2", HOST_MARK=str(tmp_path))

    def profiles():
        return fleet.redis.hget("bf:worker:w1", "profiles")

    wait_for(lambda: profiles() == "default", "the profile to be withdrawn", 30)
    assert "profile remote" in problems(fleet)
    assert workers_of_new_sessions(fleet) == {"w1", "w2"}
    (tmp_path / "up").touch()
    wait_for(lambda: profiles() == "default,remote", "the profile to be offered", 30)


@pytest.fixture(scope="module")
def crowded(brokers, tmp_path_factory):
    """One worker, whose disk `crowded.disk` holds less than two workspaces."""
    profiles = {"default": {"workspace_mb": 250}}
    with disk_or_skip(256) as disk:
        settings = {"enter": disk.enter, "state_dir": str(disk.path / "state")} | FAST_PROBES
        folder = tmp_path_factory.mktemp("fleet")
        made = Fleet(brokers, folder, workers=1, profiles=profiles, **settings)
        with contextlib.closing(made):
            made.disk = disk
            yield made


def test_a_tenant_that_fills_the_disk_stops_nobody_else(crowded):
    victim, filler = crowded.session(tenant="victim"), crowded.session(tenant="filler")
    victim.sh("echo before > old")
    with contextlib.ExitStack() as stack:
        for session in (victim, filler):
            stack.callback(session.op, "close")
        filled = filler.exec("cat /dev/zero > /tmp/big")
        assert filled["status"] == "completed" and "No space left" in filled["stderr"]
        assert 16 * MIB < crowded.disk.free_bytes() < 48 * MIB
        wait_for(lambda: "nearly full" in problems(crowded), "status to tell", 30)

        sums = victim.sh("head -c 1M /dev/urandom | tee new | sha256sum")
        result = expect_ok(victim.exec("dd if=new iflag=direct bs=1M | sha256sum; cat old"))
        assert (result["sandbox_state"], result["stdout"]) == ("reused", sums + "before\n")
        assert workers_of_new_sessions(crowded, 1) == {"w1"}

        filler.sh("rm /tmp/big")
        wait_for(lambda: victim.exec("head -c 50M /dev/zero > large")["ok"], "room to grow", 30)


WRITES = {
    "exec": lambda s: s.exec("head -c 500000 /dev/urandom > new"),
    "exec_that_kills_its_shim": lambda s: s.exec("head -c 1M /dev/zero >new && kill -9 $PPID"),
    "file": lambda s: s.file("write", "new", content="x" * 500_000),
    "put": lambda s: s.put("t", [{"name": "new", "base64": "eHh4" * 150_000}]),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_a_disk_that_another_program_filled_is_not_ok(crowded, write):
    await_capacity(crowded, "w1", True)
    session = crowded.session()
    session.sh("echo kept > old")
    expect_ok(session.op("checkpoint"))
    with crowded.disk.full():
        result = WRITES[write](session)
    assert not result["ok"], result
    assert session.sh("cat old") == "kept\n"
    expect_ok(session.op("close"))


def test_a_write_that_was_ok_survives_a_disk_that_fills_up_afterwards(crowded):
    await_capacity(crowded, "w1", True)
    session = crowded.session()
    sums = session.sh("head -c 2M /dev/urandom | tee new | sha256sum")
    with crowded.disk.full():
        result = expect_ok(session.exec("dd if=new iflag=direct bs=1M | sha256sum"))
    assert (result["sandbox_state"], result["stdout"]) == ("reused", sums)
    expect_ok(session.op("close"))


def test_a_write_that_the_host_loses_makes_its_job_lost(crowded):
    """Blocks that the command has allocated are its own, whatever limit the worker sets later."""
    await_capacity(crowded, "w1", True)
    session = crowded.session()
    session.sh("echo kept > old; fallocate -l 8M new")
    expect_ok(session.op("checkpoint"))
    with crowded.disk.full():
        result = session.exec("dd if=/dev/urandom of=new bs=1M count=8 conv=notrunc")
    expect_error(result, "lost", "sandbox_lost", "state_dir", "full")
    result = expect_ok(session.exec("cat old"))
    assert (result["sandbox_state"], result["stdout"]) == ("rolled_back", "kept\n")
    expect_ok(session.op("close"))
