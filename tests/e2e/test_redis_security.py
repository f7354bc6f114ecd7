"""Redis and its sentinels with TLS, client certificates and ACL users."""

import contextlib
import re
import subprocess

import pytest

from harness.certificates import Authority
from harness.client import expect_ok
from harness.fleet import Fleet
from harness.ports import free_ports
from harness.servers import redis_program
from harness.util import HOLD, ROOT, SKILL, b64, wait_for

PASSWORD = "canary/é@:1"


def documented_user(name):
    """The words of its ACL in the docs, after ACL SETUSER."""
    docs = (ROOT / "docs/connections.md").read_text()
    rule = re.search(rf"ACL SETUSER ({name} [^`]*)", docs)[1]
    return rule.replace("PASSWORD", PASSWORD).split()


class Secured:
    """A fleet with no daemons yet, whose Redis and one sentinel also take TLS and those users."""

    def __init__(self, stack, brokers, folder):
        self.authority = Authority(folder)
        own, self.pair = self.authority.issue("redis", "127.0.0.1"), self.authority.issue("fleet")
        self.port, self.sentinel_port = free_ports(2)
        tls = ["--tls-cert-file", own.certificate, "--tls-key-file", own.key]
        tls += ["--tls-ca-cert-file", self.authority.certificate, "--tls-replication", "yes"]
        options = [*tls, "--tls-port", str(self.port), "--user", *documented_user("boxfleet")]
        fleet = Fleet(brokers, folder, schedulers=0, workers=0, redis=options, lease_sec=3)
        self.fleet = stack.enter_context(contextlib.closing(fleet))

        lines = ["port 0", "bind 127.0.0.1", f"sentinel monitor m 127.0.0.1 {self.port} 1"]
        lines += ["user default off", " ".join(["user", *documented_user("watcher")])]
        (folder / "sentinel.conf").write_text("\n".join(lines) + "\n")
        argv = ["redis-server", folder / "sentinel.conf", *tls, "--logfile", "sentinel.log"]
        argv += ["--tls-port", str(self.sentinel_port), "--sentinel"]
        (folder / "sentinel.log").touch()
        sentinel = subprocess.Popen(argv, executable=redis_program(), cwd=folder)
        stack.enter_context(sentinel)
        stack.callback(sentinel.kill)
        wait_for(lambda: "+monitor" in (folder / "sentinel.log").read_text(), "the sentinel")

        (folder / "password").write_text(PASSWORD + "\r\n", "utf-16")  # as PowerShell does
        self.settings = {
            "redis": f"rediss://127.0.0.1:{self.port}",
            "redis_ca_file": self.authority.certificate,
            "redis_cert_file": self.pair.certificate,
            "redis_key_file": self.pair.key,
            "redis_user": "boxfleet",
            "redis_password_file": folder / "password",
        }
        self.through_sentinel = {
            "redis": f"rediss+sentinel://127.0.0.1:{self.sentinel_port}/m",
            "redis_sentinel_user": "watcher",
            "redis_sentinel_password_file": folder / "password",
        }

    def flags(self, **changes):
        return [f"--{name}={value}" for name, value in (self.settings | changes).items() if value]

    @contextlib.contextmanager
    def daemons(self, flags):
        fleet = self.fleet
        started = [fleet.start("scheduler", "s1", *flags), fleet.start("worker", "w1", *flags)]
        try:
            fleet.await_ready(*started)
            fleet.client = fleet.new_client()
            yield fleet
        finally:
            for daemon in started:
                daemon.stop()


