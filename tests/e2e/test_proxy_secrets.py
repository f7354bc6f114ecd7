"""Secrets that the proxy adds, with real clients and HTTPS servers on loopback."""

import base64
import contextlib
import hashlib
import json
import os
import re
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.certificates import Authority
from harness.client import expect_ok
from harness.fleet import Fleet
from harness.private_web import PrivateWeb
from harness.stores import unpacked
from harness.util import peak_mib, unique, wait_for

HOST = "127.0.0.2"  # a sandbox's own 127.0.0.1 bypasses the proxy
MARK = unique("canary")
TOKEN, PASSWORD, ACME, KEY = (unique(MARK) for _ in range(4))
BEARER = f"Bearer {TOKEN}"
BASIC = "Basic " + base64.b64encode(f"robot:{PASSWORD}".encode()).decode()
DATA = os.urandom(8_000_000)

# Sends each text of a JSON list through a tunnel of its own, and prints the responses. One that
# ends with no close_notify is null.
RAW = """
import json, os, socket, ssl, sys
host, port, texts = json.load(sys.stdin)
context, replies = ssl.create_default_context(), []
context.verify_flags |= ssl.VERIFY_X509_STRICT
context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
context.check_hostname = not sys.argv[1:]
for text in texts:
    plain = socket.create_connection(("127.0.0.1", int(os.environ["https_proxy"].split(":")[2])))
    plain.sendall(f"CONNECT {host}:{port} HTTP/1.1\\r\\n\\r\\n".encode())
    assert b" 200 " in plain.recv(1000)
    name = (sys.argv[1:] or [host])[0]
    with context.wrap_socket(plain, server_hostname=name, suppress_ragged_eofs=False) as tls:
        tls.sendall(text.encode("latin-1"))
        try:
            replies.append(tls.makefile("rb").read().decode())
        except ssl.SSLError:
            replies.append(None)
print(json.dumps(replies))
"""


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("servers")
    private, public = Authority(folder, "private"), Authority(folder, "public")
    pair = private.issue("server", HOST)
    with contextlib.ExitStack() as stack:

        def serve(pair, host=HOST):
            server = PrivateWeb(host, pair, [BEARER, BASIC], folder)
            return stack.enter_context(contextlib.closing(server))

        made = SimpleNamespace(
            **{name: serve(pair) for name in ("whole", "prefixed", "rotated", "opaque")},
            named=serve(public.issue("named", "localhost"), "127.0.0.1"),
            untrusted=serve(Authority(folder, "stranger").issue("untrusted", HOST)),
            misnamed=serve(private.issue("misnamed", "other.test")),
            plain=serve(None),
        )
        made.folder, made.private, made.public = folder, private, public
        (folder / "token").write_text(f"{TOKEN}\n")
        yield made


def secret_for(servers, name, **keys):
    where = {"host": HOST, "port": getattr(servers, name).server_port}
    value = {"scheme": "Bearer", "value_file": str(servers.folder / "token")}
    has_own = keys.keys() & {"value", "value_file"}
    return where | {"ca_file": str(servers.private.certificate)} | ({} if has_own else value) | keys


def settings(servers):
    secrets = [
        *(secret_for(servers, name) for name in ("whole", "untrusted", "misnamed", "plain")),
        secret_for(servers, "named", host="LocalHost.", ca_file=None),
        secret_for(servers, "prefixed", path="/team"),
        secret_for(servers, "prefixed", path="/team/repo.git", user="robot", value=PASSWORD),
        secret_for(servers, "prefixed", path="/keyed/", header="X-Api-Key", value=KEY),
        secret_for(servers, "rotated", value_file=str(servers.folder / "rotated")),
    ]
    network = {"allow": [HOST, "localhost", "127.0.0.1"]}
    return {
        "profiles": {
            "default": {"network": network, "secrets": secrets},
            "bare": {"network": network, "warm": 1},
        },
        "tenants": {"acme": {"secrets": [secret_for(servers, "prefixed", value=ACME)]}},
    }


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory, servers):
    env = {"SSL_CERT_FILE": str(servers.public.certificate), "ASAN_OPTIONS": "quarantine_size_mb=1"}
    folder = tmp_path_factory.mktemp("fleet")
    made = Fleet(brokers, folder, workers=1, env=env, log_level="debug", **settings(servers))
    with contextlib.closing(made):
        yield made


