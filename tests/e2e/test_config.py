"""Wrong settings, and the settings' table against the schema and the reference."""

import json
import re
import subprocess

import pytest
import yaml
from jsonschema import Draft202012Validator

from harness.util import BOXFLEET, PATIENCE, ROOT, clean_env

SCHEMA = json.loads((ROOT / "schemas/config.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA)
REFERENCE = (ROOT / "docs/config.md").read_text()
UNITS = {"MiB": 1 << 20, "GiB": 1 << 30}
TYPES = {"TEXT": "string", "SECRET": "string", "INT": "integer", "NUMBER": "number"}
TYPES |= {"SECONDS": "number", "BOOL": "boolean", "WORDS": "array", "OBJECT": "object"}
NOWHERE = ["--brokers", "127.0.0.1:1", "--redis", "unix:///no/socket"]


@pytest.fixture
def run(tmp_path):
    """Runs a command with this text or these bytes as its config file."""

    def run(text, *args, **env):
        (tmp_path / "c.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        argv = [BOXFLEET, *(args or ["blob", "put", "c.yaml"]), "--config", "c.yaml"]
        options = {"capture_output": True, "text": True, "timeout": PATIENCE}
        done = subprocess.run(argv, cwd=tmp_path, env=clean_env(**env), **options)
        assert "Sanitizer" not in done.stderr and "canary" not in done.stderr, done.stderr
        return done

    return run


def bound(name, jobs, results):
    return f"  {name}:\n    jobs_topic: {jobs}\n    results_topic: {results}\n"


def two_fleets(a, b):
    return f"fleets:\n  a: {{blobs: store-a, {a}}}\n  b: {{blobs: store-b, {b}}}"


def with_secrets(*items):
    return "tenants:\n  t:\n    secrets:\n" + "".join(f"    - {{{item}}}\n" for item in items)


# A file's lines after the first, the line of the mistake, and what is said of it.
MISTAKES = [
    ("lease_secs: 3", 2, 'unknown key "lease_secs": did you mean "lease_sec"?'),
    ("weather: fine", 2, 'unknown key "weather": docs/config.md lists the keys'),
    ("lease-sec: 3", 2, 'did you mean "lease_sec"?'),
    ("profile: {}", 2, 'did you mean "profiles"?'),
    ("redis_pasword: canary", 2, 'did you mean "redis_password"?'),
    ("memory_mb: 1", 2, '"memory_mb" belongs in a profile'),
    ("mounts: []", 2, '"mounts" belongs in a profile'),
    ("max_jobs: 1", 2, '"max_jobs" belongs in a tenant'),
    ("profiles:\n  p:\n    secrets: canary", 4, "secrets must be a list"),
    (with_secrets("host: a.test"), 5, "give either value_file or value"),
    (with_secrets("host: a.test, value: a,canary"), 5, "secrets: unknown key"),
    (with_secrets("host: a.test, value_file: canary"), 5, "must be absolute paths"),
    (with_secrets('host: a.test, value: "canary\\nHost: b"'), 5, "value must be one line"),
    (with_secrets("host: '*.a.test', value: canary"), 5, "with no wildcard"),
    (with_secrets("host: 'u:canary@a.test', value: v"), 5, "host must be one host"),
    (with_secrets("host: a.test, header: 'Key: canary', value: v"), 5, "name of a header"),
    (with_secrets("host: a.test, path: team, value: canary"), 5, "path must start with /"),
    (with_secrets("host: a.test, path: '/v1/*', value: canary"), 5, "path takes no wildcard"),
    (with_secrets("host: a.test, scheme: https, value: canary"), 5, "not that of a URL"),
    (with_secrets("host: a.test, value: '${canary}'"), 5, "value expands no variables"),
    (with_secrets("host: a.test, user: u, scheme: S, value: canary"), 5, "scheme or user"),
    ("profiles:\n  p:\n    capacity: 1", 4, '"capacity" belongs at the top'),
    ("profiles:\n  p:\n    network: [a.test]", 4, "{allow: [HOST, ...]}"),
    ("lease_sec: 10s", 2, 'lease_sec must be a number from 0.5 to 3600, not "10s"'),
    ("lease_sec: .nan", 2, "must be a number"),
    ("capacity: 1.5", 2, "must be a whole number"),
    ("capacity: 0", 2, "from 1 to"),
    ("capacity: [1]", 2, "takes a single value"),
    ("require_limits: maybe", 2, "true or false"),
    ("log_level: verbose", 2, 'must be debug, info, warning or error, not "verbose"'),
    ("log_format: ''", 2, "auto, text or json"),
    ("s3_addressing: host", 2, "auto, path or virtual"),
    ("id: a b", 2, "id must be 1 to 64"),
    ("fleet: " + "f" * 41, 2, "fleet must be 1 to 40"),
    ("group: ''", 2, "must not be empty"),
    ("jobs_topic: my jobs", 2, "jobs_topic must be 1 to 249"),
    ("fleets:\n  a: {tenants: [t]}", 3, "the fleet a needs blobs"),
    ("fleets:\n  a b: {blobs: b}", 3, "a fleet's name"),
    ("fleets:\n  default: {blobs: b}", 3, "the fleet default is the top of the file"),
    ("fleets:\n  a:\n    tenant: [t]", 4, 'did you mean "tenants"?'),
    ("fleets:\n  a:\n    tenants: t", 4, "tenants must be a list"),
    ("fleets:\n  a:\n    blobs: b\n    tenants: [default]", 5, "in the fleet default already"),
    ("fleets:\n  a:\n    blobs: b\n    jobs_topic: a b", 5, "jobs_topic must be 1 to 249"),
    ("tenants:\n  a b: {}", 3, "a tenant's name"),
    ("tenants:\n  a:\n    max_job: 1", 4, 'did you mean "max_jobs"?'),
    ("tenants:\n  a:\n    max_jobs: -1", 4, "must be a whole number"),
    ("tenants:\n  a:\n    jobs_topic: j", 3, "needs both jobs_topic and results_topic"),
    ("kafka: [a]", 2, "expected keys with values"),
    ("kafka:\n  a: [b]", 3, "takes a single value"),
    ("profiles:\n  p:\n    pids: 1\n    backend: podman", 5, 'or command, not "podman"'),
    ("profiles:\n  p:\n    pids: 1\n    network: all", 5, "network must be none"),
    ("profiles:\n  p:\n    backend: docker\n    pull: no", 5, "missing, never or always"),
    ("profiles:\n  p:\n    mounts:\n      - {source: a, target: /b}", 5, "absolute source"),
]

# Mistakes that a schema cannot detect.
OTHER_MISTAKES = [
    ("capacity: 1\ncapacity: 2", 3, '"capacity" is given twice, first in line 2'),
    ("profiles:\n  p: {}\n  p: {}", 4, '"p" is given twice'),
    ("kafka:\n  acks: 1\n  acks: all", 4, '"acks" is given twice'),
    ("kafka: {sasl.password:canary}", 2, ""),
    ("kafka: {sasl.password=canary}", 2, "sasl.password needs a colon and a space"),
    ("profiles:\n  p: &p {pids: 1}\n  q:\n    <<: *p", 5, "merge keys (<<) are not supported"),
    ("profiles:\n  p:\n    pod_template:\n      spec: {<<: {a: b}}", 5, "merge keys"),
    ("profiles:\n  p:\n    env: [A=canary]", 4, "expected keys with values"),
    ("profiles:\n  p:\n    env: {A=canary: b}", 4, 'a name without "="'),
    ("profiles:\n  p:\n    env: {A: [canary]}", 4, "A takes a single value"),
    ("profiles:\n  p:\n    env: {A: }", 4, "A takes a single value"),
    ("---\ncapacity: 1", 2, "a second document"),
    ("profiles:\n\tp: {}", 3, "indent with spaces"),
    ("id:\u00a0a\nfleet: b", 3, "no-break spaces"),
    ("id: a\nfleet: \x01", 3, "control characters"),
    ('id: "a\\0b"', 2, "cannot hold"),
    ("url_allow: [a/b]", 2, "url_allow"),
    (
        "profiles:\n  p:\n    pids: 1\n    runtime: i",
        5,
        "runtime is not a key of the backend bubblewrap",
    ),
    ("control_topic: boxfleet.jobs", 2, 'are both "boxfleet.jobs"'),
    ("results_topic: boxfleet", 2, "could have its result sent there"),
    ("tenants:\n" + bound("a", "boxfleet.jobs", "r"), 4, 'are both "boxfleet.jobs"'),
    ("tenants:\n" + bound("a", "j", "boxfleet.res"), 5, "results_topic (boxfleet.results) starts"),
    ("tenants:\n" + bound("a", "j", "boxfleet.d"), 5, "dead_topic (boxfleet.dead) starts"),
    ("tenants:\n" + bound("a", "j", "r") + bound("b", "k", "r2"), 8, "tenants.a.results_topic"),
    ("tenants:\n" + bound("a", "j", "r") + bound("b", "r.jobs", "s"), 7, "(r.jobs) starts with"),
    (two_fleets("tenants: [t]", "tenants: [t]"), 4, "the tenant t is in the fleet a already"),
    (two_fleets("group: g", "group: g"), 4, "fleets a and b: both have the group g"),
    (two_fleets("dead_topic: d", "jobs_topic: d"), 4, "both use the topic d"),
    (two_fleets("jobs_topic: r.jobs", "results_topic: r"), 4, "both use the topic r.jobs"),
    (two_fleets("redis_prefix: 'bf:a:'", ""), 3, 'the redis_prefix "bf:a:" overlaps "bf:"'),
    (two_fleets("redis_prefix: '{bf}:'", ""), 3, 'the redis_prefix "{bf}:" overlaps "bf:"'),
    ("fleets:\n  a: {blobs: ./store/}", 3, "fleets default and a: blobs ./store/ is within store"),
    ("fleets:\n  a: {blobs: store/a}", 3, "blobs store/a is within store"),
    ("fleets:\n  a: {redis_user: u}", 3, 'all fleets share "redis_user"'),
    ("fleet:\n  a: {blobs: a}", 3, 'did you mean "fleets"?'),
]


@pytest.mark.parametrize(("text", "line", "words"), MISTAKES + OTHER_MISTAKES)
def test_a_mistake_in_the_file_is_named_with_its_line(run, text, line, words):
    done = run(f"blobs: store\n{text}\n")
    assert done.returncode == 2 and f"c.yaml:{line}: " in done.stderr and words in done.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("kafka: {lingerms: 1}", 'No such configuration property: "lingerms"'),
        ("kafka: {sasl.jaas.config: canary}", "not supported"),
        ("kafka: {linger.ms: soon}", "linger.ms"),
        ("kafka: {security.protocol: tls}", '"tls"'),
        ("kafka: {sasl.password: canary}", "has no effect while security.protocol is plaintext"),
        ("kafka: {sasl.password.file: absent}", "reading absent: No such file"),
        ("kafka: {sasl.password.file: c.yaml, sasl.password: canary}", "not both"),
        ("kafka: {enable.auto.offset.store: 1}", "jobs would go unanswered"),
        ("kafka: {partition.assignment.strategy: cooperative-sticky}", "jobs would go unanswered"),
        ("redis: redis://:canary@localhost:port", "must look like"),
        ("redis: redis://localhost:1?password=canary", "must look like"),
        ("redis_password_file: /dev/null", "/dev/null is empty"),
        ("redis_password_file: c.yaml\nredis_password: canary", "not both"),
        ("redis_ca_file: c.yaml", "does not start with rediss"),
    ],
)
def test_a_mistake_about_a_server_stops_the_scheduler(run, text, words):
    done = run(f"\n{text}\n", "scheduler", *NOWHERE[: 2 if text.startswith("redis:") else 4])
    assert done.returncode == 1 and "c.yaml:2: " in done.stderr
    assert words in done.stderr.replace('\\"', '"')


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("--log-level=loud", "--log-level: log_level must be"),
        ("--lease_sec=0", "--lease-sec: lease_sec must be"),
        ("--redis-pasword=canary", "did you mean --redis-password?"),
        ("--memory-mb=1", "it belongs in a profile"),
        ("-Xcanary", "NAME=VALUE"),
        ("-Xlinger=1", "--kafka: Kafka property linger: No such"),
        ("BOXFLEET_CAPACITY=lots", "BOXFLEET_CAPACITY: capacity must be"),
        ("BOXFLEET_LOG_LEVEL=loud", "BOXFLEET_LOG_LEVEL: log_level must be"),
        ("BOXFLEET_KAFKA_LINGER=1", "BOXFLEET_KAFKA_LINGER: Kafka property linger: No such"),
        ("BOXFLEET_BROKER=b", "unknown variable BOXFLEET_BROKER: did you mean BOXFLEET_BROKERS?"),
        ("BOXFLEET_LEASE=3", "did you mean BOXFLEET_LEASE_SEC?"),
        ("BOXFLEET_REDIS_URL=canary", "did you mean BOXFLEET_REDIS?"),
        ("BOXFLEET_CAPACTIY=3", "did you mean BOXFLEET_CAPACITY?"),
    ],
)
def test_a_wrong_flag_or_variable_is_named(run, given, words):
    flags, env = ([given], {}) if given.startswith("-") else ([], dict([given.split("=")]))
    done = run("", "scheduler", *NOWHERE, *flags, **env)
    assert done.returncode in (1, 2) and words in done.stderr


