"""An HTTP server in place of a gateway, which answers as a test tells it to."""

import json
import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boxfleet

from harness.util import PATIENCE

KEY = "e2b_0123456789abcdef"


class Request(BaseHTTPRequestHandler):
    """Its thread waits until the test has finished it."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.body, self.at, self._finished = self._read_body(), time.monotonic(), threading.Event()
        if self.path == "/v1/key":
            self.reply(200, {"id": "k", "tenant": "t"})
        else:
            self.server.requests.put(self)
        self._finished.wait(PATIENCE)

    do_POST = do_GET

    def _read_body(self):
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def log_message(self, *_):
        pass

    @property
    def job(self):
        return json.loads(self.body)

    def begin(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        return self

    def reply(self, status, body=b"", **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.begin(status, Content_Length=len(data), **headers).wfile.write(data)
        self._finished.set()

    def accept(self):
        return self.begin(200, Content_Type="text/event-stream", Transfer_Encoding="chunked")

    def write(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        return self

    def output(self, seq, data):
        record = {"kind": "output", "seq": seq, "channel": "stdout", "data": data}
        return self.write(f"event: output\ndata: {json.dumps(record)}\n\n".encode())

    def complete(self, **fields):
        record = {"kind": "result", "status": "completed", "ok": True, "exit_code": 0} | fields
        self.write(f"event: result\ndata: {json.dumps(record)}\n\n".encode()).write(b"")
        self._finished.set()

    def drop(self):
        self.close_connection = True
        self._finished.set()


class ScriptedGateway(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Request)
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}", queue.SimpleQueue()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def connect(self, kind=boxfleet.Fleet, **options):
        return kind(**{"url": self.url, "api_key": KEY, "patience_sec": PATIENCE} | options)

    def next(self):
        return self.requests.get(timeout=PATIENCE)

    def close(self):
        self.shutdown()
        self.server_close()
