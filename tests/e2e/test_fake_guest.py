"""Whatever a guest sends, only its own session suffers, and the worker's memory stays flat."""

import contextlib
import hashlib
import itertools
import os
import sys

import pytest

from harness import changes, fake_guest
from harness.changes import Attributes, Change, Kind
from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.util import b64, paths_below, peak_mib, unique, wait_for

LIMITS = {"attachment_max_files": 100, "skill_max_files": 1000, "checkpoint_max_bytes": 1 << 20}


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    idle = {"backend": "command", "create": ["true", "{name}"], "destroy": ["true", "{name}"]}
    program = [sys.executable, "-IS", fake_guest.__file__]
    profiles = {"default": {}} | {
        fault: idle | {"attach": [*program, fault, f"{folder}/{{name}}"], "checkpoint_sec": 0}
        for fault in fake_guest.FAULTS
    }
    profiles["durable"] = profiles["stall"] | {"checkpoint_sec": 3600, "save_sec": 0.5}
    env = {"ASAN_OPTIONS": "quarantine_size_mb=1"}
    options = {"workers": 1, "env": env, "profiles": profiles, "stall_sec": 6} | LIMITS
    with contextlib.closing(Fleet(brokers, folder, **options)) as made:
        made.neighbour = made.session()
        made.neighbour.sh("echo kept > file")
        made.calm_mib = peak_mib(made.workers[0].pid)
        # These take 15 s and more, which the other tests can use.
        made.cut_off = made.session(profile="hang_up_slowly").start("true", timeout_sec=0.1)
        made.overdue = made.session(profile="stall").start("true", timeout_sec=0.1)
        yield made


@pytest.fixture
def suffer(fleet):
    """Runs a job on a fake guest, and one of a neighbour meanwhile. Returns the first's result."""

    def run(fault, type, **fields):
        session = fleet.session(tenant=unique("t"), profile=fault)
        expect_ok(session.exec("behave"))
        job = fleet.client.send(session.job(type, **fields))
        beside = expect_ok(fleet.neighbour.exec("cat file"))
        assert (beside["stdout"], beside["sandbox_state"]) == ("kept\n", "reused")
        result = fleet.client.result(job)
        assert (result["tenant"], result["session"]) == (session.common["tenant"], session.name)
        expect_ok(session.op("close"))
        assert peak_mib(fleet.workers[0].pid) - fleet.calm_mib < 64
        return result

    return run


@pytest.mark.parametrize(
    "fault",
    [
        *("oversized_data", "oversized_reply", "intricate_reply", "unreadable_reply"),
        *("second_hello", "request", "unopened_stream", "unoffered_tunnel", "unearned_credit"),
        *("endless_pongs", "endless_nothing", "endless_no_credit", "unread_credit"),
    ],
)
def test_one_that_breaks_the_protocol_loses_its_sandbox(suffer, fault):
    expect_error(suffer(fault, "exec", command="true"), "lost", "sandbox_lost", "protocol")


def test_a_reply_cannot_bend_the_result_or_steer_the_worker(suffer):
    result = suffer("lie", "exec", command="true", output_limit=1000)
    assert result["stdout"] == result["stderr"] == "\ufffd" * 1000 and not result["ok"]
    steered = expect_error(suffer("steer", "exec", command="true"), "failed", "sandbox_failed")
    assert len(steered["error"]["message"]) < 2000


@pytest.mark.parametrize(
    ("fault", "registering", "collecting"),
    [
        ("parent_path", "outside the skill", "not asked for"),
        ("absolute_path", "outside the skill", "not asked for"),
        ("link_out", "leaves the skill", "not asked for"),
        ("device", "is a device", "not asked for"),
        ("huge_entry", "skill_max_bytes", "not asked for"),
        ("endless_entries", "skill_max_files", "not asked for"),
        ("false_totals", "arrived as", "arrived as"),
        ("endless_header", "header is over", "header is over"),
        ("endless_end", "after the end", "after the end"),
    ],
)
def test_a_hostile_tar_is_refused(fleet, suffer, fault, registering, collecting):
    registered = suffer(fault, "register", source={"path": "skill"})
    assert registering in registered["error"]["message"]
    collected = suffer(fault, "attachment", op="collect", turn="t")
    expect_error(collected, "failed", "sandbox_failed", collecting)
    assert "escaped" not in {path.name for path in paths_below(fleet.folder)}
    fleet.await_no_spools()


