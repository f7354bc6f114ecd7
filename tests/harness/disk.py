"""Disk faults: a small disk that a test can fill, make read-only, empty or unmount."""

import contextlib
import errno
import os
import subprocess
from pathlib import Path

from harness.enclosure import CannotRunHere
from harness.util import paths_below, public_folder

MIB = 1 << 20


def delete_tree(path):
    """Removes a directory, such as a state_dir, while a worker may be recreating it."""
    aside = path.rename(path.with_name(f"deleted-{path.name}"))
    subprocess.run(["rm", "-rf", aside], check=True)


class SmallDisk:
    """A tmpfs in a mount namespace of its own. It is at `path` for programs that are started
    through `enter`, and at `seen` for this one."""

    def __init__(self, folder, size_mb=16):
        self.path = folder / "disk"
        self.path.mkdir()
        script = f'mount -t tmpfs -o size={size_mb}m,mode=755 tmpfs "$0" && echo ready && exec cat'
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

    def free_bytes(self):
        status = os.statvfs(self.seen)
        return status.f_bavail * status.f_frsize

    def fill(self, but=0):
        """Leaves that many bytes free."""
        with (self.seen / "ballast").open("ab", buffering=0) as ballast:
            try:
                for _ in range(os.statvfs(self.seen).f_blocks):
                    ballast.write(bytes(MIB))
            except OSError as error:
                assert error.errno == errno.ENOSPC
            ballast.truncate(os.fstat(ballast.fileno()).st_size - but)

    def make_room(self):
        (self.seen / "ballast").unlink(missing_ok=True)

    @contextlib.contextmanager
    def full(self, but=0):
        self.fill(but)
        try:
            yield
        finally:
            self.make_room()

    @contextlib.contextmanager
    def read_only(self):
        """A bind mount, since a file system with files open for writing cannot be remounted."""
        subprocess.run([*self.enter, "mount", "-o", "bind,ro", self.path, self.path], check=True)
        try:
            yield
        finally:
            self.unmount()

    def unmount(self):
        """From then on, `path` is an empty directory on the machine's own disk."""
        subprocess.run([*self.enter, "umount", "--lazy", self.path], check=True)

    def files(self):
        found = {str(p.relative_to(self.seen)) for p in paths_below(self.seen) if p.is_file()}
        return found - {"ballast"}

    def close(self):
        self.holder.communicate()


@contextlib.contextmanager
def small_disk(size_mb=16):
    """A SmallDisk that the sandboxes' user can reach. Raises CannotRunHere without root."""
    with public_folder() as folder, contextlib.closing(SmallDisk(folder, size_mb)) as disk:
        yield disk


def add_worker_on(fleet, disk, name, *flags):
    """Adds a worker whose state_dir is on the disk."""
    state_dir = disk.path / "state"
    return fleet.add("worker", name, "--state-dir", state_dir, *flags, wrapper=disk.enter)
