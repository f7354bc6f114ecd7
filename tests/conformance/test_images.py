"""Minimal sandboxes: an empty image, or a workspace that the user does not own."""

from pathlib import Path

import pytest

from harness.client import expect_ok
from harness.images import STATIC_GUEST
from harness.skills import Program, inline, skill_md, tar_of
from harness.turns import collected
from harness.util import b64

pytestmark = pytest.mark.both_builds


def work_without_a_shell(fleet, session):
    """The only program is one that a skill brings."""
    busybox = Path("/bin/busybox").read_bytes()
    expect_ok(session.put(1, [{"name": "in.txt", "base64": b64("payload")}]))
    archive = tar_of({"SKILL.md": skill_md("tools"), "busybox": Program(busybox)})
    expect_ok(session.register(inline(archive)))
    program = expect_ok(session.activate("tools"))["mount_path"] + "/busybox"

    def run(*arguments):
        return expect_ok(session.run("exec", argv=[program, *arguments]))["stdout"]

    expect_ok(session.file("edit", "inbox/1/in.txt", old="load", new="load"))
    assert session.file("grep", "inbox", pattern="^pay")["matches"][0]["content"] == "payload"
    run("cp", "inbox/1/in.txt", "outbox/1/out.txt")
    assert collected(fleet, session, expect_ok(session.collect(1))) == {"out.txt": b"payload"}
    return run


def test_an_image_that_holds_nothing_at_all(site, new_fleet):
    profiles = {"default": site.empty_profile()}
    fleet = new_fleet(workers=1, guest=str(STATIC_GUEST), profiles=profiles)
    session = fleet.session(tenant="t")
    for program in ("sh", "/bin/sh", "tar"):
        assert session.run("exec", argv=[program])["exit_code"] == 127
    assert session.exec("true")["exit_code"] == 127
    work_without_a_shell(fleet, session)


def test_a_workspace_on_tmpfs_that_is_not_the_users_own(site, new_fleet):
    fleet = new_fleet(workers=1, profiles={"default": site.tmpfs_profile()})
    session = fleet.session(tenant="t")
    session.sh("true")
    if not site.tmpfs_profile():
        site.mount_tmpfs(fleet, fleet.session_record(session)["sandbox"])
    run = work_without_a_shell(fleet, session)
    assert run("stat", "-f", "-c", "%T", "/workspace") == "tmpfs\n"
    assert run("stat", "-c", "%a", "/workspace").endswith("777\n")
    assert run("id", "-u") not in ("0\n", run("stat", "-c", "%u", "/workspace"))
