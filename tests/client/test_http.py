"""What is particular to a client that goes through a real gateway."""

import asyncio
import hashlib
import logging
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor

import boxfleet
import pytest
from boxfleet import AsyncFleet, Attachment, errors

from client.support import (
    await_job,
    connect,
    env_of,
    http_only,
    python,
    rendezvous,
    run,
    settings_of,
    wait_script,
    workspace_of,
)
from harness.certificates import Authority
from harness.gateway import Gateway, create_key
from harness.util import ROOT, unique, wait_for

pytestmark = http_only
FOREVER = {"timeout_sec": 1000}


def test_a_killed_gateway_loses_no_job_and_repeats_no_job_or_output(fleet, client):
    doomed, watched = Gateway(fleet), client.session(unique())
    script = f"echo ran >> log; echo begun; {wait_script('gate')}; echo ended; echo too >&2"
    with connect(fleet, url=doomed.url) as own, ThreadPoolExecutor() as pool:
        session = own.session(watched.name)
        stream = session.stream(script)
        chunks = iter(stream)
        assert next(chunks).text == "begun\n"
        queued = pool.submit(session.exec, "echo queued >> log")
        wait_for(lambda: watched.status().queued, "the second job")
        doomed.daemon.kill()
        unsent = pool.submit(session.exec, "cat log")
        Gateway(fleet, port=doomed.port)
        (workspace_of(fleet, watched) / "gate").touch()
        rest = [(chunk.channel, chunk.text) for chunk in chunks]
        assert rest == [("stdout", "ended\n"), ("stderr", "too\n")] and not stream.truncated
        assert queued.result().ok and unsent.result().stdout == "ran\nqueued\n"


def test_many_jobs_keep_their_order_on_few_connections(fleet):
    async def main():
        async with connect(fleet, AsyncFleet, max_connections=8) as client:
            sessions = [client.session(unique()) for _ in range(3)]
            await asyncio.gather(
                *(
                    each.files.write("n", f"{n} ", append=True)
                    for n in range(40)
                    for each in sessions
                )
            )
            for session in sessions:
                assert (await session.exec("cat n")).stdout.split() == list(map(str, range(40)))
            together = [sessions[0].exec(script, parallel=True) for script in rendezvous(8)]
            assert all(result.ok for result in await asyncio.gather(*together))

    asyncio.run(main())


def test_a_cancel_gets_through_when_every_connection_is_busy(fleet, client):
    watched = client.session(unique())

    async def main():
        async with connect(fleet, AsyncFleet, max_connections=1) as own:
            session = own.session(watched.name)
            calls = session.exec("sleep 1000", **FOREVER), session.exec("touch ran")
            ends = asyncio.gather(*calls, return_exceptions=True)
            assert await asyncio.to_thread(await_job, watched) == await session.cancel()
            assert [type(end) for end in await ends] == [errors.Cancelled] * 2
            assert not (await session.exec("ls ran")).ok

    asyncio.run(main())


def test_a_job_is_the_same_over_kafka(client, kafka_client):
    name, job_id = unique(), unique()
    first = client.session(name).exec("echo $RANDOM$RANDOM", id=job_id)
    again = kafka_client.session(name).exec("echo $RANDOM$RANDOM", id=job_id)
    assert (again.stdout, again.replayed) == (first.stdout, True)


def test_the_key_decides_the_tenant_until_it_is_revoked(fleet, client, caplog):
    caplog.set_level(logging.DEBUG)
    name = unique("t")
    key = create_key(fleet, "--tenant", name)
    with connect(fleet, api_key=key) as own, ThreadPoolExecutor() as pool:
        assert own.session("s").exec("true").tenant == name and own.tenant(name).sessions()
        with pytest.raises(errors.PermissionDenied, match=name):
            own.tenant("other").session("s").exec("true")
        with pytest.raises(errors.TooLarge, match="more than the gateway takes"):
            own.session("s").exec("#" * 20_000_000)
        running = pool.submit(own.session("s").exec, "sleep 1000")
        await_job(own.session("s"))
        key_id = fleet.gateway.request("GET", "/v1/key", key=key).json()["id"]
        assert fleet.cli("key", "revoke", key_id).returncode == 0
        assert isinstance(running.exception(), errors.Unauthorized)
    with pytest.raises(errors.Unauthorized, match="revoked") as caught, connect(fleet, api_key=key):
        pass
    assert "sent again" in caplog.text and key not in f"{caplog.text}{caught.value!r}"


