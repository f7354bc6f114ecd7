"""Named programs that last across jobs."""

import time
from signal import Signals
from typing import Any

from ._connection import R, Scope, Scoped
from ._exec import LaunchOptions
from ._modes import M, operation
from ._sources import Piece, send_in_pieces
from .errors import ProcessBusy
from .results import ProcessInfo, ProcessOutput, Result

FIRST_BACKOFF_SEC = 0.02
MAX_BACKOFF_SEC = 1.0


class StartOptions(LaunchOptions, total=False):
    pty: bool
    lossless: bool
    rows: int | None
    columns: int | None
    eof: bool
    label: str | None
    wait_sec: float | None
    reader: str | None
    hold_sec: float | None


class Process(Scoped[M]):
    """A process, and one reader's cursor in its output. Its calls bypass the session's queue."""

    def __init__(
        self, scope: Scope[M], name: str, cursor: str | None, result: Result | None = None
    ) -> None:
        super().__init__(scope)
        self.name, self.cursor = name, cursor
        self.result = result
        """That of the job that started it, if this object came from `Session.start`."""

    @property
    def pid(self) -> int | None:
        """Its id in the sandbox, if this object came from `Session.start` and the program ran."""
        return self.result.raw.get("pid") if self.result else None

    @property
    def first_output(self) -> ProcessOutput | None:
        """What a start with `wait_sec` or `reader` has returned. `read` goes on from there."""
        has_output = self.result and "cursor" in self.result.raw
        return ProcessOutput.from_json(self.result.raw) if self.result and has_output else None

    def __repr__(self) -> str:
        return f"Process({self.name!r})"

    async def _run(self, kind: type[R], op: str, **fields: Any) -> R:
        return await self._scope.run(kind, "process", op=op, name=self.name, **fields)

    @operation
    async def write(
        self, data: str | bytes = b"", *, eof: bool = False, wait_sec: float = 60
    ) -> None:
        """Appends to its input, and with `eof` closes it.

        Whenever its input is full, this waits up to `wait_sec` for room.
        """
        await send_in_pieces(
            data, lambda piece: self._write_piece(piece, eof and piece.is_last, wait_sec)
        )

    async def _write_piece(self, piece: Piece, eof: bool, wait_sec: float) -> Result:
        deadline, backoff = time.monotonic() + wait_sec, FIRST_BACKOFF_SEC
        while True:
            try:
                return await self._run(
                    Result, "write", data=piece.base64, encoding="base64", eof=eof
                )
            except ProcessBusy as error:
                left = deadline - time.monotonic()
                if not left > 0:
                    error.message = (
                        f'process "{self.name}" made no room for more input in {wait_sec:g} s'
                    )
                    raise
            await self._mode.sleep(min(backoff, left))
            backoff = min(2 * backoff, MAX_BACKOFF_SEC)

    @operation
    async def read(
        self,
        *,
        wait_sec: float = 0,
        binary: bool = False,
        reader: str | None = None,
        hold_sec: float | None = None,
        wait_for_save: bool = False,
    ) -> ProcessOutput:
        """The output since the last read. If there is none, it waits up to `wait_sec` for some.

        For `hold_sec` afterwards, the process waits for a named `reader` rather than drop output.
        With `wait_for_save`, the read that ends the output returns once the files are saved.
        """
        fields = {
            "wait_sec": wait_sec,
            "output_encoding": "base64" if binary else None,
            "reader": reader,
            "hold_sec": hold_sec,
            "wait_for_save": wait_for_save or None,
        }
        output = await self._run(ProcessOutput, "read", cursor=self.cursor, **fields)
        self.cursor = output.cursor
        return output

    @operation
    async def resize(self, rows: int, columns: int) -> None:
        """Sets the size of its terminal."""
        await self._run(Result, "write", rows=rows, columns=columns)

    @operation
    async def signal(self, signal: int | str) -> ProcessInfo:
        """Sends a signal, given as a number or as a name such as "INT", to its process group."""
        # A member of `signal.Signals` has this machine's number, which may not be Linux's.
        sent = signal.name if isinstance(signal, Signals) else signal
        return ProcessInfo.from_json((await self._run(Result, "signal", signal=sent)).raw)

    @operation
    async def stop(self) -> ProcessInfo:
        """Stops it and all its descendants."""
        return ProcessInfo.from_json((await self._run(Result, "stop")).raw)
