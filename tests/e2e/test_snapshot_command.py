"""boxfleet snapshot"""

import io
import json
import shutil
import subprocess
import tarfile

import pytest

from harness.client import expect_ok
from harness.stores import keys_below, record_key
from harness.util import BOXFLEET, ROOT, clean_env, unique

SETTINGS = {"gc_interval_sec": 0, "max_result_bytes": 8000}
SETTINGS["profiles"] = {"default": {}, "small": {"history_mb": 1}}

folder_only = pytest.mark.parametrize("stored_fleet", ["folder"], indirect=True)
s3_only = pytest.mark.parametrize("stored_fleet", ["s3"], indirect=True)

FILL = r"""
mkdir -p d/empty; seq 300000 > d/large; echo text > a; chmod 750 a; ln a hard; ln -s a soft
truncate -s 3M holes; echo end >> holes; echo odd > "$(printf 'b\377\n.')"; echo t > /tmp/t
touch -d '2001-02-03 04:05:06' d/large
"""
LIST = r"""
find workspace tmp -mindepth 1 -name .boxfleet -prune -o -type d -printf '%p %m\n' \
    -o -printf '%p %y %m %s %n %T@ %l\n' | LC_ALL=C sort | base64
find workspace tmp -name .boxfleet -prune -o -type f -exec md5sum {} + | LC_ALL=C sort | base64
"""


@pytest.fixture
def session(stored_fleet):
    return stored_fleet.session(tenant=unique("t"))


@pytest.fixture
def tenant(session):
    return session.common["tenant"]


@pytest.fixture
def snapshot(stored_fleet, tenant, tmp_path):
    def run(*words, code=0, **options):
        done = stored_fleet.cli("snapshot", "--tenant", tenant, *words, cwd=tmp_path, **options)
        assert done.returncode == code, (done.stdout, done.stderr)
        return done

    return run


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def step(session, command):
    return expect_ok(session.exec(command))["snapshot"]


def entry_key(store, tenant, snapshot_id):
    """The log entry of a snapshot, which also has the data of a small change."""
    log, seq = snapshot_id.removeprefix("snap:").split("-")
    keys = keys_below(store, f"{tenant}/logs/{log}/")
    [key] = [key for key in keys if "." not in key and int(key.split("/")[-1]) == int(seq)]
    return key


def flip_byte(store, key):
    data = bytearray(store.read(key))
    data[len(data) // 2] ^= 1
    store.write(key, bytes(data))


def collect_garbage(fleet, tenant):
    for _ in range(2):
        assert fleet.cli("gc", "--tenant", tenant).returncode == 0


@folder_only
def test_save_list_restore_purge_and_rm(stored_fleet, snapshot, session, tenant):
    first = step(session, "echo 1 > a")
    assert snapshot("save", "-s", session.name, "one").stdout == f"saved {first} as one\n"
    second = step(session, "echo 22 > a")
    assert "--replace" in snapshot("save", "-s", session.name, "one", code=1).stderr
    assert snapshot("list").stdout.splitlines()[1].split()[:2] == ["one", first]
    assert snapshot("list", "-s", "mistyped").stdout.startswith("mistyped has no snapshots")
    history = snapshot("list", "-s", session.name).stdout.splitlines()
    assert [row.split()[0] for row in history] == ["ID", second, first]
    assert snapshot("diff", "one", second).stdout.split() == ["changed", "3", "/workspace/a"]

    assert snapshot("restore", "-s", session.name, "one").stdout.endswith(f"restore {second}\n")
    assert session.sh("cat a") == "1\n"
    [forked] = lines(snapshot("restore", "-s", "fork", second, "--json"))
    assert forked["previous_snapshot"] == "snap:empty"
    assert stored_fleet.session("fork", tenant=tenant).sh("cat a") == "22\n"
    snapshot("save", "-s", "fork", "one", "--replace")

    snapshot("purge", "-s", session.name)
    assert len(lines(snapshot("list", "-s", session.name, "--json"))[0]["snapshots"]) == 1
    assert snapshot("rm", "one").stdout == "removed one\n"
    assert "not_found" in snapshot("rm", "one", code=1).stderr


@folder_only
def test_list_and_diff_fetch_every_page_and_escape_names(snapshot, session):
    long_id = "j" * 120
    jobs = [session.job("exec", command=f"touch f{n}", id=f"{long_id}{n}") for n in range(40)]
    for job_id in session.client.send_many(jobs):
        session.client.result(job_id)
    last = step(session, r"touch $(seq 300) $(printf '\033[31m')")
    [listed] = lines(snapshot("list", "-s", session.name, "--json"))
    assert "next_cursor" in session.snapshot("list")
    assert listed["snapshots"][-1]["job"] == f"{long_id}0" and not listed["more"]
    [some] = lines(snapshot("list", "-s", session.name, "--json", "--limit", 3))
    assert some == {"snapshots": listed["snapshots"][:3], "more": True}

    assert len({c["path"] for c in lines(snapshot("diff", "snap:empty", last, "--json"))}) == 341
    assert "\033" not in snapshot("diff", "snap:empty", last).stdout


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "save, restore"),
        (["undo"], "save, restore"),
        (["save", "name"], "-s SESSION NAME"),
        (["restore", "-s", "s"], "-s SESSION SNAPSHOT"),
        (["diff", "a"], "FROM TO"),
        (["rm", "a", "--replace"], "--replace is not for"),
        (["export", "a", "--json"], "--json is not for"),
        (["verify", "-s", "s"], "--session is not for"),
    ],
)
def test_usage_errors(words, said, tmp_path):
    argv = [BOXFLEET, "snapshot", *words]
    done = subprocess.run(argv, capture_output=True, text=True, env=clean_env(), cwd=tmp_path)
    assert done.returncode == 2 and said in done.stderr


