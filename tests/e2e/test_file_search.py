"""The file job's glob and grep."""

import pytest

from harness.client import expect_error, expect_ok
from harness.util import b64, descendants, is_sanitized, peak_mib


def globbed(session, pattern, path=None):
    found = expect_ok(session.file("glob", path, pattern=pattern))["matches"]
    return sorted(path.removeprefix("/workspace/") for path in found)


def grepped(session, pattern, path=None, **fields):
    found = expect_ok(session.file("grep", path, pattern=pattern, **fields))["matches"]
    return [(m["file"].removeprefix("/workspace/"), m["line"], m["content"]) for m in found]


def test_the_syntax_of_globs(session):
    session.sh(
        "mkdir -p s/t; touch a.py b.js .c.py é.c 'x[1].c' 'p+(q).c' s/d.py s/t/e.py s/t/f.ts"
    )
    for pattern, wanted in {
        "*.py": [".c.py", "a.py"],
        "**/*.py": [".c.py", "a.py", "s/d.py", "s/t/e.py"],
        "*/*.py": ["s/d.py"],
        "s/**": ["s/d.py", "s/t/e.py", "s/t/f.ts"],
        "./s/**/e.py": ["s/t/e.py"],
        "/workspace/s/d.py": ["s/d.py"],
        "**/*.{js,ts}": ["b.js", "s/t/f.ts"],
        "?.c": ["é.c"],
        "[a-b].*": ["a.py", "b.js"],
        "[!a].py": [],
        r"x\[1\].c": ["x[1].c"],
        "p+(q).c": ["p+(q).c"],
        "nowhere/*": [],
    }.items():
        assert globbed(session, pattern) == wanted, pattern
    assert globbed(session, "*.py", "s") == ["s/d.py"]
    expect_error(session.file("glob", "nowhere", pattern="*"), "rejected", "not_found")
    expect_error(session.file("glob", pattern="[z-a]"), "rejected", "invalid_job", "pattern")


def test_a_glob_gives_the_newest_first_in_pages(session):
    session.sh("for n in $(seq 150); do touch -d @$((n * 37 % 151)) f$n; done")
    by_age = [f"/workspace/f{n}" for n in sorted(range(1, 151), key=lambda n: -(n * 37 % 151))]
    first = session.file("glob", pattern="f*")
    assert (first["matches"], first["total"]) == (by_age[:100], 150)
    assert (first["truncated"], first["truncated_by"]) == (True, "matches")
    rest = session.file("glob", pattern="f*", offset=first["next_offset"])
    assert (rest["matches"], rest["truncated"]) == (by_age[100:], False)


def test_searches_leave_out_generated_files(session):
    session.sh(
        "for d in .git a/node_modules __pycache__ .venv myenv src; do "
        "mkdir -p $d; echo needle >$d/f; done; touch myenv/pyvenv.cfg; "
        r"printf 'needle\0' >src/a.bin; ln -s . src/again; ln -s f src/link"
    )
    assert grepped(session, "needle") == [("src/f", 1, "needle")]
    assert globbed(session, "**/*") == ["src/again", "src/f", "src/link"]
    assert "1 binary" in session.file("glob", pattern="**/*")["warnings"][0]
    assert globbed(session, "**/*.bin") == ["src/a.bin"]
    assert globbed(session, "a/node_modules/*") == ["a/node_modules/f"]
    assert grepped(session, "needle", ".git") == [(".git/f", 1, "needle")]
    assert "binary" in session.file("grep", "src/a.bin", pattern="needle")["warnings"][0]
    session.sh("chmod 0 src")
    assert "1 files or directories" in session.file("grep", pattern="needle")["warnings"][0]


