"""Cells with saving, hibernation, limits and faults."""

import pytest

from harness import images
from harness.client import expect_error, expect_ok
from harness.util import HOLD_CELL, wait_for

IDLE_POOL = """from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor()
pool.submit(int).result()
"""


def content_in(fleet, session, result, path):
    """Of the snapshot that a result names."""
    fork = fleet.session(tenant=session.common["tenant"])
    expect_ok(fork.snapshot("restore", snapshot=result["snapshot"]))
    return fork.sh(f"cat {path}")


def state_after_a_crash(fleet, session):
    fleet.kill_guest(session)
    wait_for(lambda: "sandbox" not in fleet.session_record(session), "the worker to notice")
    return session.exec("true")["sandbox_state"]


def test_what_a_cell_writes_is_saved_before_its_result(fleet, session):
    session.sh("printf 0000 > data")
    steps = [
        ("f = open('data', 'r+b', buffering=0); f.write(b'1')", "1000"),
        ("import mmap\nwith mmap.mmap(f.fileno(), 0) as m: m[1] = ord('2')", "1200"),
        ("m = mmap.mmap(f.fileno(), 0); f.close(); m[2] = ord('3')", "1230"),
        ("m[3] = ord('4')", "1234"),
        ("m[0] = ord('5'); m.close()", "5234"),
    ]
    for code, content in steps:
        session.sh("date +%N > other")
        result = expect_ok(session.code(code))
        assert content_in(fleet, session, result, "data") == content
    assert session.code("1 + 1")["snapshot"] == result["snapshot"]


def test_lost_variables_are_reported_once_for_each_context(fleet, session):
    def resets(context=None):
        return [expect_ok(session.code("x = 1", context=context))["context_reset"] for _ in "12"]

    assert resets() == resets("b") == [False, False]
    expect_ok(session.op("hibernate"))
    assert sorted(session.exec("true")["processes_lost"]) == ["code:b", "code:default"]
    assert resets() == resets("b") == [True, False]
    assert resets("new") == [False, False]

    snapshot = session.exec("touch a")["snapshot"]
    expect_ok(session.snapshot("restore", snapshot=snapshot))
    assert resets() == [True, False]

    job = session.start_code(HOLD_CELL)
    fleet.await_file(session, "begun")
    fleet.kill_guest(session)
    expect_error(fleet.client.result(job), "lost", "sandbox_lost")
    assert resets() == [True, False]

    expect_ok(session.op("close"))
    assert resets() == [False, False]


def test_an_idle_interpreter_is_no_writer(fleet, session):
    """A sandbox that dies with one has lost nothing. With a thread that still runs, it may have."""
    session.code(IDLE_POOL + "log = open('log', 'w+')")
    session.sh("touch a")
    wait_for(lambda: not session.exec("true")["timings_ms"]["saved"], "a job that needs no save")
    assert state_after_a_crash(fleet, session) == "restored"
    session.code("import threading, time; threading.Thread(target=time.sleep, args=[700]).start()")
    assert state_after_a_crash(fleet, session) == "rolled_back"


def test_a_thread_is_saved_and_keeps_the_session_awake_until_it_ends(new_fleet):
    fleet = new_fleet(workers=1, profiles={"default": {"idle_sec": 1, "checkpoint_sec": 0.2}})
    session, idle = fleet.session(tenant="t"), fleet.session()
    session.code(
        "import os, threading, time\n"
        "def work():\n"
        "    while not os.path.exists('go'):\n"
        "        with open('log', 'a') as log: log.write('.')\n"
        "        time.sleep(0.05)\n"
        "    with open('over', 'w') as over: over.write('done')\n"
        "threading.Thread(target=work).start()"
    )
    saved_at = fleet.session_record(session).get("checkpoint_at")
    idle.code(IDLE_POOL + "sum(range(10**7))")
    fleet.await_state(idle, "hibernated")
    record = fleet.session_record(session)
    assert record["state"] == "idle" and record["checkpoint_at"] != saved_at
    (fleet.workspace(session) / "go").touch()
    fleet.await_state(session, "hibernated")
    assert session.sh("cat over") == "done"


