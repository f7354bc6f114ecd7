"""What the collector removes of snapshots, and what it leaves, on each kind of store."""

import json
import secrets

import pytest

from harness.client import expect_ok
from harness.stores import entry_key, keys_below, keys_holding, log_of, record_of
from harness.util import clean_env, is_sanitized, wait_for

SETTINGS = {
    "workers": 1,
    "gc_interval_sec": 0,
    "profiles": {"default": {}, "forgetful": {"history_sec": 0.1}},
}
SUMS = "find . /tmp -type f | sort | xargs sha256sum"
only_folder = pytest.mark.parametrize("stored_fleet", ["folder"], indirect=True)
only_s3 = pytest.mark.parametrize("stored_fleet", ["s3"], indirect=True)


@pytest.fixture
def fleet(stored_fleet):
    return stored_fleet


@pytest.fixture
def tenant(session):
    return session.common["tenant"]


def gc(fleet, tenant, *flags, code=0, off=""):
    env = clean_env(**fleet.env, BOXFLEET_FAULT_OFF=off)
    done = fleet.cli("gc", "--tenant", tenant, *flags, env=env)
    assert done.returncode == code, done.stderr
    return done


def snapshot(session, op, **fields):
    return expect_ok(session.run("snapshot", op=op, **fields))


def fork(fleet, tenant, source):
    session = fleet.session(tenant=tenant)
    snapshot(session, "restore", snapshot=source)
    return session


def is_whole(fleet, tenant):
    return fleet.cli("snapshot", "verify", "--tenant", tenant).returncode == 0


def needs_faults(fleet):
    if not is_sanitized(fleet.workers[0].pid):
        pytest.skip("needs a build with BOXFLEET_FAULTS")


def write_secret(fleet, session):
    """Writes and prints one, in a commit whose other files stay. Returns it."""
    secret = secrets.token_hex(16)
    session.sh(f"echo {secret} | tee secret; seq 1000 > kept; head -c 3M /dev/urandom > large")
    assert keys_holding(fleet.store, f"{session.common['tenant']}/logs/", secret)
    return secret


def test_close_removes_what_only_that_session_had(fleet, session, tenant):
    secret = write_secret(fleet, session)
    clean = expect_ok(session.exec(f"rm secret; {SUMS}"))
    forked = fork(fleet, tenant, clean["snapshot"])
    gc(fleet, tenant)
    assert keys_holding(fleet.store, f"{tenant}/logs/", secret)

    expect_ok(session.op("close"))
    before = {key: fleet.store.read(key) for key in keys_below(fleet.store, f"{tenant}/")}
    counted = gc(fleet, tenant, "--dry-run").stdout
    assert all(fleet.store.read(key) == data for key, data in before.items())
    assert gc(fleet, tenant).stdout.split("\n", 1)[1].split() == counted.split("\n", 1)[1].split()
    assert not keys_holding(fleet.store, f"{tenant}/logs/", secret)
    assert forked.sh(SUMS) == clean["stdout"]

    expect_ok(forked.op("close"))
    gc(fleet, tenant)
    assert keys_below(fleet.store, f"{tenant}/") == keys_below(fleet.store, f"{tenant}/sessions/")


@pytest.mark.parametrize("end", ["purge", "close"])
def test_a_secret_that_was_never_printed_is_in_no_object_at_all(fleet, session, tenant, end):
    secret = secrets.token_hex(16)
    session.sh(f"echo {secret} > /tmp/secret; mkdir dir; touch dir/{secret}; echo data > kept")
    sums = session.sh(f"rm /tmp/secret dir/*; {SUMS}")
    snapshot(session, "save", name="clean")
    assert keys_holding(fleet.store, f"{tenant}/", secret)
    expect_ok(session.run("snapshot" if end == "purge" else "session", op=end))
    gc(fleet, tenant)
    assert not keys_holding(fleet.store, f"{tenant}/", secret)
    assert fork(fleet, tenant, "clean").sh(SUMS) == sums


