"""`cmake --install` from a clone that is then deleted, and the manual page and completion."""

import contextlib
import re
import shutil
import subprocess

import pytest

from deploy.main_job import run_main_job
from harness.client import Client
from harness.dev import dev
from harness.enclosure import run_tool
from harness.images import STATIC_GUEST
from harness.util import ROOT, clean_env, public_folder, unique

HELP = {path.stem: path.read_text() for path in (ROOT / "cli/help").glob("*.txt")}
COMMANDS = sorted(HELP.keys() - {"boxfleet"})

COMPLETE = """
source "$0"
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
"$(complete -p boxfleet | sed 's/.*-F //; s/ .*//')"
echo "${COMPREPLY[@]}"
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run_tool(["cmake", "--install", STATIC_GUEST.parent, "--prefix", folder])
    return folder


@pytest.fixture(scope="module")
def complete(prefix):
    script, program = prefix / "share/bash-completion/completions/boxfleet", prefix / "bin/boxfleet"
    return lambda *words: set(run_tool(["bash", "-c", COMPLETE, script, program, *words]).split())


def test_installed_from_a_clone_it_runs_the_main_job_with_the_clone_gone(brokers, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    clone, prefix = tmp_path / "a clone", tmp_path / "a prefix"
    run_tool(["git", "clone", "--depth=1", ROOT.as_uri(), clone])
    # Without optimisation or debugging information, it compiles in a third of the time.
    run_tool(["cmake", "-B", "build", "-G", "Ninja", "-DCMAKE_BUILD_TYPE=None"], cwd=clone)
    run_tool(["cmake", "--build", "build"], cwd=clone)
    run_tool(["cmake", "--install", "build", "--prefix", prefix], cwd=clone)
    shutil.rmtree(clone)

    link, name = tmp_path / "boxfleet", unique("bf")
    link.symlink_to(prefix / "bin/boxfleet")
    flags = [f"--{each}-topic={name}.{each}" for each in ("jobs", "results", "control", "dead")]
    flags += [f"--group={name}", "--partitions=2", f"--brokers={brokers}"]
    with (
        public_folder() as folder,
        dev(folder, *flags, program=link),
        contextlib.closing(Client(brokers, f"{name}.jobs", f"{name}.results")) as client,
    ):
        run_main_job(client)


def test_the_installed_manual_has_no_dead_link(prefix):
    targets = {
        page.parent / target
        for page in (prefix / "share/doc/boxfleet").rglob("*.md")
        for target in re.findall(r"\]\((?!\w+:)([^)#]+)", page.read_text())
    }
    assert {"alerts.yaml", "grafana.json", "LICENSE"} <= {target.name for target in targets}
    assert not [target for target in targets if not target.exists()]


def test_the_manual_page_has_every_word_of_the_help(prefix):
    def letters(text):
        return re.sub(r"[\s`]", "", text)

    page = prefix / "share/man/man1/boxfleet.1.gz"
    shown = subprocess.run(
        ["man", "--warnings", "--local-file", page],
        env=clean_env(MANWIDTH="200", LC_ALL="C.UTF-8"),
        capture_output=True,
        text=True,
    )
    assert (shown.returncode, shown.stderr) == (0, "")
    settings = run_tool([prefix / "bin/boxfleet", "worker", "--help"]).removeprefix(HELP["worker"])
    assert "--lease-sec" in settings
    for text in [*(HELP[name] for name in COMMANDS), HELP["boxfleet"].partition("\n")[2], settings]:
        assert letters(text) in letters(shown.stdout)


def test_completion_offers_commands_their_verbs_and_their_flags(complete):
    assert complete("") == {*COMMANDS, "--help", "--version"}
    assert complete("sc") == {"scheduler"}
    assert complete("skill", "") == {"add", "list", "rm"}
    assert complete("snapshot", "r") == {"restore", "rm"}
    assert complete("tenant", "") == {"suspend", "resume", "delete"}
    assert complete("exec", "--t") == {"--tenant", "--timeout"}
    assert complete("worker", "--lea") == {"--lease-sec"}
    assert complete("gateway", "--gateway-l") == {"--gateway-listen"}
    assert complete("key", "") == {"create", "list", "revoke"}
    assert complete("key", "create", "--p") == {"--profiles"}
    assert complete("port", "") == complete("port", "-s", "s", "") == {"expose", "list", "close"}


@pytest.mark.parametrize("words", [("cp", ""), ("skill", "add", ""), ("exec", "--", "ls", "--")])
def test_completion_leaves_other_words_to_the_shell(complete, words):
    assert complete(*words) == set()
