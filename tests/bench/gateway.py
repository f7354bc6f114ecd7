"""What the gateway adds: to jobs, transfers and ports, and through E2B's SDK."""

import json
import os
import re
import resource
import socket
import subprocess
from unittest import mock

from e2b import Sandbox

from bench.commands import first_trip, warm_turns
from bench.figures import figure, in_turns, ratio, row
from bench.rig import TRUE, timed, timed_from_rest, trips
from bench.transfers import LONG, MIB, UNSAVED, make_file
from harness.client import expect_ok
from harness.e2b_fleet import E2BFleet
from harness.gateway import add_gateway, create_key
from harness.previews import Preview, preview_settings, serve_previews
from harness.sites import Bubblewrap
from harness.util import PATIENCE, peak_mib, unique

# It costs less than the standard library's server, and so hides less.
SERVER = """
import socket
server, block = socket.create_server(("127.0.0.1", 8000)), bytes(1 << 20)
print("listening", flush=True)
while True:
    with server.accept()[0] as link:
        mib = int(link.recv(9999).split()[1][1:])
        link.sendall(b"HTTP/1.1 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n" % (mib << 20))
        for _ in range(mib):
            link.sendall(block)
"""
CLIENT_INSIDE = """
import socket, sys, time
for _ in range(int(sys.argv[1])):
    began = time.perf_counter()
    with socket.socket() as link:
        link.connect(("127.0.0.1", 8000))
        link.sendall(b"GET /0 HTTP/1.1\\r\\n\\r\\n")
        assert link.recv(9999).startswith(b"HTTP/1.1 200")
        print((time.perf_counter() - began) * 1000)
"""


