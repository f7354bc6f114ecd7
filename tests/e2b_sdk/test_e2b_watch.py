"""Watching directories: by polls in the sync SDK, and as a stream in the async one."""

import asyncio
import json

import pytest
from e2b import (
    AsyncSandbox,
    FileNotFoundException,
    InvalidArgumentException,
    SandboxException,
    TimeoutException,
)

from harness.gateway import Gateway
from harness.util import PATIENCE


def summary(events):
    return [(event.type.value, event.name) for event in events]


def test_polls_give_each_event_once(e2b, sandbox):
    files = sandbox.files
    files.make_dir("d/sub")
    flat = files.watch_dir("d")
    deep = files.watch_dir("~/d/", recursive=True, include_entry=True)
    files.write("d/sub/f", "text")
    events = deep.get_new_events()
    assert summary(events) == [("create", "sub/f"), ("chmod", "sub/f"), ("write", "sub/f")]
    assert events[0].entry == files.get_info("d/sub/f")
    assert deep.get_new_events() == flat.get_new_events() == []

    e2b.session_of(sandbox).sh("cd /home/user/d; echo > a; chmod 600 a; mv a b; rm b")
    events = flat.get_new_events()
    kinds = ["create", "write", "chmod", "rename", "create", "remove"]
    assert summary(events) == list(zip(kinds, "aaaabb", strict=True))
    files.remove("d")
    assert summary(flat.get_new_events()) == [("remove", "sub"), ("remove", ".")]
    assert flat.get_new_events() == []
    files.make_dir("d")
    with pytest.raises(SandboxException, match="events are missing"):
        flat.get_new_events()
    flat.stop()

    with pytest.raises(FileNotFoundException):
        files.watch_dir("absent")
    with pytest.raises(InvalidArgumentException):
        files.watch_dir("/etc/passwd")


def test_any_gateway_serves_a_watcher(e2b, sandbox):
    other = Gateway(e2b.fleet)

    def call(gateway, method, **body):
        head = {"E2b_Sandbox_Id": sandbox.sandbox_id, "X_Access_Token": sandbox._envd_access_token}
        reply = gateway.request("POST", f"/filesystem.Filesystem/{method}", body, key=None, **head)
        return json.loads(reply.body)

    watcher = call(e2b.gateway, "CreateWatcher", path="")
    for gateway, name in [(other, "a"), (e2b.gateway, "b"), (other, "c")]:
        sandbox.files.make_dir(name)
        events = call(gateway, "GetWatcherEvents", **watcher)["events"]
        assert events == [{"name": name, "type": "EVENT_TYPE_CREATE"}]
    assert call(other, "RemoveWatcher", **watcher) == {}
    for ended in (watcher, {"watcherId": "W10"}, {"watcherId": "!"}, {}):
        assert call(e2b.gateway, "GetWatcherEvents", **ended)["code"] == "not_found"


def test_a_stream_gives_events_until_it_is_stopped_or_its_sandbox_ends(sandbox):
    async def use():
        files = (await AsyncSandbox.connect(sandbox.sandbox_id)).files
        events, exits = asyncio.Queue(), asyncio.Queue()

        async def take(queue, count=1):
            return [await asyncio.wait_for(queue.get(), PATIENCE) for _ in range(count)]

        await files.write("d/f", "old")
        handle = await files.watch_dir("d", events.put_nowait, recursive=True, timeout=0)
        await files.write("d/f", "new")
        await files.make_dir("d/sub")
        assert summary(await take(events, 2)) == [("write", "f"), ("create", "sub")]
        await files.rename("d/f", "d/sub/g")
        assert summary(await take(events, 2)) == [("rename", "f"), ("create", "sub/g")]
        await handle.stop()
        with pytest.raises(FileNotFoundException):
            await files.watch_dir("absent", events.put_nowait)

        await files.watch_dir("d", events.put_nowait, exits.put_nowait, timeout=0)
        await asyncio.to_thread(sandbox.kill)
        [error] = await take(exits)
        assert isinstance(error, TimeoutException) and "not found" in str(error)
        assert events.empty()

    asyncio.run(use())


def test_a_stream_ends_with_a_pause_and_does_not_resume_its_sandbox(e2b):
    async def use():
        sandbox = await AsyncSandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
        exits = asyncio.Queue()
        await sandbox.files.watch_dir("~", print, exits.put_nowait, timeout=0)
        await sandbox.pause()
        assert "paused" in str(await asyncio.wait_for(exits.get(), PATIENCE))
        assert (await sandbox.get_info()).state.value == "paused"
        await sandbox.kill()

    asyncio.run(use())
