"""A session as tools for a model: their definitions, the dispatcher, and the system prompt."""

import asyncio
import contextlib
import copy
import json
import reprlib
from collections.abc import Iterable, Mapping
from importlib import resources
from typing import Any

from . import _messages, _prompt, _tool_images, _tool_text
from ._background import OutputReader
from ._connection import Scope, Scoped, as_list
from ._messages import Style, ToolResult
from ._modes import Asyncio, M, operation, run_on_new_loop
from ._ordering import Access
from ._records import Json
from ._skills import Catalog
from ._tool_text import OUTPUT_LIMIT
from ._turn import Turn
from .errors import JobError, OutputDropped
from .results import Result, SessionStatus

DEFINITIONS: dict[str, Json] = {
    tool["name"]: tool
    for tool in json.loads(resources.files("boxfleet").joinpath("tools.json").read_bytes())
}
DELIVER = "deliver"
"""The tool that the MCP server adds."""

ACCESS = {
    "exec": Access.RUN,
    "read": Access.READ,
    "write": Access.WRITE,
    "edit": Access.WRITE,
    "glob": Access.READ,
    "grep": Access.READ,
    "activate": Access.WRITE,
    "register": Access.EXPORT,
    "start": Access.START,
    "output": Access.OUTPUT,
    "stop": Access.STOP,
    "code": Access.CELL,
}

DEFAULT_UNTIL_WAIT_SEC = 30

FILE_TEXT_ARGUMENTS = {"content", "old", "new"}
NUMBER_ARGUMENTS = {"offset", "limit", "byte_offset", "timeout_sec", "wait_sec"}

NOT_RUN = "Error: this call was not run, as an earlier call that it waited for was cancelled"

Arguments = Mapping[str, Any] | str | None
ToolCall = tuple[str, Arguments] | tuple[str, Arguments, str | None]


class Tools(Scoped[M]):
    def __init__(
        self, scope: Scope[M], names: Iterable[str] | None, replace_any_skill: bool
    ) -> None:
        super().__init__(scope)
        self._replace_any_skill = replace_any_skill
        self._output = OutputReader(OUTPUT_LIMIT)
        self.names = tuple(DEFINITIONS if names is None else as_list(names, "names"))
        for name in self.names:
            if name not in DEFINITIONS:
                raise ValueError(_no_such_tool(name, DEFINITIONS))

    def definitions(self, style: Style = "anthropic") -> list[Any]:
        """The tools with their JSON Schemas, as the Messages or Chat Completions API takes them."""
        _messages.check_style(style)
        tools = [dict(copy.deepcopy(DEFINITIONS[name])) for name in self.names]
        if style == "anthropic":
            return tools
        for tool in tools:
            tool["parameters"] = tool.pop("input_schema")
        return [{"type": "function", "function": tool} for tool in tools]

    def messages(
        self, ids: Iterable[str], results: Iterable[ToolResult], style: Style = "anthropic"
    ) -> list[Any]:
        """The messages that answer a reply's tool calls, given the provider's ids of those."""
        return _messages.build(zip(as_list(ids, "ids"), results, strict=True), style)

    @operation
    async def prompt(self, turn: Turn[M] | None = None) -> str:
        """Text for the system prompt: the sandbox, the skills, and the turn's inbox and outbox."""
        skills = await Catalog.prompt(Catalog(self._scope)) if "activate" in self.names else ""
        status = (await self._scope.run(Result, "session", op="status")).raw["session_info"]
        parts = [_prompt.describe_sandbox(SessionStatus.from_json(status)), skills.strip()]
        if turn:
            parts += [turn.note, "\n".join(_tool_text.remarks(turn.result.raw))]
        return "\n\n".join(part for part in parts if part)

    @operation
    async def call(self, name: str, arguments: Arguments, *, id: str | None = None) -> ToolResult:
        """Runs a model's tool call, whose arguments may still be JSON text.

        The model's mistakes and the job's errors are returned for it to read, and not raised.
        With an `id`, the same call made again gets the first one's result. Calls from several
        threads or tasks overlap, except where one depends on an earlier one.
        """
        return await self._call(self._scope, name, arguments, id)

    @operation
    async def call_all(self, calls: Iterable[ToolCall]) -> list[ToolResult]:
        """Runs the calls of one reply together, and returns their results in the same order.

        Each is `(name, arguments)` or `(name, arguments, id)`. An exception cancels the others.
        """
        batch = [_checked_call(call) for call in calls]
        scope = self._scope.with_mode(Asyncio())

        async def run_batch() -> list[ToolResult]:
            tasks = [asyncio.create_task(self._call(scope, *call)) for call in batch]
            try:
                return await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

        if isinstance(self._mode, Asyncio):
            return await run_batch()
        return run_on_new_loop(run_batch())

    async def _call(
        self, scope: Scope[Any], name: str, arguments: object, id: str | None = None
    ) -> ToolResult:
        try:
            if name not in self.names:
                raise ValueError(_no_such_tool(name, self.names))
            fields = _checked_arguments(name, arguments)
        except ValueError as error:
            return ToolResult(str(error), is_error=True)
        access = Access.OUTPUT_UNTIL if "until" in fields else ACCESS[name]
        with scope.ordered(access, fields.get("name")) as slot:
            # A cancel of the whole session cannot reach a call that has not been sent yet.
            if not await slot.wait(scope.mode):
                slot.was_cancelled = True
                return ToolResult(NOT_RUN, is_error=True)
            answer = await _present(scope, name, await self._run(scope, name, fields, id))
            slot.was_cancelled = answer.result is not None and answer.result.status == "cancelled"
        return answer

    async def _run(
        self, scope: Scope[Any], name: str, fields: dict[str, Any], id: str | None
    ) -> Result:
        if name == "output":
            until = fields.get("until", "")
            wait_sec = float(fields.get("wait_sec", DEFAULT_UNTIL_WAIT_SEC if until else 0))
            return Result.from_json(await self._output.read(scope, fields["name"], wait_sec, until))
        type, job = self._job(name, fields)
        try:
            with contextlib.ExitStack() as held:
                if name in ("write", "edit"):
                    await scope.lock_file(held, fields["path"], Access.CHANGE)
                return await scope.run(Result, type, id=id, **job)
        except (JobError, OutputDropped) as error:
            return error.result

    def _job(self, name: str, fields: dict[str, Any]) -> tuple[str, Json]:
        if name == "exec":
            options = {"output_limit": OUTPUT_LIMIT, "merge_output": True, "parallel": True}
            return "exec", {**fields, **options}
        if name == "code":
            return "code", {**fields, "parallel": True}
        if name == "start":
            return "process", {"op": "start", **fields, "merge_output": True, "parallel": True}
        if name == "stop":
            return "process", {"op": "stop", **fields}
        if name == "activate":
            return "activate", fields
        if name == "register":
            source = {"path": fields.pop("path")}
            return "register", {"source": source, "by_model": not self._replace_any_skill, **fields}
        if name == "read" and "byte_offset" in fields and fields.get("offset") == 1:
            del fields["offset"]  # the default, which the job would take for a conflict
        return "file", {"op": name, **fields, "parallel": True}


