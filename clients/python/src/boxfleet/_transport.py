"""The calls in flight, and the thread that serves them: what the ways to a fleet have in common.

The thread connects, times calls out, and closes. So a caller only ever waits on a future, which can
be interrupted or awaited. Whoever removes a call from `_calls` completes it.
"""

import abc
import atexit
import contextlib
import ctypes
import functools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from ._call import Call
from ._log import log
from ._modes import new_future
from ._records import Json
from .errors import BoxfleetError, Closed, NoAnswer, Unavailable

TICK_SEC = 0.1
FLUSH_SEC = 5.0


class Transport(abc.ABC):
    """`__init__` starts the thread, so a subclass calls it last."""

    _PEER: str

    reply_to: str | None = None
    """What its jobs must have in that field."""
    tenant: str | None = None
    """The tenant of the jobs that name none, if connecting reveals it."""

    def __init__(self) -> None:
        self.ready: Future[None] = new_future()
        """Resolves once jobs can be sent, and `reply_to` and `tenant` are set."""
        self.ended: Future[None] = new_future()
        self._calls: dict[bytes, Call] = {}
        # Reentrant, as the garbage collector can abandon a stream at any point.
        self._lock = threading.RLock()
        self._stopping = threading.Event()
        self._stop_error: Callable[[], BoxfleetError] = lambda: Closed("the client was closed")
        self._thread = threading.Thread(target=self._run, name="boxfleet", daemon=True)
        self._thread.start()
        atexit.register(self._stop_and_wait)

    @abc.abstractmethod
    def _send(self, call: Call) -> None:
        """On any thread, with the lock, so it must not block. A key's calls keep their order."""

    @abc.abstractmethod
    def _cancel(self, call: Call) -> None:
        """Likewise. Cancels the job of a call that has been completed without its result."""

    @abc.abstractmethod
    def _connect(self) -> None:
        """On the transport's thread, as are the next three. It ends early once that is stopped."""

    @abc.abstractmethod
    def _poll(self, timeout_sec: float) -> None:
        """Handles the next event, if one comes in time."""

    @abc.abstractmethod
    def _tick(self, now: float) -> None:
        """Runs every TICK_SEC."""

    @abc.abstractmethod
    def _close(self, flush_sec: float) -> None:
        """Gives the cancels that long to be delivered, and releases everything."""

    @property
    def is_stopped(self) -> bool:
        return self._stopping.is_set()

    def stop(self) -> None:
        """Tells the thread to cancel the calls in flight and exit."""
        self._stopping.set()

    def _stop_and_wait(self) -> None:
        self.stop()
        self._thread.join()

    def disown(self) -> None:
        """Leaks this object after a fork: using or freeing librdkafka's handles would hang."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        atexit.unregister(self._stop_and_wait)
        self._calls, self._lock, self._stopping = {}, threading.RLock(), threading.Event()
        self._stopping.set()

    @contextlib.contextmanager
    def sending(self, call: Call) -> Iterator[Call]:
        """Sends a job. Leaving before it is answered, for whatever reason, cancels it."""
        try:
            with self._lock:
                if self.is_stopped:
                    raise self._stop_error()
                self._calls[call.trace] = call
                self._send(call)
            yield call
        finally:
            if not call.result.done():
                self.abandon(call)

    def abandon(self, call: Call, error: Exception | None = None) -> None:
        """Cancels the job, unless it has been answered."""
        with self._lock:
            if self._complete(call, error or Closed("the call was abandoned")):
                self._cancel(call)

    def _complete(self, call: Call, outcome: Json | Exception) -> bool:
        with self._lock:
            if not self._calls.pop(call.trace, None):
                return False
        call.complete(outcome)
        return True

    def _open_calls(self) -> list[Call]:
        with self._lock:
            return list(self._calls.values())

    def _run(self) -> None:
        try:
            self._connect()
        except Exception as error:
            failure = self._stop_error() if self.is_stopped else error
            self.stop()
            self.ready.set_exception(failure)
        else:
            self.ready.set_result(None)
            self._serve_until_stopped()
        finally:
            atexit.unregister(self._stop_and_wait)
            self.ended.set_result(None)

    def _serve_until_stopped(self) -> None:
        try:
            self._serve()
        except Exception as error:
            log.exception("the connection to %s failed", self._PEER)
            self._stop_error = functools.partial(
                Unavailable, f"the connection to {self._PEER} failed: {error}"
            )
        self.stop()
        with self._lock:
            for call in self._open_calls():
                self.abandon(call, self._stop_error())
            self._calls.clear()
        self._close(FLUSH_SEC)

    def _serve(self) -> None:
        tick_at = 0.0
        while not self.is_stopped:
            self._poll(TICK_SEC)
            if (now := time.monotonic()) > tick_at:
                tick_at = now + TICK_SEC
                self._tick(now)
                self._time_out(now)

    def _time_out(self, now: float) -> None:
        for call in self._open_calls():
            if now > call.deadline:
                self.abandon(call, NoAnswer(f"{call.describe_wait(now)}: see `boxfleet status`"))
