"""A Debian system that root has changed with its own tools, across backends."""

import base64
import contextlib
import gzip
import json

import pytest

from harness import debian
from harness.client import expect_ok

pytestmark = pytest.mark.exhaustive

MAKE_REPOSITORY = r"""
set -e; umask 022; mkdir -p repository package/DEBIAN package/usr/bin; cd package
printf '#!/bin/sh\necho "hello from $(whoami)"\n' > usr/bin/greet
printf '#!/bin/sh\nuseradd -r greeter; install -d -o greeter /var/lib/greet\n' > DEBIAN/postinst
printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: Greets\n' \
    > DEBIAN/control
chmod 755 usr/bin/greet DEBIAN/postinst; cd ../repository
dpkg-deb --root-owner-group --build ../package greet.deb
{
    dpkg-deb --field greet.deb
    echo "Filename: ./greet.deb"; echo "Size: $(stat -c %s greet.deb)"
    echo "SHA256: $(sha256sum < greet.deb | cut -d' ' -f1)"
} > Packages
"""
INSTALL = """
set -e
echo 'deb [trusted=yes] file:/workspace/repository ./' | sudo tee /etc/apt/sources.list
sudo apt-get update
sudo apt-get install -y greet
sudo useradd --create-home alice
sudo dpkg --purge --force-remove-essential e2fsprogs
sudo rm -r /usr/share/zoneinfo/Europe
"""
# It follows every change, and leaves out what backends mount.
DESCRIBE = r"""
set -e; test ! -e /usr/sbin/mke2fs; test ! -e /usr/share/zoneinfo/Europe; dpkg --audit
dpkg-query -W greet; stat -c '%n %U' /var/lib/greet /home/alice
find /etc /home /opt /usr /var -xdev ! -path /etc/hosts ! -path /etc/hostname ! -path /etc/mtab \
    ! -path /etc/resolv.conf ! -path '/usr/local/*' -printf '%p %y %m %U:%G %l\n' | sort
cat /etc/passwd /etc/shadow /var/lib/dpkg/status | sha256sum
"""


def describe(session, **fields):
    assert session.sh("greet", user="alice", **fields) == "hello from alice\n"
    session.sh(f"exec > /dev/shm/description; {DESCRIBE}", user="root")
    packed = base64.b64decode(session.sh("gzip < /dev/shm/description | base64", user="root"))
    return gzip.decompress(packed).decode().splitlines()


@pytest.fixture
def fleet(new_root_fleet, open_site):
    """Its default profile is on bubblewrap, and the others are named after their backends."""
    with contextlib.ExitStack() as stack:
        fleet = new_root_fleet(image=debian.image(), workers=0)
        for backend in ("docker", "kubernetes"):
            site = stack.enter_context(open_site(backend)).with_root(debian.image())
            fleet.config["profiles"][backend] = site.profile
            stack.callback(site.clean, fleet)
        fleet.config_path.write_text(json.dumps(fleet.config))
        stack.callback(fleet.add("worker", "w1").stop)
        yield fleet


def test_installed_packages_follow_a_session_to_docker_and_kubernetes(fleet):
    session = fleet.session()
    session.sh(MAKE_REPOSITORY)
    snapshot = expect_ok(session.exec(INSTALL))["snapshot"]
    installed = describe(session)
    assert installed[:3] == ["greet\t1", "/var/lib/greet greeter", "/home/alice alice"]

    expect_ok(session.op("hibernate"))
    assert describe(session) == installed
    fork = fleet.session()
    expect_ok(fork.snapshot("restore", snapshot=snapshot))
    assert describe(fork) == installed

    expected = installed
    for profile in ("docker", "default", "kubernetes", "docker", "kubernetes", "default"):
        assert describe(session, profile=profile) == expected, profile
        assert fleet.session_record(session)["profile"] == profile
        session.sh(
            "set -e; sudo apt-get install -y --reinstall greet; sudo useradd -m u$RANDOM$RANDOM;"
            "sudo rm -r $(find /usr/share/zoneinfo -mindepth 1 -type d | sort | head -1)"
        )
        changed = describe(session)
        assert changed != expected
        expected = changed
