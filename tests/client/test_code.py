"""Code cells, and the contexts of commands."""

import asyncio

import boxfleet
import pytest
from boxfleet import errors

from client.support import connect, png, show_png
from harness.util import PATIENCE, given_time, unique


def test_a_cell_has_its_output_its_values_and_its_exception(session):
    image = png(3, 2)
    first = session.code(f"x = 6; print('set')\n{show_png(image)}\nx * 7")
    assert (first.stdout, first.outputs[0].png, first.value.text) == ("set\n", image, "42")
    assert first.exception is None and session.code("x").execution_count == 2

    failed = session.code("x", context="other")
    assert (failed.ok, failed.value, failed.exception.name) == (False, None, "NameError")
    with pytest.raises(errors.CodeFailed, match="NameError: name 'x'") as caught:
        session.code("x", reset=True, check=True)
    assert "Traceback" in caught.value.result.exception.traceback

    session.code("y = 1", context="other")
    session.close_context("other")
    assert session.code("y", context="other").exception.name == "NameError"


def test_a_cell_that_times_out_keeps_its_variables(session):
    def attempt(seconds):
        with pytest.raises(errors.TimedOut) as caught:
            session.code("kept = 1; print('begun')\nwhile True: pass", timeout_sec=seconds)
        return caught.value.result

    assert given_time(attempt, lambda result: result.stdout).exception.name == "KeyboardInterrupt"
    assert session.code("kept").value.text == "1"


def test_a_cell_streams_before_it_ends(fleet):
    cell = "import os, time\nprint('begun')\nwhile not os.path.exists('go'): time.sleep(0.02)\n7"

    async def main():
        async with connect(fleet, boxfleet.AsyncFleet) as client:
            session, text = client.session(unique()), ""
            stream = session.stream_code(cell, timeout_sec=PATIENCE)
            async for chunk in stream:
                text += chunk.text
                await session.files.write("go", "", parallel=True)
            return text, stream.result.value.text

    assert asyncio.run(main()) == ("begun\n", "7")


def test_a_context_keeps_the_directory_and_the_variables_of_commands(session):
    session.exec("cd /tmp; export A=1", context="c")
    merged = session.exec("pwd; echo $A >&2; echo end", context="c", merge_output=True)
    assert (merged.stdout, merged.stderr) == ("/tmp\n1\nend\n", "")
    assert session.exec("pwd").stdout == "/workspace\n"
