"""The limits of bubblewrap sandboxes. The conformance suite has running out of memory."""

import contextlib
import os
import re
from pathlib import Path

import pytest

from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.sites import Bubblewrap
from harness.util import HOLD, b64, given_time, public_folder, unique, wait_for

pytestmark = [
    pytest.mark.both_builds,
    pytest.mark.skipif(not Bubblewrap.enforces_memory, reason="needs a user who may make cgroups"),
]

PROFILES = {
    "default": {"cpus": 0.2, "memory_mb": 128, "pids": 30},
    "free": {"cpus": 0, "memory_mb": 0, "pids": 0, "workspace_mb": 0},
    "cramped": {"workspace_mb": 16, "memory_mb": 256},
}


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with contextlib.closing(Fleet(brokers, folder, workers=1, profiles=PROFILES)) as made:
        yield made


def cgroups_of(fleet, session):
    session.sh("true")
    return fleet.site.cgroups(fleet, sandbox_of(fleet, session))


def disk_of(fleet, session):
    return next(fleet.site.folders(fleet, f"{sandbox_of(fleet, session)}/disk"), None)


def sandbox_of(fleet, session):
    return fleet.session_record(session)["sandbox"]


def read(cgroups, *names):
    """The first of these files that one of the cgroups has."""
    paths = [cgroup / name for name in names for cgroup in cgroups]
    return next(path.read_text().strip() for path in paths if path.exists())


def test_a_busy_command_gets_its_share_of_a_core(fleet, session):
    def throttled():
        return int(re.search(r"nr_throttled (\d+)", read(cgroups, "cpu.stat"))[1])

    cgroups = cgroups_of(fleet, session)
    job = session.start("TIMEFORMAT='%R %U %S'; touch begun; time until [ -e go ]; do :; done")
    begun, before = fleet.await_file(session, "begun"), throttled()
    # On a crowded machine there are periods in which it does not even get its share.
    wait_for(lambda: throttled() > before + 10, "the kernel to hold it back in ten periods")
    begun.with_name("go").touch()
    wall, user, system = map(float, fleet.client.result(job)["stderr"].split())
    assert user + system < 0.3 * wall


def test_processes_are_limited_and_the_next_job_works(fleet, session):
    forks = "sh -c 'for n in $(seq 60); do sleep 600 & echo $n; done'; kill -9 -1"
    result = session.exec(forks)
    assert 15 < len(result["stdout"].split()) < 30 and "fork" in result["stderr"]
    assert result["limits_hit"] == ["pids"] and "pids" in result["warnings"][0]
    assert "limits_hit" not in expect_ok(session.exec("true"))
    assert session.spawn("forks", forks).finish()["limits_hit"] == ["pids"]


def test_a_timeout_names_memory_that_is_short_without_a_kill(session):
    reread = "os.system('echo ready; while :; do cat a; done >/dev/null')"
    hold = f"import os; held = b'x' * (100 << 20); {reread}"
    command = f'truncate -s 1G a; python3 -c "{hold}"'
    result = given_time(lambda sec: session.exec(command, timeout_sec=sec), lambda r: r["stdout"])
    assert (result["status"], result["limits_hit"]) == ("timed_out", ["memory_mb"])


def test_there_is_no_swap_beyond_the_memory(fleet, session):
    cgroups = cgroups_of(fleet, session)
    assert read(cgroups, "memory.max", "memory.limit_in_bytes") == str(128 << 20)
    assert read(cgroups, "memory.swap.max", "memory.memsw.limit_in_bytes") in ("0", str(128 << 20))


def test_files_may_be_larger_than_the_memory(fleet):
    fleet.session().sh("dd if=/dev/zero of=big bs=1M count=300; rm big")


def test_zero_is_no_limit(fleet):
    session = fleet.session(profile="free")
    assert cgroups_of(fleet, session) == set() and not disk_of(fleet, session)
    session.sh("for n in $(seq 200); do sleep 600 & done; kill -9 -1")


def test_the_cgroups_go_with_the_sandbox(fleet, session):
    cgroups = cgroups_of(fleet, session)
    assert cgroups and all(cgroup.exists() for cgroup in cgroups)
    job = session.start(f"setsid sleep 600 & {HOLD}")
    fleet.await_file(session, "begun")
    fleet.kill_guest(session)
    expect_error(fleet.client.result(job), "lost", "sandbox_lost")
    wait_for(lambda: not any(cgroup.exists() for cgroup in cgroups), "the cgroups to go")


def test_another_worker_removes_them(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=1)
    session = fleet.session()
    cgroups = cgroups_of(fleet, session)
    fleet.workers[0].kill()
    fleet.add("worker", "w2")
    expect_ok(session.exec("true"))
    assert cgroups_of(fleet, session) == cgroups != set()
    fleet.kill_guest(session)
    wait_for(lambda: not any(cgroup.exists() for cgroup in cgroups), "the cgroups to go")


