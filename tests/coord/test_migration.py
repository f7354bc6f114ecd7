"""The migration from layout 1. tests/compat runs it on what the release itself has written."""

import contextlib
import json

from coord.support import SESSION, Tool


def write_layout_1(redis, worker_lease_ms=1):
    """The worker `old` has died under a command, with more jobs queued."""
    redis.hset("bf:meta", mapping={"layout": 1, "epoch": 1, "kept_bytes": 7})
    redis.zadd("bf:workers", {"old": worker_lease_ms})
    redis.hset("bf:worker:old", mapping={"state": "ready", "sessions": 1, "grace_ms": 60_000})
    redis.sadd("bf:owned:old", SESSION)
    redis.zadd("bf:sessions", {SESSION: 1})
    redis.hset("bf:sandboxes", "box", SESSION)
    redis.hset("bf:tenant:t", mapping={"queued": 5, "places": 1, "sandboxes": 1})
    session = {"state": "busy", "worker": "old", "fence": 1, "job": "running", "queued": 5}
    session |= {"queued_bytes": 50, "sandbox": "box", "life": "guest", "reach": "host"}
    session |= {"secret": "s", "news": "{}", "turns": '["1"]', "staged": "{}", "tidying": "{}"}
    redis.hset(f"bf:session:{SESSION}", mapping=session)
    jobs = {
        "running": {"type": "exec", "state": "running"},
        "write": {"type": "process", "op": "write", "process": "gone", "state": "running"},
        "hibernate": {"type": "session", "body": json.dumps({"op": "hibernate"})},
        "start": {"type": "process", "op": "start", "process": "p"},
        "read": {"type": "process", "op": "read", "process": "p", "retry": 1},
        "list": {"type": "process", "op": "list", "process": "", "retry": 1},
        "status": {"type": "session", "body": '{"meta":{"op":"close"},"op":"status"}'},
    }
    usual = {"state": "queued", "session": SESSION, "holds": 1, "size": 10, "body": "{}"}
    for name, fields in jobs.items():
        redis.hset(f"bf:job:t:{name}", mapping=usual | {"waiter": "result 1 s1"} | fields)
    redis.rpush(f"bf:queue:{SESSION}", "t:hibernate", "t:start", "t:status")
    redis.rpush(f"bf:asides:{SESSION}", "t:write", "t:start", "t:read", "t:list")
    redis.hset("bf:job:t:done", mapping={"state": "done", "brief": "short"})
    redis.expire("bf:job:t:done", 1000)
    redis.set("bf:cancel:t:late", 1, ex=1000)


def migrate(coord, step=0):
    for _ in range(1000):
        reply = coord.run("migrate", step=step)
        if reply.verdict != "recovering":
            return reply
        step = reply.step
    raise AssertionError("the migration does not end")


def test_migrate_converts_sessions_and_their_jobs(empty):
    redis = empty.redis
    write_layout_1(redis)
    assert migrate(empty).verdict == "ok"
    assert redis.hgetall("bf:meta") == {"layout": "2", "epoch": "1", "outcome_bytes": "7"}
    assert redis.hgetall(f"bf:_session:{SESSION}").keys() == {"news", "turns", "staged"}
    session = empty.session()
    assert (session.state, session.queued, session.listed) == ("waiting", "4", "3")
    assert not session.keys() & {"secret", "news", "life", "guest_instance", "sandbox", "job"}
    assert redis.lrange(f"bf:_queue:{SESSION}", 0, -1) == ["t:hibernate", "t:start", "t:status"]
    assert redis.lrange(f"bf:_parallel:{SESSION}", 0, -1) == ["t:hibernate", "t:start", "t:read"]
    classes = [empty.job(name)["class"] for name in ("hibernate", "start", "read", "status")]
    assert classes == ["exclusive", "run", "request", "task"]
    assert [empty.error_of(name) for name in ("running", "write")] == ["sandbox_lost"] * 2
    assert "upgraded" in empty.job("running").outcome
    assert json.loads(empty.job("list").outcome)["processes"] == []
    assert redis.zrange("bf:_retired:host", 0, -1) == ["box"]
    assert redis.hgetall("bf:_tenant:t") == {"queued": "4", "slots": "0", "sandboxes": "0"}
    assert empty.job("done").summary == "short" and redis.ttl("bf:_job:t:done") > 0
    assert redis.zrange("bf:_cancels", 0, -1) == ["_cancel:t:late"]
    public = {key.split(":")[1] for key in redis.keys("bf:[^_]*")}
    assert public <= {"meta", "session", "sessions", "stats", "events", "failures"} | {
        "waiting",
        "waiting-lists",
    }


def test_migrate_repeated_at_each_step_and_resumed_by_another_daemon(empty):
    write_layout_1(empty.redis)
    for number in range(2000):
        empty.redis.hset(f"bf:job:t:{number}", "state", "done")
    empty.redis.set("bf:other-fleet:job:t:a", "untouched")
    steps = 0
    while empty.redis.hget("bf:meta", "layout") != "2":
        empty.lose_reply("migrate")
        empty.run("migrate", step=steps)
        steps += 1
        newcomer = empty.run("migrate", "w2", step=0)
        layout = empty.redis.hget("bf:meta", "layout")
        assert (layout, newcomer.step) in [("1-to-2", steps), ("2", 0)]
    assert steps > 5 and len(empty.redis.keys("bf:_job:*")) == 2008
    assert empty.redis.keys("bf:job:*") == [] and empty.redis.exists("bf:other-fleet:job:t:a")


def test_migrate_waits_for_all_that_may_still_run(empty):
    redis, now = empty.redis, empty.now_ms()

    def reason():
        before, reply = empty.dump(), migrate(empty)
        assert reply.verdict == "busy" and empty.dump() == before
        return reply.reason

    write_layout_1(redis, now + 60_000)
    assert "worker old" in reason()
    redis.zadd("bf:workers", {"old": now - 1})
    assert "orphaned sandbox" in reason()
    redis.zadd("bf:workers", {"old": 1})
    redis.zadd("bf:schedulers", {"s0": now + 60_000})
    assert "scheduler s0" in reason()
    redis.zadd("bf:schedulers", {"s0": 1})
    redis.sadd("bf:bereft", "far")
    redis.zadd("bf:orphans:far", {"t:orphan": now + 60_000})
    assert "orphaned sandbox" in reason()
    redis.zadd("bf:orphans:far", {"t:orphan": 1})
    assert migrate(empty).verdict == "ok"
    assert not redis.exists("bf:workers", "bf:schedulers", "bf:orphan-reaches")


def test_nothing_is_migrated_without_the_rights_to_finish(empty, redis_server):
    write_layout_1(empty.redis)
    before = empty.dump()
    for command in ("-scan", "-rename"):
        rules = ["reset", "on", ">pw", "~bf:*", "+@all", command]
        empty.redis.execute_command("ACL", "SETUSER", "limited", *rules)
        with contextlib.closing(Tool(redis_server.url.replace("//", "//limited:pw@"))) as tool:
            assert tool.run("migrate", "w1", {"step": 0}).verdict == "refused"
    assert empty.dump() == before


def test_migrate_leaves_other_layouts_alone(empty):
    assert migrate(empty).verdict == "ok" and empty.dump() == {}
    empty.redis.hset("bf:meta", "layout", 3)
    assert migrate(empty).verdict == "ok" and empty.dump() == {"bf:meta": {"layout": "3"}}
