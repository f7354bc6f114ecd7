"""The SDK's calls on files and directories."""

import asyncio
import io
import os
import time

import pytest
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    FileNotFoundException,
    FileType,
    InvalidArgumentException,
    NotEnoughSpaceException,
    Sandbox,
    TimeoutException,
)

HOME = "/home/user"
INLINE = 256 << 10


def test_files_of_every_size_come_back_by_every_way(e2b, sandbox):
    files = sandbox.files
    info = files.write("a/b/é.txt", "tëxt\r\n")
    assert (info.name, info.path, info.type) == ("é.txt", f"{HOME}/a/b/é.txt", FileType.FILE)
    assert files.read("~/a/b/é.txt") == "tëxt\r\n"
    assert e2b.session_of(sandbox).sh(f"cat {HOME}/a/b/é.txt") == "tëxt\r\n"
    for size in (0, INLINE, INLINE + 1, 3 << 20):
        for way in ({}, {"use_octet_stream": True}, {"gzip": True}):
            data = os.urandom(size)
            files.write("f", data, **way)
            assert files.read("f", "bytes", gzip="gzip" in way) == data
    files.write("f", io.BytesIO(data[::-1]))
    assert b"".join(files.read("f", "stream")) == data[::-1]
    files.write("f", iter([b"one", b"two"]), gzip=True)
    assert files.read("f") == "onetwo"

    assert len(files.read("/proc/sys/kernel/random/boot_id")) == 37
    assert "MemTotal" in files.read("/proc/meminfo")
    with pytest.raises(FileNotFoundException):
        files.read("absent")
    for bad in (
        lambda: files.read("a"),
        lambda: files.write("a", ""),
        lambda: files.read("/dev/zero"),
    ):
        with pytest.raises(InvalidArgumentException):
            bad()


def test_several_files_keep_their_odd_names_and_their_order(sandbox):
    names = [
        'say "hi"; name=x',
        "back\\slash\\",
        "two\r\nlines",
        "100% 😀",
        "-",
        *"abcdefghijklmnop",
    ]
    wanted = {f"odd/{name}": f"--{name}\r\n".encode() for name in names}
    wanted |= {"odd/large": os.urandom(INLINE * 3), "odd/empty": b""}
    infos = sandbox.files.write_files([{"path": p, "data": d} for p, d in wanted.items()])
    assert [info.path for info in infos] == [f"{HOME}/{path}" for path in wanted]
    assert {path: sandbox.files.read(path, "bytes") for path in wanted} == wanted
    with pytest.raises(InvalidArgumentException, match="same path"):
        sandbox.files.write_files([{"path": "twice", "data": "x"}] * 2)
    assert not sandbox.files.exists("twice")


def test_a_call_reaches_every_path_and_what_it_makes_is_its_users(e2b, sandbox):
    files, session = sandbox.files, e2b.session_of(sandbox)
    assert files.write("secret", "x", user="root").path == "/root/secret"
    assert files.get_info("~/secret", user="root").owner == "root"
    assert files.read("/root/secret") == "x"
    files.write("/new/dir/f", "x")
    assert session.sh("stat -c %U:%G:%a /new /new/dir/f").split() == [
        "user:user:755",
        "user:user:644",
    ]
    # The access ends with the job.
    assert session.file("write", "/new2", content="")["error"]["code"] == "permission_denied"
    assert session.exec("touch /new2")["exit_code"] == 1
    assert session.file("stat", "~", user="root")["path"] == "/workspace"
    for call in (files.read, files.get_info):
        with pytest.raises(AuthenticationException, match="nobody-here"):
            call("f", user="nobody-here")


