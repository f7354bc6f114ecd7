"""The sandbox provider `boxfleet` for Inspect AI, which finds it through an entry point."""

import contextlib
import errno
import functools
import os
import posixpath
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, overload

import anyio
import yaml  # type: ignore[import-untyped]
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel

from .. import errors, results
from .._fleet import AsyncFleet, Tenant
from .._log import log
from .._modes import Asyncio
from .._session import Session
from ._shared import (
    INLINE_OUTPUT_BYTES,
    NO_TIMEOUT_SEC,
    errno_of,
    exit_status,
    log_losses,
    whole_output,
)

LABELS = {"created_by": "inspect"}
CLEANUP_TIMEOUT_SEC = 60
EXIT_NOT_EXECUTABLE = 126
USER_ERROR = re.compile('field "user"|unknown (user|group) ')


class BoxfleetConfig(BaseModel, frozen=True, extra="forbid"):
    """A task's or a sample's sandbox. The fields from `image` on go to `Session.configure`."""

    profile: str | None = None
    tenant: str | None = None
    user: str | None = None
    """For the calls that name no user."""
    workdir: str = "/workspace"
    """The base of relative paths."""
    image: str | None = None
    cpus: float | None = None
    memory_mb: int | None = None
    pids: int | None = None
    workspace_mb: int | None = None
    network: str | dict[str, list[str]] | None = None
    env: dict[str, str] | None = None
    labels: dict[str, str] = {}
    ttl_sec: int | None = None

    def __hash__(self) -> int:
        """Inspect keeps configurations in sets, and pydantic cannot hash a dict."""
        return hash((self.profile, self.tenant, self.image))


@functools.cache
def _fleet() -> AsyncFleet:
    """One connection for all samples. It closes when the program ends."""
    return AsyncFleet()


def _tenant(name: str | None) -> Tenant[Asyncio]:
    return _fleet().tenant(name) if name else _fleet()


def _read_config(config: SandboxEnvironmentConfigType | None) -> BoxfleetConfig:
    if isinstance(config, str):
        return BoxfleetConfig.model_validate(yaml.safe_load(Path(config).read_bytes()) or {})
    if isinstance(config, BoxfleetConfig | None):
        return config or BoxfleetConfig()
    raise TypeError(f"boxfleet takes a BoxfleetConfig or a YAML file, not {type(config).__name__}")


@contextlib.contextmanager
def _as_inspect_errors(path: str) -> Iterator[None]:
    """Raises what Inspect's interface documents for a call on this file or program."""
    try:
        yield
    except errors.TimedOut as error:
        output = error.result.stdout + error.result.stderr
        raise SandboxTimeoutError(error.message, output or None, reason="command") from error
    except errors.NoAnswer as error:
        raise SandboxTimeoutError(str(error), reason="no_response") from error
    except errors.JobError as error:
        if isinstance(error, errors.InvalidJob) and USER_ERROR.match(error.message):
            raise SandboxUserUnsupportedError(error.message) from error
        if isinstance(error, errors.InvalidJob | errors.TooLarge):
            raise OSError(errno.EINVAL, error.message, path) from error
        if number := errno_of(error):
            raise OSError(number, error.message, path) from error
        raise SandboxUnavailableError(error.message) from error
    except errors.Unavailable as error:
        raise SandboxUnavailableError(str(error)) from error


