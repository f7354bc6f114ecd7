"""The benchmarks' instruments. No test here judges a speed."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest

from bench import chart, report
from bench.builds import fleet_of
from bench.figures import figure, in_turns, is_missed, read_run, row, singles
from bench.load import READ, Load
from bench.rig import Rig, trips
from bench.snapshots import trees
from bench.snapshots.lab import Workspace
from bench.snapshots.writes import longest_gaps
from harness.util import BUILD, PATIENCE, ROOT, suspend, wait_for

SUITE = dict(commit="c", hardware="h", date="d", short=False, seconds=1, rows=[], trouble="")

# Runs the command with a suite whose cleaning up fails, as it does once Ctrl-C has ended a server.
WITH_FRAGILE_SUITE = """
import runpy, signal
from bench import commands, warming
def fragile(rig):
    try:
        signal.raise_signal(signal.SIGINT)
    finally:
        raise AssertionError("the server is gone")
commands.latency, warming.warm_broker = fragile, lambda rig: None
runpy.run_module("bench")
"""


def test_a_stall_counts_against_every_job_that_was_due_in_it(fleet):
    """With a window of one, the later jobs are not even sent until the stall is over."""
    load = Load(fleet, 1, "stalled")
    load.each()
    admitted = fleet.redis.hget("bf:stats", "admitted")
    worker = fleet.worker_of(fleet.session("stalled0"))
    suspend(worker)
    try:
        sender = load.start(10, window=1, rate=100)
        wait_for(lambda: fleet.redis.hget("bf:stats", "admitted") != admitted, "the first job")
        time.sleep(0.5)
    finally:
        worker.signal(signal.SIGCONT)
    latencies = load.finish(sender).latencies
    assert len(latencies) == 10 and min(latencies) > 400


def test_a_job_that_fails_is_not_counted(fleet):
    with pytest.raises(AssertionError, match="not_found"):
        Load(fleet, 1, "empty").each(READ)


def test_a_write_that_is_not_saved_is_not_counted(new_fleet):
    fleet = new_fleet(workers=1, profiles={"default": {}, "manual": {"checkpoint_sec": 0}})
    assert len(Workspace(fleet).time_writes(2)) == 2
    with pytest.raises(AssertionError, match="'saved': False"):
        Workspace(fleet, profile="manual").write()


def test_a_pause_counts_for_every_save_that_it_overlaps():
    ticks = [0, 1, 2, 7, 8, 9, 10]
    assert longest_gaps(ticks, [(1.5, 2.5), (3, 4), (8.2, 8.4)]) == [5000, 5000, 1000]


def test_a_tree_has_the_first_files_under_the_lowest_limit_that_gives_its_size():
    files = [("huge", 900_000), ("a", 10), ("b", 5000), ("c", 20), ("d", 3000)]
    assert [name for name, _ in trees.choose(files, 3, 4000)] == ["a", "b", "c"]
    with pytest.raises(pytest.skip.Exception, match="needs 6 files"):
        trees.choose(files, 6, 4000)


def test_figures():
    made = figure("a", [range(1, 101), range(101, 201)])
    assert (made["median"], made["median_spread"]) == (100.5, [50.5, 150.5])
    assert (made["p99"], made["p99_spread"]) == (198, [99, 199])
    order = []
    in_turns(3, {name: lambda name=name: order.append(name) or [1] for name in "ab"})
    assert "".join(order) == "abbaab"
    assert is_missed(row("w", 0.1, "", at_most=0)) and not is_missed(row("w", 0, "", at_most=0))


def test_the_report_shows_figures_and_failures_but_no_thresholds():
    figures = [singles("boxfleet", [2]), singles("a | <b>", [4])]
    rows = [row("Work", 2, "x", figures=figures, key="swerex", at_least=3)]
    gone = SUITE | {"trouble": "not run: it needs root"}
    run = {"suites": {"swerex": SUITE | {"rows": rows}, "langbot": gone}}
    run["suites"] |= {f"snapshots-{name}": SUITE | {"rows": [row(name, 1, "")]} for name in "ab"}
    text = "\n".join(report.markdown(run))
    assert r"| Work | 2x | boxfleet 2 ms; a \| <b> 4 ms |" in text
    assert "at least" not in text and "missed" not in text
    assert "not run: it needs root" in text
    assert text.partition("## Snapshots")[2].endswith("| a | 1 |  |\n| b | 1 |  |")
    drawing = ElementTree.fromstring(chart.draw(report.keyed_rows(run)))
    ours, theirs = (float(bar.get("width")) for bar in drawing.findall(".//{*}rect"))
    assert theirs == 2 * ours

    run["suites"]["swerex"]["short"] = True
    with pytest.raises(ValueError, match="without --short"):
        chart.draw(report.keyed_rows(run))


@pytest.mark.parametrize("suites", [[], {"a": {}}, {"a": SUITE | {"rows": [{"work": "w"}]}}])
def test_a_damaged_run_is_named(suites, tmp_path):
    (tmp_path / "run").write_text(json.dumps({"v": 1, "suites": suites}))
    with pytest.raises(ValueError, match="does not hold a run"):
        read_run(tmp_path / "run")


@pytest.mark.parametrize(
    "flags, status, words", [([], 130, "Interrupted"), (["--short"], 2, "full figures of latency")]
)
def test_figures_outlast_ctrl_c_and_a_short_run(flags, status, words, tmp_path):
    path, run = tmp_path / "run", {"v": 1, "suites": {"latency": SUITE}}
    path.write_text(json.dumps(run))
    argv = [sys.executable, "-c", WITH_FRAGILE_SUITE, *flags, "--json", path, "latency"]
    paths = f"{ROOT}/tests:{ROOT}/clients/python/src"
    env = os.environ | {"PYTHONPATH": paths, "BOXFLEET_TEST_BROKERS": "unused"}
    done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == status and words in done.stderr and "Traceback" not in done.stderr
    assert read_run(path) == run


def test_a_comparison_runs_the_other_builds_daemons(fleet):
    for program in ("boxfleet", "boxfleet-guest"):
        shutil.copy(BUILD / program, fleet.folder)
    with Rig(fleet.brokers, fleet.folder, short=True) as rig:
        other = rig.fleet(fleet_of(fleet.folder / "boxfleet"), workers=1)
        assert len(trips(other.client, 1)) == 1
        programs = {os.readlink(f"/proc/{daemon.pid}/exe") for daemon in other.daemons}
    assert programs == {str(fleet.folder / "boxfleet")}
