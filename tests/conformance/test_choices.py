"""A session's choices reach every backend."""

import contextlib

import pytest

from harness import images
from harness.client import expect_error, expect_ok
from harness.container_sites import ContainerSite, Kubernetes
from harness.oci import DistributionRegistry, OciImage, entry, layer

HOLD_100_MB = "head -c 100000000 /dev/zero | tail | wc -c"


def test_a_chosen_memory_limit_is_enforced(site, session):
    if "memory_mb" not in site.limits:
        pytest.skip("memory_mb is not enforced here")
    assert session.sh(f"echo kept > file; {HOLD_100_MB}") == "100000000\n"
    expect_ok(session.op("configure", memory_mb=64))
    assert session.sh("cat file") == "kept\n"
    assert session.exec(HOLD_100_MB)["limits_hit"] == ["memory_mb"]


@pytest.fixture
def publish(site, tmp_path):
    """Makes an image with a /version available. It has the `pattern` and the workers' `env`."""
    with contextlib.ExitStack() as stack:
        if isinstance(site, ContainerSite):

            def make(version):
                files = images.busybox_files() | {"version": version.encode()}
                return site.server.load(images.Image(f"task-{version}", files, Env=["PATH=/bin"]))

            make.pattern, make.env = "localhost/task-*", {}
        else:
            registry = stack.enter_context(contextlib.closing(DistributionRegistry(tmp_path)))

            def make(version):
                image = OciImage(layer(entry("version", version.encode())))
                return registry.push(image, f"task-{version}:1")

            make.pattern, make.env = f"{registry.host}/task-*", registry.env
        yield make


@pytest.mark.exhaustive
def test_a_session_and_its_fork_run_the_image_that_it_chose(site, new_fleet, publish):
    first, second = publish("a"), publish("b")
    profiles = {"default": {"choices": {"images": [publish.pattern]}}}
    if isinstance(site, Kubernetes):
        profiles["default"]["pull"] = "never"  # or it would wait for the absent registry
    guest = str(images.STATIC_GUEST)
    fleet = new_fleet(workers=1, env=publish.env, guest=guest, profiles=profiles)
    session, fork = fleet.session(), fleet.session()
    session.sh("echo kept > file; test ! -e /version")

    expect_ok(session.op("configure", image=first))
    assert session.sh("cat /version file") == "akept\n"
    if site.has_root:
        session.sh("touch /changed", user="root")
        expect_ok(session.op("configure", image=first))
        session.sh("test -e /changed")
    expect_ok(fork.snapshot("restore", snapshot=session.exec("true")["snapshot"]))
    assert fork.sh("cat /version file") == "akept\n"
    assert fork.exec("test -e /changed")["ok"] == site.has_root

    expect_ok(session.op("configure", image=second))
    assert session.sh("cat /version file; test ! -e /changed") == "bkept\n"
    expect_ok(session.op("configure", image=second.replace("task-b", "task-missing")))
    expect_error(session.exec("true"), "failed", "sandbox_failed", "task-missing")
    expect_ok(session.op("configure", reset=["image"]))
    assert session.sh("cat file; test ! -e /version") == "kept\n"

    snapshot = fork.exec("true")["snapshot"]
    fleet.workers[0].stop()
    fleet.reconfigure(default={})
    fleet.add("worker", "w2")
    late = fleet.session()
    expect_ok(late.snapshot("restore", snapshot=snapshot))
    result = expect_ok(late.exec("cat file; test ! -e /version"))
    assert result["stdout"] == "kept\n" and "choices.images" in str(result["warnings"])


def test_metrics_follow_what_the_sandbox_uses(session):
    def sample():
        return expect_ok(session.op("metrics"))["samples"][-1]

    limits = expect_ok(session.op("status"))["session_info"]
    unused = sample()
    assert (unused["cpu_percent"], unused["memory_bytes"], unused["disk_bytes"]) == (0, 0, 0)
    assert unused["memory_limit_bytes"] > 0 and unused["disk_limit_bytes"] > 0
    assert expect_ok(session.exec("true"))["sandbox_state"] == "created"
    before = sample()
    assert before["memory_bytes"] > 0
    assert limits["memory_mb"] in (0, before["memory_limit_bytes"] >> 20)

    session.sh("head -c 3000000 /dev/urandom > file")
    hold = "x=$(head -c 20000000 /dev/zero | tr '\\0' a); echo held; while :; do :; done"
    session.spawn("busy", hold)
    session.tail("busy").expect("held")
    after = sample()
    assert after["memory_bytes"] > before["memory_bytes"] + 15_000_000
    assert 2_900_000 < after["disk_bytes"] - before["disk_bytes"] < 6_000_000
    assert after["cpu_percent"] > 0
    assert expect_ok(session.op("metrics"))["samples"][-3:-1] == [before, after]
    expect_ok(session.process("stop", name="busy"))
