"""A job in flight."""

import json
import math
import os
import threading
import time
from concurrent.futures import Future

from ._modes import promise
from ._records import Json
from .errors import JobError
from .results import Chunk, Result

FIRST_RESEND_SEC = 15.0
# The fleet remembers a job for an hour. One that came again later would run twice.
LAST_RESEND_SEC = 1800.0
# The fleet streams at most 64 MiB, which base64 makes a third larger.
MOST_BUFFERED = 96 << 20
CHUNK_OVERHEAD = 400

ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=os.fspath)


def refusal(code: str, message: str) -> JobError:
    """The error of a job that is rejected before it reaches the fleet."""
    error = {"code": code, "message": message, "retryable": False}
    return JobError.of(Result.from_json({"status": "rejected", "ok": False, "error": error}))


def new_id() -> str:
    return f"py-{os.urandom(12).hex()}"


class Backlog:
    """Output records on their way from the link's thread to the caller: each once, in order."""

    def __init__(self) -> None:
        self.has_gaps = False
        self._lock = threading.RLock()
        self._held: dict[int, Chunk] = {}
        self._size = 0
        self._next = 0
        self._has_ended = False
        self._news: Future[None] = promise()

    def add(self, record: Json) -> None:
        seq, chunk = record["seq"], Chunk.from_json({"data": record["data"], **_traits(record)})
        with self._lock:
            if seq < self._next or seq in self._held or self.has_gaps:
                return
            if self._size + _cost(chunk) > MOST_BUFFERED:
                self.has_gaps = True
                return
            self._held[seq] = chunk
            self._size += _cost(chunk)
            self._announce()

    def end(self) -> None:
        with self._lock:
            self._has_ended = True
            self._announce()

    def _announce(self) -> None:
        if not self._news.done():
            self._news.set_result(None)

    def take(self) -> tuple[list[Chunk], Future[None] | None]:
        """The chunks that are due, and what to wait on for more unless these are the last."""
        with self._lock:
            chunks = []
            while self._next in self._held:
                chunks.append(self._held.pop(self._next))
                self._next += 1
            self._size -= sum(map(_cost, chunks))
            if self._has_ended:
                self.has_gaps |= bool(self._held)
                return chunks + [self._held[seq] for seq in sorted(self._held)], None
            self._news = promise()
            return chunks, self._news


def _traits(record: Json) -> Json:
    return {key: record[key] for key in ("channel", "attempt", "output_encoding") if key in record}


def _cost(chunk: Chunk) -> int:
    return len(chunk.raw["data"]) + CHUNK_OVERHEAD


class Call:
    """Its `traceparent` header tells its records from those of all other calls. The id would not:
    two calls can share one, and the answer to a job that cannot be read has none.
    """

    def __init__(self, job: Json, patience_sec: float, *, is_awaited: bool = True) -> None:
        try:
            self.record = ENCODER.encode(job).encode()
        except (TypeError, ValueError) as error:
            raise refusal("invalid_job", f"the job cannot be written as JSON: {error}") from None
        self.id, self.tenant = job["id"], job.get("tenant")
        self.is_cancel = job.get("type") == "cancel"
        self.is_awaited = is_awaited
        # Jobs without a session share a key too, so that they keep their order.
        self.key = str(job.get("session") or self.tenant or "default")
        token = os.urandom(24).hex()
        self.trace = f"00-{token[:32]}-{token[32:]}-00".encode()
        self.result: Future[Json] = promise()
        self.output = Backlog() if job.get("stream") else None
        self.began = time.monotonic()
        self.deadline = self.began + patience_sec
        self.resend_at = math.inf
        self.is_delivered = False

    def plan_resend(self) -> None:
        """The pauses double."""
        now = time.monotonic()
        due = now + max(FIRST_RESEND_SEC, now - self.began)
        self.resend_at = due if due < self.began + LAST_RESEND_SEC else math.inf

    def settle(self, outcome: Json | Exception) -> None:
        if isinstance(outcome, Exception):
            self.result.set_exception(outcome)
        else:
            self.result.set_result(outcome)
        if self.output:
            self.output.end()
