"""The snapshot job: names, forks, undo, history, diff, delete and purge."""

import json

import pytest

from harness.client import expect_error, expect_ok
from harness.stores import keys_below
from harness.util import SKILL, unique, wait_for

PROFILES = {
    "default": {},
    "other": {"max_timeout_sec": 77},
    "brief": {"history_sec": 0.5},
    "small": {"history_mb": 1},
    "eager": {"checkpoint_sec": 0.1},
}
SETTINGS = {"profiles": PROFILES, "gc_interval_sec": 0}
SETTINGS |= {"max_result_bytes": 20000}

folder_only = pytest.mark.parametrize("stored_fleet", ["folder"], indirect=True)
s3_only = pytest.mark.parametrize("stored_fleet", ["s3"], indirect=True)


class Tenant:
    def __init__(self, fleet):
        self.fleet, self.name = fleet, unique("t")

    def session(self, **common):
        return self.fleet.session(tenant=self.name, **common)

    def run(self, op, **fields):
        """A snapshot job without a session."""
        return self.fleet.client.run({"type": "snapshot", "op": op, "tenant": self.name} | fields)

    def pages(self, op, **fields):
        cursor = None
        while True:
            result = expect_ok(self.run(op, cursor=cursor, **fields))
            assert "cut" not in result and "warnings" not in result
            yield result["changes" if op == "diff" else "snapshots"]
            if not (cursor := result.get("next_cursor")):
                return

    def history(self, session):
        return [entry for page in self.pages("list", session=session.name) for entry in page]

    def names(self):
        return [entry["name"] for page in self.pages("list") for entry in page]

    def diff(self, earlier, later, **fields):
        pages = self.pages("diff", to=later, **{"from": earlier}, **fields)
        return [(c["path"], c["change"], c["size"]) for page in pages for c in page]

    def fork(self, snapshot, **common):
        session = self.session(**common)
        expect_ok(session.snapshot("restore", snapshot=snapshot))
        return session

    def collect_garbage(self):
        for _ in range(2):
            done = self.fleet.cli("gc", "--tenant", self.name)
            assert done.returncode == 0, done.stderr


@pytest.fixture
def tenant(stored_fleet):
    return Tenant(stored_fleet)


@pytest.fixture
def session(tenant):
    return tenant.session()


def step(session, command, **fields):
    """Runs a command, and returns the id of the snapshot after it."""
    result = expect_ok(session.exec(command, **fields))
    assert result["saved"], result
    return result["snapshot"]


def save(session, name, **fields):
    return expect_ok(session.snapshot("save", name=name, **fields))["snapshot"]


def expect_gone(session, snapshot, *words):
    result = session.snapshot("restore", snapshot=snapshot)
    return expect_error(result, "rejected", "not_found", *words)


def ids(entries):
    return [entry["id"] for entry in entries]


def test_a_name_outlives_its_session(tenant, session):
    earlier = step(session, "echo 1 > a")
    step(session, "echo 2 > a; echo t > /tmp/t")
    named = save(session, "ready")
    expect_ok(session.op("close"))
    assert tenant.history(session) == []
    expect_gone(tenant.session(), earlier, "closed")
    tenant.collect_garbage()

    [entry] = expect_ok(tenant.run("list"))["snapshots"]
    assert (entry["id"], entry["name"], entry["session"]) == (named, "ready", session.name)
    for snapshot in ("ready", named):
        assert tenant.fork(snapshot).sh("cat a /tmp/t") == "2\nt\n"
    expect_gone(tenant.session(), earlier, earlier)


@folder_only
def test_a_name_is_taken_only_with_replace(tenant, session):
    step(session, "echo 1 > a")
    save(session, "x")
    step(session, "echo 2 > a")
    expect_error(session.snapshot("save", name="x"), "rejected", "snapshot_exists", "replace")
    assert tenant.fork("x").sh("cat a") == "1\n"
    save(session, "x", replace=True)
    assert tenant.fork("x").sh("cat a") == "2\n"


