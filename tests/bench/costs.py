"""What limits a large fleet: CPU time for each job, and Redis's memory."""

from concurrent import futures

from bench.figures import number, row, singles
from bench.load import READ, WRITE, Load
from bench.rig import CLOSE, HIBERNATE, TRUE, Rig, cpu_seconds
from harness.fleet import Daemon
from harness.util import wait_for

SHAPES = [(1, 1), (2, 1), (4, 1), (1, 10), (1, 50)]  # schedulers and workers


def parts_of(fleet):
    """The process ids of each."""
    return {
        "scheduler": [daemon.pid for daemon in fleet.schedulers],
        "Redis": [fleet.server.process.pid],
        "worker": [daemon.pid for daemon in fleet.workers],
    }


def await_commits(fleet):
    """Until then, Redis has work to do for the jobs, and holds more of them."""
    held = [f"bf:_held:{fleet.topic('jobs')}:{n}" for n in range(fleet.config["partitions"])]
    wait_for(lambda: not fleet.redis.exists(*held), "the offsets to be committed")


def cpu_per_job(load, rounds, count, fields=TRUE, **pace):
    """A figure for each part, of all its processes together."""
    parts = parts_of(load.fleet)
    taken = {part: [] for part in parts}
    await_commits(load.fleet)
    for _ in range(rounds):
        before = {part: cpu_seconds(*pids) for part, pids in parts.items()}
        load.run(count, fields, **pace)
        await_commits(load.fleet)
        for part, pids in parts.items():
            taken[part].append((cpu_seconds(*pids) - before[part]) * 1e6 / count)
    return [singles(part, taken[part], "µs") for part in parts]


def total_row(work, figures, key=""):
    return row(work, sum(one["median"] for one in figures), "µs", figures=figures, key=key)


def is_logging(persistence):
    return not persistence["aof_rewrite_in_progress"] and not persistence["aof_rewrite_scheduled"]


def costs(rig):
    load, rounds = Load(rig.fleet(), rig.size(64, 4)), rig.size(3, 1)
    load.each(WRITE)
    alone = cpu_per_job(load, rounds, rig.size(500, 20), window=1)
    yield total_row("CPU time for a `true`, one at a time", alone)
    busy = cpu_per_job(load, rounds, rig.size(3000, 40))
    yield total_row(f"The same with {load.sessions} sessions busy", busy)
    reads = cpu_per_job(load, rounds, rig.size(8000, 200), READ)
    yield total_row("CPU time for a `file` read, batched", reads)
    yield row("Redis's share of that", reads[1]["median"], "µs", at_most=50)
    load.fleet.redis.config_set("appendonly", "yes")
    wait_for(lambda: is_logging(load.fleet.redis.info("persistence")), "Redis's first rewrite")
    logged = cpu_per_job(load, rounds, rig.size(3000, 40))
    yield total_row("CPU time for a `true` in busy sessions, with `appendonly`", logged, "cpu")


def scaling(rig):
    base = None
    for schedulers, workers in rig.size(SHAPES, [(1, 1), (4, 5)]):
        with Rig(rig.brokers, rig.folder, rig.short) as own:
            load = Load(own.fleet(schedulers=schedulers, workers=workers), rig.size(100, 6))
            load.run(3 * load.sessions)
            figures = cpu_per_job(load, rig.size(2, 1), rig.size(2500, 40))
            load.each(CLOSE)
            with futures.ThreadPoolExecutor(workers) as pool:
                pool.map(Daemon.stop, load.fleet.workers)
        made = total_row(
            f"CPU time for a `true`; schedulers: {schedulers}, workers: {workers}", figures
        )
        base = base or made["value"]
        yield made | {"detail": f"{made['detail']}; {number(made['value'] / base)}x the first"}


def redis_bytes(fleet):
    """Without its clients' buffers, which come and go, and the events, whose number is bounded."""
    await_commits(fleet)
    events = fleet.redis.memory_usage("bf:events", samples=0)
    memory = fleet.redis.info("memory")
    return memory["used_memory"] - memory["mem_clients_normal"] - events


def memory(rig):
    """More jobs in the same sessions show the cost of a job. The rest is that of the sessions."""
    fleet, each = rig.fleet(), rig.size(80, 10)
    first = Load(fleet, 1, "first")  # Redis keeps statistics of each command that it has seen
    first.run(each)
    first.each(HIBERNATE)
    redis_bytes(fleet)
    load = Load(fleet, rig.size(100, 4))
    count, empty = each * load.sessions, redis_bytes(fleet)
    load.run(count)
    used = redis_bytes(fleet)
    load.run(count)
    live = redis_bytes(fleet)
    load.each(HIBERNATE)
    job = (live - used) / count
    yield row("Redis memory per remembered job", job, "B", f"over {count:,}", key="job_bytes")
    for state, total, jobs in (
        ("live", live, 2 * each),
        ("hibernated", redis_bytes(fleet), 2 * each + 1),
    ):
        size = (total - empty) / load.sessions - jobs * job
        detail = f"over {load.sessions}, with {jobs} jobs behind each"
        yield row(f"Redis memory per {state} session", size, "B", detail, key=f"{state}_bytes")
