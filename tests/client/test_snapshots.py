"""Forks, undo, history and named snapshots."""

import asyncio
from concurrent import futures

import pytest
from boxfleet import AsyncFleet, errors

from client.support import connect, is_sleeping, wait_script, workspace_of
from harness.skills import skill_md
from harness.util import unique, wait_for


def read(session, path="n"):
    return session.exec(["cat", path], check=True).stdout.strip()


def count_to(session, last):
    return [session.exec(f"echo {n} > n", check=True) for n in range(last + 1)]


def test_every_kind_of_result_names_a_snapshot_with_its_changes(tenant, session):
    stream = session.stream("touch streamed")
    list(stream)
    steps = {
        "streamed": stream.result,
        "written": session.files.write("written", b"x" * 600_000),
        "called": session.tools().call("write", {"path": "called", "content": ""}).result,
        "inbox/1": session.turn(1).result,
        "/tmp/run": session.exec("touch /tmp/run"),
    }
    for count, step in enumerate(steps.values(), 1):
        assert step.saved
        fork = session.fork(snapshot=step)
        assert set(fork.exec(["ls", "-d", *steps]).stdout.split()) == set(list(steps)[:count])
        fork.delete()
    assert session.start("p", "true").result.saved
    with pytest.raises(errors.NotFound, match="used no sandbox"):
        session.restore(tenant.register({"SKILL.md": skill_md()}))


def test_a_fork_has_the_files_and_skills_and_goes_its_own_way(tenant, session):
    session.activate(tenant.register({"SKILL.md": skill_md()}))
    count_to(session, 1)
    fork = session.fork()
    assert fork.name not in (session.name, session.fork().name)
    assert fork.exec("ls", skill="pdf").stdout == "SKILL.md\n"
    fork.exec("echo forked >> n")
    assert read(session) == "1"
    session.delete()
    assert read(fork) == "1\nforked"
    assert tenant.snapshots.all() == []


def test_a_fork_sees_no_more_skills_than_its_parent(tenant):
    tenant.register({"SKILL.md": skill_md()})
    with pytest.raises(errors.SkillNotFound):
        tenant.session("s", visible=[]).fork().activate("pdf")


def test_a_fork_does_not_replace_a_sessions_files(tenant, session):
    count_to(session, 0)
    assert session.fork("copy").name == "copy"
    tenant.session("copy").exec("echo own > n")
    with pytest.raises(errors.InvalidJob, match="'copy' has files"):
        session.fork("copy")
    assert read(tenant.session("copy")) == "own"
    tenant.session("copy").delete()
    assert read(session.fork("copy")) == "0"


def test_a_fork_of_a_hibernated_session_leaves_it_so(session):
    count_to(session, 0)
    session.hibernate()
    assert read(session.fork()) == "0"
    assert session.status().state == "hibernated"


@pytest.mark.parametrize("profile", [{"durable": False}, {"checkpoint_sec": 0}], ids=str)
def test_fork_and_undo_include_what_was_not_yet_saved(new_fleet, profile):
    with connect(new_fleet(workers=1, profiles={"default": profile})) as client:
        session = client.session("s")
        [unsaved] = count_to(session, 0)
        assert (unsaved.saved, unsaved.snapshot) == (False, None)
        with pytest.raises(errors.NotFound, match="was not saved"):
            session.fork(snapshot=unsaved)
        assert read(session.fork()) == "0"
        session.exec("echo 1 > n")
        undone = session.undo()
        assert read(session) == "0"
        session.restore(undone.previous_snapshot)
        assert read(session) == "1"


def test_a_fork_waits_for_earlier_tool_calls(fleet, session):
    session.exec("true")
    workspace, command = (
        workspace_of(fleet, session),
        f"touch begun; {wait_script('go')}; echo 1 >n",
    )
    with futures.ThreadPoolExecutor() as pool:
        pool.submit(session.tools().call, "exec", {"command": command})
        wait_for((workspace / "begun").exists, "the command to start")
        fork = pool.submit(session.fork)
        session.exec("touch go")
        assert read(fork.result()) == "1"


def test_undo_skips_what_changed_nothing_and_can_be_undone(session):
    steps = count_to(session, 2)
    session.start("sleeper", "sleep 1000")
    session.restore(steps[2])
    assert not is_sleeping(session)
    session.hibernate()
    session.undo()
    assert read(session) == "1"
    session.undo()
    assert read(session) == "2"


def test_undo_takes_back_the_last_job_and_not_just_a_background_writer(session):
    count_to(session, 1)
    session.start("writer", "while :; do date +%N >> log; sleep 0.01; done")
    session.exec("rm n; touch log")
    log = session.files.read_bytes("log")
    wait_for(lambda: session.files.read_bytes("log") != log, "the writer")
    session.undo()
    assert read(session) == "1"


