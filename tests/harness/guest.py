"""The real guest in a bubblewrap sandbox, with the test in the place of its worker."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
from pathlib import Path

from harness.fake_guest import (
    CANCEL,
    CHANNEL_VERSION,
    CREDIT,
    DATA,
    END,
    HELLO,
    OPEN,
    PING,
    PONG,
    REPLY,
    frame,
)
from harness.util import BUILD, PATIENCE, descendants, process_name, wait_for

ACK = 13
NOBODY = 65534
USER = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
WINDOW, MAX_DATA = 1 << 20, 256 << 10


def make_root(path):
    path.mkdir()
    if USER:
        os.chown(path, NOBODY, NOBODY)


def split_message(payload):
    text, _, raw = payload.partition(b"\0")
    return json.loads(text) | {"raw": raw}


class Guest:
    """`limits` are options of prlimit. `oom_counter` is the file that the guest takes for its
    cgroup's. Root's processes are exempt from limits, so root runs it as another user.

    `fds` maps options of the guest to descriptors, and `mounts` has more options of bubblewrap.
    `top` is another directory for `workspace` and `tmp`, which may exist. With `namespace`,
    a pid, it is in the mount namespace of that process."""

    def __init__(
        self,
        folder,
        limits=(),
        program=BUILD / "boxfleet-guest",
        fds=None,
        mounts=(),
        top=None,
        namespace=None,
    ):
        top, self.oom_counter = top or folder, folder / "oom"
        self.top = Path(f"/proc/{namespace}/root{top}") if namespace else top
        self.workspace, self.tmp = self.top / "workspace", self.top / "tmp"
        self.oom_counter.write_text("\noom_kill 0\n")
        shutil.copy(program, folder / "boxfleet-guest")
        argv = ["bwrap", "--unshare-all", "--as-pid-1", "--die-with-parent"]
        argv += ["--proc", "/proc", "--dev", "/dev", "--ro-bind", folder, "/own"]
        for path in ("/usr", "/bin", "/lib", "/lib64"):
            argv += ["--ro-bind-try", path, path]
        for root in (self.workspace, self.tmp):
            if not root.exists():
                make_root(root)
            argv += ["--bind", top / root.name, f"/{root.name}"]
        argv += [*mounts, "prlimit", *limits, "/own/boxfleet-guest"]
        argv += ["serve", "--oom-counter", "/own/oom"]
        if namespace:
            argv = ["nsenter", f"-t{namespace}", "-m", f"-S{NOBODY}", f"-G{NOBODY}", *argv]
        self.launch(folder, argv, fds, **({} if namespace else USER))

    def launch(self, folder, argv, fds, **user):
        self.address = str(folder / "socket")
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.address)
            listener.listen()
            fds = {"--socket-fd": listener.fileno()} | (fds or {})
            argv += [f"{option}={fd}" for option, fd in fds.items()]
            env = {"PATH": "/usr/bin:/bin"}
            self.process = subprocess.Popen(argv, pass_fds=list(fds.values()), env=env, **user)
        self.streams, self.socket = itertools.count(1), None
        self.cleanups = contextlib.ExitStack()
        self.connect()

    def connect(self):
        """Drops the present connection, if there is one, and makes another."""
        self.disconnect()
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(self.address)
        self.input, self.replies, self.streamed = self.socket.makefile("rb"), {}, {}
        self.credits = {}
        self.send(
            HELLO, 0, {"version": CHANNEL_VERSION, "secret": "s", "fence": 1, "grace_ms": 600_000}
        )
        assert self.receive() == HELLO

    def disconnect(self):
        if self.socket:
            self.input.close()
            self.socket.close()

    def close(self):
        self.disconnect()
        for pid in self.pids("boxfleet-guest"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait(PATIENCE)
        self.cleanups.close()

    def pids(self, name):
        return [pid for pid in descendants(self.process.pid) if process_name(pid) == name]

    def send(self, kind, stream=0, payload=b""):
        self.socket.sendall(frame(kind, stream, payload))

    def receive(self):
        """Reads one frame, files its payload, and returns its type."""
        length, stream, kind = struct.unpack(">IIB3x", self.input.read(12))
        payload = self.input.read(length)
        if kind == REPLY:
            assert stream not in self.replies
            self.replies[stream] = split_message(payload)
        elif kind == DATA:
            self.streamed.setdefault(stream, bytearray()).extend(payload)
        elif kind == CREDIT:
            self.credits[stream] = self.credits.get(stream, 0) + int.from_bytes(payload)
        return kind

    def sync(self):
        """Returns once the guest has read all that was sent."""
        self.send(PING)
        while self.receive() != PONG:
            pass

    def open(self, op, raw=b"", **fields):
        stream = next(self.streams)
        self.send(OPEN, stream, json.dumps({"op": op} | fields).encode() + b"\0" + raw)
        return stream

    def start(self, run, command=None, **fields):
        defaults = {"workdir": "/workspace", "limit": 1000, "command": command}
        return self.open("exec", run=run, **defaults | fields)

    def reply(self, stream):
        while stream not in self.replies:
            self.receive()
        return self.replies[stream]

    def run(self, run, command=None, **fields):
        return self.reply(self.start(run, command, **fields))

    def join(self, run, **fields):
        return self.run(run, join=True, **fields)

    def download(self, stream):
        """Gives credit until the reply comes. Returns that, and the stream's data."""
        credited = 0
        while stream not in self.replies:
            if len(self.streamed.get(stream, b"")) > credited:
                self.credit(stream, len(self.streamed[stream]) - credited)
                credited = len(self.streamed[stream])
            self.receive()
        return self.replies[stream], bytes(self.streamed.pop(stream, b""))

    def upload(self, stream, data, **totals):
        """Sends the data within its credit, and then END. Returns the reply."""
        for at in range(0, len(data), MAX_DATA):
            while stream not in self.replies and at + MAX_DATA > WINDOW + self.credits.get(
                stream, 0
            ):
                self.receive()
            self.send(DATA, stream, data[at : at + MAX_DATA])
        self.send(END, stream, {"bytes": len(data)} | totals)
        return self.reply(stream)

    def cancel(self, stream):
        self.send(CANCEL, stream)

    def ack(self, run):
        self.send(ACK, 0, run.encode())

    def credit(self, stream, count):
        self.send(CREDIT, stream, count.to_bytes(4))

    def await_files(self, *names):
        wait_for(lambda: all((self.workspace / name).exists() for name in names), f"{names}")
