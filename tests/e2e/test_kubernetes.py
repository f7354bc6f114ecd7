"""What is particular to the pods of the kubernetes backend, on a real cluster."""

import contextlib
import json
import os

import pytest

from harness import images
from harness.api_proxy import ApiProxy
from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.kubernetes import Namespace
from harness.util import HOLD, b64, given_time, wait_for

NOTES = {"name": "notes", "items": [{"key": "a", "path": "acme/note"}]}
TEMPLATE = {
    "metadata": {"labels": {"team": "a"}},
    "spec": {
        "volumes": [{"name": "notes", "configMap": NOTES}],
        "containers": [
            {
                "name": "sandbox",
                "env": [{"name": "LANG", "value": "C"}, {"name": "MINE", "value": "yes"}],
                "resources": {"requests": {"memory": "8Mi"}},
            }
        ],
    },
}
ABSENT_SECRET = {"spec": {"volumes": [{"name": "v", "secret": {"secretName": "absent"}}]}}
STUCK = {
    "huge": {"cpus": 4000},
    "unpullable": {"image": "localhost/absent:2"},
    "unmountable": {"pod_template": ABSENT_SECRET, "mounts": [{"source": "/v", "target": "/v"}]},
}
START_LIMITS = (4, 16, 64)


@pytest.fixture(scope="module")
def space(cluster, tmp_path_factory):
    with contextlib.closing(Namespace(cluster, tmp_path_factory.mktemp("space"))) as made:
        made.cli("create", "configmap", "notes", "--from-literal=a=hello")
        kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "runc"}
        made.cli("create", "-f", "-", input=json.dumps(kind | {"metadata": {"name": made.name}}))
        yield made


@pytest.fixture(scope="module")
def api_proxy(cluster):
    with cluster.network():
        made = ApiProxy(cluster.dial, cluster.sandbox_of)
    with contextlib.closing(made):
        yield made


@pytest.fixture(scope="module")
def fleet(brokers, cluster, space, api_proxy, tmp_path_factory):
    settings = cluster.settings(
        default=space.profile(memory_mb=64, workspace_mb=100),
        own=space.profile(
            pod_template=TEMPLATE,
            mounts=[{"source": "/notes/{tenant}", "target": "/notes"}],
            runtime=space.name,
            user=4321,
            network="open",
        ),
        small=space.profile(workspace_mb=1),
        proxied=space.profile(kubeconfig=space.write_kubeconfig(server=api_proxy.url)),
        unloaded=space.profile("localhost/absent:1", pull="never"),
        unscheduled=space.profile(pod_template={"spec": {"schedulerName": "the-test"}}),
        guestless=space.profile(guest_image=cluster.load(images.empty())),
        **{
            f"{name}-{seconds}": space.profile(start_sec=seconds, **flaw)
            for name, flaw in STUCK.items()
            for seconds in START_LIMITS
        },
    )
    made = Fleet(brokers, tmp_path_factory.mktemp("fleet"), workers=1, **settings)
    with contextlib.closing(made):
        yield made


def pod_of(fleet, session):
    return fleet.session_record(session)["sandbox"]


def hold(fleet, space, session, then="true"):
    """Returns the id of a job that runs until the test lets it go, and its pod."""
    session.sh("true")
    job, pod = session.start(f"{HOLD}; {then}"), pod_of(fleet, session)
    space.cli("exec", pod, "--", "sh", "-c", "until [ -e begun ]; do sleep 0.02; done")
    return job, pod