def send_raw(session, server, texts, *sni):
    """Returns the responses, the requests that the server has got, and the job's warnings."""
    server.requests.clear()
    given = json.dumps([HOST, server.server_port, texts])
    result = expect_ok(session.run("exec", argv=["python3", "-c", RAW, *sni], stdin=given))
    return json.loads(result["stdout"]), list(server.requests), result.get("warnings", [])


def get(path, *headers, method="GET"):
    return "\r\n".join([f"{method} {path} HTTP/1.1", f"Host: {HOST}", *headers, "", ""])


@pytest.mark.both_builds
def test_git_pip_and_curl_log_in_and_the_secrets_are_nowhere(fleet, session, servers):
    bare = servers.folder / "team" / "repo.git"
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", bare], check=True)
    url = f"{servers.prefixed.url}/team/repo.git"
    commit = "head -c 3000000 /dev/urandom >big; git add big; git commit -qm first"
    session.sh(f"git clone -q {url} a && cd a && {commit} && git push -q origin HEAD:main")
    assert servers.prefixed.requests[-1].headers["Transfer-Encoding"] == "chunked"
    assert servers.prefixed.login_of_last() == [BASIC]
    session.sh(f"GIT_TRACE_CURL=$PWD/trace git clone -q {url} b && cmp a/big b/big")
    session.sh(f"pip install -v --no-cache-dir -i {servers.whole.url}/simple bftoy")
    assert session.sh("python3 -c 'import bftoy; print(bftoy.VERSION)'") == "7\n"
    assert session.sh(f"curl -fsS --trace-ascii curl.log {servers.whole.url}/") == "hello"
    assert servers.whole.login_of_last() == [BEARER]

    everything = "/workspace /tmp /dev/shm /etc /proc/[0-9]*/environ /proc/[0-9]*/cmdline"
    patterns = " ".join(f"-e '[{text[0]}]{text[1:]}'" for text in (MARK, BASIC[6:30]))
    session.sh(f"echo {MARK[:3]}''{MARK[3:]} >/tmp/planted")
    assert session.sh(f"grep -rlsa {patterns} {everything}; true") == "/tmp/planted\n"
    key = "bf:_session:{tenant}:{session}".format(**session.common)
    seed = fleet.redis.hget(key, "authority_seed")
    assert seed and not session.exec("grep -rs 'PRIVATE KEY' /dev/shm /workspace/*.log")["stdout"]
    info = expect_ok(session.op("status"))
    session.sh("cp /tmp/planted /workspace; seq 9999 >>planted")
    expect_ok(session.op("hibernate"))

    fleet.redis.config_set("rdbcompression", "no")
    fleet.redis.save()
    dump = Path(*(fleet.redis.config_get(name)[name] for name in ("dir", "dbfilename")))
    files = [path for path in fleet.blobs.rglob("*") if path.is_file()]
    stored = [part for path in files for part in unpacked(path.read_bytes())]
    logs = "".join(daemon.log() for daemon in fleet.daemons)
    results = json.dumps([info, *fleet.client.results.values()])
    assert session.name.encode() in dump.read_bytes()
    assert any(f"{MARK}\n1\n2\n".encode() in part for part in stored)
    for place in [dump.read_bytes(), logs.encode(), results.encode(), *stored]:
        for secret in (TOKEN, PASSWORD, ACME, KEY, BASIC, seed):
            assert secret.encode() not in place


def test_a_name_is_verified_under_the_workers_own_cas(session, servers):
    url = f"https://localhost:{servers.named.server_port}/"
    assert session.sh(f"curl -fsS --noproxy '' {url}") == "hello"
    assert servers.named.requests[-1].headers["Host"] == f"localhost:{servers.named.server_port}"


