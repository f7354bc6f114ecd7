"""A write through a hard link that is gone is saved, and finding it costs no walk."""

import os

import pytest

from harness.saver import EVADE_SECCOMP, new_saver

MAKE_TREE = "for d in $(seq 30); do mkdir -p d$d/sub; seq $d > d$d/sub/f; done"
WRITTEN = "workspace/d1/sub/f"
PYTHON = "python3 -Sc 'import ctypes, os, threading; {}'"

SEEN = {
    "ln": "ln d1/sub/f x; echo 1 >> x; rm x",
    "absolute": "ln /workspace/d1/sub/f x; echo 1 >> x; rm x",
    "new_directory": "cp -al d1 copy; echo 1 >> copy/sub/f; rm -r copy",
    "replaced": "ln d1/sub/f x; echo 1 >> x; : > y; mv y x; rm x",
    "thread": PYTHON.format(
        'threading.Thread(target=lambda: ctypes.CDLL(None).link(b"d1/sub/f", b"x")).start()'
    )
    + "; echo 1 >> x; rm x",
    "directory_descriptor": PYTHON.format(
        'os.link("f", "x", src_dir_fd=os.open("d1/sub", 0), follow_symlinks=False)'
    )
    + "; echo 1 >> x; rm x",
}
UNSEEN = {
    "symbolic_link": "ln -s d1/sub s; ln s/f x; echo 1 >> x; rm s x",
    "followed": "ln -s d1/sub/f s; ln -L s x; echo 1 >> x; rm s x",
    "descriptor": "ln -L /proc/self/fd/0 x < d1/sub/f; echo 1 >> x; rm x",
    "not_dumpable": PYTHON.format('ctypes.CDLL(None).prctl(4, 0); os.link("d1/sub/f", "x")')
    + "; echo 1 >> x; rm x",
    "many_links": "ln d1/sub/f x; echo 1 >> x; rm x; : > /tmp/y; "
    + PYTHON.format('[(os.link("/tmp/y", "/tmp/z"), os.unlink("/tmp/z")) for _ in range(5000)]')
    + "; rm /tmp/y",
    "io_uring": f"{EVADE_SECCOMP}; ln d1/sub/f x; echo 1 >> x; rm x",
}


def make_tree(saver):
    """Its files are settled, so that a save has no other reason to look at them."""
    saver.sh(MAKE_TREE)
    saver.check()


def change_unnoticed(saver):
    """From outside the sandbox and without an event, so that only a walk finds it."""
    os.link(saver.guest.workspace / "d30/sub/f", outside := saver.guest.top / "outside")
    outside.write_text("found by a walk")
    outside.unlink()
    return "workspace/d30/sub/f"


@pytest.mark.parametrize("way", SEEN | UNSEEN)
def test_a_write_through_a_name_that_is_gone_is_saved(saver, way):
    make_tree(saver)
    saver.sh((SEEN | UNSEEN)[way])
    assert saver.check().paths() == [WRITTEN]


@pytest.mark.parametrize("way", SEEN | UNSEEN)
def test_only_a_link_to_an_unknown_file_costs_a_walk(watched, way):
    make_tree(watched)
    unnoticed = change_unnoticed(watched)
    watched.sh((SEEN | UNSEEN)[way])
    assert set(watched.save().paths()) == ({WRITTEN} if way in SEEN else {WRITTEN, unnoticed})


def test_a_commit_to_git_costs_no_walk_even_after_one_was_needed(watched):
    make_tree(watched)
    watched.sh(UNSEEN["followed"])
    watched.check()
    watched.sh("sleep 600 > /dev/null 2>&1 &")
    unnoticed = change_unnoticed(watched)
    watched.sh("git init -q; git add d2; git -c user.name=n -c user.email=e commit -qm first")
    write = {"op": "write", "path": "/workspace/new/file"}
    watched.sh(file=write, raw=b"text")
    paths = watched.save().paths()
    assert {"workspace/.git/index", "workspace/new/file"} <= set(paths) and unnoticed not in paths


def test_a_link_that_has_been_saved_is_followed_into_a_new_directory(watched):
    make_tree(watched)
    watched.sh("ln d1/sub/f x")
    watched.check()
    watched.sh("mkdir new; mv x new; echo 1 >> new/x; rm -r new")
    assert set(watched.check().paths()) == {"workspace/x", WRITTEN}


def test_symbolic_links_and_pipes_keep_their_other_names(saver):
    saver.sh("ln -s target s; mkfifo p; mkdir d; ln s p d")
    with new_saver() as other:
        other.restore(saver.check().tree)
        assert other.sh("stat -c %h s p")["raw"] == b"2\n2\n"
        assert other.check().changes == []
        for change in "ln s third", "touch -h -d @5 d/s; chmod 600 p", "rm d/p third":
            other.sh(change)
            other.check()


def test_a_link_fails_as_it_would_without_the_filter(watched):
    make_tree(watched)
    for source, target, cause in ("none", "x", "No such"), ("d1/sub/f", "d2/sub/f", "exists"):
        watched.sh(f"ln {source} {target} 2>&1 | grep '{cause}'")
    watched.python("import ctypes; assert ctypes.CDLL(None).link(8, b'x') == -1")
    assert watched.check().changes == []
