"""The MCP server: a session's tools, and one more that delivers its outbox."""

import asyncio
import contextlib
import os
import signal
from pathlib import Path
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from . import __version__
from ._fleet import AsyncFleet
from ._log import log
from ._mcp_outbox import Outbox, image_content
from ._modes import Asyncio
from ._session import Session
from ._tool_text import remarks
from ._tools import DELIVER
from .errors import BoxfleetError

TURN = "mcp"
SHUTDOWN_TIMEOUT_SEC = 10
READ_ONLY_TOOLS = {"read", "glob", "grep", "output"}
MAX_CALLS = 128  # in progress. The fleet runs 64 of a session's jobs at once, and queues the rest.


def _answer(text: str, is_error: bool) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)


class Service:
    def __init__(
        self,
        sandbox: Session[Asyncio],
        names: list[str],
        output: Path | None,
        replace_any_skill: bool,
    ) -> None:
        self._sandbox, self._output = sandbox, output
        self._tools = sandbox.tools(
            (name for name in names if name != DELIVER), replace_any_skill=replace_any_skill
        )
        self._delivers = DELIVER in names
        self._outbox: Outbox | None = None
        self._calls = 0
        self._pending_remarks: list[str] = []
        """Remarks on the server's own first job. They go with the first result, since not every
        client gives its model the server's instructions."""

    async def run(self) -> None:
        instructions = await self._tools.prompt()
        if self._delivers:
            turn = await self._sandbox.turn(TURN, append=True)
            self._outbox = Outbox(turn, self._output)
            self._pending_remarks = remarks(turn.result.raw)
            instructions += f"\n\n{self._outbox.note}"
        server = Server(
            "boxfleet",
            version=__version__,
            instructions=instructions,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        async with stdio_server() as (requests, responses):
            await server.run(requests, responses, server.create_initialization_options())

    async def end(self, *, deletes: bool) -> None:
        """A session is deleted only after its whole outbox has been delivered."""
        if self._outbox and not deletes:
            await self._outbox.wait_idle()
        elif self._outbox and (await self._outbox.deliver()).is_error:
            log.warning("the session %s is kept: some files were not delivered", self._sandbox.name)
        elif deletes:
            await self._sandbox.delete()

    async def _list_tools(self, _context: Any, _params: Any) -> types.ListToolsResult:
        tools = [types.Tool(**definition) for definition in self._tools.definitions()]
        if self._outbox:
            # Not every client gives its model the server's instructions.
            schema = {"type": "object", "properties": {}, "additionalProperties": False}
            tools.append(
                types.Tool(name=DELIVER, description=self._outbox.note, input_schema=schema)
            )
        for tool in tools:
            tool.annotations = types.ToolAnnotations(read_only_hint=tool.name in READ_ONLY_TOOLS)
        return types.ListToolsResult(tools=tools)

    async def _call_tool(
        self, _context: Any, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        """The SDK runs each request in a task of its own, and cancels only that one on request."""
        if self._calls >= MAX_CALLS:
            return _answer(f"Error: {MAX_CALLS} calls are in progress: retry when one ends", True)
        self._calls += 1
        try:
            result = await self._run_tool(params)
        finally:
            self._calls -= 1
        result.content += [types.TextContent(text=remark) for remark in self._pending_remarks]
        self._pending_remarks = []
        return result

    async def _run_tool(self, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if params.name == DELIVER and self._outbox:
                if params.arguments:
                    return _answer(f"{DELIVER} has no arguments. {self._outbox.note}", True)
                return await self._outbox.deliver()
            answer = await self._tools.call(params.name, params.arguments)
        except (BoxfleetError, OSError) as error:
            return _answer(f"Error: {error}", True)
        result = _answer(answer.text, answer.is_error)
        result.content += map(image_content, answer.images)
        return result


async def serve(
    session: str | None,
    tenant: str | None,
    profile: str | None,
    tools: list[str],
    output: Path | None,
    replace_any_skill: bool,
) -> None:
    """Returns when standard input ends. A signal ends the process, after the same clean-up."""
    async with AsyncFleet(tenant=tenant) as fleet:
        sandbox = fleet.session(session or f"mcp-{os.urandom(8).hex()}", profile=profile)
        service, stopped = Service(sandbox, tools, output, replace_any_skill), _stop_signal()
        serving = asyncio.create_task(service.run())
        await asyncio.wait([serving, stopped], return_when=asyncio.FIRST_COMPLETED)
        serving.cancel()
        try:
            await asyncio.wait_for(service.end(deletes=not session), SHUTDOWN_TIMEOUT_SEC)
        except (BoxfleetError, OSError) as error:
            cause = str(error) or f"that took over {SHUTDOWN_TIMEOUT_SEC} s"
            log.warning("the session %s was not cleaned up: %s", sandbox.name, cause)
    if stopped.done():
        # The SDK reads standard input in a thread, which a return would wait for.
        signal.signal(stopped.result(), signal.SIG_DFL)
        signal.raise_signal(stopped.result())
    serving.result()


def _stop_signal() -> asyncio.Future[Any]:
    loop = asyncio.get_running_loop()
    stopped = loop.create_future()

    def on_signal(number: int) -> None:
        if not stopped.done():
            stopped.set_result(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        with contextlib.suppress(NotImplementedError):  # Windows
            loop.add_signal_handler(number, on_signal, number)
    return stopped
