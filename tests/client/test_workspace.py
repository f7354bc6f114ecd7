"""Files and named processes."""

import hashlib
import os
import signal

import pytest
from boxfleet import errors
from boxfleet._connection import Scope

from client.support import kafka_only
from harness.util import PATIENCE


def read_until(process, ending):
    text = ""
    while not text.endswith(ending):
        output = process.read(wait_sec=PATIENCE)
        assert output.stdout, output
        text += output.stdout
    return text


def test_files_are_written_edited_read_and_found(session):
    files = session.files
    assert files.write("src/a.py", "one\ntwo\n").path == "/workspace/src/a.py"
    assert files.write("src/a.py", "twö\n", append=True).size == 13
    with pytest.raises(errors.AmbiguousMatch):
        files.edit("src/a.py", "tw", "T")
    assert files.edit("src/a.py", "tw", "T", all=True).replaced == 2
    page = files.read("src/a.py", offset=2, limit=1)
    assert (page.content, page.next_offset) == ("To\n", 3)
    assert [(entry.name, entry.type) for entry in files.read("src").entries] == [("a.py", "file")]
    assert files.glob("**/*.py").matches == ("/workspace/src/a.py",)
    found = files.grep("^T", include="*.py").matches
    assert [(match.line, match.content) for match in found] == [(2, "To"), (3, "Tö")]
    with pytest.raises(errors.InvalidPath):
        files.read("src/a.py/below")
    assert files.read("/etc/passwd").content == session.exec("cat /etc/passwd").stdout
    with pytest.raises(errors.PermissionDenied):
        files.write("/etc/passwd", "")


def test_the_bytes_of_a_folder_are_a_typed_error(session):
    session.files.write("d/f", "")
    with pytest.raises(errors.InvalidPath, match="/workspace/d is a directory"):
        session.files.read_bytes("d")


def test_a_file_that_was_not_collected_is_a_typed_error(session):
    turn = session.turn()
    session.exec(f"ln -s /etc {turn.outbox}/link")
    collected = turn.collect()
    with pytest.raises(errors.NotFound, match="no such file"):
        collected.read("chart.png")
    with pytest.raises(errors.NotFound, match=r"not collected: .*link"):
        collected.read("link")


@pytest.mark.parametrize("text", ["", "é\n", "é😀\x01\x01" * 70_000], ids=len)
def test_text_is_appended_in_the_encoding_of_the_file(session, text):
    session.files.write("wide", "a\n".encode("utf-16"))
    session.files.write("wide", text, append=True)
    assert session.files.read_bytes("wide") == f"a\n{text}".encode("utf-16")


