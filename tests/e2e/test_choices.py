"""session configure and list. The conformance suite has the choices that each backend enforces."""

import contextlib
import json
import subprocess

import pytest

from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.sites import Bubblewrap
from harness.stores import Folder, keys_holding
from harness.util import BOXFLEET, HOLD, clean_env, paths_below, unique, wait_for
from harness.web import Web

SECRET = "hunter-2-secret"
HOSTS = ["127.0.0.2", "127.0.0.3"]
CHOICES = {"images": ["127.0.0.1:1/team/*"], "max_memory_mb": 1024}
PROFILES = {
    "default": {"choices": CHOICES, "network": {"allow": HOSTS}, "env": {"A": "p", "B": "p"}},
    "small": {"memory_mb": 128},
    "free": {"cpus": 0, "memory_mb": 0, "pids": 0, "workspace_mb": 0},
    "warm": {"warm": 1},
}
needs_cgroups = pytest.mark.skipif(not Bubblewrap.enforces_memory, reason="needs cgroups")


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    made = Fleet(brokers, folder, workers=1, profiles=PROFILES, log_level="debug")
    with contextlib.closing(made):
        yield made


def configure(session, **fields):
    return expect_ok(session.op("configure", **fields))["session_info"]


def status(session, **fields):
    return expect_ok(session.op("status", **fields))["session_info"]


def limit_of(fleet, session, *files):
    cgroups = fleet.site.cgroups(fleet, fleet.session_record(session)["sandbox"])
    paths = [cgroup / name for name in files for cgroup in cgroups]
    return int(next(path for path in paths if path.exists()).read_text().split()[0])


def memory_mb_of(fleet, session):
    return limit_of(fleet, session, "memory.max", "memory.limit_in_bytes") >> 20


def listed(fleet, tenant, **fields):
    job = {"type": "session", "op": "list", "tenant": tenant}
    return expect_ok(fleet.client.run(job | fields))


def test_status_describes_a_session_that_has_had_no_sandbox(fleet, session):
    usual = {"root": False, "cpus": 1, "memory_mb": 512, "pids": 512, "workspace_mb": 4096}
    usual |= {"network": {"allow": HOSTS}, "max_timeout_sec": 3600, "state": "new"}
    assert usual.items() <= status(session).items()  # from a worker
    fleet.await_state(session, "idle")
    assert usual.items() <= status(session).items()  # from Redis
    assert status(session, profile="small")["memory_mb"] == 128

    chosen = {"cpus": 0.1, "memory_mb": 256, "network": "none", "labels": {"é": 'a"/b'}}
    assert (usual | chosen).items() <= configure(session, **chosen).items()
    assert (usual | chosen).items() <= status(session).items()
    assert status(session, profile="small")["memory_mb"] == 128
    assert status(session)["profile"] == "default"
    assert "sandbox" not in fleet.session_record(session)


@needs_cgroups
def test_new_limits_move_the_files_to_a_new_sandbox(fleet, session):
    session.sh("echo kept > file; sleep 600 >/dev/null 2>&1 &")
    result = expect_ok(session.op("configure", cpus=0.5, memory_mb=1024, pids=40, workspace_mb=16))
    assert result["processes_lost"] == ["sleep"]
    result = expect_ok(session.exec("cat file"))
    assert (result["stdout"], result["sandbox_state"]) == ("kept\n", "restored")
    assert (memory_mb_of(fleet, session), limit_of(fleet, session, "pids.max")) == (1024, 40)
    assert limit_of(fleet, session, "cpu.max", "cpu.cfs_quota_us") == 50_000
    assert "No space left" in session.exec("head -c 20M /dev/zero > big; rm big")["stderr"]

    configure(session, reset=["memory_mb", "workspace_mb"])
    session.sh("head -c 20M /dev/zero > big")
    assert (memory_mb_of(fleet, session), limit_of(fleet, session, "pids.max")) == (512, 40)
    configure(session, workspace_mb=4)
    assert session.sh("wc -c < big") == f"{20 << 20}\n"