@folder_only
def test_a_session_that_has_run_nothing_can_be_named(tenant, session):
    save(session, "blank")
    assert tenant.names() == ["blank"]
    assert tenant.diff("snap:empty", "blank") == []
    assert tenant.fork("blank").sh("ls") == ""


def test_forks_are_independent(tenant, session):
    base = step(session, "echo base > a; echo base > b")
    one, two = tenant.fork(base), tenant.fork(base)
    step(one, "echo one > a; rm b")
    step(session, "echo parent > b")
    step(two, "echo two >> a")
    for each in (session, one, two):
        expect_ok(each.op("hibernate"))
    assert [each.sh("cat *") for each in (session, one, two)] == [
        "base\nparent\n",
        "one\n",
        "base\ntwo\nbase\n",
    ]


@folder_only
def test_a_fork_gets_the_skills_and_the_profile(tenant):
    parent = tenant.session(profile="other")
    expect_ok(parent.register(SKILL))
    expect_ok(parent.activate("kept"))
    step(parent, "touch a")
    save(parent, "ready")

    fork = tenant.fork("ready")
    assert fork.sh("cat .skills/kept/data") == "1"
    info = expect_ok(fork.op("status"))["session_info"]
    assert (info["profile"], info["active"]) == ("other", ["kept"])

    chosen = tenant.fork("ready", profile="default")
    assert expect_ok(chosen.op("status"))["session_info"]["profile"] == "default"


@folder_only
def test_visible_applies_to_a_fork(tenant, session):
    expect_ok(session.register(SKILL))
    expect_ok(session.activate("kept"))
    base = step(session, "touch a")
    fork = tenant.session()
    expect_ok(fork.snapshot("restore", snapshot=base, visible=[]))
    assert fork.sh("ls a; ls .skills 2>/dev/null; true") == "a\n"
    assert expect_ok(fork.op("status"))["session_info"]["active"] == []


def test_an_undo_can_be_undone(session):
    first = step(session, "echo 1 > a; echo 1 > /tmp/t")
    second = step(session, "echo 2 > a; rm /tmp/t; mkdir d; touch d/new")
    undone = expect_ok(session.snapshot("restore", snapshot=first))
    assert undone["saved"] and undone["previous_snapshot"] == second
    assert session.sh("ls; cat a /tmp/t") == "a\n1\n1\n"
    expect_ok(session.snapshot("restore", snapshot=undone["previous_snapshot"]))
    assert session.sh("ls /tmp d/new; cat a") == "d/new\n\n/tmp:\n2\n"
    expect_ok(session.snapshot("restore", snapshot="snap:empty"))
    assert session.sh("ls") == ""


@folder_only
def test_a_restore_ends_the_processes(session):
    first = step(session, "touch a")
    session.sh("setsid sleep 601 >/dev/null 2>&1 &")
    session.spawn("named", "sleep 601")
    wait_for(lambda: session.sleepers(601) >= 2, "the processes")
    expect_ok(session.snapshot("restore", snapshot=first))
    assert session.sleepers(601) == 0
    listed = expect_ok(session.process("list"))["processes"]
    assert [process for process in listed if process["running"]] == []


@folder_only
def test_a_parallel_job_waits_for_an_earlier_restore(tenant, session):
    base = step(session, "echo forked > a")
    fork = tenant.session()
    jobs = [
        fork.job("exec", command="sleep 0.5"),
        fork.job("snapshot", op="restore", snapshot=base),
    ]
    jobs += [fork.job("exec", command="cat a", parallel=True)]
    last = fork.client.send_many(jobs)[-1]
    assert expect_ok(fork.client.result(last))["stdout"] == "forked\n"


def test_the_history_has_each_job_that_changed_files(tenant, session):
    made = [(step(session, f"echo {n} > f{n}", id=f"job-{n}"), f"job-{n}") for n in range(7)]
    assert step(session, "cat f1") == made[-1][0]
    history = tenant.history(session)
    assert [(entry["id"], entry.get("job")) for entry in history] == made[::-1]
    assert history[0]["bytes"] - history[-1]["bytes"] == 12
    assert history[0]["entries"] - history[-1]["entries"] == 6

    pages = tenant.pages("list", session=session.name, limit=3)
    first = next(pages)
    step(session, "touch later")
    assert [first, *pages] == [history[:3], history[3:6], history[6:]]


