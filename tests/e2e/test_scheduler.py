"""The Kafka side: order, commits, rebalances, backpressure, and results that do not fit."""

import base64
import contextlib
import json
import signal

from confluent_kafka import Producer, TopicPartition

from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.monitoring import LISTEN, await_readiness, metric
from harness.schemas import check_result
from harness.servers import Kafka
from harness.util import HOLD, suspend, unique, wait_for

COUNTED_HOLD = f"echo x >> runs; {HOLD}"
QUICK_GROUP = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 200}


def test_each_session_runs_in_order_one_job_at_a_time(fleet):
    sessions = [fleet.session() for _ in range(8)]
    step = "mkdir busy && echo {} >> log && rmdir busy"
    jobs = [s.job("exec", command=step.format(n)) for n in range(40) for s in sessions]
    results = [expect_ok(fleet.client.result(job)) for job in fleet.client.send_many(jobs)]
    for session in sessions:
        assert session.sh("cat log").split() == [str(n) for n in range(40)]
        assert len({r["worker"] for r in results if r["session"] == session.name}) == 1
    assert {result["worker"] for result in results} == {"w1", "w2"}


def test_a_job_longer_than_the_poll_interval_causes_no_rebalance(new_fleet):
    fleet = new_fleet(workers=1, kafka=QUICK_GROUP | {"max.poll.interval.ms": 3000})
    assert fleet.session().sh("sleep 7; echo done") == "done\n"
    assert fleet.schedulers[0].log().count("assigned") == 1
    assert "max.poll" not in fleet.schedulers[0].log()


def test_a_slow_session_holds_the_commit_but_not_a_fast_one_across_a_crash(new_fleet):
    fleet = new_fleet(partitions=1, kafka=QUICK_GROUP)
    slow, fast = fleet.session(), fleet.session()
    fast.sh("true")
    slow_job = slow.start(COUNTED_HOLD + "; echo slow")
    fast_job = fast.start("echo x >> runs; echo fast")
    assert fleet.client.result(fast_job)["stdout"] == "fast\n"
    workspace = fleet.await_file(slow, "begun").parent
    wait_for(lambda: fleet.committed(0) == 1, "the commit of the first job")
    assert not fleet.client.results[slow_job]

    fleet.schedulers[0].kill()
    (workspace / "go").touch()
    fleet.add("scheduler", "s2")
    assert fleet.client.result(slow_job)["stdout"] == "slow\n"
    assert fleet.client.result(fast_job, nth=1) == fleet.client.result(fast_job)
    wait_for(lambda: fleet.committed(0) == 3, "the commit of all three")
    assert slow.sh("cat runs") == fast.sh("cat runs") == "x\n"


def test_schedulers_join_and_leave_in_mid_job_and_nothing_runs_twice(new_fleet):
    fleet = new_fleet()
    sessions = [fleet.session() for _ in range(12)]
    jobs = [session.start(COUNTED_HOLD) for session in sessions]
    workspaces = [fleet.await_file(session, "begun").parent for session in sessions]
    second = fleet.add("scheduler", "s2")
    fleet.await_ready(fleet.schedulers[0], second)
    for workspace in workspaces[:6]:
        (workspace / "go").touch()
    assert all(fleet.client.result(job)["ok"] for job in jobs[:6])

    fleet.schedulers[0].stop()
    for workspace in workspaces[6:]:
        (workspace / "go").touch()
    assert all(fleet.client.result(job)["ok"] for job in jobs[6:])
    assert {session.sh("cat runs") for session in sessions} == {"x\n"}


def test_a_stream_goes_on_without_a_gap_under_the_next_scheduler(new_fleet):
    fleet = new_fleet(workers=1, kafka=QUICK_GROUP)
    session = fleet.session()
    job = session.start(f"echo 0; {COUNTED_HOLD}; seq 900000", stream=True)
    fleet.client.read_until(lambda: fleet.client.outputs[job])
    fleet.schedulers[0].kill()
    (fleet.await_file(session, "begun").parent / "go").touch()
    wait_for(lambda: fleet.redis.hget(f"bf:_job:default:{job}", "blocked"), "the stream to back up")
    fleet.add("scheduler", "s2")
    assert not expect_ok(fleet.client.result(job))["stream_truncated"]
    assert "".join(fleet.client.streamed(job)).split() == [str(n) for n in range(900001)]


