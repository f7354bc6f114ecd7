"""A session: one sandbox, and a queue of jobs."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict, Unpack

from ._call import local_rejection
from ._connection import Scope, Scoped, as_list
from ._exec import (
    CodeOptions,
    Command,
    ExecOptions,
    code_job,
    code_result,
    launch_fields,
    run_exec,
)
from ._files import Files
from ._modes import M, operation
from ._ordering import Access
from ._ports import Ports
from ._process import Process, StartOptions
from ._skills import Catalog, RegisterOptions
from ._snapshots import SnapshotRef, find_previous, id_or_name, list_snapshots, save_present
from ._sources import Attachment, LocalPath, Url
from ._stream import CodeStream, Stream
from ._tools import Tools
from ._turn import Turn, begin_turn
from .errors import SessionNotFound
from .results import (
    Activation,
    Checkpoint,
    CodeResult,
    Configuration,
    Deactivation,
    ExecResult,
    Network,
    PauseChange,
    ProcessInfo,
    Registration,
    Restoration,
    Result,
    Sample,
    SessionStatus,
    Skill,
    Snapshot,
)

# No tool call can see these.
UNORDERED_CHOICES = (
    "labels",
    "ttl_sec",
    "min_ttl_sec",
    "on_ttl",
    "auto_resume",
    "paused_retain_sec",
)


class Choices(TypedDict, total=False):
    image: str | None
    cpus: float | None
    memory_mb: int | None
    pids: int | None
    workspace_mb: int | None
    network: Network | None
    env: Mapping[str, str] | None
    labels: Mapping[str, str] | None
    ttl_sec: int | None
    min_ttl_sec: int | None
    on_ttl: Literal["close", "pause"] | None
    auto_resume: bool | None
    paused_retain_sec: int | None
    env_from: str | None


class Session(Scoped[M]):
    """It holds no state, so any number of threads, tasks and replicas may use one name."""

    def __init__(self, scope: Scope[M]) -> None:
        super().__init__(scope)
        self.name: str = scope.common["session"]
        self.files = Files(scope)
        self.ports = Ports(scope)
        self.skills = Catalog(scope)

    def __repr__(self) -> str:
        return f"Session({self.name!r})"

    @operation
    async def exec(self, command: Command, **options: Unpack[ExecOptions]) -> ExecResult:
        """Runs a shell script, or a list of a program and its arguments.

        An exit code other than 0 is raised only with `check`. With `parallel`, the command neither
        waits for the session's queue nor holds it up.
        """
        return await run_exec(self._scope, command, options)

    def stream(self, command: Command, **options: Unpack[ExecOptions]) -> Stream[M]:
        """As `exec`, but to be iterated for the output as it comes."""
        return Stream(self._scope, command, options)

    @operation
    async def code(self, code: str, **options: Unpack[CodeOptions]) -> CodeResult:
        """Runs a cell in the Python interpreter of its `context`, which keeps its variables.

        The cell's exception is in the result, and is raised only with `check`.
        """
        with await self._scope.calling(code_job(code, options)) as call:
            return code_result(await self._mode.wait(call.result), options)

    def stream_code(self, code: str, **options: Unpack[CodeOptions]) -> CodeStream[M]:
        """As `code`, but to be iterated for what the cell prints as it comes."""
        return CodeStream(self._scope, code, options)

    @operation
    async def close_context(self, context: str = "default", *, user: str | None = None) -> Result:
        """Cancels the cells of a context, and ends its interpreter."""
        fields = {"close": True, "context": context, "user": user, "parallel": True}
        return await self._scope.run(Result, "code", **fields)

    @operation
    async def start(
        self, name: str, command: Command, **options: Unpack[StartOptions]
    ) -> Process[M]:
        """Starts a program that runs on beside the session's jobs."""
        fields = launch_fields(command, options)
        result = await self._scope.run(Result, "process", op="start", name=name, **fields)
        return Process(self._scope, name, result.raw.get("cursor"), result)

    @operation
    async def attach(self, pid: int) -> Process[M]:
        """The running process with that pid, to be read from now on."""
        result = await self._scope.run(Result, "process", op="read", pid=pid, cursor="end")
        return Process(self._scope, result.raw["name"], result.raw["cursor"])

    def process(self, name: str, *, cursor: str | None = None) -> Process[M]:
        """A process that was started before, to be read from `cursor` or from its start."""
        return Process(self._scope, name, cursor)

    @operation
    async def processes(self) -> list[ProcessInfo]:
        """The processes that were started by name."""
        result = await self._scope.run(Result, "process", op="list")
        return [ProcessInfo.from_json(raw) for raw in result.raw["processes"]]

    @operation
    async def register(self, path: str, **options: Unpack[RegisterOptions]) -> Registration:
        """Publishes a directory of the sandbox as a skill. `Fleet.register` takes local ones."""
        with self._scope.ordered(Access.EXPORT) as slot:
            await slot.wait(self._mode)
            return await self._scope.run(Registration, "register", source={"path": path}, **options)

    @operation
    async def activate(self, skill: str | Skill | Registration) -> Activation:
        """Stages a skill: by name the catalog's version, and otherwise exactly the one given."""
        digest = None if isinstance(skill, str) else _info(skill).digest
        with self._scope.ordered(Access.WRITE):
            return await self._scope.run(Activation, "activate", skill=_name(skill), digest=digest)

    @operation
    async def deactivate(self, skill: str | Skill | Registration) -> Deactivation:
        """Takes a skill out of the sandbox."""
        return await self._scope.run(Deactivation, "deactivate", skill=_name(skill))

    @operation
    async def turn(
        self,
        name: str | int | None = None,
        *,
        attachments: Iterable[Attachment | LocalPath | Url] = (),
        append: bool = False,
    ) -> Turn[M]:
        """Begins a turn, with the attachments in its inbox.

        Its directories are emptied first, unless `append` continues an earlier turn.
        """
        name = os.urandom(4).hex() if name is None else str(name)
        with self._scope.ordered(Access.WRITE):
            return await begin_turn(self._scope, name, as_list(attachments, "attachments"), append)

    @operation
    async def purge_turns(self, *, older_than_sec: int = 0) -> int:
        """Removes the directories of turns, and returns how many turns those were."""
        result = await self._scope.run(
            Result, "attachment", op="purge", older_than_sec=older_than_sec
        )
        return int(result.raw["purged"])

    def tools(
        self, names: Iterable[str] | None = None, *, replace_any_skill: bool = False
    ) -> Tools[M]:
        """This session as tools for a model: all of them, or those named.

        `register` replaces only skills that a model registered, unless `replace_any_skill`.
        """
        return Tools(self._scope, names, replace_any_skill)

    @operation
    async def configure(
        self, *, reset: Iterable[str] = (), **choices: Unpack[Choices]
    ) -> Configuration:
        """Chooses the session's sandbox, within its profile's `choices`.

        What is left out or None keeps its value, and what `reset` names returns to the profile's.
        """
        fields: dict[str, Any] = {
            name: dict(value) if isinstance(value, Mapping) else value
            for name, value in choices.items()
        }
        fields["reset"] = as_list(reset, "reset") or None
        changed = [name for name, value in choices.items() if value is not None]
        with contextlib.ExitStack() as held:
            # A keep-alive must not wait for a long tool call.
            if any(name not in UNORDERED_CHOICES for name in changed + (fields["reset"] or [])):
                await held.enter_context(self._scope.ordered(Access.RESTORE)).wait(self._mode)
            return await self._scope.run(Configuration, "session", op="configure", **fields)

    @operation
    async def status(self) -> SessionStatus:
        """What the session is doing. It does not wait for a running job."""
        result = await self._scope.run(Result, "session", op="status")
        return SessionStatus.from_json(result.raw["session_info"])

    @operation
    async def cancel(self) -> str | None:
        """Cancels all running and queued jobs in one step, whoever sent them.

        Returns the id of the first, or None if there was none.
        """
        result = await self._scope.run(Result, "cancel", all=True)
        return next(iter(result.raw["cancelled"]), None)

    @operation
    async def checkpoint(self) -> Checkpoint:
        """Saves the files now. The result's `snapshot` is the present state."""
        return await self._scope.run(Checkpoint, "session", op="checkpoint")

    @operation
    async def save(self, name: str, *, replace: bool = False) -> Result:
        """Names the present state, which then lasts until `snapshots.delete` removes the name."""
        with self._scope.ordered(Access.EXPORT) as slot:
            await slot.wait(self._mode)
            return await self._scope.run(Result, "snapshot", op="save", name=name, replace=replace)

    @operation
    async def restore(self, snapshot: SnapshotRef) -> Restoration:
        """Ends the session's processes, and gives it that snapshot's files and active skills."""
        target = id_or_name(snapshot)
        with self._scope.ordered(Access.RESTORE) as slot:
            await slot.wait(self._mode)
            return await self._scope.run(Restoration, "snapshot", op="restore", snapshot=target)

    @operation
    async def undo(self) -> Restoration:
        """Restores the state before the last job that changed files, which may be an undo."""
        with self._scope.ordered(Access.RESTORE) as slot:
            await slot.wait(self._mode)
            target = await find_previous(self._scope)
            return await self._scope.run(Restoration, "snapshot", op="restore", snapshot=target)

    @operation
    async def fork(
        self, name: str | None = None, *, snapshot: SnapshotRef | None = None
    ) -> "Session[M]":
        """A new session with this one's present files and active skills, or those of `snapshot`."""
        if snapshot is None:
            with self._scope.ordered(Access.EXPORT) as slot:
                await slot.wait(self._mode)
                snapshot = await save_present(self._scope)
        scope = self._scope.narrowed(session=name or f"fork-{os.urandom(8).hex()}", must_exist=None)
        if name and await list_snapshots(scope, limit=1):
            message = f"the session {name!r} has files: delete it, or use its restore()"
            raise local_rejection("invalid_job", message)
        await scope.run(Result, "snapshot", op="restore", snapshot=id_or_name(snapshot))
        return Session(scope)

    @operation
    async def history(self, *, limit: int | None = None) -> list[Snapshot]:
        """The session's snapshots that can still be restored, newest first."""
        return await list_snapshots(self._scope, limit)

    @operation
    async def purge_history(self) -> Result:
        """Erases the history but for the present state. Named snapshots and forks stay."""
        with self._scope.ordered(Access.EXPORT) as slot:
            await slot.wait(self._mode)
            return await self._scope.run(Result, "snapshot", op="purge")

    @operation
    async def hibernate(self) -> Checkpoint:
        """Ends every process, saves the files, and frees the sandbox until the next job."""
        return await self._scope.run(Checkpoint, "session", op="hibernate")

    @operation
    async def pause(self) -> PauseChange:
        """Cancels its commands and hibernates it. Until `resume`, jobs raise `SessionPaused`."""
        return await self._scope.run(PauseChange, "session", op="pause")

    @operation
    async def resume(
        self, *, ttl_sec: float | None = None, min_ttl_sec: float | None = None
    ) -> PauseChange:
        """Ends a pause. Without either time, the session gets its latest `ttl_sec` again."""
        return await self._scope.run(
            PauseChange, "session", op="resume", ttl_sec=ttl_sec, min_ttl_sec=min_ttl_sec
        )

    @operation
    async def exists(self) -> bool:
        """Whether it has files, skills or choices, and is neither deleted nor expired."""
        try:
            await self._scope.run(Result, "session", op="status", must_exist=True)
        except SessionNotFound:
            return False
        return True

    @operation
    async def metrics(self) -> list[Sample]:
        """Measures the sandbox, and returns that sample after the latest earlier ones."""
        result = await self._scope.run(Result, "session", op="metrics")
        return [Sample.from_json(sample) for sample in result.raw["samples"]]

    @operation
    async def delete(self, *, force: bool = False) -> None:
        """Deletes the sandbox, the files and their history. Named snapshots and forks stay.

        With `force` it cancels the session's jobs, in place of waiting for them.
        """
        await self._scope.run(Result, "session", op="close", force=force or None)

    @operation
    async def run(self, type: str, /, **fields: Any) -> Result:
        """Runs any job in this session, for features of a newer fleet that this client lacks."""
        return await self._scope.run(Result, type, **fields)


def _info(skill: Skill | Registration) -> Skill:
    return skill.skill_info if isinstance(skill, Registration) else skill


def _name(skill: str | Skill | Registration) -> str:
    return skill if isinstance(skill, str) else _info(skill).name
