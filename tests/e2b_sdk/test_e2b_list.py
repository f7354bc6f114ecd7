"""Listing sandboxes."""

from datetime import timedelta

import pytest
from e2b import Sandbox, SandboxQuery, SandboxState

from harness.client import expect_ok


def pages(**options):
    paginator, found = Sandbox.list(**options), []
    while paginator.has_next:
        found.append([item.sandbox_id for item in paginator.next_items()])
    return found


def matching(**query):
    (page,) = pages(query=SandboxQuery(**query), order="asc")
    return page


def test_filters_order_and_pages(e2b):
    odd = {"a b&c=%41+": "ü /+%20&="}
    expect_ok(e2b.fleet.session("e2b-other", tenant=e2b.tenant).run("port", op="expose", port="*"))
    made = [
        Sandbox.create(metadata={"run": "1"}),
        Sandbox.create("e2b", metadata={"run": "1"} | odd),
        Sandbox.create(metadata={"run": "2"}),
        Sandbox.create(),
        Sandbox.create(),
    ]
    a, b, c, d, e = ids = [each.sandbox_id for each in made]
    made[2].pause()

    assert pages() == [ids[::-1]]
    assert pages(limit=2) == [[e, d], [c, b], [a]]
    assert pages(limit=1, order="asc") == [[each] for each in ids]
    assert pages(limit=5, order="asc") == [ids]
    assert matching(metadata={"run": "1"}) == [a, b]
    assert matching(metadata={"run": "1"} | odd) == [b]
    assert matching(metadata={"run": "3"}) == []
    assert matching(state=[SandboxState.PAUSED]) == [c]
    assert matching(state=[SandboxState.RUNNING]) == [a, b, d, e]
    assert matching(state=[SandboxState.RUNNING, SandboxState.PAUSED]) == ids
    assert matching(template="e2b") == [b] and matching(template="no/such") == []
    started_at = made[3].get_info().started_at
    assert matching(started_after=started_at) == [d, e]
    assert matching(started_after=started_at + timedelta(hours=1)) == []

    (item,) = Sandbox.list(query=SandboxQuery(template="e2b")).next_items()
    info = made[1].get_info()
    assert item.metadata == {"run": "1"} | odd
    assert (item.started_at, item.end_at, item.memory_mb) == (info.started_at, info.end_at, 1024)

    paginator = Sandbox.list(limit=2)
    paginator.next_items()
    made[3].kill()
    assert pages(next_token=paginator.next_token) == [[c, b, a]]

    for query in ("state=x", "order=x", "limit=-1", "nextToken=x", "startedAfter=x", "metadata=x"):
        reply = e2b.gateway.request("GET", f"/v2/sandboxes?{query}")
        assert reply.status == 400 and query.partition("=")[0] in reply.json()["message"]
    for each in made:
        each.kill()


@pytest.mark.exhaustive
def test_a_page_covers_more_sessions_than_one_job_lists(e2b):
    filler = {"filler": "x" * 8000}
    ids = [Sandbox.create(metadata=filler).sandbox_id for _ in range(150)]
    assert "next_cursor" in e2b.gateway.run({"type": "session", "op": "list", "limit": 1000})
    assert pages(order="asc") == [ids[:100], ids[100:]]
    for each in ids:
        Sandbox.kill(each)
    assert pages() == [[]]
