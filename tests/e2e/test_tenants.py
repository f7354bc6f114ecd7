"""Tenant isolation: a tenant can neither access nor impersonate another."""

import contextlib
import json

import pytest

from harness.client import Client, Session, expect_error, expect_ok
from harness.fleet import Fleet
from harness.util import HOLD, SKILL, unique


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    """acme and zeta have topics of their own."""
    prefix = unique("bound")
    tenants = {
        name: {f"{kind}_topic": f"{prefix}.{name}.{kind}" for kind in kinds}
        for name, kinds in (("acme", ["jobs", "results", "control"]), ("zeta", ["jobs", "results"]))
    }
    folder = tmp_path_factory.mktemp("fleet")
    with contextlib.closing(Fleet(brokers, folder, workers=1, tenants=tenants)) as shared:
        yield shared


def topic(fleet, tenant, kind):
    return fleet.config["tenants"][tenant][f"{kind}_topic"]


def client_of(fleet, tenant):
    return Client(fleet.brokers, topic(fleet, tenant, "jobs"), topic(fleet, tenant, "results"))


@pytest.fixture(scope="module")
def acme(fleet):
    with contextlib.closing(client_of(fleet, "acme")) as client:
        yield client


@pytest.fixture(scope="module")
def zeta(fleet):
    with contextlib.closing(client_of(fleet, "zeta")) as client:
        yield client


@pytest.fixture(params=["named", "bound"])
def pair(request, fleet, acme, zeta):
    """Sessions of one name in two tenants, which their jobs name or their topics are bound to."""
    name = unique("s")
    if request.param == "bound":
        return Session(zeta, name), Session(acme, name)
    tenants = unique("t"), unique("t")
    replies = (fleet.create_topic(f"{fleet.topic('results')}.{tenant}") for tenant in tenants)
    return [
        Session(fleet.new_client(reply_to), name, tenant=tenant, reply_to=reply_to)
        for tenant, reply_to in zip(tenants, replies, strict=True)
    ]


def tenant_of(session):
    return session.op("status")["tenant"]


def test_a_session_is_its_tenants(pair):
    owner, other = pair
    owner.sh("echo mine > secret")
    for name in (
        owner.name,
        f"{tenant_of(owner)}:{owner.name}",
        f"../{tenant_of(owner)}/{owner.name}",
    ):
        stranger = Session(other.client, name, **other.common | {"session": name})
        assert stranger.sh("ls") == ""
        expect_ok(stranger.op("close"))
    assert owner.sh("cat secret") == "mine\n"


def test_a_skill_is_its_tenants(pair):
    owner, other = pair
    digest = expect_ok(owner.register(SKILL))["skill_info"]["digest"]
    assert expect_ok(other.run("skill", op="list"))["skills"] == []
    tries = [other.activate("kept"), other.activate("kept", digest=digest)]
    tries += [other.run("skill", op=op, skill="kept") for op in ("get", "files")]
    tries += [other.run("skill", op="read", skill="kept", path="data")]
    for result in tries:
        expect_error(result, "rejected", "skill_not_found")
    assert not other.activate(f"../{tenant_of(owner)}/kept")["ok"]
    other.run("skill", op="delete", skill="kept")
    assert expect_ok(owner.activate("kept"))["skill_info"]["digest"] == digest


def test_a_blob_is_its_tenants(fleet, pair):
    owner, other = pair
    blob = fleet.cli(
        "blob", "put", "-", "--tenant", tenant_of(owner), input=unique()
    ).stdout.strip()
    files = [{"name": "a", "blob": blob}]
    assert len(expect_ok(owner.put("t", files))["files"]) == 1
    taken = other.put("t", files)
    assert not taken["ok"] and other.sh("find . -name a") == ""
    expect_error(other.register({"blob": blob}), "rejected", "not_found")
    detour = f"sha256:../../{tenant_of(owner)}/blobs/{blob.removeprefix('sha256:')}"
    expect_error(other.register({"blob": detour}), "rejected", "invalid_job")


def test_an_id_replays_only_within_its_tenant(pair):
    job = {"id": unique("j"), "command": "cat /proc/sys/kernel/random/uuid"}
    first, second = (expect_ok(session.run("exec", **job)) for session in pair)
    assert second["stdout"] != first["stdout"] and not second.get("replayed")
    for session, result in zip(pair, (first, second), strict=True):
        session.client.send(session.job("exec", **job))
        replay = session.client.result(job["id"], 1)
        assert replay["replayed"] and replay["stdout"] == result["stdout"]


