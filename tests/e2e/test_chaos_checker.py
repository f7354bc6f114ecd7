"""The chaos run's checker on doctored histories, and its proxy on a real Redis."""

import contextlib

import pytest
import redis

from chaos.checker import check
from chaos.history import WRITE_FAILED, Chunk, History, Job, Mark
from chaos.lost_replies import scripts_of_build
from chaos.parallel_checker import measure_overlap
from chaos.redis_proxy import RedisProxy
from harness.servers import Redis
from harness.util import ROOT


def answered(number, **answer):
    stdout = f"{number - 1 if number else 'none'} skill\n"
    usual = {"status": "completed", "exit_code": number % 3, "stdout": stdout}
    return Job(
        "s", number, "exec", answered_at=5, answer=usual | {"error": {"message": ""}} | answer
    )


def marks(text):
    """b0 is the beginning of job 0, and e0 its end. b0x is in the sandbox x."""
    return [Mark(word[0] == "e", int(word[1]), word[2:] or "box") for word in text.split()]


@pytest.mark.parametrize(
    ("second", "marked", "kills", "violations"),
    [
        ({}, "b0 e0 b1 e1", [], []),
        ({}, "b0 e0", [], ["completed with no mark"]),
        ({}, "b1 e1 b0 e0", [], ["out of order"]),
        ({}, "b0 b1 e0 e1", [], ["in two places"]),
        ({"exit_code": 0}, "b0 e0 b1 e1", [], ["wrong exit code"]),
        ({"status": "failed"}, "b0 e0", [], ["not done"]),
        ({"status": "lost"}, "b0 e0 b1", [4], []),
        ({"status": "lost"}, "b0 e0 b1", [6], ["lost while its sandbox lived"]),
        ({"stdout": "none skill"}, "b0 e0 b1 e1", [4], ["workspace lost untold"]),
        ({"stdout": "none skill", "sandbox_state": "reset"}, "b0 e0 b1 e1", [4], []),
        ({"sandbox_state": "reset"}, "b0 e0 b1 e1", [], ["workspace lost while its sandbox lived"]),
        ({"stdout": "0 missing"}, "b0 e0 b1 e1", [], ["skill missing"]),
    ],
)
def test_the_checker(second, marked, kills, violations):
    history = History(
        {"s": [answered(0), answered(1, **second)]}, {"s": marks(marked)}, {"s": kills}
    )
    assert [violation.partition(":")[0] for violation in check(history)] == violations


def kinds_found(*jobs, **more):
    """Each job is a kind, the fields of its answer, and optionally attributes of its own."""

    def make(number, kind, answer, attributes=None):
        answer = {"status": "completed", "worker": "w"} | answer
        return Job("s", number, kind, answer=answer, **{"answered_at": 5} | (attributes or {}))

    history = History({"s": [make(number, *job) for number, job in enumerate(jobs)]}, **more)
    return [violation.partition(":")[0] for violation in check(history)]


def error(status, code):
    return {"status": status, "error": {"code": code, "message": ""}}


NOT_FOUND = error("rejected", "not_found")
CLOSED = error("rejected", "process_closed")


@pytest.mark.parametrize(
    ("edit", "read", "violations"),
    [
        ({"size": 8}, {"content": "^ 2 0 1 "}, []),
        ({"size": 10}, {"content": "^ 2 2 0 1 "}, ["wrong file", "written twice"]),
        ({"size": 8}, {"content": "^ 0 1 "}, ["wrong file"]),
        ({"size": 8}, NOT_FOUND, ["wrong file"]),
        (error("rejected", "no_match"), {"content": "^ 0 1 "}, ["wrong file"]),
        ({"size": 8}, {"content": "^ 0 ", "sandbox_state": "rolled_back"}, []),
        (error("lost", "sandbox_lost"), {"content": "^ 0 1 "}, []),
        ({"output_dropped": True}, {"content": "^ 2 2 0 1 "}, ["written twice"]),
    ],
)
def test_files(edit, read, violations):
    jobs = [("write", {"size": 4}), ("append", {"size": 6}), ("edit", edit), ("read", read)]
    assert kinds_found(*jobs, kills={"s": [4]}) == violations


