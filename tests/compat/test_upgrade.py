"""The upgrade from a release's own build: drain its daemons, then start today's."""

import os
import re
import shutil
import signal
import subprocess

import pytest

import harness.fleet
from harness.client import expect_error, expect_ok
from harness.monitoring import LISTEN, await_readiness
from harness.util import HOLD, PATIENCE, ROOT, SKILL, is_running, public_folder, wait_for

pytestmark = [pytest.mark.exhaustive, pytest.mark.timeout(1800)]  # the first builds the release


@pytest.fixture(scope="module")
def old_program(release):
    with public_folder() as tree:
        release.extract(tree)
        launcher = f"-DCMAKE_C_COMPILER_LAUNCHER={shutil.which('ccache') or ''}"
        for step in (["-S", ".", "-B", "build", "-G", "Ninja", launcher], ["--build", "build"]):
            env = os.environ | {"CCACHE_BASEDIR": str(tree)}
            subprocess.run(["cmake", *step], cwd=tree, env=env, check=True)
        yield tree / "build/boxfleet"


@pytest.fixture
def old(old_program, monkeypatch):
    """Calls a function of the harness with the release's program in place of today's."""

    def call(function, *args, **options):
        with monkeypatch.context() as patch:
            patch.setattr(harness.fleet, "BOXFLEET", old_program)
            return function(*args, **options)

    return call


def stop_together(daemons):
    for daemon in daemons:
        daemon.signal(signal.SIGTERM)
    for daemon in daemons:
        assert daemon.process.wait(PATIENCE) == 0


def send(session, type, **fields):
    return session.client.send(session.job(type, **fields))


def await_old_state(fleet, job, state):
    wait_for(lambda: fleet.redis.hget(f"bf:job:default:{job}", "state") == state, f"{job} {state}")


def test_it_loses_nothing_and_repeats_nothing(new_fleet, old):
    fleet = old(new_fleet, schedulers=2, drain_sec=PATIENCE)
    idle, busy = fleet.session(), fleet.session()
    expect_ok(idle.register(SKILL))
    expect_ok(idle.activate("kept"))
    first = idle.job("exec", id="first", command="echo first >> runs")
    expect_ok(fleet.client.run(first))
    running = busy.start(f"echo running >> runs; {HOLD}; echo done")
    workspace = fleet.await_file(busy, "begun").parent
    in_redis = [
        busy.start("echo queued >> runs"),
        send(busy, "session", op="hibernate"),
        send(busy, "process", op="start", name="cat", command="cat"),
        send(busy, "process", op="write", name="cat", data="queued\n"),
        send(busy, "process", op="read", name="cat", wait_sec=20),
        send(busy, "file", op="write", path="runs", content="file\n", mode="append"),
    ]
    await_old_state(fleet, in_redis[-1], "queued")

    for worker in fleet.workers:
        worker.signal(signal.SIGTERM)
    owner = f"bf:worker:{fleet.worker_of(busy).name}"
    wait_for(lambda: fleet.redis.hget(owner, "state") == "draining", "the drain")
    (workspace / "go").touch()
    assert [worker.process.wait(PATIENCE) for worker in fleet.workers] == [0, 0]
    stop_together(fleet.schedulers)
    assert not fleet.guests()
    for job in in_redis:
        await_old_state(fleet, job, "queued")
    in_kafka = [
        busy.start("echo kafka >> runs"),
        send(busy, "process", op="write", name="cat", data="kafka\n"),
    ]

    names = [("scheduler", "s1"), ("worker", "w1"), ("worker", "w3")]
    fleet.await_ready(*[fleet.start(role, name) for role, name in names])
    results = [expect_ok(fleet.client.result(job)) for job in [running, *in_redis, *in_kafka]]
    assert results[0]["stdout"] == "done\n" and results[5]["stdout"].startswith("queued\n")
    assert busy.sh("cat runs") == "running\nqueued\nfile\nkafka\n"
    tail = busy.tail("cat")
    tail.expect("kafka\n")
    assert tail.text == "queued\nkafka\n"
    assert fleet.client.result(fleet.client.send(first), nth=1)["replayed"]
    resumed = expect_ok(idle.exec("cat runs; test -s .skills/kept/data"))
    assert (resumed["stdout"], resumed["sandbox_state"]) == ("first\n", "restored")
    expect_ok(fleet.session().activate("kept"))
    assert not fleet.redis.exists("bf:incident:jobs_lost", "bf:failures")
    page = (ROOT / "docs/redis.md").read_text()
    kinds = {key.split(":")[1] for key in fleet.redis.scan_iter()}
    assert kinds <= set(re.findall(r"`bf:([\w-]+)", page))


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_command_that_outlasts_its_worker_is_lost_with_its_sandbox(new_fleet, old, end):
    fleet = old(new_fleet, workers=1, drain_sec=1, lease_sec=2, grace_sec=6)
    session = fleet.session()
    session.sh("echo saved > file")
    expect_ok(session.op("checkpoint"))
    running, queued = session.start(HOLD), session.start("cat file")
    fleet.await_file(session, "begun")
    await_old_state(fleet, queued, "queued")
    ((sandbox, guest),) = fleet.guests().items()
    stop_together(fleet.schedulers)
    getattr(fleet.workers[0], end)()

    scheduler = fleet.start("scheduler", "s2", "--listen", LISTEN)
    await_readiness(scheduler, 503, "an orphaned sandbox of the earlier release")
    fleet.await_ready(scheduler, fleet.start("worker", "w2"))
    lost = fleet.client.result(running)
    expect_error(lost, "lost", "sandbox_lost")
    assert "upgraded" in lost["error"]["message"]
    after = expect_ok(fleet.client.result(queued))
    assert (after["stdout"], after["sandbox_state"]) == ("saved\n", "rolled_back")
    wait_for(lambda: not is_running(guest), "the old guest to end")
    wait_for(lambda: sandbox not in fleet.site.sandboxes(fleet), "the old sandbox to go")


