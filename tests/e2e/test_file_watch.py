"""The file job's watch."""

import pytest

from harness.client import expect_error, expect_ok


class Watch:
    def __init__(self, session, path="w", **fields):
        session.sh("mkdir -p w")
        self.session, self.fields = session, {"op": "watch", "path": path} | fields
        self.cursor = None
        assert self.events() == []

    def job(self, **fields):
        return self.session.job("file", **self.fields | {"cursor": self.cursor} | fields)

    def run(self, **fields):
        return self.session.client.run(self.job(**fields))

    def events(self, **fields):
        """All that have happened, as "EVENT NAME"."""
        found, result = [], {"truncated": True}
        while result["truncated"] or result["events"]:
            result = expect_ok(self.run(**fields))
            self.cursor = result["cursor"]
            found += [
                f"{e['event']} {e['path'].removeprefix('/workspace/')}" for e in result["events"]
            ]
        return found


def test_each_kind_of_change_is_reported_in_order(session):
    watch = Watch(session)
    session.sh("cd w; echo a > f; chmod 600 f; mv f g; rm g; mkdir d; touch d/unseen")
    events = ["create w/f", "write w/f", "chmod w/f", "rename w/f", "create w/g", "remove w/g"]
    assert watch.events() == [*events, "create w/d"]
    assert watch.events() == []


def test_file_jobs_show_as_their_effect_and_not_their_temporary_files(session):
    watch = Watch(session, recursive=True)
    expect_ok(session.file("write", "w/f", content="a"))
    expect_ok(session.file("edit", "w/f", old="a", new="b"))
    session.sh("mkdir /tmp/d")
    expect_ok(session.file("move", "/tmp/d", to="w/d"))
    assert watch.events() == ["create w/f", "write w/f", "write w/f", "create w/d"]


def test_a_recursive_watch_follows_new_and_renamed_directories(session):
    session.sh("mkdir -p w/old/deep out; ln -s ../out w/link")
    watch = Watch(session, recursive=True)
    session.sh("mkdir w/old/deep/a out/unseen; mkdir -p w/new/er; echo a > w/new/er/f")
    created = ["create w/new", "create w/new/er", "create w/new/er/f", "write w/new/er/f"]
    assert watch.events() == ["create w/old/deep/a", *created]
    session.sh("mv w/new/er w/moved; mv w/old out")
    assert watch.events()[:2] == ["rename w/new/er", "create w/moved"]
    session.sh("rm w/moved/f; mkdir out/old/deep/unseen")
    assert watch.events() == ["remove w/moved/f"]


def test_a_parallel_watch_waits_for_an_event_and_can_be_cancelled(fleet, session):
    watch = Watch(session)
    waiting = fleet.client.send(watch.job(wait_sec=600, parallel=True))
    session.sh("true", parallel=True)  # it begins after the watch
    expect_ok(session.run("cancel", target=waiting))
    assert fleet.client.result(waiting)["status"] == "cancelled"

    waiting = fleet.client.send(watch.job(wait_sec=600, parallel=True))
    session.sh("mkdir w/d", parallel=True)
    assert [event["path"] for event in fleet.client.result(waiting)["events"]] == ["/workspace/w/d"]


def test_a_wait_ends_with_no_events_before_its_timeout(session):
    assert Watch(session).events(wait_sec=600, timeout_sec=2) == []


def test_events_stay_until_a_later_cursor_shows_that_they_arrived(session):
    watch = Watch(session)
    first = watch.cursor
    session.sh("cd w; seq 3000 | xargs mkdir")
    page = watch.run()
    assert page["truncated"] and watch.run()["events"] == page["events"]
    assert watch.events() == [f"create w/{number}" for number in range(1, 3001)]
    expect_error(watch.run(cursor=first), "rejected", "invalid_job", "out of date")


def test_a_gap_is_reported_and_the_watch_goes_on(session):
    watch = Watch(session)
    expect_ok(session.op("hibernate"))
    assert watch.events() == ["overflow w"]
    expect_ok(watch.run(close=True))
    assert watch.events() == ["overflow w"]
    session.sh("mv w gone; mkdir w")
    assert watch.events() == ["rename w", "overflow w"]
    session.sh("mkdir w/d gone/unseen")
    assert watch.events() == ["create w/d"]

    session.sh("rm -r w")
    last = expect_ok(watch.run())
    assert [event["path"] for event in last["events"]] == ["/workspace/w/d", "/workspace/w"]
    expect_error(watch.run(cursor=last["cursor"]), "rejected", "not_found")


@pytest.mark.exhaustive
def test_more_than_the_kernel_queues_is_an_overflow(session):
    watch = Watch(session)
    count = int(session.sh("cat /proc/sys/fs/inotify/max_queued_events")) + 1
    session.sh(f"cd w; seq {count} | xargs touch")
    assert "overflow w" in watch.events()
    session.sh("rm w/1")
    assert watch.events() == ["remove w/1"]


def test_the_watch_that_was_used_least_lately_makes_room(session):
    oldest, used = Watch(session), Watch(session)
    for _ in range(20):
        expect_error(session.file("watch", "absent"), "rejected", "not_found")
    assert oldest.events() == used.events() == []
    for _ in range(15):
        expect_ok(session.file("watch", "w"))
    assert (used.events(), oldest.events()) == ([], ["overflow w"])


def test_mistakes_are_named(session):
    watch = Watch(session)
    session.sh("touch file")
    expect_error(watch.run(path="/tmp"), "rejected", "invalid_job", "/workspace/w")
    expect_error(watch.run(cursor="nonsense"), "rejected", "invalid_job", "cursor")
    expect_error(session.file("watch", "file"), "rejected", "invalid_path")
