"""The cost of a command: alone, and with 64 sessions busy."""

import json
import os
import statistics
import subprocess
import time

from harness.util import BUILD, PATIENCE, unique

FLOOR = BUILD / "bench_floor"


def job_record(session):
    return json.dumps({"id": unique(), "type": "exec", "session": session, "command": "true"})


def round_trip(client, topic):
    record = job_record("warm")
    began = time.perf_counter()
    client.producer.produce(topic, record, "warm")
    answer = client.reader.consumer.poll(PATIENCE)
    took = time.perf_counter() - began
    client.producer.poll(0)
    assert json.loads(answer.value())["id"] == json.loads(record)["id"]
    assert answer.value().decode() == record or json.loads(answer.value())["ok"]
    return took * 1000


def latency(fleet):
    """One client sends to boxfleet and to the floor in turns, and reads both from one topic."""
    echo_topic = fleet.create_topic(unique("echo"))
    echo = subprocess.Popen(
        [FLOOR, "echo", fleet.brokers, echo_topic, fleet.topic("results")], stdin=subprocess.DEVNULL
    )
    fleet.closers.callback(echo.wait)
    fleet.closers.callback(echo.terminate)
    samples = {fleet.topic("jobs"): [], echo_topic: []}
    for _ in range(160):
        for topic, taken in samples.items():
            taken += [round_trip(fleet.client, topic) for _ in range(50)]

    # The first half warms the broker's JVM.
    ours, floor = (statistics.quantiles(taken[4000:], n=100) for taken in samples.values())
    detail = f"{ours[49]:.2f} ms against {floor[49]:.2f}; "
    detail += f"99th percentile {ours[98]:.2f} against {floor[98]:.2f}"
    return [
        {
            "work": "Warm `true`, median, to the floor",
            "value": ours[49] / floor[49],
            "unit": "x",
            "at_most": 1.7,
            "detail": detail,
        }
    ]


def spawn_rate(count=3000):
    began = time.perf_counter()
    cores = len(os.sched_getaffinity(0))
    spawners = [
        subprocess.Popen([FLOOR, "spawn", str(count)], stdin=subprocess.DEVNULL)
        for _ in range(cores)
    ]
    assert all(spawner.wait() == 0 for spawner in spawners)
    return cores * count / (time.perf_counter() - began)


def job_rate(fleet, each):
    """Queues `each` jobs in every session at once, and times them to the last result."""
    records = [(job_record(f"s{n}"), f"s{n}") for _ in range(each) for n in range(64)]
    answers = []
    began = time.perf_counter()
    for record, key in records:
        fleet.client.producer.produce(fleet.topic("jobs"), record, key)
    while len(answers) < len(records):
        batch = fleet.client.reader.consumer.consume(
            min(1000, len(records) - len(answers)), PATIENCE
        )
        assert batch
        answers += batch
    took = time.perf_counter() - began
    fleet.client.producer.poll(0)
    assert all(json.loads(answer.value())["ok"] for answer in answers)
    return len(records) / took


def throughput(fleet):
    job_rate(fleet, 100)
    rounds = [(job_rate(fleet, 100), spawn_rate()) for _ in range(5)]
    ours, bare = (statistics.median(rates) for rates in zip(*rounds, strict=True))
    detail = f"{ours:.0f} jobs/s against {bare:.0f} spawns/s"
    return [
        {
            "work": "64 busy sessions, to the bare spawn rate",
            "value": 100 * ours / bare,
            "unit": "%",
            "at_least": 50,
            "detail": detail,
        }
    ]
