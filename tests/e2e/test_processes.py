"""Named processes."""

import base64
import importlib.metadata
import json
import shutil

import pytest
from packaging.requirements import Requirement

from harness.client import expect_error, expect_ok
from harness.util import HOLD, SKILL, b64, public_folder, wait_for

MCP_SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("sums")

@server.tool()
def add(a: int, b: int) -> int:
    return a + b

server.run()
"""


def copy_package(name, folder, copied, extras=()):
    """With all that it needs, from the tests' own environment."""
    package = importlib.metadata.distribution(name)
    if package.name not in copied:
        copied.add(package.name)
        for file in (file for file in package.files if ".." not in file.parts):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file.locate(), folder / file)
    for need in map(Requirement, package.requires or []):
        if not need.marker or any(need.marker.evaluate({"extra": e}) for e in ("", *extras)):
            copy_package(need.name, folder, copied, need.extras)


def test_an_mcp_server_answers_while_a_long_command_runs(new_fleet):
    with public_folder() as packages:
        copy_package("mcp", packages, set())
        mounts = [{"source": str(packages), "target": "/opt/packages"}]
        fleet = new_fleet(workers=1, profiles={"default": {"mounts": mounts}})
        session = fleet.session()
        expect_ok(session.file("write", "server.py", content=MCP_SERVER))
        server = session.spawn("sums", "python3 server.py", env={"PYTHONPATH": "/opt/packages"})
        job = session.start(HOLD)
        workspace = fleet.await_file(session, "begun").parent

        def tell(method, **fields):
            server.write(json.dumps({"jsonrpc": "2.0", "method": method} | fields) + "\n")

        def ask(number, method, **params):
            tell(method, id=number, params=params)
            server.read_until(lambda: server.text.count("\n") == number)
            return json.loads(server.text.splitlines()[-1])["result"]

        client = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        hello = ask(1, "initialize", protocolVersion="2025-06-18", **client)
        assert hello["serverInfo"]["name"] == "sums"
        tell("notifications/initialized")
        assert [tool["name"] for tool in ask(2, "tools/list")["tools"]] == ["add"]
        answer = ask(3, "tools/call", name="add", arguments={"a": 40, "b": 2})
        assert answer["content"][0]["text"] == "42"
        assert not fleet.client.results[job]
        (workspace / "go").touch()
        expect_ok(fleet.client.result(job))


@pytest.mark.parametrize("pty", [False, True])
def test_a_python_repl_keeps_its_variables(session, pty):
    repl = session.spawn("py", argv=["python3", "-iqu"], pty=pty, stdin="x = 6\n")
    expect_error(session.exec("sleep 9", timeout_sec=0.1), "timed_out", "timed_out")
    repl.write("x * 7\n")
    repl.expect("42")
    assert session.process("stop", "py")["running"] is False


def test_jobs_need_not_wait_for_each_others_results(session):
    jobs = [{"op": "start", "command": "cat"}]
    jobs += [{"op": "write", "data": f"{n}\n"} for n in range(300)]
    jobs += [{"op": "write", "eof": True}, {"op": "read", "wait_sec": 60}]
    ids = session.client.send_many([session.job("process", name="cat", **job) for job in jobs])
    assert [expect_ok(session.client.result(job)) for job in ids][-1]["stdout"].startswith("0\n")
    tail = session.tail("cat")
    tail.finish()
    assert tail.text == "".join(f"{n}\n" for n in range(300))


def test_only_those_behind_a_queued_start_wait_for_it(fleet, session):
    early = session.spawn("early", "cat")
    session.start(HOLD)
    workspace = fleet.await_file(session, "begun").parent
    send = fleet.client.send
    starts = [send(session.job("process", op="start", name=n, command="cat")) for n in "ab"]
    writes = [send(session.job("process", op="write", name=n, data="x")) for n in "ab"]
    early.write("passes")
    early.expect("passes")
    expect_ok(fleet.client.run({"type": "cancel", "target": starts[1]} | session.common))
    expect_error(fleet.client.result(writes[1]), "rejected", "not_found", "It has: early")
    assert not fleet.client.results[writes[0]]
    (workspace / "go").touch()
    expect_ok(fleet.client.result(writes[0]))


