"""Threads, tasks, replicas, forks and the ends of programs."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from boxfleet import AsyncFleet, Attachment, errors

from client.support import assert_is_free, await_job, connect, env_of, kafka_only, python
from harness.skills import skill_md
from harness.util import PATIENCE, unique, wait_for


@kafka_only
def test_threads_of_many_replicas_get_their_own_results(fleet):
    """Two share the results topic, and two a topic of their own. All use the same sessions."""
    own = f"{fleet.topic('results')}.web"
    replicas = [connect(fleet, reply_to=topic) for topic in (None, None, own, own)]

    def work(n):
        return replicas[n % 4].session(f"shared-{n % 3}").exec(f"echo {n}").stdout

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(work, range(96))) == [f"{n}\n" for n in range(96)]
        list(pool.map(lambda replica: replica.close(), replicas))
    assert fleet.reader(own).next()
    topics = fleet.admin.list_topics(timeout=PATIENCE).topics
    made = {name for name in topics if name.startswith(f"{fleet.topic('results')}.")}
    assert made - {f"{fleet.topic('results')}.gateway"} == {own}


def test_a_whole_turn_with_asyncio(fleet, tmp_path):
    data = os.urandom(1 << 20)

    async def main():
        async with connect(fleet, AsyncFleet, tenant=unique()) as client:
            session = client.session("s")
            await session.activate(await client.register({"SKILL.md": skill_md()}))
            turn = await session.turn(attachments=[Attachment(data, "a")])
            stream = session.stream(f"cp {turn.inbox}/a {turn.outbox}; ls", skill="pdf")
            assert [chunk.text async for chunk in stream] == ["SKILL.md\n"]
            await (await turn.collect()).save(tmp_path)

            await asyncio.gather(*(session.exec(f"echo {n} >> order") for n in range(30)))
            assert (await session.exec("cat order")).stdout.split() == [str(n) for n in range(30)]
            with pytest.raises(TypeError, match="async for"):
                list(session.stream("true"))

    asyncio.run(main())
    assert (tmp_path / "a").read_bytes() == data


def test_cancelling_a_task_cancels_its_job_whether_running_queued_or_streamed(fleet, client):
    watched = client.session(unique())

    async def stream(session):
        async for _ in session.stream("sleep 1000", timeout_sec=1000):
            pass

    async def main():
        async with connect(fleet, AsyncFleet) as own:
            session = own.session(watched.name)
            calls = [session.exec("sleep 1000", timeout_sec=1000) for _ in range(2)]
            tasks = [asyncio.create_task(call) for call in (*calls, stream(session))]
            await asyncio.to_thread(wait_for, lambda: watched.status().queued >= 2, "the jobs")
            for task in tasks:
                task.cancel()
            await asyncio.to_thread(assert_is_free, watched)
            assert all(task.cancelled() for task in tasks)

            async for _ in session.stream("echo begun; sleep 1000", timeout_sec=1000):
                break
            await asyncio.to_thread(assert_is_free, watched)

    asyncio.run(main())


def test_closing_ends_the_calls_in_flight_and_their_jobs(fleet, client):
    watched, closing = client.session(unique()), connect(fleet)
    session = closing.session(watched.name)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(session.exec, "sleep 1000", timeout_sec=1000)
        await_job(watched)
        closing.close()
        assert isinstance(running.exception(), errors.Closed)
    assert_is_free(watched)
    with pytest.raises(errors.Closed):
        session.exec("true")
    closing.close()


def test_ctrl_c_cancels_the_job_though_the_client_is_never_closed(fleet, client):
    watched = client.session(unique())
    script = f"""
import boxfleet, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
boxfleet.Fleet().session("{watched.name}").exec("sleep 1000", timeout_sec=1000)"""
    with subprocess.Popen(
        [sys.executable, "-c", script], env=env_of(fleet), stderr=subprocess.PIPE
    ) as program:
        await_job(watched)
        program.send_signal(signal.SIGINT)
        assert program.communicate(timeout=PATIENCE)[1].endswith(b"KeyboardInterrupt\n")
    assert_is_free(watched)


def test_a_child_of_a_fork_has_its_own_link_and_leaves_its_parents_job_alone(fleet):
    script = """
import boxfleet, os, sys
with boxfleet.Fleet() as fleet:
    chunks = iter(fleet.session(sys.argv[1]).stream("echo begun; sleep 1; echo ended"))
    first = next(chunks)
    if os.fork() == 0:
        del chunks
        print(fleet.session(sys.argv[2]).exec("echo child").stdout, end="")
        sys.exit()
    assert os.wait()[1] == 0
    print("".join(chunk.text for chunk in [first, *chunks]), end="")
"""
    assert python(fleet, script, unique(), unique()) == "child\nbegun\nended\n"


def test_a_client_that_is_dropped_leaves_no_thread(fleet, transport):
    before = set(threading.enumerate())
    session = connect(fleet).session(unique())
    gc.collect()
    assert session.status().state == "new"
    threads = set(threading.enumerate()) - before
    assert len(threads) == {"kafka": 1, "http": 2}[transport]
    del session
    for thread in threads:
        thread.join(PATIENCE)
        assert not thread.is_alive()
