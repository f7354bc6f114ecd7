"""envd's process service where the SDKs do not reach, and under faults."""

import base64
import contextlib
import hashlib
import json
import struct
import time

import pytest
from e2b import NotFoundException, Sandbox, TimeoutException

from harness.gateway import Gateway
from harness.util import is_sanitized, peak_mib, wait_for


def envelope(message):
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text


def shell(script, **more):
    return {"process": {"cmd": "/bin/sh", "args": ["-c", script]}} | more


def encode(data):
    return base64.b64encode(data).decode()


class Envd:
    def __init__(self, gateway, sandbox):
        self.gateway = gateway
        self.headers = {
            "E2b_Sandbox_Id": sandbox.sandbox_id,
            "X_Access_Token": sandbox._envd_access_token,
        }

    def open(self, method, body, **headers):
        path = f"/process.Process/{method}"
        return self.gateway.open("POST", path, body, key=None, **self.headers | headers)

    def unary(self, method, message):
        with contextlib.closing(self.open(method, message)) as connection:
            response = connection.getresponse()
            return response.status, json.load(response)

    def stream(self, method, body, **headers):
        """Yields each event, and then the stream's last message."""
        body = envelope(body) if type(body) is dict else body
        with contextlib.closing(self.open(method, body, **headers)) as connection:
            response = connection.getresponse()
            while prefix := response.read(5):
                message = json.loads(response.read(struct.unpack(">BI", prefix)[1]))
                yield message.get("event", message)

    def error_of(self, method, body, **headers):
        return list(self.stream(method, body, **headers))[-1]["error"]["code"]


def output_of(events, stream="stdout"):
    return b"".join(base64.b64decode(each.get("data", {}).get(stream, "")) for each in events)


@pytest.fixture
def envd(e2b, sandbox):
    return Envd(e2b.gateway, sandbox)


def test_a_tag_selects_a_process_on_any_replica(e2b, sandbox, envd):
    other = Envd(Gateway(e2b.fleet), sandbox)
    events = envd.stream("Start", shell("head -n2; exec cat", tag="t"))
    pid = next(events)["start"]["pid"]
    (info,) = other.unary("List", {})[1]["processes"]
    assert (info["pid"], info["tag"], info["config"]["cmd"]) == (pid, "t", "/bin/sh")

    by_tag = {"process": {"tag": "t"}}
    connected = other.stream("Connect", by_tag)
    assert next(connected) == {"start": {"pid": pid}}
    assert other.unary("SendInput", by_tag | {"input": {"stdin": encode(b"a\n")}}) == (200, {})
    frames = [{"start": by_tag}, {"keepalive": {}}, {"data": {"input": {"stdin": encode(b"b\n")}}}]
    assert list(other.stream("StreamInput", b"".join(map(envelope, frames)))) == [{}, {}]
    assert output_of([next(events)]) == b"a\nb\n"
    assert other.unary("SendSignal", by_tag | {"signal": "SIGNAL_SIGTERM"}) == (200, {})
    cause = "signal: terminated"
    end = {"exitCode": -1, "exited": False, "status": cause, "error": cause}
    assert list(events)[-2:] == list(connected)[-2:] == [{"end": end}, {}]
    assert other.unary("CloseStdin", by_tag)[1]["code"] == "not_found"
    other.gateway.daemon.stop()


def test_a_quiet_stream_has_keepalives_and_a_timeout_ends_only_a_start(sandbox, envd):
    events = envd.stream("Start", shell("sleep 600"), Keepalive_Ping_Interval="1")
    selector = {"process": {"pid": str(next(events)["start"]["pid"])}}
    assert next(events) == {"keepalive": {}}
    assert envd.error_of("Connect", selector, Connect_Timeout_Ms="100") == "deadline_exceeded"
    timed = envd.error_of("Start", shell("sleep 600"), Connect_Timeout_Ms="100")
    assert timed == "deadline_exceeded"
    wait_for(lambda: len(sandbox.commands.list()) == 1, "the second to be killed")
    assert str(sandbox.commands.list()[0].pid) == selector["process"]["pid"]


def test_malformed_requests_are_refused(sandbox, envd):
    for config in (None, {}, {"cmd": 1}, {"args": "a"}, {"args": [{}]}, {"cwd": "/tmp\0x"}):
        start = {"process": config and {"cmd": "true"} | config}
        assert envd.error_of("Start", start) == "invalid_argument", config
    assert envd.error_of("Start", shell("true", tag="t" * 2000)) == "invalid_argument"
    assert envd.error_of("Connect", {}) == "invalid_argument"

    cat = {"process": {"pid": sandbox.commands.run("cat", background=True, stdin=True).pid}}
    for wrong in ({}, {"stdin": 1}, {"stdin": "!"}):
        assert envd.unary("SendInput", cat | {"input": wrong})[0] == 400
    assert envd.unary("SendSignal", cat | {"signal": "SIGNAL_SIGHUP"})[0] == 501
    start, data = envelope({"start": cat}), envelope({"data": {"input": {"stdin": ""}}})
    for body in (b"", data, start + start, start + data[:-1], b"\0\xff\xff\xff\xff"):
        assert envd.error_of("StreamInput", body) == "invalid_argument", body


