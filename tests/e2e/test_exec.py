"""The fields of an exec job, and commands that break runners."""

import base64

import pytest

from harness.client import expect_error, expect_ok
from harness.util import wait_for

pytestmark = pytest.mark.both_builds


def test_exit_code_and_both_streams(session):
    result = session.exec("echo out; echo err >&2; exit 3")
    assert (result["status"], result["ok"], result["exit_code"]) == ("completed", False, 3)
    assert (result["stdout"], result["stderr"], result["signal"]) == ("out\n", "err\n", None)
    assert session.exec("true")["sandbox_state"] == "reused"


def test_argv_passes_through_no_shell(session):
    result = session.run("exec", argv=["printf", "%s|", "a b", "$HOME", "", "*"])
    assert result["stdout"] == "a b|$HOME||*|"


def test_a_missing_program_exits_127_and_a_plain_file_126(session):
    missing = session.run("exec", argv=["no-such-program"])
    assert missing["exit_code"] == 127 and "no-such-program: command not found" in missing["stderr"]
    assert session.run("exec", argv=["./nor/this"])["exit_code"] == 127
    session.sh("touch plain")
    assert session.run("exec", argv=["./plain"])["exit_code"] == 126


def test_death_by_a_signal_is_completed_and_not_ok(session):
    result = session.exec("kill -SEGV $$")
    assert (result["status"], result["ok"]) == ("completed", False)
    assert (result["exit_code"], result["signal"]) == (None, 11)


def test_workdir_is_made_and_may_be_relative(session):
    assert session.sh("pwd") == "/workspace\n"
    assert session.sh("pwd", workdir="a/../b c/d") == "/workspace/b c/d\n"
    assert session.sh("pwd", workdir="~/e") == "/workspace/e\n"
    assert session.sh("pwd", workdir="/tmp/x") == "/tmp/x\n"
    expect_error(session.exec("true", workdir="/usr/new"), "rejected", "invalid_job", "workdir")


def test_env_takes_numbers_and_booleans_and_lasts_one_job(session):
    env = {"S": "a b\n$x", "N": 7, "F": 1.50, "B": True, "BIG": 10**30, "GONE": None}
    shown = session.sh('echo "$S|$N|$F|$B|$BIG|${GONE-unset}"', env=env)
    assert shown == f"a b\n$x|7|1.5|true|{10**30}|unset\n"
    assert session.sh('echo "${S-unset}"', env={"PATH": "/nowhere"}) == "unset\n"


@pytest.mark.parametrize("limit", [0, 7, 1000, 1001, 1002, 1003])
def test_long_output_keeps_head_and_tail_and_is_truncated_between_characters(session, limit):
    result = session.exec(
        "python3 -c \"print('A' + '報' * 9999 + 'Z', end='')\"", output_limit=limit
    )
    assert result["stdout_truncated"] and not result["stderr_truncated"]
    assert len(result["stdout"].encode()) <= limit and "output_lossy" not in result
    assert result["stdout"][:1] + result["stdout"][-1:] == ("AZ" if limit else "")
    assert result["stdout_bytes"] == 29999
    whole = session.sh(f"cat {result['stdout_path']}")
    assert whole == "A" + "報" * 9999 + "Z"


def test_output_of_exactly_the_limit_is_whole(session):
    result = session.exec("head -c 65536 /dev/zero | tr '\\0' x >&2")
    assert (result["stderr"], result["stderr_truncated"]) == ("x" * 65536, False)


def test_a_timeout_beyond_the_profiles_is_clamped_with_a_warning(new_fleet):
    session = new_fleet(workers=1, profiles={"default": {"max_timeout_sec": 0.3}}).session()
    result = session.exec("sleep 60", timeout_sec="90")
    assert result["status"] == "timed_out" and "0.3" in result["warnings"][0]


def test_a_job_that_killed_its_shim_still_times_out(session):
    result = session.exec("kill -9 $PPID; sleep 605 & sleep 605", timeout_sec=0.5)
    assert result["status"] == "timed_out"
    wait_for(lambda: session.sleepers(605) == 0, "its processes to end")


