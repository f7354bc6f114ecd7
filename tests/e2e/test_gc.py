"""Retention: `boxfleet gc`, and the workers' own blob GC."""

import hashlib
import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.client import expect_ok
from harness.ports import free_port
from harness.skills import contents, store_blob
from harness.util import paths_below, wait_for

SPOOL = ".tmp/spool-" + "0" * 24
WORKERS_FILE = re.compile(r"\.tmp/spool-(?!0{20})[0-9a-f]{24}$|\.writers/")


@pytest.fixture
def fleet(new_fleet):
    return new_fleet(workers=1, gc_interval_sec=0)


def hex_of(text):
    return hashlib.sha256(text.encode()).hexdigest()


def write(fleet, key, text="data"):
    (fleet.blobs / key).parent.mkdir(parents=True, exist_ok=True)
    (fleet.blobs / key).write_text(text)
    return key


def keys(fleet):
    """Without the spools that a worker has for a moment, as it writes a record by itself."""
    found = {str(p.relative_to(fleet.blobs)) for p in paths_below(fleet.blobs) if p.is_file()}
    return {key for key in found if not WORKERS_FILE.match(key)}


def age(fleet, hours=48):
    for key in keys(fleet):
        os.utime(fleet.blobs / key, (time.time() - hours * 3600,) * 2)


def gc(fleet, *flags, code=0):
    """The keys that the blob GC removes, but for those of sessions' logs."""
    before = keys(fleet)
    done = fleet.cli("gc", *flags)
    assert done.returncode == code, done.stderr
    return {key for key in before - keys(fleet) if not key.startswith("default/logs/")}


def summary(done):
    rows = [line.split() for line in done.stdout.splitlines()[1:]]
    return {row[0]: [int(number) for number in row[1:]] for row in rows}


def register(fleet, version):
    """Returns the key of the package."""
    expect_ok(fleet.session().register(contents(version=version), replace=True))
    entry = json.loads((fleet.blobs / "default/catalog.json").read_text())["skills"]["pdf"]
    return "default/skills/" + entry["package"].removeprefix("sha256:")


def test_only_old_objects_of_boxfleet_are_removed(fleet):
    digits = hex_of("old")
    old = {write(fleet, key) for key in [f"a/blobs/{digits}", f"b/blobs/{digits}", SPOOL]}
    for key in ["notes", "a/blobs/notes", f"a/blobs/{digits}.bak", f"a/other/{digits}"]:
        write(fleet, key)
    for key in ["a/logs/notes", f"a/logs/{digits[:16]}/0/1.bak", "a/pins/notes.json"]:
        write(fleet, key)
    for key in [f"x/a/blobs/{digits}", f"no word/blobs/{digits}", ".tmp/spool-mine"]:
        write(fleet, key)
    fleet.cli("blob", "put", "-", input="again")
    age(fleet)
    fleet.cli("blob", "put", "-", input="again")
    write(fleet, SPOOL[:-1] + "1")

    assert not gc(fleet, "--dry-run")
    counts = summary(fleet.cli("gc", "--dry-run"))
    assert (counts.pop("blobs"), counts.pop("spools")) == ([2, 8, 1, 5], [1, 4, 1, 4])
    assert counts == dict.fromkeys(["skills", "sessions", "snapshots", "checkpoints"], [0, 0, 0, 0])
    assert not gc(fleet, "--attachment-retain-sec=604800", "--gc-grace-sec=604800")
    assert gc(fleet, "--tenant=a") == {f"a/blobs/{digits}"}
    assert gc(fleet) == old - {f"a/blobs/{digits}"}


def test_a_skill_stays_while_the_catalog_a_session_or_a_snapshot_has_it(fleet):
    session = fleet.session()
    pinned = register(fleet, "1")
    expect_ok(session.activate("pdf"))
    unused, _ = register(fleet, "2"), register(fleet, "3")
    assert not gc(fleet)
    age(fleet, 2)
    assert gc(fleet) == {unused}
    assert session.sh("cat .skills/pdf/version") == "1"
    expect_ok(session.activate("pdf"))
    assert not gc(fleet)  # the history has it
    expect_ok(session.run("snapshot", op="purge"))
    assert gc(fleet) == {pinned}
    expect_ok(session.run("snapshot", op="save", name="named"))
    expect_ok(session.run("skill", op="delete", skill="pdf"))
    expect_ok(session.run("session", op="close"))
    assert not gc(fleet)
    expect_ok(session.run("snapshot", op="delete", snapshot="named"))
    assert len(gc(fleet)) == 2 and not list((fleet.blobs / "default/skills").iterdir())


