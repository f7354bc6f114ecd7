"""Trees appear whole or not at all, in the store and in the sandbox, whatever rename does."""

import pytest

from harness.client import expect_error, expect_ok
from harness.skills import contents
from harness.util import b64, wait_for

pytestmark = pytest.mark.both_builds

SKILL = contents(**{"scripts/run": "#!/bin/sh\necho intact\n"})
RENAMES = "?rename,?renameat,renameat2"


def add_faulty_worker(fleet, error, when):
    """The kernel fails renames of the worker and of its sandboxes. `when` counts in each thread."""
    trace = fleet.folder / "renames"
    strace = [
        "strace",
        "-D",
        "-f",
        "-qq",
        "-o",
        trace,
        "-e",
        f"trace={RENAMES}",
        "-e",
        "signal=none",
    ]
    strace += ["-e", f"inject={RENAMES}:error={error}:when={when}"]
    # LeakSanitizer cannot work under a tracer.
    fleet.add("worker", "faulty", wrapper=strace, ASAN_OPTIONS="detect_leaks=0")
    return lambda: [line for line in trace.read_text().splitlines() if "INJECTED" in line]


@pytest.mark.parametrize("error", ["EPERM", "EACCES", "EBUSY"])
def test_a_transient_denial_costs_no_job(new_fleet, error):
    fleet = new_fleet(workers=0)
    injected = add_faulty_worker(fleet, error, when="1+2")
    session = fleet.session()
    expect_ok(session.register(SKILL))
    expect_ok(session.activate("pdf"))
    expect_ok(session.put(1, [{"name": "a", "base64": b64("a")}]))
    assert session.sh("scripts/run; cat /workspace/inbox/1/a", skill="pdf") == "intact\na"

    for target in ("default/skills/", "default/catalog.json", '"pdf"', '"1"'):
        assert any(target in line for line in injected())
    assert session.sh("ls .boxfleet") == "attachments\nskills\n"
    fleet.await_no_spools()


def test_a_persistent_denial_fails_in_bounded_time_and_leaves_nothing(new_fleet):
    fleet = new_fleet(workers=1)
    expect_ok(fleet.client.run({"type": "register", "source": SKILL}))
    fleet.workers[0].stop()
    injected = add_faulty_worker(fleet, "EPERM", when="1+")
    session = fleet.session()

    expect_error(session.register(contents("other")), "failed", "store_failed", "not permitted")
    expect_error(session.activate("pdf"), "failed", "sandbox_failed", "not permitted")
    # The guest tries to write the programs' defaults once before each program.
    assert len([line for line in injected() if '"git-defaults"' not in line]) < 30
    assert session.sh("find .skills .boxfleet -mindepth 1") == ".boxfleet/skills\n"
    fleet.await_no_spools()  # the saver keeps retrying
    assert fleet.redis.hkeys("bf:skills:default") == ["pdf"]


def test_workers_that_publish_the_same_skill_at_once_all_succeed(fleet, session):
    sessions = [fleet.session(tenant=session.common["tenant"]) for _ in range(8)]
    for each in sessions:
        each.sh("true")
    jobs = fleet.client.send_many(each.job("register", source=SKILL) for each in sessions)
    results = [expect_ok(fleet.client.result(job)) for job in jobs]
    assert {result["worker"] for result in results} == {"w1", "w2"}
    assert sum(result["changed"] for result in results) == 1
    expect_ok(session.activate("pdf"))
    assert session.sh("scripts/run", skill="pdf") == "intact\n"


def test_a_half_written_target_in_the_sandbox_does_not_count(session):
    expect_ok(session.register(SKILL))
    session.sh("mkdir -p .skills/pdf .boxfleet/tmp/tree; echo -n --- > .skills/pdf/SKILL.md")
    result = expect_ok(session.activate("pdf"))
    assert session.sh("scripts/run; head -2 SKILL.md", skill="pdf") == "intact\n---\nname: pdf\n"
    assert (
        session.sh(f"cat {result['displaced_path']}/SKILL.md; ls .boxfleet")
        == "---displaced\nskills\n"
    )


def test_a_catalog_change_is_seen_though_its_worker_died_before_telling_redis(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=2)
    reader = fleet.session()
    expect_ok(reader.register(SKILL))
    reader.sh("true")
    # Each rename takes effect, and then holds its thread for a while.
    strace = ["strace", "-D", "-f", "-qq", "-o", "/dev/null", "-e", f"trace={RENAMES}"]
    strace += ["-e", f"inject={RENAMES}:delay_exit=3000000"]
    doomed = fleet.add("worker", "doomed", wrapper=strace)
    job = fleet.client.send(fleet.session().job("skill", op="delete", skill="pdf"))
    wait_for(lambda: '"pdf"' not in (fleet.blobs / "default/catalog.json").read_text(), "the write")
    doomed.kill()
    fleet.client.result(job)
    assert reader.run("skill", op="list")["skills"] == []
    assert not fleet.redis.exists("bf:skills:default")
