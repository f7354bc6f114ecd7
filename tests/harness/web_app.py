"""A web server for the sandboxes of the tests of ports. Usage: web_app.py ADDRESS PORT"""

import base64
import hashlib
import json
import socket
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

BLOCK = bytes(range(256)) * 4096


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def body(self):
        if self.headers["Transfer-Encoding"]:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
        left = int(self.headers["Content-Length"] or 0)
        while left and (part := self.rfile.read(min(left, len(BLOCK)))):
            left -= len(part)
            yield part

    def begin(self, length, kind="text/plain"):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def answer(self, body, kind):
        self.begin(len(body), kind)
        if self.command != "HEAD":
            self.wfile.write(body)

    def echo(self):
        digest = hashlib.sha256()
        for part in self.body():
            digest.update(part)
        seen = {"method": self.command, "target": self.path, "sha256": digest.hexdigest()}
        seen["headers"] = {name.lower(): value for name, value in self.headers.items()}
        print(self.command, self.path)
        self.answer(json.dumps(seen).encode(), "application/json")

    def websocket(self):
        """Sends back short messages."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.send_header("Sec-WebSocket-Accept", accept)
        self.end_headers()
        while (start := self.rfile.read(6)) and start[0] != 0x88:
            masked = self.rfile.read(start[1] & 127)
            text = bytes(byte ^ start[2 + at % 4] for at, byte in enumerate(masked))
            self.wfile.write(bytes([start[0], len(text)]) + text)

    def do_GET(self):
        url = urlsplit(self.path)
        value = parse_qs(url.query, encoding="latin-1").get("v", [""])[0]
        self.close_connection = True
        if url.path == "/raw":
            self.wfile.write(value.encode("latin-1"))
        elif url.path == "/hold":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\nfirst")
            self.rfile.read()
            print("hung up")
        elif url.path == "/early":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + BLOCK * int(value))
            print("responded")
            self.wfile.write(b"%d" % sum(map(len, self.body())))
        elif url.path == "/mib":
            self.begin(int(value) * len(BLOCK))
            for _ in range(int(value)):
                self.wfile.write(BLOCK)
        elif url.path == "/page":
            self.answer(b"<!doctype html><p>the page</p>", "text/html")
        elif url.path == "/worker.js":
            self.answer(b"", "text/javascript")
        elif url.path == "/ws":
            self.websocket()
        else:
            self.echo()

    do_HEAD = do_POST = do_PUT = do_GET


class Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
    request_queue_size = 256


server = Server((sys.argv[1], int(sys.argv[2])), Handler)
if sys.argv[3:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[3])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print("listening")
server.serve_forever()
