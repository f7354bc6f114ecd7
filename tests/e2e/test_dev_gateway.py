"""The gateway of `boxfleet dev`, and the forms of its profile e2b."""

import json
import os
import subprocess
import urllib.error
import urllib.request

import pytest

from harness import images
from harness.dev import dev, dev_variables
from harness.util import BOXFLEET, PATIENCE, clean_env, public_folder

ONE_WORKER = ("--workers", "1", "--guest", images.STATIC_GUEST)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="sandboxes with root need root")


def post(env, key=None, **job):
    headers = {"Authorization": f"Bearer {env['BOXFLEET_API_KEY'] if key is None else key}"}
    body = json.dumps({"type": "exec", "session": "a", "profile": "e2b"} | job).encode()
    request = urllib.request.Request(f"{env['BOXFLEET_URL']}/v1/jobs", body, headers)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=PATIENCE) as reply:
        return json.load(reply)


def sh(env, command, **fields):
    result = post(env, command=command, **fields)
    assert (result.get("exit_code"), result.get("stderr")) == (0, ""), result
    return result["stdout"]


def test_the_key_is_private_and_lasts_until_it_is_revoked(tmp_path):
    with dev(tmp_path, *ONE_WORKER):
        env = dev_variables(tmp_path)
        key, port = env["BOXFLEET_API_KEY"], env["BOXFLEET_URL"].rpartition(":")[2]
        urls = ("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL", "BOXFLEET_URL")
        assert {env[name] for name in urls} == {f"http://127.0.0.1:{port}"}
        assert (env["E2B_DOMAIN"], env["E2B_API_KEY"]) == (f"localhost:{port}", key)
        holders = subprocess.check_output(["grep", "-rlF", key, "."], cwd=tmp_path, text=True)
        modes = {path: (tmp_path / path).stat().st_mode & 0o777 for path in holders.split()}
        assert modes == {"./.boxfleet/env": 0o600, "./.boxfleet/api-key": 0o600}
        with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
            post(env, key="", command="true")
        refusal.value.close()
        assert sh(env, "echo kept > ~/file; whoami") == "user\n"
        exposed = post(env, type="port", op="expose", port=8000)
        assert f".localhost:{port}" in exposed["url"]
    with dev(tmp_path, *ONE_WORKER):
        env = dev_variables(tmp_path)
        assert env["BOXFLEET_API_KEY"] == key
        listed = post(env, type="session", op="list", session=None, profile=None)
        assert [each["session"] for each in listed["sessions"]] == ["a"]
        assert sh(env, "cat /home/user/file") == "kept\n"
        subprocess.run([BOXFLEET, "key", "revoke", key], cwd=tmp_path, env=clean_env(), check=True)
    (tmp_path / "c.yaml").write_text("profiles: {e2b: {user_name: mine}}")
    with dev(tmp_path, *ONE_WORKER, "--config", "c.yaml", "--gateway-listen", "127.0.0.1:0"):
        env = dev_variables(tmp_path)
        assert env["BOXFLEET_API_KEY"] != key
        assert sh(env, "whoami", session="b") == "mine\n"


@needs_root
def test_root_on_the_hosts_programs_gets_no_more_of_the_host():
    """dev runs with a /usr/local of the test's own."""
    files = {
        "bin/tool": ('#!/bin/sh\ncat "$(dirname "$(realpath "$0")")/../share/data"\n', 0o755),
        "share/data": ("public\n", 0o644),
        "share/private": ("canary\n", 0o600),
        "closed/file": ("canary\n", 0o644),
        "etc/npmrc": ("canary\n", 0o644),
        "etc/other": ("other\n", 0o644),
    }
    with public_folder() as folder:
        local = folder / "local"
        for name, (text, mode) in files.items():
            (local / name).parent.mkdir(parents=True, exist_ok=True)
            (local / name).write_text(text)
            (local / name).chmod(mode)
        (local / "closed").chmod(0o700)
        (local / "lib/empty").mkdir(parents=True)
        script = 'mount --bind "$0" /usr/local && exec "$@"'
        with dev(folder, *ONE_WORKER, wrapper=["unshare", "--mount", "sh", "-c", script, local]):
            assert "this host's programs, with root and sudo" in (folder / "dev.log").read_text()
            env = dev_variables(folder)
            assert sh(env, "tool; cat /usr/local/etc/*; sudo whoami") == "public\nother\nroot\n"
            search = "grep -rs canary /usr/local; ls -A /root /home /var/log /etc/shadow 2>&-; true"
            assert sh(env, search, user="root").split() == ["/home:", "user", "/root:"]
            assert post(env, command="touch /usr/local/share/a", user="root")["exit_code"] == 1

            made = "/code/a /usr/local/a /usr/local/bin/a /home/user/a"
            made_by_root = "/root/a /etc/a /usr/local/lib/empty/a"
            sh(env, f"touch {made}; sudo touch {made_by_root}")
            assert post(env, type="session", op="hibernate")["status"] == "completed"
            owners = sh(env, f"stat -c %U {made} {made_by_root}", user="root")
            assert owners.split() == ["user"] * 4 + ["root"] * 3
        assert not [*local.rglob("a")]


@pytest.mark.exhaustive
@needs_root
def test_the_profile_takes_an_image(tmp_path):
    (tmp_path / "image.tar").write_bytes(images.busybox().archive())
    with dev(tmp_path, *ONE_WORKER, "--e2b-image", "./image.tar"):
        said = sh(dev_variables(tmp_path), "sudo whoami; readlink /bin/sh; echo ~")
        assert said == "root\nbusybox\n/home/user\n"
    argv = [BOXFLEET, "dev", "--e2b-image", "./missing.tar"]
    options = {"capture_output": True, "text": True, "timeout": PATIENCE}
    done = subprocess.run(argv, cwd=tmp_path, env=clean_env(), **options)
    assert done.returncode == 1 and "--e2b-image" in done.stderr and "missing.tar" in done.stderr
