"""The trees of files that the snapshot suites work on."""

import itertools
import os
import shutil
import stat
from pathlib import Path
from typing import NamedTuple

import pytest

SOURCES = ("/usr/include", "/usr/share", "/usr/lib")
COPIES = 10
TRUNCATED_BYTES = 200
NOTE = "note"  # the file of the small writes


class Tree(NamedTuple):
    path: Path
    files: list[str]
    bytes: int

    def __str__(self):
        return f"{len(self.files):,} files"

    @property
    def note(self):
        """Beside the middle file, so that a change to it is as deep as a typical one."""
        return os.path.join(os.path.dirname(self.files[len(self.files) // 2]), NOTE)


def installed_files(sources):
    """The path and size of each regular file that anyone may read, in a fixed order."""
    for source in sources:
        for folder, folders, names in os.walk(source):
            folders.sort()
            for path in (os.path.join(folder, name) for name in sorted(names)):
                status = os.lstat(path)
                if stat.S_ISREG(status.st_mode) and status.st_mode & stat.S_IROTH:
                    yield path, status.st_size


def choose(files, count, total):
    """The first `count` files under the lowest size limit with which they have `total` bytes."""
    for limit in (1024 * 2 ** (step / 8) for step in range(128)):
        chosen = list(itertools.islice((file for file in files if file[1] <= limit), count))
        if len(chosen) == count and sum(size for _, size in chosen) >= total:
            return chosen
    pytest.skip(f"it needs {count:,} files with {total:,} bytes below {', '.join(SOURCES)}")


def copy_installed(target, count, total):
    files = list(itertools.islice(installed_files(SOURCES), 5 * count))
    chosen = choose(files, count, total)
    names = [os.path.relpath(path, "/usr") for path, _ in chosen]
    _make_folders(target, names)
    for name in names:
        shutil.copy(f"/usr/{name}", target / name)
    return Tree(target, names, sum(size for _, size in chosen))


def multiply(tree, target):
    """Copies of the tree with truncated files. No copy shares content with another."""
    names = [f"{copy}/{name}" for copy in range(COPIES) for name in tree.files]
    _make_folders(target, names)
    total = 0
    for name in tree.files:
        with open(tree.path / name, "rb", buffering=0) as source:
            start = source.read(TRUNCATED_BYTES)
        for copy in range(COPIES):
            with open(f"{target}/{copy}/{name}", "wb", buffering=0) as file:
                total += file.write(b"%d%b" % (copy, start))
    return Tree(target, names, total)


def _make_folders(target, names):
    for folder in sorted({os.path.dirname(name) for name in names}):
        os.makedirs(f"{target}/{folder}", exist_ok=True)