def test_purge_removes_the_files_and_the_output_of_earlier_jobs(fleet, session, tenant):
    secret = write_secret(fleet, session)
    sums = session.sh(f"rm secret; {SUMS}")
    snapshot(session, "purge")
    gc(fleet, tenant)
    assert not keys_holding(fleet.store, f"{tenant}/logs/", secret)
    expect_ok(session.op("hibernate"))
    assert session.sh(SUMS) == sums


def test_a_name_keeps_its_files_until_it_is_deleted(fleet, session, tenant):
    secret = write_secret(fleet, session)
    snapshot(session, "save", name="with")
    sums = session.sh(f"rm secret; {SUMS}")
    snapshot(session, "save", name="without")
    expect_ok(session.op("close"))
    gc(fleet, tenant)
    reader = fork(fleet, tenant, "with")
    reader.sh(f"grep -q {secret} secret")
    expect_ok(reader.op("close"))

    snapshot(session, "delete", snapshot="with")
    gc(fleet, tenant)
    assert not keys_holding(fleet.store, f"{tenant}/logs/", secret)
    assert not keys_below(fleet.store, f"{tenant}/snapshots/with.")
    assert fork(fleet, tenant, "without").sh(SUMS) == sums


def test_expired_history_goes_after_the_margin_for_clock_skew(fleet, tenant):
    session, secret = fleet.session(tenant=tenant, profile="forgetful"), secrets.token_hex(16)
    session.sh(f"echo {secret} > secret; seq 1000 > kept")
    sums = session.sh(f"rm secret; {SUMS}")
    wait_for(lambda: len(snapshot(session, "list")["snapshots"]) == 1, "the history to expire")
    gc(fleet, tenant)
    assert keys_holding(fleet.store, f"{tenant}/", secret)

    def is_gone():
        gc(fleet, tenant, "--gc-grace-sec=1")
        return not keys_holding(fleet.store, f"{tenant}/", secret)

    wait_for(is_gone, "the margin to pass")
    gc(fleet, tenant)  # with the larger margin it meets the pruned entry, which is no damage
    expect_ok(session.op("hibernate"))
    assert session.sh(SUMS) == sums


def test_objects_in_flight_stay_until_their_commit_is_decided(fleet, session, tenant):
    source = fleet.session(tenant=tenant)
    secret = write_secret(fleet, source)
    snapshot(source, "save", name="name")
    header = fleet.store.read(f"{tenant}/snapshots/name.json")
    snapshot(source, "delete", snapshot="name")
    expect_ok(source.op("close"))

    last = entry_key(fleet.store, tenant, session.exec("touch file")["snapshot"])
    directory, _, digits = last.rpartition("/")
    log, seq = record_of(fleet.store, session)["log"], int(digits) + 1
    part = f"{directory}/{seq:0{len(digits)}}.00000001"
    pin = f"{tenant}/pins/{log}-{seq}-{'0' * 16}.json"
    fleet.store.write(part, b"half of a pack")
    fleet.store.write(pin, header)
    gc(fleet, tenant)
    assert {part, pin} <= keys_below(fleet.store, f"{tenant}/")
    assert keys_holding(fleet.store, f"{tenant}/logs/", secret)

    session.sh("touch other")
    gc(fleet, tenant)
    assert not {part, pin} & keys_below(fleet.store, f"{tenant}/")
    assert not keys_holding(fleet.store, f"{tenant}/logs/", secret)


@only_folder
def test_a_stale_owners_entry_outside_any_history_is_removed(fleet, session, tenant):
    key = entry_key(fleet.store, tenant, session.exec("echo 1 > file")["snapshot"])
    junk = fleet.store.read(key)
    session.sh("echo 2 > file")
    snapshot(session, "purge")
    gc(fleet, tenant)
    for data in (junk, b"not even a pack"):
        assert fleet.store.read(key) is None
        fleet.store.write(key, data)
        gc(fleet, tenant)
    assert fleet.store.read(key) is None and is_whole(fleet, tenant)


