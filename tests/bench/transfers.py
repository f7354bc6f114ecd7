"""Moving skills and attachments, beside `tar | tar` on the same data and disk."""

import contextlib
import os
import shutil
import statistics
import subprocess
import threading
import time

from harness.client import expect_ok
from harness.util import descendants, peak_mib, process_name, unique

GIB = 1 << 30
LONG = 1800


def timed(action, *args, **options):
    """Starts with nothing left for the disk to write, so that no contender pays for another."""
    os.sync()
    began = time.perf_counter()
    result = action(*args, **options)
    return time.perf_counter() - began, result


def tar_pipe(source):
    """Copies are kept until the end, since ext4 is slow to reuse the inodes of deleted files."""
    copy = source.with_name(unique("copy"))
    copy.mkdir()
    script = 'set -o pipefail; tar -c -C "$0" . | tar -x -C "$1"'
    return timed(subprocess.run, ["bash", "-c", script, source, copy], check=True)[0], copy


class Peaks(threading.Thread):
    """Watches the peak resident memory of the workers, and of guests with their errands."""

    def __init__(self, fleet):
        super().__init__(daemon=True)
        self.fleet, self.guest, self.done = fleet, 0.0, threading.Event()
        self.start()

    def run(self):
        while not self.done.wait(0.25):
            for worker in self.fleet.workers:
                with contextlib.suppress(OSError, IndexError):
                    own = [
                        p
                        for p in descendants(worker.pid)
                        if str(process_name(p)).startswith("boxfleet-")
                    ]
                    self.guest = max(self.guest, sum(map(peak_mib, own)))

    def rows(self, work):
        self.done.set()
        self.join()
        assert self.guest > 0
        worker = max(peak_mib(worker.pid) for worker in self.fleet.workers)
        return [
            {
                "work": f"{work}: the {who}'s peak memory",
                "value": peak,
                "unit": " MiB",
                "at_most": 64,
                "detail": "",
            }
            for who, peak in (("worker", worker), ("guest", self.guest))
        ]


def ratio_row(work, ours, theirs, at_most):
    ours, theirs = statistics.median(ours), statistics.median(theirs)
    detail = f"{ours * 1000:.0f} ms against {theirs * 1000:.0f}"
    return {"work": work, "value": ours / theirs, "unit": "x", "at_most": at_most, "detail": detail}


def make_skill(fleet, count):
    """Registers a skill of `count` files of 1 KiB. Returns its folder and the time that took."""
    folder = fleet.folder / f"files-{count}"
    for number in range(count - 1):
        (folder / f"d{number // 100}").mkdir(parents=True, exist_ok=True)
        (folder / f"d{number // 100}/f{number}").write_bytes(os.urandom(1024))
    (folder / "SKILL.md").write_text("Many files.")
    archive = shutil.make_archive(folder, "tar", folder)
    source = {"blob": fleet.cli("blob", "put", archive).stdout.strip()}
    took, result = timed(fleet.session().register, source, name=folder.name)
    assert expect_ok(result)["skill_info"]["file_count"] == count
    return folder, took


def activate(fleet, folder):
    """Returns the time to activate in a live sandbox, and the bytes that doing it again moves."""
    session = fleet.session()
    session.sh("true")
    took, result = timed(session.activate, folder.name)
    expect_ok(result)
    subprocess.run(
        ["diff", "-r", folder, fleet.workspace(session) / ".skills" / folder.name], check=True
    )
    return took, expect_ok(session.activate(folder.name))["staged_bytes"]


def skill(fleet):
    folder, _ = make_skill(fleet, 2000)
    ours, again, theirs = zip(
        *((*activate(fleet, folder), tar_pipe(folder)[0]) for _ in range(15)), strict=True
    )
    return [
        ratio_row("Activate 2,000 files, to `tar | tar`", ours, theirs, 1.5),
        {
            "work": "Activate them again",
            "value": max(again),
            "unit": " B",
            "at_most": 0,
            "detail": "",
        },
    ]


def make_file(fleet, gib):
    folder = fleet.folder / f"data-{gib}"
    folder.mkdir()
    with (folder / "data").open("wb") as file:
        for _ in range(gib * 64):
            file.write(os.urandom(GIB // 64))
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

    put_took, _ = timed(run, op="put", files=[{"name": "data", "blob": blob}])
    subprocess.run(["cmp", path, fleet.workspace(session) / "inbox/1/data"], check=True)
    stored.unlink()
    session.sh("mv inbox/1/data outbox/1")
    collect_took, result = timed(run, op="collect")
    assert result["files"][0]["blob"] == blob
    subprocess.run(["cmp", path, stored], check=True)
    stored.unlink()
    session.sh("true")  # which waits for the outbox to be emptied
    return put_took, collect_took


def attachment(fleet):
    folder, peaks, rounds = make_file(fleet, 1), Peaks(fleet), []
    for _ in range(5):
        took, copy = tar_pipe(folder)
        shutil.rmtree(copy)
        rounds.append((*in_and_out(fleet, folder / "data"), took))
    put, collect, theirs = zip(*rounds, strict=True)
    shutil.rmtree(folder)
    return [
        ratio_row("1 GiB in, to `tar | tar`", put, theirs, 2.5),
        ratio_row("1 GiB out, to `tar | tar`", collect, theirs, 2.5),
        *peaks.rows("1 GiB"),
    ]


def large(fleet):
    """Ten times the data should take about ten times as long. It needs 35 GiB of disk."""
    peaks, times = Peaks(fleet), []
    for gib, count in ((1, 5000), (10, 50000)):
        files, registering = make_skill(fleet, count)
        data = make_file(fleet, gib)
        times.append((registering, activate(fleet, files)[0], *in_and_out(fleet, data / "data")))
        shutil.rmtree(data)
    works = [
        "Register 50,000 files, to 5,000",
        "Activate 50,000 files, to 5,000",
        "10 GiB in, to 1 GiB",
        "10 GiB out, to 1 GiB",
    ]
    rows = [
        ratio_row(work, [big], [small], 15) for work, small, big in zip(works, *times, strict=True)
    ]
    return rows + peaks.rows("10 GiB, 50,000 files")
