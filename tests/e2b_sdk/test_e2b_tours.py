"""Every public method of each SDK, through the files in tours/."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.util import PATIENCE

TOURS = Path(__file__).parent / "tours"


def installed(variable):
    if not (value := os.environ.get(variable)):
        pytest.skip("needs the SDKs that scripts/test installs, and for npm's micromamba")
    return value


def tour(*argv, **variables):
    """The fixture e2b has pointed the SDKs' variables at its gateway."""
    env = os.environ | variables | {"TOUR_PATIENCE": str(PATIENCE), "PYTHONDONTWRITEBYTECODE": "1"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(argv, cwd=TOURS, env=env, timeout=4 * PATIENCE, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.parametrize("mode", ["sync", pytest.param("async", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("version", ["new", "old"])
def test_python(e2b, version, mode):
    python = sys.executable if version == "new" else installed("BOXFLEET_TEST_OLD_E2B")
    argv = [python, "-m", "pytest", "-c", "pytest.ini", "python_tour.py"]
    tour(*argv, TOUR_MODE=mode, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")


def test_npm(e2b):
    # After a refused cell, the SDK leaves a timer of a minute running.
    options = ["--test", "--test-force-exit", "--test-reporter=tap"]
    output = tour(installed("BOXFLEET_TEST_NODE"), *options, "npm_tour.mjs")
    assert " - no public method is left out" in output
