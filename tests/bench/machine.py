"""Describes the machine and the build of a benchmark run."""

import os
import platform
import re
import subprocess
from pathlib import Path

from bench.load import CORES
from harness.util import ROOT


def output(*argv):
    return subprocess.run(argv, capture_output=True, text=True).stdout.strip()


def hardware(folder):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    disk = output("findmnt", "-no", "FSTYPE", "-T", folder)
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    cpu = model[1] if model else platform.machine()
    return f"{CORES} cores of {cpu}, {gib:.0f} GiB, {disk}, {system}, Linux {platform.release()}"


def commit():
    return output("git", "-C", ROOT, "describe", "--always", "--dirty") or "unknown"