@pytest.mark.parametrize(
    ("text", "flags", "env"),
    [
        ("redis_password: canary", ["--redis-password-file=absent"], {}),
        ("redis_password: canary", [], {"BOXFLEET_REDIS_PASSWORD_FILE": "absent"}),
        ("", ["--redis-password-file=absent"], {"BOXFLEET_REDIS_PASSWORD": "canary"}),
        ("kafka: {sasl.password: canary}", ["-Xsasl.password.file=absent"], {}),
    ],
)
def test_a_secrets_file_wins_over_the_secret_of_a_weaker_source(run, text, flags, env):
    assert "reading absent" in run(text, "scheduler", *NOWHERE, *flags, **env).stderr


def test_the_setting_fleet_chooses_a_fleet_of_the_file(run, tmp_path):
    text, put = f"blobs: store\nfleet: mark\n{two_fleets('tenants: [t]', '')}", "blob put c.yaml"
    for flags, made in [
        ("", "store/default"),
        ("--tenant t", "store-a/t"),
        ("--tenant t --blobs other --fleet b", "store-b/t"),
        ("--tenant t --fleet default", "store/t"),
    ]:
        assert not (tmp_path / made).exists()
        assert run(text, *put.split(), *flags.split()).returncode == 0
        assert (tmp_path / made / "blobs").is_dir()
    said = run(text, *put.split(), "--fleet", "c").stderr
    assert '--fleet: there is no fleet "c": c.yaml has default, a, b' in said


