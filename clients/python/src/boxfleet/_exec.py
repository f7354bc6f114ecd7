"""Commands and code cells: their options, jobs and results."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from ._connection import Scope, checked
from ._records import Json
from ._sources import encode, upload_if_large
from .errors import CodeFailed, CommandFailed
from .results import CodeResult, ExecResult

Command = str | Sequence[str]


class RunOptions(TypedDict, total=False):
    workdir: str | None
    env: Mapping[str, str] | None
    user: str | int | None
    timeout_sec: float | None
    parallel: bool


class LaunchOptions(RunOptions, total=False):
    skill: str | None
    stdin: str | bytes | None
    merge_output: bool


class ResultOptions(TypedDict, total=False):
    output_limit: int | None
    check: bool
    id: str | None


class ExecOptions(LaunchOptions, ResultOptions, total=False):
    context: str | None
    binary: bool
    retry: bool


class CodeOptions(RunOptions, ResultOptions, total=False):
    context: str | None
    reset: bool


def _fields(options: Json) -> dict[str, Any]:
    """Unknown options are passed on, since the fleet rejects them with a suggestion."""
    fields = dict(options)
    if isinstance(fields.get("env"), Mapping):
        fields["env"] = dict(fields["env"])
    return fields


def launch_fields(command: Command, options: Json) -> dict[str, Any]:
    fields = _fields(options)
    fields |= {"command": command} if isinstance(command, str) else {"argv": list(command)}
    if isinstance(fields.get("stdin"), bytes):
        fields["stdin_base64"] = encode(fields.pop("stdin"))
    return fields


async def exec_job(scope: Scope[Any], command: Command, options: Json) -> Json:
    stdin = options.get("stdin")
    if isinstance(stdin, str | bytes) and (blob := await upload_if_large(scope, stdin)):
        options = {**options, "stdin": None, "stdin_blob": blob}
    job = launch_fields(command, options)
    job.pop("check", None)
    if job.pop("binary", False):
        job["output_encoding"] = "base64"
    return {"type": "exec", **job}


def exec_result(raw: Json, options: Json) -> ExecResult:
    result = checked(ExecResult, raw)
    if options.get("check") and not result.ok:
        raise CommandFailed(result)
    return result


def code_job(code: str, options: Json) -> Json:
    job = _fields(options)
    job.pop("check", None)
    return {"type": "code", "code": code, **job}


def code_result(raw: Json, options: Json) -> CodeResult:
    result = checked(CodeResult, raw)
    if options.get("check") and not result.ok:
        raise CodeFailed(result)
    return result
