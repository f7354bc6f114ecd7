"""Kafka, Redis and S3 for a cluster's pods, each with TLS and a login."""

import contextlib

from harness.certificates import Authority
from harness.client import Client
from harness.kubernetes import NODE
from harness.ports import free_port
from harness.s3 import KEY_ID, S3, SECRET
from harness.secure_kafka import SecureKafka
from harness.servers import Redis
from harness.util import unique

JOBS, RESULTS = "boxfleet.jobs", "boxfleet.results"
API_HOST, PREVIEW_DOMAIN = "api.fleet.test", "pages.test"


class Services:
    """Make it in the cluster's network. `secrets` and `values` are what tells the chart of it."""

    def __init__(self, folder, weed):
        def room(name):
            (folder / name).mkdir()
            return folder / name

        authority = self.authority = Authority(folder)
        gateway = authority.issue("gateway", API_HOST, f"*.{PREVIEW_DOMAIN}")
        passwords = {name: unique(f"{name} '$:@/") for name in ("kafka", "redis", "viewer")}
        server, client = authority.issue("redis", NODE), authority.issue("client")
        port = free_port()
        redis = ["--bind", "127.0.0.1", NODE, "--protected-mode", "no", "--tls-port", str(port)]
        redis += ["--tls-cert-file", server.certificate, "--tls-key-file", server.key]
        redis += ["--tls-ca-cert-file", authority.certificate]

        with contextlib.ExitStack() as stack:
            self.kafka = SecureKafka(room("kafka"), authority, {"fleet": passwords["kafka"]}, NODE)
            stack.callback(self.kafka.stop)
            self.kafka.allow("fleet", "TOPIC", "boxfleet.", "ALL")
            self.kafka.allow("fleet", "GROUP", "boxfleet", "ALL")
            self.s3 = S3(weed, room("s3"), NODE, authority)
            stack.callback(self.s3.stop)
            self.redis = Redis(room("redis"), *redis)
            stack.callback(self.redis.stop)
            self._add_redis_user("fleet", passwords["redis"], "+@all", "~*", "&*")
            self._add_redis_user("viewer", passwords["viewer"], "+@read", "~bf:[^_]*")
            self.closers = stack.pop_all()

        self.passwords = [*passwords.values(), SECRET]
        self.secrets = {
            "kafka": {"username": "fleet", "password": passwords["kafka"]},
            "redis": {"password": passwords["redis"], "viewer": passwords["viewer"]},
            "s3": {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET},
            "gateway": {
                "tls.crt": gateway.certificate.read_text(),
                "tls.key": gateway.key.read_text(),
            },
            "tls": {
                "ca.crt": authority.certificate.read_text(),
                "tls.crt": client.certificate.read_text(),
                "tls.key": client.key.read_text(),
            },
        }
        tls = {"existingSecret": "tls"}
        self.values = {
            "kafka": {
                "brokers": self.kafka.at["LOGIN"],
                "sasl": {"existingSecret": "kafka"},
                "tls": tls,
            },
            "redis": {
                "url": f"rediss://{NODE}:{port}",
                "auth": {"user": "fleet", "existingSecret": "redis"},
                "tls": tls | {"certKey": "tls.crt", "keyKey": "tls.key"},
            },
            "s3": {
                "bucket": self.s3.bucket,
                "endpoint": self.s3.secure_url,
                "auth": {"existingSecret": "s3"},
                "tls": tls,
            },
            "gateway": {
                "previewUrl": f"https://{PREVIEW_DOMAIN}",
                "tls": {"existingSecret": "gateway"},
            },
            "dashboard": {
                "redisAuth": {"user": "viewer", "existingSecret": "redis", "passwordKey": "viewer"}
            },
        }

    def _add_redis_user(self, name, password, *rights):
        self.redis.client.execute_command("ACL", "SETUSER", name, "on", f">{password}", *rights)

    def new_client(self):
        client = Client(self.kafka.brokers, JOBS, RESULTS)
        self.closers.callback(client.close)
        return client

    def close(self):
        self.closers.close()
