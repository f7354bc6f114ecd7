"""LangChain's standard tests of a sandbox, on boxfleet and on plain local processes."""

import os
import subprocess
import uuid

import boxfleet
import pytest
from boxfleet.adapters.deepagents import BoxfleetSandbox
from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox
from langchain_tests.integration_tests.sandboxes import SandboxIntegrationTests

NOBODY = 65534
ERRORS = {
    b"No such file": "file_not_found",
    b"Permission denied": "permission_denied",
    b"Is a directory": "is_directory",
}


class LocalProcesses(BaseSandbox):
    """The baseline. It never runs as root, which would pass no test of permissions."""

    id = "local"

    def __init__(self, folder):
        self._folder = folder

    def _run(self, *argv, input=b"", stderr=subprocess.PIPE):
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        env = {"PATH": f"{self._folder}:/usr/bin:/bin", "LC_ALL": "C.UTF-8"}
        options = {"stdout": subprocess.PIPE, "stderr": stderr, "cwd": self._folder, "env": env}
        return subprocess.run(argv, input=input, **options, **user)

    def _transfer(self, script, path, input=b""):
        if not path.startswith("/"):
            return None, "invalid_path"
        done = self._run("sh", "-c", script, "sh", path, input=input)
        if done.returncode == 0:
            return done.stdout, None
        return None, next((ERRORS[text] for text in ERRORS if text in done.stderr), "invalid_path")

    def execute(self, command, *, timeout=None):
        done = self._run("bash", "-c", command, stderr=subprocess.STDOUT)
        return ExecuteResponse(done.stdout.decode(errors="replace"), done.returncode)

    def upload_files(self, files):
        script = 'mkdir -p "${1%/*}" && cat > "$1"'
        return [
            FileUploadResponse(path, self._transfer(script, path, data)[1]) for path, data in files
        ]

    def download_files(self, paths):
        return [FileDownloadResponse(path, *self._transfer('cat "$1"', path)) for path in paths]


class TestLocal(SandboxIntegrationTests):
    @property
    def sandbox_root_dir(self):
        return f"{os.environ['LOCAL_FOLDER']}/files"

    @pytest.fixture(scope="class")
    def sandbox(self):
        return LocalProcesses(os.environ["LOCAL_FOLDER"])


class TestBoxfleet(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self):
        with boxfleet.Fleet() as client:
            session = client.session(uuid.uuid4().hex)
            yield BoxfleetSandbox(session)
            session.delete()
