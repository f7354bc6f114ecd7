"""Several fleets in one config file, behind one gateway."""

import contextlib
import json
import shutil
import signal
from pathlib import Path

import pytest

from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.fleets import start_fleet
from harness.gateway import Gateway, create_key
from harness.monitoring import LISTEN, await_readiness, metric
from harness.previews import Preview, preview_settings, serve_previews, start_app
from harness.redis_cluster import RedisCluster
from harness.servers import Redis
from harness.util import unique, wait_for


def exec_job(command, session="s"):
    return {"type": "exec", "session": session, "command": command}


@pytest.fixture(scope="module")
def both(brokers, tmp_path_factory):
    """The fleets default and east, on one Redis."""
    folder, own = tmp_path_factory.mktemp("fleet"), unique("own")
    east = {"tenants": ["acme", "bound"], "blobs": str(folder / "east")}
    tenants = {"bound": {"jobs_topic": f"{own}.jobs", "results_topic": f"{own}.results"}}
    settings = {"fleets": {"east": east}, "tenants": tenants, **preview_settings()}
    with contextlib.closing(Fleet(brokers, folder, workers=1, **settings)) as first:
        yield first, start_fleet(first, "east")


@pytest.fixture(scope="module")
def gateway(both):
    made = serve_previews(both[0])
    wait_for(lambda: made.request("GET", "/readyz").status == 200, "both fleets")
    made.acme = create_key(both[0], "--tenant", "acme")
    return made


def test_a_key_leads_to_its_tenants_fleet(both, gateway):
    first, east = both
    posted = gateway.request("POST", "/v1/blobs", b"of acme", key=gateway.acme).json()
    write = {"type": "file", "op": "write", "session": "s", "path": "f", "blob": posted["blob"]}
    expect_ok(gateway.run(write, key=gateway.acme))
    result = expect_ok(gateway.run(exec_job("cat f") | {"id": "j1"}, key=gateway.acme))
    assert (result["stdout"], result["worker"]) == ("of acme", "east-w1")
    assert expect_ok(gateway.run(exec_job("ls") | {"id": "j1"}))["worker"] == "w1"

    assert gateway.request("GET", "/v1/jobs/j1", key=gateway.acme).json()["stdout"] == "of acme"
    assert (
        gateway.request("GET", f"/v1/blobs/{posted['blob']}", key=gateway.acme).body == b"of acme"
    )
    assert gateway.request("GET", f"/v1/blobs/{posted['blob']}").status == 404
    assert (Path(east.config["blobs"]) / "acme").exists() and not (first.blobs / "acme").exists()
    assert first.redis.keys("*session:acme:s") and not first.redis.keys("bf:*acme*")
    assert first.redis.hget(f"{{east.bf}}:gateway:{gateway.daemon.name}", "state") == "ready"


def test_ports_are_found_in_every_fleet(both, gateway):
    for fleet, tenant, key in [(both[0], "default", gateway.key), (both[1], "acme", gateway.acme)]:
        session = fleet.session(tenant=tenant)
        start_app(session)
        preview = Preview(gateway, session, 8000)
        assert preview.request().status == preview.request(token=None, key=key).status == 200
        foreign = gateway.acme if key == gateway.key else gateway.key
        assert preview.request(token=None, key=foreign).status == 403
        expect_ok(session.run("port", op="close", port=8000))
        wait_for(lambda p=preview: p.request().status == 502, "the port to close")


def test_commands_go_to_the_tenants_fleet(both, gateway):
    first, _ = both
    assert first.cli("exec", "--tenant", "acme", "-s", "c", "echo hello").stdout == "hello\n"
    assert "acme" in first.cli("session", "list", "--fleet", "east").stdout
    assert "acme" not in first.cli("session", "list").stdout
    status = json.loads(first.cli("status", "--fleet", "east", "--json").stdout)
    assert first.cli("status").stdout.startswith("The fleet default. Use --fleet for east.")
    assert [worker["id"] for worker in status["workers"]] == ["east-w1"]

    assert first.cli("tenant", "suspend", "acme").returncode == 0
    assert gateway.run(exec_job("true"), key=gateway.acme)["error"]["code"] == "tenant_suspended"
    assert first.cli("tenant", "resume", "acme").returncode == 0
    for verb in ("suspend", "resume"):
        refused = first.cli("tenant", verb, "acme", "--fleet", "default")
        assert refused.returncode == 1 and "acme is in the fleet east" in refused.stderr

    key = create_key(first, "--tenant", "acme")
    listed = json.loads(first.cli("key", "list", "--json").stdout)
    assert sorted(row["tenant"] for row in listed) == ["acme", "acme", "default"]
    assert gateway.request("GET", "/v1/key", key=key).status == 200
    assert first.cli("key", "revoke", key).returncode == 0
    assert gateway.request("GET", "/v1/key", key=key).status == 401
    refused = first.cli("key", "create", "--tenant", "acme", "--fleet", "default")
    assert refused.returncode == 1 and "acme is in the fleet east" in refused.stderr


