"""A sandbox backend for LangChain's deepagents."""

import errno
from typing import Any

from deepagents.backends.protocol import (
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
)
from deepagents.backends.sandbox import BaseSandbox

from .. import errors
from .._files import Files
from .._modes import Asyncio, Blocking, run_blocking
from .._session import Session
from ._shared import (
    INLINE_OUTPUT_BYTES,
    NO_TIMEOUT_SEC,
    errno_of,
    exit_status,
    log_losses,
    whole_output,
)

EXIT_TIMED_OUT = 124
ERROR_NAMES: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.EINVAL: "invalid_path",
}


class BoxfleetSandbox(BaseSandbox):
    """A session of a `Fleet` or an `AsyncFleet`, which the caller deletes when it is done.

    deepagents runs its file tools as scripts, so the sandbox needs `python3` and `grep`.
    """

    def __init__(
        self,
        session: Session[Any],
        *,
        user: str | None = None,
        timeout_sec: float = 120,
        max_output_bytes: int = 10 << 20,
        max_download_bytes: int = 1 << 30,
    ) -> None:
        self._blocking = Session(session._scope.with_mode(Blocking()))
        self._async = Session(session._scope.with_mode(Asyncio()))
        self._user, self._timeout_sec = user, timeout_sec
        self._max_output_bytes, self._max_download_bytes = max_output_bytes, max_download_bytes

    @property
    def id(self) -> str:
        return self._blocking.name

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return run_blocking(self._execute(self._blocking, command, timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return await self._execute(self._async, command, timeout)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [run_blocking(self._upload(self._blocking, *file)) for file in files]

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [await self._upload(self._async, *file) for file in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [run_blocking(self._download(self._blocking, path)) for path in paths]

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [await self._download(self._async, path) for path in paths]

    async def _execute(
        self, session: Session[Any], command: str, timeout: int | None
    ) -> ExecuteResponse:
        try:
            result = await Session.exec(
                session,
                command,
                user=self._user,
                timeout_sec=self._timeout_sec if timeout is None else timeout or NO_TIMEOUT_SEC,
                output_limit=min(self._max_output_bytes, INLINE_OUTPUT_BYTES),
                merge_output=True,
                parallel=True,
            )
        except errors.TimedOut as error:
            log_losses(session, error.result)
            output = f"{error.result.stdout}\nError: {error}".lstrip("\n")
            return ExecuteResponse(output, EXIT_TIMED_OUT, error.result.stdout_truncated)
        except (errors.InvalidJob, errors.TooLarge) as error:  # the model's to correct
            return ExecuteResponse(f"Error: {error}", exit_code=1)
        log_losses(session, result)
        whole = await whole_output(session, result, "stdout", self._max_output_bytes)
        output = result.stdout if whole is None else whole
        return ExecuteResponse(output, exit_status(result), truncated=whole is None)

    async def _upload(self, session: Session[Any], path: str, data: bytes) -> FileUploadResponse:
        if not path.startswith("/"):
            return FileUploadResponse(path, error="invalid_path")
        try:
            result = await Files.write(session.files, path, data, user=self._user, parallel=True)
        except errors.JobError as error:
            return FileUploadResponse(path, error=_error_name(error))
        log_losses(session, result)
        return FileUploadResponse(path)

    async def _download(self, session: Session[Any], path: str) -> FileDownloadResponse:
        if not path.startswith("/"):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            data = await Files.read_bytes(
                session.files,
                path,
                max_bytes=self._max_download_bytes,
                user=self._user,
                parallel=True,
            )
        except errors.JobError as error:
            return FileDownloadResponse(path, error=_error_name(error))
        return FileDownloadResponse(path, data)


def _error_name(error: errors.JobError) -> str:
    return ERROR_NAMES.get(errno_of(error), error.message)
