"""A real sshd on loopback, which lets in only a key that is made for it."""

import getpass
import json
import os
import re
import shutil
import subprocess

import pytest

from harness.ports import free_port
from harness.util import ROOT, wait_for

EXAMPLE = ROOT / "examples/ssh"
SSHD = "/usr/sbin/sshd"

SERVER = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/user_key.pub
AuthenticationMethods publickey
PidFile none
StrictModes no
PermitUserRC no
DisableForwarding yes
MaxStartups 100
SetEnv HOME={folder} {env}
"""

CLIENT = """
Host sandbox-host
    HostName 127.0.0.1
    Port {port}
    User {user}
    HostKeyAlias sandbox-host
    UserKnownHostsFile {folder}/known_hosts
    IdentityFile {folder}/user_key
    IdentitiesOnly yes
    IdentityAgent none
    KexAlgorithms curve25519-sha256
    Ciphers aes128-gcm@openssh.com
"""

# ssh reads its config from the real home, whatever HOME says.
WRAPPER = """#!/bin/sh
for last; do :; done
case " $* " in *" attach "*)
    [ ! -e "{folder}/port-$last" ] || set -- -p "$(cat "{folder}/port-$last")" "$@"
esac
exec {ssh} -F {folder}/ssh_config "$@"
"""


def example_profile():
    """The profile in the example's YAML, whose values are also JSON."""
    text = (EXAMPLE / "boxfleet.yaml").read_text()
    members = re.findall(r"^    (\w+): (.*(?:\n     .*)*)", text, re.MULTILINE)
    return {key: json.loads(value) for key, value in members}


class Sshd:
    """For the `ssh` in the directory `bin` it is sandbox-host. Its commands get `env`."""

    def __init__(self, folder, **env):
        if not os.path.exists(SSHD) or not os.path.exists("/bin/busybox"):
            pytest.skip("needs openssh-server and busybox-static, which scripts/test installs")
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", 0o755, exist_ok=True)
        self.folder, self.bin, self.port = folder / "ssh", folder / "ssh/bin", free_port()
        self.bin.mkdir(parents=True)
        for key in ("host_key", "user_key"):
            keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key]
            subprocess.run(keygen, check=True)
        values = {"folder": self.folder, "port": self.port, "user": getpass.getuser()}
        values |= {"ssh": shutil.which("ssh"), "env": " ".join(f'"{k}={env[k]}"' for k in env)}
        host_key = (self.folder / "host_key.pub").read_text()
        (self.folder / "known_hosts").write_text(f"sandbox-host {host_key}")
        for name, text in (("sshd_config", SERVER), ("ssh_config", CLIENT), ("bin/ssh", WRAPPER)):
            (self.folder / name).write_text(text.format(**values))
        (self.bin / "ssh").chmod(0o755)
        self.start()

    def start(self):
        log = self.folder / "sshd.log"
        log.write_text("")
        self.process = subprocess.Popen([SSHD, "-D", "-f", self.folder / "sshd_config", "-E", log])

        def listens():
            assert self.process.poll() is None, log.read_text()
            return "Server listening" in log.read_text()

        wait_for(listens, "sshd")

    def divert(self, sandbox, port):
        """Sends later attaches to this sandbox to another port of loopback."""
        (self.folder / f"port-{sandbox}").write_text(str(port))

    def stop(self):
        """Connections that are open live on."""
        self.process.terminate()
        self.process.wait()
