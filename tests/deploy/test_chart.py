"""What the chart renders, with no cluster."""

import json
import re
import subprocess

import jsonschema
import pytest
import yaml

from deploy.release import CHART
from harness.enclosure import run_tool
from harness.images import STATIC_GUEST
from harness.kubernetes import EXAMPLE
from harness.util import ROOT

REQUIRED = {
    "image.repository": "registry.example/boxfleet",
    "kafka.brokers": "kafka:9092",
    "redis.url": "rediss://redis",
    "s3.bucket": "bucket",
    "s3.auth.existingSecret": "s3",
}
EVERYTHING = {
    "dashboard.enabled": True,
    "dashboard.redisAuth": {"user": "viewer", "existingSecret": "viewer"},
    "imagePullSecrets": [{"name": "registry"}],
    "kafka.sasl.existingSecret": "kafka",
    "kafka.tls": {"existingSecret": "kafka-tls", "certKey": "tls.crt", "keyKey": "tls.key"},
    "monitoring.alerts.enabled": True,
    "monitoring.grafanaDashboard.enabled": True,
    "monitoring.serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "redis.auth": {"user": "fleet", "existingSecret": "redis"},
    "sandboxes.quota.pods": 9,
    "worker.autoscaling.keda.enabled": True,
}


def flags(values):
    return [f"--set-json={key}={json.dumps(value)}" for key, value in values.items()]


class Rendered(list):
    def all(self, kind):
        return [each for each in self if each["kind"] == kind]

    def one(self, kind, name=""):
        [found] = [each for each in self.all(kind) if each["metadata"]["name"].endswith(name)]
        return found

    def pod(self, component):
        return self.one("Deployment", component)["spec"]["template"]

    def config(self, component):
        return yaml.safe_load(self.pod(component)["metadata"]["annotations"]["boxfleet/config"])


@pytest.fixture(scope="module")
def render(helm):
    def run(values=(), name="boxfleet"):
        argv = [helm, "template", name, CHART, "-n=prod", *flags(REQUIRED | dict(values))]
        return Rendered(filter(None, yaml.safe_load_all(run_tool(argv))))

    return run


@pytest.fixture(scope="module")
def refusal(helm):
    def run(values):
        argv = [helm, "template", CHART, "-n=prod", *flags(values)]
        done = subprocess.run(argv, capture_output=True, text=True)
        assert done.returncode == 1
        return done.stderr

    return run


@pytest.fixture(scope="module")
def plain(render):
    return render()


@pytest.fixture(scope="module")
def full(render):
    return render(EVERYTHING)


@pytest.mark.parametrize("values", [{}, REQUIRED, REQUIRED | EVERYTHING])
def test_lint_passes(helm, values):
    run_tool([helm, "lint", "--strict", CHART, *flags(values)])


def test_it_has_the_programs_version():
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    assert run_tool([STATIC_GUEST.with_name("boxfleet"), "--version"]) == f"boxfleet {version}\n"


@pytest.mark.parametrize("missing", [*([key] for key in REQUIRED), list(REQUIRED)], ids=",".join)
def test_just_the_missing_values_are_named(refusal, missing):
    said = refusal({key: value for key, value in REQUIRED.items() if key not in missing})
    assert sorted(re.findall(r"(\S+) is required", said)) == sorted(missing)


@pytest.mark.parametrize(
    "values, words",
    [
        ({"worker.replica": 3}, "replica"),
        ({"worker.replicas": "many"}, "/worker/replicas"),
        ({"redis.url": "redis:6379"}, "/redis/url"),
        ({"redis.url": "redis://:secret@redis"}, "use redis.auth"),
        ({"redis.auth.user": "fleet"}, "redis.auth.existingSecret is required"),
        ({"dashboard.redisAuth.user": "viewer"}, "dashboard.redisAuth.existingSecret is required"),
        ({"redis.url": "redis://redis", "redis.tls.existingSecret": "tls"}, "starts with rediss"),
        ({"image.repository": "registry.example:5000/boxfleet:1"}, "give it as image.tag"),
        ({"image.repository": "boxfleet@sha256:00"}, "give it as image.tag"),
        ({"profiles.default.namespace": "other"}, "profiles.default.namespace is outside"),
        ({"config.redis": "redis://:secret@redis"}, "config.redis has a login"),
        ({"s3.bucket": "s3://bucket"}, "/s3/bucket"),
        ({"profiles.big.cpus": 4}, "profiles.big.image is required"),
        ({"profiles.default.root": True}, "set sandboxes.podSecurity to baseline"),
        ({"profiles.default": None}, "at least one profile"),
        ({"config.profiles": {}}, "write them under profiles"),
        ({"sandboxes.namespace": "prod"}, "cannot be the release's"),
        ({"worker.autoscaling.minReplicas": 11}, "above maxReplicas"),
        (EVERYTHING | {"worker.autoscaling.hpa.enabled": True}, "not both"),
    ],
)
def test_a_wrong_value_is_named(refusal, values, words):
    assert words in refusal(REQUIRED | values)


