"""A real Redis Cluster on loopback."""

import contextlib
import math
import signal
import subprocess
import time
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from harness.ports import free_port
from harness.servers import Redis, redis_program
from harness.util import suspend, wait_for

SLOTS = 16384
CALM_MS = 120_000  # the node timeout between failovers, so that a busy machine causes none


class Node(Redis):
    def __init__(self, folder, *options):
        folder.mkdir()
        self.bus_port = free_port()
        own = ["--cluster-enabled", "yes", "--cluster-port", str(self.bus_port)]
        own += ["--cluster-node-timeout", str(CALM_MS), "--repl-diskless-sync-delay", "0"]
        own += ["--cluster-allow-replica-migration", "no", "--cluster-replica-validity-factor", "0"]
        super().__init__(folder, *own, *options)
        self.client = redis.Redis(
            "127.0.0.1", self.port, decode_responses=True, retry=Retry(NoBackoff(), 1)
        )
        self.is_up = True
        self.id = self.cluster("MYID")

    def cluster(self, *words):
        """The plain reply to a CLUSTER command."""
        return self.client.execute_command("CLUSTER", *words)

    def view(self):
        """The lines of CLUSTER NODES as lists of words, by node id."""
        return {line.split()[0]: line.split() for line in self.cluster("NODES").splitlines()}

    def owner_of(self, slot):
        """The id of the primary that has the slot, as far as this node knows."""
        ranges = self.cluster("SLOTS")
        return next((primary[2] for a, b, primary, *_ in ranges if a <= slot <= b), None)

    def follows(self, primary):
        info = self.client.info("replication")
        return info.get("master_link_status") == "up" and self.view()[self.id][3] == primary.id


class FleetView:
    """A Cluster as one fleet's `server`. Stopping it leaves the Cluster running."""

    def __init__(self, cluster, prefix):
        self.cluster, self.url, self.prefix = cluster, cluster.url, prefix
        self.client = SlotClient(cluster, prefix)

    def stop(self):
        pass


class SlotClient:
    """Stands for the client of whichever primary has the key's slot at each call."""

    def __init__(self, cluster, key):
        self._cluster, self._key = cluster, key

    def __getattr__(self, name):
        return getattr(self._cluster.primary_of(self._key).client, name)


