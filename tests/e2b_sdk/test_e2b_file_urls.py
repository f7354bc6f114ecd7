"""/files over plain HTTP: signed URLs, ranges, and bodies that no SDK sends."""

import gzip
import os
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import pytest
from e2b import Sandbox

from harness.gateway import Gateway, create_key
from harness.util import peak_mib

FORM = {"Content_Type": "multipart/form-data; boundary=B"}


def send(gateway, method, url, body=None, changes=None, **headers):
    query = dict(parse_qsl(urlsplit(url).query)) | (changes or {})
    target = "/files?" + urlencode({name: value for name, value in query.items() if value})
    return gateway.request(method, target, body, key=None, **headers)


def part(filename, data, name="file"):
    head = f'--B\r\nContent-Disposition: form-data; name="{name}"; filename="{filename}"\r\n\r\n'
    return head.encode() + data + b"\r\n"


def test_a_signature_opens_only_what_it_names_on_any_gateway(e2b, sandbox):
    gateway, other = Gateway(e2b.fleet), Sandbox.create()
    other.files.write("f", "the other's")
    upload = sandbox.upload_url("f", use_signature_expiration=3600)
    reply = send(gateway, "POST", upload, part("ignored", b"mine") + b"--B--", **FORM)
    assert reply.json() == [{"name": "f", "path": "/home/user/f", "type": "file"}]
    download = sandbox.download_url("f", use_signature_expiration=3600)
    assert send(gateway, "GET", download).body == b"mine"
    assert send(gateway, "GET", other.download_url("f")).body == b"the other's"
    as_root = send(gateway, "POST", sandbox.upload_url("f", "root"), b"x")
    assert as_root.json()[0]["path"] == "/root/f"
    assert send(gateway, "GET", download, Authorization="Basic cm9vdDo=").body == b"mine"

    for head in ({"E2b_Sandbox_Id": sandbox.sandbox_id}, {"Host": sandbox.get_host(49983)}, {}):
        assert send(gateway, "GET", download, **head).body == b"mine"
        for name, value in [
            ("path", "g"),
            ("username", "root"),
            ("signature", ""),
            ("signature", "v1_" + "A" * 43),
            ("signature_expiration", ""),
            ("signature_expiration", "9" * 12),
        ]:
            assert send(gateway, "GET", download, changes={name: value}, **head).status == 401
        assert send(gateway, "POST", download, b"x", **head).status == 401
    assert send(gateway, "GET", download, E2b_Sandbox_Id=other.sandbox_id).status == 401
    odd = sandbox.download_url("f:write:")
    assert send(gateway, "POST", odd, b"x", {"path": "f", "username": ":read:"}).status == 401
    expired = send(gateway, "GET", sandbox.download_url("f", use_signature_expiration=-5))
    assert expired.json() == {"code": 401, "message": "signature is already expired"}

    second_key = create_key(e2b.fleet, "--tenant", e2b.tenant)
    by_second = Sandbox.connect(other.sandbox_id, api_key=second_key).download_url("f")
    assert send(gateway, "GET", by_second).status == 200
    revoked = e2b.fleet.cli("key", "revoke", second_key)
    assert revoked.returncode == 0, revoked.stderr
    assert send(gateway, "GET", by_second).status == 401
    assert send(gateway, "GET", download).status == 200
    other.kill()


def test_a_sandbox_is_found_among_many(e2b, sandbox):
    sandbox.files.write("f", "found")
    others = {f"{number:032x}": f"{e2b.tenant}:e2b-{number}" for number in range(3000)}
    e2b.fleet.redis.hset("bf:_exposures", mapping=others)
    try:
        url = sandbox.download_url("f")
        assert send(Gateway(e2b.fleet), "GET", url).body == b"found"
        assert send(e2b.gateway, "GET", url, changes={"path": "g"}).status == 401
    finally:
        e2b.fleet.redis.hdel("bf:_exposures", *others)


def test_a_sandbox_in_use_does_not_share_the_search_with_forged_urls(e2b, sandbox):
    def scans():
        return e2b.fleet.redis.info("commandstats").get("cmdstat_hscan", {}).get("calls", 0)

    sandbox.commands.run("printf found > ~/f")
    url, before = sandbox.download_url("f"), scans()
    assert send(e2b.gateway, "GET", url).body == b"found"
    assert scans() == before
    assert send(e2b.gateway, "GET", url, changes={"path": "g"}).status == 401
    assert scans() > before
    sandbox.kill()
    assert send(e2b.gateway, "GET", url).status == 401


