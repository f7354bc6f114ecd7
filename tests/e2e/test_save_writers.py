"""A real guest saves a state that existed at one instant, while processes write, and they do not
notice."""

import contextlib
import itertools
import sqlite3
import subprocess
from pathlib import Path

import pytest

from harness import changes
from harness.changes import Kind
from harness.saver import new_saver
from harness.util import descendants, public_folder, wait_for


def start_python(saver, script, *args):
    """The script makes the file `ready`."""
    saver.spawn("writer", argv=["python3", "-Sc", script, *map(str, args)])
    saver.guest.await_files("ready")


def request(saver, action, raw=b"", **fields):
    fields |= {"action": action, "name": "writer"}
    return saver.guest.run(None, raw=raw, process_request=fields, timeout_ms=60_000)


def output_of(saver):
    return request(saver, "read", limit=1 << 20)["raw"].decode()


def tell(saver, line, answer=None, **fields):
    request(saver, "write", f"{line}\n".encode(), **fields)
    wait_for(lambda: (answer or line) in output_of(saver), f"an answer to {line}")


def whole_saves(saver, count):
    """Each has a change. A starved machine may tear some, which do not count."""

    def changed_save():
        save = saver.save()
        return save if save.changes and not save.reply.get("is_torn") else None

    for _ in range(count):
        yield wait_for(changed_save, "a whole save")


def content(save, name):
    return changes.find(save.tree, f"workspace/{name}").content


def stopped_pids(saver):
    def state(pid):
        with contextlib.suppress(OSError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]

    return {pid for pid in descendants(saver.guest.process.pid) if state(pid) == "T"}


def write_out(save, folder):
    for path, node in changes.walk(save.tree):
        if node.kind == Kind.DIRECTORY:
            (folder / path).mkdir()
        else:
            (folder / path).write_bytes(node.content)
    return folder / "workspace"


# At any instant the counters, in this order, fall by at most one, and only once.
COUNT = """
import mmap, os, sys, threading
names = [f"{n}/counter" for n in "dbeac"]
for name in names:
    os.mkdir(name[0])
    open(name, "wb").write(bytes(8 + int(sys.argv[2])))
fds = [os.open(name, os.O_RDWR) for name in names]
maps = [mmap.mmap(fd, 8) for fd in fds if sys.argv[1] == "mapping"]

def set_counter(n, value):
    if sys.argv[1] == "mapping":
        memoryview(maps[n]).cast("Q")[0] = value
    elif sys.argv[1] == "rename":
        with open(names[n] + "~", "wb") as file:
            file.write(value.to_bytes(8, "little"))
        os.rename(names[n] + "~", names[n])
    else:
        os.pwrite(fds[n], value.to_bytes(8, "little"), 0)

def count():
    for value in range(1, 1 << 60):
        for n in range(len(names)):
            set_counter(n, value)

open("ready", "w").close()
threading.Thread(target=count).start()
"""


@pytest.mark.parametrize(
    ("how", "padding"), [("write", 0), ("write", 2 << 20), ("rename", 0), ("mapping", 0)]
)
def test_files_are_saved_from_one_instant(saver, how, padding):
    start_python(saver, COUNT, how, padding)
    for save in whole_saves(saver, 15):
        values = [int.from_bytes(content(save, f"{n}/counter")[:8], "little") for n in "dbeac"]
        assert values == sorted(values, reverse=True) and values[0] - values[-1] <= 1


APPEND = """
import os, sys
log = os.open("log", os.O_RDWR | os.O_CREAT)
os.write(log, os.urandom(33 << 20))
count = os.open("count", os.O_RDWR | os.O_CREAT)
for n in range(1, 1 << 60):
    os.write(log, b"x")
    if sys.argv[1] == "True":
        os.pwrite(log, n.to_bytes(8), 0)
    os.pwrite(count, n.to_bytes(8), 0)
    if n == 1:
        open("ready", "w").close()
"""


@pytest.mark.parametrize("has_header", [False, True])
def test_a_large_log_is_saved_from_one_instant(watched, has_header):
    start_python(watched, APPEND, has_header)
    for save in whole_saves(watched, 3):
        log, count = content(save, "log"), int.from_bytes(content(save, "count"))
        assert len(log) - (33 << 20) - count in (0, 1)
        assert not has_header or int.from_bytes(log[:8]) - count in (0, 1)


MOVE = """
import itertools, os
for name in "abc":
    os.makedirs(f"{name}/in")
os.makedirs("a/in/token/sub")
open("a/in/token/sub/f", "w").write("1")
open("ready", "w").close()
for here, there in itertools.cycle(["ab", "bc", "ca"]):
    os.rename(f"{here}/in/token", f"{there}/in/token")
"""