def test_a_cell_runs_once_through_a_takeover(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=1)
    session = fleet.session()
    session.code("runs = 0")
    job = session.start_code(f"runs += 1\nprint('once')\n{HOLD_CELL}\nruns")
    workspace = fleet.await_file(session, "begun").parent
    fleet.workers[0].kill()
    fleet.add("worker", "w2")
    (workspace / "go").touch()
    result = expect_ok(fleet.client.result(job))
    assert (result["stdout"], result["outputs"]) == ("once\n", [{"text/plain": "1"}])
    assert not result["context_reset"] and session.value("runs") == "1"


@pytest.mark.exhaustive
def test_the_limits_of_memory_and_pids_end_an_interpreter_with_a_word(new_fleet):
    session = new_fleet(workers=1, profiles={"default": {"memory_mb": 96, "pids": 24}}).session()
    killed = session.code("hoard = [bytearray(b'x') * 10**7 for _ in range(100)]")
    assert killed["oom_killed"] and killed["context_reset"]
    assert "memory_mb" in killed["exception"]["message"]

    fill = "import os\nwhile True: os.posix_spawn('/bin/sleep', ['sleep', '700'], {})"
    filled = session.code(f"x = 1\n{fill}")
    assert (filled["exception"]["name"], filled["limits_hit"]) == ("BlockingIOError", ["pids"])
    assert "code:default" in expect_ok(session.exec("true"))["stderr"]
    assert expect_ok(session.code("x = 2"))["context_reset"]

    # What commands have left goes first.
    session.exec(None, argv=["python3", "-c", fill])
    for n in range(2):
        session.spawn(f"p{n}", argv=["cat"])
    assert session.sleepers(700) == 0 and session.value("x") == "2"


def test_a_sandbox_without_python_says_so(new_fleet):
    session = new_fleet(workers=1, profiles={"default": {"env": {"PATH": "/none"}}}).session()
    expect_error(session.code("1"), "rejected", "not_found", "needs Python", "/none")


@pytest.mark.exhaustive
def test_with_root_each_user_has_its_own_interpreter_and_context(new_root_fleet):
    fleet = new_root_fleet(image=images.python())
    session = fleet.session()
    who = "import os; os.getuid(), os.environ['HOME']"
    assert session.value(who) == "(1000, '/workspace')"
    assert session.value(who, user="root") == "(0, '/root')"
    assert session.value("os.getuid()", user=0) == "0"
    assert session.value("os.getuid()", user="sandbox") == "1000"
    long = session.code("print('x' * 5000)", user="root", output_limit=1000)["stdout_path"]
    assert [session.exec(f"cat {long}", user=user)["ok"] for user in (None, 77)] == [True, False]
    expect_error(session.code("1", user="nobody-known"), "rejected", "invalid_job")
    endless = "open('/etc/mine', 'w').write('kept')\nos.system('sleep 700')"
    expect_error(
        session.code(endless, user="root", timeout_sec=1), "timed_out", "timed_out", "kept"
    )
    assert session.value("os.system('sudo cat /etc/mine')") == "0"
    wait_for(lambda: not session.exec("true")["timings_ms"]["saved"], "a job that needs no save")

    session.sh("mkdir -m 700 /private; cd /private; export A=1", user="root", context="c")
    session.sh("mkdir /tmp/mine; cd /tmp/mine; export A=2", context="c")
    session.sh("chmod 0 /tmp/mine")
    denied = session.exec("echo $A $PWD", context="c")
    assert denied["stdout"] == "2 /workspace\n" and "cannot be entered" in denied["stderr"]
    assert state_after_a_crash(fleet, session) == "restored"
    assert session.sh("cat /etc/mine; pwd", user="root", context="c") == "kept/private\n"
