"""From a Kafka record to a queued job, and from its outcome back to a commit."""

import json

import pytest

from coord.support import DONE, PARTITION

LARGE = json.dumps({"status": "completed", "stdout": "x" * 2000})


def test_admit_queues_jobs_in_order_and_asks_for_a_worker(coord):
    coord.admit("a", "b")
    assert coord.queue() == ["t:a", "t:b"]
    assert (coord.session().state, coord.session().queued) == ("waiting", "2")
    assert coord.redis.hget("bf:_tenant:t", "queued") == "2"
    assert coord.redis.smembers("bf:waiting-lists") == {"default:t"}


def test_admit_repeated(coord):
    coord.lose_reply("admit")
    assert coord.admit("a").verdict == "ok"
    assert coord.queue() == ["t:a"]


def test_admit_needs_a_lease_and_no_recovery(coord):
    coord.run("scheduler_leave", "s1")
    assert coord.admit("a").verdict == "evicted"
    coord.begin_recovery()
    assert coord.admit("a").verdict == "recovering"
    assert not coord.job("a")


def test_admit_answers_a_redelivery_with_the_result_and_a_resend_with_a_replay(coord):
    claim = coord.start(offset=100)
    coord.admit(coord.record("a", offset=101))
    coord.finish(claim)
    assert sorted(coord.inbox()) == [("replay", "101", DONE), ("result", "100", DONE)]
    coord.admit(coord.record("a", offset=100), coord.record("a", offset=102))
    assert coord.inbox() == [("result", "100", DONE), ("replay", "102", DONE)]
    assert coord.queue() == []


@pytest.mark.parametrize(
    ("dropped_ticket", "partition", "kind"),
    [(100, PARTITION, "result"), (99, PARTITION, "replay"), (100, "other:0", "replay")],
)
def test_admit_gives_the_stream_to_a_resend_if_the_first_record_did_not_come_again(
    coord, dropped_ticket, partition, kind
):
    claim = coord.start(offset=100)
    coord.admit(coord.record("a", offset=120, partition=partition), dropped_ticket=dropped_ticket)
    coord.run("output", "w1", **claim, number=0, chunk="{}")
    coord.finish(claim)
    heard = [entry[0] for entry in coord.inbox() if entry[1] == "120"]
    assert heard == (["output", "result"] if kind == "result" else ["replay"])


def test_admit_rejects_conflicts_invalid_records_and_unknown_profiles(coord):
    coord.admit(
        "a",
        coord.record("a", body={"other": 1}),
        coord.record("a", fingerprint=None),
        coord.record("b", fingerprint=None),
        coord.record("", job=None, fingerprint=None),
        coord.record("c", profile="gpu"),
        coord.record("d", profile="gpu", is_profile_configured=True),
    )
    assert [(kind, data) for kind, _, data in coord.inbox()] == [
        *[("conflict", "")] * 2,
        *[("invalid", "")] * 2,
        ("profile", "default"),
    ]
    assert coord.queue() == ["t:a", "t:d"]


@pytest.mark.parametrize(
    "limits, fields",
    [({"session_max_jobs": 1}, {}), ({"session_max_bytes": 15}, {}), ({}, {"tenant_max_jobs": 1})],
)
def test_admit_enforces_quotas_except_on_what_it_had_admitted(coord, limits, fields):
    again = coord.record("c", was_admitted=True, **fields)
    coord.admit("a", coord.record("b", **fields), again, **limits)
    assert (coord.error_of("b"), coord.queue()) == ("quota_exceeded", ["t:a", "t:c"])


def test_admit_rejects_expired_jobs_and_suspended_tenants(coord):
    coord.admit(coord.record("a", expires_ms=1))
    coord.run("tenant", tenant="t", op="suspend")
    coord.admit("b")
    assert (coord.error_of("a"), coord.error_of("b")) == ("expired", "tenant_suspended")


def test_admit_cancels_a_job_that_comes_after_its_cancel(coord):
    coord.admit(coord.record("c", type="cancel", target="t:a"))
    coord.admit("a")
    assert json.loads(coord.job("c").outcome)["target_state"] == "unknown"
    assert coord.error_of("a") == "cancelled"


def test_admit_cancels_all_that_was_sent_before_a_cancel_of_the_session(coord):
    early = coord.record("early", offset=50)
    coord.admit("a", coord.record("c", type="cancel", offset=60))
    coord.admit(early, coord.record("late", offset=70))
    assert json.loads(coord.job("c").outcome)["cancelled"] == ["a"]
    assert (coord.error_of("early"), coord.queue()) == ("cancelled", ["t:late"])


def test_admit_orders_a_cancel_by_offset_in_its_partition_and_by_time_across_them(coord):
    coord.admit(coord.record("c", type="cancel", offset=60, sent_ms=2000))
    coord.admit(
        coord.record("slow-clock", offset=70, sent_ms=1000),
        coord.record("earlier", partition="jobs:1", sent_ms=1000),
        coord.record("later", partition="jobs:1", sent_ms=3000),
    )
    assert json.loads(coord.job("c").outcome)["cancelled"] == []
    assert (coord.error_of("earlier"), coord.queue()) == ("cancelled", ["t:slow-clock", "t:later"])


