"""The schemas, the parser and the docs say the same."""

import json
import re

import pytest
from jsonschema import Draft202012Validator

from harness.schemas import ERROR_CODES, JOB, RESULT, check_result, job_validator
from harness.util import ROOT, unique

DIGEST = "sha256:" + "a" * 64
S = {"session": "s"}
FILE = S | {"type": "file", "path": "p"}
PROCESS = S | {"type": "process", "name": "p"}

# For each type and operation, a job with every field that it can have.
WHOLE_JOBS = [
    S
    | {"type": "exec", "command": "true", "workdir": "w", "skill": "k", "env": {"A": "b"}}
    | {"stdin": "", "timeout_sec": 1, "output_limit": 1, "output_encoding": "text"}
    | {"stream": True, "retry": True, "v": 1, "tenant": "t", "visible": ["k"], "meta": {}}
    | {"profiles": ["default"]},
    S | {"type": "exec", "argv": ["true"], "stdin_base64": "YQ==", "parallel": True},
    S | {"type": "exec", "command": "true", "context": "c", "reset": True, "start_dir": "d"},
    S | {"type": "code", "code": "1", "start_dir": "d", "json_outputs": True},
    S | {"type": "code", "close": True},
    S
    | {"type": "code", "code": "1", "context": "c", "reset": True, "workdir": "w", "user": "u"}
    | {"env": {"A": "b"}, "timeout_sec": 1, "output_limit": 1, "stream": True, "parallel": True},
    S | {"type": "exec", "command": "true", "stdin_blob": DIGEST},
    {"type": "cancel", "target": "t"},
    S | {"type": "cancel", "all": True},
    {"type": "register", "source": {"contents": {"a": "b"}}, "name": "n", "description": "d"}
    | {"subdir": "s", "aliases": ["/a/b"], "replace": True, "if_digest": DIGEST, "dry_run": True}
    | {"by_model": True},
    S | {"type": "register", "source": {"path": "p"}},
    S | {"type": "activate", "skill": "k", "digest": DIGEST},
    S | {"type": "deactivate", "skill": "k"},
    S | {"type": "attachment", "op": "put", "turn": "t", "append": True, "files": []},
    S
    | {"type": "attachment", "op": "collect", "turn": "t"}
    | {"max_files": 1, "max_file_bytes": 1, "max_total_bytes": 1},
    S | {"type": "attachment", "op": "purge", "older_than_sec": 1},
    FILE | {"op": "read", "offset": 1, "limit": 1, "encoding": "text", "timeout_sec": 1},
    FILE | {"op": "read", "byte_offset": 0, "max_bytes": 1},
    FILE | {"op": "write", "content": "c", "encoding": "text", "mode": "append"},
    FILE | {"op": "read", "as_blob": True, "details": True},
    FILE | {"op": "write", "blob": DIGEST, "permissions": "644"},
    FILE | {"op": "stat", "follow": True},
    FILE | {"op": "list", "depth": 2, "cursor": "c", "limit": 1},
    FILE | {"op": "write", "content": "c", "xattrs": {"user.a": "b"}, "privileged": True},
    FILE | {"op": "watch", "details": True, "consume": True, "relative_to": "home"},
    FILE | {"op": "mkdir", "permissions": "755"},
    FILE | {"op": "move", "to": "q", "replace": True},
    FILE | {"op": "remove", "recursive": True},
    FILE | {"op": "watch", "recursive": True, "cursor": "c", "wait_sec": 0, "close": True},
    FILE | {"op": "edit", "old": "a", "new": "", "all": True},
    FILE | {"op": "glob", "pattern": "*", "offset": 1},
    FILE | {"op": "grep", "pattern": "a", "include": "*", "offset": 1},
    PROCESS | {"op": "start", "command": "true", "pty": True, "rows": 1, "timeout_sec": 1},
    PROCESS | {"op": "write", "data": "d", "encoding": "text", "eof": True, "columns": 1},
    PROCESS
    | {"op": "read", "cursor": "c", "wait_sec": 0, "output_limit": 1, "output_encoding": "text"},
    PROCESS | {"op": "start", "argv": ["true"], "user": 0, "lossless": True, "merge_output": True},
    PROCESS | {"op": "signal", "signal": "TERM"},
    FILE | {"op": "read", "user": "root"},
    PROCESS | {"op": "stop"},
    S | {"type": "process", "op": "stop", "pid": 7},
    PROCESS | {"op": "start", "argv": ["a"], "eof": True, "label": "l", "workdir_must_exist": True},
    PROCESS
    | {"op": "start", "argv": ["a"], "wait_sec": 0, "output_limit": 1, "output_encoding": "text"}
    | {"reader": "r", "hold_sec": 0},
    PROCESS | {"op": "read", "reader": "r", "hold_sec": 1, "wait_for_save": True},
    S | {"type": "process", "op": "list"},
    S
    | {"type": "port", "op": "expose", "port": 80, "public": True, "host": "h", "key_id": "k"}
    | {"seed": "s" * 32, "https_ports": [80]},
    S | {"type": "port", "op": "list"},
    S | {"type": "port", "op": "close", "port": "*"},
    S | {"type": "session", "op": "status"},
    S
    | {"type": "session", "op": "configure", "image": "i", "cpus": 1, "memory_mb": 64, "pids": 8}
    | {"workspace_mb": 8, "network": "none", "env": {"A": "b"}, "labels": {"a": "b"}}
    | {"ttl_sec": 1, "reset": ["env"], "min_ttl_sec": 1, "on_ttl": "pause", "auto_resume": True},
    S | {"type": "session", "op": "pause", "must_exist": True},
    S | {"type": "session", "op": "resume", "ttl_sec": 1, "min_ttl_sec": 1},
    S | {"type": "session", "op": "metrics"},
    S | {"type": "session", "op": "configure", "paused_retain_sec": 1, "env_from": "s"},
    S | {"type": "session", "op": "close", "force": True},
    {"type": "session", "op": "list", "labels": {"a": "b"}, "cursor": "c", "limit": 1},
    {"type": "skill", "op": "list", "cursor": "c", "limit": 1},
    {"type": "skill", "op": "get", "skill": "k"},
    {"type": "skill", "op": "files", "skill": "k", "cursor": "1", "limit": 1},
    {"type": "skill", "op": "read", "skill": "k", "path": "p", "encoding": "text"}
    | {"byte_offset": 0, "max_bytes": 1},
    {"type": "skill", "op": "delete", "skill": "k", "if_digest": DIGEST},
    S | {"type": "snapshot", "op": "save", "name": "n", "replace": True},
    S | {"type": "snapshot", "op": "restore", "snapshot": "n"},
    {"type": "snapshot", "op": "list", "cursor": "c", "limit": 1},
    {"type": "snapshot", "op": "diff", "from": "a", "to": "b", "cursor": "c", "limit": 1},
    {"type": "snapshot", "op": "delete", "snapshot": "n"},
    S | {"type": "snapshot", "op": "purge"},
]

