"""boxfleet cp"""

import os
import pty
import subprocess
import tarfile

import pytest

from harness.skills import Link, tar_of
from harness.util import clean_env, wait_for

ODD = ["-rf", "a b", "new\nline", "$(touch pwned)", "`x`;'\"", "back\\slash", "日本語", "*", " "]


def tree(root):
    """What a copy must keep."""
    found = {}
    for path in root.rglob("*"):
        if path.is_symlink():
            value = os.readlink(path)
        else:
            value = path.is_dir() or (path.read_bytes(), bool(path.stat().st_mode & 0o100))
        found[str(path.relative_to(root))] = value
    return found


@pytest.fixture
def cp(fleet, session, tmp_path):
    """Runs the command in tmp_path. A leading @ stands for the session and its colon."""

    def run(*words, code=0):
        words = [f"{session.name}:{word[1:]}" if word[0] == "@" else word for word in words]
        tenant = session.common["tenant"]
        done = fleet.cli("cp", "--tenant", tenant, "--", *words, cwd=tmp_path, errors="replace")
        assert done.returncode == code and (code or not done.stderr), done.stderr
        return done.stderr

    return run


def test_a_directory_goes_in_and_comes_out_the_same(cp, fleet, session, tmp_path):
    source = tmp_path / "source"
    (source / "deep/er/empty").mkdir(parents=True)
    for name in [*ODD, os.fsdecode(b"latin\xe9"), ".hidden", "n" * 255]:
        (source / "deep" / name).write_bytes(os.fsencode(name))
    (source / "nothing").touch()
    (source / "run").touch(0o755)
    (source / "large").write_bytes(os.urandom(3 << 20))
    (source / "deep/link").symlink_to("../run")

    cp("source", "@")
    assert tree(fleet.workspace(session) / "source") == tree(source)
    cp("@source", "back")
    assert tree(tmp_path / "back") == tree(fleet.workspace(session) / "source") == tree(source)
    assert session.sh("ls -A /tmp") == ""


@pytest.mark.parametrize("name", ODD[:5])
def test_a_name_is_never_read_as_shell_text(cp, fleet, session, tmp_path, name):
    (tmp_path / name).write_text("data")
    cp(name, f"@{name}/")
    assert (fleet.workspace(session) / name / name).read_text() == "data"
    cp(f"@{name}/{name}", "back/")
    assert tree(tmp_path / "back") == {name: (b"data", False)}
    assert session.sh("find . -name pwned") == ""


@pytest.mark.parametrize("size", [0, 10, 1 << 20])
def test_a_file_keeps_its_bytes_and_stays_executable(cp, session, tmp_path, size):
    data = os.urandom(size)
    (tmp_path / "tool").write_bytes(data)
    (tmp_path / "tool").chmod(0o755)
    (tmp_path / "back").write_text("replaced")
    cp("tool", "@/workspace/new/bin/renamed")
    cp("@new/bin/renamed", "back")
    assert tree(tmp_path) == {"tool": (data, True), "back": (data, True)}
    assert session.sh("wc -c < new/bin/renamed") == f"{size}\n"