def test_a_directory_that_keeps_moving_is_saved_once(saver):
    start_python(saver, MOVE)
    for save in whole_saves(saver, 25):
        paths = [path for path, _ in changes.walk(save.tree) if "token" in path]
        assert [path[len("workspace/a/in/") :] for path in paths] == [
            "token",
            "token/sub",
            "token/sub/f",
        ]


TRANSFER = """
import os, random, sqlite3, sys, time
db = sqlite3.connect("db", isolation_level=None)
db.execute(f"pragma journal_mode={sys.argv[1]}")
db.execute("create table t (n, pad)")
rows = int(sys.argv[2]) * 1000
db.execute("begin")
db.executemany("insert into t values (0, randomblob(900))", [()] * rows)
db.execute("commit")
open("ready", "w").close()
while True:
    db.execute("begin")
    for change in (1, -1):
        db.execute("update t set n = n + ? where rowid = ?", (change, random.randint(1, rows)))
    db.execute("commit")
    time.sleep(0.002)
"""


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.parametrize(
    "megabytes", [3, pytest.param(100, marks=[pytest.mark.exhaustive, pytest.mark.quiet])]
)
def test_a_busy_database_is_saved_whole(saver, journal, megabytes, tmp_path_factory):
    start_python(saver, TRANSFER, journal, megabytes)
    for save in whole_saves(saver, 4):
        path = write_out(save, tmp_path_factory.mktemp("saved")) / "db"
        with contextlib.closing(sqlite3.connect(path)) as db:
            assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
            assert db.execute("select count(*), sum(n) from t").fetchone() == (megabytes * 1000, 0)
        path.unlink()


def test_a_busy_repository_is_saved_whole(saver, tmp_path_factory):
    commit = "date +%N > f; git add f; git -c user.name=a -c user.email=a@b commit -qm m"
    saver.spawn("writer", f"git init -q; while :; do {commit}; touch ready; done")
    saver.guest.await_files("ready")
    for save in whole_saves(saver, 8):
        folder = write_out(save, tmp_path_factory.mktemp("saved"))
        subprocess.run(["git", "-C", folder, "fsck", "--strict"], check=True, capture_output=True)


MAP_FILE = """
import ctypes, mmap, os, sys, threading
fd = os.open("file", os.O_RDWR)
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
address = libc.mmap(None, 2, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0)
os.close(fd)
open("ready", "w").close()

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

MAPPERS = {
    "mapping": "serve()",
    "read_only_between_writes": "serve(mprotect)",
    "undumpable": "libc.prctl(4, 0); serve()",
    "main_thread_exited": "threading.Thread(target=serve).start(); libc.pthread_exit(None)",
}


@pytest.mark.parametrize("mapper", MAPPERS)
@pytest.mark.parametrize("max_watches", [None, 0], ids=["watched", "refused"])
@pytest.mark.parametrize("parent", ["/var/tmp", "/dev/shm"], ids=["disk", "tmpfs"])
def test_a_write_through_a_mapping_is_saved(mapper, max_watches, parent):
    with public_folder(parent) as top, new_saver(max_watches, top=top) as saver:
        saver.sh("printf v0 > file")
        start_python(saver, MAP_FILE + MAPPERS[mapper])
        for text in ("v1", "v2", "v3"):
            tell(saver, text)
            saver.sh("sleep 0.02")  # out of the tick in which no time is trusted anyway
            assert content(saver.save(), "file") == text.encode()
        idle = saver.save()
        assert (idle.size, idle.reply.get("paused_us")) == (0, None)
        tell(saver, "v4", eof=True)
        wait_for(lambda: not request(saver, "read").get("running"), "its exit")
        assert content(saver.save(), "file") == b"v4"


def test_idle_processes_are_not_paused(watched):
    watched.spawn("writer", "exec > log; echo 1; touch ready; exec sleep 600")
    watched.guest.await_files("ready")
    wait_for(lambda: watched.guest.pids("sleep"), "the process")
    watched.sh("sleep 0.05")
    watched.check()
    for n in range(5):
        watched.sh(f"echo {n} > a")
        reply = watched.check().reply
        assert reply["has_writers"] and "paused_us" not in reply


WATCH_MODES = """
import os
open("ready", "w").close()
for n in range(1 << 60):
    if modes := [name for name in ("closed", "small", "large") if os.stat(name).st_mode & 0o400]:
        print("seen", modes, flush=True)
    os.utime("ready", (n, n))
