"""Forks and undo."""

import subprocess

from bench.figures import figure, in_turns, number, ratio, row, singles
from bench.rig import TRUE
from bench.snapshots.lab import Lab, Workspace

MIB = 1 << 20


def restore_job(snapshot):
    return {"type": "snapshot", "op": "restore", "snapshot": snapshot}


def start_fork(parent, snapshot):
    """Returns the fork, and the ms of its restore and first command together."""
    fork = parent.sibling()
    restoring, _ = fork.timed(restore_job(snapshot))
    running, _ = fork.timed({"type": "exec", "command": f"test -s {parent.note}"})
    return fork, restoring + running


def state_folders(fleet):
    """Those of the worker's sandboxes and layers."""
    return {path for path in fleet.site.folders(fleet, "*") if path.is_dir()}


def disk_bytes(folders):
    subprocess.run(["sync"], check=True)
    usage = subprocess.check_output(["du", "--summarize", "--block-size=1", *folders], text=True)
    return sum(int(line.split()[0]) for line in usage.splitlines())


def fork_rows(rig, parent):
    def forked():
        parent.time_trues(rig.size(10, 1))  # gives the last start's background work time to end
        fork, took = start_fork(parent, snapshot)
        started.append(fork)
        return [took]

    def empty():
        parent.time_trues(rig.size(10, 1))
        started.append(Workspace(parent.fleet))
        return [started[-1].timed(TRUE)[0]]

    snapshot, count = parent.write()[1]["snapshot"], rig.size(100, 3)
    first, unpacking = start_fork(parent, snapshot)
    started = [first]
    both = in_turns(rig.size(20, 1), {"a fork": forked, "an empty session": empty})
    work = f"The first result of a fork of {parent.tree}, relative to an empty session's"
    detail = f"the first fork of that snapshot took {number(unpacking)} ms"
    yield row(work, ratio(*both), "x", detail, both, at_most=5)

    folders, stored = state_folders(parent.fleet), parent.stored_bytes()
    started += [start_fork(parent, snapshot)[0] for _ in range(count)]
    added, stored = state_folders(parent.fleet) - folders, parent.stored_bytes() - stored
    assert len(added) >= count
    disk = disk_bytes(added)
    yield row(f"Disk for {count} live forks of {parent.tree}", disk / MIB, "MiB", at_most=100)
    yield row("Stored for them", stored / 1024, "KiB", at_most=1024)
    for each in started:
        each.close()


def fork(rig):
    lab = rig.shared(Lab)
    for tree in lab.trees:
        yield from fork_rows(rig, lab.workspace(tree))


def undo_row(rig, workspace):
    """The job after an undo is timed too, which shows any work that the undo left for later."""
    undoing, after, warm = [], [], []
    for _ in range(rig.size(40, 2)):
        kept = workspace.write()[1]["snapshot"]
        content = workspace.sh(f"cat {workspace.note}")["stdout"]
        workspace.write()
        undoing.append(workspace.timed(restore_job(kept))[0])
        after += workspace.time_trues(1)
        assert workspace.sh(f"cat {workspace.note}")["stdout"] == content
        warm.append(workspace.time_trues(rig.size(10, 2)))
    both = singles("undo", undoing), figure("warm", warm)
    work = f"Undoing a small write in {workspace.tree}, relative to a warm `true`"
    figures = [*both, singles("the next `true`", after)]
    return row(work, ratio(*both), "x", figures=figures, at_most=5)


def undo(rig):
    lab = rig.shared(Lab)
    for tree in lab.trees:
        yield undo_row(rig, lab.workspace(tree))
