"""The code job, with nothing but Python."""

import json

import pytest

from harness.client import expect_error, expect_ok
from harness.util import HOLD_CELL


def test_cells_keep_variables_and_give_their_last_expression(session):
    first = expect_ok(session.code("x = 6\n\ndef f(y):\n\n    return x * y\n\nprint('é', end='')"))
    assert (first["stdout"], first["outputs"], first["exception"]) == ("é", [], None)
    second = expect_ok(session.code("display('a', [1])\nf(7)"))
    assert second["outputs"] == [{"text/plain": text} for text in ("'a'", "[1]", "42")]
    assert (second["value_index"], second["execution_count"]) == (2, 2)
    assert not first["context_reset"] and not second["context_reset"]
    assert session.value("_, __name__") == "(42, '__main__')"
    assert session.value("7  # note;\n# plt.show();") == "7"
    for silent in ("", "# nothing", "None", "f(1);", "f(1);  # it's quiet", "if True:\n    1"):
        assert expect_ok(session.code(silent))["outputs"] == []
    assert session.code("x", context="other")["exception"]["name"] == "NameError"
    fresh = session.code("x", reset=True)
    assert (fresh["exception"]["name"], fresh["context_reset"]) == ("NameError", False)


def test_output_of_children_and_c_code_keeps_its_order(session):
    result = session.code(
        "import ctypes, os, subprocess, sys\n"
        "print('a')\n"
        "os.system('echo b; echo e >&2')\n"
        "ctypes.CDLL(None).printf(b'c\\n')\n"
        "subprocess.run(['echo', 'd'])\n"
        "os.write(2, b'f\\xff')\n"
        "os.system('exit 3') >> 8"
    )
    assert (result["stdout"], result["stderr"]) == ("a\nb\nc\nd\n", "e\nf\ufffd")
    assert result["outputs"] == [{"text/plain": "3"}]
    long = expect_ok(session.code("print('x' * 300_000)", output_limit=1000))
    assert long["stdout_truncated"] and len(long["stdout"]) <= 1000
    assert session.sh(f"wc -c < {long['stdout_path']}") == "300001\n"
    assert session.value(f"len('{'y' * 600_000}')") == "600000"


def test_an_exception_is_structured_and_keeps_the_variables(session):
    session.code("def fail():\n    raise ValueError('bad')")
    result = session.code("kept = 1\nprint('before')\nfail()")
    assert (result["status"], result["ok"], result["stdout"]) == ("completed", False, "before\n")
    exception = result["exception"]
    assert (exception["name"], exception["message"]) == ("ValueError", "bad")
    lines = exception["traceback"].splitlines()
    assert lines[:3] == [
        "Traceback (most recent call last):",
        '  File "<cell 2>", line 3, in <module>',
        "    fail()",
    ]
    assert lines[-2:] == ["    raise ValueError('bad')", "ValueError: bad"]

    syntax = session.code("kept = 2\nx = (1,")["exception"]
    assert syntax["name"] == "SyntaxError" and "x = (1," in syntax["traceback"]
    assert syntax["traceback"].startswith('  File "<cell 3>", line 2')
    for code, name in [
        ("input('? ')", "EOFError"),
        ("import sys; sys.exit(2)", "SystemExit"),
        ("kept = 3\nreturn", "SyntaxError"),
        ("def r(): r()\nr()", "RecursionError"),
        ("class E(Exception):\n    __str__ = None\nraise E", "E"),
        ("raise OSError('\\ud800\\0' + 'x' * 5_000_000)", "OSError"),
    ]:
        failed = session.code(code)
        assert (failed["exception"]["name"], failed["context_reset"]) == (name, False)
    assert session.value("kept") == "1"


def test_without_ipython_matplotlibs_magic_is_accepted_and_the_rest_explained(session):
    assert session.value("import importlib.util as u; u.find_spec('IPython') is None") == "True"
    cell = "%matplotlib inline\nif 1:\n  %matplotlib inline  # plots\n'''\n%matplotlib inline\n'''"
    assert session.value(cell) == repr("\n%matplotlib inline\n")
    assert "line 2" in session.code("%matplotlib inline\n1 / 0")["exception"]["traceback"]
    for code in (
        "!pip list",
        "a = 1\n%pip install b",
        "%%time\n1",
        "a = !ls",
        "len?",
        "!echo it's",
    ):
        exception = session.code(code)["exception"]
        assert exception["name"] == "SyntaxError"
        assert all("pip install ipython" in exception[key] for key in ("message", "traceback"))
    for code in ("x = (", "a = 5 % ", "%matplotlib inline\nif x"):
        assert "IPython" not in session.code(code)["exception"]["traceback"]


