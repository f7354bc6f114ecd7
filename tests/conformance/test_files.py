"""Files on their way into a sandbox and out of it."""

import base64
import hashlib
import os

import pytest

from harness.client import expect_ok
from harness.skills import store_blob
from harness.turns import collected, skipped
from harness.util import b64

pytestmark = pytest.mark.both_builds

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(250, 256)) * 3


def test_every_name_arrives_inside_the_inbox(session):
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


def test_collect_keeps_relative_names_and_removes_what_it_returned(fleet, session):
    session.sh(
        r"mkdir -p outbox/T/charts outbox/T/tables; "
        r"cd outbox/T; echo -n c > charts/a.png; echo -n t > tables/a.png;"
        r"touch empty; printf 'odd\377\n\0' | xargs -0 touch; head -c 262145 /dev/zero > large"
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


def test_a_reused_turn_never_returns_an_earlier_file(fleet, session):
    expect_ok(session.put(1, [{"name": "old", "base64": ""}]))
    far = "new" + "/d" * 1000  # three of these are longer than a path may be
    deep = f"mkdir d; for n in 1 2 3; do mkdir -p {far}; mv d {far}; mv new d; done"
    session.sh(
        f"set -e; cd outbox/1; mkdir locked; touch old locked/old; "
        f"{deep}; chmod 000 old locked $PWD ${{PWD%/1}}"
    )
    expect_ok(session.put(1))
    assert session.sh("find inbox outbox .boxfleet -mindepth 1 | sort").split() == [
        ".boxfleet/attachments",
        ".boxfleet/attachments/1",  # the manifest that expiry reads
        "inbox/1",
        "outbox/1",
    ]
    session.sh("echo -n new > outbox/1/new")
    assert collected(fleet, session, expect_ok(session.collect(1))) == {"new": b"new"}


def test_what_is_not_collected_is_listed_and_moved_aside(site, fleet, session):
    session.sh(
        "mkdir -p outbox/1; cd outbox/1; "
        "ln -s /etc/passwd link; ln -s /usr dirlink; mkfifo pipe;"
        "echo -n 1 > a; echo -n 123456 > big; echo -n 12345 > c; echo -n 1 > d; echo -n 1 > e"
    )
    unreadable = [] if site.has_root else ["0secret", "shut"]  # with root, any file is collected
    if unreadable:
        session.sh("cd outbox/1; mkdir shut; touch 0secret; chmod 000 0secret shut")
    result = session.collect(1, max_files=2, max_file_bytes=5, max_total_bytes=5)
    assert collected(fleet, session, result) == {"a": b"1", "d": b"1"}
    assert skipped(result) == {
        **{"link": "link", "dirlink": "link", "pipe": "special_file"},
        **dict.fromkeys(unreadable, "unreadable"),
        **{"big": "max_file_bytes", "c": "max_total_bytes", "e": "max_files"},
    }
    assert session.sh("ls -A outbox/1") == ""
    assert set(session.sh(f"ls {result['skipped_path']}").split()) == skipped(result).keys()


def test_a_file_that_grows_is_flagged_and_the_others_are_delivered(site, fleet, session):
    session.sh("mkdir -p outbox/1; cd outbox/1; echo -n a > a; echo -n z > z; truncate -s 20M log")
    log = fleet.workspace(session) / "outbox/1/log"

    def grow():
        with log.open("a") as file:
            file.write("more")

    site.proxy(fleet, session, cut_after=2_000_000, instead_of_cutting=grow)
    result = session.collect(1)
    assert skipped(result) == {"log": "changed"}
    assert collected(fleet, session, result) == {"a": b"a", "z": b"z"}


def test_a_disconnected_collect_deletes_nothing_and_returns_every_byte(site, fleet, session):
    sums = session.sh(
        "mkdir -p outbox/1; cd outbox/1; for n in a b c; "
        "do head -c 2097152 /dev/urandom > $n; done; sha256sum *"
    )
    proxy = site.proxy(fleet, session, cut_after=5_000_000)
    files = collected(fleet, session, expect_ok(session.collect(1)))
    assert proxy.connections == 2
    assert (
        "".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in files.items())
        == sums
    )


def test_a_disconnected_put_arrives_whole(site, fleet, session):
    data = os.urandom(6 << 20)
    session.sh("true")
    proxy = site.proxy(fleet, session, cut_after=3_000_000, cut_upload=True)
    expect_ok(session.put(1, [{"name": "a", "blob": store_blob(fleet, session, data)}]))
    assert proxy.connections == 2
    assert session.sh("sha256sum inbox/1/*") == f"{hashlib.sha256(data).hexdigest()}  inbox/1/a\n"
