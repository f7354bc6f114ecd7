"""Builds a skill's Python environment. It runs in the sandbox, in the skill's directory.

The argument is the environment's directory. It is emptied first and `.built-from` is written last,
so an interrupted build is never used and never blocks the next. A session builds one environment at
a time, but its other jobs may be using this one, so it is emptied only if its sources have changed.

Only dependencies are installed. Building the skill's own project would litter its directory.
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


def wheel_dirs() -> list[str]:
    found = []
    for directory, subdirs, files in os.walk("."):
        subdirs[:] = [name for name in subdirs if name not in (".git", ".venv")]
        if any(name.endswith(".whl") for name in files):
            found.append(directory)
    return found


def run(command: list[str]) -> str | None:
    """Returns the command's output if it failed."""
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
    pip += [f"--find-links={directory}" for directory in wheel_dirs()]
    # The skill's own wheels and the sandbox's packages often suffice, and need no network.
    if run([*pip, "--no-index"]) is None:
        return None
    error = run([*pip, "--retries=0"])
    if error is None:
        return None
    return f"{error}\nAllow the index in the profile, or put wheels in the skill's directory."


def create(directory: Path) -> None:
    if directory.is_symlink() or directory.is_file():
        directory.unlink()
    elif directory.exists():
        for stamp in directory.glob(".*built-from"):
            stamp.unlink()
        shutil.rmtree(directory)
    venv.create(directory, system_site_packages=True, symlinks=True)


def main() -> None:
    directory = Path(sys.argv[1])
    requirements, pyproject = read("requirements.txt"), read("pyproject.toml")
    of_scripts = read(SCRIPT_REQUIREMENTS)
    included = included_files()
    sources = [requirements, pyproject, *([of_scripts] if of_scripts else [])]
    inputs = b"\0".join([*sources, *map(read, included)])
    stamp, partial_stamp = directory / ".built-from", directory / ".partly-built-from"
    python = str(directory / "bin" / "python")
    is_usable = not directory.is_symlink() and Path(python).is_file()
    if is_usable and read(str(stamp)) == inputs:
        return

    wanted = project_dependencies(pyproject)
    if requirements.strip():
        wanted += ["-r", "requirements.txt"]
    if not (is_usable and read(str(partial_stamp)) == inputs):
        create(directory)
        error = install(python, wanted) if wanted else None
        if error:
            sys.exit(error)
        partial_stamp.write_bytes(inputs)
    error = install(python, [*wanted, "-r", SCRIPT_REQUIREMENTS]) if of_scripts else None
    if error:
        print(error, file=sys.stderr)
        sys.exit(PARTLY_BUILT)
    (directory / ".included").write_bytes(os.fsencode("\n".join(included)))
    partial_stamp.rename(stamp)


main()