def test_a_list_has_the_jobs_that_were_sent_before_it(session):
    jobs = [session.job("exec", command="seq 500000 > a"), session.job("snapshot", op="list")]
    written, listed = map(session.client.result, session.client.send_many(jobs))
    assert ids(listed["snapshots"]) == [written["snapshot"]]


@s3_only
def test_pages_and_ids_cost_the_same_however_long_the_history_is(tenant, session):
    def requests(op, **fields):
        before = tenant.fleet.store.count(f"/{tenant.name}/logs/")
        result = expect_ok(tenant.run(op, **fields))
        return result, tenant.fleet.store.count(f"/{tenant.name}/logs/") - before

    made = [step(session, f"touch f{n}") for n in range(30)]
    cursor = requests("list", session=session.name, limit=25)[0]["next_cursor"]
    result, count = requests("list", session=session.name, limit=2, cursor=cursor)
    assert ids(result["snapshots"]) == [made[4], made[3]] and count <= 6
    assert requests("diff", to=made[1], **{"from": made[1]})[1] <= 8


@folder_only
def test_names_are_listed_in_order(tenant, session):
    names = ["a", "a-b", "a.b", "a.json", "B", "b.lock", "0"]
    step(session, "touch a")
    for name in names:
        save(session, name)
    pages = [[entry["name"] for entry in page] for page in tenant.pages("list", limit=2)]
    assert pages == [["0", "B"], ["a", "a-b"], ["a.b", "a.json"], ["b.lock"]]


@folder_only
def test_history_sec_expires_all_but_the_latest_and_the_named(tenant):
    session = tenant.session(profile="brief")
    first = step(session, "echo 1 > a")
    step(session, "echo 2 > a")
    named = save(session, "kept")
    last = step(session, "echo 3 > a")
    wait_for(lambda: ids(tenant.history(session)) == [last], "the history to expire")
    expect_gone(session, first, "history_sec")
    expect_gone(tenant.session(), first, "history_sec")
    tenant.collect_garbage()
    assert tenant.history(session)[0]["id"] == last
    assert [tenant.fork(each).sh("cat a") for each in (named, last)] == ["2\n", "3\n"]


@folder_only
def test_history_mb_drops_the_oldest_first(tenant):
    session = tenant.session(profile="small")
    made = [step(session, "head -c 400000 /dev/urandom > a") for _ in range(6)]
    assert ids(tenant.history(session)) == made[:2:-1]
    expect_gone(session, made[2], "history_mb")
    tenant.collect_garbage()
    assert ids(tenant.history(session)) == made[:2:-1]
    assert tenant.fork(made[3]).sh("wc -c < a") == "400000\n"


@folder_only
def test_background_saves_replace_one_another(tenant):
    session = tenant.session(profile="eager")
    first = step(session, "echo kept > a")
    session.spawn("writer", "until [ -e stop ]; do date +%N > tick; sleep 0.05; done")
    seen = []

    def saw_several():
        history = tenant.history(session)
        assert sum("job" not in entry for entry in history) <= 1
        if "job" not in history[0] and history[0]["id"] not in seen:
            seen.append(history[0]["id"])
        return len(seen) >= 4

    wait_for(saw_several, "background saves")
    expect_gone(tenant.session(), seen[0], "background save")
    step(session, "touch stop")
    tenant.collect_garbage()
    assert first in ids(tenant.history(session))
    assert tenant.fork(first).sh("ls") == "a\n"


