"""Calls LangBot Box in-process, in its own environment: langbot_driver.py IMAGE FOLDER

Each line of input is a method of Driver and its arguments, as a JSON list. The answer is a line
with its samples. Containers that are left end with the engine.
"""

import asyncio
import json
import logging
import sys
import time

from langbot_plugin.box.backend import DockerBackend
from langbot_plugin.box.models import BoxMountSpec, BoxSpec
from langbot_plugin.box.runtime import BoxRuntime


class Driver:
    def __init__(self, image, folder):
        logger = logging.getLogger("box")
        self.image, self.folder = image, folder
        self.runtime = BoxRuntime(logger, [DockerBackend(logger)])

    async def run(self, session, command="true", **spec):
        place = {
            "session_id": session,
            "image": self.image,
            "host_path": f"{self.folder}/{session}",
        }
        result = await self.runtime.execute(BoxSpec(cmd=command, **place, **spec))
        assert result.exit_code == 0, result
        return result.stdout

    async def trip(self):
        began = time.perf_counter()
        await self.run("s0")
        return (time.perf_counter() - began) * 1000

    async def trips(self, count):
        return [await self.trip() for _ in range(count)]

    async def add_skill(self, source, target, command, output):
        """A live session takes no new mount, so it is recreated on the same workspace."""
        await self.run("skilled")
        mounts = [BoxMountSpec(host_path=source, mount_path=target, mode="ro")]
        began = time.perf_counter()
        await self.runtime.delete_session("skilled")
        assert await self.run("skilled", command, extra_mounts=mounts) == output
        took = (time.perf_counter() - began) * 1000
        await self.runtime.delete_session("skilled")
        return [took]

    async def open(self, sessions):
        for number in range(sessions):
            await self.run(f"s{number}")

    async def rate(self, sessions, each, at_once):
        async def keep_busy(session):
            for _ in range(each):
                async with room:
                    await self.run(session)

        room, began = asyncio.Semaphore(at_once), time.perf_counter()
        await asyncio.gather(*(keep_busy(f"s{number}") for number in range(sessions)))
        return [sessions * each / (time.perf_counter() - began)]


async def serve(driver):
    await driver.runtime.initialize()
    while line := await asyncio.to_thread(sys.stdin.readline):
        method, *arguments = json.loads(line)
        print(json.dumps(await getattr(driver, method)(*arguments)), flush=True)


if __name__ == "__main__":
    asyncio.run(serve(Driver(*sys.argv[1:])))
