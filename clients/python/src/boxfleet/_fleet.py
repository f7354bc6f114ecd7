"""The entry points: a client, and its view of a tenant."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, Self, Unpack

from ._connect import make_connection
from ._connection import Scope, Scoped, as_list
from ._modes import Asyncio, Blocking, M, operation, run_blocking
from ._session import Session
from ._skills import Catalog, RegisterOptions
from ._snapshots import Snapshots
from ._sources import LocalPath, Source, Uploader
from .results import Registration, Result, SessionInfo


class Tenant(Scoped[M]):
    """One tenant's sessions, skills and snapshots."""

    def __init__(self, scope: Scope[M]) -> None:
        super().__init__(scope)
        self.skills = Catalog(scope)
        self.snapshots = Snapshots(scope)

    def session(
        self,
        name: str,
        *,
        profile: str | None = None,
        visible: Iterable[str] | None = None,
        must_exist: bool = False,
    ) -> Session[M]:
        """The session of this name. Nothing is sent until it has a job.

        With `must_exist`, its calls raise `SessionNotFound` in place of starting a new session.
        """
        names = None if visible is None else as_list(visible, "visible")
        scope = self._scope.narrowed(session=name, profile=profile, visible=names)
        return Session(scope.narrowed(must_exist=True) if must_exist else scope)

    @operation
    async def sessions(
        self, *, labels: Mapping[str, str] | None = None, limit: int | None = None
    ) -> list[SessionInfo]:
        """The tenant's sessions that have all of these labels, sorted by name."""
        found: list[SessionInfo] = []
        fields = {"labels": dict(labels) if labels else None, "limit": limit}
        async with contextlib.aclosing(self._scope.pages("session", op="list", **fields)) as pages:
            async for page in pages:
                found += map(SessionInfo.from_json, page["sessions"])
                if limit and len(found) >= limit:
                    break
        return found[:limit]

    @operation
    async def register(
        self, source: Source | Mapping[str, str], **options: Unpack[RegisterOptions]
    ) -> Registration:
        """Adds a skill to the catalog: a local directory, an archive, or files' paths and texts."""
        if isinstance(source, Mapping):
            fields: Mapping[str, Any] = {"contents": dict(source)}
        else:
            fields = await Uploader(self._scope).add(source, allow_directory=True)
        return await self._scope.run(Registration, "register", source=fields, **options)

    @operation
    async def cancel(self, id: str) -> str:
        """Cancels the job with this id. Returns its state: queued, running, finished or unknown."""
        return str((await self._scope.run(Result, "cancel", target=id)).raw["target_state"])


class _Client(Tenant[M]):
    _MODE: M

    def __init__(
        self,
        brokers: str | None = None,
        *,
        url: str | None = None,
        api_key: str | None = None,
        ca_file: LocalPath | None = None,
        max_connections: int = 512,
        blobs: LocalPath | None = None,
        tenant: str | None = None,
        kafka: Mapping[str, Any] | None = None,
        jobs_topic: str | None = None,
        control_topic: str | None = None,
        results_topic: str | None = None,
        reply_to: str | None = None,
        kafka_timeout_sec: float = 30,
        patience_sec: float = 900,
    ) -> None:
        for_kafka = {
            "brokers": brokers,
            "blobs": blobs,
            "kafka": kafka,
            "jobs_topic": jobs_topic,
            "control_topic": control_topic,
            "results_topic": results_topic,
            "reply_to": reply_to,
        }
        for_gateway = {
            "url": url,
            "api_key": api_key,
            "ca_file": ca_file,
            "max_connections": max_connections,
        }
        connection = make_connection(for_kafka, for_gateway, kafka_timeout_sec, patience_sec)
        super().__init__(Scope(self._MODE, connection, {"tenant": tenant}))

    def tenant(self, name: str) -> Tenant[M]:
        """Another tenant, over the same connection. A gateway takes only its key's."""
        if not name:
            raise ValueError("a tenant needs a name")
        return Tenant(self._scope.narrowed(tenant=name))

    @operation
    async def close(self) -> None:
        """Cancels the jobs in flight, whose calls raise `Closed`. Sessions are unaffected."""
        await self._scope.connection.close(self._mode)

    async def _connect(self) -> None:
        transport = self._scope.connection.transport()
        try:
            await self._mode.wait(transport.ready)
        except BaseException:
            transport.stop()
            raise


class Fleet(_Client[Blocking]):
    """A client whose calls block. Threads can share it, and it survives a fork.

    It connects when `with` enters it, or else at its first call.
    """

    _MODE = Blocking()

    def __enter__(self) -> Self:
        run_blocking(self._connect())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncFleet(_Client[Asyncio]):
    """As `Fleet`, but whatever talks to the fleet or the disk is awaited."""

    _MODE = Asyncio()

    async def __aenter__(self) -> Self:
        await self._connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
