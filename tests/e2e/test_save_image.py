"""What a guest with root saves of "/": how it differs from the image, and no more."""

import os

import pytest

from harness.changes import Kind, find
from harness.root_saver import KINDS, new_image, new_root_saver

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture(scope="module")
def image():
    with new_image() as folder:
        for name in ("a/b/deep", "a/b/other", "a/sibling", "doc/one", "doc/two"):
            (folder / "opt" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "opt" / name).write_text(name)
        os.link(folder / "opt/a/sibling", folder / "opt/linked")
        yield folder


@pytest.fixture(params=KINDS)
def saver(image, request):
    with new_root_saver(image, request.param) as saver:
        assert saver.check().changes == []
        yield saver


def test_a_change_is_saved_with_its_directories_alone(saver):
    saver.sh("cat /opt/doc/one; echo more >> /opt/a/b/deep")
    paths = ["rootfs/opt", "rootfs/opt/a", "rootfs/opt/a/b", "rootfs/opt/a/b/deep"]
    assert saver.check().paths() == paths
    assert saver.sh("cat /opt/a/sibling")["unchanged_since"] == saver.base


def test_a_file_that_the_guest_wrote_at_its_start_is_saved_once_a_job_changes_it(saver):
    saver.sh("echo new:x:7:7::/:/bin/sh >> /etc/passwd")
    assert saver.check().paths() == ["rootfs/etc", "rootfs/etc/passwd"]


def test_removals_are_whiteouts_only_where_the_image_has_something(saver):
    saver.sh("rm -r /opt/doc /opt/a/b; mkdir /opt/doc; touch /opt/doc/two /opt/new")
    assert sorted(saver.check().paths(Kind.WHITEOUT)) == ["rootfs/opt/a/b", "rootfs/opt/doc/one"]
    saver.sh("rm /opt/new /opt/doc/two")
    save = saver.check()
    assert save.paths(Kind.REMOVE) == ["rootfs/opt/new"]
    assert save.paths(Kind.WHITEOUT) == ["rootfs/opt/doc/two"]


def test_a_write_through_a_mapping_is_saved_while_the_file_is_mapped(saver):
    script = """
import mmap, signal
with open("/opt/linked", "r+b") as file:
    mapping = mmap.mmap(file.fileno(), 0)
mapping[:1] = b"X"
open("/workspace/written", "w")
signal.pause()
"""
    saver.spawn("mapper", argv=["python3", "-Sc", script])
    saver.guest.await_files("written")
    assert find(saver.check().tree, "rootfs/opt/linked").content == b"X/sibling"


def test_the_workspaces_own_mode_is_saved_while_it_differs(saver):
    saver.sh("chmod 700 /workspace")
    for base in (saver.base, "unknown"):
        assert find(saver.check(base=base).tree, "rootfs/workspace").attributes.mode == 0o700
    saver.sh("chmod 755 /workspace")
    assert saver.check().paths(Kind.REMOVE) == ["rootfs/workspace"]


def test_owners_and_set_id_bits_are_restored(image, saver):
    saver.sh("chown 33:44 /opt/doc/one /opt/a; chmod 6755 /opt/doc/one; touch /workspace/roots")
    saver.sh("touch /workspace/own", user="1000")
    tree = saver.check().tree
    assert find(tree, "workspace/own").attributes.owner == ()
    with new_root_saver(image, "layers") as other:
        other.restore(tree)
        shown = other.sh("stat -c %u:%g:%a /opt/doc/one /opt/a /workspace/roots /workspace/own")
        assert shown["raw"].split() == [b"33:44:6755", b"33:44:755", b"0:0:644", b"1000:1000:644"]
        assert other.check().changes == []
