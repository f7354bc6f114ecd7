"""A damaged or missing object never reaches a sandbox, and the session goes back only as far as it
must."""

import contextlib
import os

import pytest

from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.stores import Folder, keys_below
from harness.util import b64


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def truncate(path):
    path.write_bytes(path.read_bytes()[:10])


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    """One worker, which therefore has the damaged pieces whole in its memory."""
    with contextlib.closing(Fleet(brokers, tmp_path_factory.mktemp("fleet"), workers=1)) as made:
        yield made


def write(fleet, session, name, size):
    """Returns the result, and the largest object that it has stored."""
    before = keys_below(Folder(fleet.blobs), session.common["tenant"] + "/logs")
    content = b64(os.urandom(size))
    result = expect_ok(session.file("write", name, content=content, encoding="base64"))
    new = keys_below(Folder(fleet.blobs), session.common["tenant"] + "/logs") - before
    return result, max((fleet.blobs / key for key in new), key=lambda path: path.stat().st_size)


def hibernate(fleet, session):
    expect_ok(session.op("hibernate"))
    fleet.await_state(session, "hibernated")


@pytest.mark.parametrize("damage", [flip_a_byte, truncate, os.unlink])
@pytest.mark.parametrize("later_jobs", [0, 3])
def test_the_session_gets_the_newest_whole_state_and_is_told(fleet, session, damage, later_jobs):
    session.sh("echo 1 > first")
    session.sh("echo 2 > second")
    _, stored = write(fleet, session, "hit", 100_000)
    for n in range(later_jobs):
        session.sh(f"touch later{n}")
    hibernate(fleet, session)
    damage(stored)

    after = expect_ok(session.exec("ls"))
    assert (after["sandbox_state"], after["stdout"]) == ("rolled_back", "first\nsecond\n")
    assert "damaged" in after["warnings"][0] and "checkpoint_at" in after
    session.sh("touch new")
    hibernate(fleet, session)
    again = expect_ok(session.exec("ls"))
    assert (again["sandbox_state"], again["stdout"]) == ("restored", "first\nnew\nsecond\n")
    assert "warnings" not in again


@pytest.mark.parametrize("damage", [flip_a_byte, os.unlink])
def test_with_no_whole_state_jobs_fail_until_it_is_repaired_or_closed(fleet, session, damage):
    _, stored = write(fleet, session, "only", 100_000)
    hibernate(fleet, session)
    whole = stored.read_bytes()
    damage(stored)
    expect_error(session.exec("ls"), "failed", "store_failed", "close the session")
    fleet.await_state(session, "hibernated")
    stored.write_bytes(whole)
    assert session.sh("ls") == "only\n"

    hibernate(fleet, session)
    damage(stored)
    expect_ok(session.op("close"))
    assert session.sh("ls") == ""


def test_an_undo_to_a_damaged_snapshot_fails_and_keeps_the_files(fleet, session):
    old, stored = write(fleet, session, "old", 100_000)
    session.sh("rm old; touch new")
    hibernate(fleet, session)
    session.sh("touch newer")
    data = bytearray(stored.read_bytes())
    data[50_000] ^= 1
    stored.write_bytes(data)
    undo = session.run("snapshot", op="restore", snapshot=old["snapshot"])
    expect_error(undo, "failed", "store_failed", "damaged")
    after = expect_ok(session.exec("ls"))
    assert (after["sandbox_state"], after["stdout"]) == ("restored", "new\nnewer\n")
