"""Ports through idleness, hibernation, takeovers and a loss of Redis's data."""

import contextlib
import http.client
import signal
import time

import pytest

from harness.client import expect_ok
from harness.previews import APP, Preview, preview_settings, serve_previews, start_app
from harness.util import given_time, wait_for


def open_app(fleet):
    app = Preview(serve_previews(fleet), fleet.session(), 8000)
    start_app(app.session)
    return app


def test_traffic_counts_as_use_and_the_url_outlasts_hibernation(new_fleet):
    def attempt(idle_sec):
        """The server is no named process, and has no time to count as background work."""
        profile = {"idle_sec": idle_sec, "max_background_sec": 0.001}
        fleet = new_fleet(workers=1, profiles={"default": profile}, **preview_settings())
        app = Preview(serve_previews(fleet), fleet.session(), 8000)
        app.session.sh('nohup python3 -c "$APP" 127.0.0.1 8000 >/dev/null 2>&1 &', env={"APP": APP})
        wait_for(lambda: b"not_listening" not in app.request().body, "the server")
        until = time.monotonic() + 3 * idle_sec
        while (status := app.request().status) == 200 and time.monotonic() < until:
            pass
        return status, fleet, app

    status, fleet, app = given_time(attempt, lambda outcome: outcome[0] == 200, (1, 4, 8))
    assert status == 200
    fleet.await_state(app.session, "hibernated")
    assert app.request().error() == (502, "no_sandbox")
    start_app(app.session)
    assert app.request().status == 200
    expect_ok(app.session.op("pause"))
    wait_for(lambda: app.request().error() == (502, "session_paused"), "the port to say so")


@pytest.mark.parametrize(
    "fault", ["kill", "drain", pytest.param("freeze", marks=pytest.mark.exhaustive)]
)
def test_a_request_waits_for_the_takeover(new_fleet, fault):
    fleet = new_fleet(lease_sec=3, **preview_settings())
    app = open_app(fleet)
    assert app.request().status == 200
    owner = fleet.worker_of(app.session)
    {"kill": owner.kill, "drain": owner.stop, "freeze": lambda: owner.signal(signal.SIGSTOP)}[
        fault
    ]()
    assert app.request().status == 200
    assert fleet.worker_of(app.session) is not owner


def test_a_response_that_a_workers_death_cuts_short_does_not_look_whole(new_fleet):
    fleet = new_fleet(workers=1, **preview_settings())
    app = open_app(fleet)
    with contextlib.closing(app.open("/hold")) as connection, connection.getresponse() as response:
        assert response.read(5) == b"first"
        fleet.worker_of(app.session).kill()
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            response.read()


def test_a_port_outlasts_redis_data(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=3, **preview_settings())
    app = open_app(fleet)
    resting = Preview(app.gateway, fleet.session(), 8000)
    resting.session.sh("true")
    expect_ok(resting.session.op("hibernate"))
    fleet.await_state(resting.session, "hibernated")
    # By its result, the worker has had Redis's reply and forgotten the other.
    app.session.sh("true")
    fleet.redis.flushall()
    wait_for(lambda: fleet.redis.hlen("bf:_exposures"), "the worker to tell Redis")
    wait_for(lambda: app.request().status == 200, "the port")
    wait_for(lambda: resting.request().error() == (502, "no_sandbox"), "the hibernated one's")
    start_app(resting.session)
    assert resting.request().status == 200


def test_public_ports_end_when_the_profile_forbids_them(new_fleet):
    fleet = new_fleet(workers=1, profiles={"default": {"public_ports": True}}, **preview_settings())
    app = Preview(serve_previews(fleet), fleet.session(), 8000, public=True)
    start_app(app.session)
    assert app.request(token=None).status == 200
    fleet.reconfigure(default={})
    fleet.add("worker", "w2")
    fleet.workers[0].stop()
    assert app.request(token=None).error() == (403, "permission_denied")
    assert app.request().status == 200


def test_the_network_proxy_is_no_port(new_fleet):
    profile = {"network": {"allow": ["example.invalid"]}}
    fleet = new_fleet(workers=1, profiles={"default": profile}, **preview_settings())
    session = fleet.session()
    port = int(session.sh("echo $http_proxy").strip().rpartition(":")[2].rstrip("/"))
    assert Preview(serve_previews(fleet), session, port).request().error() == (502, "not_listening")