class Link:
    """A kept-alive connection that does as little in Python as the Kafka client."""

    def __init__(self, gateway):
        self.gateway = gateway
        self.socket = socket.create_connection(("127.0.0.1", gateway.port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def post_of(self, job):
        body = json.dumps({"id": unique()} | job).encode()
        return self.gateway.head_of("POST", "/v1/jobs", f"Content-Length: {len(body)}") + body

    def read(self):
        head, _, body = self.socket.recv(65536).partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head + body
        while len(body) < int(re.search(rb"Content-Length: (\d+)", head)[1]):
            body += self.socket.recv(65536)
        return body

    def exchange(self, request):
        self.socket.sendall(request)
        return self.read()

    def trip(self):
        took, body = timed(self.exchange, self.post_of(TRUE | {"session": "warm"}))
        expect_ok(json.loads(body))
        return took

    def close(self):
        self.socket.close()


def latency(rig):
    fleet = rig.fleet()
    link = rig.closing(Link(add_gateway(fleet)))
    contenders = {
        "gateway": lambda n: [link.trip() for _ in range(n)],
        "Kafka": lambda n: trips(fleet.client, n),
    }
    ours, bare = both = warm_turns(rig, contenders, rounds=12)
    work = "Latency added to a warm `true` by the gateway"
    yield row(work, ours["median"] - bare["median"], "ms", figures=both, at_most=0.5)


def waiting(rig):
    """Each session runs a long command, behind which the requests' jobs wait."""
    count, fleet = rig.size(5000, 100), rig.fleet()
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    gateway, sessions = add_gateway(fleet), [fleet.session() for _ in range(10)]
    blockers = [session.start("sleep 1000", timeout_sec=600) for session in sessions]
    links = [rig.closing(Link(gateway)) for _ in range(count)]
    for number, link in enumerate(links):
        link.socket.sendall(link.post_of(TRUE | {"session": sessions[number % 10].name}))
    gateway.await_requests(count)
    for session, blocker in zip(sessions, blockers, strict=True):
        session.run("cancel", target=blocker)
    for link in links:
        expect_ok(json.loads(link.read()))
    work = f"The gateway's peak memory with {count:,} waiting requests"
    yield row(work, peak_mib(gateway.daemon.pid), "MiB", at_most=256)


def curl(gateway, path, *options):
    argv = ["curl", "-sSf", "--noproxy", "*", "-H", "Expect:", *map(str, options)]
    return subprocess.check_output([*argv, gateway.url + path], timeout=LONG)


class Transfers:
    """Each way puts the file `data` in a sandbox, or gets it from there to `copy`."""

    def __init__(self, rig, mib):
        self.e2b = open_e2b(rig, profile=UNSAVED)
        self.fleet, self.gateway = self.e2b.fleet, self.e2b.gateway
        self.data = make_file(self.fleet, mib) / "data"
        self.copy = self.data.with_name("copy")
        sandbox = Sandbox.create(timeout=LONG)
        self.session = self.e2b.session_of(sandbox)
        self.bearer = ["-H", f"Authorization: Bearer {self.gateway.key}"]
        self.envd = ["-H", f"E2b-Sandbox-Id: {sandbox.sandbox_id}"]
        self.envd += ["-H", f"X-Access-Token: {sandbox._envd_access_token}"]

    def job(self, op, **fields):
        return self.session.job("file", op=op, path="/workspace/data", timeout_sec=600, **fields)

    def native_in(self):
        blob = self.fleet.cli("blob", "put", self.data, timeout=LONG).stdout.strip()
        expect_ok(self.fleet.client.run(self.job("write", blob=blob), patience=LONG))

    def native_out(self):
        blob = self.fleet.client.run(self.job("read", as_blob=True), patience=LONG)["blob"]
        with self.copy.open("wb") as out:
            subprocess.run(self.fleet.cli_argv("blob", "get", blob), stdout=out, check=True)

    def gateway_in(self):
        stored = curl(self.gateway, "/v1/blobs", *self.bearer, "-XPOST", "-T", self.data)
        expect_ok(self.gateway.run(self.job("write", blob=json.loads(stored)["blob"])))

    def gateway_out(self):
        blob = self.gateway.run(self.job("read", as_blob=True))["blob"]
        curl(self.gateway, f"/v1/blobs/{blob}", *self.bearer, "-o", self.copy)

    def e2b_in(self):
        options = ["-H", "Content-Type: application/octet-stream", "-XPOST", "-T", self.data]
        curl(self.gateway, "/files?path=/workspace/data", *self.envd, *options)

    def e2b_out(self):
        curl(self.gateway, "/files?path=/workspace/data", *self.envd, "-o", self.copy)

    def timed(self, way):
        """The store does not have the blob beforehand."""
        for blob in self.fleet.blobs.glob("default/blobs/*"):
            blob.unlink()
        return timed_from_rest(getattr(self, way))[0]

    def in_and_out(self, way):
        self.session.sh("rm -f /workspace/data")
        both = self.timed(f"{way}_in"), self.timed(f"{way}_out")
        subprocess.run(["cmp", self.data, self.copy], check=True)
        self.copy.unlink()
        return both


def transfer(rig):
    mib = rig.size(1024, 16)
    transfers, times = Transfers(rig, mib), {"native": [], "gateway": [], "e2b": []}
    for _ in range(rig.size(3, 1)):
        for way, taken in times.items():
            taken.append(transfers.in_and_out(way))
    for way, name in (("gateway", "the native API"), ("e2b", "E2B's API")):
        for index, direction in enumerate(("in", "out")):
            both = [figure(one, [[pair[index]] for pair in times[one]]) for one in (way, "native")]
            work = f"{mib:,} MiB {direction} through {name}, relative to `boxfleet blob` and Kafka"
            yield row(work, ratio(*both), "x", figures=both, at_most=1.2)
    peak = peak_mib(transfers.gateway.daemon.pid)
    yield row("The gateway's peak memory with those", peak, "MiB", at_most=64)


def ports(rig):
    fleet = rig.fleet(workers=1, profiles={"default": UNSAVED}, **preview_settings())
    session, mib = fleet.session(), rig.size(1024, 16)
    session.spawn("web", argv=["python3", "-c", SERVER]).expect("listening")
    app = Preview(serve_previews(fleet, "--gateway-rate", "0"), session, 8000)
    link = rig.closing(Link(app.gateway))
    headers = [f"Host: {app.host}", f"X-Boxfleet-Token: {app.token}"]
    request = "\r\n".join(["GET /0 HTTP/1.1", *headers, "", ""]).encode()

    def inside(count):
        printed = session.run("exec", argv=["python3", "-c", CLIENT_INSIDE, str(count)])
        return [float(took) for took in expect_ok(printed)["stdout"].split()]

    contenders = {
        "through the port": lambda n: [timed(link.exchange, request)[0] for _ in range(n)],
        "in the sandbox": inside,
    }
    ours, bare = both = warm_turns(rig, contenders, rounds=12)
    work = "Latency added to a request by a port"
    yield row(work, ours["median"] - bare["median"], "ms", figures=both, at_most=1)

    def download():
        options = ["-H", headers[0], "-H", headers[1], "-o", os.devnull, "-w", "%{size_download}"]
        took, size = timed_from_rest(curl, app.gateway, f"/{mib}", *options)
        assert int(size) == mib * MIB
        return [1000 * mib / took]

    def read_as_blob():
        took, result = timed_from_rest(session.file, "read", "data", as_blob=True, timeout_sec=600)
        (fleet.blobs / "default/blobs" / expect_ok(result)["blob"][7:]).unlink()
        return [1000 * mib / took]

    session.sh(f"head -c {mib}M /dev/urandom > data", timeout_sec=600)
    both = in_turns(rig.size(3, 1), {"port": download, "`file` read": read_as_blob}, "MiB/s")
    work = f"{mib:,} MiB from a port: throughput as a share of a `file` read on the channel"
    yield row(work, 100 * ratio(*both), "%", figures=both, at_least=50)


def open_e2b(rig, **options):
    """With the SDKs pointed at it, as the default tenant."""
    defaults = {"partitions": 12, "kafka": {}, "log_level": "error"}
    made = rig.closing(E2BFleet(rig.brokers, Bubblewrap(rig.room()), **defaults | options))
    made.tenant, made.key = "default", create_key(made.fleet)
    made.gateway.key = made.key
    rig.enter_context(mock.patch.dict(os.environ, made.variables()))
    return made


def e2b_first(rig):
    fleet = open_e2b(rig).fleet

    def create_and_run():
        assert Sandbox.create().commands.run("true").exit_code == 0

    def after_warm_jobs(start):
        """Jobs that give the last start's background work time to finish."""
        trips(fleet.client, rig.size(25, 3))
        return [start()]

    create_and_run()
    contenders = {
        "E2B's SDK": lambda: after_warm_jobs(lambda: timed(create_and_run)[0]),
        "native": lambda: after_warm_jobs(lambda: first_trip(fleet, "e2b")),
    }
    both = in_turns(rig.size(41, 2), contenders)
    work = "E2B's create and first command, relative to a native first result in that profile"
    yield row(work, ratio(*both), "x", figures=both, at_most=3)


SUITES = {
    "gateway-latency": latency,
    "gateway-e2b": e2b_first,
    "gateway-transfer": transfer,
    "gateway-ports": ports,
    "gateway-waiting": waiting,
}