def test_workspace_and_tmp_share_a_quota(fleet):
    session, neighbour = fleet.session(profile="cramped"), fleet.session(profile="cramped")
    session.sh("echo kept > file; head -c 6M /dev/zero > /tmp/some")
    filled = session.exec("head -c 100M /dev/zero > all; stat -c %s all")
    assert "No space left" in filled["stderr"] and 8 << 20 < int(filled["stdout"]) < 10 << 20
    assert filled["limits_hit"] == ["workspace_mb"] and "workspace_mb" in filled["warnings"][0]
    tidy = neighbour.exec("head -c 100M /dev/zero > all || { rm all; false; }")
    assert "limits_hit" not in tidy and "workspace_mb" in tidy["warnings"][0]
    files = [{"name": "large", "base64": b64(os.urandom(300_000))}]
    expect_error(session.put("t", files), "failed", "disk_full", "workspace is full")
    expect_ok(neighbour.put("t", files))

    session.sh("rm /tmp/some")
    expect_ok(session.put("t", files))
    expect_ok(session.op("hibernate"))
    assert session.sh("cat file; stat -c %s all") == "kept\n" + filled["stdout"]


def test_so_do_empty_files(fleet):
    made = fleet.session(profile="cramped").exec(
        "seq 5000 | xargs touch 2>&1 | tail -1; ls | wc -l"
    )
    assert "No space left" in made["stdout"] and 2000 < int(made["stdout"].split()[-1]) < 2048
    assert made["limits_hit"] == ["workspace_mb"]


def test_a_full_workspace_is_collected(fleet):
    session = fleet.session(profile="cramped")
    session.exec("mkdir -p outbox/t; echo sent > outbox/t/file; cat /dev/zero > all")
    assert [file["name"] for file in expect_ok(session.collect("t"))["files"]] == ["file"]
    assert session.sh("ls outbox/t") == ""


def test_a_disk_takes_only_the_room_of_its_files(fleet, session):
    def mib():
        session.sh("sync -f .")
        return disk_of(fleet, session).stat().st_blocks / 2048

    assert mib() < 1
    session.sh("head -c 20M /dev/urandom > file")
    assert mib() > 20
    session.sh("rm file")
    assert mib() < 1


def test_a_workspace_that_outgrows_a_new_profile_can_only_shrink(fleet):
    session = fleet.session()
    sums = session.sh("head -c 20M /dev/urandom > file; echo kept > /tmp/small; sha256sum file")
    for _ in range(2):
        result = session.exec("sha256sum file; head -c 8k /dev/urandom > more", profile="cramped")
        assert result["stdout"] == sums and "No space left" in result["stderr"]
        expect_ok(session.op("hibernate"))
    filled = session.exec("rm file; head -c 100M /dev/zero > all; stat -c %s all")
    assert filled["saved"] and 14 << 20 < int(filled["stdout"]) < 16 << 20
    assert session.sh("cat /tmp/small") == "kept\n"


def test_so_can_one_with_more_files_than_a_new_profile_holds(fleet):
    session = fleet.session()
    session.sh("seq 20000 | xargs touch")
    assert session.sh("ls | wc -l; ls | xargs rm; echo room > file", profile="cramped") == "20000\n"


def test_hard_links_need_no_room_in_a_restore(fleet):
    session = fleet.session(profile="cramped")
    script = "[os.link('file', str(n)) for n in range(5000)]"
    session.sh(f'head -c 10M /dev/urandom > file; python3 -c "import os; {script}"')
    expect_ok(session.op("hibernate"))
    filled = session.exec("head -c 100M /dev/zero > all; stat -c '%h %s' file all")[
        "stdout"
    ].split()
    assert filled[0] == "5001" and 4 << 20 < int(filled[-1]) < 6 << 20


@pytest.mark.parametrize("stride", [4096, 16384])
def test_a_disk_that_is_full_of_a_sparse_file_is_restored(fleet, stride):
    session = fleet.session(profile="cramped")
    script = f"f = os.open('f', 66); [os.pwrite(f, b'x', n * {stride}) for n in range(9999)]"
    assert "No space left" in session.exec(f'python3 -c "import os; {script}"')["stderr"]
    sums = session.sh("sha256sum f")
    expect_ok(session.op("hibernate"))
    assert session.sh("sha256sum f; rm f; head -c 14M /dev/zero > all") == sums


def test_an_undo_makes_room_before_it_needs_it(fleet):
    session = fleet.session(profile="cramped")
    before = expect_ok(session.exec("head -c 10M /dev/urandom > a; sha256sum a"))
    session.sh("mv a z")
    sandbox = sandbox_of(fleet, session)
    expect_ok(session.run("snapshot", op="restore", snapshot=before["snapshot"]))
    assert session.sh("sha256sum *") == before["stdout"] and sandbox_of(fleet, session) == sandbox


def read_if_there(path):
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""


