"""What is particular to `root: true` on Kubernetes. tests/conformance has the rest."""

import pytest

from harness.client import expect_error


def template(container=None, **spec):
    return {
        "pod_template": {"spec": spec | {"containers": [{"name": "sandbox"} | (container or {})]}}
    }


def mounting(name, path, **spec):
    return template({"volumeMounts": [{"name": name, "mountPath": path}]}, **spec)


def test_a_pod_that_would_let_root_out_is_refused(new_root_fleet):
    fleet = new_root_fleet("kubernetes", schedulers=0, workers=0)
    scratch = [{"name": "extra", "emptyDir": {}}]
    of_node = [{"name": "extra", "hostPath": {"path": "/nonexistent"}}]
    for changes, words in [
        (template({"securityContext": {"capabilities": {"add": ["MKNOD"]}}}), "add must be"),
        (template({"securityContext": {"procMount": "Unmasked"}}), "procMount must be"),
        (template({"livenessProbe": {"exec": {"command": ["true"]}}}), "no livenessProbe"),
        (template(restartPolicy="OnFailure"), 'restartPolicy must be "Never"'),
        ({"user": 70000}, "at most 65535"),
        (mounting("guest", "/again"), "could replace the guest"),
        (mounting("extra", "/boxfleet/boxfleet-guest", volumes=scratch), "could replace the guest"),
        (mounting("extra", "/node", volumes=of_node), "set-user-id program"),
    ]:
        assert words in fleet.refusal_of(fleet.site.profile | changes)
    fleet.site.space.enforce("restricted")
    assert "Pod Security level is baseline" in fleet.refusal_of(fleet.site.profile)


@pytest.mark.exhaustive
def test_a_node_without_user_namespaces_is_used_unless_they_are_demanded(new_root_fleet):
    demanding = template(hostUsers=False) | {"start_sec": 10}
    fleet = new_root_fleet("kubernetes", profiles={"default": {}, "demanding": demanding})
    session = fleet.session()
    first_id = session.sh("cat /proc/self/uid_map", user="root").split()[1]
    pod = fleet.site.space.pod(fleet.session_record(session)["sandbox"])["spec"]
    assert pod["restartPolicy"] == "Never"
    assert pod["containers"][0]["resources"]["limits"]["ephemeral-storage"]

    demanded = fleet.session(profile="demanding").exec("true")
    is_missing = "gives no user namespaces" in fleet.workers[0].log()
    assert is_missing == (first_id == "0") == ("hostUsers" not in pod) == (not demanded["ok"])
    if is_missing:
        expect_error(demanded, "failed", "sandbox_failed", "user namespaces")


@pytest.mark.exhaustive
def test_a_guest_image_without_the_guest_is_named(new_root_fleet):
    fleet = new_root_fleet("kubernetes", workers=0)
    fleet.reconfigure(default={"guest_image": fleet.site.profile["image"]})
    fleet.add("worker", "w1")
    result = fleet.session().exec("true")
    expect_error(result, "failed", "sandbox_failed", "guest_image needs boxfleet-guest")