def test_tls_is_verified(fleet, tmp_path, monkeypatch):

    authority = Authority(tmp_path)
    pair = authority.issue("gateway", "127.0.0.1")
    flags = "--gateway-cert-file", pair.certificate, "--gateway-key-file", pair.key
    gateway = Gateway(fleet, *flags, tls=ssl.create_default_context(cafile=authority.certificate))
    other_name = {"url": f"https://localhost:{gateway.port}", "ca_file": authority.certificate}
    for wrong in ({"url": gateway.url}, other_name):
        with pytest.raises(errors.ConfigError, match="not trusted"), connect(fleet, **wrong):
            pass
    monkeypatch.setenv("BOXFLEET_CA_FILE", str(authority.certificate))
    with connect(fleet, url=gateway.url) as client:
        session, data = client.session(unique()), b"x" * 2_000_000
        session.files.write("a", data)
        assert session.files.read_bytes("a") == data
        with pytest.raises(errors.TooLarge):
            session.exec("#" * 20_000_000)
        for _ in session.stream("echo begun; sleep 1000", **FOREVER):
            break
        assert session.exec("true").ok


def test_a_blob_moves_in_constant_memory_without_kafkas_library(fleet, tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(64 << 20)
    script = """
import sys, tracemalloc
sys.modules["confluent_kafka"] = sys.modules["boto3"] = None
import boxfleet, boxfleet._mcp_command
tracemalloc.start()
with boxfleet.Fleet() as fleet:
    session = fleet.session(sys.argv[1])
    turn = session.turn(attachments=["large"])
    session.exec(["mv", f"{turn.inbox}/large", turn.outbox], check=True)
    turn.collect(max_file_bytes=1 << 30, max_total_bytes=1 << 30).save("out")
    session.delete()
print(tracemalloc.get_traced_memory()[1])
try:
    boxfleet.Fleet("127.0.0.1:1")
except boxfleet.errors.ConfigError as error:
    print(error)
"""
    peak, refusal = python(fleet, script, unique(), cwd=tmp_path).splitlines()
    assert int(peak) < 16 << 20 and "needs confluent-kafka" in refusal
    assert (tmp_path / "out/large").read_bytes() == bytes(64 << 20)


def test_a_blob_that_the_gateway_refuses_names_the_cause(fleet):
    gateway = Gateway(fleet, "--attachment-max-bytes", "1000000")
    with connect(fleet, url=gateway.url) as client:
        session, data = client.session(unique()), bytes(20_000_000)
        with pytest.raises(errors.TooLarge, match="attachment_max_bytes"):
            session.turn(attachments=[Attachment(data, "a")])
        session.files.write("a", data[:1_200_000])  # in pieces
        expected = hashlib.sha256(data[:1_200_000]).hexdigest()
        assert session.exec("sha256sum a").stdout.startswith(expected)


def test_arguments_win_over_variables_and_kafkas_variables_over_the_url(
    fleet, kafka_fleet, monkeypatch, tmp_path
):
    def tenant_of(*args, **options):
        with boxfleet.Fleet(*args, **options) as client:
            return client.session("s").run("session", op="status").tenant

    def set_variables(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"BOXFLEET_{name.upper()}", value)

    monkeypatch.chdir(tmp_path)
    (tmp_path / ".boxfleet").mkdir()
    (tmp_path / ".boxfleet/env").write_text("BOXFLEET_BROKERS=127.0.0.1:1\n")
    (tmp_path / "key").write_text(f"{fleet.key_of('acme')}\n")
    set_variables(url=f"{fleet.gateway.url}/", api_key_file="key")
    assert tenant_of() == "acme"
    over_kafka = settings_of(kafka_fleet)
    assert tenant_of(**over_kafka) == "default"
    set_variables(**over_kafka)
    assert tenant_of() == "default"
    assert tenant_of(url=fleet.gateway.url) == "acme"
    assert tenant_of(api_key=fleet.key_of("other")) == "other"


def test_the_python_example_needs_only_a_url_and_a_key(fleet, tmp_path):
    example = ROOT / "examples/turn/turn.py"
    printed = run(sys.executable, example, cwd=tmp_path, env=env_of(fleet, unique("t")))
    assert printed == "total: 570\nsaved out/chart.svg\n"


def test_a_key_of_the_environment_is_not_sent_to_a_url_in_the_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".boxfleet").mkdir()
    (tmp_path / ".boxfleet/env").write_text("BOXFLEET_URL=http://127.0.0.1:1\n")
    monkeypatch.setenv("BOXFLEET_API_KEY", "for-another-fleet")
    with pytest.raises(errors.ConfigError, match="needs a key"):
        boxfleet.Fleet()
