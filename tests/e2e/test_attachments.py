"""Turns: put, collect and purge."""

import base64
import hashlib
import json
import os
import shutil

import pytest

from harness.channel import ChannelProxy
from harness.client import expect_error, expect_ok
from harness.skills import store_blob
from harness.util import b64, peak_mib, wait_for

pytestmark = pytest.mark.both_builds

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(250, 256)) * 3


def bytes_of(fleet, session, file):
    if "base64" in file:
        return base64.b64decode(file["base64"])
    return (fleet.blobs / session.common["tenant"] / "blobs" / file["blob"][7:]).read_bytes()


def collected(fleet, session, result):
    return {file["name"]: bytes_of(fleet, session, file) for file in result["files"]}


def skipped(result):
    assert result["status"] == "completed" and not result["ok"]
    return {entry["name"]: entry["code"] for entry in result["skipped"]}


def test_every_name_arrives_inside_the_inbox(new_fleet):
    fleet = new_fleet(workers=1, env={"LANG": "C", "LC_ALL": "C"})
    session = fleet.session()
    names = [
        ("报告 (1).pdf", "报告 (1).pdf"),
        ("../../x", "x"),
        ("C:\\Users\\a\\b.txt", "b.txt"),
        ("b.txt", "b-2.txt"),
        ("b.txt", "b-3.txt"),
        ("", "attachment"),
        ("..", "attachment-2"),
        ("a\nb\0c\u202e.sh", "a_b_c_.sh"),
        ("報" * 200 + ".tar.gz", "報" * 64 + ".tar.gz"),
    ]
    files = [{"name": name, "base64": b64(str(n) * n)} for n, (name, _) in enumerate(names)]
    result = expect_ok(session.put(7, files))
    assert [file["name"] for file in result["files"]] == [safe for _, safe in names]
    for n, file in enumerate(result["files"]):
        assert file["path"] == f"/workspace/inbox/7/{file['name']}"
        assert (
            session.run("exec", argv=["cat", file["path"]], env={"LANG": "C"})["stdout"]
            == str(n) * n
        )
    assert (
        '"/workspace/inbox/7/报告 (1).pdf"' in result["note"]
        and "/workspace/outbox/7/" in result["note"]
    )


def test_sources_and_types(fleet, session):
    wrapped = base64.encodebytes(PNG * 9).decode().replace("\n", "\r\n")
    files = [
        {"name": "wrapped.bin", "base64": wrapped},
        {"name": "safe.jpg", "base64": base64.urlsafe_b64encode(PNG).decode().rstrip("=")},
        {"base64": "data:audio/mpeg;base64," + b64("sound")},
        {"name": "plain", "base64": "data:,a%20b"},
        {"name": "packed.txt", "mime": "text/plain", "base64": b64(b"\x1f\x8b\x08")},
        {"name": "t.csv", "blob": store_blob(fleet, session, b"a,b\n")},
    ]
    result = expect_ok(session.put("t", files))
    assert [(file["name"], file["media"], file["mime"]) for file in result["files"]] == [
        ("wrapped.bin", "image", "image/png"),
        ("safe.jpg", "image", "image/png"),
        ("attachment.mp3", "audio", "audio/mpeg"),
        ("plain", "file", "text/plain"),
        ("packed.txt", "file", "application/gzip"),
        ("t.csv", "file", "text/csv"),
    ]
    for file, data in zip(
        result["files"], [PNG * 9, PNG, b"sound", b"a b", b"\x1f\x8b\x08", b"a,b\n"], strict=True
    ):
        assert (fleet.workspace(session) / "inbox/t" / file["name"]).read_bytes() == data
        assert (file["size"], file["sha256"]) == (len(data), hashlib.sha256(data).hexdigest())


def test_a_bad_file_is_skipped_and_the_others_arrive(fleet, session):
    damaged = store_blob(fleet, session, b"sound")
    (fleet.blobs / session.common["tenant"] / "blobs" / damaged[7:]).write_bytes(b"other")
    files = [
        {"name": "letters", "base64": "ab$d"},
        {"base64": "abcde"},
        {"name": "tampered", "blob": damaged},
        {"name": "foreign", "blob": store_blob(fleet, fleet.session(tenant="foreign"), b"theirs")},
        {"name": "good", "base64": b64("good")},
    ]
    result = session.put(1, files)
    assert skipped(result) == {
        "letters": "damaged",
        "files[1]": "damaged",
        "tampered": "damaged",
        "foreign": "not_found",
    }
    assert "damaged base64" in result["skipped"][0]["reason"]
    assert session.sh("ls inbox/1") == "good\n"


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


