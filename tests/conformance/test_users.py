"""The field `user`, in sandboxes with root."""

import pytest

from harness.client import expect_error, expect_ok
from harness.stores import Folder, put_blob
from harness.util import given_time

pytestmark = pytest.mark.root

USERS = [None, "root", "www", 4242]
WHO = 'echo "$(id -u) $(id -g) $(id -G) $HOME $USER $LOGNAME"'


def capabilities(session, **fields):
    lines = session.sh("grep ^Cap /proc/self/status", **fields).splitlines()
    return {line[3:6]: int(line.split()[1], 16) for line in lines}


def test_a_user_has_the_ids_groups_and_variables_of_the_image(machine):
    own = machine.sh("id -u").strip()
    assert machine.sh(WHO) == f"{own} {own} {own} /workspace sandbox sandbox\n"
    assert machine.sh("whoami; id -gn", user=own) == "sandbox\nsandbox\n"
    assert machine.sh(WHO, user="root") == machine.sh(WHO, user=0) == "0 0 0 /root root root\n"
    assert machine.sh(WHO, user="www") == machine.sh(WHO, user="33") == "33 34 34 50 /srv www www\n"
    assert machine.sh(WHO, user=4242) == "4242 4242 4242 / 4242 4242\n"
    assert machine.sh("echo $HOME", user="www", env={"HOME": "/tmp"}) == "/tmp\n"
    for unknown in ("newcomer", -1, 2**32 - 1, 2**32):
        expect_error(machine.exec("id", user=unknown), "rejected", "invalid_job", f'"{unknown}"')
    machine.sh("echo newcomer:x:77:77::/:/bin/sh >> /etc/passwd", user="root")
    assert machine.sh("id -u", user="newcomer") == "77\n"


def test_only_root_has_capabilities(machine):
    # CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID and NET_BIND_SERVICE
    eight = sum(1 << bit for bit in (0, 1, 3, 4, 5, 6, 7, 10))
    none = {"Inh": 0, "Prm": 0, "Eff": 0, "Bnd": eight, "Amb": 0}
    assert capabilities(machine, user="root") == none | {"Prm": eight, "Eff": eight}
    assert capabilities(machine) == capabilities(machine, user="www") == none
    ids = machine.sh("grep ^[UG]id /proc/self/status", user="www")
    assert ids == "Uid:\t33\t33\t33\t33\nGid:\t34\t34\t34\t34\n"
    assert machine.sh("su www -c 'id -u > /dev/stdout'", user="root") == "33\n"


@pytest.mark.parametrize("user", USERS)
def test_standard_streams_terminals_long_scripts_and_new_workdirs_work(machine, user):
    own = machine.sh("id -u", user=user)
    result = machine.exec(
        "cat /dev/stdin > /dev/stdout; echo e > /dev/stderr", user=user, stdin="i"
    )
    assert (result["stdout"], result["stderr"]) == ("i", "e\n")
    assert machine.sh(f"#{'x' * 200_000}\nid -u", user=user) == own
    assert machine.sh("touch f; stat -c %u . ..", user=user, workdir="/opt/a/b") == own * 2
    terminal = machine.spawn("t", "id -u > $(tty); echo done > /dev/tty", pty=True, user=user)
    assert terminal.finish()["exit_code"] == 0 and terminal.text.split() == [own.strip(), "done"]


def test_a_file_job_has_exactly_the_access_of_its_user(machine):
    make = "mkdir /data; cd /data; echo s > secret; echo t > team; chgrp staff team"
    machine.sh(f"{make}; chmod 600 secret; chmod 660 team; chmod 1777 .", user="root")
    for user in USERS:
        for name, readers in (("secret", ["root"]), ("team", ["root", "www"])):
            result = machine.file("read", f"/data/{name}", user=user)
            if user in readers:
                assert expect_ok(result)["content"] == f"{name[0]}\n"
            else:
                expect_error(result, "rejected", "permission_denied")
        expect_ok(machine.file("write", f"/data/of-{user}", content="", user=user))
        owner = machine.sh(f"stat -c '%u %g' /data/of-{user}")
        assert owner == machine.sh("echo $(id -u) $(id -g)", user=user)
        assert machine.file("write", "/etc/motd", content="", user=user)["ok"] == (user == "root")
    machine.sh("mkdir -m 755 mine")
    refused = machine.file("write", "mine/new", content="", user="www")
    expect_error(refused, "rejected", "permission_denied")


