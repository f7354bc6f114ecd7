"""Processes by pid, their named readers, and a session with many."""

import base64
import hashlib

import pytest

from harness.client import expect_error, expect_ok
from harness.util import wait_for

MIB = 1 << 20


def send(session, op, name=None, **fields):
    return session.client.send(session.job("process", op=op, name=name, **fields))


def results(session, jobs):
    return [expect_ok(session.client.result(job)) for job in jobs]


def read_all(session, name, **fields):
    data, result = b"", {"running": True}
    while result["running"] or result["truncated"]:
        options = {"wait_sec": 30, "output_encoding": "base64", "output_limit": 300_000} | fields
        result = expect_ok(session.process("read", name, cursor=result.get("cursor"), **options))
        assert result["dropped_bytes"] == 0
        data += base64.b64decode(result["stdout"])
    return data


def test_a_running_process_is_found_by_its_pid_and_listed_with_its_label(session):
    tail = session.spawn("p", "echo early; cat", label='{"any": "text"}')
    tail.expect("early\n")
    (listed,) = session.process("list")["processes"]
    assert listed["label"] == '{"any": "text"}'
    pid = listed["pid"]

    now = expect_ok(session.process("read", pid=pid, cursor="end"))
    assert (now["name"], now["stdout"]) == ("p", "")
    expect_ok(session.process("write", pid=pid, data="late\n"))
    assert session.process("read", "p", cursor=now["cursor"], wait_sec=30)["stdout"] == "late\n"
    assert expect_ok(session.process("stop", pid=pid))["signal"] == 15
    expect_error(session.process("signal", pid=pid, signal=9), "rejected", "not_found", str(pid))
    assert "label" not in session.process("list")["processes"][0]
    expect_error(session.process("stop", "p", pid=pid), "rejected", "invalid_job", "pid")


def test_a_start_that_waits_has_the_output_and_the_exit(session):
    script = "readlink /proc/self/fd/0; echo err >&2; exit 3"
    done = expect_ok(session.process("start", "a", command=script, eof=True, wait_sec=60))
    assert (done["stdout"], done["stderr"]) == ("/dev/null\n", "err\n")
    assert (done["running"], done["exit_code"], done["saved"]) == (False, 3, True)
    fed = session.process("start", "b", command="cat", stdin="in", eof=True, wait_sec=60)
    assert (fed["stdout"], fed["exit_code"]) == ("in", 0)

    long = session.process("start", "c", command="echo 1234; cat", wait_sec=300, output_limit=4)
    assert (long["stdout"], long["running"], long["truncated"]) == ("1234", True, True)
    assert session.process("read", "c", cursor=long["cursor"])["stdout"] == "\n"
    assert session.process("start", "d", command="cat", wait_sec=0.01)["running"]


def test_a_workdir_can_be_required_to_exist(session):
    refused = session.run("exec", command="true", workdir="~/a/b", workdir_must_exist=True)
    expect_error(refused, "rejected", "invalid_job", "/workspace/a")
    assert session.sh("ls; mkdir a") == ""
    found = session.run("exec", command="pwd", workdir="~/a", workdir_must_exist=True)
    assert found["stdout"] == "/workspace/a\n"


def test_the_read_that_ends_the_output_can_wait_for_the_save(fleet, session):
    session.spawn("p", "read; echo kept >file")
    assert "saved" not in session.process("read", "p", wait_for_save=True)
    read = send(session, "read", "p", wait_sec=300, wait_for_save=True)
    session.tail("p").write("\n")
    (end,) = results(session, [read])
    assert (end["exit_code"], end["saved"]) == (0, True)
    fork = fleet.session(tenant=session.common["tenant"])
    expect_ok(fork.run("snapshot", op="restore", snapshot=end["snapshot"]))
    assert fork.sh("cat file") == "kept\n"