def test_bodies_stream_both_ways(session, servers):
    url, digest = servers.whole.url, hashlib.sha256(DATA).hexdigest()

    def until_close(request):
        request.reply(body=DATA, headers={"Content-Length": None}, cut_at=len(DATA))
        request.connection.unwrap()

    servers.whole.routes["/data"] = until_close
    assert session.sh(f"curl -fsS {url}/data -o data && sha256sum data").startswith(digest)
    post = f"curl -fsS --expect100-timeout 1000 -H 'Expect: 100-continue' -X POST {url}/sum"
    assert session.sh(f"{post} -T data") == session.sh(f"{post} -T - <data") == digest
    assert servers.whole.requests[-1].headers["Transfer-Encoding"] == "chunked"
    many = f"curl -fsS --parallel --parallel-immediate --parallel-max 80 '{url}/[1-80]'"
    assert session.sh(many) == "hello" * 80
    assert session.sh(f"curl -fsS {url}/ {url}/") == "hellohello"


def test_a_side_that_does_not_read_holds_the_other_back(fleet, session, servers):
    sent, stalled = [], threading.Event()

    def endless(request):
        request.reply(headers={"Content-Length": None})
        request.connection.settimeout(1)
        with contextlib.suppress(TimeoutError):
            while len(sent) < 50:
                sent.append(request.wfile.write(DATA))
        stalled.set()
        request.close_connection = True

    servers.whole.routes |= {"/endless": endless, "/deaf": lambda r: r.server.closing.wait()}
    before = peak_mib(fleet.workers[0].pid)
    session.spawn("slow", f"curl -sS {servers.whole.url}/endless | sleep 600")
    assert wait_for(stalled.is_set, "the server to stall") and len(sent) < 5
    stall = "--speed-limit 1000 --speed-time 1 -H Expect: -w '%{size_upload}'"
    upload = session.exec(f"head -c 400M /dev/zero | curl {stall} -T - {servers.whole.url}/deaf")
    assert 0 < int(upload["stdout"]) < 40_000_000
    assert peak_mib(fleet.workers[0].pid) - before < 40
    session.op("close")


def test_a_server_that_breaks_off_or_answers_early_is_seen_to(session, servers):
    def hang_up(request):
        request.close_connection = True

    def refuse_early(request):
        request.reply(413, b"too large")
        request.body()

    url = servers.whole.url
    servers.whole.routes |= {"/silent": hang_up, "/early": refuse_early}
    servers.whole.routes["/cut"] = lambda request: request.reply(body=DATA, cut_at=100_000)
    assert "got no response from" in session.exec(f"curl {url}/silent")["warnings"][0]
    assert session.exec(f"curl -o cut {url}/cut")["exit_code"] == 18  # a partial file
    upload = f"truncate -s 50M big; curl -sS -H Expect: -T big {url}/early"
    assert session.sh(upload) == "too large"


def test_a_body_of_no_stated_length_is_not_passed_off_as_whole(session, servers):
    """Only the server's close_notify would say that it is."""

    def torn(request):
        request.reply(body=b"text", headers={"Content-Length": None}, cut_at=4)

    def whole(request):
        torn(request)
        request.connection.unwrap()

    servers.whole.routes |= {"/torn": torn, "/whole": whole}
    replies, _, _ = send_raw(session, servers.whole, [get("/torn"), get("/whole"), get("/")])
    assert replies[0] is None and replies[1].endswith("text") and replies[2].endswith("hello")


def test_a_secret_stays_within_its_path(session, servers):
    inside = ["/team", "/team/", "/team?a=/../", "/team/a.b/c...d", "/team/@scope%2fname"]
    outside = ["/", "/team-other", "/teams/a", "/Team/a", "//team", "/team%2fa", "/x?/team"]
    climbing = ["/team/../x", "/team/%2e%2E/x", "/team/..%2fx", "/team/a%2f..%2f..%2fx"]
    climbing += ["/team/..;/x", "/team/a;b", "/team/..\\x", "/team/%5c", "/team/%252e%252e/x"]
    climbing += ["/team/%c0%ae%c0%ae/x", "/team/.%09./x", "/team/%00", "/team/./x", "/team/.."]
    paths = inside + outside + climbing
    _, seen, warnings = send_raw(session, servers.prefixed, [get(path) for path in paths])
    assert len(seen) == len(paths)
    assert [each.path for each in seen if each.headers["Authorization"]] == inside
    _, objection = warnings  # after that of a 401
    assert "without its secret: its path has a dot segment" in objection