def test_ordinary_programs_work_in_a_cell(session):
    session.sh("echo 'raise SystemExit' | tee json.py > select.py; echo 'v = 5' > mine.py")
    assert session.value("import mine; mine.v") == "5"
    session.sh("rm json.py select.py")
    assert session.value("import asyncio\nawait asyncio.sleep(0, 'slept')") == "'slept'"
    assert session.value("asyncio.run(asyncio.sleep(0, 'ran'))") == "'ran'"
    pool = "import multiprocessing as m\ndef f(n): return n * n\nwith m.Pool(2) as p:\n"
    assert session.value(pool + "    squares = p.map(f, [2, 3])\nsquares") == "[4, 9]"
    assert session.value("import os\npid = os.fork()\npid and os.waitpid(pid, 0)[1]") == "0"
    assert session.value("import sys; sys.stdout.close(); 1") == "1"


def test_a_cell_can_import_what_was_installed_after_its_interpreter_started(session):
    assert session.code("import late")["exception"]["name"] == "ModuleNotFoundError"
    session.sh("d=$(python3 -m site --user-site); mkdir -p $d; echo 'v = 7' > $d/late.py")
    assert session.value("import late; late.v") == "7"


def test_env_and_workdir_hold_for_one_cell(session):
    where = "import os; os.getcwd(), os.environ.get('A')"
    assert session.value(where, env={"A": "é"}, workdir="sub") == "('/workspace/sub', 'é')"
    assert session.value(where) == "('/workspace', None)"
    session.code("os.chdir('/tmp'); os.environ['A'] = 'own'", env={"A": "1"}, workdir="sub")
    assert session.value(where) == "('/tmp', 'own')"


def test_a_live_interpreter_and_a_context_follow_the_sessions_env(session):
    variables = "import os; [os.environ.get(name) for name in 'AB']"
    expect_ok(session.op("configure", env={"A": "1", "B": "1"}))
    session.sh("export A=own", context="c")
    assert session.value(variables) == "['1', '1']"
    expect_ok(session.op("configure", env={"A": None, "B": "2"}))
    result = session.code(variables)
    assert (result["outputs"], result["context_reset"]) == ([{"text/plain": "[None, '2']"}], False)
    assert session.sh("echo $A $B", context="c") == "own 2\n"


def test_rich_outputs_are_bounded_with_a_word_on_what_was_dropped(session):
    session.code(
        "class Rich:\n"
        "    def __init__(self, size): self.size = size\n"
        "    def __repr__(self): return 'rich'\n"
        "    def _repr_html_(self): return 'h' * self.size\n"
        "    def _repr_png_(self): return b'\\x89PNG', {}\n"
        "    def _repr_json_(self): return {'a': [1]}\n"
    )
    [small] = expect_ok(session.code("Rich(1)"))["outputs"]
    assert json.loads(small.pop("application/json")) == {"a": [1]}
    assert small == {"text/plain": "rich", "text/html": "h", "image/png": "iVBORw=="}
    assert session.value("Rich") == "<class '__main__.Rich'>"

    large = expect_ok(session.code("Rich(20_000_000)"))
    assert "text/html" not in large["outputs"][0] and "image/png" in large["outputs"][0]
    assert "text/html of outputs[0] (20000000 bytes) was dropped" in large["warnings"][0]
    text = expect_ok(session.code("'<' + 'é\\n' * 3_000_000 + '>'"))
    shown = text["outputs"][0]["text/plain"]
    assert shown.startswith("'<") and shown.endswith(">'") and "[... cut ...]" in shown
    many = expect_ok(session.code("for n in range(1000): display(n)\n'last'"))
    assert many["outputs"][many["value_index"]] == {"text/plain": "'last'"}
    assert "dropped: 744" in many["warnings"][0]
    full = expect_ok(session.code("for n in range(200): display('x' * 50_000)\n'last'"))
    assert "cut" not in full and full["outputs"][-1] == {"text/plain": "'last'"}


@pytest.mark.parametrize(
    "endless",
    [
        "while True: pass",
        "os.system('sleep 702'); x = 'went on'",
        "import asyncio; await asyncio.sleep(702)",
    ],
    ids=["loop", "system", "await"],
)
def test_a_timeout_interrupts_the_cell_and_keeps_the_variables(session, endless):
    session.code("import asyncio, os, subprocess; x = 1; subprocess.Popen(['sleep', '701'])")
    result = session.code(f"print('so far')\n{endless}", timeout_sec=0.5)
    expect_error(result, "timed_out", "timed_out", "variables are kept")
    assert (result["stdout"], result["exception"]["name"]) == ("so far\n", "KeyboardInterrupt")
    assert not result["context_reset"] and session.value("x") == "1"
    assert (session.sleepers(701), session.sleepers(702)) == (1, 0)


def test_a_cell_streams_and_can_be_cancelled(fleet, session):
    job = session.start_code(f"x = 1\nprint('early')\n{HOLD_CELL}", stream=True)
    fleet.await_file(session, "begun")
    fleet.client.run(session.job("cancel", target=job))
    expect_error(fleet.client.result(job), "cancelled", "cancelled", "variables are kept")
    assert "".join(fleet.client.streamed(job)) == "early\n"
    assert session.value("x") == "1"


