"""API keys, and TLS."""

import contextlib
import json
import re
import signal
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.certificates import Authority
from harness.client import expect_error, expect_ok
from harness.gateway import Gateway, add_gateway, create_key
from harness.util import BOXFLEET, clean_env, unique, wait_for

STATUS = {"type": "session", "op": "status", "session": "s"}


def listed(fleet, *flags):
    return json.loads(fleet.cli("key", "list", "--json", *flags).stdout)


def status_with(gateway, key):
    return gateway.request("GET", "/v1/jobs/none", key=key).status


def test_a_key_works_at_once_as_its_tenant_and_is_stored_nowhere(fleet):
    gateway, tenant = Gateway(fleet), unique("t")
    key = create_key(fleet, "--tenant", tenant, "--name", "é backend")
    assert re.fullmatch("e2b_[0-9a-f]{64}", key)
    assert gateway.run(STATUS, key=key)["tenant"] == tenant
    [shown] = listed(fleet, "--tenant", tenant)
    assert shown.keys() == {"id", "tenant", "name", "created_at"} and shown["name"] == "é backend"
    for wrong in (None, key[:-1], key.upper(), shown["id"]):
        assert status_with(gateway, wrong) == 401
    assert key[4:] not in (fleet.blobs / ".keys.json").read_text() + gateway.daemon.log()
    assert fleet.cli("gc").returncode == 0 and listed(fleet, "--tenant", tenant)


def test_keys_that_are_made_together_are_all_kept(fleet):
    tenant = unique("t")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: create_key(fleet, "--tenant", tenant), range(6)))
    assert len(listed(fleet, "--tenant", tenant)) == 6


def test_a_revoked_key_fails_at_once_on_every_replica_and_loses_its_requests(fleet):
    gateways, kept = [Gateway(fleet), Gateway(fleet)], create_key(fleet)
    key = create_key(fleet)
    job = {"type": "exec", "session": unique(), "command": "sleep 20"}
    with contextlib.closing(gateways[0].open("POST", "/v1/jobs", job, key=key)) as waiting:
        gateways[0].await_requests(1)
        assert fleet.cli("key", "revoke", key).returncode == 0
        assert [status_with(each, key) for each in gateways] == [401, 401]
        with pytest.raises(ConnectionError):
            waiting.getresponse()
    assert status_with(gateways[0], kept) == 404
    again = fleet.cli("key", "revoke", key)
    assert again.returncode == 1 and "no key" in again.stderr and key[4:] not in again.stderr


def test_a_gateway_that_missed_the_revocation_does_not_take_the_key(new_fleet):
    fleet = new_fleet(workers=0, lease_sec=2)
    gateway = add_gateway(fleet)
    gateway.daemon.signal(signal.SIGSTOP)
    assert fleet.cli("key", "revoke", listed(fleet)[0]["id"]).returncode == 0
    with contextlib.closing(gateway.open("GET", "/v1/jobs/none")) as early:
        gateway.daemon.signal(signal.SIGCONT)
        assert early.getresponse().status in (401, 503)


def test_keys_outlast_redis_and_not_their_tenant(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=2)
    key, other = create_key(fleet, "--tenant", "gone"), create_key(fleet)
    fleet.redis.flushall()
    gateway = Gateway(fleet, key=key)
    assert gateway.run(STATUS)["ok"]
    assert fleet.cli("tenant", "delete", "gone", "--yes").returncode == 0
    assert (status_with(gateway, key), status_with(gateway, other)) == (401, 404)


def test_damaged_keys_are_reported_and_let_nobody_in(new_fleet):
    fleet = new_fleet(workers=0, lease_sec=2)
    gateway = add_gateway(fleet)
    (fleet.blobs / ".keys.json").write_text("{")
    assert "damaged" in fleet.cli("key", "create").stderr
    fleet.redis.flushall()
    wait_for(lambda: gateway.request("GET", "/readyz").status == 503, "its lease to end")
    assert status_with(gateway, gateway.key) == 503 and "damaged" in gateway.daemon.log()


def test_a_key_with_profiles_gets_into_no_sandbox_of_another(new_fleet):
    fleet = new_fleet(workers=1, profiles={"default": {}, "small": {}})
    gateway = Gateway(fleet, key=create_key(fleet, "--profiles", "small"))
    for fields in ({"profile": "default"}, {"profiles": ["small", "default"]}):
        reply = gateway.request("POST", "/v1/jobs", STATUS | fields)
        assert reply.error() == (403, "permission_denied")
    assert "commas" in fleet.cli("key", "create", "--profiles", "a b").stderr

    def run(name, kind, /, **fields):
        return gateway.run({"session": name, "type": kind} | fields)

    other = fleet.session(tenant="default")
    snapshot = other.exec("touch file")["snapshot"]
    other.spawn("shell", "sh")
    for result in (
        run(other.name, "exec", command="true"),
        run(other.name, "exec", command="true", profile="small"),
        run(other.name, "process", op="write", name="shell", data="id\n"),
        run(other.name, "session", op="close"),
        run("fork", "snapshot", op="restore", snapshot=snapshot),
    ):
        expect_error(result, "rejected", "permission_denied", "default")
    expect_ok(run("fork", "snapshot", op="restore", snapshot=snapshot, profile="small"))
    expect_ok(run("new", "exec", command="true"))
    for name in ("fork", "new"):
        assert run(name, "session", op="status")["session_info"]["profile"] == "small"


def test_tls(fleet, tmp_path):
    authority = Authority(tmp_path)
    pair = authority.issue("gateway", "127.0.0.1")
    certificate = ["--gateway-cert-file", pair.certificate]
    context = ssl.create_default_context(cafile=authority.certificate)
    gateway = add_gateway(fleet, *certificate, "--gateway-key-file", pair.key, tls=context)
    assert gateway.run(STATUS)["ok"]
    data = bytes(range(256)) * 20_000
    location = gateway.request("POST", "/v1/blobs", data).headers["Location"]
    assert gateway.request("GET", location).body == data
    plain = gateway.send_raw(gateway.head_of("GET", "/healthz"))
    with plain, contextlib.suppress(ConnectionError):
        assert b"HTTP" not in plain.recv(100)

    flags = ["--gateway-listen", "127.0.0.1:0", *certificate]
    assert "both" in fleet.cli("gateway", *flags).stderr
    assert "belong" in fleet.cli("gateway", *flags, "--gateway-key-file", authority.key).stderr


def test_other_users_cannot_read_the_tokens_secrets(fleet):
    create_key(fleet)
    assert (fleet.blobs / ".keys.json").exists()
    assert fleet.blobs.stat().st_mode & 0o007 == 0


def test_without_a_store_the_command_says_so(tmp_path):
    options = {"capture_output": True, "text": True, "cwd": tmp_path, "env": clean_env()}
    done = subprocess.run([BOXFLEET, "key", "list"], **options)
    assert done.returncode == 1 and "--blobs" in done.stderr
