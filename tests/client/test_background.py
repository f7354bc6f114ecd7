"""The tools with which a model starts, reads and stops a background command."""

import pytest

from client.support import is_sleeping, wait_script
from harness.util import PATIENCE, wait_for


def output(tools, name="p", **arguments):
    answer = tools.call("output", {"name": name, **arguments})
    assert not answer.is_error, answer.text
    return answer.text


def test_a_model_starts_a_server_uses_it_and_stops_it(session):
    tools = session.tools()
    server = {"name": "p", "command": "mkfifo pipe; echo ready; echo hello > pipe; sleep 1000"}
    started, ready = tools.call_all(
        [("start", server), ("output", {"name": "p", "wait_sec": PATIENCE, "until": "ready"})]
    )
    assert (started.text, ready.text) == ("Started p in the background.", "ready\n[still running]")
    assert tools.call("exec", {"command": "cat pipe"}).text == "hello"
    assert tools.call("start", server).result.raw["error"]["code"] == "process_exists"
    wait_for(lambda: is_sleeping(session), "the server to go on")
    assert tools.call("stop", {"name": "p"}).text == "p is stopped.\n[killed by signal 15]"
    assert not is_sleeping(session)


def test_a_start_does_not_wait_for_the_queue(session):
    chunks = iter(session.stream(f"echo begun; {wait_script('gate')}", timeout_sec=PATIENCE))
    next(chunks)
    assert not session.tools().call("start", {"name": "p", "command": "touch gate"}).is_error
    assert list(chunks) == []


def test_each_read_has_only_the_new_output(session):
    tools = session.tools()
    process = session.start("p", "echo one; read line; echo two; echo bad >&2; exit 3")
    assert output(tools, wait_sec=PATIENCE, until="one") == "one\n[still running]"
    assert output(tools) == output(tools, wait_sec="0.1") == "[no new output]\n[still running]"
    process.write("\n")
    assert output(tools, wait_sec=PATIENCE) == "two\n[stderr]\nbad\n[exit code 3]"
    assert output(tools) == "[no new output]\n[exit code 3]"
    assert output(session.tools()).startswith("one\ntwo\n")


def test_output_keeps_its_order(session):
    tools = session.tools()
    tools.call("start", {"name": "p", "command": "echo 1; echo 2 >&2; echo 3"})
    assert output(tools, wait_sec=PATIENCE) == "1\n2\n3\n[exit code 0]"


def test_a_name_that_is_used_again_is_read_from_its_start(session):
    tools = session.tools()
    for text in ("first", "second"):
        session.start("p", ["echo", text])
        assert output(tools, wait_sec=PATIENCE) == f"{text}\n[exit code 0]"


def test_reads_at_the_same_time_do_not_repeat_output(session):
    session.start("p", "echo once")
    reads = session.tools().call_all([("output", {"name": "p", "wait_sec": PATIENCE})] * 2)
    assert [read.text for read in reads] == [
        "once\n[exit code 0]",
        "[no new output]\n[exit code 0]",
    ]


def test_a_stop_waits_for_an_earlier_read(session):
    _, read, stopped = session.tools().call_all(
        [
            ("start", {"name": "p", "command": "sleep 0.5; echo built"}),
            ("output", {"name": "p", "wait_sec": PATIENCE}),
            ("stop", {"name": "p"}),
        ]
    )
    assert (read.text, stopped.text) == ("built\n[exit code 0]", "p is stopped.\n[exit code 0]")


def test_one_batch_starts_a_server_waits_for_it_uses_it_and_stops_it(session):
    server = "sleep 0.5; echo $$ > pid; echo ready; exec sleep 1000"
    _, ready, used, stopped = session.tools().call_all(
        [
            ("start", {"name": "p", "command": server}),
            ("output", {"name": "p", "until": "ready"}),
            ("exec", {"command": "pid=$(cat pid) && sleep 0.5 && kill -0 $pid && echo up"}),
            ("stop", {"name": "p"}),
        ]
    )
    assert (ready.text, used.text) == ("ready\n[still running]", "up")
    assert stopped.text == "p is stopped.\n[killed by signal 15]"


def test_a_command_passes_a_read_without_until(session):
    session.start("p", wait_script("gate"))
    read, _ = session.tools().call_all(
        [("output", {"name": "p", "wait_sec": PATIENCE}), ("exec", {"command": "touch gate"})]
    )
    assert read.text == "[no new output]\n[exit code 0]"


def test_until_is_found_across_two_pages(session):
    session.start(
        "p", "head -c 65534 /dev/zero | tr '\\0' x; echo ready; touch printed; sleep 1000"
    )
    session.exec(wait_script("printed"), timeout_sec=PATIENCE, check=True)
    text = output(session.tools(), wait_sec=300, until="ready")
    assert text.endswith("xready\n[still running]")


def test_of_long_output_the_start_and_the_end_are_shown(session):
    session.start("p", "seq 100000")
    text = output(session.tools(), wait_sec=PATIENCE)
    assert text.startswith("1\n2\n") and text.endswith("\n100000\n[exit code 0]")
    assert "[... cut ...]" in text and len(text) < 30_100


def test_the_model_hears_of_dropped_output(session):
    session.start("p", "seq 400000; touch printed")
    session.exec(wait_script("printed"), timeout_sec=PATIENCE, check=True)
    text = output(session.tools(), wait_sec=PATIENCE)
    assert "bytes of output were dropped" in text and text.endswith("400000\n[exit code 0]")


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("output", {"name": "absent"}, "no process"),
        ("stop", {"name": "absent"}, "no process"),
        ("output", {"name": "no spaces"}, '"name"'),
        ("output", {"name": ["p"]}, "'name' must be a string"),
        ("output", {"name": "p", "until": 1}, "'until' must be a string"),
        ("output", {"name": "p", "wait_sec": -1}, "'wait_sec' must be a number"),
        ("output", {"name": "p", "wait_sec": "soon"}, "'wait_sec' must be a number"),
        ("output", '{"name": "p", "wait_sec": NaN}', "'wait_sec' must be a number"),
        ("start", {"name": "p"}, "needs the argument 'command'"),
    ],
)
def test_a_models_mistake_is_explained_to_it(session, name, arguments, cause):
    answer = session.tools().call(name, arguments)
    assert answer.is_error and cause in answer.text
