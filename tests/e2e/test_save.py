"""What a real guest sends for a change, and what it makes of a restore. No fleet takes part."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import changes
from harness.changes import Kind
from harness.saver import new_fork, new_saver
from harness.util import wait_for

MIB = 1 << 20
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

MAKE_TREE = "for d in $(seq 30); do mkdir -p d$d/sub; seq $d > d$d/sub/f; done"
MAKE_LARGE = "head -c 12M /dev/urandom > large"


def data_bytes(save):
    return sum(len(change.data) for change in save.changes)


def count_watches(saver):
    [pid] = saver.guest.pids("boxfleet-guest")
    texts = [path.read_text() for path in Path(f"/proc/{pid}/fdinfo").iterdir()]
    return sum(text.count("inotify wd:") for text in texts)


def test_only_the_change_is_sent(saver):
    assert saver.save().reply["capture"] == "empty"
    saver.sh(MAKE_TREE)
    first = saver.check()
    assert saver.save().size == 0
    assert saver.base == first.reply["capture"]
    saver.sh("echo new > d7/sub/f; echo new > /tmp/t")
    assert saver.check().paths() == ["workspace/d7/sub/f", "tmp/t"]


def test_attributes_and_renames_send_no_content(saver):
    saver.sh(f"{MAKE_TREE}; {MAKE_LARGE}")
    saver.check()
    saver.sh("mv d1 d2/moved; mv d3/sub/f f; mv large d4; chmod 600 d5/sub/f; ln d6/sub/f link")
    save = saver.check()
    assert data_bytes(save) == 0
    copies = {change.path: change.source for change in save.changes if change.kind == Kind.COPY}
    assert copies["workspace/d2/moved"] == "workspace/d1"
    assert copies["workspace/d4/large"] == "workspace/large"
    assert "workspace/d2/moved/sub" not in save.paths()


LARGE_CHANGES = {
    "overwrite": "head -c 4k /dev/urandom | dd of=large bs=1k seek=9000 conv=notrunc",
    "insert": "{ head -c 9M large; seq 900; tail -c +9437185 large; } > new; mv new large",
    "append": "seq 900 >> large",
}


@pytest.mark.parametrize("change", LARGE_CHANGES)
@pytest.mark.parametrize("is_restored", [False, True], ids=["saved", "restored"])
def test_a_small_change_to_a_large_file_is_small(watched, change, is_restored):
    watched.sh(MAKE_LARGE)
    tree = watched.save().tree
    with new_saver() as other:
        if is_restored:
            other.restore(tree)
        saver = other if is_restored else watched
        saver.sh(LARGE_CHANGES[change])
        assert 0 < saver.check().size < MIB


def test_appends_leave_no_trail_of_small_chunks(watched):
    watched.sh("head -c 300k /dev/urandom > log")
    for _ in range(20):
        watched.sh("seq 100 >> log")
        parts = changes.find(watched.save().tree, "workspace/log").parts
    assert min(map(len, parts[:-1])) >= 32 << 10


def test_holes_are_not_sent(watched):
    watched.sh("truncate -s 100G hole")
    assert watched.save(max_bytes=MIB).size < 200
    watched.sh("rm hole")
    watched.python("f = open('x', 'wb')\nfor n in range(200): f.seek(n << 14); f.write(b'1')")
    parts = changes.find(watched.check().tree, "workspace/x").parts
    stored = sum(len(part) for part in parts if isinstance(part, bytes))
    assert stored <= (watched.guest.workspace / "x").stat().st_blocks * 512


def test_a_capture_that_is_not_confirmed_is_covered_by_the_next(saver):
    saver.sh(f"{MAKE_TREE}; {MAKE_LARGE}")
    saver.check()
    saver.sh("echo 1 >> large; mv d1 moved; rm -r d2")
    saver.check(commits=False)
    saver.sh("echo 2 > d3/sub/f")
    save = saver.check()
    assert save.paths(Kind.FILE) in (
        ["workspace/large", "workspace/d3/sub/f"],
        ["workspace/d3/sub/f", "workspace/large"],
    )
    assert save.size < MIB


def test_same_as_confirms_a_capture_under_another_name(watched):
    watched.sh("echo 1 > a")
    sent = watched.save().reply["capture"]
    assert watched.sh("true")["unchanged_since"] == sent
    assert watched.save(base="other", same_as=sent).reply["capture"] == "other"
    assert watched.sh("true")["unchanged_since"] == "other"
    watched.sh("echo 2 > b")
    assert watched.check().paths() == ["workspace/b"]


def test_an_unknown_base_gets_everything(saver):
    saver.sh("echo 1 > a")
    saver.check()
    saver.base = "unknown"
    save = saver.check()
    removals = [change for change in save.changes if change.kind == Kind.REMOVE]
    assert removals == save.changes[:2]  # rootfs stays, for a profile with root
    assert [change.path for change in removals] == ["workspace", "tmp"]
    assert saver.save().size == 0


def test_unchanged_since_is_given_only_if_nothing_can_have_changed(watched):
    watched.sh(MAKE_TREE)
    watched.save()
    read = {"op": "read", "path": "/workspace/d1/sub/f", "room": 100, "limit": 10}
    assert watched.sh("cat d1/sub/f; ls -R")["unchanged_since"] == watched.base
    assert watched.sh(file=read)["unchanged_since"] == watched.base

    assert "unchanged_since" not in watched.sh("echo 1 > d9/sub/f")
    assert "unchanged_since" not in watched.sh("true")
    watched.save()
    assert "unchanged_since" not in watched.sh("sleep 600 > /dev/null 2>&1 &")
    assert "unchanged_since" not in watched.sh("true")
    assert watched.save().reply["has_writers"]
    watched.guest.reply(watched.guest.open("halt"))
    wait_for(lambda: "has_writers" not in watched.save().reply, "the end of the process")
    assert watched.sh("true")["unchanged_since"] == watched.base

    watched.guest.start("other", "sleep 600")
    assert "unchanged_since" not in watched.sh("true")


def test_what_is_not_saved_is_no_change(saver):
    saver.sh("mkdir .boxfleet; echo 1 > a; touch unreadable; mkdir -m 0 closed; chmod 0 unreadable")
    saver.save()
    saver.sh("mkdir .boxfleet/tmp; echo 1 > .boxfleet/tmp/x; chmod 750 . /tmp; : <> a")
    saver.sh("echo 1 > /tmp/passing; rm /tmp/passing")
    saver.python("import socket; socket.socket(socket.AF_UNIX).bind('/tmp/socket')")
    for _ in range(2):
        save = saver.save()
        assert (save.size, save.reply.get("left_out")) == (0, None)


def test_a_mount_is_left_out_and_a_restore_sets_aside_what_it_hides(watched):
    watched.sh("mkdir -p in/data; echo 1 > in/data/f")
    tree = watched.save().tree
    mounts = ["--tmpfs", "/workspace/in/data", "--tmpfs", "/workspace/other/data"]
    with new_saver(mounts=mounts) as other:
        assert other.restore(tree)["covered"] == ["workspace/in/data"]
        other.sh("echo 1 > in/data/unsaved; echo 1 > other/new")
        paths = changes.describe(other.save().tree).keys()
        assert other.save().size == 0
    assert {"workspace/.boxfleet/displaced/covered/in/data/f", "workspace/other/new"} <= paths
    assert not {"workspace/in/data", "workspace/other/data"} & paths


def test_a_hard_link_that_a_mount_in_tmp_hides_is_set_aside(watched):
    watched.sh("mkdir /tmp/m; echo 1 > /tmp/a; ln /tmp/a /tmp/m/b")
    with new_saver(mounts=["--tmpfs", "/tmp/m"]) as other:
        other.restore(watched.save().tree)
        other.sh("[ /tmp/a -ef /tmp/.boxfleet/displaced/covered/m/b ]")
        assert "tmp/.boxfleet/displaced/covered/m/b" in changes.describe(other.save().tree)


@pytest.mark.parametrize("length", [39, pytest.param(1, marks=pytest.mark.exhaustive)])
def test_a_path_that_is_too_long_is_reported_until_it_is_gone(saver, length):
    name, depth = "d" * length, 4200 // (length + 1)
    saver.python(f"import os\nfor _ in range({depth}): os.mkdir('{name}'); os.chdir('{name}')")
    save = saver.save()
    assert 0 < changes.MAX_PATH - max(map(len, save.paths())) <= length
    for reply in (save.reply, saver.save().reply):
        [path] = reply["left_out"]
        assert path.startswith(f"/workspace/{name}/") and path.endswith("... (File name too long)")
    longer = "d" * (length + 1 + changes.MAX_PATH - max(map(len, save.paths())) + length)
    saver.sh(f"mv {name} {longer}")
    assert max(map(len, saver.save().paths())) == changes.MAX_PATH
    saver.sh(f"rm -r {longer}")
    assert "left_out" not in saver.check().reply


@needs_root
def test_what_cannot_be_read_is_reported(saver):
    os.mknod(saver.guest.workspace / "device", 0o20600, os.makedev(1, 3))
    (saver.guest.workspace / "foreign").mkdir(0o700)
    assert sorted(saver.save().reply["left_out"]) == [
        "/workspace/device (Operation not supported)",
        "/workspace/foreign (Permission denied)",
    ]


def test_too_much_content_fails_early(saver):
    saver.sh(MAKE_LARGE)
    reply, data = saver.guest.download(saver.open_save(max_bytes=8 * MIB))
    assert (reply["error"], data) == ("too_large", b"")
    saver.sh("truncate -s 5M large")
    saver.check(max_bytes=8 * MIB)
    saver.sh("head -c 5M /dev/urandom > other; rm large")
    saver.check(max_bytes=8 * MIB)
    saver.sh("head -c 5M /dev/urandom > large")
    assert saver.guest.download(saver.open_save(max_bytes=8 * MIB))[0]["error"] == "too_large"


@contextlib.contextmanager
def tampered(saver, *options):
    """Has strace inject a fault into the guest."""
    [pid] = saver.guest.pids("boxfleet-guest")
    argv = ["strace", "-f", "-p", str(pid), "-o", "/dev/null", *options]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as strace:
        try:
            assert any("attached" in line for line in strace.stderr)
            yield
        finally:
            strace.terminate()


@needs_root
def test_an_io_error_fails_the_save(watched):
    watched.sh("echo 1 > file")
    with tampered(watched, "-P", "file", "-e", "trace=openat", "-e", "inject=openat:error=EIO"):
        reply, _ = watched.guest.download(watched.open_save())
    assert "/workspace/file: Input/output error" in reply["message"]
    assert watched.check().paths() == ["workspace/file"]


@needs_root
def test_slow_work_that_finds_nothing_sends_progress():
    with new_saver(max_watches=0) as saver:
        saver.sh(MAKE_TREE)
        saver.save()
        with tampered(saver, "-e", "trace=statx", "-e", "inject=statx:delay_enter=4000"):
            reply, data = saver.guest.download(saver.open_save())
    assert {change.kind for change in changes.decode(data)} == {Kind.PROGRESS}
    assert reply["capture"] == saver.base


def test_a_full_workspace_is_saved():
    with new_saver(mounts=["--size", str(MIB), "--tmpfs", "/workspace"]) as saver:
        saver.sh("! yes > full; chmod 0 full")
        assert changes.find(saver.save().tree, "workspace/full").content == b"y\n" * (MIB // 2)


def test_a_save_needs_no_process_and_survives_a_kill_of_all():
    with new_saver(limits=["--nproc=20"]) as saver:
        saver.sh(MAKE_TREE)
        saver.check()
        saver.guest.run("kill", "echo 1 > a; kill -9 -1")
        fill = "import os, time\ntry:\n while os.fork(): pass\nexcept OSError: open('full', 'w')\n"
        saver.spawn("fill", argv=["python3", "-Sc", fill + "time.sleep(600)"])
        saver.guest.await_files("full")
        assert sorted(saver.check().paths()) == ["workspace/a", "workspace/full"]


def test_a_save_runs_beside_jobs_and_the_fs_helper(watched):
    watched.sh(MAKE_LARGE)
    stream = watched.open_save()
    while stream not in watched.guest.streamed:  # it cannot end without more credit
        watched.guest.receive()
    watched.sh("echo 1 > a; echo 1 >> large")
    assert "error" not in watched.guest.reply(watched.guest.open("inbox", turn="t", run="r"))
    assert watched.check(stream=stream).reply["capture"]


def test_an_undo_is_refused_unless_the_files_are_its_base(saver):
    saver.sh(MAKE_TREE)
    first = saver.save().tree
    saver.sh("echo 1 > d1/sub/f")
    saver.save()
    saver.sh("echo 1 > unsaved")
    assert saver.try_restore(first)["error"] == "conflict"
    assert saver.check().paths() == ["workspace/unsaved"]
    saver.restore(first)
    assert saver.live() == changes.describe(first)
    assert saver.save().size == 0


def test_a_truncated_restore_fails(watched):
    stream = watched.guest.open("restore", base="empty", capture="c")
    assert watched.guest.upload(stream, b"", bytes=100)["error"] == "damaged"
    watched.tree, watched.base = {}, "c"
    assert watched.save().changes[0].kind == Kind.REMOVE


@needs_root
def test_a_guest_takes_watches_only_for_a_tree_that_is_worth_them():
    with new_saver(has_instance=False) as saver:
        saver.sh("mkdir d")
        saver.check()
        assert count_watches(saver) == 0
        saver.sh("mkdir $(seq 600)")
        for _ in range(2):
            saver.check()
        assert count_watches(saver) == 603
        assert saver.sh("true")["unchanged_since"] == saver.base


LIMIT_INOTIFY = """
import ctypes, os, sys
assert ctypes.CDLL(None).setns(os.open(f"/proc/{sys.argv[1]}/ns/user", os.O_RDONLY), 0) == 0
for name, limit in (("instances", b"16"), ("watches", b"400")):
    os.write(os.open(f"/proc/sys/user/max_inotify_{name}", os.O_WRONLY), limit)
