"""A test that uses a fleet runs over Kafka and again through a gateway."""

import contextlib
import os

import pytest

from client.support import BehindGateway, connect
from harness.fleet import Fleet
from harness.util import unique

# Through a gateway, the other files' tests are exhaustive, as are those with a fleet of their own.
DEFAULT_OVER_HTTP = {"test_exec", "test_files", "test_lifetime", "test_exposed_ports", "test_turns"}


def pytest_generate_tests(metafunc):
    if "transport" not in metafunc.fixturenames:
        return
    if only := metafunc.definition.get_closest_marker("transport"):
        metafunc.parametrize("transport", only.args)
        return
    is_default = metafunc.definition.path.stem in DEFAULT_OVER_HTTP
    is_slow = "new_fleet" in metafunc.fixturenames or not is_default
    http = pytest.param("http", marks=[pytest.mark.exhaustive] if is_slow else [])
    metafunc.parametrize("transport", ["kafka", http])


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("BOXFLEET_", "AWS_")) and not name.startswith("BOXFLEET_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(scope="package")
def kafka_fleet(brokers, tmp_path_factory):
    """One for all these tests, whose workers may fetch from loopback."""
    made = Fleet(brokers, tmp_path_factory.mktemp("fleet"), workers=1, url_allow=["127.0.0.1"])
    with contextlib.closing(made):
        yield made


@pytest.fixture(scope="package")
def http_fleet(kafka_fleet):
    return BehindGateway(kafka_fleet)


@pytest.fixture(scope="package")
def kafka_client(kafka_fleet):
    with connect(kafka_fleet) as connected:
        yield connected


@pytest.fixture(scope="package")
def http_client(http_fleet):
    with connect(http_fleet) as connected:
        yield connected


@pytest.fixture
def fleet(request, transport):
    return request.getfixturevalue(f"{transport}_fleet")


@pytest.fixture
def new_fleet(new_fleet, transport):
    if transport == "kafka":
        return new_fleet
    return lambda **options: BehindGateway(new_fleet(**options))


@pytest.fixture
def client(request, transport):
    return request.getfixturevalue(f"{transport}_client")


@pytest.fixture
def tenant_named(fleet, client, transport):
    """Through a gateway, each tenant needs a client with a key of its own."""
    with contextlib.ExitStack() as stack:

        def make(name):
            if transport == "kafka":
                return client.tenant(name)
            return stack.enter_context(connect(fleet, api_key=fleet.key_of(name)))

        yield make


@pytest.fixture
def session_without_blobs(fleet):
    """Of a client that cannot reach the blob store, and so only over Kafka."""
    with connect(fleet, blobs=None) as connected:
        yield connected.tenant(unique("t")).session(unique("s"))


@pytest.fixture
def tenant(tenant_named):
    return tenant_named(unique("t"))


@pytest.fixture
def session(tenant):
    """A new session in a tenant of its own."""
    return tenant.session(unique("s"))
