"""Whatever a program does to its files, the streams of a real guest add up to the live tree.

BOXFLEET_TEST_SEEDS sets the number of seeds.
"""

import contextlib
import os
import random
import signal
import subprocess
from pathlib import Path

import pytest

from harness import changes, random_changes
from harness.root_saver import KINDS, new_image, new_root_saver
from harness.saver import EVADE_SECCOMP, new_fork, new_saver
from harness.util import public_folder, wait_for

SEED_COUNT = int(os.environ.get("BOXFLEET_TEST_SEEDS", "4"))
SEEDS = [0, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(1, SEED_COUNT))]
STEPS = 25
PROGRAM = ["python3", "-Sc", Path(random_changes.__file__).read_text()]
PROGRAM += ["--locks"] * (os.geteuid() == 0)  # only root can compare what its owner may not read


class Changer:
    """Runs random_changes.py, now as a command and now as a process that keeps files open."""

    def __init__(self, saver, rng, program=PROGRAM):
        self.saver, self.rng, self.program, self.process = saver, rng, program, None

    def request(self, action, raw=b"", **fields):
        request = {"action": action, "name": self.process} | fields
        return self.saver.guest.run(None, raw=raw, process_request=request, timeout_ms=60_000)

    def change(self, count):
        line = f"{self.rng.getrandbits(32)} {count}\n".encode()
        if not self.process and self.rng.random() < 0.6:
            self.saver.sh(argv=self.program, raw=line)
            return
        if not self.process:
            self.process = f"p{self.rng.getrandbits(32)}"
            self.saver.spawn(self.process, argv=self.program)
        self.request("write", line)
        wait_for(lambda: line in self.request("read", limit=1 << 20)["raw"], "changes")
        if self.rng.random() < 0.2:
            self.stop()

    def stop(self):
        if self.process:
            assert not self.request("stop").get("running")
        self.process = None


@contextlib.contextmanager
def overflowing_queue(saver):
    """Fills the queue while the guest cannot read it."""
    [pid] = saver.guest.pids("boxfleet-guest")
    os.kill(pid, signal.SIGSTOP)
    try:
        names = [saver.guest.tmp / "one~", saver.guest.tmp / "other~"]
        for name in names:
            name.touch()
        for n in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 100):
            os.utime(names[n % 2])
        yield
        for name in names:
            name.unlink()
    finally:
        os.kill(pid, signal.SIGCONT)


def change_unseen(saver, rng):
    with overflowing_queue(saver):
        for path in sorted(saver.guest.workspace.rglob("*")):
            if random_changes.is_file(path) and os.access(path, os.W_OK) and rng.random() < 0.2:
                path.write_bytes(rng.randbytes(path.stat().st_size))


def save_somehow(saver, rng):
    """Only the last of these ways is confirmed."""
    way = rng.random()
    if way < 0.1:
        saver.guest.cancel(saver.open_save())
    elif way < 0.15:
        saver.open_save()
        saver.guest.connect()
    else:
        saver.check(commits=way > 0.3)


def exercise(saver, seed, steps=STEPS):
    rng = random.Random(seed)
    changer, history = Changer(saver, rng), [saver.tree]
    for _ in range(steps):
        changer.change(rng.choice([1, 1, 3, 10, 40]))
        if rng.random() < 0.05:
            change_unseen(saver, rng)
        if rng.random() < 0.15:
            changer.stop()
            history.append(saver.check().tree)
            saver.restore(rng.choice([tree for tree in history if tree] or [{}]))
            assert saver.live() == changes.describe(saver.tree)
            if rng.random() < 0.5:
                assert saver.check().changes == []
        else:
            save_somehow(saver, rng)
    changer.stop()
    saver.check()
    assert saver.check().changes == []


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("max_watches", [None, 6, 0], ids=["watched", "some_refused", "refused"])
def test_random_changes(max_watches, seed):
    with new_saver(max_watches) as saver:
        exercise(saver, f"{max_watches} {seed}")


@pytest.mark.parametrize("seed", SEEDS)
def test_random_changes_where_links_are_not_observed(watched, seed):
    watched.sh(EVADE_SECCOMP)
    exercise(watched, f"unobserved {seed}")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("max_watches", [None, 0], ids=["watched", "refused"])
def test_random_changes_where_mappings_set_no_times(max_watches, seed):
    with public_folder("/dev/shm") as top, new_saver(max_watches, top=top) as saver:
        exercise(saver, f"tmpfs {max_watches} {seed}")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("max_watches", [None, 6, 0], ids=["watched", "some_refused", "refused"])
def test_random_changes_during_saves(max_watches, seed):
    """A stream that got out of step with the guest's index would leave a difference for good."""
    rng = random.Random(f"during {max_watches} {seed}")
    with new_saver(max_watches) as saver:
        for _ in range(4):
            line = f"{rng.getrandbits(32)} 150\n".encode()
            run = saver.guest.start(f"c{rng.random()}", argv=PROGRAM, raw=line)
            while run not in saver.guest.replies:
                saver.save(commits=rng.random() < 0.8)
            assert saver.guest.reply(run)["exit_code"] == 0
            saver.check()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount an overlay")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("max_watches", "lower_parent"),
    [(None, "/var/tmp"), (None, "/dev/shm"), (5, "/var/tmp")],
    ids=["watched", "two_file_systems", "some_refused"],
)
def test_random_changes_on_an_overlay(max_watches, lower_parent, seed):
    """Several short lives, since a fork soon has loaded all of its lower layer."""
    seed = f"overlay {max_watches} {lower_parent} {seed}"
    with new_saver() as saver:
        saver.sh(argv=PROGRAM, raw=f"{random.Random(seed).getrandbits(32)} 150\n".encode())
        tree = saver.check().tree
    for life in range(3):
        with new_fork(tree, lower_parent, max_watches=max_watches) as fork:
            assert fork.check().changes == []
            exercise(fork, f"{seed} {life}", steps=6)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("max_watches", [None, pytest.param(8, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("kind", KINDS)
def test_random_changes_to_an_image(kind, max_watches, seed):
    """Each sandbox gets the last one's changes, whatever kind of root file system that had."""
    rng, tree, files = random.Random(f"image {kind} {max_watches} {seed}"), {}, None
    with new_image() as image:
        fill = [*PROGRAM, "--as-root", image / "opt"]
        line = f"{rng.getrandbits(32)} 200\n".encode()
        subprocess.run(fill, input=line, capture_output=True, check=True)
        for life in (kind, rng.choice(list(KINDS)), kind):
            with new_root_saver(image, life, max_watches) as saver:
                saver.restore(tree)
                assert files in (None, saver.live())
                assert saver.check().changes == []
                changer = Changer(saver, rng, [*PROGRAM, "--as-root", "/opt"])
                for _ in range(6):
                    changer.change(rng.choice([1, 1, 3, 10]))
                    save_somehow(saver, rng)
                changer.stop()
                tree = saver.check(base=rng.choice([saver.base, "unknown"])).tree
                files = saver.live()
