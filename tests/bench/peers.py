"""Other sandbox systems, on the same work. scripts/lib/peers.sh installs them."""

import contextlib
import http.client
import json
import os
import subprocess
from pathlib import Path

import pytest

from bench.commands import BUSY, warm_turns
from bench.figures import in_turns, ratio, row
from bench.floor import Echo
from bench.load import CORES, Load, own_share
from bench.rig import timed, trip, trips
from harness.client import expect_ok
from harness.ports import free_port
from harness.sites import SITES
from harness.util import clean_env, unique, wait_for

# The same as in floor.c.
SHELL_ENV = {"PATH": "/usr/bin:/bin", "HOME": "/", "USER": "sandbox", "LANG": "C.UTF-8"}


def installed(name):
    """Its Python, and the requirement that was installed."""
    venv = Path(os.environ.get("BOXFLEET_TEST_PEERS", "")) / name
    if not (venv / "complete").exists():
        pytest.skip(f"{name} is not installed")
    return venv / "bin/python", (venv / "complete").read_text().split()[0]


def launch(rig, argv, **options):
    process = subprocess.Popen(argv, text=True, **options)
    rig.callback(process.wait)
    rig.callback(process.kill)
    return process


class SweRex:
    """Its server, without a sandbox, and the leanest client: http.client on a kept connection."""

    def __init__(self, rig, python):
        port, token, log = free_port(), unique(), rig.folder / "swerex.log"
        argv = [python, "-m", "swerex.server", "--host=127.0.0.1", f"--port={port}"]
        with log.open("w") as errors:
            quiet = {"stdout": subprocess.DEVNULL, "stderr": errors}
            server = launch(rig, [*argv, f"--auth-token={token}"], env=SHELL_ENV, **quiet)
        self.headers = {"X-API-Key": token, "Content-Type": "application/json"}
        self.link = rig.closing(http.client.HTTPConnection("127.0.0.1", port))

        def answers():
            assert server.poll() is None, log.read_text()
            with contextlib.suppress(ConnectionError):
                self.link.connect()
                return True

        wait_for(answers, "SWE-ReX")

    def execute(self, body):
        self.link.request("POST", "/execute", body, self.headers)
        return self.link.getresponse().read()

    def trips(self, count):
        """The server drops an idle connection, so each turn has a new one, and one untimed call."""
        self.link.close()
        body = json.dumps({"command": ["/bin/bash", "-c", "true"]}).encode()
        taken = [timed(self.execute, body) for _ in range(count + 1)]
        assert all(json.loads(answer)["exit_code"] == 0 for _, answer in taken)
        return [took for took, _ in taken[1:]]


def swerex(rig):
    python, version = installed("swerex")
    fleet = rig.fleet()
    contenders = {
        "boxfleet": lambda count: trips(fleet.client, count),
        "SWE-ReX": SweRex(rig, python).trips,
        "bare Kafka + spawn": Echo(fleet).trips,
    }
    ours, theirs, _ = figures = warm_turns(rig, contenders, rounds=15)
    work = "Warm `true`: speedup over SWE-ReX"
    yield row(work, ratio(theirs, ours), "x", version, figures, "swerex", at_least=1.5)


class LangBot:
    """Runs langbot_driver.py in the engine's network namespace."""

    def __init__(self, rig, python, site):
        folder = rig.room()
        argv = [*site.server.enter, python, "-I", Path(__file__).with_name("langbot_driver.py")]
        env = clean_env(DOCKER_HOST=site.server.host, TMPDIR=str(folder))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        argv += [site.profile["image"], folder]
        self.process = launch(rig, argv, env=env, cwd=folder, **pipes)

    def call(self, *call):
        print(json.dumps(call), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, f"LangBot Box ended in {call[0]}"
        return json.loads(answer)


def add_skill(rig, fleet, box):
    """Each round has another skill of two files, which is registered beforehand."""

    def new_skill():
        name = unique("k")
        files = {"SKILL.md": "Greets.", "run.sh": f"echo {name}"}
        return name, files, f"sh /workspace/.skills/{name}/run.sh"

    def ours():
        name, files, command = new_skill()
        expect_ok(fleet.session().register({"contents": files}, name=name))
        trips(fleet.client, 5, "s0")
        took = trip(fleet.client, "s0", {"type": "activate", "skill": name})
        took += trip(fleet.client, "s0", {"type": "exec", "command": command}, stdout=f"{name}\n")
        trip(fleet.client, "s0", {"type": "deactivate", "skill": name})
        return [took]

    def theirs():
        (name, files, command), folder = new_skill(), rig.room()
        for file, text in files.items():
            (folder / file).write_text(text)
        return box.call("add_skill", str(folder), f"/workspace/.skills/{name}", command, name)

    return in_turns(rig.size(7, 1), {"boxfleet": ours, "LangBot Box": theirs})


def langbot(rig):
    python, version = installed("langbot")
    site = rig.closing(SITES["docker"](rig.room(), direct=True))
    fleet, box = rig.fleet(site=site), LangBot(rig, python, site)

    contenders = {
        "boxfleet": lambda: trips(fleet.client, rig.size(100, 5), "s0"),
        "LangBot Box": lambda: box.call("trips", rig.size(10, 1)),
    }
    in_turns(1, contenders)
    ours, theirs = both = in_turns(rig.size(10, 1), contenders)
    work = "Warm `true` on Docker: speedup over LangBot Box"
    yield row(work, ratio(theirs, ours), "x", version, both, "langbot_warm", at_least=25)

    ours, theirs = both = add_skill(rig, fleet, box)
    work = "Adding and running a small skill: speedup over LangBot Box"
    yield row(work, ratio(theirs, ours), "x", "", both, "langbot_skill", at_least=50)

    load, outcomes = Load(fleet, rig.size(BUSY, 2)), []
    load.run(load.sessions, window=2 * CORES)
    box.call("open", load.sessions)

    def our_rate():
        outcomes.append(load.run(load.sessions * rig.size(40, 5)))
        return [outcomes[-1].rate]

    # It gets only as many calls at once as keep the cores busy, so that none of them times out.
    contenders = {
        "boxfleet": our_rate,
        "LangBot Box": lambda: box.call("rate", load.sessions, 1, 4 * CORES),
    }
    both = in_turns(rig.size(3, 1), contenders, "/s")
    work = f"{load.sessions} busy sessions on Docker: jobs/s relative to LangBot Box"
    yield row(work, ratio(*both), "x", own_share(outcomes), both, "langbot_rate", at_least=50)
