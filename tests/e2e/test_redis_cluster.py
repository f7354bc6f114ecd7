"""A fleet on a real Redis Cluster with replicas, as the user that the docs describe."""

import contextlib
import functools
import json
import re
import shlex
import subprocess

import pytest

from harness.client import expect_ok
from harness.failovers import daemons_on, jobs_run_once
from harness.fleet import Fleet
from harness.monitoring import LISTEN, Dashboard, await_readiness, fetch
from harness.ports import free_port
from harness.redis_cluster import RedisCluster
from harness.redis_faults import BriefRefusal, Pipelining
from harness.util import HOLD, ROOT, SKILL, wait_for


def documented_rules(page, user):
    """The words of its ACL for a Cluster, after ACL SETUSER."""
    rules = re.findall(rf"ACL SETUSER ({user} [^`]*?)(?=\n`|\nACL)", (ROOT / page).read_text())
    return next(rule for rule in rules if "{bf}" in rule).split()


USERS = [
    *("--user", *documented_rules("docs/connections.md", "boxfleet")),
    *("--user", *documented_rules("docs/redis.md", "viewer")),
]


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    server = functools.partial(RedisCluster, replicas=1, spares=1)
    settings = {"redis_user": "boxfleet", "redis_password": "PASSWORD", "listen": LISTEN}
    folder = tmp_path_factory.mktemp("fleet")
    with contextlib.closing(Fleet(brokers, folder, server=server, redis=USERS, **settings)) as made:
        yield made
        refusals = [entry for node in made.server.nodes for entry in node.client.acl_log()]
    assert refusals == []


def other_primary(cluster):
    """One that has a replica."""
    return next(n for n in cluster.other_primaries() if n is not cluster.nodes[-1])


def await_calm(fleet):
    for daemon in fleet.daemons:
        await_readiness(daemon, 200, "ready")
    wait_for(lambda: fleet.redis.hget("{bf}:meta", "recovery") != "on", "the recovery")


def test_commands_find_the_slot_from_any_node(fleet):
    cluster = fleet.server
    primary, slot = cluster.primary_of(), cluster.nodes[0].cluster("KEYSLOT", "bf")
    other, replica = other_primary(cluster), cluster.replica_of(primary)
    for url in [
        f"redis://127.0.0.1:{other.port}",
        f"redis://127.0.0.1:{replica.port}/0",
        f"redis+cluster://127.0.0.1:{free_port()},127.0.0.1:{other.port}",
        other.socket_url,
    ]:
        done = fleet.cli("doctor", "redis", "--redis", url)
        assert done.returncode == 0, done.stdout
        assert f"slot {slot}, on the primary at 127.0.0.1:{primary.port}" in done.stdout
    assert "w1" in fleet.cli("status", "--redis-prefix", "{bf}:").stdout
    assert all(key.startswith("{bf}:") for node in cluster.nodes for key in node.client.keys("*"))


def test_a_node_that_refuses_the_login_is_passed_over_or_named(fleet):
    primary, other = fleet.server.primary_of(), other_primary(fleet.server)
    url = f"redis+cluster://127.0.0.1:{other.port},127.0.0.1:{primary.port}"
    login = ["--redis", url, "--redis-user=once", "--redis-password=p"]
    assert f"the node at 127.0.0.1:{other.port}: " in fleet.cli("status", *login).stderr
    primary.client.execute_command("ACL SETUSER once on >p ~* +@all")
    assert "w1" in fleet.cli("status", *login).stdout
    for node in fleet.server.nodes:
        node.client.acl_log_reset()  # the fixture expects no refusal


def test_a_tenant_is_served_and_deleted(fleet):
    session = fleet.session(tenant="acme")
    expect_ok(session.register(SKILL))
    expect_ok(session.activate("kept"))
    job = session.start(f"{HOLD}; echo done", stream=True)
    session.sh("touch go", parallel=True)
    assert expect_ok(fleet.client.result(job))["stdout"] == "done\n"
    expect_ok(session.op("hibernate"))
    assert fleet.redis.keys("{bf}:*session:acme:*")
    for command in (["gc"], ["tenant", "delete", "acme", "--yes"]):
        done = fleet.cli(*command)
        assert done.returncode == 0, done.stdout + done.stderr
    assert not fleet.redis.keys("{bf}:*session:acme:*")


def test_a_user_that_only_reads_gets_the_dashboard_and_the_public_keys(fleet):
    fleet.session("chat-42").sh("true")
    url = f"redis://viewer:PASSWORD@127.0.0.1:{other_primary(fleet.server).port}"
    with contextlib.closing(Dashboard(fleet.folder, url)) as dashboard:
        assert "chat-42" in json.dumps(dashboard.ask("sessions"))
    example = re.search(r"`redis-cli (-c [^`]*)`", (ROOT / "docs/redis.md").read_text())[1]
    argv = ["redis-cli", "--no-auth-warning", "-u", url, *shlex.split(example)]
    assert sorted(subprocess.check_output(argv, text=True).split()) == ["w1", "w2"]