def test_where_a_directory_lands(cp, session, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/f").touch()
    cp("a", "@x/b")
    cp("a/", "@x/b")
    cp("a/.", "@x")
    assert session.sh("find x -type f | sort").split() == ["x/b/a/f", "x/b/f", "x/f"]
    cp("@x/b/a/.", ".")
    cp("@x/b/a/", "a")
    cp("@", "all")
    assert {"f", "a/a/f", "all/x/f"} <= tree(tmp_path).keys()


def test_any_path_can_be_copied_to_and_from(cp, session, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/f").write_text("first")
    (tmp_path / "a/f").chmod(0o444)
    cp("a", "@/tmp")
    (tmp_path / "second").write_text("second")
    cp("second", "@/tmp/a/f")
    cp("@/tmp", "back")
    assert tree(tmp_path / "back") == {"a": True, "a/f": (b"second", False)}
    cp("@/proc/version", ".")
    assert (tmp_path / "version").read_text() == session.sh("cat /proc/version")


def test_what_is_skipped_is_named(cp, session, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/good").write_text("good")
    os.mkfifo(tmp_path / "in/pipe")
    assert "skipped pipe" in cp("in", "@", code=1)
    session.sh("cd in; mkfifo fifo; touch shut; chmod 0 shut; ln -s /usr away; ln good twin")
    said = cp("@in", "out", code=1)
    assert all(name in said for name in ["fifo", "shut", "away"])
    assert tree(tmp_path / "out") == {"good": (b"good", False), "twin": (b"good", False)}


def test_links_at_the_destination_are_not_written_through(cp, session, tmp_path):
    for folder in ["outside", "out"]:
        (tmp_path / folder).mkdir()
    (tmp_path / "outside/file").write_text("mine")
    (tmp_path / "out/folder").symlink_to("../outside")
    (tmp_path / "out/file").symlink_to("../outside/file")
    session.sh("mkdir -p d/folder; echo theirs | tee d/file d/folder/file")
    assert "folder/file" in cp("@d/.", "out", code=1)
    assert "is a link" in cp("@d/folder", "out", code=1)
    assert tree(tmp_path / "outside") == {"file": (b"mine", False)}


def test_no_tar_from_a_sandbox_writes_outside(new_fleet, tmp_path):
    entries = {
        "../escaped": "x",
        f"{tmp_path}/absolute": "x",
        "up": Link(".."),
        "a/root": Link(".."),
        "a/root/through": "x",
        "chain": Link("a/root/.."),
        "moved": {"type": tarfile.LNKTYPE, "linkname": "a/root"},
        "hard": {"type": tarfile.LNKTYPE, "linkname": "../mine"},
        "good": "x",
    }
    (tmp_path / "mine").touch()
    fleet = new_fleet(workers=1)
    session = fleet.session()
    session.sh("mkdir d")
    # Jobs that queue between the command's replace the tar after it is packed.
    (fleet.workspace(session) / "bad.tar").write_bytes(tar_of(entries))
    argv = fleet.cli_argv("cp", f"{session.name}:d", tmp_path / "out")
    hold = "touch held{0}; until [ -e go{0} ]; do sleep 0.02; done"
    session.start(hold.format(0))
    held = fleet.await_file(session, "held0")
    with subprocess.Popen(argv, env=clean_env(), stderr=subprocess.PIPE, text=True) as process:
        for step, job in enumerate([hold.format(1), "cp bad.tar /tmp/.boxfleet-cp-*"]):
            fleet.await_file(session, f"held{step}")
            wait_for(lambda: fleet.session_record(session)["queued"] == "1", "the command's job")
            session.start(job)
            wait_for(lambda: fleet.session_record(session)["queued"] == "2", "the next to queue")
            held.with_name(f"go{step}").touch()
        said = process.communicate()[1]
    assert process.returncode == 1 and said.count("skipped") == 7, said
    assert tree(tmp_path).keys() == {"mine", "out", "out/a", "out/a/root", "out/good"}


def test_mistakes_are_named(cp, session, tmp_path):
    (tmp_path / "file").touch()
    assert "no file or directory /workspace/absent" in cp("@absent", "out", code=1)
    assert "No such file" in cp("absent", "@", code=1)
    assert "Read-only" in cp("file", "@/usr/file", code=1)
    assert "SESSION:PATH" in cp("file", "other", code=2)
    assert "SESSION:PATH" in cp("@a", "@b", code=2)
    assert tree(tmp_path).keys() == {"file"}
    assert session.sh("ls -A /tmp") == ""


def test_a_terminal_shows_progress(fleet, tmp_path):
    session = fleet.session()
    session.start("touch held; until [ -e go ]; do sleep 0.02; done")
    held = fleet.await_file(session, "held")
    screen, terminal = pty.openpty()
    argv = fleet.cli_argv("cp", __file__, f"{session.name}:")
    with subprocess.Popen(argv, env=clean_env(), stderr=terminal) as process:
        shown = b""
        while b"copying: " not in shown:
            shown += os.read(screen, 100)
        held.with_name("go").touch()
    os.close(screen)
    os.close(terminal)
    assert process.returncode == 0


def test_both_ways_on_s3(new_fleet, place, tmp_path):
    fleet = new_fleet(workers=1, blobs=place.url, env=place.env)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/large").write_bytes(os.urandom(17 << 20))
    assert fleet.cli("cp", tmp_path / "in", "a:b:/workspace").returncode == 0
    assert fleet.cli("cp", "a:b:/workspace/in", tmp_path / "out").returncode == 0
    assert tree(tmp_path / "out") == tree(tmp_path / "in")


def test_private_files_stay_private(cp, session, tmp_path):
    (tmp_path / "keys/inner").mkdir(parents=True, mode=0o700)
    (tmp_path / "keys/inner/key").touch(mode=0o600)
    cp("keys/inner/key", "@~/key")
    cp("keys", "@")
    assert session.sh("stat -c %a key") == "600\n"
    cp("@key", "back")
    cp("@keys", "all")
    modes = [
        (tmp_path / path).stat().st_mode & 0o777 for path in ("back", "all/inner", "all/inner/key")
    ]
    assert modes == [0o600, 0o700, 0o600]


def test_a_directory_does_not_replace_a_file_in_the_sandbox(cp, session, tmp_path):
    (tmp_path / "z/a").mkdir(parents=True)
    session.sh("mkdir z; echo kept > z/a")
    assert "z/a is not a directory" in cp("z", "@", code=1)
    assert session.sh("cat z/a") == "kept\n"


def test_a_log_that_is_open_can_be_fetched(cp, session, tmp_path):
    session.sh("exec > log; echo so far; sleep 600 &")
    cp("@log", "log")
    assert (tmp_path / "log").read_text() == "so far\n"