def test_a_guests_watches_leave_the_users_their_inotify_instances(new_fleet):
    """The job takes every instance of the sandboxes' user, so no other fleet may have that one."""
    fleet = new_fleet(workers=1, sandbox_uid=0x60000000 + os.getpid())
    session = fleet.session()
    session.sh("mkdir watched")
    watches = Path(f"/proc/{fleet.guests()[sandbox_of(fleet, session)]}/fdinfo").iterdir
    assert any("inotify wd" in read_if_there(info) for info in watches())
    script = "print(sum(iter(lambda: ctypes.CDLL(None).inotify_init() >= 0, False)))"
    limit = int(Path("/proc/sys/fs/inotify/max_user_instances").read_text())
    assert session.sh(f"ulimit -n hard; python3 -c 'import ctypes; {script}'") == f"{limit}\n"


def test_files_in_memory_leave_room_for_commands(fleet):
    session = fleet.session(profile="cramped")
    filled = session.exec("head -c 1G /dev/zero > /dev/shm/all; touch /dev/other")
    assert "No space left" in filled["stderr"] and "Read-only" in filled["stderr"]
    assert session.sh("df --output=used -B1 /dev/shm; rm /dev/shm/all").split()[1] == str(128 << 20)


def test_a_disk_outlives_its_worker_and_needs_none_to_go(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=1)
    session = fleet.session()
    session.sh("echo kept > file")
    sandbox = sandbox_of(fleet, session)
    assert fleet.site.loop_devices(fleet) and sandbox not in Path("/proc/mounts").read_text()
    fleet.workers[0].kill()
    successor = fleet.add("worker", "w2")
    assert session.sh("cat file") == "kept\n" and sandbox_of(fleet, session) == sandbox
    successor.kill()
    wait_for(lambda: len(fleet.site.loop_devices(fleet)) == 1, "the spare disks to go")
    fleet.kill_guest(session)
    wait_for(lambda: not fleet.site.loop_devices(fleet), "the loop device to be free")


WITHOUT_MOUNTS = ["setpriv", "--bounding-set", "-sys_admin"]


def test_a_limit_that_the_host_cannot_enforce_is_a_warning_or_fatal(brokers, fleet):
    assert "not enforced" not in fleet.workers[0].log()
    with public_folder() as folder, contextlib.closing(Fleet(brokers, folder, workers=0)) as other:
        worker = other.add("worker", "w1", wrapper=WITHOUT_MOUNTS)
        assert "workspace_mb is not enforced (mounting /dev/loop" in worker.log()
        other.session().sh("true")
        refusal = other.refusal_of({}, WITHOUT_MOUNTS, BOXFLEET_REQUIRE_LIMITS="true")
        assert "require_limits is set, but workspace_mb is not enforced" in refusal
        other.add("worker", "w2", BOXFLEET_REQUIRE_LIMITS="true")


def test_the_setting_names_their_parent(new_fleet):
    name = unique("boxfleet-")
    fleet = new_fleet(workers=1, cgroup=f"/{name}")
    session = fleet.session()
    cgroups = cgroups_of(fleet, session)
    fleet.workers[0].kill()
    fleet.site.clean(fleet)
    assert cgroups
    for parent in {cgroup.parent for cgroup in cgroups}:
        parent.rmdir()  # which fails if the worker's probes have left anything
        assert parent.name == name and Path("/sys/fs/cgroup") in parent.parents


# It takes every free process id for a minute, and leaves a mark when there is none.
CROWD = """import os, time
until = time.time() + 60
while time.time() < until:
    try:
        os.fork() or os.setsid()
    except OSError:
        open("full", "w").close()
        time.sleep(0.01)
"""


def test_a_session_recovers_when_leftover_processes_use_every_pid(new_fleet):
    fleet = new_fleet(workers=1, profiles={"default": {"pids": 24}})
    session = fleet.session()
    expect_ok(session.file("write", "crowd.py", content=CROWD))

    def crowd():
        session.sh("rm -f full; python3 crowd.py &")
        fleet.await_file(session, "full")

    named = session.spawn("named", argv=["cat"])
    crowd()
    freed = expect_ok(session.exec("echo works"))
    assert (freed["stdout"], "(pids)" in freed["stderr"]) == ("works\n", True)
    named.write("alive")
    named.expect("alive")

    crowd()
    assert "python3" in expect_ok(session.op("hibernate"))["processes_lost"]
    assert session.exec("ls crowd.py")["sandbox_state"] == "restored"


def test_an_oom_kill_is_reported_even_if_the_command_succeeds(new_fleet):
    session = new_fleet(workers=1, profiles={"default": {"memory_mb": 96}}).session()
    result = expect_ok(session.exec("dd if=/dev/zero of=/dev/null bs=400M count=1 | cat"))
    assert (result["oom_killed"], "memory_mb" in result["warnings"][0]) == (False, True)


def test_floods_of_output_leave_the_workspace_to_the_work(new_fleet):
    session = new_fleet(workers=1, profiles={"default": {"workspace_mb": 32}}).session()
    for _ in range(4):
        flood = session.exec("head -c 40M /dev/zero")
        assert "only the start" in flood["warnings"][0]
    session.sh(f"test -s {flood['stdout_path']} && head -c 20M /dev/zero >work")
