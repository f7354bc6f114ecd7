"""What the chart renders, with no cluster."""

import ipaddress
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
}
GATEWAY = {
    "gateway.enabled": True,
    "gateway.ingress": {"enabled": True, "host": "api.example.org", "tlsSecret": "api"},
    "gateway.previewUrl": "https://pages.example.net:8443",
}
E2B = GATEWAY | {"e2b.enabled": True, "sandboxes.podSecurity": "baseline"}
HEADER = {"host": "git.example.org", "value_file": "/etc/boxfleet-secrets/git/token"}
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
    "s3.auth.existingSecret": "s3",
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
        ({"worker.disruptionBudget.maxUnavailable": 0}, "block a node's drain"),
        ({"scheduler.disruptionBudget.maxUnavailable": "0%"}, "block a node's drain"),
        ({"kafka.sasl.oauth.method": "token"}, "kafka.sasl.existingSecret is required"),
        ({"kafka.sasl.mechanism": "SCRAM-SHA-512"}, "mechanism has no effect"),
        ({"kafka.sasl.oauth.method": "oidc"}, "tokenEndpoint is required"),
        ({"kafka.sasl.oauth.method": "serviceAccount"}, "audience is required"),
        (EVERYTHING | {"kafka.sasl.oauth.method": "aws_msk_iam"}, "existingSecret is not used"),
        ({"profiles.default.secrets": [{"host": "h", "value": "v"}]}, "secrets has a value"),
        ({"config.tenants.a.secrets": [HEADER]}, "needs the Secret git: add it"),
        ({"config.fleets.east.redis": "redis://:secret@redis"}, "config.fleets has a Redis URL"),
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
    assert render({"gateway": None, "e2b": None, "trial": None, "kafka.sasl.oauth": None}) == plain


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


def test_open_sandboxes_reach_a_nodes_dns_cache_and_no_metadata_server(plain):
    def allows(address, port):
        def has(network):
            return ipaddress.ip_address(address) in ipaddress.ip_network(network)

        return any(
            has(block["cidr"]) and not any(map(has, block.get("except", ())))
            for rule in plain.one("NetworkPolicy", "open")["spec"]["egress"]
            if port in [each["port"] for each in rule.get("ports", [{"port": port}])]
            for block in (peer["ipBlock"] for peer in rule["to"] if "ipBlock" in peer)
        )

    for cache in ("169.254.20.10", "169.254.25.10", "10.96.0.10", "172.20.0.10"):
        assert allows(cache, 53) and not allows(cache, 80)
    for metadata in ("169.254.169.254", "169.254.170.23", "168.63.129.16", "100.100.100.200"):
        assert not allows(metadata, 53) and not allows(metadata, 80)
    assert allows("192.0.2.1", 443) and not allows("10.1.2.3", 53)


def test_each_daemon_has_its_own_account_and_sandboxes_get_none(render):
    components = ("scheduler", "worker", "gateway")
    values = {
        f"{each}.serviceAccount": {"annotations": {"role-arn": each}, "labels": {"a": "b"}}
        for each in components
    }
    objects = render(GATEWAY | values | {"scheduler.pod.labels": {"use": "true"}})
    for component in components:
        spec = objects.pod(component)["spec"]
        account = objects.one("ServiceAccount", spec["serviceAccountName"])["metadata"]
        assert (account["annotations"], account["namespace"]) == ({"role-arn": component}, "prod")
        assert account["labels"]["a"] == "b" and "s3_access" not in str(objects.config(component))
    test = objects.one("Pod")
    assert test["spec"]["serviceAccountName"] == "boxfleet-scheduler"
    assert test["metadata"]["labels"]["use"] == "true"
    assert "serviceAccount" not in json.dumps(objects.config("worker")["profiles"])


@pytest.mark.parametrize(
    "sasl, wanted",
    [
        (
            {"existingSecret": "k", "oauth": {"method": "oidc", "tokenEndpoint": "https://i/t"}},
            {"method", "token.endpoint.url", "client.id.file", "client.secret.file"},
        ),
        ({"existingSecret": "k", "oauth": {"method": "token"}}, {"token.file"}),
        ({"oauth": {"method": "serviceAccount", "audience": "kafka"}}, {"token.file"}),
        ({"oauth": {"method": "aws_msk_iam", "region": "eu-west-1"}}, {"method", "aws.region"}),
    ],
)
def test_kafka_takes_tokens(render, sasl, wanted):
    objects = render({"kafka.sasl": sasl, "kafka.tls.enabled": True})
    kafka = objects.config("scheduler")["kafka"]
    assert (kafka.pop("security.protocol"), kafka.pop("sasl.mechanism")) == (
        "sasl_ssl",
        "OAUTHBEARER",
    )
    assert kafka.keys() == {f"sasl.oauthbearer.{name}" for name in wanted}

    def files(component):
        sources = objects.pod(component)["spec"]["volumes"][0]["projected"]["sources"][1:]
        return set(re.findall(r'"path": "([^"]+)', json.dumps(sources)))

    assert files("scheduler") == set(re.findall(r'/etc/boxfleet/([^"]+)', json.dumps(kafka)))
    assert not files("worker")


def test_secrets_are_files_that_the_kubelet_updates_and_headers_are_the_workers(render):
    objects = render(EVERYTHING | {"worker.secrets": ["git"], "profiles.default.secrets": [HEADER]})
    assert not re.search("subPath|secretKeyRef|secretRef", json.dumps(objects))
    assert json.dumps(objects).count('"secretName": "git"') == 1
    spec = objects.pod("worker")["spec"]
    [name] = [each["name"] for each in spec["volumes"] if "secret" in each]
    paths = {each["name"]: each["mountPath"] for each in spec["containers"][0]["volumeMounts"]}
    assert HEADER["value_file"] == f"{paths[name]}/token"


def test_a_release_runs_one_fleet_for_the_gateway_of_another(render):
    fleets = {"east": {"tenants": ["acme"], "blobs": "s3://bucket/east"}}
    objects = render(
        {
            "redis.url": "rediss+cluster://a:6379,b:6379",
            "config": {"fleets": fleets, "fleet": "east"},
            "worker.gatewayNamespace": "front",
            "gateway.previewUrl": "https://pages.example.net",
        }
    )
    assert objects.config("worker").items() >= {"fleets": fleets, "fleet": "east"}.items()
    assert objects.config("worker")["preview_url"] == "https://pages.example.net"
    assert "--tunnel-listen" in str(objects.pod("worker")["spec"]["containers"][0]["args"])
    peer = objects.one("NetworkPolicy", "worker")["spec"]["ingress"][0]["from"][-1]
    assert peer["namespaceSelector"] == {"matchLabels": {"kubernetes.io/metadata.name": "front"}}
    assert peer["podSelector"]["matchLabels"]["app.kubernetes.io/component"] == "gateway"
    assert objects.one("Pod")["spec"]["containers"][0]["command"][-2:] == ["acme", "default"]


def test_only_the_releases_own_pods_may_reach_the_trials_servers(helm):
    argv = [helm, "template", "x", CHART, "-f", CHART / "values-trial.yaml"]
    objects = Rendered(yaml.safe_load_all(run_tool([*argv, "--set=image.repository=r"])))
    assert len(objects.all("StatefulSet")) == 3
    for server in objects.all("StatefulSet"):
        policy = objects.one("NetworkPolicy", server["metadata"]["name"])["spec"]
        assert policy["podSelector"] == server["spec"]["selector"]
        [[peer]] = [rule["from"] for rule in policy["ingress"]]
        assert peer.keys() == {"podSelector"}  # and so in this namespace
