"""What is particular to the docker backend, on a real engine."""

import contextlib
import json
import os
import shutil

import pytest

from harness import images
from harness.api_proxy import ApiProxy
from harness.client import expect_error, expect_ok
from harness.docker import Registry
from harness.fleet import Fleet
from harness.monitoring import LISTEN, await_readiness, metric
from harness.util import HOLD, b64, unique, wait_for
from harness.web import Web

LIMITS = {"cpus": 0.5, "memory_mb": 64, "pids": 40}


def awkward_image():
    return images.Image(
        "awkward",
        images.busybox_files() | {"workspace/left": b"", "boxfleet/left": b""},
        Env=["PATH=/bin", "LANG=de_DE.UTF-8", "HOME=/root", "FROM_IMAGE=yes"],
        Entrypoint=["/bin/false"],
        Cmd=["never"],
        User="0",
        WorkingDir="/bin",
        Volumes={"/declared": {}},
        Healthcheck={"Test": ["CMD", "/bin/touch", "/tmp/checked"], "Interval": 10**7},
    )


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    (folder / "acme").mkdir()
    (folder / "acme").chmod(0o777)
    return folder


@pytest.fixture(scope="module")
def api_proxy(engine):
    with contextlib.closing(ApiProxy(engine.dial, engine.sandbox_of)) as made:
        yield made


@pytest.fixture(scope="module")
def fleet(brokers, engine, api_proxy, shared, tmp_path_factory):
    mounts = [
        {"source": f"{shared}/{{tenant}}", "target": f"/{mode}", "mode": mode}
        for mode in ("ro", "rw")
    ]
    settings = engine.settings(
        default=engine.profile(**LIMITS),
        loose=engine.profile(network="open", read_only_root=False, user=4321, cpus=999, pids=0),
        awkward=engine.profile(awkward_image(), runtime="runc"),
        empty=engine.profile(images.empty()),
        mounted=engine.profile(mounts=mounts),
        absent=engine.profile("localhost/absent:1", pull="never"),
        proxied=engine.profile(docker_host=api_proxy.url.replace("http", "tcp")),
    )
    made = Fleet(brokers, tmp_path_factory.mktemp("fleet"), workers=1, **settings)
    with contextlib.closing(made):
        yield made


def container_of(fleet, session):
    return fleet.session_record(session)["sandbox"]


def test_a_container_has_no_privileges_and_its_limits(engine, fleet, session):
    status = dict(line.split(":\t", 1) for line in session.sh("cat /proc/self/status").splitlines())
    assert {status[key] for key in ("CapEff", "CapPrm", "CapBnd")} == {"0" * 16}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert session.sh("id -u; stat -c %u . /tmp; touch a /tmp/a") == "1000\n" * 3
    assert session.sh("ls /sys/class/net; echo $HOME $LANG") == "lo\n/workspace C.UTF-8\n"
    assert "Read-only" in session.exec("touch /x")["stderr"]
    for command in ("rm -f /boxfleet/boxfleet-guest", "touch /boxfleet/x"):
        assert "denied" in session.exec(command)["stderr"]

    container = engine.inspect(container_of(fleet, session))
    host = container["HostConfig"]
    assert (host["NanoCpus"], host["PidsLimit"]) == (5 * 10**8, 40)
    assert host["Memory"] == host["MemorySwap"] == 64 << 20
    assert {mount["Type"] for mount in container["Mounts"]} == {"volume"}
    assert container["Config"]["Labels"]["boxfleet.profile"] == "default"


def test_a_profile_may_loosen_it(engine, fleet):
    session = fleet.session(profile="loose")
    assert session.sh("id -u; touch a; ls /sys/class/net").split() == ["4321", "eth0", "lo"]
    assert "denied" in session.exec("touch /x")["stderr"]  # and not "Read-only"
    assert not engine.inspect(container_of(fleet, session))["HostConfig"]["PidsLimit"]


def test_an_image_gives_its_variables_and_nothing_else(engine, fleet):
    session = fleet.session(profile="awkward")
    said = session.sh("echo $LANG $HOME $FROM_IMAGE $PWD; id -u; ls /workspace")
    assert said == "de_DE.UTF-8 /workspace yes /workspace\n1000\n"
    assert "Health" not in engine.inspect(container_of(fleet, session))["State"]


def test_an_image_may_hold_nothing(fleet):
    session = fleet.session(profile="empty")
    expect_ok(session.put(1, [{"name": "box", "base64": b64("text")}]))
    assert "Usage" in session.run("exec", argv=["/boxfleet/boxfleet-guest"])["stderr"]


