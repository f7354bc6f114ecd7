"""boxfleet as its users install it. All of it comes from the release build."""

import os
import re
import shutil
from pathlib import Path

import pytest

from harness import debian
from harness.enclosure import run_tool
from harness.images import STATIC_GUEST
from harness.util import ROOT


@pytest.fixture(scope="package")
def package():
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("needs dpkg-dev, to make the Debian package")
    said = run_tool(["cpack"], cwd=STATIC_GUEST.parent)
    return Path(re.search(r"package: (.*) generated", said)[1])


@pytest.fixture(scope="package")
def base_image(engine, package):
    """It has only the libraries that the package asks for, so one that it forgets is missing."""
    for_skopeo = "netavark"  # it needs a virtual package, for which debootstrap picks no provider
    tar = debian.bootstrap([*debian.wants_of(package), for_skopeo, "curl", "systemd"])
    path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
    engine.cli("import", "--change", path, tar, "localhost/base:1")
    return "localhost/base:1"


@pytest.fixture(scope="package")
def image(engine, base_image, package):
    """What the Dockerfile makes of that base and that package."""
    arguments = [f"BASE={base_image}", f"PACKAGE={package.relative_to(ROOT)}"]
    options = [f"--build-arg={each}" for each in arguments]
    engine.cli("build", "--network=none", "--tag=localhost/boxfleet:test", *options, ROOT)
    return "localhost/boxfleet:test"


@pytest.fixture(scope="package")
def helm():
    if not (program := os.environ.get("BOXFLEET_TEST_HELM")):
        pytest.skip("needs Helm, which scripts/test installs if it finds micromamba")
    return program
