"""Jobs that fail or find nothing: they leave nothing behind, and say what was probably meant."""

import os
import signal
import unicodedata
from pathlib import Path

import pytest

from harness.client import expect_error, expect_ok
from harness.util import descendants, wait_for

HUGE_EDIT = {"old": "a", "new": "b" * 500_000, "all": True}
LIST = "ls -A | grep -v '^.boxfleet$'"


def test_an_edit_that_times_out_stops_at_once_and_leaves_nothing(session):
    session.file("write", "f", content="a" * 40_000)
    result = session.file("edit", "f", timeout_sec=0.2, **HUGE_EDIT)
    expect_error(result, "timed_out", "timed_out")
    assert session.sh(f"{LIST}; wc -c <f") == "f\n40000\n"


def writes_to_workspace(pid):
    return any(
        "/workspace/" in os.readlink(fd) and not os.readlink(fd).endswith("/f")
        for fd in Path(f"/proc/{pid}/fd").iterdir()
        if fd.exists()
    )


def test_an_edit_whose_process_is_killed_leaves_nothing(new_fleet):
    fleet = new_fleet(workers=1)
    session = fleet.session()
    session.file("write", "f", content="a" * 40_000)
    [guest] = fleet.guests().values()
    [child] = descendants(guest)
    job = session.client.send(session.job("file", op="edit", path="f", **HUGE_EDIT))
    wait_for(lambda: writes_to_workspace(child), "the edit to write")
    os.kill(child, signal.SIGKILL)
    expect_error(session.client.result(job), "lost", "sandbox_lost")
    assert session.sh(f"{LIST}; wc -c <f") == "f\n40000\n"


def test_a_write_that_fails_leaves_no_new_directories(session):
    session.sh("mkdir kept")
    for path in ("kept/a/b/" + "n" * 300, "c/" + "n" * 300 + "/f"):
        expect_error(session.file("write", path, content="x"), "rejected", "invalid_path")
    assert session.sh(f"{LIST}; ls -A kept") == "kept\n"


def nfd(text):
    return unicodedata.normalize("NFD", text)


SIMILAR = [
    ("Report.PDF", "report.pdf"),
    ("Docs/ОТЧЁТ.txt", "docs/отчёт.txt"),
    ("café.txt", nfd("café.txt")),
    (nfd("Résumé"), "résumé"),
    ("보고서", nfd("보고서")),
    ("データ", nfd("データ")),
    ("Shot 9.41 AM.png", "Shot 9.41\u202fAM.png"),
    ("it's - v2", "it\u2019s \u2013 v2"),
    ("notes", "\ufeffnotes "),
    ("a(1).txt", "a\uff081\uff09.txt"),
    ("copy", "\u0441opy"),
    ("src\\main.py", "src/main.py"),
]


def test_a_missing_file_is_answered_with_one_that_looks_the_same(session):
    for _, actual in SIMILAR:
        expect_ok(session.file("write", actual, content="x"))
    for asked, actual in SIMILAR:
        expect_error(session.file("read", asked), "rejected", "not_found", f'"/workspace/{actual}"')
    edited = session.file("edit", "REPORT.pdf", old="x", new="y")
    expect_error(edited, "rejected", "not_found", "report.pdf")
    expect_error(session.file("grep", "SRC", pattern="x"), "rejected", "not_found", "/src")
    for unlike in ("report.pdx", "계획서", "cafe.txt"):
        assert "mean" not in session.file("read", unlike)["error"]["message"]
    session.sh(r"touch $(printf 'n\377')")
    expect_error(session.file("read", "n\ufffd"), "rejected", "not_found", r"n\xff", "rename")


def found(session, op, pattern, path=None, **fields):
    matches = expect_ok(session.file(op, path, pattern=pattern, **fields))["matches"]
    return [(m["file"] if op == "grep" else m).removeprefix("/workspace/") for m in matches]


def make(session, *paths):
    for path in paths:
        expect_ok(session.file("write", path, content="f(x)\n"))


def test_a_search_finds_what_was_plainly_meant(session):
    wanted = {
        "app/[id]/**": "app/[id]/page.tsx",
        "app/[[...slug]]/*.{ts,tsx}": "app/[[...slug]]/page.tsx",
        "app/[post-id]/*": "app/[post-id]/page.tsx",
        "{{name}}/{id}.py": "{{name}}/{id}.py",
        "**/node_modules/e/package.json": "a/node_modules/e/package.json",
        "**/.git/config": "a/.git/config",
        "**/kept.py": "lib/venv/kept.py",
    }
    make(session, *wanted.values())
    for pattern, path in wanted.items():
        assert found(session, "glob", pattern) == [path]
        assert found(session, "grep", "x", include=pattern) == [path]
    for include in ("./venv/*.py", "lib/venv/*.py", "/workspace/lib/**/*.py"):
        assert found(session, "grep", "x", "lib", include=include) == ["lib/venv/kept.py"]


