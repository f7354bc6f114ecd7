"""A fleet with many sandboxes, many known sessions, or a long backlog."""

import re
import time
from concurrent import futures
from pathlib import Path

from confluent_kafka import TopicPartition

from bench.commands import warm_turns
from bench.costs import parts_of
from bench.figures import ratio, row
from bench.load import READ, WRITE, Load, own_share
from bench.rig import CLOSE, cpu_seconds, memory_kib, timed, trips
from harness.client import expect_ok
from harness.util import PATIENCE, descendants, wait_for

DRAIN_SEC = 900


def available_kib():
    return int(re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[1])


def idle_cost(rig, fleet, live):
    worker, before = fleet.workers[0].pid, available_kib()
    took = live.each().seconds
    time.sleep(rig.size(6, 0.5))  # for fs helpers and idle threads to exit
    count, inside = live.sessions, descendants(worker)
    assert len(fleet.guests()) == count and len(inside) >= count
    private = sum(memory_kib(pid, "Private_Clean", "Private_Dirty") for pid in inside) / count
    detail = f"{len(inside) / count:.0f} processes each; all were made in {took:.0f} s"
    yield row(
        f"Private memory of each of {count:,} sandboxes", private, "KiB", detail, at_most=1024
    )
    host = (before - available_kib()) / count
    yield row("Host memory per sandbox, including the kernel's", host, "KiB")
    yield row(
        "Resident memory of their worker", memory_kib(worker, "Rss") / 1024, "MiB", at_most=128
    )

    parts, seconds = parts_of(fleet) | {"sandboxes": inside}, rig.size(10, 1)
    began = {part: cpu_seconds(*pids) for part, pids in parts.items()}
    time.sleep(seconds)
    used = {
        part: 100 * (cpu_seconds(*pids) - began[part]) / seconds for part, pids in parts.items()
    }
    detail = "; ".join(f"{part} {share:.2f}%" for part, share in used.items())
    yield row(
        "CPU use of that fleet when idle, as a share of one core",
        sum(used.values()),
        "%",
        detail,
        at_most=2,
    )


def add_known_sessions(fleet, count):
    """Copies what Redis has of a hibernated session, as making each would take most of an hour."""
    model, redis = fleet.session(), fleet.redis
    model.sh("touch file")
    expect_ok(model.op("hibernate"))
    key, before = f"default:{model.name}", redis.zcard("bf:sessions")
    fleet.await_state(model, "hibernated")
    scores = {index: redis.zscore(index, key) for index in ("bf:sessions", "bf:_retention")}
    for start in range(0, count, 1000):
        copies, batch = [f"{key}-{n}" for n in range(start, start + 1000)], redis.pipeline(False)
        for copy in copies:
            for kind in ("session", "_session", "_ledger"):
                batch.copy(f"bf:{kind}:{key}", f"bf:{kind}:{copy}")
        for index, score in scores.items():
            batch.zadd(index, {copy: score - 1 - start - n for n, copy in enumerate(copies)})
        batch.execute()
    assert redis.zcard("bf:sessions") == before + count


def density(rig):
    """It also measures growth, which needs the same sandboxes."""

    def warm(fleet):
        return lambda count: trips(fleet.client, count, "s0")

    count, known = rig.size((1000, 100_000), (12, 1000))
    small, big = rig.fleet(workers=1), rig.fleet(workers=1, capacity=count + 1)
    Load(small, 10).each()
    before = warm_turns(rig, {"with 10, before the others were made": warm(small)}, rounds=10)
    live = Load(big, count)
    yield from idle_cost(rig, big, live)
    add_known_sessions(big, known)
    both = warm_turns(rig, {"with those": warm(big), "with 10": warm(small)}, rounds=20)
    work = f"Warm `true` with {known:,} known sessions and {count:,} live, relative to 10"
    yield row(work, ratio(*both), "x", figures=both + before, at_most=1.1)
    assert len(big.guests()) == count
    live.each(CLOSE)


def records_in(fleet, topic):
    partitions = (TopicPartition(topic, n) for n in range(fleet.config["partitions"]))
    consumer = fleet.client.reader.consumer
    return sum(consumer.get_watermark_offsets(each, PATIENCE)[1] for each in partitions)


def backlog(rig):
    """All jobs are in Kafka before a scheduler starts. No session has too many for its queue."""
    fleet, count = rig.fleet(**rig.size({}, {"max_pending_jobs": 200})), rig.size(1_000_000, 2000)
    load, samples = Load(fleet, rig.size(128, 4)), []
    load.each(WRITE)
    fleet.schedulers[0].stop()
    full = records_in(fleet, fleet.topic("jobs")) + count
    sender = load.start(count, READ, seconds=DRAIN_SEC)
    wait_for(lambda: time.sleep(0.2) or records_in(fleet, fleet.topic("jobs")) >= full, "Kafka")
    fleet.schedulers = [fleet.start("scheduler", "s2")]
    parts = parts_of(fleet)

    def watch():
        with futures.ThreadPoolExecutor() as pool:
            draining = pool.submit(load.finish, sender)
            while not futures.wait([draining], rig.size(1, 0.05)).done:
                samples.append({p: sum(memory_kib(i, "Rss") for i in parts[p]) for p in parts})
            return draining.result()

    took, outcome = timed(watch)
    drained = len(outcome.latencies)
    detail = (
        f"in {took / 1000:.0f} s, at {1000 * drained / took:,.0f} jobs/s; {own_share([outcome])}"
    )
    yield row(
        f"Results from a backlog of {count:,} `file` reads", drained, "", detail, at_least=count
    )
    halves = samples[: len(samples) // 2], samples[len(samples) // 2 :]
    for part in parts:
        early, late = (max(sample[part] for sample in half) / 1024 for half in halves)
        work = f"Peak memory of the {part}, second half relative to first"
        detail = f"{late:,.0f} MiB against {early:,.0f}"
        if part == "Redis":
            yield row(
                work.replace("the ", ""), late / early, "x", f"{detail}; it remembers each job"
            )
        else:
            yield row(work, late / early, "x", detail, at_most=1.1)
