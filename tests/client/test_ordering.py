"""Which of a session's tool calls wait for which. These need no fleet."""

import contextlib

import pytest
from boxfleet._ordering import Access, CallOrder
from boxfleet._tools import ACCESS, DEFINITIONS


def dependencies(*calls):
    """The earlier calls that the last one waits for. A call is `TOOL` or `TOOL PROCESS`."""
    order, names = CallOrder(), {}
    with contextlib.ExitStack() as stack:
        for call in calls:
            tool, _, process = call.partition(" ")
            slot = stack.enter_context(order.enter("s", ACCESS[tool], process or None))
            names[slot] = call
        return [names[earlier] for earlier in slot.dependencies]


EARLIER = ["exec", "read", "edit", "activate", "register"]
EARLIER += [f"{tool} {name}" for name in "ab" for tool in ("start", "output", "stop")]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("grep", "edit, activate"),
        ("write", "read, edit, activate, register"),
        ("exec", "edit, activate, register, start a, stop a, start b, stop b"),
        ("start a", "edit, activate, register, start a, output a, stop a, stop b"),
        ("output a", "start a, output a, stop a"),
        ("stop a", "exec, start a, output a, stop a"),
        ("register", "exec, read, edit, activate, register, start a, stop a, start b, stop b"),
    ],
)
def test_a_call_waits_only_for_what_it_depends_on(call, expected):
    assert ", ".join(dependencies(*EARLIER, call)) == expected


def test_every_tool_has_an_access():
    assert ACCESS.keys() == DEFINITIONS.keys()


def test_other_sessions_and_ended_calls_hold_nothing_up():
    order = CallOrder()
    with pytest.raises(KeyError), order.enter("s", Access.WRITE, None) as failed:
        with order.enter("other", Access.WRITE, None) as other:
            assert not other.dependencies
        raise KeyError
    assert failed.ended.done() and not failed.was_cancelled
    with order.enter("s", Access.WRITE, None) as later:
        assert not later.dependencies
