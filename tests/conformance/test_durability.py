"""What a result has reported outlasts its sandbox, its worker and Redis, on every backend."""

import pytest

from harness.client import expect_ok
from harness.faults import lose_everything
from harness.util import SKILL, b64, unique

# Each commit is a pair of files, so a state that never existed has a pair that differs.
PAIRS = "i=0; while :; do i=$((i+1)); echo $i > t; mv t a; echo $i > t; mv t z; done"


@pytest.fixture(params=["directory", "s3"])
def store(request):
    if request.param == "directory":
        return {}
    place = request.getfixturevalue("place")
    return {"blobs": place.url, "env": place.env}


def test_answered_changes_survive_the_loss_of_all_but_the_store(new_fleet, store):
    fleet = new_fleet(workers=1, lease_sec=1, **store)
    session = fleet.session()
    expect_ok(session.register(SKILL))
    jobs = [
        session.job("activate", skill="kept"),
        session.job("exec", command="rm -f late"),  # changes nothing now, but would if repeated
        session.job("exec", command="echo a >> log; echo t > /tmp/t; echo l > late; echo out"),
        session.job("attachment", op="put", turn=1, files=[{"name": "f", "base64": b64("sent")}]),
        session.job("file", op="write", path="outbox/1/report", content="r"),
        session.job("file", op="write", path="log", content="b\n", mode="append"),
        session.job("attachment", op="collect", turn=1),
    ]
    jobs = [job | {"id": unique()} for job in jobs]
    results = [expect_ok(fleet.client.run(job)) for job in jobs]
    assert all(result["saved"] for result in results)
    lose_everything(fleet, session)

    for job, first in zip(jobs, results, strict=True):
        again = fleet.client.result(fleet.client.send(job), nth=1)
        assert again["status"] == "completed"
        assert job is not jobs[2] or (again["stdout"], again["snapshot"]) == (
            "out\n",
            first["snapshot"],
        )
    after = expect_ok(session.exec("cat log /tmp/t late inbox/1/f .skills/kept/data; ls outbox/1"))
    assert after["stdout"] == "a\nb\nt\nl\nsent1"
    assert expect_ok(session.op("status"))["session_info"]["active"] == ["kept"]


def test_forks_and_undo(fleet, session):
    first = expect_ok(session.exec("mkdir d; echo 1 > d/n; ln d/n twin; echo t > /tmp/t"))
    second = expect_ok(session.exec("mv d e; echo 2 >> twin; rm /tmp/t; setsid sleep 700 &"))
    look = "cat */n twin /tmp/t 2>/dev/null; echo */"

    fork = fleet.session(tenant=session.common["tenant"])
    expect_ok(fork.run("snapshot", op="restore", snapshot=first["snapshot"]))
    assert fork.sh(f"echo 3 >> twin; {look}") == "1\n3\n1\n3\nt\nd/\n"

    undone = expect_ok(session.run("snapshot", op="restore", snapshot=first["snapshot"]))
    assert (undone["previous_snapshot"], undone["processes_lost"]) == (
        second["snapshot"],
        ["sleep"],
    )
    assert session.sh(look) == "1\n1\nt\nd/\n"
    expect_ok(session.run("snapshot", op="restore", snapshot=undone["previous_snapshot"]))
    assert session.sh(look) == "1\n2\n1\n2\ne/\n"
    expect_ok(fork.op("close"))


def test_states_saved_beside_a_writer_have_existed(fleet, session):
    session.sh("mkdir m; for i in $(seq 200); do echo $i > m/$i; done; echo 0 > a; echo 0 > z")
    session.spawn("writer", PAIRS)
    results = [expect_ok(session.exec("touch m/*")) for _ in range(4)]
    expect_ok(session.process("stop", "writer"))
    for result in results:
        expect_ok(session.run("snapshot", op="restore", snapshot=result["snapshot"]))
        first, last = map(int, session.sh("cat a z").split())
        assert first - last in (0, 1)
    assert first > 0


def test_a_command_that_changes_nothing_names_the_same_snapshot(session):
    assert expect_ok(session.exec("ls"))["snapshot"] == "snap:empty"
    wrote = expect_ok(session.exec("echo x > f"))
    assert wrote["saved"] and wrote["timings_ms"]["saved"] > 0
    later = [session.exec("cat f"), session.file("read", "f"), session.exec("ls", parallel=True)]
    assert {result["snapshot"] for result in later} == {wrote["snapshot"]}
