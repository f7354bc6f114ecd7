"""The JSON forms of dicts, lists and pandas tables, for `json_outputs`."""

import datetime
import json
import math
import sys

COLUMNS_TYPE = "application/vnd.boxfleet.columns+json"


class TooLarge(Exception):
    pass


def is_a(value, module, name):
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


class Converter:
    """Stops after `room` values, since each takes a byte at least."""

    def __init__(self, room, fallback):
        self.room = room
        self.fallback = fallback

    def key(self, key):
        return key.isoformat() if isinstance(key, datetime.date) else str(key)

    def convert(self, value):
        self.room -= getattr(value, "size", 1) if is_a(value, "numpy", "ndarray") else 1
        if self.room < 0:
            raise TooLarge
        if is_a(value, "numpy", "ndarray") or is_a(value, "numpy", "generic"):
            value = value.tolist()
        if isinstance(value, dict):
            return {self.key(key): self.convert(each) for key, each in value.items()}
        if isinstance(value, (list, tuple)):
            return [self.convert(each) for each in value]
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if value is None or isinstance(value, (str, int)):
            return value
        if type(value).__name__ in ("NAType", "NaTType"):
            return None
        if isinstance(value, (datetime.date, datetime.time)):
            return value.isoformat()
        return self.fallback(value)


def refuse(value):
    raise TypeError(type(value))


def json_form(value, room):
    """Returns a MIME type and its text, or raises if the value has no such form."""
    if is_a(value, "pandas", "DataFrame"):
        if value.size > room:
            raise TooLarge
        columns = {name: column.tolist() for name, column in value.items()}
        mime, data = COLUMNS_TYPE, Converter(room, str).convert(columns)
    elif isinstance(value, (dict, list)):
        mime, data = "application/json", Converter(room, refuse).convert(value)
    else:
        refuse(value)
    return mime, json.dumps(data, separators=(",", ":"))
