"""The image and the chart on a real cluster. The tests share a release, and run in order."""

import contextlib
import http.client
import json
import re
import socket
import ssl
import subprocess
import urllib.parse
import urllib.request

import pytest

from deploy.load import Load
from deploy.main_job import run_main_job
from deploy.release import CHART, SLOW, Release
from deploy.services import API_HOST, Services
from harness import images
from harness.client import Session, expect_ok
from harness.enclosure import run_tool
from harness.util import HOLD, PATIENCE, ROOT, wait_for

pytestmark = pytest.mark.timeout(1200)

BROKEN_PROFILE = "profiles.broken.image=localhost/missing:1,profiles.broken.pull=never"


@pytest.fixture(scope="module")
def services(helm, weed, cluster, engine, image, tmp_path_factory):
    """From here on, the tests are in the cluster's network."""
    with subprocess.Popen(engine.argv("save", image), stdout=subprocess.PIPE) as saving:
        run_tool(cluster.load_argv(), stdin=saving.stdout)
    folder = tmp_path_factory.mktemp("services")
    with cluster.network(), contextlib.closing(Services(folder, weed)) as started:
        yield started


@pytest.fixture(scope="module")
def release(helm, cluster, image, services, tmp_path_factory):
    repository, tag = image.split(":")
    modest = {"replicas": 1, "resources": {"requests": {"cpu": "50m"}}}
    values = {
        "image": {"repository": repository, "tag": tag},
        "config": {"drain_sec": 3, "partitions": 4, "kafka": {"heartbeat.interval.ms": 200}},
        "profiles": {"default": {"image": cluster.load(images.busybox()), "cpus": 0.5}},
        "scheduler": modest,
        "worker": modest | {"successorSeconds": SLOW},
        "dashboard": {"enabled": True},
        "gateway": modest | {"enabled": True, "ingress": {"enabled": True, "host": API_HOST}},
    }
    folder = tmp_path_factory.mktemp("release")
    made = Release(helm, cluster, folder, services.secrets, services.values, values)
    with contextlib.closing(made):
        made.notes = made.install()
        yield made


@pytest.fixture(scope="module")
def client(release, services):
    return services.new_client()


@pytest.fixture(scope="module")
def ask_gateway(release, services):
    """Sends a request to the API's Service as a client of `host`. Gives the status and the body."""
    spec = release.get("service", "boxfleet-api")["spec"]
    tls = ssl.create_default_context(cafile=services.authority.certificate)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT

    def ask(host, path, body=None, headers=()):
        plain = socket.create_connection((spec["clusterIP"], spec["ports"][0]["port"]), SLOW)
        with contextlib.closing(http.client.HTTPConnection(host)) as connection:
            connection.sock = tls.wrap_socket(plain, server_hostname=host)
            connection.request("POST" if body else "GET", path, body, dict(headers))
            response = connection.getresponse()
            return response.status, response.read()

    def is_routed():
        with contextlib.suppress(ConnectionError):
            return ask(API_HOST, "/readyz")[0] == 200

    wait_for(is_routed, "the API's Service", SLOW)
    return ask


def test_the_image_is_not_root_and_has_no_sources_or_compiler(engine, image):
    def run(*args):
        return engine.cli("run", "--rm", "--network=none", *args)

    assert run(image, "--version").startswith("boxfleet ")
    assert (
        run("--entrypoint=sh", image, "-c", "id -u; ! test -e /source && ! command -v cc")
        == "10001\n"
    )


def test_helm_test_runs_a_job_and_leaves_no_sandbox(release):
    assert "profile default: ok" in release.helm("test", "--logs")
    wait_for(lambda: not release.sandbox_pods(), "its sandbox to go")


def test_the_main_job_runs_in_sandbox_pods_and_its_skill_lies_in_s3(release, services, client):
    author, _ = run_main_job(client)
    assert len(release.sandbox_pods()) == 2
    assert f"boxfleet/{author.common['tenant']}/catalog.json" in services.s3.listed("list-type=2")
    assert author.sh("id -u; ls /var/run/secrets /etc/boxfleet 2>/dev/null; true") == "1000\n"


