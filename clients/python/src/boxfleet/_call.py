"""A job in flight."""

import json
import math
import os
import threading
import time
from concurrent.futures import Future
from typing import Any

from ._log import log
from ._modes import new_future
from ._records import Json
from .errors import JobError
from .results import Chunk, Result

MAX_RECORD_BYTES = (8 << 20) + 2048
FIRST_RESEND_SEC = 15.0
# The fleet remembers a job for an hour. A later resend would run it twice.
LAST_RESEND_SEC = 1800.0
# The fleet streams at most 64 MiB, which base64 makes a third larger.
MAX_BUFFERED = 96 << 20
CHUNK_OVERHEAD = 400

ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=os.fspath)


def local_result(status: str, code: str, message: str) -> Json:
    """The result of a job that ends before it reaches the fleet."""
    error = {"code": code, "message": message, "retryable": False}
    return {"status": status, "ok": False, "error": error}


def local_rejection(code: str, message: str) -> JobError:
    """The error of a job that is rejected before it reaches the fleet."""
    return JobError.of(Result.from_json(local_result("rejected", code, message)))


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
    """Over Kafka, replies are matched by the `traceparent` header, not by id: two calls can share
    an id, and the result of a job that cannot be parsed has none.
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
        self.cancels_all = self.is_cancel and bool(job.get("all"))
        # The jobs of one process keep their order, even after a parallel start.
        self.is_unordered = job.get("parallel") is True and job.get("type") != "process"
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

    def make_cancel(self, timeout_sec: float, **fields: Any) -> "Call":
        job = {"id": new_id(), "type": "cancel", "tenant": self.tenant, "target": self.id, **fields}
        job = {name: value for name, value in job.items() if value is not None}
        return Call(job, timeout_sec, is_awaited=False)

    def describe_wait(self, now: float) -> str:
        return f"the job {self.id} has had no answer for {now - self.started_at:.0f} s"

    def too_large_for(self, peer: str, cure: str = "pass large data as a file") -> JobError:
        cause = f"the job has {len(self.record)} bytes, which is more than {peer} takes"
        if self.is_file_job:
            cure = "write the text in smaller parts, as files that a command then joins"
        return local_rejection("too_large", f"{cause}: {cure}")

    def receive(self, reply: bytes) -> Json | None:
        """Returns the record if it is the result. Output goes to the buffer."""
        try:
            record: Json = json.loads(reply)
            if record["kind"] == "result":
                return record
            if record["kind"] == "output" and self.output:
                self.output.add(record)
        except (ValueError, TypeError, KeyError) as error:
            log.warning("a reply to the job %s cannot be read: %r", self.id, error)
        return None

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
