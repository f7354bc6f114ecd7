"""The example in TypeScript."""

import contextlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from client.scripted_gateway import KEY, ScriptedGateway
from client.support import env_of, http_only, run
from harness.util import ROOT, clean_env, unique


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """Older versions of Node.js do not run TypeScript itself. Lint checks the types."""
    if not (modules := os.environ.get("BOXFLEET_TEST_TYPESCRIPT")):
        pytest.skip("needs TypeScript, which scripts/test installs")
    folder = tmp_path_factory.mktemp("typescript") / "example"
    ignored = shutil.ignore_patterns("node_modules", "build")
    shutil.copytree(ROOT / "examples/typescript", folder, ignore=ignored)
    (folder / "node_modules").symlink_to(modules)
    run(f"{modules}/.bin/tsc", "--noCheck", cwd=folder)
    return folder / "build"


@http_only
def test_a_whole_turn_with_fetch(fleet, compiled, tmp_path):
    home, tenant = shutil.copytree(ROOT / "examples/turn", tmp_path / "turn"), unique("t")
    printed = run("node", compiled / "turn.js", cwd=home, env=env_of(fleet, tenant))
    assert printed == "total: 570\nsaved out/chart.svg\n"
    assert (home / "out/chart.svg").read_text().count("<rect") == 4

    with (home / "sales.csv").open("a") as sales:
        sales.write("May,1\n" * 5000)  # so that the chart comes as a blob
    printed = run("node", compiled / "turn.js", cwd=home, env=env_of(fleet, tenant))
    assert printed == "total: 5570\nsaved out/chart.svg\n"
    blobs = {path.read_bytes() for path in (fleet.blobs / tenant / "blobs").iterdir()}
    assert blobs > {(home / name).read_bytes() for name in ("out/chart.svg", "sales.csv")}


def test_it_sends_a_job_again_with_its_id_and_shows_the_output_once(compiled):
    with ThreadPoolExecutor() as pool, contextlib.closing(ScriptedGateway()) as gateway:
        script = f"""
import {{ Gateway }} from "./gateway.js";
const show = (output) => process.stdout.write(output.data);
await new Gateway("{gateway.url}", "{KEY}").run({{ type: "exec" }}, show);"""
        argv = "node", "--input-type=module", "-e", script
        printed = pool.submit(run, *argv, cwd=compiled, env=clean_env())
        request = gateway.next()
        job, refused_at = request.job, request.at
        request.reply(429, Retry_After="1")
        request = gateway.next()
        assert request.job == job and job["id"] and request.at >= refused_at + 0.9
        request.accept().output(0, "begun ").drop()
        request = gateway.next()
        assert request.job == job
        request.accept().complete(replayed=True, stdout="begun ended")
        assert printed.result() == "begun ended"
