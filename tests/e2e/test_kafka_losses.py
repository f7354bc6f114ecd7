"""Kafka loses jobs or commits. New jobs are answered, old ones do not run again, and it shows."""

import contextlib
import signal

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from harness.client import expect_ok
from harness.fleet import Fleet
from harness.monitoring import LISTEN, await_readiness, metric
from harness.servers import Kafka
from harness.util import HOLD, PATIENCE, suspend, wait_for

SETTINGS = {"workers": 1, "partitions": 1, "remember_sec": 1, "listen": LISTEN}
SETTINGS |= {"kafka": {"session.timeout.ms": 6000, "heartbeat.interval.ms": 200}}


def run_marks(session, marks):
    return [expect_ok(session.exec(f"echo {mark} >> log"))["id"] for mark in marks]


def expect_marks(session, marks):
    assert session.sh("cat log").split() == [str(mark) for mark in marks]


def await_forgotten(fleet, jobs):
    keys = [f"bf:_job:default:{job}" for job in jobs]
    wait_for(lambda: not fleet.redis.exists(*keys), "Redis to forget the jobs")


def expect_report(fleet, scheduler):
    wait_for(lambda: fleet.redis.exists("bf:incident:jobs_lost"), "the report")
    status = fleet.status()
    assert status["health"] != "ok"
    assert any("Kafka has lost records" in problem["message"] for problem in status["problems"])
    assert metric([scheduler], "boxfleet_incidents_total", kind="jobs_lost") >= 1


def delete_jobs_topic(fleet):
    topic = fleet.topic("jobs")
    fleet.admin.delete_topics([topic])[topic].result(PATIENCE)
    wait_for(lambda: topic not in fleet.admin.list_topics(timeout=PATIENCE).topics, "the deletion")


def recreate_jobs_topic(fleet):
    delete_jobs_topic(fleet)
    fleet.create_topic(fleet.topic("jobs"), fleet.config["partitions"])
    fleet.client = fleet.new_client()


def move_commit(fleet, offset):
    group = fleet.config["group"]
    request = ConsumerGroupTopicPartitions(group, [TopicPartition(fleet.topic("jobs"), 0, offset)])
    fleet.admin.alter_consumer_group_offsets([request])[group].result(PATIENCE)


@pytest.mark.parametrize("new_jobs", [3, 30], ids=["shorter", "longer"])
def test_the_jobs_topic_is_recreated_under_a_scheduler(new_fleet, new_jobs):
    """The scheduler is paused meanwhile, so it may find the new log longer than the old one."""
    fleet = new_fleet(**SETTINGS)
    [scheduler], name = fleet.schedulers, fleet.session().name
    run_marks(fleet.session(name), range(10))
    suspend(scheduler)
    recreate_jobs_topic(fleet)
    jobs = [fleet.session(name).start(f"echo {10 + n} >> log") for n in range(new_jobs)]
    scheduler.signal(signal.SIGCONT)
    assert all(fleet.client.result(job)["ok"] for job in jobs)
    expect_marks(fleet.session(name), range(10 + new_jobs))
    expect_report(fleet, scheduler)
    wait_for(lambda: fleet.committed(0) == new_jobs + 1, "the commit")


def test_every_partition_of_a_topic_that_is_refilled_at_once_keeps_its_order(new_fleet):
    fleet = new_fleet(**SETTINGS | {"partitions": 4})
    [scheduler], names = fleet.schedulers, [fleet.session().name for _ in range(6)]
    for name in names[:3]:  # so some partitions have never been read
        run_marks(fleet.session(name), range(2))
    suspend(scheduler)
    recreate_jobs_topic(fleet)
    fleet.client.send_many(
        [
            fleet.session(name).job("exec", command=f"echo {n} >> new")
            for n in range(12)
            for name in names
        ]
    )
    scheduler.signal(signal.SIGCONT)
    for name in names:
        assert fleet.session(name).sh("cat new").split() == [str(n) for n in range(12)]


@pytest.mark.parametrize("new_jobs", [3, 30], ids=["shorter", "longer"])
def test_the_jobs_topic_is_recreated_while_no_scheduler_runs(new_fleet, new_jobs):
    fleet = new_fleet(**SETTINGS)
    name = fleet.session().name
    run_marks(fleet.session(name), range(10))
    fleet.schedulers[0].stop()
    recreate_jobs_topic(fleet)
    for n in range(new_jobs):
        fleet.session(name).start(f"echo {10 + n} >> log")
    fleet.add("scheduler", "s2")
    expect_marks(fleet.session(name), range(10 + new_jobs))


def test_a_deleted_jobs_topic_is_named_and_its_loss_is_reported_once(new_fleet):
    fleet = new_fleet(**SETTINGS, lease_sec=4)
    run_marks(fleet.session(), range(3))
    wait_for(lambda: fleet.committed(0) == 3, "the commit")
    delete_jobs_topic(fleet)
    await_readiness(fleet.schedulers[0], 503, f"the topic {fleet.topic('jobs')} is missing")
    wait_for(lambda: fleet.redis.hget("bf:scheduler:s1", "trouble"), "the heartbeat")
    assert fleet.status()["health"] == "critical"

    fleet.schedulers[0].stop()
    second = fleet.add("scheduler", "s2")
    expect_report(fleet, second)
    second.stop()
    third = fleet.add("scheduler", "s3")
    fleet.client = fleet.new_client()
    fleet.session().sh("true")
    assert "LOST" not in third.log()


