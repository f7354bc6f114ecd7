"""The clients: they send jobs at a steady rate, sometimes twice, and note every answer."""

import heapq
import json
import threading
import time
from pathlib import Path

from confluent_kafka import Producer

from chaos.history import History, Job
from harness.client import FAST
from harness.util import b64

COMMAND = (Path(__file__).parent / "job.sh").read_text()
MOST_UNANSWERED = 3000
TWICE = 0.02


class Load:
    def __init__(self, fleet, sessions, random):
        self.fleet, self.random = fleet, random
        self.history = History({f"s{n}": [] for n in range(sessions)})
        self.producer = Producer(
            FAST | {"bootstrap.servers": fleet.brokers, "enable.idempotence": True, "log_level": 0}
        )
        self.lock = threading.RLock()
        self.by_id, self.repeats, self.recent = {}, [], []
        self.answered = self.sent_twice = 0
        self.heard_at = time.monotonic()
        self.is_over = False
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()
        for session in self.history.jobs:
            self.send(session, "activate")

    def partition_of(self, session):
        return int(session[1:]) % self.fleet.config["partitions"]

    def _produce(self, session, text):
        self.producer.produce(self.fleet.topic("jobs"), text, session, self.partition_of(session))
        self.producer.poll(0)

    def send(self, session, kind, pause=0):
        with self.lock:
            job = Job(session, len(self.history.jobs[session]), kind, time.monotonic())
            variables = {"session": session, "number": job.number, "code": job.exit_code}
            fields = {
                "exec": {
                    "command": COMMAND,
                    "env": variables | {"pause": pause},
                    "timeout_sec": 600,
                },
                "activate": {"skill": "kept"},
                "put": {"turn": "t", "files": [{"name": "file", "base64": b64(job.id)}]},
                "collect": {"turn": "t"},
                "hibernate": {},
            }[kind]
            if kind not in ("exec", "activate"):
                fields |= {"type": "session" if kind == "hibernate" else "attachment", "op": kind}
            text = json.dumps({"id": job.id, "session": session, "type": kind} | fields)
            self.history.jobs[session].append(job)
            self.by_id[job.id] = job
            self._produce(session, text)
            self.recent = [*self.recent[-99:], (session, text)]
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

    def _send_some(self):
        # A few sessions get most of the jobs, so that the others fall idle and hibernate.
        session = f"s{int(len(self.history.jobs) * self.random.random() ** 3)}"
        chance = self.random.random()
        if chance < 0.01:
            for kind in ("put", "exec", "collect"):
                self.send(session, kind)
        elif chance < 0.013:
            self.send(session, "hibernate")
        else:
            self.send(session, "exec", 0.1 if chance < 0.02 else 0)

    def run(self, rate, goes_on):
        due = time.monotonic()
        while (is_sending := goes_on(len(self.by_id))) or self.repeats:
            now = time.monotonic()
            with self.lock:
                while self.repeats and self.repeats[0][0] <= now:
                    self._produce(*heapq.heappop(self.repeats)[1:])
                    self.sent_twice += 1
                before = len(self.by_id)
                if is_sending and before - self.answered < MOST_UNANSWERED:
                    self._send_some()
            due = max(due, now - 1) + max(len(self.by_id) - before, 1) / rate
            time.sleep(max(due - now, 0))
        assert self.producer.flush(120) == 0, "Kafka did not take every job"

    def _read(self):
        consumer = self.fleet.client.reader.consumer
        while not self.is_over:
            message = consumer.poll(0.1)
            if message is None or message.error():
                continue
            answer = json.loads(message.value())
            job = self.by_id.get(answer["id"])
            if job and job.answer:
                job.later.append((answer["status"], answer.get("exit_code")))
            elif job:
                job.answered_at = self.heard_at = time.monotonic()
                job.answer = answer
                self.answered += 1

    def await_answers(self, patience):
        """Until all have come, or none has for `patience` seconds."""
        self.heard_at = time.monotonic()
        while self.answered < len(self.by_id) and time.monotonic() < self.heard_at + patience:
            time.sleep(0.05)

    def close(self):
        self.is_over = True
        self.reader.join()