def test_no_secret_is_taken_as_a_setting(refusal):
    table = (ROOT / "lib/config/config.h").read_text()
    settings = re.findall(r"X\(SECRET, (\w+_\w+),", table)
    properties = ["sasl.password", "ssl.key.password", "ssl.key.pem"]
    config = dict.fromkeys(settings, "canary") | {"kafka": dict.fromkeys(properties, "canary")}
    said = refusal(REQUIRED | {"config": config})
    assert set(re.findall(r"config\.(?:kafka\.)?(\S+) is a secret", said)) == {
        *settings,
        *properties,
    }
    assert settings and "canary" not in said


def test_what_only_resembles_a_wrong_value_is_taken(render):
    files = {"redis_password_file": "/a", "kafka": {"sasl.password.file": "/b"}}
    values = {"image.repository": "registry.example:5000/boxfleet", "config": files}
    objects = render(values | {"profiles.default.namespace": "prod-sandboxes"})
    assert objects.config("worker").items() >= files.items()


def test_a_pod_reads_its_settings_from_itself_so_that_no_upgrade_changes_them(plain):
    pods = [each["spec"]["template"] for each in plain.all("Deployment") + plain.all("Job")]
    for pod in [*pods, plain.one("Pod")]:
        [item] = pod["spec"]["volumes"][0]["projected"]["sources"][0]["downwardAPI"]["items"]
        key = re.fullmatch(r"metadata\.annotations\['(.+)'\]", item["fieldRef"]["fieldPath"])[1]
        assert item["path"] == "boxfleet.yaml"
        assert yaml.safe_load(pod["metadata"]["annotations"][key])["brokers"] == "kafka:9092"


def test_optional_objects_come_only_when_asked_for(plain, full):
    optional = {"ConfigMap", "PrometheusRule", "ResourceQuota", "ScaledObject", "ServiceMonitor"}
    assert {each["kind"] for each in full} - {each["kind"] for each in plain} == optional
    assert len(plain.all("Deployment")) == len(plain.all("PodDisruptionBudget")) == 2
    assert len(full.all("Deployment")) == 3


def test_an_autoscaler_owns_the_workers_replicas(render, plain, full):
    scaled = render({"worker.autoscaling": {"hpa": {"enabled": True}, "maxReplicas": 7}})
    assert plain.one("Deployment", "worker")["spec"]["replicas"] == 2
    assert scaled.one("HorizontalPodAutoscaler")["spec"]["maxReplicas"] == 7
    for objects, kind in ((scaled, "HorizontalPodAutoscaler"), (full, "ScaledObject")):
        target = objects.one(kind)["spec"]["scaleTargetRef"]["name"]
        assert "replicas" not in objects.one("Deployment", target)["spec"]

    [trigger] = full.one("ScaledObject")["spec"]["triggers"]
    [port] = full.one("Service", "boxfleet-scheduler")["spec"]["ports"]
    assert (
        trigger["metadata"]["url"] == f"http://boxfleet-scheduler.prod.svc:{port['port']}/metrics"
    )
    assert trigger["metadata"]["valueLocation"] == "boxfleet_fleet_jobs_queued"


def test_monitoring_has_the_charts_files_and_scrapes_both_daemons(full):
    files = CHART / "files"
    rules = json.dumps(full.one("PrometheusRule")["spec"])
    ours = re.escape(r"namespace=\"prod\"")
    assert not re.search(rf"boxfleet_\w+\b(?!{{{ours})", rules)
    of_all_fleets = json.loads(re.sub(rf"{{{ours}}}|{ours},", "", rules))
    assert of_all_fleets == yaml.safe_load((files / "alerts.yaml").read_text())
    grafana = full.one("ConfigMap", "grafana")["data"]
    assert grafana == {"boxfleet.json": (files / "grafana.json").read_text()}

    monitor = full.one("ServiceMonitor")
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    selector = monitor["spec"]["selector"]
    for component in ("scheduler", "worker"):
        service = full.one("Service", component)
        assert selector["matchLabels"].items() <= service["metadata"]["labels"].items()
        assert component in selector["matchExpressions"][0]["values"]
        assert service["spec"]["ports"][0]["name"] == monitor["spec"]["endpoints"][0]["port"]