def test_entries_are_described_listed_moved_and_removed(e2b, sandbox):
    files = sandbox.files
    assert files.make_dir("d/sub/deep") and not files.make_dir("d/sub")
    files.write("d/f", "text")
    e2b.session_of(sandbox).sh(f"cd {HOME}/d; ln -s f link; ln -s nowhere lost; ln -s sub to-sub")
    info = files.get_info("d/f")
    assert (info.name, info.path, info.type, info.size) == ("f", f"{HOME}/d/f", FileType.FILE, 4)
    assert (info.mode, info.permissions, info.owner, info.group) == (
        0o644,
        "-rw-r--r--",
        "user",
        "user",
    )
    assert abs(info.modified_time.timestamp() - time.time()) < 86400
    assert (info.symlink_target, info.metadata) == (None, None)
    folder, link = files.get_info("d"), files.get_info("d/link")
    assert (folder.type, folder.permissions) == (FileType.DIR, "drwxr-xr-x") and folder.size > 0
    assert (link.type, link.symlink_target, link.mode) == (FileType.FILE, info.path, 0o644)
    assert link.permissions == "Lrwxrwxrwx"
    assert files.get_info("d/lost").type == FileType.SYMLINK
    assert files.get_info("/tmp").permissions == "dtrwxrwxrwx"

    assert files.list("d")[:2] == [info, link]
    below = [entry.path.removeprefix(f"{HOME}/d/") for entry in files.list("d", depth=5)]
    assert below == ["f", "link", "lost", "sub", "sub/deep", "to-sub"]
    assert [entry.path for entry in files.list("d/to-sub")] == [f"{HOME}/d/to-sub/deep"]
    assert files.list("d/sub/deep") == []
    for bad in (files.list, files.make_dir):
        with pytest.raises(InvalidArgumentException):
            bad("d/f")

    files.write("/tmp/new/g", "old")
    moved = files.rename("d/f", "/tmp/new/g")
    assert (moved.name, moved.path, files.read(moved.path)) == ("g", "/tmp/new/g", "text")
    assert files.rename("d/sub", "e/moved/").path == f"{HOME}/e/moved"
    with pytest.raises(InvalidArgumentException):
        files.remove("")
    files.remove("d")
    files.remove("d")
    assert not files.exists("d") and files.exists("e/moved/deep")
    for missing in (files.get_info, files.list, lambda path: files.rename(path, "x")):
        with pytest.raises(FileNotFoundException):
            missing("d")


def test_a_large_directory_is_listed_whole(e2b, sandbox):
    e2b.session_of(sandbox).sh("mkdir /tmp/many; cd /tmp/many; seq -f %0200g 1500 | xargs touch")
    assert [int(entry.name) for entry in sandbox.files.list("/tmp/many")] == list(range(1, 1501))


def test_metadata_follows_a_file_through_a_move_and_a_hibernation(e2b, sandbox):
    files, metadata = sandbox.files, {"author": "a b", "empty": ""}
    assert files.write("d/f", "x", metadata={"Author": "a b", "empty": ""}).metadata == metadata
    assert files.rename("d/f", "d/g").metadata == metadata
    assert e2b.session_of(sandbox).run("session", op="hibernate")["ok"]
    assert [entry.metadata for entry in files.list("d")] == [metadata]
    with pytest.raises(InvalidArgumentException, match="4096"):
        files.write("d/g", "x", metadata={"long": "x" * 4096})
    assert files.write("d/g", "y").metadata is None
    assert files.get_info("d/g").metadata is None


def test_the_async_sdk_streams_files(sandbox):
    data = os.urandom(INLINE * 2)

    async def chunks():
        yield data[:10]
        yield data[10:]

    async def use():
        files = (await AsyncSandbox.connect(sandbox.sandbox_id)).files
        await files.write("d/f", chunks(), gzip=True)
        await files.write_files([{"path": "d/g", "data": "text"}])
        assert b"".join([chunk async for chunk in await files.read("d/f", "stream")]) == data
        assert [(entry.name, entry.size) for entry in await files.list("d")] == [
            ("f", len(data)),
            ("g", 4),
        ]

    asyncio.run(use())


def test_calls_on_a_killed_sandbox_say_so(sandbox):
    sandbox.kill()
    for call in (sandbox.files.read, sandbox.files.exists, lambda p: sandbox.files.write(p, "x")):
        with pytest.raises(TimeoutException, match="not found"):
            call("f")


@pytest.mark.exhaustive
def test_a_full_disk_is_reported_and_keeps_the_old_file(new_e2b):
    new_e2b(profile={"workspace_mb": 64})
    files = Sandbox.create().files
    files.write("f", "old")
    with pytest.raises(NotEnoughSpaceException):
        files.write("f", io.BytesIO(bytes(100 << 20)))
    assert files.read("f") == "old"