@pytest.mark.exhaustive
def test_a_cell_that_will_not_be_interrupted_is_killed(session):
    session.code("import signal, time")
    result = session.code("signal.signal(2, signal.SIG_IGN); time.sleep(700)", timeout_sec=1)
    expect_error(result, "timed_out", "timed_out", "variables are lost")
    after = session.code("time")
    assert result["context_reset"] and not after["context_reset"]
    assert after["exception"]["name"] == "NameError"


def test_cells_of_one_context_take_turns(fleet, session):
    held = session.start_code(f"{HOLD_CELL}\nx = 'first'", parallel=True)
    fleet.await_file(session, "begun")
    waiting = session.start_code("x", parallel=True)
    late = session.code("x = 'late'", timeout_sec=0.2, parallel=True)
    expect_error(late, "timed_out", "timed_out", "before it had its turn")
    assert session.value("1", context="other", parallel=True) == "1"
    session.sh("touch go")
    expect_ok(fleet.client.result(held))
    assert fleet.client.result(waiting)["outputs"] == [{"text/plain": "'first'"}]


def test_the_death_of_an_interpreter_is_reported_once(session):
    for code, exit_code, signal in [
        ("print('last words'); import os; os._exit(3)", 3, None),
        ("print('last words'); import ctypes; ctypes.string_at(0)", None, 11),
    ]:
        died = session.code(code)
        assert (died["ok"], died["exception"]["name"]) == (False, "InterpreterDied")
        assert (died["exit_code"], died["signal"]) == (exit_code, signal)
        assert died["context_reset"] and died["stdout"] == "last words\n"
        assert not expect_ok(session.code("x = 1"))["context_reset"]

    session.sh(f"kill -9 {session.value('import os; os.getpid()')}")
    assert expect_ok(session.code("y = 1"))["context_reset"]
    assert not expect_ok(session.code("y"))["context_reset"]
    garbled = session.code("import os, time; os.write(3, b'x' * 1000); time.sleep(700)")
    assert garbled["context_reset"] and session.value("2") == "2"


@pytest.mark.exhaustive
def test_the_least_recently_used_interpreter_makes_room(session):
    for n in range(16):
        expect_ok(session.code(f"x = {n}", context=f"c{n}"))
    assert session.value("x", context="c0") == "0"
    assert "code:c1 was ended" in expect_ok(session.code("1", context="new"))["warnings"][0]
    assert session.value("x", context="c0") == "0"
    assert session.code("x", context="c1")["context_reset"]


def test_an_answer_of_the_wrong_form_gives_a_valid_result(session):
    """A cell can write to its interpreter's socket. The client checks each result's schema."""
    wrong = {
        "outputs": [1, {"a": [2]}],
        "value_index": 9,
        "exception": {"name": 3},
        "warnings": [4],
    }
    for answer, outputs in [(json.dumps(wrong), [{}, {"a": ""}]), ("[" * 1000, []), ("7 ", [])]:
        message = json.dumps({"size": len(answer)}) + "\n" + answer
        code = f"import os, time; os.write(3, {message.encode()}); time.sleep(700)"
        result = session.code(code, reset=True)
        assert (result["status"], result["outputs"]) == ("completed", outputs)
        assert "value_index" not in result
    assert session.value("1", reset=True) == "1"


def test_a_context_starts_in_start_dir_and_can_be_closed(session):
    where = "import os\nos.getcwd()"
    assert session.value(where, start_dir="a/b") == "'/workspace/a/b'"
    assert session.value(where, start_dir="/tmp") == "'/workspace/a/b'"
    for _ in range(2):
        refused = session.code(where, context="other", start_dir="/proc/none")
        assert refused["exception"]["name"] == "FileNotFoundError"

    assert session.value("\n    if os:\n        x = 1\n    x") == "1"
    expect_ok(session.run("code", close=True))
    fresh = session.code("x")
    assert (fresh["exception"]["name"], fresh["context_reset"]) == ("NameError", False)
    assert fresh["execution_count"] == 1
    expect_ok(session.run("code", close=True, context="never-used"))


def test_json_outputs_has_what_is_data(session):
    def forms(code, **fields):
        result = expect_ok(session.code(code, **fields))
        return result["outputs"][0].get("application/json"), result.get("warnings")

    data = "import datetime\n{1: [float('nan'), (True, None)], 'day': datetime.date(2020, 1, 2)}"
    text, warnings = forms(data, json_outputs=True)
    assert json.loads(text) == {"1": [None, [True, None]], "day": "2020-01-02"} and not warnings
    assert forms(data) == (None, None)
    for other in ("[object()]", "'text'", "loop = []\nloop.append(loop)\nloop"):
        assert forms(other, json_outputs=True) == (None, None)
    text, warnings = forms("[0] * 800_000", json_outputs=True)
    assert text is None and "no room for a list as JSON" in warnings[0]
