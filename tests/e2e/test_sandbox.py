"""What a bubblewrap sandbox sees, and what happens when it or its channel breaks."""

import os
import signal
import subprocess

import pytest

from harness.channel import ChannelProxy, cut_channel
from harness.client import expect_error, expect_ok
from harness.util import BOXFLEET, HOLD, clean_env, is_running, peak_mib, wait_for

pytestmark = pytest.mark.both_builds


def test_it_has_its_own_namespaces_and_no_privileges(fleet, session):
    kinds = ["user", "pid", "net", "mnt", "ipc", "uts"]
    inside = session.sh("cd /proc/self/ns; readlink " + " ".join(kinds)).split()
    assert len(inside) == 6 and not set(inside) & {os.readlink(f"/proc/self/ns/{k}") for k in kinds}

    status = dict(line.split(":\t", 1) for line in session.sh("cat /proc/self/status").splitlines())
    assert {status[key] for key in ("CapEff", "CapPrm", "CapBnd")} == {"0" * 16}
    assert status["NoNewPrivs"] == "1" and int(status["SigIgn"], 16) == 0
    assert session.sh("whoami; id -u; touch mine") == "sandbox\n1000\n"
    assert (fleet.workspace(session) / "mine").stat().st_uid != 0


def test_it_has_no_network(fleet, session):
    assert session.sh("tail -n +3 /proc/net/dev | cut -d: -f1").split() == ["lo"]
    attempt = session.exec(f"exec 3<>/dev/tcp/127.0.0.1/{fleet.server.port}")
    assert "refused" in attempt["stderr"]


def test_it_sees_nothing_private_and_writes_only_its_own(new_fleet):
    fleet = new_fleet(workers=1, env={"WORKER_SECRET": "hunter2"})
    neighbour, session = fleet.session(), fleet.session()
    neighbour.sh("touch /workspace/theirs /tmp/theirs")

    top = set(session.sh("ls /").split()) - {"lib32", "lib64"}
    assert top == {"bin", "dev", "etc", "lib", "proc", "sbin", "tmp", "usr", "workspace"}
    etc = {"alternatives", "fonts", "group", "hosts", "ld.so.cache", "passwd", "ssl"}
    assert set(session.sh("ls /etc").split()) <= etc
    assert session.sh("ls -A /workspace/ /tmp/ | grep -v :; true").strip() == ""
    variables = {line.split("=")[0] for line in session.sh("env").splitlines()}
    assert variables == {"HOME", "LANG", "PATH", "PWD", "SHLVL", "USER", "_"}
    assert session.run("exec", argv=["ls", "/proc/self/fd"])["stdout"] == "0\n1\n2\n3\n"
    for path in ("/usr/x", "/x", "/etc/passwd"):
        assert "Read-only" in session.exec(f"touch {path}")["stderr"]
    for command in ("ls /proc/1/fd", "cat /proc/1/environ", "ls /proc/$PPID/fd"):
        assert "denied" in session.exec(command)["stderr"]


def test_a_profile_chooses_shell_and_mounts(new_fleet, tmp_path_factory):
    profile = {
        "shell": "sh",
        "mounts": [
            {"source": "/usr/{tenant}", "target": "/data", "mode": "ro"},
            {"source": "/missing", "target": "/off", "mode": "none"},
        ],
    }
    fleet = new_fleet(workers=1, profiles={"default": {}, "data": profile})
    session = fleet.session(tenant="share", profile="data")
    assert session.sh("echo $0; ls /data") == "sh\n" + session.sh("ls /usr/share")
    assert fleet.session().sh("echo $0; test ! -e /data") == "bash\n"

    # Without the field a session keeps its profile.
    assert fleet.session(session.name, tenant="share").sh("echo $0") == "sh\n"
    expect_error(session.exec("true", profile="default"), "rejected", "invalid_job", '"data"')
    broken = fleet.session(tenant="no-such-folder", profile="data").exec("true")
    expect_error(broken, "failed", "sandbox_failed", "/usr/no-such-folder")


def test_without_user_namespaces_the_worker_refuses_to_start(fleet, tmp_path):
    blocked = ["bwrap", "--unshare-user", "--disable-userns", "--uid", "7", "--dev-bind", "/", "/"]
    worker = [BOXFLEET, "worker", "--config", fleet.config_path, "--state-dir", tmp_path]
    done = subprocess.run(
        blocked + worker + ["--id", "blocked"],
        capture_output=True,
        text=True,
        env=clean_env(),
        timeout=60,
    )
    assert done.returncode == 1
    assert "user namespaces" in done.stderr and "user.max_user_namespaces" in done.stderr
    assert not fleet.redis.exists("bf:worker:blocked")


