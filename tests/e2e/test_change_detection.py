"""A checkpoint is skipped only if the workspace is unchanged, whatever the files' times say."""

import contextlib
import subprocess

import pytest

from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.stores import Folder, checkpoints_of
from harness.util import unique

MAP_FILE = """
import ctypes, mmap, os, sys, threading
fd = os.open("file", os.O_RDWR)
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
address = libc.mmap(None, 2, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0)
os.close(fd)

def mprotect(mode):
    assert libc.mprotect(ctypes.c_void_p(address), 2, mode) == 0

def serve(protect=lambda mode: None):
    for line in sys.stdin:
        assert ctypes.string_at(address, 1) == b"v"
        protect(mmap.PROT_READ | mmap.PROT_WRITE)
        ctypes.memmove(address, line.encode(), 2)
        protect(mmap.PROT_READ)
        print(line, end="", flush=True)
    os._exit(0)
"""

# The delay takes the first write out of the clock tick in which mtimes are not trusted.
LEAVE_TICK = "sleep 0.1"

WRITERS = {
    "mapping": "serve()",
    "read_only_between_writes": "serve(mprotect)",
    "undumpable": "libc.prctl(4, 0); serve()",
    "main_thread_exited": "threading.Thread(target=serve).start(); libc.pthread_exit(None)",
}


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    """Workspaces are plain directories. A disk is synced after each job, and a mapping's next write
    then sets the file's time."""
    profiles = {"default": {"workspace_mb": 0}}
    made = Fleet(brokers, tmp_path_factory.mktemp("fleet"), workers=1, profiles=profiles)
    with contextlib.closing(made):
        yield made


def expect_restored(session, text):
    result = expect_ok(session.exec("chmod u+r file; cat file"))
    assert (result["sandbox_state"], result["stdout"]) == ("restored", text)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("exits", [True, False])
def test_a_write_through_a_mapping_is_saved(session, writer, exits):
    session.sh("printf v0 > file")
    process = session.spawn("writer", argv=["python3", "-c", MAP_FILE + WRITERS[writer]])
    process.write("v1\n")
    process.expect("v1")
    session.sh(LEAVE_TICK)
    expect_ok(session.op("checkpoint"))
    process.write("v2\n", eof=exits)
    process.expect("v2")
    if exits:
        process.finish()
    expect_ok(session.op("hibernate"))
    expect_restored(session, "v2")


def test_a_mapping_on_tmpfs_that_never_changes_a_time_is_saved(fleet, session):
    session.sh("true")
    fleet.site.mount_tmpfs(fleet, fleet.session_record(session)["sandbox"])
    session.sh(f"printf v1 > /workspace/file; {LEAVE_TICK}")
    expect_ok(session.op("checkpoint"))
    expect_ok(session.run("exec", argv=["python3", "-c", MAP_FILE + "serve()"], stdin="v2\n"))
    expect_ok(session.op("hibernate"))
    expect_restored(session, "v2")


def test_a_change_to_an_unreadable_file_that_keeps_its_time_is_saved(session):
    write = "printf {} > file; chmod 200 file; touch -d 2020-01-01 file"
    session.sh(write.format("v1"))
    expect_ok(session.op("checkpoint"))
    session.sh(write.format("v2"))
    expect_ok(session.op("hibernate"))
    expect_restored(session, "v2")


def test_an_unchanged_mapping_is_not_saved_again(fleet):
    session = fleet.session(tenant=unique("t"))
    session.sh("printf v0 > file")
    process = session.spawn("writer", argv=["python3", "-c", MAP_FILE + "serve()"])
    process.write("v1\n")
    process.expect("v1")
    session.sh(LEAVE_TICK)
    expect_ok(session.op("checkpoint"))
    first = checkpoints_of(Folder(fleet.blobs), session)
    expect_ok(session.op("checkpoint"))
    assert checkpoints_of(Folder(fleet.blobs), session) == first


def test_a_file_that_gives_an_io_error_is_not_dropped_from_the_checkpoint(fleet, session):
    session.sh("printf v1 > file")
    guest = fleet.site.guest_pid(fleet, fleet.session_record(session)["sandbox"])
    argv = ["strace", "-f", "-p", str(guest), "-o", "/dev/null", "-P", "file"]
    argv += ["-e", "trace=openat", "-e", "inject=openat:error=EIO"]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as strace:
        try:
            assert any("attached" in line for line in strace.stderr)
            result = session.op("hibernate")
        finally:
            strace.terminate()
    expect_error(result, "failed", "sandbox_failed", "Input/output error")
    expect_ok(session.op("hibernate"))
    expect_restored(session, "v1")
