"""Runs the load generator, load.c."""

import json
import os
import subprocess
from typing import NamedTuple

from bench.rig import TRUE
from harness.util import BUILD

CORES = len(os.sched_getaffinity(0))

# The cheapest job that goes the whole way to a guest and back, and the job that prepares for it.
READ = {"type": "file", "op": "read", "path": "note"}
WRITE = READ | {"op": "write", "content": "hello\n"}


class Outcome(NamedTuple):
    seconds: float
    cpu_seconds: float
    idle_seconds: float  # of all the machine's cores
    latencies: list  # in ms

    @property
    def rate(self):
        return len(self.latencies) / self.seconds


def own_share(outcomes):
    share = sum(o.cpu_seconds for o in outcomes) / sum(o.seconds for o in outcomes) / CORES
    return f"the load generator took {share:.1%} of the machine"


def machine_share(outcomes):
    idle = sum(o.idle_seconds for o in outcomes) / sum(o.seconds for o in outcomes)
    return f"the machine was {1 - idle / os.cpu_count():.0%} busy"


class Load:
    """Jobs for `sessions` sessions, whose results come on a topic of their own."""

    def __init__(self, fleet, sessions, prefix="s"):
        self.fleet, self.sessions, self.prefix = fleet, sessions, prefix
        self.replies = fleet.create_topic(f"{fleet.topic('results')}.{prefix}")

    def start(self, count, fields=TRUE, window=None, rate=0, seconds=300):
        """Without a `window` or a `rate`, all are sent at once."""
        argv = [BUILD / "bench_load", self.fleet.brokers, self.fleet.topic("jobs"), self.replies]
        argv += [json.dumps(fields)[1:-1], self.prefix]
        argv += [str(round(n)) for n in (self.sessions, count, window or count, rate, seconds)]
        process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self.fleet.closers.callback(process.kill)
        return process

    @staticmethod
    def finish(process):
        output, errors = process.communicate()
        assert process.returncode == 0, errors
        took, cpu, idle, *latencies = map(int, output.split())
        return Outcome(took / 1e6, cpu / 1e6, idle / 1e6, [us / 1000 for us in latencies])

    def run(self, count, fields=TRUE, **pace):
        outcome = self.finish(self.start(count, fields, **pace))
        assert len(outcome.latencies) == count, f"{len(outcome.latencies)} of {count} came back"
        return outcome

    def each(self, fields=TRUE):
        """One job in every session."""
        return self.run(self.sessions, fields, window=32)
