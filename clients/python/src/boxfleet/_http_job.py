"""One job's requests to a gateway, which block their thread."""

import contextlib
import http.client
import time
from collections.abc import Callable

from ._call import LAST_RESEND_SEC, Call
from ._http import Abort, Backoff, Pool, TransientError
from ._log import log
from ._records import Json
from ._settings import GatewaySettings
from .errors import BoxfleetError, TooLarge, Unavailable

# The head of an event stream says that Kafka has the job. `stream=0` leaves the job as it is.
RUN_PATH = "/v1/jobs?stream=0"
RUN_HEADERS = {"Content-Type": "application/json", "Accept": "text/event-stream"}
MAX_SILENCE_SEC = 45.0  # a gateway writes to a stream every 15 s
MAX_LINE_BYTES = 128 << 20


class JobRequest:
    def __init__(self, call: Call, pool: Pool, settings: GatewaySettings) -> None:
        self.call, self.abort = call, Abort()
        self._pool, self._settings = pool, settings
        self._heard_at = 0.0  # by the wall clock, which also runs while the machine is suspended

    def run(self, on_delivered: Callable[[], None]) -> Json:
        """Sends the job, with the same id each time, until it has a result. Raises if aborted."""
        call, backoff = self.call, Backoff(self.abort.event.wait)
        deliver_by = time.monotonic() + self._settings.timeout_sec
        self._heard_at = time.time()
        while True:
            try:
                return self._attempt(on_delivered)
            except TooLarge:
                raise call.too_large_for("the gateway") from None
            except TransientError as error:
                give_up_at = call.deadline if call.is_delivered else deliver_by
                if (
                    not backoff.wait(error, give_up_at)
                    or time.time() > self._heard_at + LAST_RESEND_SEC
                ):
                    what = "has not given the result of" if call.is_delivered else "did not take"
                    message = f"the gateway at {self._settings.url} {what} the job: {error}"
                    raise Unavailable(message) from None
                log.info("the job %s is sent again: %s", call.id, error)

    def _attempt(self, on_delivered: Callable[[], None]) -> Json:
        with self._pool.request(
            "POST",
            RUN_PATH,
            self.call.record,
            RUN_HEADERS,
            abort=self.abort,
            read_timeout_sec=MAX_SILENCE_SEC,
        ) as response:
            if not response.getheader("Content-Type", "").startswith("text/event-stream"):
                raise TransientError("the reply is not an event stream")
            self.call.is_delivered = True
            on_delivered()
            result = self._read_result(response)
            with contextlib.suppress(OSError, http.client.HTTPException):
                response.read(1024)  # to its end, so that the connection can be reused
                return result
            self.abort.set()  # this one cannot
            return result

    def _read_result(self, response: http.client.HTTPResponse) -> Json:
        while (line := response.readline(MAX_LINE_BYTES)).endswith(b"\n"):
            self._heard_at = time.time()
            if line.startswith(b"data:") and (result := self.call.receive(line[5:])):
                return result
        raise ConnectionError("the reply ended before the result")

    def cancel(self, sleep: Callable[[float], bool]) -> None:
        """Returns once Kafka has a cancel of the job, or `sleep` returns True."""
        if self.call.is_cancel or not self.abort.has_sent:
            return
        cancel, backoff = self.call.make_cancel(self._settings.patience_sec), Backoff(sleep)
        headers = {"Content-Type": "application/json"}
        while True:
            try:
                with self._pool.request("POST", "/v1/jobs?wait=0", cancel.record, headers) as reply:
                    reply.read()
                return
            except (TransientError, BoxfleetError) as error:
                if not (isinstance(error, TransientError) and backoff.wait(error, cancel.deadline)):
                    log.warning("the job %s could not be cancelled: %s", self.call.id, error)
                    return
