"""Turns: put, collect and purge."""

import hashlib
import json
import os
import shutil

import pytest

from harness.client import expect_error, expect_ok
from harness.skills import store_blob
from harness.turns import bytes_of, collected, skipped
from harness.util import b64, peak_mib, wait_for

pytestmark = pytest.mark.both_builds


def test_limits_on_a_put(new_fleet):
    session = new_fleet(workers=1, attachment_max_bytes=3, attachment_max_files=2).session()
    files = [{"name": "fits", "base64": b64("abc")}, {"name": "large", "base64": b64("abcd")}]
    assert skipped(session.put(1, files)) == {"large": "too_large"}
    expect_error(session.put(1, files * 2), "rejected", "too_large", "attachment_max_files")


def test_append_keeps_the_turn_and_its_names(session):
    file = {"name": "a.txt", "base64": b64("a")}
    expect_ok(session.put(1, [file]))
    session.sh("touch outbox/1/kept")
    assert expect_ok(session.put(1, [file], append=True))["files"][0]["name"] == "a-2.txt"
    assert session.sh("ls inbox/1 outbox/1 | grep -v :").split() == ["a-2.txt", "a.txt", "kept"]


def test_an_empty_turn_starts_no_sandbox_but_its_outbox_is_there_later(fleet, session):
    outbox = expect_ok(session.put(1))["outbox"]
    assert expect_ok(session.collect(1))["files"] == []
    assert "sandbox" not in fleet.session_record(session)
    assert session.exec(f"echo x > {outbox}/a")["sandbox_state"] == "created"
    assert collected(fleet, session, expect_ok(session.collect(1))) == {"a": b"x\n"}


def test_files_that_the_result_has_no_room_for_become_blobs(fleet, session):
    session.sh(
        "mkdir -p outbox/1; for n in 1 2 3 4 5 6; "
        "do head -c 200000 /dev/urandom > outbox/1/$n; done"
    )
    result = expect_ok(session.collect(1))
    assert ["base64" in file for file in result["files"]] == [True] * 3 + [False] * 3
    for file in result["files"]:
        assert hashlib.sha256(bytes_of(fleet, session, file)).hexdigest() == file["sha256"]


def test_a_list_too_long_for_a_result_is_in_a_blob(new_fleet):
    fleet = new_fleet(workers=1, max_result_bytes=20000)
    session = fleet.session(tenant="t")
    session.sh("mkdir -p outbox/1; cd outbox/1; for n in $(seq 200); do echo $n > $n; done")
    result = session.collect(1)
    assert skipped(result) == {".": "unlisted"}
    assert result["cut"] == ["files"] and len(result["files"]) < 200
    whole = json.loads(bytes_of(fleet, session, {"blob": result["result_blob"]}))
    assert collected(fleet, session, whole) == {str(n): b"%d\n" % n for n in range(1, 201)}


def test_an_outbox_that_is_a_link_is_not_followed(session):
    session.sh("mkdir outbox private; touch private/file; ln -s ../private outbox/1")
    assert skipped(session.collect(1)) == {".": "not_a_folder"}
    expect_ok(session.put(1))
    assert session.sh("ls private; test ! -L outbox/1") == "file\n"


def test_a_file_that_is_still_open_for_writing_is_flagged_and_loses_nothing(fleet, session):
    writer = "until [ -e go ]; do sleep 0.02; done; echo b; touch over"
    session.sh(f"mkdir -p outbox/1; exec > outbox/1/log; echo a; ({writer}) &")
    result = session.collect(1)
    assert skipped(result) == {"log": "changed"} and result["files"] == []
    session.sh("touch go")
    fleet.await_file(session, "over")
    assert session.sh(f"cat {result['skipped_path']}/log") == "a\nb\n"


def test_nothing_is_removed_if_the_store_fails(fleet, session):
    session.sh("mkdir -p outbox/1; echo -n a > outbox/1/a")
    obstacle = fleet.blobs / session.common["tenant"] / "blobs"
    obstacle.touch()
    expect_error(session.collect(1), "failed", "store_failed", str(obstacle))
    obstacle.unlink()
    assert collected(fleet, session, expect_ok(session.collect(1))) == {"a": b"a"}


def test_a_collected_outbox_stays_empty_when_its_sandbox_is_lost(new_fleet):
    """The collect's snapshot still has the files, and no later one is made."""
    fleet = new_fleet(workers=1, profiles={"default": {"checkpoint_sec": 3600}})
    session = fleet.session()
    session.sh("mkdir -p outbox/t/d; echo sent > outbox/t/d/file; ln -s x outbox/t/link")
    result = session.collect("t")
    assert collected(fleet, session, result) == {"d/file": b"sent\n"} and result["saved"]
    fleet.kill_guest(session)
    again = expect_ok(session.collect("t"))
    assert again["files"] == [] and again["sandbox_state"] != "reused"
    assert session.sh("find outbox/t .boxfleet ! -type d") == ".boxfleet/skipped/t/link\n"


def test_purge(session):
    assert expect_ok(session.run("attachment", op="purge"))["purged"] == 0
    for turn in (1, 2):
        expect_ok(session.put(turn, [{"name": "a", "base64": ""}]))
    assert session.run("attachment", op="purge", older_than_sec=3600)["purged"] == 0
    assert session.run("attachment", op="purge")["purged"] == 2
    assert session.sh("find inbox outbox -mindepth 1") == ""


def test_old_turns_go_by_themselves(new_fleet):
    fleet = new_fleet(workers=1, attachment_retain_sec=2)
    session = fleet.session()
    expect_ok(session.put(1, [{"name": "a", "base64": ""}]))
    workspace = fleet.workspace(session)
    wait_for(
        lambda: not os.listdir(workspace / "inbox") + os.listdir(workspace / "outbox"), "the purge"
    )


def test_large_files_move_in_constant_memory(new_fleet):
    # ASan would keep freed memory in quarantine.
    env = {"ASAN_OPTIONS": "quarantine_size_mb=1"}
    # On a slow machine a checkpoint of both copies would fall due, and a job would wait for it.
    fleet = new_fleet(workers=1, env=env, profiles={"default": {"checkpoint_sec": 0}})
    session = fleet.session(tenant="t")
    data = os.urandom(1 << 20) * 500
    blob = store_blob(fleet, session, data)
    expect_ok(session.put(1, [{"name": "model", "blob": blob}]))
    session.sh("mkdir big; echo Large. > big/SKILL.md; mv inbox/1/model big")
    assert expect_ok(session.register({"path": "big"}))["skill_info"]["bytes"] == len(data) + 7
    expect_ok(session.activate("big"))
    session.sh("rm -r big; mv .skills/big/model outbox/1")
    (fleet.blobs / "t/blobs" / blob[7:]).unlink()
    [file] = expect_ok(session.collect(1))["files"]
    assert file["blob"] == blob and bytes_of(fleet, session, file) == data
    assert (
        peak_mib(fleet.workers[0].pid) < 96
    )  # most of it is ASan's; scripts/bench has the real figure
    expect_ok(session.op("close"))
    shutil.rmtree(fleet.blobs)
