"""The cost of moving a session, with default settings."""

from bench.figures import row, singles
from bench.rig import HIBERNATE, timed, trip
from harness.client import expect_ok
from harness.util import HOLD

FILL = "mkdir many; head -c 2000K /dev/urandom | split -b 1K -a 3 - many/;"
FILL += "head -c 64M /dev/urandom > big"


def takeover(rig):
    def kill_and_collect():
        owner.kill()
        (workspace / "go").touch()
        expect_ok(fleet.client.result(job))

    fleet, times = rig.fleet(**rig.size({}, {"lease_sec": 3})), []
    for _ in range(rig.size(2, 1)):
        session = fleet.session()
        job = session.start(HOLD)
        workspace = fleet.await_file(session, "begun").parent
        owner = fleet.worker_of(session)
        times.append(timed(kill_and_collect)[0] / 1000)
        fleet.add("worker", owner.name)
    work = "From `kill -9` of a worker to its command's result"
    yield row(work, max(times), "s", f"the slowest of {len(times)}", at_most=15)


def hibernation(rig):
    fleet = rig.fleet()
    session, down, up = fleet.session(), [], []
    session.sh(FILL)
    for n in range(rig.size(5, 1)):
        session.sh(f"touch {n}")
        down.append(trip(fleet.client, session.name, HIBERNATE))
        up.append(trip(fleet.client, session.name, sandbox_state="restored"))
    for work, times in (("Hibernating 2,000 files and 64 MiB", down), ("Resuming them", up)):
        taken = singles("boxfleet", times)
        yield row(work, taken["median"], "ms", figures=[taken])