def test_a_process_waits_for_its_slowest_named_reader(session):
    script = f"read; head -c {3 * MIB} /dev/urandom | tee copy"
    session.spawn("p", script, reader="slow", hold_sec=300)
    session.tail("p").write("\n")
    fast = {"cursor": None, "stdout": "-"}
    options = {"reader": "fast", "output_limit": 300_000, "output_encoding": "base64"}
    while fast["stdout"]:
        fast = session.process("read", "p", cursor=fast["cursor"], wait_sec=0.5, **options)
    assert fast["running"]
    session.process("read", "p", reader="fast", hold_sec=0)
    digest = hashlib.sha256(read_all(session, "p", reader="slow")).hexdigest()
    assert session.sh("sha256sum <copy").split()[0] == digest


@pytest.mark.parametrize("is_released", [True, False])
def test_a_process_goes_on_once_its_reader_has_left(fleet, session, is_released):
    script = f"read; head -c {3 * MIB} /dev/zero; touch done"
    session.spawn("p", script, reader="r", hold_sec=300 if is_released else 0.5)
    if is_released:
        waiting = send(session, "read", "p", reader="r", wait_sec=300, hold_sec=300)
        expect_ok(session.process("read", "p", reader="r", hold_sec=0))
        assert results(session, [waiting])[0]["stdout"] == ""
    session.tail("p").write("\n")
    fleet.await_file(session, "done")
    assert session.process("read", "p")["dropped_bytes"] > 0


def test_a_process_has_at_most_16_named_readers(session):
    session.spawn("p", "cat")
    results(session, [send(session, "read", "p", reader=f"r{n}", hold_sec=300) for n in range(16)])
    expect_error(session.process("read", "p", reader="more"), "rejected", "quota_exceeded", "16")
    expect_ok(session.process("read", "p", reader="r3", hold_sec=0))
    expect_ok(session.process("read", "p", reader="more"))


def test_exited_processes_give_way_unless_a_reader_holds_them(session):
    session.spawn("late", "cat")
    session.spawn("held", "echo the end", reader="r", hold_sec=300, output_limit=4)
    session.spawn("early", "true").finish()
    quick = {"argv": ["true"], "parallel": True, "wait_sec": 60}
    results(session, [send(session, "start", f"a{n}", **quick) for n in range(125)])
    session.process("stop", "late")
    results(session, [send(session, "start", f"b{n}", **quick) for n in range(10)])
    names = {process["name"] for process in session.process("list")["processes"]}
    assert (len(names), "early" in names, "late" in names) == (128, False, True)
    assert read_all(session, "held", reader="r") == b"the end\n"
    expect_ok(session.process("start", "last", **quick))
    expect_error(session.process("read", "held"), "rejected", "not_found")


def test_waiting_reads_delay_no_other_request(session):
    session.spawn("p", "cat")
    reads = [send(session, "read", "p", wait_sec=300) for _ in range(200)]
    assert {result["stdout"] for result in results(session, reads[:40])} == {""}
    expect_ok(session.process("list"))
    session.tail("p").write("a")
    assert {result["stdout"] for result in results(session, reads[40:])} == {"a"}


@pytest.mark.exhaustive
def test_128_processes_run_and_their_output_takes_bounded_memory(new_fleet):
    fleet = new_fleet(workers=1, profiles={"default": {"pids": 1024, "memory_mb": 2048}})
    session = fleet.session()
    script = f"head -c {2 * MIB} /dev/zero; touch $0; exec cat"
    starts = [
        send(session, "start", f"p{n}", argv=["sh", "-c", script, f"done{n}"], parallel=True)
        for n in range(128)
    ]
    results(session, starts)
    wait_for(lambda: len(list(fleet.workspace(session).glob("done*"))) == 128, "their output")
    refused = session.process("start", "more", argv=["cat"])
    expect_error(refused, "rejected", "quota_exceeded", "128")
    reads = [send(session, "read", f"p{n}", output_limit=1) for n in range(128)]
    kept = sorted(2 * MIB - read["dropped_bytes"] for read in results(session, reads))
    assert kept == [64 << 10] * 96 + [MIB] * 32
