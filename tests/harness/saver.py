"""The worker's part in saving and restoring, for a guest without a fleet."""

import contextlib
import ctypes
import dataclasses
import itertools
import os
import socket
import subprocess
import sys

from harness import changes
from harness.guest import Guest, make_root
from harness.util import public_folder, unique

# A command after which the guest cannot tell which files are linked: it calls io_uring_setup.
EVADE_SECCOMP = "python3 -Sc 'import ctypes; ctypes.CDLL(None).syscall(425, 0, 0)'"

SEND_INSTANCE = """
import ctypes, socket, sys
open("/proc/sys/user/max_inotify_watches", "w").write(sys.argv[1])
socket.send_fds(socket.socket(fileno=0), [b"i"], [ctypes.CDLL(None).inotify_init()])
"""


def inotify_instance(max_watches=None):
    """With a limit, it is made in a user namespace of its own that has that limit."""
    if max_watches is None:
        return ctypes.CDLL(None).inotify_init1(os.O_CLOEXEC)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        argv = ["unshare", "-Ur", sys.executable, "-c", SEND_INSTANCE, str(max_watches)]
        subprocess.run(argv, stdin=theirs, check=True)
        return socket.recv_fds(ours, 1, 1)[1][0]


@dataclasses.dataclass
class Save:
    reply: dict
    size: int  # of the stream
    changes: list
    tree: dict

    def paths(self, *kinds):
        """Those below the roots, of changes of these kinds or of any."""
        chosen = (change for change in self.changes if not kinds or change.kind in kinds)
        return [change.path for change in chosen if "/" in change.path]


class Saver:
    """`tree` and `base` are the last capture that was committed."""

    def __init__(self, guest):
        self.guest, self.runs = guest, itertools.count()
        self.tree, self.base = {}, "empty"

    def sh(self, command=None, **fields):
        reply = self.guest.run(f"r{next(self.runs)}", command, group="g", limit=10000, **fields)
        assert reply.get("exit_code") == 0, reply
        return reply

    def python(self, script, *args):
        return self.sh(argv=["python3", "-Sc", script, *map(str, args)])

    def spawn(self, name, command=None, **fields):
        reply = self.guest.run(name, command, process=name, **fields)
        assert reply.get("running"), reply

    def open_save(self, **fields):
        return self.guest.open("save", **{"base": self.base} | fields)

    def save(self, commits=True, stream=None, **fields):
        reply, data = self.guest.download(stream or self.open_save(**fields))
        assert "error" not in reply, reply
        sent = [change for change in changes.decode(data) if change.kind != changes.Kind.PROGRESS]
        save = Save(reply, len(data), sent, changes.apply(self.tree, sent))
        if commits and not reply.get("is_torn"):
            self.tree, self.base = save.tree, reply["capture"]
        return save

    def check(self, **fields):
        """Saves, and compares the result with the files, which must be at rest."""
        save = self.save(**fields)
        assert not save.reply.get("is_torn")
        assert self.describe(save.tree) == self.live()
        return save

    def describe(self, tree):
        return changes.describe(tree)

    def live(self):
        return changes.describe(changes.read_tree(self.guest.top))

    def try_restore(self, tree):
        capture, sent = unique("c"), list(changes.difference(self.tree, tree))
        stream = self.guest.open("restore", base=self.base, capture=capture)
        reply = self.guest.upload(stream, changes.encode(sent), entries=len(sent) + 1)
        if "error" not in reply:
            self.tree, self.base = tree, capture
        return reply

    def restore(self, tree):
        reply = self.try_restore(tree)
        assert "error" not in reply, reply
        return reply


@contextlib.contextmanager
def new_saver(max_watches=None, has_instance=True, fds=None, **options):
    """Without `has_instance`, the guest takes one of its user's if it wants one."""
    with public_folder() as folder, contextlib.ExitStack() as stack:
        fds = dict(fds or {})
        if has_instance:
            fds["--inotify-fd"] = inotify_instance(max_watches)
            stack.callback(os.close, fds["--inotify-fd"])
        yield Saver(stack.enter_context(contextlib.closing(Guest(folder, fds=fds, **options))))


MOUNT_OVERLAY = """
mount -t overlay overlay "$2/merged" -o "lowerdir=$1,upperdir=$2/upper,workdir=$2/work" \\
    -o "$3"
echo mounted
read -r _ || true
"""


@contextlib.contextmanager
def opened(path):
    fd = os.open(path, os.O_RDONLY)
    try:
        yield fd
    finally:
        os.close(fd)


@contextlib.contextmanager
def mounted_overlay(lower, folder, options):
    """Gives a process in whose mount namespace `merged` in the folder is an overlay."""
    argv = ["unshare", "--mount", "sh", "-ec", MOUNT_OVERLAY, "sh", lower, folder, options]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        yield holder


@contextlib.contextmanager
def new_fork(tree, lower_parent="/var/tmp", **options):
    """A guest on an overlay whose lower layer another guest has restored `tree` to. Needs root."""
    with contextlib.ExitStack() as stack:
        lower = stack.enter_context(public_folder(lower_parent))
        own = stack.enter_context(public_folder())
        make_root(lower / "chunks")
        with opened(lower / "chunks") as fd, new_saver(top=lower, fds={"--chunks-fd": fd}) as first:
            first.restore(tree)
        for name in ("merged", "work", "upper", "upper/workspace", "upper/tmp"):
            make_root(own / name)
        features = "redirect_dir=on,index=on,xino=on,metacopy=off"
        holder = stack.enter_context(mounted_overlay(lower, own, features))
        layers = {"--upper-fd": own / "upper", "--lower-fd": lower}
        fds = {option: stack.enter_context(opened(path)) for option, path in layers.items()}
        options |= {"fds": fds, "top": own / "merged", "namespace": holder.pid}
        fork = stack.enter_context(new_saver(**options))
        fork.tree, fork.base = tree, first.base
        stream = fork.guest.open("restore", base="empty", capture=fork.base, is_preloaded=True)
        assert "error" not in fork.guest.upload(stream, b"")
        yield fork
