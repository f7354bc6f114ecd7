"""What expires, and how results say so."""

import contextlib
import os
import time

import pytest

from harness.client import expect_ok
from harness.fleet import Fleet
from harness.stores import Folder, record_of
from harness.util import b64, unique, wait_for

RETAIN_SEC = 2


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    options = {"workers": 1, "attachment_retain_sec": RETAIN_SEC, "gc_interval_sec": 0}
    profiles = {"default": {}, "brief": {"retain_sec": 1}}
    folder = tmp_path_factory.mktemp("fleet")
    with contextlib.closing(Fleet(brokers, folder, profiles=profiles, **options)) as shared:
        yield shared


def attach(session, turn, *names, **fields):
    return session.job(
        "attachment",
        op="put",
        turn=turn,
        files=[{"name": name, "base64": b64("abc")} for name in names],
        **fields,
    )


@pytest.mark.parametrize("hibernates", [False, True])
def test_only_unchanged_attachments_expire_and_the_next_result_names_them(fleet, hibernates):
    session = fleet.session()
    work = (
        "cd inbox/1; cp -p raw.csv copy.csv; echo a > clean.csv; printf xyz > edited.csv; "
        "mv moved.csv renamed.csv; mkdir made; echo b > ../../outbox/1/report"
    )
    jobs = [
        attach(session, 1, "raw.csv", "edited.csv", "moved.csv"),
        session.job("exec", command=work),
        attach(session, 1, "later.csv", append=True),
        attach(session, 2, "only.csv"),
        *[session.job("session", op="hibernate")] * hibernates,
    ]
    results = [expect_ok(fleet.client.result(job)) for job in fleet.client.send_many(jobs)]
    if hibernates:
        due = int(time.time()) + RETAIN_SEC + 1
        wait_for(lambda: time.time() > due, "attachment_retain_sec to pass")
    else:
        workspace = fleet.workspace(session)
        wait_for(lambda: not (workspace / "outbox/2").exists(), "the expiry")

    result = expect_ok(session.exec("find inbox outbox -mindepth 1 | sort"))
    kept = ["clean.csv", "copy.csv", "edited.csv", "made", "renamed.csv"]
    assert result["stdout"].split() == [
        *["inbox/1", *(f"inbox/1/{name}" for name in kept)],
        *["outbox/1", "outbox/1/report"],
    ]
    said = " ".join(text for each in [*results, result] for text in each.get("warnings", []))
    assert all(f'"inbox/{path}"' in said for path in ("1/raw.csv", "1/later.csv", "2/only.csv"))
    assert "attachment_retain_sec" in said and "edited" not in said
    assert "warnings" not in expect_ok(session.exec("true"))


def test_a_manifest_that_a_job_has_edited_removes_nothing_outside_the_inbox(fleet):
    session = fleet.session()
    forge = (
        "touch -d @5 mine; printf '\\0../../mine\\0f 0 5.0\\0' > .boxfleet/attachments/1; "
        "rm inbox/1/a"
    )
    for job in fleet.client.send_many(
        [attach(session, 1, "a"), session.job("exec", command=forge)]
    ):
        expect_ok(fleet.client.result(job))
    workspace = fleet.workspace(session)
    wait_for(lambda: not os.listdir(workspace / "outbox"), "the expiry")
    session.sh("test -e mine")


def expired_session(fleet):
    session = fleet.session(tenant=unique("t"), profile="brief")
    session.sh("touch mine")
    expect_ok(session.op("hibernate"))
    wait_for(lambda: not fleet.session_record(session), "the retention to end")
    return session


@pytest.mark.parametrize("witness", ["redis", "store"])
def test_a_job_after_retain_sec_is_told_that_the_files_expired(fleet, witness):
    session = expired_session(fleet)
    tenant = session.common["tenant"]
    if witness == "redis":
        assert fleet.cli("gc", "--tenant", tenant).returncode == 0
        assert not list(fleet.blobs.glob(f"{tenant}/sessions/*.json"))
    else:
        fleet.redis.delete(f"bf:_expired:{tenant}")
        assert record_of(Folder(fleet.blobs), session)

    # A platform begins the turn, but the model sees only the results of its own calls.
    jobs = [attach(session, 1), attach(session, 2, "a"), *[session.job("exec", command="ls")] * 2]
    results = [expect_ok(fleet.client.result(job)) for job in fleet.client.send_many(jobs)]
    told = [sum("retain_sec: it starts" in text for text in r.get("warnings", [])) for r in results]
    assert told == [1, 1, 1, 0]
    assert results[1]["sandbox_state"] == "created" and "mine" not in results[2]["stdout"]


def test_a_session_that_is_closed_is_told_of_no_expiry(fleet):
    session = expired_session(fleet)
    assert "warnings" not in expect_ok(session.op("close"))
    assert "warnings" not in expect_ok(session.exec("true"))


def test_a_tenant_has_a_bounded_list_of_expired_sessions(fleet):
    session = fleet.session(tenant=unique("t"), profile="brief")
    key, now_ms = f"bf:_expired:{session.common['tenant']}", int(time.time() * 1000)
    fleet.redis.zadd(key, {f"s{n}": now_ms - 1000 - n for n in range(10_000)})
    session.sh("true")
    expect_ok(session.op("hibernate"))
    wait_for(lambda: not fleet.session_record(session), "the retention to end")
    assert fleet.redis.zcard(key) == 10_000 and fleet.redis.zscore(key, "s9999") is None
    assert 0 < fleet.redis.ttl(key) <= 90 * 86400
