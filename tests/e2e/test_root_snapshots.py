"""Changes to the root file system in a session's history, and the image that they pin."""

import io
import json
import os
import re
import subprocess
import tarfile

import pytest

from harness import images
from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.oci import replace_file
from harness.sites import Bubblewrap
from harness.stores import record_key
from harness.util import BOXFLEET, public_folder

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="sandboxes with root need root")

CHANGE = "echo new > /opt/new; echo edited > /opt/edited; rm /opt/removed; chown 33:44 /opt/new"
SHOW = "cat /version; cd /opt; grep . *; cat /workspace/own"
CHANGED = "edited:edited\nnew:new\nown\n"
UNCHANGED = "edited:image\nremoved:image\nown\n"


def archive(version):
    files = {"version": f"{version}\n".encode(), "opt/edited": b"image", "opt/removed": b"image"}
    return images.Image("versioned", images.busybox_files() | files, Env=["PATH=/bin"]).archive()


@pytest.fixture(scope="module")
def fleet(brokers):
    with public_folder() as folder:
        for name, version in (("one", 1), ("copy", 1), ("two", 2)):
            (folder / f"{name}.tar").write_bytes(archive(version))
        profiles = {
            "default": {"root": True, "image": str(folder / "one.tar")},
            "copy": {"root": True, "image": str(folder / "copy.tar")},
            "two": {"root": True, "image": str(folder / "two.tar")},
            "rootless": {"image": str(folder / "one.tar")},
        }
        settings = {"workers": 1, "profiles": profiles, "guest": str(images.STATIC_GUEST)}
        made = Fleet(brokers, folder, site=Bubblewrap(folder), **settings)
        yield made
        made.close()


@pytest.fixture
def history(session):
    """The snapshots before and after CHANGE."""
    before = expect_ok(session.exec("echo own > own"))["snapshot"]
    return before, expect_ok(session.exec(CHANGE, user="root"))["snapshot"]


def test_a_diff_has_the_paths_of_the_sandbox(session, history):
    def diff(a, b):
        changes, cursor = [], None
        while cursor or not changes:
            page = expect_ok(session.snapshot("diff", **{"from": a}, to=b, limit=2, cursor=cursor))
            changes += [(each["path"], each["change"]) for each in page["changes"]]
            cursor = page.get("next_cursor")
        return changes

    before, after = history
    paths = ["/opt/edited", "/opt/new", "/opt/removed"]
    assert diff(before, after) == list(zip(paths, ["changed", "added", "removed"], strict=True))
    assert diff(after, before) == list(zip(paths, ["changed", "removed", "added"], strict=True))


def test_the_modes_of_the_images_directories_and_of_the_workspace_are_changes(session, history):
    session.sh("chmod 700 /opt; chown 33 /workspace", user="root")
    latest = expect_ok(session.exec("chmod 1777 /workspace", user="root"))
    diff = session.snapshot("diff", **{"from": history[0]}, to=latest["snapshot"])
    changed = {each["path"] for each in diff["changes"] if each["change"] == "changed"}
    assert changed == {"/opt", "/opt/edited", "/workspace"}
    expect_ok(session.op("hibernate"))
    assert session.sh("stat -c %a:%u /opt /workspace").split() == ["700:0", "1777:33"]


def test_an_export_has_only_the_difference(fleet, session, history):
    argv = [BOXFLEET, "snapshot", "export", history[1], "--config", fleet.config_path]
    packed = subprocess.check_output([*argv, "--tenant", session.common["tenant"]])
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        owners = {each.name: (each.uid, each.gid) for each in tar if each.isfile()}
    assert {name: owner for name, owner in owners.items() if name.startswith("rootfs/")} == {
        "rootfs/opt/edited": (0, 0),
        "rootfs/opt/new": (33, 44),
        "rootfs/opt/.wh.removed": (0, 0),
    }


def test_an_undo_brings_back_the_images_files(session, history):
    expect_ok(session.snapshot("restore", snapshot=history[0]))
    assert session.sh(SHOW) == "1\n" + UNCHANGED
    expect_ok(session.snapshot("restore", snapshot=history[1]))
    assert session.sh(SHOW) == "1\n" + CHANGED


