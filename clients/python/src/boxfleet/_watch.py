"""Changes to the files below a path."""

from typing import Any

from ._connection import Scope, Scoped
from ._modes import M, operation
from ._records import Json
from .results import Events


class Watch(Scoped[M]):
    """A watch, and one reader's cursor in its events. Its calls bypass the session's queue."""

    def __init__(self, scope: Scope[M], fields: Json, cursor: str) -> None:
        super().__init__(scope)
        self._fields, self.cursor = fields, cursor

    async def _run(self, **fields: Any) -> Events:
        fields |= {**self._fields, "cursor": self.cursor, "parallel": True}
        return await self._scope.run(Events, "file", op="watch", **fields)

    @operation
    async def read(self, *, wait_sec: float = 0) -> Events:
        """The events since the last read. If there are none, it waits up to `wait_sec` for some."""
        events = await self._run(wait_sec=wait_sec)
        self.cursor = events.cursor
        return events

    @operation
    async def close(self) -> None:
        await self._run(close=True)
