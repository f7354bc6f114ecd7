"""The files of a session's sandbox."""

import base64
import contextlib
import io
import re
from collections.abc import Mapping
from typing import Any, Literal, TypedDict, Unpack

from ._call import local_rejection
from ._connection import R, Scope, Scoped, rejection
from ._log import log
from ._modes import M, operation
from ._ordering import Access
from ._records import Json
from ._sources import INLINE_BYTES, Piece, fits_inline, send_in_pieces, upload_if_large
from ._watch import Watch
from .errors import BlobError, DiskFull, NotFound, QuotaExceeded, StoreFailed, TooLarge
from .results import Change, Entry, Events, Listing, Matches, Page, Paths, Result

# After these a transfer through the blob store has changed nothing, and one in pieces may work.
# A write's `DiskFull` is the sandbox's: pieces would not fit either, and would replace the file.
READ_BLOB_ERRORS = (BlobError, DiskFull, QuotaExceeded, StoreFailed, TooLarge)
WRITE_BLOB_ERRORS = (BlobError, NotFound, QuotaExceeded, StoreFailed, TooLarge)


class FileOptions(TypedDict, total=False):
    user: str | int | None
    timeout_sec: float | None
    parallel: bool
    relative_to: Literal["workspace", "home"] | None
    privileged: bool


async def read_whole(
    scope: Scope[Any], type: str, max_bytes: int | None = None, **fields: Any
) -> bytes:
    """Reads a file of a skill or a sandbox, page by page unless the blob store can carry it."""
    page_fields = {"op": "read", "encoding": "base64", "max_bytes": INLINE_BYTES, **fields}
    content = io.BytesIO()
    offset: int | None = 0
    while offset is not None:
        page = (await scope.run(Result, type, byte_offset=offset, **page_fields)).raw
        if "entries" in page:
            raise rejection(page, "invalid_path", f"{page['path']} is a directory, not a file")
        content.write(base64.b64decode(page["content"]))
        _check_size(page, max(page.get("size", 0), content.tell()), max_bytes)
        is_first, offset = offset == 0, page.get("next_byte_offset")
        if type == "file" and is_first and offset is not None:
            whole = await _read_as_blob(scope, max_bytes, fields)
            if whole is not None:
                return whole
    return content.getvalue()


async def _read_as_blob(scope: Scope[Any], max_bytes: int | None, fields: Json) -> bytes | None:
    """None if the blob store cannot carry the file, which must not lock it in."""
    blobs, content = scope.connection.blobs, io.BytesIO()
    if not await scope.mode.offload(blobs.is_available):
        return None
    try:
        limit = None if max_bytes is None else max_bytes + 1
        result = await scope.run(Result, "file", op="read", as_blob=True, max_bytes=limit, **fields)
        await scope.mode.offload(lambda: blobs.get(result.tenant, result.raw["blob"], content))
    except READ_BLOB_ERRORS as error:
        log.warning("reading %s in pieces: %s", fields["path"], error)
        return None
    _check_size(result.raw, content.tell(), max_bytes)
    return content.getvalue()


def _check_size(result: Json, size: int, max_bytes: int | None) -> None:
    if max_bytes is not None and size > max_bytes:
        raise rejection(result, "too_large", f"{result['path']} has over {max_bytes} bytes")


def _looks_decimal(mode: int) -> bool:
    """Whether its decimal digits spell a mode, while its bits are one that nobody would want."""
    if not re.fullmatch("[0-7]{3,4}", str(mode)):
        return False
    return mode in (400, 440, 444) or 0o777 < mode <= 777 or (mode > 777 and not mode & 0o400)


def _octal(permissions: int | str | None) -> str | None:
    if permissions is None:
        return None
    if isinstance(permissions, str) and re.fullmatch("0*[0-7]{1,4}", permissions):
        return permissions
    if isinstance(permissions, int) and not isinstance(permissions, bool):
        if _looks_decimal(permissions):
            cure = f'write 0o{permissions} or "{permissions}"'
            message = f"permissions={permissions} is decimal, and {permissions:o} in octal: {cure}"
            raise local_rejection("invalid_job", message)
        if 0 <= permissions <= 0o7777:
            return f"{permissions:03o}"
    message = f'permissions must be a mode such as 0o644 or "644", not {permissions!r}'
    raise local_rejection("invalid_job", message)


