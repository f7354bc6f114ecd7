"""What a gateway does with too much, too slow and malformed requests."""

import contextlib
import http.client
import select

import pytest

from harness.gateway import add_gateway, create_key
from harness.monitoring import address_of, fetch
from harness.util import PATIENCE, unique, wait_for

MIB = 1 << 20
TOO_MANY = (429, "too_many_requests")


@pytest.fixture(scope="module")
def gateway(fleet):
    return add_gateway(fleet, "--max-job-bytes", "4096")


def status_of(connection):
    with connection:
        return int(connection.recv(100).split()[1])


def unfinished_post(gateway, length):
    return gateway.send_raw(gateway.head_of("POST", "/v1/jobs", f"Content-Length: {length}"))


def test_a_large_body_is_refused_before_and_while_it_is_sent(gateway):
    assert status_of(unfinished_post(gateway, 1 << 40)) == 413
    for body in (bytes(16 * MIB), iter([bytes(MIB)] * 16)):
        assert gateway.request("POST", "/v1/jobs", body).error() == (413, "too_large")


def test_a_body_is_asked_for_only_with_a_key(gateway):
    head = gateway.head_of("POST", "/v1/jobs", "Content-Length: 2", "Expect: 100-continue")
    assert status_of(gateway.send_raw(head)) == 100
    assert status_of(gateway.send_raw(head.replace(b"Bearer ", b"Bearer x"))) == 401


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/v1/jobs", ["Content-Length: 5", "Transfer-Encoding: chunked"], 400),
        ("/v1/jobs", ["Content-Length: 5", "Content-Length: 6"], 400),
        ("/v1/jobs", ["Content-Length: +5"], 400),
        ("/healthz", ["Content-Lengt: 0", " h"], 400),
        ("/healthz", ["X: a\rContent-Length: 5"], 400),
        ("/healthz", ["Host: y"], 400),
        ("/healthz?a\rb", [], 400),
        ("/v1/jobs%00", [], 400),
        ("http://x/v1/jobs", [], 400),
        ("/v1/jobs", ["X: " + "x" * 40_000], 431),
        ("/" + "x" * 40_000, [], 414),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_head(gateway, path, headers, status):
    assert status_of(gateway.send_raw(gateway.head_of("POST", path, *headers))) == status


def test_an_unknown_transfer_coding(gateway):
    head = gateway.head_of("POST", "/v1/jobs", "Transfer-Encoding: gzip")
    assert status_of(gateway.send_raw(head)) in (400, 501)  # libmicrohttpd 1 answers by itself


def test_a_connection_serves_many_requests(gateway):
    with contextlib.closing(gateway.open("GET", "/healthz")) as connection:
        first = connection.sock
        for method, path, body in [("POST", "/v1/jobs", "{}"), ("GET", "/v1/jobs/x", None)] * 2:
            connection.getresponse().read()
            connection.request(method, path, body, {"Authorization": f"Bearer {gateway.key}"})
        assert connection.getresponse().status == 404 and connection.sock is first


def test_a_tenant_that_sends_too_fast_slows_no_other(fleet):
    gateway = add_gateway(fleet, "--gateway-rate", "0.01", "--listen", "127.0.0.1:0")
    replies = [gateway.request("GET", "/v1/jobs/x") for _ in range(2)]
    assert [each.error() for each in replies] == [(404, "not_found"), TOO_MANY]
    assert replies[1].headers["Retry-After"] == "1"
    other = create_key(fleet, "--tenant", unique("t"))
    assert gateway.request("GET", "/v1/jobs/x", key=other).status == 404
    metrics = fetch(address_of(gateway.daemon), "/metrics").text
    assert 'boxfleet_gateway_requests_total{status="429"} 1\n' in metrics


def test_connections_are_bounded_and_idle_ones_give_way(fleet):
    gateway = add_gateway(fleet, "--gateway-max-connections", "4")
    other = create_key(fleet, "--tenant", unique("t"))
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(gateway.send_raw(b"GET /"))
        assert gateway.request("GET", "/healthz").status == 200
        for count in (1, 2, 3):
            stack.enter_context(unfinished_post(gateway, 2))
            gateway.await_requests(count)
        assert gateway.request("GET", "/v1/jobs/x").error() == TOO_MANY
        assert gateway.request("GET", "/v1/jobs/x", key=other).status == 404
        gateway.key = other
        stack.enter_context(unfinished_post(gateway, 2))
        gateway.await_requests(4)
        assert gateway.request("GET", "/v1/jobs/x").error() == TOO_MANY
    gateway.await_requests(0)


def test_a_tenants_bodies_leave_memory_for_others(fleet):
    gateway = add_gateway(fleet, "--gateway-buffer-bytes", str(4 * MIB))
    other = create_key(fleet, "--tenant", unique("t"))
    body = b"{}".ljust(MIB // 2)
    with unfinished_post(gateway, 3 * MIB):
        gateway.await_requests(1)
        assert gateway.request("POST", "/v1/jobs", body).error() == TOO_MANY
        assert gateway.request("POST", "/v1/jobs", body, key=other).status == 200
    gateway.await_requests(0)
    assert gateway.request("POST", "/v1/jobs", body).status == 200


def test_a_streams_result_needs_room_too(fleet):
    gateway = add_gateway(fleet, "--gateway-buffer-bytes", str(4 * MIB))
    session = fleet.session()
    job = {"id": unique(), "type": "exec", "session": session.name}
    job["command"] = "until [ -e go ]; do sleep 0.05; done; seq 5000"

    def stream():
        return gateway.open("POST", "/v1/jobs?stream=0", job, Accept="text/event-stream")

    with contextlib.closing(stream()) as connection:
        response = connection.getresponse()
        wait_for(lambda: fleet.redis.exists(f"bf:_job:default:{job['id']}"), "the job")
        with unfinished_post(gateway, 3 * MIB + MIB // 2):
            gateway.await_requests(2)
            session.sh("touch go", parallel=True)
            with pytest.raises((http.client.IncompleteRead, ConnectionError)):
                response.read()
    gateway.await_requests(0)
    with contextlib.closing(stream()) as connection:
        assert b"4999" in connection.getresponse().read()


@pytest.mark.exhaustive
def test_clients_that_trickle_or_do_not_read_are_dropped(gateway):
    location = gateway.request("POST", "/v1/blobs", bytes(64 * MIB)).headers["Location"]
    trickling = [gateway.send_raw(b"GET /healthz HTTP/1.1\r\nX: "), unfinished_post(gateway, 4000)]
    with gateway.send_raw(gateway.head_of("GET", location)), trickling[0], trickling[1]:
        gateway.await_requests(2)
        for _ in range(int(PATIENCE)):
            closed, _, _ = select.select(trickling, [], [], 1)
            if not (trickling := [each for each in trickling if each not in closed]):
                break
            for each in trickling:
                with contextlib.suppress(ConnectionError):
                    each.sendall(b" ")
        assert not trickling
        gateway.await_requests(0)
