"""A session as tools for a model: their definitions, the dispatcher, and the system prompt."""

import copy
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import resources
from typing import Any, Literal

from . import _tool_text
from ._connection import Scope, Scoped, as_list
from ._modes import M, operation
from ._records import Json
from ._skills import Catalog
from ._turn import Turn
from .errors import JobError, OutputDropped
from .results import Result

DEFINITIONS: dict[str, Json] = {
    tool["name"]: tool
    for tool in json.loads(resources.files("boxfleet").joinpath("tools.json").read_bytes())
}
DELIVER = "deliver"
"""The tool that the MCP server adds."""

# Less than a job's default, as every byte of it is paid for in each later request to the model.
OUTPUT_LIMIT = 30_000

FILE_TEXT_ARGUMENTS = {"content", "old", "new"}
NUMBER_ARGUMENTS = {"offset", "limit", "byte_offset", "timeout_sec"}

SANDBOX_PROMPT = (
    "You have a Linux sandbox. Its directory /workspace lasts for the whole conversation."
)


@dataclass(frozen=True)
class ToolResult:
    """What to tell the model. `result` is the job's, unless the call was invalid and not sent."""

    text: str
    is_error: bool
    result: Result | None = None


class Tools(Scoped[M]):
    def __init__(
        self, scope: Scope[M], names: Iterable[str] | None, replace_any_skill: bool
    ) -> None:
        super().__init__(scope)
        self._replace_any_skill = replace_any_skill
        self.names = tuple(DEFINITIONS if names is None else as_list(names, "names"))
        for name in self.names:
            if name not in DEFINITIONS:
                raise ValueError(_no_such_tool(name, DEFINITIONS))

    def definitions(self, style: Literal["anthropic", "openai"] = "anthropic") -> list[Any]:
        """The tools with their JSON Schemas, as the Messages or Chat Completions API takes them."""
        tools = [dict(copy.deepcopy(DEFINITIONS[name])) for name in self.names]
        if style == "anthropic":
            return tools
        if style != "openai":
            raise ValueError(f'style must be "anthropic" or "openai", not {style!r}')
        for tool in tools:
            tool["parameters"] = tool.pop("input_schema")
        return [{"type": "function", "function": tool} for tool in tools]

    @operation
    async def prompt(self, turn: Turn[M] | None = None) -> str:
        """Text for the system prompt: the sandbox, the skills, and the turn's inbox and outbox."""
        skills = await Catalog.prompt(Catalog(self._scope)) if "activate" in self.names else ""
        parts = [SANDBOX_PROMPT, skills.strip()]
        if turn:
            parts += [turn.note, "\n".join(_tool_text.remarks(turn.result.raw))]
        return "\n\n".join(part for part in parts if part)

    @operation
    async def call(
        self, name: str, arguments: Mapping[str, Any] | str | None, *, id: str | None = None
    ) -> ToolResult:
        """Runs a model's tool call, whose arguments may still be JSON text.

        The model's mistakes and the job's errors are returned for it to read, and not raised.
        With an `id`, the same call made again gets the first one's result.
        """
        try:
            type, fields = self._job(name, arguments)
        except ValueError as error:
            return ToolResult(str(error), is_error=True)
        try:
            result = await self._scope.run(Result, type, id=id, **fields)
        except (JobError, OutputDropped) as error:
            result = error.result
        return ToolResult(_tool_text.describe(name, result.raw), not result.ok, result)

    def _job(self, name: str, arguments: object) -> tuple[str, Json]:
        if name not in self.names:
            raise ValueError(_no_such_tool(name, self.names))
        fields = _checked_arguments(name, arguments)
        if name == "exec":
            return "exec", {**fields, "output_limit": OUTPUT_LIMIT}
        if name == "activate":
            return "activate", fields
        if name == "register":
            source = {"path": fields.pop("path")}
            return "register", {"source": source, "by_model": not self._replace_any_skill, **fields}
        if name == "read" and "byte_offset" in fields and fields.get("offset") == 1:
            del fields["offset"]  # the default, which the job would take for a conflict
        return "file", {"op": name, **fields}


def _no_such_tool(name: str, known: Iterable[str]) -> str:
    return f"there is no tool {name!r}. The tools are: {', '.join(known)}"


def _is_blank(key: str, value: object) -> bool:
    """Models fill in arguments that they do not need with null, "" or 0."""
    if key in FILE_TEXT_ARGUMENTS:
        return value is None
    return value is None or value == "" or (key in NUMBER_ARGUMENTS and value == 0)


def _checked_arguments(name: str, arguments: object) -> dict[str, Any]:
    """Only the schema's names pass, or a model could choose its own tenant or session.

    The fleet validates the values.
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
    return fields
