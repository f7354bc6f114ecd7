"""Jobs over HTTP."""

import contextlib
import json
import signal
from urllib.parse import quote

import pytest
from confluent_kafka.admin import NewPartitions
from jsonschema import Draft202012Validator

from harness.client import expect_error, expect_ok
from harness.gateway import Gateway, add_gateway, create_key, read_events
from harness.util import suspend, unique, wait_for

GATED = "echo ran >> log; until [ -e gate ]; do sleep 0.02; done; cat log"
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture(scope="module")
def gateway(fleet):
    return add_gateway(fleet)


def command(text, **fields):
    return {"type": "exec", "session": unique("s"), "command": text} | fields


def gated(fleet):
    session = fleet.session(tenant="default")
    return session, command(GATED, id=unique(), session=session.name)


def open_gate(fleet, session):
    fleet.await_file(session, "log").with_name("gate").touch()


def await_result(gateway, job_id):
    def finished():
        reply = gateway.request("GET", f"/v1/jobs/{quote(job_id, safe='')}")
        assert reply.status in (200, 202)
        return reply.status == 200 and reply.json()

    return wait_for(finished, "the result")


def test_a_job_gets_an_id_and_its_result_whatever_its_status(gateway):
    result = gateway.run(command("echo hi; exit 3", meta={"a": 1.50}), traceparent=TRACEPARENT)
    assert (result["stdout"], result["exit_code"], result["meta"]) == ("hi\n", 3, {"a": 1.5})
    assert result["id"] and result["traceparent"] == TRACEPARENT
    assert "traceparent" not in gateway.run(command("true"), traceparent="nonsense")
    expect_error(gateway.run({"type": "exec", "id": "j"}), "rejected", "invalid_job", "command")
    expect_error(gateway.run(command("true", profile="nope")), "rejected", "invalid_job", "default")


def test_its_results_stay_off_the_platforms_topic(fleet, gateway):
    mine = gateway.run(command("true"))["id"]
    fleet.session().sh("true")
    assert mine not in fleet.client.results


def test_a_job_is_the_same_over_kafka(fleet, gateway):
    job = command("echo $RANDOM$RANDOM", id=unique())
    first, again = gateway.run(job), fleet.client.run(job)
    assert (again["stdout"], again["replayed"]) == (first["stdout"], True)
    expect_error(gateway.run(job | {"command": "true"}), "rejected", "id_conflict")


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (b"", (400, "invalid_job")),
        (b"[]", (400, "invalid_job")),
        (b'{"type": "\xff"}', (400, "invalid_job")),
        (command("true", reply_to="elsewhere"), (400, "invalid_job")),
        (command("true", tenant="other"), (403, "permission_denied")),
        (command("true", tenant=7), (403, "permission_denied")),
    ],
)
def test_a_body_that_is_no_job_of_the_tenant_is_refused(gateway, body, error):
    assert gateway.request("POST", "/v1/jobs", body).error() == error


def test_a_body_may_be_chunked_and_have_a_byte_order_mark(gateway):
    text = json.dumps(command("echo é"), ensure_ascii=False).encode("utf-8-sig")
    assert gateway.run(text[at : at + 1] for at in range(len(text)))["stdout"] == "é\n"


def test_output_is_streamed_before_the_command_ends(fleet, gateway):
    session, job = gated(fleet)
    job["command"] = f"echo early >&2; {GATED}"
    connection = gateway.open("POST", "/v1/jobs", job, Accept="text/event-stream")
    with contextlib.closing(connection):
        events = read_events(connection.getresponse())
        assert next(events)["data"] == "early\n"
        open_gate(fleet, session)
        assert [each.get("data") or each["status"] for each in events] == ["ran\n", "completed"]


def test_a_streams_head_says_that_kafka_has_the_job_which_may_stay_as_it_is(fleet, gateway):
    session, first = gated(fleet)
    jobs = [first, *(command(f"echo {n} >> log", session=session.name) for n in range(20))]
    with contextlib.ExitStack() as stack:
        responses = []
        for job in jobs:
            connection = gateway.open("POST", "/v1/jobs?stream=0", job, Accept="text/event-stream")
            responses.append(stack.enter_context(contextlib.closing(connection)).getresponse())
        open_gate(fleet, session)
        for response in responses:
            [result] = read_events(response)
            expect_ok(result)
    assert session.sh("cat log").split() == ["ran", *map(str, range(20))]
    assert fleet.client.run(first)["replayed"]
    assert gateway.request("POST", "/v1/jobs?stream=no", first).error() == (400, "invalid_job")


def test_a_key_can_be_checked(fleet, gateway):
    assert gateway.request("GET", "/v1/key").json().keys() == {"id", "tenant"}
    key = create_key(fleet, "--tenant", "acme", "--profiles", "default")
    described = gateway.request("GET", "/v1/key", key=key).json()
    assert (described["tenant"], described["profiles"]) == ("acme", ["default"])
    assert described["id"] in fleet.cli("key", "list", "--tenant", "acme").stdout