def test_a_pod_is_restricted_and_knows_nothing_of_the_cluster(fleet, space, session):
    status = dict(line.split(":\t", 1) for line in session.sh("cat /proc/self/status").splitlines())
    assert {status[key] for key in ("CapEff", "CapPrm", "CapBnd")} == {"0" * 16}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert session.sh("id -u; touch a /tmp/a; echo $HOME $LANG") == "1000\n/workspace C.UTF-8\n"
    for path in ("/x", "/boxfleet/x"):
        assert "Read-only" in session.exec(f"touch {path}")["stderr"]
    variables = dict(line.split("=", 1) for line in session.sh("env").splitlines())
    assert {value for name, value in variables.items() if "KUBERNETES" in name} == {""}
    assert "serviceaccount" not in session.sh("cat /proc/mounts")

    name = pod_of(fleet, session)
    assert name in space.names("pods", "-l", "boxfleet/network=none,boxfleet/profile=default")
    spec = space.pod(name)["spec"]
    assert spec["containers"][0]["resources"] == {
        "limits": {"cpu": "500m", "memory": "64Mi"},
        "requests": {"cpu": "50m", "memory": "64Mi"},
    }
    assert {"name": "workspace", "emptyDir": {"sizeLimit": "100Mi"}} in spec["volumes"]


def test_large_files_cross_tls_and_websocket_whole(session):
    data = os.urandom(5 << 20)
    expect_ok(session.put(1, [{"name": "big", "base64": b64(data)}]))
    session.sh("cp inbox/1/big outbox/1/")
    [file] = expect_ok(session.collect(1))["files"]
    assert file["blob"] == images.digest(data)


def test_a_template_adds_to_the_pod(fleet, space):
    session = fleet.session(profile="own", tenant="acme")
    assert session.sh("id -u; echo $LANG $MINE; cat /notes/note") == "4321\nC yes\nhello"
    pod = space.pod(pod_of(fleet, session))
    assert {"team": "a", "boxfleet/network": "open"}.items() <= pod["metadata"]["labels"].items()
    assert pod["spec"]["runtimeClassName"] == space.name
    assert pod["spec"]["containers"][0]["resources"]["requests"]["memory"] == "8Mi"


def test_a_pod_that_cannot_start_says_why_and_is_deleted(fleet, space):
    reasons = {
        "unloaded": ["localhost/absent:1", "ErrImageNeverPull"],
        "guestless": ["guest_image needs boxfleet-guest"],
    }
    jobs = {profile: fleet.session(profile=profile).start("true") for profile in reasons}
    for profile, words in reasons.items():
        expect_error(fleet.client.result(jobs[profile]), "failed", "sandbox_failed", *words)
    theirs = f"boxfleet/profile in ({','.join(reasons)})"
    wait_for(lambda: not space.names("pods", "-l", theirs), "their deletion")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("huge", ["Insufficient cpu", "no node can schedule it"]),
        ("unmountable", ['secret "absent" not found']),
        ("unpullable", ["connection refused", "localhost/absent:2"]),
    ],
)
def test_a_pod_that_is_stuck_times_out_with_the_clusters_reason(fleet, space, name, words):
    result = given_time(
        lambda seconds: fleet.session(profile=f"{name}-{seconds}").exec("true"),
        lambda result: words[0] in result["error"]["message"],
        START_LIMITS,
    )
    expect_error(result, "failed", "sandbox_failed", "start_sec", *words)
    theirs = f"boxfleet/profile in ({','.join(f'{name}-{n}' for n in START_LIMITS)})"
    wait_for(lambda: not space.names("pods", "-l", theirs), "their deletion")


def start_unscheduled(fleet, space):
    """A job, and its pod, which no kubelet sees until `schedule`."""
    selector = ("pods", "-l", "boxfleet/profile=unscheduled")
    before = space.names(*selector)
    job = fleet.session(profile="unscheduled").start("echo ran")
    [pod] = wait_for(lambda: space.names(*selector) - before, "its pod")
    return job, pod


def schedule(space, pod):
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod}}
    space.cli("create", "-f-", input=json.dumps(binding | {"target": {"name": "node"}}))


def report_pull(space, pod, reason, message):
    """As a kubelet would."""
    state = {"waiting": {"reason": reason, "message": message}}
    container = {"name": "guest", "image": "i", "imageID": "", "ready": False, "restartCount": 0}
    status = {"status": {"initContainerStatuses": [container | {"state": state}]}}
    space.cli("patch", "pod", pod, "--subresource=status", "-p", json.dumps(status))


