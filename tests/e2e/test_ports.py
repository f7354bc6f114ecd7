"""What passes through a port: HTTP, WebSocket and TCP."""

import concurrent.futures
import contextlib
import hashlib
import http.client
import socket
import ssl
from urllib.parse import quote

import pytest

from harness.certificates import Authority
from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.previews import (
    Preview,
    forward,
    preview_settings,
    read_all,
    serve_previews,
    start_app,
)
from harness.util import PATIENCE, is_sanitized, peak_mib, wait_for

BLOCK = bytes(range(256)) * 4096
WEBSOCKET = ["Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==", "Sec-WebSocket-Version: 13"]


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with contextlib.closing(Fleet(brokers, folder, workers=1, **preview_settings())) as made:
        yield made


@pytest.fixture(scope="module")
def gateway(fleet):
    return serve_previews(fleet)


@pytest.fixture(scope="module")
def app(fleet, gateway):
    session = fleet.session()
    preview = Preview(gateway, session, 8000)
    preview.log = start_app(session)
    return preview


def raw(app, response, **options):
    return app.request("/raw?v=" + quote(response), **options)


def assert_websocket_echoes(app):
    head, link = app.upgrade("/ws", "websocket", f"X-Boxfleet-Token: {app.token}", *WEBSOCKET)
    assert " 101 " in head and "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" in head
    link.sendall(b"\x81\x82\0\0\0\0hi")
    assert link.recv(4) == b"\x81\x02hi"
    link.sendall(b"\x88\x80\0\0\0\0")
    assert read_all(link) == b""


def test_a_request_arrives_as_it_was_sent(app):
    seen = app.seen("/echo/a%20b//../c?x=%2F&y", X_Mine="é".encode(), Authorization="Bearer mine")
    assert seen["target"] == "/echo/a%20b//../c?x=%2F&y"
    assert seen["headers"].items() >= {"host": app.host, "authorization": "Bearer mine"}.items()
    assert seen["headers"]["x-mine"].encode("latin-1") == "é".encode()
    assert seen["headers"]["x-forwarded-proto"] == "http"
    for path in ("/v1/openapi.json", "/healthz", "/health", "/v2/sandboxes"):
        assert app.seen(path)["target"] == path


@pytest.mark.parametrize("form", ["empty", "sized", "chunked", "continue"])
def test_request_bodies(app, form):
    data = b"" if form == "empty" else BLOCK * 20
    body = iter([data[:5], data[5:]]) if form == "chunked" else data
    headers = {"Expect": "100-continue"} if form == "continue" else {}
    seen = app.seen(body=body, method="PUT", **headers)
    assert (seen["method"], seen["sha256"]) == ("PUT", hashlib.sha256(data).hexdigest())


@pytest.mark.parametrize(
    ("response", "status", "body"),
    [
        ("HTTP/1.0 404 No\r\n\r\nuntil the end", 404, b"until the end"),
        ("HTTP/1.1 200 OK\nContent-Length: 2\n\nhi, and more", 200, b"hi"),
        (
            "HTTP/1.1 200\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nhi\r\n0\r\nA: b\r\n\r\n",
            200,
            b"hi",
        ),
        ("HTTP/1.1 103 Hints\r\nLink: <a>\r\n\r\nHTTP/1.1 204 None\r\n\r\n", 204, b""),
        ("HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n", 304, b""),
        ("HTTP/1.1 304 Same\r\nEmpty:\r\n\r\n", 304, b""),
        ("HTTP/1.1 401 Who\r\nContent-Length: 0\r\n\r\n", 401, b""),
    ],
)
def test_responses(app, response, status, body):
    reply = raw(app, response)
    assert (reply.status, reply.body) == (status, body)


def test_head_and_the_next_request_on_its_connection(app):
    with contextlib.closing(app.open("/page", method="HEAD")) as connection:
        response = connection.getresponse()
        assert (response.headers["Content-Length"], response.read()) == ("30", b"")
        connection.request("GET", f"/page?boxfleet_token={app.token}", headers={"Host": app.host})
        assert len(connection.getresponse().read()) == 30


@pytest.mark.parametrize(
    "response",
    [
        "",
        "SSH-2.0-OpenSSH\r\n",
        "HTTP/1.1 200 OK\r\nA: b\rSet-Cookie: c=d\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nhi",
        "HTTP/1.1 101 Unasked\r\nUpgrade: websocket\r\n\r\n",
    ],
)
def test_a_response_that_is_not_http(app, response):
    assert raw(app, response).error() == (502, "bad_response")


