"""Collections that race with saves, forks, undo and deletes, on each kind of store."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from harness.client import Session, expect_error, expect_ok
from harness.stores import keys_below
from harness.util import clean_env, unique, wait_for

SETTINGS = {
    "gc_interval_sec": 0.2,
    "gc_grace_sec": 1,
    "profiles": {"default": {"history_sec": 2}},
}
SUMS = "find . -type f | sort | xargs -r sha256sum"
CHANGE = "mkdir -p {0}; head -c 20000 /dev/urandom > {0}/file; " + SUMS
NAMES = ("a", "b")


class User:
    """Takes random steps with a session, and with the snapshots that any user has made."""

    def __init__(self, client, tenant, contents, seed):
        self.session, self.random = Session(client, tenant=tenant), Random(seed)
        self.contents = contents  # by snapshot id; shared
        self.restores = 0

    def change(self):
        result = expect_ok(self.session.exec(CHANGE.format(self.random.randrange(4))))
        assert result["saved"] and not result.get("warnings"), result
        self.contents[result["snapshot"]] = result["stdout"]

    def name(self):
        self.change()
        name = self.random.choice(NAMES)
        expect_ok(self.session.run("snapshot", op="save", name=name, replace=True))

    def run_unless_gone(self, op, snapshot):
        result = self.session.run("snapshot", op=op, snapshot=snapshot)
        if not result["ok"]:
            expect_error(result, "rejected", "not_found", "snapshot")
        return result["ok"]

    def delete(self):
        self.run_unless_gone("delete", self.random.choice(NAMES))

    def restore(self):
        """Without a sandbox, so that every file is read from the store."""
        source = self.random.choice([*NAMES, *list(self.contents)[-6:]])
        expect_ok(self.session.op(self.random.choice(["close", "hibernate"])))
        if self.run_unless_gone("restore", source):
            result = expect_ok(self.session.exec(SUMS))
            expected = self.contents.copy().values() if source in NAMES else [self.contents[source]]
            assert result["stdout"] in expected and not result.get("warnings"), result
            self.restores += 1

    def purge(self):
        self.change()
        expect_ok(self.session.run("snapshot", op="purge"))

    def run(self, steps):
        self.change()
        acts = [self.change, self.name, self.delete, self.restore, self.purge]
        for act in self.random.choices(acts, [3, 2, 1, 5, 1], k=steps):
            act()


@contextlib.contextmanager
def collecting(fleet, tenant):
    """Runs the command again and again, with small batches if the build has them."""
    is_over = threading.Event()
    env = clean_env(**fleet.env, BOXFLEET_FAULT_OFF="gc_large_batches")

    def repeat():
        while not is_over.is_set():
            done = fleet.cli("gc", "--tenant", tenant, env=env)
            assert done.returncode == 0 or "other collectors keep" in done.stderr, done.stderr

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            is_over.set()
        running.result()


@pytest.mark.parametrize("steps", [15, pytest.param(200, marks=pytest.mark.exhaustive)])
def test_nothing_that_is_needed_goes_and_in_the_end_all_else_does(stored_fleet, steps):
    fleet, tenant, contents = stored_fleet, unique("t"), {}
    users = [User(fleet.new_client(), tenant, contents, seed) for seed in range(3)]

    def logs():
        return "".join(worker.log() for worker in fleet.workers)

    def step_until_collected():
        users[0].run(1)
        return "from the blob store" in logs()

    with collecting(fleet, tenant), ThreadPoolExecutor(len(users)) as pool:
        list(pool.map(lambda user: user.run(steps), users))
    wait_for(step_until_collected, "a worker to collect")  # the command may have got everything
    assert sum(user.restores for user in users) > 0
    verified = fleet.cli("snapshot", "verify", "--tenant", tenant)
    assert verified.returncode == 0, verified.stdout + verified.stderr
    assert "from a backup" not in logs()

    for user in users:
        expect_ok(user.session.op("close"))
    for name in NAMES:
        users[0].run_unless_gone("delete", name)

    def is_empty():
        return not any(keys_below(fleet.store, f"{tenant}/{d}/") for d in ("logs", "pins"))

    wait_for(is_empty, "the workers to collect the rest")
