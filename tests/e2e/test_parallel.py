"""Jobs marked `parallel`. They overlap by condition: each waits for a file that another makes."""

import json

from harness.client import expect_error, expect_ok
from harness.util import wait_for

LIMIT = 64


def until(path):
    return f"until [ -e {path} ]; do sleep 0.05; done"


def start_held(session, name, then="true", **fields):
    """A command that makes NAME.began, waits for NAME.go or all.go, and goes on with `then`."""
    wait = f"until [ -e {name}.go ] || [ -e all.go ]; do sleep 0.1; done"
    return session.start(f"touch {name}.began; {wait}; {then}", **fields)


def release(session, name):
    expect_ok(session.file("write", f"{name}.go", content="", parallel=True))


def test_commands_of_a_new_session_run_at_once_in_one_sandbox(session):
    meet = "touch {0}.here; until [ $(ls *.here | wc -l) = 4 ]; do sleep 0.05; done; echo {0}"
    jobs = [session.job("exec", command=meet.format(n), parallel=True) for n in range(4)]
    results = [expect_ok(session.client.result(job)) for job in session.client.send_many(jobs)]
    assert [result["stdout"] for result in results] == ["0\n", "1\n", "2\n", "3\n"]
    assert sorted(result["sandbox_state"] for result in results) == ["created"] + ["reused"] * 3


def test_a_parallel_job_does_not_wait_for_the_queue(fleet, session):
    build = start_held(session, "build", "echo first >>log")
    queued = session.start("echo second >>log; cat log")
    fleet.await_file(session, "build.began")
    assert session.file("glob", pattern="*.began", parallel=True)["matches"]
    assert session.sh("ls", parallel=True) == "build.began\n"
    tail = session.spawn("p", "echo hello", parallel=True)
    tail.expect("hello")
    release(session, "build")
    expect_ok(session.client.result(build))
    assert session.client.result(queued)["stdout"] == "first\nsecond\n"


def test_a_parallel_job_does_not_hold_up_the_queue(fleet, session):
    server = session.start("mkfifo pipe; cat pipe", parallel=True)
    fleet.await_file(session, "pipe")
    assert session.op("status")["session_info"]["state"] == "busy"
    expect_ok(session.register({"contents": {"SKILL.md": "---\nname: a\n---\nText"}}))
    expect_ok(session.activate("a"))
    expect_ok(session.put("t1", [{"name": "f", "base64": "aGk="}]))
    expect_ok(session.op("checkpoint"))
    session.sh("cat inbox/t1/f >pipe")
    assert expect_ok(session.client.result(server))["stdout"] == "hi"
    assert session.op("status")["session_info"]["state"] == "idle"


def test_up_to_64_run_and_the_next_waits_for_a_free_slot(fleet, session):
    session.spawn("p", "cat")
    jobs = [start_held(session, n, f"echo {n}", parallel=True) for n in range(LIMIT + 1)]
    for n in range(LIMIT):
        fleet.await_file(session, f"{n}.began")
    assert session.op("status")["session_info"]["queued"] == 1
    tenant = session.common["tenant"]
    [row] = json.loads(fleet.cli("session", "list", "--tenant", tenant, "--json").stdout)[
        "sessions"
    ]
    assert row["parallel_jobs"] == jobs[:LIMIT]
    assert not expect_ok(session.process("stop", "p"))["running"]
    session.sh(f"[ ! -e {LIMIT}.began ] && touch 0.go")
    fleet.await_file(session, f"{LIMIT}.began")
    session.sh("touch all.go")
    for n, job in enumerate(jobs):
        assert expect_ok(session.client.result(job))["stdout"] == f"{n}\n"


def test_each_is_cancelled_or_times_out_alone(fleet, session):
    kept = start_held(session, "kept", "echo done", parallel=True)
    ordered = start_held(session, "ordered")
    cancelled = start_held(session, "cancelled", parallel=True)
    for name in "kept", "ordered", "cancelled":
        fleet.await_file(session, f"{name}.began")
    assert session.run("cancel", target=cancelled)["target_state"] == "running"
    expect_error(session.client.result(cancelled), "cancelled", "cancelled")
    expect_error(session.exec("sleep 99", timeout_sec=0.2, parallel=True), "timed_out", "timed_out")
    release(session, "all")
    assert expect_ok(session.client.result(kept))["stdout"] == "done\n"
    expect_ok(session.client.result(ordered))


def test_cancel_all_takes_the_parallel_jobs_too(fleet, session):
    jobs = [start_held(session, n, parallel=n > 0) for n in range(3)]
    for n in range(3):
        fleet.await_file(session, f"{n}.began")
    assert sorted(session.run("cancel", all=True)["cancelled"]) == sorted(jobs)
    for job in jobs:
        expect_error(session.client.result(job), "cancelled", "cancelled")
    assert session.sh("echo on") == "on\n"


