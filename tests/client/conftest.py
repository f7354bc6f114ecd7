import contextlib
import os

import pytest

from client.support import connect
from harness.fleet import Fleet
from harness.util import unique


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("BOXFLEET_", "AWS_")) and not name.startswith("BOXFLEET_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(scope="package")
def fleet(brokers, tmp_path_factory):
    """One for all these tests, whose workers may fetch from loopback."""
    made = Fleet(brokers, tmp_path_factory.mktemp("fleet"), workers=1, url_allow=["127.0.0.1"])
    with contextlib.closing(made):
        yield made


@pytest.fixture(scope="package")
def client(fleet):
    with connect(fleet) as connected:
        yield connected


@pytest.fixture
def session_without_blobs(fleet):
    """Of a client that cannot reach the blob store."""
    with connect(fleet, blobs=None) as connected:
        yield connected.tenant(unique("t")).session(unique("s"))


@pytest.fixture
def tenant(client):
    return client.tenant(unique("t"))


@pytest.fixture
def session(tenant):
    """A new session in a tenant of its own."""
    return tenant.session(unique("s"))
