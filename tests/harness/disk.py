"""A small disk that a test can fill."""

import errno
import os
import subprocess
from pathlib import Path

from harness.enclosure import CannotRunHere


class SmallDisk:
    """A tmpfs in a mount namespace of its own. It is at `path` for programs that are started
    through `enter`, and at `seen` for this one."""

    def __init__(self, folder):
        self.path = folder / "disk"
        self.path.mkdir()
        script = 'mount -t tmpfs -o size=16m,mode=755 tmpfs "$0" && echo ready && exec cat'
        self.holder = subprocess.Popen(
            ["unshare", "--mount", "--propagation", "private", "sh", "-c", script, self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not self.holder.stdout.readline():
            self.close()
            raise CannotRunHere("needs root, to mount a tmpfs in a namespace of its own")
        self.enter = ["nsenter", f"--mount=/proc/{self.holder.pid}/ns/mnt"]
        self.seen = Path(f"/proc/{self.holder.pid}/root{self.path}")

    def fill(self, but=0):
        """Leaves that many bytes free."""
        with (self.seen / "ballast").open("ab", buffering=0) as ballast:
            try:
                for _ in range(1000):
                    ballast.write(bytes(1 << 16))
            except OSError as error:
                assert error.errno == errno.ENOSPC
            ballast.truncate(os.fstat(ballast.fileno()).st_size - but)

    def make_room(self):
        (self.seen / "ballast").unlink()

    def files(self):
        found = {str(p.relative_to(self.seen)) for p in self.seen.rglob("*") if p.is_file()}
        return found - {"ballast"}

    def close(self):
        self.holder.communicate()
