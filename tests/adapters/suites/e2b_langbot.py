"""A turn through LangBot Box's runtime, whose only backend is that for E2B."""

import logging

from e2b import AsyncSandbox
from langbot_plugin.box.e2b_backend import E2BSandboxBackend
from langbot_plugin.box.models import BoxExecutionStatus, BoxMountSpec, BoxSpec
from langbot_plugin.box.runtime import BoxRuntime


async def test_a_turn_with_a_workspace_and_a_skill(tmp_path):
    workspace, skill = tmp_path / "workspace", tmp_path / "skill"
    (workspace / "in").mkdir(parents=True)
    (workspace / "in/numbers.txt").write_text("1\n2\n3\n")
    skill.mkdir()
    (skill / "add.py").write_text("import sys\nprint(sum(map(int, sys.stdin)))\n")
    mount = BoxMountSpec(host_path=str(skill), mount_path="/workspace/.skills/add", mode="ro")

    logger = logging.getLogger("box")
    runtime = BoxRuntime(logger, backends=[E2BSandboxBackend(logger)])
    runtime.init({"backend": "e2b", "local": {"allowed_mount_roots": [str(tmp_path)]}})
    await runtime.initialize()

    def run(cmd, **fields):
        common = {"session_id": "s", "host_path": str(workspace), "extra_mounts": [mount]}
        return runtime.execute(BoxSpec(cmd=cmd, **common, **fields))

    added = await run("python3 /workspace/.skills/add/add.py < in/numbers.txt | tee sum.txt")
    assert (added.backend_name, added.exit_code, added.stdout) == ("e2b", 0, "6\n")
    assert (workspace / "sum.txt").read_text() == "6\n"
    guarded = await run("echo $WORD; touch .skills/add/new || echo refused", env={"WORD": "é"})
    assert guarded.stdout == "é\nrefused\n"

    assert len(await AsyncSandbox.list().next_items()) == 1
    await runtime.delete_session("s")
    assert await AsyncSandbox.list().next_items() == []
    assert (await run("sleep 1000", timeout_sec=1)).status == BoxExecutionStatus.TIMED_OUT
    await runtime.shutdown()
