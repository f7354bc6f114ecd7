"""Commands: their options, and their output as it comes."""

from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from typing import Any, TypedDict

from ._connection import Scope, Scoped, checked
from ._modes import Asyncio, Blocking, M, run_blocking
from ._records import Json
from ._sources import encode
from .errors import CommandFailed
from .results import Chunk, ExecResult

Command = str | Sequence[str]


class LaunchOptions(TypedDict, total=False):
    workdir: str | None
    skill: str | None
    env: Mapping[str, str] | None
    stdin: str | bytes | None
    timeout_sec: float | None
    parallel: bool


class ExecOptions(LaunchOptions, total=False):
    output_limit: int | None
    binary: bool
    retry: bool
    check: bool
    id: str | None


def launch_fields(command: Command, options: Json) -> dict[str, Any]:
    """Unknown options are passed on, since the fleet rejects them with a suggestion."""
    fields = dict(options)
    fields |= {"command": command} if isinstance(command, str) else {"argv": list(command)}
    if isinstance(fields.get("env"), Mapping):
        fields["env"] = dict(fields["env"])
    if isinstance(fields.get("stdin"), bytes):
        fields["stdin_base64"] = encode(fields.pop("stdin"))
    return fields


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


class Stream(Scoped[M]):
    """A command that runs when this is iterated. Leaving the loop early cancels it."""

    def __init__(self, scope: Scope[M], command: Command, options: Json) -> None:
        super().__init__(scope)
        self.truncated = False
        """Whether the chunks lack some of the output."""
        self._job, self._options = {**exec_job(command, options), "stream": True}, options
        self._result: ExecResult | None = None
        self._has_started = False

    @property
    def result(self) -> ExecResult:
        if not self._result:
            raise RuntimeError("a stream has its result once it has been iterated to its end")
        return self._result

    def __aiter__(self: "Stream[Asyncio]") -> AsyncGenerator[Chunk, None]:
        self._begin(Asyncio, "use `for` on the stream of a Fleet")
        return self._chunks()

    def __iter__(self: "Stream[Blocking]") -> Generator[Chunk, None, None]:
        self._begin(Blocking, "use `async for` on the stream of an AsyncFleet")
        chunks = self._chunks()
        try:
            while True:
                yield run_blocking(chunks.__anext__())
        except StopAsyncIteration:
            return
        finally:
            run_blocking(chunks.aclose())

    def _begin(self, mode: type, hint: str) -> None:
        if not isinstance(self._mode, mode):
            raise TypeError(hint)
        if self._has_started:
            raise RuntimeError("a stream can be iterated only once")
        self._has_started = True

    async def _chunks(self) -> AsyncGenerator[Chunk, None]:
        has_streamed = False
        with await self._scope.calling(self._job) as call:
            assert call.output
            while True:
                chunks, more = call.output.take()
                for chunk in chunks:
                    has_streamed = True
                    yield chunk
                if not more:
                    break
                await self._mode.wait(more)
        raw = call.result.result()
        self.truncated = call.output.has_gaps or bool(raw.get("stream_truncated"))
        if raw.get("replayed") and has_streamed:
            # The first result was missed, so its last chunks may have been too.
            self.truncated = True
        elif raw.get("replayed"):
            # A job that has run before gets no output records, so its result replaces them.
            for channel in ("stdout", "stderr"):
                self.truncated |= bool(raw.get(f"{channel}_truncated"))
                if raw.get(channel):
                    yield Chunk.from_json({**raw, "channel": channel, "data": raw[channel]})
        self._result = ExecResult.from_json(raw)
        exec_result(raw, self._options)
