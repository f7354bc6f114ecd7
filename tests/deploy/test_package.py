"""The Debian package, on a machine of its own with systemd. The last test removes it."""

import contextlib
import json
import re
import socket

import pytest
import yaml

from deploy.machine import Machine
from deploy.main_job import run_main_job
from harness.channel import Proxy
from harness.client import Session, expect_ok
from harness.fleet import Fleet
from harness.util import HOLD, ROOT, wait_for

CONFIG = "/etc/boxfleet/boxfleet.yaml"
SERVICES = "boxfleet-scheduler boxfleet-worker boxfleet-dashboard boxfleet-gateway"
PORTS = [9464, 9465, 9466, 9467]

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def machine(engine, base_image, package):
    with contextlib.closing(Machine(engine, base_image)) as booted:
        booted.copy(package, "/root/boxfleet.deb")
        booted.sh("apt-get install -y /root/boxfleet.deb")
        yield booted


@pytest.fixture(scope="module")
def client(machine, brokers, tmp_path_factory):
    """Starts the services, with the package's own settings but for the servers and topics."""
    with contextlib.ExitStack() as stack:
        servers = Fleet(brokers, tmp_path_factory.mktemp("servers"), schedulers=0, workers=0)
        stack.callback(servers.close)
        for port in (int(brokers.rpartition(":")[2]), servers.server.port):
            with machine.engine.network():
                listener = socket.create_server(("127.0.0.1", port))
            Proxy(listener, ("127.0.0.1", port), idle_sec=600)
            stack.callback(listener.shutdown, socket.SHUT_RDWR)

        own = yaml.safe_load(machine.sh(f"cat {CONFIG}"))
        addresses = {key: servers.config[key] for key in ("brokers", "redis")}
        config = {"lease_sec": 5} | servers.config | own | addresses
        del config["state_dir"]
        machine.sh(f"cat >{CONFIG}", input=json.dumps(config))
        machine.sh(f"boxfleet doctor --config {CONFIG} store")
        machine.sh(re.search(r"(?m)^sudo (setfacl .*)", (ROOT / "docs/install.md").read_text())[1])
        machine.sh(f"systemctl enable --now {SERVICES}")
        urls = " ".join(f"http://127.0.0.1:{port}/readyz" for port in PORTS)
        machine.sh(f"curl --fail --fail-early --retry 60 --retry-delay 1 --retry-all-errors {urls}")
        yield servers.new_client()


def test_it_starts_nothing_by_itself_and_its_units_are_valid(machine, package):
    version = package.name.split("_")[1]
    assert machine.sh("boxfleet --version") == f"boxfleet {version}\n"
    assert "Apache License" in machine.sh("cat /usr/share/doc/boxfleet/copyright")
    assert machine.sh("systemctl list-units --all --no-legend 'boxfleet*'") == ""
    assert machine.sh("systemd-analyze verify --man=no /lib/systemd/system/boxfleet-* 2>&1") == ""


def test_its_services_run_the_main_job(machine, client):
    run_main_job(client)
    owner = "stat -c %U /proc/$(systemctl show --value -p MainPID boxfleet-scheduler)"
    assert machine.sh(owner) == "boxfleet\n"


def test_its_gateway_is_not_root_and_shares_the_store_with_the_worker(machine, client):
    key = machine.sh(f"boxfleet key create --config {CONFIG}").strip()

    def post(path, body):
        curl = f"curl -sS -H 'Authorization: Bearer {key}' --data-binary @- 127.0.0.1:8470{path}"
        return json.loads(machine.sh(curl, input=body))

    Session(client).sh("touch file")  # the worker makes the tenant's directory
    job = {"type": "exec", "session": "web", "command": "cat"}
    job["stdin_blob"] = post("/v1/blobs", "hello")["blob"]
    assert expect_ok(post("/v1/jobs", json.dumps(job)))["stdout"] == "hello"
    owner = "stat -c %U /proc/$(systemctl show --value -p MainPID boxfleet-gateway)"
    assert machine.sh(owner) == "boxfleet\n"


def test_a_command_outlives_a_crash_of_the_workers_service(machine, client):
    session = Session(client)
    job = session.start(f"{HOLD}; echo survived")
    find = "find /var/lib/boxfleet -name begun -printf %h"
    workspace = wait_for(lambda: machine.sh(find), "the command")
    machine.sh("systemctl kill --kill-whom=main --signal=KILL boxfleet-worker")
    restarts = "systemctl show --value -p NRestarts boxfleet-worker"
    wait_for(lambda: machine.sh(restarts) == "1\n", "the restart")
    machine.sh(f"touch {workspace}/go")
    assert expect_ok(client.result(job))["stdout"] == "survived\n"


def test_an_upgrade_restarts_the_services_and_keeps_settings_and_workspaces(machine, client):
    session, pids = Session(client), f"systemctl show --value -p MainPID {SERVICES}"
    session.sh("echo kept > file")
    before = set(machine.sh(pids).split())
    machine.sh("dpkg --install /root/boxfleet.deb")
    assert len(set(machine.sh(pids).split()) - before - {"0"}) == len(before)
    assert session.sh("cat file") == "kept\n"


def test_a_purge_ends_every_process_and_keeps_the_store(machine, client):
    Session(client).sh("true")
    machine.sh("apt-get purge -y boxfleet")
    assert "boxfleet" not in machine.sh("cat /proc/[0-9]*/comm 2>/dev/null || true")
    assert machine.sh("find /etc /usr -name 'boxfleet*'") == ""
    assert machine.sh("find /var/lib/boxfleet/blobs/default/logs -type f") != ""