def test_a_file_is_never_a_page_and_has_ranges(e2b, sandbox):
    name = 'a";\r\nX-Evil: é.html'
    for size in (1000, 600_000):
        data = b"<script>" + os.urandom(size - 8)
        sandbox.files.write(name, data)
        url = sandbox.download_url(name)
        whole = send(e2b.gateway, "GET", url, Accept_Encoding="gzip, deflate")
        assert whole.body == data and "X-Evil" not in whole.headers
        wanted = {
            "Content-Type": "application/octet-stream",
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}",
            "Content-Security-Policy": "sandbox; default-src 'none'",
            "X-Content-Type-Options": "nosniff",
        }
        assert {header: whole.headers[header] for header in wanted} == wanted
        assert gzip.decompress(send(e2b.gateway, "GET", url, Accept_Encoding="gzip").body) == data
        for asked, first, last in [("2-5", 2, 5), ("7-", 7, size - 1), ("-3", size - 3, size - 1)]:
            reply = send(e2b.gateway, "GET", url, Range=f"bytes={asked}", Accept_Encoding="gzip")
            assert (reply.status, reply.body) == (206, data[first : last + 1])
            assert reply.headers["Content-Range"] == f"bytes {first}-{last}/{size}"
        assert send(e2b.gateway, "GET", url, Range=f"bytes={size}-").status == 416


def test_a_body_that_is_truncated_or_malformed_writes_nothing(e2b, sandbox):
    gateway, url = e2b.gateway, sandbox.upload_url("")
    form = part("d/small", b"x") + part("d/large", os.urandom(600_000)) + part("", b"y", "other")
    zipped = gzip.compress(form) + gzip.compress(b"--B--\r\n")
    filler = gzip.compress(part("d/small", b"x") + part("", bytes(2 << 20), "other") + b"--B--")
    for body, headers, status, words in [
        (form, FORM, 400, "truncated"),
        (form + b"--Bx\r\n\r\n", FORM, 400, "malformed"),
        (form + part("x" * 20_000, b"") + b"--B--", FORM, 400, "headers"),
        (form + part("", b"") + b"--B--", FORM, 400, "no path"),
        (form + part("?", b"").replace(b"?", b"\xff") + b"--B--", FORM, 400, "UTF-8"),
        (form, {"Content_Type": "multipart/form-data"}, 400, "boundary"),
        (zipped[:-1], FORM | {"Content_Encoding": "gzip"}, 400, "truncated"),
        (form, FORM | {"Content_Encoding": "gzip"}, 400, "gzip"),
        (form, FORM | {"Content_Encoding": "br"}, 400, "Content-Encoding"),
        (filler, FORM | {"Content_Encoding": "gzip"}, 413, "not in parts"),
        (b"raw", {}, 400, "no path"),
    ]:
        reply = send(gateway, "POST", url, body, **headers)
        assert (reply.status, words in reply.json()["message"]) == (status, True), reply.body

    target = "/files?" + urlsplit(sandbox.upload_url("d/cut")).query
    with gateway.send_raw(
        gateway.head_of("POST", target, "Content-Length: 900000") + bytes(800_000)
    ):
        gateway.await_requests(1)
    gateway.await_requests(0)
    assert not sandbox.files.exists("d")
    reply = send(gateway, "POST", url, zipped, **FORM, Content_Encoding="gzip")
    assert [entry["name"] for entry in reply.json()] == ["small", "large"]


def test_the_token_of_a_killed_sandbox_stores_nothing(e2b, sandbox):
    head = {"E2b_Sandbox_Id": sandbox.sandbox_id, "X_Access_Token": sandbox._envd_access_token}
    sandbox.kill()
    assert send(e2b.gateway, "POST", "?path=f", bytes(300_000), **head).status == 502
    assert not list(e2b.fleet.blobs.glob(f"{e2b.tenant}/blobs/*"))


def test_a_gzip_bomb_stops_at_the_limit_of_a_blob(e2b, sandbox):
    gateway = Gateway(e2b.fleet, "--attachment-max-bytes", str(4 << 20))
    bomb = gzip.compress(bytes(1 << 20)) * 4096
    reply = send(gateway, "POST", sandbox.upload_url("f"), bomb, Content_Encoding="gzip")
    assert reply.status == 413 and "attachment_max_bytes" in reply.json()["message"]
    assert not sandbox.files.exists("f")


@pytest.mark.exhaustive
def test_a_large_file_takes_little_memory(e2b, sandbox, monkeypatch):
    monkeypatch.setenv("ASAN_OPTIONS", "quarantine_size_mb=0")  # or freed memory would count
    gateway, block, count = Gateway(e2b.fleet), os.urandom(1 << 20), 128
    before = peak_mib(gateway.daemon.pid)
    form = [part("f", b"")[:-2], *[block] * count, b"\r\n--B--"]
    assert send(gateway, "POST", sandbox.upload_url("f"), iter(form), **FORM).status == 200
    assert send(gateway, "GET", sandbox.download_url("f")).body == block * count
    zeros = gzip.compress(bytes(1 << 20)) * count
    assert (
        send(gateway, "POST", sandbox.upload_url("f"), zeros, Content_Encoding="gzip").status == 200
    )
    reply = send(gateway, "GET", sandbox.download_url("f"), Accept_Encoding="gzip")
    assert gzip.decompress(reply.body) == bytes(count << 20)
    assert peak_mib(gateway.daemon.pid) - before < 32
