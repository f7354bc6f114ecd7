"""The backend for deepagents, in the default sandbox."""

import pytest

from harness.util import public_folder

pytestmark = pytest.mark.exhaustive


def test_it_passes_the_standard_tests_that_local_processes_pass(frameworks, fleet, tmp_path):
    with public_folder() as folder:
        (folder / "python").symlink_to("/usr/bin/python3")
        (folder / "files").mkdir()
        (folder / "files").chmod(0o777)
        suite = "deepagents_standard.py::TestLocal"
        local = frameworks.pytest(suite, None, tmp_path, LOCAL_FOLDER=str(folder))
    # A baseline that is broken would demand nothing.
    assert len(local.passed) > 9 * len(local.others), local.output

    ours = frameworks.pytest("deepagents_standard.py::TestBoxfleet", fleet, tmp_path)
    total = len(local.passed | local.others)
    print(f"Of {total}, boxfleet passes {len(ours.passed)}; local processes {len(local.passed)}")
    assert not local.passed - ours.passed, ours.output


def test_an_agent_and_what_the_standard_tests_leave_out(frameworks, reached, tmp_path):
    report = frameworks.pytest("deepagents_agent.py", reached, tmp_path)
    assert report.passed and not report.others, report.output
