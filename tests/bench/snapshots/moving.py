"""What goes to and from the store: a whole tree, a part of a large file, and requests to S3."""

import os
import random
import statistics
from collections import Counter

import pytest

from bench.builds import fleet_of
from bench.figures import in_turns, ratio, row, singles
from bench.floor import tar_pipe
from bench.rig import CHECKPOINT, TRUE, timed, timed_from_rest
from bench.snapshots.lab import MOUNT, Lab, Restic, Workspace
from harness.channel import ChannelProxy
from harness.s3 import S3, Place
from harness.util import unique

MIB = 1 << 20


def save_and_restore(fleet, tree, *, is_other_build=False):
    """The ms of each. The tenant is new, so neither the store nor the host has any of its files."""
    workspace = Workspace(fleet, profile="manual").fill(tree)
    saving, saved = timed_from_rest(workspace.run, "session", op="checkpoint")
    assert is_other_build or saved["saved"], saved
    workspace.run("session", op="hibernate")
    restoring, restored = timed_from_rest(workspace.sh, "true")
    assert restored["sandbox_state"] == "restored", restored
    workspace.sh(f"for top in *; do diff -r $top {MOUNT}/{tree.path.name}/$top || exit; done")
    workspace.close()
    return saving, restoring


def backup_and_restore(rig, tree):
    restic = Restic(rig)
    saving, _ = timed_from_rest(restic.run, "backup", tree.path)
    restoring, _ = timed_from_rest(restic.run, "restore", "latest", "--target", rig.room())
    return saving, restoring


def first_save(rig):
    lab = rig.shared(Lab)
    tree, fleet = lab.real, lab.new_fleet(rig)
    contenders = {
        "boxfleet": lambda: save_and_restore(fleet, tree),
        "restic": lambda: backup_and_restore(rig, tree),
        "`tar | tar`": lambda: (tar_pipe(tree.path)[0],) * 2,
    }
    if rig.other_build:
        other = lab.new_fleet(rig, fleet_of(rig.other_build / "boxfleet"))
        contenders["the other build"] = lambda: save_and_restore(other, tree, is_other_build=True)
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(rig.size(3, 1))]
    for step, work in enumerate([f"The first save of {tree}", "Restoring them on a cold worker"]):
        figures = (singles(name, [times[name][step] for times in rounds]) for name in contenders)
        ours, restic, tar, *others = figures
        both, target = (ours, restic), {} if step else {"at_least": 3}
        yield row(f"{work}: speedup over restic", 1 / ratio(*both), "x", figures=both, **target)
        for theirs, most in [(tar, 1.2), *((other, 1) for other in others)]:
            both, versus = (ours, theirs), f"{work}, relative to {theirs['name']}"
            yield row(versus, ratio(*both), "x", figures=both, at_most=most)


def large_file(rig):
    workspace, mib = Workspace(rig.shared(Lab).new_fleet(rig)), rig.size(1024, 16)
    assert workspace.sh(f"head -c {mib}M /dev/urandom > data")["saved"]
    channel = ChannelProxy(workspace.fleet, workspace.session)
    workspace.time_trues(2)
    times, stored, sent = [], [], []
    for block in random.Random(1).sample(range(mib * MIB // 4096), rig.size(5, 1)):
        change = f"dd if=/dev/urandom of=data bs=4096 count=1 seek={block} conv=notrunc"
        before = workspace.stored_bytes(), channel.relayed_bytes
        times.append(workspace.timed({"type": "exec", "command": change})[0])
        stored.append((workspace.stored_bytes() - before[0]) / 1024)
        sent.append((channel.relayed_bytes - before[1]) / 1024)
    assert min(stored) > 4 and min(sent) > 4
    work, detail = f"4 KiB changed in a file of {mib:,} MiB", f"the most of {len(times)}"
    yield row(f"{work}: stored", max(stored), "KiB", detail, at_most=4096)
    yield row(f"{work}: on the channel", max(sent), "KiB", detail, at_most=4096)
    taken = singles("boxfleet", times)
    yield row(f"{work}: answered and saved in", taken["median"], "ms", figures=[taken])


def requests_during(place, action, *args, **options):
    """The methods of the requests that reach S3 before the action returns."""
    before = len(place.proxy.seen)
    action(*args, **options)
    return [line.split()[0] for line in place.proxy.seen[before:]]


def by_method(requests):
    return ", ".join(f"{count:,} {method}" for method, count in Counter(requests).most_common())


def request_rows(rig, lab, place):
    fleet, count = lab.new_fleet(rig, blobs=place.url, env=place.env), rig.size(200, 3)
    manual = Workspace(fleet, profile="manual").fill(lab.real)
    saving = requests_during(place, manual.timed, CHECKPOINT)
    yield row(f"S3 requests for the first save of {lab.real}", len(saving), "", by_method(saving))
    manual.run("session", op="hibernate")
    restoring = requests_during(place, manual.timed, TRUE)
    yield row("S3 requests for restoring them", len(restoring), "", by_method(restoring))
    manual.close()

    workspace = Workspace(fleet).fill(lab.real)
    for work, job, most in (
        ("a small write", workspace.write, 1),
        ("a warm `true`", lambda: workspace.timed(TRUE), 0),
    ):
        job()
        each = [requests_during(place, job) for _ in range(count)]
        detail = f"in all {count} jobs: {by_method(sum(each, [])) or 'none'}"
        median = statistics.median(map(len, each))
        yield row(f"S3 requests before the result of {work}", median, "", detail, at_most=most)


def direct_row(rig, lab, place):
    """Without the proxy that counts, which is slower than the server."""

    def put():
        took, (status, *_) = timed(place.s3.request, "PUT", unique(), os.urandom(4096))
        assert status == 200
        return took

    direct = place.env | {"AWS_ENDPOINT_URL_S3": f"http://{place.s3.host}:{place.s3.port}"}
    workspace = Workspace(lab.new_fleet(rig, blobs=place.url, env=direct)).fill(lab.real)
    count = rig.size(30, 3)
    contenders = {
        "a write": lambda: workspace.time_writes(count),
        "`true`": lambda: workspace.time_trues(count),
        "a bare PUT of 4 KiB": lambda: [put() for _ in range(count)],
    }
    figures = in_turns(rig.size(10, 1), contenders)
    work = f"A small write in {lab.real}, saved on S3, relative to a warm `true`"
    return row(work, ratio(*figures[:2]), "x", figures=figures)


def on_s3(rig):
    if not (weed := os.environ.get("BOXFLEET_TEST_WEED")):
        pytest.skip("it needs SeaweedFS, which scripts/bench installs if it finds micromamba")
    lab, server = rig.shared(Lab), S3(weed, rig.room())
    rig.callback(server.stop)
    yield from request_rows(rig, lab, rig.closing(Place(server)))
    yield direct_row(rig, lab, rig.closing(Place(server)))
