"""What LangChain's standard tests leave out, and a whole agent with a scripted model."""

import asyncio
import uuid

import boxfleet
import pytest
from boxfleet.adapters.deepagents import BoxfleetSandbox
from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


@pytest.fixture
def session():
    with boxfleet.Fleet() as client:
        yield client.session(uuid.uuid4().hex)


def test_an_agent_writes_a_program_and_runs_it(session):
    calls = [
        ("write_file", {"file_path": "/workspace/a.py", "content": "print(6 * 7)"}),
        ("execute", {"command": "python3 a.py"}),
    ]
    replies = [AIMessage("", tool_calls=[{"name": n, "args": a, "id": n}]) for n, a in calls]
    model = ScriptedModel(messages=iter([*replies, AIMessage("Done.")]))
    agent = create_deep_agent(model=model, backend=BoxfleetSandbox(session))
    messages = agent.invoke({"messages": [{"role": "user", "content": "Go."}]})["messages"]
    assert messages[-2].content.startswith("42\n")
    assert session.files.read("a.py").content == "print(6 * 7)"


def test_output_keeps_its_order_and_says_when_it_is_cut(session):
    sandbox = BoxfleetSandbox(session, max_output_bytes=1000)
    done = sandbox.execute("echo 1; echo 2 >&2; echo 3; kill -KILL $$")
    assert (done.output, done.exit_code, done.truncated) == ("1\n2\n3\n", 137, False)
    cut = sandbox.execute("seq 10000")
    assert cut.truncated and len(cut.output) <= 1000 and cut.output.endswith("10000\n")


def test_a_timeout_and_a_wrong_command_are_told_to_the_model(session):
    sandbox = BoxfleetSandbox(session)
    late = sandbox.execute("sleep 1000", timeout=1)
    assert late.exit_code == 124 and late.output.startswith("Error: ")
    assert "command" in sandbox.execute("").output


async def test_cancelling_a_call_ends_its_command():
    async with boxfleet.AsyncFleet() as client:
        sandbox = BoxfleetSandbox(client.session(uuid.uuid4().hex))
        call = asyncio.create_task(sandbox.aexecute("echo $$ > pid; exec sleep 1000", timeout=0))
        begun = await sandbox.aexecute("until test -s pid; do sleep 0.05; done")
        call.cancel()
        ended = await sandbox.aexecute("while kill -0 $(cat pid); do sleep 0.05; done")
        assert (begun.exit_code, ended.exit_code) == (0, 0)
