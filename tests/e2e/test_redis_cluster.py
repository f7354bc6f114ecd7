"""A fleet on one primary of a Redis Cluster, with a hash tag in its prefix."""

import json

from harness.client import expect_ok
from harness.monitoring import LISTEN, await_readiness
from harness.servers import Redis, free_port
from harness.util import HOLD, SKILL, wait_for


def cluster_of_one(folder):
    server = Redis(folder, "--cluster-enabled", "yes", "--cluster-port", str(free_port()))
    server.client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
    info = "CLUSTER INFO"
    wait_for(lambda: server.client.execute_command(info)["cluster_state"] == "ok", "the cluster")
    return server


def test_a_hash_tag_keeps_a_fleet_in_one_slot(new_fleet):
    settings = {"redis_prefix": "{bf}:", "listen": LISTEN, "lease_sec": 3}
    fleet = new_fleet(schedulers=0, workers=0, server=cluster_of_one, **settings)
    daemons = [fleet.start(role, role) for role in ("scheduler", "worker")]
    for daemon in daemons:
        await_readiness(daemon, 200, "ready")
    fleet.client = fleet.new_client()
    session = fleet.session(tenant="acme")
    expect_ok(session.register(SKILL))
    expect_ok(session.activate("kept"))
    job = session.start(f"{HOLD}; echo done", stream=True)
    session.sh("until test -e begun; do sleep 0.01; done", parallel=True)
    await_readiness(fleet.start("worker", "successor"), 200, "ready")
    daemons[1].kill()
    session.sh("touch go", parallel=True)
    assert expect_ok(fleet.client.result(job))["worker"] == "successor"
    expect_ok(session.op("hibernate"))

    slots = {fleet.redis.execute_command("CLUSTER KEYSLOT", key) for key in fleet.redis.keys("*")}
    assert slots == {fleet.redis.execute_command("CLUSTER KEYSLOT", "bf")}
    assert "successor" in json.dumps(fleet.status()["workers"])
    for command in (["doctor", "redis"], ["gc"], ["tenant", "delete", "acme", "--yes"]):
        done = fleet.cli(*command)
        assert done.returncode == 0, done.stdout + done.stderr
    assert not fleet.redis.keys("{bf}:*session:acme:*")


def test_without_a_hash_tag_a_daemon_says_to_give_one(new_fleet):
    fleet = new_fleet(schedulers=0, workers=0, server=cluster_of_one)
    worker = fleet.start("worker", "w1", "--listen", LISTEN)
    await_readiness(worker, 503, "give redis_prefix a hash tag")
    assert fleet.redis.keys() == []
