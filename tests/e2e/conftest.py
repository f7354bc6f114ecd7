import contextlib

import pytest

from harness.fleet import Fleet
from harness.s3 import Place
from harness.saver import new_saver
from harness.stores import Folder


@pytest.fixture(scope="module", params=["folder", "s3"])
def stored_fleet(request, brokers, tmp_path_factory):
    """A fleet on each kind of store, which is its `store`. It has the module's SETTINGS."""
    with contextlib.ExitStack() as stack:
        settings, place = request.module.SETTINGS, None
        if request.param == "s3":
            place = stack.enter_context(contextlib.closing(Place(request.getfixturevalue("s3"))))
            settings = settings | {"blobs": place.url, "env": place.env}
        fleet = Fleet(brokers, tmp_path_factory.mktemp("fleet"), **settings)
        fleet.store = place or Folder(fleet.blobs)
        yield stack.enter_context(contextlib.closing(fleet))


@pytest.fixture
def watched():
    """A guest without a fleet, which has all the inotify watches that it wants."""
    with new_saver() as made:
        yield made


@pytest.fixture(params=[None, 0], ids=["watched", "refused"])
def saver(request):
    """The same, and one that gets none."""
    with new_saver(max_watches=request.param) as made:
        yield made
