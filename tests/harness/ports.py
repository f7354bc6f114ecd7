"""Ports that stay free until a server binds them, and while it is restarted.

The kernel gives its ephemeral ports to whoever connects or binds next, so these lie below that
range. `scripts/kafka` and `boxfleet dev` take theirs from 10000 to 19999.
"""

import fcntl
import functools
import os
import random
import socket

PORTS = range(20000, 30000)

# A process can take its own lock again, so it has to remember them.
_untried = random.SystemRandom().sample(PORTS, len(PORTS))


@functools.cache
def _claims():
    """A lock on byte N of this file claims port N until the process ends."""
    path = f"/tmp/boxfleet-test-ports-{os.getuid()}"
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def free_port():
    """A port that no other call returns, in this process or a concurrent one."""
    claims = _claims()
    while _untried:
        port = _untried.pop()
        with socket.socket() as probe:
            try:
                fcntl.lockf(claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
                probe.bind(("", port))
            except OSError:
                continue
        return port
    raise AssertionError(f"no port of {PORTS} is free")


def free_ports(count):
    return [free_port() for _ in range(count)]