def test_output_is_streamed_before_the_command_ends(fleet, session):
    client = fleet.client
    job = session.start(
        r"printf 'a\345\240'; until [ -e go ]; do sleep 0.02; done; printf '\261b'; echo e >&2",
        stream=True,
        output_limit=2,
        meta={"n": 1},
    )
    first = client.read_until(lambda: client.outputs[job])[0]
    assert (first["data"], first["meta"]) == ("a", {"n": 1}) and not client.results[job]
    (fleet.workspace(session) / "go").touch()
    result = expect_ok(client.result(job))
    assert "".join(client.streamed(job)) == "a報b"
    assert client.streamed(job, "stderr") == ["e\n"]
    assert result["stdout_truncated"] and not result["stream_truncated"]


def test_a_long_stream_arrives_whole_and_in_order(fleet, session):
    result = expect_ok(session.exec("seq 1000000", stream=True, output_encoding="base64"))
    data = b"".join(map(base64.b64decode, fleet.client.streamed(result["id"])))
    assert data == "".join(f"{n}\n" for n in range(1, 1000001)).encode()


def test_merged_output_is_in_the_order_written_also_in_a_stream(fleet, session):
    command = "for n in $(seq 500); do echo o$n; echo e$n >&2; done; echo last > /dev/stderr"
    result = expect_ok(session.exec(command, merge_output=True, stream=True))
    written = "".join(f"o{n}\ne{n}\n" for n in range(1, 501)) + "last\n"
    assert (result["stdout"], result["stderr"]) == (written, "")
    assert "".join(fleet.client.streamed(result["id"])) == written
    missing = session.run("exec", argv=["no-such-program"], merge_output=True)
    assert "not found" in missing["stdout"]


def test_without_root_only_the_default_user_may_be_named(session):
    own = session.sh("id -u")
    assert session.sh("id -u", user=int(own)) == session.sh("id -u", user="sandbox") == own
    for user in ("root", 0, "nobody-at-all"):
        for result in (
            session.exec("touch ran", user=user),
            session.file("write", "ran", content="", user=user),
            session.process("start", "p", command="touch ran", user=user),
        ):
            expect_error(result, "rejected", "invalid_job", '"root: true"')
    assert session.sh("ls") == ""
    assert not session.exec("sudo -n true")["ok"]


def cancel(fleet, session, target, **options):
    job = {"type": "cancel", "target": target, "tenant": session.common["tenant"]}
    return expect_ok(fleet.client.run(job, **options))["target_state"]


@pytest.mark.parametrize("topic", ["jobs", "control"])
def test_cancel_ends_a_running_and_a_queued_job(fleet, session, topic):
    running = session.start("echo so far; setsid sleep 606 & touch begun; sleep 606")
    queued = session.start("touch ran")
    fleet.await_file(session, "begun")
    wait_for(lambda: fleet.session_record(session)["queued"] == "1", "the second job")
    assert cancel(fleet, session, queued, topic=fleet.topic(topic)) == "queued"
    assert cancel(fleet, session, running, topic=fleet.topic(topic)) == "running"

    assert fleet.client.result(queued)["status"] == "cancelled"
    result = fleet.client.result(running)
    assert (result["status"], result["stdout"], result["exit_code"]) == (
        "cancelled",
        "so far\n",
        None,
    )
    assert session.sleepers(606) == 0 and session.sh("ls") == "begun\n"
    assert cancel(fleet, session, running) == "finished"


def test_a_cancel_that_comes_first_is_remembered_in_its_tenant_only(fleet, session):
    assert cancel(fleet, session, "early") == "unknown"
    assert fleet.session(tenant="other").exec("true", id="early")["ok"]
    fleet.client.send(session.job("exec", command="touch ran", id="early"))
    assert fleet.client.result("early", nth=1)["status"] == "cancelled"
    assert session.sh("ls") == ""
