import os
import struct
import subprocess
import sys
import zlib

import boxfleet
import pytest

from harness.gateway import Gateway, create_key
from harness.util import PATIENCE, ROOT, clean_env, wait_for

PACKAGE = ROOT / "clients/python"


kafka_only = pytest.mark.transport("kafka")
http_only = pytest.mark.transport("http")


class BehindGateway:
    """A fleet that `connect` and `env_of` reach with only a URL and a key."""

    def __init__(self, fleet):
        self._fleet, self._keys = fleet, {}
        self.gateway = Gateway(fleet)

    def __getattr__(self, name):
        return getattr(self._fleet, name)

    def key_of(self, tenant):
        if tenant not in self._keys:
            self._keys[tenant] = create_key(self._fleet, "--tenant", tenant)
        return self._keys[tenant]


def settings_of(fleet, tenant=None):
    if isinstance(fleet, BehindGateway):
        return {"url": fleet.gateway.url, "api_key": fleet.key_of(tenant or "default")}
    names = ("brokers", "blobs", "jobs_topic", "control_topic", "results_topic")
    return {name: fleet.config[name] for name in names}


def connect(fleet, kind=boxfleet.Fleet, **options):
    return kind(**settings_of(fleet, options.get("tenant")) | {"patience_sec": PATIENCE} | options)


def env_of(fleet=None, tenant=None):
    """For a program that is to find the package, and the fleet."""
    settings = settings_of(fleet, tenant) if fleet else {}
    variables = {f"BOXFLEET_{name.upper()}": value for name, value in settings.items()}
    return clean_env(PYTHONPATH=str(PACKAGE / "src"), **variables)


def run(*argv, **options):
    """The output of a program that must succeed."""
    done = subprocess.run(argv, capture_output=True, text=True, timeout=3 * PATIENCE, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def python(fleet, script, *args, **options):
    return run(sys.executable, "-c", script, *args, env=env_of(fleet), **options)


def await_job(session):
    """The id of the job that the session runs, once there is one."""
    return wait_for(lambda: session.status().job, "the job to start")


def assert_is_free(session):
    """No `sleep 1000` runs or waits in the session: it would hold this command up, or be seen."""
    listing = session.exec(r"cat /proc/[0-9]*/cmdline | tr '\0' ' '").stdout
    assert "/proc/" in listing and "sleep 1000" not in listing


def wait_script(path):
    """A script that ends when the file exists."""
    return f"until test -e {path}; do sleep 0.02; done"


def rendezvous(count):
    """Scripts that end only if they all run at the same time. Each prints its number."""
    others = "; ".join(wait_script(f"arrived-{n}") for n in range(count))
    return [f"touch arrived-{n}; {others}; echo {n}" for n in range(count)]


def is_sleeping(session):
    """Whether a `sleep 1000` runs. Unlike the session's queue, this shows a parallel job too."""
    return "sleep 1000" in session.exec(r"cat /proc/[0-9]*/cmdline | tr '\0' ' '").stdout


def workspace_of(fleet, session):
    """The sandbox's /workspace as the host sees it."""
    return fleet.site.workspace(fleet, session.status().raw["sandbox"])


def png(width, height):
    """Grey noise, which takes a byte a pixel."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIB4x", width, height, 8)
    pixels = b"IDAT" + zlib.compress(b"".join(b"\0" + os.urandom(width) for _ in range(height)))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixels, b"IEND")))


def show_png(data):
    """A line of Python that displays these bytes as a PNG, with or without IPython."""
    return f"display(type('Figure', (), {{'_repr_png_': lambda self: {data!r}}})())"