@pytest.mark.parametrize(
    ("log", "eof", "output", "later", "violations"),
    [
        ("start 1 2 end", {}, {"stdout": "1\n2\n", "exit_code": 0}, {}, []),
        ("start 1 2 end", {}, {"stdout": "1\n"}, {}, []),
        ("start 1 2 end", {}, {"stdout": "1\n", "exit_code": 0}, {}, ["wrong output"]),
        ("start 1 2 end", {}, {"stdout": "2\n"}, {}, ["wrong output"]),
        ("start start 1 2 end", {}, {"stdout": ""}, {}, ["ran twice"]),
        ("start 1 1", {}, {"stdout": ""}, {"processes_lost": ["p0"]}, ["written twice"]),
        ("start 2 end", {}, {"stdout": ""}, {"processes_lost": ["p0"]}, ["input lost"]),
        ("start 2 1", {}, {"stdout": ""}, {}, ["out of order", "process lost untold"]),
        ("start 1 2 end", NOT_FOUND, {"stdout": ""}, {}, ["rejected but done"]),
        ("start 1", NOT_FOUND, NOT_FOUND, {"sandbox_state": "restored"}, ["process lost untold"]),
        (
            "start 1",
            NOT_FOUND,
            NOT_FOUND,
            {"sandbox_state": "restored", "processes_lost": ["p0"]},
            [],
        ),
        ("start 1 2 end", {}, NOT_FOUND, {}, ["process lost untold"]),
        ("start 1", CLOSED, {"stdout": ""}, {"processes_lost": ["p0"]}, []),
        ("start 1", CLOSED, {"stdout": ""}, {}, ["process lost untold"]),
        (
            "start 1 2 end",
            error("lost", "sandbox_lost"),
            {"stdout": ""},
            {},
            ["lost while its sandbox lived"],
        ),
    ],
)
def test_processes(log, eof, output, later, violations):
    answers = {"start": {}, "input": {}, "eof": eof, "output": output}
    jobs = [(kind, answer, {"process": 0}) for kind, answer in answers.items()]
    logs = {"s": {0: log.split()}}
    jobs.append(("activate", {"sandbox_state": "reused"} | later, {"sent_at": 6}))
    assert kinds_found(*jobs, process_logs=logs) == violations


A, B = Chunk(0, "stdout", "a"), Chunk(1, "stdout", "b")


@pytest.mark.parametrize(
    ("chunks", "answer", "violations"),
    [
        ([A, B, A], {}, []),
        ([A], {}, ["gap in stream"]),
        ([A, B._replace(seq=2)], {}, ["gap in stream"]),
        ([A, B], {"stderr": "c"}, ["gap in stream"]),
        ([A], {"stream_truncated": True}, []),
        ([A, B._replace(seq=0)], {"stream_truncated": True}, ["chunks differ"]),
        ([A, B._replace(attempt=2)], {"attempt": 2}, ["gap in stream"]),
        ([A, Chunk(1, "stdout", "ab", attempt=2)], {"attempt": 2}, []),
    ],
)
def test_streams(chunks, answer, violations):
    job = "retry", {"stdout": "ab"} | answer, {"chunks": chunks}
    assert kinds_found(job, kills={"s": [4]}) == violations


def test_a_second_attempt_needs_a_killed_sandbox():
    assert kinds_found(("retry", {"attempt": 2})) == ["ran twice"]


@pytest.mark.parametrize(
    ("answer", "attributes", "failed_at", "violations"),
    [
        (error("failed", "disk_full"), {}, 4, []),
        (error("failed", "disk_full"), {}, 6, ["not done"]),
        (error("failed", "disk_full") | {"worker": "other"}, {}, 4, ["not done"]),
        (error("failed", "sandbox_failed"), {}, 4, ["not done"]),
        (error("lost", "sandbox_lost"), {}, 4, []),
        (error("failed", "disk_full"), {"max_wait": 9}, 4, ["bystander harmed"]),
        ({}, {"max_wait": 9}, 4, []),
        ({}, {"max_wait": 3}, 4, ["starved"]),
    ],
)
def test_bad_disks_and_bystanders(answer, attributes, failed_at, violations):
    assert kinds_found(("put", answer, attributes), bad_disks={"w": failed_at}) == violations


@pytest.mark.parametrize(
    ("bad_disks", "violations"),
    [({"w": 4}, []), ({}, ["wrong exit code", "workspace lost while its sandbox lived"])],
)
def test_only_a_bad_disk_excuses_a_failed_write(bad_disks, violations):
    failed = {"stdout": "none skill", "exit_code": WRITE_FAILED, "sandbox_state": "created"}
    jobs = ("exec", failed), ("put", {"sandbox_state": "reset", "worker": "other"})
    assert kinds_found(*jobs, marks={"s": marks("b0 e0")}, bad_disks=bad_disks) == violations