@pytest.mark.parametrize(
    "framing", ["Content-Length: 9\r\n\r\n", "Transfer-Encoding: chunked\r\n\r\n9\r\n"]
)
def test_a_truncated_response_does_not_look_whole(app, framing):
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        raw(app, f"HTTP/1.1 200 OK\r\n{framing}hi")


def test_a_response_with_too_many_headers(app):
    assert raw(app, "HTTP/1.1 200 OK\n" + "a:\n" * 257 + "\n").error() == (502, "bad_response")


def test_a_server_that_responds_early_gets_the_body_or_its_end(app):
    with contextlib.closing(app.open("/early?v=0", b"12", Content_Length="5")) as connection:
        app.log.expect("responded")
        assert app.request("/page").status == 200  # it follows that response on the channel
        connection.send(b"345")
        assert connection.getresponse().read() == b"5"
    with contextlib.closing(app.open("/early?v=1", b"12", Content_Length="5")) as connection:
        app.log.expect("responded")
        assert app.request("/mib?v=4").status == 200
        connection.send(b"345")
        assert connection.getresponse().read() in (BLOCK + b"2", BLOCK + b"5")


def test_a_stream_is_not_buffered_and_the_server_sees_a_hangup(app):
    with contextlib.closing(app.open("/hold")) as connection, connection.getresponse() as response:
        assert response.read(5) == b"first"
    app.log.expect("hung up")


def test_a_long_download_waits_for_its_reader(app, gateway):
    with contextlib.closing(app.open("/mib?v=200")) as connection:
        response = connection.getresponse()
        assert response.read(len(BLOCK)) == BLOCK
        assert app.session.sh("echo the channel is free") == "the channel is free\n"
        assert all(response.read(len(BLOCK)) == BLOCK for _ in range(199))
        assert response.read() == b""
    assert is_sanitized(gateway.daemon.pid) or peak_mib(gateway.daemon.pid) < 64


def test_more_requests_at_once_than_a_sandbox_has_tunnels(app):
    connections = [app.open("/page") for _ in range(200)]
    assert {connection.getresponse().status for connection in connections} == {200}


def test_websocket(app):
    assert_websocket_echoes(app)


def test_the_port_command_forwards_tcp_with_half_close(fleet, gateway):
    session = fleet.session()
    script = "import socket\nserver = socket.create_server(('::1', 5432), family=socket.AF_INET6)\n"
    script += "print('listening', flush=True)\nwhile True:\n link, _ = server.accept()\n"
    script += " link.sendall(b'hello '); link.sendall(link.makefile('rb').read()); link.close()"
    with forward(fleet, session, 5432) as (process, address):
        assert read_all(socket.create_connection(address, PATIENCE)) == b""
        assert "no sandbox" in process.stderr.readline()
        session.spawn("db", argv=["python3", "-c", script]).expect("listening")

        def exchange(data):
            link = socket.create_connection(address, PATIENCE)
            assert link.recv(6) == b"hello "
            link.sendall(data)
            link.shutdown(socket.SHUT_WR)
            return read_all(link) == data

        with concurrent.futures.ThreadPoolExecutor() as threads:
            assert all(threads.map(exchange, [b"", b"x", BLOCK * 20]))
        left_open = socket.create_connection(address, PATIENCE)
        assert left_open.recv(6) == b"hello "
    assert read_all(left_open) == b""


def test_the_port_commands_other_forms(fleet):
    name = fleet.session().name
    url = fleet.cli("port", "-s", name, "expose", "80").stdout.strip()
    assert url in fleet.cli("port", "-s", name, "list").stdout and "boxfleet_token=" in url
    assert "public_ports" in fleet.cli("port", "-s", name, "expose", "80", "--public").stderr
    assert fleet.cli("port", "-s", name, "close", "80").returncode == 0
    assert fleet.cli("port", "-s", name, "list", "--json").stdout.strip() == "[]"
    assert "LOCAL:PORT" in fleet.cli("port", "-s", name, "80:http").stderr