@pytest.fixture(scope="module")
def secured(brokers, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Secured(stack, brokers, tmp_path_factory.mktemp("fleet"))


def test_the_documented_user_can_do_all_of_a_fleets_work(secured):
    flags = secured.flags()
    secured.fleet.redis.execute_command("ACL", "LOG", "RESET")
    with secured.daemons(flags) as fleet:
        session = fleet.session()
        assert session.sh("wc -c", stdin="x" * 3_000_000) == "3000000\n"
        assert [link["user"] for link in fleet.redis.client_list()].count("boxfleet") >= 4
        fleet.redis.client_kill_filter(_type="normal", skipme=True)
        large = session.sh(
            "head -c 900000 /dev/zero | tr '\\0' x", output_limit=900000, stream=True
        )
        assert len(large) == 900000
        expect_ok(session.register(SKILL))
        expect_ok(session.activate("kept"))
        expect_ok(session.put("t", [{"name": "a", "base64": b64("a")}]))
        held = session.start(HOLD)
        fleet.await_file(session, "begun")
        commands = ["status", "session list", f"job show {held}", f"job cancel {held}", "gc"]
        for command in [*commands, "doctor redis", "tenant suspend t", "tenant resume t"]:
            done = fleet.cli(*command.split(), *flags)
            assert done.returncode == 0, done.stdout + done.stderr
        assert fleet.client.result(held)["status"] == "cancelled"
        expect_ok(session.op("hibernate"))
        fleet.redis.flushall()
        assert session.sh("cat .skills/kept/data") == "1"
    assert fleet.redis.execute_command("ACL", "LOG") == []


def test_the_documented_user_has_what_scripts_call_and_no_more(secured):
    def members(category):
        return set(secured.fleet.redis.execute_command("ACL", "CAT", category))

    scripts = "".join(path.read_text() for path in ROOT.glob("coord/lua/**/*.lua"))
    called = {name.lower() for name in re.findall(r"call\('([A-Z]+)'", scripts)}
    rules = documented_user("boxfleet")
    types = [members(rule[2:]) for rule in rules if rule.startswith("+@")]
    singles = {rule[1:] for rule in rules if re.match(r"\+\w", rule)}
    outside_scripts = {"evalsha", "script|load", "pexpiretime", "pttl"}
    assert called - set().union(*types) - {"scan", "rename"} | outside_scripts == singles
    assert all(called & commands for commands in types) and not called & members("admin")


def test_sentinels_take_tls_and_a_user(secured):
    flags = secured.flags(**secured.through_sentinel)
    assert "'role'" in secured.fleet.cli("status", *flags).stderr
    secured.fleet.redis.execute_command("ACL", "SETUSER", "boxfleet", "+role")
    with secured.daemons(flags) as fleet:
        assert fleet.session().sh("echo hello") == "hello\n"
        assert "w1" in fleet.cli("status", *flags).stdout
    wrong = secured.flags(**secured.through_sentinel | {"redis_sentinel_user": "other"})
    assert "the right sentinel_password" in fleet.cli("status", *wrong).stderr


NO_TLS = {"redis_ca_file": None, "redis_cert_file": None, "redis_key_file": None}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"redis_ca_file": None}, ["certificate verify failed", "redis_ca_file"]),
        ({"redis": "rediss://localhost:{port}"}, ["mismatch", "a name that its certificate has"]),
        ({"redis_cert_file": None, "redis_key_file": None}, ["certificate"]),
        ({"redis_key_file": "{folder}/redis.key"}, ["must be a pair"]),
        ({"redis_ca_file": "/no/file"}, ["--redis-ca-file", "/no/file"]),
        ({"redis_ca_file": "{folder}/password"}, ["not in PEM form"]),
        ({"redis": "redis://127.0.0.1:{port}"} | NO_TLS, ["start `redis` with rediss"]),
        ({"redis": "rediss://127.0.0.1:{plain}"}, ["takes no TLS"]),
        ({"redis_user": "other"}, ["WRONGPASS", "the right user and password"]),
        ({"redis_user": None}, ["give no password"]),
        ({"redis_password_file": None}, ["needs a password"]),
        ({"redis": "rediss://:canary@127.0.0.1:{port}"}, ["not both"]),
        ({"redis_prefix": "other:"}, ["~other:*"]),
    ],
)
def test_a_failure_names_its_cause_and_cure(secured, changes, words):
    fleet = secured.fleet
    places = {"port": secured.port, "plain": fleet.server.port, "folder": fleet.folder}
    changes = {name: value and value.format(**places) for name, value in changes.items()}
    done = fleet.cli("doctor", "redis", *secured.flags(**changes))
    assert done.returncode == 1 and all(word in done.stdout for word in words), done.stdout
    assert "canary" not in done.stdout + done.stderr
