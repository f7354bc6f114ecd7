"""The calls in flight, and the thread that serves them.

Callers produce their own jobs. The thread does everything else that touches Kafka: it connects,
dispatches replies to their calls, resends, times out, and closes. So a caller only ever waits on a
future, which can be interrupted or awaited. Whoever removes a call from `_calls` completes it.
"""

import atexit
import contextlib
import ctypes
import functools
import json
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from confluent_kafka import KafkaError, KafkaException, Message

from ._call import Call, local_rejection, new_id
from ._kafka import Kafka, log
from ._modes import new_future
from ._records import Json
from ._settings import Settings
from .errors import BoxfleetError, Closed, NoAnswer, Unavailable

TICK_SEC = 0.1
FLUSH_SEC = 5.0


class Transport:
    _kafka: Kafka

    def __init__(self, settings: Settings) -> None:
        self.ready: Future[str] = new_future()
        """Resolves to the reply topic once no reply on it can be missed."""
        self.ended: Future[None] = new_future()
        self._settings = settings
        self._calls: dict[bytes, Call] = {}
        # Reentrant, as the garbage collector can abandon a stream at any point.
        self._lock = threading.RLock()
        self._stopping = threading.Event()
        self._stop_error: Callable[[], BoxfleetError] = lambda: Closed("the client was closed")
        self._thread = threading.Thread(target=self._run, name="boxfleet", daemon=True)
        self._thread.start()
        atexit.register(self._stop_and_wait)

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
        self.stop()

    @contextlib.contextmanager
    def sending(self, call: Call) -> Iterator[Call]:
        """Sends a job. Leaving before it is answered, for whatever reason, cancels it."""
        try:
            with self._lock:
                if self.is_stopped:
                    raise self._stop_error()
                self._calls[call.trace] = call
                self._produce(call)
            yield call
        finally:
            if not call.result.done():
                self.abandon(call)

    def abandon(self, call: Call, error: Exception | None = None) -> None:
        """Cancels the job, unless it has been answered."""
        with self._lock:
            if (
                self._complete(call, error or Closed("the call was abandoned"))
                and not call.is_cancel
            ):
                job = {"id": new_id(), "type": "cancel", "tenant": call.tenant, "target": call.id}
                job["reply_to"] = self._kafka.reply_to
                cancel = Call(job, self._settings.patience_sec, is_awaited=False)
                self._calls[cancel.trace] = cancel
                self._produce(cancel)

    def _complete(self, call: Call, outcome: Json | Exception) -> bool:
        with self._lock:
            if not self._calls.pop(call.trace, None):
                return False
        call.complete(outcome)
        return True

    def _produce(self, call: Call) -> None:
        settings = self._settings
        call.resend_at = math.inf
        try:
            if len(call.record) > self._kafka.max_record_bytes:
                raise KafkaException(KafkaError(KafkaError.MSG_SIZE_TOO_LARGE))
            self._kafka.producer.produce(
                settings.control_topic if call.is_cancel else settings.jobs_topic,
                call.record,
                call.key,
                headers=[("traceparent", call.trace)],
                on_delivery=functools.partial(self._on_delivery, call),
            )
        except BufferError:
            self._on_delivery(call, KafkaError(KafkaError._QUEUE_FULL))
        except KafkaException as error:
            self._on_delivery(call, error.args[0])

    def _on_delivery(self, call: Call, error: KafkaError | None, _: object = None) -> None:
        if error is None or call.is_delivered or not call.is_awaited:
            call.is_delivered = True
            call.schedule_resend()
        elif error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            cause = f"the job has {len(call.record)} bytes, which is more than Kafka takes"
            cure = (
                "write the text in smaller parts, as files that a command then joins"
                if call.is_file_job
                else "set BOXFLEET_BLOBS for large stdin, or pass large data as a file"
            )
            self._complete(call, local_rejection("too_large", f"{cause}: {cure}"))
        else:
            # Cancel it anyway: Kafka may have the job, with only the acknowledgement lost.
            cause = f"{error.str()}. {self._kafka.last_error}".strip()
            self.abandon(call, Unavailable(f"Kafka did not take the job: {cause}"))

    def _run(self) -> None:
        try:
            self._kafka = Kafka(self._settings, self._stopping)
        except Exception as error:
            failure = self._stop_error() if self.is_stopped else error
            self.stop()
            self.ready.set_exception(failure)
        else:
            self.ready.set_result(self._kafka.reply_to)
            self._serve_until_stopped()
        finally:
            atexit.unregister(self._stop_and_wait)
            self.ended.set_result(None)

    def _serve_until_stopped(self) -> None:
        try:
            self._serve()
        except Exception as error:
            log.exception("the connection to Kafka failed")
            self._stop_error = functools.partial(
                Unavailable, f"the connection to Kafka failed: {error}"
            )
        self.stop()
        with self._lock:
            for call in list(self._calls.values()):
                self.abandon(call, self._stop_error())
            self._calls.clear()
        with contextlib.suppress(KafkaException):
            self._kafka.close(FLUSH_SEC)

    def _serve(self) -> None:
        tick_at = 0.0
        while not self.is_stopped:
            message = self._kafka.consumer.poll(TICK_SEC)
            if message is not None:
                self._receive(message)
            if (now := time.monotonic()) > tick_at:
                tick_at = now + TICK_SEC
                self._tick(now)

    def _receive(self, message: Message) -> None:
        if error := message.error():
            self._kafka.on_error(error)
            return
        trace = dict(message.headers() or ()).get("traceparent")
        call = self._calls.get(trace) if isinstance(trace, bytes) else None
        if not call:
            return
        try:
            record = json.loads(message.value() or b"")
            if record["kind"] == "result":
                self._complete(call, record)
            elif record["kind"] == "output" and call.output:
                call.output.add(record)
        except (ValueError, TypeError, KeyError) as error:
            log.warning("a reply to the job %s cannot be read: %r", call.id, error)

    def _tick(self, now: float) -> None:
        self._kafka.producer.poll(0)
        if self._kafka.fatal_error:
            raise KafkaException(self._kafka.fatal_error)
        with self._lock:
            due = [
                call
                for call in list(self._calls.values())
                if now > min(call.deadline, call.resend_at)
            ]
        for call in due:
            waited = f"the job {call.id} has had no answer for {now - call.started_at:.0f} s"
            if now > call.deadline:
                self.abandon(call, NoAnswer(f"{waited}: see `boxfleet status`"))
            else:
                log.info("%s, so it is sent again", waited)
                self._produce(call)
        if due:
            self._kafka.read_new_partitions()
