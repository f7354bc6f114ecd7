"""Parallel jobs, and tool calls that overlap. Commands that wait for each other show overlap."""

import asyncio
import itertools
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import boxfleet
import pytest
from boxfleet import errors

from client.support import connect, env_of, is_sleeping, rendezvous, wait_script
from harness.skills import skill_md
from harness.util import PATIENCE, unique, wait_for

FOREVER = {"command": "sleep 1000", "timeout_sec": 1000}


def exec_call(script, **arguments):
    return "exec", {"command": script, "timeout_sec": PATIENCE, **arguments}


def texts(answers):
    assert not [answer.text for answer in answers if answer.is_error]
    return [answer.text for answer in answers]


@pytest.fixture
def run_async(fleet):
    """Runs `main(session)` with a new session of an AsyncFleet."""

    async def run(main):
        async with connect(fleet, boxfleet.AsyncFleet, tenant=unique("t")) as client:
            return await main(client.session("s"))

    return lambda main: asyncio.run(run(main))


def test_commands_from_threads_overlap(session):
    def run(script):
        return session.exec(script, parallel=True, timeout_sec=PATIENCE).stdout

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(run, rendezvous(4))) == ["0\n", "1\n", "2\n", "3\n"]


def test_commands_from_tasks_overlap(run_async):
    async def main(session):
        calls = (session.exec(each, parallel=True, timeout_sec=PATIENCE) for each in rendezvous(4))
        return [result.stdout for result in await asyncio.gather(*calls)]

    assert run_async(main) == ["0\n", "1\n", "2\n", "3\n"]


def test_by_default_jobs_keep_their_order(run_async):
    async def main(session):
        await session.status()
        *_, page = await asyncio.gather(
            session.exec("sleep 0.2; echo a >> log", parallel=False),
            session.files.write("log", "b\n", append=True),
            session.exec("echo c >> log"),
            session.files.read("log"),
        )
        return page.content

    assert run_async(main) == "a\nb\nc\n"


def test_files_streams_and_starts_pass_a_running_command(session):
    blocker = session.stream(f"echo begun; {wait_script('gate')}", timeout_sec=PATIENCE)
    chunks, files = iter(blocker), session.files
    next(chunks)
    files.write("big", bytes(600_000), parallel=True)
    assert files.read_bytes("big", parallel=True) == bytes(600_000)
    files.write("f", "one", parallel=True)
    assert files.edit("f", "one", "two", parallel=True).replaced == 1
    assert files.read("f", parallel=True).content == "two"
    assert files.glob("f", parallel=True).matches == ("/workspace/f",)
    assert files.grep("two", parallel=True).matches[0].file == "/workspace/f"
    assert "".join(chunk.text for chunk in session.stream("cat f", parallel=True)) == "two"
    session.start("opener", "touch gate", parallel=True)
    assert list(chunks) == [] and blocker.result.ok


def test_the_status_lists_the_running_parallel_jobs(session):
    assert session.status().parallel_jobs == ()
    script = f"echo begun; {wait_script('gate')}"
    chunks = iter(session.stream(script, id="waiter", parallel=True, timeout_sec=PATIENCE))
    next(chunks)
    assert session.status().parallel_jobs == ("waiter",)
    session.exec("touch gate")
    assert list(chunks) == []


def test_large_writes_from_threads_do_not_interleave(session):
    def write(path, letter):
        return session.files.write(path, letter * 1_500_000, parallel=True).size

    with ThreadPoolExecutor(3) as threads:
        sizes = threads.map(write, ["big", "./big", "/workspace/big"], "abc")
        assert list(sizes) == [1_500_000] * 3
    assert len(set(session.files.read_bytes("big"))) == 1


def test_no_change_comes_between_the_pieces_of_a_write(run_async):
    async def main(session):
        await asyncio.gather(
            session.files.write("big", "a" * 1_500_000, parallel=True),
            session.files.write("big", "b" * 1_500_000 + "end", parallel=True),
            session.files.edit("big", "end", "c", parallel=True),
            session.files.write("big", "d" * 600_000 + "end", append=True, parallel=True),
            session.tools().call("edit", {"path": "big", "old": "end", "new": "e"}),
            session.files.write("big", "f" * 600_000, append=True),
            session.files.write("big", "g", append=True, parallel=True),
        )
        content = await session.files.read_bytes("big")
        return {chr(letter): len(list(run)) for letter, run in itertools.groupby(content)}

    assert run_async(main) == {"b": 1_500_000, "c": 1, "d": 600_000, "e": 1, "f": 600_000, "g": 1}


def test_cancelling_the_session_also_ends_a_write_that_is_held_back(run_async):
    async def main(session):
        chunks = aiter(session.stream("echo begun; sleep 1000", timeout_sec=1000))
        await anext(chunks)
        writes = (session.files.write("f", bytes(size)) for size in (600_000, 1))
        ended = asyncio.gather(*writes, return_exceptions=True)
        while not (await session.status()).queued:
            await asyncio.sleep(0.02)
        await session.cancel()
        return [type(error) for error in await ended]

    assert run_async(main) == [errors.Cancelled] * 2


@pytest.mark.parametrize("call", [{"name": "exec", "input": {}}, ("exec",), "ls", (1, {}), None])
def test_a_batch_with_a_wrong_shape_sends_nothing(session, call):
    with pytest.raises(TypeError, match=r"must be \(name, arguments\) or"):
        session.tools().call_all([exec_call("touch ran"), call])
    assert not session.exec("test -e ran").ok


