"""A job in flight."""

import json
import math
import os
import threading
import time
from concurrent.futures import Future

from ._modes import new_future
from ._records import Json
from .errors import JobError
from .results import Chunk, Result

FIRST_RESEND_SEC = 15.0
# The fleet remembers a job for an hour. A later resend would run it twice.
LAST_RESEND_SEC = 1800.0
# The fleet streams at most 64 MiB, which base64 makes a third larger.
MAX_BUFFERED = 96 << 20
CHUNK_OVERHEAD = 400

ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=os.fspath)


def local_rejection(code: str, message: str) -> JobError:
    """The error of a job that is rejected before it reaches the fleet."""
    error = {"code": code, "message": message, "retryable": False}
    return JobError.of(Result.from_json({"status": "rejected", "ok": False, "error": error}))


def new_id() -> str:
    return f"py-{os.urandom(12).hex()}"


class OutputBuffer:
    """Passes output records from the transport's thread to the caller, once each and in order."""

    def __init__(self) -> None:
        self.has_gaps = False
        self._lock = threading.RLock()
        self._pending: dict[int, Chunk] = {}
        self._size = 0
        self._next = 0
        self._has_ended = False
        self._changed: Future[None] = new_future()

    def add(self, record: Json) -> None:
        seq, chunk = (
            record["seq"],
            Chunk.from_json({"data": record["data"], **_chunk_fields(record)}),
        )
        with self._lock:
            if seq < self._next or seq in self._pending or self.has_gaps:
                return
            if self._size + _cost(chunk) > MAX_BUFFERED:
                self.has_gaps = True
                return
            self._pending[seq] = chunk
            self._size += _cost(chunk)
            self._notify()

    def end(self) -> None:
        with self._lock:
            self._has_ended = True
            self._notify()

    def _notify(self) -> None:
        if not self._changed.done():
            self._changed.set_result(None)

    def take(self) -> tuple[list[Chunk], Future[None] | None]:
        """Returns the chunks that are ready, and a future for more, or None after the last."""
        with self._lock:
            chunks = []
            while self._next in self._pending:
                chunks.append(self._pending.pop(self._next))
                self._next += 1
            self._size -= sum(map(_cost, chunks))
            if self._has_ended:
                self.has_gaps = self.has_gaps or bool(self._pending)
                return chunks + [self._pending[seq] for seq in sorted(self._pending)], None
            self._changed = new_future()
            return chunks, self._changed


def _chunk_fields(record: Json) -> Json:
    return {key: record[key] for key in ("channel", "attempt", "output_encoding") if key in record}


def _cost(chunk: Chunk) -> int:
    return len(chunk.raw["data"]) + CHUNK_OVERHEAD


class Call:
    """Replies are matched by the `traceparent` header, not by id: two calls can share an id, and
    the result of a job that cannot be parsed has none.
    """

    def __init__(self, job: Json, timeout_sec: float, *, is_awaited: bool = True) -> None:
        try:
            self.record = ENCODER.encode(job).encode()
        except (TypeError, ValueError) as error:
            raise local_rejection(
                "invalid_job", f"the job cannot be written as JSON: {error}"
            ) from None
        self.id, self.tenant = job["id"], job.get("tenant")
        self.is_cancel = job.get("type") == "cancel"
        self.is_file_job = job.get("type") == "file"
        self.is_awaited = is_awaited
        # Jobs without a session are keyed by tenant, so that they keep their order too.
        self.key = str(job.get("session") or self.tenant or "default")
        token = os.urandom(24).hex()
        self.trace = f"00-{token[:32]}-{token[32:]}-00".encode()
        self.result: Future[Json] = new_future()
        self.output = OutputBuffer() if job.get("stream") else None
        self.started_at = time.monotonic()
        self.deadline = self.started_at + timeout_sec
        self.resend_at = math.inf
        self.is_delivered = False

    def schedule_resend(self) -> None:
        """Exponential backoff."""
        now = time.monotonic()
        due = now + max(FIRST_RESEND_SEC, now - self.started_at)
        self.resend_at = due if due < self.started_at + LAST_RESEND_SEC else math.inf

    def complete(self, outcome: Json | Exception) -> None:
        if isinstance(outcome, Exception):
            self.result.set_exception(outcome)
        else:
            self.result.set_result(outcome)
        if self.output:
            self.output.end()
