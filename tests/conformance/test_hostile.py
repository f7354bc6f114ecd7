"""A hostile session harms only itself, and finds nothing of others, also where it is root."""

from urllib.parse import urlsplit

import pytest

from harness.client import Session, expect_error, expect_ok
from harness.util import b64, given_time, peak_mib, unique

from .conftest import open_fleet

SECRET = unique("secret")
CRAMPED = {"cpus": 0.2, "memory_mb": 96, "pids": 40, "workspace_mb": 32}

# Each would stop by itself where no limit stopped it: the bomb makes 255 processes.
BOMB = "b() { [ $1 = 0 ] || { b $(($1 - 1)) & b $(($1 - 1)) & }; sleep 600; }; (b 7); sleep 600"
HOG = "dd if=/dev/zero of=/dev/null bs=400M count=1"
FILLER = "dd if=/dev/zero of=filler bs=1M count=64"
FLOOD = "yes | head -c 300000000; yes >&2"


class RootSession(Session):
    def job(self, type, **fields):
        return super().job(type, **({"user": "root"} if type == "exec" else {}) | fields)


@pytest.fixture
def open_session(site, fleet):
    def opened(**fields):
        session = fleet.session(**fields)
        return (
            RootSession(session.client, session.name, **session.common)
            if site.has_root
            else session
        )

    return opened


@pytest.fixture(scope="module")
def fleet(brokers, site):
    cramped = {key: CRAMPED[key] for key in site.limits}
    options = {
        "workers": 1,
        "env": {"WORKER_SECRET": SECRET, "ASAN_OPTIONS": "quarantine_size_mb=1"},
        "profiles": {"default": {}, "cramped": cramped},
    }
    with open_fleet(brokers, site, **options) as made:
        yield made


def test_exhausting_pids_memory_disk_or_output_does_not_harm_a_neighbour(site, fleet, open_session):
    session, neighbour = open_session(profile="cramped"), open_session()
    for each in (session, neighbour):
        each.sh("echo kept > file")
    calm_mib = peak_mib(fleet.workers[0].pid)

    def beside_the_neighbour(command, **fields):
        job = session.start(command, **fields)
        while not fleet.client.results[job]:
            assert neighbour.sh("cat file | tee copy; sleep 0.1") == "kept\n"
        return fleet.client.result(job)

    def run_out_of_time(command, has_struck):
        result = given_time(lambda sec: beside_the_neighbour(command, timeout_sec=sec), has_struck)
        assert has_struck(expect_error(result, "timed_out", "timed_out")), result

    run_out_of_time(BOMB, lambda result: "fork" in result["stderr"] or "pids" not in site.limits)
    assert session.sleepers(600) == 0
    assert beside_the_neighbour(HOG)["oom_killed"] == ("memory_mb" in site.limits)
    filler = beside_the_neighbour(FILLER)
    assert ("No space left" in filler["stderr"]) == ("workspace_mb" in site.limits)
    session.sh("rm filler")
    run_out_of_time(FLOOD, lambda result: result["stdout_truncated"])

    everything = " & ".join(f"({each}) " for each in (FLOOD, FILLER, HOG, BOMB)) + "; wait"
    assert not beside_the_neighbour(everything, timeout_sec=2)["ok"]
    assert session.sh("rm -rf filler .boxfleet/output; cat file; echo new > file") == "kept\n"
    assert peak_mib(fleet.workers[0].pid) - calm_mib < 16


def test_nothing_of_the_worker_or_a_neighbour_is_in_sight(fleet, open_session):
    session, neighbour, mark = open_session(), open_session(), unique("theirs")
    neighbour.sh(f"touch {mark} /tmp/{mark}; sleep 601 &")
    expect_ok(neighbour.put("t", [{"name": mark, "base64": b64(mark)}]))
    (fleet.blobs / mark).touch()
    mine = unique("mine")
    session.sh(f"touch {mine}")

    pruned = " -o ".join(f"-path {top}" for top in ("/proc", "/sys", "/usr"))
    names = f"-name {mark} -o -name {mine} -o -name boxfleet.yaml -o -type s"
    found = session.exec(rf"find / \( {pruned} \) -prune -o \( {names} \) -print")["stdout"]
    assert found == f"/workspace/{mine}\n"
    seen = session.exec("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline")["stdout"]
    assert "PATH=" in seen and SECRET not in seen and "boxfleet.yaml" not in seen
    assert (session.sleepers(601), neighbour.sleepers(601)) == (0, 1)


def test_no_descriptor_of_the_worker_or_the_channel_can_be_had(open_session):
    session = open_session()
    assert session.run("exec", argv=["ls", "/proc/self/fd"])["stdout"] == "0\n1\n2\n3\n"
    links = session.sh('for f in /proc/[0-9]*/fd/*; do echo "$f $(readlink $f)"; done')
    own = session.sh("echo $PPID").strip()
    assert "pipe:" in links and "socket:" not in links
    assert not [
        line for line in links.splitlines() if line.split("/")[2] in ("1", own) and line.split()[1:]
    ]
    assert not session.exec("cat /proc/1/environ")["ok"]


def test_the_fleets_servers_are_out_of_reach(fleet, open_session):
    session = open_session()
    for address in (fleet.server.url, f"//{fleet.brokers}"):
        server = urlsplit(address)
        attempt = session.exec(f"wget -O- http://{server.hostname}:{server.port}/")
        assert "refused" in attempt["stderr"]


def test_the_default_user_has_no_capability_and_no_user_namespace_to_gain_one(fleet):
    session = fleet.session()
    status = session.sh("cat /proc/self/status")
    assert f"CapEff:\t{'0' * 16}" in status and "NoNewPrivs:\t1" in status
    assert session.exec("unshare -U true")["exit_code"] == 1


def test_require_limits_makes_a_limit_that_is_not_enforced_fatal(site, fleet):
    if len(site.limits) == len(CRAMPED):
        assert "not enforced" not in fleet.workers[0].log()
        return
    profile = site.profile | {"pids": 50, "workspace_mb": 50}
    refusal = fleet.refusal_of(profile, fleet.enter, **site.env, BOXFLEET_REQUIRE_LIMITS="true")
    assert "require_limits is set, but " in refusal
    assert "workspace_mb" in refusal or "pids" in refusal
