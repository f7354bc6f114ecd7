"""A blob store in S3. Only this module needs boto3."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO

import boto3  # type: ignore[import-untyped]
from boto3.exceptions import Boto3Error  # type: ignore[import-untyped]
from botocore.config import Config  # type: ignore[import-untyped]
from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]

from ._blobs import BLOCK_BYTES, copy_hashing, key_of, read_blocks
from ._settings import read_secret


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise OSError(str(error)) from error


class S3:
    """BOXFLEET_S3_ variables take precedence over boto3's usual sources."""

    def __init__(self, url: str, env: Mapping[str, str]) -> None:
        def setting(name: str) -> str | None:
            path = env.get(f"BOXFLEET_S3_{name}_FILE")
            return read_secret(path) if path else env.get(f"BOXFLEET_S3_{name}")

        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        config = Config(
            s3={"addressing_style": setting("ADDRESSING") or "auto"},
            retries={"mode": "standard", "total_max_attempts": 6},
            # Not every server has Amazon's checksums, and a blob's name is its checksum anyway.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        with _as_os_errors():
            self._client = boto3.Session().client(
                "s3",
                aws_access_key_id=setting("ACCESS_KEY_ID"),
                aws_secret_access_key=setting("SECRET_ACCESS_KEY"),
                aws_session_token=setting("SESSION_TOKEN"),
                endpoint_url=setting("ENDPOINT"),
                region_name=setting("REGION") or env.get("AWS_REGION"),
                verify=env.get("BOXFLEET_S3_CA_FILE"),
                config=config,
            )

    def put(self, tenant: str, source: IO[bytes]) -> str:
        # A copy, so that the bytes that are uploaded are those that were hashed.
        with tempfile.TemporaryFile() as spool, _as_os_errors():
            digest = copy_hashing(read_blocks(source), spool)
            spool.seek(0)
            self._client.upload_fileobj(spool, self._bucket, self._prefix + key_of(tenant, digest))
        return digest

    def read(self, key: str) -> Iterator[bytes]:
        with _as_os_errors():
            body = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key)["Body"]
            with contextlib.closing(body):
                yield from body.iter_chunks(BLOCK_BYTES)
