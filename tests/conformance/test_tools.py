"""File jobs and named processes, which need nothing of the backend or the image."""

import base64

import pytest

from harness.client import expect_ok
from harness.util import HOLD, b64

pytestmark = pytest.mark.both_builds


def test_files_are_written_found_edited_and_read(session):
    expect_ok(session.file("write", "src/报告.py", content="a = 'é'\nb = 2\n"))
    expect_ok(session.file("write", "logo.png", content=b64(b"\x89\0\xff"), encoding="base64"))
    assert session.file("glob", pattern="**/*.py")["matches"] == ["/workspace/src/报告.py"]
    assert session.file("grep", pattern=r"'\w'")["matches"] == [
        {"file": "/workspace/src/报告.py", "line": 1, "content": "a = 'é'"}
    ]
    assert session.file("edit", "src/报告.py", old="é", new="ü")["replaced"] == 1
    assert session.sh("cat src/*.py") == session.file("read", "src/报告.py")["content"]
    assert session.sh("head -n 1 src/*.py") == "a = 'ü'\n"
    image = session.file("read", "logo.png", encoding="base64")
    assert base64.b64decode(image["content"]) == b"\x89\0\xff"
    session.sh("ln -s /tmp out")
    expect_ok(session.file("write", "out/x", content="through"))
    assert session.sh("cat /tmp/x") == "through"


def test_an_edit_that_cannot_finish_leaves_nothing(session):
    expect_ok(session.file("write", "d/f", content="a" * 40_000))
    result = session.file("edit", "d/f", old="a", new="b" * 500_000, all=True, timeout_sec=0.2)
    assert not result["ok"]  # it times out, or fills a small disk first
    assert session.sh("ls -A d; wc -c <d/f").split() == ["f", "40000"]


def test_a_process_answers_while_a_command_runs(fleet, session):
    echo = session.spawn("echo", 'while read -r line; do echo "<$line>"; touch "$line"; done')
    job = session.start(HOLD)
    fleet.await_file(session, "begun")
    echo.write("one\n")
    echo.expect("<one>\n")
    assert not fleet.client.results[job]
    echo.write("go\n", eof=True)
    assert (echo.finish()["exit_code"], echo.text) == (0, "<one>\n<go>\n")
    expect_ok(fleet.client.result(job))


def test_a_process_can_have_a_terminal(session):
    shell = session.spawn("shell", argv=["sh", "-i"], pty=True, rows=30, columns=100)
    shell.write("stty size\n")
    shell.expect("30 100\r\n")
    shell.write("stty size; sh -c 'echo asle\"\"ep; exec sleep 600'\n", rows=31)
    shell.expect("31 100\r\nasleep")
    shell.write("\x03")
    shell.write("exit 7\n")
    assert shell.finish()["exit_code"] == 7