@pytest.mark.parametrize("budget", [1 << 27, 1 << 20])
def test_a_stream_is_whole_or_says_that_its_reader_was_too_slow(fleet, budget):
    gateway = add_gateway(fleet, "--gateway-buffer-bytes", str(budget))
    session, job = gated(fleet)
    job |= {"command": f"({GATED}) >/dev/null; seq 1500000", "timeout_sec": 600}
    connection = gateway.open("POST", "/v1/jobs", job, Accept="text/event-stream")
    with contextlib.closing(connection):
        response = connection.getresponse()
        # A reply may stay unread for only 30 s, so the gateway gets the output in one go.
        suspend(gateway.daemon)
        open_gate(fleet, session)
        session.sh("true", timeout_sec=600)
        gateway.daemon.signal(signal.SIGCONT)
        later = {"type": "session", "op": "status", "session": session.name}
        wait_for(lambda: gateway.request("POST", "/v1/jobs", later).status == 200, "a later result")
        *chunks, result = read_events(response)
    streamed = "".join(chunk["data"] for chunk in chunks)
    whole = "".join(f"{number}\n" for number in range(1, 1500001))
    assert whole.startswith(streamed)
    assert (streamed == whole) == (budget > len(whole)) != result.get("stream_truncated", False)


def test_a_job_that_nobody_waits_for_is_found_on_any_replica(fleet, gateway):
    other = Gateway(fleet, key=gateway.key)
    session, job = gated(fleet)
    job["id"] += " a/b?é%"
    accepted = gateway.request("POST", "/v1/jobs?wait=0", job)
    assert (accepted.status, accepted.json()["id"]) == (202, job["id"])
    fleet.await_file(session, "log")
    assert other.request("GET", accepted.headers["Location"]).json()["state"] == "running"
    stranger = create_key(fleet, "--tenant", "other")
    assert other.request("GET", accepted.headers["Location"], key=stranger).status == 404
    conflict = gateway.request("POST", "/v1/jobs?wait=0", job | {"command": "true"}).json()
    expect_error(conflict, "rejected", "id_conflict")
    open_gate(fleet, session)
    result = await_result(other, job["id"])
    assert (result["stdout"], result["session"]) == ("ran\n", session.name)


def test_so_is_one_that_is_still_in_kafka(new_fleet):
    fleet = new_fleet(workers=1)
    gateway = add_gateway(fleet)
    fleet.schedulers[0].stop()
    jobs = [command("echo late", id="good"), command("true", id="bad", profile="nope")]
    for job in jobs:
        assert gateway.request("POST", "/v1/jobs?wait=0", job).status == 202
        assert gateway.request("GET", f"/v1/jobs/{job['id']}").json()["state"] == "queued"
    fleet.add("scheduler", "s2")
    assert await_result(gateway, "good")["stdout"] == "late\n"
    expect_error(await_result(gateway, "bad"), "rejected", "invalid_job", "profile")


def test_a_job_runs_once_although_its_gateway_is_killed(fleet, gateway):
    doomed = Gateway(fleet, key=gateway.key)
    session, job = gated(fleet)
    with contextlib.closing(doomed.open("POST", "/v1/jobs", job)):
        fleet.await_file(session, "log")
        doomed.daemon.kill()
    with contextlib.closing(gateway.open("POST", "/v1/jobs", job)) as again:
        open_gate(fleet, session)
        assert json.load(again.getresponse())["stdout"] == "ran\n"


def test_hanging_up_frees_the_request_and_not_the_job_but_a_cancel_ends_it(fleet, gateway):
    (session, job), (doomed_session, doomed) = gated(fleet), gated(fleet)
    connections = [gateway.open("POST", "/v1/jobs", each) for each in (job, doomed)]
    gateway.await_requests(2)
    for connection in connections:
        connection.close()
    gateway.await_requests(0)
    open_gate(fleet, session)
    assert await_result(gateway, job["id"])["stdout"] == "ran\n"
    fleet.await_file(doomed_session, "log")
    assert gateway.run({"type": "cancel", "target": doomed["id"]})["target_state"] == "running"
    assert await_result(gateway, doomed["id"])["status"] == "cancelled"


def test_a_drain_answers_open_requests_and_a_second_signal_does_not(fleet, gateway):
    leaving = Gateway(fleet, "--drain-sec", "600", key=gateway.key)
    (session, job), (_, endless) = gated(fleet), gated(fleet)
    answered, dropped = (leaving.open("POST", "/v1/jobs", each) for each in (job, endless))
    with contextlib.closing(answered), contextlib.closing(dropped):
        leaving.await_requests(2)
        leaving.daemon.signal(signal.SIGTERM)
        wait_for(lambda: leaving.status()["state"] == "draining", "the drain")
        with pytest.raises(ConnectionRefusedError):
            leaving.request("GET", "/healthz")
        open_gate(fleet, session)
        assert json.load(answered.getresponse())["stdout"] == "ran\n"
        leaving.daemon.stop()
        with pytest.raises(ConnectionError):
            dropped.getresponse()
    assert leaving.daemon.ended_cleanly() and not leaving.status()


def test_results_arrive_on_partitions_that_are_added(new_fleet):
    fleet = new_fleet(workers=1, lease_sec=2, partitions=1)
    gateway = add_gateway(fleet)
    topic = f"{fleet.topic('results')}.gateway"
    fleet.admin.create_partitions([NewPartitions(topic, 8)])[topic].result()
    for _ in range(8):
        expect_ok(gateway.run({"type": "session", "op": "status", "session": unique()}))


def test_the_description_has_every_route_and_takes_a_job_without_an_id(gateway):
    for path, operations in gateway.description["paths"].items():
        for method, operation in operations.items():
            status = gateway.request(method.upper(), path.replace("{id}", "x"), key=None).status
            assert status == (200 if operation.get("security") == [] else 401)
    assert gateway.request("GET", "/metrics").error() == (404, "not_found")
    assert gateway.request("PUT", "/v1/jobs").headers["Allow"] == "POST"
    jobs = Draft202012Validator(gateway.description | {"$ref": "#/components/schemas/Job"})
    assert jobs.is_valid(command("true")) and not jobs.is_valid(command(7))
