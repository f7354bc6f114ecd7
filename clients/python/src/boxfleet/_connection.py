"""The connection that a client's objects share, and the code that runs a job on it."""

import contextlib
import functools
import os
import posixpath
import threading
import time
import weakref
from collections.abc import AsyncGenerator, Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ._blobs import Blobs
from ._call import Call, local_result, new_id
from ._modes import Handle, M, Mode
from ._ordering import Access, CallOrder, Slot
from ._records import Json
from ._transport import Transport
from .errors import Closed, JobError, OutputDropped
from .results import Result

T = TypeVar("T")
R = TypeVar("R", bound=Result)
OtherMode = TypeVar("OtherMode", bound=Mode)

CLOCK_SKEW_SEC = 60
MAX_WAIT_SEC = 365 * 86400


class Connection:
    """Creates a transport on demand: at first use, after a failure, and after a fork."""

    def __init__(
        self, make_transport: Callable[[], Transport], blobs: Blobs, patience_sec: float
    ) -> None:
        self._make_transport, self.blobs, self.patience_sec = make_transport, blobs, patience_sec
        self.implied_tenant: str | None = None
        """The tenant of jobs that name none, which depends on the jobs topic or the key."""
        self.order = CallOrder()
        self._lock = threading.Lock()
        self._transport: Transport | None = None
        self._is_closed = False
        _connections.add(self)

    def transport(self) -> Transport:
        with self._lock:
            if self._is_closed:
                raise Closed("the client is closed")
            if not self._transport or self._transport.is_stopped:
                self._transport = self._make_transport()
            return self._transport

    async def close(self, mode: Mode) -> None:
        with self._lock:
            self._is_closed = True
        self.blobs.disconnect()
        if self._transport:
            self._transport.stop()
            await mode.wait(self._transport.ended)

    def __del__(self) -> None:
        if self._transport:
            self._transport.stop()

    def reset_after_fork(self) -> None:
        """Runs in the child of a fork."""
        if self._transport:
            self._transport.disown()
        self._lock, self._transport = threading.Lock(), None
        self.order = CallOrder()
        self.blobs.disconnect()


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _after_fork() -> None:
    for connection in _connections:
        connection.reset_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def checked(kind: type[R], raw: Json) -> R:
    """Returns the result of a completed job, and raises the error of any other."""
    result = kind.from_json(raw)
    if result.status != "completed":
        raise JobError.of(result)
    if raw.get("output_dropped"):
        raise OutputDropped(result)
    return result


def rejection(result: Json, code: str, message: str) -> JobError:
    """Builds a rejection like the fleet's, for an error that only the client detects."""
    error = {"code": code, "message": message, "retryable": False}
    rejected = {**result, "status": "rejected", "ok": False, "error": error}
    return JobError.of(Result.from_json(rejected))


def as_list(items: Iterable[T], what: str) -> list[T]:
    """Rejects a string, which would be iterated character by character."""
    if isinstance(items, str | bytes):
        raise TypeError(f"{what} must be a list, not a single string")
    return list(items)


def _job_timeout_sec(job: Json) -> float:
    """The job's own time limit, or 0 if that is invalid, which the fleet will reject."""
    try:
        return max(0, float(job.get("timeout_sec") or job.get("wait_sec") or 0))
    except (TypeError, ValueError, OverflowError):
        return 0


@functools.lru_cache(maxsize=8)
def _timestamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))


@dataclass(frozen=True)
class Scope(Generic[M]):
    """A connection, and the fields that all jobs of a tenant or a session have."""

    mode: M
    connection: Connection
    common: Json

    def narrowed(self, **fields: Any) -> "Scope[M]":
        return Scope(self.mode, self.connection, {**self.common, **fields})

    def with_mode(self, mode: OtherMode) -> "Scope[OtherMode]":
        return Scope(mode, self.connection, self.common)

    def ordered(
        self, access: Access, process: str | None = None
    ) -> contextlib.AbstractContextManager[Slot]:
        """Gives a call its position among this client's tool calls in the session."""
        session = self.common.get("tenant"), self.common["session"]
        return self.connection.order.enter(session, access, process)

    async def lock_file(self, held: contextlib.ExitStack, path: object, access: Access) -> None:
        """Waits for this client's conflicting changes to a file. Later ones wait for `held`."""
        absolute = posixpath.normpath(posixpath.join("/workspace", str(path)))
        file = self.common.get("tenant"), self.common["session"], absolute
        slot = held.enter_context(self.connection.order.enter(file, access, None))
        # A cancel of the whole session cannot reach a job that has not been sent yet.
        if not await slot.wait(self.mode):
            message = "not run, as an earlier change to the file was cancelled"
            raise JobError.of(Result.from_json(local_result("cancelled", "cancelled", message)))

    async def calling(self, fields: Json) -> contextlib.AbstractContextManager[Call]:
        """Waits until the transport is ready, and returns its `sending` context for the job."""
        transport = self.connection.transport()
        await self.mode.wait(transport.ready)
        timeout = min(self.connection.patience_sec + _job_timeout_sec(fields), MAX_WAIT_SEC)
        # The job must not start long after its caller has timed out, even if the cancel is lost.
        expires_at = _timestamp(int(time.time() + timeout + CLOCK_SKEW_SEC))
        job: dict[str, Any] = {"id": new_id(), "expires_at": expires_at}
        for given in (self.common, fields, {"reply_to": transport.reply_to}):
            job.update((name, value) for name, value in given.items() if value is not None)
        if job.get("parallel") is False:
            del job["parallel"]  # so that it is the same job as one that an earlier client sent
        return transport.sending(Call(job, timeout))

    async def run(self, kind: type[R], type: str, /, **fields: Any) -> R:
        with await self.calling({"type": type, **fields}) as call:
            return checked(kind, await self.mode.wait(call.result))

    async def pages(self, type: str, /, **fields: Any) -> AsyncGenerator[Json, None]:
        """Runs a job again for as long as its result has a `next_cursor`."""
        cursor = None
        while True:
            page = (await self.run(Result, type, cursor=cursor, **fields)).raw
            yield page
            if not (cursor := page.get("next_cursor")):
                return

    async def tenant(self) -> str:
        """The tenant's name, which only the fleet knows if the jobs name none."""
        if named := self.common.get("tenant"):
            return str(named)
        if not self.connection.implied_tenant:
            transport, bare = self.connection.transport(), Scope(self.mode, self.connection, {})
            await self.mode.wait(transport.ready)
            self.connection.implied_tenant = (
                transport.tenant or (await bare.run(Result, "skill", op="list", limit=1)).tenant
            )
        return self.connection.implied_tenant


class Scoped(Handle[M]):
    def __init__(self, scope: Scope[M]) -> None:
        super().__init__(scope.mode)
        self._scope = scope
