import contextlib
import json
import os
import pty
import subprocess

from harness.util import HOLD, clean_env, wait_for

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
HEADERS = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
NAME = 'two\nlines "and" \x1b[2J \x9b0m'


def lines_about(daemon, job):
    return [line for line in map(json.loads, daemon.log().splitlines()) if line.get("job") == job]


def test_json_lines_name_the_job_its_session_and_its_trace(new_fleet):
    fleet = new_fleet(workers=1)
    session = fleet.session(NAME, tenant="acme")
    quiet = session.exec("true")["id"]
    job = fleet.client.send(session.job("exec", command=HOLD), headers=HEADERS)
    fleet.await_file(session, "begun")
    fleet.kill_guest(session)
    assert fleet.client.result(job)["status"] == "lost"

    for daemon in fleet.daemons:
        assert not lines_about(daemon, quiet)
        lines = lines_about(daemon, job)
        assert any("lost" in line["message"] and line["level"] == "warning" for line in lines)
        for line in lines:
            assert (line["tenant"], line["session"], line["trace_id"]) == ("acme", NAME, TRACE)
            assert line["source"].endswith(daemon.name) and line["time"].endswith("Z")


def test_a_terminal_gets_text_in_which_a_name_cannot_steer_it(new_fleet):
    fleet = new_fleet(workers=0)
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    argv = fleet.cli_argv("worker", "--id=w1", "--log-level=debug")
    worker = subprocess.Popen(argv, stderr=theirs, env=clean_env(NO_COLOR="1"))
    shown = bytearray()

    def has_shown(words):
        with contextlib.suppress(BlockingIOError):
            shown.extend(os.read(ours, 65536))
        return words in shown

    try:
        job = fleet.session(NAME).job("exec", id="j1", command="true")
        fleet.client.run(job, headers=HEADERS)
        wait_for(lambda: has_shown(TRACE.encode()), "the job's line")
    finally:
        worker.terminate()
        worker.wait()
        os.close(ours)
        os.close(theirs)
    [line] = [line for line in shown.decode().splitlines() if TRACE in line]
    assert line[12:] == (
        " debug   worker w1: the job is completed tenant=default "
        rf'session="two\nlines \"and\" \u001b[2J \x9b0m" job=j1 trace_id={TRACE}'
    )
