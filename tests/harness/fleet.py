import contextlib
import json
import re
import signal
import subprocess

from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from harness.client import Client, Reader, Session
from harness.servers import Redis
from harness.util import BOXFLEET, PATIENCE, clean_env, descendants, process_name, unique, wait_for

SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error")


class Daemon:
    def __init__(self, fleet, role, name, flags, env, wrapper):
        self.name, self.killed = name, False
        self.log_path = fleet.folder / f"{name}-{unique()}.log"
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [*wrapper, BOXFLEET, role, "--config", fleet.config_path, "--id", name, *flags],
                stderr=log,
                env=clean_env(**fleet.env | env),
            )
        self.pid = self.process.pid

    def log(self):
        return self.log_path.read_text()

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.killed = True
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.signal(signal.SIGCONT)
        self.signal(signal.SIGTERM)
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()

    def guests(self):
        return [pid for pid in descendants(self.pid) if process_name(pid) == "boxfleet-guest"]


class Fleet:
    """Schedulers and workers with a Redis, a blob store and topics of their own.

    `settings` go into the config file, and `env` to every daemon and command.
    """

    def __init__(self, brokers, folder, schedulers=1, workers=2, env=None, redis=(), **settings):
        self.brokers, self.folder, self.env = brokers, folder, env or {}
        self.daemons, self.closers = [], contextlib.ExitStack()
        self.server = Redis(folder, *redis)
        self.closers.callback(self.server.stop)
        self.redis, self.blobs = self.server.client, folder / "blobs"
        self.admin = AdminClient({"bootstrap.servers": brokers, "log_level": 2})

        name = unique("bf")
        self.config = {
            **{f"{t}_topic": f"{name}.{t}" for t in ("jobs", "results", "control", "dead")},
            **{"brokers": brokers, "redis": self.server.url, "blobs": str(self.blobs)},
            **{"group": name, "partitions": 4, "state_dir": str(folder / "state"), "drain_sec": 5},
            "kafka": {"heartbeat.interval.ms": 200},
        } | settings
        self.config_path = folder / "boxfleet.yaml"
        self.config_path.write_text(json.dumps(self.config, ensure_ascii=False))
        try:
            self.schedulers = [self.start("scheduler", f"s{n + 1}") for n in range(schedulers)]
            self.workers = [self.start("worker", f"w{n + 1}") for n in range(workers)]
            self.await_ready(*self.daemons)
            self.client = self.new_client() if schedulers else None
        except BaseException:
            self.close()
            raise

    def topic(self, which):
        return self.config[f"{which}_topic"]

    def start(self, role, name, *flags, wrapper=(), **env):
        self.daemons.append(Daemon(self, role, name, flags, env, wrapper))
        return self.daemons[-1]

    def add(self, role, name, *flags, **env):
        daemon = self.start(role, name, *flags, **env)
        self.await_ready(daemon)
        return daemon

    def await_ready(self, *daemons):
        def is_ready(daemon):
            assert daemon.process.poll() is None, daemon.log()
            record = self.redis.hgetall(f"bf:worker:{daemon.name}")
            record = record or self.redis.hgetall(f"bf:scheduler:{daemon.name}")
            return record.get("pid") == str(daemon.pid) and record.get("partitions") != ""

        wait_for(lambda: all(map(is_ready, daemons)), "daemons to start")

    def new_client(self, results_topic=None):
        client = Client(self.brokers, self.topic("jobs"), results_topic or self.topic("results"))
        self.closers.callback(client.close)
        return client

    def reader(self, topic):
        return self.closers.enter_context(contextlib.closing(Reader(self.brokers, topic)))

    def create_topic(self, name, **config):
        config = {key.replace("_", "."): str(value) for key, value in config.items()}
        self.admin.create_topics([NewTopic(name, 1, 1, config=config)])[name].result(PATIENCE)
        wait_for(lambda: name in self.admin.list_topics(timeout=PATIENCE).topics, "the topic")
        return name

    def committed(self, partition):
        consumer = Consumer({"bootstrap.servers": self.brokers, "group.id": self.config["group"]})
        with contextlib.closing(consumer):
            asked = [TopicPartition(self.topic("jobs"), partition)]
            return max(consumer.committed(asked, PATIENCE)[0].offset, 0)

    def session(self, name=None, **common):
        return Session(self.client, name, **common)

    def session_record(self, session):
        tenant = session.common.get("tenant", "default")
        return self.redis.hgetall(f"bf:session:{tenant}:{session.name}")

    def worker_of(self, session):
        name = self.session_record(session)["worker"]
        return [daemon for daemon in self.daemons if daemon.name == name][-1]

    def workspace(self, session):
        """The sandbox's /workspace as the host sees it, or None before there is one."""
        sandbox = self.session_record(session).get("sandbox", "none")
        return next((self.folder / "state").glob(f"*/{sandbox}/workspace"), None)

    def await_file(self, session, name):
        def found():
            workspace = self.workspace(session)
            return workspace and (workspace / name).exists() and workspace / name

        return wait_for(found, f"the file {name}")

    def cli_argv(self, command, *args):
        return [BOXFLEET, command, "--config", self.config_path, *map(str, args)]

    def cli(self, command, *args, **options):
        """Runs a boxfleet command on this fleet. Its output is text unless `text=False`."""
        options = {"text": True, "timeout": 4 * PATIENCE, "env": clean_env(**self.env)} | options
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(self.cli_argv(command, *args), capture_output=True, **options)
        assert not SANITIZER_REPORT.search(str(done.stderr)), done.stderr
        return done

    def close(self):
        """Stops everything, and fails if a daemon did not end cleanly."""
        with self.closers:
            for daemon in reversed(self.daemons):
                daemon.stop()
        print("".join(daemon.log()[-6000:] for daemon in self.daemons), end="")
        for daemon in self.daemons:
            assert not SANITIZER_REPORT.search(daemon.log()), daemon.log()[-6000:]
            assert daemon.killed or daemon.process.returncode == 0, daemon.log()[-6000:]
