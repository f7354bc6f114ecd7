"""Commands that keep their working directory and exported variables."""

import base64
import contextlib
import json
import shutil

import pytest

from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.util import HOLD, public_folder, unique, wait_for

SHELLS = ["bash", "dash", "ash"]
STATE = 'echo "$PWD ${A-unset} ${B-unset}"'


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    with public_folder() as folder:
        shutil.copy("/bin/busybox", folder / "ash")
        mounts = [{"source": str(folder), "target": "/opt/busybox"}]
        profiles = {
            "default": {"env": {"B": "profile"}},
            "bash": {"shell": "bash"},
            "dash": {"shell": "dash"},
            "ash": {"shell": "/opt/busybox/ash", "mounts": mounts},
        }
        made = Fleet(brokers, tmp_path_factory.mktemp("fleet"), workers=1, profiles=profiles)
        with contextlib.closing(made):
            yield made


@pytest.mark.parametrize("shell", SHELLS)
def test_state_is_kept_however_the_script_ends(fleet, shell):
    session = fleet.session(profile=shell)
    endings = {
        "true": 0,
        "exit 3": 3,
        "set -eu; false; export A=late": 1,
        "no-such-program": 127,
        "trap 'echo mine' EXIT; (exit 4)": 4,
        "exec >/dev/null 8>file 9>file # \\": 0,
        "set -aC; cat <<E\nunfinished": 0,
        "\nif then": 2,
        f"# {'x' * 200_000}": 0,
    }
    for n, (ending, exit_code) in enumerate(endings.items()):
        script = f"mkdir /tmp/{n}; cd /tmp/{n}; export A={n}; B=local; unset HOME; {ending}"
        result = session.exec(script, context="c")
        assert (result["exit_code"], result.get("warnings")) == (exit_code, None), result
        assert session.sh(f"{STATE} ${{HOME-none}}", context="c") == f"/tmp/{n} {n} unset none\n"
    assert (
        session.sh("cat /tmp/*/file; env | grep -c boxfleet_; cd -", context="c") == "0\n/tmp/7\n"
    )
    assert session.sh(STATE) == session.sh(STATE, context="other") == "/workspace unset unset\n"

    traced = session.exec("set -x; echo $# $0", context="c")
    assert traced["stdout"] == f"0 {shell}\n" and len(traced["stderr"].splitlines()) == 1
    plain, wrapped = (session.exec("\nno-such-program", context=c)["stderr"] for c in (None, "c"))
    assert wrapped.replace("eval: ", "") == plain or shell == "ash"  # only its eval counts lines


@pytest.mark.parametrize("shell", SHELLS)
def test_values_and_directories_are_any_bytes(fleet, shell):
    session = fleet.session(profile=shell)
    values = [
        bytes(range(1, 256)),
        b"a\n/b\nexport C='d'\n",
        b"$'x' \"\\\" `y` \\",
        "é".encode(),
        b"",
    ]
    for value in values:
        script = 'v=$(cat; echo .); export A="${v%.}"'
        session.sh(script, context="c", stdin_base64=base64.b64encode(value).decode())
        argv = ["printenv", "A"]
        shown = session.exec(None, argv=argv, context="c", output_encoding="base64")["stdout"]
        assert base64.b64decode(shown) == value + b"\n"
    session.sh("""d=$(printf "a\\n\\377' b"); mkdir "$d"; cd "$d"; touch here""", context="c")
    expect_ok(session.op("hibernate"))
    assert session.sh("ls", context="c") == "here\n"


def test_a_jobs_env_and_workdir_hold_for_that_command(session):
    session.sh("cd /tmp; export A=context", context="c")
    own = {"context": "c", "env": {"A": "job", "B": "job"}, "workdir": "sub"}
    assert session.sh(STATE, **own) == "/workspace/sub job job\n"
    assert session.sh(STATE, context="c") == "/tmp context profile\n"
    session.sh("cd ..; A=$A+; unset B", **own)
    assert session.sh(STATE, context="c") == "/workspace job+ unset\n"
    session.sh("unset PATH", context="c")
    expect_ok(session.exec(None, argv=["true"], context="c"))


def test_a_removed_directory_gives_one_warning(session):
    session.sh("mkdir gone; cd gone; export A=1; rmdir ../gone", context="c")
    result = session.exec(STATE, context="c")
    assert result["stdout"] == "/workspace 1 profile\n"
    assert "/workspace/gone is gone" in result["warnings"][0]
    assert "warnings" not in session.exec("test ! -e gone", context="c")


def test_a_shell_that_cannot_report_leaves_the_context_as_it_was(session):
    session.sh("export A=1", context="c")
    for ending in ("exec true", "kill -9 $$", "trap : EXIT; exit"):
        result = session.exec(f"cd /tmp; export A=2; {ending}", context="c")
        assert "did not keep" in result["warnings"][0]
    late = session.exec("export A=2; sleep 700", context="c", timeout_sec=0.2)
    expect_error(late, "timed_out", "timed_out")
    assert session.sh("exec 15>own; export C=secret; cat own", context="c") == ""
    assert session.sh(f"{STATE}; cat own", context="c") == "/workspace 1 profile\n"


