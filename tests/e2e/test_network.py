"""network.allow, with real clients. The servers are on 127.0.0.2, which a sandbox has to itself."""

import contextlib
import hashlib
import os
import ssl
import subprocess

import pytest

from harness.channel import cut_channel
from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.ports import free_port
from harness.skills import wheel
from harness.util import peak_mib, wait_for
from harness.web import Web

pytestmark = pytest.mark.both_builds

HOST = "127.0.0.2"
DATA = os.urandom(20_000_000)
[(WHEEL_PATH, WHEEL)] = wheel(7).items()


def answer(request):
    if request.command == "POST":
        body = request.rfile.read(int(request.headers["Content-Length"]))
        request.reply(body=hashlib.sha256(body).hexdigest().encode())
    elif request.path == "/simple/bftoy/":
        link = f'<a href="/{WHEEL_PATH}">{WHEEL_PATH.split("/")[1]}</a>'
        request.reply(body=link.encode(), headers={"Content-Type": "text/html"})
    elif request.path == "/endless":
        request.reply(headers={"Content-Length": None})
        while not request.server.closing.is_set():
            request.wfile.write(DATA)
    else:
        request.reply(body={"/data": DATA, f"/{WHEEL_PATH}": WHEEL}.get(request.path, b"hello"))


@pytest.fixture
def web():
    with contextlib.closing(Web(answer, HOST)) as server:
        yield server


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    profiles = {"default": {"network": {"allow": [HOST, "localhost"]}}, "closed": {}}
    env = {"ASAN_OPTIONS": "quarantine_size_mb=1"}
    made = Fleet(brokers, tmp_path_factory.mktemp("fleet"), workers=1, env=env, profiles=profiles)
    with contextlib.closing(made):
        yield made


@pytest.mark.parametrize("way", ["", "--proxytunnel"])
def test_curl_downloads_and_uploads(session, web, way):
    digest = hashlib.sha256(DATA).hexdigest()
    assert session.sh(f"curl -sS {way} {web.url}/data | tee data | sha256sum").startswith(digest)
    assert session.sh(f"curl -sS {way} --data-binary @data {web.url}/") == digest
    assert web.seen == ["GET /data", "POST /"]


def test_tls_goes_from_end_to_end(session, web, tmp_path):
    request = (
        f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=t -addext subjectAltName=IP:{HOST}"
    )
    subprocess.run([*request.split(), "-keyout", "key", "-out", "crt"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    web.socket = context.wrap_socket(web.socket, server_side=True)
    command = f"cat > ca; curl -sS --cacert ca {web.url.replace('http', 'https')}"
    assert session.sh(command, stdin=(tmp_path / "crt").read_text()) == "hello"


def test_pip_installs_a_skills_dependencies(session, web):
    needs = f"--index-url {web.url}/simple\nbftoy\n"
    expect_ok(
        session.register({"contents": {"SKILL.md": "Toy.", "requirements.txt": needs}}, name="toy")
    )
    expect_ok(session.activate("toy"))
    assert session.sh("python3 -c 'import bftoy; print(bftoy.VERSION)'", skill="toy") == "7\n"
    assert f"GET /{WHEEL_PATH}" in web.seen

    denied = {
        "SKILL.md": "Toy.",
        "requirements.txt": "--index-url https://denied.invalid/\nbftoy\n",
    }
    expect_ok(session.register({"contents": denied}, name="toy", replace=True))
    failed = expect_error(session.exec("true", skill="toy"), "failed", "skill_env_failed")
    assert "denied the host denied.invalid" in failed["warnings"][0]


def test_a_refusal_names_the_host(fleet, session, web):
    plain = session.exec("curl -s http://denied.invalid/")
    assert plain["stdout"].startswith("boxfleet denied the host denied.invalid: it is not in")
    shown = fleet.cli("exec", "-s", "shown", "curl -s https://denied.invalid/").stderr
    assert shown.startswith("boxfleet: denied the host denied.invalid")
    tunnelled = session.exec("curl -s https://denied.invalid/")
    assert not tunnelled["ok"] and tunnelled["warnings"] == [plain["stdout"].strip()]
    assert "warnings" not in session.exec("true")

    # The name is allowed, and its address is not.
    connections = fleet.redis.info("stats")["total_connections_received"]
    for host in ("localhost", "127.0.0.1", "0x7f.1"):
        refusal = session.sh(f"curl -s --noproxy '' http://{host}:{fleet.server.port}/")
        assert refusal.startswith("boxfleet denied the host")
    assert fleet.redis.info("stats")["total_connections_received"] == connections
    assert "could not reach 127.0.0.2" in session.sh(f"curl -s http://{HOST}:{free_port()}/")


def test_there_is_no_way_around_the_proxy_and_none_without_allow(fleet, session, web):
    assert session.exec(f"curl -s --noproxy '*' {web.url}")["exit_code"] == 7
    closed = fleet.session(profile="closed").exec(f"env | grep -i proxy; curl -s {web.url}")
    assert (closed["exit_code"], closed["stdout"], web.seen) == (7, "", [])


def test_a_client_is_told_that_a_plain_connection_serves_one_request(session, web):
    assert session.sh(f"curl -si {web.url}").startswith("HTTP/1.1 200 OK\r\nConnection: close\r\n")


def test_more_connections_than_tunnels_wait_their_turn(session, web):
    many = f"curl -sS --parallel --parallel-immediate --parallel-max 200 '{web.url}/[1-400]'"
    assert session.sh(many) == "hello" * 400


def test_a_client_that_does_not_read_takes_bounded_memory_and_holds_up_no_job(fleet, session, web):
    session.sh("true")
    before = peak_mib(fleet.workers[0].pid)
    session.sh(
        f"curl -s --parallel --parallel-immediate {f'{web.url}/endless ' * 20} | sleep 600 &"
    )
    wait_for(lambda: len(web.seen) >= 1, "the downloads")
    assert session.sh(f"curl -sS {web.url}/data | wc -c") == f"{len(DATA)}\n"
    assert peak_mib(fleet.workers[0].pid) - before < 16


def test_a_disconnect_ends_connections_and_the_proxy_goes_on(fleet, session, web):
    job = session.start(f"curl -s {web.url}/endless | wc -c; curl -sS {web.url}/")
    wait_for(lambda: web.seen, "the download")
    assert cut_channel(fleet, session)
    assert expect_ok(fleet.client.result(job))["stdout"].endswith("\nhello")
