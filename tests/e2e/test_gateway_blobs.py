"""Blobs over HTTP."""

import hashlib
import http.client
import os

import pytest

from harness.gateway import add_gateway, create_key
from harness.util import is_sanitized, peak_mib, unique, wait_for

MIB = 1 << 20


@pytest.fixture(scope="module")
def gateway(fleet):
    return add_gateway(fleet)


def put(gateway, body):
    reply = gateway.request("POST", "/v1/blobs", body)
    assert reply.status == 201, reply.body
    return reply.json()["blob"], reply.headers["Location"]


@pytest.mark.parametrize("size", [0, 1, 256 << 10, 3 * MIB + 1])
@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_blob_comes_back_whole(gateway, size, is_chunked):
    data = os.urandom(size)
    chunks = (data[at : at + 70_000] for at in range(0, size, 70_000))
    blob, location = put(gateway, chunks if is_chunked else data)
    assert blob == f"sha256:{hashlib.sha256(data).hexdigest()}"
    assert gateway.request("GET", location).body == data
    assert gateway.request("HEAD", location).headers["Content-Length"] == str(size)
    gateway.await_requests(0)


def test_jobs_and_only_their_tenant_can_read_it(fleet, gateway):
    blob, location = put(gateway, b"input")
    job = {"type": "exec", "session": unique(), "command": "cat", "stdin_blob": blob}
    assert gateway.run(job)["stdout"] == "input"
    stranger = create_key(fleet, "--tenant", "other")
    for path in (location, f"/v1/blobs/../../default/blobs/{blob[7:]}"):
        assert gateway.request("GET", path, key=stranger).error() == (404, "not_found")


@pytest.mark.parametrize(
    ("header", "status", "content_range", "body"),
    [
        ("bytes=2-4", 206, "bytes 2-4/10", b"234"),
        ("bytes=7-", 206, "bytes 7-9/10", b"789"),
        ("bytes=8-99999999999999999999", 206, "bytes 8-9/10", b"89"),
        ("bytes=-2", 206, "bytes 8-9/10", b"89"),
        ("bytes=-99", 206, "bytes 0-9/10", b"0123456789"),
        ("bytes=10-", 416, "bytes */10", None),
        ("bytes=-0", 416, "bytes */10", None),
        *((bad, 200, None, b"0123456789") for bad in ("bytes=4-2", "bytes=0-1,3-4", "bytes=", "x")),
    ],
)
def test_a_range(gateway, header, status, content_range, body):
    reply = gateway.request("GET", put(gateway, b"0123456789")[1], Range=header)
    assert (reply.status, reply.headers["Content-Range"]) == (status, content_range)
    assert body in (reply.body, None)


def test_a_damaged_blob_never_arrives_complete(fleet, gateway):
    def damaged(size):
        blob, location = put(gateway, os.urandom(size))
        (fleet.blobs / "default/blobs" / blob[7:]).write_bytes(bytes(size))
        return location

    assert gateway.request("GET", damaged(10)).status == 503
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        gateway.request("GET", damaged(MIB))


def test_a_large_one_takes_little_memory(fleet):
    gateway = add_gateway(fleet)
    _, location = put(gateway, (bytes(MIB) for _ in range(200)))
    assert len(gateway.request("GET", location).body) == 200 * MIB
    assert is_sanitized(gateway.daemon.pid) or peak_mib(gateway.daemon.pid) < 64


def test_one_over_the_limit_or_abandoned_leaves_nothing(fleet):
    gateway = add_gateway(fleet, "--attachment-max-bytes", str(MIB))
    for body in (bytes(8 * MIB), iter([bytes(MIB)] * 8)):
        assert gateway.request("POST", "/v1/blobs", body).error() == (413, "too_large")
    head = gateway.head_of("POST", "/v1/blobs", f"Content-Length: {MIB}")
    with gateway.send_raw(head + bytes(MIB - 1)):
        wait_for(lambda: any((fleet.blobs / ".tmp").iterdir()), "its spool")
    fleet.await_no_spools()
    assert not (fleet.blobs / "default/blobs" / hashlib.sha256(bytes(MIB - 1)).hexdigest()).exists()


def test_blobs_count_against_their_tenants_quota(fleet):
    key = create_key(fleet, "--tenant", unique("t"))
    gateway = add_gateway(fleet, "--tenant-max-bytes", "1000", key=key)
    assert put(gateway, b"a" * 600) == put(gateway, b"a" * 600)
    assert gateway.request("POST", "/v1/blobs", b"b" * 600).error() == (507, "quota_exceeded")
    put(gateway, b"b" * 400)
