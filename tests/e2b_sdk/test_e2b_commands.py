"""`sandbox.commands` of the Python SDK."""

import asyncio
import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import (
    AsyncSandbox,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    SandboxException,
    TimeoutException,
)

from harness.util import wait_for


def failure_of(action):
    with pytest.raises(CommandExitException) as raised:
        action()
    return raised.value


def is_alive(sandbox, pid):
    return sandbox.commands.run(f"kill -0 {pid} 2>/dev/null; echo $?").stdout == "0\n"


def test_a_command_gives_its_output_and_exit_status(sandbox):
    run = sandbox.commands.run
    done = run("echo out; echo err >&2")
    assert (done.stdout, done.stderr, done.exit_code, done.error) == ("out\n", "err\n", 0, None)

    failed = failure_of(lambda: run("echo before; sleep 0.1; echo after >&2; exit 3"))
    assert (failed.stdout, failed.stderr) == ("before\n", "after\n")
    assert (failed.exit_code, failed.error) == (3, "exit status 3")
    killed = failure_of(lambda: run("kill -SEGV $$"))
    assert (killed.exit_code, killed.error) == (-1, "signal: segmentation fault")
    missing = failure_of(lambda: run("true", shell=["/no/such/shell", "-c"]))
    assert missing.exit_code == 127
    assert "/no/such/shell" in missing.stderr

    assert run(r"printf 'a\xe2\x82'; sleep 0.2; printf '\xac\xe2'").stdout == "a€\ufffd"
    assert run("readlink /proc/self/fd/0; cat").stdout == "/dev/null\n"
    chunks = []
    assert run("echo a; echo b >&2", on_stdout=chunks.append, on_stderr=chunks.append)
    assert sorted(chunks) == ["a\n", "b\n"]


def test_a_command_has_a_user_variables_and_a_directory(sandbox):
    run = sandbox.commands.run
    assert run("whoami; pwd; mkdir sub").stdout == "user\n/home/user\n"
    assert run("whoami; pwd", user="root").stdout == "root\n/root\n"
    for cwd in ("sub", "~/sub", "/home/user/sub", "../user/sub/"):
        assert run("pwd", cwd=cwd).stdout == "/home/user/sub\n"
    assert run('echo "$A"', envs={"A": "one 'two'"}).stdout == "one 'two'\n"
    assert run('echo "$A"').stdout == "\n"

    with pytest.raises(InvalidArgumentException, match="/home/user/missing"):
        run("true", cwd="missing")
    with pytest.raises(InvalidArgumentException, match="nobody-here"):
        run("true", user="nobody-here")
    assert run("ls").stdout == "sub\n"


def test_background_commands_are_listed_and_killed(sandbox):
    commands = sandbox.commands
    assert commands.list() == []
    first = commands.run("sleep 600", background=True, envs={"A": "b"}, cwd="/tmp")
    long = commands.run(f"sleep 600 # {'é' * 20_000}", background=True)
    listed = {each.pid: each for each in commands.list()}
    assert set(listed) == {first.pid, long.pid}
    info = listed[first.pid]
    assert (info.cmd, info.args) == ("/bin/bash", ["-l", "-c", "sleep 600"])
    assert (info.envs, info.cwd, info.tag) == ({"A": "b"}, "/tmp", None)
    assert listed[long.pid].args[2].startswith("sleep 600 # éé")

    assert is_alive(sandbox, first.pid)
    assert first.kill()
    killed = failure_of(first.wait)
    assert (killed.exit_code, killed.error) == (-1, "signal: killed")
    assert not is_alive(sandbox, first.pid)
    assert [each.pid for each in commands.list()] == [long.pid]
    for pid in (first.pid, 999_999, 0):
        assert not commands.kill(pid)
        with pytest.raises(NotFoundException):
            commands.connect(pid)
        with pytest.raises(NotFoundException):
            commands.send_stdin(pid, "a")


