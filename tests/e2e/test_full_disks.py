"""A full disk under the blob store, and under the workspaces."""

import contextlib
import os

import pytest

from harness.client import expect_error, expect_ok
from harness.disk import SmallDisk
from harness.enclosure import CannotRunHere
from harness.fleet import Fleet
from harness.skills import contents
from harness.util import b64, public_folder, wait_for


@contextlib.contextmanager
def fleet_with_small(setting, brokers, folder, **more):
    with public_folder() as public:
        try:
            disk = SmallDisk(public)
        except CannotRunHere as obstacle:
            pytest.skip(str(obstacle))
        settings = {"workers": 1, "enter": disk.enter, setting: str(disk.path / setting)} | more
        with contextlib.closing(disk), contextlib.closing(Fleet(brokers, folder, **settings)) as f:
            try:
                yield f, disk
            finally:
                (disk.seen / "ballast").unlink(missing_ok=True)


@pytest.fixture
def small_store(brokers, tmp_path_factory):
    with fleet_with_small("blobs", brokers, tmp_path_factory.mktemp("fleet")) as both:
        yield both


@pytest.fixture
def small_workspaces(brokers, tmp_path_factory):
    with fleet_with_small("state_dir", brokers, tmp_path_factory.mktemp("fleet")) as both:
        yield both


def stored_files(disk):
    """A save that is being retried has a spool for a moment. A leaked one stays."""
    wait_for(lambda: not any(".tmp/" in str(path) for path in disk.files()), "the spools to go")
    return {path for path in disk.files() if ".tmp/" not in str(path)}


def test_a_full_store_loses_nothing(small_store):
    fleet, disk = small_store
    session = fleet.session()
    expect_ok(session.exec("mkdir -p outbox/t"))
    disk.fill(but=100_000)
    wrote = expect_ok(
        session.exec("head -c 300000 /dev/urandom > outbox/t/file; sha256sum out*/*/*")
    )
    assert not wrote["saved"] and "Make room" in wrote["warnings"][0]
    sums = wrote["stdout"]
    jobs = [
        session.job("register", source=contents(data="x" * 300_000)),
        session.job("session", op="checkpoint"),
        session.job("session", op="hibernate"),
        session.job("attachment", op="collect", turn="t"),
    ]
    before = stored_files(disk)
    for room in (100_000, 0):
        disk.fill(but=room)
        for job in jobs:
            expect_error(fleet.client.run(job), "failed", "disk_full", "blob store", "Make room")
        assert stored_files(disk) == before
        result = expect_ok(session.exec("sha256sum outbox/t/file"))
        assert (result["sandbox_state"], result["stdout"]) == ("reused", sums)
    disk.make_room()
    results = [expect_ok(fleet.client.run(job)) for job in jobs]
    assert results[-1]["files"][0]["sha256"].removeprefix("sha256:") == sums.split()[0]


def test_a_session_whose_record_does_not_fit_keeps_its_sandbox(small_store):
    fleet, disk = small_store
    session = fleet.session()
    session.sh("echo one > file")
    disk.fill()
    expect_error(session.run("session", op="hibernate"), "failed", "disk_full", "record")
    assert expect_ok(session.exec("cat file"))["sandbox_state"] == "reused"


def test_a_hibernated_session_resumes_from_a_full_store(small_store):
    fleet, disk = small_store
    session = fleet.session()
    session.sh("echo one > file")
    expect_ok(session.run("session", op="hibernate"))
    disk.fill()
    result = expect_ok(session.exec("cat file"))
    assert (result["stdout"], result["saved"]) == ("one\n", True)


def test_closing_a_session_makes_room_in_a_full_store(small_store):
    fleet, disk = small_store
    session = fleet.session()
    session.sh("head -c 1M /dev/urandom > file")
    expect_ok(session.run("session", op="hibernate"))
    disk.fill()
    expect_ok(session.run("session", op="close"))
    expect_ok(session.register(contents()))


def test_a_full_workspace_still_runs_commands(small_workspaces):
    fleet, disk = small_workspaces
    session = fleet.session()
    expect_ok(session.register(contents(data="x" * 300_000)))
    session.sh("echo kept > file")
    files = [{"name": "large", "base64": b64(os.urandom(300_000))}]
    before = disk.files()
    for room in (100_000, 0):
        disk.fill(but=room)
        for result in (session.put("t", files), session.activate("pdf")):
            expect_error(result, "failed", "disk_full", "workspace is full", "Remove files")
        assert session.sh("cat file") == "kept\n"
        assert expect_ok(session.exec("seq 100000"))["stdout"].endswith("100000\n")
        session.sh("rm -rf .boxfleet/output")
        assert disk.files() == before
    disk.make_room()
    expect_ok(session.put("t", files))
    expect_ok(session.activate("pdf"))
    assert session.sh("cat inbox/t/large .skills/pdf/data | wc -c") == "600000\n"


def test_a_restore_that_does_not_fit_keeps_the_checkpoint(small_workspaces):
    fleet, disk = small_workspaces
    session, before = fleet.session(), disk.files()
    sums = session.sh("head -c 2M /dev/urandom > file; sha256sum file")
    expect_ok(session.run("session", op="hibernate"))
    for room in (1 << 20, 0):
        wait_for(lambda: disk.files() == before, "the sandbox to be removed")
        disk.fill(but=room)
        expect_error(session.exec("true"), "failed", "disk_full", "is full")
    disk.make_room()
    result = expect_ok(session.exec("sha256sum file"))
    assert (result["sandbox_state"], result["stdout"]) == ("restored", sums)


def test_a_workspace_that_lost_writes_does_not_replace_its_checkpoint(brokers, tmp_path):
    """The image of a sandbox's disk is sparse, so the host's may be full before it is."""
    profiles = {"default": {"workspace_mb": 12, "checkpoint_sec": 0}}
    with fleet_with_small("state_dir", brokers, tmp_path, profiles=profiles) as (fleet, disk):
        session = fleet.session()
        # Allocated blocks can be written whatever limit the worker then sets on the disk.
        session.sh("echo kept > old; fallocate -l 4M new")
        expect_ok(session.op("checkpoint"))
        disk.fill(but=100_000)
        result = session.exec("dd if=/dev/urandom of=new bs=1M count=4 conv=notrunc")
        expect_error(result, "lost", "sandbox_lost", "lost writes", "Make room")
        os.sync()  # so that the disk that is kept for the next sandbox loses writes too
        expect_error(session.op("checkpoint"), "failed", "sandbox_failed", "died")
        disk.make_room()
        wait_for(lambda: not fleet.session_record(session).get("sandbox"), "the sandbox to go")
        result = expect_ok(session.exec("tr -d '\\0' < new; cat old"))
        assert (result["sandbox_state"], result["stdout"]) == ("rolled_back", "kept\n")
