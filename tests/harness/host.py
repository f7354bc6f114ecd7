"""A worker's host with other files in /etc, /usr and /var/lib than this machine has."""

import os
import shlex
from pathlib import Path

import pytest

TOPS = ("etc", "usr", "var/lib")


def altered_host(folder, files):
    """Returns a Fleet's `enter`. `files` maps absolute paths to a text, or to (text, mode). They
    are in overlays that only the worker sees."""
    if os.geteuid() != 0:
        pytest.skip("needs root, to mount overlays")
    for path, content in files.items():
        text, mode = content if isinstance(content, tuple) else (content, 0o644)
        planted = folder / "upper" / Path(path).relative_to("/")
        planted.parent.mkdir(parents=True, exist_ok=True)
        planted.write_text(text)
        planted.chmod(mode)
    mounts = []
    for top in TOPS:
        upper, work = folder / "upper" / top, folder / "work" / top
        upper.mkdir(parents=True, exist_ok=True)
        work.mkdir(parents=True)
        options = shlex.quote(f"lowerdir=/{top},upperdir={upper},workdir={work}")
        mounts.append(f"mount -t overlay -o {options} overlay /{top}")
    return ["unshare", "--mount", "sh", "-c", " && ".join([*mounts, 'exec "$@"']), "sh"]