def scripts_run(*nodes):
    """A script that the Cluster redirects is not counted."""
    stats = [node.client.info("commandstats").get("cmdstat_evalsha", {}) for node in nodes]
    return sum(each.get("calls", 0) for each in stats)


def await_departure(node):
    """Until no connection to it is left that runs scripts."""
    wait_for(lambda: all(c["cmd"] == "xread" for c in daemons_on(node)), "the daemons to leave")


def await_waiting(fleet, words):
    for daemon in fleet.daemons:
        await_readiness(daemon, 503, words)


def await_retries(node):
    def connections():
        return node.client.info("stats")["total_connections_received"]

    before = connections()
    wait_for(lambda: connections() > before + 6, "the daemons to try again")


def test_no_script_runs_while_the_slots_keys_are_on_two_nodes(fleet):
    cluster = fleet.server
    source, target = cluster.primary_of(), other_primary(cluster)
    with jobs_run_once(fleet):
        migration = cluster.migration(target)
        before = scripts_run(source, target)
        migration.move(migration.keys_left() // 2)
        await_waiting(fleet, "is being migrated")
        await_departure(source)

        # Now the source serves the slot, and says of the keys that have left that there are none.
        source.cluster("SETSLOT", migration.slot, "STABLE")
        await_waiting(fleet, f"are at 127.0.0.1:{target.port}, which does not serve it")
        await_retries(target)
        assert scripts_run(source, target) == before > 0

        source.cluster("SETSLOT", migration.slot, "MIGRATING", target.id)
        asking = subprocess.Popen(fleet.cli_argv("status"), stdout=subprocess.PIPE, text=True)
        migration.finish()
        assert "w1" in asking.communicate()[0]
    assert cluster.primary_of() is target


@pytest.mark.parametrize(
    "how",
    [
        "kill_primary",
        pytest.param("pause_primary", marks=pytest.mark.exhaustive),
        pytest.param("fail_over", marks=pytest.mark.exhaustive),
    ],
)
def test_a_failover_loses_no_job_and_repeats_none(fleet, how):
    cluster, old = fleet.server, fleet.server.primary_of()
    epoch = fleet.redis.hget("{bf}:meta", "epoch")

    def check_that_all_have_left():
        wait_for(lambda: len(daemons_on(cluster.primary_of())) >= 6, "the daemons to move")
        assert "w1" in fleet.cli("status").stdout

    with jobs_run_once(fleet):
        getattr(cluster, how)(meanwhile=check_that_all_have_left)
    assert cluster.primary_of() is not old and fleet.redis.hget("{bf}:meta", "epoch") != epoch


@pytest.mark.exhaustive
def test_a_source_that_fails_over_in_mid_migration_is_not_used_until_that_is_fixed(fleet):
    cluster, target = fleet.server, other_primary(fleet.server)
    replica = cluster.replica_of(cluster.primary_of())
    with jobs_run_once(fleet):
        migration = cluster.migration(target)
        migration.move(migration.keys_left() // 2)
        assert migration.source.client.wait(1, 60_000) == 1
        before = scripts_run(replica, target)
        cluster.kill_primary(importer=target)
        await_waiting(fleet, "redis-cli --cluster fix")
        await_retries(replica)
        assert scripts_run(replica, target) == before
        cluster.run_tool("fix")
    await_calm(fleet)


@pytest.mark.exhaustive
def test_a_connection_that_was_idle_through_half_a_migration_notices_it(fleet):
    source, target = fleet.server.primary_of(), other_primary(fleet.server)

    def is_idle():
        return any(
            c["user"] == "viewer" and int(c["idle"]) > 5 for c in source.client.client_list()
        )

    url = fleet.server.url.replace("//", "//viewer:PASSWORD@")
    with contextlib.closing(Dashboard(fleet.folder, url)) as dashboard:
        dashboard.ask("sessions")
        migration = fleet.server.migration(target)
        migration.move(1)
        wait_for(is_idle, "an idle connection")
        source.cluster("SETSLOT", migration.slot, "STABLE")
        response = fetch(dashboard.address, "/api/sessions")
        source.cluster("SETSLOT", migration.slot, "MIGRATING", target.id)
        migration.finish()
    assert "does not serve it" in response.text
    await_calm(fleet)


@pytest.mark.exhaustive
def test_redis_cli_moves_the_slot_to_a_new_primary_and_back(fleet):
    cluster, home, spare = fleet.server, fleet.server.primary_of(), fleet.server.nodes[-1]
    with jobs_run_once(fleet):
        cluster.migration(spare).finish()
        await_calm(fleet)
        assert len(daemons_on(spare)) >= 6
        options = ["--cluster-from", spare.id, "--cluster-to", home.id, "--cluster-slots", "1"]
        cluster.run_tool("reshard", *options, "--cluster-pipeline", "1")
    assert cluster.primary_of() is home


@pytest.mark.exhaustive
def test_the_slot_moves_atomically_where_the_server_can(fleet):
    """Other servers move it key by key."""
    cluster, target = fleet.server, other_primary(fleet.server)
    with jobs_run_once(fleet):
        if not cluster.migrate_atomically(target):
            cluster.migration(target).finish()
    assert cluster.primary_of() is target


@pytest.mark.exhaustive
def test_a_cluster_that_is_down_for_longer_than_a_lease_costs_no_session(new_fleet):
    fleet = new_fleet(server=RedisCluster, workers=1, lease_sec=3, listen=LISTEN)
    primary, epoch = fleet.server.primary_of(), fleet.redis.hget("{bf}:meta", "epoch")
    slot = primary.cluster("KEYSLOT", "bf")
    with jobs_run_once(fleet):
        lease_end = fleet.redis.zscore("{bf}:workers", "w1") / 1000
        primary.cluster("DELSLOTS", slot)
        await_waiting(fleet, "CLUSTERDOWN")
        failed = fleet.cli("status", "--redis", f"redis://127.0.0.1:{primary.port}")
        assert failed.returncode and "CLUSTERDOWN" in failed.stderr
        assert primary.client.time()[0] > lease_end + 3
        primary.cluster("ADDSLOTS", slot)
    assert fleet.redis.hget("{bf}:meta", "epoch") == epoch


@pytest.mark.exhaustive
def test_daemons_outlive_their_only_seed(fleet):
    cluster = fleet.server
    url = f"redis://127.0.0.1:{cluster.primary_of().port}"
    worker = fleet.add("worker", "w3", "--redis", url)

    def check_that_it_has_moved():
        wait_for(lambda: len(daemons_on(cluster.primary_of())) >= 8, "the daemons to move")
        await_readiness(worker, 200, "ready")

    cluster.kill_primary(meanwhile=check_that_it_has_moved)
    worker.stop()
    fleet.daemons.remove(worker)


def test_a_script_does_not_overtake_one_that_the_cluster_refused(new_fleet):
    fleet = new_fleet(server=functools.partial(RedisCluster, primaries=1), schedulers=0, workers=1)
    with contextlib.closing(BriefRefusal(fleet.server.nodes[0].port)) as proxy:
        fleet.add("scheduler", "s1", "--redis", proxy.url)
        fleet.client = fleet.new_client()
        session = fleet.session()
        session.sh("true")
        proxy.arm("echo 0 >>")
        jobs = [session.job("exec", command=f"echo {n} >> log") for n in range(40)]
        for job in fleet.client.send_many(jobs):
            expect_ok(fleet.client.result(job))
        assert session.sh("cat log").split() == [str(n) for n in range(40)]
        assert "errorstat_OUTOFORDER" in fleet.redis.info("errorstats")


def test_a_full_cluster_costs_no_connections_and_keeps_the_order(new_fleet):
    fleet = new_fleet(server=functools.partial(RedisCluster, primaries=1), schedulers=0, workers=1)
    redis = fleet.redis

    def connections():
        return redis.info("stats")["total_connections_received"]

    def overtakers():
        return redis.info("errorstats").get("errorstat_OUTOFORDER", {}).get("count", 0)

    def append(numbers):
        jobs = [session.job("exec", command=f"echo {n} >> log") for n in numbers]
        return fleet.client.send_many(jobs)

    with contextlib.closing(Pipelining(fleet.server.nodes[0].port)) as proxy:
        fleet.add("scheduler", "s1", "--redis", proxy.url)
        fleet.client = fleet.new_client()
        session = fleet.session()
        session.start(f"touch begun; {HOLD}")
        workspace = fleet.await_file(session, "begun").parent
        queued = append(range(10))
        wait_for(lambda: redis.hget(redis.keys("{bf}:session:*")[0], "queued") == "10", "the queue")

        before, proxy.marker = connections(), b"echo 10 >>"
        redis.config_set("maxmemory", 1)
        refused = append(range(10, 20))
        wait_for(overtakers, "a script to follow one that was refused")
        (workspace / "go").touch()
        for job in queued:
            expect_ok(fleet.client.result(job))
        count = overtakers()
        wait_for(lambda: overtakers() >= count + 3, "more refusals")
        assert connections() - before < 3

        proxy.marker = None
        redis.config_set("maxmemory", 0)
        for job in refused:
            expect_ok(fleet.client.result(job))
        assert session.sh("cat log").split() == [str(n) for n in range(20)]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--redis=redis+cluster://{hosts}/x"], "must look like"),
        (["--redis=redis+cluster://{hosts}?password=hunter2"], "must look like"),
        (["--redis=redis+cluster://{hosts}, other"], "has a space"),
        (["--redis=redis+cluster://{hosts},"], "must look like"),
        (["--redis=redis+cluster://127.0.0.1:{free}"], "start it"),
        (["--redis-prefix=:"], "give redis_prefix a hash tag"),
    ],
)
def test_doctor_says_what_is_wrong_with_the_settings(fleet, flags, complaint):
    flags = [flag.format(hosts=fleet.server.hosts, free=free_port()) for flag in flags]
    done = fleet.cli("doctor", "redis", *flags)
    assert done.returncode == 1 and complaint in done.stdout and "hunter2" not in done.stdout