def test_the_commands_of_the_notes_work(release):
    lines = [line.split() for line in release.notes.splitlines() if "kubectl exec" in line]
    answers = [release.kubectl(*words[1:]) for words in lines]
    assert answers[0].startswith("Linux sandbox")
    assert release.pods("worker").pop() in answers[1]
    assert release.pods("gateway").pop() in answers[1] and answers[2].startswith("e2b_")


def test_a_job_a_blob_and_a_preview_go_through_the_gateway(release, ask_gateway):
    def in_gateway(*words):
        return release.kubectl("exec", "deploy/boxfleet-gateway", "--", "boxfleet", *words)

    key = {"Authorization": f"Bearer {in_gateway('key', 'create', '--tenant=web').strip()}"}

    def run(**job):
        status, body = ask_gateway(API_HOST, "/v1/jobs", json.dumps(job | {"session": "s"}), key)
        assert status == 200, body
        return expect_ok(json.loads(body))

    page = b"<p>hello</p>" * 100000
    assert ask_gateway(API_HOST, "/v1/blobs", b"x")[0] == 401
    blob = json.loads(ask_gateway(API_HOST, "/v1/blobs", page, key)[1])["blob"]
    assert (
        run(type="exec", command="tee index.html | wc -c", stdin_blob=blob)["stdout"] == "1200000\n"
    )
    run(type="process", op="start", name="web", command="httpd -f -p 127.0.0.1:8000")
    exposed = run(type="port", op="expose", port=8000)
    host = urllib.parse.urlsplit(exposed["origin"]).netloc
    token = {"X-Boxfleet-Token": exposed["token"]}
    wait_for(lambda: ask_gateway(host, "/", headers=token) == (200, page), "the page", SLOW)
    assert ask_gateway(host, "/")[0] == 403

    checks = json.loads(in_gateway("doctor", "gateway", "--json"))["checks"]
    assert len(checks) == 8 and {each["status"] for each in checks} == {"ok"}, checks
    run(type="session", op="close")


def test_the_services_give_the_dashboard_and_what_keda_scales_on(release):
    def fetch(service, path):
        spec = release.get("service", service)["spec"]
        url = f"http://{spec['clusterIP']}:{spec['ports'][0]['port']}{path}"
        request = urllib.request.Request(url, headers={"Host": f"{service}.{release.namespace}"})
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return direct.open(request, timeout=PATIENCE).read().decode()

    metric = "\nboxfleet_fleet_jobs_queued 0\n"
    wait_for(lambda: metric in fetch("boxfleet-scheduler", "/metrics"), "an empty queue")
    assert "\nboxfleet_gateway_connections " in fetch("boxfleet-gateway", "/metrics")
    fetch("boxfleet-dashboard", "/readyz")  # its login to Redis works
    assert "<title>" in fetch("boxfleet-dashboard", "/")


def test_the_worker_has_rights_only_over_sandboxes(release):
    def may(*what, where):
        account = f"--as=system:serviceaccount:{release.namespace}:boxfleet-worker"
        argv = release.cluster.argv("auth", "can-i", *what, account, "-n", where)
        return subprocess.run(argv, capture_output=True).returncode == 0

    assert may("create", "pods", where=release.sandboxes)
    assert not may("create", "pods", where=release.namespace)
    assert not may("get", "secrets", where=release.sandboxes)


def test_no_password_is_in_a_manifest_or_a_log(release, services):
    seen = release.kubectl("get", "configmaps,pods", "-o=json")
    seen += release.kubectl("logs", "--tail=-1", "-l=app.kubernetes.io/name=boxfleet")
    assert "redis_password_file" in seen
    assert [each for each in services.passwords if each in seen] == []


def test_the_server_accepts_the_optional_objects_of_its_own_kinds(release):
    more = "worker.autoscaling.hpa.enabled=true,sandboxes.quota.pods=9"
    more += ",gateway.autoscaling.hpa.enabled=true"
    manifests = release.helm("template", CHART, *release.values, "--set", more)
    accepted = release.cluster.cli("apply", "--dry-run=server", "-f-", input=manifests)
    assert "horizontalpodautoscaler" in accepted and "resourcequota" in accepted


