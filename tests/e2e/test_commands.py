"""The command line."""

import hashlib
import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from confluent_kafka import TopicPartition

from harness.dev import dev, dev_variables
from harness.schemas import check_result
from harness.util import (
    BOXFLEET,
    HOLD,
    clean_env,
    command_line,
    descendants,
    first_ephemeral_port,
    process_name,
    suspend,
    unique,
    wait_for,
)


def boxfleet(*args, **options):
    options = {"text": True, "timeout": 200, "env": clean_env()} | options
    return subprocess.run([BOXFLEET, *args], capture_output=True, **options)


def results_of(done):
    records = [json.loads(line) for line in done.stdout.splitlines()]
    for record in records:
        check_result(record)
    return records


def test_every_command_has_help_with_an_example():
    commands = re.findall(r"^  (\w+)  +\w", boxfleet("--help").stdout, re.M)
    assert {"dev", "scheduler", "worker", "submit", "exec", "blob", "status"} <= set(commands)
    for command in commands:
        done = boxfleet(command, "--help")
        assert done.returncode == 0 and f"boxfleet {command}" in done.stdout.split("Example:")[1]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["sumbit"], 'did you mean "submit"?'),
        (["frobnicate"], "--help lists the commands"),
        (["worker", "--verbosity", "1"], "--help lists the options"),
        (["doctor", "weather"], "--help lists the parts"),
        (["worker", "--capasity", "1"], "did you mean --capacity?"),
        (["worker", "--capacity", "many"], "capacity must be a whole number"),
        (["scheduler", "--brokers", "127.0.0.1:1"], "give --redis or BOXFLEET_REDIS"),
        (["status", "--redis", "localhost"], "must look like redis://"),
        (["status", "--redis", "redis://127.0.0.1:1"], "Connection refused"),
    ],
)
def test_wrong_use_names_the_cause(args, cause, tmp_path):
    done = boxfleet(*args, cwd=tmp_path)
    assert done.returncode in (1, 2) and cause in done.stderr


def test_a_wrong_config_file_names_the_line(tmp_path):
    config = tmp_path / "c.yaml"
    config.write_text("profiles:\n  default:\n    shel: sh\n")
    assert (
        'c.yaml:3: unknown key "shel": did you mean "shell"?'
        in boxfleet("worker", "--config", config).stderr
    )


def test_flags_win_over_variables_and_variables_over_the_file(tmp_path):
    (tmp_path / "c.yaml").write_text("blobs: from-file\n")
    put = ["blob", "put", "--config", "c.yaml", "c.yaml"]
    for flags, env, store in (
        (["--blobs", "from-flag"], {"BOXFLEET_BLOBS": "from-variable"}, "from-flag"),
        ([], {"BOXFLEET_BLOBS": "from-variable"}, "from-variable"),
        ([], {}, "from-file"),
    ):
        assert not (tmp_path / store).exists()
        assert boxfleet(*put, *flags, cwd=tmp_path, env=clean_env(**env)).returncode == 0
        assert (tmp_path / store / "default/blobs").exists()


JOB = {"type": "exec", "session": "files", "command": "echo 'é }{\"'"}
LINE = json.dumps(JOB, ensure_ascii=False)


@pytest.mark.parametrize(
    "content",
    [
        f"{LINE}\n{LINE}\n".encode(),
        f"\ufeff{LINE}\r\n\r\n{LINE}".encode(),
        f"{LINE}\n{LINE}\n".encode("utf-16"),
        json.dumps([JOB, JOB], indent=2).encode(),
        json.dumps([JOB, JOB], indent=0).encode(),
        (json.dumps(JOB, indent=2) * 2).encode(),
    ],
    ids=["lines", "bom-crlf", "utf-16", "array", "flat-array", "objects"],
)
def test_submit_reads_jobs_as_people_save_them(fleet, tmp_path, content):
    (tmp_path / "jobs").write_bytes(content)
    done = fleet.cli("submit", tmp_path / "jobs")
    assert [result["stdout"] for result in results_of(done)] == ['é }{"\n'] * 2
    assert done.returncode == 0


