"""Each backend, compared with doing the same through its command-line tool."""

import functools
import os
import shlex
import subprocess
import time

from bench.commands import WARM_COUNT, await_warm_pool, first_from_pool
from bench.figures import in_turns, ratio, row, singles
from bench.floor import bwrap_argv
from bench.rig import memory_kib, timed, timed_from_rest, trips
from bench.transfers import make_file, make_skill
from harness.client import expect_ok
from harness.sites import SITES
from harness.util import children, clean_env


class Tool:
    """A backend's usual client. `targets` holds the limits of the rows that have any."""

    exec_name, copy_name, targets, site_options = "", "", {}, {}

    def __init__(self, fleet):
        self.fleet, self.site = fleet, fleet.site

    def exec_argv(self, sandbox, *command):
        raise NotImplementedError

    def workspace(self, sandbox):
        """Where the /workspace of its commands is."""
        return self.site.workspace(self.fleet, sandbox)

    def run(self, argv, stdin=subprocess.DEVNULL):
        done = subprocess.run(
            argv, stdin=stdin, capture_output=True, env=clean_env(**self.site.env)
        )
        assert done.returncode == 0, done.stderr

    def copy(self, folder, sandbox):
        """Makes /workspace/FOLDER."""
        packing = ["tar", "-cC", folder.parent, folder.name]
        with subprocess.Popen(packing, stdout=subprocess.PIPE) as tar:
            self.run(self.exec_argv(sandbox, "tar", "-xC", "/workspace"), tar.stdout)


class Bwrap(Tool):
    """It has no exec, so this starts another sandbox, on a plain directory."""

    exec_name, copy_name = "a new `bwrap`", "`tar | bwrap tar`"

    def workspace(self, sandbox):
        (self.fleet.folder / sandbox).mkdir(exist_ok=True)
        return self.fleet.folder / sandbox

    def exec_argv(self, sandbox, *command):
        return bwrap_argv(self.workspace(sandbox), *command)


class Ssh(Tool):
    """Its commands run on the host, with the sandbox's directory in place of /workspace."""

    exec_name, copy_name = "`ssh`", "`tar | ssh tar`"
    targets = {"processes": {"at_most": 1}}

    def exec_argv(self, sandbox, *command):
        workspace = str(self.workspace(sandbox))
        return ["ssh", "sandbox-host", shlex.join(command).replace("/workspace", workspace)]


class Docker(Tool):
    exec_name, copy_name = "`docker exec`", "`docker cp`"
    site_options = {"direct": True}
    targets = {
        "latency": {"at_least": 15},
        "skill": {"at_least": 2},
        "stream": {"at_least": 80},
        "processes": {"at_most": 0},
    }

    def exec_argv(self, sandbox, *command):
        return self.site.server.argv("exec", "-i", sandbox, *command)

    def copy(self, folder, sandbox):
        self.run(self.site.server.argv("cp", folder, f"{sandbox}:/workspace"))


class Kubectl(Tool):
    exec_name, copy_name = "`kubectl exec`", "`kubectl cp`"
    site_options = {"direct": True}
    targets = {"latency": {"at_least": 20}, "stream": {"at_least": 80}, "processes": {"at_most": 0}}

    def argv(self, *args):
        return self.site.server.argv("-n", self.site.space.name, *args)

    def exec_argv(self, sandbox, *command):
        return self.argv("exec", "-i", sandbox, "--", *command)

    def copy(self, folder, sandbox):
        self.run(self.argv("cp", folder, f"{sandbox}:/workspace/{folder.name}"))


TOOLS = {"bubblewrap": Bwrap, "ssh": Ssh, "docker": Docker, "kubernetes": Kubectl}


