"""E2B's own SDKs against a fleet with the profile for them."""

import contextlib

import pytest
from e2b import Sandbox

from harness.e2b_fleet import E2BFleet


@pytest.fixture(scope="session")
def shared_e2b(brokers, open_site):
    with (
        open_site("bubblewrap") as site,
        contextlib.closing(E2BFleet(brokers, site)) as made,
    ):
        yield made


@pytest.fixture
def e2b(shared_e2b, monkeypatch):
    """A fleet for tests that do not harm it. The SDKs' variables have a new tenant's key."""
    return shared_e2b.as_new_tenant(monkeypatch)


@pytest.fixture
def new_e2b(brokers, open_site, monkeypatch):
    """Makes such a fleet for one test. It takes the options of E2BFleet."""
    with contextlib.ExitStack() as stack:

        def make(**options):
            site = stack.enter_context(open_site("bubblewrap"))
            made = stack.enter_context(contextlib.closing(E2BFleet(brokers, site, **options)))
            return made.as_new_tenant(monkeypatch)

        yield make


@pytest.fixture
def sandbox(e2b):
    """A new Sandbox of the Python SDK."""
    made = Sandbox.create()
    yield made
    made.kill()
