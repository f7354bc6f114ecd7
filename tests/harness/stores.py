"""A fleet's blob store, seen alike whether it is a directory or a Place on S3."""

import hashlib
import json


class Folder:
    def __init__(self, path):
        self.path = path

    def keys(self):
        return {str(p.relative_to(self.path)) for p in self.path.rglob("*") if p.is_file()}

    def read(self, key):
        return (self.path / key).read_bytes() if (self.path / key).exists() else None

    def write(self, key, data):
        (self.path / key).parent.mkdir(parents=True, exist_ok=True)
        (self.path / key).write_bytes(data)

    def remove(self, key):
        (self.path / key).unlink()


def keys_below(store, prefix):
    return {key for key in store.keys() if key.startswith(prefix)}  # noqa: SIM118


def key_on(shelf, session):
    tenant = session.common.get("tenant", "default")
    return f"{tenant}/{shelf}/{hashlib.sha256(session.name.encode()).hexdigest()}"


def record_key(session):
    return key_on("sessions", session) + ".json"


def record_of(store, session):
    return json.loads(store.read(record_key(session)))


def checkpoints_of(store, session):
    return keys_below(store, key_on("checkpoints", session))
