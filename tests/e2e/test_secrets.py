"""Secrets come from files, S3 has TLS, and nothing shows a secret or a job's variables."""

import json
import re
import subprocess

import pytest

from harness.certificates import Authority
from harness.client import expect_ok
from harness.s3 import KEY_ID, SECRET
from harness.servers import Redis
from harness.util import (
    BOXFLEET,
    HOLD,
    PATIENCE,
    SKILL,
    clean_env,
    command_line,
    descendants,
    wait_for,
)

CANARY = "canary"


@pytest.fixture
def s3_flags(s3, place, tmp_path):
    """Makes the flags that reach S3 over TLS, with the key in files."""
    (tmp_path / "id").write_text(KEY_ID + "\r\n", "utf-8-sig")
    (tmp_path / "key").write_text(SECRET + " \n\n")
    settings = {"blobs": place.url, "s3_endpoint": s3.secure_url}
    settings |= {"s3_ca_file": s3.authority.certificate, "s3_access_key_id_file": tmp_path / "id"}
    settings |= {"s3_secret_access_key_file": tmp_path / "key"}
    return lambda **changes: [f"--{k}={v}" for k, v in (settings | changes).items() if v]


def boxfleet(*args, **env):
    options = {"capture_output": True, "text": True, "timeout": PATIENCE}
    done = subprocess.run([BOXFLEET, *args], env=clean_env(**env), **options)
    return done.returncode, done.stdout + done.stderr


def arguments_below(*pids):
    return str([command_line(each) for pid in pids for each in [pid, *descendants(pid)]])


def test_settings_for_s3_win_over_the_variables(s3_flags):
    names = ["ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "ENDPOINT_URL", "CA_BUNDLE"]
    code, said = boxfleet("doctor", "store", *s3_flags(), **{f"AWS_{n}": "x" for n in names})
    assert code == 0, said


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"s3_ca_file": None}, "CA certificate in s3_ca_file"),
        ({"s3_ca_file": "{stranger}"}, "CA certificate in s3_ca_file"),
        ({"s3_endpoint": "https://localhost:{port}"}, "a host name that its certificate has"),
        ({"s3_endpoint": "http://127.0.0.1:{port}"}, "does not start with https"),
        ({"s3_ca_file": "/no/file"}, "--s3-ca-file: reading /no/file"),
        ({"s3_secret_access_key_file": "/no/file"}, "s3_secret_access_key_file: reading /no/file"),
        ({"s3_secret_access_key_file": None, "s3_secret_access_key": CANARY}, "and its secret"),
        ({"blobs": f"s3://id:{CANARY}@bucket"}, "--blobs: "),
        ({"s3_endpoint": f"ftp://id:{CANARY}@localhost"}, "--s3-endpoint: "),
    ],
)
def test_a_failure_of_s3_names_its_cause_and_cure(s3, s3_flags, tmp_path, changes, words):
    places = {"stranger": Authority(tmp_path).certificate, "port": s3.secure_url.split(":")[2]}
    changes = {name: value and value.format(**places) for name, value in changes.items()}
    code, said = boxfleet("doctor", "store", *s3_flags(**changes))
    assert code == 1 and words in said and CANARY not in said and SECRET not in said


def test_a_fleet_at_debug_level_shows_no_secret(new_fleet, place, s3_flags):
    user = ["--user", "u", "on", f">{CANARY}-redis", "~*", "+@all"]
    fleet = new_fleet(schedulers=0, workers=0, redis=user, log_level="debug")
    flags = [*s3_flags(), "--redis", fleet.server.url.replace("//", f"//u:{CANARY}-redis@")]
    fleet.await_ready(fleet.start("scheduler", "s1", *flags), fleet.start("worker", "w1", *flags))
    fleet.client = fleet.new_client()
    session, env = fleet.session(), {"TOKEN": f"{CANARY}-env"}

    expect_ok(session.register(SKILL))
    assert "default/catalog.json" in place.keys()  # noqa: SIM118
    assert session.sh("echo ${#TOKEN}", env=env) == f"{len(env['TOKEN'])}\n"
    wrong = [
        {"A": [CANARY]},
        {"A": f"{CANARY}\0"},
        {f"A={CANARY}": ""},
        [f"A={CANARY}"],
        f"A={CANARY}",
    ]
    results = [session.exec("true", env=each) for each in wrong]
    results += [session.run("exec", argv=["/no/program"], env=env)]
    results += [session.exec("sleep 9", env=env, timeout_sec=0.1)]
    for record in (json.dumps({"env": env}), json.dumps({"env": env})[:-3], f'{{"env": {CANARY}}}'):
        results += [fleet.client.result_at(fleet.client.send_raw(record))]

    argv = fleet.cli_argv("exec", "-s", session.name, "-e", f"TOKEN={CANARY}", *flags, HOLD)
    with subprocess.Popen(argv, env=clean_env(), stderr=subprocess.PIPE, text=True) as client:
        fleet.await_file(session, "begun")
        shown = [arguments_below(client.pid, *(daemon.pid for daemon in fleet.daemons))]
        job = fleet.session_record(session)["job"].removeprefix("default:")
        commands = ["status", "status --json", "session list --json", f"job show {job} --json"]
        for command in [*commands, "doctor kafka redis store", "dead list"]:
            done = fleet.cli(*command.split(), *flags)
            assert done.returncode == 0, done.stderr
            shown.append(done.stdout + done.stderr)
        fleet.kill_guest(session)
        shown.append(client.communicate(timeout=PATIENCE)[1])

    assert HOLD in shown[0] and "sandbox_lost" in shown[-1] and not any(r["ok"] for r in results)
    shown += [json.dumps(results), str(fleet.redis.xrange("bf:events"))]
    shown += [daemon.log() for daemon in fleet.daemons]
    assert [text for text in shown if CANARY in text or SECRET in text] == []


def test_a_redis_that_quotes_the_password_is_not_quoted(tmp_path):
    server = Redis(tmp_path, "--rename-command", "AUTH", "")
    try:
        code, said = boxfleet("status", "--redis", server.url, BOXFLEET_REDIS_PASSWORD=CANARY)
    finally:
        server.stop()
    assert code == 1 and "unknown command" in said and CANARY not in said


def test_dev_gives_its_children_secrets_but_not_as_arguments(place, s3, tmp_path):
    flags = ["--blobs", place.url, "--s3-endpoint", s3.secure_url, "-X", f"client.id={CANARY}"]
    flags += ["--s3-access-key-id", KEY_ID, f"--s3-secret-access-key={SECRET}"]
    argv = [BOXFLEET, "dev", "--workers", "1", "--s3-ca-file", s3.authority.certificate, *flags]
    with subprocess.Popen(argv, cwd=tmp_path, env=clean_env()) as dev:
        try:
            wait_for(lambda: (tmp_path / ".boxfleet/env").exists() or dev.poll(), "the fleet")
            arguments = arguments_below(dev.pid)
            written = (tmp_path / ".boxfleet/env").read_text()
            assert f"BOXFLEET_S3_ENDPOINT={s3.secure_url}\n" in written
            put = [BOXFLEET, "blob", "put", __file__]
            subprocess.run(put, cwd=tmp_path, env=clean_env(), check=True, timeout=PATIENCE)
        finally:
            dev.terminate()
    assert dev.returncode == 0 and "'worker'" in arguments  # which is ready only with its store
    assert CANARY not in arguments and SECRET not in arguments
    assert len(re.findall("s3.secret.access.key", arguments)) == 1  # its own, overwritten