def test_diff(tenant, session):
    first = step(session, "mkdir old; echo 1 | tee old/x same edited mode touched")
    second = step(
        session,
        "rm -r old; echo 22 > edited; chmod +x mode; touch -d 2001-01-01 touched;"
        "mkdir new; echo 333 > new/y; echo > /tmp/t; seq 100000",
    )
    assert session.sh("ls .boxfleet/output")
    expect_ok(session.op("hibernate"))
    assert tenant.diff(first, second) == [
        ("/tmp/t", "added", 1),
        ("/workspace/edited", "changed", 3),
        ("/workspace/mode", "changed", 2),
        ("/workspace/new", "added", 0),
        ("/workspace/new/y", "added", 4),
        ("/workspace/old", "removed", 0),
        ("/workspace/old/x", "removed", 2),
    ]
    assert tenant.diff(second, second) == []
    result = session.snapshot("diff", to=second, **{"from": first})
    assert len(result["changes"]) == 7 and "sandbox_state" not in result
    assert "sandbox" not in tenant.fleet.session_record(session)


@folder_only
def test_a_diff_is_paged_by_limit_and_by_size_whatever_the_names(tenant, session):
    odd = step(
        session, r"""for n in '\377a' '\377b' '\376' 'x\ny' '"'; do : > "$(printf "$n")"; done"""
    )
    names = [
        path.removeprefix("/workspace/") for path, _, _ in tenant.diff("snap:empty", odd, limit=1)
    ]
    assert names == ['"', "x\ny", "\ufffd", "\ufffda", "\ufffdb"]

    many = step(session, "for n in $(seq 100 399); do : > $(printf %0200d $n); done")
    pages = list(tenant.pages("diff", to=many, **{"from": odd}))
    assert len(pages) > 3
    assert [int(c["path"][11:]) for page in pages for c in page] == list(range(100, 400))


@folder_only
def test_a_bad_cursor_is_refused(tenant, session):
    first, second = step(session, "touch a b c"), step(session, "touch d e")
    other = tenant.session()
    step(other, "touch a")
    diff = {"from": "snap:empty", "to": first, "limit": 1}
    cursor = tenant.run("diff", **diff)["next_cursor"]
    in_history = session.snapshot("list", limit=1)["next_cursor"]
    for result in [
        tenant.run("diff", cursor="nonsense", **diff),
        tenant.run("diff", cursor=cursor[:8] + "!", **diff),
        tenant.run("diff", cursor=cursor, **diff | {"to": second}),
        tenant.run("list", cursor=in_history),
        session.snapshot("list", cursor="nonsense"),
        session.snapshot("list", cursor=in_history + "000"),
        other.snapshot("list", cursor=in_history),
    ]:
        expect_error(result, "rejected", "invalid_job", "cursor")


def test_delete_leaves_forks_unharmed(tenant, session):
    step(session, "seq 50000 > a")
    named = save(session, "base")
    fork = tenant.fork("base")
    expect_ok(session.op("close"))
    expect_error(tenant.run("delete", snapshot=named), "rejected", "invalid_job", '"base"')
    expect_ok(tenant.run("delete", snapshot="base"))
    expect_error(tenant.run("delete", snapshot="base"), "rejected", "not_found", "base")
    expect_error(tenant.run("delete", snapshot=named), "rejected", "invalid_job", "purge")
    assert tenant.names() == []
    expect_gone(tenant.session(), "base")
    expect_gone(tenant.session(), named)
    tenant.collect_garbage()
    assert fork.sh("seq 50000 | cmp - a && echo same") == "same\n"


def test_a_delete_whose_worker_dies_still_completes(new_fleet, place):
    fleet = new_fleet(workers=1, lease_sec=2, blobs=place.url, env=place.env)
    tenant = Tenant(fleet)
    save(tenant.session(), "doomed")
    place.faults.append((r"^DELETE .*/snapshots/doomed", fleet.workers[0].kill))
    job = {"type": "snapshot", "op": "delete", "snapshot": "doomed", "tenant": tenant.name}
    sent = fleet.client.send(job)
    wait_for(lambda: not keys_below(place, f"{tenant.name}/snapshots/"), "the removal")
    fleet.add("worker", "w2")
    assert expect_ok(fleet.client.result(sent))["worker"] == "w2"


