"""The faults of daemons, sandboxes and Redis, and what all faults share.

Each strikes while ordered and parallel commands run, and returns once its cause has gone.
"""

import contextlib
import json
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

MAX_BYSTANDER_WAIT_SEC = 15
MAX_REPORT_DELAY_SEC = 20
SLOW_TICKS = 30
SLOW_PARALLEL_JOBS = 3


def holds_within(seconds, condition):
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return bool(value)


class Faults:
    """`kafka` is the run's own single broker, and `cluster` its three. Either may be None."""

    def __init__(self, fleet, kafka, cluster, load, marks, patience):
        self.cluster = cluster
        self.fleet, self.kafka, self.load, self.marks = fleet, kafka, load, marks
        self.lease = fleet.config["lease_sec"]
        self.daemons = {daemon.name: daemon for daemon in fleet.daemons}
        self.locks = {name: threading.Lock() for name in self.daemons}
        self.patience = patience
        self.done, self.lost_replies = Counter(), Counter()
        self.lost_reaches = set()  # of nodes that never come back
        self.violations = []  # those that a fault sees for itself, and no history shows

    def ask(self, question):
        """Redis may be away for a moment."""
        with contextlib.suppress(redis.RedisError):
            return question(self.fleet.server.client)
        return None

    def record(self, session):
        return self.ask(lambda client: client.hgetall(f"bf:session:default:{session}")) or {}

    def partitions_of(self, scheduler):
        listed = self.ask(lambda client: client.hget(f"bf:scheduler:{scheduler}", "partitions"))
        return [int(number) for number in (listed or "").split(",") if number]

    def expect_problem(self, words):
        def is_shown():
            status = json.loads(self.fleet.cli("status", "--json").stdout or "{}")
            if any(words in problem["message"] for problem in status.get("problems", ())):
                return True
            time.sleep(0.3)
            return False

        if not holds_within(MAX_REPORT_DELAY_SEC, is_shown):
            self.violations.append(f'unreported: status has no problem with "{words}"')

    def start_command(self, random, suits=lambda session: True):
        """Starts slow commands in a session that suits, if one does. Returns the session."""
        sessions = [session for session in self.load.sessions if suits(session)]
        if not sessions:
            return None
        job = self.load.send(random.choice(sessions), "exec", is_streamed=True, ticks=SLOW_TICKS)
        for _ in range(SLOW_PARALLEL_JOBS):
            self.load.send_parallel(job.session, SLOW_TICKS)
        path, deadline = self.marks / job.session, time.monotonic() + 3
        while time.monotonic() < deadline:
            if path.exists() and f"begin {job.number} " in path.read_text()[-2000:]:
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
            partitions = self.partitions_of(name)

            def is_its_own(session):
                if role == "worker":
                    return self.record(session).get("worker") == name
                return self.load.partition_of(session) in partitions

            self.start_command(random, is_its_own)
            yield self.daemons[name]
            if self.daemons[name].process.poll() is not None and may_end:
                time.sleep(random.uniform(0, 1.5 * self.lease))
                self.start_daemon(role, name)

    def start_daemon(self, role, name, *flags, wrapper=()):
        self.daemons[name] = self.fleet.start(role, name, *flags, wrapper=wrapper)
        wait_for(lambda: self.is_member(self.daemons[name]), f"{name} to join")

    @contextlib.contextmanager
    def extra_daemon(self, role, name, *flags, wrapper=()):
        """Only for a fault that comes alone."""
        try:
            self.start_daemon(role, name, *flags, wrapper=wrapper)
            yield
        finally:
            self.daemons.pop(name).stop()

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

    def guest_of(self, session):
        return self.fleet.site.guest_pid(self.fleet, self.record(session).get("sandbox", "-"))

    def kill_guest(self, session, guest):
        self.load.history.kills.setdefault(session, []).append(time.monotonic())
        with contextlib.suppress(ProcessLookupError):
            os.kill(guest, signal.SIGKILL)

    def kill_sandbox(self, random):
        for _ in range(20):
            session = self.start_command(random)
            if guest := self.guest_of(session):
                self.kill_guest(session, guest)
                return
        raise AssertionError("no session has a sandbox")

    def kill_worker_and_sandbox(self, random):
        """As when a host fails, after the first chunk of a command that may be run again."""
        with self.victim(random, "worker", may_end=True) as daemon:
            for _ in range(20):
                own = [s for s in self.load.sessions if self.record(s).get("worker") == daemon.name]
                session = random.choice(own or self.load.sessions)
                for may_retry in (False, True):
                    self.load.send_parallel(session, SLOW_TICKS, may_retry=may_retry)
                job = self.load.send(session, "retry", is_streamed=True, ticks=SLOW_TICKS)
                holds_within(self.patience, lambda job=job: job.chunks or job.answer)
                if self.record(session).get("worker") == daemon.name and (
                    guest := self.guest_of(session)
                ):
                    daemon.kill()
                    self.kill_guest(session, guest)
                    return
            raise AssertionError(f"{daemon.name} has no sandbox")

    def cut(self, random, role, is_chosen):
        with self.victim(random, role, may_end=False) as daemon:
            wait_for(lambda: cut_connections(daemon.pid, is_chosen), "a connection to cut")

    def cut_channels(self, random):
        self.cut(random, "worker", lambda peer: str(peer).endswith("/channel"))

    def cut_kafka(self, random):
        ports = [(int(address.rpartition(":")[2]),) for address in self.fleet.brokers.split(",")]
        self.cut(random, "scheduler", lambda peer: peer[1:2] in ports)

    def cut_redis(self, random):
        self.start_command(random)
        self.fleet.server.client.client_kill_filter(_type="normal", skipme=True)

    def await_whole_fleet(self):
        def is_whole(client):
            epoch, now = client.hget("bf:meta", "epoch"), client.time()[0] * 1000
            workers = client.zrangebyscore("bf:workers", now + 1000, "+inf")
            return (
                all(map(self.is_member, self.daemons.values()))
                and set(workers) == {name for name in self.daemons if name[0] == "w"}
                and all(client.hget(f"bf:worker:{name}", "epoch") == epoch for name in workers)
                and client.hget("bf:meta", "recovery") != "on"
                and not client.exists("bf:orphan-reaches")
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