def test_a_timeout_ends_a_command_but_its_end_spares_its_children(sandbox):
    child = int(sandbox.commands.run("nohup sleep 600 & echo $!").stdout)
    with pytest.raises(TimeoutException):
        sandbox.commands.run("sleep 600", timeout=1)
    wait_for(lambda: not sandbox.commands.list(), "the command to be killed")
    assert is_alive(sandbox, child)


def test_input_reaches_a_command_whole_and_in_order(sandbox):
    commands = sandbox.commands
    data = hashlib.shake_128(b"input").digest(5_500_000)  # more than the sandbox buffers
    command = commands.run("sleep 1; sha256sum", background=True, stdin=True, timeout=0)
    command.send_stdin("text ")
    commands.send_stdin(command.pid, data)
    commands.stream_input(command.pid, [b"", "é", data[:700_000], *(b"%d" % n for n in range(500))])
    command.close_stdin()
    sent = b"text " + data + "é".encode() + data[:700_000] + b"".join(b"%d" % n for n in range(500))
    assert command.wait().stdout.split()[0] == hashlib.sha256(sent).hexdigest()

    closed = commands.run("sleep 600", background=True)
    commands.close_stdin(closed.pid)
    with pytest.raises(SandboxException, match="end of its input"):
        closed.send_stdin("a")
    with pytest.raises(NotFoundException):
        commands.stream_input(999_999, [])


def test_connect_gets_what_comes_from_then_on(sandbox):
    first = sandbox.commands.run("echo early; cat", background=True, stdin=True)
    assert next(iter(first))[0] == "early\n"
    second = sandbox.commands.connect(first.pid)
    assert second.pid == first.pid
    second.send_stdin("late\n")
    second.close_stdin()
    assert (first.wait().stdout, second.wait().stdout) == ("early\nlate\n", "late\n")


def test_a_command_goes_on_after_its_client_has_disconnected(sandbox):
    script = "read; head -c 20000000 /dev/zero; touch done"
    command = sandbox.commands.run(script, background=True, stdin=True)
    command.disconnect()
    sandbox.commands.send_stdin(command.pid, "\n")
    # A reader that is not released holds it for 45 s.
    assert sandbox.commands.run("until [ -e done ]; do sleep 0.1; done", timeout=40)


def test_many_commands_run_at_once_and_can_still_be_controlled(sandbox):
    def start(number):
        return sandbox.commands.run(f"read; echo {number}", background=True, stdin=True, timeout=0)

    with ThreadPoolExecutor(8) as pool:
        commands = list(pool.map(start, range(70)))
        assert len(sandbox.commands.list()) == 70
        list(pool.map(lambda command: command.send_stdin("\n"), commands))
    assert [command.wait().stdout for command in commands] == [f"{n}\n" for n in range(70)]


def test_a_command_ends_with_its_sandbox(sandbox):
    command = sandbox.commands.run("sleep 600", background=True, timeout=0)
    sandbox.kill()
    with pytest.raises(TimeoutException, match="sandbox was killed or reached its end of life"):
        command.wait()
    with pytest.raises(TimeoutException, match="was not found"):
        sandbox.commands.run("true")


def test_the_async_sdk_runs_commands(e2b):
    async def main():
        async with await AsyncSandbox.create() as sandbox:
            commands = sandbox.commands
            assert (await commands.run("echo hi")).stdout == "hi\n"
            seen = []
            cat = await commands.run("cat", background=True, stdin=True, on_stdout=seen.append)
            other = await commands.connect(cat.pid)
            assert [each.pid for each in await commands.list()] == [cat.pid]
            await commands.send_stdin(cat.pid, "one ")
            stream = commands.stream_input(cat.pid)
            await stream.send("two ")
            await stream.send(b"three")
            await stream.close()
            await commands.close_stdin(cat.pid)
            assert (await cat.wait()).stdout == (await other.wait()).stdout == "one two three"
            assert "".join(seen) == "one two three"
            sleeper = await commands.run("sleep 600", background=True)
            await sleeper.disconnect()
            assert await commands.kill(sleeper.pid)

    asyncio.run(main())
