"""Who can use a port, and what its server and its pages get to see."""

import contextlib
import json
import socket
from urllib.parse import quote

import pytest

from harness.client import expect_ok
from harness.fleet import Fleet
from harness.gateway import create_key
from harness.previews import Preview, preview_settings, read_all, serve_previews, start_app
from harness.util import PATIENCE, unique, wait_for

DENIED = (403, "permission_denied")
NAVIGATION = {"Sec_Fetch_Mode": "navigate", "Sec_Fetch_Site": "cross-site"}


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    options = preview_settings() | {"workers": 1, "profiles": {"default": {"public_ports": True}}}
    with contextlib.closing(Fleet(brokers, tmp_path_factory.mktemp("fleet"), **options)) as made:
        yield made


@pytest.fixture(scope="module")
def gateway(fleet):
    return serve_previews(fleet)


@pytest.fixture(scope="module")
def server(fleet):
    session = fleet.session()
    start_app(session)
    return session


@pytest.fixture
def app(gateway, server):
    yield Preview(gateway, server, 8000)
    server.run("port", op="close", port=8000)


def log_in(app):
    reply = app.request(f"//a?x=1&boxfleet_token={app.token}&y", token=None, **NAVIGATION)
    assert (reply.status, reply.headers["Location"]) == (303, f"{app.origin}//a?x=1&y")
    cookies = reply.headers.get_all("Set-Cookie")
    assert all("HttpOnly" in cookie and app.token not in cookie for cookie in cookies)
    return cookies[0].partition(";")[0]


def test_a_port_is_private(app, fleet, gateway):
    other = Preview(gateway, app.session, 8001)
    for token in (None, "0" * 32, app.token[:-1], other.token):
        assert app.request(token=token).error() == DENIED
        assert app.request(f"/?boxfleet_token={token}", token=None, **NAVIGATION).status == 403
    assert app.request(token=None, Cookie=log_in(other)).error() == DENIED
    assert app.request(token=None, key=gateway.key).status == 200
    for flags in (["--tenant", "other"], ["--profiles", "default"]):
        assert app.request(token=None, key=create_key(fleet, *flags)).error() == DENIED
    assert b"private" in app.request(token=None, Accept="text/html").body
    assert gateway.request("GET", "/echo", X_Boxfleet_Token=app.token).status == 404


def test_the_server_sees_no_credential(app, fleet, gateway):
    cookie, foreign = log_in(app), create_key(fleet, "--tenant", "other")
    seen = app.seen(
        f"/echo?boxfleet_token={app.token}&a=b&boxfleet_token=old",
        key=gateway.key,
        Cookie=f"mine=1; {cookie}; also=2",
        Referer=app.url,
        X_API_Key=foreign,
        E2B_Traffic_Access_Token="wrong",
    )
    assert (seen["target"], seen["headers"]["cookie"]) == ("/echo?a=b", "mine=1; also=2")
    for secret in (app.token, gateway.key, foreign, cookie.partition("=")[2], "wrong"):
        assert secret not in json.dumps(seen)
    assert "upgrade" not in app.seen(Upgrade="h2c", Connection="Upgrade")["headers"]


def test_the_cookie_is_for_the_ports_own_pages(app):
    def status(**headers):
        return app.request(token=None, Cookie=cookie, **headers).status

    cookie, sibling = log_in(app), app.origin.replace("8000-", "8001-")
    assert status(Sec_Fetch_Site="same-origin") == status(Origin=app.origin) == 200
    assert status(**NAVIGATION) == 200
    assert status(Sec_Fetch_Site="same-site") == status(Origin=sibling) == 403
    assert status(Origin="null") == status(body=b"form", **NAVIGATION) == 403
    assert status(Service_Worker="script") == 403
    assert " 403 " in app.upgrade("/", "boxfleet-tcp", f"Cookie: {cookie}")[0]


def test_a_response_stays_within_its_origin(app):
    unsafe = {"Clear-Site-Data": '"*"', "NEL": "{}", "Alt-Svc": "clear", "X-Accel-Redirect": "/"}
    lines = ["HTTP/1.1 200 OK", *(f"{name}: {value}" for name, value in unsafe.items())]
    lines += ["Set-Cookie: a=1; dOmain = localhost; Path=/", "Set-Cookie: b=2", "Kept: yes"]
    lines += ["Set-Cookie: __Host-boxfleet_token=x; Secure; Path=/", "", ""]
    headers = app.request("/raw?v=" + quote("\r\n".join(lines))).headers
    assert headers.get_all("Set-Cookie") == ["a=1; Path=/", "b=2"]
    assert headers["Kept"] == "yes" and not any(name in headers for name in unsafe)


