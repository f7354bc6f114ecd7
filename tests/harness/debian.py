"""A base image of this machine's distribution, made by debootstrap, so no registry is needed."""

import functools
import hashlib
import os
import platform
import re
import subprocess
import tempfile
from pathlib import Path

from harness.enclosure import run_tool
from harness.images import Image

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "boxfleet"

# What a slim image lacks too. With no sources, `apt-get update` succeeds without a network.
LEFT_OUT = ["dev/*", "etc/apt/sources.list", "var/cache/apt/archives/*.deb", "var/lib/apt/lists/*"]
LEFT_OUT += [f"usr/share/{name}/*" for name in ("doc", "info", "locale", "man")]


def wants_of(package):
    """The names in a .deb's Depends and Recommends."""
    fields = run_tool(["dpkg-deb", "--show", "--showformat=${Depends}, ${Recommends}", package])
    return re.findall(r"(?:^|, )([^ ,]+)", fields)


def bootstrap(packages):
    """A tar of the least system that has these packages. It is made on first use."""
    system = platform.freedesktop_os_release()
    suite, names = system["VERSION_CODENAME"], ",".join(sorted(packages))
    tar = CACHE / f"base-{suite}-{hashlib.sha256(names.encode()).hexdigest()[:12]}.tar"
    if tar.exists():
        return tar
    CACHE.mkdir(parents=True, exist_ok=True)
    components = "main,universe" if system["ID"] == "ubuntu" else "main"
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        options = ["--variant=minbase", f"--components={components}", f"--include={names}"]
        # In namespaces, so that nothing that it mounts or starts can stay.
        apart = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
        subprocess.run([*apart, "debootstrap", *options, suite, f"{scratch}/root"], check=True)
        excluded = [f"--exclude=./{pattern}" for pattern in LEFT_OUT]
        run_tool(["tar", "-C", "root", *excluded, "-cf", "base.tar", "."], cwd=scratch)
        Path(scratch, "base.tar").rename(tar)
    return tar


@functools.cache
def image():
    """The least system, with apt, dpkg and useradd, as an Image. Only for exhaustive tests."""
    path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    return Image("debian", bootstrap(["apt"]).read_bytes(), Env=[path])
