"""The variables that commands start with, /var/tmp, and reports of limits, on every backend."""

import pytest

from harness.client import expect_ok
from harness.util import given_time


def test_a_profiles_variables_are_below_the_jobs_and_above_the_defaults(new_fleet):
    env = {"A": "profile", "B": "profile", "GOMAXPROCS": "7", "JAVA_TOOL_OPTIONS": "-Xmx9m"}
    session = new_fleet(workers=1, profiles={"default": {"env": env, "memory_mb": 300}}).session()
    assert session.sh("echo $A $B $GOMAXPROCS", env={"B": "job"}) == "profile job 7\n"
    java = session.sh("echo $JAVA_TOOL_OPTIONS").split()
    assert "-XX:MaxRAM=300m" in java and java[-1] == "-Xmx9m"
    assert session.sh("echo $JAVA_TOOL_OPTIONS", env={"JAVA_TOOL_OPTIONS": ""}) == "\n"
    assert session.sh("echo $PATH", env={"PATH": "/bin"}) == "/bin\n"
    session.spawn("p", "echo $A; cat").expect("profile\n")


def test_what_the_user_installs_is_on_the_path(session):
    session.sh("mkdir -p .local/bin; cd .local/bin; printf '#!/bin/sh\\necho hi' >x; chmod +x x")
    assert expect_ok(session.run("exec", argv=["x"]))["stdout"] == "hi\n"


def test_the_default_settings_come_back_after_a_removal(session):
    session.sh("rm -r /dev/shm/.boxfleet")
    assert "git-defaults" in session.sh("cat /dev/shm/.boxfleet/git-system")


def test_var_tmp_is_writable_and_saved(session):
    session.sh("echo kept >/var/tmp/a")
    expect_ok(session.op("hibernate"))
    assert session.sh("cat /var/tmp/a") == "kept\n"


def test_a_result_names_the_memory_limit(fleet, site):
    if "memory_mb" not in site.limits:
        pytest.skip("memory_mb is not enforced here")
    session = fleet.session(profile="small")
    assert session.exec("tail /dev/zero")["limits_hit"] == ["memory_mb"]
    command = "tail /dev/zero; echo killed; sleep 600"
    slow = given_time(lambda sec: session.exec(command, timeout_sec=sec), lambda r: r["stdout"])
    assert (slow["status"], slow["stdout"]) == ("timed_out", "killed\n")
    assert slow["limits_hit"] == ["memory_mb"] and "memory_mb" in slow["warnings"][0]
    assert "limits_hit" not in session.exec("sleep 60", timeout_sec=0.1)


def test_a_result_names_the_limit_of_pids(site, session):
    forks = "sh -c 'for n in $(seq 600); do sleep 600 & done'; kill -9 -1"
    assert session.exec(forks).get("limits_hit") == (["pids"] if "pids" in site.limits else None)


def test_a_terminal_reports_what_it_cuts(session):
    cut = session.spawn("cut", "stty -echo; echo ready; head -1 | wc -c", pty=True)
    cut.expect("ready")
    assert "warnings" not in expect_ok(session.process("write", "cut", data="x" * 3000))
    written = expect_ok(session.process("write", "cut", data="x" * 2000 + "\n"))
    assert "dropped 905 " in written["warnings"][0]
    cut.expect("4096")

    whole = session.spawn("whole", "stty -echo -icanon; echo ready; head -1 | wc -c", pty=True)
    whole.expect("ready")
    assert "warnings" not in expect_ok(session.process("write", "whole", data="x" * 5000 + "\n"))
    whole.expect("5001")


def test_a_terminal_erases_whole_characters(session):
    line = session.spawn("line", "head -1 | od -An -tx1", pty=True)
    line.write("aé\x7f\n")
    line.expect(" 61 0a")
