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
GATEWAY = {
    "gateway.enabled": True,
    "gateway.ingress": {"enabled": True, "host": "api.example.org", "tlsSecret": "api"},
    "gateway.previewUrl": "https://pages.example.net:8443",
}
E2B = GATEWAY | {"e2b.enabled": True, "sandboxes.podSecurity": "baseline"}
EVERYTHING = GATEWAY | {
    "gateway.tls.existingSecret": "gateway-tls",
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
        (GATEWAY | {"gateway.ingress.host": ""}, "gateway.ingress.host is required"),
        (GATEWAY | {"gateway.previewUrl": "pages.example.net"}, "/gateway/previewUrl"),
        (GATEWAY | {"gateway.previewUrl": "http://pages.example.net"}, "must be https"),
        (GATEWAY | {"gateway.service.type": "LoadBalancer"}, "apiFrom is required"),
        (GATEWAY | {"gateway.autoscaling.minReplicas": 11}, "gateway.autoscaling.minReplicas"),
        (GATEWAY | {"config.preview_url": "https://example.org"}, "as gateway.previewUrl"),
        (GATEWAY | {"config.tunnel_listen": ":1"}, "config.tunnel_listen is not used"),
        (E2B | {"gateway.enabled": False}, "e2b.enabled needs gateway.enabled"),
        (E2B | {"sandboxes.podSecurity": "restricted"}, "profiles.e2b.root needs"),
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
    assert {each["kind"] for each in full} - {each["kind"] for each in plain} == optional | {
        "Ingress"
    }
    assert len(plain.all("Deployment")) == len(plain.all("PodDisruptionBudget")) == 2
    assert len(full.all("Deployment")) == 4
    assert "gateway" not in json.dumps(plain) and "tunnel" not in json.dumps(plain)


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


def test_monitoring_has_the_charts_files_and_scrapes_every_daemon(full):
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
    for component in ("gateway", "scheduler", "worker"):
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
        ("gateway", {"kafka", "kafka-tls", "redis", "s3", "gateway-tls"}),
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


def test_an_upgrade_that_reuses_values_from_before_the_gateway_renders(render, plain):
    assert render({"gateway": None, "e2b": None}) == plain


@pytest.mark.parametrize(
    "host, domain, shared",
    [
        ("example.org", "example.org", "example.org"),
        ("api.example.org", "a.b.example.org:8443/", "example.org"),
        ("api.pages.test", "pages.test", "pages.test"),
        ("api.example.co.uk", "pages.example.co.uk", "example.co.uk"),
        ("api.example.co.uk", "pages.other.co.uk", None),
        ("api.example.org", "my-example.org", None),
    ],
)
def test_previews_must_be_in_another_domain_than_the_api(render, refusal, host, domain, shared):
    values = GATEWAY | {"gateway.ingress.host": host, "gateway.previewUrl": f"https://{domain}"}
    if shared:
        assert f"shares the domain {shared} with" in refusal(REQUIRED | values)
    else:
        assert render(values).one("Ingress")["spec"]["rules"][1]["host"] == f"*.{domain}"


def test_the_ingress_leads_to_the_api_alone_and_lets_streams_through(render, full):
    ingress, service = full.one("Ingress"), full.one("Service", "api")
    assert ingress["spec"]["tls"] == [
        {"hosts": ["api.example.org"], "secretName": "api"},
        {"hosts": ["*.pages.example.net"]},
    ]
    [port], pod = service["spec"]["ports"], full.pod("gateway")
    backends = [rule["http"]["paths"][0]["backend"]["service"] for rule in ingress["spec"]["rules"]]
    assert backends == [{"name": service["metadata"]["name"], "port": {"name": port["name"]}}] * 2
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    [container] = pod["spec"]["containers"]
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    assert f"--gateway-listen=:{ports[port['targetPort']]}" in container["args"]

    def notes(of):
        return {key.split("/")[1]: value for key, value in of["metadata"]["annotations"].items()}

    wanted = {"backend-protocol": "HTTPS", "proxy-body-size": "0", "proxy-request-buffering": "off"}
    assert notes(ingress).items() >= wanted.items()
    bare = render(GATEWAY | {"gateway.previewUrl": ""}).one("Ingress")
    assert notes(bare)["backend-protocol"] == "HTTP" and len(bare["spec"]["rules"]) == 1


def test_only_gateways_reach_the_workers_tunnels_and_sandboxes_reach_nothing(render, full):
    def sources(objects, component):
        policy = objects.one("NetworkPolicy", component)["spec"]
        labels = objects.pod(component)["metadata"]["labels"]
        assert policy["podSelector"]["matchLabels"].items() <= labels.items()
        return {rule["ports"][0]["port"]: rule["from"] for rule in policy["ingress"]}

    [worker] = full.pod("worker")["spec"]["containers"]
    assert "--tunnel-listen=[$(POD_IP)]:9470" in worker["args"]
    previews = [full.config(each)["preview_url"] for each in ("gateway", "worker")]
    assert previews == [GATEWAY["gateway.previewUrl"]] * 2

    gateways = [{"podSelector": full.one("Deployment", "gateway")["spec"]["selector"]}]
    rule = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["prod-sandboxes"]}
    others = [{"namespaceSelector": {"matchExpressions": [rule]}}]
    assert sources(full, "worker") == {9470: gateways, 9464: others}
    assert sources(full, "gateway") == {8470: others, 9464: others}
    office = [{"ipBlock": {"cidr": "192.0.2.0/24"}}]
    values = {"gateway.networkPolicy.apiFrom": office, "gateway.service.type": "LoadBalancer"}
    published = render(GATEWAY | values)
    assert sources(published, "gateway") == {8470: office, 9464: others}
    assert "type" not in published.one("Service", "gateway")["spec"]


def test_gateways_have_a_budget_and_can_have_an_autoscaler(render, full):
    assert full.one("PodDisruptionBudget", "gateway")["spec"]["maxUnavailable"] == 1
    values = {f"{each}.autoscaling.hpa.enabled": True for each in ("gateway", "worker")}
    scaled = render(GATEWAY | values | {"gateway.autoscaling.maxReplicas": 7})
    scaler = scaled.one("HorizontalPodAutoscaler", "gateway")["spec"]
    assert scaler["maxReplicas"] == 7
    assert "replicas" not in scaled.one("Deployment", scaler["scaleTargetRef"]["name"])["spec"]
    assert scaled.one("HorizontalPodAutoscaler", "worker")["spec"]["maxReplicas"] == 10


def test_the_profile_e2b_is_the_examples_under_the_users_keys(render):
    example = yaml.safe_load((ROOT / "examples/e2b/boxfleet.yaml").read_text())["profiles"]["e2b"]
    del example["image"]
    assert yaml.safe_load((CHART / "files/e2b.yaml").read_text()) == example
    own = {"cpus": 4, "public_ports": False}
    config = render(E2B | {"e2b.image": "mine:1", "profiles.e2b": own}).config("worker")
    wanted = example | own | {"image": "mine:1", "backend": "kubernetes"}
    assert config["profiles"]["e2b"].items() >= wanted.items()
    jsonschema.validate(config, json.loads((ROOT / "schemas/config.json").read_text()))
