"""A producer for jobs, and a consumer that starts at the end of the reply topic."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient

from ._call import MAX_RECORD_BYTES
from ._kafka_login import Login
from ._log import log
from ._reply_topic import create_reply_topic
from ._settings import KafkaSettings
from .errors import ConfigError, Unavailable

T = TypeVar("T")

REQUEST_TIMEOUT_SEC = 2.0
LOG_INTERVAL_SEC = 10.0
RELIST_SEC = 10.0
REOPEN_SEC = 2.0
CREDENTIALS = ("sasl.username", "sasl.password")
BUILTIN_MAX_RECORD_BYTES = 1_000_000
# The first follows each broker's own error. The second is about a group that is never joined.
IGNORED_ERRORS = (KafkaError._ALL_BROKERS_DOWN, KafkaError.GROUP_AUTHORIZATION_FAILED)


class Kafka:
    """Only `producer.produce` may be called from a thread other than its creator."""

    def __init__(self, settings: KafkaSettings, stopping: threading.Event) -> None:
        self._settings, self._stopping = settings, stopping
        self._deadline = time.monotonic() + settings.kafka_timeout_sec
        self._logged_at = self._listed_at = -math.inf
        self._partitions: set[int] = set()
        self.last_error = ""
        self.fatal_error: KafkaError | None = None

        self._login = Login(settings)
        self._reopen_at = math.inf

        self.producer = self._new_producer()
        with contextlib.ExitStack() as handles:
            handles.callback(self.producer.close)
            self._start_consumer(handles)
            handles.pop_all()

    def _new_producer(self) -> Producer:
        return self._make(
            Producer,
            {
                "enable.idempotence": True,
                "partitioner": "murmur2_random",  # the same as Java clients and boxfleet's commands
                "linger.ms": 0,
                "message.max.bytes": MAX_RECORD_BYTES,
                "message.timeout.ms": math.ceil(self._settings.kafka_timeout_sec * 1000),
                "topic.metadata.propagation.max.ms": 3000,
            },
        )

    def _new_consumer(self) -> Consumer:
        return self._make(
            Consumer,
            {
                "group.id": self.reply_to,  # required, but never joined
                "enable.auto.commit": False,
                "auto.offset.reset": "earliest",
                "fetch.wait.max.ms": 5 if self.is_builtin else 500,
                "fetch.error.backoff.ms": 100,
                "fetch.queue.backoff.ms": 10,
            },
        )

    def _start_consumer(self, handles: contextlib.ExitStack) -> None:
        settings = self._settings
        jobs = self._retry(lambda: self._describe(self.producer, settings.jobs_topic))
        partitions = jobs.topics[settings.jobs_topic].partitions.values()
        self._replicas = min((len(each.replicas) for each in partitions), default=1)
        # The broker of `boxfleet dev` creates no topics, and always waits for fetch.wait.max.ms.
        self.is_builtin = (jobs.cluster_id or "").startswith("mockCluster")
        self.reply_to = settings.results_topic if self.is_builtin else settings.reply_to
        self.max_record_bytes = BUILTIN_MAX_RECORD_BYTES if self.is_builtin else math.inf
        self.consumer = self._new_consumer()
        handles.callback(self.consumer.close)
        ends = self._retry(self._find_ends)
        self.next_offsets = {end.partition: end.offset for end in ends}
        """By partition. Whoever polls the consumer keeps it current."""
        self.consumer.assign(ends)

    def renew_login(self, now: float) -> Producer | None:
        """Applies changed files. Anything but a password takes new clients.

        Then it replaces the consumer, and returns the next producer for `replace_producer`.
        """
        changed = self._login.reload(now)
        if changed.difference(CREDENTIALS):
            self._reopen_at = now
        if changed.intersection(CREDENTIALS):
            user, password = (self._login.properties().get(name, "") for name in CREDENTIALS)
            self.producer.set_sasl_credentials(user, password)
            self.consumer.set_sasl_credentials(user, password)
        if now < self._reopen_at:
            return None
        try:
            with contextlib.ExitStack() as handles:
                producer = self._new_producer()
                handles.callback(producer.close)
                consumer = self._new_consumer()
                handles.pop_all()
        except (ConfigError, Unavailable) as error:
            self._reopen_at = now + REOPEN_SEC
            self._warn(f"the last login stays in use: {error}")
            return None
        self._reopen_at = math.inf
        consumer.assign([TopicPartition(self.reply_to, *at) for at in self.next_offsets.items()])
        self.consumer, old = consumer, self.consumer
        old.close()
        return producer

    def replace_producer(self, producer: Producer) -> Producer:
        """Returns the old one, to be closed. Its unconfirmed records fail as purged."""
        self.producer, old = producer, self.producer
        old.purge(blocking=False)
        return old

    def _make(self, kind: Callable[[dict[str, Any]], T], properties: dict[str, Any]) -> T:
        common = {
            "bootstrap.servers": self._settings.brokers,
            "client.id": "boxfleet-python",
            "socket.nagle.disable": True,
            "socket.keepalive.enable": True,
            "socket.timeout.ms": 20_000,  # records wait this long for a leader that has hung
            "reconnect.backoff.max.ms": 1000,
            "allow.auto.create.topics": False,
            "log_level": 2,  # errors come through error_cb, rate-limited
            "error_cb": self.on_error,
        }
        try:
            return kind({**common, **properties, **self._login.properties()})
        except KafkaException as error:
            if error.args[0].code() == KafkaError.SASL_AUTHENTICATION_FAILED:
                raise Unavailable(
                    "the identity provider gives no token for Kafka: check sasl.oauthbearer.* "
                    "and https.ca.location"
                ) from None
            raise ConfigError(f"a Kafka property is wrong: {error.args[0].str()}") from None

    def on_error(self, error: KafkaError) -> None:
        if error.fatal():
            self.fatal_error = error
        if error.code() in IGNORED_ERRORS:
            return
        self.last_error = "; ".join(filter(None, [error.str(), self._login.problem()]))
        self._warn(self.last_error)

    def _warn(self, message: str) -> None:
        if time.monotonic() - self._logged_at > LOG_INTERVAL_SEC:
            self._logged_at = time.monotonic()
            log.warning("Kafka: %s", message)

    def _retry(self, attempt: Callable[[], T]) -> T:
        """Retries until the deadline: brokers may be starting, and list new topics with a delay."""
        while True:
            try:
                return attempt()
            except KafkaException as error:
                self.producer.poll(0)
                cause = self.last_error or error.args[0].str()
                failure = Unavailable(f"Kafka at {self._settings.brokers} does not answer: {cause}")
            except Unavailable as error:
                failure = error
            if time.monotonic() > self._deadline or self._stopping.wait(0.1):
                raise failure

    def _describe(self, handle: Producer | Consumer, topic: str) -> Any:
        metadata = handle.list_topics(topic, REQUEST_TIMEOUT_SEC)
        if error := metadata.topics[topic].error:
            is_missing = error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART
            hint = ": check its name, or start or restart a scheduler" if is_missing else ""
            raise Unavailable(f"the topic {topic} cannot be used ({error.str()}){hint}")
        return metadata

    def _list_partitions(self) -> set[int]:
        return set(self._describe(self.consumer, self.reply_to).topics[self.reply_to].partitions)

    def _find_ends(self) -> list[TopicPartition]:
        """Resolves the end offsets now: a consumer does so lazily, and could miss a reply."""
        try:
            self._partitions = self._list_partitions()
        except Unavailable:
            if self.reply_to != self._settings.results_topic:
                self._create_reply_topic()
            raise
        queries = [TopicPartition(self.reply_to, number, OFFSET_END) for number in self._partitions]
        # The built-in broker of librdkafka 2.0 garbles its answer about several partitions.
        batches = [[one] for one in queries] if self.is_builtin else [queries]
        ends = [
            end
            for batch in batches
            for end in self.consumer.offsets_for_times(batch, REQUEST_TIMEOUT_SEC)
        ]
        for end in ends:
            if end.error:
                raise KafkaException(end.error)
        return ends

    def _create_reply_topic(self) -> None:
        try:
            with self._make(AdminClient, {}) as admin:
                create_reply_topic(admin, self.reply_to, self._replicas, REQUEST_TIMEOUT_SEC)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise Unavailable(
                    f"the reply topic {self.reply_to} cannot be made: {error.args[0].str()}"
                ) from None

    def read_new_partitions(self) -> None:
        """Starts to consume any partitions that were added to the reply topic."""
        if time.monotonic() - self._listed_at < RELIST_SEC:
            return
        self._listed_at = time.monotonic()
        try:
            added = self._list_partitions() - self._partitions
        except (KafkaException, Unavailable):
            return
        self._partitions |= added
        self.next_offsets |= dict.fromkeys(added, OFFSET_BEGINNING)
        if added:
            starts = [TopicPartition(self.reply_to, number, OFFSET_BEGINNING) for number in added]
            self.consumer.incremental_assign(starts)

    def close(self, flush_sec: float) -> None:
        with contextlib.closing(self.producer), contextlib.closing(self.consumer):
            self.producer.flush(flush_sec)
            self.producer.purge()