def test_every_page_of_sessions_and_every_batch_is_read(fleet):
    register(fleet, "1")
    with fleet.redis.pipeline() as commands:
        for n in range(700):
            pin = f"sha256:{hex_of(str(n))}"
            write(fleet, f"default/skills/{hex_of(str(n))}")
            skills = json.dumps({"old": {"package": pin, "instructions": pin}})
            commands.hset(f"bf:session:default:s{n}", "skills", skills)
            commands.zadd("bf:sessions", {f"default:s{n}": n // 7})
        commands.execute()
    unused = {write(fleet, f"default/blobs/{hex_of(str(n))}", "") for n in range(20_000)}
    age(fleet)
    assert gc(fleet) == unused


def test_skills_wait_for_a_job_that_may_be_about_to_pin_one(new_fleet, place):
    fleet = new_fleet(workers=1, gc_interval_sec=0, blobs=place.url, env=place.env)
    expect_ok(fleet.session().register(contents(version="1")))
    counts = []

    def replace_and_collect():
        expect_ok(fleet.session().register(contents(version="2"), replace=True))
        wait_until_old(fleet, place)
        counts.append(summary(fleet.cli("gc", "--gc-grace-sec=1"))["skills"])

    session = fleet.session()
    place.faults = [("GET .*/skills/", replace_and_collect)]
    job = fleet.client.send(session.job("activate", skill="pdf"))
    wait_for(lambda: counts, "the collection")
    expect_ok(fleet.client.result(job))
    assert counts[0][0] == 0 and session.sh("cat .skills/pdf/version") == "1"


def wait_until_old(fleet, place):
    """Waits until every object now in the bucket is over a second old."""
    place.write(f"clock/blobs/{hex_of('')}", b"")

    def removed():
        fleet.cli("gc", "--tenant=clock", "--attachment-retain-sec=1")
        return place.read(f"clock/blobs/{hex_of('')}") is None

    wait_for(removed, "a second to pass")


def test_a_blob_stays_while_a_queued_job_names_it(fleet):
    session = fleet.session()
    blobs = [store_blob(fleet, session, data) for data in (b"one", b"two")]
    session.start("touch began; until [ -e go ]; do sleep 0.02; done")
    began = fleet.await_file(session, "began")
    files = [{"name": "file", "blob": blob} for blob in blobs]
    job = fleet.client.send(session.job("attachment", op="put", turn="t", files=files))
    wait_for(lambda: fleet.session_record(session)["queued"] == "1", "the job to queue")
    age(fleet)
    assert not gc(fleet)
    began.with_name("go").touch()
    expect_ok(fleet.client.result(job))
    assert len(gc(fleet)) == 2


@pytest.mark.parametrize(
    "catalog",
    [None, "{", '{"format": 2, "skills": {}}', '{"revision": 1, "skills": {"pdf": {}}}'],
    ids=["missing", "cut", "later", "entry"],
)
def test_without_its_catalog_a_tenant_keeps_its_skills(fleet, catalog):
    write(fleet, f"broken/skills/{hex_of('')}")
    if catalog:
        write(fleet, "broken/catalog.json", catalog)
    unused, _ = register(fleet, "1"), register(fleet, "2")
    age(fleet)
    assert gc(fleet, code=1) == {unused}
    assert "tenant broken" in fleet.cli("gc").stderr


def test_without_the_fleets_redis_nothing_is_removed(fleet):
    register(fleet, "1"), register(fleet, "2"), write(fleet, f"a/blobs/{hex_of('')}")
    age(fleet)
    assert not gc(fleet, f"--redis=redis://127.0.0.1:{free_port()}", code=1)
    assert not gc(fleet, "--redis-prefix=other:", code=1)
    fleet.redis.zadd("bf:sessions", {"default:damaged": 1})
    fleet.redis.hset("bf:session:default:damaged", "skills", "{")
    assert not gc(fleet, code=1)


def test_workers_collect_by_themselves_under_a_lock(new_fleet):
    fleet = new_fleet(gc_interval_sec=0.5, lease_sec=3)
    fleet.redis.set("bf:_gc-lock", "another worker")

    def tries():
        return fleet.redis.info("commandstats").get("cmdstat_get", {}).get("calls", 0)

    def await_tries():
        before = tries()
        wait_for(lambda: tries() >= before + 4, "workers to try the lock")

    await_tries()
    key = write(fleet, f"a/blobs/{hex_of('')}")
    age(fleet)
    await_tries()
    assert key in keys(fleet)
    fleet.redis.delete("bf:_gc-lock")
    wait_for(lambda: key not in keys(fleet), "a collection")


def test_a_bucket_is_listed_in_pages(new_fleet, place):
    fleet = new_fleet(workers=1, gc_interval_sec=0, blobs=place.url, env=place.env)
    foreign = {f"a/blobs/not <ours> & {n}+" for n in range(1000)}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: place.write(key, b""), foreign))
    for tenant in "az":
        place.write(f"{tenant}/blobs/{hex_of('')}", b"data")
    assert summary(fleet.cli("gc"))["blobs"] == [0, 0, 2, 8]
    wait_until_old(fleet, place)
    place.faults = [("continuation-token", 500)]
    assert summary(fleet.cli("gc", "--attachment-retain-sec=1"))["blobs"] == [2, 8, 0, 0]
    assert not place.faults and place.read(f"z/blobs/{hex_of('')}") is None
    assert not place.count("DELETE .*ours")


def test_a_blob_that_is_written_again_during_gc_stays(new_fleet, place):
    fleet = new_fleet(workers=1, gc_interval_sec=0, blobs=place.url, env=place.env)
    key = f"a/blobs/{hex_of('data')}"
    place.write(key, b"data")
    wait_until_old(fleet, place)
    place.faults = [("HEAD", lambda: place.write(key, b"data"))]
    assert summary(fleet.cli("gc", "--attachment-retain-sec=1"))["blobs"] == [0, 0, 1, 4]
    assert not place.faults and place.read(key) == b"data"
