"""Prepares an environment once, runs 50 attempts in forks of it, and keeps the best.

Start `boxfleet dev` in this directory, or set BOXFLEET_BROKERS and BOXFLEET_BLOBS.
"""

import asyncio
import contextlib
import os

from boxfleet import AsyncFleet, Asyncio, Session
from boxfleet.results import ExecResult

ATTEMPTS = 50
AT_ONCE = 10

# These stand for a slow setup, such as a clone and an install, and for an agent's work.
PREPARE = "seq 1000 | awk '{ print $1, 17 * $1 }' > points.txt"
ATTEMPT = """
echo "y = $SLOPE * x" >> model.txt
awk -v slope="$SLOPE" '{ error += ($2 - slope * $1) ^ 2 } END { print error }' points.txt
"""


async def attempt(fork: Session[Asyncio], slope: int, room: asyncio.Semaphore) -> ExecResult:
    async with room:
        result = await fork.exec(ATTEMPT, env={"SLOPE": str(slope)}, check=True)
        await fork.hibernate()  # frees the sandbox; the result's snapshot stays
        return result


async def main() -> None:
    async with AsyncFleet() as fleet, contextlib.AsyncExitStack() as cleanup:
        base = fleet.session(f"attempts-{os.urandom(4).hex()}")
        cleanup.push_async_callback(base.delete)
        prepared = await base.exec(PREPARE, check=True)

        forks = []
        for _ in range(ATTEMPTS):
            forks.append(await base.fork(snapshot=prepared))  # copies no file
            cleanup.push_async_callback(forks[-1].delete)

        room = asyncio.Semaphore(AT_ONCE)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(attempt(fork, n, room)) for n, fork in enumerate(forks)]
        errors = [float(task.result().stdout) for task in tasks]
        best = errors.index(min(errors))
        print(f"the best of {ATTEMPTS} attempts is {best}, with an error of {errors[best]:g}")

        adopted = await base.restore(tasks[best].result())
        for difference in await fleet.snapshots.diff(prepared, adopted):
            print(difference.change, difference.path)
        print((await base.files.read("model.txt")).content, end="")


asyncio.run(main())
