"""The guest's set of runs, through the channel and without a worker."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from harness.guest import Guest, split_message
from harness.util import public_folder, wait_for

MIB = 1 << 20


@pytest.fixture
def new_guest():
    with contextlib.ExitStack() as stack:

        def make(*limits):
            folder = stack.enter_context(public_folder())
            return stack.enter_context(contextlib.closing(Guest(folder, limits)))

        yield make


@pytest.fixture
def guest(new_guest):
    return new_guest()


def hold(name, then="true", gate="go"):
    """A command that logs its start in the file `name`, and blocks without forking."""
    return f"echo started >> {name}; read -r _ < {gate}; {then}"


@contextlib.contextmanager
def gate(guest, name="go"):
    """Commands of `hold` go on when the block ends."""
    path = guest.workspace / name
    os.mkfifo(path)
    path.chmod(0o666)
    fifo = os.open(path, os.O_RDWR)
    guest.cleanups.callback(os.close, fifo)
    yield
    os.write(fifo, b"\n" * 1000)


def output(reply):
    assert (reply["kind"], reply.get("exit_code")) == ("finished", 0), reply
    return reply["raw"].decode()


def file_job(guest, run, op, path, content=b"", **fields):
    file = {"op": op, "path": f"/workspace/{path}", "room": 10_000, "limit": 100} | fields
    return guest.start(run, file=file, limit=MIB, raw=content)


def process_request(guest, run, action, data=b"", transient=False, **fields):
    request = {"action": action, "name": "p", "limit": 10_000} | fields
    return guest.open("exec", data, run=run, process_request=request, transient=transient)


def test_the_most_runs_are_active_at_once_and_one_more_is_refused(new_guest):
    guest = new_guest("--nofile=256:4096")
    names = [f"r{n}" for n in range(264 - 160)]
    guest.run("start", "cat", process="p")
    for n in range(160):
        process_request(guest, f"read{n}", "read", transient=True, wait_ms=600_000)
    with gate(guest):
        streams = [guest.start(name, hold(name, f"echo {name}; ulimit -n")) for name in names]
        guest.await_files(*names)
        assert "264" in guest.run("extra", "true")["message"]
    assert [output(guest.reply(stream)) for stream in streams] == [f"{n}\n256\n" for n in names]
    assert output(guest.run("extra", "echo now")) == "now\n"
    guest.reply(process_request(guest, "stop", "stop"))
    wait_for(lambda: len(guest.pids("boxfleet-shim")) == 1, "all shims but one to exit")


def test_runs_in_turn_reuse_one_shim(guest):
    assert len({output(guest.run(f"r{n}", "echo $PPID", group="g")) for n in range(5)}) == 1
    assert len(guest.pids("boxfleet-shim")) == 1


def test_runs_survive_a_disconnect_and_start_once(guest):
    names = [f"r{n}" for n in range(32)]
    assert output(guest.run("early", "echo once >> early; echo early")) == "early\n"
    with gate(guest):
        for name in names:
            guest.start(name, hold(name, f"echo {name}"), stream=True)
        guest.await_files(*names)
        guest.connect()
        streams = [
            guest.start(name, hold(name), stream=True, join=n % 2 == 0)
            for n, name in enumerate(names)
        ]
        assert guest.join("unknown")["kind"] == "unstarted"
    replies = [guest.reply(stream) for stream in streams]
    assert [output(reply) for reply in replies] == [f"{name}\n" for name in names]
    assert all(reply["stream_is_cut"] for reply in replies)
    assert output(guest.run("early", "echo twice >> early")) == "early\n"
    assert {(guest.workspace / name).read_text() for name in names} == {"started\n"}
    assert (guest.workspace / "early").read_text() == "once\n"


def test_a_second_request_for_an_active_run_takes_its_reply(guest):
    with gate(guest):
        first, second = guest.start("a", hold("a", "echo a")), guest.start("a", "false")
        assert guest.reply(first)["error"] == "sandbox_failed"
    assert output(guest.reply(second)) == "a\n"


def test_an_acknowledged_run_is_forgotten_and_never_starts_again(guest):
    guest.run("done", "true")
    guest.run("other", "echo other")
    with gate(guest):
        active = guest.start("active", hold("active", "echo whole"))
        for run in ("done", "active", "unknown"):
            guest.ack(run)
        guest.sync()
    assert output(guest.reply(active)) == "whole\n"
    for run in ("done", "active"):
        assert guest.join(run)["kind"] == guest.run(run, "touch again")["kind"] == "forgotten"
    assert not (guest.workspace / "again").exists()
    assert guest.join("unknown")["kind"] == "unstarted"
    assert output(guest.join("other")) == "other\n"


def test_the_reply_that_finished_first_is_evicted(guest):
    with gate(guest):
        slow = guest.start("slow", hold("slow"))
        for n in range(256):
            guest.reply(process_request(guest, f"r{n}", "list"))
        assert guest.join("r0")["kind"] == "process"
    guest.reply(slow)
    kinds = [guest.join(run)["kind"] for run in ("r0", "r1", "slow")]
    assert kinds == ["forgotten", "process", "finished"]

    for n in range(4200):
        guest.run(f"ordered{n}", process_request={"action": "list"}, group="g")
    assert guest.join("r0")["kind"] == "forgotten"


def test_kept_replies_are_bounded_in_bytes(guest):
    for n in range(10):
        assert len(guest.run(f"r{n}", "head -c 7M /dev/zero", limit=7 * MIB)["raw"]) == 7 * MIB
    assert guest.join("r0")["kind"] == "forgotten"
    assert len(guest.join("r9")["raw"]) == 7 * MIB


def test_a_run_supersedes_only_those_of_its_group(guest):
    guest.run("old", "true", group="ordered")
    guest.run("built", "true", group="env")
    with gate(guest):
        guest.start("stale", "echo $$ > pid; " + hold("stale"), group="ordered")
        guest.start("free", hold("free"))
        guest.await_files("stale", "free")
        guest.connect()
        assert guest.join("unknown", group="ordered")["kind"] == "unstarted"
        check = "[ -e /proc/$(cat pid) ] || echo gone"
        assert output(guest.run("new", check, group="ordered")) == "gone\n"
    assert output(guest.join("free")) == output(guest.join("built")) == ""
    assert [guest.join(run)["kind"] for run in ("old", "stale")] == ["forgotten"] * 2


def test_a_run_that_waits_for_its_group_can_be_cancelled_or_superseded(guest):
    stale = guest.start("stale", "head -c 1050000 /dev/zero; touch stale", group="g", stream=True)
    guest.await_files("stale")  # it stays active, as its last output has no credit
    cancelled = guest.start("cancelled", "touch ran", group="g")
    guest.cancel(cancelled)
    superseded = guest.start("superseded", "touch ran", group="g")
    last = guest.start("last", "ls", group="g")
    assert [guest.reply(stream)["kind"] for stream in (cancelled, superseded)] == ["unstarted"] * 2
    guest.credit(stale, MIB)
    assert output(guest.reply(last)) == "stale\n"


def test_one_run_among_many_is_cancelled_or_times_out_alone(guest):
    names = [f"r{n}" for n in range(8)]
    with gate(guest):
        others = [guest.start(name, hold(name)) for name in names]
        cancelled = guest.start("cancelled", "setsid sleep 600 & " + hold("cancelled"))
        guest.await_files("cancelled", *names)
        wait_for(lambda: guest.pids("sleep"), "its child")
        guest.cancel(cancelled)
        assert guest.reply(cancelled)["stopped"] == "cancelled"
        assert guest.run("slow", "sleep 600", timeout_ms=200)["stopped"] == "timed_out"
        assert not guest.pids("sleep")
    assert [output(guest.reply(stream)) for stream in others] == [""] * 8


def test_a_killed_shim_affects_no_other_run(guest):
    with gate(guest):
        streams = [guest.start(name, hold(name, f"echo {name}")) for name in "ab"]
        guest.await_files("a", "b")
        os.kill(guest.pids("boxfleet-shim")[0], signal.SIGKILL)
    assert [output(guest.reply(stream)) for stream in streams] == ["a\n", "b\n"]


def test_each_stream_has_its_own_credit(guest):
    stalled = guest.start("stalled", "head -c 2M /dev/zero", stream=True)
    while len(guest.streamed.get(stalled, b"")) < MIB:
        guest.receive()
    other = guest.start("other", "echo flows", stream=True)
    assert output(guest.reply(other)).encode() == guest.streamed[other] == b"flows\n"
    assert (len(guest.streamed[stalled]), stalled in guest.replies) == (MIB, False)
    guest.credit(stalled, MIB)
    assert guest.reply(stalled)["stdout"]["total"] == len(guest.streamed[stalled]) == 2 * MIB


def test_concurrent_edits_and_appends_lose_no_update(guest):
    padding = b"." * MIB
    lines = b"".join(b"<%d>\n" % n for n in range(32))
    guest.reply(file_job(guest, "write", "write", "f", lines + padding))
    (guest.workspace / "link").symlink_to("f")
    streams = []
    for n in range(32):
        path = "link" if n % 2 else "f"
        streams.append(file_job(guest, f"e{n}", "edit", path, old=f"<{n}>", new=f"[{n}]"))
        streams.append(file_job(guest, f"a{n}", "write", "f", b"+", append=True))
    assert not any("error" in split_message(guest.reply(stream)["raw"]) for stream in streams)
    edited = b"".join(b"[%d]\n" % n for n in range(32))
    assert (guest.workspace / "f").read_bytes() == edited + padding + b"+" * 32


def test_writes_to_a_process_apply_once_and_in_order(guest):
    assert guest.run("start", "cat > got", process="p")["running"]
    for _ in range(2):
        streams = [process_request(guest, f"w{n}", "write", b"%d," % n) for n in range(50)]
        assert all(guest.reply(stream)["kind"] == "process" for stream in streams)
        guest.connect()
    guest.reply(process_request(guest, "eof", "write", eof=True))
    ended = guest.reply(process_request(guest, "read", "read", transient=True, wait_ms=600_000))
    assert ended["exit_code"] == 0
    assert (guest.workspace / "got").read_text() == "".join(f"{n}," for n in range(50))


def test_a_refused_write_is_refused_again(guest):
    refused = guest.reply(process_request(guest, "write", "write", b"x"))
    guest.run("start", "cat", process="p")
    assert refused["error"] == "not_found"
    assert guest.reply(process_request(guest, "write", "write", b"x")) == refused


def test_a_process_start_can_be_joined_after_its_acknowledgement(guest):
    guest.run("start", "cat", process="p")
    wait_for(lambda: guest.pids("cat"), "the program, which a stop would otherwise kill at once")
    guest.ack("start")
    assert guest.run("start", "cat", process="p")["running"]
    assert guest.reply(process_request(guest, "stop", "stop"))["signal"] == signal.SIGTERM
    assert guest.join("start")["signal"] == signal.SIGTERM


def test_a_process_that_a_halt_kills_says_so(guest):
    guest.run("start", "cat", process="p")
    read = process_request(guest, "read", "read", transient=True, wait_ms=600_000)
    assert guest.reply(guest.open("halt"))["processes"] == ["p"]
    end = guest.reply(read)
    assert (end["signal"], end["halted"]) == (signal.SIGKILL, True)


def test_transient_runs_end_with_their_connection_and_leave_no_trace(guest):
    guest.run("start", "cat", process="p")
    streams = [
        process_request(guest, f"r{n}", "read", transient=True, wait_ms=600_000) for n in range(72)
    ]
    guest.cancel(streams[0])
    assert guest.reply(streams[0])["running"]
    guest.connect()
    assert {guest.join(f"r{n}")["kind"] for n in range(72)} == {"unstarted"}
    read = process_request(guest, "r1", "read", transient=True, wait_ms=600_000)
    process_request(guest, "write", "write", b"hello")
    assert guest.reply(read)["raw"] == b"hello"


def test_a_run_that_needs_a_skill_can_be_sent_again(guest):
    needs = guest.run("a", "echo ran", skills={"s": "SKILL.md"})
    assert (needs["kind"], needs["missing"]) == ("needs", ["s"])
    assert output(guest.run("a", "echo ran")) == "ran\n"


def test_a_halt_stops_active_runs(guest):
    with gate(guest):
        streams = [guest.start(name, hold(name)) for name in "ab"]
        guest.await_files("a", "b")
        assert guest.reply(guest.open("save"))["has_writers"]
        assert "error" not in guest.reply(guest.open("halt"))
        assert [guest.reply(stream)["stopped"] for stream in streams] == ["cancelled"] * 2
    assert "has_writers" not in guest.reply(guest.open("save"))


def test_the_spill_file_of_an_active_run_is_not_removed(guest):
    with gate(guest):
        slow = guest.start("slow", "head -c 200000 /dev/zero; " + hold("slow"))
        guest.await_files("slow")
        for n in range(40):
            guest.run(f"r{n}", "head -c 2000 /dev/zero", group="g")
    path = guest.workspace / Path(guest.reply(slow)["stdout"]["path"]).relative_to("/workspace")
    assert path.stat().st_size == 200_000
    assert len(list(path.parent.iterdir())) == 33


def test_an_oom_kill_is_not_blamed_on_the_runs_beside_it(guest):
    endings = {"killed": "kill -9 $$", "child": "exit 137", "failed": "exit 1", "fine": "true"}
    with gate(guest):
        streams = [guest.start(name, hold(name, end)) for name, end in endings.items()]
        guest.await_files(*endings)
        guest.oom_counter.write_text("\noom_kill 2\n")
    replies = [guest.reply(stream) for stream in streams]
    assert ["oom_killed" in reply for reply in replies] == [True, True, False, False]
    assert not any("oom_seen" in reply for reply in replies)

    with gate(guest, "go2"):
        alone = guest.start("alone", hold("alone", "exit 2", "go2"))
        guest.await_files("alone")
        guest.oom_counter.write_text("\noom_kill 3\n")
        assert "oom_seen" not in guest.run("later", "true")
    assert guest.reply(alone)["oom_killed"]


def test_commands_wait_for_the_pids_that_other_commands_use(new_guest):
    guest = new_guest("--nproc=24")
    guest.run("server", "sleep 600 &")
    guest.run("start", argv=["cat"], process="p")
    names = [f"r{n}" for n in range(40)]
    with gate(guest):
        streams = [guest.start(name, hold(name)) for name in names]
        wait_for(lambda: len(list(guest.workspace.glob("r*"))) >= 8, "the pids to be used")
        assert guest.run("impatient", hold("late"), timeout_ms=500)["stopped"] == "timed_out"
        assert len(list(guest.workspace.glob("r*"))) < 12
    assert [output(guest.reply(stream)) for stream in streams] == [""] * 40
    assert guest.pids("sleep") and guest.pids("cat")


def test_making_room_kills_leftovers_but_no_active_run(new_guest):
    guest = new_guest("--nproc=24")
    with gate(guest):
        active = guest.start("active", "setsid sleep 600 & " + hold("active", "kill $!"))
        guest.await_files("active")
        crowd = "while :; do tail -f /dev/null & done"
        guest.run("crowd", argv=["dash", "-c", crowd])  # it exits when a fork fails
        with gate(guest, "go2"):
            streams = [guest.start(name, hold(name, gate="go2")) for name in "abc"]
            guest.await_files(*"abc")
        assert any("(pids)" in output(guest.reply(stream)) for stream in streams)
        assert guest.pids("sleep") and not guest.pids("tail")
    assert output(guest.reply(active)) == ""


def test_a_run_starts_only_when_its_upload_is_complete(guest):
    data, command = bytes(3 << 20), "wc -c | tee -a runs"
    guest.start("a", command, uploads=True)
    guest.sync()
    guest.connect()
    assert guest.join("a")["kind"] == "unstarted"
    short = guest.upload(guest.start("b", command, uploads=True), data, bytes=len(data) + 1)
    assert short["error"] == "sandbox_failed"
    assert guest.upload(guest.start("a", command, uploads=True), data)["exit_code"] == 0
    assert (guest.workspace / "runs").read_text() == f"{len(data)}\n"


@pytest.mark.parametrize("target", ["/proc/self/maps", "/workspace/pipe"])
def test_the_fs_helper_reads_no_manifest_through_a_link(guest, target):
    guest.run("a", f"mkfifo pipe; mkdir -p .boxfleet/skills; ln -s {target} .boxfleet/skills/s")
    guest.start("writer", "exec 3<>pipe; touch begun; sleep 600")
    guest.await_files("begun")
    assert guest.reply(guest.open("inspect", skill="s", doc="SKILL.md"))["digest"] == ""
