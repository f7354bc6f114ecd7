"""The same tests for every backend. Their commands may use only what busybox has."""

import contextlib

import pytest

from harness.fleet import Fleet
from harness.sites import SITES
from harness.util import unique


@pytest.fixture(scope="package", params=SITES)
def site(request, open_site):
    with open_site(request.param) as made:
        yield made


def open_fleet(brokers, site, **options):
    folder = site.folder / unique("fleet")
    folder.mkdir()
    return contextlib.closing(Fleet(brokers, folder, site=site, **options))


@pytest.fixture(scope="package")
def fleet(brokers, site):
    """A scheduler and two workers, for tests that harm neither."""
    options = {
        "env": {"LANG": "C", "LC_ALL": "C"},
        "profiles": {"default": {}, "small": {"memory_mb": 96}},
    }
    with open_fleet(brokers, site, **options) as shared:
        yield shared


@pytest.fixture
def new_fleet(brokers, site):
    """Makes fleets on the backend under test, for one test. It takes the arguments of Fleet."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(open_fleet(brokers, site, **options))
