"""E2B's Python SDK against `boxfleet dev`, with only the variables of its env file."""

import os
import shutil
import subprocess
import sys
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest
from e2b import Sandbox

from harness import images
from harness.dev import dev, dev_variables
from harness.util import BOXFLEET, PATIENCE, public_folder

ORDINARY_USER = 65521
PROGRAM = """
from e2b import Sandbox

with Sandbox.create() as sandbox:
    print(sandbox.files.write("notes/a.txt", "hello\\n").path)
    done = sandbox.commands.run("pwd; whoami; cat notes/a.txt; stat -c '%U %a' notes/a.txt")
    print(done.stdout + done.stderr, end="")
    print(sandbox.files.get_info("~/notes").owner)
    print(sandbox.commands.run("sudo -n whoami || echo refused").stdout, end="")
"""


@pytest.mark.parametrize("as_root", [True, False], ids=["root", "ordinary_user"])
def test_the_sdk_runs_a_command_and_writes_a_file(as_root):
    if as_root and os.geteuid() != 0:
        pytest.skip("sandboxes with root need root")
    with public_folder() as folder:
        program, wrapper = shutil.copy(BOXFLEET, folder), []
        shutil.copy(images.STATIC_GUEST, folder / "boxfleet-guest")
        if not as_root and os.geteuid() == 0:
            os.chown(folder, ORDINARY_USER, ORDINARY_USER)
            ids = [f"--reuid={ORDINARY_USER}", f"--regid={ORDINARY_USER}", "--clear-groups"]
            wrapper = ["setpriv", *ids]
        with dev(folder, "--workers", "1", program=program, wrapper=wrapper):
            form = "with root and sudo" if as_root else "without root or sudo"
            assert form in (folder / "dev.log").read_text()
            options = {"capture_output": True, "text": True, "timeout": PATIENCE}
            done = subprocess.run(
                [sys.executable, "-c", PROGRAM], env=dev_variables(folder), **options
            )
    assert done.stdout.splitlines() == [
        *("/home/user/notes/a.txt", "/home/user", "user", "hello", "user 644", "user"),
        "root" if as_root else "refused",
    ], done.stderr


def test_sandboxes_are_listed_after_a_restart(monkeypatch):
    with public_folder() as folder:
        for run in range(2):
            with dev(folder, "--workers", "1"):
                for name, value in dev_variables(folder).items():
                    if name.startswith("E2B_"):
                        monkeypatch.setenv(name, value)
                if run == 0:
                    kept, paused, killed = (Sandbox.create(timeout=3600) for _ in range(3))
                    kept.files.write("a", "kept")
                    signed = urlsplit(kept.download_url("a"))
                    assert paused.pause() and killed.kill()
                    continue
                listed = {each.sandbox_id: each.state for each in Sandbox.list().next_items()}
                assert listed == {kept.sandbox_id: "running", paused.sandbox_id: "paused"}
                with urlopen(f"{os.environ['E2B_API_URL']}/files?{signed.query}") as file:
                    assert file.read() == b"kept"