def test_parallel_commands_each_add_their_changes(fleet, session):
    held = session.start(f"export A=slow; {HOLD}", context="c", parallel=True)
    fleet.await_file(session, "begun")
    session.sh("export B=quick; touch go; cd /tmp", context="c")
    expect_ok(fleet.client.result(held))
    assert session.sh(STATE, context="c") == "/tmp slow quick\n"


def test_a_rerun_starts_from_the_context_of_the_first_run(fleet, session):
    session.sh("export A=first", context="c")
    command = f"{STATE}; test -e /tmp/again || {{ {HOLD}; }}"
    held = session.start(command, context="c", parallel=True, retry=True)
    fleet.await_file(session, "begun")
    session.sh("cd /tmp; export A=later; touch again", context="c")
    fleet.kill_guest(session)
    result = expect_ok(fleet.client.result(held))
    assert (result["attempt"], result["stdout"]) == (2, "/workspace first profile\n")
    assert session.sh(STATE, context="c") == "/tmp later profile\n"


def test_contexts_are_bounded(session):
    large = "export A=$(head -c {} /dev/zero | tr '\\0' x)"
    assert "64 KiB" in session.exec(large.format(70_000), context="c")["warnings"][0]
    assert session.sh(STATE, context="c") == "/workspace unset profile\n"
    results = [session.exec(large.format(60_000), context=f"c{n}") for n in range(5)]
    assert 'context "c0" was reset' in results[4]["warnings"][0]
    assert session.sh("echo ${#A}", context="c1") == "60000\n"
    dropped = session.exec("echo ${#A}", context="c0")
    assert (dropped["stdout"], dropped["context_reset"]) == ("0\n", True)
    assert "context_reset" not in session.exec("true", context="c0")

    jobs = [session.start("cd /tmp", context=f"d{n}") for n in range(65)]
    assert (
        'context "d0" was reset' in [session.client.result(job) for job in jobs][-1]["warnings"][0]
    )


def test_a_context_is_in_no_snapshot_and_ends_with_its_session(fleet, session):
    secret = unique("secret")
    session.sh('touch file; cd /tmp; export A="$(cat)"', context="c", stdin=secret)
    named = expect_ok(session.snapshot("save", name="ready"))
    expect_ok(session.snapshot("restore", snapshot=named["snapshot"]))
    assert session.sh(STATE, context="c") == f"/tmp {secret} profile\n"
    assert "contexts" not in fleet.session_record(session)

    fork = fleet.session(tenant=session.common["tenant"])
    expect_ok(fork.snapshot("restore", snapshot="ready"))
    assert fork.sh(f"{STATE}; ls", context="c") == "/workspace unset profile\nfile\n"
    assert fork.exec(f"grep -r {secret} /workspace /tmp")["exit_code"] == 1
    expect_ok(session.op("close"))
    assert session.sh(STATE, context="c") == "/workspace unset profile\n"


@pytest.mark.exhaustive
def test_a_context_outlasts_its_worker_its_sandbox_and_redis(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=1)
    session = fleet.session()
    job = session.start(f"export A=1; {HOLD}; cd /tmp", context="c")
    workspace = fleet.await_file(session, "begun").parent
    fleet.workers[0].kill()
    worker = fleet.add("worker", "w2")
    (workspace / "go").touch()
    expect_ok(fleet.client.result(job))

    assert session.sh(f"{STATE}; export A=2", context="c") == "/tmp 1 unset\n"
    worker.kill()
    fleet.kill_guest(session)
    fleet.add("worker", "w3")
    assert session.sh(f"{STATE}; export A=3", context="c", retry=True) == "/tmp 2 unset\n"

    def is_recorded():
        [record] = fleet.blobs.glob("*/sessions/*.json")
        return b'"A":"3"' in base64.b64decode(json.loads(record.read_text())["fields"]["contexts"])

    wait_for(is_recorded, "the record to have it")
    expect_ok(session.op("hibernate"))
    fleet.await_state(session, "hibernated")
    fleet.redis.flushall()
    assert session.sh(STATE, context="c") == "/tmp 3 unset\n"


def test_a_context_starts_in_start_dir_and_can_be_reset(session):
    def output(command, **fields):
        return expect_ok(session.exec(command, context="c", start_dir="a", **fields))["stdout"]

    assert output("pwd; export A=1; cd /tmp") == "/workspace/a\n"
    assert output("echo $PWD $A") == "/tmp 1\n"
    assert output("echo $PWD $A; export B=2", reset=True) == "/workspace/a\n"
    assert output("echo $PWD $A $B") == "/workspace/a 2\n"
