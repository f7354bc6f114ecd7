"""The file job's read, write and edit."""

import base64
import codecs

import pytest

from harness.client import expect_error, expect_ok
from harness.util import SKILL, b64, descendants, peak_mib

PAGE = 50 * 1024


def put(session, path, data):
    return expect_ok(session.file("write", path, content=b64(data), encoding="base64"))


def bytes_of(session, path):
    return base64.b64decode(session.sh(f"cat '{path}'", output_encoding="base64"))


def pages(session, path, by, **fields):
    place = {}
    while True:
        page = expect_ok(session.file("read", path, **fields, **place))
        yield page
        if not page["truncated"]:
            assert f"next_{by}" not in page
            return
        place = {by: page[f"next_{by}"]}


@pytest.mark.parametrize("charset", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_pages_add_up_to_the_file(session, charset):
    text = "".join(f"{n} ਊĊ😀 {'x' * (n % 90)}{chr(13) * (n % 2)}\n" for n in range(2500)) + "end"
    size = put(session, "f", text.encode(charset))["size"]
    for by in ("offset", "byte_offset"):
        read = list(pages(session, "f", by))
        assert "".join(page["content"] for page in read) == text
        assert [page.get("truncated_by") for page in read] == ["bytes", "bytes", None]
        assert sum(page["lines"] for page in read) == 2501
        assert all(len(page["content"].encode()) <= PAGE for page in read)
    assert (read[0]["charset"], read[0]["size"]) == (charset.upper().removesuffix("-SIG"), size)


def test_a_page_ends_where_it_is_told_to(session):
    session.sh("seq 12000 | cut -c 1-3 >f; : >empty")
    page = session.file("read", "f", offset=5, limit=2)
    assert (page["content"], page["next_offset"], page["truncated_by"]) == ("5\n6\n", 7, "lines")
    assert session.file("read", "f")["next_offset"] == 2001
    most = session.file("read", "f", limit=11000)
    assert (most["lines"], "10000" in most["warnings"][0]) == (10000, True)
    assert not session.file("read", "f", offset=11999, limit=2)["truncated"]
    beyond = expect_ok(session.file("read", "f", offset=12002))
    assert (beyond["content"], "has 12000 lines" in beyond["warnings"][0]) == ("", True)
    empty = expect_ok(session.file("read", "empty"))
    assert (empty["content"], empty["lines"], empty["truncated"]) == ("", 0, False)


def test_a_line_longer_than_a_page_is_explained_and_can_be_read_whole(session):
    text = "first\n" + "€" * 40000 + "\nlast\n"
    put(session, "f", text.encode())
    assert session.file("read", "f")["content"] == "first\n"
    long = session.file("read", "f", offset=2)
    assert (long["content"], long["truncated_by"]) == ("€" * (PAGE // 3), "line")
    assert str(long["next_byte_offset"]) in long["warnings"][0]
    assert session.file("read", "f", offset=long["next_offset"])["content"] == "last\n"
    assert "".join(page["content"] for page in pages(session, "f", "byte_offset")) == text


def test_bytes_are_read_exactly(session):
    data = bytes(range(256)) * 1000
    put(session, "f", data)
    read = pages(session, "f", "byte_offset", encoding="base64", max_bytes=128000)
    assert [base64.b64decode(page["content"]) for page in read] == [data[:128000]] * 2
    assert session.file("read", "f")["binary"]
    wrong = session.file("read", "f", encoding="base64", offset=2)
    expect_error(wrong, "rejected", "invalid_job", "byte_offset")


def test_a_directory_gives_its_entries(session):
    session.sh("mkdir -p d/sub; echo hi >d/a; ln -s a d/link; mkfifo d/pipe")
    first, second = pages(session, "d", "offset", limit=3)
    assert first["total"] == 4 and first["path"] == "/workspace/d"
    assert [tuple(entry.values()) for entry in first["entries"] + second["entries"]] == [
        ("a", "file", 3),
        ("link", "link", 0),
        ("pipe", "other", 0),
        ("sub", "folder", 0),
    ]
    assert "d" in [entry["name"] for entry in session.file("read", "/workspace")["entries"]]


def test_links_inside_the_workspace_and_aliases_are_followed(session):
    session.sh("mkdir -p a/b; ln -s /workspace/a abs; ln -s ../new a/b/rel")
    assert expect_ok(session.file("write", "abs/b/rel", content="1"))["created"]
    assert session.sh("cat a/new; readlink a/b/rel") == "1../new\n"
    expect_ok(session.register(SKILL, aliases=["/skills/kept"]))
    expect_error(session.file("read", "/skills/kept/data"), "rejected", "skill_not_active")
    expect_ok(session.activate("kept"))
    session.sh("rm -r .skills/kept")
    assert session.file("read", "/skills/kept/data")["content"] == "1"
    found = session.file("glob", pattern="/skills/kept/d*a")
    assert found["matches"] == ["/workspace/.skills/kept/data"]


def test_each_failure_has_its_code(session):
    session.sh("echo x >locked; chmod 400 locked; touch hidden; chmod 0 hidden; mkdir d")
    expect_error(session.file("read", "no/such"), "rejected", "not_found", "/workspace/no")
    expect_error(session.file("edit", "none", old="a", new="b"), "rejected", "not_found")
    expect_error(session.file("read", "hidden"), "rejected", "permission_denied")
    expect_error(session.file("write", "locked", content=""), "rejected", "permission_denied")
    expect_error(session.file("write", "d", content=""), "rejected", "invalid_path", "a directory")
    expect_error(session.file("write", "locked/x", content=""), "rejected", "invalid_path")
    expect_error(session.file("write", "n" * 300, content=""), "rejected", "invalid_path")
    damaged = session.file("write", "f", content="a$b", encoding="base64")
    expect_error(damaged, "rejected", "invalid_job", "content")
    assert session.sh("ls -A | grep -v '^.boxfleet$'; cat locked") == "d\nhidden\nlocked\nx\n"


def test_a_write_replaces_a_file_in_one_step_or_appends(session):
    assert session.file("write", "a/b/f", content="old\0")["size"] == 4
    session.sh("chmod 750 a/b/f; ln a/b/f before")
    assert not expect_ok(session.file("write", "a/b/f", content="new"))["created"]
    assert session.file("write", "a/b/f", content="er", mode="append")["size"] == 5
    assert session.sh("stat -c %a a/b/f; cat a/b/f before; ls -A a/b") == "750\nnewerold\0f\n"
    assert session.file("write", "a/b/f", content="")["size"] == 0
    put(session, "wide", "a\n".encode("utf-16"))
    expect_ok(session.file("write", "wide", content="é😀", mode="append"))
    assert bytes_of(session, "wide") == "a\né😀".encode("utf-16")


def test_an_edit_needs_exactly_one_match_or_all(session):
    session.sh("printf 'aaa b aaa' >f; chmod 755 f")
    expect_error(session.file("edit", "f", old="c", new="d"), "rejected", "no_match")
    twice = session.file("edit", "f", old="aaa", new="d")
    expect_error(twice, "rejected", "ambiguous_match", "2 times")
    assert session.file("edit", "f", old="aa", new="aaa", all=True)["replaced"] == 2
    assert session.file("edit", "f", old=" b ", new="")["size"] == 8
    assert session.sh("stat -c %a f; cat f") == "755\naaaaaaaa"


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_an_edit_keeps_charset_and_line_ends(session, end):
    forms = [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8")]
    forms += [(codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be")]
    for mark, charset in [*forms, (codecs.BOM_UTF32_LE, "utf-32-le")]:
        put(session, "f", mark + "café\none\ntwo\nend".replace("\n", end).encode(charset))
        assert session.file("read", "f", limit=1)["content"] == "café" + end
        expect_ok(session.file("edit", "f", old="é\none\r\n", new="€\n1\r\n"))
        expect_ok(session.file("edit", "f", old="two", new="2\nü"))
        wanted = "caf€\n1\n2\nü\nend".replace("\n", end)
        assert bytes_of(session, "f") == mark + wanted.encode(charset)


def test_an_edit_changes_no_other_byte(session):
    rest = b"\r\nd\r\n\xff\xc3\xa9" + b"." * 8192 + b"\0"
    put(session, "mixed", b"a\r\nb\nc" + rest)
    expect_ok(session.file("edit", "mixed", old="b\nc", new="B\nC"))
    assert bytes_of(session, "mixed") == b"a\r\nB\nC" + rest
    put(session, "legacy", b"caf\xe9")
    lacking = session.file("edit", "legacy", old="c", new="😀")
    expect_error(lacking, "rejected", "invalid_job", "U+1F600")
    put(session, "wide", "愀Ā".encode("utf-16"))  # between the two lie the bytes of an "a"
    expect_error(session.file("edit", "wide", old="a", new="b"), "rejected", "no_match")


def test_an_edit_finds_text_across_its_blocks(session):
    session.sh("seq 100000 | sed 's/.*/& the needle/' >f; sed 's/the needle/hay/' f >wanted")
    assert session.file("edit", "f", old="the needle", new="hay", all=True)["replaced"] == 100000
    session.sh("cmp f wanted")


@pytest.mark.both_builds
def test_a_file_of_5_gib_takes_no_memory_and_a_job_on_it_can_be_stopped(new_fleet):
    fleet = new_fleet(workers=1, profiles={"default": {"workspace_mb": 0}})
    session = fleet.session()
    session.sh("seq 3000 >log; truncate -s 5G log; printf '\\nlast\\n' >>log")
    [guest] = fleet.guests().values()
    expect_ok(session.file("read", "log"))
    [child] = descendants(guest)
    before = peak_mib(child)
    last = expect_ok(session.file("read", "log", offset=3002, timeout_sec=200))
    assert (last["content"], last["size"]) == ("last\n", 5 * 2**30 + 6)
    assert session.file("read", "log", byte_offset=5 * 2**30 + 1)["content"] == "last\n"
    assert peak_mib(child) - before < 8

    slow = session.file("edit", "log", old="last", new="x", timeout_sec=0.05)
    expect_error(slow, "timed_out", "timed_out", "timeout_sec")
    assert session.sh("ls -A | grep -v '^.boxfleet$'; tail -c 5 log; rm log") == "log\nlast\n"
