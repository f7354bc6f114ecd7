"""scripts/lint cannot check the adapters' types, as its Python lacks the frameworks."""

import sys

import pytest

from client.support import PACKAGE, run

pytestmark = pytest.mark.exhaustive


def test_the_adapters_fit_the_frameworks_types(frameworks, tmp_path):
    options = ["--strict", "--python-executable", frameworks.python, "--follow-imports=silent"]
    adapters = PACKAGE / "src/boxfleet/adapters"
    assert "Success" in run(sys.executable, "-m", "mypy", *options, adapters, cwd=tmp_path)