def test_a_pull_that_is_throttled_is_waited_for(fleet, space):
    job, pod = start_unscheduled(fleet, space)
    uid = space.pod(pod)["metadata"]["uid"]
    report_pull(space, pod, "ErrImagePull", "pull QPS exceeded")
    report_pull(space, pod, "ImagePullBackOff", 'Back-off pulling image "i"')
    schedule(space, pod)
    assert expect_ok(fleet.client.result(job))["stdout"] == "ran\n"
    assert space.pod(pod)["metadata"]["uid"] == uid


def test_a_pull_that_cannot_succeed_fails_at_once(fleet, space):
    job, pod = start_unscheduled(fleet, space)
    message = 'failed to resolve reference "i": i: not found'
    report_pull(space, pod, "ErrImagePull", message)
    result = fleet.client.result(job)
    expect_error(result, "failed", "sandbox_failed", message, "imagePullSecrets")
    assert "start_sec" not in result["error"]["message"]


def test_a_pod_that_is_deleted_before_it_runs_is_made_again(fleet, space):
    job, pod = start_unscheduled(fleet, space)
    space.cli("delete", "pod", pod, "--wait=false")
    wait_for(lambda: pod in space.names(), "the next pod")
    schedule(space, pod)
    assert expect_ok(fleet.client.result(job))["stdout"] == "ran\n"


def test_a_default_limit_on_ephemeral_storage_is_raised_to_the_volumes(
    cluster, new_fleet, tmp_path
):
    """GKE Autopilot sets one as this LimitRange does."""
    with contextlib.closing(Namespace(cluster, tmp_path)) as space:
        limits = [{"type": "Container", "default": {"ephemeral-storage": "1Gi"}}]
        kind = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "defaults"}}
        space.cli("create", "-f-", input=json.dumps(kind | {"spec": {"limits": limits}}))
        profiles = {"default": space.profile(workspace_mb=1000), "s": space.profile(workspace_mb=9)}
        fleet = new_fleet(workers=1, **cluster.settings(**profiles))
        sessions = {"2064Mi": fleet.session(), "1Gi": fleet.session(profile="s")}
        jobs = [session.start("true") for session in sessions.values()]
        for job, (size, session) in zip(jobs, sessions.items(), strict=True):
            expect_ok(fleet.client.result(job))
            resources = space.pod(pod_of(fleet, session))["spec"]["containers"][0]["resources"]
            assert {each["ephemeral-storage"] for each in resources.values()} == {size}


def test_a_full_quota_is_waited_for_a_little_and_then_named(
    cluster, api_proxy, new_fleet, tmp_path
):
    with contextlib.closing(Namespace(cluster, tmp_path)) as space:
        space.cli("create", "quota", "few", "--hard=pods=1,limits.memory=1Gi,limits.cpu=1")
        wait_for(lambda: '"used"' in space.cli("get", "quota", "-o=json"), "the quota to count")
        profile = space.profile(kubeconfig=space.write_kubeconfig(server=api_proxy.url))
        fleet = new_fleet(workers=1, **cluster.settings(default=profile))
        asking = f"POST .*/{space.name}/pods$"

        api_proxy.faults.append((asking, "lose"))  # so the next try finds the quota full
        fleet.session().sh("true")
        refused = fleet.session().exec("true")
        expect_error(refused, "failed", "sandbox_failed", "exceeded quota: few", "raise the")

        # The real quota cannot be lifted for certain within the seconds that a worker waits.
        space.cli("delete", "quota", "few")
        wait_for(lambda: fleet.session().exec("true")["ok"], "the quota to be lifted")
        api_proxy.faults.append((asking, (403, {}, refused["error"]["message"])))
        fleet.session().sh("true")
        assert not api_proxy.faults


