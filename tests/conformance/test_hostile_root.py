"""What root cannot do in its sandbox. test_hostile.py runs as root too."""

import pytest

from harness.client import expect_ok

pytestmark = pytest.mark.root

GUEST = "/boxfleet/boxfleet-guest"
WAYS = {"mem", "environ", "maps", "exe", "cwd", "root", "fd/0", "limits", "priority", "affinity"}


@pytest.fixture(params=["user", pytest.param("sudo", marks=pytest.mark.exhaustive)])
def as_root(request, machine):
    """Runs a script as root, and returns its result."""
    if request.param == "user":
        return lambda script: machine.exec(script, user="root")
    return lambda script: machine.run("exec", argv=["sudo", "sh", "-c", script])


def test_the_guest_and_its_helpers_are_out_of_reach(machine, as_root):
    def ways_to(pid):
        return set(expect_ok(as_root(f"reach {pid}"))["stdout"].split())

    ordinary = expect_ok(machine.process("start", "p", argv=["sleep", "600"], user="root"))["pid"]
    assert ways_to(ordinary) >= WAYS - {"mem"}  # which Yama may refuse
    assert ways_to(1) == set()
    assert ways_to(f"$(cut -d' ' -f4 /proc/{ordinary}/stat)") == set()
    # A relay only waits, and to end it by its limits is no more than to kill it.
    for relay in machine.sh("grep -lx boxfleet-relay /proc/[0-9]*/comm; true").split():
        assert ways_to(relay.split("/")[2]) <= {"limits"}


def test_the_channel_cannot_be_opened(as_root):
    has_address = "@boxfleet\n" in as_root("cat /proc/net/unix")["stdout"]
    assert as_root("reach")["stdout"] == ("refused\n" if has_address else "absent\n")


def test_the_guests_program_cannot_be_changed(machine, as_root):
    before = machine.sh(f"sha256sum {GUEST}; stat -c '%a %u' {GUEST}")
    for attempt in (
        f"echo >> {GUEST}",
        f"rm -f {GUEST}",
        f"chmod 0 {GUEST}",
        f"chown 33 {GUEST}",
        f"mv {GUEST} /boxfleet/aside",
        f"ln {GUEST} /link",
        "touch /boxfleet/new",
        "mv /boxfleet /aside",
        "umount /boxfleet",
        "mount -o remount,rw /boxfleet",
    ):
        assert as_root(attempt)["exit_code"] == 1, attempt
    assert machine.sh(f"sha256sum {GUEST}; stat -c '%a %u' {GUEST}") == before


def test_it_cannot_mount_make_devices_or_configure_the_kernel(as_root):
    for attempt in (
        "mount -t tmpfs none /tmp",
        "mknod /tmp/device c 1 3",
        "unshare -U true",
        "unshare -m true",
        "chroot / true",
        "hostname $(hostname)",
        "ip link set lo mtu 1400",
    ):
        result = as_root(attempt)
        causes = ("not permitted", "denied", "No space left")  # the last is a limit of 0 namespaces
        assert not result["ok"] and any(cause in result["stderr"] for cause in causes), result
    assert as_root("find /dev -type b")["stdout"] == ""
    # Opening for an append writes nothing.
    files = "/proc/sysrq-trigger /proc/sys/kernel/core_pattern /proc/sys/vm/swappiness"
    writable = f"for f in {files}; do [ -f $f ] && (: >> $f) && echo $f; done 2>/dev/null"
    assert as_root(writable)["stdout"] == ""


def test_the_guest_survives_every_signal(machine):
    machine.sh("true")
    each = "for n in $(seq 64); do for t in /proc/1/task/*; do kill -$n ${t##*/}; done; done"
    for sabotage in (each, "kill -9 -1", "kill -STOP -1", "kill -9 $PPID"):
        result = machine.exec(f"{sabotage}; echo alive; exit 7", user="root")
        assert (result["stdout"], result["exit_code"]) == ("alive\n", 7)
        after = expect_ok(machine.exec("sudo id -u"))
        assert (after["sandbox_state"], after["stdout"]) == ("reused", "0\n")


def test_a_file_job_of_root_gives_nothing_of_the_guest_away(machine):
    machine.sh("ln -s /proc/self own", user="root")
    paths = [
        f"{top}/{name}" for top in ("/proc/1", "/proc/self", "own") for name in ("mem", "maps")
    ]
    paths += [f"{top}/fd/{fd}" for top in ("/proc/1", "own") for fd in range(3, 12)]
    for path in paths:
        result = machine.file("read", path, user="root", encoding="base64")
        assert result["status"] == "rejected", (path, result)


def test_the_guest_opens_nothing_that_root_has_put_in_place_of_dev_null(machine):
    replaced = machine.exec("rm /dev/null && ln -s /proc/self/maps /dev/null", user="root")
    assert replaced["ok"] or "Read-only" in replaced["stderr"] or "busy" in replaced["stderr"]
    assert machine.sh("cat") == ""
