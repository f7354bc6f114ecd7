"""The dashboard's server, and `boxfleet status --watch`."""

import contextlib
import json
import re
import signal
import socket
import subprocess

import pytest

from harness.client import expect_ok
from harness.dev import dev
from harness.monitoring import Dashboard, await_readiness, fetch, viewer_url
from harness.skills import contents
from harness.util import BOXFLEET, PATIENCE, clean_env, suspend, wait_for


@pytest.fixture(scope="module")
def dashboard(fleet):
    flags = ("--allow-host", "fleet.example")
    with contextlib.closing(Dashboard(fleet.folder, viewer_url(fleet), *flags)) as made:
        yield made


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *[(host, 200) for host in ("localhost:80", "10.1.2.3", "[::1]:9465", "Fleet.Example:443")],
        *[(host, 403) for host in ("other.example", "localhost.example", "127.0.0.1.example", "")],
    ],
)
def test_it_answers_only_to_its_own_names(dashboard, host, status):
    for path in ("/", "/api/overview", "/readyz", "/healthz"):
        assert fetch(dashboard.address, path, Host=host).status == status


def test_it_only_reads_and_shows_no_secret(fleet, dashboard, session):
    session.sh("true")
    policy = fetch(dashboard.address, "/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert fetch(dashboard.address, "/api/sessions", "POST").status == 405
    assert fetch(dashboard.address, "/../page.js").status == 404
    shown = json.dumps([dashboard.ask("sessions"), dashboard.ask("overview")])
    assert session.name in shown and fleet.secret_of(session) not in shown
    assert "PASSWORD" not in shown + dashboard.log()


def test_a_search_takes_its_text_literally(fleet, dashboard):
    names = ["a*b", "a?b", "a[x]b", "a\\b", "axb", "Grüße %41+"]
    for name in names:
        expect_ok(fleet.session(name, tenant="odd").op("status"))
    for newer in (1, 2000):  # first they are among the latest, then only a scan finds them
        fleet.redis.zadd("bf:sessions", {f"filler:{n}": 2**50 for n in range(newer)})
        for name in names:
            found = dashboard.ask("sessions", q=f"ODD:{name}")
            assert [row["key"] for row in found["sessions"]] == [f"odd:{name}"]
    fleet.redis.zremrangebyscore("bf:sessions", 2**50, "+inf")
    for odd in ("limit=-1", "limit=99999999999999999999", "q=%ff%00", "among=worker:", "=&&q"):
        assert fetch(dashboard.address, f"/api/sessions?{odd}").status == 200
    assert dashboard.ask("overview", since=10**30)["history"] == []


def test_skills_come_in_order_and_in_pages(fleet, dashboard):
    for key in ("zeta:b", "alpha:b", "alpha:a"):
        tenant, name = key.split(":")
        expect_ok(
            fleet.client.run({"type": "register", "tenant": tenant, "source": contents(name)})
        )

    def listed(**search):
        view = dashboard.ask("skills", **search)
        return [row["key"] for row in view["skills"]], view["more"]

    assert listed(limit=2) == (["alpha:a", "alpha:b"], True)
    assert listed(limit=2, q=":B") == (["alpha:b", "zeta:b"], False)


def test_it_says_what_is_wrong_with_its_redis(new_fleet):
    fleet = new_fleet(schedulers=0, workers=0)
    with contextlib.closing(Dashboard(fleet.folder, viewer_url(fleet))) as dashboard:
        assert "No fleet has used this Redis" in str(dashboard.ask("overview")["problems"])
        fleet.redis.hset("bf:meta", "layout", 3)
        assert "layout 3" in fetch(dashboard.address, "/api/overview").text
        fleet.redis.delete("bf:meta")
        fleet.redis.execute_command("ACL", "SETUSER", "viewer", "-@read")
        unready = fetch(dashboard.address, "/readyz")
        assert unready.status == 503 and "NOPERM" in unready.text
        assert fetch(dashboard.address, "/healthz").status == 200


def test_readiness_does_not_wait_for_a_redis_that_is_paused(new_fleet):
    fleet = new_fleet(schedulers=0, workers=0)
    with contextlib.closing(Dashboard(fleet.folder, viewer_url(fleet))) as dashboard:
        await_readiness(dashboard, 200, "")
        suspend(fleet.server.process)
        try:
            unready = fetch(dashboard.address, "/readyz")
        finally:
            fleet.server.process.send_signal(signal.SIGCONT)
        # This is the deadline's message. The connection times out later, with another.
        assert (unready.status, unready.text) == (503, '{"error":"Redis does not answer"}')
        await_readiness(dashboard, 200, "")


def test_its_log_is_json_away_from_a_terminal(dashboard):
    [line] = dashboard.log().splitlines()
    assert f"the dashboard is at http://{dashboard.address}/" in json.loads(line).values()


def test_a_setting_for_the_daemons_does_not_take_it_off_loopback(fleet):
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with contextlib.suppress(OSError):  # it is taken either way
            holder.bind(("127.0.0.1", 9465))
            holder.listen()
        done = fleet.cli("dashboard", env=clean_env(BOXFLEET_LISTEN="127.0.0.2:0"))
    assert done.returncode == 1 and "127.0.0.1 port 9465: Address already in use" in done.stderr


def test_status_watch_follows_the_fleet_and_outlasts_redis(new_fleet):
    fleet = new_fleet(workers=1)
    argv = [BOXFLEET, "status", "--watch", "--redis", viewer_url(fleet)]
    watch = subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, env=clean_env())

    def await_line(words):
        wait_for(lambda: words in watch.stdout.readline(), words)

    with watch:
        await_line("ok: The fleet is healthy.")
        fleet.session().sh("true")
        await_line("1 admitted, 1 completed")
        await_line("█")
        fleet.workers[0].stop()
        await_line("critical: No worker")
        fleet.server.stop()
        await_line("critical: Redis at")
        fleet.server.start()
        viewer_url(fleet)
        await_line("SCHEDULER")
        watch.stdout.close()
        assert watch.wait(PATIENCE) == 0


def test_each_dev_fleet_serves_a_dashboard_of_its_own(tmp_path):
    folders = {1: tmp_path / "one", 2: tmp_path / "two"}
    with contextlib.ExitStack() as stack:
        for workers, folder in folders.items():
            folder.mkdir()
            (folder / "config.yaml").write_text("listen: 127.0.0.1:9464")
            stack.enter_context(dev(folder, f"--workers={workers}", "--config=config.yaml"))
        for workers, folder in folders.items():
            address = re.search(r"is at http://(.*)/", (folder / "dev.log").read_text())[1]
            assert len(json.loads(fetch(address, "/api/overview").text)["workers"]) == workers
