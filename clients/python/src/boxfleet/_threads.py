"""A pool of daemon threads that grows on demand.

At exit a ThreadPoolExecutor waits for its work before `atexit` could cancel that.
"""

import queue
import threading
from collections.abc import Callable

MAX_IDLE_SEC = 30.0


class ThreadPool:
    def __init__(self, name: str) -> None:
        self._name = name
        self._work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._idle_count = 0

    def run(self, work: Callable[[], None]) -> None:
        """Starts it at once. Raises RuntimeError if the system has no thread for it."""
        with self._lock:
            if self._idle_count:
                self._idle_count -= 1
            else:
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        self._work.put(work)

    def close(self) -> None:
        """Each thread exits once it has no work."""
        self._work.put(None)

    def _serve(self) -> None:
        while work := self._next():
            work()
            del work  # it may hold a large job
            with self._lock:
                self._idle_count += 1

    def _next(self) -> Callable[[], None] | None:
        while True:
            try:
                work = self._work.get(timeout=MAX_IDLE_SEC)
            except queue.Empty:
                with self._lock:
                    # One stays, as some versions of Python start no thread during `atexit`.
                    if self._idle_count > 1:
                        self._idle_count -= 1
                        return None
            else:
                if not work:
                    self._work.put(None)
                return work
