"""Forks on bubblewrap, which share one unpacked layer of their snapshot copy-on-write."""

import contextlib
from pathlib import Path

import pytest

from harness.client import expect_error, expect_ok
from harness.disk import MIB, small_disk
from harness.fleet import Fleet
from harness.sites import Bubblewrap
from harness.util import public_folder, unique, wait_for

pytestmark = pytest.mark.skipif(
    not Bubblewrap.enforces_memory or "overlay" not in Path("/proc/filesystems").read_text(),
    reason="needs root, and overlayfs",
)

PREPARE = """
mkdir -p dir/sub gone /tmp/cache; head -c 6M /dev/urandom > large
for n in 1 2 3; do echo $n | tee dir/sub/$n gone/$n > /tmp/cache/$n; done
echo linked > one; ln one dir/two; ln -s dir/sub link; mkfifo fifo
truncate -s 1G sparse; echo end >> sparse; echo closed > closed; chmod 400 closed
python3 -c 'import os; [os.setxattr(p, "user.old", b"1") for p in ("dir", "one", "large")]'
"""

CHANGE = """
python3 -c 'import os; os.rename("dir", "moved"); os.removexattr("large", "user.old")'
echo more >> one; rm -r gone /tmp/cache/1; mkdir gone; echo new > gone/new; ln closed also-closed
python3 -c 'import os; os.setxattr("moved/sub/1", "user.new", b"2")'
fallocate --punch-hole -o 1M -l 1M large; echo patch | dd of=sparse bs=4k seek=9 conv=notrunc
"""

# All that a snapshot keeps of each path. A hard link is described by its file's first name.
DESCRIBE = """python3 - <<'END'
import hashlib, os, stat
names = {}
for root in ("/workspace", "/tmp"):
    below = [os.path.join(top, n) for top, dirs, files in os.walk(root) for n in dirs + files]
    for path in sorted(below):
        status = os.lstat(path)
        facts = [oct(status.st_mode), status.st_mtime_ns, names.setdefault(status.st_ino, path)]
        if stat.S_ISLNK(status.st_mode):
            facts.append(os.readlink(path))
        else:
            facts += [(name, os.getxattr(path, name)) for name in sorted(os.listxattr(path))]
        if stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                content = hashlib.sha256(file.read(8 << 20)).hexdigest()
            facts += [status.st_size, status.st_blocks // 64, content]
        print(path, *facts)
END"""


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    with public_folder() as data:
        profiles = {
            "default": {},
            "cramped": {"workspace_mb": 32},
            "mounted": {"mounts": [{"source": str(data), "target": "/workspace/gone"}]},
            "warm": {"warm": 1},
        }
        made = Fleet(brokers, tmp_path_factory.mktemp("fleet"), profiles=profiles)
        with contextlib.closing(made):
            yield made


class Origin:
    """A prepared session, and its snapshot."""

    def __init__(self, fleet, command=PREPARE):
        self.fleet, self.tenant = fleet, unique("t")
        self.session = fleet.session(tenant=self.tenant)
        self.snapshot = expect_ok(self.session.exec(f"set -e; {command}"))["snapshot"]

    def fork(self, **common):
        session = self.fleet.session(tenant=self.tenant, **common)
        expect_ok(session.run("snapshot", op="restore", snapshot=self.snapshot))
        return session

    def layers(self):
        return list(self.fleet.site.folders(self.fleet, f"layer-{self.tenant}-*/disk"))


@pytest.fixture
def origin(fleet):
    return Origin(fleet)


def is_on_a_layer(session):
    return session.sh("stat -f -c %T /workspace /tmp") == "overlayfs\n" * 2


def disk_of(fleet, session):
    return next(fleet.site.folders(fleet, fleet.session_record(session)["sandbox"] + "/disk"))


def test_forks_at_once_share_a_layer_and_nothing_else(fleet, origin):
    forks = [origin.fork() for _ in range(8)]
    for job in [fork.start(f"echo {fork.name} | tee -a one > /tmp/cache/1") for fork in forks]:
        assert expect_ok(fleet.client.result(job))["saved"]
    assert len({fleet.worker_of(fork) for fork in forks}) == 2 and len(origin.layers()) == 1
    log = "".join(worker.log() for worker in fleet.workers).splitlines()
    assert sum("forks to share" in line and origin.tenant in line for line in log) == 1
    for fork in forks:
        assert is_on_a_layer(fork) and disk_of(fleet, fork).stat().st_blocks * 512 < MIB
        assert fork.sh("cat dir/two /tmp/cache/1") == f"linked\n{fork.name}\n{fork.name}\n"
    assert origin.fork().sh(DESCRIBE) == origin.session.sh(DESCRIBE)


def test_changes_to_the_layers_files_are_saved_and_undone(origin):
    fork = origin.fork()
    before = fork.sh(DESCRIBE)
    changed = expect_ok(fork.exec(f"set -e; {CHANGE}"))["snapshot"]
    after = fork.sh(DESCRIBE)
    assert fork.sh("cat moved/two; ls gone") == "linked\nmore\nnew\n"
    for snapshot, expected in [(origin.snapshot, before), (changed, after)]:
        expect_ok(fork.run("snapshot", op="restore", snapshot=snapshot))
        assert fork.sh(DESCRIBE) == expected and is_on_a_layer(fork)
    expect_ok(fork.op("hibernate"))
    assert fork.sh(DESCRIBE) == after and not is_on_a_layer(fork)


def test_a_job_inherits_no_descriptor_of_the_layers(origin):
    fork = origin.fork()
    assert is_on_a_layer(fork)
    assert fork.sh("for fd in /proc/$$/fd/*; do if [ -d $fd ]; then echo $fd; fi; done") == ""


