"""The fleet's health verdict, also in states that take a real fleet many minutes to reach."""

import contextlib
import time

import pytest

from harness.fleet import Fleet

SCHEDULER = {"partitions": "0", "paused": 0, "oldest_queued_ms": 299_000, "trouble": ""}
WORKER = {"state": "ready", "unsaved_ms": 899_000, "trouble": ""}


@pytest.fixture(scope="module")
def bare(brokers, tmp_path_factory):
    with contextlib.closing(Fleet(brokers, tmp_path_factory.mktemp("fleet"), 0, 0)) as fleet:
        yield fleet


@pytest.mark.parametrize(
    ("key", "change", "level", "where", "words"),
    [
        ("stats", {"rejected": 9, "timed_out": 9}, "ok", None, None),
        ("stats", {"failed": 7}, "warning", "results", "2 jobs failed"),
        ("scheduler:s1", {"trouble": "no route"}, "critical", "kafka", "s1: no route"),
        ("scheduler:s1", {"paused": 1}, "warning", "kafka", "leaves new jobs in Kafka"),
        ("scheduler:s1", {"partitions": ""}, "warning", "kafka", "no scheduler a partition"),
        ("scheduler:s1", {"oldest_queued_ms": 301_000}, "warning", "queues", "for 5 minutes"),
        ("worker:w1", {"trouble": "no bucket"}, "critical", "workers", "w1: no bucket"),
        ("worker:w1", {"unsaved_ms": 901_000}, "warning", "workers", "for 15 minutes"),
        ("worker:w1", {"state": "draining"}, "critical", "workers", "No worker takes jobs"),
        ("worker:w0", WORKER, "warning", "workers", "w0 has stopped answering"),
        ("scheduler:s0", SCHEDULER, "warning", "schedulers", "s0 has stopped answering"),
    ],
)
def test_each_problem_has_its_level_and_its_location(bare, key, change, level, where, words):
    redis, later_ms = bare.redis, 1000 * (time.time() + 600)
    redis.flushall()
    redis.hset("bf:meta", "layout", 2)
    redis.hset("bf:stats", "failed", 5)
    redis.xadd("bf:history", {"failed": 0}, id=1)  # too old to count
    redis.xadd("bf:history", {"failed": 5})
    for kind, record in (("scheduler", SCHEDULER), ("worker", WORKER)):
        redis.zadd(f"bf:{kind}s", {f"{kind[0]}0": 1, f"{kind[0]}1": int(later_ms)})
        redis.hset(f"bf:{kind}:{kind[0]}1", mapping=record)
    redis.hset(f"bf:{key}", mapping=change)

    status = bare.status()
    assert status["health"] == level
    found = [(p["level"], p["where"], words in p["message"]) for p in status["problems"]]
    assert found == ([(level, where, True)] if where else [])
