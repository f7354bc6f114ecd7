"""Exposed ports, as their clients see them."""

import contextlib
import json
import select
import socket
import subprocess
import threading
from pathlib import Path
from urllib.parse import urlsplit

from harness.client import expect_ok
from harness.gateway import Reply, add_gateway
from harness.ports import free_port
from harness.util import clean_env, wait_for

APP = Path(__file__).with_name("web_app.py").read_text()


def preview_settings(scheme="http", domain="localhost"):
    """For a Fleet whose gateway is made by `serve_previews`."""
    return {"preview_url": f"{scheme}://{domain}:{free_port()}"}


def serve_previews(fleet, *flags, **options):
    return add_gateway(fleet, *flags, port=urlsplit(fleet.config["preview_url"]).port, **options)


class Preview:
    """A client of one port, which it exposes."""

    def __init__(self, gateway, session, port, **fields):
        self.gateway, self.session, self.port = gateway, session, port
        self.take(expect_ok(session.run("port", op="expose", port=port, **fields)))

    def take(self, result):
        self.url, self.token, self.origin = result["url"], result["token"], result["origin"]
        self.host = urlsplit(self.origin).netloc

    def open(self, path="/", body=None, token=..., key=None, method=None, **headers):
        """Sends a request, and returns its connection. A header's name has _ for -."""
        token = self.token if token is ... else token
        headers = {"Host": self.host} | ({"X-Boxfleet-Token": token} if token else {}) | headers
        method = method or ("GET" if body is None else "POST")
        return self.gateway.open(method, path, body, key=key, **headers)

    def request(self, *args, **options):
        with contextlib.closing(self.open(*args, **options)) as connection:
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def seen(self, path="/echo", **options):
        """What the server of `start_app` gets of a request."""
        reply = self.request(path, **options)
        assert reply.status == 200, reply.body
        return json.loads(reply.body)

    def upgrade(self, path="/", protocol="boxfleet-tcp", *more):
        """The response's head, and the socket."""
        lines = [f"GET {path} HTTP/1.1", f"Host: {self.host}", "Connection: Upgrade"]
        lines += [f"Upgrade: {protocol}", *(more or [f"X-Boxfleet-Token: {self.token}"]), "", ""]
        connection = self.gateway.connect()
        connection.connect()
        link, head = connection.sock, b""
        link.sendall("\r\n".join(lines).encode())
        while not head.endswith(b"\r\n\r\n"):
            head += (byte := link.recv(1))
            assert byte, head
        return head.decode(), link

    def await_server(self):
        wait_for(lambda: self.request().status != 502, f"a server on port {self.port}")
        return self


def start_app(session, port=8000, address="127.0.0.1", *pem_file):
    """Starts web_app.py as a named process, with TLS if it has a certificate and its key."""
    tail = session.spawn(
        f"web-{port}", argv=["python3", "-u", "-c", APP, address, str(port), *pem_file]
    )
    tail.expect("listening")
    return tail


@contextlib.contextmanager
def forward(fleet, session, port, **env):
    """Runs `boxfleet port`, and gives the process and its local address."""
    tenant = session.common.get("tenant", "default")
    argv = fleet.cli_argv("port", "-s", session.name, "--tenant", tenant, f"0:{port}")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, env=clean_env(**env), **pipes) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            yield process, ("127.0.0.1", int(line.split()[1].partition(":")[2]))
        finally:
            process.terminate()
        assert process.wait() == 0, process.stderr.read()


def read_all(link):
    with link, link.makefile("rb") as stream:
        return stream.read()


class Bridge:
    """Joins a port of this network to the same one in an Enclosure's."""

    def __init__(self, enclosure):
        self.enclosure, self.port = enclosure, free_port()
        self.listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self.listener.accept()
                threading.Thread(target=self._relay, args=[near], daemon=True).start()

    def _relay(self, near):
        with contextlib.suppress(OSError), near, self.enclosure.connect(self.port) as far:
            other = {near: far, far: near}
            while other:
                source = select.select(list(other), [], [])[0][0]
                if data := source.recv(65536):
                    other[source].sendall(data)
                else:
                    other.pop(source).shutdown(socket.SHUT_WR)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