@needs_cgroups
def test_a_limit_that_the_profile_lacks_is_enforced_or_reported(fleet):
    session = fleet.session(profile="free")
    result = expect_ok(session.op("configure", memory_mb=64, workspace_mb=64))
    assert result["warnings"] == ["profile free does not enforce workspace_mb"]
    session.sh("true")
    assert memory_mb_of(fleet, session) == 64


def test_variables_labels_a_lifetime_and_the_same_spec_keep_the_sandbox(session):
    configure(session, pids=100)
    session.sh("true")
    configure(session, env={"A": "1"}, labels={"a": "b"}, ttl_sec=600, pids=100, memory_mb=512)
    assert session.exec("true")["sandbox_state"] == "reused"
    assert {"labels", "ends_at"}.isdisjoint(configure(session, labels={}, reset=["ttl_sec"]))


def test_a_choice_beyond_a_bound_is_rejected_whole(session):
    before = configure(session, pids=100)
    for choice, *words in [
        ({"memory_mb": 1025}, "at most 1024 (choices.max_memory_mb)"),
        ({"cpus": 1.5}, "at most 1 ", "the profile's own cpus", "setting choices.max_cpus"),
        ({"workspace_mb": 4097}, "choices.max_workspace_mb"),
        ({"memory_mb": 0}, "1 or more"),
        ({"cpus": 0}, "above 0"),
        ({"memory_mb": 1}, "at least 16"),
        ({"image": "python"}, "docker.io/library/python:latest", "127.0.0.1:1/team/*"),
        ({"image": "/usr"}, "must name an image in a registry"),
        ({"network": "open"}, "wider"),
        ({"network": {"allow": ["127.0.0.4"]}}, "only 127.0.0.2, 127.0.0.3"),
        ({"network": {"allow": ["http://a"]}}, "not a host name"),
    ]:
        result = session.op("configure", pids=50, labels={"a": "b"}, **choice)
        expect_error(result, "rejected", "invalid_job", *words)
    for name in ("env", "labels"):
        result = session.op("configure", **{name: {"A": "x" * 40_000}})
        expect_error(result, "rejected", "too_large", name)
    assert before.items() <= status(session).items() and "labels" not in status(session)


def test_a_profile_without_choices_allows_only_its_own_image(fleet):
    result = fleet.session(profile="small").op("configure", image="127.0.0.1:1/team/a")
    expect_error(result, "rejected", "invalid_job", "its own", "setting choices.images")


def test_a_session_whose_image_does_not_start_can_choose_again(session):
    session.sh("echo kept > file")
    assert configure(session, image="127.0.0.1:1/team/a")["image"] == "127.0.0.1:1/team/a:latest"
    expect_error(session.exec("true"), "failed", "sandbox_failed", "team/a", "`configure`")
    assert "image" not in configure(session, reset=["image"])
    assert session.sh("cat file") == "kept\n"


def test_the_proxy_follows_a_narrowed_network(session):
    with contextlib.ExitStack() as stack:
        urls = [
            stack.enter_context(contextlib.closing(Web(lambda r: r.reply(body=b"hi"), host))).url
            for host in HOSTS
        ]

        def reached():
            return [session.exec(f"curl -sf {url}/")["stdout"] == "hi" for url in urls]

        assert reached() == [True, True]
        configure(session, network={"allow": HOSTS[1:]})
        assert reached() == [False, True]
        configure(session, network="none")
        assert reached() == [False, False]


def test_variables_lie_between_the_profiles_and_the_jobs(session):
    configure(session, env={"B": "s", "C": "s"})
    assert session.sh("echo $A $B $C", env={"C": "j"}) == "p s j\n"
    session.spawn("p", "echo $A $B $C").expect("p s s\n")
    show = "import os; ' '.join(os.environ.get(name, '-') for name in 'ABC')"
    assert session.value(show) == "'p s s'"
    assert session.sh("echo $B $C", context="c") == "s s\n"
    configure(session, env={"C": "t"})
    assert session.sh("echo $B $C", context="c") == "p t\n"
    assert session.value(show) == "'p p t'"


