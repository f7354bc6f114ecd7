"""A session's choices, and what the prompt says of them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from boxfleet import errors
from boxfleet._prompt import describe_sandbox
from boxfleet.results import SessionStatus

from client.support import connect, is_sleeping
from harness.util import PATIENCE, unique, wait_for


def test_choices_are_kept_reset_and_bounded(session):
    chosen = session.configure(memory_mb=256, env={"A": "b"}).session_info
    assert (chosen.memory_mb, chosen.network, chosen.root) == (256, "none", False)
    assert session.configure(cpus=0.5, memory_mb=None).session_info.memory_mb == 256
    assert session.exec("echo $A").stdout == "b\n"
    assert "0.5 CPU cores, 256 MiB of memory" in session.tools().prompt()
    assert session.configure(reset=["memory_mb"]).session_info.memory_mb == 512
    with pytest.raises(errors.InvalidJob, match="512"):
        session.configure(memory_mb=513)


def test_a_keep_alive_does_not_wait_for_a_tool_call(session):
    with ThreadPoolExecutor() as pool:
        call = pool.submit(session.tools().call, "exec", {"command": "sleep 1000"})
        try:
            wait_for(lambda: is_sleeping(session), "the command")
            for fields in ({"ttl_sec": 600, "pids": None}, {"labels": {}, "reset": ["ttl_sec"]}):
                assert pool.submit(session.configure, **fields).result(PATIENCE / 2).ok
            assert not call.done()
        finally:
            session.cancel()


def test_a_fork_of_a_new_session_has_its_choices(session):
    session.configure(memory_mb=128)
    assert session.fork().status().memory_mb == 128


def test_sessions_are_listed_by_their_labels(tenant):
    for name, team in zip("dcba", "xyxx", strict=True):
        tenant.session(name).configure(labels={"team": team})
    assert [each.session for each in tenant.sessions()] == list("abcd")
    assert [each.session for each in tenant.sessions(labels={"team": "x"}, limit=2)] == list("ab")
    assert [each.labels for each in tenant.sessions(labels={"team": "y"})] == [{"team": "y"}]


def test_the_prompt_is_true_of_the_default_sandbox(session):
    prompt = session.tools().prompt()
    assert session.status().state == "new"
    assert "You are not root" in prompt and not session.exec("sudo -n true").ok
    assert "no network" in prompt and "1 CPU core, 512 MiB of memory" in prompt
    turn = session.turn()
    assert "moved out of the sandbox" in session.tools().prompt(turn)


@pytest.mark.exhaustive
def test_the_prompt_is_true_of_a_sandbox_with_root(new_root_fleet):
    fleet = new_root_fleet(profiles={"default": {"network": {"allow": ["pkg.invalid"]}}})
    with connect(fleet) as client:
        session = client.session("s")
        prompt = session.tools().prompt()
        assert "sudo needs no password" in prompt and "https_proxy name: pkg.invalid." in prompt
        session.exec("sudo sh -c 'echo $0 > /kept' \"$https_proxy\"", check=True)
        session.hibernate()
        assert session.files.stat("/kept").uid == 0
        assert session.files.read("/kept").content.startswith("http://127.0.0.1:")


@pytest.mark.parametrize(
    ("status", "said", "unsaid"),
    [
        ({"root": True, "image": "debian:12"}, ["sudo needs no", "debian:12"], ["not root"]),
        ({"network": "open"}, ["You have network"], ["no network"]),
        ({"network": {"allow": ["a.org", "*.b.org"]}}, ["a.org, *.b.org."], ["no network"]),
        ({"network": {"allow": [f"h{n}" for n in range(60)]}}, ["h49, and 10 more"], ["h50"]),
        ({"memory_mb": 0, "workspace_mb": 2_000_000}, ["2000000 MiB of files"], ["memory"]),
        ({}, ["/workspace"], ["root", "network", "limits"]),
    ],
)
def test_the_prompt_says_only_what_the_fleet_reports(status, said, unsaid):
    text = describe_sandbox(SessionStatus.from_json(status))
    assert all(part in text for part in said) and not any(part in text for part in unsaid), text


def test_a_session_is_paused_resumed_and_measured(fleet):
    with connect(fleet) as client:
        name = unique("s")
        session = client.session(name, must_exist=True)
        assert not session.exists()
        with pytest.raises(errors.SessionNotFound):
            session.exec("true")
        client.session(name).exec("echo kept > file")
        assert session.exists() and session.metrics()[-1].memory_bytes > 0
        assert session.configure(on_ttl="pause").session_info.on_ttl == "pause"
        assert session.pause().session_info.paused
        with pytest.raises(errors.SessionPaused):
            session.exec("true")
        assert session.fork().exec("cat file").stdout == "kept\n"
        resumed = session.resume(ttl_sec=600)
        assert resumed.was_paused and resumed.session_info.ends_at


def test_variables_are_copied_ports_listed_and_a_session_deleted_by_force(fleet):
    with connect(fleet) as client, ThreadPoolExecutor() as pool:
        source, copy = client.session(unique("s")), client.session(unique("s"))
        source.configure(env={"A": "b"})
        labels = {"run": unique()}
        done = copy.configure(env_from=source.name, labels=labels, paused_retain_sec=3600)
        assert done.session_info.paused_retain_sec == 3600
        assert copy.exec("echo $A").stdout == "b\n"
        origin = copy.run("port", op="expose", port=80).raw["origin"]
        assert [port.origin for port in client.sessions(labels=labels)[0].ports] == [origin]
        running = pool.submit(client.session(copy.name).exec, "sleep 1000", timeout_sec=1000)
        wait_for(lambda: copy.status().job, "the command")
        copy.delete(force=True)
        assert isinstance(running.exception(), errors.Cancelled)
        assert not copy.exists()
