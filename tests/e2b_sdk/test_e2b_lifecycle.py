"""Creating, connecting to, pausing and ending sandboxes."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from e2b import (
    AsyncSandbox,
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxState,
    Secret,
    Template,
    Volume,
)

from harness.client import expect_error, expect_ok
from harness.skills import contents
from harness.util import b64, wait_for


def now():
    return datetime.now(timezone.utc)


def sessions_of(e2b, **fields):
    return expect_ok(e2b.gateway.run({"type": "session", "op": "list"} | fields))["sessions"]


def test_a_sandbox_has_what_its_request_says(e2b):
    before = now() - timedelta(milliseconds=1)
    made = Sandbox.create(
        timeout=900, metadata={"a b": "ü&="}, envs={"A": "b"}, cpu_count=1, memory_mb=300
    )
    info = made.get_info()
    assert (info.sandbox_id, info.template_id, info.state) == (made.sandbox_id, "base", "running")
    assert (info.metadata, info.cpu_count, info.memory_mb) == ({"a b": "ü&="}, 1, 300)
    assert before <= info.started_at <= info.end_at - timedelta(seconds=900) <= now()
    assert info.lifecycle == {"on_timeout": "kill", "auto_resume": False, "paused_retention": None}
    assert info.network == {"deny_out": ["0.0.0.0/0"], "allow_public_traffic": True}
    assert made.get_host(80) == f"80-{made.sandbox_id}.localhost:{e2b.gateway.port}"
    assert made.is_running()
    assert made.commands.run("echo $A").stdout == "b\n"

    (sample,) = made.get_metrics(start=before, end=now() + timedelta(hours=1))
    assert (sample.cpu_count, sample.mem_total) == (1, 300 << 20) and sample.mem_used > 0
    assert made.get_metrics(end=before - timedelta(seconds=2)) == []
    assert made.get_metrics(start=now() + timedelta(hours=1)) == []

    assert made.kill()
    assert not made.is_running() and not made.kill() and not Sandbox.kill("no-such-sandbox")
    for call in (made.get_info, made.connect, made.pause, made.fork, made.create_snapshot):
        with pytest.raises(SandboxNotFoundException):
            call()
    assert sessions_of(e2b) == []


def test_its_session_is_found_by_metadata_and_takes_skills_and_attachments(e2b):
    with Sandbox.create(metadata={"chat": "42"}) as made:
        (row,) = sessions_of(e2b, labels={"chat": "42"})
        session = e2b.fleet.session(row["session"], tenant=e2b.tenant)
        assert session.name == e2b.session_of(made).name
        expect_ok(session.register(contents("greet")))
        expect_ok(session.activate("greet"))
        put = expect_ok(session.put("t1", [{"name": "a.txt", "base64": b64(b"attached")}]))
        paths = f"{put['files'][0]['path']} /workspace/.skills/greet/SKILL.md"
        shown = made.commands.run(f"cat {paths}").stdout
        assert shown.startswith("attached") and "name: greet" in shown


@pytest.mark.parametrize(
    "options, words",
    [
        ({"template": "nothing"}, "404.*'nothing' not found"),
        ({"template": "no/such:tag"}, "404.*not found"),
        ({"cpu_count": 9}, "400.*max_cpus"),
        ({"memory_mb": 9000, "lifecycle": {"on_timeout": "pause"}}, "400.*max_memory_mb"),
        ({"metadata": {"a": "x" * 9000}}, "413.*labels"),
        ({"metadata": {"e2b.template": "x"}}, "400.*reserved"),
        ({"envs": {"A=": "b"}}, "400.*envVars"),
        ({"timeout": -1}, "400.*timeout"),
        ({"lifecycle": {"paused_retention": 10**9}}, "400.*retain_sec"),
        ({"network": {"mask_request_host": "a\r\nb"}}, "400.*host"),
        ({"network": {"https_ports": [70000]}}, "400.*https_ports"),
        ({"network": {"expose_localhost_ports": False}}, "400.*exposeLocalhostPorts"),
        ({"network": {"rules": {"a.example": []}}}, "400.*rules.*not supported"),
        (
            {"network": {"egress_proxy": {"address": "127.0.0.1:1"}}},
            "400.*egressProxy.*not supported",
        ),
        ({"volume_mounts": {"/v": "v"}}, "400.*volumes are not supported"),
        ({"mcp": {"a": {}}}, "400.*mcp.*not supported"),
        ({"iam": {"tokens": {"a": {"audience": "a", "token_type": "t"}}}}, "400.*iam"),
    ],
)
def test_a_create_that_cannot_be_done_says_why_and_leaves_nothing(shared_tenant, options, words):
    with pytest.raises(SandboxException, match=words):
        Sandbox.create(**options)
    assert sessions_of(shared_tenant) == []


@pytest.fixture(scope="module")
def shared_tenant(shared_e2b):
    with pytest.MonkeyPatch.context() as patch:
        yield shared_e2b.as_new_tenant(patch)


def test_what_is_not_supported_says_so(e2b):
    for call, words in [
        (lambda: Template.build(Template().from_image("a"), "name"), "template builds"),
        (lambda: Template.get_tags("base"), "template builds"),
        (lambda: Volume.create("v"), "volumes"),
        (lambda: Secret.create("s", "value"), "secrets"),
    ]:
        with pytest.raises(Exception, match=f"501.*{words}.*not supported"):
            call()
    reply = e2b.gateway.request("POST", "/v2/sandboxes", {"templateID": "base", "isolated": True})
    assert reply.status == 400 and "isolated" in reply.json()["message"]
    assert e2b.gateway.request("GET", f"/sandboxes/{'0' * 32}/logs").status == 501


def test_kill_ends_what_is_running(e2b):
    made = Sandbox.create()
    session = e2b.session_of(made)
    command = made.commands.run("sleep 1000", background=True, timeout=0)
    jobs = [session.start("sleep 1000"), session.start("sleep 1000", parallel=True)]
    wait_for(lambda: made.commands.run("pgrep -cx sleep").stdout == "3\n", "the commands")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(command.wait)
        assert True in list(pool.map(Sandbox.kill, [made.sandbox_id] * 3))
        with pytest.raises(SandboxException, match="not found|killed"):
            waiting.result()
    for job in jobs:
        expect_error(e2b.fleet.client.result(job), "cancelled", "cancelled")


def test_the_timeout_is_set_either_way_and_connect_only_lengthens_it(e2b):
    made = Sandbox.create(timeout=600)
    end_at = made.get_info().end_at
    assert Sandbox.connect(made.sandbox_id, timeout=10).is_running()
    assert made.get_info().end_at == end_at
    made.connect(timeout=1200)
    assert made.get_info().end_at >= end_at + timedelta(seconds=600)
    made.set_timeout(300)
    assert made.get_info().end_at < end_at
    made.set_timeout(0)
    wait_for(lambda: not made.is_running(), "its end")
    assert Sandbox.list().next_items() == []
    wait_for(lambda: sessions_of(e2b) == [], "its session to close")


def test_a_pause_keeps_files_and_variables_but_no_process(e2b):
    made = Sandbox.create(envs={"A": "b"})
    made.commands.run("echo kept > ~/file")
    made.commands.run("sleep 1000", background=True, timeout=0)
    assert made.pause(mode="full") and not made.pause()
    assert not made.is_running() and made.get_info().state == SandboxState.PAUSED
    with pytest.raises(SandboxException, match="paused"):
        made.commands.run("true")
    with pytest.raises(SandboxNotFoundException):
        made.set_timeout(60)

    assert made.get_info().paused_expires_at is None
    before = now()
    made.set_paused_retention(3600)
    info = made.get_info()
    assert info.lifecycle["paused_retention"] == 3600
    assert before - timedelta(seconds=1) <= info.paused_expires_at - timedelta(hours=1) <= now()
    made.set_paused_retention(None)
    assert made.get_info().paused_expires_at is None

    with pytest.raises(SandboxException, match="max_cpus"):
        made.connect(on_resume={"cpu_count": 9})
    assert not made.is_running()
    made.connect(on_resume={"action": "reboot", "memory_mb": 200})
    assert made.is_running() and made.get_info().memory_mb == 200
    assert made.commands.run("cat ~/file; echo $A; pgrep -x sleep || true").stdout == "kept\nb\n"
    assert made.pause() and made.kill() and sessions_of(e2b) == []


def test_a_handle_from_before_a_pause_reaches_no_later_command(sandbox):
    handles = []
    for _ in range(3):
        handles.append(sandbox.commands.run("sleep 600", background=True))
        assert not any(old.kill() for old in handles[:-1])
        assert [each.pid for each in sandbox.commands.list()] == [handles[-1].pid]
        sandbox.pause()
        sandbox.connect()


def test_each_start_has_its_own_boot_id(sandbox):
    path = "/proc/sys/kernel/random/boot_id"
    first = sandbox.files.read(path)
    (fork,) = sandbox.fork()
    assert sandbox.commands.run(f"cat {path}").stdout == first
    sandbox.pause(mode="filesystem")
    sandbox.connect()
    ids = {first, sandbox.files.read(path), fork.files.read(path), Path(path).read_text()}
    assert len(ids) == 4
    fork.kill()


def test_a_pause_that_cannot_keep_a_file_says_so(sandbox):
    sandbox.commands.run("for n in $(seq 21); do d=$(printf %0200d $n); mkdir $d; cd $d; done")
    with pytest.raises(SandboxException, match="not all its files are saved"):
        sandbox.pause()


def test_the_timeout_can_pause_it_and_a_command_resume_it(e2b):
    made = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    session = e2b.session_of(made)
    made.commands.run("echo kept > ~/file")
    made.set_timeout(0)
    wait_for(lambda: session.op("status")["session_info"]["paused"], "the pause")
    info = made.get_info()
    assert info.state == SandboxState.PAUSED
    assert (info.lifecycle["on_timeout"], info.lifecycle["auto_resume"]) == ("pause", True)
    expect_ok(session.op("configure", ttl_sec=300))
    assert made.commands.run("cat ~/file").stdout == "kept\n"
    assert made.is_running() and made.kill()


def test_a_connect_just_after_the_timeout_finds_no_process(e2b):
    made = Sandbox.create(lifecycle={"on_timeout": "pause"})
    for _ in range(2):  # by chance, the scheduler's heartbeat may be first
        made.commands.run("sleep 1000", background=True, timeout=0)
        made.set_timeout(0)
        wait_for(lambda: made.get_info().state == SandboxState.PAUSED, "the timeout")
        made.connect()
        assert made.commands.list() == []
    assert made.is_running() and made.kill()


def test_the_async_sdk_does_the_same(e2b):
    async def use():
        made = await AsyncSandbox.create(metadata={"a": "b"})
        await made.set_timeout(600)
        (listed,) = await AsyncSandbox.list().next_items()
        assert listed.metadata == (await made.get_info()).metadata == {"a": "b"}
        assert await made.pause() and not await made.is_running()
        await made.connect()
        assert await made.is_running() and await made.get_metrics()
        snapshot = await made.create_snapshot()
        assert await AsyncSandbox.list_snapshots().next_items() == [snapshot]
        assert await AsyncSandbox.delete_snapshot(snapshot.snapshot_id)
        (fork,) = await made.fork()
        assert await fork.kill() and await made.kill()

    asyncio.run(use())


def test_the_routes_of_older_sdks(e2b):
    body = {"templateID": "base", "secure": False, "allow_internet_access": True, "timeout": 300}
    made = e2b.gateway.request("POST", "/sandboxes", json.dumps(body))
    path = f"/sandboxes/{made.json()['sandboxID']}"
    connect = lambda: e2b.gateway.request("POST", f"{path}/connect", {"timeout": 300})  # noqa: E731
    again = connect()
    assert (made.status, again.status) == (201, 200) and again.json() == made.json()
    assert e2b.gateway.request("POST", f"{path}/pause").status == 204
    assert connect().status == 201
    assert e2b.gateway.request("DELETE", path).status == 204