def test_variables_are_only_in_private_keys_and_the_record(fleet, session):
    results = [session.op("configure", env={"TOKEN": SECRET}, labels={"owner": "label-value"})]
    results += [session.exec("touch file", context="c"), session.snapshot("save", name="n")]
    results += [session.op("status"), session.op("list"), session.op("hibernate")]
    assert all(result["ok"] for result in results) and SECRET not in json.dumps(results)
    assert SECRET not in fleet.cli("session", "list", "--json").stdout
    assert not any(SECRET in daemon.log() for daemon in fleet.daemons)
    hashes = [key for key in fleet.redis.keys("bf:[^_]*") if fleet.redis.type(key) == "hash"]
    public = str([fleet.redis.hgetall(key) for key in hashes])
    assert session.name in str(hashes) and SECRET not in public and "label-value" not in public
    holders = keys_holding(Folder(fleet.blobs), session.common["tenant"], SECRET)
    assert {key.split("/")[1] for key in holders} == {"sessions"}


def test_a_fork_gets_the_spec_within_its_profile_and_nothing_else(fleet, session):
    session.sh("echo kept > file")
    private = {"env": {"C": "s"}, "labels": {"a": "b"}, "ttl_sec": 600}
    result = expect_ok(session.op("configure", memory_mb=1024, pids=99, network="none", **private))
    tenant, snapshot = session.common["tenant"], result["snapshot"]

    fork = fleet.session(tenant=tenant)
    configure(fork, pids=50)
    expect_ok(fork.snapshot("restore", snapshot=snapshot))
    info = status(fork)
    assert (info["memory_mb"], info["pids"], info["network"]) == (1024, 50, "none")
    assert {"labels", "ends_at"}.isdisjoint(info) and fork.sh("cat file; echo $C") == "kept\n\n"

    small = fleet.session(tenant=tenant, profile="small")
    expect_ok(small.snapshot("restore", snapshot=snapshot))
    [warning] = expect_ok(small.exec("cat file"))["warnings"]
    assert "at most 128 (the profile's own" in warning and status(small)["memory_mb"] == 128

    configure(session, pids=77)
    expect_ok(session.snapshot("restore", snapshot=snapshot))
    assert status(session)["pids"] == 77


WRITES_NOTHING = {
    "checkpoint": lambda session: session.op("checkpoint"),
    "hibernate": lambda session: session.op("hibernate"),
    "exec": lambda session: session.exec("true"),
    "read": lambda session: session.file("read", "."),
}


def status_of_fork(fleet, session, result):
    fork = fleet.session(tenant=session.common["tenant"])
    expect_ok(fork.snapshot("restore", snapshot=expect_ok(result)["snapshot"]))
    return status(fork)


@pytest.mark.parametrize("job", WRITES_NOTHING.values(), ids=WRITES_NOTHING)
def test_a_fork_of_a_session_without_files_gets_its_choices_and_profile(fleet, session, job):
    for chosen in ({"memory_mb": 128, "network": "none"}, {"memory_mb": 64, "network": "none"}):
        configure(session, **chosen)
        result = job(session)
        assert chosen.items() <= status_of_fork(fleet, session, result).items()
    assert session.exec("true")["snapshot"] == session.exec("true")["snapshot"]

    small = fleet.session(tenant=unique("t"), profile="small")
    assert status_of_fork(fleet, small, job(small))["profile"] == "small"


def test_a_snapshot_without_files_follows_later_choices(fleet, session):
    assert session.exec("true")["snapshot"] == "snap:empty"
    assert not paths_below(fleet.blobs / session.common["tenant"])
    assert status_of_fork(fleet, session, session.op("configure", pids=50))["pids"] == 50

    named = fleet.session(tenant=unique("t"))
    expect_ok(named.snapshot("save", name="blank"))
    assert status_of_fork(fleet, named, named.op("configure", pids=70))["pids"] == 70
    configure(named, pids=60)
    jobs = [named.start("true", parallel=True) for _ in range(4)]
    for job in jobs:
        assert status_of_fork(fleet, named, fleet.client.result(job))["pids"] == 60


def test_only_a_session_with_the_profiles_spec_takes_a_warm_sandbox(fleet):
    def warm():
        wait_for(lambda: fleet.redis.hget("bf:worker:w1", "warm") == "1", "a warm sandbox")
        return fleet.redis.hkeys("bf:_warm:w1")

    for fields, is_taken in (({"pids": 100}, False), ({"pids": 512, "env": {"A": "1"}}, True)):
        session, ready = fleet.session(profile="warm"), warm()
        configure(session, **fields)
        session.sh("true")
        assert (fleet.session_record(session)["sandbox"] in ready) == is_taken