def test_a_scheduler_that_was_paused_past_its_lease_answers_what_it_missed(new_fleet):
    fleet = new_fleet(schedulers=2, workers=1, lease_sec=2, kafka={"session.timeout.ms": 60000})
    sessions = [fleet.session() for _ in range(12)]
    jobs = [session.start(COUNTED_HOLD) for session in sessions]
    workspaces = [fleet.await_file(session, "begun").parent for session in sessions]
    suspend(fleet.schedulers[0])
    wait_for(lambda: not fleet.redis.exists("bf:_inbox:s1"), "the other scheduler to reap it")
    for workspace in workspaces:
        (workspace / "go").touch()
    fleet.schedulers[0].signal(signal.SIGCONT)
    assert all(fleet.client.result(job)["ok"] for job in jobs)


def test_the_last_scheduler_drains_its_jobs(new_fleet):
    fleet = new_fleet(workers=1, partitions=1, drain_sec=60)
    session = fleet.session()
    job = session.start(COUNTED_HOLD)
    workspace = fleet.await_file(session, "begun").parent
    [scheduler] = fleet.schedulers
    scheduler.signal(signal.SIGTERM)
    wait_for(lambda: "draining" in scheduler.log(), "the drain to begin")
    (workspace / "go").touch()
    expect_ok(fleet.client.result(job))
    assert scheduler.process.wait(60) == 0
    assert fleet.committed(0) == 1 and not fleet.redis.exists("bf:scheduler:s1")


def test_a_backlog_of_many_tenants_stays_in_kafka_and_a_cancel_still_gets_through(new_fleet):
    fleet = new_fleet(workers=0, max_pending_jobs=20, listen=LISTEN)
    jobs = fleet.client.send_many(
        {"type": "skill", "op": "list", "tenant": f"t{n}"} for n in range(300)
    )
    wait_for(lambda: fleet.redis.hget("bf:scheduler:s1", "paused") == "1", "the pause")
    assert int(fleet.redis.hget("bf:stats", "admitted")) == 20
    assert metric(fleet.schedulers, "boxfleet_consumer_paused") == 1

    cancel = {"type": "cancel", "target": jobs[-1], "tenant": "t299"}
    assert fleet.client.run(cancel, topic=fleet.topic("control"))["target_state"] == "unknown"
    fleet.add("worker", "w1")
    assert all(fleet.client.result(job)["ok"] for job in jobs[:-1])
    expect_error(fleet.client.result(jobs[-1]), "cancelled", "cancelled")
    assert all(len(fleet.client.results[job]) == 1 for job in jobs)


def test_a_result_is_truncated_to_what_its_topic_takes(fleet, session):
    topic = fleet.create_topic(fleet.topic("results") + ".small", max_message_bytes=20000)
    client = fleet.new_client(topic)
    large = session.job("exec", command="seq 12000; seq 12000 >&2", reply_to=topic)
    small = fleet.session().job("exec", command="seq 1000", reply_to=topic)
    large_id, *small_ids = client.send_many([large] + [small] * 10)

    result = expect_ok(client.result(large_id))
    assert result["stdout_truncated"] and result["stderr_truncated"]
    assert result["stdout"].startswith("1\n2\n") and result["stdout"].endswith("\n12000\n")
    assert not any(client.result(job)["stdout_truncated"] for job in small_ids)

    session.sh("mkdir -p outbox/1; seq 9000 > outbox/1/numbers")
    collected = client.run(session.job("attachment", op="collect", turn=1, reply_to=topic))
    [file] = expect_ok(collected)["files"]
    stored = fleet.cli("blob", "get", "--tenant", session.common["tenant"], file["blob"])
    assert stored.stdout.split() == [str(n + 1) for n in range(9000)]


def test_output_that_grows_in_json_is_truncated_to_the_default_limit(session):
    result = session.exec("head -c 900000 /dev/zero | tee /dev/stderr", output_limit=900000)
    assert result["stdout_truncated"] and len(json.dumps(result)) < 1_000_100
    assert session.sh(f"wc -c < {result['stdout_path']}") == "900000\n"
    encoded = session.exec("head -c 900000 /dev/zero", output_limit=10**7, output_encoding="base64")
    assert encoded["stdout_truncated"] and set(base64.b64decode(encoded["stdout"])) == {0}


