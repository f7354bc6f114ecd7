"""Operations on paths, and data that is too large for a job."""

import asyncio
import hashlib
import os

import boxfleet
import pytest
from boxfleet import errors
from boxfleet._call import local_rejection
from boxfleet._connection import Scope

from client.support import connect, kafka_only
from harness.util import PATIENCE, unique

LARGE = os.urandom(9 << 20)  # more than any job holds


@pytest.fixture
def file_jobs(monkeypatch):
    """The fields of each file job that is sent."""
    sent, calling = [], Scope.calling

    def record(scope, fields):
        sent.extend([fields] * (fields["type"] == "file"))
        return calling(scope, fields)

    monkeypatch.setattr(Scope, "calling", record)
    return sent


def test_a_tree_is_listed_and_watched_with_its_attributes(session):
    files = session.files
    files.mkdir("d/e")
    watch = files.watch("~/d", recursive=True, details=True, consume=True, relative_to="home")
    files.write("d/e/f", "text", xattrs={"user.a": "b"})
    event = watch.read().events[0]
    assert (event.by_job, event.entry.xattrs) == (True, {"user.a": "b"})
    first = files.list("d", depth=2, limit=1)
    rest = files.list("d", depth=2, cursor=first.cursor)
    assert [e.path for e in first.entries + rest.entries] == ["/workspace/d/e", "/workspace/d/e/f"]
    assert (first.truncated, rest.truncated) == (True, False)


def test_paths_are_made_described_moved_and_removed(session):
    files = session.files
    assert files.mkdir("/tmp/a/b", permissions=0o750).created and not files.mkdir("/tmp/a").created
    files.write("/tmp/a/b/run", "#!/bin/sh\necho ran", permissions=0o755)
    session.exec("ln -s /tmp/a/b link", check=True)
    link, target = files.stat("link"), files.stat("link", follow=True)
    assert (link.type, link.target, link.target_type) == ("link", "/tmp/a/b", "folder")
    assert (target.type, target.mode) == ("folder", 0o750)
    assert [entry.mode for entry in files.read("link", details=True).entries] == [0o755]

    files.write("run", "")
    with pytest.raises(errors.FileExists):
        files.move("/tmp/a/b/run", "run")
    assert files.move("/tmp/a/b/run", "run", replace=True).entry.size == 18
    assert session.exec("./run").stdout == "ran\n"
    with pytest.raises(errors.InvalidPath):
        files.remove("/tmp/a")
    files.remove("/tmp/a", recursive=True)
    with pytest.raises(errors.NotFound):
        files.stat("/tmp/a")


def test_a_watch_gives_each_event_once(session):
    session.files.mkdir("src/sub")
    watch = session.files.watch("src", recursive=True)
    session.exec("mkdir src/sub/new", check=True)
    [event] = watch.read(wait_sec=PATIENCE).events
    assert (event.event, event.path, event.is_folder) == ("create", "/workspace/src/sub/new", True)
    assert watch.read().events == ()
    watch.close()
    assert [event.event for event in watch.read().events] == ["overflow"]


def test_every_call_passes_its_user_on(session):
    files, other = session.files, {"user": "root"}
    for call, *args in [
        (session.exec, "true"),
        (session.code, "1"),
        (session.start, "p", "true"),
        (files.write, "f", ""),
        (files.edit, "f", "a", "b"),
        (files.move, "f", "g"),
        *((call, "f") for call in (files.read, files.read_bytes, files.glob, files.grep)),
        *((call, "f") for call in (files.stat, files.mkdir, files.remove, files.watch)),
    ]:
        with pytest.raises(errors.InvalidJob, match="root"):
            call(*args, **other)


def test_large_data_takes_few_jobs(fleet, file_jobs):
    async def main():
        async with connect(fleet, boxfleet.AsyncFleet) as client:
            session = client.session(unique())
            await session.files.write("data", LARGE)
            assert await session.files.read_bytes("data") == LARGE
            return await session.exec("sha256sum", stdin=LARGE)

    assert asyncio.run(main()).stdout.split()[0] == hashlib.sha256(LARGE).hexdigest()
    assert [job["op"] for job in file_jobs] == ["write", "read", "read"]


def test_text_that_grows_as_json_is_uploaded_too(session):
    stream = session.stream("wc -c", stdin="\x01é" * 1_500_000)
    assert "".join(chunk.text for chunk in stream) == "4500000\n"


@kafka_only
def test_without_a_blob_store_files_go_in_pieces(session_without_blobs):
    files, data = session_without_blobs.files, LARGE[:1_200_000]
    assert files.write("data", data, permissions=0o400).size == len(data)
    assert (files.read_bytes("data"), files.stat("data").mode) == (data, 0o400)
    with pytest.raises(errors.TooLarge, match="BOXFLEET_BLOBS"):
        session_without_blobs.exec("cat", stdin=LARGE)


