"""The output of a command or a cell, as it comes."""

import abc
import contextlib
from collections.abc import AsyncGenerator, Generator
from typing import Any, Generic, TypeVar

from ._connection import Scope, Scoped
from ._exec import Command, code_job, code_result, exec_job, exec_result, upload_stdin
from ._kafka import MAX_RECORD_BYTES
from ._modes import Asyncio, Blocking, M, run_blocking
from ._records import Json
from .errors import TooLarge
from .results import Chunk, CodeResult, ExecResult

R = TypeVar("R", bound=ExecResult)


class _Stream(Scoped[M], Generic[R, M], abc.ABC):
    _RESULT: type[R]

    def __init__(self, scope: Scope[M]) -> None:
        super().__init__(scope)
        self.truncated = False
        """Whether the chunks lack some of the output."""
        self._result: R | None = None
        self._has_started = False

    @abc.abstractmethod
    def _job(self) -> Json: ...

    @abc.abstractmethod
    def _check(self, raw: Json) -> None:
        """Raises the result's error, if it has one."""

    @property
    def result(self) -> R:
        if not self._result:
            raise RuntimeError("a stream has its result once it has been iterated to its end")
        return self._result

    def __aiter__(self: "_Stream[Any, Asyncio]") -> AsyncGenerator[Chunk, None]:
        self._begin(Asyncio, "use `for` on the stream of a Fleet")
        return self._chunks()

    def __iter__(self: "_Stream[Any, Blocking]") -> Generator[Chunk, None, None]:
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
        with await self._scope.calling({**self._job(), "stream": True}) as call:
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
        self._result = self._RESULT.from_json(raw)
        self._check(raw)


class Stream(_Stream[ExecResult, M]):
    """A command that runs when this is iterated. Leaving the loop early cancels it."""

    _RESULT = ExecResult

    def __init__(self, scope: Scope[M], command: Command, options: Json) -> None:
        super().__init__(scope)
        self._command, self._options = command, options

    def _job(self) -> Json:
        return exec_job(self._command, self._options)

    async def _chunks(self) -> AsyncGenerator[Chunk, None]:
        """Sends `stdin` as `run_exec` does. A job that is too large has had no output."""
        uploaded = await upload_stdin(self._scope, self._options, over=MAX_RECORD_BYTES)
        while True:
            self._options = uploaded or self._options
            try:
                async with contextlib.aclosing(super()._chunks()) as chunks:
                    async for chunk in chunks:
                        yield chunk
                return
            except TooLarge:
                if not (uploaded := await upload_stdin(self._scope, self._options)):
                    raise

    def _check(self, raw: Json) -> None:
        exec_result(raw, self._options)


class CodeStream(_Stream[CodeResult, M]):
    """A cell that runs when this is iterated. Leaving the loop early interrupts it."""

    _RESULT = CodeResult

    def __init__(self, scope: Scope[M], code: str, options: Json) -> None:
        super().__init__(scope)
        self._code, self._options = code, options

    def _job(self) -> Json:
        return code_job(self._code, self._options)

    def _check(self, raw: Json) -> None:
        code_result(raw, self._options)