@pytest.mark.parametrize(
    ("size", "pause_sec"),
    [(12_000_000, 1), pytest.param(50_000_000, 60, marks=pytest.mark.exhaustive)],
)
def test_a_slow_client_gets_every_byte(e2b, sandbox, envd, size, pause_sec):
    """The longer pause outlasts a reader's hold, and the time for which others may stall."""
    script = f"head -c {size} /dev/urandom | tee /tmp/out; sha256sum </tmp/out >&2; touch done"
    events = envd.stream("Start", shell(script, stdin=False))
    next(events)
    time.sleep(pause_sec)
    assert sandbox.commands.run("ls").stdout == ""
    events = list(events)
    assert hashlib.sha256(output_of(events)).hexdigest().encode() in output_of(events, "stderr")
    assert (len(output_of(events)), events[-2]["end"]["exitCode"]) == (size, 0)
    pid = e2b.gateway.daemon.process.pid
    assert is_sanitized(pid) or peak_mib(pid) < 64


@pytest.mark.exhaustive
def test_an_input_stream_may_pause_for_longer_than_other_bodies(sandbox):
    def typed():
        yield "a"
        time.sleep(35)
        yield "b"

    cat = sandbox.commands.run("cat", background=True, stdin=True, timeout=0)
    sandbox.commands.stream_input(cat.pid, typed(), timeout=0)
    cat.close_stdin()
    assert cat.wait().stdout == "ab"


def test_an_input_stream_does_not_reach_a_later_process_with_its_pid(sandbox):
    def start(pid):
        """With that pid if it can. A new sandbox counts them from the start."""
        sandbox.commands.run(f'until [ "${{!:-0}}" -ge {pid - 1} ]; do : & wait; done')
        return sandbox.commands.run("cat", background=True, stdin=True, timeout=0)

    def typed():
        yield "a"
        assert next(iter(first))[0] == "a"
        sandbox.pause()
        sandbox.connect()
        later.append(start(first.pid))
        yield "b"

    first, later = start(100), []
    with pytest.raises(NotFoundException):
        sandbox.commands.stream_input(first.pid, typed(), timeout=0)
    later[0].close_stdin()
    assert later[0].wait().stdout == ""


def test_a_command_that_has_returned_is_saved_and_a_lost_sandbox_ends_a_stream(e2b, sandbox):
    waiting = sandbox.commands.run("sleep 600", background=True, timeout=0)
    sandbox.commands.run("echo quick >a")
    sandbox.commands.run("sleep 0.3; echo slow >b")
    e2b.fleet.kill_guest(e2b.session_of(sandbox))
    with pytest.raises(TimeoutException, match="lost"):
        waiting.wait()
    assert sandbox.commands.run("cat a b").stdout == "quick\nslow\n"


def test_a_pause_ends_a_stream(e2b, sandbox):
    waiting = sandbox.commands.run("sleep 600", background=True, timeout=0)
    assert e2b.session_of(sandbox).op("pause")["ok"]
    with pytest.raises(TimeoutException, match="paused"):
        waiting.wait()


@pytest.mark.exhaustive
def test_a_command_runs_once_and_whole_though_a_worker_and_a_gateway_are_killed(new_e2b):
    e2b = new_e2b(workers=2, lease_sec=3)
    sandbox = Sandbox.create()
    doomed = Gateway(e2b.fleet)
    script = "echo $0 >>runs; read line; seq 1000000; touch done$0"
    streams = [
        Envd(gateway, sandbox).stream("Start", shell(script.replace("$0", name)))
        for name, gateway in (("a", e2b.gateway), ("b", doomed))
    ]
    pids = [next(events)["start"]["pid"] for events in streams]
    doomed.daemon.kill()
    for pid in pids:
        sandbox.commands.send_stdin(pid, "\n")
    first = next(streams[0])
    e2b.fleet.worker_of(e2b.session_of(sandbox)).kill()
    assert output_of([first, *streams[0]]) == b"".join(b"%d\n" % n for n in range(1, 1_000_001))
    done = sandbox.commands.run("until [ -e doneb ]; do sleep 1; done; cat runs", timeout=120)
    assert done.stdout == "a\nb\n"
