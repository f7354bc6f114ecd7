"""What the Docker engine and the cluster share: each runs in namespaces of its own."""

import contextlib
import ctypes
import os
import socket
import subprocess
from pathlib import Path

from harness.images import STATIC_GUEST
from harness.util import ROOT, wait_for

CANNOT_RUN_HERE = 77
CLONE_NEWNET = 0x40000000


class CannotRunHere(Exception):
    pass


class Enclosure:
    """Runs `script` in `folder`, unless `variable` names a directory where it is running."""

    script: str
    variable: str
    env = {}  # for the script

    def __init__(self, folder):
        running = os.environ.get(self.variable)
        self.folder, self.process, self.loaded = Path(running or folder), None, set()
        self.enter = ["nsenter", f"--net={self.folder}/net"]
        if running:
            return
        self.folder.mkdir(exist_ok=True)
        log, ready = self.folder / "script.log", self.folder / "ready"
        with log.open("w") as output:
            # It also ends if this process is killed.
            argv = ["setpriv", "--pdeathsig", "TERM", ROOT / "scripts" / self.script, self.folder]
            self.process = subprocess.Popen(
                argv, stdout=output, stderr=output, env=os.environ | self.env
            )
        try:
            wait_for(lambda: ready.exists() or self.process.poll() is not None, self.script, 280)
            if self.process.returncode == CANNOT_RUN_HERE:
                raise CannotRunHere(log.read_text().strip())
            assert self.process.returncode is None, log.read_text()
        except BaseException:
            self.close()
            raise

    def close(self):
        if self.process:
            self.process.terminate()
            self.process.wait()

    def load(self, image):
        """Makes an Image available, and returns its name."""
        if image not in self.loaded:
            subprocess.run(self.load_argv(), input=image.archive(), check=True, capture_output=True)
            self.loaded.add(image)
        return image.name

    def settings(self, **profiles):
        """The arguments of a Fleet with these profiles."""
        return {"guest": str(STATIC_GUEST), "profiles": profiles}

    @contextlib.contextmanager
    def network(self):
        """The sockets that this thread makes meanwhile are, and stay, in the enclosure."""

        def move(namespace):
            assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0

        with open("/proc/thread-self/ns/net") as own, open(self.folder / "net") as theirs:
            move(theirs)
            try:
                yield
            finally:
                move(own)

    def connect(self, port):
        with self.network():
            link = socket.create_connection(("127.0.0.1", port))
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return link


def run_tool(argv, **options):
    """The output of a command that must succeed."""
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
