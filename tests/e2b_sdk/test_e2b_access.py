"""Who can reach a sandbox, and through which gateway."""

import contextlib
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from e2b import AuthenticationException, Sandbox, SandboxException

from harness.client import expect_ok
from harness.gateway import Gateway, create_key
from harness.previews import start_app
from harness.util import suspend, wait_for

ROUTES = [
    ("GET", "", None),
    ("GET", "/metrics", None),
    ("POST", "/connect", {}),
    ("POST", "/timeout", {"timeout": 0}),
    ("POST", "/pause", {}),
    ("POST", "/fork", {}),
    ("POST", "/snapshots", {}),
    ("PUT", "/network", {}),
    ("PUT", "/paused-retention", {}),
    ("DELETE", "", None),
]


def statuses(e2b, sandbox, key):
    path = f"/sandboxes/{sandbox.sandbox_id}"
    return {
        e2b.gateway.request(verb, path + end, body, key=key).status for verb, end, body in ROUTES
    }


def visit(e2b, sandbox, token=None):
    headers = {"E2B_Traffic_Access_Token": token} if token else {}
    return e2b.gateway.request("GET", "/echo", key=None, Host=sandbox.get_host(8000), **headers)


def health(e2b, sandbox, **headers):
    reply = e2b.gateway.request(
        "GET", "/health", key=None, E2b_Sandbox_Id=sandbox.sandbox_id, **headers
    )
    return reply.status


def test_only_a_key_of_its_tenant_and_profile_finds_a_sandbox(e2b, sandbox):
    snapshot = sandbox.create_snapshot().snapshot_id
    stranger = create_key(e2b.fleet, "--tenant", f"{e2b.tenant}-other")
    limited = create_key(e2b.fleet, "--tenant", e2b.tenant, "--profiles", "default")
    assert statuses(e2b, sandbox, None) == {401}
    for key in (stranger, limited):
        assert statuses(e2b, sandbox, key) == {404}
        assert Sandbox.list(api_key=key).next_items() == []
        listed = e2b.gateway.run({"type": "session", "op": "list"}, key=key)
        assert sandbox.sandbox_id not in json.dumps(listed)
        with pytest.raises(SandboxException, match="403|404"):
            Sandbox.create(snapshot, api_key=key)
    assert not Sandbox.delete_snapshot(snapshot, api_key=stranger)
    for template in ("base", "e2b"):
        with pytest.raises(SandboxException, match="404.*this key's"):
            Sandbox.create(template, api_key=limited)

    with Sandbox.create("default", api_key=limited) as own:
        assert not own.get_info().network["allow_public_traffic"]  # the profile forbids it
        copy = {"type": "session", "op": "configure", "session": e2b.session_of(own).name}
        copied = e2b.gateway.run(copy | {"env_from": e2b.session_of(sandbox).name}, key=limited)
        assert copied["error"]["code"] == "permission_denied"
        assert health(e2b, own, X_Access_Token=own._envd_access_token) == 204
        assert health(e2b, sandbox, X_Access_Token=own._envd_access_token) == 401
    assert health(e2b, sandbox) == 401
    assert sandbox.is_running()


def test_a_port_says_whether_it_or_its_sandbox_is_missing(e2b, sandbox):
    sandbox.commands.run("true")
    assert b"port is not open" in visit(e2b, sandbox).body
    sandbox.pause()
    assert b"was not found" in visit(e2b, sandbox).body


def test_tokens_end_with_their_key_and_connect_gives_new_ones(e2b):
    first = create_key(e2b.fleet, "--tenant", e2b.tenant)
    network = {"allow_public_traffic": False, "mask_request_host": "app.example:${PORT}"}
    made = Sandbox.create(api_key=first, network=network)
    start_app(e2b.session_of(made))
    assert visit(e2b, made).status in (401, 403)
    assert b"app.example:8000" in visit(e2b, made, made.traffic_access_token).body
    shared = Sandbox.connect(made.sandbox_id)
    assert shared.traffic_access_token == made.traffic_access_token

    assert e2b.fleet.cli("key", "revoke", first).returncode == 0
    with pytest.raises(AuthenticationException):
        made.is_running()
    assert visit(e2b, made, made.traffic_access_token).status != 200
    assert shared.is_running()

    again = Sandbox.connect(made.sandbox_id)
    wait_for(lambda: visit(e2b, again, again.traffic_access_token).status == 200, "the port")
    assert b"app.example:8000" in visit(e2b, again, again.traffic_access_token).body
    assert {visit(e2b, again, token).status for token in (None, made.traffic_access_token)} <= {
        401,
        403,
    }
    assert again.kill()