def test_a_public_port_has_another_origin(app, gateway):
    assert app.request().status == 200
    public = Preview(gateway, app.session, 8000, public=True)
    assert public.url == public.origin + "/" and public.origin != app.origin
    assert public.request(token=None).status == 200
    assert " 403 " in public.upgrade("/", "boxfleet-tcp", "Accept: */*")[0]
    assert app.request().error() == (502, "not_exposed")


def test_a_new_token_works_at_once_and_ends_the_old(app, gateway):
    assert app.request().status == 200
    renewed = Preview(gateway, app.session, 8000, host="localhost")
    assert renewed.origin == app.origin
    assert (app.request().error(), renewed.request().status) == (DENIED, 200)


def test_a_port_ends_with_the_key_that_exposed_it(app, fleet, gateway):
    key = create_key(fleet)
    job = {"type": "port", "op": "expose", "session": app.session.name, "port": 8000}
    app.take(gateway.run(job | {"key_id": "another"}, key=key))
    head, link = app.upgrade()
    assert " 101 " in head
    assert fleet.cli("key", "revoke", key).returncode == 0
    assert read_all(link) == b""
    assert app.request().error() == (502, "not_exposed")


def test_so_does_a_connection_that_another_key_has_opened(app, fleet, gateway):
    key = create_key(fleet)
    job = {"type": "port", "op": "expose", "session": app.session.name, "port": 8000}
    app.take(gateway.run(job, key=key))
    head, link = app.upgrade("/", "boxfleet-tcp", f"Authorization: Bearer {gateway.key}")
    assert " 101 " in head
    assert fleet.cli("key", "revoke", key).returncode == 0
    assert read_all(link) == b""


def test_a_seed_gives_each_tenant_an_origin_of_its_own(fleet, gateway):
    def origin(**common):
        return Preview(gateway, fleet.session(**common), 80, seed="s" * 32).origin

    assert origin() == origin() != origin(tenant="other")


def test_a_suspended_tenants_ports_are_closed(fleet, gateway):
    tenant = unique("t")
    preview = Preview(gateway, fleet.session(tenant=tenant), 80)
    assert fleet.cli("tenant", "suspend", tenant).returncode == 0
    assert preview.request().error() == (403, "tenant_suspended")


def test_the_worker_gives_no_tunnel_without_the_proof(app, fleet):
    host, _, port = fleet.redis.hget("bf:worker:w1", "tunnel_address").rpartition(":")
    request = {"session": f"default:{app.session.name}", "port": 8000, "nonce": "n" * 32}
    request["exposure"] = app.host.partition("-")[2][:32]
    replies = set()
    for changes in ({}, {"proof": app.token}, {"session": "default:none", "proof": ""}):
        link = socket.create_connection((host, int(port)), PATIENCE)
        link.sendall(json.dumps(request | changes).encode() + b"\n")
        replies.add(read_all(link).partition(b"\n")[2])
    assert [json.loads(reply)["status"] for reply in replies] == ["unknown"]


def test_no_secret_of_a_port_is_in_a_public_key_or_a_log(app, fleet):
    assert app.request().status == 200
    texts = [daemon.log() for daemon in fleet.daemons] + [str(fleet.session_record(app.session))]
    for secret in (app.token, app.host.partition("-")[2][:32]):
        assert not any(secret in text for text in texts)


def test_a_fork_gets_no_ports_and_close_ends_them(fleet, gateway):
    parent, fork, name = fleet.session(), fleet.session(), unique("n")
    preview = Preview(gateway, parent, 80)
    expect_ok(parent.snapshot("save", name=name))
    expect_ok(fork.snapshot("restore", snapshot=name))
    assert fork.run("port", op="list")["ports"] == []
    expect_ok(parent.op("close"))
    assert preview.request().error() == (502, "not_exposed")
    exposure = preview.host.partition("-")[2][:32]
    wait_for(lambda: not fleet.redis.hexists("bf:_exposures", exposure), "the index")
