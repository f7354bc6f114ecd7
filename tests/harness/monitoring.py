"""What the daemons and the dashboard serve over HTTP."""

import contextlib
import http.client
import json
import re
import subprocess
from collections import namedtuple
from urllib.parse import urlencode

from harness.client import expect_error
from harness.util import BOXFLEET, HOLD, PATIENCE, ROOT, clean_env, unique, wait_for

LISTEN = "127.0.0.1:0"

Response = namedtuple("Response", "status headers text")


def fetch(address, path, method="GET", **headers):
    with contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read().decode())


def address_of(daemon):
    """Where a daemon or a dashboard that was given port 0 says that it listens."""

    def found():
        assert daemon.process.poll() is None, daemon.log()
        return re.search(r" at http://([\d.:]+)", daemon.log())

    return wait_for(found, "an address in the log")[1]


def await_readiness(daemon, status, words):
    def is_so():
        response = fetch(address_of(daemon), "/readyz")
        return response.status == status and words in response.text

    wait_for(is_so, f"/readyz of {daemon.name} to give {status} {words}")


def metric(daemons, name, **labels):
    """The sum of the samples that have these labels, or None if there is none."""
    values = [
        float(value)
        for daemon in daemons
        for found, value in re.findall(
            rf"^{name}(\{{.*\}})? (\S+)$", fetch(address_of(daemon), "/metrics").text, re.MULTILINE
        )
        if all(f'{key}="{wanted}"' in found for key, wanted in labels.items())
    ]
    return sum(values) if values else None


class Dashboard:
    """`boxfleet dashboard`, told of nothing but Redis."""

    name = "the dashboard"

    def __init__(self, folder, redis_url, *flags):
        self.log_path = folder / f"dashboard-{unique()}.log"
        with self.log_path.open("w") as log:
            argv = [BOXFLEET, "dashboard", "--redis", redis_url, "--listen", LISTEN, *flags]
            self.process = subprocess.Popen(argv, stdout=log, stderr=log, env=clean_env())
        self.address = address_of(self)

    def log(self):
        return self.log_path.read_text()

    def ask(self, view, **parameters):
        response = fetch(self.address, f"/api/{view}?{urlencode(parameters)}")
        assert response.status == 200, response.text
        return json.loads(response.text)

    def close(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0, self.log()


def viewer_url(fleet):
    """The fleet's Redis, as the user that docs/redis.md makes for reading."""
    rule = re.search(r"^ACL SETUSER .*", (ROOT / "docs/redis.md").read_text(), re.MULTILINE)[0]
    fleet.redis.execute_command(*rule.split())
    return fleet.server.url.replace("//", "//viewer:PASSWORD@")


def lose_a_job(fleet, session):
    job = session.start(HOLD)
    fleet.await_file(session, "begun")
    fleet.kill_guest(session)
    return expect_error(fleet.client.result(job), "lost", "sandbox_lost")
