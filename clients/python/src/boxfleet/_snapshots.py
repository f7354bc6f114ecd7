"""Snapshots: a tenant's named ones, and the steps behind a session's fork and undo."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any

from ._call import local_rejection
from ._connection import Scope, Scoped
from ._modes import M, operation
from .errors import JobError
from .results import Checkpoint, Difference, Result, Snapshot

EMPTY = "snap:empty"

SnapshotRef = str | Snapshot | Result
"""An id, a name, an item of a list of snapshots, or the result of a job that was saved."""


def id_or_name(snapshot: SnapshotRef) -> str:
    if isinstance(snapshot, Snapshot):
        return snapshot.id
    if isinstance(snapshot, str):
        return snapshot
    if not isinstance(snapshot, Result):
        kind = type(snapshot).__name__
        raise TypeError(f"a snapshot is an id, a name, a Snapshot or a job's result, not a {kind}")
    if not snapshot.snapshot:
        cause = "was not saved" if "saved" in snapshot.raw else "used no sandbox"
        raise local_rejection("not_found", f"the job {snapshot.id} has no snapshot: it {cause}")
    return snapshot.snapshot


async def each_snapshot(scope: Scope[Any], limit: int | None) -> AsyncGenerator[Snapshot, None]:
    """A session's history, or without a session the named snapshots, `limit` to a page."""
    async with contextlib.aclosing(scope.pages("snapshot", op="list", limit=limit)) as pages:
        async for page in pages:
            for raw in page["snapshots"]:
                yield Snapshot.from_json(raw)


async def list_snapshots(scope: Scope[Any], limit: int | None = None) -> list[Snapshot]:
    found = []
    async with contextlib.aclosing(each_snapshot(scope, limit)) as snapshots:
        async for snapshot in snapshots:
            found.append(snapshot)
            if len(found) == limit:
                break
    return found


async def save_present(scope: Scope[Any]) -> str:
    """The id of a snapshot with all that the session's earlier jobs wrote, durable or not."""
    result = await scope.run(Checkpoint, "session", op="checkpoint")
    if not result.snapshot:
        message = " ".join(["the session's files were not saved.", *result.warnings])
        error = {"code": "store_failed", "message": message, "retryable": True}
        failed = {**result.raw, "status": "failed", "ok": False, "error": error}
        raise JobError.of(Result.from_json(failed))
    return result.snapshot


async def find_previous(scope: Scope[Any]) -> str:
    """The snapshot from before the last job that changed files.

    What background processes have written since is passed over, and so are entries with the same
    files, which a restore or a takeover can add.
    """
    present, is_past, after, oldest = await save_present(scope), False, None, None
    async with contextlib.aclosing(each_snapshot(scope, limit=16)) as history:
        async for oldest in history:
            is_past = is_past or oldest.id == present
            if after and await _differ(scope, oldest.id, after):
                return oldest.id
            if is_past and not after and oldest.job:
                after = oldest.id
    if after and oldest and oldest.first and await _differ(scope, EMPTY, after):
        return EMPTY
    raise local_rejection("not_found", "nothing to undo: the history has no earlier state")


async def _differ(scope: Scope[Any], old: str, new: str) -> bool:
    fields = {"from": old, "to": new, "limit": 1}
    return bool((await scope.run(Result, "snapshot", op="diff", **fields)).raw["changes"])


class Snapshots(Scoped[M]):
    """A tenant's snapshots. No call starts a sandbox."""

    @operation
    async def all(self) -> list[Snapshot]:
        """The named snapshots, sorted by name."""
        return await list_snapshots(self._scope)

    @operation
    async def diff(self, old: SnapshotRef, new: SnapshotRef) -> list[Difference]:
        """The paths that were added, changed or removed on the way from `old` to `new`."""
        fields = {"from": id_or_name(old), "to": id_or_name(new)}
        pages = self._scope.pages("snapshot", op="diff", **fields)
        return [Difference.from_json(raw) async for page in pages for raw in page["changes"]]

    @operation
    async def delete(self, name: str) -> None:
        """Removes a name. Sessions that were forked from it are unaffected."""
        await self._scope.run(Result, "snapshot", op="delete", snapshot=name)
