"""boxfleet-mcp, through the client of the official SDK."""

import asyncio
import json
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from client.support import env_of, is_sleeping, png, rendezvous, show_png, wait_script
from harness.skills import skill_md
from harness.util import PATIENCE, b64, unique, wait_for

COMMAND = [sys.executable, "-m", "boxfleet._mcp_command"]
PNG = png(700, 700)  # large enough for the blob store


def served(fleet, *args, env=None, **options):
    tenant = args[args.index("--tenant") + 1] if "--tenant" in args else None
    env = env_of(fleet, tenant) | (env or {})
    server = StdioServerParameters(
        command=COMMAND[0], args=[*COMMAND[1:], *map(str, args)], env=env
    )
    return Client(server, **options)


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
def test_tools_images_and_cancelling(fleet, tenant_named, tmp_path, protocol):
    name = unique()
    session = tenant_named(name).session("s")
    tenant_named(name).register({"SKILL.md": skill_md()})
    session.files.write("plot.png", PNG)

    async def main():
        async with served(
            fleet, "-s", "s", "--tenant", name, "--output", tmp_path, mode=protocol
        ) as mcp:
            tools = (await mcp.list_tools()).tools
            assert [tool.name for tool in tools] == [*session.tools().names, "deliver"]
            assert "<name>pdf</name>" in mcp.instructions and "outbox/mcp/" in mcp.instructions

            note = {"path": "outbox/mcp/note.txt", "content": "hello"}
            await mcp.call_tool("write", note)
            fill = "cp plot.png outbox/mcp; cd outbox/mcp; : > empty.png; echo no > fake.png"
            await mcp.call_tool("exec", {"command": fill})
            delivered = await mcp.call_tool("deliver")
            text, image = delivered.content
            assert str(tmp_path / "note.txt") in text.text and "fake.png is not shown" in text.text
            assert (image.mime_type, image.data) == ("image/png", b64(PNG))
            assert not delivered.is_error

            text, image = (await mcp.call_tool("read", {"path": "plot.png"})).content
            assert (text.text, image.data) == ("[image/png, 700 x 700 pixels]", b64(PNG))
            figure = png(3, 2)
            _, image = (await mcp.call_tool("code", {"code": show_png(figure)})).content
            assert image.data == b64(figure)

            wrong = await mcp.call_tool("activate", {"skill": "nothing"})
            assert wrong.is_error and "Visible are: pdf" in wrong.content[0].text

            forever = {"command": "sleep 1000", "timeout_sec": 1000}
            call = asyncio.create_task(mcp.call_tool("exec", forever))
            gated = {"command": f"{wait_script('gate')}; echo alive", "timeout_sec": PATIENCE}
            other = asyncio.create_task(mcp.call_tool("exec", gated))
            await asyncio.to_thread(wait_for, lambda: is_sleeping(session), "the command to start")
            call.cancel()
            await asyncio.to_thread(wait_for, lambda: not is_sleeping(session), "its end")
            await mcp.call_tool("write", {"path": "gate", "content": ""})
            assert (await other).content[0].text == "alive"

    asyncio.run(main())
    assert (tmp_path / "note.txt").read_text() == "hello"
    assert session.exec("test -e plot.png").ok


def test_requests_overlap_and_a_delivery_waits_for_earlier_commands(fleet, tmp_path):
    async def main():
        async with served(fleet, "--output", tmp_path) as mcp:
            calls = [
                mcp.call_tool(
                    "exec", {"command": f"{script} > outbox/mcp/{n}", "timeout_sec": PATIENCE}
                )
                for n, script in enumerate(rendezvous(3))
            ]
            *_, delivered = await asyncio.gather(*calls, mcp.call_tool("deliver"))
            return delivered.content[0].text.splitlines()

    assert sorted(asyncio.run(main())) == [f"The user has {tmp_path}/{n}" for n in range(3)]


def test_calls_beyond_the_limit_are_refused(fleet, client):
    session = client.session(unique())
    process = session.start("p", "read line")

    async def main():
        async with served(fleet, "-s", session.name) as mcp:
            wait = {"name": "p", "wait_sec": 300}
            calls = [asyncio.create_task(mcp.call_tool("output", wait)) for _ in range(129)]
            [refused], waiting = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
            assert refused.result().is_error and "128 calls" in refused.result().content[0].text
            await asyncio.to_thread(process.write, "\n")
            assert not any(result.is_error for result in await asyncio.gather(*waiting))
            assert not (await mcp.call_tool("output", wait)).is_error

    asyncio.run(main())