"""


@needs_root
def test_a_guest_leaves_half_of_inotify_to_its_jobs():
    with new_saver(has_instance=False) as saver:
        [pid] = saver.guest.pids("boxfleet-guest")
        subprocess.run([sys.executable, "-c", LIMIT_INOTIFY, str(pid)], check=True)
        saver.sh("mkdir $(seq 600)")
        saver.check()
        saver.sh("for d in $(seq 600); do echo 1 > $d/f; done")
        saver.check()
        assert 100 < count_watches(saver) <= 200
        count = "import ctypes\nprint(sum(ctypes.CDLL(None).inotify_init() > 0 for _ in range(16)))"
        assert int(saver.python(count)["raw"]) >= 8


@needs_root
def test_a_fork_loads_and_watches_only_what_it_changes(watched):
    watched.sh(f"{MAKE_TREE}; {MAKE_LARGE}; ln d8/sub/f d9/link")
    with new_fork(watched.save().tree) as fork:
        assert fork.sh("cat d*/sub/f")["unchanged_since"] == fork.base
        assert count_watches(fork) == 4  # each root, and its upper layer
        fork.sh(f"echo 1 > d1/sub/f; {LARGE_CHANGES['overwrite']}; mv d2/sub d3/moved")
        save = fork.check()
        assert sorted(save.paths(Kind.FILE)) == ["workspace/d1/sub/f", "workspace/large"]
        assert save.size < MIB
        assert count_watches(fork) == 14
        fork.sh("echo 1 >> d8/sub/f; rm -r d8")
        assert fork.check().paths(Kind.FILE) == ["workspace/d9/link"]