def test_submit_answers_every_line_of_a_file_with_broken_ones(fleet):
    missing_topic = JOB | {"id": "lonely", "reply_to": fleet.topic("results") + ".missing"}
    lines = [
        "junk",
        '{"id": "cut", "type": "exec"',
        LINE,
        '{"id": "open',
        json.dumps(missing_topic),
        LINE,
    ]
    done = fleet.cli("submit", "--tenant", "acme", input="\n".join(lines))
    results = results_of(done)
    assert sorted(result["status"] for result in results) == ["completed"] * 2 + ["rejected"] * 4
    assert {"cut", "lonely"} < {result["id"] for result in results}
    assert "job 4 of the input: invalid JSON" in done.stderr
    assert {result["tenant"] for result in results if result["ok"]} == {"acme"}
    assert done.returncode == 1


def test_submit_times_out_after_its_wait(new_fleet):
    done = new_fleet(workers=0).cli("submit", "--wait", "0.5", input=LINE)
    assert (done.returncode, done.stdout) == (2, "") and "no answer for 0.5 s" in done.stderr


def test_submit_answers_while_its_input_is_still_open(fleet):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(fleet.cli_argv("submit"), env=clean_env(), **pipes) as process:
        print(LINE, file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["ok"]
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("args", "code"),
    [
        (["--", "exit 3"], 3),
        (["sh", "-c", "exit 4"], 4),
        (["--", "kill -TERM $$"], 143),
        (["-t", "0.2", "--", "sleep 60"], 124),
        (["--skill", "absent", "--", "true"], 125),
        (["--", "no-such-program", "x"], 127),
    ],
)
def test_exec_exits_as_the_command_did(fleet, args, code):
    assert fleet.cli("exec", "-s", "codes", *args).returncode == code


def test_exec_carries_bytes_both_ways(fleet):
    data = os.urandom(300_000)
    done = fleet.cli(
        "exec", "-s", "bytes", "-i", "-e", "A=b", "cat; echo $A >&2", input=data, text=False
    )
    assert (done.stdout, done.stderr) == (data, b"b\n")


def test_exec_sends_large_input_through_the_blob_store(fleet):
    data = os.urandom(9_000_000)
    done = fleet.cli("exec", "-s", "bytes", "-i", "sha256sum", input=data, text=False)
    assert done.stdout.decode().split()[0] == hashlib.sha256(data).hexdigest()


def test_exec_takes_a_context_and_merges_output(fleet):
    fleet.cli("exec", "-s", "flags", "--context", "c", "cd /tmp")
    done = fleet.cli("exec", "-s", "flags", "--context", "c", "--merge-output", "pwd >&2; echo 2")
    assert (done.stdout, done.stderr) == ("/tmp\n2\n", "")


@pytest.mark.parametrize("command", ["exec", "code", "shell"])
def test_another_user_needs_a_profile_with_root(fleet, command):
    done = fleet.cli(command, "-s", "flags", "-u", "root", "id")
    assert done.returncode == 125 and "invalid_job" in done.stderr and "root" in done.stderr


def test_code_keeps_variables_and_saves_figures(fleet, tmp_path):
    def code(*args, **options):
        done = fleet.cli("code", "-s", "cells", *args, **options)
        return done.stdout, done.stderr, done.returncode

    assert code(input="x = 6\nprint('é')\n") == ("é\n", "", 0)
    assert code("x * 7") == ("42\n", "", 0)
    for other in (["--context", "other"], ["--restart"]):
        output, complaint, status = code(*other, "x")
        assert (output, "NameError" in complaint, status) == ("", True, 1)
    assert code("-t", "0.2", "while True: pass")[2] == 124

    figure = "type('Figure', (), {'_repr_png_': lambda self: b'\\x89PNG'})()"
    assert "--output DIR saves it" in code(figure)[1]
    said, _, status = code("--output", tmp_path / "new", figure)
    [saved] = (tmp_path / "new").glob("*.png")
    assert (saved.read_bytes(), str(saved) in said, status) == (b"\x89PNG", True, 0)


def test_exec_does_not_exit_0_if_output_went_missing(fleet):
    argv = fleet.cli_argv("exec", "-s", "full", "-t", "200")
    options = {"stderr": subprocess.PIPE, "text": True, "env": clean_env()}
    with open("/dev/full", "w") as full:
        done = subprocess.run([*argv, "seq 5"], stdout=full, **options)
    assert done.returncode == 125 and "No space left" in done.stderr
    done = subprocess.run([*argv, "head -c 65M /dev/zero"], stdout=subprocess.DEVNULL, **options)
    assert done.returncode == 125 and "incomplete" in done.stderr
    with subprocess.Popen([*argv, "yes"], stdout=subprocess.PIPE, **options) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