def test_a_session_ends_at_its_deadline_whatever_it_is_doing(fleet):
    tenant = unique("t")
    busy, asleep, extended = (fleet.session(tenant=tenant) for _ in range(3))
    for session in (extended, asleep, busy):
        session.sh("touch file")
        configure(session, ttl_sec=600, env={"C": "s"})
    job = busy.start(HOLD, parallel=True)
    fleet.await_file(busy, "begun")
    expect_ok(asleep.op("hibernate"))
    configure(asleep, ttl_sec=0.5)
    last = [busy.job("session", op="configure", ttl_sec=1)]
    last += [busy.job("exec", command=command) for command in (HOLD, "true")]
    for each in (job, *fleet.client.send_many(last)[1:]):  # running, and queued
        expect_error(fleet.client.result(each), "cancelled", "cancelled", "ttl_sec", "is closed")

    def names():
        return [row["session"] for row in listed(fleet, tenant)["sessions"]]

    wait_for(lambda: names() == [extended.name], "the sessions to be closed")
    for session in (asleep, busy):
        result = expect_ok(session.exec("ls file; echo $C"))
        assert (result["stdout"], result["sandbox_state"]) == ("\n", "created")
        assert "ttl_sec" in result["warnings"][0]


def test_a_close_for_a_deadline_that_has_moved_does_nothing(fleet, session):
    """As if Redis had reached the deadline while the `configure` was on its way back."""
    session.sh("touch file")
    configure(session, ttl_sec=600)
    key = f"{session.common['tenant']}:{session.name}"
    fleet.redis.hset(f"bf:session:{key}", "ends_ms", 1)
    fleet.redis.zadd("bf:_deadlines", {key: 1})
    job = wait_for(lambda: fleet.session_record(session).get("closing_job"), "the close")
    wait_for(lambda: fleet.redis.hget(f"bf:_job:{job}", "state") == "done", "its end")
    assert expect_ok(session.exec("ls file"))["sandbox_state"] == "reused"


def test_list_pages_through_a_tenants_sessions_by_label(fleet):
    tenant = unique("t")
    for name, team in (("c", "x"), ("a", "x"), ("b", "y"), ("closed", "x")):
        configure(fleet.session(name, tenant=tenant), labels={"team": team}, pids=50)
    expect_ok(fleet.session("closed", tenant=tenant).op("close"))
    configure(fleet.session("other", tenant=unique("t")), labels={"team": "x"})
    asleep = fleet.session("c", tenant=tenant)
    asleep.sh("true")
    expect_ok(asleep.op("hibernate"))
    fleet.await_state(asleep, "hibernated")

    assert [row["session"] for row in listed(fleet, tenant)["sessions"]] == ["a", "b", "c"]
    first = listed(fleet, tenant, labels={"team": "x"}, limit=1)
    second = listed(fleet, tenant, labels={"team": "x"}, cursor=first["next_cursor"])
    rows = first["sessions"] + second["sessions"]
    shown = [(row["session"], row["state"], row["pids"], row["labels"]) for row in rows]
    assert shown == [("a", "new", 50, {"team": "x"}), ("c", "hibernated", 50, {"team": "x"})]
    assert "next_cursor" not in second


def test_the_command_line_configures_and_lists(fleet):
    name, label = unique("s"), f"run={unique()}"
    options = ["--memory-mb", 256, "--cpus", 0.5, "--network", HOSTS[0], "--label", label]
    done = fleet.cli("session", "configure", *options, "-e", "C=s", "--ttl-sec", 600, name)
    assert done.returncode == 0 and "memory_mb" in done.stdout, done.stderr
    session = fleet.session(name)
    assert (session.sh("echo $C"), status(session)["network"]) == ("s\n", {"allow": HOSTS[:1]})
    [row] = json.loads(fleet.cli("session", "list", "--label", label, "--json").stdout)["sessions"]
    assert (row["session"], row["labels"]) == (name, {"run": label[4:]}) and "ends_at" in row

    done = fleet.cli("session", "configure", "--reset", "memory_mb", "--json", name)
    assert json.loads(done.stdout)["session_info"]["memory_mb"] == 512
    done = fleet.cli("session", "configure", "--pids", 513, name)
    assert done.returncode == 1 and "choices.max_pids" in done.stderr