# Each of these is tried in each field.
VALUES = [None, True, 0, 1, -1, 2.0, 1.5, 10**30, "", "0", "1", "1.0", "0.5", "1e3", "7\n", "-a"]
VALUES += ["a b", "a\0", "é", "a\n", "x" * 65, "YQ", "Y", "YQ=a", "base64", "get", "put", "exec"]
VALUES += [DIGEST, DIGEST.upper(), [], ["a"], [1], [None], ["a\0"], ["/a/b"] * 33, {}, {"a": 1}]
VALUES += [{"a": None}, {"a": []}, {"": "a"}, {"a=": "a"}, {"a": "\0"}, {"a": "b"}, [{}]]
for place in ({"base64": ""}, {"blob": DIGEST}, {"blob": "x"}, {"url": "u"}, {"url": ""}):
    VALUES += [place, [place], place | {"base64": "YQ"}, [place | {"name": "", "mime": "a/b"}]]
VALUES += [{"path": ""}, {"path": "p"}, {"contents": {"a": 1}}, [{"base64": "", "nam": "a"}]]
VALUES += [{"allow": ["a"]}, {"allow": "a"}, {"allow": [], "deny": []}]

# All in the past, so that a valid job is answered as expired without being run.
TIMES = ["2001-02-28T00:00:00Z", "2001-02-28t23:59:60.123456z", "2001-02-28 00:00:00-07:30"]
TIMES += ["2000-02-29T00:00:00Z", "2004-02-29T00:00:00Z", "2001-02-29T00:00:00Z"]
TIMES += ["1900-02-29T00:00:00Z", "2001-04-31T00:00:00Z", "2001-00-01T00:00:00Z"]
TIMES += ["2001-01-00T00:00:00Z", "2001-01-01T24:00:00Z", "2001-01-01T00:00:00", "2001-01-01"]
TIMES += ["2001-01-01T00:00:00.Z", "2001-01-01T00:00:00+0100", "2001-01-01T00:00:00Z\n", 1, ""]