def test_calls_with_the_traffic_token_do_not_use_up_the_rate_of_the_tenants_keys(e2b, sandbox):
    gateway = Gateway(e2b.fleet, "--gateway-rate", "0.01", key=e2b.key)
    head = {"E2b_Sandbox_Id": sandbox.sandbox_id, "E2b_Sandbox_Port": "49999"}
    head["E2B_Traffic_Access_Token"] = sandbox.traffic_access_token
    replies = [gateway.request("GET", "/contexts", key=None, **head) for _ in range(2)]
    assert [each.status for each in replies] == [200, 429]
    assert gateway.request("GET", f"/sandboxes/{sandbox.sandbox_id}").status == 200


def test_a_body_counts_against_its_tenants_memory(e2b, sandbox):
    gateway = Gateway(e2b.fleet, "--gateway-buffer-bytes", str(4 << 20), key=e2b.key)
    path, body = f"/sandboxes/{sandbox.sandbox_id}/timeout", b'{"timeout": 600}'.ljust(1 << 19)
    with gateway.send_raw(gateway.head_of("POST", "/v1/jobs", f"Content-Length: {3 << 20}")):
        gateway.await_requests(1)
        assert gateway.request("POST", path, body).status == 429
    gateway.await_requests(0)
    assert gateway.request("POST", path, body).status == 204


def test_the_id_is_in_no_public_key_label_or_log(e2b, sandbox):
    session = e2b.session_of(sandbox)
    start_app(session)
    assert visit(e2b, sandbox).status == 200
    redis = e2b.fleet.redis
    readers = {
        "string": redis.get,
        "hash": redis.hgetall,
        "set": redis.smembers,
        "zset": lambda key: redis.zrange(key, 0, -1),
        "stream": redis.xrange,
        "none": str,
    }
    public = [(key, readers[redis.type(key)](key)) for key in redis.scan_iter("bf:[^_]*")]
    listed = e2b.fleet.cli("session", "list", "--tenant", e2b.tenant, "--json").stdout
    for text in (repr(public), listed):
        assert session.name in text and sandbox.sandbox_id not in text
    assert sandbox.sandbox_id not in json.dumps(expect_ok(session.op("status")))
    assert not any(sandbox.sandbox_id in daemon.log() for daemon in e2b.fleet.daemons)


def test_replicas_share_sandboxes_and_idempotency_keys_and_outlast_each_other(new_e2b):
    e2b = new_e2b(remember_sec=1)
    other = Gateway(e2b.fleet)

    def create(gateway, **options):
        return Sandbox.create(**{"idempotency_key": "one", "api_url": gateway.url} | options)

    with ThreadPoolExecutor() as pool:
        made = list(pool.map(create, [e2b.gateway, other] * 2))
    assert len({(each.sandbox_id, each.traffic_access_token) for each in made}) == 1
    assert len(Sandbox.list().next_items()) == 1
    with pytest.raises(SandboxException, match="409.*Idempotency-Key"):
        create(other, timeout=100)

    made[0].commands.run("echo one > ~/file")
    template = made[0].create_snapshot().snapshot_id
    restored = create(other, template=template, idempotency_key="two")
    restored.commands.run("echo two > ~/file")
    end_at = restored.get_info().end_at

    e2b.gateway.daemon.kill()
    elsewhere = Sandbox.connect(made[0].sandbox_id, api_url=other.url, sandbox_url=other.url)
    assert elsewhere.commands.run("cat ~/file").stdout == "one\n"
    restarted = Gateway(e2b.fleet, port=e2b.gateway.port)
    assert (
        create(restarted, template=template, idempotency_key="two").sandbox_id
        == restored.sandbox_id
    )
    assert restored.commands.run("cat ~/file").stdout == "two\n"
    assert restored.get_info().end_at == end_at


def test_a_create_whose_gateway_dies_halfway_leaves_a_session_that_soon_closes(new_e2b):
    e2b = new_e2b()
    redis, (worker,) = e2b.fleet.redis, e2b.fleet.workers
    suspend(worker.process)
    body = {"templateID": "e2b", "autoPause": True, "timeout": 86400}
    with contextlib.closing(e2b.gateway.open("POST", "/v2/sandboxes", body)):
        (key,) = wait_for(lambda: redis.keys(f"bf:session:{e2b.tenant}:e2b-*"), "its session")
        e2b.gateway.daemon.kill()
    worker.signal(signal.SIGCONT)
    ends_at = wait_for(lambda: redis.hget(key, "ends_at"), "its lifetime")
    assert datetime.fromisoformat(ends_at).timestamp() <= time.time() + 30
    assert redis.hget(key, "on_ttl") is None


def test_a_fleet_without_the_profile_says_how_to_get_it(new_e2b):
    e2b = new_e2b(profiles={"default": {}})
    with pytest.raises(SandboxException, match='404.*no profile "e2b".*e2b.enabled'):
        Sandbox.create()
    assert Sandbox.list(api_key=e2b.key).next_items() == []
