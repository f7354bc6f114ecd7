"""Records that are not good jobs, and jobs that are sent twice."""

import json
from datetime import datetime, timedelta, timezone

import pytest

from harness.client import expect_error, expect_ok
from harness.util import HOLD, unique, wait_for


def test_junk_is_answered_and_dead_lettered_and_the_partition_goes_on(new_fleet):
    fleet = new_fleet(workers=1)
    client = fleet.client
    junk = {
        None: "empty",
        b"\x89PNG\xff\x00\xfe": "not a JSON object",
        b"[1, 2]": "an array",
        b'{"type": "exec", "session": "s", "command": "true"}': '"id"',
        b'{"id": "caf\xe9"}': "not UTF-8",
        b'{"a":' * 40 + b"1" + b"}" * 40: "32 levels",
    }
    sources = [client.send_raw(value, partition=0) for value in junk]
    assert fleet.client.run(fleet.session().job("exec", command="echo ok"), partition=0)["ok"]
    for source, cause in zip(sources, junk.values(), strict=True):
        result = client.result_at(source)
        assert result["status"] == "rejected" and cause in result["error"]["message"]

    dead = fleet.reader(fleet.topic("dead"))
    letters = [dead.next() for _ in junk]
    assert [letter.value() for letter in letters] == list(junk)
    assert b"at offset 2: the record is an array" in dict(letters[2].headers())["reason"]
    wait_for(lambda: fleet.committed(0) == len(junk) + 1, "the commit")


