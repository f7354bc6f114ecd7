"""What Redis does with sessions' labels, deadlines and descriptions."""

import json

from coord.support import SESSION


def labelled(coord, session, **labels):
    claim = coord.start(f"j-{session[2:]}", session)
    coord.finish(claim, fields={"labels": json.dumps(labels)})
    coord.leave(claim, fields={})


def find(coord, **args):
    reply = coord.run("session_find", **{"tenant": "t", "limit": 10} | args)
    return [found.name for found in reply.sessions], reply.get("last")


def test_session_find_pages_through_a_tenants_sessions_by_label(coord):
    for name, team in (("t:c", "x"), ("t:a", "x"), ("t:b", "y"), ("u:d", "x")):
        labelled(coord, name, team=team)
    coord.idle("only-asked", "t:empty")
    assert find(coord) == (["a", "b", "c"], None)
    assert find(coord, labels={"team": "x"}, limit=1) == (["a"], "a")
    assert find(coord, labels={"team": "x"}, after="a") == (["c"], None)


def test_session_find_looks_at_a_bounded_number(coord):
    coord.redis.zadd("bf:_names:t", {f"n{n:04}": 0 for n in range(1500)})
    labelled(coord, "t:z", team="x")
    assert find(coord) == ([], "n0999")
    assert find(coord, after="n0999") == (["z"], None)


def test_session_find_repeated(coord):
    labelled(coord, SESSION, team="x")
    coord.lose_reply("session_find")
    assert find(coord) == (["s"], None)


def test_an_expired_session_leaves_no_name_and_no_deadline(coord):
    claim = coord.idle()
    coord.leave(claim, fields={"ends_ms": str(coord.now_ms() + 60_000), "retain_ms": "-5000"})
    assert coord.redis.exists("bf:_names:t", "bf:_deadlines") == 2
    coord.scheduler_heartbeat()
    assert coord.redis.exists("bf:_names:t", "bf:_deadlines") == 0


def test_scheduler_heartbeat_closes_a_session_at_its_deadline_until_that_has_worked(coord):
    claim = coord.start()
    coord.admit("queued")
    coord.update(claim, fields={"ends_ms": str(coord.now_ms() + 60_000)})
    coord.scheduler_heartbeat()
    assert coord.queue() == ["t:queued"]

    coord.update(claim, fields={"ends_ms": "1"})
    for _ in range(2):
        coord.scheduler_heartbeat()
        coord.redis.zadd("bf:_deadlines", {SESSION: 1})
    assert (coord.error_of("queued"), coord.job("a").cancel) == ("cancelled", "1")
    coord.finish(claim)
    [(name, failing)] = coord.claims().items()
    assert json.loads(coord.job(name).body)["op"] == "close" and coord.queue() == []
    coord.finish(failing)

    coord.scheduler_heartbeat()
    [closing] = coord.claims().values()
    coord.finish(closing, fields={"ends_ms": ""})
    assert not coord.redis.exists("bf:_deadlines")


def status(coord, name):
    coord.admit(coord.record(name, type="session", op="status", **{"class": "task"}))
    return json.loads(coord.job(name).get("outcome", "{}")).get("session_info")


def test_admit_leaves_a_status_to_a_worker_if_the_profile_has_changed_under_the_choices(coord):
    coord.worker_heartbeat(descriptions={"default": 'old {"pids":512}'})
    claim = coord.idle()
    assert status(coord, "plain")["pids"] == 512
    coord.update(claim, fields={"choices": '{"pids":99}', "description": 'old {"pids":99}'})
    assert status(coord, "chosen")["pids"] == 99
    coord.worker_heartbeat(descriptions={"default": 'new {"pids":50}'})
    assert (status(coord, "changed"), coord.queue()) == (None, ["t:changed"])
