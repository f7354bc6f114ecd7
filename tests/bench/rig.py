"""What a suite measures with: fleets, a stopwatch, and a process's use of the machine."""

import contextlib
import ctypes
import json
import os
import time
from pathlib import Path

from harness.client import expect_ok
from harness.fleet import Fleet
from harness.util import PATIENCE, unique

TRUE = {"type": "exec", "command": "true"}
CHECKPOINT = {"type": "session", "op": "checkpoint"}
HIBERNATE = {"type": "session", "op": "hibernate"}
CLOSE = {"type": "session", "op": "close"}


class Rig(contextlib.ExitStack):
    """One suite's directory, and what is to be stopped when the suite ends."""

    def __init__(self, brokers, folder, short, other_build=None, parent=None):
        super().__init__()
        self.brokers, self.folder, self.short = brokers, folder, short
        self.other_build, self.parent, self.made = other_build, parent, {}

    def shared(self, kind):
        """The run's one `kind(rig)`, which lasts from suite to suite."""
        if kind not in self.parent.made:
            self.parent.made[kind] = kind(self.parent)
        return self.parent.made[kind]

    def size(self, full, short):
        return short if self.short else full

    def closing(self, thing):
        return self.enter_context(contextlib.closing(thing))

    def room(self):
        folder = self.folder / unique()
        folder.mkdir()
        return folder

    def fleet(self, kind=Fleet, **options):
        """With the product's defaults, where the tests' fleets have others."""
        defaults = {"partitions": 12, "kafka": {}, "log_level": "error"}
        return self.closing(kind(self.brokers, self.room(), **defaults | options))


def timed(action, *args, **options):
    """The time in ms, and the result."""
    began = time.perf_counter()
    result = action(*args, **options)
    return (time.perf_counter() - began) * 1000, result


def timed_from_rest(action, *args, **options):
    """Starts with nothing left for the disk to write, so that no contender pays for another."""
    os.sync()
    return timed(action, *args, **options)


def exchange(client, job, topic=None, patience=PATIENCE):
    """The ms from publishing a job to having the next record, and that record."""
    job = {"id": unique()} | job
    record = json.dumps(job)
    began = time.perf_counter()
    client.producer.produce(topic or client.jobs_topic, record, job["session"])
    message = client.reader.consumer.poll(patience)
    took = (time.perf_counter() - began) * 1000
    client.producer.poll(0)
    assert message, f"no answer to {record}"
    answer = json.loads(message.value())
    assert answer["id"] == job["id"]
    return took, answer


def trip(client, session, fields=TRUE, **expected):
    """The ms of a job that must succeed, and have the `expected` fields in its result."""
    took, result = exchange(client, {"session": session} | fields)
    assert expected.items() <= expect_ok(result).items(), result
    return took


def trips(client, count, session="warm", fields=TRUE):
    return [trip(client, session, fields) for _ in range(count)]


def cpu_seconds(*pids):
    """Of the processes and all threads that they have had, but not of their children."""

    def clock(pid):
        found = ctypes.c_int()
        assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(found)) == 0
        return found.value

    return sum(time.clock_gettime(clock(pid)) for pid in pids)


def memory_kib(pid, *kinds):
    """The sum of those lines of smaps_rollup."""
    lines = (line.split() for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(words[1]) for words in lines if words[0].rstrip(":") in kinds)