def test_exec_shows_output_live_and_an_interrupt_cancels_the_job(fleet):
    session = fleet.session()
    argv = fleet.cli_argv("exec", "-s", session.name, "-t", "600", "echo live; sleep 600")
    with subprocess.Popen(argv, stdout=subprocess.PIPE, env=clean_env()) as process:
        assert process.stdout.readline() == b"live\n"
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert session.sh("echo free") == "free\n"


def test_blob_put_and_get(fleet, tmp_path):
    data, tenant = os.urandom(700_000), unique()
    (tmp_path / "file").write_bytes(data)
    blob = fleet.cli("blob", "put", "--tenant", tenant, tmp_path / "file").stdout.strip()
    assert blob == "sha256:" + hashlib.sha256(data).hexdigest()
    assert fleet.cli("blob", "get", blob, "--tenant", tenant, text=False).stdout == data
    assert "has no blob" in fleet.cli("blob", "get", blob).stderr

    (fleet.blobs / tenant / "blobs" / blob[7:]).write_text("tampered")
    damaged = fleet.cli("blob", "get", blob, "--tenant", tenant)
    assert damaged.returncode == 1 and "damaged" in damaged.stderr


def test_status(new_fleet):
    fleet = new_fleet()
    fleet.session().sh("true")
    status = fleet.status()
    assert [(w["id"], w["state"], w["alive"]) for w in status["workers"]] == [
        ("w1", "ready", True),
        ("w2", "ready", True),
    ]
    assert sum(worker["sessions"] for worker in status["workers"]) == 1
    assert status["schedulers"][0]["partitions"] == "0,1,2,3"
    assert status["stats"] == {"admitted": 1, "completed": 1}
    assert "1 admitted, 1 completed" in fleet.cli("status").stdout


@pytest.mark.both_builds
def test_dev_runs_a_fleet_on_the_built_in_broker(tmp_path):
    folder = tmp_path / "with a space"
    folder.mkdir()
    with dev(folder, "--lease-sec", "2") as process:
        assert "keeps only 5 MiB a partition" in (folder / "dev.log").read_text()
        assert "boxfleet dev --brokers localhost:9092" in (folder / "dev.log").read_text()
        threads = [path.read_text() for path in Path(f"/proc/{process.pid}").glob("task/*/status")]
        [broker] = [status for status in threads if "rdk:mock" in status]
        assert int(re.search(r"SigBlk:\s(\w+)", broker)[1], 16) >> (signal.SIGCHLD - 1) & 1
        env = dev_variables(folder)
        assert list(env)[:3] == ["BOXFLEET_BROKERS", "BOXFLEET_REDIS", "BOXFLEET_BLOBS"]
        assert env["BOXFLEET_BUILTIN_BROKER"] == env["BOXFLEET_BROKERS"]
        assert int(env["BOXFLEET_REDIS"].rpartition(":")[2]) < first_ephemeral_port()
        hello = boxfleet("exec", "-s", "a", "echo hi", env=clean_env(**env))
        assert (hello.stdout, hello.stderr) == ("hi\n", "")
        assert "another `boxfleet dev`" in boxfleet("dev", cwd=folder).stderr

        # 24 MB of jobs and 12 MB of output, each through one partition. One command's output fits
        # in what the broker keeps, so that it does not matter how fast it is read.
        job = {"type": "exec", "session": "a", "command": "wc -c", "stdin": "x" * 600_000}
        done = boxfleet("submit", input=(json.dumps(job) + "\n") * 40, cwd=folder)
        assert [result["stdout"] for result in results_of(done)] == ["600000\n"] * 40
        for _ in range(4):
            flood = boxfleet("exec", "-s", "a", "head -c 3000000 /dev/zero", cwd=folder)
            assert (len(flood.stdout), flood.stderr) == (3_000_000, "")
        [large] = results_of(
            boxfleet("submit", input=json.dumps(job | {"stdin": "x" * 10**6}), cwd=folder)
        )
        assert "built-in broker" in large["error"]["message"]

        for pid in descendants(process.pid):
            if process_name(pid) == "boxfleet":
                os.kill(pid, signal.SIGKILL)
        assert boxfleet("exec", "-s", "a", "echo back", cwd=folder).stdout == "back\n"


