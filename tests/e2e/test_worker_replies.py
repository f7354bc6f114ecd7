"""Redis runs a worker's script, and the reply is lost with the connection."""

import contextlib
import os
import select
import socket
import threading

import pytest

from harness.channel import ChannelProxy, Proxy
from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.stores import record_key
from harness.util import HOLD, PATIENCE, unique, wait_for

QUOTA = 10**9


def packed(*texts):
    """Short strings in a row, as MessagePack has them in a script's arguments."""
    return "".join("\xdb\0\0\0" + chr(len(text)) + text for text in texts)


class LossyProxy(Proxy):
    """Once `marker` passes in either direction, its connection's replies are lost. The connection
    is dropped at the first of them, or later when `until` holds."""

    marker = until = None

    def _relay(self, worker, server):
        until, has_lost = None, False
        while not (has_lost and until()):
            for source in select.select([worker, server], [], [], 0.05 if until else None)[0]:
                if not (data := source.recv(1 << 20)):
                    return
                if self.marker and self.marker in data:
                    until, self.marker = self.until, None
                if source is server and until:
                    has_lost = True
                else:
                    (server if source is worker else worker).sendall(data)
        self.dropped.set()

    @contextlib.contextmanager
    def losing(self, marker, until=lambda: True):
        self.dropped, self.until, self.marker = threading.Event(), until, marker.encode("latin-1")
        yield
        assert self.dropped.wait(PATIENCE)


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    profiles = {"default": {}, "brief": {"idle_sec": 0.2}}
    options = {"workers": 0, "profiles": profiles, "tenants": {"metered": {"max_bytes": QUOTA}}}
    made = Fleet(brokers, tmp_path_factory.mktemp("fleet"), **options)
    with contextlib.closing(made), socket.create_server(("127.0.0.1", 0)) as listener:
        made.proxy = LossyProxy(listener, ("127.0.0.1", made.server.port))
        made.add("worker", "w1", "--redis", f"redis://127.0.0.1:{listener.getsockname()[1]}")
        yield made
        made.daemons[-1].stop()


def test_a_job_whose_take_is_lost_while_its_session_hibernates_still_runs(fleet):
    session, saving, go_on = fleet.session(profile="brief"), threading.Event(), threading.Event()
    session.start(f"head -c 300000 /dev/urandom > data; {HOLD}")
    begun = fleet.await_file(session, "begun")
    ChannelProxy(
        fleet,
        session,
        cut_after=100_000,
        instead_of_cutting=lambda: saving.set() or go_on.wait(PATIENCE),
    )
    begun.with_name("go").touch()
    assert saving.wait(PATIENCE)

    job, connection = unique("j"), fleet.redis.hget("bf:worker:w1", "connection")
    with fleet.proxy.losing(job):
        session.start("echo . >> runs; cat runs", id=job)
    wait_for(lambda: fleet.redis.hget("bf:worker:w1", "connection") != connection, "the next take")
    go_on.set()
    result = expect_ok(fleet.client.result(job))
    assert (result["sandbox_state"], result["stdout"]) == ("restored", ".\n")


def test_a_write_whose_take_is_lost_gets_the_same_answer(fleet):
    session = fleet.session()
    tail = session.spawn("p", "cat")
    with fleet.proxy.losing("only once"):
        tail.write("only once", eof=True)
    tail.finish()
    assert tail.text == "only once"
    with fleet.proxy.losing("for nobody"):
        expect_error(session.process("write", "q", data="for nobody"), "rejected", "not_found")


@pytest.mark.parametrize(
    "marker", ["placed_at", packed("intent", "release")], ids=["load", "leave"]
)
def test_a_session_is_loaded_and_released_once(fleet, marker):
    session = fleet.session()
    first = session.job("exec", id=unique("j"), command="echo . >> runs; cat runs")
    with fleet.proxy.losing(marker):
        expect_ok(fleet.client.run(first))
        expect_ok(session.op("hibernate"))
    fleet.await_state(session, "hibernated")
    result = expect_ok(session.exec("cat runs"))
    assert (result["sandbox_state"], result["stdout"]) == ("restored", ".\n")
    assert int(fleet.redis.hget("bf:worker:w1", "sessions")) == fleet.redis.scard("bf:owned:w1")


def test_a_write_does_not_overtake_one_whose_take_is_lost(fleet):
    session = fleet.session()
    tail = session.spawn("p", "cat")
    with fleet.proxy.losing("first, "):
        first = fleet.client.send(session.job("process", op="write", name="p", data="first, "))
    tail.write("second", eof=True)
    expect_ok(fleet.client.result(first))
    tail.finish()
    assert tail.text == "first, second"


def test_a_chunk_of_output_arrives_once(fleet):
    session = fleet.session()
    with fleet.proxy.losing('"channel"'):
        job = session.start("echo once", stream=True)
    assert not expect_ok(fleet.client.result(job)).get("stream_truncated")
    assert fleet.client.streamed(job) == ["once\n"]


