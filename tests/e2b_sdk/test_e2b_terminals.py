"""`sandbox.pty` and `sandbox.git` of the Python SDK."""

import asyncio

import pytest
from e2b import AsyncSandbox, CommandExitException, PtySize, SandboxException


def read_until(terminal, text):
    seen = b""
    for _, _, data in terminal:
        seen += data
        if text in seen:
            return seen
    raise AssertionError(seen)


def test_a_terminal_takes_input_and_can_be_resized_and_reattached(sandbox):
    pty = sandbox.pty
    terminal = pty.create(PtySize(rows=30, cols=90), cwd="/tmp", envs={"A": "b"}, user="root")
    pty.send_stdin(terminal.pid, b"echo $(stty size; whoami) $A $PWD $TERM\n")
    read_until(terminal, b"30 90 root b /tmp xterm-256color\r\n")
    terminal.disconnect()

    again = pty.connect(terminal.pid)
    pty.resize(terminal.pid, PtySize(rows=40, cols=120))
    pty.stream_input(terminal.pid, [b"stty si", b"ze; printf '\\377'; exit 4\n"])
    seen = []
    with pytest.raises(CommandExitException) as raised:
        again.wait(on_pty=seen.append)
    assert raised.value.exit_code == 4
    assert b"40 120\r\n\xff" in b"".join(seen)
    assert b"30 90" not in b"".join(seen)
    assert not pty.kill(terminal.pid)


def test_a_terminal_can_be_interrupted_and_killed(sandbox):
    terminal = sandbox.pty.create(PtySize(rows=24, cols=80))
    sandbox.pty.send_stdin(terminal.pid, b"sh -c 'echo $((6 * 7)); exec sleep 600'\n")
    read_until(terminal, b"42\r\n")
    sandbox.pty.send_stdin(terminal.pid, b"\x03")
    read_until(terminal, b"$ ")
    assert [each.args for each in sandbox.commands.list()] == [["-i", "-l"]]
    assert sandbox.pty.kill(terminal.pid)
    with pytest.raises(CommandExitException, match="-1"):
        terminal.wait()

    command = sandbox.commands.run("sleep 600", background=True)
    with pytest.raises(SandboxException, match="no terminal"):
        sandbox.pty.resize(command.pid, PtySize(rows=1, cols=1))


def test_the_async_sdk_has_terminals(e2b):
    async def main():
        async with await AsyncSandbox.create() as sandbox:
            first, second = [], []
            terminal = await sandbox.pty.create(PtySize(rows=24, cols=80), on_data=first.append)
            other = await sandbox.pty.connect(terminal.pid, on_data=second.append)
            await sandbox.pty.resize(terminal.pid, PtySize(rows=25, cols=81))
            await sandbox.pty.send_stdin(terminal.pid, b"stty size; ")
            stream = sandbox.pty.stream_input(terminal.pid)
            await stream.send(b"exit\n")
            await stream.close()
            assert (await terminal.wait()).exit_code == (await other.wait()).exit_code == 0
            assert all(b"25 81" in b"".join(seen) for seen in (first, second))

    asyncio.run(main())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_git_helpers_work(sandbox):
    git, run = sandbox.git, sandbox.commands.run
    origin, repo, clone = (f"/home/user/{name}" for name in ("origin.git", "repo", "clone"))
    git.configure_user("A Name", "a@example.com")
    git.set_config("pull.rebase", "false")
    assert git.get_config("user.name") == "A Name"
    git.init(origin, bare=True, initial_branch="main")
    git.init(repo, initial_branch="main")
    run("echo one >a", cwd=repo)
    assert git.status(repo).untracked_count == 1
    git.add(repo)
    git.commit(repo, "First")
    git.remote_add(repo, "origin", origin)
    assert git.remote_get(repo, "origin") == origin
    git.push(repo, remote="origin", branch="main")
    git.clone(origin, path=clone)

    git.create_branch(repo, "topic")
    assert git.branches(repo).current_branch == "topic"
    git.checkout_branch(repo, "main")
    git.delete_branch(repo, "topic")
    assert git.branches(repo).branches == ["main"]
    run("echo wrong >a", cwd=repo)
    git.restore(repo, ["a"])
    run("echo wrong >b; git add b", cwd=repo)
    git.reset(repo, mode="hard")
    assert git.status(repo).is_clean

    run("echo two >>a; git commit -qam Second; git push -q", cwd=repo)
    git.pull(clone)
    assert run("cat a", cwd=clone).stdout == "one\ntwo\n"
    git.dangerously_authenticate("name", "not-a-secret", host="git.invalid")
    assert "name:not-a-secret@git.invalid" in run("cat ~/.git-credentials").stdout
