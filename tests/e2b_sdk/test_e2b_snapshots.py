"""Snapshots, templates and forks."""

import pytest
from e2b import Sandbox, SandboxException, Template

from harness.client import expect_ok


def names(**options):
    paginator, found = Sandbox.list_snapshots(**options), []
    while paginator.has_next:
        found.append([item.snapshot_id.removesuffix(":default") for item in paginator.next_items()])
    return found


def test_a_snapshot_is_a_template(e2b):
    with Sandbox.create(memory_mb=300, metadata={"a": "b"}) as source:
        source.commands.run("echo one > ~/file")
        unnamed = source.create_snapshot()
        hidden = source.create_snapshot("default")  # also the name of a profile
        source.create_snapshot("ready")
        source.commands.run("echo two > ~/file")
        assert source.create_snapshot("ready", mode="filesystem").names == ["ready:default"]
    for template, text in [
        (unnamed.snapshot_id, "one"),
        (hidden.snapshot_id, "one"),
        ("ready", "two"),
    ]:
        with Sandbox.create(template, envs={"A": "b"}) as made:
            assert made.commands.run("cat ~/file; echo $A $USER").stdout == f"{text}\nb user\n"
            info = made.get_info()
            assert (info.memory_mb, info.metadata) == (300, {})
            assert info.template_id == template.removesuffix(":default")

    with pytest.raises(SandboxException, match="max_cpus"):
        Sandbox.create("ready", cpu_count=9)
    assert expect_ok(e2b.gateway.run({"type": "session", "op": "list"}))["sessions"] == []

    assert all(map(Template.exists, ["base", "e2b", "ready", unnamed.snapshot_id]))
    assert Sandbox.delete_snapshot("ready") and not Sandbox.delete_snapshot("ready")
    assert not any(map(Template.exists, ["ready", "defaul", "no/such"]))
    with pytest.raises(SandboxException, match="404"):
        Sandbox.create("ready:default")


def test_snapshots_are_listed_by_name_and_by_sandbox(e2b):
    with Sandbox.create() as one, Sandbox.create() as other:
        for name in ("0", "a", "a-", "a0", "b"):
            one.create_snapshot(name)
        other.create_snapshot("a-")  # the name moves, though this sandbox has run nothing
        assert names() == [["0", "a", "a-", "a0", "b"]]
        assert names(limit=2) == [["0", "a"], ["a-", "a0"], ["b"]]
        assert names(sandbox_id=one.sandbox_id, limit=2) == [["0", "a"], ["a0", "b"]]
        assert [item.names for item in other.list_snapshots().next_items()] == [["a-:default"]]
        for name in ("0", "a", "a-", "a0", "b:default"):
            assert names(name=name) == [[name.removesuffix(":default")]]
        assert names(name="a1") == names(name="no/such") == [[]]
        assert names(name="a", sandbox_id=other.sandbox_id) == [[]]
        with pytest.raises(SandboxException, match="Tags and namespaces are not supported"):
            one.create_snapshot("a:v2")


def test_forks_have_the_files_and_settings_and_go_their_own_way(e2b):
    source = Sandbox.create(
        envs={"A": "b"},
        metadata={"run": "1"},
        memory_mb=300,
        lifecycle={"on_timeout": "pause", "paused_retention": 3600},
        network={
            "allow_public_traffic": False,
            "mask_request_host": "app:${PORT}",
            "https_ports": [8443],
        },
    )
    (unused,) = source.fork()
    source.commands.run("echo one > ~/file")
    first, second = source.fork(count=2, timeout=900)
    first.commands.run("echo two > ~/file")
    everyone = [source, unused, first, second]
    shown = [each.commands.run("echo $A; cat ~/file || true").stdout for each in everyone]
    assert shown == ["b\none\n", "b\n", "b\ntwo\n", "b\none\n"]
    info, wanted = second.get_info(), source.get_info()
    for name in ("template_id", "metadata", "memory_mb", "lifecycle", "network"):
        assert getattr(info, name) == getattr(wanted, name)
    assert info.network["mask_request_host"] == "app:${PORT}"
    assert info.network["https_ports"] == [8443]
    assert (info.end_at - info.started_at).total_seconds() >= 900
    assert len({each.traffic_access_token for each in everyone}) == 4
    assert Sandbox.list_snapshots().next_items() == []
    assert all(each.kill() for each in everyone)
