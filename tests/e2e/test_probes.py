"""/healthz and /readyz."""

import contextlib
import signal
import socket

import pytest

from harness.monitoring import LISTEN, address_of, await_readiness, fetch, metric
from harness.util import HOLD, PATIENCE, suspend, wait_for


def test_daemons_are_ready_only_while_redis_answers(new_fleet):
    fleet = new_fleet(workers=1, listen=LISTEN)
    for daemon in fleet.daemons:
        await_readiness(daemon, 200, "ready")

    fleet.server.stop()
    for daemon in fleet.daemons:
        await_readiness(daemon, 503, f"Redis at 127.0.0.1:{fleet.server.port} is not available")
        assert fetch(address_of(daemon), "/healthz").status == 200
        assert metric([daemon], "boxfleet_dependency_up", dependency="redis") == 0
    assert metric(fleet.schedulers, "boxfleet_fleet_jobs_queued") is None

    fleet.server.start()
    for daemon in fleet.daemons:
        await_readiness(daemon, 200, "ready")

    suspend(fleet.server.process)
    try:
        for daemon in fleet.daemons:
            await_readiness(daemon, 503, "Redis")
    finally:
        fleet.server.process.send_signal(signal.SIGCONT)


def test_a_scheduler_without_kafka_is_not_ready(new_fleet):
    fleet = new_fleet(schedulers=0, workers=0, listen=LISTEN)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        brokers = f"127.0.0.1:{closed.getsockname()[1]}"
        scheduler = fleet.start("scheduler", "s1", "--brokers", brokers)
        await_readiness(scheduler, 503, f"Kafka at {brokers}")
        assert metric([scheduler], "boxfleet_dependency_up", dependency="kafka") == 0
        assert metric([scheduler], "boxfleet_ready") == 0
        wait_for(lambda: "Kafka" in fleet.redis.hget("bf:scheduler:s1", "trouble"), "its record")


def test_a_worker_is_not_ready_without_its_store_or_while_it_drains(new_fleet):
    fleet = new_fleet(workers=1, listen=LISTEN, lease_sec=3, drain_sec=PATIENCE)
    [worker] = fleet.workers
    await_readiness(worker, 200, "ready")
    aside = fleet.blobs.rename(fleet.folder / "aside")
    await_readiness(worker, 503, "blob store")
    assert metric([worker], "boxfleet_dependency_up", dependency="store") == 0
    aside.rename(fleet.blobs)
    await_readiness(worker, 200, "ready")

    session = fleet.session()
    session.start(HOLD)
    begun = fleet.await_file(session, "begun")
    worker.signal(signal.SIGTERM)
    await_readiness(worker, 503, "draining")
    begun.with_name("go").touch()
    worker.process.wait(PATIENCE)


def test_idle_connections_and_bad_requests_shut_nobody_out(new_fleet):
    fleet = new_fleet(schedulers=0, workers=1, listen=LISTEN)
    address = address_of(fleet.workers[0])
    host, port = address.split(":")
    with contextlib.ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection((host, port), PATIENCE))
            for _ in range(100)
        ]
        assert fetch(address, "/healthz").text == "ok\n"
        assert idle[0].recv(1) == b""
        idle[-1].sendall(b"GET / nonsense\r\n\r\n")
        assert b"400" in idle[-1].recv(100)
    assert fetch(address, "/metrics", "POST").status == 405
    assert fetch(address, "/metrics", "HEAD")[::2] == (200, "")
    assert "/readyz" in fetch(address, "/").text


@pytest.mark.parametrize("listen", ["9464", "127.0.0.1:http", "127.0.0.1:65536", "taken"])
def test_a_wrong_address_stops_the_start(new_fleet, listen):
    fleet = new_fleet(schedulers=0, workers=0)
    taken = f"127.0.0.1:{fleet.server.port}"
    done = fleet.cli("scheduler", "--listen", taken if listen == "taken" else listen)
    assert done.returncode == 1
    assert ("already in use" if listen == "taken" else "must be HOST:PORT") in done.stderr
