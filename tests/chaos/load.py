"""The clients: they send jobs at a steady rate, sometimes twice, and note every answer."""

import contextlib
import heapq
import itertools
import json
import threading
import time
from collections import deque

from confluent_kafka import Producer

from chaos.branches import Brancher
from chaos.history import FILE_KINDS, JOBS_PER_SHARED_FILE, SHARED_KINDS, Chunk, History, Job
from chaos.jobs import encode
from harness.client import FAST

MAX_UNANSWERED = 3000
BRANCHERS = 2
TWICE = 0.02
CANCELLED_TICKS = 40

# What the checker reads of an answer. The rest is dropped, to bound a long run's memory.
KEPT_FIELDS = ("status", "error", "exit_code", "stdout", "stderr", "sandbox_state", "worker")
KEPT_FIELDS += ("files", "content", "size", "running", "truncated", "processes_lost", "attempt")
KEPT_FIELDS += ("output_dropped", "stream_truncated", "replayed", "saved", "snapshot")


class Load:
    def __init__(self, fleet, sessions, random):
        self.fleet, self.random = fleet, random
        self.history = History()
        self.producer = self._new_producer()
        self.lock = threading.RLock()
        self.by_id, self.repeats, self.recent = {}, [], deque(maxlen=100)
        self.unanswered = {}  # the session and text of each job, in the order of sending
        self.closed_processes = deque()  # the answered `eof` jobs whose output is still to be read
        self.to_cancel = deque()  # the jobs whose cancel is still to be sent
        self.steady = self.sent_twice = 0  # `steady` counts the jobs that no fault has sent
        self.heard_at = time.monotonic()
        self.is_over = False
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()
        self.sessions = [self.open_session("s") for _ in range(sessions)]
        self.branchers = [Brancher(self, random.random()) for _ in range(BRANCHERS)]

    @property
    def answered(self):
        return len(self.by_id) - len(self.unanswered)

    def unanswered_bytes(self):
        return sum(len(text) for _, text in self.unanswered.copy().values())

    def partition_of(self, session):
        return int(session[1:]) % self.fleet.config["partitions"]

    def name_session(self, letter, partition=None):
        with self.lock:
            session = next(
                name
                for name in (f"{letter}{n}" for n in itertools.count())
                if name not in self.history.jobs and partition in (None, self.partition_of(name))
            )
            self.history.jobs[session] = []
            return session

    def open_session(self, letter, partition=None, **options):
        """Returns the name of a new session, whose first jobs have the `options` of `send`."""
        with self.lock:
            session = self.name_session(letter, partition)
            for kind in ("register", "activate"):
                self.send(session, kind, **options)
            return session

    def _new_producer(self):
        settings = {"bootstrap.servers": self.fleet.brokers, "enable.idempotence": True}
        return Producer(FAST | settings | {"log_level": 0})

    def produce(self, session, text):
        with self.lock:
            topic = self.fleet.topic("jobs")
            self.producer.produce(topic, text, session, self.partition_of(session))
            self.producer.poll(0)

    def flush(self):
        assert self.producer.flush(120) == 0, "Kafka did not take every job"

    def send(self, session, kind, is_streamed=False, is_padded=False, **attributes):
        with self.lock:
            job = Job(
                session, len(self.history.jobs[session]), kind, time.monotonic(), **attributes
            )
            job.chunks = [] if is_streamed else None
            job.process = job.number if kind == "start" else job.process
            text = encode(job, is_padded)
            self.history.jobs[session].append(job)
            self.unanswered[job.id] = session, text
            self.by_id[job.id] = job
            self.produce(session, text)
            self.recent.append((session, text))
            if self.random.random() < TWICE:
                heapq.heappush(
                    self.repeats, (job.sent_at + 3 * self.random.random(), session, text)
                )
            return job

    def send_recent_again(self):
        """As a client does that has restarted, and does not know which results it had."""
        with self.lock:
            for session, text in self.recent:
                heapq.heappush(self.repeats, (0, session, text))

    def send_again(self, session):
        for job in self.history.jobs[session]:
            self.produce(session, encode(job))
            self.sent_twice += 1

    @contextlib.contextmanager
    def restarting(self):
        """No other thread sends meanwhile. Then each unanswered job is sent again, in order.

        An idempotent producer fails for good once Kafka has lost records that it acknowledged.
        """
        with self.lock:
            self.flush()
            yield
            self.producer = self._new_producer()
            for session, text in self.unanswered.copy().values():
                self.produce(session, text)
                self.sent_twice += 1

    def send_parallel(self, session, ticks, **options):
        """A command that may or may not stream, and allow a retry."""
        chosen = {name: self.random.random() < 0.4 for name in ("is_streamed", "may_retry")}
        return self.send(session, "parallel", is_parallel=True, ticks=ticks, **chosen | options)

    def _send_overlapping(self, session):
        """As a model does that calls several tools at once."""
        self.send(session, "exec", ticks=2)
        for _ in range(self.random.randint(1, 4)):
            self.send_parallel(session, self.random.randrange(5))
        for kind in self.random.choices(SHARED_KINDS, [2, 1], k=3):
            self.send(session, kind, is_parallel=True)
        if self.random.random() < 0.3:
            self.send_parallel(session, CANCELLED_TICKS, is_streamed=True, is_to_cancel=True)

    def _send_process(self, session, then=()):
        process = self.send(session, "start", is_parallel=self.random.random() < 0.4).number
        for kind in ("input", "input", "eof"):
            self.send(session, kind, process=process)
        for kind in then:
            self.send(session, kind)

    def _send_some(self):
        # A few sessions get most of the jobs, so that the others fall idle and hibernate.
        session = self.sessions[int(len(self.sessions) * self.random.random() ** 3)]
        chance = self.random.random()
        if chance < 0.01:
            for kind in ("put", "exec", "collect"):
                self.send(session, kind)
        elif chance < 0.012:
            self.send(session, "hibernate")
        elif chance < 0.014:
            self._send_process(session, then=("append", "hibernate"))
        elif chance < 0.035:
            self._send_process(session)
        elif chance < 0.3:
            self.send(session, self.random.choices(FILE_KINDS, [1, 4, 4, 3])[0])
        elif chance < 0.35:
            self.send(session, "exec", is_streamed=True, ticks=int(chance < 0.32))
        elif chance < 0.39:
            self._send_overlapping(session)
        elif chance < 0.41:
            self.send_parallel(session, 0)
        elif chance < 0.43:
            self.send(session, "journal")
        else:
            self.send(session, "exec")

    def run(self, rate, goes_on):
        due = time.monotonic()
        while (is_sending := goes_on(self.steady)) or self.repeats:
            with self.lock:
                now = time.monotonic()
                while self.repeats and self.repeats[0][0] <= now:
                    self.produce(*heapq.heappop(self.repeats)[1:])
                    self.sent_twice += 1
                before = len(self.by_id)
                while is_sending and self.closed_processes:
                    eof = self.closed_processes.popleft()
                    self.send(eof.session, "output", process=eof.process)
                while is_sending and self.to_cancel:
                    target = self.to_cancel.popleft()
                    self.send(target.session, "cancel", target=target.number)
                if is_sending and len(self.unanswered) < MAX_UNANSWERED:
                    self._send_some()
                sent = len(self.by_id) - before
            self.steady += sent
            due = max(due, now - 1) + max(sent, 1) / rate
            time.sleep(max(due - now, 0))
        for brancher in self.branchers:
            brancher.stop()
        self.flush()

    def send_reads(self, session):
        """Of every file that the session's jobs have added their numbers to."""
        for target in range(0, len(self.history.jobs[session]), JOBS_PER_SHARED_FILE):
            self.send(session, "journal", target=target)
            self.send(session, "shared_read", target=target, is_parallel=True)
        return self.send(session, "read")

    def send_last_jobs(self):
        """They show the checker how each session's workspace and processes were left."""
        for session in self.sessions:
            self.send_reads(session)
            self.send(session, "hibernate")
        self.flush()

    def _note(self, job, record):
        if record["kind"] == "output":
            if not job.answer:
                attempt = record.get("attempt", 1)
                job.chunks.append(Chunk(record["seq"], record["channel"], record["data"], attempt))
                # Redis alone remembers a job that was cancelled in its queue, and may lose that.
                if job.is_to_cancel and len(job.chunks) == 1:
                    self.to_cancel.append(job)
        elif job.answer:
            job.later.append((record["status"], record.get("exit_code")))
        else:
            job.answered_at = self.heard_at = time.monotonic()
            job.answer = {key: record[key] for key in KEPT_FIELDS if key in record}
            del self.unanswered[job.id]
            if job.kind == "eof":
                self.closed_processes.append(job)

    def _read(self):
        consumer = self.fleet.client.reader.consumer
        while not self.is_over:
            message = consumer.poll(0.1)
            if message is None or message.error():
                continue
            record = json.loads(message.value())
            if job := self.by_id.get(record["id"]):
                self._note(job, record)

    def await_answers(self, patience):
        """Until all have come, or none has for `patience` seconds. Returns whether all have."""
        self.heard_at = time.monotonic()
        while self.unanswered and time.monotonic() < self.heard_at + patience:
            time.sleep(0.05)
        return not self.unanswered

    def close(self):
        self.is_over = True
        self.reader.join()
