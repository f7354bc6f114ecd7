"""Every fault by its name, and the order in which they strike.

Two of PAIRED overlap. The others come alone: the loss of Redis's data, for one, is survived through
what the workers and schedulers know, so it comes only to a fleet that is otherwise whole.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from random import Random

from chaos import broker_faults, disk_faults, floods, kafka_faults, lost_replies, node_faults
from chaos.faults import Faults

Fault = Callable[[Faults, Random], None]


def by_name(*faults: Fault) -> dict[str, Fault]:
    return {fault.__name__: fault for fault in faults}


PAIRED = by_name(
    Faults.kill_worker,
    Faults.pause_worker,
    Faults.drain_worker,
    Faults.kill_sandbox,
    Faults.cut_channels,
    Faults.kill_scheduler,
    Faults.pause_scheduler,
    Faults.drain_scheduler,
    Faults.cut_redis,
    Faults.cut_kafka,
    Faults.kill_worker_and_sandbox,
    kafka_faults.refuse_results,
)
NEED_OWN_KAFKA = by_name(
    Faults.restart_kafka, kafka_faults.truncate_log, kafka_faults.truncate_log_and_restart
)
NEED_THREE_BROKERS = by_name(
    broker_faults.kill_jobs_leader,
    broker_faults.kill_results_leader,
    broker_faults.pause_leader,
    broker_faults.restart_leader,
    broker_faults.kill_coordinator,
    broker_faults.kill_coordinator_and_scheduler,
)
NEED_ROOT = by_name(disk_faults.fill_disk, disk_faults.wipe_disk)
ALONE = by_name(
    Faults.restart_redis,
    Faults.empty_redis,
    Faults.flush_redis,
    Faults.fail_over,
    Faults.fill_redis,
    node_faults.lose_node,
    node_faults.lose_node_and_redis,
    lost_replies.lose_replies,
    floods.flood_large,
    floods.flood_small,
)
FAULTS = PAIRED | ALONE | NEED_OWN_KAFKA | NEED_THREE_BROKERS | NEED_ROOT


def steps(random: Random, kinds: list[str]) -> Iterator[list[str]]:
    """Yields the names of each step's faults, for ever. Every kind comes once in a round."""
    while True:
        paired = [kind for kind in kinds if kind in PAIRED]
        random.shuffle(paired)
        round_ = [paired[at : at + 2] for at in range(0, len(paired), 2)]
        round_ += [[kind] for kind in kinds if kind not in PAIRED]
        yield from random.sample(round_, len(round_))


def strike(faults: Faults, names: list[str], random: Random) -> None:
    """Runs these faults at once."""
    with ThreadPoolExecutor(len(names)) as pool:
        runs = [pool.submit(FAULTS[name], faults, Random(random.random())) for name in names]
    for name, run in zip(names, runs, strict=True):
        run.result()
        faults.done[name] += 1