def variations(results_topic):
    every_field = {name for job in WHOLE_JOBS for name in job} | {"unknown"}
    tried = set()
    for job in WHOLE_JOBS:
        yield job
        for name in job:
            yield {key: value for key, value in job.items() if key != name}
            if (name, job["type"], job.get("op")) not in tried and (name, "*") not in tried:
                yield from (job | {name: value} for value in VALUES)
            tried.add(
                (name, "*") if name in ("session", "type") else (name, job["type"], job.get("op"))
            )
        for name in sorted(every_field - job.keys()):
            example = next((other[name] for other in WHOLE_JOBS if name in other), 1)
            yield from (job | {name: example}, job | {name: None})
    job = WHOLE_JOBS[1]
    yield from (job | {"expires_at": time} for time in TIMES)
    yield from (job | {"id": value, "tenant": unique()} for value in VALUES)
    yield from (job | {"profile": value} for value in ("default", "", "a b", 1, None))
    yield from (job | {"reply_to": value} for value in (results_topic, results_topic + " x", "", 1))


def test_the_schemas_are_valid_schemas():
    Draft202012Validator.check_schema(JOB)
    Draft202012Validator.check_schema(RESULT)


@pytest.mark.parametrize("step", [5, pytest.param(1, marks=pytest.mark.exhaustive)])
def test_schema_and_parser_agree_on_what_is_valid(new_fleet, step):
    fleet = new_fleet(workers=0)
    chosen = list(variations(fleet.topic("results")))[::step]
    jobs = [{"id": unique(), "expires_at": TIMES[0]} | job for job in chosen]
    for number, job in enumerate(jobs):
        headers = {"traceparent": str(number)}
        fleet.client.producer.produce(fleet.topic("jobs"), json.dumps(job), headers=headers)
    fleet.client.read_until(lambda: len(fleet.client.order) >= len(jobs))

    results = {int(r["traceparent"]): r for some in fleet.client.results.values() for r in some}
    verdicts = [results[number]["error"]["code"] == "expired" for number in range(len(jobs))]
    disagreements = [
        (job, results[number]["error"]["message"])
        for number, job in enumerate(jobs)
        if verdicts[number] != job_validator.is_valid(job)
    ]
    assert disagreements == []
    assert min(verdicts.count(True), verdicts.count(False)) > 500 / step


def test_the_variations_cover_every_field_of_the_schema():
    tried = {name for job in variations("topic") for name in job}
    for shape in [
        JOB,
        *(
            JOB["$defs"].get(rule["then"].get("$ref", "").split("/")[-1], {})
            for rule in JOB["allOf"]
        ),
    ]:
        assert shape.get("properties", {}).keys() <= tried


def test_error_codes_are_the_same_in_code_schema_and_docs():
    listed = re.findall(r'X\(\w+, "(\w+)", "(\w+)"', (ROOT / "lib/util/error.h").read_text())
    assert [code for code, _ in listed] == ERROR_CODES
    documented = re.findall(
        r"^\| `(\w+)` \| `(\w+)` \|", (ROOT / "docs/results.md").read_text(), re.M
    )
    assert sorted(documented) == sorted(listed)


def test_every_json_example_in_the_docs_is_valid():
    examples = [
        line
        for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
        for block in re.findall(r"```json\n(.*?)```", page.read_text(), re.S)
        for line in re.split(r"\n(?=\{)", block)
    ]
    records = [record for record in map(json.loads, examples) if "type" in record]
    for record in records:
        check_result(record) if "kind" in record else job_validator.validate(record)
    assert len(records) > 10


def test_every_field_and_setting_is_in_the_docs():
    docs = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    shapes = [JOB, RESULT, *JOB["$defs"].values(), *RESULT["$defs"].values()]
    names = {name for shape in shapes for name in shape.get("properties", {})}
    names |= set(re.findall(r"X\([A-Z]+, (\w+),", (ROOT / "lib/config/config.h").read_text()))
    assert {name for name in names if not re.search(rf"[`\"{{ ]{name}[`\",}}:]", docs)} == set()
