"""Requests to a gateway, on connections that are reused. It never follows a redirect."""

import collections
import contextlib
import email.utils
import http.client
import json
import random
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping

from ._call import local_rejection
from ._settings import GatewaySettings
from .errors import ConfigError, Unauthorized

MAX_IDLE_CONNECTIONS = 64
MAX_IDLE_SEC = 50.0  # a gateway waits for 75 s, and many load balancers for 60 s
MAX_ERROR_BYTES = 64 << 10
FIRST_PAUSE_SEC = 0.05
MAX_PAUSE_SEC = 2.0
# For a reply that is not the gateway's own, such as a proxy's.
CODE_OF_STATUS = {400: "invalid_job", 403: "permission_denied", 413: "too_large"}


class TransientError(Exception):
    """The same request may succeed later. This one may have taken effect."""

    def __init__(self, cause: str, retry_after_sec: float = 0) -> None:
        super().__init__(cause)
        self.retry_after_sec = retry_after_sec


class Backoff:
    """The pauses between the attempts at one request. `sleep` returns True to end them."""

    def __init__(self, sleep: Callable[[float], bool | None] = time.sleep) -> None:
        self._sleep = sleep
        self._pause_sec = 0.0  # the first failure is often that of a stale connection

    def wait(self, error: TransientError, give_up_at: float) -> bool:
        """Returns whether to try again, which is never after `give_up_at`."""
        left_sec = give_up_at - time.monotonic()
        if left_sec <= error.retry_after_sec:
            return False
        pause_sec = error.retry_after_sec + self._pause_sec * random.uniform(0.5, 1)
        self._pause_sec = min(max(2 * self._pause_sec, FIRST_PAUSE_SEC), MAX_PAUSE_SEC)
        return not self._sleep(min(pause_sec, left_sec))


class Abort:
    """Lets another thread end a request, and the pauses between its attempts."""

    def __init__(self) -> None:
        self.event = threading.Event()
        self.has_sent = False
        """Whether any attempt has got as far as sending."""
        self._lock = threading.RLock()  # the garbage collector can stop a client at any point
        self._socket: socket.socket | None = None

    def set(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            self.event.set()
            if self._socket:
                # An SSLSocket's own method would first make it a plain socket.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    @contextlib.contextmanager
    def watching(self, sock: socket.socket) -> Iterator[None]:
        with self._lock:
            if self.event.is_set():
                raise ConnectionAbortedError("the request was aborted")
            self._socket, self.has_sent = sock, True
        try:
            yield
        finally:
            with self._lock:
                self._socket = None


class Pool:
    """Any thread may use it."""

    def __init__(self, settings: GatewaySettings) -> None:
        self._settings = settings
        self._idle: collections.deque[tuple[http.client.HTTPConnection, float]]
        self._idle = collections.deque()

    def close(self) -> None:
        """Closes the idle connections."""
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop()[0].close()

    __del__ = close

    @contextlib.contextmanager
    def request(
        self,
        method: str,
        path: str,
        body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        abort: Abort | None = None,
        reply_timeout_sec: float | None = None,
        read_timeout_sec: float | None = None,
    ) -> Iterator[http.client.HTTPResponse]:
        """Yields a reply of success, and raises TransientError or a BoxfleetError for any other.

        A failure of the network, also within the block, is a TransientError.
        """
        settings, abort = self._settings, abort or Abort()
        headers = {**(headers or {}), "Authorization": f"Bearer {settings.api_key}"}
        with self._network_errors(), contextlib.ExitStack() as unless_reused:
            connection = self._take_idle() or self._open()
            unless_reused.callback(connection.close)
            sock = connection.sock
            with abort.watching(sock):
                sock.settimeout(settings.timeout_sec)
                is_sent = _send(connection, method, settings.path + path, body, headers)
                sock.settimeout(reply_timeout_sec or settings.timeout_sec)
                response = unless_reused.enter_context(connection.getresponse())
                if response.status >= 300:
                    raise self._error_of(response)
                if not response.isclosed():
                    sock.settimeout(read_timeout_sec or settings.timeout_sec)
                yield response
            is_clean = is_sent and response.isclosed() and not abort.event.is_set()
            if is_clean and not response.will_close and len(self._idle) < MAX_IDLE_CONNECTIONS:
                unless_reused.pop_all()
                self._idle.append((connection, time.monotonic()))

    @contextlib.contextmanager
    def _network_errors(self) -> Iterator[None]:
        try:
            yield
        except ssl.SSLCertVerificationError as error:
            raise ConfigError(
                f"the certificate of {self._settings.url} is not trusted ({error.verify_message}): "
                "check the URL, or name its authority with BOXFLEET_CA_FILE or ca_file"
            ) from None
        except (OSError, http.client.HTTPException) as error:
            self.close()  # the other connections to a gateway that has gone are stale too
            raise TransientError(str(error) or type(error).__name__) from None

    def _take_idle(self) -> http.client.HTTPConnection | None:
        with contextlib.suppress(IndexError):
            while True:
                connection, idle_since = self._idle.pop()
                if time.monotonic() - idle_since < MAX_IDLE_SEC:
                    return connection
                connection.close()
        return None

    def _open(self) -> http.client.HTTPConnection:
        settings = self._settings
        host, port, timeout = settings.host, settings.port, settings.timeout_sec
        connection = (
            http.client.HTTPSConnection(host, port, timeout=timeout, context=settings.tls)
            if settings.tls
            else http.client.HTTPConnection(host, port, timeout=timeout)
        )
        connection.connect()
        return connection

    def _error_of(self, response: http.client.HTTPResponse) -> Exception:
        status, url = response.status, self._settings.url
        try:
            error = json.loads(response.read(MAX_ERROR_BYTES))["error"]
            code, message = str(error["code"]), str(error["message"])
        except (ValueError, TypeError, KeyError):
            code, message = CODE_OF_STATUS.get(status, ""), f"the reply has the status {status}"
        if status < 400:
            return ConfigError(f"{url} redirects, and the key is not passed on: give the final URL")
        if status == 401:
            return Unauthorized(f"the gateway at {url} refuses the key: {message}")
        if status in (408, 429) or (status >= 500 and status != 507):
            return TransientError(message, _seconds_until(response.getheader("Retry-After", "")))
        return local_rejection(code or "refused", message)


def _send(
    connection: http.client.HTTPConnection,
    method: str,
    path: str,
    body: bytes | Iterable[bytes] | None,
    headers: Mapping[str, str],
) -> bool:
    """False if the server has hung up, which it does after refusing a body that it has not read."""
    try:
        connection.request(method, path, body, headers)
    except (ConnectionError, ssl.SSLEOFError):
        return False
    return True


def _seconds_until(retry_after: str) -> float:
    try:
        if retry_after.isdigit():
            return float(retry_after)
        return max(0, email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time())
    except (ValueError, OverflowError):
        return 0