def test_an_undo_within_the_workspace_keeps_the_sandbox(fleet, session, history):
    sandbox = fleet.session_record(session)["sandbox"]
    session.sh("echo other > own")
    expect_ok(session.snapshot("restore", snapshot=history[1]))
    assert session.sh(SHOW) == "1\n" + CHANGED
    assert fleet.session_record(session)["sandbox"] == sandbox


def test_they_follow_the_session_to_the_same_image_under_another_name(session, history):
    moved = expect_ok(session.exec(SHOW, profile="copy"))
    assert (moved["stdout"], moved.get("warnings")) == ("1\n" + CHANGED, None)


def test_a_profile_without_root_keeps_them_for_later(session, history):
    moved = expect_ok(session.exec(f"touch more; {SHOW}", profile="rootless"))
    assert moved["stdout"] == "1\n" + UNCHANGED and "are kept" in moved["warnings"][0]
    assert session.sh(f"ls more; {SHOW}", profile="default") == "more\n1\n" + CHANGED


def test_another_image_drops_them_and_says_where_they_are(session, history):
    moved = expect_ok(session.exec(SHOW, profile="two"))
    assert moved["stdout"] == "2\n" + UNCHANGED
    [with_changes] = re.findall(r"snap:[-\w]+", moved["warnings"][0])
    expect_ok(session.op("hibernate"))
    resumed = expect_ok(session.exec(SHOW))
    assert (resumed["stdout"], resumed.get("warnings")) == ("2\n" + UNCHANGED, None)
    expect_ok(session.snapshot("restore", snapshot=with_changes, profile="default"))
    assert session.sh(SHOW) == "1\n" + CHANGED


def test_a_session_stays_on_its_image_until_it_chooses_the_new_one(new_root_fleet):
    fleet = new_root_fleet(workers=0)
    old, new = fleet.folder / "old.tar", fleet.folder / "new.tar"

    def serve(path, version):
        path.write_bytes(archive(version))
        fleet.config["profiles"]["default"]["image"] = str(path)
        fleet.config_path.write_text(json.dumps(fleet.config))
        return fleet.add("worker", f"w{version}")

    worker, changed, untouched = serve(old, 1), fleet.session(), fleet.session()
    untouched.sh("echo own > own")
    changed.sh("echo own > own")
    changed.sh(CHANGE, user="root")
    worker.stop()
    serve(new, 2)
    assert untouched.sh(SHOW) == "2\n" + UNCHANGED
    pinned = expect_ok(changed.exec(SHOW))
    assert pinned["stdout"] == "1\n" + CHANGED and str(old) in pinned["warnings"][0]
    expect_ok(changed.op("configure", image=str(new)))
    assert changed.sh(SHOW) == "2\n" + UNCHANGED


def test_choosing_the_same_name_again_keeps_the_pin_and_a_reset_gives_it_up(
    new_root_fleet, tmp_path
):
    path = tmp_path / "image.tar"
    path.write_bytes(archive(1))
    session = new_root_fleet(profiles={"default": {"image": str(path)}}).session()
    session.sh("echo own > own")
    session.sh(CHANGE, user="root")
    expect_ok(session.op("hibernate"))
    replace_file(path, archive(2))
    expect_ok(session.op("configure", image=str(path)))
    assert session.sh(SHOW) == "1\n" + CHANGED
    expect_ok(session.op("configure", reset=["image"]))
    moved = expect_ok(session.exec(SHOW))
    assert moved["stdout"] == "2\n" + UNCHANGED
    [with_changes] = re.findall(r"snap:[-\w]+", moved["warnings"][0])
    expect_ok(session.snapshot("restore", snapshot=with_changes))
    assert session.sh(SHOW) == "1\n" + CHANGED


def test_a_configure_that_fails_keeps_the_pin(new_root_fleet, tmp_path):
    path = tmp_path / "image.tar"
    path.write_bytes(archive(1))
    fleet = new_root_fleet(profiles={"default": {"image": str(path)}})
    session = fleet.session()
    session.sh("echo own > own")
    session.sh(CHANGE, user="root")
    replace_file(path, archive(2))

    record = fleet.blobs / record_key(session)
    aside = record.rename(tmp_path / "record")
    record.mkdir()  # so that it cannot be written
    expect_error(session.op("configure", reset=["image"]), "failed", "store_failed")
    record.rmdir()
    aside.rename(record)

    expect_ok(session.op("hibernate"))
    assert session.sh(SHOW) == "1\n" + CHANGED
