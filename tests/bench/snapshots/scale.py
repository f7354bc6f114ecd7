"""Memory with a large tree, and saves on a worker with many sandboxes."""

import subprocess
import sys
import time

from bench.figures import row
from bench.load import Load
from bench.rig import CLOSE, memory_kib
from bench.snapshots.forks import start_fork
from bench.snapshots.lab import MOUNT, PROGRAMS, Lab, Workspace
from bench.snapshots.writes import warm_rows
from bench.transfers import Peaks
from harness.util import descendants

SMALL_WORKSPACE = {"type": "exec", "command": "mkdir src docs; touch src/{1..10}; seq 999 > docs/a"}
WATCH = {"type": "exec", "command": f"python3 -S {MOUNT}/bin/watch.py"}


def memory(rig):
    lab = rig.shared(Lab)
    peaks, workspace = Peaks(rig, lab.fleet), lab.workspace(lab.large)
    fork, _ = start_fork(workspace, workspace.write()[1]["snapshot"])
    fork.write()
    yield from peaks.rows(f"Saving and forking {lab.large}", at_most=128)
    fork.close()


def crowd(rig):
    """The trees' sandboxes start last, so they get only the watches that the others have left."""
    lab, count = rig.shared(Lab), rig.size(1000, 6)
    fleet = lab.new_fleet(rig, capacity=count + 10)
    others = Load(fleet, count)
    others.each(SMALL_WORKSPACE)
    time.sleep(rig.size(6, 0.1))  # for fs helpers to exit
    inside = descendants(fleet.workers[0].pid)
    private = sum(memory_kib(pid, "Private_Clean", "Private_Dirty") for pid in inside) / count
    work = f"Private memory of each of {count:,} idle sandboxes with a small workspace"
    yield row(work, private, "KiB", at_most=1024)

    workspaces = [Workspace(fleet).fill(tree) for tree in lab.trees]
    yield from warm_rows(rig, workspaces, f" beside {count:,} sandboxes")
    live = len(fleet.guests())
    assert live == count + len(workspaces)
    watched = len(others.each(WATCH).latencies)
    watched += sum(each.timed(WATCH)[1]["ok"] for each in workspaces)
    subprocess.run([sys.executable, PROGRAMS / "watch.py"], cwd=rig.room(), check=True)
    detail = "and so does one on the host"
    yield row("Sandboxes in which a user's own watcher works", watched, "", detail, at_least=live)
    others.each(CLOSE)