@only_folder
@pytest.mark.parametrize("flaw", ["missing entry", "damaged node", "damaged name", "later name"])
def test_what_is_unreadable_keeps_everything_until_its_holder_goes(fleet, session, tenant, flaw):
    garbage = fleet.session(tenant=tenant)
    garbage.sh("touch file")
    unused = log_of(fleet.store, garbage)
    expect_ok(garbage.op("close"))
    first = entry_key(fleet.store, tenant, session.exec("mkdir d; touch d/a")["snapshot"])
    session.sh("rm -r d; touch b /tmp/b")
    snapshot(session, "save", name="name")
    name = f"{tenant}/snapshots/name.json"
    if flaw == "missing entry":
        (fleet.blobs / first).unlink()
    elif flaw == "damaged node":
        fleet.store.write(first, bytes(8) + fleet.store.read(first)[8:])
    else:
        later = json.dumps(json.loads(fleet.store.read(name)) | {"format": 99})
        fleet.store.write(name, b"{" if flaw == "damaged name" else later.encode())

    advice = {"damaged name": "delete the snapshot", "later name": "upgrade"}
    reported = gc(fleet, tenant, code=1).stderr
    assert advice.get(flaw, f"purge or close session {session.name}") in reported
    assert unused <= fleet.store.keys()
    if flaw in advice:
        snapshot(session, "delete", snapshot="name")
    else:
        snapshot(session, "purge")
    gc(fleet, tenant)
    assert not unused & fleet.store.keys() and is_whole(fleet, tenant)


@only_folder
def test_small_batches_remove_the_same_as_one(fleet, session, tenant):
    """They hold 8 packs, 2 pins and 48 marks."""
    needs_faults(fleet)
    for step in range(12):
        session.sh(f"for n in $(seq 30); do head -c 2000 /dev/urandom > {step % 5}-$n; done")
    last = expect_ok(session.exec(f"rm *1; {SUMS}"))
    forks = [fork(fleet, tenant, last["snapshot"]) for _ in range(5)]
    expect_ok(session.op("close"))

    def row(*flags, **options):
        rows = map(str.split, gc(fleet, tenant, *flags, **options).stdout.splitlines())
        return next(row[1:3] for row in rows if row[0] == "snapshots")

    expected = row("--dry-run")
    assert int(expected[1]) > 7 * 30 * 2000 and row(off="gc_large_batches") == expected
    assert row() == ["0", "0"] and forks[0].sh(SUMS) == last["stdout"]


@only_s3
@pytest.mark.parametrize("off", ["", "gc_sweep_check"])
def test_a_snapshot_that_moves_behind_each_marking_stays(fleet, session, tenant, off):
    """Each marking is held after it has listed the records. Meanwhile the files move to a new
    session, and another collector removes the pin. Only the check for other sweeps notices."""
    if off:
        needs_faults(fleet)
    holders = [(session, session.exec("seq 1000 > file")["snapshot"])]

    def move(then=None):
        old, source = holders[-1]
        new = fleet.session(tenant=tenant)
        holders.append((new, snapshot(new, "restore", snapshot=source)["snapshot"]))
        expect_ok(old.op("close"))
        gc(fleet, tenant)
        if then:
            after_next_listing(then)

    def after_next_listing(act):
        def hold_first_record():
            fleet.store.faults.append((f"GET .*/{tenant}/sessions/", act))

        fleet.store.faults.append((f"prefix=.*{tenant}%2Fsessions", hold_first_record))

    after_next_listing(lambda: move(then=move))
    gc(fleet, tenant, off=off)
    assert len(holders) == 3 and is_whole(fleet, tenant) == (not off)


@only_s3
def test_a_collection_reads_what_snapshots_share_once(fleet, session, tenant):
    session.sh("for n in $(seq 40); do mkdir $n; seq $n > $n/file; done")
    steps = [session.exec(f"echo {n} > 1/file")["snapshot"] for n in range(20)]
    gc(fleet, tenant)

    def requests():
        before = fleet.store.count("")
        gc(fleet, tenant)
        return fleet.store.count("") - before

    alone = requests()
    assert alone <= 2 * len(steps) + 20
    for step in steps[:5]:
        fork(fleet, tenant, step)
    gc(fleet, tenant)
    assert requests() - alone <= 5 * 6
