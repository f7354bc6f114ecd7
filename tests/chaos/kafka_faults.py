"""Kafka refuses records, or loses some that it has acknowledged."""

import contextlib
import signal
import time
from collections.abc import Iterator
from random import Random

from chaos.faults import Faults
from harness.util import wait_for

REFUSAL_SEC = 6


def set_max_record_age(faults: Faults, milliseconds: int) -> None:
    for which in ("results", "dead"):
        faults.fleet.limit_record_age(faults.fleet.topic(which), milliseconds)


def refuse_results(faults: Faults, random: Random) -> None:
    faults.start_command(random)
    set_max_record_age(faults, 0)
    ends_at = time.monotonic() + REFUSAL_SEC
    faults.expect_problem("refuses records")
    time.sleep(max(ends_at - time.monotonic(), 0))
    set_max_record_age(faults, 2**63 - 1)


@contextlib.contextmanager
def losing_tail(faults: Faults, random: Random) -> Iterator[None]:
    """Each partition of the jobs topic loses its unanswered jobs, and some answered ones.

    It yields while Kafka is down.
    """
    load, kafka = faults.load, faults.kafka
    with load.restarting():
        kafka.stop()
        yield
        unanswered = [load.partition_of(name) for name, _ in load.unanswered.copy().values()]
        for partition in range(faults.fleet.config["partitions"]):
            records = unanswered.count(partition) + random.randint(5, 40)
            kafka.lose_tail(faults.fleet.topic("jobs"), partition, records)
        kafka.start()
    faults.expect_problem("lost records")


def truncate_log(faults: Faults, random: Random) -> None:
    """One scheduler is paused just before, so that some of the lost records were never read."""
    faults.start_command(random)
    faults.daemons["s1"].signal(signal.SIGSTOP)
    time.sleep(0.5)
    with losing_tail(faults, random):
        faults.daemons["s1"].signal(signal.SIGCONT)


def truncate_log_and_restart(faults: Faults, random: Random) -> None:
    """A scheduler starts meanwhile, and finds commits that are past the end of the log."""
    faults.start_command(random)
    with losing_tail(faults, random):
        faults.daemons["s1"].kill()
        faults.daemons["s1"] = faults.fleet.start("scheduler", "s1")
    wait_for(lambda: faults.is_member(faults.daemons["s1"]), "s1 to join")
