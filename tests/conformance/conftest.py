"""The same tests for every backend. Their commands may use only what busybox has."""

import contextlib
from pathlib import Path

import pytest

from harness.fleet import Fleet
from harness.sites import SITES
from harness.util import unique

WITH_ROOT = "-root"


@pytest.fixture(scope="package", params=[*SITES, *(name + WITH_ROOT for name in SITES)])
def site(request, open_site):
    with open_site(request.param.removesuffix(WITH_ROOT)) as made:
        yield made.with_root() if request.param.endswith(WITH_ROOT) else made


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With root, only the main job and bubblewrap's tests of root itself run by default."""
    for item in list(items):
        if item.path.parent != Path(__file__).parent or "site" not in item.fixturenames:
            continue
        name, is_about_root = item.callspec.params["site"], item.get_closest_marker("root")
        is_usual = item.path.stem == "test_main_job" or (is_about_root and "bubblewrap" in name)
        if name.endswith(WITH_ROOT) and not is_usual:
            item.add_marker(pytest.mark.exhaustive)
        elif is_about_root and not name.endswith(WITH_ROOT):
            items.remove(item)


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
