"""Container images, made from this machine's files, since the test servers reach no registry."""

import functools
import hashlib
import io
import json
import os
import platform
import re
import subprocess
import sys
import tarfile
from pathlib import Path

from harness.util import ROOT

# The sanitizer build's guest is linked dynamically, so it runs in few images.
STATIC_GUEST = Path(os.environ.get("BOXFLEET_TEST_GUEST", ROOT / "build/boxfleet-guest"))
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def pack(files):
    """A tar of {path: content}. Bytes are a program or file, and a string is a link's target."""
    folders = {str(parent) for path in files for parent in Path(path).parents} - {"."}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for path in sorted(folders | set(files)):
            entry, content = tarfile.TarInfo(path), files.get(path)
            entry.mode = 0o755
            if content is None:
                entry.type = tarfile.DIRTYPE
            elif isinstance(content, str):
                entry.type, entry.linkname = tarfile.SYMTYPE, content
            else:
                entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content) if entry.isfile() else None)
    return packed.getvalue()


class Image:
    """One layer, from a tar or the argument of `pack`. `settings` are its config's, such as Env."""

    def __init__(self, name, files, **settings):
        self.name = f"localhost/{name}:1"
        self.layer = files if isinstance(files, bytes) else pack(files)
        rootfs = {"type": "layers", "diff_ids": [digest(self.layer)]}
        config = {"architecture": ARCHITECTURE, "os": "linux", "config": settings, "rootfs": rootfs}
        self.config = json.dumps(config).encode()

    def archive(self):
        """What `docker load` and `ctr images import` read."""
        manifest = [{"Config": "config.json", "RepoTags": [self.name], "Layers": ["layer.tar"]}]
        parts = {"config.json": self.config, "layer.tar": self.layer}
        return pack(parts | {"manifest.json": json.dumps(manifest).encode()})


def busybox_files():
    names = subprocess.check_output(["/bin/busybox", "--list"], text=True).split()
    links = {f"bin/{name}": "busybox" for name in names}
    return links | {"bin/busybox": Path("/bin/busybox").read_bytes()}


@functools.cache
def busybox():
    return Image("busybox", busybox_files(), Env=["PATH=/bin"])


@functools.cache
def python():
    """busybox, and as much of this machine's Python as starts and runs a cell."""
    program = Path("/usr/bin/python3").resolve()
    library = Path("/usr/lib") / program.name
    paths = re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True))
    for pattern in (
        "*.py",
        "collections/*.py",
        "encodings/*.py",
        "importlib/*.py",
        "json/*.py",
        "re/*.py",
        "lib-dynload/resource.*",
    ):
        paths += library.glob(pattern)
    files = {str(path)[1:]: Path(path).read_bytes() for path in paths}
    files["usr/bin/python3"] = program.read_bytes()
    return Image("python", busybox_files() | files, Env=["PATH=/usr/bin:/bin"])


@functools.cache
def empty():
    return Image("empty", {})


@functools.cache
def guest():
    """For a profile's guest_image."""
    return Image("guest", {"usr/bin/boxfleet-guest": STATIC_GUEST.read_bytes()})


def pause():
    """Holds a pod's namespaces."""
    return Image("pause", busybox_files(), Entrypoint=["/bin/sleep", "2000000000"])


if __name__ == "__main__":
    sys.stdout.buffer.write({"pause": pause}[sys.argv[1]]().archive())
