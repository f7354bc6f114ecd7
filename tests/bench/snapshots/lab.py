"""What the snapshot suites share, as a large tree takes long to make."""

import itertools
import shlex
import shutil
import subprocess
from functools import cached_property
from pathlib import Path

from bench.rig import TRUE, exchange, timed
from bench.snapshots import trees
from harness.client import expect_ok
from harness.util import unique

LONG = 1800
MOUNT = "/source"  # where sandboxes find the trees, and the programs as bin/
PROGRAMS = Path(__file__).parent / "programs"


class Workspace:
    """A session in a tenant of its own, whose jobs count only if they are saved."""

    def __init__(self, fleet, **common):
        self.fleet, self.tree, self.writes = fleet, None, itertools.count()
        self.session = fleet.session(**{"tenant": unique("t")} | common)

    def run(self, type, **fields):
        """The result of a job that may take long, and need not be saved."""
        return expect_ok(self.fleet.client.run(self.session.job(type, **fields), patience=LONG))

    def sh(self, command):
        return self.run("exec", command=command, timeout_sec=LONG)

    def timed(self, job):
        """The ms of a job, and its result."""
        took, result = exchange(self.fleet.client, self.session.common | job, patience=LONG)
        assert expect_ok(result).get("saved"), result
        return took, result

    def fill(self, tree):
        self.tree = tree
        self.sh(f"cp -a {MOUNT}/{tree.path.name}/. .")
        return self

    def sibling(self):
        """A new session of the same tenant."""
        other = Workspace(self.fleet, tenant=self.session.common["tenant"])
        other.tree = self.tree
        return other

    @property
    def note(self):
        return shlex.quote(self.tree.note if self.tree else trees.NOTE)

    def write(self):
        return self.timed({"type": "exec", "command": f"echo {next(self.writes)} > {self.note}"})

    def time_writes(self, count):
        return [self.write()[0] for _ in range(count)]

    def time_trues(self, count):
        return [self.timed(TRUE)[0] for _ in range(count)]

    def stored_bytes(self):
        """The size of the tenant's objects in a directory store."""
        folder = self.fleet.blobs / self.session.common["tenant"]
        return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

    def guest_pid(self):
        return self.fleet.site.guest_pid(
            self.fleet, self.fleet.session_record(self.session)["sandbox"]
        )

    def close(self):
        self.run("session", op="close")


class Lab:
    """The trees, and a fleet with a workspace of each. Each is made at its first use."""

    def __init__(self, rig):
        self.rig, self.source, self.workspaces = rig, rig.room(), {}
        shutil.copytree(PROGRAMS, self.source / "bin")

    @cached_property
    def real(self):
        count, total = self.rig.size((40_000, 300_000_000), (100, 750_000))
        return trees.copy_installed(self.source / "real", count, total)

    @cached_property
    def large(self):
        return trees.multiply(self.real, self.source / "large")

    @property
    def trees(self):
        return self.real, self.large

    def new_fleet(self, rig, *kind, **options):
        """Forks share a tree only if it takes under half of their disk."""
        mounts = [{"source": str(self.source), "target": MOUNT}]
        default = {"mounts": mounts, "workspace_mb": 8192, "idle_sec": 0}
        profiles = {"default": default, "manual": default | {"checkpoint_sec": 0}}
        return rig.fleet(*kind, workers=1, profiles=profiles, **options)

    @cached_property
    def fleet(self):
        return self.new_fleet(self.rig)

    def workspace(self, tree):
        if tree.path not in self.workspaces:
            self.workspaces[tree.path] = Workspace(self.fleet).fill(tree)
        return self.workspaces[tree.path]


class Restic:
    """A new local repository, with a cache of its own."""

    def __init__(self, rig):
        folder = rig.room()
        self.argv = [
            "restic",
            "--quiet",
            "--repo",
            folder / "repo",
            "--cache-dir",
            folder / "cache",
        ]
        self.env = {"RESTIC_PASSWORD": "bench", "PATH": "/usr/bin", "TMPDIR": str(folder)}
        self.run("init")

    def run(self, *args):
        """Returns the ms that it took."""
        argv = [*self.argv, *args]
        return timed(subprocess.run, argv, env=self.env, check=True, stdout=subprocess.DEVNULL)[0]