def test_a_running_job_that_is_sent_again_after_a_loss_gets_its_stream(new_fleet):
    fleet = new_fleet(**SETTINGS)
    session = fleet.session()
    await_forgotten(fleet, run_marks(session, [0]))
    job = session.job("exec", id="j1", command=f"echo 1 >> log; {HOLD}; seq 900000", stream=True)
    fleet.client.send(job)
    workspace = fleet.await_file(session, "begun").parent
    fleet.schedulers[0].kill()
    recreate_jobs_topic(fleet)
    fleet.client.send(job)
    expect_report(fleet, fleet.add("scheduler", "s2"))
    (workspace / "go").touch()
    assert not expect_ok(fleet.client.result("j1"))["stream_truncated"]
    assert len("".join(fleet.client.streamed("j1")).split()) == 900000
    expect_marks(fleet.session(session.name), [0, 1])


def test_a_commit_beyond_the_end_of_the_log_runs_nothing_again(new_fleet):
    fleet = new_fleet(**SETTINGS)
    session = fleet.session()
    await_forgotten(fleet, run_marks(session, range(10)))
    fleet.schedulers[0].stop()
    move_commit(fleet, 500)
    scheduler = fleet.add("scheduler", "s2")
    expect_report(fleet, scheduler)
    run_marks(session, [10])
    expect_marks(session, range(11))


def test_a_group_that_kafka_has_forgotten_runs_nothing_again(new_fleet):
    fleet = new_fleet(**SETTINGS)
    session, group = fleet.session(), fleet.config["group"]
    await_forgotten(fleet, run_marks(session, range(10)))
    fleet.schedulers[0].stop()
    fleet.admin.delete_consumer_groups([group])[group].result(PATIENCE)
    session.start("echo 10 >> log")
    scheduler = fleet.add("scheduler", "s2")
    expect_marks(session, range(11))
    assert "LOST" not in scheduler.log()


def test_an_operator_can_still_skip_a_backlog_by_moving_the_commit(new_fleet):
    fleet = new_fleet(**SETTINGS)
    session = fleet.session()
    run_marks(session, [0])
    fleet.schedulers[0].stop()
    for _ in range(3):
        session.start("echo skipped >> log")
    move_commit(fleet, 4)
    scheduler = fleet.add("scheduler", "s2")
    expect_marks(session, [0])
    assert "LOST" not in scheduler.log()


def test_timestamps_out_of_order_are_no_loss(new_fleet):
    fleet = new_fleet(**SETTINGS)
    session = fleet.session()
    now_ms = fleet.redis.time()[0] * 1000
    for n, skew_sec in enumerate([0, -7200, 1800, -60, 0, 1700]):
        job = session.job("exec", command=f"echo {n} >> log; sleep 0.06")
        expect_ok(fleet.client.run(job, timestamp=now_ms + skew_sec * 1000))
    fleet.schedulers[0].stop()
    fleet.add("scheduler", "s2")
    expect_marks(session, range(6))
    assert not any("LOST" in daemon.log() for daemon in fleet.daemons)


def test_a_broker_loses_the_end_of_its_log(tmp_path):
    """One fleet's scheduler runs throughout. The others find the log grown past their position."""
    with contextlib.ExitStack() as stack:
        kafka = Kafka(tmp_path / "kafka")
        stack.callback(kafka.stop)
        fleets = []
        for name in ("running", "paused", "stopped"):
            (tmp_path / name).mkdir()
            patient = {"kafka": {"heartbeat.interval.ms": 200, "session.timeout.ms": 120_000}}
            fleets.append(Fleet(kafka.brokers, tmp_path / name, **SETTINGS | patient))
            stack.callback(fleets[-1].close)
        running, paused, stopped = fleets
        jobs = [run_marks(fleet.session("s"), range(20)) for fleet in fleets]
        for fleet, ids in zip(fleets, jobs, strict=True):
            await_forgotten(fleet, ids)
        suspend(paused.schedulers[0])
        stopped.schedulers[0].stop()

        kafka.stop()
        for fleet in fleets:
            kafka.lose_tail(fleet.topic("jobs"), 0, records=5)
        kafka.start()
        for fleet, count in zip(fleets, (3, 8, 8), strict=True):
            fleet.client = fleet.new_client()
            for n in range(count):
                fleet.session("s").start(f"echo {20 + n} >> log")
        paused.schedulers[0].signal(signal.SIGCONT)
        stopped.schedulers[0] = stopped.add("scheduler", "s2")
        for fleet, count in zip(fleets, (3, 8, 8), strict=True):
            expect_marks(fleet.session("s"), range(20 + count))
            expect_report(fleet, fleet.schedulers[0])

        running.schedulers[0].stop()
        running.add("scheduler", "s2")
        expect_marks(running.session("s"), range(23))
