"""boxfleet tenant delete, on each kind of store."""

import json
import signal

import pytest

from harness.client import expect_error, expect_ok
from harness.ports import free_port
from harness.skills import contents
from harness.stores import keys_below, record_key
from harness.util import HOLD, suspend, unique, wait_for

SETTINGS = {"partitions": 1}


@pytest.fixture
def fleet(stored_fleet):
    return stored_fleet


def delete(fleet, tenant, *flags, code=0):
    no_kafka = f"--brokers=127.0.0.1:{free_port()}"
    done = fleet.cli("tenant", "delete", "--yes", tenant, no_kafka, *flags)
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


def populate(fleet, tenant):
    """Returns sessions with an active skill: a hibernated one, and one on each worker."""
    expect_ok(fleet.client.run({"type": "register", "tenant": tenant, "source": contents()}))
    fleet.cli("blob", "put", "--tenant", tenant, "-", input="data")
    hibernated = fleet.session(tenant=tenant)
    expect_ok(hibernated.activate("pdf"))
    expect_ok(hibernated.run("snapshot", op="save", name="named"))
    expect_ok(hibernated.run("session", op="hibernate"))
    assert fleet.cli("gc", "--tenant", tenant).returncode == 0
    expect_ok(fleet.session(tenant=tenant).run("snapshot", op="restore", snapshot="named"))
    fleet.store.write(f"{tenant}/history.json", b'{"format": 1, "expired_before_ms": 1}')
    return hibernated, *on_each_worker(fleet, tenant, lambda s: expect_ok(s.activate("pdf")))


def on_each_worker(fleet, tenant, act):
    found = {}
    for _ in range(20):
        session = fleet.session(tenant=tenant)
        found[act(session)["worker"]] = session
        if len(found) == 2:
            return found.values()
    raise AssertionError("one worker got every session")


def await_commits(fleet):
    wait_for(lambda: not fleet.redis.keys("bf:_held:*"), "the offsets to be committed")


def traces(fleet, tenant):
    """The tenant's objects, its keys, and its entries in the keys of the whole fleet."""
    redis = fleet.redis
    entries = redis.hkeys("bf:catalogs") + redis.hvals("bf:_sandboxes")
    entries += redis.zunion(
        ["bf:sessions", "bf:_retention", "bf:suspended", "bf:owned:w1", "bf:owned:w2"]
    )
    found = {entry for entry in entries if entry.split(":")[0] == tenant}
    found |= {key for key in redis.scan_iter(count=1000) if key.split(":")[2:3] == [tenant]}
    return found | keys_below(fleet.store, f"{tenant}/")


def test_all_of_a_tenant_goes_and_nothing_else(fleet):
    tenant = unique("t")
    sessions = populate(fleet, tenant)
    neighbours = [fleet.session(tenant=f"{tenant}2"), fleet.session(f"{tenant}:s", tenant="other")]
    for neighbour in neighbours:
        expect_ok(neighbour.register(contents(), id=f"{tenant}:{unique()}", replace=True))
        expect_ok(neighbour.activate("pdf"))
    job = sessions[1].exec("echo first")["id"]
    await_commits(fleet)
    others = traces(fleet, f"{tenant}2"), traces(fleet, "other")
    sandboxes = {fleet.session_record(session)["sandbox"] for session in sessions[1:]}
    assert "no worker has used" in delete(fleet, tenant, "--blobs", fleet.folder / "typo", code=1)
    assert len(traces(fleet, tenant)) > 20 and f"bf:_gc-sweep:{tenant}" in traces(fleet, tenant)
    assert all(keys_below(fleet.store, f"{tenant}/{d}/") for d in ("logs", "pins", "snapshots"))

    assert "is deleted" in delete(fleet, tenant)
    assert not traces(fleet, tenant) and not (fleet.blobs / tenant).exists()
    wait_for(lambda: not sandboxes & set(fleet.site.sandboxes(fleet)), "the sandboxes to go")
    assert (traces(fleet, f"{tenant}2"), traces(fleet, "other")) == others

    def expect_no_skill(session):
        expect_error(session.activate("pdf"), "rejected", "skill_not_found")
        return session.exec("true")

    on_each_worker(fleet, tenant, expect_no_skill)
    assert [expect_no_skill(each)["sandbox_state"] for each in sessions] == ["created"] * 3
    assert fleet.client.result(sessions[1].start("echo second", id=job), 1)["stdout"] == "second\n"
    expect_ok(sessions[0].register(contents(version="new")))
    on_each_worker(fleet, tenant, lambda session: expect_ok(session.activate("pdf")))


@pytest.mark.parametrize("stored_fleet", ["folder"], indirect=True)
def test_an_abandoned_deletion_is_finished_by_the_next(fleet):
    tenant = unique("t")
    _, session, _ = populate(fleet, tenant)
    blocker = fleet.session()  # keeps the later offsets from being committed
    blocker.start(HOLD)
    secret = session.exec("echo secret")["id"]
    jobs = [session.start(HOLD), session.start("true")]
    wait_for(lambda: fleet.redis.exists(f"bf:_job:{tenant}:{jobs[1]}"), "the job to queue")
    fleet.await_file(session, "begun")

    worker = fleet.worker_of(session)
    suspend(worker)
    try:
        assert "stays suspended" in delete(fleet, tenant, "--wait=0.3", code=1)
    finally:
        worker.signal(signal.SIGCONT)
    expect_error(session.exec("true"), "rejected", "tenant_suspended")
    delete(fleet, tenant)
    assert [fleet.client.result(job)["status"] for job in jobs] == ["cancelled"] * 2
    assert all(key.startswith("bf:_job:") for key in traces(fleet, tenant))
    shown = json.loads(fleet.cli("job", "show", "--json", "--tenant", tenant, secret).stdout)
    assert (shown["outcome"]["error"]["code"], shown["outcome"]["stdout"]) == ("state_lost", "")
    fleet.await_file(blocker, "begun").with_name("go").touch()
    await_commits(fleet)
    assert all(fleet.redis.ttl(key) > 0 for key in traces(fleet, tenant))


@pytest.mark.parametrize("stored_fleet", ["folder"], indirect=True)
def test_a_damaged_record_does_not_keep_a_tenant(fleet, session):
    tenant = session.common["tenant"]
    session.sh("true")
    fleet.store.write(record_key(session), b"{")
    await_commits(fleet)
    delete(fleet, tenant)
    assert not traces(fleet, tenant)