@pytest.mark.parametrize(
    ("text", "code", "cause"),
    [
        ('"comand": "true"', "invalid_job", '"comand" in this exec job: did you mean "command"?'),
        ('"command": "true", "cwd": "a"', "invalid_job", 'did you mean "workdir"?'),
        ('"command": "true", "timeout": 5', "invalid_job", 'did you mean "timeout_sec"?'),
        (
            '"command": "true", "timeout_sec": "soon"',
            "invalid_job",
            '"timeout_sec" must be a number',
        ),
        ('"command": "true", "argv": ["true"]', "invalid_job", 'only one of the fields "command"'),
        ('"argv": ["echo", 1]', "invalid_job", '"argv[1]" must be a string, but is 1'),
        ('"command": "a\\u0000b"', "invalid_job", "\\u0000"),
        ('"command": "cat", "stdin_base64": "a$b"', "invalid_job", "damaged base64"),
        ('"command": "true", "reply_to": "elsewhere"', "invalid_job", '"reply_to" must start with'),
        ('"command": "true", "profile": "gpu"', "invalid_job", "use one of default"),
        ('"command": "true", "v": 2', "invalid_job", '"v" must be 1'),
        ('"command": "true", "timeout_sec": NaN', "invalid_job", "not JSON"),
        ('"command": "\\ud800"', "invalid_job", "surrogate"),
        ('"command": "true",', "invalid_job", "invalid JSON at byte"),
        ('"command": "true", "meta": ' + '{"a":' * 40 + "1" + "}" * 40, "too_large", "32 levels"),
        ('"command": "true", "meta": {"a": "' + "x" * 70000 + '"}', "too_large", '"meta"'),
        ('"argv": [' + "{}," * 40000 + "{}]", "too_large", "values"),
        ('"command": "' + "x" * (8 << 20) + '"', "too_large", "max_job_bytes"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_job_is_rejected_under_its_id_which_stays_free(fleet, text, code, cause):
    job_id = unique()
    fleet.client.send_raw(f'{{"id": "{job_id}", "type": "exec", "session": "bad", {text}}}')
    assert expect_error(fleet.client.result(job_id), "rejected", code, cause)["session"] == "bad"
    fleet.session("bad").start("true", id=job_id)
    expect_ok(fleet.client.result(job_id, nth=1))


@pytest.mark.parametrize("prefix", [b"\xef\xbb\xbf", b"\0\0\0\0\x07"])
def test_what_is_accepted_as_meant(fleet, prefix):
    number = 10**25 + len(prefix)
    job = {"id": number, "type": "exec", "session": 42, "command": "echo hi", "timeout_sec": "2.5"}
    meta = {"big": 10**30, "nothing": None, "text": "é\0", "list": [1.10, {}]}
    fleet.client.send_raw(prefix + json.dumps(job | {"workdir": None, "meta": meta}).encode())
    result = expect_ok(fleet.client.result(str(number)))
    assert (result["session"], result["meta"]) == ("42", meta)


def test_results_are_keyed_by_session_and_echo_the_trace(fleet):
    trace = "00-" + "1" * 32 + "-" + "2" * 16 + "-01"
    session = fleet.session('a:b "c"\n../報*')
    result = fleet.client.run(session.job("exec", command="true"), headers={"traceparent": trace})
    message = fleet.client.messages[result["id"]]
    assert message.key().decode() == result["session"] == session.name
    assert message.headers() == [("traceparent", trace.encode())] and result["traceparent"] == trace


def test_the_same_job_runs_once_and_each_sender_gets_its_result(fleet, session):
    other_topic = fleet.create_topic(fleet.topic("results") + ".other")
    other = fleet.new_client(other_topic)
    job = session.job("exec", id=unique(), command=f"echo x >> runs; {HOLD}; echo done")
    job["env"] = {"A": "1", "B": "2"}
    fleet.client.send(job)
    workspace = fleet.await_file(session, "begun").parent

    resent = dict(reversed(job.items())) | {"env": {"B": 2, "A": 1}, "meta": {"try": 2}}
    other.send(resent | {"reply_to": other_topic, "expires_at": "2001-01-01T00:00:00Z"})
    wait_for(
        lambda: fleet.redis.hlen(f"bf:_waiters:{job['tenant']}:{job['id']}") == 2, "two waiters"
    )
    (workspace / "go").touch()
    first, second = fleet.client.result(job["id"]), other.result(job["id"])
    assert "replayed" not in first and first["stdout"] == "done\n"
    assert second == first | {"replayed": True, "meta": {"try": 2}}

    fleet.client.send(job)
    assert fleet.client.result(job["id"], nth=1) == first | {"replayed": True}
    assert session.sh("cat runs") == "x\n"


def test_another_job_under_a_used_id_is_a_conflict_but_not_in_another_tenant(fleet, session):
    job = session.job("exec", id=unique(), command="echo first")
    expect_ok(fleet.client.run(job))
    for change in ({"command": "touch second"}, {"comand": "invalid too"}):
        result = fleet.client.result_at(fleet.client.send_raw(json.dumps(job | change)))
        assert expect_error(result, "rejected", "id_conflict")["conflicting_id"] == job["id"]
    assert session.sh("ls") == ""
    fleet.client.send(job | {"tenant": "another", "command": "echo theirs"})
    assert fleet.client.result(job["id"], nth=1)["stdout"] == "theirs\n"


def test_a_job_expires_on_arrival_or_in_the_queue(fleet, session):
    late = session.exec("touch late", expires_at="2001-01-01T01:00:00+01:00")
    expect_error(late, "rejected", "expired", "expires_at")
    holder = session.start(HOLD)
    workspace = fleet.await_file(session, "begun").parent
    soon = session.client.run(session.job("exec", command="touch soon", expires_at=in_seconds(1)))
    expect_error(soon, "rejected", "expired")
    (workspace / "go").touch()
    expect_ok(fleet.client.result(holder))
    assert session.sh("ls", expires_at=in_seconds(600)) == "begun\ngo\n"


def in_seconds(seconds):
    return (datetime.now(timezone.utc) + timedelta(seconds=seconds)).isoformat()


def test_the_control_topic_takes_only_cancels(fleet, session):
    result = fleet.client.run(session.job("exec", command="true"), topic=fleet.topic("control"))
    expect_error(result, "rejected", "invalid_job", fleet.topic("jobs"))


def test_a_full_session_queue_refuses_quickly(new_fleet):
    fleet = new_fleet(workers=1, session_max_jobs=2, session_max_bytes=5000)
    session = fleet.session()
    session.start(HOLD)
    workspace = fleet.await_file(session, "begun").parent
    expect_error(session.exec("#" * 5000), "rejected", "quota_exceeded", "session_max_bytes")
    queued = [session.start("true") for _ in range(2)]
    expect_error(session.exec("true"), "rejected", "quota_exceeded", "session_max_jobs")
    (workspace / "go").touch()
    assert all(fleet.client.result(job)["ok"] for job in queued)


def test_remembered_results_shrink_to_their_budget_and_then_expire(new_fleet):
    fleet = new_fleet(workers=1, remember_bytes=30000, remember_sec=500)
    session = fleet.session()
    jobs = [session.job("exec", id=f"j{n}", command="seq 4000; exit 5") for n in range(3)]
    for job in jobs:
        fleet.client.run(job)
    wait_for(lambda: fleet.redis.ttl("bf:_job:default:j2") > 0, "the last job's release")
    assert fleet.redis.ttl("bf:_job:default:j2") <= 500

    fleet.client.send(jobs[0])
    fleet.client.send(jobs[2])
    dropped, kept = fleet.client.result("j0", nth=1), fleet.client.result("j2", nth=1)
    assert dropped["output_dropped"] and dropped["exit_code"] == 5 and "stdout" not in dropped
    assert kept["stdout"].endswith("\n4000\n")
