"""What Redis does with `must_exist`, and with pauses."""

import json

from coord.support import SESSION

TASK = {"class": "task", "parallel": True}


def pause(coord, name="pause"):
    return coord.exclusive(name, op="pause")


def test_admit_leaves_it_to_a_worker_to_refuse_a_session(coord):
    coord.leave(coord.idle(), fields={})
    coord.admit(
        coord.record("status", type="session", op="status", must_exist=True, **TASK),
        coord.record("cancel", type="cancel", target="t:a", must_exist=True, **TASK),
        coord.process_record("list", "list", must_exist=True),
    )
    coord.assign()
    assert set(coord.claims()) == {"status", "cancel", "list"}
    assert json.loads(coord.job("cancel").body)["target_state"] == "finished"
    assert coord.session().queued_bytes == "0"


def test_admit_answers_for_a_session_that_exists(coord):
    coord.leave(coord.idle(), fields={"paused": "1"})
    coord.lose_reply("admit")
    coord.admit(
        coord.record("status", type="session", op="status", must_exist=True, **TASK),
        coord.record("cancel", type="cancel", must_exist=True, **TASK),
        coord.process_record("list", "list", must_exist=True),
    )
    assert json.loads(coord.job("status").outcome)["session_info"]["paused"] is True
    assert json.loads(coord.job("cancel").outcome)["cancelled"] == []
    assert coord.error_of("list") == "session_paused"


def test_session_leave_forgets_a_session_that_was_only_asked_for(coord):
    coord.redis.zadd("bf:_expired:t", {SESSION: coord.now_ms()})
    claim = coord.idle(must_exist=True)
    coord.run("session_load", session=SESSION, fence=claim["fence"])
    coord.lose_reply("session_leave")
    coord.leave(claim, fields={})
    assert not coord.redis.keys(f"*:{SESSION}") + coord.redis.keys("bf:_names:*")
    assert not coord.redis.exists("bf:sessions", "bf:_retention")
    assert coord.redis.zscore("bf:_expired:t", SESSION)

    coord.leave(coord.idle("found", must_exist=True), fields={"workspace": "saved"})
    assert coord.session().state == "hibernated"


def test_session_leave_refuses_the_requests_of_a_closed_session(coord):
    claim = coord.idle()
    coord.update(claim, fields={"workspace": "live"})
    coord.admit(coord.process_record("read", "read", must_exist=True))
    coord.leave(claim, fields={"workspace": ""})
    assert coord.error_of("read") == "session_not_found"


def test_admit_cancels_for_a_pause_only_what_may_run_long(coord):
    coord.start()
    write = coord.record("write", type="file", op="write")
    coord.admit("queued", write, coord.parallel("watch", type="file", op="watch"))
    coord.lose_reply("admit")
    coord.admit(pause(coord), coord.parallel("later"))
    assert coord.job("a").cancel == "1" and coord.queue() == ["t:write", "t:pause"]
    assert coord.error_of("queued") == coord.error_of("watch") == "cancelled"
    assert "later" not in coord.claims()


def test_take_cancels_the_watches_that_a_close_waits_for(coord):
    coord.idle()
    watch = {"type": "file", "op": "watch"}
    coord.admit(coord.parallel("watch", **watch), coord.parallel("command"))
    assert set(coord.claims()) == {"watch", "command"}
    coord.admit(coord.exclusive("close", op="close"), coord.parallel("later", **watch))
    assert not coord.claims()
    assert [coord.job(name).get("cancel") for name in ("watch", "command")] == ["1", None]
    assert coord.job("later").state == "queued"


def test_scheduler_heartbeat_pauses_a_session_at_its_deadline(coord):
    claim = coord.start()
    coord.admit(coord.exclusive("hibernate"))
    coord.update(claim, fields={"ends_ms": "1", "on_ttl": "pause"})
    for _ in range(2):
        coord.scheduler_heartbeat()
        coord.redis.zadd("bf:_deadlines", {SESSION: 1})
    earlier, job = coord.queue()
    assert (earlier, coord.job("a").cancel) == ("t:hibernate", "1")
    assert json.loads(coord.job(job.partition(":")[2]).body)["op"] == "pause"
