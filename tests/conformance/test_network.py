"""network.allow on every backend."""

import subprocess
import sys

import pytest

from harness.util import unique

pytestmark = pytest.mark.both_builds

# It runs where the workers do, which may be another network namespace.
SERVER = [sys.executable, "-u", "-m", "http.server", "--bind", "127.0.0.2", "0"]


def test_only_allowed_hosts_are_reached_and_only_through_the_proxy(site, new_fleet, tmp_path):
    fleet = new_fleet(workers=1, profiles={"default": {"network": {"allow": ["127.0.0.2"]}}})
    session, secret = fleet.session(), unique() * 100_000
    (tmp_path / "file").write_text(secret)
    with subprocess.Popen(
        [*fleet.enter, *SERVER], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = f"http://127.0.0.2:{server.stdout.readline().split()[5]}/file"
            assert session.sh(f"wget -qO- {url} | wc -c") == f"{len(secret)}\n"
            assert not session.exec(f"wget -qO- {url}", env={"http_proxy": "", "HTTP_PROXY": ""})[
                "ok"
            ]
            denied = session.exec("wget -O- http://denied.invalid/")
            assert "denied the host denied.invalid" in denied["stderr"]
        finally:
            server.terminate()


def test_a_sandboxs_own_names_bypass_the_proxy(new_fleet):
    fleet = new_fleet(workers=1, profiles={"default": {"network": {"allow": ["127.0.0.2"]}}})
    host, *lists = fleet.session().sh("uname -n; echo $no_proxy $NO_PROXY").split()
    assert len(lists) == 2 and all({host, "0.0.0.0"} <= set(each.split(",")) for each in lists)
