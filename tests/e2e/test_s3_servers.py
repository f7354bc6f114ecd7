"""S3 servers that differ: in their conditions, in what an upload needs, and in their errors."""

import contextlib
import json
import random
import re
import shutil
import ssl
import subprocess
from urllib.parse import quote

import pytest

from harness.aws import Key
from harness.certificates import Authority
from harness.client import expect_ok
from harness.fleet import SANITIZER_REPORT
from harness.s3 import KEY_ID, SECRET
from harness.s3_front import CONDITIONS, PAGE_MARK, Front, GoogleFront
from harness.util import BOXFLEET, PATIENCE, SKILL, clean_env, wait_for
from harness.web import Web

KEYS = {KEY_ID: Key(KEY_ID, SECRET, None, expires=float("inf"), issued=0)}
ODD = "a+b %2B&=;:@$,!*'()[]#~é日"


def boxfleet(place, *args, data=b""):
    """Returns the exit status, and all that it printed."""
    argv, env = [BOXFLEET, *args, "--blobs", place.url], clean_env(**place.env)
    done = subprocess.run(argv, input=data, capture_output=True, env=env, timeout=PATIENCE)
    said = (done.stdout + done.stderr).decode()
    assert not SANITIZER_REPORT.search(said) and SECRET not in said, said
    return done.returncode, said


@pytest.mark.parametrize("checker", ["seaweedfs", "front"])
def test_odd_characters_in_keys_and_continuation_tokens(place, checker):
    place.prefix += f"/{ODD}"
    place.url += f"/{ODD}"
    if checker == "front":
        Front(place, KEYS).page_size = 1
    for name in ["!1", "!2+ 3"]:
        place.write(f".doctor/{name}", b"listed first")
    code, said = boxfleet(place, "doctor", "store")
    assert code == 0, said
    assert place.count(f"continuation-token={quote(PAGE_MARK, safe='')}") == 2 * (
        checker == "front"
    )


@pytest.mark.parametrize("ignored", [*CONDITIONS, "unimplemented"])
def test_a_store_without_conditions_is_refused(new_fleet, place, ignored):
    def refuse_conditions(request):
        if not any(name in request.headers for name in CONDITIONS):
            return relay(request)
        request.rfile.read(int(request.headers["Content-Length"]))
        return request.reply(501, b"<Error><Code>NotImplemented</Code></Error>")

    Front(place, KEYS).ignored, relay = [ignored], place.proxy.answer
    if ignored == "unimplemented":
        place.proxy.answer = refuse_conditions
    fleet = new_fleet(workers=0, schedulers=0, blobs=place.url, env=place.env)
    cure = "use a store that honours If-Match and If-None-Match on PUT"
    assert cure in fleet.refusal_of({}, **place.env)
    done = fleet.cli("key", "create", "--tenant", "acme")
    assert done.returncode == 1 and cure in done.stderr
    assert not place.keys()


def test_an_outage_during_the_check_is_no_refusal(new_fleet, place):
    fleet = new_fleet(workers=0, schedulers=0, blobs=place.url, env=place.env, s3_tries=1)
    place.faults = [("PUT .*doctor", lambda: None), ("PUT .*doctor", 503)]
    worker = fleet.start("worker", "w1", "--lease-sec=1")
    wait_for(lambda: "waiting for it" in worker.log(), "it to wait")
    fleet.await_ready(worker)
    assert ".doctor" not in str(place.keys())