def test_a_command_that_missed_records_says_so(fleet):
    topic = fleet.create_topic(fleet.topic("results") + ".gap")
    session = fleet.session()
    hold = session.job(
        "exec", command="touch begun; until [ -e go ]; do sleep 0.02; done", reply_to=topic
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(fleet.cli_argv("submit"), env=clean_env(), text=True, **pipes) as process:
        print(json.dumps(hold), file=process.stdin, flush=True)
        workspace = fleet.await_file(session, "begun").parent
        suspend(process)
        # A fetch that was waiting at the broker may take the first, but none of the others.
        for _ in range(4):
            fleet.client.send_raw(b"x" * 900_000, topic=topic)
        [deletion] = fleet.admin.delete_records([TopicPartition(topic, 0, 4)]).values()
        deletion.result(60)
        process.send_signal(signal.SIGCONT)
        (workspace / "go").touch()
        assert "RECORDS WERE LOST" in process.communicate()[1]


@pytest.mark.exhaustive
def test_dev_starts_although_its_broker_stalls_while_the_scheduler_joins(tmp_path):
    log = tmp_path / "dev.log"
    with log.open("w") as out:
        options = {"cwd": tmp_path, "stdout": out, "stderr": out, "env": clean_env()}
        with subprocess.Popen([BOXFLEET, "dev", "--workers=1"], **options) as process:
            try:
                wait_for(lambda: "reading boxfleet.jobs" in log.read_text(), "the scheduler")
                time.sleep(1.5)  # the broker answers a join after 3 s, which is also its timeout
                process.send_signal(signal.SIGSTOP)
                time.sleep(3)
                process.send_signal(signal.SIGCONT)
                wait_for(lambda: "is ready" in log.read_text(), "the fleet")
            finally:
                process.terminate()


def test_dev_on_a_real_broker(brokers, tmp_path):
    name = unique()
    topics = [f"--{t}-topic={name}.{t}" for t in ("jobs", "results", "control", "dead")]
    with dev(tmp_path, "--brokers", brokers, "--workers", "1", "--group", name, *topics):
        assert "built-in" not in (tmp_path / "dev.log").read_text()
        assert boxfleet("exec", "-s", "a", *topics, "echo hi", cwd=tmp_path).stdout == "hi\n"


def test_dev_keeps_workspaces_across_a_restart_and_ends_a_command_that_outlasts_it(tmp_path):
    with dev(tmp_path, "--drain-sec", "2"):
        assert boxfleet("exec", "-s", "a", "echo mine > file", cwd=tmp_path).returncode == 0
        job = {"type": "exec", "session": "b", "argv": ["sh", "-c", HOLD, unique()]}
        (tmp_path / "job").write_text(json.dumps(job | {"timeout_sec": 600}))
        with subprocess.Popen([BOXFLEET, "submit", "job"], cwd=tmp_path, env=clean_env()) as sender:
            try:
                wait_for(lambda: job["argv"] in map(command_line, descendants(os.getpid())), "it")
            finally:
                sender.kill()
    assert not [*tmp_path.glob(".boxfleet/sandboxes/*/bf-*")]
    with dev(tmp_path):
        assert boxfleet("exec", "-s", "a", "cat file", cwd=tmp_path).stdout == "mine\n"


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ({"mounts": [{"source": "/a", "target": "/workspace/"}]}, "cannot replace the workspace"),
        ({"mounts": [{"source": "/a/{session}", "target": "/a"}]}, "only placeholder"),
        ({"mounts": [{"source": "/{tenant}", "target": "/a"}], "warm": 1}, "warm must be 0"),
        ({"runtime": "runsc"}, "not a key of the backend bubblewrap"),
        ({"root": True}, "root needs an image"),
        ({"user_name": "a:b"}, "user_name must be 1 to 32"),
        ({"user_name": "root"}, "cannot be root"),
        ({"backend": "docker", "home": "/h"}, "home needs root on the backend docker"),
        ({"home": "/home/../etc"}, "plain absolute path"),
        ({"home": "/tmp/me"}, "outside /tmp"),
        ({"home": "/h", "mounts": [{"source": "/a", "target": "/h/a"}]}, "overlaps the mount"),
        ({"writable_dirs": ["/code"]}, "writable_dirs needs root"),
        ({"read_only_root": False}, "set root and image"),
        ({"network": "open"}, "with docker and kubernetes"),
        ({"network": {"allow": ["http://a/"]}}, "network.allow"),
    ],
)
def test_a_wrong_profile_is_refused(tmp_path, profile, cause):
    (tmp_path / "c.yaml").write_text(json.dumps({"profiles": {"p": profile}}))
    assert cause in boxfleet("worker", "--config", tmp_path / "c.yaml").stderr