def test_admit_answers_a_status_without_the_worker(coord):
    coord.start()
    coord.admit("b", coord.record("q", type="session", op="status"))
    info = json.loads(coord.job("q").outcome)["session_info"]
    defaults = {"on_ttl": "close", "auto_resume": False, "paused": False}
    assert info == defaults | {
        "state": "busy",
        "worker": "w1",
        "job": "a",
        "queued": 1,
        "active": [],
    }


def test_a_status_says_hibernated_before_the_worker_has_released_the_session(coord):
    coord.finish(coord.start(), fields={"workspace": "saved", "sandbox": ""})
    coord.admit(coord.record("q", type="session", op="status"))
    assert json.loads(coord.job("q").outcome)["session_info"]["state"] == "hibernated"


def test_admit_answers_process_requests_where_there_is_no_sandbox(coord):
    coord.admit(coord.process_record("l", "list"), coord.process_record("r", "read"))
    assert json.loads(coord.job("l").outcome)["processes"] == []
    assert coord.error_of("r") == "not_found"
    assert coord.listed() == []


def test_admit_does_not_repeat_a_command_that_a_missing_worker_may_have_run(coord):
    coord.join("w2")
    coord.scheduler_heartbeat()
    coord.begin_recovery()
    coord.end_recovery()
    safe = coord.record("b", was_admitted=True, retry=True)
    coord.admit(coord.record("a", was_admitted=True), safe, "c")
    assert (coord.error_of("a"), coord.queue()) == ("state_lost", ["t:b", "t:c"])


def hold(coord, job, offset):
    return coord.run("hold", "s1", records=[{"partition": PARTITION, "offset": offset, "job": job}])


def test_hold_keeps_a_known_job_until_the_parked_record_is_committed(coord):
    coord.idle()
    coord.release(100)
    hold(coord, "t:a", 200)
    hold(coord, "t:unknown", 201)
    assert (coord.redis.ttl("bf:_job:t:a"), coord.job("unknown")) == (-1, {})
    coord.release(201)
    assert coord.redis.ttl("bf:_job:t:a") > 0


def test_hold_repeated(coord):
    coord.idle()
    coord.lose_reply("hold")
    hold(coord, "t:a", 200)
    assert coord.job("a").holds == "2"


def test_release_lets_only_committed_and_finished_jobs_expire(coord):
    coord.idle(offset=100)
    coord.admit(coord.record("b", offset=99))
    coord.release(100, group="g", commit_copy="copy")
    assert [coord.redis.ttl(f"bf:_job:t:{name}") for name in "ab"] == [-1, -1]
    assert coord.redis.hgetall("bf:_commits:g") == {PARTITION: "copy"}
    coord.release(101)
    assert coord.redis.ttl("bf:_job:t:a") > 3000


def test_release_works_in_batches(coord):
    coord.admit(*[f"j{n}" for n in range(1001)])
    assert [coord.release().has_more for _ in range(2)] == [True, False]


def test_release_repeated(coord):
    coord.finish(coord.start(), outcome=LARGE, summary=DONE)
    coord.lose_reply("release")
    coord.release()
    assert coord.job("a").holds == "0"
    assert coord.redis.hget("bf:meta", "outcome_bytes") == str(len(LARGE))


def test_delivered_shrinks_outcomes_only_beyond_the_budget(coord):
    coord.finish(coord.start(), outcome=LARGE, summary=DONE)
    coord.run("delivered", "s1", jobs=["t:a", "t:gone"], remember_bytes=len(LARGE))
    assert coord.job("a").outcome == LARGE
    coord.run("delivered", "s1", jobs=[], remember_bytes=len(LARGE) - 1)
    assert coord.job("a").outcome == DONE


def test_delivered_repeated(coord):
    coord.finish(coord.start(), outcome=LARGE, summary=DONE)
    coord.lose_reply("delivered")
    coord.run("delivered", "s1", jobs=["t:a"], remember_bytes=1 << 20)
    coord.release()
    assert coord.redis.hget("bf:meta", "outcome_bytes") == str(len(LARGE))


def test_rewind_gives_the_result_to_the_next_record_of_a_job(coord):
    coord.idle(offset=100)
    coord.admit(coord.record("kept", offset=49))
    coord.inbox()
    assert not coord.run("rewind", "s1", partition=PARTITION, offset=50).has_more
    assert coord.job("kept").first == f"{PARTITION}:49"
    coord.admit(coord.record("a", offset=50))
    assert coord.inbox() == [("result", "50", DONE)]
    coord.release(51)
    assert coord.job("a").holds == "0"


def test_rewind_repeated(coord):
    coord.idle(offset=100)
    coord.lose_reply("rewind")
    coord.run("rewind", "s1", partition=PARTITION, offset=50)
    assert coord.redis.zscore(f"bf:_held:{PARTITION}", "100 t:a") == 50