"""


def test_nobody_sees_the_chmod_that_reads_an_unreadable_file(saver):
    saver.sh("mkdir closed; echo 1 > closed/f; touch small large; chmod 200 closed small large")
    start_python(saver, WATCH_MODES)
    for n in range(3):
        saver.sh(f"echo {n} > small; yes {n} | head -c 60M > large")
        [save] = whole_saves(saver, 1)
        assert content(save, "small") == content(save, "large")[:2] == b"%d\n" % n
        assert content(save, "closed/f") == b"1\n"
    assert output_of(saver) == ""


def count_pauses(saver, count):
    for _ in range(count):
        wait_for(lambda: saver.save().reply.get("paused_us"), "a pause")


def test_an_interactive_shell_notices_nothing(watched):
    watched.spawn("writer", argv=["bash", "--norc", "-i"], pty=True, rows=24, columns=200)
    tell(watched, "sleep 600 & kill -STOP $!; sleep 601 & echo $((6 * 7))", "42")
    wait_for(lambda: stopped_pids(watched), "the stop")
    stopped = stopped_pids(watched)
    tell(watched, "echo $((6 * 8))", "48")
    before = output_of(watched).count("Stopped")
    loop = "sh -c 'until [ -e end ]; do date +%N > f; done'"
    request(watched, "write", f"{loop}; echo status $?\n".encode())
    count_pauses(watched, 30)
    assert stopped_pids(watched) == stopped
    watched.sh("touch end")
    wait_for(lambda: "status 0" in output_of(watched), "the loop's end")
    assert output_of(watched).count("Stopped") == before


BLOCK_IN_VFORK = """
import os
os.mkfifo("fifo")
open("ready", "w").close()
os.posix_spawn("/bin/true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, "fifo", 0, 0)])
"""


def test_a_parent_that_waits_in_vfork_does_not_prevent_a_pause(watched):
    watched.spawn("other", "while :; do echo $((n += 1)) > f; done")
    start_python(watched, BLOCK_IN_VFORK)
    wait_for(lambda: len(watched.guest.pids("python3")) == 2, "the child")
    wait_for(lambda: next(whole_saves(watched, 1)).reply.get("paused_us"), "a pause")


def test_jobs_that_start_and_end_during_pauses_are_unharmed(watched):
    start_python(watched, COUNT, "write", 0)
    for n in range(20):
        stream = watched.open_save()
        write = {"op": "write", "path": f"/workspace/w{n}", "room": 100}
        runs = [watched.guest.start(f"c{n}", "true"), watched.guest.start(f"w{n}", file=write)]
        watched.save(stream=stream)
        assert [watched.guest.reply(run)["exit_code"] for run in runs] == [0, 0]


FLOOD = """
import mmap, os, sys
with open("flood", "w+b") as file:
    file.truncate(size := int(sys.argv[1]) << 20)
    memory = mmap.mmap(file.fileno(), 0)
memory.write(os.urandom(size))
for n in range(1 << 60):
    memory[:: 1 << 15] = bytes([n % 251]) * (size >> 15)
    open("ready", "w").close()
"""


@pytest.mark.exhaustive
@pytest.mark.quiet
def test_a_pause_sets_a_large_change_aside(watched):
    start_python(watched, FLOOD, 12)
    for save in whole_saves(watched, 2):
        marks = content(save, "flood")[:: 1 << 15]
        assert sum(one != other for one, other in itertools.pairwise(marks)) <= 1


@pytest.mark.exhaustive
def test_writers_that_never_hold_still_tear_the_save_and_go_on():
    """Nothing is set aside on tmpfs, and the change is too large for memory."""
    with public_folder("/dev/shm") as top, new_saver(top=top) as saver:
        start_python(saver, FLOOD, 60)
        reply, _ = saver.guest.download(saver.open_save())
        assert reply["is_torn"] and "capture" not in reply
        assert not stopped_pids(saver)
        request(saver, "stop")
        saver.check()


@pytest.mark.parametrize("how", ["cancel", "disconnect"])
def test_an_abandoned_save_leaves_nothing_stopped(watched, how):
    start_python(watched, COUNT, "mapping", 4 << 20)
    watched.save()
    for _ in range(3):
        stream = watched.open_save()
        while not stopped_pids(watched):
            watched.guest.sync()
            if stream in watched.guest.replies:
                stream = watched.open_save()
            watched.guest.credit(stream, 1 << 20)
        watched.guest.cancel(stream) if how == "cancel" else watched.guest.connect()
        wait_for(lambda: not stopped_pids(watched), "the end of the pause")
        assert next(whole_saves(watched, 1))
