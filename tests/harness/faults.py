"""Faults for tests to parametrize over. Each takes the fleet and the session that it strikes."""

import signal


def kill_worker(fleet, session):
    fleet.worker_of(session).kill()


def drain_worker(fleet, session):
    fleet.worker_of(session).signal(signal.SIGTERM)


def flush_redis(fleet, session):
    fleet.redis.flushall()


def disconnect_redis(fleet, session):
    fleet.redis.client_kill_filter(_type="normal", skipme=True)
