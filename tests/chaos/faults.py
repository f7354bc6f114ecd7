"""The faults. Each strikes while a command runs, and returns once its cause has gone.

Two may overlap, unless one is the loss of Redis's data: that is survived through what the workers
and schedulers know, so it comes only to a fleet that is otherwise whole.
"""

import contextlib
import os
import signal
import threading
import time
from collections import Counter

import redis

from harness.channel import cut_connections
from harness.util import wait_for

# These are never ended, so that their memory and descriptors can be followed through a whole run.
SPARED = ("w3", "s2")

ON_PROCESSES = ["kill_worker", "pause_worker", "drain_worker", "kill_sandbox", "cut_channels"]
ON_PROCESSES += ["kill_scheduler", "pause_scheduler", "drain_scheduler", "cut_redis", "cut_kafka"]
ALONE = ["restart_redis", "empty_redis", "flush_redis", "fail_over", "fill_redis", "restart_kafka"]


class Faults:
    def __init__(self, fleet, kafka, load, marks):
        self.fleet, self.kafka, self.load, self.marks = fleet, kafka, load, marks
        self.lease = fleet.config["lease_sec"]
        self.daemons = {daemon.name: daemon for daemon in fleet.daemons}
        self.locks = {name: threading.Lock() for name in self.daemons}
        self.done = Counter()

    def ask(self, question):
        """Redis may be away for a moment."""
        with contextlib.suppress(redis.RedisError):
            return question(self.fleet.server.client)
        return None

    def record(self, session):
        return self.ask(lambda client: client.hgetall(f"bf:session:default:{session}")) or {}

    def start_command(self, random, suits=lambda session: True):
        """Starts a slow command in a session that suits, if one does. Returns the session."""
        sessions = [session for session in self.load.history.jobs if suits(session)]
        if not sessions:
            return None
        job = self.load.send(random.choice(sessions), "exec", pause=1.5)
        path, deadline = self.marks / job.session, time.monotonic() + 3
        while time.monotonic() < deadline:
            if path.exists() and f"begin {job.number} " in path.read_text()[-200:]:
                break
            time.sleep(0.01)
        time.sleep(0.2)
        return job.session

    @contextlib.contextmanager
    def victim(self, random, role, may_end):
        """A daemon that no other fault has, with a command of its own running."""
        names = [n for n in self.daemons if n[0] == role[0] and not (may_end and n in SPARED)]
        name = random.choice(names)
        with self.locks[name]:
            partitions = self.ask(lambda client: client.hget(f"bf:scheduler:{name}", "partitions"))

            def is_its_own(session):
                if role == "worker":
                    return self.record(session).get("worker") == name
                return str(self.load.partition_of(session)) in (partitions or "").split(",")

            self.start_command(random, is_its_own)
            yield self.daemons[name]
            if self.daemons[name].process.poll() is not None and may_end:
                time.sleep(random.uniform(0, 1.5 * self.lease))
                self.daemons[name] = self.fleet.start(role, name)
                wait_for(lambda: self.is_member(self.daemons[name]), f"{name} to join")

    def is_member(self, daemon):
        assert daemon.process.poll() is None, daemon.log()[-3000:]
        key = f"bf:{'worker' if daemon.name[0] == 'w' else 'scheduler'}:{daemon.name}"
        record = self.ask(lambda client: client.hgetall(key)) or {}
        return record.get("pid") == str(daemon.pid) and record.get("partitions") != ""

    def pause(self, daemon, random):
        daemon.signal(signal.SIGSTOP)
        time.sleep(self.lease * random.choice([0.5, 2, 2.5]))
        daemon.signal(signal.SIGCONT)

    def kill_worker(self, random):
        with self.victim(random, "worker", may_end=True) as daemon:
            daemon.kill()

    def drain_worker(self, random):
        with self.victim(random, "worker", may_end=True) as daemon:
            daemon.stop()

    def pause_worker(self, random):
        with self.victim(random, "worker", may_end=False) as daemon:
            self.pause(daemon, random)

    def kill_scheduler(self, random):
        with self.victim(random, "scheduler", may_end=True) as daemon:
            daemon.kill()

    def drain_scheduler(self, random):
        with self.victim(random, "scheduler", may_end=True) as daemon:
            daemon.stop()

    def pause_scheduler(self, random):
        with self.victim(random, "scheduler", may_end=False) as daemon:
            self.pause(daemon, random)

    def kill_sandbox(self, random):
        for _ in range(20):
            session = self.start_command(random)
            if guest := self.fleet.site.guest_pid(
                self.fleet, self.record(session).get("sandbox", "-")
            ):
                self.load.history.kills.setdefault(session, []).append(time.monotonic())
                with contextlib.suppress(ProcessLookupError):
                    os.kill(guest, signal.SIGKILL)
                return
        raise AssertionError("no session has a sandbox")

    def cut(self, random, role, is_chosen):
        with self.victim(random, role, may_end=False) as daemon:
            wait_for(lambda: cut_connections(daemon.pid, is_chosen), "a connection to cut")

    def cut_channels(self, random):
        self.cut(random, "worker", lambda peer: str(peer).endswith("/channel"))

    def cut_kafka(self, random):
        port = int(self.fleet.brokers.rpartition(":")[2])
        self.cut(random, "scheduler", lambda peer: peer[1:2] == (port,))

    def cut_redis(self, random):
        self.start_command(random)
        self.fleet.server.client.client_kill_filter(_type="normal", skipme=True)

    def await_whole_fleet(self):
        def is_whole(client):
            epoch, now = client.hget("bf:meta", "epoch"), client.time()[0] * 1000
            workers = client.zrangebyscore("bf:workers", now + 1000, "+inf")
            return (
                all(map(self.is_member, self.daemons.values()))
                and [client.hget(f"bf:worker:{name}", "epoch") for name in workers] == [epoch] * 3
                and client.hget("bf:meta", "recovery") != "on"
                and not client.exists("bf:bereft")
            )

        wait_for(lambda: self.ask(is_whole), "the fleet to be whole")
        time.sleep(self.lease / 2)  # for each scheduler to take a census of it

    def lose_data(self, random, lose):
        self.await_whole_fleet()
        self.start_command(random)
        epoch = self.fleet.server.client.hget("bf:meta", "epoch")
        lose()
        self.load.send_recent_again()

        def has_recovered(client):
            meta = client.hgetall("bf:meta")
            return meta.get("epoch") != epoch and meta.get("recovery") == "done"

        wait_for(lambda: self.ask(has_recovered), "the recovery")

    def restart_redis(self, random):
        self.lose_data(random, lambda: self.fleet.server.restart_primary(keeps_data=True))

    def empty_redis(self, random):
        self.lose_data(random, lambda: self.fleet.server.restart_primary(keeps_data=False))

    def flush_redis(self, random):
        self.lose_data(random, lambda: self.fleet.server.client.flushall())

    def fail_over(self, random):
        server = self.fleet.server
        self.lose_data(
            random, random.choice([server.kill_primary, server.pause_primary, server.fail_over])
        )

    def fill_redis(self, random):
        self.start_command(random)
        self.fleet.server.client.config_set("maxmemory", 1)
        time.sleep(random.uniform(0.5, 1.5 * self.lease))
        self.fleet.server.client.config_set("maxmemory", 0)

    def restart_kafka(self, random):
        self.start_command(random)
        self.kafka.stop()
        self.kafka.start()

    def strike(self, names, randoms):
        """Runs these faults at once."""
        failures = []

        def run(name, random):
            try:
                getattr(self, name)(random)
                self.done[name] += 1
            except Exception as failure:
                failures.append(failure)

        threads = [
            threading.Thread(target=run, args=pair) for pair in zip(names, randoms, strict=True)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if failures:
            raise failures[0]


def schedule(random, kinds):
    """Yields the names of each step's faults, for ever. Every kind comes once in a round."""
    while True:
        paired = random.sample(
            [k for k in kinds if k in ON_PROCESSES], sum(k in ON_PROCESSES for k in kinds)
        )
        steps = [paired[at : at + 2] for at in range(0, len(paired), 2)]
        steps += [[kind] for kind in kinds if kind in ALONE]
        yield from random.sample(steps, len(steps))
