"""`stdin_blob`, a write's `blob` and a read's `as_blob`."""

import os
import threading

import pytest

from harness.channel import ChannelProxy
from harness.client import expect_error, expect_ok
from harness.stores import Folder, blob_key, put_blob
from harness.util import HOLD, PATIENCE, descendants, is_sanitized, peak_mib, unique

SETTINGS = {"workers": 1, "attachment_max_bytes": 20 << 20}
DATA = os.urandom(6 << 20)


@pytest.mark.parametrize("size", [0, 1 << 20, pytest.param(17 << 20, marks=pytest.mark.exhaustive)])
def test_bytes_go_in_and_come_out_the_same(stored_fleet, size):
    session, data = stored_fleet.session(tenant=unique("t")), os.urandom(size)
    blob = put_blob(stored_fleet.store, session, data)
    session.sh("cat > piped", stdin_blob=blob)
    assert expect_ok(session.file("write", "d/written", blob=blob))["size"] == size
    stored_fleet.store.remove(blob_key(session, blob))
    for path in ("piped", "d/written"):
        read = expect_ok(session.file("read", path, as_blob=True))
        assert (read["blob"], read["size"], read["truncated"]) == (blob, size, False)
        assert "content" not in read and read["expires_at"]
    assert stored_fleet.store.read(blob_key(session, blob)) == data


def test_a_blob_can_be_appended_and_a_range_read(fleet, session):
    store = Folder(fleet.blobs)
    session.sh("printf start > f")
    expect_ok(session.file("write", "f", blob=put_blob(store, session, DATA), mode="append"))
    part = expect_ok(session.file("read", "f", as_blob=True, byte_offset=3, max_bytes=2 << 20))
    rest = session.file("read", "f", as_blob=True, byte_offset=part["next_byte_offset"])
    assert (part["truncated"], rest["truncated"], rest["size"]) == (True, False, len(DATA) + 5)
    assert b"".join(store.read(blob_key(session, r["blob"])) for r in (part, rest)) == b"rt" + DATA


def test_a_job_does_not_start_without_all_of_its_blob(stored_fleet):
    session, store = stored_fleet.session(tenant=unique("t")), stored_fleet.store
    damaged = put_blob(store, session, DATA)
    store.write(blob_key(session, damaged), DATA[:-1] + bytes([DATA[-1] ^ 1]))
    for blob, error in [
        (damaged, ("failed", "store_failed", "damaged")),
        (put_blob(store, stored_fleet.session(), b"another tenant's"), ("rejected", "not_found")),
        (put_blob(store, session, bytes(21 << 20)), ("rejected", "too_large")),
    ]:
        expect_error(session.exec("touch ran", stdin_blob=blob), *error)
        expect_error(session.file("write", "d/f", blob=blob), *error)
    assert session.sh("ls") == ""


def test_what_cannot_be_a_blob_is_named(stored_fleet):
    session = stored_fleet.session()
    session.sh("truncate -s 21M large")
    expect_error(session.file("read", "large", as_blob=True), "rejected", "too_large", "in parts")
    endless = session.file("read", "/dev/zero", as_blob=True, max_bytes=1 << 40)
    expect_error(endless, "rejected", "too_large")
    expect_error(
        session.file("read", "/tmp", as_blob=True), "rejected", "invalid_path", "directory"
    )
    expect_error(session.file("read", "absent", as_blob=True), "rejected", "not_found")
    expect_error(session.file("read", "large", as_blob=True, offset=2), "rejected", "invalid_job")


def send_blob_job(fleet, session, kind):
    """Returns its id. Each kind but the read appends DATA to `f`."""
    blob = put_blob(Folder(fleet.blobs), session, DATA)
    job = {
        "stdin": session.job("exec", command="cat >> f", stdin_blob=blob),
        "write": session.job("file", op="write", path="f", blob=blob, mode="append"),
        "read": session.job("file", op="read", path="f", as_blob=True),
    }[kind]
    return fleet.client.send(job), blob


