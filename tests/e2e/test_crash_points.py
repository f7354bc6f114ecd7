"""A daemon crashes at each crash point in turn, and its successor carries on."""

import re
import threading

import pytest

from harness.client import expect_ok
from harness.util import ROOT, SKILL, b64, public_folder, wait_for

POINTS = [
    (role, point)
    for role in ("scheduler", "worker")
    for path in sorted((ROOT / role).rglob("*.c"))
    for point in re.findall(r'CRASH_POINT\("(\w+)"\)', path.read_text())
]


def test_the_points_were_found():
    assert len(POINTS) == len(set(POINTS)) >= 15


@pytest.mark.parametrize(("role", "point"), POINTS)
def test_a_crash_loses_nothing_and_repeats_nothing(new_fleet, role, point):
    def command(name, more="true"):
        return session.job("exec", command=f"echo {name} >> /marks/log; echo {name} >> log; {more}")

    def replace_the_doomed():
        doomed.process.wait()
        doomed.killed = True
        fleet.start(role, "next")

    with public_folder() as marks:
        marks.chmod(0o777)
        profile = {"mounts": [{"source": str(marks), "target": "/marks", "mode": "rw"}]}
        kafka = {"heartbeat.interval.ms": 200, "session.timeout.ms": 1500}
        fleet = new_fleet(workers=1, lease_sec=1, kafka=kafka, profiles={"default": profile})
        session = fleet.session()
        expect_ok(session.register(SKILL))
        expect_ok(fleet.client.run(command("a")))

        # The crashing daemon takes over from a healthy one, so a worker adopts a live sandbox.
        doomed = fleet.start(role, "doomed", BOXFLEET_FAULT_CRASH=point)
        watcher = threading.Thread(target=replace_the_doomed, daemon=True)
        watcher.start()
        wait_for(lambda: fleet.redis.exists(f"bf:{role}:doomed") or doomed.killed, "it to join")
        (fleet.workers if role == "worker" else fleet.schedulers)[0].stop()

        file = {"name": "f", "base64": b64("sent")}
        first = [
            session.job("activate", skill="kept"),
            session.job("attachment", op="put", turn=1, files=[file], append=True),
            command("b", "cp inbox/1/* outbox/1; exit 3"),
            session.job("attachment", op="collect", turn=1),
            session.job("session", op="hibernate"),
        ]
        *_, ran, collected, _ = results = [*map(fleet.client.result, fleet.client.send_many(first))]
        fleet.await_state(session, "hibernated")
        last = expect_ok(fleet.client.run(command("c", "cat log; ls .skills inbox/1 outbox/1")))

        wait_for(lambda: not watcher.is_alive(), "the crash")
        assert doomed.process.returncode == -9
        assert [result["status"] for result in results] == ["completed"] * 5
        assert ran["exit_code"] == 3 and [f["base64"] for f in collected["files"]] == [b64("sent")]
        assert last["stdout"] == "a\nb\nc\n.skills:\nkept\n\ninbox/1:\nf\n\noutbox/1:\n"
        assert last["sandbox_state"] == "restored" and (marks / "log").read_text() == "a\nb\nc\n"
        wait_for(lambda: len(fleet.site.sandboxes(fleet)) == 1, "what the crash left to be swept")