def test_a_read_takes_nothing_away_and_splits_no_character(session):
    command = r"printf 'ab\342\202'; echo err >&2; read -r _; printf '\254cdef\377'; exit 3"
    tail = session.spawn("p", command)
    tail.expect("ab")
    idle = expect_ok(session.process("read", "p", cursor=tail.last["cursor"], wait_sec=0.05))
    assert (idle["stdout"], idle["running"], idle["exit_code"]) == ("", True, None)
    tail.write("\n")
    assert (tail.finish()["exit_code"], tail.text) == (3, "ab€cdef\ufffd")
    part = session.process("read", "p", output_limit=4)
    assert (part["stdout"], part["stderr"], part["truncated"]) == ("ab", "err\n", True)
    exact = session.process("read", "p", cursor=part["cursor"], output_encoding="base64")
    assert base64.b64decode(exact["stdout"]) == "€cdef".encode() + b"\xff"

    expect_error(session.process("write", "p", data="x"), "rejected", "process_closed", "ended")
    session.spawn("p", "cat")
    for cursor in (part["cursor"], "junk"):
        expect_error(session.process("read", "p", cursor=cursor), "rejected", "invalid_job")


def test_output_and_input_are_bounded(session):
    session.spawn("flood", "head -c 50000000 /dev/zero | tr '\\0' x; echo end")
    wait_for(lambda: not session.process("list")["processes"][0]["running"], "its end")
    assert session.process("read", "flood")["dropped_bytes"] == 50000004 - 2**20
    tail = session.tail("flood")
    tail.finish()
    assert tail.text == "x" * (2**20 - 4) + "end\n"

    deaf = session.spawn("deaf", f"{HOLD}; wc -c")
    block = {"data": b64(b"\0" * 700_000), "encoding": "base64"}
    for _ in range(6):
        deaf.write(**block)
    expect_error(session.process("write", "deaf", **block), "rejected", "process_busy")
    deaf.write("", eof=True)
    expect_error(session.process("write", "deaf", data="x"), "rejected", "process_closed")
    session.sh("touch go")
    deaf.expect("4200000\n")


def test_a_stop_ends_all_that_the_process_started_and_nothing_else(session):
    session.sh("setsid sleep 711 &")
    kids = "(setsid sleep 712 &); echo ready; while :; do sleep 0.05; done"
    session.spawn("polite", f"trap 'echo bye; exit 5' TERM; {kids}").expect("ready")
    session.spawn("stubborn", f"trap '' TERM; {kids}").expect("ready")
    expect_error(session.process("start", "polite", command="true"), "rejected", "process_exists")
    assert session.process("stop", "polite")["exit_code"] == 5
    assert session.process("read", "polite")["stdout"] == "ready\nbye\n"
    assert session.process("stop", "stubborn")["signal"] == 9
    assert session.process("stop", "stubborn")["signal"] == 9
    assert (session.sleepers(711), session.sleepers(712)) == (1, 0)


def test_a_process_outlives_its_keeper(session):
    tail = session.spawn("p", "kill -9 $PPID; echo alone; read -r code; exit $code")
    tail.expect("alone")
    tail.write("9\n")
    assert tail.finish()["exit_code"] == 9


def test_how_a_process_starts_and_ends(session):
    expect_ok(session.register(SKILL))
    expect_ok(session.activate("kept"))
    session.spawn("skill", "cat data; echo $A", skill="kept", env={"A": 2}).expect("12\n")
    missing = session.spawn("missing", argv=["nothing"]).finish()
    assert (missing["exit_code"], "not found" in missing["stderr"]) == (127, True)
    brief = session.spawn("brief", "sleep 600", timeout_sec=0.1).finish()
    assert (brief["timed_out"], brief["signal"]) == (True, 9)
    listed = session.process("list")["processes"]
    assert [process["name"] for process in listed] == ["skill", "missing", "brief"]


def test_a_waiting_read_can_be_cancelled(fleet, session):
    session.spawn("p", "cat")
    read = fleet.client.send(session.job("process", op="read", name="p", wait_sec=300))
    expect_ok(session.process("list"))
    expect_ok(fleet.client.run({"type": "cancel", "target": read} | session.common))
    expect_error(fleet.client.result(read), "cancelled", "cancelled")