@pytest.mark.parametrize(
    ("kills", "state", "violations"),
    [([1], "reused", []), ([1], "restored", ["not done"]), ([6], "reused", ["not done"])],
)
def test_a_hibernation_may_fail_only_for_the_sandbox_that_was_killed(kills, state, violations):
    earlier = "put", {"sandbox_state": state}, {"sent_at": 2, "answered_at": 3}
    failed = "hibernate", error("failed", "sandbox_failed")
    assert kinds_found(earlier, failed, kills={"s": kills}) == violations


PARALLEL = {"is_parallel": True}
LOST = error("lost", "sandbox_lost")
CANCELLED = error("cancelled", "cancelled")


def command(number, answer=(), **attributes):
    usual = {"exit_code": number % 3, "stdout": f"s-{number}\n", "stderr": f"{number}.0\n"}
    return "parallel", usual | dict(answer), PARALLEL | {"ticks": 1} | attributes


RETRY, TO_CANCEL = {"may_retry": True}, {"is_to_cancel": True}
STREAM = [Chunk(0, "stdout", "s-1\n"), Chunk(1, "stderr", "1.0\n")]


@pytest.mark.parametrize(
    ("answer", "attributes", "marked", "kills", "violations"),
    [
        ({}, {}, "b1 b0 e1 e0", [], []),
        ({}, {}, "b0 e0", [], ["completed with no mark"]),
        ({}, {}, "b0 b1 b1 e0 e1", [4], ["ran twice"]),
        ({}, {}, "b1 b0x e0x e1", [], ["in two places"]),
        ({}, {"later": [("lost", None)]}, "b0 b1 e0 e1", [], ["answers differ"]),
        ({"exit_code": 0}, {}, "b0 b1 e0 e1", [], ["wrong exit code"]),
        ({"stdout": "s-0\n"}, {}, "b0 b1 e0 e1", [], ["wrong output"]),
        ({"stderr": ""}, {}, "b0 b1 e0 e1", [], ["wrong output"]),
        ({}, {"chunks": STREAM}, "b0 b1 e0 e1", [], []),
        (
            {},
            {"chunks": [*STREAM, Chunk(2, "stderr", "0.0")]},
            "b0 b1 e0 e1",
            [],
            ["gap in stream"],
        ),
        (LOST, {}, "b0 b1 e0", [4], []),
        (LOST, {}, "b0 b1 e0", [], ["lost while its sandbox lived"]),
        ({"attempt": 2}, RETRY, "b0 e0 b1 b1x e1x", [4], []),
        ({"attempt": 2}, RETRY, "b0 e0 b1 b1 e1", [], ["ran twice"]),
        ({"attempt": 2}, {}, "b0 e0 b1 e1", [4], ["ran twice"]),
        ({}, RETRY, "b0 e0 b1 b1 e1", [4], ["ran twice"]),
        (CANCELLED | {"stderr": ""}, TO_CANCEL, "b0 b1 e0", [], []),
        (CANCELLED | {"stderr": "0.0"}, TO_CANCEL, "b0 b1 e0", [], ["wrong output"]),
        (CANCELLED, {}, "b0 b1 e0", [], ["not done"]),
        (
            {"sandbox_state": "reset"},
            {},
            "b0 b1 e0 e1",
            [],
            ["workspace lost while its sandbox lived"],
        ),
    ],
)
def test_parallel_commands(answer, attributes, marked, kills, violations):
    jobs = ("exec", {"exit_code": 0, "stdout": "none skill"}), command(1, answer, **attributes)
    assert kinds_found(*jobs, marks={"s": marks(marked)}, kills={"s": kills}) == violations


def test_a_kill_excuses_all_parallel_jobs_but_none_in_the_next_sandbox():
    between = "activate", {"sandbox_state": "reused"}, {"sent_at": 6, "answered_at": 7}
    jobs = [command(0, LOST), command(1, LOST), between]
    assert kinds_found(*jobs, kills={"s": [4]}) == []
    jobs.append(command(3, LOST, sent_at=8, answered_at=9))
    assert kinds_found(*jobs, kills={"s": [4]}) == ["lost while its sandbox lived"]