def test_a_secret_wins_over_the_file_of_a_weaker_source_only(run):
    status = ["status", *NOWHERE, "--redis-password=canary"]
    assert "/no/socket" in run("redis_password_file: absent", *status).stderr
    assert "not both" in run("", *status, "--redis-password-file=absent").stderr


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ("host: A.test., header: authorization", "an earlier item has the same"),
        ("host: a.test, path: /a, ca_file: /ca", "a.test must have the same ca_file"),
        ("host: a.test, header: content-length", "routes or frames"),
        ("host: a.test, path: /a/%2e%2e", "dot segment"),
    ],
)
def test_a_secret_that_would_be_ambiguous_is_refused(run, other, words):
    done = run(with_secrets("host: a.test, value: canary", f"{other}, value: canary"))
    assert done.returncode and words in done.stderr


@pytest.mark.parametrize("words", ["--version", "-V", "version", "worker --version", "exec -V"])
def test_the_version_is_printed_however_it_is_asked_for(run, words):
    done = run("", *words.split())
    assert done.returncode == 0 and re.fullmatch(r"boxfleet [\d.]+\n", done.stdout)


def test_a_profiles_key_as_a_variable_is_ignored_with_a_hint(run):
    done = run("blobs: store", BOXFLEET_MEMORY_MB="1")
    assert done.returncode == 0 and "memory_mb belongs in a profile" in done.stderr


