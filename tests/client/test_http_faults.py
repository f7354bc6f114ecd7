"""Gateways and proxies that refuse, redirect or hang up, and wrong settings for one."""

import asyncio
import contextlib
import hashlib
import io
import os
from concurrent.futures import ThreadPoolExecutor

import boxfleet
import pytest
from boxfleet import _http_job, errors
from boxfleet._call import Call
from boxfleet._send_queue import SendQueue
from boxfleet._settings import gateway_settings

from client.scripted_gateway import KEY, ScriptedGateway
from harness.ports import free_port
from harness.schemas import job_validator
from harness.util import PATIENCE


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as made:
        yield made


@pytest.fixture
def gateway():
    with contextlib.closing(ScriptedGateway()) as made:
        yield made


@pytest.fixture
def scripted(gateway, pool):
    """It is closed before the pool, so that a failed test leaves no call waiting."""
    with gateway.connect() as connected:
        yield connected


def expect_cancel(gateway, job):
    cancel = gateway.next()
    job_validator.validate(cancel.job)
    assert cancel.job["target"] == job["id"]
    cancel.reply(202)


def test_a_job_is_sent_again_unchanged_and_not_before_retry_after(gateway, scripted, pool):
    call = pool.submit(scripted.session("s").exec, "true")
    first = gateway.next()
    body, refused_at = first.body, first.at
    job_validator.validate(first.job)
    assert first.headers["Authorization"] == f"Bearer {KEY}"
    first.reply(429, Retry_After="1")
    for answer in (
        lambda request: request.reply(503, Retry_After="nonsense"),
        lambda request: request.reply(502, b"<html>", Retry_After="Mon, 01 Jan 2001 00:00:00 GMT"),
        lambda request: request.drop(),
        lambda request: request.accept().write(b'data: {"kind": "result"}').drop(),
        lambda request: request.accept().complete(stdout="once"),
    ):
        request = gateway.next()
        assert request.body == body and request.at >= refused_at + 1
        answer(request)
    assert call.result().stdout == "once"


def test_resending_is_bounded_and_ends_with_a_cancel(gateway, scripted, pool, monkeypatch):
    call = pool.submit(scripted.session("s").exec, "true")
    request = gateway.next()
    job = request.job
    request.reply(429, {"error": {"code": "c", "message": "too fast"}}, Retry_After="3600")
    with pytest.raises(errors.Unavailable, match="did not take the job: too fast"):
        call.result()
    expect_cancel(gateway, job)

    monkeypatch.setattr(_http_job, "LAST_RESEND_SEC", 0)  # the fleet may have forgotten the id
    call = pool.submit(scripted.session("s").exec, "true")
    (request := gateway.next()).accept().drop()
    with pytest.raises(errors.Unavailable, match="has not given the result"):
        call.result()
    expect_cancel(gateway, request.job)


def test_jobs_behind_one_that_is_not_taken_fail_with_it_and_are_never_sent(gateway, pool):
    async def main():
        async with gateway.connect(boxfleet.AsyncFleet, kafka_timeout_sec=2) as client:
            calls = [client.session("s").exec(f"echo {n}") for n in range(3)]
            return await asyncio.gather(*calls, return_exceptions=True)

    ends, commands = pool.submit(asyncio.run, main()), set()
    while (request := gateway.next()).job["type"] != "cancel":
        commands.add(request.job["command"])
        request.reply(503)
    request.reply(202)
    assert [type(end) for end in ends.result()] == [errors.Unavailable] * 3
    assert commands == {"echo 0"} and "was not sent" in str(ends.result()[2])


def test_a_job_with_no_answer_is_cancelled(gateway, pool):
    with gateway.connect(patience_sec=2) as client:
        call = pool.submit(client.session("s").exec, "true")
        job = gateway.next().job
        assert isinstance(call.exception(), errors.NoAnswer)
        expect_cancel(gateway, job)


def test_a_silent_connection_is_replaced(gateway, scripted, pool, monkeypatch):
    monkeypatch.setattr(_http_job, "MAX_SILENCE_SEC", 0.1)
    call = pool.submit(scripted.session("s").exec, "true")
    silent = gateway.next().accept()
    monkeypatch.setattr(_http_job, "MAX_SILENCE_SEC", PATIENCE)
    gateway.next().accept().complete()
    assert call.result().ok
    silent.drop()


@pytest.mark.parametrize(
    ("result", "text", "is_truncated"),
    [
        ({"stdout": "éabc"}, "éabc", False),
        ({"stdout": "éabc", "stdout_truncated": True}, "éab", True),
        ({"stdout": "another attempt"}, "éab", True),
    ],
)
def test_a_stream_that_is_cut_repeats_nothing(gateway, scripted, pool, result, text, is_truncated):
    stream = scripted.session("s").stream("true")
    chunks = pool.submit(list, stream)
    gateway.next().accept().output(0, "é").output(1, "a").drop()
    gateway.next().accept().output(1, "a").output(2, "b").complete(replayed=True, **result)
    assert "".join(chunk.text for chunk in chunks.result()) == text
    assert stream.truncated == is_truncated


