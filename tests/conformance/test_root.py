"""A sandbox with `root: true`, on every backend."""

import pytest

from harness.client import expect_error, expect_ok
from harness.turns import collected
from harness.util import HOLD

pytestmark = pytest.mark.root

# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID and NET_BIND_SERVICE.
JOB_CAPABILITIES = 0x4FB
SETPCAP = 0x100

CHANGE = """
mkdir -p /opt/tool; echo tool > /opt/tool/run; chown 12:34 /opt/tool/run; chmod 4750 /opt/tool/run
rm /bin/vi; ln -sf /nowhere /bin/yes; echo mine > /workspace/roots; echo note >> /etc/passwd
"""
DESCRIBE = """
stat -c '%N %a %u:%g' /opt/tool/run /bin/yes /workspace/roots; cat /opt/tool/run /etc/passwd
test ! -L /bin/vi
"""


def capabilities(status):
    fields = dict(line.split(":\t", 1) for line in status.splitlines())
    return [int(fields[name], 16) for name in ("CapPrm", "CapBnd", "CapInh", "CapAmb")]


def test_root_has_few_capabilities_and_the_guest_one_more(session):
    own, guests = (session.sh(f"cat /proc/{pid}/status", user="root") for pid in ("self", 1))
    assert capabilities(own) == [JOB_CAPABILITIES, JOB_CAPABILITIES, 0, 0]
    assert capabilities(guests)[0] == JOB_CAPABILITIES | SETPCAP
    assert "NoNewPrivs:\t1" in own
    assert session.sh("id -u") == "1000\n"
    assert "denied" in session.exec("touch /etc/new")["stderr"]


def test_root_cannot_change_the_guest_or_the_kernel(session):
    for command, why in {
        "rm -f /boxfleet/boxfleet-guest": "Read-only",
        "chmod 777 /boxfleet/boxfleet-guest": "Read-only",
        "touch /boxfleet/new": "Read-only",
        "mv /boxfleet /moved": "busy",
        "umount /boxfleet": "not permitted",
        "echo 1000000 > /proc/sys/kernel/msgmax": "Read-only",
        "mknod /null c 1 3": "not permitted",
    }.items():
        assert why in session.exec(command, user="root")["stderr"], command


def test_other_users_can_work(session):
    session.sh("echo shared > file; chmod 644 file")
    work = "cat /workspace/file; touch /tmp/own /dev/shm/own; stat -c %u /tmp/own /dev/shm/own"
    assert session.sh(work, user="4321") == "shared\n4321\n4321\n"


def test_the_files_of_any_user_are_collected(fleet, session):
    expect_ok(session.put(1))
    session.sh("cd outbox/1; mkdir own; echo -n 1 > own/file; chmod -R go= own", user="root")
    assert collected(fleet, session, expect_ok(session.collect(1))) == {"own/file": b"1"}
    assert session.sh("ls -A outbox/1") == ""


def test_roots_changes_survive_hibernation_and_reach_only_forks(fleet, session):
    session.sh(CHANGE, user="root")
    before = session.sh(DESCRIBE, user="root")
    assert "/opt/tool/run 4750 12:34" in before and "note" in before
    expect_ok(session.op("hibernate"))
    assert session.sh(DESCRIBE, user="root") == before

    snapshot = expect_ok(session.exec("true"))["snapshot"]
    fork = fleet.session(tenant=session.common["tenant"])
    expect_ok(fork.snapshot("restore", snapshot=snapshot))
    assert fork.sh(DESCRIBE, user="root") == before
    fleet.session(tenant=session.common["tenant"]).sh("test -L /bin/vi && test ! -e /opt/tool")


def test_a_killed_guest_is_not_restarted(fleet, session):
    session.sh("echo saved > /file", user="root")
    sandbox = fleet.session_record(session)["sandbox"]
    job = session.start(HOLD)
    fleet.await_file(session, "begun")
    fleet.kill_guest(session)
    expect_error(fleet.client.result(job), "lost", "sandbox_lost")
    assert session.sh("cat /file") == "saved\n"
    assert fleet.session_record(session)["sandbox"] != sandbox
