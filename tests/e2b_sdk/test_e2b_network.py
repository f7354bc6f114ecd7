"""A sandbox's network is what both its request and its profile allow."""

import contextlib

import pytest
from e2b import ALL_TRAFFIC, Sandbox, SandboxException

from harness.web import Web

ALLOWED = ["127.0.0.1", "*.a.example", "b.example"]


def only(*hosts):
    return {"deny_out": [ALL_TRAFFIC], "allow_out": list(hosts)}


def hosts_of(sandbox):
    return sandbox.get_info().network.get("allow_out", [])


def test_a_profile_without_a_network_satisfies_every_rule_and_gives_nothing(e2b):
    for options in [
        {"allow_internet_access": True},
        {"network": only("127.0.0.1", "10.0.0.0/8")},
        {"network": {"deny_out": ["127.0.0.1"]}},
    ]:
        with Sandbox.create(**options) as made:
            made.update_network(options.get("network", {}))
            assert made.get_info().allow_internet_access is False
            assert e2b.session_of(made).op("status")["session_info"]["network"] == "none"


def test_rules_narrow_the_profiles_list(new_e2b):
    new_e2b(profile={"network": {"allow": ALLOWED}})
    with contextlib.closing(Web(lambda request: request.reply(200, b"hello"))) as web:

        def reaches(sandbox):
            command = f"curl -s --noproxy '' -x \"$http_proxy\" {web.url} || true"
            return sandbox.commands.run(command).stdout == "hello"

        made = Sandbox.create(allow_internet_access=True)
        assert hosts_of(made) == ALLOWED and reaches(made)
        made.update_network(only("x.a.example", "c.example"))
        assert hosts_of(made) == ["x.a.example"] and not reaches(made)
        made.update_network(only("127.0.0.1/32", "*.example"))
        assert hosts_of(made) == ALLOWED and reaches(made)
        made.update_network({"allow_internet_access": False})
        assert hosts_of(made) == [] and not reaches(made)

    (fork,) = made.fork()
    assert hosts_of(fork) == []
    snapshot = made.create_snapshot().snapshot_id
    assert hosts_of(Sandbox.create(snapshot)) == ALLOWED
    assert hosts_of(Sandbox.create(snapshot, network=only("b.example"))) == ["b.example"]
    assert hosts_of(Sandbox.create(network=only("b.example", "c.example"))) == ["b.example"]
    assert hosts_of(Sandbox.create(network=only("c.example"))) == []
    assert hosts_of(Sandbox.create(allow_internet_access=False)) == []

    count = len(Sandbox.list().next_items())
    for network, words in [
        ({"deny_out": ["127.0.0.1"]}, "denyOut.*not supported"),
        (only("127.0.0.0/8"), "ranges are not supported"),
        (only("a.example,b.example"), "allowOut"),
        ({"allow_out": ["b.example"]}, "allowOut alone restricts nothing"),
    ]:
        with pytest.raises(SandboxException, match=words):
            Sandbox.create(network=network)
        with pytest.raises(SandboxException, match=words):
            made.update_network(network)
    assert hosts_of(made) == [] and len(Sandbox.list().next_items()) == count
    made.update_network({})
    assert hosts_of(made) == ALLOWED
