"""The session job, checkpoints, hibernation, and specs that change."""

import json
import os
import time
from datetime import datetime

import pytest

from harness.client import expect_error, expect_ok
from harness.util import HOLD, SKILL, public_folder, wait_for


def checkpoint_time(fleet, session):
    return datetime.fromisoformat(fleet.session_record(session)["checkpoint_at"]).timestamp()


def test_status_bypasses_the_queue(fleet, session):
    unknown = expect_ok(session.op("status"))["session_info"]
    assert (unknown["state"], unknown["active"]) == ("new", []) and "sandbox" not in unknown
    wait_for(lambda: "worker" not in fleet.session_record(session), "its place to be given back")
    assert session.op("status")["session_info"] == unknown
    expect_ok(session.register(SKILL))
    expect_ok(session.activate("kept"))
    running, queued = session.start(HOLD), session.start("true")
    workspace = fleet.await_file(session, "begun").parent
    [sandbox] = (name for name in fleet.guests() if fleet.site.workspace(fleet, name) == workspace)
    info = expect_ok(session.op("status"))["session_info"]
    assert info.pop("checkpoint_at") and info == {
        **{"state": "busy", "job": running, "queued": 1, "active": ["kept"], "profile": "default"},
        **{"worker": fleet.worker_of(session).name, "sandbox": sandbox},
        **{"cpus": 1, "memory_mb": 512, "pids": 512, "workspace_mb": 4096, "network": "none"},
        **{"root": False, "max_timeout_sec": 3600},
        **{"on_ttl": "close", "auto_resume": False, "paused": False},
    }
    (workspace / "go").touch()
    expect_ok(fleet.client.result(queued))
    saved_at = expect_ok(session.op("hibernate"))["checkpoint_at"]
    fleet.await_state(session, "hibernated")
    info = session.op("status")["session_info"]
    assert (info["state"], info["checkpoint_at"]) == (
        "hibernated",
        saved_at,
    ) and "worker" not in info


def test_an_unchanged_workspace_is_not_stored_again(fleet, session):
    assert "checkpoint_at" not in expect_ok(session.op("checkpoint"))
    first = expect_ok(session.exec("echo a > file; touch -r file stamp"))["snapshot"]
    stored = set((fleet.blobs / session.common["tenant"]).glob("logs/*/*/*"))
    for op in ("checkpoint", "hibernate", "hibernate"):
        assert expect_ok(session.exec("cat file"))["snapshot"] == first
        assert expect_ok(session.op(op))["snapshot"] == first
    assert set((fleet.blobs / session.common["tenant"]).glob("logs/*/*/*")) == stored

    # The size and the time stay as they were.
    session.sh("echo b > file; touch -r stamp file")
    expect_ok(session.op("hibernate"))
    assert session.sh("cat file") == "b\n"


def test_a_sparse_file_stays_sparse_and_what_cannot_be_saved_is_named(session):
    deep = "python3 -c \"import os; [os.mkdir(d) or os.chdir(d) for d in ['d' * 50] * 90]\""
    made = expect_ok(session.exec(f"truncate -s 200M sparse; echo end >> sparse; {deep}"))
    assert not made["saved"] and "too long" in made["warnings"][0]
    saved = session.op("hibernate")
    assert saved["status"] == "completed" and not saved["ok"] and "too long" in saved["warnings"][0]
    after = expect_ok(session.exec("du -k sparse; tail -c 4 sparse"))
    assert after["sandbox_state"] == "rolled_back" and "ddd/ddd" in after["warnings"][0]
    assert int(after["stdout"].split()[0]) < 100 and after["stdout"].endswith("end\n")


def test_an_idle_session_hibernates_and_a_changed_one_is_checkpointed(new_fleet):
    profiles = {"default": {"idle_sec": 0.5}, "saved": {"checkpoint_sec": 0.3, "idle_sec": 0}}
    fleet = new_fleet(workers=1, profiles=profiles)
    idle, saved = fleet.session(), fleet.session(profile="saved")
    idle.sh("touch mine")
    fleet.await_state(idle, "hibernated")
    assert not fleet.site.sandboxes(fleet) and fleet.redis.hget("bf:worker:w1", "sessions") == "0"
    assert idle.sh("ls") == "mine\n"

    saved.sh("touch mine")
    wait_for(lambda: fleet.session_record(saved).get("checkpoint_at"), "the checkpoint")
    fleet.kill_guest(saved)
    wait_for(lambda: "sandbox" not in fleet.session_record(saved), "the worker to notice")
    after = expect_ok(saved.exec("ls"))
    assert (after["sandbox_state"], after["stdout"]) == ("restored", "mine\n")

    # What a process in the background writes is saved too, and is never said to be all.
    saved.sh("setsid sh -c 'sleep 1; touch late; while sleep 0.1; do touch mine; done' &")
    late = fleet.await_file(saved, "late").stat().st_mtime
    wait_for(lambda: checkpoint_time(fleet, saved) > late + 0.1, "a checkpoint with the late file")
    fleet.kill_guest(saved)
    wait_for(lambda: "sandbox" not in fleet.session_record(saved), "the worker to notice")
    after = expect_ok(saved.exec("ls"))
    assert (after["sandbox_state"], after["stdout"]) == ("rolled_back", "late\nmine\n")


def test_a_session_that_is_never_idle_still_gets_checkpoints(new_fleet):
    fleet = new_fleet(workers=1, profiles={"default": {"checkpoint_sec": 0.2}})
    session = fleet.session()
    jobs = [session.job("exec", command=f"sleep 0.1; touch {n}") for n in range(10)]
    fleet.client.send_many([*jobs, session.job("exec", command=HOLD)])
    fleet.await_file(session, "begun")
    fleet.kill_guest(session)
    after = expect_ok(session.exec("ls"))
    assert after["sandbox_state"] == "rolled_back" and "0" in after["stdout"].split()


