"""Bytes on their way to the fleet: in the job while it has room, else through the blob store."""

import base64
import contextlib
import io
import os
import tarfile
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

from ._connection import Scope
from ._records import Json
from .errors import BoxfleetError, JobError

T = TypeVar("T")

# As base64 this stays well below Kafka's usual limit of 1 MB a record.
INLINE_BYTES = 512 << 10
LEFT_OUT = {".git", ".venv", "__pycache__"}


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
    """A file for an inbox. A local file has its own name unless it is given one."""

    source: Source
    name: str | None = None
    mime: str | None = None


@dataclass(frozen=True)
class Piece:
    """As much of a write as fits a job."""

    base64: str
    is_first: bool
    is_last: bool


def encode(data: bytes | memoryview) -> str:
    return base64.b64encode(data).decode()


async def send_in_pieces(data: str | bytes, send: Callable[[Piece], Awaitable[T]]) -> T:
    """Sends at least one piece, and returns the last one's result. An error says how far it got."""
    whole = memoryview(data.encode() if isinstance(data, str) else data).cast("B")
    for at in range(0, len(whole) or 1, INLINE_BYTES):
        end = at + INLINE_BYTES
        try:
            result = await send(Piece(encode(whole[at:end]), at == 0, end >= len(whole)))
        except BoxfleetError as error:
            if at:
                _note_progress(error, at, len(whole))
            raise
    return result


def _note_progress(error: BoxfleetError, delivered: int, total: int) -> None:
    error.delivered = delivered
    message = f"{error} (the first {delivered} of {total} bytes were delivered)"
    if isinstance(error, JobError):
        error.message = message
    else:
        error.args = (message,)


class Shipment:
    """The sources of one job."""

    def __init__(self, scope: Scope[Any]) -> None:
        self._scope = scope
        self._room = INLINE_BYTES

    async def add_attachment(self, given: Attachment | LocalPath | Url) -> Json:
        attachment = given if isinstance(given, Attachment) else Attachment(given)
        source, name = attachment.source, attachment.name
        if name is None and isinstance(source, str | os.PathLike):
            name = os.fsencode(Path(source).name).decode(errors="replace")
        return {"name": name, "mime": attachment.mime, **await self.add(source)}

    async def add(self, source: Source, *, may_be_folder: bool = False) -> Json:
        """Returns the source as a job has it."""
        if isinstance(source, Url):
            return {"url": source.url}
        if isinstance(source, Blob):
            return {"blob": source.id}
        offload = self._scope.mode.offload
        file: IO[bytes] = await offload(lambda: _open(source, may_be_folder))
        with file:
            head = await offload(lambda: file.read(self._room + 1))
            if len(head) <= self._room:
                self._room -= len(head)
                return {"base64": encode(head)}
            tenant = await self._scope.tenant()
            file.seek(0)
            return {"blob": await offload(lambda: self._scope.connection.blobs.put(tenant, file))}


def _open(source: LocalPath | bytes, may_be_folder: bool) -> IO[bytes]:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    path = Path(source)
    return _pack(path.resolve()) if may_be_folder and path.is_dir() else path.open("rb")


def _pack(folder: Path) -> IO[bytes]:
    """The folder's name goes along, as a skill may take its own from it."""

    def choose(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if entry.name.rpartition("/")[2] in LEFT_OUT else entry

    with contextlib.ExitStack() as on_failure:
        archive = on_failure.enter_context(tempfile.TemporaryFile())
        with tarfile.open(
            fileobj=archive, mode="w:gz", compresslevel=1, format=tarfile.GNU_FORMAT
        ) as tar:
            tar.add(folder, folder.name, filter=choose)
        archive.seek(0)
        on_failure.pop_all()
        return archive
