"""Records what a release stores, for the tests of this directory. scripts/record-release runs it.

    python -m compat.record VERSION COMMIT

BOXFLEET_TEST_BUILD must be a build of that commit. It writes releases/VERSION: the blob store, a
dump of Redis, and recorded.json, which has what the release itself answered about both.
"""

import contextlib
import json
import shutil
import sys
import time

from compat.observe import PROGRAMS, answer_to, list_workspace, mark_of
from compat.releases import FOLDER
from harness.client import expect_ok
from harness.fleet import Fleet
from harness.servers import Kafka
from harness.skills import Executable, Link, contents, inline, skill_md, tar_of
from harness.util import b64, public_folder, wait_for

CENTURY_SEC = 100 * 365 * 86400  # the longest retain_sec, so that no session expires

REPORT = {
    "SKILL.md": skill_md("report", "Sums up «numbers».", "Run scripts/total.\n"),
    "scripts/total": Executable("#!/bin/sh\necho total 570\n"),
    "data/all bytes.bin": bytes(range(256)),
    "latest": Link("data/all bytes.bin"),
}
# Each leaves a trace if it runs again. The second has a result of over 1 KiB.
REMEMBERED = {
    "short": "echo run >> runs; echo out; echo err >&2; exit 3",
    "long": "seq 900 | tee -a runs",
}


def store_skills(session):
    """The session ends up with an edited copy, and with a version that the catalog has replaced."""
    expect_ok(session.register(inline(tar_of(REPORT)), aliases=["/home/me/skills/report"]))
    expect_ok(session.register(contents("notes", version="1\n")))
    expect_ok(session.register(contents("inactive")))
    for skill in ("report", "notes"):
        expect_ok(session.activate(skill))
    session.sh("echo edited >> .skills/report/SKILL.md")
    newer = {"type": "register", "source": contents("notes", version="2\n"), "replace": True}
    expect_ok(session.client.run(newer))
    other = {"type": "register", "tenant": "acme", "source": contents("report", owner="acme\n")}
    expect_ok(session.client.run(other))


def catalog_queries(fleet):
    """The jobs that read every byte of every skill."""
    for tenant in ("default", "acme"):
        ask = {"type": "skill", "tenant": tenant}
        yield (listing := ask | {"op": "list"})
        for skill in answer_to(fleet, listing)["skills"]:
            ask = ask | {"skill": skill["name"]}
            yield ask | {"op": "get"}
            yield (files := ask | {"op": "files"})
            for file in answer_to(fleet, files)["files"]:
                if "link" not in file:
                    yield ask | {"op": "read", "path": file["path"], "encoding": "base64"}


def run_remembered(session):
    for name, command in REMEMBERED.items():
        job = {"id": f"{session.name}-{name}"} | session.job("exec", command=command)
        sent_ms = int(time.time() * 1000)
        result = session.client.run(job, timestamp=sent_ms)
        assert result["status"] == "completed", result
        yield {"job": job, "sent_ms": sent_ms, "result": result}


def store_blob(fleet):
    source = fleet.folder / "upload"
    source.write_bytes(bytes(range(255, -1, -1)))
    done = fleet.cli("blob", "put", source)
    assert done.returncode == 0, done.stderr
    return {"id": done.stdout.strip(), "base64": b64(source.read_bytes())}


def populate(fleet):
    session, closed = fleet.session("chat «42»"), fleet.session("closed")
    store_skills(session)
    session.sh((PROGRAMS / "fill_workspace.sh").read_text())
    expect_ok(session.put("t1", [{"name": "sales.csv", "base64": b64("a,b\n1,2\n")}]))
    session.sh("echo uncollected > outbox/t1/chart.txt")
    recorded = {
        "session": session.name,
        "jobs_topic": fleet.topic("jobs"),
        "mark": mark_of(fleet),
        "blob": store_blob(fleet),
        "remembered": [*run_remembered(session), *run_remembered(closed)],
        "catalog": [{"job": j, "answer": answer_to(fleet, j)} for j in catalog_queries(fleet)],
        "workspace": list_workspace(session)[0],
    }
    expect_ok(closed.op("close"))
    expect_ok(session.op("hibernate"))
    fleet.await_state(session, "hibernated")
    assert fleet.cli("tenant", "suspend", "banned").returncode == 0
    return recorded


def dump_redis(fleet):
    """Stops the clock of the keys that expire, and returns the ms that each has left."""
    left = {key: ms for key in sorted(fleet.redis.keys()) if (ms := fleet.redis.pttl(key)) > 0}
    for key in left:
        fleet.redis.persist(key)
    fleet.redis.save()
    return left


def main(version, commit):
    target = FOLDER / version
    if target.exists():
        sys.exit(f"{target} exists, and what a release stored must never be written again")
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(public_folder())
        kafka = Kafka(folder / "kafka")
        stack.callback(kafka.stop)
        profiles = {"default": {"retain_sec": CENTURY_SEC}}
        fleet = Fleet(kafka.brokers, folder, workers=1, profiles=profiles)
        stack.callback(fleet.close)
        recorded = {"commit": commit} | populate(fleet)
        wait_for(lambda: not fleet.redis.keys("bf:_held:*"), "the offsets to be committed")
        for daemon in reversed(fleet.daemons):
            daemon.stop()
        recorded["stats"] = fleet.redis.hgetall("bf:stats")
        recorded["ttls_ms"] = dump_redis(fleet)
        shutil.copytree(fleet.blobs, target / "store")
        shutil.copy(folder / "dump.rdb", target)
        (target / "recorded.json").write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