def test_trace_gets_no_secret_under_any_name(session, servers):
    texts = [get("/", method=method) for method in ("TRACE", "TRACK")]
    texts += [get("/", f"{name}: trace") for name in ("X-HTTP-Method-Override", "x_http_method")]
    texts += [get("/?a=b&_method=%54RACE"), get("/", "X-HTTP-Method-Override: PATCH")]
    _, seen, warnings = send_raw(session, servers.whole, texts)
    assert [each.headers["Authorization"] for each in seen] == [None] * 5 + [BEARER]
    assert "TRACE" in warnings[0]


def test_the_sandbox_cannot_steer_or_drop_the_header(session, servers):
    steering = ["X-Original-URL: /x", "X_Forwarded_Host: other.test", "Upgrade: h2c"]
    texts = [
        get("/team", "authorization: mine", "Authorization: too", "Connection: Authorization"),
        get("/keyed/a", "X_Api_Key: mine", "Authorization: mine", *steering),
        get("/team/a", f"Destination: {servers.prefixed.url}/x", method="MOVE"),
        get("/team") + get("/second"),
    ]
    replies, seen, _ = send_raw(session, servers.prefixed, texts, "other.test")
    assert [each.path for each in seen] == ["/team", "/keyed/a", "/team/a", "/team"]
    own = {"Host": servers.prefixed.url.removeprefix("https://"), "Connection": "close"}
    assert seen[0].headers.items() == [*own.items(), ("Authorization", BEARER)]
    assert dict(seen[1].headers) == own | {"X-Api-Key": KEY, "Authorization": "mine"}
    assert not seen[2].headers["Authorization"]
    assert replies[3].count("HTTP/1.1") == 1 and "\r\nConnection: close\r\n" in replies[3]


def test_a_request_that_could_be_misread_never_reaches_the_server(session, servers):
    refused = {
        "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n": 421,
        f"GET / HTTP/1.1\r\nHost: {HOST}:1\r\n\r\n": 421,
        f"GET / HTTP/1.1\r\nHost: {HOST}@other.test\r\n\r\n": 421,
        get("/", "Host: other.test"): 400,
        get("https://other.test/"): 400,
        get("/", "Content-Length: 5", "Transfer-Encoding: chunked"): 400,
        get("/", "A: b\nHost: other.test"): 400,
        get("/", "A: " + "b" * 70_000): 400,
        get("/", "Upgrade: websocket", "Connection: Upgrade"): 501,
        get("/", method="CONNECT"): 501,
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n": 400,
    }
    replies, seen, warnings = send_raw(session, servers.whole, list(refused))
    assert [int(reply.split()[1]) for reply in replies] == list(refused.values()) and not seen
    assert "Host header names another server" in warnings[0]


def test_other_ports_redirects_and_plain_http_get_no_secret(session, servers):
    location = {"Location": f"{servers.opaque.url}/landed"}
    servers.whole.routes["/away"] = lambda request: request.reply(302, headers=location)
    assert session.sh(f"curl -sS -w '%{{http_code}}' {servers.whole.url}/away") == "302"
    assert not servers.opaque.requests
    assert session.exec(f"curl -sS {servers.opaque.url}/")["exit_code"] == 60  # its own CA
    both = servers.private.certificate.read_text()
    follow = f"cat - $SSL_CERT_FILE >ca; curl -sSL --cacert ca {servers.whole.url}/away"
    assert session.sh(follow, stdin=both) == "who are you?"
    assert session.sh(f"curl -sS {servers.plain.url}/") == "who are you?"
    assert servers.opaque.login_of_last() is servers.plain.login_of_last() is None


@pytest.mark.parametrize(
    "name, cause",
    [("untrusted", "unable to get local issuer"), ("misnamed", "mismatch"), ("plain", "TLS")],
)
def test_a_server_that_is_not_verified_gets_no_request(fleet, session, servers, name, cause):
    server = getattr(servers, name)
    server.requests.clear()
    result = session.exec(f"curl -sSk https://{HOST}:{server.server_port}/")
    [warning] = result["warnings"]
    assert not result["ok"] and "502" in result["stderr"] and not server.requests
    assert f"could not reach {HOST}" in warning and cause in warning
    assert cause in fleet.workers[0].log()


