"""A proxy on loopback that lets a script run in Redis, drops its reply and disconnects."""

import contextlib
import hashlib
import queue
import re
import socket
import threading
from collections import Counter
from io import BufferedReader
from pathlib import Path

MAX_SHAPES = 12  # for each script

# In a reply's MessagePack: the value of a `verdict` or a `kind`, and each field that is a boolean
# or an empty list.
TELLING = re.compile(
    rb"(?:\xa7verdict|\xa4kind)[\xa0-\xbf][a-z_]+|[\xa1-\xbf][a-z_]+[\xc2\xc3\x90]"
)

Value = bytes | int | list["Value"] | None


def read_value(stream: BufferedReader, raw: bytearray) -> Value:
    """Parses one value of RESP2, and appends its bytes to `raw`."""
    line = stream.readline()
    if not line.endswith(b"\r\n"):
        raise ConnectionResetError
    raw += line
    kind, rest = line[:1], line[1:-2]
    if kind in b"+-":
        return rest
    if kind == b":":
        return int(rest)
    if int(rest) < 0:
        return None
    if kind == b"*":
        return [read_value(stream, raw) for _ in range(int(rest))]
    data = stream.read(int(rest) + 2)
    raw += data
    return data[:-2]


def shape_of(reply: Value) -> object:
    """One of a few values, by which replies that mean different things mostly differ."""
    return frozenset(TELLING.findall(reply)) if isinstance(reply, bytes) else None


def read_scripts(folder: Path) -> dict[str, bytes]:
    """How each script's source ends when a daemon sends it: with its own file."""
    return {path.stem: path.read_bytes() + b"end)())\n" for path in folder.glob("*.lua")}


class RedisProxy:
    """Drops the first reply of each shape to each script. `dropped` counts them by script."""

    def __init__(self, port: int, scripts: dict[str, bytes]) -> None:
        self.port, self.scripts = port, scripts
        self.dropped: Counter[str] = Counter()
        self._names: dict[bytes, str] = {}  # by SHA-1
        self._shapes: dict[str, set[object]] = {name: set() for name in scripts}
        self._clients: set[socket.socket] = set()
        self._is_cut_off = False
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def missed(self) -> list[str]:
        return sorted(name for name in self.scripts if not self.dropped[name])

    def cut_off(self) -> None:
        """Ends every connection, and each new one until `reopen`."""
        with self._lock:
            self._is_cut_off = True
            for client in self._clients:
                _shut_down(client)

    def reopen(self, *scripts: str) -> None:
        """The next replies to these scripts are dropped again."""
        with self._lock:
            self._is_cut_off = False
            for name in scripts:
                self._shapes[name].clear()

    def close(self) -> None:
        self.cut_off()
        _shut_down(self._listener)

    def _accept(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.create_connection(("127.0.0.1", self.port)) as server:
            with self._lock:
                if self._is_cut_off:
                    return
                self._clients.add(client)
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            asked: queue.SimpleQueue[str | None] = queue.SimpleQueue()
            replies = threading.Thread(target=self._pass_replies, args=[server, client, asked])
            replies.start()
            with contextlib.suppress(OSError), client.makefile("rb") as stream:
                while True:
                    raw = bytearray()
                    asked.put(self._script_run_by(read_value(stream, raw)))
                    server.sendall(raw)
            _shut_down(server)
            replies.join()
            with self._lock:
                self._clients.remove(client)

    def _pass_replies(
        self, server: socket.socket, client: socket.socket, asked: "queue.SimpleQueue[str | None]"
    ) -> None:
        with contextlib.suppress(OSError), server.makefile("rb") as stream:
            while True:
                raw = bytearray()
                reply, script = read_value(stream, raw), asked.get()
                if script and not raw.startswith(b"-") and self._drops(script, reply):
                    break
                client.sendall(raw)
        _shut_down(client)

    def _drops(self, script: str, reply: Value) -> bool:
        with self._lock:
            shapes = self._shapes[script]
            if shape_of(reply) in shapes or len(shapes) == MAX_SHAPES:
                return False
            shapes.add(shape_of(reply))
            self.dropped[script] += 1
            return True

    def _script_run_by(self, command: Value) -> str | None:
        match command:
            case [b"SCRIPT", b"LOAD", bytes(source)]:
                if name := self._name_of(source):
                    self._names[hashlib.sha1(source).hexdigest().encode()] = name
            case [b"EVALSHA", bytes(sha), *_]:
                return self._names.get(sha)
        return None

    def _name_of(self, source: bytes) -> str | None:
        return next((name for name, end in self.scripts.items() if source.endswith(end)), None)


def _shut_down(end: socket.socket) -> None:
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
