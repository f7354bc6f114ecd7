import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest

from client.support import PACKAGE, BehindGateway, env_of, run
from harness.util import PATIENCE

SUITES = Path(__file__).parent / "suites"
# Variables of these packages could switch on tracing or telemetry, or name a model's API.
FOREIGN_PREFIXES = ("INSPECT_", "LANGCHAIN_", "LANGSMITH_", "OTEL_", "AWS_", "OPENAI_", "LANGBOT_")
NO_REPORTING = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OTEL_SDK_DISABLED": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
}
PLUGINS = ["-p", "pytest_asyncio.plugin", "-p", "pytest_socket", "--allow-hosts=127.0.0.1"]


@dataclass
class Report:
    passed: set[str]
    others: set[str]
    output: str


@dataclass
class Frameworks:
    """Their Python, and the directory in which the package is installed for it."""

    python: str
    installed: Path

    def env(self, fleet, home):
        env = {k: v for k, v in env_of(fleet).items() if not k.startswith(FOREIGN_PREFIXES)}
        own = {"PYTHONPATH": str(self.installed), "HOME": str(home), "XDG_DATA_HOME": str(home)}
        return env | NO_REPORTING | own | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def pytest(self, suite, fleet, folder, **variables):
        """Runs a file of `suites`, or a class of one. Python can connect only to loopback."""
        report = folder / "report.xml"
        report.unlink(missing_ok=True)
        options = ["-c", SUITES / "pytest.ini", "--junitxml", report, "--basetemp", folder / "tmp"]
        done = subprocess.run(
            [self.python, "-m", "pytest", *PLUGINS, *options, f"{SUITES}/{suite}"],
            cwd=folder,
            env=self.env(fleet, folder) | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=4 * PATIENCE,
        )
        assert done.returncode in (0, 1) and report.exists(), done.stdout
        cases = list(ElementTree.parse(report).iter("testcase"))
        others = {case.get("name") for case in cases if len(case)}  # failed, in error or skipped
        return Report({case.get("name") for case in cases} - others, others, done.stdout)


@pytest.fixture(scope="session")
def frameworks(tmp_path_factory):
    if not (python := os.environ.get("BOXFLEET_TEST_FRAMEWORKS")):
        pytest.skip("needs Inspect AI and deepagents, which scripts/test --all installs")
    target = tmp_path_factory.mktemp("installed")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    run(sys.executable, "-m", "pip", "install", "-q", *offline, "--target", target, PACKAGE)
    return Frameworks(python, target)


@pytest.fixture(params=["kafka", "http"])
def reached(request, fleet):
    """The fleet, over each of the client's transports."""
    return fleet if request.param == "kafka" else BehindGateway(fleet)
