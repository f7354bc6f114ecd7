"""The observations that are made once of a release, and repeated on today's fleet."""

import json
from pathlib import Path

from harness.client import expect_ok
from harness.util import wait_for

PROGRAMS = Path(__file__).parent / "programs"

# The fields of a result that describe one run rather than stored data.
TRANSIENT = {"id", "worker", "timings_ms", "sandbox_state"}


def answer_to(fleet, job):
    result = expect_ok(fleet.client.run(job))
    return {field: value for field, value in result.items() if field not in TRANSIENT}


def list_workspace(session):
    """Returns the listing, and the result's `sandbox_state`."""
    script = (PROGRAMS / "list_workspace.py").read_text()
    result = expect_ok(session.run("exec", argv=["python3", "-c", script]))
    return json.loads(result["stdout"]), result["sandbox_state"]


def mark_of(fleet):
    """The fleet's mark, as it is on a sandbox that exists or is about to."""
    return wait_for(lambda: list(fleet.site.folders(fleet)), "a sandbox")[0].parent.name