def test_a_new_authority_needs_no_restart(new_fleet, place, tmp_path):
    trusted, contexts = tmp_path / "trusted.crt", []

    def change_authority(name):
        authority, context = Authority(tmp_path, name), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*authority.issue(f"{name}-server", "127.0.0.1"))
        shutil.copy(authority.certificate, trusted)
        contexts.append(context)

    def accept():
        connection, address = front.socket.accept()
        return contexts[-1].wrap_socket(connection, server_side=True), address

    def answer_and_close(request):
        place.proxy.answer(request)
        request.close_connection = True

    change_authority("old")
    with contextlib.closing(Web(answer_and_close)) as front:
        front.get_request = accept
        secure = {"s3_endpoint": front.url.replace("http", "https"), "s3_ca_file": str(trusted)}
        session = new_fleet(workers=1, blobs=place.url, env=place.env, **secure).session()
        assert expect_ok(session.exec("touch before"))["saved"]
        change_authority("new")
        assert expect_ok(session.exec("touch after"))["saved"]


def test_google_cloud_storage_is_fenced_by_generations(new_fleet, place):
    front = GoogleFront(place, KEYS)
    fleet = new_fleet(workers=2, blobs=place.url, env=place.env)
    texts = [f"---\nname: s{n}\ndescription: d\n---\n" for n in range(8)]
    jobs = [fleet.session().job("register", source={"contents": {"SKILL.md": t}}) for t in texts]
    for job in fleet.client.send_many(jobs):
        expect_ok(fleet.client.result(job))
    assert len(json.loads(place.read("default/catalog.json"))["skills"]) == 8

    session = fleet.session()
    session.sh("echo kept > file")
    expect_ok(session.op("hibernate"))
    fleet.await_state(session, "hibernated")
    assert session.sh("cat file") == "kept\n"
    expect_ok(session.op("close"))
    assert set(front.refused) == {"PreconditionFailed"}


@pytest.mark.parametrize("size", [0, 5, (16 << 20) + 1])
def test_a_blob_in_a_bucket_with_object_lock(place, size):
    front, data = Front(place, KEYS), random.Random(size).randbytes(size)
    front.object_lock = True
    code, said = boxfleet(place, "blob", "put", "-", "--s3-tries=1", data=data)
    assert code == 0 and place.read(f"default/blobs/{said.strip()[7:]}") == data, said
    assert front.refused == ["InvalidRequest"]  # once, however many parts follow


def test_a_fleet_on_a_bucket_with_object_lock(new_fleet, place):
    front = Front(place, KEYS)
    front.object_lock = True
    session = new_fleet(workers=1, blobs=place.url, env=place.env).session()
    expect_ok(session.register(SKILL))
    session.sh("mkdir -p outbox/t && head -c 1M /dev/urandom > outbox/t/file")
    assert len(expect_ok(session.collect("t"))["files"]) == 1
    assert front.refused == ["InvalidRequest"]


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        (
            b"<Error><Code>KMS.DisabledException</Code><Message>Key &lt;k&gt; is\n off %s"
            b"</Message></Error>",
            '400 KMS.DisabledException ("Key <k> is off %s")\n',
        ),
        (b"\x1b[2Jno\r\nroute \xff" + SECRET.encode(), 'no code ("[2Jno route [hidden]")'),
        (b"x" * 100_000, 'xxx...")'),
    ],
    ids=["xml", "text", "long"],
)
def test_the_servers_message_is_passed_on_as_text(place, body, shown):
    place.proxy.answer = lambda request: request.reply(400, body)
    code, said = boxfleet(place, "blob", "get", f"sha256:{'0' * 64}")
    assert code == 1 and shown in said and said.count("\n") == 1 and len(said) < 1000, said


def test_a_refused_head_request_is_explained(new_fleet, place):
    keys = {KEY_ID: Key(KEY_ID, SECRET, None, expires=float("inf"), issued=0)}
    Front(place, keys)
    fleet = new_fleet(workers=0, schedulers=0, blobs=place.url, env=place.env, lease_sec=1)
    worker = fleet.add("worker", "w1", "--listen=127.0.0.1:0")
    keys[KEY_ID].expires = 0
    said = r"HEAD .* the AWS key from AWS_ACCESS_KEY_ID has expired"
    wait_for(lambda: re.search(said, worker.log()), "the probe's warning")