@pytest.mark.parametrize("kind", ["stdin", "write", "read"])
@pytest.mark.parametrize("fault", ["cut", pytest.param("kill", marks=pytest.mark.exhaustive)])
def test_a_transfer_that_is_interrupted_is_done_once(fleet, new_fleet, kind, fault):
    fleet = new_fleet(lease_sec=2) if fault == "kill" else fleet
    session = fleet.session()
    session.sh("touch f")
    if kind == "read":
        expect_ok(fleet.client.result(send_blob_job(fleet, session, "write")[0]))
    kill = fleet.worker_of(session).kill if fault == "kill" else None
    proxy = ChannelProxy(
        fleet, session, cut_after=2 << 20, cut_upload=kind != "read", instead_of_cutting=kill
    )
    job, blob = send_blob_job(fleet, session, kind)
    result = expect_ok(fleet.client.result(job))
    assert proxy.cut_after is None and result.get("blob", blob) == blob
    assert (fleet.workspace(session) / "f").read_bytes() == DATA


@pytest.mark.exhaustive
def test_a_command_keeps_its_input_through_a_takeover(new_fleet):
    fleet = new_fleet(lease_sec=2)
    session = fleet.session()
    blob = put_blob(Folder(fleet.blobs), session, DATA)
    job = session.start(f"echo once >> runs; {HOLD}; cat runs; wc -c", stdin_blob=blob)
    begun = fleet.await_file(session, "begun")
    fleet.worker_of(session).kill()
    begun.with_name("go").touch()
    assert fleet.client.result(job)["stdout"] == f"once\n{len(DATA)}\n"


@pytest.mark.parametrize("kind", ["stdin", "read"])
def test_a_transfer_can_be_cancelled(fleet, session, kind):
    session.sh("truncate -s 100M f")
    halfway, cancelled = threading.Event(), threading.Event()
    hold = lambda: (halfway.set(), cancelled.wait(PATIENCE))  # noqa: E731
    ChannelProxy(
        fleet, session, cut_after=1 << 20, cut_upload=kind != "read", instead_of_cutting=hold
    )
    job, _ = send_blob_job(fleet, session, kind)
    assert halfway.wait(PATIENCE)
    expect_ok(session.run("cancel", target=job))
    cancelled.set()
    assert fleet.client.result(job)["status"] == "cancelled"
    assert session.sh("wc -c < f") == f"{100 << 20}\n"
    fleet.await_no_spools()


def test_parallel_transfers_do_not_mix(fleet, session):
    blobs = [put_blob(Folder(fleet.blobs), session, DATA[n << 19 :]) for n in range(6)]
    jobs = [session.start("sha256sum", stdin_blob=blob, parallel=True) for blob in blobs]
    assert ["sha256:" + fleet.client.result(job)["stdout"].split()[0] for job in jobs] == blobs


@pytest.mark.exhaustive
def test_a_read_counts_against_the_tenants_quota(new_fleet):
    session = new_fleet(workers=1, tenant_max_bytes=1 << 20).session()
    result = session.file("read", "/dev/urandom", as_blob=True, max_bytes=2 << 20)
    expect_error(result, "rejected", "quota_exceeded")


@pytest.mark.exhaustive
@pytest.mark.both_builds
@pytest.mark.skipif(os.geteuid() != 0, reason="limits need root")
def test_a_blob_needs_little_memory_and_room_for_one_copy(new_fleet):
    profile = {"memory_mb": 64, "workspace_mb": 400, "checkpoint_sec": 0}
    env = {"ASAN_OPTIONS": "quarantine_size_mb=1"}
    fleet = new_fleet(workers=1, profiles={"default": profile}, env=env)
    session = fleet.session()
    blob = put_blob(Folder(fleet.blobs), session, DATA * 50)
    session.sh("true")
    # The variable does not reach a guest, whose sanitizer would hold on to freed memory.
    worker = fleet.workers[0].pid
    pids = [worker, *(pid for pid in descendants(worker) if not is_sanitized(pid))]
    calm_mib = sum(map(peak_mib, pids))
    expect_ok(session.file("write", "f", blob=blob))
    assert session.file("read", "f", as_blob=True)["blob"] == blob
    expect_error(session.exec("touch ran", stdin_blob=blob), "failed", "disk_full")
    expect_ok(session.file("remove", "f"))
    assert session.sh("ls; wc -c", stdin_blob=blob) == f"{len(DATA) * 50}\n"
    assert sum(map(peak_mib, pids)) - calm_mib < 32