def test_creation_survives_lost_answers_and_a_busy_server(fleet, space, api_proxy):
    asking = f"POST .*/{space.name}/pods$"
    api_proxy.faults += [(asking, fault) for fault in ((429, {"Retry-After": 1}), 500, "lose")]
    api_proxy.faults += [("watch=1", 503), ("watch=1", 410), ("/exec", 429), ("/exec", "drop")]
    asked, before = len(api_proxy.times(asking)), space.names()
    session = fleet.session(profile="proxied")
    session.sh("true")
    assert not api_proxy.faults
    assert space.names() - before == {pod_of(fleet, session)}
    refused, again, *_ = api_proxy.times(asking)[asked:]
    assert again - refused >= 1


def test_a_server_that_stays_busy_fails_the_job(fleet, space, api_proxy):
    asking = f"POST .*/{space.name}/pods$"
    api_proxy.faults += [(asking, 429)] * 100
    result = fleet.session(profile="proxied").exec("true")
    left, api_proxy.faults = len(api_proxy.faults), []
    expect_error(result, "failed", "sandbox_failed", "429", "tries")
    assert result["error"]["retryable"] and left > 50


def test_a_job_outlives_its_exec(fleet, space, api_proxy):
    job, pod = hold(fleet, space, fleet.session(profile="proxied"), "echo done; exit 7")
    assert api_proxy.cut(pod)
    space.cli("exec", pod, "--", "touch", "go")
    result = fleet.client.result(job)
    assert (result["exit_code"], result["stdout"]) == (7, "done\n")
    wait_for(lambda: space.cli("exec", pod, "--", "ps").count("guest relay") == 1, "one relay")


def test_a_pod_that_is_deleted_by_force_loses_the_job(fleet, space, session):
    job, pod = hold(fleet, space, session)
    space.cli("delete", "pod", pod, "--force")
    expect_error(fleet.client.result(job), "lost", "sandbox_lost", "deleted")
    session.sh("true")
    assert pod_of(fleet, session) != pod


def test_a_pod_gets_a_short_grace_period_before_none(fleet, api_proxy):
    session = fleet.session(profile="proxied")
    session.sh("true")
    deleting = f"DELETE .*/{pod_of(fleet, session)}\\?gracePeriodSeconds="
    expect_ok(session.op("close"))
    [at_once] = wait_for(lambda: api_proxy.times(deleting + "0"), "the pod's deletion")
    [short] = api_proxy.times(deleting + "1")
    assert short < at_once


def test_an_evicted_pod_keeps_its_grace_period_while_the_api_fails(fleet, space, api_proxy):
    job, pod = hold(fleet, space, fleet.session(profile="proxied"))
    api_proxy.faults += [(f"GET .*/pods/{pod}$", (403, {}))]
    space.cli("delete", "pod", pod, "--wait=false", "--grace-period=200")
    notice = f"{pod} is being evicted, with a grace period of 300 s"
    wait_for(lambda: notice in fleet.workers[0].log(), "the pod's own period to be assumed")
    space.cli("exec", pod, "--", "touch", "go")
    expect_ok(fleet.client.result(job))


def test_a_workspace_past_its_size_is_evicted(fleet):
    result = fleet.session(profile="small").exec(f"head -c 3000000 /dev/zero > big; {HOLD}")
    expect_error(result, "lost", "sandbox_lost", "evicted", "workspace", "1Mi")


def test_a_worker_whose_pods_are_refused_withdraws_its_profile(
    cluster, space, api_proxy, new_fleet
):
    profile = space.profile(kubeconfig=space.write_kubeconfig(server=api_proxy.url))
    fleet = new_fleet(workers=1, **cluster.settings(default=profile) | {"lease_sec": 3})

    def heartbeat(field):
        return fleet.redis.hget("bf:worker:w1", field)

    api_proxy.faults += [(f"POST .*/{space.name}/pods", (403, {}, "a webhook denied it"))] * 1000
    try:
        expect_error(fleet.session().exec("true"), "failed", "sandbox_failed", "webhook")
        wait_for(lambda: "webhook" in heartbeat("trouble"), "the worker to report it")
        assert heartbeat("unavailable") == "default"
    finally:
        api_proxy.faults.clear()
    wait_for(lambda: not heartbeat("unavailable"), "the profile to be offered")
