"""The examples and the guide, on real Kafka and on the built-in broker of `boxfleet dev`."""

import contextlib
import re
import shutil
import signal
import sys

import boxfleet
import pytest
from boxfleet import errors

from client.support import connect, env_of, kafka_only, python, run
from harness.dev import dev
from harness.util import ROOT, suspend, wait_for

EXAMPLE = ROOT / "examples/turn"
GUIDE = re.findall(r"```python\n(.*?)```", (ROOT / "docs/platform.md").read_text(), re.S)
REFERENCE = (ROOT / "docs/python.md").read_text()
PROGRAMS = {"python": [sys.executable, EXAMPLE / "turn.py"], "kcat": [EXAMPLE / "turn.sh"]}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A copy of the example, in which `boxfleet dev` runs."""
    folder = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("dev") / "with a space")
    with dev(folder, "--workers", "1") as process:
        yield folder, process


def assert_charted(folder):
    assert (folder / "out/chart.svg").read_text().count("<rect") == 4
    shutil.rmtree(folder / "out")


@pytest.mark.parametrize("name", PROGRAMS)
@kafka_only
def test_the_turn_on_real_kafka(new_fleet, tmp_path, name):
    fleet = new_fleet(workers=1)  # turn.sh reads every earlier result, and slowly
    printed = run(*PROGRAMS[name], cwd=tmp_path, env=env_of(fleet))
    assert printed == "total: 570\nsaved out/chart.svg\n"
    assert_charted(tmp_path)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_turn_finds_boxfleet_dev(home, name):
    assert run(*PROGRAMS[name], cwd=home[0], env=env_of()).startswith("total: 570")
    assert_charted(home[0])


def test_the_first_example_of_the_guide_runs_as_written(home):
    python(None, GUIDE[0], cwd=home[0])
    assert_charted(home[0])


def test_the_guides_agent_loop_runs_as_written(session, tmp_path):
    def ask_model(system, tools, messages):
        if messages:
            return [{"type": "text", "text": "Done."}]
        attached, outbox = re.search(r'"(\S+sales.csv)".* to (\S+)\.$', system, re.S).groups()
        arguments = {"command": f"tail -1 {attached} | tee {outbox}last"}
        return [{"type": "tool_use", "id": "1", "name": tools[0]["name"], "input": arguments}]

    names, messages = {"ask_model": ask_model}, []
    exec(GUIDE[1], names)
    [saved] = names["answer"](session, messages, [EXAMPLE / "sales.csv"], tmp_path)
    assert saved.read_text().strip() == messages[1]["content"][0]["content"] == "Apr,210"


def test_the_references_cells_run_as_written(session, capsys):
    [example] = re.findall(r"```python\n(session\.code.*?)```", REFERENCE, re.S)
    exec(example, {"session": session})
    assert capsys.readouterr().out == "42\nZeroDivisionError\n"


def test_the_readmes_fork_and_undo_run_as_written(session, capsys):
    [example] = re.findall(r"```python\n(s\.exec.*?)```", (ROOT / "README.md").read_text(), re.S)
    exec(example, {"s": session})
    assert capsys.readouterr().out == "good\n\n"


def test_the_references_snapshots_run_as_written(tenant, session, capsys):
    [example] = re.findall(r"```python\n(before = .*?)```", REFERENCE, re.S)
    exec(example, {"fleet": tenant, "session": session})
    assert capsys.readouterr().out == "changed /workspace/n\nTrue\n"


def test_fifty_attempts_keep_the_best_and_leave_nothing(new_fleet, tmp_path):
    fleet = new_fleet(workers=1)
    example = ROOT / "examples/attempts/attempts.py"
    printed = run(sys.executable, example, cwd=tmp_path, env=env_of(fleet)).splitlines()
    assert printed == [
        "the best of 50 attempts is 17, with an error of 0",
        "added /workspace/model.txt",
        "y = 17 * x",
    ]
    wait_for(lambda: not fleet.guests(), "the sandboxes to end")
    with connect(fleet) as client:
        names = [key.removeprefix("default:") for key in fleet.redis.zrange("bf:sessions", 0, -1)]
        names.remove("")  # the queue of the jobs without a session
        assert len(names) == 51
        assert not any(client.session(name).history() for name in names)
        assert client.snapshots.all() == []


def test_the_built_in_broker_needs_no_reply_topic_and_takes_only_small_jobs(home, monkeypatch):
    monkeypatch.chdir(home[0])
    with boxfleet.Fleet(reply_to="boxfleet.results.web") as client:
        assert client.session("s").exec("#" * 900_000).ok
        assert client.session("s").exec("wc -c", stdin="x" * 2_000_000).stdout == "2000000\n"
        with pytest.raises(errors.TooLarge):
            client.session("s").exec("#" * 1_000_000)


def test_while_the_broker_hangs_new_calls_fail_and_older_ones_wait(home, monkeypatch):
    folder, broker = home
    monkeypatch.chdir(folder)

    def is_served():
        with contextlib.suppress(errors.Unavailable):
            return hasty.session("newer").exec("true").ok

    with (
        boxfleet.Fleet() as patient,
        contextlib.closing(boxfleet.Fleet(kafka_timeout_sec=2)) as hasty,
    ):
        wait_for(is_served, "the client to connect")
        chunks = iter(patient.session("older").stream("echo begun; sleep 1; echo ended"))
        first = next(chunks)
        suspend(broker)
        try:
            with pytest.raises(errors.Unavailable, match="did not take the job"):
                hasty.session("newer").exec("true")
        finally:
            broker.send_signal(signal.SIGCONT)
        assert "".join(chunk.text for chunk in [first, *chunks]) == "begun\nended\n"
        wait_for(is_served, "the client to recover")
