"""Rounds of scripts/chaos, also with a safeguard switched off."""

import os
import re
import subprocess
import sys

import pytest

from chaos.schedule import NEED_THREE_BROKERS
from harness.util import ROOT


def chaos(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "chaos", *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests")},
    )


def expect_no_violation(folder, *arguments):
    kept = ["--logs", folder / "logs", "--history", folder / "history"]
    done = chaos("--seed", 1, "--jobs", 1, "--rate", 30, *kept, *arguments)
    assert done.stdout.endswith("\nno violation\n"), done.stdout[-20000:] + done.stderr[-3000:]
    assert done.returncode == 0
    assert re.search(r"\noverlap: [1-9]\d* parallel commands", done.stdout)


def test_a_short_round(tmp_path):
    """Every recovery path, except those that need a broker of their own."""
    faults = ["kill_worker_and_sandbox", "pause_worker", "kill_scheduler", "refuse_results"]
    faults += ["lose_replies", "fill_disk"]  # the first has a flood, and flushes Redis
    faults += ["lose_node"]
    expect_no_violation(tmp_path, "--only", *faults)


@pytest.mark.exhaustive
def test_every_kind_of_fault_once(tmp_path):
    expect_no_violation(tmp_path)


@pytest.mark.exhaustive
def test_leaders_and_the_coordinator_fail_among_three_brokers(tmp_path):
    expect_no_violation(tmp_path, "--brokers", 3, "--only", *NEED_THREE_BROKERS)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("safeguard", "fault", "violation"),
    [
        ("fencing", "pause_worker", "ran twice|workspace lost while its sandbox lived"),
        ("ledger", "flush_redis", "ran twice"),
        ("prefix", "kill_scheduler", "no answer"),
    ],
)
def test_without_a_safeguard_the_checker_reports_a_violation(safeguard, fault, violation):
    done = chaos("--off", safeguard, "--only", fault, "--jobs", 1, "--faults", 2, "--patience", 8)
    assert re.search(f"\n  ({violation}): s", done.stdout), done.stdout + done.stderr[-3000:]
    assert done.returncode == 1