@pytest.mark.parametrize(
    ("read", "sent_at", "violations"),
    [
        ({"content": "1 0 "}, 6, []),
        ({"content": "1 "}, 4, []),
        ({"content": "1 "}, 6, ["wrong file"]),
        (NOT_FOUND, 6, ["wrong file"] * 2),
        ({"content": "1 ", "sandbox_state": "rolled_back"}, 6, []),
        ({"content": "0 1 0 "}, 4, ["written twice"]),
    ],
)
def test_parallel_file_jobs(read, sent_at, violations):
    appends = [("shared_append", {}, PARALLEL)] * 2
    last = "shared_read", read, PARALLEL | {"sent_at": sent_at, "answered_at": 7}
    assert kinds_found(*appends, last, kills={"s": [4]}) == violations


@pytest.mark.parametrize(("sent_at", "is_excused"), [(4, True), (6, False)])
def test_a_parallel_job_reports_a_loss_only_for_the_jobs_that_it_overlaps(sent_at, is_excused):
    told = {"sandbox_state": "reset", "processes_lost": ["p0"]}
    jobs = [
        ("start", {}, {"process": 0}),
        ("eof", NOT_FOUND, {"process": 0}),
        ("write", {"size": 4}),
        ("read", NOT_FOUND | {"sandbox_state": "restored"}),
        ("shared_append", told, PARALLEL | {"sent_at": sent_at, "answered_at": 7}),
    ]
    found = kinds_found(*jobs, kills={"s": [4]}, process_logs={"s": {0: ["start"]}})
    assert found == ([] if is_excused else ["wrong file", "process lost untold"])


@pytest.mark.parametrize(
    ("log", "violations"),
    [("start 1 end", []), ("start start 1 end", ["ran twice"]), ("", ["process lost untold"])],
)
def test_a_parallel_start(log, violations):
    jobs = ("start", {}, PARALLEL | {"process": 0}), ("eof", {}, {"process": 0})
    assert kinds_found(*jobs, process_logs={"s": {0: log.split()}}) == violations


@pytest.mark.parametrize(
    ("marked", "overlap"),
    [
        ("b0 e0 b1 e1 b2 e2", (0, 0, 1)),
        ("b1 b0 e0 b2 e2", (0, 0, 1)),
        ("b0 e0 b1 b2 e1 e2", (2, 0, 2)),
        ("b1 b0 b2 e0 e1 e2", (2, 2, 3)),
    ],
)
def test_overlap_counts_only_commands_that_surely_ran_at_once(marked, overlap):
    jobs = [Job("s", n, "parallel" if n else "exec", is_parallel=n > 0) for n in range(3)]
    assert measure_overlap(History({"s": jobs}, {"s": marks(marked)})) == overlap


SAVED = {"saved": True}
ROLLED_BACK = {"sandbox_state": "rolled_back"}


@pytest.mark.parametrize(
    ("saved", "between", "content", "violations"),
    [
        (True, ROLLED_BACK, "0\n", []),
        (False, ROLLED_BACK, "", []),
        (True, ROLLED_BACK, "", ["saved write lost"]),
        (True, {"sandbox_state": "reset"}, "", ["saved write lost"]),
        (True, LOST, "", ["saved write lost"]),
        (False, {}, "0\n0\n", ["written twice"]),
    ],
)
def test_a_saved_command_is_in_the_journal(saved, between, content, violations):
    first = "exec", {"exit_code": 0, "stdout": "none skill", "saved": saved}
    jobs = first, ("activate", between), ("journal", {"content": content})
    assert kinds_found(*jobs, marks={"s": marks("b0 e0")}, kills={"s": [4]}) == violations


@pytest.mark.parametrize(("saved", "violations"), [(False, []), (True, ["workspace lost untold"])])
def test_a_rollback_excuses_only_what_was_not_saved(saved, violations):
    jobs = [answered(0, saved=saved), answered(1, stdout="none skill", **ROLLED_BACK)]
    history = History({"s": jobs}, {"s": marks("b0 e0 b1 e1")}, {"s": [4]})
    assert [violation.partition(":")[0] for violation in check(history)] == violations


@pytest.mark.parametrize(
    ("lost", "content", "violations"),
    [
        ("append", "^ 0 1 ", []),
        ("append", "^ 0 ", ["saved write lost"]),
        ("write", "^ 2 ", []),
    ],
)
def test_a_lost_job_does_not_excuse_a_saved_append(lost, content, violations):
    jobs = [("write", {"size": 4}), ("append", {"size": 6} | SAVED), (lost, LOST)]
    read = "read", {"content": content} | ROLLED_BACK
    assert kinds_found(*jobs, read, kills={"s": [4]}) == violations