def test_variables_of_others_stop_nothing(run, brokers):
    ends = ["PORT", "PORT_80_TCP", "PORT_80_TCP_ADDR", "SERVICE_HOST", "SERVICE_PORT"]
    ends += ["SERVICE_PORT_HTTP"]
    services = ["BOXFLEET", "BOXFLEET_KAFKA", "BOXFLEET_REDIS", "BOXFLEET_DASHBOARD"]
    env = {f"{service}_{end}": "tcp://10.0.0.1:80" for service in services for end in ends}
    env |= {"BOXFLEET_KAFKA_LOG__LEVEL": "3", "BOXFLEET_KAFKA_ACKS": "", "BOXFLEET_RELEASE": "1"}
    done = run(f"brokers: [{brokers}, {brokers}]", "doctor", "kafka", **env)
    assert done.returncode == 0
    assert done.stderr == "boxfleet: BOXFLEET_RELEASE is not a setting, and is ignored\n"


def test_kafka_properties_are_overridden_one_by_one(run, brokers):
    text, doctor = "kafka: {linger.ms: x, acks: x}", ["doctor", "kafka", "--brokers", brokers]
    wrong, right = {"BOXFLEET_KAFKA_ACKS": "x"}, {"BOXFLEET_KAFKA_ACKS": "all"}
    assert "c.yaml:1: Kafka property acks" in run(text, *doctor, "-Xlinger.ms=1").stdout
    assert run(text, *doctor, "-X", "linger.ms=1", **right).returncode == 0
    assert run(text, *doctor, "-Xlinger.ms=1", "--kafka", "acks=all", **wrong).returncode == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_the_file_may_be_as_windows_saves_it(run, tmp_path, encoding):
    text = "---\r\n# für alle\r\nblobs: störe\r\nrequire_limits: FALSE\r\nid: ''\r\n---\r\n"
    assert run(text.encode(encoding)).returncode == 0
    assert (tmp_path / "störe/default/blobs").is_dir()