def test_jobs_share_one_exec(engine, fleet, session):
    session.sh("true")
    execs = engine.inspect(container_of(fleet, session))["ExecIDs"]
    session.sh("true")
    assert len(execs) == 1 and engine.inspect(container_of(fleet, session))["ExecIDs"] == execs


def test_mounts_are_directories_of_the_engines_host(fleet, shared):
    session = fleet.session(profile="mounted", tenant="acme")
    assert session.sh("echo hi > /rw/note; cat /ro/note") == "hi\n"
    assert (shared / "acme/note").exists()
    assert "Read-only" in session.exec("touch /ro/x")["stderr"]
    broken = fleet.session(profile="mounted", tenant="nobody").exec("true")
    expect_error(broken, "failed", "sandbox_failed", f"{shared}/nobody")


def test_a_removed_container_is_replaced_and_leaves_no_volume(engine, fleet, session):
    session.sh("true")
    name = container_of(fleet, session)
    volumes = {mount["Name"] for mount in engine.inspect(name)["Mounts"]}
    engine.cli("rm", "-f", "-v", name)
    wait_for(lambda: session.exec("true")["ok"], "a new sandbox")
    assert container_of(fleet, session) != name
    wait_for(lambda: not volumes & engine.volumes(), "its volumes to go")


def test_a_missing_image_is_named(fleet):
    result = fleet.session(profile="absent").exec("true")
    expect_error(result, "failed", "sandbox_failed", "localhost/absent:1", '"pull"')


def test_a_guest_that_cannot_run_is_quoted_and_not_waited_for(engine, new_fleet):
    settings = engine.settings(default=engine.profile(start_sec=3600)) | {"guest": "/bin/true"}
    result = new_fleet(workers=1, **settings).session().exec("true")
    expect_error(result, "failed", "sandbox_failed", "ended with status", "no such file")


def test_images_are_pulled(engine, new_fleet, tmp_path):
    def registry(**options):
        image = images.Image("pulled", images.busybox_files() | {unique(): b""})
        return stack.enter_context(contextlib.closing(Registry(engine, image, **options)))

    with contextlib.ExitStack() as stack:
        private, strange, damaged = registry(login="me:a?b>~"), registry(login="a:b"), registry()
        damaged.layer = damaged.layer[:-1] + b"?"
        logins = {f"https://{private.host}/v1/": {"auth": b64(private.login)}}
        (tmp_path / "config.json").write_text(json.dumps({"auths": logins}))
        settings = engine.settings(
            default=engine.profile(f"{private.host}/a"),
            always=engine.profile(f"{private.host}/a", pull="always"),
            strange=engine.profile(f"{strange.host}/b:1"),
            damaged=engine.profile(f"{damaged.host}/c:1"),
        )
        fleet = new_fleet(workers=1, env={"DOCKER_CONFIG": str(tmp_path)}, **settings)

        fleet.session().sh("true")
        asked = private.count("/manifests/")
        assert private.count("/manifests/latest") and not private.count("/tags/")
        fleet.session().sh("true")
        assert private.count("/manifests/") == asked
        fleet.session(profile="always").sh("true")
        assert private.count("/manifests/") > asked

        refused = fleet.session(profile="strange").exec("true")
        expect_error(refused, "failed", "sandbox_failed", f"{strange.host}/b:1", "docker login")
        broken = fleet.session(profile="damaged").exec("true")
        expect_error(broken, "failed", "sandbox_failed", "pulling", "verification failed")


def test_creation_survives_lost_answers_and_busy_servers(engine, fleet, api_proxy):
    # libcurl itself repeats a request once if a kept connection closes, so each is lost twice.
    steps = ["containers/create", "archive", r"containers/.*/start", r"containers/.*/exec"]
    api_proxy.faults += [(step, fault) for step in steps for fault in (503, "lose", "lose", "drop")]
    api_proxy.faults.append((r"exec/.*/start", (429, {"Retry-After": 1})))
    before, session = engine.containers(), fleet.session(profile="proxied")
    assert session.sh("echo hi") == "hi\n"
    assert not api_proxy.faults
    assert engine.containers() - before == {container_of(fleet, session)}
    refused, taken = api_proxy.times(r"exec/.*/start")[-2:]
    assert taken - refused >= 1


def test_a_failed_start_leaves_nothing(engine, fleet, api_proxy):
    containers, volumes = engine.containers(), engine.volumes()
    api_proxy.faults.append((r"containers/.*/start", 500))
    result = fleet.session(profile="proxied").exec("true")
    expect_error(result, "failed", "sandbox_failed", "starting the container", "injected")
    wait_for(lambda: engine.containers() <= containers and engine.volumes() <= volumes, "removal")


