"""A sandbox's lifecycle on every backend: warm, recreated, taken over, hibernated, reaped."""

import json

import pytest

from harness.client import expect_error, expect_ok
from harness.util import HOLD, SKILL, wait_for

pytestmark = pytest.mark.both_builds

FURNISH = r"""
mkdir -p empty deep/er shut; echo text > deep/er/file; echo run > tool; echo no > shut/in
printf odd > "$(printf 'caf\303\251 \377')"; ln tool twin; ln -s deep/er/file link
ln -s /nowhere dangling; mkfifo pipe; head -c 3000000 /dev/urandom > big
touch -d '2001-02-03 04:05:06' deep/er/file empty; chmod 751 tool; chmod 1777 deep
chmod 000 shut/in; chmod 500 shut; touch -d '1960-01-01 00:00:00' big
"""
LISTING = (
    "find . -path ./.boxfleet -prune -o -mindepth 1 -exec stat -c '%N %F %a %h %y' {} + | sort;"
    "sha256sum big tool caf*"
)


def test_a_hibernated_workspace_comes_back_exactly(site, fleet, session):
    expect_ok(session.register(SKILL))
    expect_ok(session.activate("kept"))
    session.sh(FURNISH + "setsid sleep 700 &")
    before, sandbox = session.sh(LISTING), fleet.session_record(session)["sandbox"]

    assert expect_ok(session.op("hibernate"))["checkpoint_bytes"] > 3_000_000
    wait_for(lambda: sandbox not in site.sandboxes(fleet), "the sandbox to go")
    after = expect_ok(session.exec(LISTING))
    assert (after["sandbox_state"], after["processes_lost"]) == ("restored", ["sleep"])
    assert after["stdout"] == before and "2001-02-03" in before
    assert session.sh("chmod 600 shut/in; cat shut/in") == "no\n"
    again = expect_ok(session.activate("kept"))
    assert (again["staged_bytes"], again["modified"]) == (0, False)


def test_another_profile_gives_a_new_sandbox_with_the_same_workspace(fleet, session):
    expect_ok(session.register(SKILL))
    expect_ok(session.activate("kept"))
    session.sh("echo mine > file; echo edited > .skills/kept/data")
    before = fleet.session_record(session)
    assert session.exec("true", profile="default")["sandbox_state"] == "reused"

    moved = expect_ok(session.exec("cat file .skills/kept/data", profile="small"))
    assert (moved["sandbox_state"], moved["stdout"]) == ("restored", "mine\nedited\n")
    assert session.exec("true")["sandbox_state"] == "reused"
    after = fleet.session_record(session)
    assert after["profile"] == "small"
    assert all(after[key] != before[key] for key in ("sandbox", "spec_signature"))


def test_a_workspace_moves_to_bubblewrap_and_back(new_fleet):
    fleet = new_fleet(workers=0)
    fleet.config["profiles"]["local"] = {"backend": "bubblewrap"}
    fleet.config_path.write_text(json.dumps(fleet.config))
    fleet.add("worker", "w1")
    session = fleet.session()
    session.sh(FURNISH)
    before = session.sh(LISTING)
    away = expect_ok(session.exec("cat link; test -x /usr/bin/python3", profile="local"))
    assert (away["sandbox_state"], away["stdout"]) == ("restored", "text\n")
    session.sh("touch -r tool tool")
    assert session.sh(LISTING, profile="default") == before


def test_warm_sandboxes_are_refilled_and_serve_one_session_each(site, new_fleet):
    fleet = new_fleet(workers=1, profiles={"default": {"warm": 2}})
    used = set()
    for _ in range(2):
        wait_for(lambda: fleet.redis.hget("bf:worker:w1", "warm") == "2", "the pool to fill")
        wait_for(lambda: fleet.redis.hlen("bf:_warm:w1") == 2, "the pool to fill")
        session = fleet.session()
        warm = set(fleet.redis.hkeys("bf:_warm:w1"))
        first = expect_ok(session.exec("ls; touch used"))
        assert (first["sandbox_state"], first["stdout"]) == ("created", "")
        sandbox = fleet.session_record(session)["sandbox"]
        assert sandbox in warm and not used & warm
        used.add(sandbox)
        expect_ok(session.op("close"))
    fleet.workers[0].stop()
    wait_for(lambda: not site.sandboxes(fleet), "a stopped worker's warm sandboxes to go")


def test_a_command_outlives_its_worker(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=2)
    session = fleet.session()
    job = session.start(f"echo once >> runs; echo before; {HOLD}; echo after >&2; exit 9")
    queued = session.start("cat runs")
    workspace = fleet.await_file(session, "begun").parent
    fleet.add("worker", "w2")
    fleet.workers[0].kill()
    wait_for(lambda: fleet.session_record(session).get("worker") == "w2", "the takeover")
    (workspace / "go").touch()

    result = fleet.client.result(job)
    assert (result["exit_code"], result["stdout"], result["stderr"]) == (9, "before\n", "after\n")
    assert (result["worker"], result["sandbox_state"]) == ("w2", "created")
    after = fleet.client.result(queued)
    assert (after["stdout"], after["sandbox_state"]) == ("once\n", "reused")


def test_a_command_whose_guest_is_killed_is_lost_and_the_next_job_is_told(site, fleet, session):
    session.sh("echo saved > file")
    saved_at = expect_ok(session.op("checkpoint"))["checkpoint_at"]
    job = session.start(f"echo later > file; {HOLD}")
    fleet.await_file(session, "begun")
    fleet.kill_guest(session)
    expect_error(fleet.client.result(job), "lost", "sandbox_lost", "retry")

    after = expect_ok(session.exec("cat file"))
    told = (after["sandbox_state"], after.get("checkpoint_at"), after["stdout"])
    # A container is started again, on the same volume, unless it has root.
    restarts = site.profile.get("backend") in ("docker", "kubernetes") and not site.has_root
    assert told == (
        ("restored", None, "later\n") if restarts else ("rolled_back", saved_at, "saved\n")
    )


def test_sandboxes_with_no_session_are_reaped_and_another_fleets_are_not(site, fleet, new_fleet):
    theirs = fleet.session()
    theirs.sh("touch theirs")
    ours = new_fleet(workers=1, lease_sec=1, state_dir=fleet.config["state_dir"])
    forgotten = ours.session()
    forgotten.sh("true")
    sandbox = ours.session_record(forgotten)["sandbox"]
    assert sandbox in site.sandboxes(ours)
    ours.workers[0].kill()
    ours.redis.flushall()

    ours.add("worker", "w2")
    kept = ours.session()
    kept.sh("touch kept")
    wait_for(lambda: sandbox not in site.sandboxes(ours), "the sweep")
    assert (kept.sh("ls"), theirs.sh("ls")) == ("kept\n", "theirs\n")
