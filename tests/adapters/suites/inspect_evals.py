"""Whole evaluations on the provider. Their solvers call no model."""

import os
import subprocess
import sys

import anyio
import boxfleet
import pytest
from boxfleet.adapters.inspect_ai import BoxfleetConfig
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.solver import solver
from inspect_ai.tool import bash, text_editor
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentSpec,
    SandboxTimeoutError,
    sandbox,
)

OTHER_IMAGE = os.environ["OTHER_IMAGE"]


@pytest.fixture(scope="module")
def client():
    with boxfleet.Fleet() as connected:
        yield connected


def leftovers(client):
    return [found.session for found in client.sessions(labels={"created_by": "inspect"})]


def spec(**fields):
    return SandboxEnvironmentSpec("boxfleet", BoxfleetConfig(**fields))


def evaluate(step, *samples, sandbox="boxfleet", time_limit=None, **options):
    """Returns the log, in which each sample's store has what `step` returned as `seen`."""

    @solver
    def scripted():
        async def solve(state, generate):
            state.store.set("seen", await step())
            return state

        return solve

    dataset = list(samples) or [Sample("go")]
    task = Task(dataset, solver=scripted(), sandbox=sandbox, time_limit=time_limit)
    [log] = eval(task, model="mockllm/model", display="none", **options)
    return read_eval_log(log.location)


def seen(log):
    assert log.status == "success", log.error
    return [sample.store["seen"] for sample in log.samples]


def test_samples_get_their_files_setup_and_image_and_leave_nothing(client):
    async def step():
        return await bash()("cat data/in.txt made; test -e /etc/debian_version && echo Debian")

    async def step_without_bash():
        script = "cat data/in.txt made; test -e /etc/debian_version || echo other"
        return (await sandbox().exec(["sh", "-c", script])).stdout

    given = {"files": {"data/in.txt": "attached\n"}, "setup": "#!/bin/sh\necho set up > made"}
    assert seen(evaluate(step, Sample("go", **given))) == ["attached\nset up\nDebian\n"]
    other = Sample("go", **given, sandbox=spec(image=OTHER_IMAGE))
    log = evaluate(step_without_bash, Sample("go", **given), other)
    assert seen(log) == ["attached\nset up\n", "attached\nset up\nother\n"]
    assert log.samples[1].sandbox.config == BoxfleetConfig(image=OTHER_IMAGE)
    assert leftovers(client) == []


def test_a_file_gives_the_user_the_directory_and_the_variables(tmp_path):
    async def step():
        await sandbox().write_file("note", "")
        return (await sandbox().exec(["sh", "-c", "stat -c %U /srv/app/note; pwd; echo $A"])).stdout

    (tmp_path / "box.yaml").write_text("user: root\nworkdir: /srv/app\nenv: {A: b}")
    log = evaluate(step, sandbox=("boxfleet", str(tmp_path / "box.yaml")))
    assert seen(log) == ["root\n/srv/app\nb\n"]


def test_the_tools_that_inspect_injects_work():
    async def step():
        await text_editor()(command="create", path="/workspace/a.txt", file_text="edited")
        return await sandbox().read_file("a.txt")

    assert seen(evaluate(step)) == ["edited"]


def test_output_is_whole_up_to_the_limit_and_a_timeout_has_what_came():
    async def step():
        both = await sandbox().exec(["sh", "-c", "seq 400000; seq 300000 >&2"], user="root")
        with pytest.raises(OutputLimitExceededError, match="10 MiB"):
            await sandbox().exec(["head", "-c", "11M", "/dev/zero"])
        with pytest.raises(SandboxTimeoutError) as late:
            await sandbox().exec(["sh", "-c", "echo begun; sleep 1000"], timeout=5)
        is_whole = both.stdout.split() == [str(n) for n in range(1, 400001)]
        return [is_whole, len(both.stderr.split()), late.value.truncated_output]

    assert seen(evaluate(step)) == [[True, 300000, "begun\n"]]


def test_a_sample_that_is_cut_short_leaves_nothing(client):
    async def step():
        async with anyio.create_task_group() as group:
            group.start_soon(sandbox().exec, ["sleep", "1000"])

    assert evaluate(step, time_limit=2).samples[0].limit.type == "time"
    assert leftovers(client) == []


def test_a_choice_beyond_the_profile_fails_the_sample_and_names_the_bound(client):
    log = evaluate(None, sandbox=spec(memory_mb=1 << 20))
    assert log.status == "error" and "memory_mb" in log.error.message
    assert leftovers(client) == []


def test_a_kept_sandbox_can_be_entered_and_is_cleaned_up_by_the_command(client):
    async def step():
        await sandbox().write_file("kept", "evidence")
        return (await sandbox().connection()).command

    [command] = seen(evaluate(step, sandbox_cleanup=False))
    [name] = leftovers(client)
    assert command.startswith(f"boxfleet shell -s {name}")
    assert client.session(name).files.read("kept").content == "evidence"
    bystander = client.session("not-inspects")
    bystander.files.write("mine", "still")
    inspect = [sys.executable, "-m", "inspect_ai._cli.main"]
    subprocess.run([*inspect, "sandbox", "cleanup", "boxfleet"], check=True)
    assert leftovers(client) == [] and bystander.files.read("mine").content == "still"
