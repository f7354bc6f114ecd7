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
    CELL = enum.auto()  # a command that also sees the variables of earlier cells
    START = enum.auto()
    OUTPUT = enum.auto()
    OUTPUT_UNTIL = enum.auto()  # waits for a process to be ready, which later commands rely on
    STOP = enum.auto()
    EXPORT = enum.auto()  # takes what earlier calls have produced out of the sandbox
    RESTORE = enum.auto()  # waits as an export does, and every later call waits for it
    # These two are ordered among the changes to one file, apart from the calls above.
    CHANGE = enum.auto()
    CHANGE_IN_PIECES = enum.auto()


_BEFORE_COMMAND = {Access.WRITE, Access.OUTPUT_UNTIL, Access.STOP, Access.EXPORT}
_ON_PROCESS = {Access.START, Access.OUTPUT, Access.OUTPUT_UNTIL, Access.STOP}

# The earlier calls that each kind of call waits for. Only a stop and an export wait for a command.
WAITS_FOR = {
    Access.READ: {Access.WRITE},
    Access.WRITE: {Access.READ, Access.WRITE, Access.EXPORT},
    Access.RUN: _BEFORE_COMMAND | {Access.START},
    Access.CELL: _BEFORE_COMMAND | {Access.START, Access.CELL},
    Access.START: _BEFORE_COMMAND,
    Access.OUTPUT: set(),
    Access.OUTPUT_UNTIL: set(),
    Access.STOP: {Access.RUN, Access.CELL},
    Access.EXPORT: set(Access) - {Access.OUTPUT},
    Access.CHANGE: {Access.CHANGE_IN_PIECES},
    Access.CHANGE_IN_PIECES: {Access.CHANGE, Access.CHANGE_IN_PIECES},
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
        if Access.RESTORE in (earlier.access, self.access):
            return earlier.access is not Access.OUTPUT
        if earlier.process == self.process and {earlier.access, self.access} <= _ON_PROCESS:
            return True
        return earlier.access in WAITS_FOR[self.access]

    async def wait(self, mode: Mode) -> bool:
        """Waits for its dependencies. Returns False if a cancel job ended one of them."""
        dependencies, self.dependencies = self.dependencies, []
        for earlier in dependencies:
            await mode.wait(earlier.ended)
        return not any(earlier.was_cancelled for earlier in dependencies)


class CallOrder:
    """One client's calls in progress, by session or file. Any thread or event loop may use it."""

    def __init__(self) -> None:
        # Reentrant, as the garbage collector can close an abandoned call at any point.
        self._lock = threading.RLock()
        self._slots: dict[Hashable, list[Slot]] = {}

    @contextlib.contextmanager
    def enter(self, key: Hashable, access: Access, process: str | None) -> Iterator[Slot]:
        """Adds a call after those in progress. Calls that depend on it wait for the block's end."""
        slot = Slot(access, process)
        with self._lock:
            slots = self._slots.setdefault(key, [])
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
                    del self._slots[key]
            slot.dependencies = []
            slot.ended.set_result(None)
