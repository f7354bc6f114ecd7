"""Commands and code cells: their options, jobs and results."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from ._call import MAX_RECORD_BYTES
from ._connection import Scope, checked
from ._records import Json
from ._sources import encode, upload_if_large
from .errors import CodeFailed, CommandFailed, TooLarge
from .results import CodeResult, ExecResult

Command = str | Sequence[str]


class RunOptions(TypedDict, total=False):
    workdir: str | None
    env: Mapping[str, str] | None
    user: str | int | None
    timeout_sec: float | None
    parallel: bool


class LaunchOptions(RunOptions, total=False):
    workdir_must_exist: bool
    skill: str | None
    stdin: str | bytes | None
    merge_output: bool


class ResultOptions(TypedDict, total=False):
    output_limit: int | None
    check: bool
    id: str | None


class ExecOptions(LaunchOptions, ResultOptions, total=False):
    context: str | None
    reset: bool
    start_dir: str | None
    binary: bool
    retry: bool


class CodeOptions(RunOptions, ResultOptions, total=False):
    context: str | None
    reset: bool
    start_dir: str | None
    json_outputs: bool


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


async def upload_stdin(scope: Scope[Any], options: Json, over: int = 0) -> Json | None:
    """The options with a blob for a large `stdin` whose length is above `over`, or else None.

    Later calls overtake an upload, so it is only for a job that is too large without it.
    """
    stdin = options.get("stdin")
    if not isinstance(stdin, str | bytes) or len(stdin) <= over:
        return None
    blob = await upload_if_large(scope, stdin)
    return {**options, "stdin": None, "stdin_blob": blob} if blob else None


async def run_exec(scope: Scope[Any], command: Command, options: Json) -> ExecResult:
    options = await upload_stdin(scope, options, over=MAX_RECORD_BYTES) or options
    try:
        with await scope.calling(exec_job(command, options)) as call:
            return exec_result(await scope.mode.wait(call.result), options)
    except TooLarge:
        if not (uploaded := await upload_stdin(scope, options)):
            raise
    return await run_exec(scope, command, uploaded)


def exec_job(command: Command, options: Json) -> Json:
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
