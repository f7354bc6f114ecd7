"""Workloads that a copy of the workspace gets wrong: live databases, large trees and holes."""

import pytest

from harness.client import expect_error, expect_ok
from harness.util import paths_below, wait_for

GIT = """
git init -q .; git config user.email a@b; git config user.name a
while :; do
    for n in 1 2 3; do head -c 20000 /dev/urandom > f$n; done
    git add f?; git commit -qm more; echo committed; sleep 0.05
done
"""
SQLITE = """python3 -uc '
import os, sqlite3, time
db = sqlite3.connect("db")
db.executescript("pragma journal_mode={}; create table t(k primary key, v); create index i on t(v)")
while True:
    with db:
        db.executemany("insert into t values(?, randomblob(900))", [[os.urandom(8)] for _ in range(300)])
        db.execute("delete from t where rowid <= (select max(rowid) from t) - 1500")
    print("committed")
    time.sleep(0.05)
'"""  # noqa: E501
CHECK_SQLITE = """python3 -c '
import sqlite3
db = sqlite3.connect("db")
assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
rows = db.execute("select count(*) from t").fetchone()[0]
assert rows and rows % 300 == 0
'"""
WRITERS = {
    "git": (GIT, "git fsck --strict && git log -1"),
    "sqlite": (SQLITE.format("delete"), CHECK_SQLITE),
    "sqlite-wal": (SQLITE.format("wal"), CHECK_SQLITE),
}


def stored_bytes(fleet, session):
    logs = fleet.blobs / session.common["tenant"] / "logs"
    return sum(path.stat().st_size for path in paths_below(logs) if path.is_file())


@pytest.mark.parametrize("parallel", [False, True], ids=["background", "parallel"])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_database_that_is_being_written_is_whole_in_every_snapshot(
    fleet, session, writer, parallel
):
    write, check = WRITERS[writer]
    if parallel:
        job = session.start(write, parallel=True, stream=True)
        fleet.client.read_until(lambda: "committed" in "".join(fleet.client.streamed(job)))
    else:
        session.spawn("writer", write).expect("committed")
    snapshots = set()

    def has_enough():
        snapshots.add(expect_ok(session.op("checkpoint"))["snapshot"])
        return len(snapshots) == 8

    wait_for(has_enough, "snapshots of different moments")
    fleet.kill_guest(session)
    if parallel:
        assert fleet.client.result(job)["status"] == "lost"
    wait_for(lambda: "sandbox" not in fleet.session_record(session), "the loss to be noticed")
    assert expect_ok(session.exec(check))["sandbox_state"] == "rolled_back"
    for snapshot in snapshots:
        expect_ok(session.run("snapshot", op="restore", snapshot=snapshot))
        session.sh(check)


def test_the_cost_of_a_save_follows_the_change(fleet, session):
    session.sh("for d in $(seq 10); do mkdir -p t/$d; seq 300 | split -l1 -a3 - t/$d/f; done")
    session.sh("head -c 24M /dev/urandom > big")
    for command, limit in [
        ("printf abc > t/7/faab", 32 << 10),
        ("mv t u; mv big large", 32 << 10),
        ("dd if=/dev/urandom of=large bs=4k count=1 seek=3000 conv=notrunc", 2 << 20),
        ("(echo inserted; cat large) > new; mv new large", 2 << 20),
    ]:
        before = stored_bytes(fleet, session)
        assert expect_ok(session.exec(command))["saved"]
        assert 0 < stored_bytes(fleet, session) - before < limit, command
    look = "sha256sum large; cat u/*/* | sha256sum"
    before = session.sh(look)
    expect_ok(session.op("hibernate"))
    assert session.sh(look) == before


def test_holes_cost_nothing_and_an_operator_can_free_the_slot(fleet, session):
    assert expect_ok(session.exec("truncate -s 100G x; echo end >> x"))["saved"]
    assert stored_bytes(fleet, session) < 32 << 10
    tenant = session.common["tenant"]
    killed = fleet.cli("session", "kill", "--tenant", tenant, session.name)
    assert killed.returncode == 0, killed.stderr
    wait_for(lambda: "sandbox" not in fleet.session_record(session), "the slot")
    size, blocks, end = session.sh("stat -c '%s %b' x; tail -c4 x").split()
    assert (int(size), end) == ((100 << 30) + 4, "end") and int(blocks) < 100


def test_a_sparse_file_that_fitted_fits_again(new_fleet):
    session = new_fleet(workers=1, profiles={"default": {"workspace_mb": 64}}).session()
    session.sh(
        "python3 -c \"f = open('x', 'wb')\nfor n in range(10000): f.seek(n << 14); f.write(b'x')\""
    )
    before = session.sh("sha256sum x")
    expect_ok(session.op("hibernate"))
    assert session.sh("sha256sum x; rm x") == before


def test_tmp_and_extended_attributes_are_kept_through_idle_hibernation(new_fleet):
    fleet = new_fleet(workers=1, profiles={"default": {"idle_sec": 0.2}})
    session = fleet.session()
    session.sh(
        "echo kept > /tmp/f; python3 -c \"import os; os.setxattr('/tmp/f', 'user.a', b'1')\""
    )
    fleet.await_state(session, "hibernated")
    look = "cat /tmp/f; python3 -c \"import os; print(os.getxattr('/tmp/f', 'user.a'))\""
    after = expect_ok(session.exec(look))
    assert (after["sandbox_state"], after["stdout"]) == ("restored", "kept\nb'1'\n")


def test_a_mistyped_session_or_tenant_is_no_success(fleet, session):
    session.sh("touch f")
    named = expect_ok(session.run("snapshot", op="save", name="ready"))
    typo = fleet.session(tenant=session.common["tenant"])
    replace = typo.run("snapshot", op="save", name="ready", replace=True)
    for result in replace, typo.run("snapshot", op="purge"):
        expect_error(result, "rejected", "not_found", "check its name")
    assert "no files" in expect_ok(typo.run("snapshot", op="save", name="void"))["warnings"][0]
    listing = {"type": "snapshot", "op": "list", "tenant": session.common["tenant"]}
    assert fleet.client.run(listing)["snapshots"][0]["id"] == named["snapshot"]
    verified = fleet.cli("snapshot", "verify", "--tenant", "mistyped")
    assert verified.returncode and "no session or snapshot" in verified.stderr