def test_the_job(session):
    exposed = expect_ok(session.run("port", op="expose", port=8000))
    assert (
        expect_ok(session.run("port", op="expose", port="8000", parallel=True))["url"]
        == exposed["url"]
    )
    every = expect_ok(session.run("port", op="expose", port="*"))
    assert "//{port}-" in every["url"]
    listed = session.run("port", op="list")["ports"]
    assert [(each["port"], each["url"]) for each in listed] == [
        ("*", every["url"]),
        (8000, exposed["url"]),
    ]
    assert "sandbox" not in session.op("status")["session_info"]
    assert session.run("port", op="close", port=9)["warnings"]
    for port in (0, 65536, "http", "080"):
        expect_error(
            session.run("port", op="expose", port=port), "rejected", "invalid_job", "65535"
        )
    bad_host = session.run("port", op="expose", port=1, host="a\r\nb")
    expect_error(bad_host, "rejected", "invalid_job", "host")
    jobs = [session.job("port", op="expose", port=port, parallel=True) for port in range(1, 32)]
    results = [session.client.result(sent) for sent in [session.client.send(job) for job in jobs]]
    assert [result["error"]["code"] for result in results if not result["ok"]] == ["quota_exceeded"]
    assert len(session.run("port", op="list")["ports"]) == 32


def test_host_and_every_port(app):
    every = Preview(app.gateway, app.session, "*", host="localhost:{port}")
    template, every.host = every.host, every.host.format(port=8000)
    headers = every.seen()["headers"]
    assert (headers["host"], headers["x-forwarded-host"]) == ("localhost:8000", every.host)
    assert every.request(Host=template.format(port=81)).error() == (502, "not_listening")
    assert app.request(Host=app.host.replace("8000-", "81-")).error() == (502, "not_exposed")


def test_closing_ends_open_connections(app):
    start_app(app.session, 8001)
    other = Preview(app.gateway, app.session, 8001)
    _, link = other.upgrade()
    with contextlib.closing(other.open("/hold")) as connection:
        response = connection.getresponse()
        assert response.read(5) == b"first"
        expect_ok(app.session.run("port", op="close", port=8001))
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            response.read()
    assert read_all(link) == b""
    assert other.request().error() == (502, "not_exposed")
    wait_for(lambda: app.gateway.status()["requests"] == "0", "no open request")


def test_a_server_that_speaks_https(fleet, app, tmp_path):
    pair = Authority(tmp_path).issue("server", "elsewhere.example")
    session = fleet.session()
    pem = pair.certificate.read_text() + pair.key.read_text()
    expect_ok(session.run("file", op="write", path="server.pem", content=pem))
    start_app(session, 8443, "127.0.0.1", "server.pem")
    secure = Preview(app.gateway, session, 8443, https_ports=[8443])
    assert secure.seen(body=BLOCK * 4)["sha256"] == hashlib.sha256(BLOCK * 4).hexdigest()
    assert secure.request("/mib?v=20").body == BLOCK * 20
    assert_websocket_echoes(secure)
    url = fleet.cli("port", "-s", session.name, "expose", "8443", "--https").stdout
    assert url == f"{secure.url}\n"
    unverified = ssl.create_default_context()
    unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
    with unverified.wrap_socket(secure.upgrade()[1]) as link:
        link.sendall(b"GET /page HTTP/1.0\r\n\r\n")
        assert link.recv(4) == b"HTTP"

    start_app(session)
    refusal = Preview(app.gateway, session, 8000, https_ports=["8000"]).request()
    assert refusal.error() == (502, "bad_response") and b"https_ports" in refusal.body
    other = session.run("port", op="expose", port=8000, https_ports=[8443])
    expect_error(other, "rejected", "invalid_job", "https_ports[0]")


def test_tls(new_fleet, tmp_path):
    authority = Authority(tmp_path)
    pair = authority.issue("gateway", "127.0.0.1", "*.preview.localhost")
    fleet = new_fleet(workers=1, **preview_settings("https", "preview.localhost"))
    flags = ["--gateway-cert-file", pair.certificate, "--gateway-key-file", pair.key]
    context = ssl.create_default_context(cafile=authority.certificate)
    app = Preview(serve_previews(fleet, *flags, tls=context), fleet.session(), 8000)
    start_app(app.session)
    assert app.url.startswith("https://")
    assert app.seen()["headers"]["x-forwarded-proto"] == "https"
    assert_websocket_echoes(app)
    trust = {"SSL_CERT_FILE": str(authority.certificate)}
    with forward(fleet, app.session, 8000, **trust) as (_, address):
        link = socket.create_connection(address, PATIENCE)
        link.sendall(b"GET /mib?v=20 HTTP/1.0\r\n\r\n")
        assert read_all(link).endswith(b"\r\n\r\n" + BLOCK * 20)
    with forward(fleet, app.session, 8000) as (process, address):
        assert read_all(socket.create_connection(address, PATIENCE)) == b""
        assert "certificate" in process.stderr.readline()
    _, left_open = app.upgrade()
    app.gateway.daemon.stop()
    assert read_all(left_open) == b""