class Files(Scoped[M]):
    """A call can do what a command of its `user` can. Relative paths start at /workspace.

    With `parallel`, a call neither waits for the session's queue nor holds it up.
    """

    async def _run(self, kind: type[R], op: str, path: str | None, **fields: Any) -> R:
        return await self._scope.run(kind, "file", op=op, path=path, **fields)

    async def _change(self, op: str, path: str, **fields: Any) -> Change:
        with contextlib.ExitStack() as held:
            await self._scope.lock_file(held, path, Access.CHANGE)
            return await self._run(Change, op, path, **fields)

    @operation
    async def read(
        self,
        path: str,
        *,
        offset: int | None = None,
        limit: int | None = None,
        byte_offset: int | None = None,
        details: bool = False,
        **options: Unpack[FileOptions],
    ) -> Page:
        """A page of a text file, from the line `offset`, or of a directory's entries."""
        fields = {"offset": offset, "limit": limit, "byte_offset": byte_offset}
        return await self._run(Page, "read", path, details=details or None, **fields, **options)

    @operation
    async def read_bytes(
        self, path: str, *, max_bytes: int | None = None, **options: Unpack[FileOptions]
    ) -> bytes:
        """A whole file. One of over `max_bytes` raises `TooLarge`."""
        return await read_whole(self._scope, "file", max_bytes, path=path, **options)

    @operation
    async def write(
        self,
        path: str,
        content: str | bytes,
        *,
        append: bool = False,
        permissions: int | str | None = None,
        xattrs: Mapping[str, str] | None = None,
        **options: Unpack[FileOptions],
    ) -> Change:
        """Replaces a file atomically, but for over 512 KiB that the blob store cannot carry.

        Text is appended in the file's own encoding, and bytes as they are. Where a write takes
        several jobs, this client's other changes to the path do not come between them.
        """
        octal = _octal(permissions)
        as_text = append and isinstance(content, str)
        data = content.encode() if isinstance(content, str) else content

        async def send(is_first: bool, **fields: Any) -> Change:
            mode = "overwrite" if is_first and not append else "append"
            if is_first and xattrs is not None:
                fields["xattrs"] = dict(xattrs)
            return await self._run(Change, "write", path, mode=mode, **fields, **options)

        async def send_piece(piece: Piece) -> Change:
            fields = (
                {"content": piece.text}
                if as_text
                else {"content": piece.base64, "encoding": "base64"}
            )
            # Only the last, as they may forbid the appends that follow.
            last = octal if piece.is_last else None
            return await send(piece.is_first, permissions=last, **fields)

        # An upload holds later changes back too, or they would overtake it.
        is_one_job = fits_inline(content if as_text else data)
        access = Access.CHANGE if is_one_job else Access.CHANGE_IN_PIECES
        with contextlib.ExitStack() as held:
            await self._scope.lock_file(held, path, access)
            try:
                if not as_text and (blob := await upload_if_large(self._scope, data)):
                    return await send(True, blob=blob, permissions=octal)
            except WRITE_BLOB_ERRORS as error:
                log.warning("writing %s in pieces: %s", path, error)
            return await send_in_pieces(data, send_piece, as_text=as_text)

    @operation
    async def edit(
        self, path: str, old: str, new: str, *, all: bool = False, **options: Unpack[FileOptions]
    ) -> Change:
        """Replaces the one occurrence of `old`, or `all` of them."""
        return await self._change("edit", path, old=old, new=new, all=all, **options)

    @operation
    async def glob(
        self,
        pattern: str,
        *,
        path: str | None = None,
        offset: int | None = None,
        **options: Unpack[FileOptions],
    ) -> Paths:
        """A page of the paths that match: the user's own files first, and of those the newest."""
        return await self._run(Paths, "glob", path, pattern=pattern, offset=offset, **options)

    @operation
    async def grep(
        self,
        pattern: str,
        *,
        path: str | None = None,
        include: str | None = None,
        offset: int | None = None,
        **options: Unpack[FileOptions],
    ) -> Matches:
        """A page of the lines that match a Perl-compatible regular expression."""
        fields = {"pattern": pattern, "include": include, "offset": offset}
        return await self._run(Matches, "grep", path, **fields, **options)

    @operation
    async def stat(
        self, path: str, *, follow: bool = False, **options: Unpack[FileOptions]
    ) -> Entry:
        """Describes a path: a link itself, unless `follow`."""
        result = await self._run(Result, "stat", path, follow=follow, **options)
        return Entry.from_json(result.raw["entry"])

    @operation
    async def list(
        self,
        path: str | None = None,
        *,
        depth: int | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        **options: Unpack[FileOptions],
    ) -> Listing:
        """A page of a directory's entries, and with `depth` of those below it."""
        fields = {"depth": depth, "limit": limit, "cursor": cursor}
        return await self._run(Listing, "list", path, **fields, **options)

    @operation
    async def mkdir(
        self, path: str, *, permissions: int | str | None = None, **options: Unpack[FileOptions]
    ) -> Change:
        """Makes a directory and its parents. `created` is false if it was there."""
        return await self._run(Change, "mkdir", path, permissions=_octal(permissions), **options)

    @operation
    async def move(
        self, path: str, to: str, *, replace: bool = False, **options: Unpack[FileOptions]
    ) -> Change:
        """Gives a file or a directory the path `to`, which must be free unless `replace`."""
        return await self._change("move", path, to=to, replace=replace, **options)

    @operation
    async def remove(
        self, path: str, *, recursive: bool = False, **options: Unpack[FileOptions]
    ) -> Change:
        """Removes a file, a link or an empty directory, and with `recursive` any directory."""
        return await self._change("remove", path, recursive=recursive, **options)

    @operation
    async def watch(
        self,
        path: str,
        *,
        recursive: bool = False,
        details: bool = False,
        consume: bool = False,
        **options: Unpack[FileOptions],
    ) -> Watch[M]:
        """Begins to record the changes below a path."""
        started = await self._run(Events, "watch", path, recursive=recursive, **options)
        fields: dict[str, Any] = {
            name: options.get(name) for name in ("user", "relative_to", "privileged")
        }
        fields |= {"path": path, "recursive": recursive}
        fields |= {"details": details or None, "consume": consume or None}
        return Watch(self._scope, fields, started.cursor)
