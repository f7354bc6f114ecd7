"""The quota of stored bytes."""

import os

import pytest

from harness.client import expect_error, expect_ok
from harness.skills import contents
from harness.stores import keys_below, stored_bytes
from harness.turns import collected
from harness.util import unique, wait_for

LIMIT = 500_000
SETTINGS = {
    "tenant_max_bytes": LIMIT,
    "tenants": {"free": {"max_bytes": 0}},
    "gc_interval_sec": 0,
    "profiles": {"default": {}, "manual": {"checkpoint_sec": 0}},
}


@pytest.fixture
def fleet(stored_fleet):
    return stored_fleet


def expect_refusal(result):
    expect_error(result, "rejected", "quota_exceeded", f"{LIMIT} (tenant_max_bytes)", "close sess")


def counted(fleet, session):
    return int(fleet.redis.hget(f"bf:_tenant:{session.common['tenant']}", "stored_bytes"))


def write_blob(fleet, session, size):
    fleet.store.write(f"{session.common['tenant']}/blobs/{os.urandom(32).hex()}", bytes(size))


def stored_by_jobs(fleet, session):
    tenant = session.common["tenant"]
    return [keys_below(fleet.store, f"{tenant}/{d}/") for d in ("blobs", "skills", "snapshots")]


def overwrite(session, times, size):
    """Returns the snapshots, each of which has a file of its own."""
    command = f"head -c {size} /dev/urandom > file"
    return [expect_ok(session.exec(command))["snapshot"] for _ in range(times)]


def history(session):
    listed = expect_ok(session.run("snapshot", op="list"))["snapshots"]
    return [snapshot["id"] for snapshot in reversed(listed)]


def fill_outbox(session, *sizes):
    session.sh("mkdir -p outbox/t")
    for n, size in enumerate(sizes):
        session.sh(f"yes {n} | head -c {size} > outbox/t/{n}")  # small in a snapshot


def test_what_clients_wrote_counts_and_a_refusal_loses_nothing(fleet, session):
    write_blob(fleet, session, LIMIT + 1)
    fill_outbox(session, 10)
    before = stored_by_jobs(fleet, session)
    expect_refusal(session.register(contents()))
    expect_refusal(session.collect("t"))
    expect_ok(session.run("session", op="checkpoint"))  # all is saved already
    expect_refusal(session.run("snapshot", op="save", name="refused"))
    assert stored_by_jobs(fleet, session) == before
    assert counted(fleet, session) > LIMIT
    expect_ok(session.register(contents(), dry_run=True))
    expect_ok(session.collect("empty"))
    expect_ok(fleet.session(tenant=unique("t")).register(contents()))

    def has_room():
        fleet.cli("gc", "--tenant", session.common["tenant"], "--attachment-retain-sec=1")
        return session.register(contents())["ok"]

    wait_for(has_room, "the usage to be measured again", patience=30)
    assert len(collected(fleet, session, expect_ok(session.collect("t")))["0"]) == 10


def test_a_job_is_refused_at_the_file_that_does_not_fit(fleet, session):
    fill_outbox(session, 300_000, 300_000)
    expect_refusal(session.collect("t"))
    expect_refusal(session.register(contents(data="x" * 300_000)))
    assert session.sh("ls outbox/t; rm outbox/t/1") == "0\n1\n"
    assert len(expect_ok(session.collect("t"))["files"]) == 1  # which is not counted twice
    assert 300_000 <= counted(fleet, session) < 350_000


def test_automatic_saves_count_and_are_never_refused_and_close_frees_them(fleet, session):
    expect_ok(session.register(contents()))
    assert session.exec("head -c 600000 /dev/urandom > file")["saved"]
    expect_refusal(session.register(contents("other")))
    assert session.exec("head -c 100000 /dev/urandom > more")["saved"]
    expect_ok(session.run("session", op="hibernate"))
    assert 700_000 < counted(fleet, session) < 800_000
    expect_refusal(session.register(contents("other")))
    expect_ok(session.run("session", op="close"))
    expect_ok(session.register(contents("other")))
    assert counted(fleet, session) < 100_000