@pytest.mark.parametrize(("sent_at", "violations"), [(4, []), (6, ["saved write lost"])])
def test_a_saved_parallel_append_is_found_once_it_is_answered(sent_at, violations):
    read = "shared_read", NOT_FOUND | ROLLED_BACK, PARALLEL | {"sent_at": sent_at, "answered_at": 7}
    assert kinds_found(("shared_append", SAVED, PARALLEL), read, kills={"s": [4]}) == violations


@pytest.mark.parametrize(
    ("saved", "lost_at", "violations"),
    [(True, 6, ["saved job ran again"]), (True, 4, []), (False, 6, [])],
)
def test_only_an_unsaved_job_may_run_again_after_a_node_and_redis(saved, lost_at, violations):
    job = "exec", {"exit_code": 0, "saved": saved}
    found = kinds_found(job, marks={"s": marks("b0 e0 b0x e0x")}, blackouts={"s": lost_at})
    assert found == violations


@pytest.mark.parametrize(
    ("second", "restore", "last", "violations"),
    [
        ({}, {}, {"stdout": "b0-0 b1-1"}, []),
        ({}, {}, {"stdout": "b1-1"}, ["wrong snapshot"]),
        ({}, {}, {"stdout": "b0-0 b0-2 b1-1"}, ["wrong snapshot"]),
        ({"stdout": "b0-2"} | ROLLED_BACK, {}, {"stdout": "b0-0 b1-1"}, ["wrong snapshot"]),
        ({}, {}, {"stdout": "", "exit_code": 1}, ["snapshot damaged"]),
        ({}, NOT_FOUND, {"stdout": "b1-1"}, ["not done"]),
        (LOST, LOST, {"stdout": "b1-1"}, []),
    ],
)
def test_a_fork_has_the_state_that_was_named(second, restore, last, violations):
    steps = [
        ("b0", 0, "step", {"stdout": "b0-0"}),
        ("b0", 1, "save", {}),
        ("b0", 2, "step", {"stdout": "b0-0 b0-2"} | second),
        ("b1", 0, "restore", restore),
        ("b1", 1, "step", last),
    ]
    history = History({"b0": [], "b1": []})
    for at, (session, number, kind, fields) in enumerate(steps):
        answer = {"status": "completed", "saved": True, "snapshot": f"snap:{at}"} | fields
        history.jobs[session].append(Job(session, number, kind, at, answer=answer, snapshot="name"))
    assert [violation.partition(":")[0] for violation in check(history)] == violations


@pytest.mark.parametrize(("found", "violations"), [("b1-1", 0), ("b0-0 b1-1", 0), ("x b1-1", 1)])
def test_the_snapshot_of_a_step_that_could_not_write_may_or_may_not_have_it(found, violations):
    saved = {"status": "completed", "saved": True, "snapshot": "snap:0"}
    step = Job("b0", 0, "step", 0, answer=saved | {"exit_code": WRITE_FAILED})
    fork = Job("b1", 0, "restore", 1, answer=saved, snapshot="snap:0")
    last = Job("b1", 1, "step", 2, answer=saved | {"stdout": found})
    assert len([*check(History({"b0": [step], "b1": [fork, last]}))]) == violations


@pytest.mark.parametrize(("lost_at", "violations"), [(15, 0), (5, 1), (25, 1)])
def test_only_a_job_that_waited_during_a_blackout_may_lose_its_state(lost_at, violations):
    answer = {"status": "lost", "error": {"code": "state_lost", "message": ""}}
    history = History({"s": [Job("s", 0, "exec", 10, 20, answer)]}, blackouts={"r": lost_at})
    assert len([*check(history)]) == violations


def test_the_proxy_can_tell_every_script_from_the_others():
    scripts = scripts_of_build()
    assert scripts.keys() == {path.stem for path in (ROOT / "coord/lua").glob("*.lua")}
    for name, source in scripts.items():
        assert [other for other, end in scripts.items() if source.endswith(end)] == [name]


def test_the_proxy_lets_a_script_run_and_drops_its_reply(tmp_path):
    source = b"redis.call('INCR', 'runs') return 'ok'"
    server = Redis(tmp_path)
    proxy = RedisProxy(server.port, {"counting": source, "unused": b"return 1"})
    with contextlib.ExitStack() as stack:
        stack.callback(server.stop)
        stack.callback(proxy.close)
        client = stack.enter_context(redis.Redis.from_url(proxy.url, protocol=2, retry=None))
        sha = client.script_load(source)
        with pytest.raises(redis.ConnectionError):
            client.evalsha(sha, 0)
        assert client.evalsha(sha, 0) == b"ok"
        assert (server.client.get("runs"), proxy.missed()) == ("2", ["unused"])
