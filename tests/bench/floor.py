"""The baseline: the minimum cost of the same work on any system. floor.c does most of it."""

import os
import subprocess

from bench.load import CORES
from bench.rig import TRUE, exchange, timed, timed_from_rest
from harness.util import BUILD, unique

FLOOR = BUILD / "bench_floor"


class Echo:
    """Kafka and one spawn. The fleet's client sends to it, and reads it from the results topic."""

    def __init__(self, fleet):
        self.client, self.topic = fleet.client, fleet.create_topic(unique("echo"))
        argv = [FLOOR, "echo", fleet.brokers, self.topic, fleet.topic("results")]
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL)
        fleet.closers.callback(process.wait)
        fleet.closers.callback(process.terminate)

    def trips(self, count):
        job = {"session": "warm"} | TRUE
        return [exchange(self.client, job, self.topic)[0] for _ in range(count)]


def spawn_rate(each):
    def spawn_on_all_cores():
        argv = [FLOOR, "spawn", str(each)]
        spawners = [subprocess.Popen(argv, stdin=subprocess.DEVNULL) for _ in range(CORES)]
        assert not any([spawner.wait() for spawner in spawners])

    return 1000 * CORES * each / timed(spawn_on_all_cores)[0]


def bwrap_argv(workspace, *command):
    """A sandbox's namespaces around a plain directory: no cgroups, disk of its own, or filter."""
    argv = ["bwrap", "--unshare-all", "--proc", "/proc", "--dev", "/dev"]
    for top in ("/usr", "/bin", "/lib", "/lib64"):
        argv += ["--ro-bind-try", top, top]
    return [*argv, "--bind", workspace, "/workspace", *command]


def bare_start(workspace):
    def start():
        assert os.waitpid(os.posix_spawnp("bwrap", argv, {}), 0)[1] == 0

    argv = bwrap_argv(workspace, "/bin/true")
    return timed(start)[0]


def tar_pipe(source):
    """The time, and the copy. Keep one of many files: ext4 is slow to reuse their inodes."""
    copy = source.with_name(unique("copy"))
    copy.mkdir()
    script = 'set -o pipefail; tar -c -C "$0" . | tar -x -C "$1"'
    argv = ["bash", "-c", script, source, copy]
    return timed_from_rest(subprocess.run, argv, check=True)[0], copy
