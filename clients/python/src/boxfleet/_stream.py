"""The output of a command or a cell, as it comes."""

import abc
import collections
import contextlib
import zlib
from collections.abc import AsyncGenerator, Generator, Iterator
from typing import Any, Generic, TypeVar

from ._call import MAX_RECORD_BYTES
from ._connection import Scope, Scoped
from ._exec import Command, code_job, code_result, exec_job, exec_result, upload_stdin
from ._modes import Asyncio, Blocking, M, run_blocking
from ._records import Json
from ._sources import encode
from .errors import TooLarge
from .results import Chunk, CodeResult, ExecResult

R = TypeVar("R", bound=ExecResult)


class _Progress:
    """How much of one channel's output has been streamed."""

    def __init__(self) -> None:
        self._size = self._checksum = 0

    def add(self, data: bytes) -> None:
        self._size += len(data)
        self._checksum = zlib.crc32(data, self._checksum)

    def rest_of(self, output: bytes, is_truncated: bool) -> bytes | None:
        """What follows in a result's output, or None if that does not start as the stream did."""
        if self._size and (is_truncated or zlib.crc32(output[: self._size]) != self._checksum):
            return None
        return output[self._size :]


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
        streamed: dict[str, _Progress] = collections.defaultdict(_Progress)
        with await self._scope.calling({**self._job(), "stream": True}) as call:
            assert call.output
            while True:
                chunks, more = call.output.take()
                for chunk in chunks:
                    streamed[chunk.channel].add(chunk.data)
                    yield chunk
                if not more:
                    break
                await self._mode.wait(more)
        raw = call.result.result()
        self.truncated = call.output.has_gaps or bool(raw.get("stream_truncated"))
        if raw.get("replayed"):
            for chunk in self._missed(raw, streamed):
                yield chunk
        self._result = self._RESULT.from_json(raw)
        self._check(raw)

    def _missed(self, raw: Json, streamed: dict[str, _Progress]) -> Iterator[Chunk]:
        """A job that was sent again gets no output records, so its result stands in for them."""
        result = self._RESULT.from_json(raw)
        for channel, output in (("stdout", result.stdout_data), ("stderr", result.stderr_data)):
            is_truncated = bool(raw.get(f"{channel}_truncated") or raw.get("output_dropped"))
            rest = streamed[channel].rest_of(output, is_truncated)
            self.truncated |= is_truncated or rest is None
            if rest:
                is_binary = raw.get("output_encoding") == "base64"
                data = encode(rest) if is_binary else rest.decode(errors="replace")
                yield Chunk.from_json({**raw, "channel": channel, "data": data})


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