def test_a_job_in_the_wrong_fleet_is_refused(both):
    first, east = both
    for fleet, tenant, right in [(first, "acme", east), (east, "other", first)]:
        result = fleet.session(tenant=tenant).exec("true")
        expect_error(result, "rejected", "invalid_job", f"send its jobs to {right.topic('jobs')}")


def test_a_tenants_own_topic_is_read_by_its_fleet_alone(both):
    first, east = both
    topic = first.config["tenants"]["bound"]["jobs_topic"]

    def topics_of(fleet):
        group = fleet.config["group"]
        [member] = fleet.admin.describe_consumer_groups([group])[group].result().members
        return {partition.topic for partition in member.assignment.topic_partitions}

    wait_for(lambda: topic in topics_of(east), "the tenant's topic")
    assert topics_of(first) == {first.topic("jobs"), first.topic("control")}


def test_a_gateway_can_serve_one_fleet(both, gateway):
    only = Gateway(both[0], "--fleet", "default", key=gateway.key)
    assert only.request("GET", "/v1/key").status == 200
    assert only.request("GET", "/v1/key", key=gateway.acme).status == 401


@pytest.fixture
def server(tmp_path):
    made = Redis(tmp_path)
    yield made
    made.process.send_signal(signal.SIGCONT)
    made.stop()


def look_up(gateway, preview):
    """A request that is answered from the look-up of a port's id, with no retry."""
    sandbox = preview.host.split(".")[0].partition("-")[2]
    headers = {"E2b-Sandbox-Id": sandbox, "E2b-Sandbox-Port": "49999"}
    return gateway.request("GET", "/contexts", **headers, e2b_traffic_access_token="t")


def test_one_fleets_outage_leaves_the_other_served(server, new_fleet, tmp_path):
    entry = {"tenants": ["acme"], "blobs": str(tmp_path / "east"), "redis": server.url}
    first = new_fleet(workers=1, fleets={"east": entry}, **preview_settings())
    east = start_fleet(first, "east", server.client)
    gateway = serve_previews(first, "--listen", LISTEN, "--lease-sec", "2")
    await_readiness(gateway.daemon, 200, "ready")
    acme = create_key(first, "--tenant", "acme")
    session = first.session()
    start_app(session)
    in_east = Preview(gateway, east.session(tenant="acme"), 8000)
    assert look_up(gateway, in_east).status == 502

    def is_ready(name):
        return metric([gateway.daemon], "boxfleet_gateway_fleet_ready", fleet=name)

    server.process.send_signal(signal.SIGSTOP)
    wait_for(lambda: look_up(gateway, in_east).status == 503, "a lookup to be given up")
    wait_for(lambda: not is_ready("east") and is_ready("default"), "the outage to show")
    assert gateway.request("GET", "/v1/key", key=acme).status == 503
    assert look_up(gateway, in_east).status == 503
    wait_for(lambda: gateway.request("GET", "/readyz").status == 200, "readiness")
    wait_for(lambda: gateway.request("POST", "/v1/jobs", exec_job("true")).status == 200, "a job")
    Preview(gateway, session, 8000).await_server()
    wait_for(lambda: "cannot serve the fleet east" in gateway.daemon.log(), "the log")

    server.process.send_signal(signal.SIGCONT)
    wait_for(lambda: is_ready("east"), "east to be served again")
    job = exec_job("true") | {"id": "after"}
    wait_for(lambda: gateway.request("POST", "/v1/jobs", job, key=acme).status == 200, "a job")


@pytest.fixture
def redis_cluster(tmp_path):
    made = RedisCluster(tmp_path, primaries=2)
    yield made
    made.stop()