@pytest.mark.exhaustive
def test_timeouts_cancels_and_stops_reach_every_user(users_fleet, machine):
    both = "su www -c 'setsid sleep 611 & echo begun; touch /tmp/begun; sleep 611' & sleep 611"
    result = given_time(
        lambda sec: machine.exec(both, user="root", timeout_sec=sec), lambda r: r["stdout"]
    )
    expect_error(result, "timed_out", "timed_out")
    assert machine.sleepers(611) == 0

    machine.sh("rm /tmp/begun", user="root")
    job = machine.start(both, user="root")
    machine.sh("until [ -e /tmp/begun ]; do sleep 0.02; done", parallel=True)
    expect_ok(machine.run("cancel", target=job))
    expect_error(users_fleet.client.result(job), "cancelled", "cancelled")
    assert machine.sleepers(611) == 0

    machine.spawn("p", both, user="root").expect("begun")
    assert machine.process("stop", "p")["signal"] == 15
    assert machine.sleepers(611) == 0


def test_other_users_writers_are_paused_for_a_save_and_halted_for_hibernation(machine):
    count = "n=0; while :; do n=$((n + 1)); echo $n > /tmp/$USER.new; mv /tmp/$USER.new /tmp/$USER"
    for user in ("root", "www"):
        machine.spawn(user, f"{count}; [ $n = 1 ] && echo begun; done", user=user).expect("begun")
    expect_ok(machine.op("checkpoint"))
    expect_ok(machine.op("hibernate"))
    result = expect_ok(machine.exec("stat -c %U /tmp/root /tmp/www"))
    assert (result["stdout"], sorted(result["processes_lost"])) == ("root\nwww\n", ["root", "www"])


@pytest.mark.parametrize(
    "replace", ["mkfifo $f", "ln -s /dev/zero $f", "truncate -s 5M $f", "ln -s /proc/self/mem $f"]
)
def test_jobs_run_whatever_root_does_to_the_user_database(machine, replace):
    def uid(*prefix, **fields):  # a shell or `id` would wait for the FIFO
        result = machine.run("exec", argv=[*prefix, "grep", "^Uid", "/proc/self/status"], **fields)
        return int(expect_ok(result)["stdout"].split()[1])

    own = uid()
    machine.sh(f"for f in /etc/passwd /etc/group; do rm $f; {replace}; done", user="root")
    assert (uid(), uid(user="root"), uid("sudo")) == (own, 0, 0)
    expect_error(machine.exec("true", user="www"), "rejected", "invalid_job", "/etc/passwd")


@pytest.mark.parametrize("user", USERS)
def test_long_output_is_for_its_user_the_default_user_and_root(machine, user):
    result = machine.exec("seq 999; seq 999 >&2", user=user, output_limit=1000)
    both = f"cat {result['stdout_path']} {result['stderr_path']}"
    for reader in USERS:
        assert machine.exec(both, user=reader)["ok"] == (reader in (user, None, "root")), reader


def test_an_uploaded_input_is_for_its_user(users_fleet, machine):
    blob = put_blob(Folder(users_fleet.blobs), machine, b"secret")
    for user in USERS:
        seen = machine.sh("cat /dev/stdin; stat -Lc ' %A' /dev/stdin", user=user, stdin_blob=blob)
        assert seen.startswith("secret ") and seen.endswith("---\n")


def test_each_user_has_its_own_contexts(machine):
    def seen_by(user):
        return machine.sh("echo $WHO $PWD", user=user, context="main")

    machine.sh("export WHO=www; cd /tmp", user="www", context="main")
    assert seen_by("root") == seen_by(None) == "/workspace\n"
    machine.sh("export WHO=root; cd /etc", user="root", context="main")
    machine.sh("export WHO=default", user="sandbox", context="main")
    assert seen_by("www") == "www /tmp\n" and seen_by(4242) == "/workspace\n"
    assert seen_by("root") == seen_by(0) == "root /etc\n"
    for default in (None, "sandbox", machine.sh("id -u").strip()):
        assert seen_by(default) == "default /workspace\n"


def test_no_link_or_workdir_leads_to_the_guests_descriptors(users_fleet, machine):
    blob = put_blob(Folder(users_fleet.blobs), machine, b"intruder:x:5:5::/:/bin/sh\n")
    refusals = set()
    for fd in range(24):
        machine.sh(f"ln -sf /proc/self/fd/{fd} /etc/passwd", user="root")
        unknown = machine.exec("true", user="intruder", stdin_blob=blob)
        expect_error(unknown, "rejected", "invalid_job", "unknown user")
        refused = machine.exec("true", user="root", workdir="/etc/passwd/made")
        refusals.add(expect_error(refused, "rejected", "invalid_job")["error"]["message"])
    assert len(refusals) == 1, refusals
