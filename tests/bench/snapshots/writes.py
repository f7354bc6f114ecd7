"""What saving adds to a warm job, and what a background process notices of it."""

import itertools
import sys
import time

from bench.figures import in_turns, ratio, row, singles
from bench.rig import CHECKPOINT
from bench.snapshots.lab import MOUNT, PROGRAMS, Lab, Restic, Workspace
from harness.fleet import Fleet

# Like the guest's walk, it needs the metadata of every file. bash times it, inside the sandbox.
BARE_WALK = "TIMEFORMAT=%R; time find /workspace /tmp -size +1000G"

# As `git add` stores an object.
NEW_DIRECTORY = "rm -rf new; mkdir new; date +%N > new/tmp; ln new/tmp new/object; rm new/tmp"


def warm_rows(rig, workspaces, setting=""):
    """A `true` and a small write in each workspace, in turns with a `true` in an empty one."""
    empty = Workspace(workspaces[0].fleet)
    contenders = {"empty": empty.time_trues}
    for each in workspaces:
        contenders[f"`true` in {each.tree}"] = each.time_trues
        contenders[f"a write in {each.tree}"] = each.time_writes
    for run in contenders.values():
        run(rig.size(100, 2))
    turns = {name: lambda run=run: run(rig.size(30, 3)) for name, run in contenders.items()}
    base, *figures = in_turns(rig.size(25, 1), turns)
    for each, true, write in zip(workspaces, figures[::2], figures[1::2], strict=True):
        work = f"Warm `true` in {each.tree}{setting}, relative to an empty workspace"
        yield row(work, ratio(true, base), "x", figures=[true, base], at_most=1.05)
        work = f"A small write in {each.tree}{setting}, saved, relative to a warm `true`"
        yield row(work, ratio(write, true), "x", figures=[write, true], at_most=2)
    empty.close()


def warm(rig):
    lab, count = rig.shared(Lab), rig.size(200, 3)
    workspaces = [lab.workspace(tree) for tree in lab.trees]
    yield from warm_rows(rig, workspaces)
    for each in workspaces:
        before = each.stored_bytes()
        each.time_writes(count)
        kib = (each.stored_bytes() - before) / count / 1024
        detail = f"the mean of {count}; the tree has {each.tree.bytes / 1e6:,.0f} MB"
        yield row(f"Stored for a small write in {each.tree}", kib, "KiB", detail, at_most=32)


def new_directory(rig):
    lab = rig.shared(Lab)
    job = {"type": "exec", "command": NEW_DIRECTORY}
    workspaces = [Workspace(lab.workspace(lab.real).fleet), *map(lab.workspace, lab.trees)]
    contenders = {
        str(each.tree or "empty"): lambda each=each: [each.timed(job)[0] for _ in range(10)]
        for each in workspaces
    }
    base, *figures = in_turns(rig.size(15, 1), contenders)
    workspaces[0].close()
    for tree, figure in zip(lab.trees, figures, strict=True):
        work = f"A new directory and a hard link in {tree}, saved, relative to an empty workspace"
        yield row(work, ratio(figure, base), "x", figures=[figure, base])


def beside_restic(rig):
    """Only in the smaller tree, where restic does best."""

    def backup():
        note.write_text(str(next(counter)))
        return [restic.run("backup", lab.real.path)]

    lab, restic, counter = rig.shared(Lab), Restic(rig), itertools.count()
    workspace, note = lab.workspace(lab.real), lab.real.path / lab.real.note
    rig.callback(note.unlink)
    backup()
    contenders = {"boxfleet": lambda: workspace.time_writes(rig.size(50, 3)), "restic": backup}
    ours, theirs = in_turns(rig.size(5, 1), contenders)
    work = f"A small write in {lab.real}, saved: speedup over `restic backup`"
    yield row(work, ratio(theirs, ours), "x", figures=[ours, theirs], at_least=100)


class FleetWithoutWatches(Fleet):
    def start(self, role, name, *flags, **env):
        wrapper = [sys.executable, PROGRAMS / "refuse_watches.py"]
        return super().start(role, name, *flags, wrapper=wrapper, **env)


def walk_row(rig, fleet, tree, rounds):
    workspace = Workspace(fleet)
    assert "No space left" in workspace.session.exec(f"python3 {MOUNT}/bin/watch.py")["stderr"]
    workspace.fill(tree).time_writes(2)
    contenders = {
        "boxfleet": lambda: workspace.time_writes(1),
        "`find`": lambda: [1000 * float(workspace.sh(BARE_WALK)["stderr"])],
    }
    both = in_turns(rig.size(rounds, 1), contenders)
    workspace.close()
    work = f"A small write in {tree} when watches are refused, relative to a bare walk"
    return row(work, ratio(*both), "x", figures=both, at_most=1.5)


def without_watches(rig):
    lab = rig.shared(Lab)
    fleet = lab.new_fleet(rig, FleetWithoutWatches)
    yield walk_row(rig, fleet, lab.real, rounds=9)
    yield walk_row(rig, fleet, lab.large, rounds=3)


def longest_gaps(ticks, spans):
    """For each span of time, the longest wait between two ticks that overlaps it, in ms."""
    gaps = list(itertools.pairwise(ticks))
    assert ticks[0] < spans[0][0] and spans[-1][1] < ticks[-1]
    return [1000 * max(b - a for a, b in gaps if a < end and b > start) for start, end in spans]


def span_of(action, *args):
    began = time.monotonic()
    action(*args)
    return began, time.monotonic()


def pause_row(rig, workspace):
    snapshots, saving, resting = set(), [], []
    writer = workspace.session.spawn("writer", f"python3 {MOUNT}/bin/writer.py {workspace.note}")
    writer.expect("ready\n")
    for _ in range(rig.size(50, 3)):
        resting.append(span_of(time.sleep, 0.05))
        saving.append(span_of(lambda: snapshots.add(workspace.timed(CHECKPOINT)[1]["snapshot"])))
    time.sleep(0.05)
    writer.write("", eof=True)
    writer.finish()
    assert len(snapshots) == len(saving), "a save found no change"
    ticks = [float(word) for word in writer.text.split()[1:]]
    during, between = longest_gaps(ticks, saving), longest_gaps(ticks, resting)
    figures = [singles("during a save", during), singles("between saves", between)]
    work = f"The longest pause of a background writer in {workspace.tree}"
    return row(work, max(during), "ms", f"over {len(during)} saves", figures, at_most=50)


def pause(rig):
    lab = rig.shared(Lab)
    for tree in lab.trees:
        yield pause_row(rig, lab.workspace(tree))