def test_a_result_for_a_missing_topic_goes_to_the_dead_topic(new_fleet):
    fleet = new_fleet(workers=1, partitions=1)
    session, topic = fleet.session(), fleet.topic("results") + ".missing"
    job = session.job("exec", id="j1", command="echo hi", reply_to=topic)
    fleet.client.send(job)
    session.sh("true")
    letter = fleet.reader(fleet.topic("dead")).next()
    check_result(result := json.loads(letter.value()))
    assert result["stdout"] == "hi\n" and topic.encode() in dict(letter.headers())["reason"]
    wait_for(lambda: fleet.committed(0) == 2, "the commit")
    assert topic not in fleet.admin.list_topics(timeout=60).topics

    # Once the topic exists, sending the job again brings the result.
    assert fleet.new_client(fleet.create_topic(topic)).run(job)["replayed"]


def test_it_asks_kafka_only_about_its_own_topics(fleet, new_fleet):
    """In a large cluster, an answer about all would take longer than it waits."""
    foreign = fleet.create_topic(unique("foreign"))
    own = new_fleet(workers=1, env={"BOXFLEET_KAFKA_DEBUG": "metadata"}, log_level="debug")
    own.session().sh("true")
    log = own.schedulers[0].log()
    assert f"{own.topic('dead')} with 1 partitions" in log and foreign not in log


def test_jobs_that_kafka_deleted_unread_are_reported_loudly(new_fleet):
    fleet = new_fleet(workers=1, partitions=1)
    session = fleet.session()
    session.sh("true")
    fleet.schedulers[0].stop()
    jobs = [session.start("true") for _ in range(4)]
    [deletion] = fleet.admin.delete_records([TopicPartition(fleet.topic("jobs"), 0, 4)]).values()
    deletion.result(60)
    scheduler = fleet.add("scheduler", "s2")
    expect_ok(fleet.client.result(jobs[3]))
    wait_for(lambda: "JOBS WERE LOST: Kafka deleted offsets 1 to 3" in scheduler.log(), "the alarm")


def test_the_gaps_that_transactions_leave_are_no_alarm(new_fleet):
    fleet = new_fleet(workers=1, partitions=1)
    session = fleet.session()
    producer = Producer(
        {"bootstrap.servers": fleet.brokers, "transactional.id": fleet.topic("jobs")}
    )
    producer.init_transactions(60)
    for job_id, end in (("a", "commit"), ("aborted", "abort"), ("b", "commit")):
        producer.begin_transaction()
        job = session.job("exec", id=job_id, command=f"touch {job_id}")
        producer.produce(fleet.topic("jobs"), json.dumps(job))
        producer.flush(60)
        getattr(producer, f"{end}_transaction")(60)
    assert session.sh("ls") == "a\nb\n"
    assert "LOST" not in fleet.schedulers[0].log()


def test_without_a_worker_a_job_waits_and_then_fails(new_fleet):
    fleet = new_fleet(workers=0, no_worker_sec=1, profiles={"default": {}})
    expect_error(fleet.session().exec("true"), "failed", "no_worker", 'profile "default"')
    fleet.add("worker", "w1")
    fleet.session().sh("true")


def test_results_and_new_daemons_wait_for_servers_that_are_down(tmp_path):
    with contextlib.ExitStack() as stack:
        kafka = Kafka(tmp_path / "kafka")
        stack.callback(kafka.stop)
        fleet = Fleet(kafka.brokers, tmp_path, workers=1, listen=LISTEN)
        stack.callback(fleet.close)
        session = fleet.session()
        job = session.start(COUNTED_HOLD)
        workspace = fleet.await_file(session, "begun").parent
        kafka.stop()
        (workspace / "go").touch()
        wait_for(lambda: fleet.redis.hget("bf:stats", "completed"), "the job to finish")
        await_readiness(fleet.schedulers[0], 503, "Kafka")

        fleet.redis.save()
        fleet.server.stop()
        early = [fleet.start("scheduler", "s2"), fleet.start("worker", "w2")]
        for daemon, complaints in zip(early, (2, 1), strict=True):
            wait_for(
                lambda d=daemon, n=complaints: d.log().count("waiting for it") >= n, "it to wait"
            )
        fleet.server.start()
        kafka.start()
        expect_ok(fleet.client.result(job))
        assert session.sh("cat runs") == "x\n"
        fleet.await_ready(*early)
        await_readiness(fleet.schedulers[0], 200, "ready")
