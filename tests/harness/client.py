import json
import time
from collections import defaultdict

from confluent_kafka import Consumer, Producer, TopicPartition

from harness.schemas import check_result
from harness.util import PATIENCE, unique

FAST = {"socket.nagle.disable": True, "log_level": 2}
FAST |= {"socket.timeout.ms": 20_000, "topic.metadata.refresh.interval.ms": 10_000}


class Reader:
    """Reads a topic from its start."""

    def __init__(self, brokers, topic):
        self.consumer = Consumer(
            FAST
            | {"bootstrap.servers": brokers, "group.id": unique(), "enable.auto.commit": False}
            | {"fetch.wait.max.ms": 250, "auto.offset.reset": "earliest"}
        )
        partitions = self.consumer.list_topics(topic, PATIENCE).topics[topic].partitions
        self.consumer.assign([TopicPartition(topic, number, 0) for number in partitions])

    def next(self, patience=PATIENCE):
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            message = self.consumer.poll(0.2)
            if message is not None and not message.error():
                return message
        raise AssertionError("gave up waiting for a record")

    def close(self):
        self.consumer.close()


class Client:
    """Sends jobs, and holds every record that comes back against the schema."""

    def __init__(self, brokers, jobs_topic, results_topic):
        self.jobs_topic = jobs_topic
        self.producer = Producer(
            FAST
            | {"bootstrap.servers": brokers, "linger.ms": 0, "enable.idempotence": True}
            | {"message.max.bytes": 20 << 20}
        )
        self.reader = Reader(brokers, results_topic)
        self.results = defaultdict(list)  # by id; those without one under None
        self.outputs = defaultdict(list)
        self.order = []  # the ids of results as they came
        self.messages = {}

    def send_raw(self, value, key=None, topic=None, **options):
        """Returns the record's position, in the form of a result's `source`."""
        reports = []
        self.producer.produce(
            topic or self.jobs_topic,
            value,
            key,
            on_delivery=lambda *r: reports.append(r),
            **options,
        )
        self.producer.flush(PATIENCE)
        error, sent = reports[0]
        assert error is None, error
        return {"topic": sent.topic(), "partition": sent.partition(), "offset": sent.offset()}

    def send(self, job, **options):
        """Returns the job's id, which is made up if it has none."""
        job = {"id": unique("j")} | job
        self.send_raw(json.dumps(job), str(job.get("session")), **options)
        return str(job["id"])

    def send_many(self, jobs):
        jobs = [{"id": unique("j")} | job for job in jobs]
        for job in jobs:
            self.producer.produce(self.jobs_topic, json.dumps(job), str(job.get("session")))
        assert self.producer.flush(PATIENCE) == 0
        return [job["id"] for job in jobs]

    def read_until(self, condition, patience=PATIENCE):
        while not (value := condition()):
            message = self.reader.next(patience)
            record = json.loads(message.value().decode())
            check_result(record)
            if record["kind"] == "output":
                self.outputs[record["id"]].append(record)
            else:
                self.results[record["id"]].append(record)
                self.order.append(record["id"])
                self.messages[record["id"]] = message
        return value

    def result(self, job_id, nth=0, patience=PATIENCE):
        return self.read_until(lambda: self.results[job_id][nth:], patience)[0]

    def result_at(self, source):
        """The result of a record that is answered with `"id": null`."""
        return self.read_until(lambda: [r for r in self.results[None] if r["source"] == source])[0]

    def run(self, job, patience=PATIENCE, **options):
        return self.result(self.send(job, **options), patience=patience)

    def streamed(self, job_id, channel="stdout"):
        """The chunks so far, each once and in order."""
        chunks = {record["seq"]: record for record in self.outputs[job_id]}
        assert sorted(chunks) == list(range(len(chunks)))
        return [chunks[n]["data"] for n in sorted(chunks) if chunks[n]["channel"] == channel]

    def close(self):
        self.reader.close()


def expect_ok(result):
    assert result["ok"], json.dumps(result, indent=1)[:3000]
    return result


def expect_error(result, status, code, *words):
    assert (result["status"], result.get("error", {}).get("code")) == (status, code), result
    for word in words:
        assert word in result["error"]["message"]
    return result


class Session:
    """Short forms for the jobs of one session. Each waits for its result."""

    def __init__(self, client, name=None, **common):
        self.client, self.name = client, name or unique("s")
        self.common = {"session": self.name} | common

    def job(self, type, **fields):
        # The default of 30 s would be a deadline for every test that holds a command.
        patient = {"timeout_sec": 4 * PATIENCE} if type in ("exec", "code") else {}
        return self.common | {"type": type} | patient | fields

    def run(self, type, **fields):
        return self.client.run(self.job(type, **fields))

    def start(self, command, **fields):
        return self.client.send(self.job("exec", command=command, **fields))

    def exec(self, command, **fields):
        return self.run("exec", command=command, **fields)

    def sh(self, command, **fields):
        """The output of a command that must succeed."""
        return expect_ok(self.exec(command, **fields))["stdout"]

    def code(self, code, **fields):
        return self.run("code", code=code, **fields)

    def start_code(self, code, **fields):
        return self.client.send(self.job("code", code=code, **fields))

    def value(self, code, **fields):
        """The text of the last expression of a cell that must succeed."""
        result = expect_ok(self.code(code, **fields))
        return result["outputs"][result["value_index"]]["text/plain"]

    def sleepers(self, seconds):
        """How many `sleep SECONDS` run in the sandbox."""
        listing = self.sh(r"cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' ' '; true")
        return listing.count(f"sleep {seconds} ")

    def register(self, source, **fields):
        return self.run("register", source=source, **fields)

    def activate(self, skill, **fields):
        return self.run("activate", skill=skill, **fields)

    def put(self, turn, files=(), **fields):
        return self.run("attachment", op="put", turn=turn, files=list(files), **fields)

    def op(self, op, **fields):
        return self.run("session", op=op, **fields)

    def snapshot(self, op, **fields):
        return self.run("snapshot", op=op, **fields)

    def collect(self, turn, **fields):
        return self.run("attachment", op="collect", turn=turn, **fields)

    def file(self, op, path=None, **fields):
        return self.run("file", op=op, path=path, **fields)

    def process(self, op, name=None, **fields):
        return self.run("process", op=op, name=name, **fields)

    def spawn(self, name, command=None, **fields):
        """Starts a named process, and returns a Tail of it."""
        expect_ok(self.process("start", name, command=command, **fields))
        return self.tail(name)

    def tail(self, name):
        return Tail(self, name)


class Tail:
    """Talks to a named process, and gathers its standard output."""

    def __init__(self, session, name):
        self.session, self.name, self.text, self.last = session, name, "", {}

    def write(self, data, **fields):
        return expect_ok(self.session.process("write", self.name, data=data, **fields))

    def read_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline and not self.is_over(), (self.text, self.last)
            cursor = self.last.get("cursor")
            self.last = expect_ok(
                self.session.process("read", self.name, cursor=cursor, wait_sec=5)
            )
            self.text += self.last["stdout"]

    def is_over(self):
        return self.last.get("running") is False and not self.last["truncated"]

    def expect(self, text):
        self.read_until(lambda: text in self.text)

    def finish(self):
        self.read_until(self.is_over)
        return self.last
