"""The files of a session's workspace."""

import base64
import contextlib
from typing import Any

from ._connection import Scope, Scoped, rejection
from ._modes import M, operation
from ._ordering import Access
from ._sources import INLINE_BYTES, Piece, send_in_pieces
from .results import Change, Matches, Page, Paths, Result


async def read_whole(scope: Scope[Any], type: str, **fields: Any) -> bytes:
    """Reads every page of a file of a skill or a workspace."""
    fields |= {"op": "read", "encoding": "base64", "max_bytes": INLINE_BYTES}
    pieces = []
    offset: int | None = 0
    while offset is not None:
        page = (await scope.run(Result, type, byte_offset=offset, **fields)).raw
        if "entries" in page:
            raise rejection(page, "invalid_path", f"{page['path']} is a directory, not a file")
        pieces.append(base64.b64decode(page["content"]))
        offset = page.get("next_byte_offset")
    return b"".join(pieces)


class Files(Scoped[M]):
    """Paths are below /workspace, and relative ones start there.

    With `parallel`, a call neither waits for the session's queue nor holds it up.
    """

    @operation
    async def read(
        self,
        path: str,
        *,
        offset: int | None = None,
        limit: int | None = None,
        byte_offset: int | None = None,
        parallel: bool = False,
    ) -> Page:
        """A page of a text file, from the line `offset`, or of a directory's entries."""
        fields = {"offset": offset, "limit": limit, "byte_offset": byte_offset}
        return await self._scope.run(
            Page, "file", op="read", path=path, parallel=parallel, **fields
        )

    @operation
    async def read_bytes(self, path: str, *, parallel: bool = False) -> bytes:
        """A whole file."""
        return await read_whole(self._scope, "file", path=path, parallel=parallel)

    @operation
    async def write(
        self, path: str, content: str | bytes, *, append: bool = False, parallel: bool = False
    ) -> Change:
        """Up to 512 KiB, replacing a file is atomic. More is appended in pieces.

        Text is appended in the file's own encoding, and bytes as they are. This client's other
        changes to the path do not come between the pieces.
        """
        as_text = append and isinstance(content, str)
        held = contextlib.ExitStack()

        async def send(piece: Piece) -> Change:
            if piece.is_first:
                access = Access.CHANGE if piece.is_last else Access.CHANGE_IN_PIECES
                await self._scope.lock_file(held, path, access)
            mode = "overwrite" if piece.is_first and not append else "append"
            fields = (
                {"content": piece.text}
                if as_text
                else {"content": piece.base64, "encoding": "base64"}
            )
            return await self._scope.run(
                Change, "file", op="write", path=path, mode=mode, parallel=parallel, **fields
            )

        with held:
            return await send_in_pieces(content, send, as_text=as_text)

    @operation
    async def edit(
        self, path: str, old: str, new: str, *, all: bool = False, parallel: bool = False
    ) -> Change:
        """Replaces the one occurrence of `old`, or `all` of them."""
        with contextlib.ExitStack() as held:
            await self._scope.lock_file(held, path, Access.CHANGE)
            return await self._scope.run(
                Change, "file", op="edit", path=path, old=old, new=new, all=all, parallel=parallel
            )

    @operation
    async def glob(
        self,
        pattern: str,
        *,
        path: str | None = None,
        offset: int | None = None,
        parallel: bool = False,
    ) -> Paths:
        """A page of the paths that match: the user's own files first, and of those the newest."""
        return await self._scope.run(
            Paths, "file", op="glob", pattern=pattern, path=path, offset=offset, parallel=parallel
        )

    @operation
    async def grep(
        self,
        pattern: str,
        *,
        path: str | None = None,
        include: str | None = None,
        offset: int | None = None,
        parallel: bool = False,
    ) -> Matches:
        """A page of the lines that match a Perl-compatible regular expression."""
        fields = {"path": path, "include": include, "offset": offset, "parallel": parallel}
        return await self._scope.run(Matches, "file", op="grep", pattern=pattern, **fields)
