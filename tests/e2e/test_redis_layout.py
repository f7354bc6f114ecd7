"""docs/redis.md and schemas/redis.json, held against a live fleet."""

import contextlib
import json
import re
import shlex
import signal
import subprocess

import pytest
import redis
from jsonschema import Draft202012Validator

from harness.client import expect_ok
from harness.fleet import Fleet
from harness.gateway import Gateway
from harness.monitoring import Dashboard, lose_a_job, viewer_url
from harness.skills import contents
from harness.util import HOLD, ROOT, SKILL, suspend, unique, wait_for

SCHEMA = json.loads((ROOT / "schemas/redis.json").read_text())
PAGE = (ROOT / "docs/redis.md").read_text()
RECORDS = {name: rules for name, rules in SCHEMA["$defs"].items() if "properties" in rules}
STREAMS = {"history": "sample", "events": "event", "failures": "failure"}


def public_keys(client):
    """Follows the indexes, as a dashboard would."""
    keys = {name: client.hgetall(f"bf:{name}") for name in ("meta", "stats", "catalogs")}
    for kind in ("worker", "scheduler", "gateway", "session"):
        keys[f"{kind}s"] = dict(client.zrange(f"bf:{kind}s", 0, -1, withscores=True))
        keys |= {f"{kind}:{id}": client.hgetall(f"bf:{kind}:{id}") for id in keys[f"{kind}s"]}
    keys |= {f"skills:{name}": client.hgetall(f"bf:skills:{name}") for name in keys["catalogs"]}
    keys |= {name: [fields for _, fields in client.xrange(f"bf:{name}")] for name in STREAMS}
    for name in ("suspended", "waiting-lists", "orphan-reaches"):
        keys[name] = list(client.smembers(f"bf:{name}"))
    keys |= {f"owned:{id}": list(client.smembers(f"bf:owned:{id}")) for id in keys["workers"]}
    for kind, index in (("waiting", "waiting-lists"), ("orphans", "orphan-reaches")):
        for key in (f"{kind}:{name}" for name in keys[index]):
            keys[key] = dict(client.zrange(f"bf:{key}", 0, -1, withscores=True))
    return {key: value for key, value in keys.items() if value}


class Tour:
    """Takes a fleet through all that its records can tell of, and looks at them on the way."""

    def __init__(self, fleet):
        self.fleet, self.views, self.kinds = fleet, [], set()
        self.lose_data()
        Gateway(fleet)
        self.use_skills()
        self.lose_workers()

    def look(self):
        self.views.append(public_keys(self.fleet.redis))
        self.kinds |= {key.split(":")[1] for key in self.fleet.redis.scan_iter()}

    def lose_data(self):
        self.fleet.redis.flushall()
        wait_for(lambda: self.fleet.redis.hget("bf:meta", "recovery") == "done", "the recovery")

    def use_skills(self):
        fleet, session = self.fleet, self.fleet.session("chat-42")
        expect_ok(session.register(contents()))
        expect_ok(session.activate("pdf"))
        expect_ok(session.op("checkpoint"))
        expect_ok(session.op("configure", ttl_sec=3600))
        paused = fleet.session()
        expect_ok(paused.op("configure", on_ttl="pause", auto_resume=True))
        expect_ok(paused.op("pause"))
        session.exec("sleep 60", timeout_sec=0.01)
        session.exec("true", profile="unheard-of")
        expect_ok(session.run("cancel", target="still-in-kafka"))
        fleet.session().exec("true", profile="broken")
        running = session.start(HOLD, stream=True)
        fleet.await_file(session, "begun")
        session.start("true", expires_at="2999-01-01T00:00:00Z")
        wait_for(lambda: fleet.session_record(session)["queued"] == "1", "the queue")
        self.look()
        fleet.client.run({"type": "cancel", "target": running})
        expect_ok(session.op("hibernate"))
        fleet.await_state(session, "hibernated")
        lose_a_job(fleet, fleet.session())
        assert fleet.cli("tenant", "suspend", "acme").returncode == 0

    def lose_workers(self):
        fleet, session = self.fleet, self.fleet.session()
        session.sh("true")
        wait_for(lambda: "ran_p99_ms" in str(fleet.redis.xrange("bf:history")), "a sample")
        fleet.await_state(session, "idle")
        self.look()
        fleet.workers[0].kill()
        fleet.await_state(session, "orphaned")
        waiting = fleet.session()
        job = waiting.start("true")
        fleet.await_state(waiting, "waiting")
        self.look()
        worker = fleet.add("worker", "w1", "--lease-sec", "60")
        expect_ok(fleet.client.result(job))
        session.sh("true")
        suspend(worker)
        session.start("true")  # for the one wait that the worker has left in Redis
        wait_for(lambda: fleet.session_record(session)["state"] != "idle", "its admission")
        waiting.start("true")
        fleet.await_state(waiting, "ready")
        self.look()
        worker.signal(signal.SIGCONT)

    def records(self, name):
        for view in self.views:
            for key, value in view.items():
                if key.split(":")[0] == name:
                    yield value
                elif STREAMS.get(key) == name:
                    yield from value