def test_undo_takes_back_a_first_job_and_a_change_to_links_alone(session):
    session.exec("touch first")
    session.undo()
    for command in "echo 1 > a; cp a b; touch -d @5 b", "touch kept", "ln -f a b":
        session.exec(command)
    session.undo()
    assert session.exec("stat -c '%n %h' *").stdout == "a 1\nb 1\nkept 1\n"


def test_a_fork_that_has_changed_nothing_has_nothing_to_undo(session):
    count_to(session, 0)
    with pytest.raises(errors.NotFound, match="nothing to undo"):
        session.fork().undo()
    with pytest.raises(TypeError, match="not a Session"):
        session.restore(session)


def test_the_history_lists_the_jobs_until_it_is_purged(session):
    assert session.history() == []
    steps = count_to(session, 3)
    history = session.history()
    assert [(each.id, each.job) for each in history] == [(s.snapshot, s.id) for s in steps[::-1]]
    assert session.history(limit=2) == history[:2]
    assert history[0].session == session.name and history[0].at and history[0].bytes > 0
    session.restore(history[2])
    purged = session.purge_history()
    assert [each.id for each in session.history()] == [purged.snapshot]
    with pytest.raises(errors.NotFound):
        session.restore(steps[0])
    with pytest.raises(errors.NotFound, match="nothing to undo"):
        session.undo()
    assert read(session) == "1"


def test_a_name_outlasts_its_session_and_belongs_to_the_tenant(tenant_named, tenant, session):
    count_to(session, 0)
    session.save("base")
    session.exec("echo 1 > n")
    with pytest.raises(errors.SnapshotExists):
        session.save("base")
    saved = session.save("base", replace=True)
    session.delete()
    [named] = tenant.snapshots.all()
    assert (named.name, named.id) == ("base", saved.snapshot)
    forks = [session.fork(snapshot=each) for each in ("base", named, saved)]
    with pytest.raises(errors.NotFound):
        tenant_named(unique("t")).session("s").restore(named)
    tenant.snapshots.delete("base")
    assert [read(fork) for fork in forks] == ["1"] * 3
    with pytest.raises(errors.NotFound):
        session.restore("base")


def test_a_diff_of_many_pages_is_whole(tenant, session):
    old = session.exec("echo a > changed; touch removed")
    new = session.exec("echo abc > changed; rm removed; seq 3000 | xargs touch")
    first = session.run("snapshot", op="diff", **{"from": old.snapshot, "to": new.snapshot})
    assert first.raw["next_cursor"]
    found = [(each.path, each.change, each.size) for each in tenant.snapshots.diff(old, new)]
    expected = [(f"/workspace/{n}", "added", 0) for n in range(1, 3001)]
    expected += [("/workspace/changed", "changed", 4), ("/workspace/removed", "removed", 0)]
    assert sorted(found) == sorted(expected)


def test_with_asyncio_tool_calls_keep_their_order_around_a_restore(fleet):
    async def main():
        async with connect(fleet, AsyncFleet, tenant=unique("t")) as client:
            session = client.session("s")
            tools = session.tools()
            await session.exec("echo 0 > n")
            await session.save("zero")
            _, _, seen = await asyncio.gather(
                tools.call("write", {"path": "n", "content": "1"}),
                session.undo(),
                tools.call("read", {"path": "n"}),
            )
            assert seen.text == "0"
            fork = await session.fork()
            [present] = await fork.history(limit=1)
            assert await client.snapshots.diff("zero", present) == []
            assert [each.name for each in await client.snapshots.all()] == ["zero"]

    asyncio.run(main())


def test_a_model_hears_of_a_rollback_and_keeps_what_was_answered(new_fleet):
    fleet = new_fleet(workers=1)
    with connect(fleet) as client:
        tools = client.session("s").tools()
        tools.call("exec", {"command": "echo kept > /tmp/n"})
        tools.call("start", {"name": "server", "command": "sleep 1000"})
        fleet.kill_guest(fleet.session("s"))
        wait_for(lambda: client.session("s").status().state != "ready", "the worker to notice")
        text = tools.call("exec", {"command": "cat /tmp/n"}).text
        assert text.startswith("kept\n") and "a background process may be missing" in text


def test_a_model_hears_of_a_failed_save_and_no_fork_is_made(new_fleet, place):
    fleet = new_fleet(workers=1, blobs=place.url, env=place.env)
    with connect(fleet) as client:
        session = client.session("s")
        count_to(session, 0)
        place.faults += [("^PUT .*/logs/", 403)] * 1000
        answer = session.tools().call("write", {"path": "n", "content": "1"})
        assert not answer.is_error and not answer.result.saved
        [warning] = answer.result.warnings
        assert answer.text.endswith(f"[{warning}]")
        with pytest.raises(errors.StoreFailed):
            session.fork()
        place.faults.clear()
