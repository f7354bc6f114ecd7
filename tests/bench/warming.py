"""Has the broker's JVM compile what the suites use, as it would have in a broker that is in use."""

import time

from bench.load import READ, WRITE, Load
from bench.rig import exchange
from harness.client import Client
from harness.util import unique

SINGLES_SEC = 15
LOAD_SEC = 45


def warm_broker(rig):
    """One record at a time takes other paths in it than a fleet's batches and commits do."""
    fleet = rig.fleet()
    topic = fleet.create_topic(unique("warming"))
    client = rig.closing(Client(rig.brokers, topic, topic))
    deadline = time.monotonic() + rig.size(SINGLES_SEC, 0.1)
    while time.monotonic() < deadline:
        exchange(client, {"session": "s"})
    load = Load(fleet, rig.size(16, 1))
    load.each(WRITE)
    deadline = time.monotonic() + rig.size(LOAD_SEC, 0.1)
    while time.monotonic() < deadline:
        for window in (4, 256):
            load.run(rig.size(2000, 10), READ, window=window)