def test_a_search_that_finds_nothing_says_why(session):
    make(session, "src/a.py", "B.PDF", "node_modules/e/only.js")
    session.sh("ln -s src link; printf 'z\\0' >wide")
    for op, pattern, fields, cause in [
        ("glob", "*.py", {}, "/workspace/src/a.py is in a subdirectory"),
        ("glob", "*.pdf", {}, "/workspace/B.PDF differs in case"),
        ("glob", "**/src", {}, "/workspace/src is a directory"),
        ("glob", "SRC/*", {}, '"/workspace/src"'),
        ("glob", "src\\*.py", {}, "backslash"),
        ("glob", "**/only.js", {}, "names them: node_modules"),
        ("glob", "*/none", {}, "names them: link"),
        ("grep", "x", {"include": "*.py,*.js"}, "braces"),
        ("grep", "x", {"include": ".py"}, "star"),
        ("grep", "x", {"include": "*.js"}, "names them: node_modules"),
        ("grep", "f(x)", {}, "plain text"),
        ("grep", r"f\|g", {}, "a|b"),
        ("grep", r"\)\nf", {}, "one line at a time"),
        ("grep", "z", {}, "/workspace/wide was not searched"),
    ]:
        result = expect_ok(session.file(op, pattern=pattern, **fields))
        assert result["matches"] == []
        assert cause in " ".join(result.get("warnings", [])), (pattern, result)
    assert not session.file("glob", pattern="**/*.py").get("warnings")


def test_the_users_own_files_come_first(session):
    own = ["p/keep.log", "p/nested/a.log", "p/src/main.c", "p/src/top"]
    generated = [
        ".cache/go-build/x",
        "go/pkg/mod/x",
        "p/a.log",
        "p/dist/0",
        "p/local",
        "p/src/g/h/x",
    ]
    generated += ["p/target/x", "p/top"]
    make(session, *reversed(own), "p/.github/ci.yml", *generated)
    session.sh(
        r"cd p; printf '\357\273\277dist/\r\n*.log\n!keep.log\n/top\n**/g/**/x\n' >.gitignore; "
        "mkdir -p .git/info nested/.git; echo local >.git/info/exclude; touch target/CACHEDIR.TAG"
    )
    assert found(session, "grep", r"f\(") == [*own, "p/.github/ci.yml", *generated]
    assert found(session, "grep", r"f\(", "p/src") == [*own[2:], "p/src/g/h/x"]
    globbed = found(session, "glob", "**/*")
    assert set(globbed[:5]) == {*own, "p/.gitignore"} and globbed[5] == "p/.github/ci.yml"

    session.sh("for n in $(seq 300); do echo 'f(x)' >p/dist/$n; done")
    first = session.file("grep", pattern=r"f\(")
    rest = found(session, "grep", r"f\(", offset=first["next_offset"])
    paths = [match["file"].removeprefix("/workspace/") for match in first["matches"]] + rest
    assert paths[:4] == own and len(set(paths)) == len(paths) == 313


def test_a_workdir_that_had_to_be_made_is_reported(session):
    made = expect_ok(session.exec("pwd", workdir="rpeo/src"))
    assert made["warnings"] == ["the workdir /workspace/rpeo/src did not exist, and was made"]
    assert not session.exec("pwd", workdir="rpeo/src").get("warnings")
    started = session.process("start", "p", command="true", workdir="other")
    assert "/workspace/other did not exist" in started["warnings"][0]


@pytest.mark.parametrize("field", ["memory_mb", "cpu", "image", "network", "owner"])
def test_a_field_that_is_like_no_other_gets_no_suggestion(session, field):
    result = session.exec("true", **{field: 1})
    expect_error(result, "rejected", "invalid_job", field, "timeout_sec", "workdir")
    assert "mean" not in result["error"]["message"]


def test_a_write_to_a_path_with_a_final_slash_makes_no_file(session):
    expect_error(session.file("write", "out/", content=""), "rejected", "invalid_path", "slash")
    assert session.sh("ls") == ""
