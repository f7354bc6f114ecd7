"""Gives E2B's sync or async API as plain calls, and records which of its members are used."""

import asyncio
import importlib
import inspect
import os
import threading
from pathlib import Path

import e2b

IS_ASYNC = os.environ["TOUR_MODE"] == "async"
used = set()
loop = asyncio.new_event_loop()
threading.Thread(target=loop.run_forever, daemon=True).start()


def api_classes():
    """The SDK has modules for each mode. A base class is covered by those that inherit it."""
    suffix = "_async" if IS_ASYNC else "_sync"
    root = Path(e2b.__file__).parent
    paths = [path.relative_to(root.parent).with_suffix("") for path in root.rglob("[a-z]*.py")]
    names = [".".join(path.parts) for path in paths]
    modules = [name for name in names if suffix in name and not name.startswith("e2b.api")]
    found = {
        kind
        for module in modules
        for name, kind in vars(importlib.import_module(module)).items()
        if inspect.isclass(kind) and kind.__module__ == module and name[0] != "_"
    }
    return found - {base for kind in found for base in kind.__mro__[1:]}


CLASSES = api_classes()


def member_name(kind, name):
    return f"{kind.__name__.removeprefix('Async')}.{name}"


def public_members():
    return {
        member_name(kind, name)
        for kind in CLASSES
        for name in dir(kind)
        if name[0] != "_"
        and (callable(getattr(kind, name)) or isinstance(getattr(kind, name), property))
    }


def call(function, *arguments, **options):
    async def on_loop():
        value = function(*arguments, **options)
        return await value if inspect.isawaitable(value) else value

    if not IS_ASYNC:
        return function(*arguments, **options)
    return asyncio.run_coroutine_threadsafe(on_loop(), loop).result()


def recorded(value):
    if isinstance(value, list):
        return [recorded(each) for each in value]
    return Recorded(value) if type(value) in CLASSES else value


class Recorded:
    def __init__(self, target):
        self._target = target

    def __call__(self, *arguments, **options):
        return recorded(self._target(*arguments, **options))

    def __getattr__(self, name):
        value = getattr(self._target, name)
        kind = self._target if inspect.isclass(self._target) else type(self._target)

        def method(*arguments, **options):
            used.add(member_name(kind, name))
            return recorded(call(value, *arguments, **options))

        if callable(value):
            return method
        used.add(member_name(kind, name))
        return recorded(value)


def api(name):
    """That class of the mode, or None if this version lacks it."""
    kind = getattr(e2b, f"Async{name}" if IS_ASYNC else name, None)
    return kind and Recorded(kind)