@s3_only
def test_a_fork_that_loses_a_race_with_delete_and_collection_is_refused(tenant, session):
    step(session, "echo 1 > a")
    save(session, "base")
    expect_ok(session.op("close"))

    def delete_and_collect():
        assert tenant.fleet.cli("snapshot", "rm", "base", "--tenant", tenant.name).returncode == 0
        tenant.collect_garbage()

    tenant.fleet.store.faults.append((f"^PUT .*/{tenant.name}/pins/", delete_and_collect))
    expect_gone(tenant.session(), "base")
    assert keys_below(tenant.fleet.store, f"{tenant.name}/pins/") == set()


@folder_only
def test_a_damaged_name_is_reported_and_can_be_deleted(tenant, session):
    save(session, "bad")
    save(session, "good")
    tenant.fleet.store.write(f"{tenant.name}/snapshots/bad.json", b"{")
    listed = expect_ok(tenant.run("list"))
    assert [entry["name"] for entry in listed["snapshots"]] == ["good"]
    assert "bad.json is damaged" in listed["warnings"][0]
    expect_error(session.snapshot("restore", snapshot="bad"), "failed", "store_failed", "damaged")
    expect_ok(tenant.run("delete", snapshot="bad"))
    assert tenant.names() == ["good"]


def test_purge_erases_the_history(tenant, session):
    secret = session.sh("head -c 12 /dev/urandom | base64 | tee secret").strip()
    leaked = step(session, "echo 1 > a")
    step(session, "rm secret")

    def is_stored():
        keys = keys_below(tenant.fleet.store, f"{tenant.name}/logs/")
        return any(secret.encode() in tenant.fleet.store.read(key) for key in keys)

    assert is_stored()
    purged = expect_ok(session.snapshot("purge"))
    assert purged["saved"] and ids(tenant.history(session)) == [purged["snapshot"]]
    expect_gone(session, leaked, "purge")
    expect_gone(tenant.session(), leaked, "purge")
    tenant.collect_garbage()
    assert not is_stored()
    expect_ok(session.op("hibernate"))
    assert session.sh("ls") == "a\n"


def test_another_tenant_can_neither_name_nor_detect_a_snapshot(tenant, session):
    step(session, "echo private > a")
    named = save(session, "ready")
    stranger = Tenant(tenant.fleet)

    def answers(snapshot):
        results = [
            stranger.session().snapshot("restore", snapshot=snapshot),
            stranger.run("diff", to=snapshot, **{"from": "snap:empty"}),
            stranger.run("delete", snapshot=snapshot),
        ]
        assert not any(result["ok"] for result in results)
        return json.dumps([result["error"] for result in results]).replace(snapshot, "X")

    assert answers(named) == answers("snap:0123456789abcdef-1")
    assert answers("ready") == answers("redy") == answers("unheard-of")
    assert answers(f"../{tenant.name}/snapshots/ready") == answers("../nobody/snapshots/ready")
    assert stranger.names() == [] and stranger.history(session) == []
    save(stranger.session(), "ready")
    assert tenant.fork("ready").sh("cat a") == "private\n"


@folder_only
def test_mistakes_get_an_error_that_names_the_cause(tenant, session):
    made = step(session, "echo 1 > a")
    save(session, "prepared")
    expect_gone(session, "prepard", 'did you mean "prepared"')
    expect_gone(session, "a b/c", "no snapshot named")
    expect_gone(session, made[:12], "not a snapshot's id")
    expect_gone(session, made + "9", "no snapshot")
    expect_gone(session, made.rpartition("-")[0] + "-0", "not a snapshot's id")
    for result, field in [
        (session.snapshot("save", name="snap:x"), "name"),
        (session.snapshot("save"), "name"),
        (session.snapshot("undo"), "restore"),
        (session.snapshot("list", limit=0), "limit"),
        (tenant.run("restore", snapshot="prepared"), "session"),
        (tenant.run("purge"), "session"),
        (tenant.run("diff", to="prepared"), "from"),
    ]:
        expect_error(result, "rejected", "invalid_job", field)
    assert session.sh("cat a") == "1\n"