def test_an_export_equals_the_live_tree(snapshot, session, tmp_path):
    made = step(session, FILL)
    snapshot("export", made, "out.tar")
    assert snapshot("export", made, text=False).stdout == (tmp_path / "out.tar").read_bytes()
    unpacked = subprocess.run(
        ["sh", "-ec", "tar -xpf out.tar" + LIST], cwd=tmp_path, capture_output=True, text=True
    )
    assert unpacked.stdout == session.sh("cd /" + LIST), unpacked.stderr

    empty = snapshot("export", "snap:empty", text=False).stdout
    with tarfile.open(fileobj=io.BytesIO(empty)) as archive:
        assert archive.getnames() == []


@folder_only
def test_an_export_that_fails_leaves_the_file_alone(
    stored_fleet, snapshot, session, tenant, tmp_path
):
    made = step(session, "head -c 100000 /dev/urandom > a")
    (tmp_path / "out.tar").write_text("earlier")
    assert "no snapshot named" in snapshot("export", "unknown", "out.tar", code=1).stderr
    assert "No such file" in snapshot("export", made, "missing/out.tar", code=1).stderr
    assert "not a regular file" in snapshot("export", made, ".", code=1).stderr
    key = entry_key(stored_fleet.store, tenant, made)
    flip_byte(stored_fleet.store, key)
    assert key in snapshot("export", made, "out.tar", code=1).stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.tar": "earlier"}


def test_verify_reads_shared_data_once(stored_fleet, snapshot, session):
    step(session, "head -c 3000000 /dev/urandom > large")
    for n in range(5):
        step(session, f"touch f{n}")
    snapshot("save", "-s", session.name, "named")
    snapshot("restore", "-s", "fork", "named")
    [summary] = lines(snapshot("verify", "--json"))
    assert (summary["ok"], summary["sessions"], summary["snapshots"]) == (True, 2, 8)
    assert 3000000 < summary["bytes"] < 3100000
    assert snapshot("verify", "named").stdout.startswith("Read 1 snapshot ")
    assert "no snapshot named" in snapshot("verify", "other", code=1).stderr


@pytest.mark.parametrize(
    "harm", [flip_byte, lambda store, key: store.remove(key)], ids=["flip", "remove"]
)
def test_verify_names_a_damaged_object_and_what_it_affects(
    stored_fleet, snapshot, session, tenant, harm
):
    before = step(session, "echo 1 > a")
    first = step(session, "mkdir -p d/e; head -c 100000 /dev/urandom > d/e/victim")
    sharing = step(session, "echo 2 > a")
    snapshot("save", "-s", session.name, "named")
    after = step(session, "rm -r d; echo 3 > a")
    key = entry_key(stored_fleet.store, tenant, first)
    harm(stored_fleet.store, key)

    *findings, summary = lines(snapshot("verify", "--json", code=1))
    assert [(f.get("session"), f.get("name"), f["snapshot"]) for f in findings] == [
        (session.name, None, sharing),
        (session.name, None, first),
        (None, "named", sharing),
    ]
    assert all(key in finding["problems"][0] for finding in findings)
    assert (summary["ok"], summary["damaged"], summary["snapshots"] >= 4) == (False, 3, True)
    said = snapshot("verify", "named", code=1).stdout
    assert key in said and f"name named, {sharing}" in said
    snapshot("verify", before)
    snapshot("verify", after)


