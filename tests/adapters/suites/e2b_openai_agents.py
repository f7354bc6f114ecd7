"""Turns of a scripted model through the OpenAI Agents SDK's E2B sandbox."""

import io
import re
from pathlib import Path

import pytest
from agents import RunConfig, Runner
from agents.extensions.sandbox import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call
from e2b import AsyncSandbox

WAIT = {"yield_time_ms": 30_000}


def manifest():
    return Manifest(entries={"in/numbers.txt": File(content=b"1\n2\n3\n")})


def command(text, **options):
    return [function_call("exec_command", {"cmd": text} | WAIT | options, call_id=text)]


async def turn(steps, **sandbox):
    """Returns what the tools told the model."""
    model = ScriptedModel([*steps, [assistant_message("done")]])
    agent = SandboxAgent(name="a", model=model, default_manifest=manifest(), capabilities=[Shell()])
    config = RunConfig(sandbox=SandboxRunConfig(**sandbox), tracing_disabled=True)
    result = await Runner.run(agent, "Add the numbers.", run_config=config)
    assert result.final_output == "done"
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"]


async def test_a_turn_runs_commands_and_a_terminal_and_ends_its_sandbox(tmp_path):
    def answer(call):
        [number] = re.findall(r"session ID (\d+)", call.input[-1]["output"])
        arguments = {"session_id": int(number), "chars": "7\n"} | WAIT
        return [function_call("write_stdin", arguments, call_id="answer")]

    steps = [
        command("python3 -c \"print('sum', sum(map(int, open('in/numbers.txt'))))\""),
        command("echo no >&2; exit 3"),
        command("read n; echo got $((n * 6)); exit", tty=True, yield_time_ms=250),
        {"responder": answer},
    ]
    options = E2BSandboxClientOptions("e2b")
    snapshot = LocalSnapshotSpec(base_path=tmp_path)
    added, failed, _, answered = await turn(
        steps, client=E2BSandboxClient(), options=options, snapshot=snapshot
    )
    assert "sum 6" in added and "exited with code 0" in added
    assert "no" in failed and "exited with code 3" in failed
    assert "got 42" in answered
    assert await AsyncSandbox.list().next_items() == []


@pytest.mark.parametrize(
    "options",
    [{}, {"pause_on_exit": True}, {"workspace_persistence": "snapshot"}],
    ids=["tar", "pause", "snapshot"],
)
async def test_a_later_turn_resumes_the_workspace(tmp_path, options):
    client = E2BSandboxClient()
    session = await client.create(
        manifest=manifest(),
        snapshot=LocalSnapshotSpec(base_path=tmp_path),
        options=E2BSandboxClientOptions("e2b", **options),
    )
    async with session:
        await turn([command("echo 4 >> in/numbers.txt")], session=session)
        await session.write(Path("note"), io.BytesIO(b"kept\n"))
    async with await client.resume(session.state) as resumed:
        [output] = await turn([command("cat note in/numbers.txt")], session=resumed)
        assert "kept\n1\n2\n3\n4" in output
        assert (await resumed.read(Path("note"))).read() == b"kept\n"
    await AsyncSandbox.kill(resumed.state.sandbox_id)
