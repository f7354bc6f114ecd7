"""What the Python client adds to a warm command."""

import asyncio
import time

import boxfleet

from bench.commands import warm_turns
from bench.figures import row
from bench.rig import timed, trips


async def awaited_trips(session, count):
    taken = []
    for _ in range(count):
        began = time.perf_counter()
        await session.exec("true", check=True)
        taken.append((time.perf_counter() - began) * 1000)
    return taken


def overhead(rig):
    """A bare producer and consumer and both interfaces take turns in one session.

    Each has a reply topic of its own, so that none is slowed by another's reader.
    """

    def connect(kind):
        names = {f"{name}_topic": fleet.topic(name) for name in ("jobs", "control", "results")}
        reply_to = f"{fleet.topic('results')}.{kind.__name__}"
        return kind(fleet.brokers, reply_to=reply_to, **names)

    fleet, runner = rig.fleet(), rig.enter_context(asyncio.Runner())
    blocking = rig.enter_context(connect(boxfleet.Fleet)).session("warm")
    async_client = connect(boxfleet.AsyncFleet)
    rig.callback(lambda: runner.run(async_client.close()))
    contenders = {
        "bare": lambda n: trips(fleet.client, n),
        "blocking": lambda n: [timed(blocking.exec, "true", check=True)[0] for _ in range(n)],
        "asyncio": lambda n: runner.run(awaited_trips(async_client.session("warm"), n)),
    }
    bare, *clients = warm_turns(rig, contenders, rounds=12)
    for one in clients:
        work = f"Latency added to a warm `true` by the {one['name']} Python client"
        yield row(work, one["median"] - bare["median"], "ms", figures=[one, bare], at_most=0.5)
