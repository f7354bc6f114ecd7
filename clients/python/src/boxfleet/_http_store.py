"""The blob store behind a gateway. A blob's tenant is the key's."""

import hashlib
import json
import time
from collections.abc import Iterator
from typing import IO

from ._blobs import read_blocks
from ._http import Backoff, Pool, TransientError
from ._settings import GatewaySettings
from .errors import BlobError, NotFound


class GatewayStore:
    def __init__(self, settings: GatewaySettings) -> None:
        self._settings, self._pool = settings, Pool(settings)

    def put(self, tenant: str, source: IO[bytes]) -> str:
        """After a failure it starts again, which is harmless: a blob is named by its content."""
        start, backoff, give_up_at = source.tell(), Backoff(), None
        while True:
            try:
                return self._upload(source)
            except TransientError as error:
                give_up_at = give_up_at or time.monotonic() + self._settings.timeout_sec
                if not backoff.wait(error, give_up_at):
                    raise OSError(str(error)) from None
            source.seek(start)

    def _upload(self, source: IO[bytes]) -> str:
        digest = hashlib.sha256()

        def body() -> Iterator[bytes]:
            try:
                for block in read_blocks(source):
                    digest.update(block)
                    yield block
            except OSError as error:  # which would pass for one of the network
                raise BlobError(f"reading the file to upload: {error}") from error

        headers = {"Content-Type": "application/octet-stream"}
        # The reply comes only once the gateway has passed the whole blob on to its store.
        timeout_sec = max(self._settings.patience_sec, self._settings.timeout_sec)
        with self._pool.request(
            "POST", "/v1/blobs", body(), headers, reply_timeout_sec=timeout_sec
        ) as response:
            reply = response.read()
        try:
            if json.loads(reply)["blob"] == f"sha256:{digest.hexdigest()}":
                return digest.hexdigest()
        except (ValueError, TypeError, KeyError):
            pass
        raise TransientError("the gateway has not stored the bytes that were sent")

    def read(self, key: str) -> Iterator[bytes]:
        """After a failure it asks for the rest."""
        path = f"/v1/blobs/sha256:{key.rpartition('/')[2]}"
        offset, backoff, give_up_at = 0, Backoff(), None
        while True:
            try:
                for block in self._download(path, offset):
                    offset, give_up_at = offset + len(block), None
                    yield block
                return
            except NotFound as error:
                raise OSError(error.message) from None
            except TransientError as error:
                give_up_at = give_up_at or time.monotonic() + self._settings.timeout_sec
                if not backoff.wait(error, give_up_at):
                    raise OSError(str(error)) from None

    def _download(self, path: str, offset: int) -> Iterator[bytes]:
        headers = {"Range": f"bytes={offset}-"} if offset else {}
        with self._pool.request("GET", path, headers=headers) as response:
            if offset and response.status != 206:
                raise TransientError("the download was interrupted, and its Range is ignored")
            yield from read_blocks(response)
            if response.length:
                raise ConnectionError("the reply was cut short")
