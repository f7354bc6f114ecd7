"""Moving skills and attachments, beside `tar | tar` on the same data and disk."""

import contextlib
import os
import shutil
import subprocess
import threading

from bench.figures import in_turns, ratio, row, singles
from bench.floor import tar_pipe
from bench.rig import timed_from_rest
from harness.client import expect_ok
from harness.util import descendants, peak_mib, process_name

MIB = 1 << 20
LONG = 1800

# The snapshot suites measure the saving of large files.
UNSAVED = {"checkpoint_sec": 0}


class Peaks(threading.Thread):
    """Watches the peak resident memory of the workers, and of a guest with its fs helpers."""

    def __init__(self, rig, fleet):
        super().__init__(daemon=True)
        self.fleet, self.guest, self.done = fleet, 0.0, threading.Event()
        self.period = rig.size(0.25, 0.005)
        rig.callback(self.done.set)
        self.start()

    def run(self):
        while not self.done.wait(self.period):
            self.sample()
        self.sample()

    def sample(self):
        with contextlib.suppress(OSError, IndexError):
            for guest in self.fleet.guests().values():
                own = [
                    p for p in descendants(guest) if str(process_name(p)).startswith("boxfleet-")
                ]
                self.guest = max(self.guest, sum(map(peak_mib, [guest, *own])))

    def rows(self, work, at_most=64):
        self.done.set()
        self.join()
        assert self.guest > 0
        worker = max(peak_mib(worker.pid) for worker in self.fleet.workers)
        for who, peak in (("worker", worker), ("guest", self.guest)):
            yield row(f"{work}: the {who}'s peak memory", peak, "MiB", at_most=at_most)


def make_skill(fleet, count):
    """Registers a skill of `count` files of 1 KiB. Returns its directory and the time that took."""
    folder = fleet.folder / f"files-{count}"
    for number in range(count - 1):
        (folder / f"d{number // 100}").mkdir(parents=True, exist_ok=True)
        (folder / f"d{number // 100}/f{number}").write_bytes(os.urandom(1024))
    (folder / "SKILL.md").write_text("Many files.")
    archive = shutil.make_archive(folder, "tar", folder)
    source = {"blob": fleet.cli("blob", "put", archive).stdout.strip()}
    took, result = timed_from_rest(fleet.session().register, source, name=folder.name)
    assert expect_ok(result)["skill_info"]["file_count"] == count
    return folder, took


def activate(fleet, folder):
    """Returns the time to activate in a live sandbox, and the bytes that doing it again moves."""
    session = fleet.session()
    session.sh("true")
    took, result = timed_from_rest(session.activate, folder.name)
    expect_ok(result)
    subprocess.run(
        ["diff", "-r", folder, fleet.workspace(session) / ".skills" / folder.name], check=True
    )
    return took, expect_ok(session.activate(folder.name))["staged_bytes"]


def skill(rig):
    def activation():
        took, moved = activate(fleet, folder)
        again.append(moved)
        return [took]

    fleet, count, again = rig.fleet(), rig.size(2000, 200), []
    folder, _ = make_skill(fleet, count)
    contenders = {"boxfleet": activation, "`tar | tar`": lambda: [tar_pipe(folder)[0]]}
    both = in_turns(rig.size(11, 1), contenders)
    work = f"Activating {count:,} files, relative to `tar | tar`"
    yield row(work, ratio(*both), "x", figures=both, at_most=1)
    yield row("Bytes sent when they are activated again", max(again), "B", at_most=0)


def make_file(fleet, mib):
    folder = fleet.folder / f"data-{mib}"
    folder.mkdir()
    with (folder / "data").open("wb") as file:
        for _ in range(mib):
            file.write(os.urandom(MIB))
    return folder


def in_and_out(fleet, path):
    """Returns the times of a put and a collect, having compared the bytes after each."""
    session = fleet.session()
    session.sh("true")
    blob = fleet.cli("blob", "put", path, timeout=LONG).stdout.strip()
    stored = fleet.blobs / "default/blobs" / blob[7:]

    def run(**fields):
        return expect_ok(
            fleet.client.run(session.job("attachment", turn=1, **fields), patience=LONG)
        )

    put_took, _ = timed_from_rest(run, op="put", files=[{"name": "data", "blob": blob}])
    subprocess.run(["cmp", path, fleet.workspace(session) / "inbox/1/data"], check=True)
    stored.unlink()
    session.sh("mv inbox/1/data outbox/1")
    collect_took, result = timed_from_rest(run, op="collect")
    assert result["files"][0]["blob"] == blob
    subprocess.run(["cmp", path, stored], check=True)
    stored.unlink()
    expect_ok(session.op("close"))
    return put_took, collect_took


def attachment(rig):
    fleet, mib, rounds = rig.fleet(profiles={"default": UNSAVED}), rig.size(1024, 16), []
    folder, peaks = make_file(fleet, mib), Peaks(rig, fleet)
    for _ in range(rig.size(3, 1)):
        took, copy = tar_pipe(folder)
        shutil.rmtree(copy)
        rounds.append((took, *in_and_out(fleet, folder / "data")))
    theirs, *ours = zip(*rounds, strict=True)
    for way, times in zip(("in", "out"), ours, strict=True):
        both = singles("boxfleet", times), singles("`tar | tar`", theirs)
        work = f"{mib:,} MiB {way}, relative to `tar | tar`"
        yield row(work, ratio(*both), "x", figures=both, at_most=1.5)
    yield from peaks.rows(f"{mib:,} MiB")


def large(rig):
    """Ten times the data should take about ten times as long. It needs 35 GiB of disk."""
    fleet = rig.fleet(profiles={"default": UNSAVED | {"workspace_mb": 16384}})
    peaks, times = Peaks(rig, fleet), []
    count, mib = rig.size((5000, 1024), (50, 2))
    for scale in (1, 10):
        files, registering = make_skill(fleet, scale * count)
        data = make_file(fleet, scale * mib)
        times.append((registering, activate(fleet, files)[0], *in_and_out(fleet, data / "data")))
        shutil.rmtree(data)
    works = [f"{verb} {10 * count:,} files" for verb in ("Registering", "Activating")]
    works += [f"{10 * mib:,} MiB {way}" for way in ("in", "out")]
    for work, small, big in zip(works, *times, strict=True):
        both = singles("all", [big]), singles("a tenth", [small])
        yield row(
            f"{work}, relative to a tenth as many", ratio(*both), "x", figures=both, at_most=15
        )
    yield from peaks.rows("With those")
