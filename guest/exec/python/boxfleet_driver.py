"""Serves the guest's requests to run cells; guest/exec/interpreter.h is the other end.

These modules run in the sandbox's own Python, from 3.5 on, and need only its standard library.
"""

import os
import sys
import types

# A file such as token.py in the workspace must not replace a module that the driver needs.
SEARCH_PATH = sys.path[:]
sys.path[:] = filter(None, sys.path)

import importlib.util  # noqa: E402
import io  # noqa: E402
import json  # noqa: E402
import select  # noqa: E402

FIRST_IDLE_CHECK_SEC = 0.05
MAX_IDLE_CHECK_SEC = 5


class Modules:
    """Imports the driver's modules from their sources, when they are first needed."""

    def __init__(self, sources):
        self.sources = {"boxfleet_" + name: text for name, text in sources.items()}

    def find_spec(self, name, path=None, target=None):
        return importlib.util.spec_from_loader(name, self) if name in self.sources else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        name = module.__name__
        exec(compile(self.sources[name], "<" + name + ">", "exec"), vars(module))


class Channel:
    """The socket to the guest. It moves off standard input, which cells find empty."""

    def __init__(self):
        self.fd = os.dup(0)
        self.reader = open(self.fd, "rb")  # noqa: SIM115
        self.poll = select.poll()
        self.poll.register(self.fd, select.POLLIN)
        null = os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        os.close(null)

    def has_request(self, timeout_sec):
        return bool(self.poll.poll(timeout_sec * 1000))

    def receive(self):
        request = json.loads(self.reader.readline().decode("utf-8", "replace"))
        return request, self.reader.read(request["size"]).decode("utf-8", "replace")

    def send(self, answer, is_dormant, has_open_files=False):
        report = {"size": len(answer), "is_dormant": is_dormant, "has_open_files": has_open_files}
        data = json.dumps(report).encode() + b"\n" + answer
        while data:
            data = data[os.write(self.fd, data) :]


def open_output(fd):
    """Lines are written at once, so that they keep their order with those of child processes."""
    return io.TextIOWrapper(
        io.BufferedWriter(io.FileIO(fd, "w", closefd=False)),
        encoding="utf-8",
        errors="backslashreplace",
        line_buffering=True,
    )


def report_when_dormant(channel, idle):
    """Returns early if a request comes."""
    delay_sec = FIRST_IDLE_CHECK_SEC
    while not channel.has_request(delay_sec):
        if idle.check().is_dormant:
            channel.send(b"", True)
            return
        delay_sec = min(2 * delay_sec, MAX_IDLE_CHECK_SEC)


def main(sources):
    sys.meta_path.append(Modules(sources))
    from boxfleet_executor import Executor
    from boxfleet_idle import IdleCheck

    channel, idle, pid = Channel(), IdleCheck(), os.getpid()
    sys.stdout = sys.__stdout__ = open_output(1)
    sys.stderr = sys.__stderr__ = open_output(2)
    sys.argv[:] = [""]
    sys.modules["__main__"] = types.ModuleType("__main__")
    executor = Executor(sys.modules["__main__"])
    sys.path[:] = SEARCH_PATH
    while True:
        answer = executor.run(*channel.receive())
        if os.getpid() != pid:  # the cell has forked
            os._exit(0)
        state = idle.check()
        channel.send(answer, state.is_dormant, state.has_open_files)
        if not state.is_dormant:
            report_when_dormant(channel, idle)