@folder_only
def test_verify_finds_damaged_documents_and_a_lost_last_entry(
    stored_fleet, snapshot, session, tenant
):
    store, other = stored_fleet.store, stored_fleet.session(tenant=tenant)
    step(other, "touch a")
    step(session, "touch a")
    last = step(session, "touch b")
    for each in (session, other):
        expect_ok(each.op("hibernate"))
    keys = [entry_key(store, tenant, last), record_key(other), f"{tenant}/snapshots/bad.json"]
    store.remove(keys[0])
    for key in keys[1:]:
        store.write(key, b"{")
    *findings, _ = lines(snapshot("verify", "--json", code=1))
    assert [sum(key in f["problems"][0] for f in findings) for key in keys] == [1, 1, 1]
    assert len(findings) == 3


@folder_only
def test_verify_ignores_what_has_left_a_history(stored_fleet, snapshot, session, tenant):
    session.common["profile"] = "small"
    made = [step(session, "head -c 400000 /dev/urandom > a") for _ in range(6)]
    key = entry_key(stored_fleet.store, tenant, made[2])
    size = len(stored_fleet.store.read(key))
    collect_garbage(stored_fleet, tenant)
    assert len(stored_fleet.store.read(key) or b"") < size / 2
    assert lines(snapshot("verify", "--json"))[0]["snapshots"] == 3


@s3_only
@pytest.mark.parametrize(
    ("kind", "op", "suffix"),
    [("snapshot", "purge", ""), ("snapshot", "purge", r"\.\w+"), ("session", "close", "")],
    ids=["purged-entry", "purged-pack", "closed"],
)
def test_verify_ignores_what_is_collected_while_it_runs(
    stored_fleet, snapshot, session, tenant, kind, op, suffix
):
    step(session, "touch first")
    doomed = step(session, "head -c 4000000 /dev/urandom > a")
    step(session, "rm a")
    store = stored_fleet.store
    key = entry_key(store, tenant, doomed)

    def erase():
        expect_ok(session.run(kind, op=op))
        collect_garbage(stored_fleet, tenant)

    store.faults.append((f"^GET .*/{key}{suffix}$", erase))
    assert lines(snapshot("verify", "--json"))[0]["ok"]
    assert not store.faults and keys_below(store, key + ".") == set()


def test_verify_checks_the_checkpoints_of_every_tenant_without_a_fleet(tmp_path):
    def verify(*words):
        argv = [BOXFLEET, "snapshot", "verify", "--blobs", tmp_path / "store", "--json", *words]
        done = subprocess.run(argv, capture_output=True, text=True, env=clean_env())
        return done.returncode, lines(done)

    shutil.copytree(ROOT / "tests/compat/releases/0.1.0/store", tmp_path / "store")
    [checkpoint] = (tmp_path / "store/default/checkpoints").iterdir()
    code, [summary] = verify()
    assert (code, summary["snapshots"], summary["bytes"]) == (0, 1, checkpoint.stat().st_size)

    checkpoint.write_bytes(checkpoint.read_bytes()[:-1])
    code, [finding, _] = verify()
    assert code == 1 and finding["problems"][0].endswith(f"{checkpoint.name} is damaged")
    assert verify("--tenant", "acme") == (1, [])  # it has no session, and none of another's damage
    checkpoint.unlink()
    assert verify()[1][0]["problems"][0].endswith("is missing")


def test_exec_warns_when_its_changes_are_not_saved(new_fleet):
    fleet = new_fleet(workers=1, profiles={"default": {"save_sec": 1}})
    (fleet.blobs / "default").mkdir(exist_ok=True)
    (fleet.blobs / "default/logs").write_text("in the way")
    done = fleet.cli("exec", "-s", "s", "echo 1 > a; echo ran")
    (fleet.blobs / "default/logs").unlink()
    assert (done.returncode, done.stdout) == (0, "ran\n") and "not saved" in done.stderr
