"""The cost of a command: alone, with 64 sessions busy, and as a session's first."""

import time
from functools import partial

from bench.figures import figure, in_turns, ratio, row, singles
from bench.floor import Echo, bare_start, spawn_rate
from bench.load import Load, machine_share, own_share
from bench.rig import TRUE, trip, trips
from harness.util import unique, wait_for

BUSY = 64
WARM_COUNT = 2


def warm_turns(rig, contenders, rounds=25):
    """Each contender takes a count, and returns the times of that many jobs, one after another."""
    for contender in contenders.values():
        contender(rig.size(500, 5))
    each = rig.size(100, 10)
    turns = {name: lambda run=run: run(each) for name, run in contenders.items()}
    return in_turns(rig.size(rounds, 2), turns)


def after_pauses(contender):
    """The scheduler checks a topic that has been silent before it admits the next job."""
    times = []
    for _ in range(10):
        time.sleep(0.1)
        times += contender(1)
    return times


def latency(rig):
    fleet = rig.fleet()
    contenders = {
        "boxfleet": lambda n: trips(fleet.client, n),
        "bare Kafka + spawn": Echo(fleet).trips,
    }
    both = warm_turns(rig, contenders)
    yield row(
        "Warm `true`, relative to a bare Kafka round trip and spawn",
        ratio(*both),
        "x",
        figures=both,
        at_most=1.25,
    )

    paused = {name: partial(after_pauses, run) for name, run in contenders.items()}
    both = in_turns(rig.size(10, 1), paused)
    yield row("The same, after 100 ms without jobs", ratio(*both), "x", figures=both)

    kinds = {"writing": {"type": "exec", "command": "echo x > file"}, "`true`": TRUE}
    jobs = {name: partial(trips, fleet.client, fields=job) for name, job in kinds.items()}
    both = warm_turns(rig, jobs, rounds=10)
    yield row(
        "A command that writes a file, saved, relative to `true`", ratio(*both), "x", figures=both
    )


def under_load(rig, load, peak):
    """Jobs at fixed shares of the `peak` rate, in turns with those of one idle session."""
    alone = Load(load.fleet, 1, "alone")
    alone.each()
    rates = {name: max(round(peak / part), 1) for name, part in (("half", 2), ("a quarter", 4))}
    idle, loaded = [], {name: [] for name in rates}
    for _ in range(rig.size(5, 1)):
        idle.append(alone.run(rig.size(300, 10), window=1).latencies)
        for name, rate in rates.items():
            loaded[name].append(load.run(rate * rig.size(3, 1), rate=rate))
    idle = figure("idle", idle)
    for name, outcomes in loaded.items():
        busy = figure(f"at {rates[name]} jobs/s", [outcome.latencies for outcome in outcomes])
        work = f"At {name} of that load: p99 latency relative to the idle median"
        detail = f"{machine_share(outcomes)}; {own_share(outcomes)}"
        most = 5 if name == "half" else None
        yield row(work, busy["p99"] / idle["median"], "x", detail, [busy, idle], at_most=most)


def throughput(rig):
    fleet = rig.fleet()
    load, count, outcomes = Load(fleet, rig.size(BUSY, 8)), rig.size(30 * BUSY, 80), []

    def job_rate():
        outcomes.append(load.run(count))
        return [outcomes[-1].rate]

    load.run(count)
    contenders = {"boxfleet": job_rate, "bare": lambda: [spawn_rate(rig.size(750, 30))]}
    both = in_turns(rig.size(9, 1), contenders, "/s")
    work = f"{load.sessions} busy sessions: jobs/s as a share of the bare spawn rate"
    yield row(work, 100 * ratio(*both), "%", own_share(outcomes), both, "throughput", at_least=70)
    yield from under_load(rig, load, both[0]["median"])


def first_trip(fleet, profile):
    return trip(fleet.client, unique(), TRUE | {"profile": profile}, sandbox_state="created")


def await_warm_pool(fleet):
    """The count is updated by heartbeats, so the current value may be stale."""

    def report():
        return fleet.redis.zscore("bf:workers", "w1"), fleet.redis.hget("bf:worker:w1", "warm")

    stale, _ = report()
    wait_for(lambda: (now := report())[0] != stale and now[1] == str(WARM_COUNT), "the pool")


def first_from_pool(rig, fleet):
    """The fleet has one worker, and a profile `pooled` with WARM_COUNT."""
    firsts, warm = [], []
    for _ in range(rig.size(9, 1)):
        await_warm_pool(fleet)
        warm.append(trips(fleet.client, 25))
        firsts.append(first_trip(fleet, "pooled"))
    both = singles("first", firsts), figure("warm", warm)
    work = "A first result from a warm pool, relative to a warm job"
    return row(work, ratio(*both), "x", figures=both, at_most=2)


def first(rig):
    unlimited = dict.fromkeys(("cpus", "memory_mb", "pids", "workspace_mb"), 0)
    profiles = {"default": {}, "unlimited": unlimited, "pooled": {"warm": WARM_COUNT}}
    fleet, workspace = rig.fleet(workers=1, profiles=profiles), rig.room()

    def after_warm_jobs(start):
        """Jobs that give the last start's background work time to finish."""
        warm.append(trips(fleet.client, rig.size(25, 3)))
        return [start()]

    warm = []
    trips(fleet.client, rig.size(200, 1))
    contenders = {
        "first": lambda: after_warm_jobs(lambda: first_trip(fleet, "default")),
        "first without limits": lambda: after_warm_jobs(lambda: first_trip(fleet, "unlimited")),
        "a bare start": lambda: after_warm_jobs(lambda: bare_start(workspace)),
    }
    ours, plain, bare = in_turns(rig.size(40, 2), contenders)
    warm = figure("warm", warm)
    floor = bare["median"] + warm["median"]
    work = "A new session's first result, relative to a bare start plus a warm job"
    yield row(work, ours["median"] / floor, "x", figures=[ours, bare, warm], at_most=1.5)
    yield row("The same in a profile without limits", plain["median"] / floor, "x", figures=[plain])
    yield first_from_pool(rig, fleet)


def code(rig):
    """The interpreter stays idle beside the commands of its own session."""
    client = rig.fleet().client
    contenders = {
        "a cell": partial(trips, client, session="cells", fields={"type": "code", "code": "1+1"}),
        "`true`": partial(trips, client),
        "`true` beside an interpreter": partial(trips, client, session="cells"),
    }
    cell, true, beside = warm_turns(rig, contenders, rounds=10)
    work = "A warm `code` cell of `1+1`, relative to a warm `true`"
    yield row(work, ratio(cell, true), "x", figures=[cell, true], at_most=1)
    work = "Warm `true` in a session with an idle interpreter, relative to one without"
    yield row(work, ratio(beside, true), "x", figures=[beside, true])
