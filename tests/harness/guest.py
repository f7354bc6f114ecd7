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

from harness.fake_guest import CANCEL, CREDIT, DATA, HELLO, OPEN, PING, PONG, REPLY, frame
from harness.util import BUILD, PATIENCE, descendants, process_name, wait_for

ACK = 13
NOBODY = 65534


def split_message(payload):
    text, _, raw = payload.partition(b"\0")
    return json.loads(text) | {"raw": raw}


class Guest:
    """`limits` are options of prlimit. `oom_counter` is the file that the guest takes for its
    cgroup's. Root's processes are exempt from limits, so root runs it as another user."""

    def __init__(self, folder, limits=(), program=BUILD / "boxfleet-guest"):
        self.workspace, self.oom_counter = folder / "workspace", folder / "oom"
        self.address = str(folder / "socket")
        self.workspace.mkdir()
        self.workspace.chmod(0o777)
        self.oom_counter.write_text("\noom_kill 0\n")
        shutil.copy(program, folder / "boxfleet-guest")
        argv = ["bwrap", "--unshare-all", "--as-pid-1", "--die-with-parent"]
        argv += ["--proc", "/proc", "--dev", "/dev", "--ro-bind", folder, "/own"]
        for path in ("/usr", "/bin", "/lib", "/lib64"):
            argv += ["--ro-bind-try", path, path]
        argv += ["--bind", self.workspace, "/workspace", "prlimit", *limits, "/own/boxfleet-guest"]
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.address)
            listener.listen()
            argv += ["serve", "--socket-fd", str(listener.fileno()), "--oom-counter", "/own/oom"]
            env = {"PATH": "/usr/bin:/bin"}
            self.process = subprocess.Popen(argv, pass_fds=[listener.fileno()], env=env, **user)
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
        self.send(HELLO, 0, {"version": 2, "secret": "s", "fence": 1, "grace_ms": 600_000})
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

    def cancel(self, stream):
        self.send(CANCEL, stream)

    def ack(self, run):
        self.send(ACK, 0, run.encode())

    def credit(self, stream, count):
        self.send(CREDIT, stream, count.to_bytes(4))

    def await_files(self, *names):
        wait_for(lambda: all((self.workspace / name).exists() for name in names), f"{names}")