@pytest.fixture(scope="module")
def tour(brokers, tmp_path_factory):
    steps = dict.fromkeys(["create", "attach", "destroy"], ["false", "{name}"])
    broken = {"backend": "command"} | steps
    options = {"workers": 1, "lease_sec": 3, "profiles": {"default": {}, "broken": broken}}
    with contextlib.closing(Fleet(brokers, tmp_path_factory.mktemp("fleet"), **options)) as fleet:
        yield Tour(fleet)


def test_a_live_fleet_follows_the_schema(tour):
    Draft202012Validator.check_schema(SCHEMA)
    for view in tour.views:
        Draft202012Validator(SCHEMA).validate(view)
    skills = RECORDS["session"]["properties"]["skills"]["contentSchema"] | {
        "$defs": SCHEMA["$defs"]
    }
    active = json.loads(tour.views[0]["session:default:chat-42"]["skills"])
    Draft202012Validator(skills).validate(active)
    assert active["pdf"]["digest"] == tour.views[0]["skills:default"]["pdf"]


@pytest.mark.parametrize("name", RECORDS)
def test_each_field_of_the_schema_is_real_and_documented(tour, name):
    fields = set(RECORDS[name]["properties"])
    seen = {field for record in tour.records(name) for field in record}
    assert fields <= seen
    assert name not in [*STREAMS.values(), "stats"] or fields == seen
    for field in fields:
        assert f"`{re.sub(r'^[a-z]+(_p[0-9]+_ms)', lambda m: 'PHASE' + m[1], field)}`" in PAGE


def test_the_states_and_events_are_those_of_the_schema(tour):
    states = {record["state"] for record in tour.records("session")}
    assert states == set(RECORDS["session"]["properties"]["state"]["enum"])
    events = {record["event"] for record in tour.records("event")}
    assert events == set(RECORDS["event"]["properties"]["event"]["examples"])


def test_the_page_names_every_key(tour):
    written = set(re.findall(r"\bP \.\. '([\w-]+)", (ROOT / "coord/lua/lib/keys.lua").read_text()))
    assert tour.kinds | written == set(re.findall(r"`bf:([\w-]+)", PAGE))


def test_the_example_queries_work_for_a_user_that_only_reads(tour):
    examples = re.findall(r"^redis-cli (.*)", PAGE, re.MULTILINE)
    login = ["redis-cli", "-e", "--no-auth-warning", "--json", "-u", viewer_url(tour.fleet)]
    assert len(examples) >= 10
    for example in examples:
        argv = [*login, "-2", *shlex.split(example, comments=True)]
        done = subprocess.run(argv, capture_output=True, text=True, check=True)
        reply = json.loads(done.stdout)
        assert reply and reply[0] is not None and reply[-1] != [], example


def test_that_user_sees_the_fleet_and_no_secret_or_content(new_fleet):
    fleet, canary = new_fleet(workers=1, capacity=1), unique("canary")
    session, waiting, url = fleet.session(), fleet.session(), viewer_url(fleet)
    expect_ok(session.register(SKILL))
    expect_ok(session.activate("kept"))
    expect_ok(session.put(canary, [{"name": canary, "base64": "AA=="}]))
    session.sh(f"echo {canary}")
    job = session.start(f"echo {canary}; {HOLD}", stream=True, env={"KEY": canary})
    workspace = fleet.await_file(session, "begun").parent
    expect_ok(session.process("list"))
    waiting.start(f"echo {canary}")
    fleet.await_state(waiting, "waiting")

    status = json.loads(fleet.cli("status", "--json", "--redis", url).stdout)
    assert status["sessions"]["waiting"] == 1
    with contextlib.closing(Dashboard(fleet.folder, url)) as dashboard:
        (row,) = dashboard.ask("sessions", among="worker:w1")["sessions"]
        assert [(skill["name"], skill["staged"]) for skill in row["skills"]] == [("kept", True)]
        assert dashboard.ask("sessions", among="waiting")["total"] == 1

    with redis.Redis.from_url(url, decode_responses=True) as viewer:
        for key, field in [(f"job:default:{job}", "body"), (f"session:{row['key']}", "secret")]:
            assert fleet.redis.hget(f"bf:_{key}", field)
            with pytest.raises(redis.exceptions.NoPermissionError):
                viewer.hget(f"bf:_{key}", field)
        with pytest.raises(redis.exceptions.NoPermissionError):
            viewer.keys()
        readers = {
            "hash": viewer.hgetall,
            "set": viewer.smembers,
            "stream": viewer.xrange,
            "string": viewer.get,
            "zset": lambda key: viewer.zrange(key, 0, -1),
        }
        shown = str([readers[fleet.redis.type(key)](key) for key in fleet.redis.keys("bf:[^_]*")])
    assert session.name in shown and canary not in shown and fleet.secret_of(session) not in shown
    (workspace / "go").touch()
