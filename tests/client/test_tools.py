"""The tools for models."""

import json

import pytest
from jsonschema import Draft202012Validator

from harness.skills import skill_md

NAMES = ["exec", "read", "write", "edit", "glob", "grep", "activate", "register"]


def said(tools, name, **arguments):
    answer = tools.call(name, arguments)
    assert not answer.is_error, answer.text
    return answer.text


def test_the_definitions_are_json_schemas_in_both_styles(session):
    tools = session.tools()
    assert [tool["name"] for tool in tools.definitions()] == NAMES
    for tool, other in zip(tools.definitions(), tools.definitions("openai"), strict=True):
        Draft202012Validator.check_schema(tool["input_schema"])
        assert other["function"]["parameters"] == tool["input_schema"]
    tools.definitions()[0]["input_schema"]["properties"].clear()
    assert tools.definitions()[0]["input_schema"]["properties"]


def test_the_fleet_knows_every_argument_of_every_tool(session):
    samples = {"string": "x", "integer": 1, "number": 1.5, "boolean": True}
    for tool in session.tools().definitions():
        properties = tool["input_schema"]["properties"]
        arguments = {name: samples[each["type"]] for name, each in properties.items()}
        arguments.pop("byte_offset", None)  # it excludes offset
        result = session.tools().call(tool["name"], arguments).result
        assert result.raw.get("error", {}).get("code") != "invalid_job", result.raw


def test_a_model_writes_a_skill_and_uses_it(session):
    tools = session.tools()
    said(tools, "write", path="pdf/SKILL.md", content=skill_md(body="Run ./go.\n"))
    assert "Replaced 1 occurrence." in said(
        tools, "edit", path="pdf/SKILL.md", old="./go", new="ls"
    )
    assert said(tools, "glob", pattern="**/*.md") == "/workspace/pdf/SKILL.md"
    assert said(tools, "grep", pattern="Run").endswith("pdf/SKILL.md:5:Run ls.")
    assert "pdf/" in said(tools, "read", path=".").splitlines()
    assert "pdf is registered" in said(tools, "register", path="pdf")
    assert said(tools, "activate", skill="pdf").endswith("Run ls.\n")
    assert tools.call("exec", json.dumps({"command": "ls", "skill": "pdf"})).text == "SKILL.md"

    turn = session.turn()
    assert "<name>pdf</name>" in tools.prompt(turn) and turn.outbox in tools.prompt(turn)
    assert "pdf" not in session.tools(["exec"]).prompt()


def test_a_call_with_an_id_runs_once(session):
    tools, count = session.tools(), {"command": "echo >> runs; wc -l < runs"}
    assert [tools.call("exec", count, id=id).text for id in "aab"] == ["1", "1", "2"]
    assert tools.call("exec", {"command": "true"}, id="a").is_error


def test_the_model_hears_what_it_does_not_see(session):
    tools = session.tools()
    assert (
        said(tools, "exec", command="seq 3000 > lines; head -c 9 /dev/zero > zeros")
        == "[no output]"
    )
    assert said(tools, "read", path="lines", limit=1) == "1\n[there is more: go on with offset 2]"
    assert "binary file of 9 bytes" in said(tools, "read", path="zeros")
    assert "go on with offset" in said(tools, "grep", pattern=".")
    cut = said(tools, "exec", command="seq 100000 | tr -d '\\n' | tee line")
    assert len(cut) < 31_000 and "all of it is in /" in cut
    assert "goes on at byte_offset 51200]" in said(tools, "read", path="line")
    assert said(tools, "read", path="line", byte_offset=488889) == "100000"
    failed = tools.call("exec", {"command": "echo a; echo b >&2; exit 3"})
    assert (failed.text, failed.is_error) == ("a\n[stderr]\nb\n[exit code 3]", True)
    assert "timeout_sec" in tools.call("exec", {"command": "sleep 9", "timeout_sec": 0.1}).text


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("register", {"path": "x"}, "no tool 'register'. The tools are: exec, read"),
        ("exec", {"command": "true", "tenant": "other"}, "no argument 'tenant'"),
        ("exec", {"command": None}, "needs the argument 'command'"),
        ("exec", None, "needs the argument 'command'"),
        ("exec", '{"command": ', "not valid JSON"),
        ("exec", "[1]", "must be a JSON object"),
        ("exec", {"command": ["ls"]}, '"command"'),
        ("exec", {"command": "true", "timeout_sec": {}}, '"timeout_sec"'),
        ("exec", '{"command": "true", "timeout_sec": NaN}', "JSON"),
        ("exec", '{"command": "\\ud800"}', "surrogates"),
        ("read", {"path": "nothing"}, "nothing"),
    ],
)
def test_a_models_mistake_is_explained_to_it(session, name, arguments, cause):
    answer = session.tools(["exec", "read"]).call(name, arguments)
    assert answer.is_error and cause in answer.text
