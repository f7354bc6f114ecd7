"""/metrics, and the alert rules and Grafana panels that use them."""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from harness.client import expect_ok
from harness.fleet import Fleet
from harness.gateway import add_gateway
from harness.monitoring import LISTEN, address_of, fetch, lose_a_job, metric
from harness.ports import free_port
from harness.skills import contents
from harness.util import HOLD, PATIENCE, ROOT, unique, wait_for

FILES = ROOT / "helm/boxfleet/files"
RULES = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"][0]["rules"]
RULE_TESTS = Path(__file__).with_name("alerts.yaml")
PANELS = json.loads((FILES / "grafana.json").read_text())["panels"]


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with contextlib.closing(Fleet(brokers, folder, listen=LISTEN)) as made:
        add_gateway(made)
        made.session().sh("true")
        wait_for(lambda: metric(made.schedulers, "boxfleet_fleet_workers") == 2, "the gauges")
        yield made


@pytest.fixture(scope="module")
def programs():
    if not (folder := os.environ.get("BOXFLEET_TEST_PROMETHEUS")):
        pytest.skip("needs Prometheus, which scripts/test unpacks if it finds apt")
    return Path(folder)


def promtool(programs, *args, **options):
    done = subprocess.run([programs / "promtool", *args], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def scrape(daemon):
    return fetch(address_of(daemon), "/metrics").text


@contextlib.contextmanager
def gain(daemons, expected, name, **labels):
    before = metric(daemons, name, **labels) or 0
    yield
    assert metric(daemons, name, **labels) - before == pytest.approx(expected, abs=1e-6), labels


def await_metric(daemons, name, value, **labels):
    wait_for(lambda: metric(daemons, name, **labels) == value, f"{name} to be {value}")


def test_jobs_are_counted_by_type_status_and_code(fleet, session):
    def jobs(count, type, status, code):
        labels = {"type": type, "status": status, "code": code}
        return gain(fleet.schedulers, count, "boxfleet_jobs_total", **labels)

    with jobs(2, "exec", "completed", ""), gain(fleet.daemons, 1, "boxfleet_jobs_replayed_total"):
        session.exec("false")
        job = session.start("true")
        fleet.client.result(job)
        session.start("true", id=job)
        fleet.client.result(job, nth=1)
    with jobs(1, "exec", "timed_out", "timed_out"):
        session.exec("sleep 60", timeout_sec=0.01)
    with jobs(1, "activate", "rejected", "skill_not_found"):
        session.activate("none")
    with jobs(1, "exec", "rejected", "expired"):
        session.exec("true", expires_at="2001-01-01T00:00:00Z")
    with jobs(1, "exec", "lost", "sandbox_lost"):
        lose_a_job(fleet, session)
    unreadable = gain(fleet.schedulers, 1, "boxfleet_records_unreadable_total")
    with jobs(2, "unknown", "rejected", "invalid_job"), unreadable:
        session.run('a"type}')
        fleet.client.result_at(fleet.client.send_raw("no job"))
    everything = "".join(map(scrape, fleet.daemons))
    assert not re.search(f"{session.name}|{session.common['tenant']}|{job}|type}}", everything)


def test_phases_and_staged_bytes_are_those_of_the_results(fleet, session):
    def totals():
        sums = {
            phase: 1000 * metric(fleet.workers, "boxfleet_job_phase_seconds_sum", phase=phase)
            for phase in ("queued", "staged", "ran")
        }
        return sums | {"bytes": metric(fleet.workers, "boxfleet_staged_bytes_total")}

    before = totals()
    results = [session.register(contents()), session.activate("pdf"), session.exec("sleep 0.11")]
    gained = {name: total - before[name] for name, total in totals().items()}
    assert gained.pop("bytes") == results[1]["staged_bytes"] > 0
    assert gained == pytest.approx({p: sum(r["timings_ms"][p] for r in results) for p in gained})

    for name in ("boxfleet_job_duration_seconds_bucket", "boxfleet_job_phase_seconds_bucket"):
        ran = {"phase": "ran"} if "phase" in name else {}
        with (
            gain(fleet.daemons, 0, name, le=0.1, **ran),
            gain(fleet.daemons, 1, name, le=60, **ran),
        ):
            session.sh("sleep 0.11")


def test_the_queue_the_lag_and_sandboxes_are_measured(new_fleet):
    profiles = {"default": {"warm": 1}}
    fleet = new_fleet(workers=1, listen=LISTEN, max_pending_jobs=16, profiles=profiles)
    daemons, session = fleet.daemons, fleet.session()
    session.start(HOLD)
    begun = fleet.await_file(session, "begun")
    await_metric(daemons, "boxfleet_consumer_lag", 1)
    await_metric(daemons, "boxfleet_sandboxes", 1, state="busy")
    await_metric(daemons, "boxfleet_sandboxes", 1, state="warm")
    await_metric(daemons, "boxfleet_fleet_jobs_queued", 0)
    assert metric(daemons, "boxfleet_jobs_running") == 1

    for _ in range(3):
        session.start("true")
    await_metric(daemons, "boxfleet_fleet_jobs_queued", 3)
    last = [session.start("true") for _ in range(10)][-1]  # these stay in Kafka
    await_metric(daemons, "boxfleet_fleet_jobs_queued", 13)
    assert metric(daemons, "boxfleet_consumer_lag") == 14
    await_metric(daemons, "boxfleet_jobs_parked", 10)
    assert metric(daemons, "boxfleet_jobs_pending") == 4
    age = "boxfleet_fleet_oldest_queued_job_age_seconds"
    wait_for(lambda: 1 < metric(daemons, age) < 3 * PATIENCE, "the oldest job to age")
    assert 1 < metric(daemons, "boxfleet_checkpoint_age_seconds") < 3 * PATIENCE

    begun.with_name("go").touch()
    expect_ok(fleet.client.result(last))
    with gain(daemons, 1, "boxfleet_checkpoints_total", result="saved"):
        session.sh("touch more")
    for name in ("boxfleet_fleet_jobs_queued", "boxfleet_consumer_lag", age):
        await_metric(daemons, name, 0)
    await_metric(daemons, "boxfleet_sandboxes", 1, state="idle")
    assert metric(daemons, "boxfleet_checkpoint_age_seconds") == 0

    successor = fleet.add("worker", "w2")
    fleet.workers[0].stop()
    session.sh("true")
    assert metric([successor], "boxfleet_takeovers_total") == 1


def test_promtool_accepts_the_output_and_the_manual_lists_it(fleet, programs):
    for daemon in fleet.daemons:
        promtool(programs, "check", "metrics", input=scrape(daemon))
    served = re.findall(r"^# TYPE (\w+)", "".join(map(scrape, fleet.daemons)), re.MULTILINE)
    page = (ROOT / "docs/monitoring.md").read_text()
    assert set(served) == set(re.findall(r"`((?:boxfleet|process)_\w+)`", page))


def test_each_alert_fires_when_it_should_and_has_a_cure(programs):
    promtool(programs, "check", "rules", FILES / "alerts.yaml")
    promtool(programs, "test", "rules", RULE_TESTS.name, cwd=RULE_TESTS.parent)
    cases = yaml.safe_load(RULE_TESTS.read_text())["tests"]
    fired = {c["alertname"] for t in cases for c in t["alert_rule_test"] if c.get("exp_alerts")}
    assert fired == {rule["alert"] for rule in RULES}
    assert fired == set(re.findall(r"Boxfleet[A-Z]\w+", (ROOT / "docs/operations.md").read_text()))


@pytest.fixture
def query(fleet, programs, tmp_path):
    """Evaluates an expression in a real Prometheus that scrapes the fleet."""
    scraped = {
        "job_name": unique(),
        "static_configs": [{"targets": [*map(address_of, fleet.daemons)]}],
    }
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [scraped]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    argv = [programs / "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    server = subprocess.Popen([*argv, f"--web.listen-address={address}"], cwd=tmp_path)

    def is_ready():
        assert server.poll() is None
        with contextlib.suppress(ConnectionError):
            return fetch(address, "/-/ready").status == 200

    def evaluate(expression):
        response = fetch(address, "/api/v1/query?" + urlencode({"query": expression}))
        assert response.status == 200, response.text
        return [s for s in json.loads(response.text)["data"]["result"] if s["value"][1] != "NaN"]

    try:
        wait_for(is_ready, "Prometheus")
        yield evaluate
    finally:
        server.kill()
        server.wait()


def test_every_panel_and_rule_finds_its_data_in_a_live_fleet(fleet, session, query):
    panels = [target["expr"] for panel in PANELS for target in panel["targets"]]
    panels = [e.replace("$namespace", ".*").replace("$__rate_interval", "1m") for e in panels]
    selectors = re.findall(r"boxfleet_\w+(?:\{.*?\})?", " ".join(rule["expr"] for rule in RULES))
    assert len(panels) > 20 and len(selectors) > len(RULES)
    empty = {*panels, *selectors}

    def all_have_data():
        session.exec("sleep 60", timeout_sec=0.1)
        empty.difference_update(list(filter(query, empty)))
        return not empty

    with contextlib.suppress(AssertionError):
        wait_for(all_have_data, "data")
    assert not empty
