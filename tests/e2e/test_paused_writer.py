"""A worker that is paused while it writes to a folder store counts as dead, also when it wakes."""

import contextlib
import fcntl
import json
import os
import signal
import subprocess

from harness.client import expect_ok
from harness.skills import contents
from harness.stores import Folder, record_key, record_of
from harness.util import PATIENCE, wait_for

RENAMES = "?rename,?renameat,renameat2"


@contextlib.contextmanager
def paused_before_replacing(fleet, worker, key, send_job):
    """Stops the worker at the last step of a compare-and-swap, after it has compared."""
    trace = fleet.folder / "trace"
    argv = ["strace", "-f", "-p", str(worker.pid), "-o", trace, "-P", fleet.blobs / key]
    argv += ["-e", f"trace={RENAMES}", "-e", f"inject={RENAMES}:delay_enter={PATIENCE}s"]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as strace:
        try:
            assert any("attached" in line for line in strace.stderr)
            job = send_job()
            wait_for(lambda: key in trace.read_text(), "the rename to begin")
            worker.signal(signal.SIGSTOP)
            yield job
        finally:
            strace.kill()
            strace.wait()
            worker.signal(signal.SIGCONT)
    wait_for(lambda: "has evicted this worker" in worker.log(), "the worker to wake")
    worker.stop()


def test_a_paused_writer_of_a_record(new_fleet):
    fleet = new_fleet(workers=2, lease_sec=2)
    session, store = fleet.session(), Folder(fleet.blobs)
    session.sh("echo one > file")

    def hibernate():
        return fleet.client.send(session.job("session", op="hibernate"))

    paused = fleet.worker_of(session)
    with paused_before_replacing(fleet, paused, record_key(session), hibernate) as job:
        assert expect_ok(fleet.client.result(job))["worker"] != paused.name
        session.sh("echo three > file")
        expect_ok(session.op("hibernate"))
        record = record_of(store, session)
    assert record_of(store, session) == record
    assert session.sh("cat file") == "three\n"


def test_a_paused_writer_of_the_catalog(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=2)
    session = fleet.session()
    expect_ok(session.register(contents("first")))

    def register():
        return fleet.client.send(session.job("register", source=contents("second")))

    with paused_before_replacing(fleet, fleet.workers[0], "default/catalog.json", register) as job:
        fleet.add("worker", "w2")
        expect_ok(fleet.client.result(job))
        expect_ok(session.register(contents("third")))
    catalog = json.loads((fleet.blobs / "default/catalog.json").read_text())
    assert sorted(catalog["skills"]) == ["first", "second", "third"]


def test_a_lock_on_state_dir_keeps_no_worker_from_starting(new_fleet):
    fleet = new_fleet(schedulers=0, workers=1)
    with contextlib.ExitStack() as stack:
        state_dir = os.open(fleet.config["state_dir"], os.O_RDONLY)
        stack.callback(os.close, state_dir)
        fcntl.flock(state_dir, fcntl.LOCK_EX)
        fleet.start("worker", "w2")
        wait_for(lambda: fleet.redis.exists("bf:worker:w2"), "the second worker to join", 30)
