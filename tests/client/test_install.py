"""The package as a user gets it, outside the checkout."""

import re
import shutil
import sys
import sysconfig
import venv

import boxfleet
import pytest

from client.support import PACKAGE, env_of, run
from harness.util import ROOT, unique

# The tests' environment has the dependencies and the build backend, so nothing is downloaded.
OFFLINE = ["-q", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def wheel(repository, folder):
    run(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        *OFFLINE,
        "--no-deps",
        "-w",
        folder,
        repository / "clients/python",
    )
    [built] = folder.glob("boxfleet-*-py3-none-any.whl")
    return f"{built}[mcp,s3]"


def git_url(repository, _):
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add the client"]):
        run(*git, *step)
    url = repository.as_uri().replace("file://", "git+file://localhost")
    return f"boxfleet[mcp,s3] @ {url}#subdirectory=clients/python"


@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_it_installs_with_pip(fleet, tmp_path, requirement):
    repository, home = tmp_path / "repository", tmp_path / "venv"
    shutil.copytree(
        PACKAGE, repository / "clients/python", ignore=shutil.ignore_patterns("__pycache__")
    )
    venv.create(home, symlinks=True)
    [packages] = home.glob("lib/*/site-packages")
    (packages / "tests.pth").write_text(sysconfig.get_path("purelib"))
    python = home / "bin/python"
    options = {"cwd": home, "env": env_of(fleet) | {"PYTHONPATH": ""}}
    run(python, "-m", "pip", "install", *OFFLINE, requirement(repository, tmp_path), **options)
    shutil.rmtree(repository)

    script = f"""
import boxfleet
print(boxfleet.Fleet().session("{unique()}").tools().call("exec", {{"command": "echo hi"}}).text)"""
    assert run(python, "-c", script, **options) == "hi\n"
    assert (packages / "boxfleet/py.typed").exists()
    assert boxfleet.__version__ in run(home / "bin/boxfleet-mcp", "--version", **options)


def test_its_version_is_the_projects():
    project = re.search(r"project\(boxfleet VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())
    assert boxfleet.__version__ == project[1]
