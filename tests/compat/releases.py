"""The releases that today's fleet must stay compatible with: one directory of releases/ each."""

import json
import subprocess
from pathlib import Path

from harness.util import ROOT

FOLDER = Path(__file__).parent / "releases"


class Release:
    """What `compat.record` wrote with one release's binaries."""

    def __init__(self, folder):
        self.name, self.store, self.dump = folder.name, folder / "store", folder / "dump.rdb"
        self.recorded = json.loads((folder / "recorded.json").read_text())

    def extract(self, folder):
        """Writes the release's source tree into the directory."""
        commit = self.recorded["commit"]
        archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
        assert archive.returncode == 0, (
            f"release {self.name} is commit {commit}, which this checkout does not have. Use a full"
            f" clone, or run `git fetch --unshallow`. git said: {archive.stderr.decode()}"
        )
        subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
        return folder


RELEASES = [Release(path.parent) for path in sorted(FOLDER.glob("*/recorded.json"))]
