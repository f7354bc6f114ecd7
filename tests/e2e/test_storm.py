"""Every type of job at once, while cancels arrive and connections drop."""

import os
import random

from harness.channel import cut_channel
from harness.client import expect_ok
from harness.skills import contents
from harness.util import b64, unique

SEED = int(os.environ.get("BOXFLEET_TEST_SEED", "1"))


def random_job(dice, session):
    job_id = unique("j")
    mark = f"echo {job_id} >> /workspace/marks"
    file = {"name": "a", "base64": b64("x" * dice.choice([1, 600_000]))}
    choices = [
        session.job("exec", command=mark),
        session.job("exec", command=f"{mark}; seq 100000; sleep 0.05", stream=True),
        session.job("exec", command=f"{mark}; sleep 9", timeout_sec=0.1),
        session.job(
            "exec", command=f"{mark}; rm -rf .skills; mkdir -p outbox/1; seq 99999 > outbox/1/n"
        ),
        session.job("activate", skill="pdf"),
        session.job("deactivate", skill="pdf"),
        session.job("register", source=contents(data=job_id * 30000), replace=True),
        session.job("attachment", op="put", turn=1, files=[file]),
        session.job("attachment", op="collect", turn=1),
    ]
    return dice.choice(choices) | {"id": job_id}


def test_every_job_is_answered_and_no_command_runs_twice_or_out_of_order(new_fleet):
    dice, fleet = random.Random(SEED), new_fleet(schedulers=2)
    sessions = [fleet.session() for _ in range(6)]
    expect_ok(sessions[0].register(contents()))
    for session in sessions:
        session.sh("touch marks")

    jobs = []
    for _ in range(40):
        wave = [random_job(dice, dice.choice(sessions)) for _ in range(10)]
        jobs += wave
        fleet.client.send_many(wave + dice.sample(wave, 2))
        for job in dice.sample(wave, 2):
            fleet.client.send({"type": "cancel", "target": job["id"]}, topic=fleet.topic("control"))
        cut_channel(fleet, dice.choice(sessions))
        fleet.client.result(wave[0]["id"])
        cut_channel(fleet, dice.choice(sessions))
        if dice.random() < 0.3:
            fleet.redis.client_kill_filter(_type="normal", skipme=True)
        for job in wave:
            fleet.client.result(job["id"])

    results = {job["id"]: fleet.client.result(job["id"]) for job in jobs}
    unexpected = [
        r for r in results.values() if r["status"] not in ("completed", "cancelled", "timed_out")
    ]
    assert unexpected == []
    for session in sessions:
        marks = session.sh("cat marks").split()
        own = [job["id"] for job in jobs if job["session"] == session.name and "command" in job]
        assert marks == [job for job in own if job in marks]
        assert all(job in marks for job in own if results[job]["status"] == "completed")
