"""A client that takes a job's first result has every chunk by then, or is told that it has not."""

import signal

from harness.client import expect_ok
from harness.util import HOLD, suspend, unique, wait_for

CHUNKS = "for n in 1 2 3 4; do echo $n; sleep 0.1; done"


def await_done(fleet, job):
    wait_for(lambda: fleet.redis.hget(f"bf:_job:default:{job}", "state") == "done", "the job")


def expect_whole_or_told(fleet, job):
    result = expect_ok(fleet.client.result(job))
    assert result["stream_truncated"] or "".join(fleet.client.streamed(job)) == result["stdout"]


def test_a_replayed_result_that_overtakes_the_chunks(new_fleet):
    fleet = new_fleet(workers=1)
    fleet.limit_record_age(fleet.topic("results"), 0)
    job = fleet.session().job("exec", id=unique("j"), command=CHUNKS, stream=True)
    await_done(fleet, fleet.client.send(job))
    fleet.client.send(job)
    wait_for(lambda: fleet.redis.hget(f"bf:_job:default:{job['id']}", "holds") == "2", "the repeat")
    fleet.limit_record_age(fleet.topic("results"), 2**63 - 1)
    expect_whole_or_told(fleet, job["id"])


def test_redis_goes_back_to_before_the_last_chunks(new_fleet):
    """As after a failover to a replica that lags."""
    fleet = new_fleet(workers=1)
    session = fleet.session()
    job = session.start(f"echo 0; {HOLD}; {CHUNKS}", stream=True)
    workspace = fleet.await_file(session, "begun").parent
    fleet.client.read_until(lambda: fleet.client.outputs[job])
    fleet.redis.save()
    suspend(fleet.schedulers[0])
    (workspace / "go").touch()
    await_done(fleet, job)
    fleet.server.process.kill()
    fleet.server.process.wait()
    fleet.server.start()
    await_done(fleet, job)
    fleet.schedulers[0].signal(signal.SIGCONT)
    expect_whole_or_told(fleet, job)


def test_redis_loses_the_chunks_of_a_finished_job(new_fleet):
    fleet = new_fleet(workers=1)
    session = fleet.session()
    job = session.start(f"{HOLD}; {CHUNKS}", stream=True)
    workspace = fleet.await_file(session, "begun").parent
    suspend(fleet.schedulers[0])
    (workspace / "go").touch()
    await_done(fleet, job)
    fleet.redis.flushall()
    fleet.schedulers[0].signal(signal.SIGCONT)
    expect_whole_or_told(fleet, job)