async def _present(scope: Scope[Any], name: str, result: Result) -> ToolResult:
    if name == "code":
        return _tool_images.cell_result(result)
    if name == "read" and _tool_images.may_be_image(result):
        answer = await _tool_images.read_image(scope, result)
        if answer:
            return answer
    return ToolResult(_tool_text.describe(name, result.raw), not result.ok, result)


def _checked_call(call: ToolCall) -> ToolCall:
    """The shape is the program's to get right, so a wrong one is raised, not told to the model."""
    if isinstance(call, tuple | list) and len(call) in (2, 3) and isinstance(call[0], str):
        return call
    raise TypeError(
        f"each call must be (name, arguments) or (name, arguments, id), not {reprlib.repr(call)}"
    )


def _no_such_tool(name: str, known: Iterable[str]) -> str:
    return f"there is no tool {name!r}. The tools are: {', '.join(known)}"


def _is_blank(key: str, value: object) -> bool:
    """Models fill in arguments that they do not need with null, "" or 0."""
    if key in FILE_TEXT_ARGUMENTS:
        return value is None
    return value is None or value == "" or (key in NUMBER_ARGUMENTS and value == 0)


def _checked_arguments(name: str, arguments: object) -> dict[str, Any]:
    """Only the schema's names pass, or a model could choose its own tenant or session.

    The fleet validates the values, except for those that the client itself uses.
    """
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments or "{}")
        except (ValueError, RecursionError) as error:
            raise ValueError(f"the arguments are not valid JSON: {error}") from None
    if not isinstance(arguments, Mapping | None):
        raise ValueError("the arguments must be a JSON object")
    fields = {key: value for key, value in (arguments or {}).items() if not _is_blank(key, value)}
    schema = DEFINITIONS[name]["input_schema"]
    for key in fields:
        if key not in schema["properties"]:
            known = ", ".join(schema["properties"])
            raise ValueError(f"{name} has no argument {key!r}. Its arguments are: {known}")
    for key in schema["required"]:
        if key not in fields:
            raise ValueError(f"{name} needs the argument {key!r}")
    for key in ("name", "until"):
        if not isinstance(fields.get(key, ""), str):
            raise ValueError(f"the argument {key!r} must be a string")
    if not _is_seconds(fields.get("wait_sec", 0)):
        raise ValueError("the argument 'wait_sec' must be a number of seconds, from 0")
    return fields


def _is_seconds(value: Any) -> bool:
    """Like the fleet, it accepts a number that is written as a string."""
    try:
        return float(value) >= 0
    except (TypeError, ValueError, OverflowError):
        return False