def test_a_folder_is_attached_as_its_files(session, tmp_path, caplog):
    folder = tmp_path / "data"
    for name in ("a.txt", "sub/a.txt", "sub/b.csv", ".git/config", "../secret"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    (folder / "link").symlink_to(tmp_path / "secret")
    turn = session.turn(attachments=[folder])
    assert {file.name: session.files.read(file.path).content for file in turn.files} == {
        "a.txt": "a.txt",
        "a-2.txt": "sub/a.txt",
        "b.csv": "sub/b.csv",
    }
    assert "link is not attached" in caplog.text


@pytest.mark.parametrize("size", [0, 512 << 10, (2 << 20) + 1])
def test_bytes_of_any_size_are_written_and_read_back(session, size):
    data = os.urandom(size)
    session.files.write("data", "older")
    assert session.files.write("data", data).size == size
    assert session.files.read_bytes("data") == data


def test_a_process_is_fed_read_and_found_again(session):
    process = session.start("echo", ["cat"])
    with pytest.raises(errors.ProcessExists):
        session.start("echo", "cat")
    process.write("one\n")
    assert read_until(process, "\n") == "one\n"
    assert [(each.name, each.running) for each in session.processes()] == [("echo", True)]

    elsewhere = session.process("echo", cursor=process.cursor)
    elsewhere.write(b"\xff", eof=True)
    assert elsewhere.read(wait_sec=PATIENCE, binary=True).stdout_data == b"\xff"
    assert elsewhere.read(wait_sec=PATIENCE).exit_code == 0


def test_input_that_is_larger_than_a_job_ends_after_its_last_piece(session):
    process = session.start("count", "wc -c")
    process.write(bytes(600_000), eof=True)
    assert read_until(process, "\n") == "600000\n"


def test_a_write_waits_for_room_and_an_error_says_how_far_it_got(session):
    data = os.urandom(5_000_000)
    process = session.start("slow", "until test -e go; do sleep 0.05; done; sleep 0.3; sha256sum")
    with pytest.raises(errors.ProcessBusy, match=r"no room .* of 5000000 bytes") as caught:
        process.write(data, eof=True, wait_sec=0.1)
    assert f"the first {caught.value.delivered} of" in str(caught.value)
    session.files.write("go", "")
    process.write(data[caught.value.delivered :], eof=True)
    assert read_until(process, "\n").split()[0] == hashlib.sha256(data).hexdigest()


@kafka_only
def test_a_file_that_fails_midway_says_how_far_it_got(session_without_blobs, monkeypatch):
    session, run = session_without_blobs, Scope.run

    async def refuse_appends(scope, *args, **fields):
        if fields.get("mode") == "append":
            raise errors.Unavailable("Kafka is away")
        return await run(scope, *args, **fields)

    monkeypatch.setattr(Scope, "run", refuse_appends)
    with pytest.raises(errors.Unavailable, match=r"away .the first 524288 of 600000") as caught:
        session.files.write("data", bytes(600_000))
    assert caught.value.delivered == len(session.files.read_bytes("data"))


def test_a_terminal_is_resized_and_stopped(session):
    process = session.start("shell", "read line; stty size; sleep 1000", pty=True)
    process.resize(33, 111)
    process.write("\n")
    read_until(process, "33 111\r\n")
    assert not process.stop().running


def test_a_process_has_a_pid_and_takes_signals(session):
    process = session.start("p", "trap 'echo hup' HUP; echo $$; while :; do sleep 0.05; done")
    assert read_until(process, "\n") == f"{process.pid}\n"
    assert process.signal(signal.SIGHUP).pid == process.pid
    while "hup" not in process.read(wait_sec=PATIENCE).stdout:
        assert session.processes()[0].running
    process.signal(9)
    while (output := process.read(wait_sec=PATIENCE)).running:
        pass
    assert output.signal == 9


def test_a_process_has_a_label_a_first_output_and_named_readers(session):
    quick = session.start("quick", "cat", stdin="in", eof=True, wait_sec=PATIENCE)
    assert (quick.first_output.stdout, quick.first_output.exit_code) == ("in", 0)
    assert quick.read().stdout == ""
    with pytest.raises(errors.InvalidJob):
        session.start("p", "cat", workdir="missing", workdir_must_exist=True)

    process = session.start("p", "echo early; cat", label="mine")
    assert (process.first_output, session.processes()[1].label) == (None, "mine")
    assert read_until(process, "\n") == "early\n"
    attached = session.attach(process.pid)
    attached.write("late", eof=True)
    options = {"wait_sec": PATIENCE, "reader": "r", "hold_sec": 5, "wait_for_save": True}
    outputs = [attached.read(**options)]
    while outputs[-1].running:
        outputs.append(attached.read(**options))
    assert ("".join(output.stdout for output in outputs), outputs[-1].saved) == ("late", True)


def test_a_lossless_process_waits_for_its_reader(session):
    process, total = session.start("p", "head -c 1500000 /dev/zero", lossless=True), 0
    while True:
        output = process.read(wait_sec=PATIENCE, binary=True)
        total += len(output.stdout_data)
        if not (output.running or output.truncated):
            break
    assert total == 1_500_000