@contextlib.contextmanager
def command_in_flight(release, services, client):
    """A command that begins before the block must give its result after it. Yields its worker."""
    session = Session(client)
    job = session.start(
        f"echo once >> runs; echo begun; {HOLD}; cat runs", stream=True, timeout_sec=900
    )
    client.read_until(lambda: client.outputs[job], SLOW)
    record = services.redis.client.hgetall(f"bf:session:default:{session.name}")
    yield services.redis.client.hget(f"bf:worker:{record['worker']}", "host")
    release.kubectl("exec", "-n", release.sandboxes, record["sandbox"], "--", "touch", "go")
    result = expect_ok(client.result(job, patience=SLOW))
    assert result["worker"] != record["worker"]
    assert session.sh("cat runs") == "once\n"


def test_scaling_a_deleted_worker_and_an_upgrade_cost_no_job_and_no_sandbox(
    release, services, client
):
    def workers():
        redis = services.redis.client
        return [redis.hgetall(f"bf:worker:{each}") for each in redis.zrange("bf:workers", 0, -1)]

    with contextlib.closing(Load(services.new_client())) as load:
        load.add_sessions(2)
        release.scale_workers(3)
        load.add_sessions(2)
        wait_for(lambda: [w["sessions"] != "0" for w in workers()] == [True] * 3, "a spread")
        sandboxes = release.sandbox_pods()
        release.scale_workers(1)
        load.await_round()

        with command_in_flight(release, services, client) as pod:
            release.kubectl("delete", "pod", pod)
        load.await_round()

        # No value but the config changes the schedulers.
        before = release.pods("scheduler") | release.pods("worker")
        with command_in_flight(release, services, client):
            release.upgrade(f"config.capacity=99,worker.successorSeconds=0,{BROKEN_PROFILE}")
            release.await_pods("scheduler", 1)
            release.await_pods("worker", 1)
        assert not before & (release.pods("scheduler") | release.pods("worker"))
        assert [worker["capacity"] for worker in workers()] == ["99"]
        load.await_round()
        print(f"{load.check()} jobs")
    assert sandboxes <= release.sandbox_pods()


def test_the_steps_of_an_upgrade_that_stops_the_fleet(release, services, client):
    release.upgrade("worker.successorSeconds=3")
    release.scale_workers(2)
    sessions = [Session(client), Session(client)]
    for session in sessions:
        session.sh("echo before >> runs")
    page = (ROOT / "docs/helm.md").read_text()
    for command in re.findall(r"(?m)^kubectl (delete deployment .*)", page):
        release.kubectl(*command.split())
    assert not release.pods("worker") | release.pods("scheduler")
    keys = ["bf:workers", "bf:schedulers", "bf:orphan-reaches"]
    assert not [key for key in keys if services.redis.client.exists(key)]
    wait_for(lambda: not release.sandbox_pods(), "the sandboxes to go", SLOW)

    jobs = [session.start("echo after >> runs; cat runs") for session in sessions]
    release.upgrade("worker.successorSeconds=0")
    for job in jobs:
        result = expect_ok(client.result(job, patience=SLOW))
        assert (result["stdout"], result["sandbox_state"]) == ("before\nafter\n", "restored")


def test_helm_test_fails_for_a_profile_that_cannot_start(release):
    with pytest.raises(AssertionError, match="boxfleet-test failed"):
        release.helm("test")
    assert "localhost/missing:1" in release.kubectl("logs", "boxfleet-test")


def test_uninstall_saves_the_workspaces_and_leaves_no_sandbox(release, services, client):
    """Even from a namespace that stays, and where a command outlasts the drain."""
    release.kubectl("annotate", "namespace", release.sandboxes, "helm.sh/resource-policy=keep")
    release.upgrade("sandboxes.createNamespace=false")
    idle, busy = Session(client), Session(client)
    idle.sh("echo kept > file")
    job = busy.start(f"echo begun; {HOLD}", stream=True, timeout_sec=900)
    client.read_until(lambda: client.outputs[job], SLOW)

    release.helm("uninstall", "--wait")
    assert release.get("namespace", release.sandboxes)["status"]["phase"] == "Active"
    assert release.sandbox_pods() == set()
    record = services.redis.client.hgetall(f"bf:session:default:{idle.name}")
    assert record["state"] == "hibernated" and record["checkpoint_at"]
