"""A tenant's catalog of skills."""

from collections.abc import Sequence
from typing import Any, TypedDict

from ._connection import Scoped
from ._files import read_whole
from ._modes import M, operation
from ._records import Json
from .results import Result, Skill, SkillDetails, SkillFile


class RegisterOptions(TypedDict, total=False):
    name: str | None
    description: str | None
    subdir: str | None
    aliases: Sequence[str] | None
    replace: bool
    if_digest: str | None
    by_model: bool
    dry_run: bool


class Catalog(Scoped[M]):
    """Seen from a session, it has only the `visible` skills, and says which are active."""

    async def _pages(self, op: str, **fields: Any) -> Sequence[Json]:
        return [page async for page in self._scope.pages("skill", op=op, **fields)]

    @operation
    async def all(self) -> list[Skill]:
        """The skills, sorted by name."""
        return [
            Skill.from_json(raw) for page in await self._pages("list") for raw in page["skills"]
        ]

    @operation
    async def prompt(self) -> str:
        """The catalog for a system prompt; empty if there are no skills."""
        return "".join(page["prompt"] for page in await self._pages("list"))

    @operation
    async def get(self, name: str) -> SkillDetails:
        """A skill and its instructions."""
        return await self._scope.run(SkillDetails, "skill", op="get", skill=name)

    @operation
    async def files(self, name: str) -> list[SkillFile]:
        """The files and links of a skill."""
        pages = await self._pages("files", skill=name)
        return [SkillFile.from_json(raw) for page in pages for raw in page["files"]]

    @operation
    async def read(self, name: str, path: str) -> bytes:
        """One whole file of a skill."""
        return await read_whole(self._scope, "skill", skill=name, path=path)

    @operation
    async def delete(self, name: str, *, if_digest: str | None = None) -> None:
        """Removes a skill. Sessions lose it before their next job."""
        await self._scope.run(Result, "skill", op="delete", skill=name, if_digest=if_digest)
