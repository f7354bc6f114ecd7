"""Sends data to the fleet: inline while the job has room, otherwise through the blob store."""

import base64
import contextlib
import io
import json
import os
import tarfile
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

from ._call import local_rejection
from ._connection import Scope
from ._log import log
from ._records import Json
from .errors import BoxfleetError, JobError

T = TypeVar("T")

# As base64 this stays well below Kafka's usual limit of 1 MB a record.
INLINE_BYTES = 512 << 10
EXCLUDED_NAMES = {".git", ".venv", "__pycache__"}


@dataclass(frozen=True)
class Url:
    """Bytes that a worker downloads, from a host that the fleet allows."""

    url: str


@dataclass(frozen=True)
class Blob:
    """Bytes that are in the tenant's blob store, as `sha256:HEX`."""

    id: str


LocalPath = str | os.PathLike[str]
Source = LocalPath | bytes | Url | Blob


@dataclass(frozen=True)
class Attachment:
    """A file for an inbox, or a directory of them. A local file has its own name by default."""

    source: Source
    name: str | None = None
    mime: str | None = None


@dataclass(frozen=True)
class Piece:
    """The part of a write that fits in one job."""

    data: memoryview
    is_first: bool
    is_last: bool

    @property
    def base64(self) -> str:
        return encode(self.data)

    @property
    def text(self) -> str:
        return str(self.data, "utf-8")


def encode(data: bytes | memoryview) -> str:
    return base64.b64encode(data).decode()


def _text_piece_end(whole: memoryview, start: int) -> int:
    """Ends a piece between characters, and so that as JSON it is no longer than base64 would be."""
    size = INLINE_BYTES
    while True:
        text = str(whole[start : start + size], "utf-8", "ignore")
        if len(json.dumps(text, ensure_ascii=False).encode()) <= INLINE_BYTES * 4 // 3:
            return start + len(text.encode())
        size //= 2


async def send_in_pieces(
    data: str | bytes, send: Callable[[Piece], Awaitable[T]], *, as_text: bool = False
) -> T:
    """Sends at least one piece, and returns the last one's result. An error says how far it got."""
    whole = memoryview(data.encode() if isinstance(data, str) else data).cast("B")
    at = 0
    while True:
        end = _text_piece_end(whole, at) if as_text else at + INLINE_BYTES
        try:
            result = await send(Piece(whole[at:end], at == 0, end >= len(whole)))
        except BoxfleetError as error:
            if at:
                _add_progress(error, at, len(whole))
            raise
        if end >= len(whole):
            return result
        at = end


def _add_progress(error: BoxfleetError, delivered: int, total: int) -> None:
    error.delivered = delivered
    message = f"{error} (the first {delivered} of {total} bytes were delivered)"
    if isinstance(error, JobError):
        error.message = message
    else:
        error.args = (message,)


def fits_inline(data: str | bytes) -> bool:
    """Whether it is one piece."""
    if not isinstance(data, str):
        return memoryview(data).nbytes <= INLINE_BYTES
    if len(data) > INLINE_BYTES:
        return False
    whole = memoryview(data.encode(errors="replace"))
    return _text_piece_end(whole, 0) == len(whole)


async def upload_if_large(scope: Scope[Any], data: str | bytes) -> str | None:
    """Returns a blob's id, or None if the data fits in a job or the client has no blob store."""
    blobs = scope.connection.blobs
    if fits_inline(data) or not await scope.mode.offload(blobs.is_available):
        return None
    tenant = await scope.tenant()

    def upload() -> str:
        return blobs.put(tenant, io.BytesIO(data.encode() if isinstance(data, str) else data))

    try:
        blob: str = await scope.mode.offload(upload)
    except UnicodeEncodeError as error:
        raise local_rejection("invalid_job", f"the text is not valid Unicode: {error}") from None
    return blob


class Uploader:
    """Uploads the sources of one job, which share its budget for inline data."""

    def __init__(self, scope: Scope[Any]) -> None:
        self._scope = scope
        self._room = INLINE_BYTES

    async def add_attachments(self, given: Attachment | LocalPath | Url) -> list[Json]:
        """Returns the job's entry for a file, or one for each file below a directory."""
        attachment = given if isinstance(given, Attachment) else Attachment(given)
        files = await self._scope.mode.offload(lambda: _expand_directory(attachment))
        return [await self._add_file(file) for file in files]

    async def _add_file(self, attachment: Attachment) -> Json:
        source, name = attachment.source, attachment.name
        if name is None and isinstance(source, str | os.PathLike):
            name = os.fsencode(Path(source).name).decode(errors="replace")
        return {"name": name, "mime": attachment.mime, **await self.add(source)}

    async def add(self, source: Source, *, allow_directory: bool = False) -> Json:
        """Returns the job's fields for the source."""
        if isinstance(source, Url):
            return {"url": source.url}
        if isinstance(source, Blob):
            return {"blob": source.id}
        offload = self._scope.mode.offload
        file: IO[bytes] = await offload(lambda: _open(source, allow_directory))
        with file:
            head = await offload(lambda: file.read(self._room + 1))
            if len(head) <= self._room:
                self._room -= len(head)
                return {"base64": encode(head)}
            tenant = await self._scope.tenant()
            file.seek(0)
            return {"blob": await offload(lambda: self._scope.connection.blobs.put(tenant, file))}


def _expand_directory(attachment: Attachment) -> list[Attachment]:
    source = attachment.source
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(source):
        return [attachment]
    if attachment.name is not None:
        raise ValueError(f"{source} is a directory, whose files keep their own names: give no name")
    root = Path(source).resolve()
    return [Attachment(path, mime=attachment.mime) for path in _files_below(root, root)]


def _files_below(directory: Path, root: Path) -> Iterator[Path]:
    """In the order of their paths. A link counts only if it leads to a file below `root`."""
    for path in sorted(directory.iterdir()):
        if path.name in EXCLUDED_NAMES or path.name == ".DS_Store":
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _files_below(path, root)
        elif path.is_file() and path.resolve().is_relative_to(root):
            yield path
        else:
            log.warning("%s is not attached: it is not a regular file inside %s", path, root)


def _open(source: LocalPath | bytes, allow_directory: bool) -> IO[bytes]:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    path = Path(source)
    return _pack(path.resolve()) if allow_directory and path.is_dir() else path.open("rb")


def _pack(directory: Path) -> IO[bytes]:
    """The archive keeps the directory's name, which may become the skill's name."""

    def exclude(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if entry.name.rpartition("/")[2] in EXCLUDED_NAMES else entry

    with contextlib.ExitStack() as on_failure:
        archive = on_failure.enter_context(tempfile.TemporaryFile())
        with tarfile.open(
            fileobj=archive, mode="w:gz", compresslevel=1, format=tarfile.GNU_FORMAT
        ) as tar:
            tar.add(directory, directory.name, filter=exclude)
        archive.seek(0)
        on_failure.pop_all()
        return archive
