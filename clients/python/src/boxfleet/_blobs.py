"""The blob store, for files that are too large for Kafka."""

import contextlib
import hashlib
import http.client
import os
import re
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Protocol

from .errors import BlobError, ConfigError

BLOCK_BYTES = 1 << 20
URL_TIMEOUT_SEC = 30


class Store(Protocol):
    """A failure raises OSError, and a gateway's refusal the BoxfleetError for its cause."""

    def put(self, tenant: str, source: IO[bytes]) -> str:
        """Returns the SHA-256 in hex."""

    def read(self, key: str) -> Iterator[bytes]: ...


def key_of(tenant: str, digest: str) -> str:
    key = f"{tenant}/blobs/{digest}"
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*/blobs/[0-9a-f]{64}", key):
        raise BlobError(f"{key!r} is not a valid blob key")
    return key


def read_blocks(source: IO[bytes]) -> Iterator[bytes]:
    while block := source.read(BLOCK_BYTES):
        yield block


def copy_hashing(source: Iterator[bytes], target: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for block in source:
        digest.update(block)
        target.write(block)
    return digest.hexdigest()


@contextlib.contextmanager
def temp_file(directory: Path, prefix: str) -> Iterator[tuple[IO[bytes], Path]]:
    """A new file, with the usual permissions. It is removed unless it has been renamed."""
    path = directory / f"{prefix}{os.urandom(8).hex()}"
    try:
        with path.open("xb") as file:
            yield file, path
    finally:
        path.unlink(missing_ok=True)


class DirectoryStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, tenant: str, source: IO[bytes]) -> str:
        # Do not create the root: if no worker has created it, it is not the fleet's store.
        (self._root / ".tmp").mkdir(exist_ok=True)
        with temp_file(self._root / ".tmp", "spool-") as (file, temp_path):
            digest = copy_hashing(read_blocks(source), file)
            file.flush()
            os.fsync(file.fileno())
            file.close()
            target = self._root / key_of(tenant, digest)
            target.parent.mkdir(parents=True, exist_ok=True)
            temp_path.replace(target)
        return digest

    def read(self, key: str) -> Iterator[bytes]:
        with (self._root / key).open("rb") as file:
            yield from read_blocks(file)


def store_location(given: str | None) -> str | None:
    if not given or given.startswith("s3://"):
        return given
    if "://" in given:
        raise ConfigError(f"blobs must be a directory or an s3:// URL, not {given}")
    return os.path.abspath(given)


def open_store(location: str | None, env: Mapping[str, str]) -> Store:
    """The store itself, for a client that has no gateway."""
    if not location:
        raise ConfigError(
            "a file of this size goes through the blob store: "
            "set BOXFLEET_BLOBS, or pass blobs to Fleet()"
        )
    if not location.startswith("s3://"):
        return DirectoryStore(Path(location))
    try:
        from ._s3 import S3
    except ImportError:
        raise ConfigError("S3 needs boto3: pip install 'boxfleet[s3]'") from None
    return S3(location, env)


class Blobs:
    """It opens its store at first use."""

    def __init__(self, location: str | None, make_store: Callable[[], Store]) -> None:
        self._location, self._make_store = location, make_store
        self._store: Store | None = None

    def disconnect(self) -> None:
        self._store = None

    def is_available(self) -> bool:
        """Whether the client has a store, and the package that it takes. It may block."""
        try:
            self._open()
        except (ConfigError, OSError):
            return False
        return True

    def _open(self) -> Store:
        self._store = store = self._store or self._make_store()
        return store

    def put(self, tenant: str, source: IO[bytes]) -> str:
        """Returns the blob's id."""
        try:
            return f"sha256:{self._open().put(tenant, source)}"
        except OSError as error:
            raise BlobError(f"writing to the blob store {self._location}: {error}") from error

    def get(self, tenant: str, blob: str, target: IO[bytes], url: str | None = None) -> None:
        """Copies a blob and verifies its digest. Without a store it uses the presigned `url`."""
        digest = blob.removeprefix("sha256:")
        if url and not self._location and url.startswith(("http://", "https://")):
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
        yield from read_blocks(response)
