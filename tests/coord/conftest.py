"""Tests of the Redis scripts, against a real Redis with no daemon and no Kafka.

A test is named test_SCRIPT_..., and must run that script. One named test_SCRIPT_repeated... must
run it twice, as after a lost reply. test_contract.py checks that each script has both kinds.
"""

import contextlib

import pytest

pytest.register_assert_rewrite("coord.support")

from coord.support import Coord, Tool, script_of_test  # noqa: E402
from harness.servers import Redis  # noqa: E402


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    server = Redis(tmp_path_factory.mktemp("redis"))
    yield server
    server.stop()


@pytest.fixture(scope="session")
def tool(redis_server):
    with contextlib.closing(Tool(redis_server.url)) as running:
        yield running


@pytest.fixture
def empty(redis_server, tool, request):
    """A Redis that no fleet has used."""
    redis_server.client.flushall()
    made = Coord(tool, redis_server.client)
    yield made
    if script := script_of_test(request.node.name):
        assert script in (made.repeated if f"{script}_repeated" in request.node.name else made.ran)


@pytest.fixture
def coord(empty):
    """A fleet of the scheduler s1 and the worker w1."""
    empty.scheduler_heartbeat()
    empty.join("w1")
    empty.inbox()
    return empty