class Run:
    """One backend's figures. Each is a median of rounds in which the contenders take turns."""

    def __init__(self, rig, fleet, tool):
        self.rig, self.fleet, self.tool, self.exec_ms = rig, fleet, tool, None

    def target(self, name):
        return self.tool.targets.get(name, {})

    def live_session(self, name=None):
        session = self.fleet.session(name)
        session.sh("true")
        return session, self.fleet.session_record(session)["sandbox"]

    def idle(self):
        """It goes first, as memory that a transfer has freed would hide the growth."""
        pid, count = self.fleet.workers[0].pid, self.rig.size(15, 1)

        def cost():
            threads = len(os.listdir(f"/proc/{pid}/task"))
            return memory_kib(pid, "Anonymous"), threads, len(children(pid))

        def settled_cost():
            """Each one's minimum, over longer than the reaper's interval and the thread timeout."""
            samples = [time.sleep(0.2) or cost() for _ in range(self.rig.size(80, 1))]
            return [min(column) for column in zip(*samples, strict=True)]

        self.live_session()
        await_warm_pool(self.fleet)
        before = settled_cost()
        for _ in range(count):
            self.live_session()
        after = settled_cost()
        kib, threads, processes = (
            (new - old) / count for old, new in zip(before, after, strict=True)
        )
        yield row("Worker memory per idle sandbox", kib, "KiB", f"over {count}", at_most=200)
        # Whole numbers: the thread pool's size varies by one from minute to minute.
        detail = f"{before[1]} before and {after[1]} after"
        yield row("Worker threads per idle sandbox", int(threads), "", detail, at_most=0)
        yield row(
            "Worker child processes per idle sandbox", processes, "", **self.target("processes")
        )

    def latency(self):
        argv = self.tool.exec_argv(self.live_session("warm")[1], "true")
        contenders = {
            "boxfleet": lambda: trips(self.fleet.client, 25),
            self.tool.exec_name: lambda: [timed(self.tool.run, argv)[0]],
        }
        ours, theirs = both = in_turns(self.rig.size(15, 1), contenders)
        self.exec_ms = theirs["median"]
        work = f"Warm `true`: speedup over {self.tool.exec_name}"
        yield row(work, ratio(theirs, ours), "x", figures=both, **self.target("latency"))
        yield first_from_pool(self.rig, self.fleet)

    def skill(self):
        count, ours, theirs = self.rig.size(2000, 200), [], []
        folder, _ = make_skill(self.fleet, count)
        for _ in range(self.rig.size(3, 1)):
            session, sandbox = self.live_session()
            took, result = timed_from_rest(session.activate, folder.name)
            ours.append(took)
            theirs.append(timed_from_rest(self.tool.copy, folder, sandbox)[0])
            staged = expect_ok(result)["mount_path"].removeprefix("/workspace/")
            copied = self.tool.workspace(sandbox) / folder.name
            for there in (self.fleet.workspace(session) / staged, copied):
                subprocess.run(["diff", "-r", folder, there], check=True)
        ours, theirs = both = singles("boxfleet", ours), singles(self.tool.copy_name, theirs)
        work = f"Activating {count:,} files: speedup over {self.tool.copy_name}"
        yield row(work, ratio(theirs, ours), "x", figures=both, **self.target("skill"))

    def stream(self):
        """The tool's rate leaves out the time that it takes to start."""
        mib, ours, theirs = self.rig.size(256, 16), [], []
        path = make_file(self.fleet, mib) / "data"
        blob = self.fleet.cli("blob", "put", path).stdout.strip()
        session, sandbox = self.live_session()
        # The shell stays, since containerd closes the input of a command that closes its output.
        argv = self.tool.exec_argv(sandbox, "sh", "-c", "cat > /workspace/raw; exit $?")

        def compare_and_remove(copy):
            subprocess.run(["cmp", path, copy], check=True)
            copy.unlink()

        for _ in range(self.rig.size(3, 1)):
            took, result = timed_from_rest(session.put, 1, [{"name": "data", "blob": blob}])
            expect_ok(result)
            ours.append(1000 * mib / took)
            compare_and_remove(self.fleet.workspace(session) / "inbox/1/data")
            with path.open("rb") as data:
                took, _ = timed_from_rest(self.tool.run, argv, data)
            theirs.append(1000 * mib / (took - self.exec_ms))
            compare_and_remove(self.tool.workspace(sandbox) / "raw")
        both = singles("boxfleet", ours, "MiB/s"), singles(self.tool.exec_name, theirs, "MiB/s")
        work = f"{mib} MiB in: throughput as a share of {self.tool.exec_name}"
        yield row(work, 100 * ratio(*both), "%", figures=both, **self.target("stream"))


def measure(backend, rig):
    tool = TOOLS[backend]
    site = rig.closing(SITES[backend](rig.room(), **tool.site_options))
    # The backends' own tools save nothing, and hibernation would interrupt what is measured.
    quiet = {"checkpoint_sec": 0, "idle_sec": 0}
    profiles = {"default": quiet, "pooled": quiet | {"warm": WARM_COUNT}}
    fleet = rig.fleet(site=site, workers=1, profiles=profiles)
    run = Run(rig, fleet, tool(fleet))
    for part in (run.idle, run.latency, run.skill, run.stream):
        yield from part()


SUITES = {backend: functools.partial(measure, backend) for backend in TOOLS}
