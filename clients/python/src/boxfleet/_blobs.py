"""The blob store, where files go that are too large for Kafka."""

import contextlib
import hashlib
import http.client
import os
import re
import urllib.request
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Protocol

from .errors import BlobError, ConfigError

PIECE_BYTES = 1 << 20
URL_TIMEOUT_SEC = 30


class Store(Protocol):
    """Its failures are OSError."""

    def put(self, tenant: str, source: IO[bytes]) -> str:
        """Returns the SHA-256 in hex."""

    def read(self, key: str) -> Iterator[bytes]: ...


def key_of(tenant: str, digest: str) -> str:
    key = f"{tenant}/blobs/{digest}"
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*/blobs/[0-9a-f]{64}", key):
        raise BlobError(f"{key!r} is no blob's key")
    return key


def pieces(source: IO[bytes]) -> Iterator[bytes]:
    while piece := source.read(PIECE_BYTES):
        yield piece


def copy_hashing(source: Iterator[bytes], target: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in source:
        digest.update(piece)
        target.write(piece)
    return digest.hexdigest()


@contextlib.contextmanager
def spooling(folder: Path, prefix: str) -> Iterator[tuple[IO[bytes], Path]]:
    """A new file, with the usual permissions. It is removed unless it has been renamed."""
    path = folder / f"{prefix}{os.urandom(8).hex()}"
    try:
        with path.open("xb") as file:
            yield file, path
    finally:
        path.unlink(missing_ok=True)


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, tenant: str, source: IO[bytes]) -> str:
        # The root is not made: a folder that no worker has made is not the fleet's.
        (self._root / ".tmp").mkdir(exist_ok=True)
        with spooling(self._root / ".tmp", "spool-") as (file, spool):
            digest = copy_hashing(pieces(source), file)
            file.flush()
            os.fsync(file.fileno())
            file.close()
            target = self._root / key_of(tenant, digest)
            target.parent.mkdir(parents=True, exist_ok=True)
            spool.replace(target)
        return digest

    def read(self, key: str) -> Iterator[bytes]:
        with (self._root / key).open("rb") as file:
            yield from pieces(file)


class Blobs:
    def __init__(self, place: str | None, env: Mapping[str, str]) -> None:
        if place and not place.startswith("s3://"):
            if "://" in place:
                raise ConfigError(f"blobs must be a folder or an s3:// URL, not {place}")
            place = os.path.abspath(place)
        self._place, self._env = place, env
        self._store: Store | None = None

    def disconnect(self) -> None:
        self._store = None

    def _open(self) -> Store:
        if not self._place:
            raise ConfigError(
                "a file of this size goes through the blob store: "
                "set BOXFLEET_BLOBS, or pass blobs to Fleet()"
            )
        if not self._place.startswith("s3://"):
            return Folder(Path(self._place))
        if not self._store:
            try:
                from ._s3 import S3
            except ImportError:
                raise ConfigError("S3 needs boto3: pip install 'boxfleet[s3]'") from None
            self._store = S3(self._place, self._env)
        return self._store

    def put(self, tenant: str, source: IO[bytes]) -> str:
        """Returns the blob's id."""
        try:
            return f"sha256:{self._open().put(tenant, source)}"
        except OSError as error:
            raise BlobError(f"writing to the blob store {self._place}: {error}") from error

    def get(self, tenant: str, blob: str, target: IO[bytes], url: str | None = None) -> None:
        """Copies a blob and checks it. A presigned `url` serves if the store is not known."""
        digest = blob.removeprefix("sha256:")
        if url and not self._place and url.startswith(("http://", "https://")):
            source = _download(url)
        else:
            source = self._open().read(key_of(tenant, digest))
        try:
            found = copy_hashing(source, target)
        except (OSError, http.client.HTTPException) as error:
            raise BlobError(f"copying the blob {blob}: {error}") from error
        if found != digest:
            raise BlobError(f"the blob {blob} is damaged")


def _download(url: str) -> Iterator[bytes]:
    with urllib.request.urlopen(url, timeout=URL_TIMEOUT_SEC) as response:
        yield from pieces(response)