def test_a_worker_is_ready_only_while_the_engine_answers(engine, api_proxy, new_fleet):
    profile = engine.profile(docker_host=api_proxy.url.replace("http", "tcp"))
    settings = engine.settings(default=profile) | {"listen": LISTEN, "lease_sec": 2}
    [worker] = new_fleet(schedulers=0, workers=1, **settings).workers
    await_readiness(worker, 200, "ready")
    api_proxy.faults += [("containers/bf-0/json", 500)] * 1000
    await_readiness(worker, 503, "the docker backend of profile default")
    api_proxy.faults.clear()
    await_readiness(worker, 200, "ready")


def test_a_job_outlives_its_exec(engine, fleet, api_proxy):
    session = fleet.session(profile="proxied")
    session.sh("true")
    name, job = container_of(fleet, session), session.start(f"{HOLD}; echo done; exit 7")
    engine.cli("exec", name, "sh", "-c", "until [ -e begun ]; do sleep 0.02; done")
    assert api_proxy.cut(name)
    engine.cli("exec", name, "touch", "go")
    result = fleet.client.result(job)
    assert (result["exit_code"], result["stdout"]) == (7, "done\n")
    wait_for(lambda: engine.cli("exec", name, "ps").count("guest relay") == 1, "one relay")


def test_tls_with_dockers_variables_carries_large_files(engine, new_fleet):
    env = {"DOCKER_HOST": "tcp://127.0.0.1", "DOCKER_TLS_VERIFY": "1"}
    env["DOCKER_CERT_PATH"] = str(engine.folder / "certs")
    profile = engine.profile()
    del profile["docker_host"]
    fleet = new_fleet(workers=1, enter=engine.enter, env=env, **engine.settings(default=profile))
    session, data = fleet.session(), os.urandom(5 << 20)
    expect_ok(session.put(1, [{"name": "big", "base64": b64(data)}]))
    session.sh("cp inbox/1/big outbox/1/")
    [file] = expect_ok(session.collect(1))["files"]
    assert file["blob"] == images.digest(data)


def test_a_worker_that_cannot_use_the_engine_says_what_to_do(engine, fleet, tmp_path):
    def complaint(**changes):
        return fleet.refusal_of(engine.profile(**changes), engine.enter)

    assert "docker_host or DOCKER_HOST" in complaint(docker_host="ssh://somewhere")
    assert "daemon.json" in complaint(runtime="runsc")
    assert '"image"' in complaint(image="")
    tcp = "tcp://127.0.0.1:2376"
    assert "set docker_cert_path" in complaint(docker_host=tcp)
    assert "no certificates" in complaint(docker_host=tcp, docker_cert_path=str(tmp_path))
    certs = shutil.copytree(engine.folder / "certs", tmp_path / "certs")
    misnamed = complaint(docker_host="tcp://localhost:2376", docker_cert_path=str(certs))
    assert "certificate" in misnamed and "ca.pem" in misnamed
    shutil.copy(certs / "ca.pem", certs / "cert.pem")
    assert "must be a pair" in complaint(docker_host=tcp, docker_cert_path=str(certs))


@pytest.mark.parametrize("offered, used", [("1.39", None), ("1.43", "1.43"), ("1.99", "1.51")])
def test_the_api_version_is_negotiated(engine, fleet, offered, used):
    def answer(request):
        request.reply(200 if request.path == "/_ping" else 403, b"", {"Api-Version": offered})

    with contextlib.closing(Web(answer)) as web:
        said = fleet.refusal_of(engine.profile(docker_host=web.url.replace("http", "tcp")))
    assert f"GET /v{used}/info" in web.seen if used else "19.03 or newer" in said


def test_a_worker_whose_engine_has_a_full_disk_offers_no_capacity(engine, api_proxy, new_fleet):
    profile = engine.profile(docker_host=api_proxy.url.replace("http", "tcp"))
    settings = engine.settings(default=profile) | {"listen": LISTEN, "lease_sec": 2}
    fleet = new_fleet(workers=1, **settings)
    full = (500, (), "no space left on device")
    api_proxy.faults += [("(containers|volumes)/create", full)] * 1000
    try:
        expect_error(fleet.session().exec("true"), "failed", "sandbox_failed", "no space left")
        await_readiness(fleet.workers[0], 503, "no space left")
        assert metric(fleet.workers, "boxfleet_sandbox_capacity") == 0
    finally:
        api_proxy.faults.clear()
    await_readiness(fleet.workers[0], 200, "ready")
    assert "boxfleet-check" not in engine.cli("volume", "ls")
    expect_ok(fleet.session().exec("true"))