def test_a_job_is_finished_and_counted_once(fleet):
    session, completed = fleet.session(), int(fleet.redis.hget("bf:stats", "completed") or 0)
    jobs = [session.job("exec", command=f"echo {n} >> runs; cat runs") for n in (1, 2)]
    with fleet.proxy.losing('"timings_ms"'):
        results = [fleet.client.result(job) for job in fleet.client.send_many(jobs)]
    assert [expect_ok(result)["stdout"] for result in results] == ["1\n", "1\n2\n"]
    assert int(fleet.redis.hget("bf:stats", "completed")) == completed + 2


def test_stored_bytes_are_counted_once_and_measured_when_due(fleet):
    session, key = fleet.session(tenant="metered"), "bf:_tenant:metered"

    def write(name):
        session.sh(f"head -c 10000 /dev/urandom > {name}")
        return int(fleet.redis.hget(key, "stored_bytes") or 0)

    def measure():
        expect_ok(session.run("snapshot", op="save", name="n", replace=True))

    write("a")
    measure()
    before = write("b")
    with fleet.proxy.losing(packed("op", "add")):
        assert 10000 <= write("c") - before < 20000

    fleet.redis.hset(key, mapping={"stored_bytes": 2 * QUOTA, "measured_at": 0})
    with fleet.proxy.losing(packed("op", "get")):
        measure()
    assert int(fleet.redis.hget(key, "stored_bytes")) < QUOTA


def test_latencies_are_counted_once(fleet):
    def await_full_beat():
        def number():
            return int(fleet.redis.hget("bf:worker:w1", "beat_number"))

        first = number()
        wait_for(lambda: number() >= first + 2, "two heartbeats")

    fleet.redis.set("bf:_sampled", 1)  # no scheduler takes the counts while this key exists
    await_full_beat()
    fleet.redis.delete("bf:_latency")
    with fleet.proxy.losing("total "):
        fleet.session().sh("true")
    await_full_beat()
    counts = fleet.redis.hgetall("bf:_latency")
    fleet.redis.delete("bf:_sampled")
    assert [count for bucket, count in counts.items() if bucket.startswith("total")] == ["1"]


def forgotten_by_redis(fleet):
    """A session and its first job, which only the store remembers."""
    session = fleet.session()
    first = session.job("exec", id=unique("j"), command="echo . >> runs")
    expect_ok(fleet.client.run(first))
    expect_ok(session.op("hibernate"))
    fleet.await_state(session, "hibernated")
    wait_for(lambda: fleet.redis.ttl(f"bf:_job:default:{first['id']}") > 0, "the commit")
    fleet.redis.delete(*fleet.redis.keys(f"*:{session.name}"), f"bf:_job:default:{first['id']}")
    return session, first


def test_a_job_that_only_the_store_remembers_does_not_run_again(fleet):
    session, first = forgotten_by_redis(fleet)
    second = session.job("exec", id=unique("j"), command="cat runs")
    with fleet.proxy.losing(
        packed("has_ledger"), until=lambda: fleet.session_record(session).get("job") == second["id"]
    ):
        fleet.client.send_many([first, second])
    assert fleet.client.result(first["id"], nth=1)["replayed"]
    assert expect_ok(fleet.client.result(second["id"]))["stdout"] == ".\n"


@contextlib.contextmanager
def pipe_at(path):
    """A reader of the path blocks until something is written here."""
    path.unlink()
    os.mkfifo(path)
    with path.open("r+b", buffering=0) as pipe:
        yield pipe


def await_reader(daemon, pipe):
    def has_opened():
        with contextlib.suppress(FileNotFoundError):
            opened = (os.stat(fd.path) for fd in os.scandir(f"/proc/{daemon.pid}/fd"))
            return any(os.path.samestat(each, os.fstat(pipe.fileno())) for each in opened)

    wait_for(has_opened, "the worker to read the record")


def test_a_job_that_is_taken_while_the_record_is_read_does_not_run_again(fleet):
    session, first = forgotten_by_redis(fleet)
    worker, path = fleet.daemons[-1], fleet.blobs / record_key(session)
    record = path.read_bytes()
    with pipe_at(path) as for_job:
        failing = session.start("true")
        await_reader(worker, for_job)
        with pipe_at(path) as for_retry:
            for_job.close()
            expect_error(fleet.client.result(failing), "failed", "store_failed")
            await_reader(worker, for_retry)
            fleet.client.send(first)
            wait_for(lambda: fleet.session_record(session).get("job") == first["id"], "the take")
            path.unlink()
            path.write_bytes(record)
            for_retry.write(record)
    assert fleet.client.result(first["id"], nth=1)["replayed"]
    assert session.sh("cat runs") == ".\n"


def test_a_session_that_is_announced_again_after_the_recovery_keeps_its_job(fleet):
    session = fleet.session()
    job = session.start(f"{HOLD}; echo over")
    begun = fleet.await_file(session, "begun")
    with fleet.proxy.losing(
        packed("class", "run"), until=lambda: fleet.redis.hget("bf:meta", "recovery") == "done"
    ):
        fleet.redis.flushall()
    fleet.session().sh("true")  # its scripts are answered after the repeated ones
    begun.with_name("go").touch()
    assert expect_ok(fleet.client.result(job))["stdout"] == "over\n"
    assert expect_ok(session.exec("true"))["sandbox_state"] == "reused"
