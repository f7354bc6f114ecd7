"""What the adapters have in common. It serves sessions of either mode."""

import contextlib
import errno
from typing import Any, Literal

from .._files import Files
from .._log import log
from .._session import Session
from .._tool_text import losses
from ..errors import DiskFull, InvalidPath, JobError, NotFound, PermissionDenied, TooLarge
from ..results import ExecResult, Result

NO_TIMEOUT_SEC = 365 * 86400  # the worker lowers it to the profile's max_timeout_sec
INLINE_OUTPUT_BYTES = 256 << 10  # of each stream. The rest of a longer one is read from its file.
ERRNOS: dict[type[JobError], int] = {
    NotFound: errno.ENOENT,
    PermissionDenied: errno.EACCES,
    DiskFull: errno.ENOSPC,
}


def errno_of(error: JobError) -> int | None:
    """What a system call would have said of the job's path."""
    if isinstance(error, InvalidPath):
        return errno.EISDIR if " is a directory" in error.message else errno.EINVAL
    return ERRNOS.get(type(error))


async def whole_output(
    session: Session[Any],
    result: ExecResult,
    channel: Literal["stdout", "stderr"],
    max_bytes: int,
) -> str | None:
    """All of a command's stream, or None if it is over `max_bytes` or was not kept."""
    if not result.raw.get(f"{channel}_truncated"):
        return str(getattr(result, channel))
    path, size = result.raw.get(f"{channel}_path"), result.raw.get(f"{channel}_bytes", 0)
    if path and size <= max_bytes:
        with contextlib.suppress(NotFound, TooLarge):
            data = await Files.read_bytes(session.files, path, max_bytes=size, parallel=True)
            if len(data) == size:
                return data.decode(errors="replace")
    return None


def exit_status(result: ExecResult) -> int:
    """As a shell reports it."""
    return 128 + (result.signal or 0) if result.exit_code is None else result.exit_code


def log_losses(session: Session[Any], result: Result) -> None:
    """The frameworks' results have no place for what a sandbox has lost."""
    for loss in losses(result.raw):
        log.warning("session %s: %s", session.name, loss)
