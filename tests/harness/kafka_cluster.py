"""A real Kafka of three brokers, each of which is also a controller."""

import base64
import contextlib
import ctypes
import os
import signal
import uuid

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from harness.ports import free_port
from harness.servers import Kafka
from harness.util import children, process_name, wait_for

NODES = (1, 2, 3)
REQUEST_SEC = 5
OFFSETS_TOPIC, OFFSETS_PARTITIONS = "__consumer_offsets", 3

# Kafka's own defaults for new topics stay: one replica, and min.insync.replicas=1.
PROPERTIES = {
    "offsets.topic.replication.factor": 3,
    "offsets.topic.num.partitions": OFFSETS_PARTITIONS,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "controller.quorum.fetch.timeout.ms": 5000,  # so that a busy machine causes no election
    "controller.quorum.election.timeout.ms": 3000,
    "leader.imbalance.check.interval.seconds": 10,  # so that leaders also move back
}


def java_hash(text):
    return ctypes.c_int32(sum(ord(c) * 31**n for n, c in enumerate(reversed(text)))).value


class KafkaCluster:
    """`started` are the brokers to begin with. It takes two to have a quorum."""

    def __init__(self, folder, started=NODES, properties=None, env=None):
        clients, controllers = ({n: f"127.0.0.1:{free_port()}" for n in NODES} for _ in range(2))
        self.brokers = ",".join(clients.values())
        cluster_id = "A" + base64.urlsafe_b64encode(uuid.uuid4().bytes).decode()[1:22]
        env = {"KAFKA_CLUSTER_ID": cluster_id, "KAFKA_HEAP": "384m"} | (env or {})
        folder.mkdir(exist_ok=True)
        self.nodes = {}
        for n in NODES:
            own = {
                "node.id": n,
                "controller.quorum.voters": ",".join(f"{m}@{at}" for m, at in controllers.items()),
                "listeners": f"PLAINTEXT://{clients[n]},CONTROLLER://{controllers[n]}",
                "advertised.listeners": f"PLAINTEXT://{clients[n]}",
            }
            path = folder / f"{n}.properties"
            lines = (PROPERTIES | own | (properties or {})).items()
            path.write_text("".join(f"{name}={value}\n" for name, value in lines))
            self.nodes[n] = Kafka(folder / str(n), path, env=env, start=False)
        self.admin = AdminClient({"bootstrap.servers": self.brokers, "log_level": 0})
        try:
            self.start(*started)
        except BaseException:
            self.stop()
            raise

    def start(self, *numbers):
        for n in numbers:
            self.nodes[n].launch()
        for n in numbers:
            self.nodes[n].await_ready()

    def signal(self, n, number):
        """Sends it to the broker's Java, and not to the script around it."""
        for pid in children(self.nodes[n].process.pid):
            if process_name(pid) == "java":
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)

    def kill(self, n):
        self.signal(n, signal.SIGKILL)
        self.nodes[n].process.wait()

    def _ask(self, question, what):
        def answer():
            with contextlib.suppress(KafkaException):
                return question()
            return None

        return wait_for(answer, what)

    def partitions(self, topic):
        def describe():
            return self.admin.list_topics(topic, REQUEST_SEC).topics[topic].partitions

        return self._ask(describe, f"the partitions of {topic}")

    def leader(self, topic, partition):
        return wait_for(lambda: max(self.partitions(topic)[partition].leader, 0), "a leader")

    def coordinator(self, group):
        """The leader of the group's partition of offsets. librdkafka's describe_consumer_groups
        corrupts the heap if the coordinator fails during the call."""
        return self.leader(OFFSETS_TOPIC, abs(java_hash(group)) % OFFSETS_PARTITIONS)

    def await_in_sync(self):
        """Until every broker is up, and has every record of the partitions that it holds."""

        def is_in_sync():
            cluster = self.admin.list_topics(timeout=REQUEST_SEC)
            return len(cluster.brokers) == len(NODES) and all(
                len(partition.isrs) == len(partition.replicas)
                for topic in cluster.topics.values()
                for partition in topic.partitions.values()
            )

        self._ask(is_in_sync, "every replica to be in sync")

    def stop(self):
        """The last broker could not shut down in order, as it has no quorum."""
        for n, node in self.nodes.items():
            if node.process and node.process.poll() is None:
                self.signal(n, signal.SIGKILL)
                node.stop()