def test_only_a_fork_of_a_sizable_tree_makes_a_layer(fleet, origin):
    expect_ok(origin.session.op("hibernate"))
    assert not is_on_a_layer(origin.session) and not origin.layers()
    assert is_on_a_layer(origin.fork(profile="warm"))
    expect_ok(origin.session.op("hibernate"))
    assert is_on_a_layer(origin.session)

    tiny = Origin(fleet, "echo tiny > file")
    assert tiny.fork().sh("cat file") == "tiny\n" and not tiny.layers()


def test_a_profile_with_a_mount_in_the_workspace_gets_a_copy(origin):
    assert is_on_a_layer(origin.fork())
    fork = origin.fork(profile="mounted")
    result = expect_ok(fork.exec("cat .boxfleet/displaced/covered/gone/1"))
    assert result["stdout"] == "1\n" and "/workspace/gone" in result["warnings"][0]
    assert not is_on_a_layer(fork)


def test_the_layer_counts_against_workspace_mb(fleet, origin):
    fill = "head -c 100M /dev/zero > all; stat -c %s all"
    fork = origin.fork(profile="cramped")
    assert is_on_a_layer(fork)
    room = int(fork.exec(fill)["stdout"])
    room_when_empty = int(fleet.session(profile="cramped").exec(fill)["stdout"])
    assert 6 * MIB <= room_when_empty - room < 7 * MIB
    fork.sh("rm all large; echo room > file")

    large = Origin(fleet, "head -c 20M /dev/urandom > large").fork(profile="cramped")
    large.sh("echo x >> large")
    assert not is_on_a_layer(large)


def test_a_broken_layer_is_dropped_and_the_fork_gets_a_copy(new_fleet):
    fleet = new_fleet(workers=1)
    origin = Origin(fleet)
    first = origin.fork()
    assert is_on_a_layer(first)
    (image,) = origin.layers()
    image.unlink()
    image.write_bytes(bytes(MIB))
    second = origin.fork()
    assert second.sh(DESCRIBE) == first.sh(DESCRIBE) and not is_on_a_layer(second)
    assert not origin.layers() and "sharing them failed" in fleet.workers[0].log()


def test_a_fork_keeps_its_layer_through_a_takeover_and_no_longer(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=1, gc_interval_sec=1)
    used, unused = Origin(fleet), Origin(fleet)
    fork, other = used.fork(), unused.fork()
    assert is_on_a_layer(fork) and is_on_a_layer(other)
    fork.sh("echo more >> one")
    fleet.workers[0].kill()
    fleet.add("worker", "w2")
    expect_ok(other.op("close"))
    wait_for(lambda: not unused.layers(), "the unused layer to go")

    result = expect_ok(fork.exec("rm dir/sub/1; cat dir/two"))
    assert (result["sandbox_state"], result["stdout"]) == ("reused", "linked\nmore\n")
    assert used.layers() and is_on_a_layer(fork)
    expected = fork.sh(DESCRIBE)
    expect_ok(fork.op("hibernate"))
    wait_for(lambda: not any(fleet.site.folders(fleet, "layer-*")), "the last layer to go")
    assert fork.sh(DESCRIBE) == expected


def test_a_crash_leaves_no_half_made_layer(new_fleet):
    fleet = new_fleet(workers=0, lease_sec=1)
    doomed = fleet.add("worker", "doomed", BOXFLEET_FAULT_CRASH="layer-unpacked")
    origin = Origin(fleet)
    expected, fork = origin.session.sh(DESCRIBE), origin.fork()
    job = fork.start(DESCRIBE)
    wait_for(lambda: doomed.process.poll() is not None, "the crash")
    doomed.killed = True
    assert not origin.layers()
    fleet.add("worker", "next")
    assert expect_ok(fleet.client.result(job))["stdout"] == expected and is_on_a_layer(fork)
    wait_for(lambda: len(fleet.site.sandboxes(fleet)) == 2, "the unpacking sandbox to go")


@pytest.fixture
def crowded(brokers, tmp_path_factory):
    """One worker, whose state_dir is on `crowded.disk`."""
    with small_disk(256) as disk:
        settings = {"enter": disk.enter, "state_dir": str(disk.path / "state")}
        made = Fleet(brokers, tmp_path_factory.mktemp("fleet"), workers=1, **settings)
        with contextlib.closing(made):
            made.disk = disk
            yield made


def test_a_full_host_limits_forks_and_evicts_unused_layers(crowded):
    def room():
        return int(fork.sh("stat -f -c %a ."))

    used, unused = Origin(crowded), Origin(crowded)
    fork, other = used.fork(), unused.fork()
    assert is_on_a_layer(fork) and is_on_a_layer(other) and room() > 10_000
    expect_ok(other.op("close"))
    with crowded.disk.full(but=20 * MIB):
        wait_for(lambda: room() < 2000, "the fork's disk to be limited")
        layers = crowded.disk.seen.glob
        wait_for(lambda: not any(layers(f"state/*/layer-{unused.tenant}-*")), "the eviction", 30)
        assert any(layers(f"state/*/layer-{used.tenant}-*/disk"))


def test_a_write_of_a_fork_that_the_host_loses_makes_its_job_lost(crowded):
    fork = Origin(crowded).fork()
    assert is_on_a_layer(fork)
    fork.sh("echo kept > old; fallocate -l 8M new")
    with crowded.disk.full():
        result = fork.exec("dd if=/dev/urandom of=new bs=1M count=8 conv=notrunc")
    expect_error(result, "lost", "sandbox_lost", "state_dir", "full")
    assert fork.sh("cat old one") == "kept\nlinked\n"