def test_the_outbox_is_left_alone_until_it_is_delivered(fleet, client, tmp_path, transport):
    name, output, spare = unique(), tmp_path / "out", tmp_path / "spare"
    session = client.session(name)
    spare.mkdir()

    async def main():
        env = {"TMPDIR": str(spare), "BOXFLEET_BLOBS": str(spare)}  # which has no blobs
        async with served(fleet, "-s", name, "--output", output, env=env) as mcp:

            async def deliver_after(*commands):
                for command in commands:
                    assert not (await mcp.call_tool("exec", {"command": command})).is_error
                result = await mcp.call_tool("deliver")
                return result.is_error, result.content[0].text

            steps = "mkdir -p outbox/mcp/sub", "echo x > outbox/mcp/sub/a"
            assert await deliver_after(*steps) == (False, f"The user has {output}/sub/a")
            assert await deliver_after() == (False, "There are no files in /workspace/outbox/mcp/.")

            writer = session.start("writer", "exec 3> outbox/mcp/log; echo open; cat >&3")
            writer.read(wait_sec=PATIENCE)
            is_error, text = await deliver_after()
            assert is_error and "now in /workspace/.boxfleet/skipped/mcp/" in text
            writer.write("late", eof=True)
            wait_for(lambda: not writer.read().running, "the writer to end")
            await deliver_after("cp .boxfleet/skipped/mcp/log outbox/mcp")
            assert (output / "log").read_text() == "late"

            (output / "taken").mkdir()
            _, text = await deliver_after("echo kept > outbox/mcp/taken")
            [rescued] = spare.glob("*/taken")
            assert str(rescued) in text and rescued.read_text() == "kept\n"

            is_error, text = await deliver_after("seq 100000 > outbox/mcp/big")
            if transport == "kafka":
                assert is_error and "still in the blob store, as sha256:" in text
            else:  # a gateway's client ignores BOXFLEET_BLOBS
                assert (output / "big").read_text().endswith("\n100000\n")

    asyncio.run(main())


def test_a_session_that_was_made_up_is_emptied_and_deleted_at_the_end(
    fleet, tenant_named, tmp_path
):
    name = unique()

    async def main():
        flags = "--tenant", name, "--tools", "exec,deliver", "--output", tmp_path
        async with served(fleet, *flags) as mcp:
            assert [tool.name for tool in (await mcp.list_tools()).tools] == ["exec", "deliver"]
            greet = {"command": "echo hi | tee outbox/mcp/left"}
            assert (await mcp.call_tool("exec", greet)).content[0].text == "hi"
            assert (await mcp.call_tool("glob", {"pattern": "*"})).is_error
            return [
                key for key in fleet.redis.zrange("bf:sessions", 0, -1) if f"{name}:mcp-" in key
            ]

    [key] = asyncio.run(main())
    session = tenant_named(name).session(key.partition(":")[2])
    wait_for(lambda: session.status().state == "new", "the session to go")
    assert (tmp_path / "left").read_text() == "hi\n"


@pytest.mark.parametrize(
    ("end", "code"), [(lambda server: server.stdin.close(), 0), (subprocess.Popen.terminate, -15)]
)
def test_its_end_cancels_a_running_command(fleet, client, end, code):
    session = client.session(unique())
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    forever = {"command": "sleep 1000", "timeout_sec": 1000}
    messages = [
        {
            "id": 1,
            "method": "initialize",
            "params": hello | {"clientInfo": {"name": "", "version": ""}},
        },
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "exec", "arguments": forever}},
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "-s", session.name], env=env_of(fleet), **pipes) as server:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0"} | message), file=server.stdin, flush=True)
            if message["method"] == "initialize":
                assert "result" in json.loads(server.stdout.readline())
        wait_for(lambda: is_sleeping(session), "the command to start")
        end(server)
        assert server.wait(PATIENCE) == code
    wait_for(lambda: not is_sleeping(session), "the command to end")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "set BOXFLEET_BROKERS"),
        (["--tools", "bash"], "choose from exec,"),
        (["--output", __file__], "it is not a directory"),
        (["--output", f"{__file__}/below"], "files cannot be saved in"),
    ],
)
def test_wrong_use_names_the_cause(args, cause, tmp_path):
    options = {
        "stdin": subprocess.DEVNULL,
        "capture_output": True,
        "text": True,
        "timeout": PATIENCE,
    }
    done = subprocess.run([*COMMAND, *args], env=env_of(), cwd=tmp_path, **options)
    assert done.returncode and cause in done.stderr and "Traceback" not in done.stderr


def test_warnings_reach_the_model_and_the_operators_skills_are_safe(fleet, tenant_named):
    name = unique()
    tenant_named(name).register({"SKILL.md": skill_md()})
    files = tenant_named(name).session("s").files
    files.write("a.csv", "名称\n".encode("gbk"))
    files.write("pdf/SKILL.md", skill_md(body="Mine."))
    replace = {"path": "pdf", "replace": True}

    async def main():
        async with served(fleet, "-s", "s", "--tenant", name) as mcp:
            assert "not UTF-8" in (await mcp.call_tool("read", {"path": "a.csv"})).content[0].text
            assert (await mcp.call_tool("register", replace)).is_error
        async with served(fleet, "-s", "s", "--tenant", name, "--replace-any-skill") as mcp:
            assert not (await mcp.call_tool("register", replace)).is_error

    asyncio.run(main())
