"""What a user's type checker makes of the two interfaces. mypy checks this; nothing runs it."""

from pathlib import Path
from typing import assert_type

from boxfleet import AsyncFleet, Asyncio, Fleet, Session, ToolResult, Turn, Watch
from boxfleet.results import (
    Chunk,
    CodeResult,
    Difference,
    Entry,
    ExecResult,
    Port,
    Restoration,
    SessionInfo,
    Snapshot,
)


def blocking(fleet: Fleet) -> None:
    session = assert_type(fleet.tenant("acme").session("s"), Session)
    assert_type(session.exec("true", timeout_sec=5), ExecResult)
    assert_type(assert_type(session.turn(), Turn).collect().save("out"), list[Path])
    assert_type(session.files.read("a").content, str)
    assert_type(list(session.stream("true")), list[Chunk])
    assert_type(session.exec("true", parallel=True), ExecResult)
    assert_type(session.files.read_bytes("a", parallel=True), bytes)
    assert_type(session.start("p", "true", parallel=True).name, str)
    assert_type(session.tools().call_all([("exec", "{}"), ("read", {}, "id")]), list[ToolResult])
    step = session.exec("true")
    assert_type(step.snapshot, str | None)
    assert_type(session.fork(snapshot=step), Session)
    assert_type(session.restore(session.history(limit=2)[1]), Restoration)
    assert_type(fleet.snapshots.diff("base", step), list[Difference])
    assert_type(session.code("1", context="c", user="root"), CodeResult)
    assert_type(session.stream_code("1").result, CodeResult)
    assert_type(session.files.stat("a", user=0), Entry)
    assert_type(session.configure(network={"allow": ["a"]}).session_info.root, bool)
    assert_type(fleet.sessions(labels={"a": "b"}), list[SessionInfo])
    assert_type(session.ports.expose(80), Port)
    session.ports.close("80")  # type: ignore[arg-type]
    session.code("1", stdin="")  # type: ignore[call-arg]
    session.configure(memory_mb="1")  # type: ignore[arg-type]
    session.restore(step.snapshot)  # type: ignore[arg-type]
    session.exec("true", parallel="yes")  # type: ignore[arg-type]
    session.exec("true", timeout=5)  # type: ignore[call-arg]


async def awaited(fleet: AsyncFleet) -> None:
    session = assert_type(fleet.session("s"), Session[Asyncio])
    assert_type(await session.exec("true"), ExecResult)
    assert_type(await session.exec("true", parallel=True), ExecResult)
    assert_type(await session.files.read_bytes("a", parallel=True), bytes)
    assert_type(await session.tools().call_all([("exec", "{}")]), list[ToolResult])
    assert_type(await session.fork("copy"), Session[Asyncio])
    assert_type(await session.undo(), Restoration)
    assert_type(await fleet.snapshots.all(), list[Snapshot])
    turn = assert_type(await session.turn(), Turn[Asyncio])
    assert_type(await (await turn.collect()).save("out"), list[Path])
    assert_type(await session.code("1"), CodeResult)
    assert_type(await session.files.watch("."), Watch[Asyncio])
    assert_type(await session.ports.all(), list[Port])
    async for chunk in session.stream_code("1"):
        assert_type(chunk, Chunk)
    async for chunk in session.stream("true"):
        assert_type(chunk, Chunk)
    session.exec("true")  # type: ignore[unused-coroutine]