def test_each_streams_its_own_output(session):
    command = "touch {0}; " + until("a -a -e b") + "; seq -f '{0}%g' 200000"
    jobs = {name: session.start(command.format(name), stream=True, parallel=True) for name in "ab"}
    for name, job in jobs.items():
        assert not expect_ok(session.client.result(job))["stream_truncated"]
        expected = "".join(f"{name}{n}\n" for n in range(1, 200001))
        assert "".join(session.client.streamed(job)) == expected


def test_edits_of_one_file_lose_nothing(session):
    session.sh("seq -f 'old%g.' 0 19 >f")
    edits = [{"op": "edit", "old": f"old{n}.", "new": f"new{n}."} for n in range(20)]
    jobs = [session.job("file", path="f", parallel=True, **edit) for edit in edits]
    for job in session.client.send_many(jobs):
        expect_ok(session.client.result(job))
    assert session.sh("cat f") == "".join(f"new{n}.\n" for n in range(20))


def test_a_repeated_id_runs_once(fleet, session):
    job = session.job("exec", id="once", command=f"echo x >>log; {until('go')}", parallel=True)
    session.client.send_many([job, job])
    fleet.await_file(session, "log")
    session.sh("touch go")
    assert session.client.result("once", 1)["status"] == "completed"
    assert session.sh("cat log") == "x\n"


def test_hibernate_waits_for_parallel_jobs(fleet, session):
    job = start_held(session, "a", "echo kept >f", parallel=True)
    fleet.await_file(session, "a.began")
    ending = session.client.send(session.job("session", op="hibernate"))
    info = session.op("status")["session_info"]
    assert (info["queued"], info["parallel_jobs"]) == (1, [job])
    release(session, "a")
    expect_ok(session.client.result(job))
    expect_ok(session.client.result(ending))
    assert session.sh("cat f") == "kept\n"


def test_close_waits_for_earlier_jobs_and_later_ones_get_the_new_workspace(fleet, session):
    job = start_held(session, "a", "echo old >f", parallel=True)
    began = fleet.await_file(session, "a.began")
    ending = session.client.send(session.job("session", op="close"))
    later = session.start("ls; echo new >g", parallel=True)
    assert session.op("status")["session_info"]["queued"] == 2
    began.with_name("a.go").touch()
    expect_ok(session.client.result(job))
    expect_ok(session.client.result(ending))
    assert expect_ok(session.client.result(later))["stdout"] == ""
    assert session.sh("ls") == "g\n"


def test_hibernate_does_not_overtake_writes_to_a_process(session):
    session.spawn("p", "cat >/dev/null")
    writes = [session.job("process", op="write", name="p", data="x") for _ in range(50)]
    for job in session.client.send_many([*writes, session.job("session", op="hibernate")]):
        expect_ok(session.client.result(job))


def test_a_new_profile_waits_for_the_jobs_in_the_old_sandbox(new_fleet):
    fleet = new_fleet(profiles={"default": {}, "other": {"pids": 99}})
    session = fleet.session()
    old = start_held(session, "a", "echo old >f", parallel=True)
    began = fleet.await_file(session, "a.began")
    new = session.start("cat f", profile="other", parallel=True)
    wait_for(lambda: session.op("status")["session_info"]["queued"] == 0, "the job to be taken")
    began.with_name("a.go").touch()
    expect_ok(fleet.client.result(old))
    result = fleet.client.result(new)
    assert (result["stdout"], result["sandbox_state"]) == ("old\n", "restored")


def test_a_session_with_a_parallel_job_is_saved_but_not_idle(new_fleet):
    fleet = new_fleet(profiles={"default": {"idle_sec": 0.2, "checkpoint_sec": 0.5}})
    session = fleet.session()
    job = start_held(session, "a", "echo late >f", parallel=True)
    began = fleet.await_file(session, "a.began")
    wait_for(lambda: fleet.session_record(session).get("checkpoint_at"), "a checkpoint")
    began.with_name("a.go").touch()
    expect_ok(fleet.client.result(job))
    fleet.await_state(session, "hibernated")
    result = session.exec("cat f", parallel=True)
    assert (result["stdout"], result["sandbox_state"]) == ("late\n", "restored")


def test_a_job_runs_while_another_builds_an_environment(fleet, session):
    """The requirements are a pipe, so the build lasts until something writes to it."""
    files = {"SKILL.md": "---\nname: a\n---\nText", "requirements.txt": "-r /workspace/pipe\n"}
    expect_ok(session.register({"contents": files}))
    expect_ok(session.activate("a"))
    session.sh("mkfifo pipe")
    jobs = [session.start("echo $VIRTUAL_ENV", skill="a", parallel=True) for _ in range(3)]
    fleet.await_file(session, ".skill-envs/a/pyvenv.cfg")
    session.sh("echo >pipe")
    for job in jobs:  # a second build would wait for the pipe for ever
        assert expect_ok(session.client.result(job))["stdout"] == "/workspace/.skill-envs/a\n"


def test_only_jobs_that_can_overlap_take_the_field(session):
    expect_error(session.activate("a", parallel=True), "rejected", "invalid_job", '"parallel"')
