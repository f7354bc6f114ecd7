import contextlib
import os

import pytest

from harness.s3 import S3, Place


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    program = os.environ.get("BOXFLEET_TEST_WEED")
    if not program:
        pytest.skip("needs SeaweedFS, which scripts/test installs if it finds micromamba")
    server = S3(program, tmp_path_factory.mktemp("s3"))
    yield server
    server.stop()


@pytest.fixture
def place(s3):
    """An empty store on a real S3 server."""
    with contextlib.closing(Place(s3)) as made:
        yield made
