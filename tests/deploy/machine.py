"""A container that boots systemd, and has never seen the checkout."""

from harness.enclosure import run_tool
from harness.util import unique, wait_for

# It has a cgroup namespace, so what becomes writable is its own subtree. bubblewrap may mount a
# /proc only where there is one with nothing mounted over it.
BOOT = """
for folder in $(findmnt -nlo TARGET -t cgroup,cgroup2); do mount -o remount,bind,rw $folder; done
mkdir /run/proc && mount -t proc proc /run/proc
exec /lib/systemd/systemd
"""
OPTIONS = ["--network=host", "--cgroupns=private", "--tmpfs=/run", "--env=container=docker"]
OPTIONS += ["--cap-add=SYS_ADMIN", "--cap-add=NET_ADMIN"]
OPTIONS += ["--security-opt=seccomp=unconfined", "--security-opt=apparmor=unconfined"]


class Machine:
    """Its network is the engine's."""

    def __init__(self, engine, image):
        self.engine, self.name = engine, unique("machine")
        engine.cli("run", "--detach", "--name", self.name, *OPTIONS, image, "sh", "-ec", BOOT)
        booted = "systemctl is-system-running --wait || true"
        wait_for(lambda: self.sh(booted).strip() in ("running", "degraded"), "systemd")

    def sh(self, script, **options):
        argv = self.engine.argv("exec", "--interactive", self.name, "bash", "-ec", script)
        return run_tool(argv, **{"input": ""} | options)

    def copy(self, source, target):
        self.engine.cli("cp", source, f"{self.name}:{target}")

    def close(self):
        print(self.sh("journalctl --no-pager --lines=100"))
        self.engine.cli("rm", "--force", self.name)
