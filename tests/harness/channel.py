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


def cut_channel(fleet, session):
    """Shuts the worker's end down under it. Returns whether there was one."""
    worker, sandbox = fleet.worker_of(session), fleet.session_record(session)["sandbox"]
    with contextlib.ExitStack() as stack:
        pidfd = os.pidfd_open(worker.pid)
        stack.callback(os.close, pidfd)
        for name in os.listdir(f"/proc/{worker.pid}/fd"):
            # The worker may close a descriptor at any moment.
            with contextlib.suppress(OSError, ValueError):
                if not os.readlink(f"/proc/{worker.pid}/fd/{name}").startswith("socket:"):
                    continue
                copy = ctypes.CDLL(None).syscall(PIDFD_GETFD, pidfd, int(name), 0)
                end = stack.enter_context(socket.socket(fileno=copy))
                if f"/{sandbox}/" in str(end.getpeername()):
                    end.shutdown(socket.SHUT_RDWR)
                    return True
    return False


class ChannelProxy:
    """Stands between a worker and a guest.

    It drops a connection that is idle for `idle_sec`, and cuts one, once, when `cut_after` bytes
    have passed from the guest (or with `cut_upload`, to it). A function `instead_of_cutting` is
    called at that moment in place of the cut.
    """

    def __init__(
        self,
        fleet,
        session,
        idle_sec=60.0,
        cut_after=None,
        cut_upload=False,
        instead_of_cutting=None,
    ):
        self.instead_of_cutting = instead_of_cutting
        self.idle_sec, self.cut_after, self.cut_upload = idle_sec, cut_after, cut_upload
        self.connections, self.idle_drops, self.hello = 0, 0, None
        self.folder = os.open(fleet.workspace(session).parent, os.O_RDONLY)
        self.path = f"/proc/self/fd/{self.folder}/channel"
        self.listener = socket.socket(socket.AF_UNIX)
        os.rename(self.path, self.path + ".real")
        self.listener.bind(self.path)
        self.listener.listen()
        threading.Thread(target=self._serve, daemon=True).start()
        assert cut_channel(fleet, session)

    def _serve(self):
        while True:
            worker, _ = self.listener.accept()
            with worker, socket.socket(socket.AF_UNIX) as guest, contextlib.suppress(OSError):
                guest.connect(self.path + ".real")
                self.connections += 1
                self._relay(worker, guest)

    def _relay(self, worker, guest):
        while ready := select.select([worker, guest], [], [], self.idle_sec)[0]:
            source = ready[0]
            data = source.recv(65536)
            self.hello = self.hello or json.loads(data[12:])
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

    def greet(self, **changes):
        """Says the worker's hello to the guest, with changes. Returns whether the guest answers."""
        payload = json.dumps(self.hello | changes).encode()
        with socket.socket(socket.AF_UNIX) as guest:
            guest.connect(self.path + ".real")
            guest.sendall(struct.pack(">IIB3x", len(payload), 0, 1) + payload)
            return guest.recv(1) != b""