def test_a_checkpoint_job_is_refused_past_the_limit_unless_it_shrinks(fleet):
    session = fleet.session(tenant=unique("t"), profile="manual")
    session.sh("head -c 900000 /dev/urandom > file")
    expect_ok(session.run("session", op="hibernate"))
    last = history(session)
    session.sh("head -c 100000 /dev/urandom >> file")
    expect_refusal(session.run("session", op="checkpoint"))
    assert history(session) == last
    session.sh("truncate -s 600000 file")
    assert expect_ok(session.run("session", op="checkpoint"))["snapshot"] not in last


def test_what_forks_and_names_share_counts_once(fleet, session):
    tenant = session.common["tenant"]
    overwrite(session, 1, 300_000)
    for n in range(4):
        expect_ok(session.run("snapshot", op="save", name=f"name{n}"))
        session = fleet.session(tenant=tenant)
        expect_ok(session.run("snapshot", op="restore", snapshot=f"name{n}"))
    expect_ok(session.register(contents()))
    assert 300_000 < counted(fleet, session) < 350_000


def test_deleting_a_name_makes_room_at_once(fleet, session):
    overwrite(session, 1, 400_000)
    expect_ok(session.run("snapshot", op="save", name="large"))
    expect_ok(session.run("session", op="close"))
    expect_refusal(session.register(contents(data="x" * 200_000)))
    expect_ok(session.run("snapshot", op="delete", snapshot="large"))
    expect_ok(session.register(contents(data="x" * 200_000)))


def test_past_the_quota_a_collection_expires_the_oldest_history_of_any_session(fleet, session):
    tenant = session.common["tenant"]
    other = fleet.session(tenant=tenant)
    old, new = overwrite(other, 3, 80_000), overwrite(session, 4, 80_000)
    assert fleet.cli("gc", "--tenant", tenant, "--dry-run").returncode == 0
    assert history(other) == old
    assert fleet.cli("gc", "--tenant", tenant).returncode == 0
    assert stored_bytes(fleet.store, f"{tenant}/") <= LIMIT
    assert (history(other), history(session)) == (old[2:], new)
    gone = other.run("snapshot", op="restore", snapshot=old[1])
    expect_error(gone, "rejected", "not_found", "quota")
    assert fleet.cli("snapshot", "verify", "--tenant", tenant).returncode == 0


def test_history_gives_way_to_a_job_unless_that_would_not_help(fleet, session):
    snapshots = overwrite(session, 4, 100_000)
    expect_refusal(session.register(contents(data="x" * 450_000)))
    assert history(session) == snapshots
    fleet.redis.delete(f"bf:_gc-claim:{session.common['tenant']}")  # the pause after a refusal
    expect_ok(session.register(contents(data="x" * 200_000)))
    assert history(session) == snapshots[2:]


def test_an_old_figure_is_measured_again(fleet, session):
    expect_ok(session.register(contents()))
    write_blob(fleet, session, LIMIT)
    expect_ok(session.register(contents("second")))
    fleet.redis.hincrby(f"bf:_tenant:{session.common['tenant']}", "measured_at", -3_600_000)
    expect_refusal(session.register(contents("third")))


@pytest.mark.parametrize("stored_fleet", ["s3"], indirect=True)
def test_listings_are_few_and_none_without_a_quota(fleet, session):
    before = fleet.store.count("list-type|^HEAD")
    free = fleet.session(tenant="free")
    fill_outbox(free, LIMIT + 1)
    expect_ok(free.register(contents()))
    expect_ok(free.run("session", op="checkpoint"))
    expect_ok(free.collect("t"))
    assert fleet.store.count("list-type|^HEAD") == before and keys_below(fleet.store, "free/blobs")
    assert not fleet.redis.hexists("bf:_tenant:free", "stored_bytes")

    write_blob(fleet, session, LIMIT + 1)
    for job in fleet.client.send_many([session.job("register", source=contents())] * 100):
        expect_refusal(fleet.client.result(job))
    assert 0 < fleet.store.count("list-type|^HEAD") - before < 30