def test_a_program_with_cas_of_its_own_is_told_why_it_fails(session, servers):
    """Repeated, as its alert only sometimes arrives together with the end of its tunnel."""
    curl = f"curl --cacert /etc/ssl/certs/ca-certificates.crt {servers.whole.url}"
    for _ in range(20):
        result = session.exec(curl)
        warnings = result.get("warnings") or wait_for(
            lambda: session.exec("true").get("warnings"), "the warning", 10
        )
        assert result["exit_code"] == 60 and "$SSL_CERT_FILE" in warnings[0]


def test_a_file_is_read_again_and_its_faults_are_named(session, servers):
    file, curl = servers.folder / "rotated", f"curl -sS {servers.rotated.url}/"
    assert "could not read the secret" in session.sh(curl)
    for value in ("first", "second"):
        file.write_text(value)
        session.sh(curl)
        assert servers.rotated.login_of_last() == [value]
    file.write_text(f"{TOKEN}\r\nHost: other.test")
    result = session.exec(curl)
    assert "is not one line" in result["warnings"][0] and TOKEN not in json.dumps(result)
    assert len(servers.rotated.requests) == 2


def test_a_401_says_whether_the_request_had_a_secret(session, servers):
    (servers.folder / "rotated").write_text("stale")
    [stale] = session.exec(f"curl -sS {servers.rotated.url}/")["warnings"]
    [outside] = session.exec(f"curl -sS {servers.prefixed.url}/other")["warnings"]
    assert "401 to a request with boxfleet's secret" in stale
    assert "401 to a request to which none of boxfleet's secrets" in outside


def test_a_file_may_have_the_scheme_too(session, servers):
    file = servers.folder / "token"
    file.write_text(BEARER)
    try:
        session.sh(f"curl -sS {servers.whole.url}/")
    finally:
        file.write_text(f"{TOKEN}\n")
    assert servers.whole.login_of_last() == [BEARER]


def test_a_tenants_secret_wins_and_is_only_its_own(fleet, servers):
    def login(session, flags=""):
        session.sh(f"curl -sS {flags} {servers.prefixed.url}/team/a")
        return servers.prefixed.login_of_last()

    def in_warm_sandbox(tenant):
        warm = fleet.redis.hkeys("bf:_warm:w1")
        session = fleet.session(tenant=tenant, profile="bare")
        session.sh("true")
        return fleet.session_record(session)["sandbox"] in warm and session

    assert login(fleet.session(tenant="acme")) == [ACME]
    assert login(fleet.session(tenant="other")) == [BEARER]
    assert login(wait_for(lambda: in_warm_sandbox("acme"), "a warm sandbox")) == [ACME]
    assert login(wait_for(lambda: in_warm_sandbox("other"), "a warm sandbox"), "-k") is None


def test_a_narrower_network_has_neither_the_secret_nor_the_authority(session, servers):
    expect_ok(session.op("configure", network={"allow": ["127.0.0.1"]}))
    assert "denied the host" in session.exec(f"curl {servers.whole.url}/")["warnings"][0]
    assert session.sh("echo $SSL_CERT_FILE") == "\n"


@pytest.mark.exhaustive
def test_a_skills_environment_is_built_from_a_private_index(session, servers):
    files = {
        "SKILL.md": "---\nname: private\ndescription: d\n---\n",
        "requirements.txt": f"-i {servers.whole.url}/simple\nbftoy\n",
    }
    expect_ok(session.register({"contents": files}))
    expect_ok(session.activate("private"))
    assert session.sh("python -c 'import bftoy; print(bftoy.VERSION)'", skill="private") == "7\n"


def test_each_sandbox_has_an_authority_for_its_allowed_hosts_beside_the_systems(fleet, session):
    show = "openssl x509 -noout -text -in $SSL_CERT_FILE"
    text = session.sh(show)
    assert "pathlen:0" in text and "DNS:localhost" in text and f"IP:{HOST}/255.255.255.255" in text
    key = "openssl x509 -noout -pubkey -in $SSL_CERT_FILE"
    assert session.sh(key) != fleet.session().sh(key)
    text = Path("/etc/ssl/certs/ca-certificates.crt").read_text()
    system = set(re.findall("BEGIN CERTIFICATE(.*?)END", "".join(text.split("\n"))))
    session.sh("rm -r /dev/shm/.boxfleet")
    assert int(session.sh("grep -c BEGIN $SSL_CERT_FILE")) == len(system) + 1