def test_grep_matches_lines_in_any_charset(session):
    for charset in ("utf-8", "utf-16", "cp1252"):
        data = b64("one\r\n\r\nCafé two\r\nlast".encode(charset))
        expect_ok(session.file("write", f"d/{charset}.txt", content=data, encoding="base64"))
    names = ["d/cp1252.txt", "d/utf-16.txt", "d/utf-8.txt"]
    for pattern in ("Café", r"(?i)^cafÉ\s\w+$"):
        assert grepped(session, pattern) == [(name, 3, "Café two") for name in names]
    assert grepped(session, r"one\s") == []
    assert grepped(session, "^$|last", names[2]) == [(names[2], 2, ""), (names[2], 4, "last")]
    for include in ("*8.txt", "d/*-8.{txt,md}"):
        assert grepped(session, "one", include=include) == [(names[2], 1, "one")]
    session.sh(r"echo odd >$(printf 'n\377')")
    assert grepped(session, "odd", include="n?") == [("n\ufffd", 1, "odd")]


def test_grep_pages_and_truncates_long_lines(session):
    session.sh("seq 100000 >f; for n in $(seq 150); do printf 'wide%0600d\\n' 0; done >wide")
    first = session.file("grep", "f", pattern="777")
    assert (len(first["matches"]), first["truncated_by"]) == (200, "matches")
    rest = session.file("grep", "f", pattern="777", offset=first["next_offset"])
    lines = [match["line"] for match in first["matches"] + rest["matches"]]
    assert lines == [n for n in range(100001) if "777" in str(n)] and not rest["truncated"]

    wide = session.file("grep", pattern="^wide")
    assert (wide["truncated_by"], wide["next_offset"]) == ("bytes", len(wide["matches"]) + 1)
    assert {(len(match["content"]), match["cut"]) for match in wide["matches"]} == {(500, True)}

    session.sh("python3 -c \"print('é' * 2000000 + 'far' + 'é' * 2000000 + 'far\\nfar')\" >huge")
    (_, _, around), short = grepped(session, "far", "huge")
    assert (len(around), "éfaré" in around, short) == (500, True, ("huge", 2, "far"))
    assert grepped(session, "^é.*é$", "huge") == []


def test_a_bad_pattern_is_named(session):
    expect_error(session.file("grep", pattern="a("), "rejected", "invalid_job", "parenthesis")
    session.sh("printf '%060dxb' 0 >f")
    expect_error(session.file("grep", pattern="^(0+)+b"), "rejected", "invalid_job", "simplify")


@pytest.mark.both_builds
def test_a_tree_of_100000_files_takes_no_memory(new_fleet):
    fleet = new_fleet(workers=1)
    session = fleet.session()
    make = "import os\nfor n in range(100000):\n if n % 500 == 0: os.mkdir(d := f'd{n}')\n"
    make += " if n % 500 == 0: open(f'{d}/f', 'w').write(f'text {n}')\n"
    make += " else: os.link(f'{d}/f', f'{d}/f{n}')"
    expect_ok(session.run("exec", argv=["python3", "-c", make]))
    [guest] = fleet.guests().values()
    expect_ok(session.file("grep", "d0", pattern="none"))
    [child] = descendants(guest)
    before = peak_mib(child)
    found = expect_ok(session.file("grep", pattern=r"text 9950\d", timeout_sec=200))
    assert found["matches"][0]["file"] == "/workspace/d99500/f"
    assert session.file("glob", pattern="**/f*[0-9]", timeout_sec=200)["total"] == 99800
    assert is_sanitized(child) or peak_mib(child) - before < 2


def test_grep_names_the_links_that_it_skipped(session):
    session.sh(
        "mkdir etc lib; echo needle > lib/release; echo hay > etc/hosts; cd etc; "
        "ln -s ../lib/release os-release; ln -s ../lib/release release; ln -s ../lib other"
    )

    def warnings(**fields):
        return expect_ok(session.file("grep", "etc", pattern="needle", **fields))["warnings"]

    skipped = 'these links are searched only if "path" names them: '
    assert warnings(include="os-release") == [skipped + "os-release"]
    files, directories = warnings()
    assert sorted(files.removeprefix(skipped).split(", ")) == ["os-release", "release"]
    assert directories.endswith(": other")
    assert "selects none" in warnings(include="absent")[0]
    assert grepped(session, "needle", "etc/os-release") == [("etc/os-release", 1, "needle")]
