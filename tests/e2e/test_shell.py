"""boxfleet shell, on a real terminal."""

import contextlib
import fcntl
import os
import pty
import select
import struct
import subprocess
import termios

from harness.util import PATIENCE, clean_env


class Terminal:
    def __init__(self, fleet, session):
        self.master, self.slave = pty.openpty()
        self.resize(30, 100)
        self.modes, self.screen = termios.tcgetattr(self.slave), ""
        argv = fleet.cli_argv("shell", "-s", session.name, "--tenant", session.common["tenant"])
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.process = subprocess.Popen(["setsid", "--ctty", *argv], env=clean_env(), **streams)
        self.expect("$ ")

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, text):
        while text not in self.screen:
            assert select.select([self.master], [], [], PATIENCE)[0], self.screen
            self.screen += os.read(self.master, 65536).decode()
        self.screen = self.screen.partition(text)[2]

    def exit_code(self):
        code = self.process.wait(PATIENCE)
        assert termios.tcgetattr(self.master) == self.modes
        return code

    def close(self):
        self.process.kill()
        os.close(self.master)
        os.close(self.slave)


def test_a_shell_is_a_terminal_in_the_sessions_sandbox(fleet, session):
    session.sh("echo from a job >note")
    with contextlib.closing(Terminal(fleet, session)) as terminal:
        terminal.type("cat note; stty size\r")
        terminal.expect("from a job\r\n30 100\r\n")
        terminal.resize(40, 120)
        terminal.type("until stty size | grep 40; do sleep 0.02; done; echo typed >note; ")
        terminal.type("sh -c 'echo asle\"\"ep; exec sleep 600'\r")
        terminal.expect("asleep")
        assert session.sh("cat note") == "typed\n"
        terminal.type("\x03")
        terminal.expect("$ ")
        terminal.type("exit 3\r")
        assert terminal.exit_code() == 3


def test_leaving_a_shell_that_hangs_ends_it(fleet, session):
    with contextlib.closing(Terminal(fleet, session)) as terminal:
        terminal.type("stty raw; echo de''af; sleep 713\r")
        terminal.expect("deaf")
        terminal.type("\r~.")
        assert terminal.exit_code() == 129
    assert session.process("stop", session.process("list")["processes"][0]["name"])["signal"]
    assert session.sleepers(713) == 0


def test_without_a_terminal_it_passes_all_its_input_on(fleet):
    done = fleet.cli("shell", "-s", "piped", input="echo out; echo err >&2; exit 4\n")
    assert (done.stdout, done.stderr, done.returncode) == ("out\n", "err\n", 4)
    counted = fleet.cli("shell", "-s", "piped", "--", "wc", "-c", input="x" * 6_000_000)
    assert (counted.stdout, counted.returncode) == ("6000000\n", 0)
    refused = fleet.cli("shell", "-s", "piped", "--skill", "none")
    assert (refused.returncode, "skill_not_active" in refused.stderr) == (125, True)


def test_a_flood_of_output_arrives_whole(fleet):
    done = fleet.cli("shell", "-s", "flood", "--", "seq", "900000")
    assert done.stdout == "".join(f"{n}\n" for n in range(1, 900001))
    assert (done.stderr, done.returncode) == ("", 0)