def test_fleets_spread_over_a_cluster_and_follow_their_slots(redis_cluster, new_fleet, tmp_path):
    home, other = redis_cluster.primary_of("{bf}"), *redis_cluster.other_primaries("{bf}")
    name = next(f"f{n}" for n in range(99) if redis_cluster.primary_of(f"{{f{n}.bf}}") is other)
    entry = {"tenants": ["acme"], "blobs": str(tmp_path / "blobs")}
    first = new_fleet(server=redis_cluster.for_fleet(), workers=1, fleets={name: entry})
    start_fleet(first, name, other.client)
    gateway = Gateway(first, key=create_key(first))
    wait_for(lambda: gateway.request("GET", "/readyz").status == 200, "both fleets")
    acme = create_key(first, "--tenant", "acme")
    for key in (gateway.key, acme):
        expect_ok(gateway.run(exec_job("echo one >> f"), key=key))
    assert home.client.keys("*session*") and not home.client.keys("*acme*")
    assert other.client.keys("*session:acme:s") and not other.client.keys("*:default:*")
    assert "shares its primary" not in first.cli("doctor", "redis").stdout

    redis_cluster.migration(home, f"{{{name}.bf}}")
    redis_cluster.run_tool("fix")  # as docs/fleets.md says
    job = exec_job("echo two >> f; cat f") | {"id": "after"}
    wait_for(lambda: gateway.request("POST", "/v1/jobs", job, key=acme).status == 200, "a result")
    assert gateway.run(job, key=acme)["stdout"] == "one\ntwo\n"
    assert home.client.keys("*session:acme:s")
    for node in redis_cluster.nodes:
        rights = ["~*", "+@hash", "+@string", "+exists", "+evalsha", "+script", "+info", "+time"]
        node.client.execute_command("ACL SETUSER", "u", "on", ">p", *rights, "+cluster", "+del")
    said = first.cli("doctor", "redis", "--redis-user=u", "--redis-password=p").stdout
    assert f"jobs a second, with {name}: move" in said
    assert f"this checks default; use --fleet for {name}" in said


def test_a_tenant_moves_with_its_folder(new_fleet, tmp_path):
    """As docs/fleets.md says."""
    first = new_fleet(workers=1, fleets={"east": {"blobs": str(tmp_path / "east")}})
    east = start_fleet(first, "east")
    wait_for(lambda: first.redis.hget("{east.bf}:meta", "indexed"), "east to list its store")
    old_key, session = create_key(first, "--tenant", "acme"), first.session(tenant="acme")
    expect_ok(session.exec("echo kept > f"))

    assert first.cli("tenant", "suspend", "acme").returncode == 0
    assert first.cli("session", "kill", "--tenant", "acme", session.name).returncode == 0
    shutil.copytree(first.blobs / "acme", tmp_path / "east/acme")
    first.config["fleets"]["east"]["tenants"] = ["acme"]
    first.config_path.write_text(json.dumps(first.config))
    first.redis.hdel("{east.bf}:meta", "indexed")
    for daemon in (*east.schedulers, *east.workers, *first.schedulers):
        daemon.stop()
    first.add("scheduler", "s2")
    start_fleet(first, "east")
    wait_for(lambda: session.name in first.cli("session", "list", "--tenant", "acme").stdout, "it")

    gateway = Gateway(first, key=create_key(first, "--tenant", "acme"))
    wait_for(lambda: gateway.request("GET", "/readyz").status == 200, "both fleets")
    assert gateway.request("GET", "/v1/key", key=old_key).status == 401
    assert "its tenant acme is in the fleet east" in gateway.daemon.log()
    assert first.cli("key", "list").stdout.count("ignored, as the tenant acme is in the") == 1
    assert "data of acme, which the fleet east serves" in first.cli("doctor", "store").stdout
    assert "acme from the fleet east" in first.cli("tenant", "delete", "acme").stderr
    assert first.cli("snapshot", "verify", "--fleet", "east").returncode == 0
    deleted = first.cli("tenant", "delete", "acme", "--fleet", "default", "--yes")
    assert f"deleted from the fleet default ({first.blobs})" in deleted.stdout, deleted.stderr
    assert "data of acme" not in first.cli("doctor", "store").stdout
    result = expect_ok(gateway.run(exec_job("cat f", session.name)))
    assert (result["stdout"], result["worker"]) == ("kept\n", "east-w1")
    assert not list((first.blobs / "acme").glob("*/*"))
