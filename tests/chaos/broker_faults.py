"""One of three brokers fails, which must lose nothing.

A fault ends when every replica is in sync again, as the cluster survives only one at a time.
"""

import contextlib
import json
import operator
import signal
import time
from collections.abc import Callable, Iterator
from random import Random

from chaos.faults import Faults
from harness.util import wait_for


def leader_of(faults: Faults, random: Random, which: str) -> Callable[[], int]:
    """Finds the leader of the partition of a session in which commands have just started."""
    session = faults.start_command(random)
    topic, partition = faults.fleet.topic(which), faults.load.partition_of(session)
    return lambda: faults.cluster.leader(topic, partition)


def coordinator_of(faults: Faults, random: Random) -> Callable[[], int]:
    faults.start_command(random)
    return lambda: faults.cluster.coordinator(faults.fleet.config["group"])


def commits_of(faults: Faults) -> list[int]:
    """From Redis's copy, which is written once Kafka has confirmed a commit."""
    fleet = faults.fleet
    copies = fleet.redis.hgetall(f"bf:_commits:{fleet.config['group']}")
    names = (f"{fleet.topic('jobs')}:{n}" for n in range(fleet.config["partitions"]))
    return [json.loads(copies.get(name, "{}")).get("offset", 0) for name in names]


def await_progress(faults: Faults) -> None:
    """Until every partition has answered a new job, and has had a commit."""
    load, before = faults.load, commits_of(faults)
    sessions = {load.partition_of(session): session for session in load.sessions}
    jobs = [load.send(session, "exec") for session in sessions.values()]
    wait_for(lambda: all(job.answer for job in jobs), "results without the broker")
    wait_for(lambda: all(map(operator.gt, commits_of(faults), before)), "commits without it")


@contextlib.contextmanager
def failing(faults: Faults, find: Callable[[], int]) -> Iterator[int]:
    """Yields a broker to stop. Its role must then move, and the fleet must work without it."""
    broker = find()
    yield broker
    wait_for(lambda: find() != broker, "another broker to take over")
    await_progress(faults)
    if faults.cluster.nodes[broker].process.poll() is None:
        faults.cluster.signal(broker, signal.SIGCONT)
        time.sleep(1)  # it still believes that it leads
    else:
        faults.cluster.start(broker)
    faults.cluster.await_in_sync()


def kill_jobs_leader(faults: Faults, random: Random) -> None:
    with failing(faults, leader_of(faults, random, "jobs")) as broker:
        faults.cluster.kill(broker)


def kill_results_leader(faults: Faults, random: Random) -> None:
    with failing(faults, leader_of(faults, random, "results")) as broker:
        faults.cluster.kill(broker)


def pause_leader(faults: Faults, random: Random) -> None:
    """Its connections stay open, as when a host hangs or is cut off."""
    with failing(faults, leader_of(faults, random, "jobs")) as broker:
        faults.cluster.signal(broker, signal.SIGSTOP)


def restart_leader(faults: Faults, random: Random) -> None:
    """As in a rolling upgrade: it hands its partitions over first."""
    with failing(faults, leader_of(faults, random, "jobs")) as broker:
        faults.cluster.nodes[broker].stop()


def kill_coordinator(faults: Faults, random: Random) -> None:
    with failing(faults, coordinator_of(faults, random)) as broker:
        faults.cluster.kill(broker)


def kill_coordinator_and_scheduler(faults: Faults, random: Random) -> None:
    """The group has to rebalance on a new coordinator, from the commits that were replicated."""
    with failing(faults, coordinator_of(faults, random)) as broker:
        faults.cluster.kill(broker)
        faults.daemons["s1"].kill()
        faults.start_daemon("scheduler", "s1")


def check_no_loss(faults: Faults) -> Iterator[str]:
    for daemon in faults.fleet.daemons:
        lines = daemon.log().splitlines()
        yield from (f"loss reported: {line}" for line in lines if "WERE LOST" in line)