@pytest.mark.parametrize("stream", [False, True])
def test_an_output_flood_takes_bounded_memory(new_fleet, stream):
    # ASan would keep freed memory in quarantine.
    fleet = new_fleet(workers=1, env={"ASAN_OPTIONS": "quarantine_size_mb=1"})
    session = fleet.session()
    session.sh("true")
    [worker] = fleet.workers
    before = peak_mib(worker.pid)
    result = session.exec("timeout 5 yes; yes | head -c 70000000", stream=stream, timeout_sec=200)

    assert result["stdout_truncated"] and len(result["stdout"]) <= 65536
    assert result["stdout_bytes"] > 70_000_000
    assert session.sh(f"stat -c %s {result['stdout_path']}") == f"{64 << 20}\n"
    if stream:
        assert result["stream_truncated"]
        assert sum(map(len, fleet.client.streamed(result["id"]))) == 64 << 20
    assert peak_mib(worker.pid) - before < 32
    assert peak_mib(worker.guests()[0]) < 32
    assert fleet.redis.info("memory")["used_memory_peak"] < 16 << 20


@pytest.mark.parametrize("ends_while_cut", [False, True])
def test_after_a_cut_channel_the_job_gives_its_real_status(fleet, session, ends_while_cut):
    job = session.start(f"echo once >> runs; echo before; {HOLD}; echo after; touch over; exit 9")
    workspace = fleet.await_file(session, "begun").parent
    worker = fleet.worker_of(session)
    if ends_while_cut:
        worker.signal(signal.SIGSTOP)
    assert cut_channel(fleet, session)
    (workspace / "go").touch()
    fleet.await_file(session, "over")
    worker.signal(signal.SIGCONT)

    result = fleet.client.result(job)
    assert (result["exit_code"], result["stdout"]) == (9, "before\nafter\n")
    assert session.sh("cat runs") == "once\n"


def test_a_stream_that_crossed_a_cut_is_flagged(fleet, session):
    job = session.start(f"{HOLD}; echo after", stream=True)
    workspace = fleet.await_file(session, "begun").parent
    assert cut_channel(fleet, session)
    (workspace / "go").touch()
    result = expect_ok(fleet.client.result(job))
    assert result["stream_truncated"] and result["stdout"] == "after\n"


def test_a_silent_command_outlasts_a_proxy_that_drops_idle_connections(fleet, session):
    session.sh("true")
    proxy = ChannelProxy(fleet, session, idle_sec=3)
    wait_for(lambda: proxy.connections, "the worker to attach through the proxy")
    assert session.sh("sleep 10; echo done") == "done\n"
    assert (proxy.connections, proxy.idle_drops) == (1, 0)


def test_the_guest_refuses_a_wrong_secret_and_an_older_fence(fleet, session):
    session.sh("true")
    proxy = ChannelProxy(fleet, session)
    session.sh("true")
    assert proxy.hello["fence"] == int(fleet.session_record(session)["fence"])
    assert not proxy.greet(secret=proxy.hello["secret"][:-1])
    assert not proxy.greet(fence=proxy.hello["fence"] - 1)
    assert session.exec("true")["sandbox_state"] == "reused" and proxy.connections == 1
    assert proxy.greet()


def kill_guest(worker):
    [guest] = worker.guests()
    os.kill(guest, signal.SIGKILL)
    wait_for(lambda: not is_running(guest), "the guest to die")


def test_when_a_sandbox_dies_its_job_is_lost_and_the_next_says_reset(new_fleet):
    fleet = new_fleet(workers=1)
    session = fleet.session()
    job, queued = session.start(HOLD), session.start("ls")
    fleet.await_file(session, "begun")
    kill_guest(fleet.workers[0])
    lost = expect_error(fleet.client.result(job), "lost", "sandbox_lost", "retry")
    assert lost["exit_code"] is None
    after = expect_ok(fleet.client.result(queued))
    assert (after["sandbox_state"], after["stdout"]) == ("reset", "")

    session.sh("touch first")
    job = session.start(f"if [ -e first ]; then {HOLD}; fi; echo again", retry=True)
    fleet.await_file(session, "begun")
    kill_guest(fleet.workers[0])
    again = expect_ok(fleet.client.result(job))
    assert (again["sandbox_state"], again["stdout"], again["attempt"]) == ("reset", "again\n", 2)
