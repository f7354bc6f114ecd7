"""Builds a skill's Python environment. It runs in the sandbox, in the skill's folder.

The argument is the environment's folder. That is emptied first, and gets its `.built-from` last,
so a build that is interrupted leaves nothing that counts and nothing that blocks the next. No lock
is needed, as a session runs one job at a time.

Only dependencies are installed. Building the skill's own project would litter its folder.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

SCRIPT_REQUIREMENTS = "scripts/requirements.txt"
INCLUDE = re.compile(rb"^[ \t]*(?:-r|-c|--requirement|--constraint)[ \t=]*([^\s\0]+)", re.MULTILINE)
MAX_INCLUDED = 32
PARTLY_BUILT = 3
"""The exit code if the environment is usable, but lacks what SCRIPT_REQUIREMENTS lists."""


def read(name: str) -> bytes:
    path = Path(name)
    return path.read_bytes() if path.is_file() else b""


def included_files() -> list[str]:
    """The files that the requirements name with -r or -c, directly or through each other."""
    roots = ["requirements.txt", SCRIPT_REQUIREMENTS]
    names = list(roots)
    for name in names:
        for target in INCLUDE.findall(read(name)):
            path = os.path.normpath(Path(name).parent / os.fsdecode(target))
            if path not in names and not os.path.isabs(path) and Path(path).is_file():
                names.append(path)
    return names[len(roots) :][:MAX_INCLUDED]


def project_dependencies(pyproject: bytes) -> list[str]:
    if not pyproject:
        return []
    for parser in ("tomllib", "tomli", "pip._vendor.tomli"):
        try:
            loads = importlib.import_module(parser).loads
        except ImportError:
            continue
        try:
            project = loads(pyproject.decode("utf-8-sig")).get("project", {})
        except ValueError as error:
            sys.exit(f"pyproject.toml is not valid: {error}")
        return [str(dependency) for dependency in project.get("dependencies", [])]
    sys.exit("reading pyproject.toml needs Python 3.11, tomli or pip")


def wheel_folders() -> list[str]:
    found = []
    for folder, subfolders, files in os.walk("."):
        subfolders[:] = [name for name in subfolders if name not in (".git", ".venv")]
        if any(name.endswith(".whl") for name in files):
            found.append(folder)
    return found


def run(command: list[str]) -> str | None:
    """Returns what the command said, if it failed."""
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    return done.stdout.decode(errors="replace").strip()[-1200:] if done.returncode else None


def install(python: str, wanted: list[str]) -> str | None:
    """Returns why it failed, if it did."""
    if not importlib.util.find_spec("pip") and run([python, "-I", "-m", "ensurepip"]) is not None:
        return "the sandbox's Python has neither pip nor ensurepip: install python3-pip there"
    pip = [python, "-I", "-m", "pip", "install", "--quiet", "--no-input", "--no-cache-dir"]
    pip += ["--disable-pip-version-check", *wanted]
    pip += [f"--find-links={folder}" for folder in wheel_folders()]
    # The skill's own wheels and the sandbox's packages often suffice, and need no network.
    if run([*pip, "--no-index"]) is None:
        return None
    complaint = run([*pip, "--retries=0"])
    if complaint is None:
        return None
    return f"{complaint}\nAllow the index in the profile, or put wheels in the skill's folder."


def main() -> None:
    folder = Path(sys.argv[1])
    requirements, pyproject = read("requirements.txt"), read("pyproject.toml")
    of_scripts = read(SCRIPT_REQUIREMENTS)
    stamp = folder / ".built-from"
    if folder.is_symlink() or folder.is_file():
        folder.unlink()
    elif folder.exists():
        stamp.unlink(missing_ok=True)
        shutil.rmtree(folder)

    venv.create(folder, system_site_packages=True, symlinks=True)
    wanted = project_dependencies(pyproject)
    if requirements.strip():
        wanted += ["-r", "requirements.txt"]
    python = str(folder / "bin" / "python")
    complaint = install(python, wanted) if wanted else None
    if complaint:
        sys.exit(complaint)
    sources = [requirements, pyproject]
    if of_scripts:
        sources.append(of_scripts)
        complaint = install(python, [*wanted, "-r", SCRIPT_REQUIREMENTS])
    if complaint:
        print(complaint, file=sys.stderr)
        sys.exit(PARTLY_BUILT)
    included = included_files()
    (folder / ".included").write_bytes(os.fsencode("\n".join(included)))
    stamp.write_bytes(b"\0".join([*sources, *map(read, included)]))


main()