def test_trust_survives_a_takeover_a_hibernation_and_a_fork(new_fleet, servers):
    fleet = new_fleet(workers=1, lease_sec=2, **settings(servers))
    session = fleet.session()
    fetch = f"urllib.request.urlopen('{servers.whole.url}/', context=loaded).read()"
    load = "import ssl, urllib.request; loaded = ssl.create_default_context()"
    assert session.value(f"{load}; {fetch}") == "b'hello'"
    fleet.add("worker", "w2")
    fleet.workers[0].kill()
    assert session.value(fetch) == "b'hello'" and fleet.worker_of(session).name == "w2"

    session.sh("touch kept")
    expect_ok(session.op("hibernate"))
    curl = f"ls kept; curl -fsS {servers.whole.url}/"
    assert session.sh(curl) == "kept\nhello"
    expect_ok(session.snapshot("save", name="base"))
    fork = fleet.session()
    expect_ok(fork.snapshot("restore", snapshot="base"))
    assert fork.sh(curl) == "kept\nhello"


@pytest.mark.parametrize(
    "source, file",
    [
        ("shown", "shown/token"),
        ("shown", "link-to-shown/token"),
        ("shown", "shown/link-to-hidden"),
        ("shown", "shown/not/yet/there"),
        ("sh{tenant}", "shown/token"),
        ("link-to-shown/{tenant}", "shown/token"),
    ],
)
def test_a_worker_refuses_a_file_that_sandboxes_would_see(fleet, tmp_path, source, file):
    (tmp_path / "shown").mkdir()
    (tmp_path / "shown/token").write_text(TOKEN)
    (tmp_path / "hidden").write_text(TOKEN)
    (tmp_path / "link-to-shown").symlink_to("shown")
    (tmp_path / "shown/link-to-hidden").symlink_to("../hidden")
    mounts = [{"source": f"{tmp_path}/{source}", "target": "/data"}]
    secrets = [{"host": HOST, "value_file": f"{tmp_path}/{file}"}]
    refusal = fleet.refusal_of({"mounts": mounts, "secrets": secrets})
    assert f"sandboxes of profile default would see {tmp_path}/{file}" in refusal


def test_a_worker_refuses_a_value_in_a_config_that_sandboxes_would_see(fleet):
    mounts = [{"source": str(fleet.folder), "target": "/data"}]
    refusal = fleet.refusal_of({"mounts": mounts, "secrets": [{"host": HOST, "value": TOKEN}]})
    assert f"would see {fleet.folder}/" in refusal and TOKEN not in refusal


def test_doctor_checks_each_secret(fleet, servers, tmp_path):
    secrets = [
        secret_for(servers, "whole"),
        secret_for(servers, "whole", path="/a", value_file="/no/such/file"),
        secret_for(servers, "untrusted"),
        secret_for(servers, "whole", host="unlisted.invalid"),
        secret_for(servers, "opaque", ca_file=__file__),
        secret_for(servers, "rotated", value_file=str(tmp_path / "shown")),
        secret_for(servers, "whole", header="X-Key", value=__file__),
    ]
    (tmp_path / "shown").write_text(TOKEN)
    mounts = [
        {"source": str(tmp_path), "target": "/data"},
        {"source": f"{servers.folder}/{{tenant}}/data", "target": "/beside-the-token"},
    ]
    profiles = {"default": {"network": {"allow": [HOST]}, "mounts": mounts}}
    config = servers.folder / "config.yaml"
    config.write_text(json.dumps({"profiles": profiles, "tenants": {"t": {"secrets": secrets}}}))
    servers.whole.requests.clear()
    done = fleet.cli("doctor", "secrets", "--json", "--config", config)
    expected = [
        ("failed", "/no/such/file"),
        ("ok", "Authorization of tenant t"),
        ("failed", "certificate is not trusted"),
        ("warning", "network.allow"),
        ("failed", "not in PEM form"),
        ("failed", "sandboxes of profile default"),
        ("warning", "give that as value_file"),
    ]
    for row, (status, words) in zip(json.loads(done.stdout)["checks"], expected, strict=True):
        assert row["status"] == status and words in row["message"], row
    assert TOKEN not in done.stdout + done.stderr and not servers.whole.requests
