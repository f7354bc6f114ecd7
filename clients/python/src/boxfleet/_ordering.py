"""The order among a session's overlapping tool calls.

The fleet does not order parallel jobs at all. But a model that sends `write` and `exec` together
means the command to see the file, and two edits of one file must not race. So the client holds a
call back until the earlier calls that it depends on have ended.
"""

import contextlib
import enum
import threading
from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field

from ._modes import Mode, new_future
from .errors import Cancelled


class Access(enum.Enum):
    """What a call does to the sandbox."""

    READ = enum.auto()
    WRITE = enum.auto()  # a short change, which later calls must see
    RUN = enum.auto()  # a command, which may take long
    START = enum.auto()
    OUTPUT = enum.auto()
    STOP = enum.auto()
    EXPORT = enum.auto()  # takes what earlier calls have produced out of the sandbox


# The earlier calls that each kind of call waits for. Only an export waits for a command.
WAITS_FOR = {
    Access.READ: {Access.WRITE},
    Access.WRITE: {Access.READ, Access.WRITE, Access.EXPORT},
    Access.RUN: {Access.WRITE, Access.START, Access.STOP, Access.EXPORT},
    Access.START: {Access.WRITE, Access.STOP, Access.EXPORT},
    Access.OUTPUT: set(),
    Access.STOP: set(),
    Access.EXPORT: set(Access) - {Access.OUTPUT},
}
# The same, in addition, among the calls on one process. A stop ends the wait of an `output`.
WAITS_ON_PROCESS = {
    Access.START: {Access.START},
    Access.OUTPUT: {Access.START, Access.OUTPUT, Access.STOP},
    Access.STOP: {Access.START},
}


@dataclass(eq=False)
class Slot:
    """One call's position in the order."""

    access: Access
    process: str | None
    dependencies: list["Slot"] = field(default_factory=list)
    ended: Future[None] = field(default_factory=new_future)
    was_cancelled: bool = False
    """Whether a cancel job ended the call, as opposed to its own caller."""

    def depends_on(self, earlier: "Slot") -> bool:
        return earlier.access in WAITS_FOR[self.access] or (
            earlier.process == self.process
            and earlier.access in WAITS_ON_PROCESS.get(self.access, ())
        )

    async def wait(self, mode: Mode) -> bool:
        """Waits for its dependencies. Returns False if a cancel job ended one of them."""
        dependencies, self.dependencies = self.dependencies, []
        for earlier in dependencies:
            await mode.wait(earlier.ended)
        return not any(earlier.was_cancelled for earlier in dependencies)


class CallOrder:
    """The calls in progress in each session of one client. Any thread or event loop may use it."""

    def __init__(self) -> None:
        # Reentrant, as the garbage collector can close an abandoned call at any point.
        self._lock = threading.RLock()
        self._sessions: dict[Hashable, list[Slot]] = {}

    @contextlib.contextmanager
    def enter(self, session: Hashable, access: Access, process: str | None) -> Iterator[Slot]:
        """Adds a call after those in progress. Calls that depend on it wait for the block's end."""
        slot = Slot(access, process)
        with self._lock:
            slots = self._sessions.setdefault(session, [])
            slots.append(slot)
            slot.dependencies = [earlier for earlier in slots[:-1] if slot.depends_on(earlier)]
        try:
            yield slot
        except Cancelled:
            slot.was_cancelled = True
            raise
        finally:
            with self._lock:
                slots.remove(slot)
                if not slots:
                    del self._sessions[session]
            slot.dependencies = []
            slot.ended.set_result(None)