class BoxfleetSandboxEnvironment(SandboxEnvironment):
    """A sample's sandbox, which is a session of its own."""

    _undeleted: dict[str, "BoxfleetSandboxEnvironment"] = {}

    def __init__(self, config: BoxfleetConfig) -> None:
        super().__init__()
        self.config = config
        name = f"inspect-{os.urandom(8).hex()}"
        self.session: Session[Asyncio] = _tenant(config.tenant).session(
            name, profile=config.profile
        )

    @classmethod
    def config_files(cls) -> list[str]:
        return ["boxfleet-sandbox.yaml"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BoxfleetConfig:
        return BoxfleetConfig.model_validate(config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        sandbox = cls(_read_config(config))
        cls._undeleted[sandbox.session.name] = sandbox
        try:
            await sandbox._start()
        except BaseException:
            await sandbox._delete()
            raise
        return {"default": sandbox}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._delete()

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        while cls._undeleted:
            name, sandbox = cls._undeleted.popitem()
            if cleanup:
                await sandbox._delete()
            else:
                print(f"The session {name} is kept: {(await sandbox.connection()).command}")

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        """Deletes the session `[TENANT:]NAME`, or all of Inspect's for `TENANT:` or no id."""
        tenant_name, _, name = (id or "").rpartition(":")
        tenant = _tenant(tenant_name)
        for found in await tenant.sessions(labels=LABELS):
            if not name or found.session == name:
                await _delete_session(tenant.session(found.session))
                print(f"Deleted the session {found.session}")

    async def _start(self) -> None:
        """Creates the sandbox at once, so that a wrong image fails the sample and not a tool."""
        config = self.config
        choices = config.model_dump(exclude={"profile", "tenant", "user", "workdir"})
        choices["labels"] |= LABELS
        await self.session.configure(**choices)
        await self.session.files.mkdir(config.workdir, user=config.user)

    async def _delete(self) -> None:
        """A failure here must not fail a sample that has been scored, or hide an earlier error."""
        try:
            with anyio.fail_after(CLEANUP_TIMEOUT_SEC, shield=True):
                await _delete_session(self.session)
        except (errors.BoxfleetError, TimeoutError) as error:
            log.warning("the session %s was not deleted: %r", self.session.name, error)
        else:
            self._undeleted.pop(self.session.name, None)

    def _resolve(self, path: str) -> str:
        return posixpath.join(self.config.workdir, path)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        user, program = user or self.config.user, cmd[0] if cmd else ""
        with _as_inspect_errors(program):
            result = await self.session.exec(
                cmd,
                stdin=input,
                workdir=self._resolve(cwd) if cwd else self.config.workdir,
                env=env,
                user=user,
                timeout_sec=timeout or NO_TIMEOUT_SEC,
                output_limit=min(
                    SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, INLINE_OUTPUT_BYTES
                ),
                parallel=True,
            )
            log_losses(self.session, result)
            stdout = await self._output(result, "stdout")
            stderr = await self._output(result, "stderr")
        if _was_not_allowed_to_start(result):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), program)
        return ExecResult(result.exit_code == 0, exit_status(result), stdout, stderr)

    async def _output(
        self, result: results.ExecResult, channel: Literal["stdout", "stderr"]
    ) -> str:
        limits = SandboxEnvironmentLimits
        text = await whole_output(self.session, result, channel, limits.MAX_EXEC_OUTPUT_SIZE)
        if text is None:
            excerpt = result.stdout + result.stderr
            raise OutputLimitExceededError(limits.MAX_EXEC_OUTPUT_SIZE_STR, excerpt)
        return text

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with _as_inspect_errors(file):
            result = await self.session.files.write(
                self._resolve(file), contents, user=user or self.config.user, parallel=True
            )
        log_losses(self.session, result)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...
    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limits = SandboxEnvironmentLimits
        with _as_inspect_errors(file):
            try:
                data = await self.session.files.read_bytes(
                    self._resolve(file),
                    max_bytes=limits.MAX_READ_FILE_SIZE,
                    user=user or self.config.user,
                    parallel=True,
                )
            except errors.TooLarge:
                raise OutputLimitExceededError(limits.MAX_READ_FILE_SIZE_STR, None) from None
        return data.decode() if text else data

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        config = self.config
        words = ["boxfleet", "shell", "-s", self.session.name, "-w", config.workdir]
        for flag, value in (("--tenant", config.tenant), ("--user", user or config.user)):
            words += [flag, value] if value else []
        return SandboxConnection(type="boxfleet", command=shlex.join(words))

    def default_polling_interval(self) -> float:
        return 0.2


async def _delete_session(session: Session[Asyncio]) -> None:
    await session.cancel()  # or the deletion would wait for running commands
    await session.delete()


def _was_not_allowed_to_start(result: results.ExecResult) -> bool:
    """The guest reports that as a shell would, but under its own name."""
    return (
        result.exit_code == EXIT_NOT_EXECUTABLE
        and result.stderr.startswith("boxfleet: ")
        and os.strerror(errno.EACCES) in result.stderr
    )


sandboxenv(name="boxfleet")(BoxfleetSandboxEnvironment)
