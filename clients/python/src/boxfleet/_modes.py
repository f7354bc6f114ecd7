"""One implementation for both interfaces.

Every operation is written once, as a coroutine that waits only through its `Mode`. With `Asyncio`
the caller awaits it. With `Blocking` each wait blocks the thread, so the coroutine never suspends,
and `run_blocking` runs it to its end with no event loop.
"""

import asyncio
import contextlib
import functools
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, overload

from typing_extensions import TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Mode(Protocol):
    async def wait(self, future: Future[T]) -> T:
        """Waits for a future that another thread completes."""

    async def offload(self, work: Callable[[], T]) -> T:
        """Does work that blocks on a disk or the network."""

    async def sleep(self, seconds: float) -> None: ...


class Blocking:
    async def wait(self, future: Future[T]) -> T:
        return future.result()

    async def offload(self, work: Callable[[], T]) -> T:
        return work()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class Asyncio:
    async def wait(self, future: Future[T]) -> T:
        """Leaner than `wrap_future`, which copies the outcome and has callbacks both ways."""
        if not future.done():
            waiter = asyncio.get_running_loop().create_future()
            future.add_done_callback(functools.partial(_wake_from_thread, waiter))
            await waiter
        return future.result()

    async def offload(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


def _wake_from_thread(waiter: asyncio.Future[None], _: object) -> None:
    with contextlib.suppress(RuntimeError):  # the loop is closed
        waiter.get_loop().call_soon_threadsafe(_wake, waiter)


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.cancelled():
        waiter.set_result(None)


M = TypeVar("M", bound=Mode, default=Blocking)


def new_future() -> Future[Any]:
    """A future that is already running, so no waiter can cancel it before it is completed."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that waits only through `Blocking`."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        value: T = stop.value
        return value
    raise AssertionError("a blocking operation was suspended")


def run_on_new_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    """Blocks until an asyncio coroutine has ended. An interrupt of the caller cancels it.

    It uses a thread, as the caller's may already run an event loop, as in a notebook.
    """
    interrupted: Future[None] = new_future()
    ended: Future[asyncio.Task[T]] = new_future()

    async def main() -> None:
        task = asyncio.create_task(coroutine)
        interrupt = asyncio.create_task(Asyncio().wait(interrupted))
        interrupt.add_done_callback(lambda _: task.cancel())
        await asyncio.wait([task])
        ended.set_result(task)

    thread = threading.Thread(target=asyncio.run, args=[main()], name="boxfleet-calls", daemon=True)
    try:
        thread.start()
        return ended.result().result()
    finally:
        interrupted.set_result(None)
        if thread.is_alive():
            thread.join()


class Handle(Generic[M]):
    """An object with operations."""

    def __init__(self, mode: M) -> None:
        self._mode = mode


class operation(Generic[P, T]):
    """Makes a coroutine method of a `Handle` block or be awaited, as the handle's mode says.

    On the class it stays the coroutine function, which is how one operation calls another.
    """

    def __init__(self, body: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> None:
        @functools.wraps(body)
        def blocking(handle: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return run_blocking(body(handle, *args, **kwargs))

        self._body, self._blocking = body, blocking

    @overload
    def __get__(
        self, handle: None, owner: type
    ) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, handle: Handle[Blocking], owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(
        self, handle: Handle[Asyncio], owner: type
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...

    def __get__(self, handle: Handle[Any] | None, owner: type) -> Any:
        blocks = handle is not None and isinstance(handle._mode, Blocking)
        function: Any = self._blocking if blocks else self._body
        return function.__get__(handle, owner)