def test_new_daemons_wait_for_the_old_and_for_the_rights_to_migrate(new_fleet, old):
    fleet = old(new_fleet, workers=1)
    session = fleet.session()
    rules = ["on", ">pw", "~bf:*", "+@all", "-rename"]
    fleet.redis.execute_command("ACL", "SETUSER", "new", *rules)
    flags = ["--listen", LISTEN, "--redis", fleet.server.url.replace("//", "//new:pw@")]
    new = [fleet.start(role, f"new-{role}", *flags) for role in ("scheduler", "worker")]
    for daemon in new:
        await_readiness(daemon, 503, "+scan +rename")
    fleet.redis.execute_command("ACL", "SETUSER", "new", "+rename")
    for daemon in new:
        await_readiness(daemon, 503, "worker w1 of the earlier release holds a lease")
    for command in (["status"], ["session", "list"], ["drain", "w1"], ["doctor", "redis"]):
        done = fleet.cli(*command)
        said = done.stdout + done.stderr
        assert done.returncode and "have layout 1" in said and "drain and stop" in said, said
    assert expect_ok(session.exec("echo old > file"))["worker"] == "w1"

    stop_together(fleet.workers)
    stop_together(fleet.schedulers)
    for daemon in new:
        await_readiness(daemon, 200, "ready")
    assert session.sh("cat file") == "old\n"


def test_old_daemons_refuse_a_new_fleet(new_fleet, old):
    fleet = new_fleet(workers=1)
    refusal = "the keys have layout 2, and this version knows only 1"
    for role in ("scheduler", "worker"):
        daemon = old(fleet.start, role, f"old-{role}", "--listen", LISTEN)
        await_readiness(daemon, 503, refusal)
        assert not fleet.redis.exists(f"bf:{role}:{daemon.name}")
    assert refusal in old(fleet.cli, "session", "list").stderr
    assert expect_ok(fleet.session().exec("true"))["worker"] == "w1"
