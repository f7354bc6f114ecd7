"""What a release stored opens whole: with its Redis, and from the store alone.

These tests do not age. The recorded sessions are kept for a century, copying the store renews its
objects, and the keys of the dump get back the time that they had left.
"""

import base64
import contextlib
import json
import os
import shutil

import pytest

from compat.observe import answer_to, list_workspace, mark_of
from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.servers import Redis
from harness.turns import collected
from harness.util import paths_below, unique


def redis_of(release):
    """For Fleet's `server`."""

    def start(folder):
        shutil.copy(release.dump, folder)
        server = Redis(folder)
        for key, ms in release.recorded["ttls_ms"].items():
            server.client.pexpire(key, ms)
        return server

    return start


@contextlib.contextmanager
def upgraded_fleet(brokers, folder, release, with_redis, **settings):
    shutil.copytree(release.store, folder / "blobs", copy_function=shutil.copyfile)
    server = redis_of(release) if with_redis else Redis
    settings |= {"workers": 1, "lease_sec": 3}  # a Redis that is loaded recovers for two leases
    with contextlib.closing(Fleet(brokers, folder, server=server, **settings)) as fleet:
        fleet.has_old_redis = with_redis
        yield fleet


@pytest.fixture(params=[True, False], ids=["with_redis", "store_alone"])
def fleet(request, brokers, tmp_path_factory, release):
    with upgraded_fleet(brokers, tmp_path_factory.mktemp("fleet"), release, request.param) as made:
        yield made


def like(model, value):
    """`value` without the fields that `model` lacks, as later releases may add some."""
    if isinstance(model, dict) and isinstance(value, dict):
        return {key: like(model[key], value[key]) for key in model if key in value}
    if isinstance(model, list) and isinstance(value, list) and len(model) == len(value):
        return list(map(like, model, value))
    return value


def assert_catalog_is_whole(fleet, release):
    for query in release.recorded["catalog"]:
        assert like(query["answer"], answer_to(fleet, query["job"])) == query["answer"]


def assert_blob_is_whole(fleet, release):
    blob, session = release.recorded["blob"], fleet.session()
    expect_ok(session.put(1, [{"name": "blob", "blob": blob["id"]}]))
    assert base64.b64decode(session.sh("base64 inbox/1/blob")) == base64.b64decode(blob["base64"])


def assert_jobs_are_remembered(fleet, release):
    """A ledger in the store knows a job only until `remember_sec` after it ran. So where Redis is
    gone, the job has its first timestamp, as when Kafka delivers its record again."""
    for old in release.recorded["remembered"]:
        if old["job"]["session"] != release.recorded["session"] and not fleet.has_old_redis:
            continue  # the record of a closed session expires after a day
        options = {} if fleet.has_old_redis else {"timestamp": old["sent_ms"]}
        # Kafka would delete a log that held only an old record.
        expect_ok(fleet.session(old["job"]["session"]).op("status"))
        expected = old["result"] | {"replayed": True}
        assert like(expected, fleet.client.run(old["job"], **options)) == expected


def assert_workspace_is_whole(session, release):
    assert list_workspace(session) == (release.recorded["workspace"], "restored")


def assert_session_goes_on(fleet, session):
    assert expect_ok(session.op("status"))["session_info"]["active"] == ["notes", "report"]
    assert session.sh("/home/me/skills/report/scripts/total") == "total 570\n"
    assert expect_ok(session.activate("report"))["modified"]
    # The catalog has version 2, so this one must come from the session's own package.
    session.sh("rm -r .skills/notes")
    assert session.sh("cat version", skill="notes") == "1\n"
    files = collected(fleet, session, expect_ok(session.collect("t1")))
    assert files == {"chart.txt": b"uncollected\n"}


def test_everything_opens_whole(fleet, release):
    session = fleet.session(release.recorded["session"], tenant="default")
    assert_jobs_are_remembered(fleet, release)
    assert_catalog_is_whole(fleet, release)
    assert_blob_is_whole(fleet, release)
    assert_workspace_is_whole(session, release)
    assert_session_goes_on(fleet, session)


def test_it_stays_whole_when_it_is_collected_and_written_again(fleet, release):
    def collect_garbage():
        for path in paths_below(fleet.blobs):
            os.utime(path, (0, 0))  # past every grace period
        done = fleet.cli("gc")
        assert done.returncode == 0, done.stderr

    session = fleet.session(release.recorded["session"], tenant="default")
    expect_ok(session.op("status"))  # it is answered once the recovery is over
    collect_garbage()
    assert_workspace_is_whole(session, release)
    expect_ok(fleet.session().register({"contents": {"SKILL.md": "New."}}, name="added"))
    expect_ok(fleet.session().run("skill", op="delete", skill="added"))
    session.sh("touch added")
    expect_ok(session.op("hibernate"))
    collect_garbage()
    listing, state = list_workspace(session)
    assert listing.pop("added") and (listing, state) == (release.recorded["workspace"], "restored")
    assert_catalog_is_whole(fleet, release)
    assert_session_goes_on(fleet, session)


@pytest.mark.parametrize("cause", ["missing", "damaged"])
def test_a_checkpoint_that_is_not_whole_fails_jobs_until_it_is_put_back(
    brokers, tmp_path, release, cause
):
    with upgraded_fleet(brokers, tmp_path, release, with_redis=False) as fleet:
        [path] = fleet.blobs.glob("default/checkpoints/*.tar.zst")
        whole = path.read_bytes()
        path.unlink()
        if cause == "damaged":
            path.write_bytes(whole[: len(whole) // 2])
        session = fleet.session(release.recorded["session"], tenant="default")
        expect_error(session.exec("true"), "failed", "store_failed", f"{path.name} is {cause}")
        path.write_bytes(whole)
        assert_workspace_is_whole(session, release)


def test_what_only_redis_holds_is_kept(brokers, tmp_path, release):
    with upgraded_fleet(brokers, tmp_path, release, with_redis=True) as fleet:
        assert release.recorded["session"] in fleet.cli("session", "list").stdout
        stats = release.recorded["stats"]
        assert stats and like(stats, fleet.redis.hgetall("bf:stats")) == stats
        expect_error(fleet.session(tenant="banned").exec("true"), "rejected", "tenant_suspended")
        old = release.recorded["remembered"][0]["job"]
        source = fleet.client.send_raw(json.dumps(old | {"command": unique()}), old["session"])
        expect_error(fleet.client.result_at(source), "rejected", "id_conflict")


def test_the_fleet_keeps_its_mark(brokers, tmp_path, release):
    """With another, it would neither adopt nor reap the sandboxes of the release's workers."""
    settings = {"jobs_topic": release.recorded["jobs_topic"], "profiles": {"default": {"warm": 1}}}
    with upgraded_fleet(brokers, tmp_path, release, False, schedulers=0, **settings) as fleet:
        assert mark_of(fleet) == release.recorded["mark"]
