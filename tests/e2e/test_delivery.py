"""Topics that refuse results, or do not exist."""

import re

from confluent_kafka.admin import NewTopic

from harness.client import expect_ok
from harness.monitoring import LISTEN, metric
from harness.util import PATIENCE, unique, wait_for

# A record is then always older than the broker's clock when it arrives.
SETTINGS = {"workers": 1, "partitions": 1, "listen": LISTEN, "kafka": {"linger.ms": 20}}


def await_problem(fleet, words):
    def is_shown():
        status = fleet.status()
        return any(words in problem["message"] for problem in status["problems"])

    wait_for(is_shown, f"status to say {words}")


def await_stuck(fleet, value):
    def is_so():
        return metric(fleet.schedulers, "boxfleet_fault", kind="results_stuck") == value

    wait_for(is_so, f"the fault to be {value}")


def test_nothing_is_committed_while_the_results_and_dead_topics_refuse(new_fleet):
    fleet = new_fleet(**SETTINGS)
    session = fleet.session()
    for which in ("results", "dead"):
        fleet.limit_record_age(fleet.topic(which), 0)
    unreadable = fleet.client.send_raw("no job")
    streamed = session.start("for n in 1 2 3; do echo $n; sleep 0.1; done", stream=True)
    jobs = [session.start("echo x >> runs") for _ in range(40)]
    wait_for(lambda: fleet.redis.hget("bf:stats", "completed") == "41", "the jobs to run")
    await_stuck(fleet, 1)
    await_problem(fleet, "refuses records")
    assert fleet.committed(0) == 0

    for which in ("results", "dead"):
        fleet.limit_record_age(fleet.topic(which), 3_600_000)
    assert all(fleet.client.result(job)["ok"] for job in jobs)
    assert not fleet.client.result(streamed)["stream_truncated"]
    assert "".join(fleet.client.streamed(streamed)) == "1\n2\n3\n"
    assert fleet.client.result_at(unreadable)["status"] == "rejected"
    assert fleet.reader(fleet.topic("dead")).next().value() == b"no job"
    wait_for(lambda: fleet.committed(0) == 42, "the commit")
    await_stuck(fleet, 0)
    assert session.sh("wc -l < runs") == "40\n"


def test_a_results_topic_that_is_too_small_for_any_result_is_retried(new_fleet):
    fleet = new_fleet(**SETTINGS)
    fleet.configure_topic(fleet.topic("results"), "max.message.bytes", 100)
    job = fleet.session().start("echo hi")
    await_problem(fleet, "refuses records")
    fleet.configure_topic(fleet.topic("results"), "max.message.bytes", 1_000_000)
    assert fleet.client.result(job)["stdout"] == "hi\n"


def test_a_clients_topic_that_refuses_for_a_while_holds_up_only_its_own_results(new_fleet):
    fleet = new_fleet(**SETTINGS)
    topic = fleet.create_topic(f"{fleet.topic('results')}.own", message_timestamp_before_max_ms=0)
    session, client = fleet.session(), fleet.new_client(topic)
    job = session.start("echo hi", reply_to=topic)
    session.sh("true")
    assert fleet.committed(0) == 0
    fleet.limit_record_age(topic, 3_600_000)
    assert client.result(job)["stdout"] == "hi\n"


def test_a_result_that_goes_to_the_dead_topic_is_reported(new_fleet):
    fleet = new_fleet(**SETTINGS)
    topic = f"{fleet.topic('results')}.missing"
    fleet.session().start("true", reply_to=topic)
    await_problem(fleet, f"The topic {topic} did not take a record")
    assert metric(fleet.schedulers, "boxfleet_incidents_total", kind="undelivered") == 1


def test_missing_topics_do_not_pile_up_in_the_producer(new_fleet):
    """librdkafka asks about every topic that it was ever given, each second while it is missing."""
    debug = {"env": {"BOXFLEET_KAFKA_DEBUG": "metadata"}, "log_level": "debug"}
    fleet = new_fleet(**SETTINGS, **debug)
    [scheduler], results = fleet.schedulers, fleet.topic("results")
    job = {"type": "cancel", "target": "none"}
    fleet.client.send_many(job | {"reply_to": f"{results}.m{n}"} for n in range(1000))
    wait_for(lambda: fleet.committed(0) == 1000, "the commit")
    assert metric([scheduler], "boxfleet_incidents_total", kind="undelivered") == 1000

    start = len(scheduler.log())
    topic = fleet.create_topic(f"{results}.{unique()}")
    expect_ok(fleet.new_client(topic).run(job | {"reply_to": topic}))

    def asked_about():
        return re.findall(r"results\.m\d+", scheduler.log()[start:])

    wait_for(lambda: len(asked_about()) > 1000, "several rounds of requests")
    assert len(set(asked_about())) <= 64


def test_a_producer_that_knows_many_unused_topics_is_replaced(new_fleet):
    fleet = new_fleet(**SETTINGS, env={"BOXFLEET_FAULT_OFF": "topic_age"})
    topics = [f"{fleet.topic('results')}.t{n}" for n in range(256)]
    for made in fleet.admin.create_topics([NewTopic(name, 1, 1) for name in topics]).values():
        made.result(PATIENCE)
    last = fleet.create_topic(f"{fleet.topic('results')}.last")
    job = {"type": "cancel", "target": "none"}
    fleet.client.send_many(job | {"reply_to": topic} for topic in topics)
    wait_for(lambda: "replaced the producer" in fleet.schedulers[0].log(), "the replacement")
    wait_for(lambda: fleet.committed(0) == len(topics), "the commit")
    expect_ok(fleet.new_client(last).run(job | {"reply_to": last}))
    assert metric(fleet.schedulers, "boxfleet_incidents_total") == 0
    fleet.admin.delete_topics(topics)[topics[-1]].result(PATIENCE)