class RedisCluster:
    """`primaries` share the slots evenly, and each has `replicas`. `spares` are empty primaries.

    It is a `server` for Fleet with the default prefix. `for_fleet` gives one for a shared Cluster.
    The ways to fail over return once the old primary is a replica, so they can be repeated.
    """

    def __init__(self, folder, *options, primaries=3, replicas=0, spares=0):
        self.nodes = []
        with contextlib.ExitStack() as stack:
            for n in range(primaries * (1 + replicas) + spares):
                self.nodes.append(self.new_node(folder / f"node-{n}", *options))
                stack.callback(self.nodes[-1].stop)
            self._join(primaries, replicas)
            self.closers = stack.pop_all()
        self.hosts = ",".join(f"127.0.0.1:{node.port}" for node in self.nodes[:primaries])
        self.url, self.prefix = f"redis+cluster://{self.hosts}", "{bf}:"
        self.client = SlotClient(self, self.prefix)

    new_node = Node

    def _join(self, primaries, replicas):
        for n, node in enumerate(self.nodes):
            node.cluster("SET-CONFIG-EPOCH", n + 1)
            if n < primaries:
                first, end = SLOTS * n // primaries, SLOTS * (n + 1) // primaries
                node.cluster("ADDSLOTSRANGE", first, end - 1)
        for n, node in enumerate(self.nodes):
            for other in self.nodes[:n]:
                node.cluster("MEET", "127.0.0.1", other.port, other.bus_port)
        ids = {node.id for node in self.nodes}
        wait_for(lambda: all(set(node.view()) == ids for node in self.nodes), "the nodes to meet")
        pairs = list(zip(self.nodes[primaries:], self.nodes[:primaries] * replicas, strict=False))
        for replica, primary in pairs:
            replica.cluster("REPLICATE", primary.id)
        for replica, primary in pairs:
            self._await_following(replica, primary)
        self.await_agreement()

    def live(self):
        return [node for node in self.nodes if node.is_up]

    def _await_following(self, replica, primary):
        def is_known():
            return all(node.view()[replica.id][3] == primary.id for node in self.live())

        wait_for(lambda: replica.follows(primary) and is_known(), "the replica")

    def await_agreement(self):
        """Waits until every live node is ready, and all agree on who has each slot."""

        def owners(node):
            return sorted((a, b, primary[2]) for a, b, primary, *_ in node.cluster("SLOTS"))

        def agree():
            first = owners(self.live()[0])
            return all(
                "cluster_state:ok" in node.cluster("INFO") and owners(node) == first
                for node in self.live()
            )

        wait_for(agree, "the nodes to agree")

    def for_fleet(self, prefix="{bf}:"):
        """A `server` for a Fleet whose keys start with `prefix`, which has a hash tag."""
        return lambda _folder: FleetView(self, prefix)

    def primary_of(self, key="{bf}"):
        """The Node that has a key's slot. For a tag, give it in braces."""
        owner = self.live()[0].owner_of(key_slot(key.encode()))
        return next(node for node in self.nodes if node.id == owner)

    def replica_of(self, primary):
        view = self.live()[0].view()
        return next(node for node in self.live() if view[node.id][3] == primary.id)

    def other_primaries(self, key="{bf}"):
        view, owner = self.live()[0].view(), self.primary_of(key)
        return [node for node in self.live() if node is not owner and view[node.id][3] == "-"]

    def prefix_on(self, node, stem="bf"):
        """A prefix with a hash tag whose slot that primary has."""
        prefixes = (f"{{{stem}{n}}}:" for n in range(1000))
        return next(prefix for prefix in prefixes if self.primary_of(prefix) is node)

    def _suspect_after(self, ms):
        for node in self.live():
            node.client.config_set("cluster-node-timeout", ms)

    @contextlib.contextmanager
    def _replacing(self, old, new, key, importer=None):
        """The body takes `old` down. This ends once `new` has its slots. A node that is importing
        the slot may ignore its new owner, and so is told."""
        old.is_up = False
        yield
        self._suspect_after(1500)
        slot = key_slot(key.encode())
        if importer:
            wait_for(lambda: importer.view()[new.id][3] == "-", "a failover")
            importer.cluster("SETSLOT", slot, "NODE", new.id)
            importer.cluster("SETSLOT", slot, "IMPORTING", new.id)
        wait_for(lambda: all(node.owner_of(slot) == new.id for node in self.live()), "a failover")
        self._suspect_after(CALM_MS)

    def _rejoin(self, old, new):
        old.is_up = True
        self._await_following(old, new)
        self.await_agreement()

    def kill_primary(self, key="{bf}", meanwhile=lambda: None, importer=None):
        """`meanwhile` runs after the failover, while the old primary is still dead."""
        old = self.primary_of(key)
        new = self.replica_of(old)
        with self._replacing(old, new, key, importer):
            old.process.kill()
            old.process.wait()
        meanwhile()
        old.start()
        self._rejoin(old, new)

    def pause_primary(self, key="{bf}", meanwhile=lambda: None):
        """`meanwhile` runs after the failover, while the old primary still hangs."""
        old = self.primary_of(key)
        new = self.replica_of(old)
        try:
            with self._replacing(old, new, key):
                suspend(old.process)
            meanwhile()
        finally:
            old.process.send_signal(signal.SIGCONT)
        self._rejoin(old, new)

    def fail_over(self, key="{bf}", meanwhile=lambda: None):
        """By CLUSTER FAILOVER, which gives up after five seconds."""
        old = self.primary_of(key)
        new = self.replica_of(old)

        def is_promoted():
            if "myself,master" in new.cluster("NODES"):
                return True
            if time.monotonic() - asked[-1] > 6:
                asked.append(time.monotonic())
                new.cluster("FAILOVER")

        # For two node timeouts after an election, its winner counts those votes again, and takes
        # over with an epoch that the others ignore. Nor do the voters vote again before then.
        self._suspect_after(1500)
        asked = [-math.inf]
        wait_for(is_promoted, "a failover")
        self._suspect_after(CALM_MS)
        self._rejoin(old, new)
        meanwhile()

    def migration(self, target, key="{bf}"):
        return Migration(self, key_slot(key.encode()), self.primary_of(key), target)

    def migrate_atomically(self, target, key="{bf}"):
        """As Valkey 9 or Redis 8.4 does it. Returns False for a server that cannot."""
        slot, info = key_slot(key.encode()), target.client.info("server")

        def version(name):
            return [int(part) for part in info.get(f"{name}_version", "0").split(".")]

        if version("valkey") >= [9]:
            self.primary_of(key).cluster(
                "MIGRATESLOTS", "SLOTSRANGE", slot, slot, "NODE", target.id
            )
        elif version("redis") >= [8, 4]:
            target.cluster("MIGRATION", "IMPORT", slot, slot)
        else:
            return False
        wait_for(lambda: target.owner_of(slot) == target.id, "the migration")
        self.await_agreement()
        return True

    def run_tool(self, action, *options):
        """Runs `redis-cli --cluster`, of the same release as the server."""
        beside = Path(redis_program()).with_name("redis-cli")
        argv = [beside, "--cluster", action, f"127.0.0.1:{self.live()[0].port}", *options]
        done = subprocess.run([*argv, "--cluster-yes"], capture_output=True, text=True, input="")
        assert done.returncode == 0, done.stdout + done.stderr
        self.await_agreement()

    def stop(self):
        self.closers.close()


class Migration:
    """Moves a slot key by key, in the steps of `redis-cli --cluster reshard`."""

    def __init__(self, cluster, slot, source, target):
        self.cluster, self.slot, self.source, self.target = cluster, slot, source, target
        target.cluster("SETSLOT", slot, "IMPORTING", source.id)
        source.cluster("SETSLOT", slot, "MIGRATING", target.id)

    def keys_left(self):
        return self.source.cluster("COUNTKEYSINSLOT", self.slot)

    def move(self, count):
        """Moves up to `count` keys, and returns their names."""
        names = self.source.cluster("GETKEYSINSLOT", self.slot, count)
        if names:
            self.source.client.migrate("127.0.0.1", self.target.port, names, 0, 60_000)
        return names

    def finish(self):
        while self.move(10):
            pass
        view = self.target.view()
        primaries = [node for node in self.cluster.live() if view[node.id][3] == "-"]
        for node in sorted(primaries, key=lambda node: node is not self.target):
            node.cluster("SETSLOT", self.slot, "NODE", self.target.id)
        self.cluster.await_agreement()