def test_connections_are_reused(gateway, scripted, pool):
    peers = set()
    for _ in range(5):
        call = pool.submit(scripted.session("s").exec, "true")
        peers.add((request := gateway.next()).client_address)
        request.accept().complete()
        assert call.result().ok
    assert len(peers) == 1


def test_a_redirect_is_not_followed(gateway, scripted, pool):
    with contextlib.closing(ScriptedGateway()) as elsewhere:
        for status in (302, 307):
            call = pool.submit(scripted.session("s").exec, "true")
            gateway.next().reply(status, Location=f"{elsewhere.url}/v1/jobs")
            with pytest.raises(errors.ConfigError, match="redirects"):
                call.result()
        assert elsewhere.requests.empty()


def test_an_upload_starts_again_and_a_download_resumes(gateway, scripted, pool):
    blobs, data = scripted._scope.connection.blobs, os.urandom(3 << 20)
    blob = f"sha256:{hashlib.sha256(data).hexdigest()}"
    upload = pool.submit(blobs.put, "t", io.BytesIO(data))
    gateway.next().drop()
    gateway.next().reply(201, {"blob": "sha256:other"})
    request = gateway.next()
    assert request.body == data
    request.reply(201, {"blob": blob})
    assert upload.result() == blob

    download = pool.submit(blobs.get, "t", blob, copy := io.BytesIO())
    request = gateway.next().begin(200, Content_Length=len(data))
    request.wfile.write(data[:1_500_000])
    request.drop()
    request = gateway.next()
    assert request.headers["Range"] == "bytes=1500000-"
    request.reply(206, data[1_500_000:])
    download.result()
    assert copy.getvalue() == data

    download = pool.submit(blobs.get, "t", blob, io.BytesIO())
    gateway.next().reply(404, {"error": {"code": "not_found", "message": "it has expired"}})
    with pytest.raises(errors.BlobError, match="expired"):
        download.result()


def test_a_gateway_that_is_not_there_is_named(gateway, pool):
    nowhere = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(errors.Unavailable, match=f"{nowhere}.*refused"):
        gateway.connect(url=nowhere, kafka_timeout_sec=0.3).sessions()
    call = pool.submit(gateway.connect(url=f"{gateway.url}/below").sessions)
    request = gateway.next()
    assert request.path == "/below/v1/key"
    request.reply(404)
    with pytest.raises(errors.ConfigError, match="not a boxfleet gateway"):
        call.result()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"url": "127.0.0.1:1"}, "must have the form"),
        ({"url": "http://127.0.0.1:port"}, "must have the form"),
        ({"url": f"http://user:{KEY}@127.0.0.1:1"}, "must have the form"),
        ({"url": None}, "set BOXFLEET_URL"),
        ({"api_key": None}, "set BOXFLEET_API_KEY"),
        ({"api_key": f"{KEY}\nX: y"}, "not printable"),
        ({"url": "https://127.0.0.1:1", "ca_file": "/nothing"}, "/nothing cannot be used"),
        ({"brokers": "127.0.0.1:1"}, "brokers is for Kafka"),
        ({"blobs": "/srv"}, "blobs is for Kafka"),
        ({"max_connections": 0}, "above 0"),
    ],
)
def test_a_wrong_setting_is_named_without_the_key(options, cause, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(errors.ConfigError, match=cause) as caught:
        boxfleet.Fleet(**{"url": "http://127.0.0.1:1", "api_key": KEY} | options)
    assert KEY not in str(caught.value)


def test_the_settings_do_not_show_the_key():
    given = {"url": "http://127.0.0.1:1", "api_key": KEY, "ca_file": None, "max_connections": 1}
    assert KEY not in repr(gateway_settings({}, 1, 1, **given))


def test_a_job_waits_until_kafka_has_those_that_it_must_follow():
    def add(name, type="exec", session="s", **fields):
        calls[name] = Call({"id": name, "type": type, "session": session} | fields, PATIENCE)
        queue.add(calls[name])

    def started_after(*delivered):
        for name in delivered:
            queue.release(calls[name])
        return [call.id for call in queue.take()]

    queue, calls = SendQueue(6), {}
    add("first")
    add("left", parallel=True)
    add("right", parallel=True)
    add("start", "process", parallel=True)
    add("abandoned")
    add("write", "process")
    add("last")
    add("other", session="t")
    assert started_after("abandoned") == ["first", "other"]
    assert started_after("first") == ["left", "right"]
    assert started_after("right") == []
    assert started_after("left") == ["start"]
    assert started_after("start") == ["write"]
    assert started_after("write") == []  # the limit
    queue.finish(calls["first"])
    assert started_after() == ["last"]
    add("cancel", "cancel", target="last")
    assert started_after() == ["cancel"]
