"""The release build's programs, as the loader sees them."""

import re

import pytest

from harness.enclosure import run_tool
from harness.images import STATIC_GUEST

PROGRAMS = [STATIC_GUEST.with_name("boxfleet"), STATIC_GUEST]
each_program = pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.name)


def readelf(program, option):
    return run_tool(["readelf", "--wide", option, program], env={"LC_ALL": "C"})


@each_program
def test_it_is_loaded_anywhere_and_its_tables_are_then_read_only(program):
    assert re.search(r"Type: +DYN", readelf(program, "--file-header"))
    assert re.search(r"Flags: NOW PIE", readelf(program, "--dynamic"))
    segments = readelf(program, "--segments")
    assert "GNU_RELRO" in segments
    assert re.search(r"GNU_STACK .* RW ", segments)
    assert " RWE " not in segments


def test_the_guest_needs_no_loader_and_no_library():
    assert "INTERP" not in readelf(STATIC_GUEST, "--segments")
    assert "NEEDED" not in readelf(STATIC_GUEST, "--dynamic")


@pytest.mark.parametrize(
    "part", ["cli", "coord", "gateway", "guest", "lib", "proto", "scheduler", "service", "worker"]
)
def test_every_part_guards_its_stack_and_calls_checked_functions(part):
    # In a linked program, these names could come from somebody else's static library.
    symbols = readelf(STATIC_GUEST.with_name(f"lib{part}.a"), "--syms")
    assert "UND __stack_chk_fail" in symbols
    assert re.search(r"UND __\w+_chk$", symbols, re.MULTILINE)