def number(text):
    if text == "NO_LIMIT":
        return 1e15
    return float(text.removesuffix(" * MIB")) * (UNITS["MiB"] if "MIB" in text else 1)


def table_of(macros):
    """What the schema must say of each row of the table in config.h."""
    row = r'X\((\w+), (\w+), (?:NULL|"([^"]*)"), ([^,]+), ([^,]+),'
    for kind, name, default, least, most in re.findall(row, macros):
        shape = {"type": TYPES[kind], "default": default or None}
        if default and shape["type"] != "string":
            shape["default"] = json.loads(default)
        if shape["type"] in ("integer", "number"):
            shape |= {"minimum": number(least), "maximum": number(most)}
        yield name, shape


def tables():
    """The schema's properties, the table's rows, and the keys that are read apart from those."""
    top, profile = (ROOT / "lib/config/config.h").read_text().split("#define PROFILE_SPEC_SETTINGS")
    yield SCHEMA["properties"], dict(table_of(top)), {"kafka", "profiles", "tenants", "fleets"}
    yield SCHEMA["$defs"]["profile"]["properties"], dict(table_of(profile)), {"mounts", "secrets"}
    tenant = re.findall(r'\{"(\w+)", SETTING_', (ROOT / "lib/config/config.c").read_text())
    yield SCHEMA["$defs"]["tenant"]["properties"], {}, {*tenant, "secrets"}


def test_the_schema_has_the_settings_of_the_table():
    Draft202012Validator.check_schema(SCHEMA)
    for properties, rows, apart in tables():
        assert properties.keys() == rows.keys() | apart
        for name, row in rows.items():
            said = properties[name] | {"type": properties[name]["type"][0]}
            assert {key: said.get(key) for key in row} == row, name


@pytest.mark.parametrize("text", [text for text, _, _ in MISTAKES if ".nan" not in text])
def test_the_schema_refuses_what_boxfleet_does(text):
    assert not VALIDATOR.is_valid(yaml.safe_load(text))


def default_in(cell):
    if not cell.startswith("`"):
        count, _, unit = cell.replace(",", "").partition(" ")
        return float(count) * UNITS.get(unit, 1) if cell else None
    return {"`true`": True, "`false`": False}.get(cell, cell.strip("`"))


def test_the_reference_has_every_key_with_its_default():
    documented = {"Setting": {}, "Key of a profile": {}, "Key of a tenant": {}}
    for title, rows in re.findall(r"^\| (.*?) \| Default .*\n.*\n((?:\|.*\n)+)", REFERENCE, re.M):
        for names, default in re.findall(r"^\| (.*?) \|(.*?)\|", rows, re.M):
            documented[title] |= dict.fromkeys(
                re.findall(r"\w+", names), default_in(default.strip())
            )
    for defaults, (properties, _, _) in zip(documented.values(), tables(), strict=True):
        assert defaults == {name: shape.get("default") for name, shape in properties.items()}


def test_the_examples_in_the_docs_are_valid(run):
    pages = [page.read_text() for page in (ROOT / "docs").glob("*.md")]
    blocks = [block for page in pages for block in re.findall(r"```yaml\n(.*?)```", page, re.S)]
    known = SCHEMA["properties"].keys()
    examples = [b for b in blocks if set(re.findall(r"^(\w+):", b, re.M) or "?") <= known]
    for example in examples:
        VALIDATOR.validate(yaml.safe_load(example))
        assert run(example, "blob", "put", "c.yaml", "--blobs", "store").returncode == 0, example
    assert len(examples) > 5


@pytest.mark.parametrize("path", ["store/a", "link", "link/a"])
def test_a_store_is_within_another_however_its_path_is_written(run, tmp_path, path):
    (tmp_path / "store").mkdir()
    (tmp_path / "link").symlink_to("store")
    done = run(f"blobs: store\nfleets:\n  a: {{blobs: {tmp_path}/{path}}}")
    assert done.returncode and "is within store" in done.stderr
