"""Faults for tests to parametrize over. Each takes the fleet and the session that it strikes."""

import signal

from harness.util import unique


def kill_worker(fleet, session):
    fleet.worker_of(session).kill()


def drain_worker(fleet, session):
    fleet.worker_of(session).signal(signal.SIGTERM)


def flush_redis(fleet, session):
    fleet.redis.flushall()


def disconnect_redis(fleet, session):
    fleet.redis.client_kill_filter(_type="normal", skipme=True)


def lose_everything(fleet, session):
    """Leaves only the blob store and Kafka, and then starts a new worker."""
    for worker in fleet.daemons:
        if worker.name.startswith("w") and not worker.killed:
            worker.kill()
    fleet.site.destroy_sandboxes(fleet)
    fleet.redis.flushall()
    return fleet.add("worker", unique("w"))