def test_a_cancel_reaches_only_its_tenants_job(fleet, pair):
    owner, other = pair
    tenant = tenant_of(owner)
    held = owner.start(HOLD)
    begun = fleet.await_file(fleet.session(owner.name, tenant=tenant), "begun")
    for target in (held, f"{tenant}:{held}"):
        expect_ok(other.run("cancel", target=target))
    begun.with_name("go").touch()
    expect_ok(owner.client.result(held))


@pytest.mark.parametrize("tenant", ["a:b", "../a", "a/b", ".", ""])
def test_a_tenants_name_cannot_reach_into_keys(fleet, tenant):
    expect_error(fleet.session(tenant=tenant).exec("true"), "rejected", "invalid_job", "tenant")


def test_a_bound_topic_speaks_as_its_tenant(fleet, acme):
    session = Session(acme)
    assert expect_ok(session.exec("echo a > file; cat file", stream=True))["tenant"] == "acme"
    assert acme.streamed(acme.order[-1]) == ["a\n"]
    assert session.sh("cat file", tenant="acme") == "a\n"
    assert fleet.session(session.name, tenant="acme").sh("cat file") == "a\n"
    for claim in ("zeta", "default"):
        result = expect_error(session.exec("true", tenant=claim), "rejected", "invalid_job", "acme")
        assert result["tenant"] == "acme"
        assert not fleet.redis.exists(f"bf:session:{claim}:{session.name}")


def test_a_bound_topic_cannot_replay_or_probe_anothers_id(fleet, acme):
    job = fleet.session().job("exec", id=unique("j"), command="echo mine", tenant="default")
    expect_ok(fleet.client.run(job))
    for nth, forged in enumerate([job, job | {"command": "other"}]):
        result = acme.result(acme.send(forged), nth)
        assert not expect_error(result, "rejected", "invalid_job", "tenant").get("stdout")


def test_a_bound_topic_cancels_only_as_its_tenant(fleet, acme):
    control, theirs, own = topic(fleet, "acme", "control"), fleet.session(), Session(acme)
    held, own_held = theirs.start(HOLD), own.start(HOLD)
    begun = fleet.await_file(theirs, "begun")
    for way in (control, acme.jobs_topic):
        forged = {"type": "cancel", "target": held, "tenant": "default"}
        expect_error(acme.run(forged, topic=way), "rejected", "invalid_job", "tenant")
    expect_ok(acme.run({"type": "cancel", "target": own_held}, topic=control))
    assert acme.result(own_held)["status"] == "cancelled"
    misplaced = acme.run(own.job("exec", command="true"), topic=control)
    expect_error(misplaced, "rejected", "invalid_job", acme.jobs_topic)
    begun.with_name("go").touch()
    expect_ok(fleet.client.result(held))


def test_a_bound_topic_replies_only_on_its_own_topics(fleet, acme):
    session, own = Session(acme), fleet.create_topic(topic(fleet, "acme", "results") + ".mine")
    job = acme.send(session.job("exec", command="true", reply_to=own))
    expect_ok(fleet.new_client(own).result(job))
    others = [fleet.topic("results"), fleet.topic("jobs"), topic(fleet, "zeta", "results")]
    for other in others:
        expect_error(session.exec("true", reply_to=other), "rejected", "invalid_job", "reply_to")


@pytest.mark.parametrize("end", ['"', ', "type": "exec"}'])
def test_a_dead_letter_is_answered_to_its_tenant(fleet, acme, end):
    record = json.dumps({"tenant": "zeta", "reply_to": topic(fleet, "zeta", "results")})[:-1] + end
    dead = fleet.reader(fleet.topic("dead"))
    result = acme.result_at(acme.send_raw(record))
    assert expect_error(result, "rejected", "invalid_job")["tenant"] == "acme"
    letter = next(each for each in iter(dead.next, None) if each.value().decode() == record)
    assert acme.jobs_topic in dict(letter.headers())["reason"].decode()


def test_doctor_checks_bound_topics(fleet):
    lines = fleet.cli("doctor", "kafka").stdout
    for kinds in fleet.config["tenants"].values():
        assert all(f" {name} has " in lines for name in kinds.values())
