"""Jobs through a gateway.

Each job in flight has a connection and a thread. The transport's own thread decides when they
start: the others post events to it, and only it uses `_queue` and `_requests`.
"""

import contextlib
import functools
import json
import queue
import threading
import time
from collections.abc import Callable

from ._call import Call, local_result
from ._http import Abort, Backoff, Pool, TransientError
from ._http_job import JobRequest
from ._log import log
from ._send_queue import SendQueue
from ._settings import GatewaySettings
from ._threads import ThreadPool
from ._transport import Transport
from .errors import ConfigError, JobError, Unavailable


class HttpTransport(Transport):
    _PEER = "the gateway"

    def __init__(self, settings: GatewaySettings) -> None:
        self._settings, self._pool = settings, Pool(settings)
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._queue = SendQueue(settings.max_connections)
        self._requests: dict[Call, JobRequest] = {}
        self._threads = ThreadPool("boxfleet-request")
        self._connecting = Abort()
        self._closed = threading.Event()
        super().__init__()

    def stop(self) -> None:
        super().stop()
        self._connecting.set()

    def _connect(self) -> None:
        url, backoff = self._settings.url, Backoff(self._stopping.wait)
        give_up_at = time.monotonic() + self._settings.timeout_sec
        while not self.tenant:
            try:
                with self._pool.request("GET", "/v1/key", abort=self._connecting) as response:
                    self.tenant = str(json.loads(response.read())["tenant"])
            except TransientError as error:
                if not backoff.wait(error, give_up_at):
                    raise Unavailable(f"the gateway at {url} does not answer: {error}") from None
            except (JobError, ValueError, TypeError, KeyError) as error:
                raise ConfigError(f"{url} is not a boxfleet gateway's URL: {error}") from None

    def _post(self, handle: Callable[[Call], None], call: Call) -> None:
        self._events.put(functools.partial(handle, call))

    def _send(self, call: Call) -> None:
        self._post(self._on_added, call)

    def _cancel(self, call: Call) -> None:
        self._post(self._on_abandoned, call)

    def _poll(self, timeout_sec: float) -> None:
        with contextlib.suppress(queue.Empty):
            self._events.get(timeout=timeout_sec)()
        for call in self._queue.take():
            self._start(call)

    def _tick(self, now: float) -> None:
        """Each request keeps its own time."""

    def _close(self, flush_sec: float) -> None:
        give_up_at = time.monotonic() + flush_sec
        while self._requests and (left_sec := give_up_at - time.monotonic()) > 0:
            self._poll(left_sec)
        self._closed.set()
        self._threads.close()
        self._pool.close()

    def _on_added(self, call: Call) -> None:
        if call.cancels_all:
            message = "not run, as the session was cancelled before it was sent"
            for earlier in self._queue.unsent(call.key):
                if not earlier.is_cancel:
                    result = local_result("cancelled", "cancelled", message)
                    self._complete(earlier, {**result, "id": earlier.id, "tenant": self.tenant})
                    self._queue.release(earlier)
        self._queue.add(call)

    def _on_abandoned(self, call: Call) -> None:
        self._queue.release(call)
        if request := self._requests.get(call):
            request.abort.set()

    def _on_undelivered(self, call: Call) -> None:
        """Those that have waited behind it for as long do not each take that long again."""
        started_before = time.monotonic() - self._settings.timeout_sec
        for later in self._queue.unsent(call.key):
            if later.started_at < started_before:
                cause = f"the gateway at {self._settings.url} did not take the job before it"
                self._complete(later, Unavailable(f"the job was not sent, as {cause}"))

    def _on_ended(self, call: Call) -> None:
        self._requests.pop(call, None)
        self._queue.finish(call)

    def _start(self, call: Call) -> None:
        if not call.result.done():
            self._requests[call] = request = JobRequest(call, self._pool, self._settings)
            try:
                return self._threads.run(functools.partial(self._serve_request, request))
            except RuntimeError as error:
                cure = "lower max_connections"
                self._complete(call, Unavailable(f"the job was not sent ({error}): {cure}"))
        self._on_ended(call)

    def _serve_request(self, request: JobRequest) -> None:
        """On a thread of the pool. It also sends the cancel, so that closing needs no new one."""
        call = request.call
        try:
            self._complete(call, request.run(lambda: self._post(self._queue.release, call)))
        except (JobError, ConfigError) as refusal:
            # An earlier attempt may have been accepted.
            self._complete(call, refusal)
            if call.is_delivered:
                request.cancel(self._closed.wait)
        except Exception as error:
            if not isinstance(error, Unavailable):
                log.exception("the request of the job %s failed", call.id)
            elif not call.is_delivered and not call.result.done():
                self._post(self._on_undelivered, call)
            self.abandon(call, error)
            request.cancel(self._closed.wait)
        finally:
            self._post(self._on_ended, call)
