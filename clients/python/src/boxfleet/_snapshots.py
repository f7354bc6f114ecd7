"""Snapshots: a tenant's named ones, and the steps behind a session's fork and undo."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any

from ._call import local_rejection
from ._connection import Scope, Scoped
from ._modes import M, operation
from .errors import JobError
from .results import Checkpoint, Difference, Result, Snapshot

SnapshotRef = str | Snapshot | Result
"""An id, a name, an item of a list of snapshots, or the result of a job that was saved."""


def id_or_name(snapshot: SnapshotRef) -> str:
    if isinstance(snapshot, Snapshot):
        return snapshot.id
    if not isinstance(snapshot, Result):
        return snapshot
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
    """The newest snapshot of the history whose files differ from the present ones.

    That need not be the second: a restore or a takeover can add one with the same files.
    """
    present, is_older = await save_present(scope), False
    async with contextlib.aclosing(each_snapshot(scope, limit=16)) as history:
        async for snapshot in history:
            if is_older and await _differ(scope, snapshot.id, present):
                return snapshot.id
            is_older = is_older or snapshot.id == present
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
