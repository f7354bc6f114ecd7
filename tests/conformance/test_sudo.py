"""The sandbox's own sudo."""

import pytest

from harness.client import expect_error, expect_ok
from harness.util import given_time

pytestmark = pytest.mark.root

PROMPT = "ready> "
WAIT_FOR_GO = "until [ -e go ]; do sleep 0.02; done"

# A script, and what it prints.
USES = {
    "sudo id -u": "0",
    "sudo -u www sh -c 'id -G; echo $HOME $USER $LOGNAME $SUDO_USER'": "34 50 /srv www www sandbox",
    "sudo --user='#33' -g staff id -g": "50",
    "sudo -nH -S -p '' -- id -u": "0",
    "sudo -v && sudo -k && sudo -K && sudo -k id -u": "0",
    "sudo sh -c 'echo $HOME'; sudo -E sh -c 'echo $HOME'": "/root /workspace",
    "sudo -EH sh -c 'echo $HOME'": "/root",
    "A=1 sudo B='2 3' -u www C=4 sh -c 'echo $A $B $C'": "1 2 3 4",
    "GEM_HOME=/x sudo sh -c 'echo ${GEM_HOME-unset}'": "unset",
    "PATH=~/bin:/opt/bin:$PATH sudo sh -c 'echo ${PATH%%:*}'": "/opt/bin",
    "PATH=~/bin:$PATH sudo -E sh -c 'echo ${PATH%%:*}'": "/workspace/bin",
    "sudo -i pwd; sudo -i echo '$LOGGED_IN'": "/root yes",
    "sudo -s printf '[%s]' 'a b' '' ';' '$USER'": "[a b][][;][root]",
    "echo 'id -u' | sudo -s; echo pwd | sudo -i": "0 /root",
    "echo x | sudo tee /etc/x | cat; stat -c %U /etc/x": "x root",
    "sudo yes | head -n 1": "y",
    "sudo sh -c 'echo e > /dev/stderr' 2>&1": "e",
    "cd /tmp; umask 027; sudo sh -c 'pwd; umask'; sudo -D /etc pwd": "/tmp 0027 /etc",
    "sudo sh -c 'exit 7'; echo $?": "7",
    "sudo missing 2>&1; echo $?": "sudo: missing: command not found 1",
    "sudo -u nemo true 2>&1 | grep -c 'unknown user \"nemo\"'": "1",
    "sudo 2>/dev/null; echo $?; sudo -Z true 2>/dev/null; echo $?": "1 1",
    "sudo sudo -u www id -u": "33",
    "sudo ls /proc/self/fd 7</dev/null <&-": "0 1 2 3",
    r"sudo printf %s $(printf '\377') | od -An -tx1": "ff",
    "sudo sh -c 'echo $#' sh $(seq 50000)": "50000",
    "for n in $(seq 20); do sudo id -u & done | wc -l": "20",
    "sudo -b id -u | cat": "0",
}


def test_ordinary_uses(machine):
    printed = {script: " ".join(machine.sh(script).split()) for script in USES}
    assert printed == USES


def test_root_may_use_it_and_other_users_may_not(machine):
    assert machine.sh("sudo id -u; sudo -u www id -u", user="root") == "0\n33\n"
    for result in (
        machine.exec("sudo touch /ran", user="www"),
        machine.exec("sudo -v", user=4242),
        machine.exec("sudo -u www sudo touch /ran"),
    ):
        assert result["exit_code"] == 1 and "may not use sudo" in result["stderr"]
    assert not machine.exec("ls /ran")["ok"]


def test_signals_go_to_the_command_and_its_death_comes_back(machine):
    assert machine.run("exec", argv=["sudo", "sh", "-c", "kill -USR1 $$"])["signal"] == 10
    script = "trap 'echo caught' USR2; trap 'exit 9' TERM; echo begun; while :; do sleep 0.02; done"
    server = machine.spawn("server", argv=["sudo", "sh", "-c", script])
    server.expect("begun")
    expect_ok(machine.process("signal", "server", signal="USR2"))
    server.expect("caught")
    assert machine.process("stop", "server")["exit_code"] == 9

    killed = f"sudo sh -c 'touch go; sleep 621' & {WAIT_FOR_GO}; kill -9 $!"
    machine.sh(f"{killed}; while ps | grep -q 'sleep 62[1]$'; do sleep 0.02; done")


def test_a_timeout_kills_what_its_job_started_through_sudo_and_nothing_else(machine):
    machine.sh("sudo sh -c 'setsid sleep 622 &'")
    command = "sudo sh -c 'setsid sleep 623 &'; sudo sh -c 'echo begun; sleep 624'"
    result = given_time(lambda sec: machine.exec(command, timeout_sec=sec), lambda r: r["stdout"])
    expect_error(result, "timed_out", "timed_out")
    assert [machine.sleepers(n) for n in (622, 623, 624)] == [1, 0, 0]


def test_it_works_in_the_background_while_its_job_ends_and_afterwards(machine):
    for n in range(10):
        machine.sh(f"sudo touch /etc/early-{n} &")
    machine.sh(f"({WAIT_FOR_GO}; sudo touch /etc/late) &")
    machine.sh("touch go; until [ $(ls /etc | grep -c 'early\\|late') = 11 ]; do sleep 0.02; done")


class Terminal:
    def __init__(self, machine):
        self.tail = machine.spawn("sh", argv=["sh", "-i"], pty=True, env={"PS1": PROMPT})
        self.tail.expect(PROMPT)

    def type(self, keys, until=PROMPT):
        self.tail.text = ""
        self.tail.write(keys)
        self.tail.expect(until)
        return self.tail.text


@pytest.fixture
def terminal(machine):
    return Terminal(machine)


def test_a_root_shell_has_job_control_and_follows_the_size(terminal):
    modes = terminal.type("stty -g\n")
    assert "job control" not in terminal.type("sudo sh\n")
    assert "uid=0" in terminal.type("id > /dev/tty\n")
    terminal.type("sh -c 'echo be\"\"gun; exec sleep 625'\n", until="begun")
    terminal.type("\x03")
    terminal.tail.write("", rows=31, columns=97)
    terminal.type("until [ \"$(stty size)\" = '31 97' ]; do sleep 0.02; done; id\n", until="uid=0")
    terminal.type("exit 5\n", until="exit 5")
    terminal.tail.read_until(lambda: PROMPT in terminal.tail.text.split("exit 5")[1])
    assert "status 5" in terminal.type("echo status $?\n")
    assert terminal.type("stty -g\n") == modes


@pytest.mark.parametrize("redirection", ["", "< /dev/null"])
def test_ctrl_z_and_ctrl_c_reach_the_command(machine, terminal, redirection):
    def await_state(state):
        machine.sh(f"until grep -q ') {state}' /proc/$(cat pid)/stat; do sleep 0.02; done")

    script = 'echo $$ > pid; echo be""gun; exec sleep 626'
    terminal.type(f"sudo sh -c '{script}' {redirection}\n", until="begun")
    assert "Stopped" in terminal.type("\x1a")
    await_state("T")
    terminal.type("fg\n", until="sudo")
    await_state("S")
    terminal.type("\x03")
    assert "status 130" in terminal.type("echo status $?\n")
    assert machine.sleepers(626) == 0


def test_lines_that_are_typed_ahead_stay_with_the_shell(terminal):
    terminal.type("sudo sleep 0.1\necho $((6 * 7))\n", until="42")