def test_a_command_whose_stdin_fits_in_a_job_keeps_its_place(fleet):
    async def main():
        async with connect(fleet, boxfleet.AsyncFleet) as client:
            session = client.session(unique())
            for size in (600_000, 3_000_000):
                first = session.exec("cat > f", stdin=LARGE[:size])
                _, counted = await asyncio.gather(first, session.exec("wc -c < f"))
                assert counted.stdout == f"{size}\n"

    asyncio.run(main())


def test_stdin_is_uploaded_if_the_fleet_refuses_the_job(new_fleet):
    with connect(new_fleet(workers=1, max_job_bytes=1_000_000)) as client:
        session = client.session("s")
        for size in (1_000_000, 2_000_000):  # refused by the scheduler, and by Kafka
            assert session.exec("wc -c", stdin="x" * size, id=unique()).stdout == f"{size}\n"
            stream = session.stream("wc -c", stdin="x" * size)
            assert "".join(chunk.text for chunk in stream) == f"{size}\n"


def assert_moves_a_large_file(session):
    data = LARGE[:1_200_000]
    session.files.write("data", data)
    assert session.files.write("data", data, append=True).size == 2 * len(data)
    assert session.files.read_bytes("data") == data * 2


@pytest.mark.parametrize("directory", [".", "missing"])
@kafka_only
def test_files_go_in_pieces_if_the_blob_store_is_not_the_fleets(fleet, tmp_path, directory):
    with connect(fleet, blobs=tmp_path / directory) as client:
        assert_moves_a_large_file(client.session(unique()))


@pytest.mark.parametrize(
    ("code", "ops"),
    [("too_large", "read write"), ("store_failed", "read write"), ("disk_full", "read")],
)
def test_files_go_in_pieces_if_the_blob_store_fails(session, monkeypatch, code, ops):
    run = Scope.run

    def fail(scope, *args, **fields):
        if fields.keys() & {"blob", "as_blob"} and fields["op"] in ops:
            raise local_rejection(code, "injected")
        return run(scope, *args, **fields)

    monkeypatch.setattr(Scope, "run", fail)
    assert_moves_a_large_file(session)


@pytest.mark.exhaustive
def test_a_file_over_the_limit_for_blobs_goes_in_pieces(new_fleet):
    with connect(new_fleet(workers=1, attachment_max_bytes=1_000_000)) as client:
        assert_moves_a_large_file(client.session("s"))


def test_permissions_are_octal_text_or_a_number(session):
    for given in ("644", "0755", "2750", 0o644, 0o777, 0o764, 0o400, 0o1777, 0o2755, 0o4755):
        mode = int(given, 8) if isinstance(given, str) else given
        session.files.write(name := unique(), "", permissions=given)
        assert session.files.stat(name).mode == mode
    assert session.files.mkdir("directory", permissions="700").entry.mode == 0o700


def test_permissions_that_are_a_mistake_change_nothing(session):
    decimal = (644, 755, 600, 700, 777, 664, 555, 400, 444, 1777, 2755, 4755)
    cures = [(given, f'0o{given} or "{given}"') for given in decimal]
    cures += [(given, '0o644 or "644"') for given in ("rwx", "", "888", -1, 0o10000, True, 1.5)]
    for given, cure in cures:
        with pytest.raises(errors.InvalidJob, match=cure):
            session.files.write("a", "", permissions=given)
        with pytest.raises(errors.InvalidJob, match=cure):
            session.files.mkdir("a", permissions=given)
    assert session.status().state == "new"


@pytest.mark.exhaustive
def test_a_tenant_at_its_quota_still_reads_large_files(new_fleet):
    fleet = new_fleet(workers=1, tenant_max_bytes=1_000_000)
    with connect(fleet) as client:
        session = client.session("s")
        session.exec("head -c 2000000 /dev/zero > zeros", check=True)
        with pytest.raises(errors.QuotaExceeded):
            session.run("file", op="read", path="zeros", as_blob=True)
        assert session.files.read_bytes("zeros") == bytes(2_000_000)


@pytest.mark.parametrize("size", [10, 600_000])
def test_a_read_is_bounded_on_request(session, size):
    session.files.write("data", LARGE[:size])
    assert session.files.read_bytes("data", max_bytes=size) == LARGE[:size]
    with pytest.raises(errors.TooLarge, match=f"/workspace/data has over {size - 1} bytes"):
        session.files.read_bytes("data", max_bytes=size - 1)
