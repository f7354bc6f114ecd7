"""The quota of stored bytes."""

import os

import pytest

from harness.client import expect_error, expect_ok
from harness.skills import contents
from harness.stores import checkpoints_of, keys_below
from harness.turns import collected
from harness.util import unique, wait_for

LIMIT = 500_000
SETTINGS = {
    "tenant_max_bytes": LIMIT,
    "tenants": {"free": {"max_bytes": 0}},
    "profiles": {"default": {}, "eager": {"checkpoint_sec": 0.2}},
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


def fill_outbox(session, *sizes):
    session.sh("mkdir -p outbox/t")
    for n, size in enumerate(sizes):
        session.sh(f"head -c {size} /dev/urandom > outbox/t/{n}")


def test_what_clients_wrote_counts_and_a_refusal_loses_nothing(fleet, session):
    write_blob(fleet, session, LIMIT + 1)
    fill_outbox(session, 10)
    before = fleet.store.keys()
    expect_refusal(session.register(contents()))
    expect_refusal(session.collect("t"))
    expect_refusal(session.run("session", op="checkpoint"))
    assert fleet.store.keys() == before and counted(fleet, session) == LIMIT + 1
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
    assert counted(fleet, session) == 300_000


def test_automatic_checkpoints_and_hibernation_count_and_are_never_refused(fleet):
    session = fleet.session(tenant=unique("t"), profile="eager")
    expect_ok(session.register(contents()))
    session.sh("head -c 600000 /dev/urandom > file")
    wait_for(lambda: counted(fleet, session) > 600_000, "a checkpoint to be counted")
    expect_refusal(session.register(contents("other")))
    session.sh("head -c 100000 /dev/urandom >> file")
    assert expect_ok(session.run("session", op="hibernate"))["checkpoint_bytes"] > 700_000
    assert 700_000 < counted(fleet, session) < 800_000
    expect_ok(session.run("session", op="close"))
    assert counted(fleet, session) < 100_000
    expect_ok(session.register(contents("other")))


def test_a_checkpoint_that_shrinks_is_taken_past_the_limit(fleet, session):
    session.sh("head -c 900000 /dev/urandom > file")
    expect_ok(session.run("session", op="hibernate"))
    last = checkpoints_of(fleet.store, session)
    session.sh("head -c 100000 /dev/urandom >> file")
    expect_refusal(session.run("session", op="checkpoint"))
    assert checkpoints_of(fleet.store, session) == last
    session.sh("truncate -s 600000 file")
    assert LIMIT < expect_ok(session.run("session", op="checkpoint"))["checkpoint_bytes"] < 700_000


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
