import shutil
import subprocess

import redis

from harness.util import ROOT, free_port, wait_for


class Kafka:
    """Apache Kafka, through scripts/kafka."""

    def __init__(self, folder):
        self.process = subprocess.Popen([ROOT / "scripts/kafka", folder])
        ready = folder / "brokers"
        try:
            wait_for(lambda: ready.exists() or self.process.poll() is not None, "Kafka", 280)
            self.brokers = ready.read_text().strip()
        except BaseException:
            self.stop()
            raise

    def stop(self):
        self.process.terminate()
        self.process.wait()


class Redis:
    def __init__(self, folder, *options):
        self.folder, self.options, self.port = folder, options, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis(port=self.port, host="127.0.0.1", decode_responses=True)
        self.start()

    def start(self):
        # redis-check-rdb is the same program, and acts by the name that it is called with.
        program = shutil.which("redis-server") or shutil.which("redis-check-rdb")
        self.process = subprocess.Popen(
            ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
            + ["--dir", self.folder, "--logfile", "redis.log", *self.options],
            executable=program,
        )
        wait_for(self._answers, "Redis")

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "redis.log").read_text()
        return "Ready to accept" in self._log().rpartition("is starting")[2]

    def _log(self):
        log = self.folder / "redis.log"
        text = log.read_text() if log.exists() else ""
        return "".join(
            line for line in text.splitlines() if line.startswith(f"{self.process.pid}:")
        )

    def stop(self):
        self.process.terminate()
        self.process.wait()
        self.client.close()
