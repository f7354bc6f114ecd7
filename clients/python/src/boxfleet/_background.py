"""Reads a background process's output for a model, and keeps the cursors."""

import threading
import time
from typing import Any

from ._connection import Scope
from ._records import Json
from ._tool_text import Excerpt
from .errors import InvalidJob, JobError
from .results import Result

MAX_WAIT_SEC = 300  # the fleet's limit for one read
MAX_CURSORS = 256  # a session has at most 128 processes
# Reads of 64 KiB after the wait is over: enough for the 1 MiB that the sandbox keeps of a stream.
MAX_CATCH_UP_READS = 20
POLL_SEC = 0.25  # or a program that prints steadily would cost a job for each line


class OutputReader:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lock = threading.Lock()
        self._cursors: dict[str, str] = {}

    async def read(self, scope: Scope[Any], name: str, wait_sec: float, until: str) -> Json:
        """Gathers the new output until the process exits, prints `until`, or `wait_sec` is over.

        Returns the last read's result, with the output of all. The cursor moves only then, so a
        cancelled call loses nothing.
        """
        deadline = time.monotonic() + min(wait_sec, MAX_WAIT_SEC)
        cursor, dropped, is_lossy, catch_up_reads = self._cursors.get(name), 0, False, 0
        streams = {"stdout": Excerpt(self._limit), "stderr": Excerpt(self._limit)}
        recent = dict.fromkeys(streams, "")  # `until` may span two reads
        while True:
            page = await _read_page(scope, name, cursor, max(deadline - time.monotonic(), 0))
            cursor = page.get("cursor", cursor)
            dropped += page.get("dropped_bytes", 0)
            is_lossy = is_lossy or page.get("output_lossy", False)
            for channel, excerpt in streams.items():
                excerpt.add(text := page.get(channel, ""))
                recent[channel] = recent[channel][-len(until) :] + text if until else ""
                if until and until in recent[channel]:
                    deadline = 0
            left = deadline - time.monotonic()
            if page.get("truncated") and catch_up_reads < MAX_CATCH_UP_READS:
                catch_up_reads += left <= 0
            elif page.get("running") and left > 0:
                await scope.mode.sleep(min(POLL_SEC, left))
            else:
                break
        self._remember(name, cursor)
        output = {channel: str(excerpt) for channel, excerpt in streams.items()}
        return {**page, **output, "dropped_bytes": dropped, "output_lossy": is_lossy}

    def _remember(self, name: str, cursor: str | None) -> None:
        with self._lock:
            self._cursors.pop(name, None)
            if cursor:
                self._cursors[name] = cursor
            if len(self._cursors) > MAX_CURSORS:
                del self._cursors[next(iter(self._cursors))]


async def _read_page(scope: Scope[Any], name: str, cursor: str | None, wait_sec: float) -> Json:
    try:
        fields = {"name": name, "cursor": cursor, "wait_sec": round(wait_sec, 3)}
        return (await scope.run(Result, "process", op="read", **fields)).raw
    except JobError as error:
        if cursor and isinstance(error, InvalidJob):  # a new process has taken the name
            return await _read_page(scope, name, None, wait_sec)
        return error.result.raw
