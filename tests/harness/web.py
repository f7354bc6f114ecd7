"""An HTTP server on loopback whose answers a test writes."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections += 1
        with contextlib.suppress(ConnectionError):
            super().handle()

    def serve(self):
        self.server.seen.append(f"{self.command} {self.path}")
        self.server.answer(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def log_message(self, *_):
        pass

    def reply(self, status=200, body=b"", headers=(), cut_at=None):
        """With `cut_at`, the connection closes after that many bytes of the body."""
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:cut_at])
        self.close_connection |= cut_at is not None


class Web(ThreadingHTTPServer):
    """Calls `answer` with each Request."""

    request_queue_size = 256

    def __init__(self, answer, host="127.0.0.1"):
        super().__init__((host, 0), Request)
        self.answer, self.seen, self.connections = answer, [], 0
        self.url = f"http://{host}:{self.server_port}"
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()
