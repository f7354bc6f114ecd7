"""A short round of scripts/chaos, and proof that its checker can fail."""

import os
import re
import subprocess
import sys

import pytest

from chaos.checker import check
from chaos.history import History, Job, Mark
from harness.util import ROOT


def chaos(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "chaos", *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests")},
    )


def test_every_kind_of_fault_once(tmp_path):
    done = chaos(
        "--seed", 1, "--jobs", 2000, "--faults", 16, "--rate", 40, "--logs", tmp_path / "logs"
    )
    assert done.stdout.endswith("\nno violation\n"), done.stdout[-20000:] + done.stderr[-3000:]
    assert done.returncode == 0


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


def answered(number, **answer):
    stdout = f"{number - 1 if number else 'none'} skill\n"
    usual = {"status": "completed", "exit_code": number % 3, "stdout": stdout}
    return Job(
        "s", number, "exec", answered_at=5, answer=usual | {"error": {"message": ""}} | answer
    )


def marks(text):
    """b0 is the beginning of job 0, and e0 its end."""
    return [Mark(word[0] == "e", int(word[1]), "box") for word in text.split()]


@pytest.mark.parametrize(
    ("second", "marked", "kills", "violations"),
    [
        ({}, "b0 e0 b1 e1", [], []),
        ({}, "b0 e0", [], ["completed with no mark"]),
        ({}, "b1 e1 b0 e0", [], ["out of order"]),
        ({}, "b0 b1 e0 e1", [], ["in two places"]),
        ({"exit_code": 0}, "b0 e0 b1 e1", [], ["wrong exit code"]),
        ({"status": "failed"}, "b0 e0", [], ["not done"]),
        ({"status": "lost"}, "b0 e0 b1", [4], []),
        ({"status": "lost"}, "b0 e0 b1", [6], ["lost while its sandbox lived"]),
        ({"stdout": "none skill"}, "b0 e0 b1 e1", [4], ["workspace lost untold"]),
        ({"stdout": "none skill", "sandbox_state": "reset"}, "b0 e0 b1 e1", [4], []),
        ({"sandbox_state": "reset"}, "b0 e0 b1 e1", [], ["workspace lost while its sandbox lived"]),
        ({"stdout": "0 missing"}, "b0 e0 b1 e1", [], ["skill missing"]),
    ],
)
def test_the_checker(second, marked, kills, violations):
    history = History(
        {"s": [answered(0), answered(1, **second)]}, {"s": marks(marked)}, {"s": kills}
    )
    assert [violation.partition(":")[0] for violation in check(history)] == violations