def test_a_failed_checkpoint_keeps_the_sandbox(new_fleet):
    fleet = new_fleet(
        workers=1, checkpoint_max_bytes=1_000_000, profiles={"default": {"idle_sec": 0.3}}
    )
    session = fleet.session()
    session.sh("head -c 2000000 /dev/urandom > big")
    expect_error(session.op("hibernate"), "rejected", "too_large", "checkpoint_max_bytes")
    wait_for(lambda: "hibernating it" in fleet.workers[0].log(), "the idle hibernation to fail")
    assert session.exec("rm big")["sandbox_state"] == "reused"
    fleet.await_state(session, "hibernated")


def test_a_record_of_a_later_format_is_left_alone(fleet, session):
    session.sh("true")
    expect_ok(session.op("hibernate"))
    fleet.await_state(session, "hibernated")
    [path] = (fleet.blobs / session.common["tenant"]).glob("sessions/*.json")
    later = json.dumps(json.loads(path.read_text()) | {"format": 3})
    path.write_text(later)
    expect_error(session.exec("true"), "failed", "store_failed", "upgrade")
    assert path.read_text() == later


@pytest.mark.parametrize("kind", ["exec", "process"])
def test_a_session_is_forgotten_retain_sec_after_its_last_work_has_ended(new_fleet, kind):
    fleet = new_fleet(workers=1, profiles={"default": {"idle_sec": 0.2, "retain_sec": 3}})
    session, work = fleet.session(), "touch mine; sleep 3"
    session.sh(work) if kind == "exec" else session.spawn("p", work)
    wait_for(lambda: not fleet.session_record(session), "the retention to end")
    [record] = fleet.blobs.glob("default/sessions/*.json")
    assert json.loads(record.read_text())["expires_ms"] < 1000 * time.time()
    assert not fleet.redis.exists("bf:_tenant:default")
    assert not fleet.redis.keys(f"*{session.name}*") and not fleet.redis.zcard("bf:sessions")
    assert session.sh("ls") == ""


def test_a_session_moves_to_the_worker_that_serves_its_new_profile(new_fleet):
    fleet = new_fleet(workers=1, no_worker_sec=1)
    fleet.reconfigure(other={"shell": "sh"})
    other = fleet.add("worker", "w2")
    session = fleet.session()
    session.sh("echo mine > file")
    jobs = [session.start("cat file; echo $0", profile="other"), session.start("echo $0")]
    first, second = (expect_ok(fleet.client.result(job)) for job in jobs)
    assert (first["worker"], first["sandbox_state"], first["stdout"]) == (
        "w2",
        "restored",
        "mine\nsh\n",
    )
    assert second["stdout"] == "sh\n"

    other.stop()
    expect_error(session.exec("true"), "failed", "no_worker", '"other"')
    assert session.sh("cat file", profile="default") == "mine\n"


def test_only_a_newer_spec_that_differs_in_effect_recreates_a_sandbox(new_fleet):
    def state_on(name):
        """Leaves that worker the only one, and runs a job."""
        for worker in workers:
            if worker.name != name:
                worker.stop()
        result = expect_ok(session.exec("cat file"))
        assert (result["worker"], result["stdout"]) == (name, "mine\n")
        return result["sandbox_state"]

    def replace(name, **profile):
        fleet.reconfigure(default=profile)
        workers.append(fleet.add("worker", name))
        return state_on(name)

    fleet = new_fleet(workers=1)
    workers, session = list(fleet.workers), fleet.session()
    session.sh("echo mine > file")
    off = {"source": "/usr/share", "target": "/data", "mode": "none"}
    assert replace("w2", mounts=[off], max_timeout_sec=99, memory_mb=512) == "reused"
    assert replace("w3", mounts=[off | {"mode": "ro"}]) == "restored"
    assert replace("w4", memory_mb=256) == "restored"


def test_in_a_rollout_a_worker_of_the_old_config_keeps_a_sandbox_of_the_new(new_fleet):
    fleet = new_fleet(workers=1, capacity=1)
    blocker = fleet.session()
    job = blocker.start(HOLD)
    workspace = fleet.await_file(blocker, "begun").parent
    fleet.reconfigure(default={"memory_mb": 300})
    new = fleet.add("worker", "new")
    session = fleet.session()
    assert session.exec("true")["worker"] == "new"
    (workspace / "go").touch()
    expect_ok(fleet.client.result(job))
    expect_ok(blocker.op("close"))
    fleet.await_state(blocker, "idle")
    wait_for(lambda: fleet.redis.hget("bf:worker:w1", "sessions") == "0", "room")

    new.stop()
    after = session.exec("true")
    assert (after["worker"], after["sandbox_state"]) == ("w1", "reused")


def test_a_mount_that_appears_in_the_workspace_is_neither_saved_nor_written(new_fleet):
    with public_folder() as host:
        os.chmod(host, 0o777)
        mounts = [{"source": str(host), "target": "/workspace/data", "mode": "rw"}]
        fleet = new_fleet(workers=1, profiles={"default": {}, "mounted": {"mounts": mounts}})
        session = fleet.session()
        session.sh("mkdir data; echo mine > data/file")
        moved = expect_ok(session.exec("ls data; touch data/hosts", profile="mounted"))
        assert moved["stdout"] == "" and ".boxfleet/displaced/covered" in moved["warnings"][0]
        assert os.listdir(host) == ["hosts"]
        found = session.sh("find . -type f -exec grep -H '' {} + -o -name hosts", profile="default")
        assert found == "./.boxfleet/displaced/covered/data/file:mine\n"
        assert session.sh("ls") == ""
