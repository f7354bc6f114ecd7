"""Sessions whose pods are evicted. tests/deploy/test_trial.py drains one of two nodes."""

import contextlib
import json
import signal

import pytest

from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.kubernetes import Namespace, add_volumes
from harness.util import HOLD, wait_for

PROTECTED = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}
# Its file changes after the job's own save, and only when the test says so.
BACKGROUND = "(until [ -e /dev/shm/write ]; do sleep 0.05; done; echo late > late) >&- 2>&- &"


@pytest.fixture(scope="module")
def space(cluster, tmp_path_factory):
    with contextlib.closing(Namespace(cluster, tmp_path_factory.mktemp("space"))) as made:
        yield made


@pytest.fixture(scope="module")
def fleet(brokers, cluster, space, tmp_path_factory):
    small = {"memory_mb": 64, "checkpoint_sec": 3600}
    settings = cluster.settings(
        default=space.profile(**small),
        lazy=space.profile(durable=False, **small),
        warm=space.profile(warm=1, **small),
    )
    made = Fleet(brokers, tmp_path_factory.mktemp("fleet"), workers=1, drain_sec=0.1, **settings)
    with contextlib.closing(made):
        yield made


def pod_of(fleet, session):
    return fleet.session_record(session).get("sandbox")


def run_in(space, pod, script):
    space.cli("exec", pod, "--", "sh", "-c", script)


def hold(fleet, space, session, command, **fields):
    """Starts a command, and returns its job and its pod once it has reached HOLD."""
    session.sh("true")
    job, pod = session.start(command, timeout_sec=600, **fields), pod_of(fleet, session)
    run_in(space, pod, "until [ -e begun ]; do sleep 0.02; done")
    return job, pod


def evict(space, pod, **options):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    path = f"/api/v1/namespaces/{space.name}/pods/{pod}/eviction"
    space.cli(
        "create", "--raw", path, "-f-", input=json.dumps(eviction | {"deleteOptions": options})
    )


def await_notice(fleet, pod, times=1):
    def count():
        return sum(each.log().count(f"{pod} is being evicted") for each in fleet.daemons)

    wait_for(lambda: count() >= times, "the worker to notice the eviction")


def expect_moved(result, stdout):
    assert (expect_ok(result)["stdout"], result["sandbox_state"]) == (stdout, "restored")


def test_a_drain_lets_commands_finish_and_loses_no_file(fleet, cluster, space):
    busy, idle = fleet.session(), fleet.session(profile="lazy")
    idle.sh(f"echo early > early; {BACKGROUND}")
    job, pod = hold(fleet, space, busy, f"echo first >> runs; {HOLD}; echo done")
    queued = busy.start("echo second >> runs; cat runs")
    run_in(space, pod_of(fleet, idle), "touch /dev/shm/write; until [ -s late ]; do :; done")
    warm = ("pods", "-l", "boxfleet/profile=warm", "--field-selector=status.phase=Running")
    old = wait_for(lambda: space.names(*warm), "a warm pod") | space.names()

    metadata = space.pod(pod)["metadata"]
    volumes = cluster.folder / "data/var/lib/kubelet/pods" / metadata["uid"] / "volumes"
    assert volumes.exists()
    ours = f"--pod-selector=boxfleet/fleet={metadata['labels']['boxfleet/fleet']}"
    with cluster.draining("node", "--delete-emptydir-data", ours):
        await_notice(fleet, pod)
        wait_for(lambda: space.names() & old == {pod}, "the idle pods to go")
        run_in(space, pod, "touch go")
        result = expect_ok(fleet.client.result(job))
        assert (result["stdout"], result["saved"]) == ("done\n", True)

    result = fleet.client.result(queued)
    expect_moved(result, "first\nsecond\n")
    assert "evicted" in result["warnings"][0]
    expect_moved(idle.exec("cat early late"), "early\nlate\n")
    assert not old & wait_for(lambda: space.names(*warm), "a new warm pod")
    wait_for(lambda: not volumes.exists(), "its container to end before its grace period does")


