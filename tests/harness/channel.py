"""Faults of the channel between a worker that the test started and one of its guests."""

import contextlib
import ctypes
import json
import os
import select
import socket
import struct
import threading

PIDFD_GETFD = 438


def cut_connections(pid, is_chosen):
    """Shuts down, under a daemon, its sockets whose peer is chosen. Returns how many."""
    count = 0
    with contextlib.ExitStack() as stack:
        pidfd = os.pidfd_open(pid)
        stack.callback(os.close, pidfd)
        for name in os.listdir(f"/proc/{pid}/fd"):
            # The daemon may close a descriptor at any moment.
            with contextlib.suppress(OSError, ValueError):
                if not os.readlink(f"/proc/{pid}/fd/{name}").startswith("socket:"):
                    continue
                copy = ctypes.CDLL(None).syscall(PIDFD_GETFD, pidfd, int(name), 0)
                end = stack.enter_context(socket.socket(fileno=copy))
                if is_chosen(end.getpeername()):
                    end.shutdown(socket.SHUT_RDWR)
                    count += 1
    return count


def cut_channel(fleet, session):
    """Shuts the worker's end down under it. Returns whether there was one."""
    sandbox = fleet.session_record(session)["sandbox"]
    return (
        cut_connections(fleet.worker_of(session).pid, lambda peer: f"/{sandbox}/" in str(peer)) > 0
    )


class Proxy:
    """Passes the connections of `listener` on to `address`, which is a path or a host and port.

    It drops a connection that is idle for `idle_sec`, and cuts one, once, when `cut_after` bytes
    have passed from the guest (or with `cut_upload`, to it). A function `instead_of_cutting` is
    called at that moment in place of the cut.
    """

    def __init__(
        self,
        listener,
        address,
        idle_sec=60.0,
        cut_after=None,
        cut_upload=False,
        instead_of_cutting=None,
    ):
        self.listener, self.address, self.instead_of_cutting = listener, address, instead_of_cutting
        self.idle_sec, self.cut_after, self.cut_upload = idle_sec, cut_after, cut_upload
        self.connections, self.idle_drops, self.opening = 0, 0, None
        self.relayed_bytes = 0  # both ways
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with self.listener, contextlib.suppress(OSError):
            while True:
                worker, _ = self.listener.accept()
                threading.Thread(target=self._serve, args=[worker], daemon=True).start()

    def _serve(self, worker):
        family = socket.AF_INET if isinstance(self.address, tuple) else socket.AF_UNIX
        with worker, socket.socket(family) as guest, contextlib.suppress(OSError):
            if guest.connect_ex(self.address) != 0:
                # A worker takes a socket that listens for a guest that lives.
                self.listener.shutdown(socket.SHUT_RDWR)
            elif worker.recv(1, socket.MSG_PEEK):
                self.connections += 1
                self._relay(worker, guest)

    def _relay(self, worker, guest):
        while ready := select.select([worker, guest], [], [], self.idle_sec)[0]:
            source = ready[0]
            data = source.recv(65536)
            self.opening = self.opening or data
            self.relayed_bytes += len(data)
            if self.cut_after is not None and (source is worker) == self.cut_upload:
                self.cut_after -= len(data)
                if self.cut_after < 0:
                    self.cut_after = None
                    if not self.instead_of_cutting:
                        return
                    self.instead_of_cutting()
            if not data:
                return
            (guest if source is worker else worker).sendall(data)
        self.idle_drops += 1


class ChannelProxy(Proxy):
    """Stands between a worker and the socket of a bubblewrap guest."""

    def __init__(self, fleet, session, **faults):
        [folder] = fleet.site.folders(fleet, fleet.session_record(session)["sandbox"])
        self.folder = os.open(folder, os.O_RDONLY)
        path = f"/proc/self/fd/{self.folder}/channel"
        listener = socket.socket(socket.AF_UNIX)
        os.rename(path, path + ".real")
        listener.bind(path)
        listener.listen()
        super().__init__(listener, path + ".real", **faults)
        assert cut_channel(fleet, session)

    @property
    def hello(self):
        return json.loads(self.opening[12:])

    def greet(self, **changes):
        """Says the worker's hello to the guest, with changes. Returns whether the guest answers."""
        payload = json.dumps(self.hello | changes).encode()
        with socket.socket(socket.AF_UNIX) as guest:
            guest.connect(self.address)
            guest.sendall(struct.pack(">IIB3x", len(payload), 0, 1) + payload)
            return guest.recv(1) != b""
