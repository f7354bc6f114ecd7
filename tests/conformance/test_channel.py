"""A channel that disconnects, or that passes a proxy with an idle timeout."""

import signal

import pytest

from harness.client import expect_ok
from harness.util import HOLD, suspend, wait_for

pytestmark = pytest.mark.both_builds


@pytest.mark.parametrize("ends_while_cut", [False, True])
def test_after_a_disconnect_the_job_gives_its_real_status(site, fleet, session, ends_while_cut):
    job = session.start(f"echo once >> runs; echo before; {HOLD}; echo after; touch over; exit 9")
    workspace = fleet.await_file(session, "begun").parent
    worker = fleet.worker_of(session)
    if ends_while_cut:
        suspend(worker)
    assert site.cut(fleet, session)
    (workspace / "go").touch()
    fleet.await_file(session, "over")
    worker.signal(signal.SIGCONT)

    result = fleet.client.result(job)
    assert (result["exit_code"], result["stdout"]) == (9, "before\nafter\n")
    assert session.sh("cat runs") == "once\n"


def test_a_stream_that_spans_a_disconnect_is_flagged(site, fleet, session):
    job = session.start(f"{HOLD}; echo after", stream=True)
    workspace = fleet.await_file(session, "begun").parent
    assert site.cut(fleet, session)
    (workspace / "go").touch()
    result = expect_ok(fleet.client.result(job))
    assert result["stream_truncated"] and result["stdout"] == "after\n"


def test_a_silent_command_outlasts_a_proxy_that_drops_idle_connections(site, fleet, session):
    job = session.start(f"{HOLD}; sleep 10; echo done")
    begun = fleet.await_file(session, "begun")
    proxy = site.proxy(fleet, session, idle_sec=5)
    wait_for(lambda: proxy.connections, "the worker to attach through the proxy")
    begun.with_name("go").touch()
    assert fleet.client.result(job)["stdout"] == "done\n"
    assert (proxy.connections, proxy.idle_drops) == (1, 0)
