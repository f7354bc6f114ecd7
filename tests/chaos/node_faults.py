"""An extra worker is lost with its sandboxes and their disks, as when its machine is."""

import contextlib
import json
import os
import signal
import time
from random import Random

from chaos.faults import SLOW_TICKS, Faults, holds_within
from harness.disk import delete_tree
from harness.util import wait_for

GRACE_SEC = 2  # for so long after its lease, its sessions wait for the node
MAX_NEW_SESSIONS = 30
WANTED_SESSIONS = 2


class Node:
    def __init__(self, faults: Faults, *flags: str):
        self.faults = faults
        self.name = f"w-node{faults.done['lose_node'] + faults.done['lose_node_and_redis']}"
        self.state_dir = faults.fleet.folder / f"state-{self.name}"
        own = ("--state-dir", str(self.state_dir), "--grace-sec", str(GRACE_SEC))
        faults.start_daemon("worker", self.name, *own, *flags)

    def has(self, session: str) -> bool:
        return self.faults.record(session).get("worker") == self.name

    def sessions(self) -> dict[str, str]:
        """With their reach. In one request, as they are the node's only until its lease ends."""
        names = list(self.faults.load.history.jobs)
        asking = self.faults.fleet.server.client.pipeline()
        for name in names:
            asking.hmget(f"bf:session:default:{name}", "worker", "reach")
        records = zip(names, asking.execute(), strict=True)
        return {name: reach for name, (worker, reach) in records if worker == self.name}

    def pause(self) -> None:
        self.faults.daemons[self.name].signal(signal.SIGSTOP)

    def destroy(self) -> None:
        fleet = self.faults.fleet
        self.faults.daemons.pop(self.name).kill()
        sandboxes = [folder.name for folder in self.state_dir.glob("*/bf-*")]
        for guest in filter(None, (fleet.site.guest_pid(fleet, name) for name in sandboxes)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(guest, signal.SIGKILL)
        for name in sandboxes:
            for cgroup in fleet.site.cgroups(fleet, name):
                wait_for(lambda cgroup=cgroup: remove_cgroup(cgroup), "a cgroup to empty")
        delete_tree(self.state_dir)


def remove_cgroup(path) -> bool:
    with contextlib.suppress(OSError):
        path.rmdir()
    return not path.exists()


def lose_node(faults: Faults, random: Random) -> None:
    load, node = faults.load, Node(faults)
    session = wait_for(lambda: faults.start_command(random, node.has), "a session on the node")
    lost_at = time.monotonic()
    node.pause()
    for name, reach in node.sessions().items():
        load.history.kills.setdefault(name, []).append(lost_at)
        faults.lost_reaches.add(reach)
    node.destroy()
    read = load.send_reads(session)
    holds_within(faults.patience, lambda: read.answer)


def write_and_wait(faults: Faults, session: str) -> None:
    jobs = [faults.load.send(session, kind) for kind in ("exec", "append", "exec")]
    jobs.append(faults.load.send(session, "shared_append", is_parallel=True))
    holds_within(faults.patience, lambda: all(job.answer for job in jobs))


def lose_node_and_redis(faults: Faults, random: Random) -> None:
    """That is two faults, so a job that has saved nothing may run twice. The node therefore serves
    only sessions of their own profile, which the checker holds to durability alone."""
    fleet, load = faults.fleet, faults.load
    config = fleet.folder / "remote.yaml"
    profiles = {"remote": fleet.config["profiles"]["remote"]}
    config.write_text(json.dumps(fleet.config | {"profiles": profiles}))
    node, sessions = Node(faults, "--config", str(config)), []
    while sum(map(node.has, sessions)) < WANTED_SESSIONS:
        assert len(sessions) < MAX_NEW_SESSIONS, f"{node.name} gets no session"
        sessions.append(load.open_session("r"))
        write_and_wait(faults, sessions[-1])

    def lose() -> None:
        for session in sessions:
            write_and_wait(faults, session)
        slow = load.send(sessions[-1], "exec", is_streamed=True, ticks=SLOW_TICKS)
        holds_within(faults.patience, lambda: slow.chunks or slow.answer)
        load.history.blackouts |= dict.fromkeys(sessions, time.monotonic())
        node.pause()
        fleet.server.client.flushall()
        node.destroy()

    faults.lose_data(random, lose)
    for session in sessions:
        load.send_again(session)
        load.send_reads(session)
    last = [load.send(session, "hibernate") for session in sessions]
    holds_within(faults.patience, lambda: all(job.answer for job in last))
