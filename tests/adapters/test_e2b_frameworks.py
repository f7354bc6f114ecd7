"""Frameworks with their own adapters for E2B, on the gateway."""

import os

import pytest

from adapters.conftest import Frameworks
from harness.e2b_fleet import E2BFleet

pytestmark = pytest.mark.exhaustive


@pytest.fixture(scope="module")
def shared_e2b(brokers, open_site):
    with open_site("bubblewrap") as site:
        made = E2BFleet(brokers, site)
        yield made
        made.close()


@pytest.fixture
def run_suite(shared_e2b, monkeypatch, tmp_path):
    def run(variable, suite):
        if not (python := os.environ.get(variable)):
            pytest.skip("needs the frameworks that scripts/test --all installs")
        variables = shared_e2b.as_new_tenant(monkeypatch).variables()
        report = Frameworks(python, tmp_path).pytest(suite, None, tmp_path, **variables)
        print(f"{suite}: {len(report.passed)} of {len(report.passed | report.others)} pass")
        return report

    return run


def test_langchains_standard_tests(run_suite):
    report = run_suite("BOXFLEET_TEST_E2B_FRAMEWORKS", "e2b_langchain.py")
    assert report.passed and not report.others, report.output


def test_the_openai_agents_sdk(run_suite):
    report = run_suite("BOXFLEET_TEST_OPENAI_AGENTS", "e2b_openai_agents.py")
    assert report.passed and not report.others, report.output


def test_langbot_box(run_suite):
    report = run_suite("BOXFLEET_TEST_E2B_FRAMEWORKS", "e2b_langbot.py")
    assert report.passed and not report.others, report.output