def test_the_worker_computes_digests_itself(fleet, suffer):
    honest = fleet.session().register({"contents": {"SKILL.md": fake_guest.DOC.decode()}})
    registered = suffer("false_digest", "register", source={"path": "skill"})
    assert registered["skill_info"]["digest"] == honest["skill_info"]["digest"]
    [file] = suffer("false_digest", "attachment", op="collect", turn="t")["files"]
    assert file["sha256"].endswith(hashlib.sha256(fake_guest.DOC).hexdigest())


def test_one_that_stalls_a_save_holds_up_no_result_and_is_no_outage_of_the_store(fleet):
    session = fleet.session(profile="durable")
    result = expect_ok(session.exec("behave, and spoil saves"))
    assert not result["saved"] and "sandbox has made no progress" in result["warnings"][0]
    assert expect_ok(fleet.neighbour.exec("touch other"))["saved"]
    expect_ok(session.op("close"))


def fork_of(fleet, *sent):
    """A real sandbox's session, forked from a save that has these changes."""
    root = Change(Kind.DIRECTORY, "workspace", attributes=Attributes(0o755))
    (fleet.folder / "changes").write_bytes(changes.encode([root, *sent]))
    session, fork = fleet.session(profile="prepared_save"), fleet.session(profile="default")
    expect_ok(session.exec("behave, and spoil saves"))
    snapshot = expect_ok(session.op("checkpoint"))["snapshot"]
    expect_ok(fork.run("snapshot", op="restore", snapshot=snapshot))
    expect_ok(session.op("close"))
    return fork


def test_links_that_hide_bytes_from_a_snapshots_size_cannot_fill_the_host(fleet):
    data, end = b"x" * 200_000, Change(Kind.FILE_END)
    reuse = Change(Kind.REUSE, length=len(data), digest=hashlib.sha256(data).digest())
    sent = [Change(Kind.FILE, "workspace/data"), Change(Kind.DATA, data=data), end]
    for n in range(1, 10):
        sent += [Change(Kind.FILE, "workspace/first", attributes=Attributes(link_id=n)), reuse, end]
        sent += [Change(Kind.HARDLINK, f"workspace/{n}", "workspace/first")]
        sent += [Change(Kind.REMOVE, "workspace/first")]
    result = fork_of(fleet, *sent).exec("true")
    assert not result["ok"] and "more data than it says" in result["error"]["message"]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, for a workspace on ext4")
def test_attributes_that_only_another_file_system_can_hold_are_dropped_with_a_warning(fleet):
    attributes = Attributes(xattrs=(("user.large", b"x" * 8000), ("user.small", b"y")))
    file = Change(Kind.FILE, "workspace/f", attributes=attributes)
    fork = fork_of(fleet, file, Change(Kind.FILE_END))
    result = expect_ok(fork.exec("python3 -c 'import os; print(os.listxattr(\"f\"))'"))
    assert result["stdout"] == "['user.small']\n"
    assert "could not hold 1 extended" in result["warnings"][0]


def test_a_transfer_that_stalls_or_trickles_is_given_up(fleet):
    put = {"op": "put", "turn": "t", "files": [{"name": "a", "base64": b64(bytes(2 << 20))}]}
    jobs = {}
    for fault, type, fields in [
        ("stall", "attachment", put),
        ("stall", "session", {"op": "checkpoint"}),
        ("trickle", "session", {"op": "checkpoint"}),
        ("trickle", "register", {"source": {"path": "skill"}}),
    ]:
        session = fleet.session(profile=fault)
        expect_ok(session.exec("behave, and spoil saves"))
        jobs[session] = fleet.client.send(session.job(type, **fields))
    fleet.neighbour.sh("true")
    for session, job in jobs.items():
        expect_error(fleet.client.result(job), "failed", "sandbox_failed", "stall_sec")
        expect_ok(session.op("close"))


def test_one_that_keeps_hanging_up_is_soon_called_less_often(fleet):
    session = fleet.session(profile="hang_up")
    expect_ok(session.exec("behave"))
    log = fleet.folder / fleet.session_record(session)["sandbox"]

    def attachments_until_a_pause():
        times = [float(line) for line in log.read_text().split("\n")[:-1]]
        return any(b - a > 1.9 for a, b in itertools.pairwise(times)) and len(times)

    assert wait_for(attachments_until_a_pause, "the worker to slow down") < 50
    expect_ok(session.op("close"))


def test_one_that_ignores_a_timeout_loses_its_sandbox(fleet):
    expect_error(fleet.client.result(fleet.overdue), "lost", "sandbox_lost", "timed out")


def test_hanging_up_again_and_again_does_not_outlast_a_timeout(fleet):
    expect_error(fleet.client.result(fleet.cut_off), "lost", "sandbox_lost")
