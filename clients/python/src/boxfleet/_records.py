"""Reading JSON objects into dataclasses."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, Self, dataclass_transform

Json = Mapping[str, Any]


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Record:
    """A frozen dataclass whose fields have defaults, so that it reads any version's objects."""

    raw: Json = dataclasses.field(default_factory=dict, repr=False, compare=False)
    """The object as it came, with the fields that this client does not know."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    def from_json(cls, raw: Json) -> Self:
        readers = _readers(typing.cast(type, cls))
        known = {
            name: readers[name](value)
            for name, value in raw.items()
            if name in readers and value is not None
        }
        return cls(raw=raw, **known)


@functools.cache
def _readers(cls: type) -> dict[str, Callable[[Any], Any]]:
    hints = typing.get_type_hints(cls)
    return {name: _reader(hint) for name, hint in hints.items() if name != "raw"}


def _reader(hint: Any) -> Callable[[Any], Any]:
    if typing.get_origin(hint) is tuple:
        read_item = _reader(typing.get_args(hint)[0])
        return lambda items: tuple(map(read_item, items))
    if typing.get_origin(hint) is types.UnionType:
        return _reader(typing.get_args(hint)[0])  # of `X | None`, and None is never read
    if isinstance(hint, type) and issubclass(hint, Record):
        return hint.from_json
    return lambda value: value
