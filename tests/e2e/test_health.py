"""What a live fleet drops, refuses or may lose shows in `status`, its metrics and its log."""

import pytest

from harness.client import expect_error
from harness.monitoring import LISTEN, metric
from harness.util import wait_for


def verdict(fleet):
    status = fleet.status()
    return status["health"], [(each["where"], each["message"]) for each in status["problems"]]


def await_verdict(fleet, health, where, words):
    def is_so():
        found, problems = verdict(fleet)
        return found == health and [(w, words in text) for w, text in problems] == [(where, True)]

    wait_for(is_so, f"the verdict {health}: {words}")


@pytest.mark.parametrize(
    ("settings", "kind", "words"),
    [
        ({"maxmemory": "1gb", "maxmemory-policy": "volatile-lru"}, "redis_evicts", "volatile-lru"),
        ({"maxmemory": "1"}, "redis_full", "Redis is full"),
    ],
)
def test_a_redis_that_evicts_or_is_full_is_a_fault(new_fleet, settings, kind, words):
    fleet = new_fleet(workers=1, listen=LISTEN)
    fleet.redis.config_set("maxmemory-policy", "allkeys-lru")  # harmless with no maxmemory
    fleet.session().sh("true")
    assert verdict(fleet) == ("ok", [])
    fleet.redis.config_set("maxmemory-policy", "noeviction")

    for name, value in settings.items():
        fleet.redis.config_set(name, value)
    await_verdict(fleet, "critical", "queues", words)
    wait_for(lambda: metric(fleet.daemons, "boxfleet_fault", kind=kind) == 2, "both daemons")
    assert all(words in daemon.log() for daemon in fleet.daemons)

    fleet.redis.config_set("maxmemory", 0)
    wait_for(lambda: verdict(fleet) == ("ok", []), "the fault to end")
    assert metric(fleet.daemons, "boxfleet_fault") == 0


def test_a_refused_job_is_an_incident_and_a_missing_file_is_not(new_fleet):
    fleet = new_fleet(workers=1, listen=LISTEN)
    session = fleet.session(tenant="acme")
    expect_error(session.file("read", "missing"), "rejected", "not_found")
    assert metric(fleet.schedulers, "boxfleet_incidents_total") == 0

    expect_error(session.exec("true", colour="red"), "rejected", "invalid_job")
    await_verdict(fleet, "warning", "results", "tenant acme was rejected with invalid_job")
    assert metric(fleet.schedulers, "boxfleet_incidents_total", kind="refused") == 1
    assert 0 < fleet.redis.ttl("bf:incident:refused") <= 60


def test_a_record_that_is_no_job_is_an_incident(new_fleet):
    fleet = new_fleet(workers=1, listen=LISTEN)
    fleet.client.result_at(fleet.client.send_raw("{"))
    await_verdict(fleet, "warning", "results", "was no job")
    assert metric(fleet.schedulers, "boxfleet_incidents_total", kind="unreadable") == 1