def test_a_session_without_a_sandbox_has_no_processes_and_gets_no_sandbox(fleet, session):
    assert session.process("list")["processes"] == []
    expect_error(session.process("read", "p"), "rejected", "not_found")
    assert fleet.session_record(session) == {}

    session.spawn("server", "sleep 600 | cat")
    read = fleet.client.send(session.job("process", op="read", name="server", wait_sec=300))
    assert session.op("hibernate")["processes_lost"] == ["server"]
    assert not fleet.client.result(read).get("running")
    expect_error(session.process("write", "server", data="x"), "rejected", "not_found")
    fleet.await_state(session, "hibernated")
    assert fleet.session_record(session)["queued"] == "0"
    assert fleet.redis.keys(f"bf:_parallel:{session.common['tenant']}:*") == []


def test_a_session_stays_awake_for_as_long_as_a_process_runs(new_fleet):
    fleet = new_fleet(workers=1, profiles={"default": {"idle_sec": 0.2}})
    session, other = fleet.session(), fleet.session()
    session.spawn("p", HOLD)
    for _ in range(3):
        other.sh("true")
        fleet.await_state(other, "hibernated")
    (fleet.await_file(session, "begun").parent / "go").touch()
    fleet.await_state(session, "hibernated")
    assert "processes_lost" not in session.exec("true")


def test_stop_kills_what_a_process_that_has_exited_left_running(session):
    session.sh("sleep 778 &")
    session.spawn("p", "sleep 777 &").finish()
    wait_for(lambda: session.sleepers(777) == session.sleepers(778) == 1, "both to start")
    expect_ok(session.process("stop", "p"))
    wait_for(lambda: session.sleepers(777) == 0, "the leftover to end")
    assert session.sleepers(778) == 1


def test_the_pid_is_that_of_the_program_and_stays_after_its_end(session):
    started = expect_ok(session.process("start", "p", command="echo $$"))
    tail = session.tail("p")
    assert started["running"] and started["pid"] == tail.finish()["pid"] == int(tail.text)
    assert [each["pid"] for each in session.process("list")["processes"]] == [started["pid"]]
    assert expect_ok(session.process("start", "q", argv=["no-such-program"]))["pid"] is None


def test_a_signal_goes_to_the_process_group(session):
    child = "trap 'echo child' USR1; echo begun; while :; do sleep 0.02; done"
    tail = session.spawn("p", 'trap : USR1; sh -c "$CHILD"; true', env={"CHILD": child})
    tail.expect("begun")
    for number, signal in enumerate(("USR1", "SIGUSR1", 10), 1):
        assert expect_ok(session.process("signal", "p", signal=signal))["running"]
        tail.read_until(lambda number=number: tail.text.count("child") == number)
    for wrong in ("NOPE", 0, 65, -9):
        expect_error(
            session.process("signal", "p", signal=wrong), "rejected", "invalid_job", "TERM"
        )
    expect_ok(session.process("signal", "p", signal="KILL"))
    assert tail.finish()["signal"] == 9 and "timed_out" not in tail.last
    expect_error(session.process("signal", "p", signal=9), "rejected", "process_closed")
    expect_error(session.process("signal", "q", signal=9), "rejected", "not_found")


@pytest.mark.parametrize("pty", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_a_lossless_process_waits_for_its_reader(session, pty):
    pid = expect_ok(session.process("start", "p", argv=["seq", "500000"], lossless=True, pty=pty))[
        "pid"
    ]
    written = f"awk '/wchar/ {{ print $2 }}' /proc/{pid}/io"
    session.sh(f"until [ $({written}) -ge 900000 ]; do sleep 0.02; done")
    for _ in range(3):  # a read without a cursor acknowledges nothing
        first = expect_ok(session.process("read", "p"))
        assert first["running"] and first["stdout"].split()[:2] == ["1", "2"]
    assert int(session.sh(written)) < 1_300_000
    tail = session.tail("p")
    assert tail.finish()["exit_code"] == 0
    assert tail.text.split() == [str(n) for n in range(1, 500001)]


def test_merged_output_keeps_its_order(session):
    tail = session.spawn("p", "for n in $(seq 200); do echo o; echo e >&2; done", merge_output=True)
    assert tail.finish()["stderr"] == "" and tail.text == "o\ne\n" * 200