def test_sandboxes_are_restricted_and_denied_all_traffic(plain):
    namespace, deny = plain.one("Namespace")["metadata"], plain.one("NetworkPolicy", "deny")
    assert namespace["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"
    assert deny["metadata"]["namespace"] == namespace["name"] == "prod-sandboxes"
    assert deny["spec"] == {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
    opened = plain.one("NetworkPolicy", "open")["spec"]["podSelector"]
    assert opened == {"matchLabels": {"boxfleet/network": "open"}}


def test_the_workers_role_is_the_examples(full):
    example = Rendered(yaml.safe_load_all(EXAMPLE.read_text()))
    assert full.one("Role", "worker")["rules"] == example.one("Role")["rules"]
    assert not [each for each in full if each["kind"].startswith("Cluster")]


@pytest.mark.parametrize(
    "component, secrets",
    [
        ("scheduler", {"kafka", "kafka-tls", "redis"}),
        ("worker", {"redis", "s3"}),
        ("dashboard", {"viewer"}),
    ],
)
def test_a_pod_has_only_what_it_needs_and_valid_settings(full, component, secrets):
    spec, config = full.pod(component)["spec"], full.config(component)
    mounted = [each["secret"] for each in spec["volumes"][0]["projected"]["sources"][1:]]
    assert {secret["name"] for secret in mounted} == secrets
    paths = {f"/etc/boxfleet/{secret['items'][0]['path']}" for secret in mounted}
    assert paths == set(re.findall(r'/etc/boxfleet/[^"]+', json.dumps(config)))
    assert spec["automountServiceAccountToken"] == (component == "worker")
    jsonschema.validate(config, json.loads((ROOT / "schemas/config.json").read_text()))


def test_the_grace_period_follows_the_drain(render):
    objects = render({"config.drain_sec": 600.5, "worker.successorSeconds": 100})
    assert objects.pod("scheduler")["spec"]["terminationGracePeriodSeconds"] == 616
    assert objects.pod("worker")["spec"]["terminationGracePeriodSeconds"] == 716


def test_a_changed_setting_restarts_the_pods_and_changed_replicas_do_not(render, plain):
    assert render({"worker.replicas": 5}).pod("worker") == plain.pod("worker")
    for change in ({"config.capacity": 9}, {"profiles.default.warm": 1}):
        assert render(change).pod("worker") != plain.pod("worker")


def test_the_users_values_win_and_keep_their_form(render):
    spread = [{"topologyKey": "rack"}]
    objects = render(
        {
            "config": {"tenant_max_bytes": 10 << 30, "redis_prefix": '{{ a }}: "#\n'},
            "image.digest": f"sha256:{'0' * 64}",
            "pod": {"nodeSelector": {"pool": "system"}, "topologySpreadConstraints": spread},
            "worker.pod": {"nodeSelector": {"pool": "fast"}, "env": [{"name": "A", "value": "1"}]},
            "profiles.default": {
                "idle_sec": 0,
                "pod_template": {"metadata": {"labels": {"a": "b"}}},
            },
        }
    )
    config, worker = objects.config("worker"), objects.pod("worker")["spec"]
    assert (config["tenant_max_bytes"], config["redis_prefix"]) == (10 << 30, '{{ a }}: "#\n')
    profile, [container] = config["profiles"]["default"], worker["containers"]
    assert profile["idle_sec"] == 0
    assert profile["pod_template"]["metadata"]["labels"].keys() == {
        "a",
        "app.kubernetes.io/instance",
    }
    assert (
        profile["guest_image"]
        == container["image"]
        == f"registry.example/boxfleet@sha256:{'0' * 64}"
    )
    assert {"name": "A", "value": "1"} in container["env"]
    assert (worker["nodeSelector"], worker["topologySpreadConstraints"]) == (
        {"pool": "fast"},
        spread,
    )
    assert objects.pod("scheduler")["spec"]["nodeSelector"] == {"pool": "system"}


def test_a_shared_directory_can_stand_in_for_s3(render):
    objects = render({"s3.bucket": "", "s3.auth.existingSecret": "", "config.blobs": "/blobs"})
    assert objects.config("worker")["blobs"] == "/blobs"


def test_the_longest_release_name_gives_valid_and_distinct_names(render):
    objects = render(EVERYTHING, name="x" * 53)
    names = [(o["kind"], o["metadata"].get("namespace"), o["metadata"]["name"]) for o in objects]
    assert len(set(names)) == len(names)
    assert max(len(name) for _, _, name in names) <= 63
