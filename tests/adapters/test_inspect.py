"""The provider for Inspect AI, on Debian with root."""

import contextlib

import pytest

from harness import debian
from harness.fleet import Fleet
from harness.images import Image
from harness.oci import DistributionRegistry, OciImage

pytestmark = pytest.mark.exhaustive

CHECKS = 50


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with contextlib.closing(DistributionRegistry(tmp_path_factory.mktemp("registry"))) as server:
        yield server


@pytest.fixture(scope="module")
def fleet(brokers, open_site, registry):
    # Without ps, the checks that a timeout kills could not fail.
    packages = debian.bootstrap(["adduser", "procps"]).read_bytes()
    profiles = {"default": {"choices": {"images": [f"{registry.host}/*"]}}}
    with open_site("bubblewrap") as site:
        site = site.with_root(Image("debian", packages))
        made = Fleet(
            brokers, site.folder, workers=1, site=site, env=registry.env, profiles=profiles
        )
        with contextlib.closing(made):
            yield made


def test_it_passes_all_of_inspects_own_checks(frameworks, reached, tmp_path):
    report = frameworks.pytest("inspect_self_check.py", reached, tmp_path)
    assert (len(report.passed), report.others) == (CHECKS, set()), report.output


def test_whole_evaluations(frameworks, fleet, registry, tmp_path):
    other = registry.push(OciImage(), "other:1")
    report = frameworks.pytest("inspect_evals.py", fleet, tmp_path, OTHER_IMAGE=other)
    assert report.passed and not report.others, report.output