def test_a_model_is_told_to_split_a_write_that_is_too_large(session):
    answer = session.tools().call("write", {"path": "f", "content": "x" * (9 << 20)})
    assert answer.is_error and "in smaller parts" in answer.text


def test_a_models_commands_overlap(session, run_async):
    calls, expected = [exec_call(script) for script in rendezvous(3)], ["0", "1", "2"]

    async def in_a_batch(session):
        return await session.tools().call_all(calls)

    async def in_tasks(session):
        return await asyncio.gather(*(session.tools().call(*call) for call in calls))

    assert texts(session.tools().call_all(calls)) == expected
    assert texts(run_async(in_a_batch)) == texts(run_async(in_tasks)) == expected


def test_a_models_file_tools_pass_its_command(session):
    calls = [
        exec_call(f"{wait_script('gate')}; cat gate"),
        ("glob", {"pattern": "gate"}),
        ("write", {"path": "gate", "content": "open"}),
    ]
    ran, found, _ = texts(session.tools().call_all(calls))
    assert ran == "open" and found.startswith("[no file matches]")


def test_calls_that_depend_on_earlier_ones_keep_their_order(session):
    calls = [
        ("write", {"path": "pdf/n", "content": "0"}),
        *(("edit", {"path": "pdf/n", "old": str(n), "new": str(n + 1)}) for n in range(9)),
        ("read", {"path": "pdf/n"}),
        ("write", {"path": "draft", "content": skill_md()}),
        exec_call("sleep 0.2; mv draft pdf/SKILL.md"),
        ("register", {"path": "pdf"}),
        ("activate", {"skill": "pdf"}),
        exec_call("cat n", skill="pdf"),
    ]
    answers = texts(session.tools().call_all(calls))
    assert answers[10] == answers[-1] == "9"


def test_tool_calls_come_after_the_attachments_and_before_the_collection(run_async):
    async def main(session):
        turn = await session.turn("t")
        script = f"{wait_script('gate')}; cp inbox/t/a outbox/t/b"
        _, read, _, collected, _ = await asyncio.gather(
            session.turn("t", attachments=[boxfleet.Attachment(b"data", "a")], append=True),
            session.tools().call("read", {"path": "inbox/t/a"}),
            session.tools().call(*exec_call(script)),
            turn.collect(),
            session.files.write("gate", ""),  # behind the collection, unless that is held back
        )
        return read.text, await collected.read("b")

    assert run_async(main) == ("data", b"data")


def test_cancelling_a_task_ends_only_its_own_call(run_async):
    async def main(session):
        tools = session.tools()
        doomed = asyncio.create_task(
            tools.call(*exec_call("echo $$ > pid; touch begun; exec sleep 1000", timeout_sec=1000))
        )
        script = f"{wait_script('begun')}; while kill -0 $(cat pid) 2>&-; do sleep 0.02; done"
        survivor = asyncio.create_task(tools.call(*exec_call(f"{script}; echo alive")))
        await session.exec(wait_script("begun"), timeout_sec=PATIENCE, check=True)
        doomed.cancel()
        return (await survivor).text

    assert run_async(main) == "alive"


def test_cancelling_the_session_also_ends_the_calls_that_are_held_back(session):
    calls = [("exec", FOREVER), ("register", {"path": "pdf"}), exec_call("touch ran")]
    with ThreadPoolExecutor(1) as thread:
        batch = thread.submit(session.tools().call_all, calls)
        wait_for(lambda: is_sleeping(session), "the command to start")
        session.cancel()
        running, *held = batch.result(PATIENCE)
    assert running.result.status == "cancelled"
    assert all(answer.is_error and "was not run" in answer.text for answer in held)
    assert not session.exec("test -e ran").ok


def test_an_interrupt_cancels_a_blocking_batch(fleet, client):
    session = client.session(unique())
    script = f"""
import boxfleet, sys
with boxfleet.Fleet() as fleet:
    try:
        fleet.session(sys.argv[1]).tools().call_all([("exec", {FOREVER})] * 2)
    except KeyboardInterrupt:
        sys.stdin.read()  # the client stays open, so that closing it is not what cancels them
"""
    argv = [sys.executable, "-c", script, session.name]
    with subprocess.Popen(argv, env=env_of(fleet), stdin=subprocess.PIPE) as program:
        wait_for(lambda: is_sleeping(session), "a command to start")
        program.send_signal(signal.SIGINT)
        wait_for(lambda: not is_sleeping(session), "the commands to end")
    assert program.returncode == 0


def test_a_batch_has_ids_mistakes_and_errors_as_single_calls_do(fleet):
    with connect(fleet, tenant=unique("t")) as client:
        tools, count = client.session("s").tools(), exec_call("echo >> runs; wc -l < runs")
        for _ in range(2):
            counted, wrong = tools.call_all([(*count, "id"), ("exec", "{")])
            assert counted.text == "1" and "not valid JSON" in wrong.text
        assert tools.call_all([]) == []
    with pytest.raises(errors.Closed):
        tools.call_all([count, ("register", {"path": "pdf"})])


def test_a_blocking_batch_runs_inside_an_event_loop(session):
    async def notebook():
        return session.tools().call_all([exec_call("echo hi")])

    assert texts(asyncio.run(notebook())) == ["hi"]