def test_commands_that_outlast_the_grace_period_are_stopped_and_saved(fleet, space):
    once, repeated = fleet.session(profile="lazy"), fleet.session()
    job, pod = hold(fleet, space, once, f"echo part | tee part; {HOLD}")
    script = f"echo run >> runs; [ -e begun ] || {{ {HOLD}; }}; cat runs"
    again, other_pod = hold(fleet, space, repeated, script, retry=True)
    for each in (pod, other_pod):
        evict(space, each, gracePeriodSeconds=12)

    result = fleet.client.result(job)
    expect_error(result, "cancelled", "cancelled", "evicted")
    assert result["stdout"] == "part\n"
    expect_moved(once.exec("cat part"), "part\n")
    result = fleet.client.result(again)
    expect_moved(result, "run\nrun\n")
    assert result["attempt"] == 2


def test_autoscalers_may_evict_a_warm_pod_until_a_session_takes_it(fleet, space):
    def annotations(pod):
        return space.pod(pod)["metadata"]["annotations"]

    wait_for(lambda: fleet.redis.hget("bf:worker:w1", "warm") == "1", "a warm sandbox")
    [pod] = space.names("pods", "-l", "boxfleet/profile=warm")
    assert annotations(pod) == {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
    warm, cold = fleet.session(profile="warm"), fleet.session()
    cold.sh("true")
    warm.sh("kill 1; kill -INT 1")  # which is no eviction
    assert pod_of(fleet, warm) == pod
    wait_for(lambda: annotations(pod) == PROTECTED, "its annotations")
    assert annotations(pod_of(fleet, cold)) == PROTECTED
    assert warm.exec("true")["sandbox_state"] == "reused"


@pytest.mark.exhaustive
def test_a_process_that_a_client_follows_may_finish(fleet, space, session):
    session.spawn("p", f"{HOLD}; echo done")
    reading = fleet.client.send(session.job("process", op="read", name="p", wait_sec=120))
    pod = pod_of(fleet, session)
    evict(space, pod)
    await_notice(fleet, pod)
    assert session.exec("touch go")["sandbox_state"] == "reused"
    assert expect_ok(fleet.client.result(reading))["stdout"] == "done\n"
    wait_for(lambda: pod not in space.names(), "the pod to go")


@pytest.mark.exhaustive
def test_the_next_worker_learns_of_the_eviction(fleet, space, session):
    job, pod = hold(fleet, space, session, f"{HOLD}; echo kept | tee file")
    evict(space, pod)
    await_notice(fleet, pod)
    first = fleet.workers[0]
    fleet.add("worker", "w2")
    first.stop()
    await_notice(fleet, pod, 2)
    run_in(space, pod, "touch go")
    assert expect_ok(fleet.client.result(job))["stdout"] == "kept\n"
    wait_for(lambda: pod not in space.names(), "the pod to go")
    expect_moved(session.exec("cat file"), "kept\n")


@pytest.mark.exhaustive
def test_a_followed_process_outlives_its_worker_in_an_evicted_pod(cluster, space, new_fleet):
    fleet = new_fleet(workers=1, drain_sec=0.1, **cluster.settings(default=space.profile()))
    session, first = fleet.session(), fleet.workers[0]
    session.spawn("p", f"{HOLD}; echo done")
    pod = pod_of(fleet, session)
    fleet.add("worker", "w2")
    first.signal(signal.SIGSTOP)  # so that only the second worker sees the eviction
    evict(space, pod)
    first.kill()
    reading = fleet.client.send(session.job("process", op="read", name="p", wait_sec=120))
    assert session.exec("touch go")["sandbox_state"] == "reused"
    assert expect_ok(fleet.client.result(reading))["stdout"] == "done\n"


@pytest.mark.exhaustive
def test_a_drain_needs_no_flag_for_pods_on_ephemeral_volumes(cluster, space, new_fleet, tmp_path):
    claim = {
        "storageClassName": add_volumes(cluster, tmp_path, 6),
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    volume = {"ephemeral": {"volumeClaimTemplate": {"spec": claim}}}
    volumes = [{"name": name} | volume for name in ("guest", "workspace", "tmp")]
    profile = space.profile(pod_template={"spec": {"volumes": volumes}})
    fleet = new_fleet(workers=1, **cluster.settings(default=profile))
    session = fleet.session()
    session.sh("echo kept > file")
    fleet_label = space.pod(pod_of(fleet, session))["metadata"]["labels"]["boxfleet/fleet"]
    with cluster.draining("node", f"--pod-selector=boxfleet/fleet={fleet_label}"):
        pass
    expect_moved(session.exec("cat file"), "kept\n")
