"""Decides when each call's request may start.

Requests on different connections can overtake each other. So a job is sent only once Kafka has
the earlier ones of its key, which then gives them the order that one producer would.
"""

import collections
from collections.abc import Iterator

from ._call import Call


class _Batch:
    """Calls that may be sent together: one, or a run of those that have no order."""

    def __init__(self, is_unordered: bool) -> None:
        self.is_unordered = is_unordered
        self.calls: dict[Call, None] = {}


class SendQueue:
    """For one thread. Dictionaries serve as ordered sets."""

    def __init__(self, max_started: int) -> None:
        self._max_started = max_started
        self._batches: dict[str, collections.deque[_Batch]] = {}
        self._batch_of: dict[Call, _Batch] = {}
        self._ready: collections.OrderedDict[Call, None] = collections.OrderedDict()
        self._started: set[Call] = set()

    def add(self, call: Call) -> None:
        # The fleet remembers the cancel of a job that has not arrived, so it needs no order.
        if call.is_cancel and not call.cancels_all:
            self._make_ready(call)
            return
        batches = self._batches.setdefault(call.key, collections.deque())
        if not (batches and batches[-1].is_unordered and call.is_unordered):
            batches.append(_Batch(call.is_unordered))
        batches[-1].calls[call] = None
        self._batch_of[call] = batches[-1]
        if len(batches) == 1:
            self._make_ready(call)

    def _make_ready(self, call: Call) -> None:
        self._ready[call] = None
        self._ready.move_to_end(call, last=not call.is_cancel)

    def take(self) -> Iterator[Call]:
        """Yields the calls to start now. A cancel is never held up by the limit."""
        while self._ready:
            call = next(iter(self._ready))
            if len(self._started) >= self._max_started and not call.is_cancel:
                return
            del self._ready[call]
            self._started.add(call)
            yield call

    def unsent(self, key: str) -> list[Call]:
        batches = self._batches.get(key, ())
        return [call for batch in batches for call in batch.calls if call not in self._started]

    def release(self, call: Call) -> None:
        """Lets later calls go, as Kafka has this one, or it has been given up. Idempotent."""
        self._ready.pop(call, None)
        if not (batch := self._batch_of.pop(call, None)):
            return
        del batch.calls[call]
        batches = self._batches[call.key]
        while batches and not batches[0].calls:
            batches.popleft()
            for waiting in batches[0].calls if batches else ():
                self._make_ready(waiting)
        if not batches:
            del self._batches[call.key]

    def finish(self, call: Call) -> None:
        """For a call whose request has ended."""
        self.release(call)
        self._started.discard(call)