def test_collect_keeps_relative_names_and_removes_what_it_returned(fleet, session):
    session.sh(
        r"mkdir -p outbox/T/{charts,tables}; "
        r"cd outbox/T; echo -n c > charts/a.png; echo -n t > tables/a.png;"
        r"touch empty $'odd\377\n'; head -c 262145 /dev/zero > large"
    )
    result = expect_ok(session.collect("T"))
    assert collected(fleet, session, result) == {
        "charts/a.png": b"c",
        "tables/a.png": b"t",
        "empty": b"",
        "odd%FF\n": b"",
        "large": bytes(262145),
    }
    assert [file["name"] for file in result["files"] if "blob" in file] == ["large"]
    assert session.sh("ls -A outbox/T") == ""
    assert expect_ok(session.collect("T"))["files"] == []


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


def test_a_reused_turn_never_returns_an_earlier_file(fleet, session):
    expect_ok(session.put(1, [{"name": "old", "base64": ""}]))
    deep = "python3 -c \"import os; [os.mkdir('d') or os.chdir('d') for _ in range(3000)]\""
    session.sh(
        f"cd outbox/1; mkdir locked; touch old locked/old; "
        f"{deep}; chmod 000 old locked $PWD ${{PWD%/1}}"
    )
    expect_ok(session.put(1))
    assert session.sh("find inbox outbox .boxfleet -mindepth 1 | sort").split() == [
        "inbox/1",
        "outbox/1",
    ]
    session.sh("echo -n new > outbox/1/new")
    assert collected(fleet, session, expect_ok(session.collect(1))) == {"new": b"new"}


def test_what_is_not_collected_is_listed_and_moved_aside(fleet, session):
    session.sh(
        "mkdir -p outbox/1/shut; cd outbox/1; "
        "ln -s /etc/passwd link; ln -s /usr dirlink; mkfifo pipe;"
        "echo -n 1 > a; echo -n 123456 > big; echo -n 12345 > c; echo -n 1 > d; echo -n 1 > e;"
        "touch 0secret; chmod 000 0secret shut"
    )
    result = session.collect(1, max_files=2, max_file_bytes=5, max_total_bytes=5)
    assert collected(fleet, session, result) == {"a": b"1", "d": b"1"}
    assert skipped(result) == {
        **{"link": "link", "dirlink": "link", "pipe": "special_file"},
        **{"0secret": "unreadable", "shut": "unreadable"},
        **{"big": "max_file_bytes", "c": "max_total_bytes", "e": "max_files"},
    }
    assert session.sh("ls -A outbox/1") == ""
    assert set(session.sh(f"ls {result['skipped_path']}").split()) == skipped(result).keys()


def test_an_outbox_that_is_a_link_is_not_followed(session):
    session.sh("mkdir outbox private; touch private/file; ln -s ../private outbox/1")
    assert skipped(session.collect(1)) == {".": "not_a_folder"}
    expect_ok(session.put(1))
    assert session.sh("ls private; test ! -L outbox/1") == "file\n"


def test_a_file_that_grows_is_flagged_and_the_others_are_delivered(fleet, session):
    session.sh("mkdir -p outbox/1; cd outbox/1; echo -n a > a; echo -n z > z; truncate -s 20M log")
    log = fleet.workspace(session) / "outbox/1/log"

    def grow():
        with log.open("a") as file:
            file.write("more")

    ChannelProxy(fleet, session, cut_after=2_000_000, instead_of_cutting=grow)
    result = session.collect(1)
    assert skipped(result) == {"log": "changed"}
    assert collected(fleet, session, result) == {"a": b"a", "z": b"z"}


def test_a_file_that_is_still_open_for_writing_is_flagged_and_loses_nothing(fleet, session):
    writer = "until [ -e go ]; do sleep 0.02; done; echo b; touch over"
    session.sh(f"mkdir -p outbox/1; exec > outbox/1/log; echo a; ({writer}) &")
    result = session.collect(1)
    assert skipped(result) == {"log": "changed"} and result["files"] == []
    session.sh("touch go")
    fleet.await_file(session, "over")
    assert session.sh(f"cat {result['skipped_path']}/log") == "a\nb\n"


def test_a_collect_that_is_cut_deletes_nothing_and_returns_every_byte(fleet, session):
    sums = session.sh(
        "mkdir -p outbox/1; cd outbox/1; for n in a b c; "
        "do head -c 2M /dev/urandom > $n; done; sha256sum *"
    )
    proxy = ChannelProxy(fleet, session, cut_after=5_000_000)
    files = collected(fleet, session, expect_ok(session.collect(1)))
    assert proxy.connections == 2
    assert (
        "".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in files.items())
        == sums
    )


def test_nothing_is_removed_if_the_store_fails(fleet, session):
    session.sh("mkdir -p outbox/1; echo -n a > outbox/1/a")
    obstacle = fleet.blobs / session.common["tenant"] / "blobs"
    obstacle.parent.mkdir()
    obstacle.touch()
    expect_error(session.collect(1), "failed", "store_failed", str(obstacle))
    obstacle.unlink()
    assert collected(fleet, session, expect_ok(session.collect(1))) == {"a": b"a"}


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
    fleet = new_fleet(workers=1, env={"ASAN_OPTIONS": "quarantine_size_mb=1"})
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
    shutil.rmtree(fleet.blobs)
