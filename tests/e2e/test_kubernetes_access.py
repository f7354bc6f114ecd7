"""How a worker finds a cluster and proves who it is, and what it says when it cannot."""

import contextlib
import json

import pytest

from harness.kubernetes import API_PORT, Namespace
from harness.util import b64, wait_for

PLUGIN = """#!/bin/sh
cd "$(dirname "$0")"
echo "$1 $WHO $KUBERNETES_EXEC_INFO" >> calls
token=$(head -n 1 tokens)
sed -i 1d tokens
printf '{"status": {"token": "%s", "expirationTimestamp": "%s"}}' $token
"""


@pytest.fixture(scope="module")
def space(cluster, tmp_path_factory):
    with contextlib.closing(Namespace(cluster, tmp_path_factory.mktemp("space"))) as made:
        yield made


def test_in_a_pod_the_token_is_reread(cluster, new_fleet, tmp_path):
    with contextlib.closing(Namespace(cluster, tmp_path)) as space:
        account = tmp_path / "account"
        account.mkdir()
        (account / "ca.crt").write_bytes((cluster.folder / "ca.crt").read_bytes())
        (account / "namespace").write_text(space.name)
        (account / "token").write_text(space.token)
        # As in a pod, but with the machine's files.
        as_pod = (
            'mount -t tmpfs tmpfs /run; mkdir -p "$1"; mount --bind "$0" "$1"; shift; exec "$@"'
        )
        place = "/run/secrets/kubernetes.io/serviceaccount"
        enter = [*cluster.enter, "unshare", "--mount", "sh", "-ec", as_pod, account, place]
        env = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(API_PORT)}
        env |= {"KUBECONFIG": "", "HOME": str(tmp_path)}
        profile = space.profile()
        del profile["kubeconfig"]
        settings = cluster.settings(default=profile) | {"enter": enter}
        fleet = new_fleet(workers=1, env=env, **settings)

        space.cli("create", "serviceaccount", "next")
        subject = f"--serviceaccount={space.name}:next"
        space.cli("create", "rolebinding", "next", "--role=worker", subject)
        (account / "token").write_text(space.new_token("next") + "\n")
        space.cli("delete", "rolebinding", "worker")
        fleet.session().sh("true")


@pytest.mark.exhaustive
def test_a_namespace_that_is_created_again_owns_the_new_pods(cluster, new_fleet, tmp_path):
    with contextlib.closing(Namespace(cluster, tmp_path)) as space:
        token = tmp_path / "token"
        token.write_text(space.token)
        profile = space.profile(kubeconfig=space.write_kubeconfig({"tokenFile": str(token)}))
        fleet = new_fleet(workers=1, **cluster.settings(default=profile))
        space.cli("delete", "namespace", space.name)
        space.create()
        token.write_text(space.token)
        wait_for(lambda: not fleet.redis.hget("bf:worker:w1", "unavailable"), "the profile")

        session = fleet.session()
        session.sh("true")
        [owner] = space.pod(fleet.session_record(session)["sandbox"])["metadata"]["ownerReferences"]
        assert owner["uid"] == space.cli("get", "ns", space.name, "-o=jsonpath={.metadata.uid}")


def test_every_kind_of_kubeconfig_reaches_the_same_pods(cluster, space, new_fleet):
    (space.folder / "token").write_text(space.token)
    keys = {"client-certificate-data": "admin.crt", "client-key-data": "admin.key"}
    inline = {key: b64((cluster.folder / name).read_bytes()) for key, name in keys.items()}
    named = {"server": f"https://localhost:{API_PORT}", "tls-server-name": "kubernetes.default.svc"}
    careless = {"server": named["server"], "insecure-skip-tls-verify": True}
    profiles = {
        "files": space.profile(kubeconfig=str(cluster.folder / "kubeconfig"), namespace=space.name),
        "inline": space.profile(kubeconfig=space.write_kubeconfig(inline, **named), context="x"),
        "file": space.profile(
            kubeconfig=space.write_kubeconfig({"tokenFile": "token"}, **careless)
        ),
    }
    fleet = new_fleet(workers=1, **cluster.settings(**profiles))
    sessions = [fleet.session(profile=profile) for profile in profiles]
    for job in [session.start("true") for session in sessions]:
        assert fleet.client.result(job)["ok"]
    assert {fleet.session_record(session)["sandbox"] for session in sessions} <= space.names()


def test_a_plugin_runs_again_only_when_its_token_is_old_or_refused(cluster, space, new_fleet):
    (space.folder / "plugin").write_text(PLUGIN)
    (space.folder / "plugin").chmod(0o755)
    lines = ["wrong 2999-01-01T00:00:00Z", f"{space.token} 2000-01-01T00:00:00Z"]
    (space.folder / "tokens").write_text("\n".join([*lines, f"{space.token} 2999-01-01T00:00:00Z"]))
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin"}
    plugin |= {"args": ["get"], "env": [{"name": "WHO", "value": "me"}]}
    profile = space.profile(kubeconfig=space.write_kubeconfig({"exec": plugin}))
    new_fleet(workers=1, **cluster.settings(default=profile)).session().sh("true")

    calls = (space.folder / "calls").read_text().splitlines()
    assert len(calls) == 3 and calls[0].startswith("get me ")
    assert json.loads(calls[0].removeprefix("get me "))["apiVersion"] == plugin["apiVersion"]


def test_a_worker_that_cannot_use_the_cluster_says_what_to_do(cluster, space, new_fleet):
    fleet = new_fleet(schedulers=0, workers=0)
    admin = str(cluster.folder / "kubeconfig")
    host_path = {"volumes": [{"name": "host", "hostPath": {"path": str(space.folder)}}]}
    failing = {"exec": {"command": "sh", "args": ["-c", "echo log in first >&2; exit 1"]}}
    kubeconfig = space.write_kubeconfig
    cases = [
        ({"kubeconfig": str(space.folder / "absent")}, "name a kubeconfig"),
        ({"context": "y"}, 'no context "y": choose among its contexts (x)'),
        ({"kubeconfig": kubeconfig(server=f"https://localhost:{API_PORT}")}, "its authority"),
        ({"kubeconfig": kubeconfig(**{"certificate-authority-data": ""})}, "its authority"),
        ({"kubeconfig": kubeconfig({"token": "wrong"})}, "renew the token"),
        ({"kubeconfig": kubeconfig({"auth-provider": {}})}, "auth-provider is not supported"),
        ({"kubeconfig": kubeconfig(failing)}, "log in first"),
        ({"namespace": "default"}, "may not get namespaces, create pods,"),
        ({"kubeconfig": admin, "namespace": "absent"}, "no namespace absent"),
        ({"runtime": "absent"}, "create that RuntimeClass"),
        ({"mounts": [{"source": "/srv/data", "target": "/data"}]}, "pod_template.spec.volumes"),
        ({"pod_template": {"spec": host_path}}, 'PodSecurity "restricted'),
        ({"pod_template": {"spec": {"nodeSelecter": {}}}}, "nodeSelecter"),
        ({"pod_template": {"spec": {"hostPID": True}}}, "spec.hostPID must be false"),
    ]
    for changes, words in cases:
        assert words in fleet.refusal_of(space.profile(**changes), cluster.enter)
