"""Keeps sessions busy, and then checks that each job ran once, in order, in the one sandbox."""

import concurrent.futures
import time

from deploy.release import SLOW
from harness.client import Session, expect_ok
from harness.util import wait_for

MOST_SEC = 900
SLEEPER = 86400


class Load:
    """Uses a separate client, since it runs in a thread."""

    def __init__(self, client):
        self.client, self.wanted, self.rounds = client, 0, 0
        self.jobs = {}  # the ids of each session's
        self.deadline = time.monotonic() + MOST_SEC
        self.running = concurrent.futures.ThreadPoolExecutor(1).submit(self._run)

    def _run(self):
        while time.monotonic() < self.deadline:
            while len(self.jobs) < self.wanted:
                session = Session(self.client)
                self.jobs[session] = [session.start(f"sleep {SLEEPER} >/dev/null 2>&1 &")]
            for session, ids in self.jobs.items():
                for _ in range(2):
                    ids.append(session.start(f"echo {len(ids)} >> marks; sleep 0.1"))
            for ids in self.jobs.values():
                self.client.result(ids[-1], patience=SLOW)
            self.rounds += 1
            time.sleep(0.01)

    def add_sessions(self, count):
        self.wanted += count
        self.await_round()

    def await_round(self):
        """Waits until every session has finished jobs that were sent after this call."""
        goal = self.rounds + 2
        wait_for(lambda: self.rounds >= goal or self.running.done(), "a round of jobs", SLOW)
        assert not self.running.done(), self.running.result()

    def close(self):
        self.deadline = 0
        self.running.result()

    def check(self):
        """Returns how many jobs there were."""
        self.close()
        for session, ids in self.jobs.items():
            states = [expect_ok(self.client.result(each))["sandbox_state"] for each in ids]
            assert states == ["created"] + ["reused"] * (len(ids) - 1)
            assert session.sh("cat marks").split() == [str(n) for n in range(1, len(ids))]
            assert session.sleepers(SLEEPER) == 1
        return sum(map(len, self.jobs.values()))