@pytest.mark.parametrize(
    "choices, words",
    [
        ({"max_cpu": 2}, "a key of choices must be"),
        ({"max_memory_mb": 0}, "above 0"),
        ({"max_memory_mb": 256}, "below the profile's own memory_mb"),
        ({"images": "python"}, "must be a list"),
        ({"images": ["ghcr.io*"]}, "where the registry's host goes"),
    ],
)
def test_a_worker_refuses_bad_bounds(tmp_path, choices, words):
    path = tmp_path / "boxfleet.yaml"
    path.write_text(json.dumps({"profiles": {"p": {"choices": choices}}}))
    argv = [BOXFLEET, "worker", "--config", path]
    done = subprocess.run(argv, capture_output=True, text=True, env=clean_env())
    assert done.returncode == 2 and words in done.stderr


def test_choices_outlast_a_takeover_the_loss_of_redis_and_a_stricter_config(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=1, profiles={"default": PROFILES["default"]})
    session, unused, overdue = fleet.session(), fleet.session(), fleet.session()
    chosen = {"memory_mb": 1024, "labels": {"a": "b"}, "network": {"allow": HOSTS[:1]}}
    for each in (session, unused):
        configure(each, env={"C": "s"}, **chosen)
    session.sh("echo kept > file")
    overdue.sh("touch file")
    expect_ok(overdue.op("hibernate"))

    fleet.workers[0].kill()
    second = fleet.add("worker", "w2")
    result = expect_ok(session.exec(f"echo $C; curl -s http://{HOSTS[1]}:1/"))
    assert result["sandbox_state"] == "reused" and result["stdout"].startswith("s\nboxfleet denied")

    configure(overdue, ttl_sec=600)
    second.stop()
    records = fleet.blobs.glob("default/sessions/*.json")
    [path] = [path for path in records if json.loads(path.read_text())["session"] == overdue.name]
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"fields": record["fields"] | {"ends_ms": "1"}}))
    fleet.redis.flushall()
    fleet.redis.set("bf:_reindex-lock", "another")  # so that a job is the first to find them
    fleet.reconfigure(default={"network": {"allow": HOSTS}})
    fleet.add("worker", "w3")

    result = expect_ok(session.exec("cat file; echo $C"))
    assert result["stdout"] == "kept\ns\n" and "choices.max_memory_mb" in result["warnings"][0]
    for each in (session, unused):
        assert (chosen | {"memory_mb": 512}).items() <= status(each).items()
    assert overdue.exec("ls file")["sandbox_state"] == "created"


def test_placement_counts_memory(new_fleet):
    profile = {"choices": {"max_memory_mb": 8192}}
    fleet = new_fleet(workers=1, worker_memory_mb=1024, profiles={"default": profile})
    first, second, third = fleet.session(), fleet.session(), fleet.session()
    for session in (first, second, third):
        session.sh("echo kept > file")
    fleet.await_state(first, "hibernated")

    configure(third, memory_mb=1024)
    assert third.sh("cat file") == "kept\n"
    fleet.await_state(second, "hibernated")
    assert fleet.redis.hget("bf:worker:w1", "used_memory_mb") == "1024"

    jobs = [third.job("session", op="configure", memory_mb=2048), third.job("exec", command="true")]
    refused = [fleet.client.result(job) for job in map(fleet.client.send, jobs)][-1]
    expect_error(refused, "failed", "no_worker", "memory_mb of 2048", "1024", "worker_memory_mb")
    large = fleet.add("worker", "w2", "--worker-memory-mb", "2048")
    assert third.sh("cat file") == "kept\n" and fleet.worker_of(third) is large

    first.sh("true")
    assert fleet.worker_of(first) is fleet.workers[0]
    grow = first.job("session", op="configure", memory_mb=2048)
    _, job = fleet.client.send_many([grow, first.job("exec", command="cat file")])
    assert expect_ok(fleet.client.result(job))["worker"] == "w2"
    fleet.await_state(third, "hibernated")
