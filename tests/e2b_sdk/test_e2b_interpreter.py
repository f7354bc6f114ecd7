"""e2b-code-interpreter: cells, their events, and contexts."""

import asyncio
import base64
import contextlib
import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from e2b import NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter import AsyncSandbox, Context, Sandbox

from harness.gateway import Gateway
from harness.util import PATIENCE, public_folder, wait_for

FOREVER = "import time\nopen('/tmp/began', 'w').close()\nprint('began')\nwhile True: time.sleep(1)"
EVERY_FORM = """
class Rich:
    def __repr__(self): return "rich"
    def _repr_html_(self): return "<b>h</b>"
    def _repr_markdown_(self): return "*m*"
    def _repr_latex_(self): return "$l$"
    def _repr_svg_(self): return "<svg/>"
    def _repr_png_(self): return b"png"
    def _repr_jpeg_(self): return b"jpeg"
    def _repr_pdf_(self): return b"pdf"
    def _repr_json_(self): return {"a": [1]}
    def _repr_javascript_(self): return "f()"
display({"text/latex": "x", "text/csv": "a,b", "application/geo+json": {"b": 2}}, raw=True)
Rich()
"""


@pytest.fixture
def box(e2b):
    with Sandbox.create(envs={"KEPT": "sandbox"}) as made:
        yield made


def stdout(execution):
    assert not execution.error, execution.error
    return "".join(execution.logs.stdout)


def wait_until_began(e2b, box):
    session = e2b.session_of(box)
    wait_for(lambda: session.exec("rm /tmp/began", parallel=True)["ok"], "the cell to begin")


def test_cells_give_output_results_and_errors(e2b, box):
    seen = []
    first = box.run_code(
        "import os, sys\nx = 6\nprint('é')\nprint('bad', file=sys.stderr)\nos.getcwd()",
        on_stdout=seen.append,
        on_stderr=seen.append,
    )
    assert (first.logs.stdout, first.logs.stderr) == (["é\n"], ["bad\n"])
    assert {(each.line, each.error) for each in seen} == {("é\n", False), ("bad\n", True)}
    assert abs(seen[0].timestamp / 1e9 - time.time()) < PATIENCE
    assert (first.text, first.execution_count) == ("/home/user", 1)
    second = box.run_code("x * 7", language="Python")
    assert (second.text, second.execution_count, second.logs.stderr) == ("42", 2, [])

    failed = box.run_code("print(1)\nmissing", on_error=seen.append)
    assert seen[-1] is failed.error and failed.logs.stdout == ["1\n"]
    assert (failed.error.name, failed.error.value) == ("NameError", "name 'missing' is not defined")
    assert "line 2" in failed.error.traceback

    shown, value = box.run_code(EVERY_FORM).results
    assert (shown.is_main_result, value.is_main_result) == (False, True)
    assert shown.latex == "x"
    assert shown.extra == {"text/csv": "a,b", "application/geo+json": {"b": 2}}
    texts = {"text": "rich", "html": "<b>h</b>", "markdown": "*m*", "latex": "$l$", "svg": "<svg/>"}
    binary = {name: base64.b64encode(name.encode()).decode() for name in ("png", "jpeg", "pdf")}
    expected = texts | binary | {"json": {"a": [1]}, "javascript": "f()"}
    assert {name: value[name] for name in value.formats()} == expected
    assert box.run_code("{'a': [1, None]}").results[0].json == {"a": [1, None]}

    variables = "os.environ['KEPT'], os.environ.get('ONCE')"
    assert box.run_code(variables, envs={"KEPT": "cell", "ONCE": "1"}).text == "('cell', '1')"
    assert box.run_code(variables).text == "('sandbox', None)"

    for cell in ("    # note\ndef f():\n    return 1\nf()", "# note\n  if True:\n    y = 1\n  y"):
        assert box.run_code(cell).text == "1"

    died = box.run_code("os._exit(3)")
    assert died.error.name == "InterpreterDied"
    assert box.run_code("import os\nos.getcwd()").text == "/home/user"
    native = e2b.session_of(box).value("import os\nos.getcwd()", workdir="~/a")
    assert native == "'/home/user/a'"


def test_long_output_is_whole_and_a_cut_result_is_announced(box):
    lines = "".join(f"{n} é\n" for n in range(50_000))
    assert stdout(box.run_code("print(*(f'{n} é' for n in range(50_000)), sep='\\n')")) == lines
    cut = box.run_code("'x' * 200_000")
    assert "[... cut ...]" in cut.text and "was cut" in "".join(cut.logs.stderr)


def test_bash_keeps_its_directory_and_other_languages_are_refused(box):
    def bash(code, **options):
        return box.run_code(code, language="bash", **options)

    first = bash("echo $PWD $KEPT $ONCE; cd /tmp; export A=1", envs={"ONCE": "1"})
    assert (first.logs.stdout, first.logs.stderr) == (["/home/user sandbox 1\n"], [])
    assert stdout(bash("echo $PWD $A ${ONCE:-gone}")) == "/tmp 1 gone\n"
    failed = bash("echo no >&2; exit 3")
    assert (failed.error.value, failed.logs.stderr) == ("3", ["no\n"])
    box.restart_code_context("bash")
    assert stdout(bash("echo $PWD $A")) == "/home/user\n"
    with pytest.raises(SandboxException, match="language r is not supported"):
        box.run_code("1", language="r")
    with pytest.raises(SandboxException, match="language java is not supported"):
        box.create_code_context(language="java")


def test_contexts_are_apart_and_every_gateway_knows_them(e2b, box):
    def described(contexts):
        return [(each.id, each.language, each.cwd) for each in contexts]

    made = [
        box.create_code_context(),
        box.create_code_context(cwd="it's $new"),
        box.create_code_context(cwd="/tmp", language="bash"),
    ]
    plain, moved, shell = made
    assert [each.cwd for each in made] == ["/home/user", "/home/user/it's $new", "/tmp"]
    defaults = [("python", "python", "/home/user"), ("bash", "bash", "/home/user")]
    assert described(box.list_code_contexts()) == defaults + described(made)
    assert box.run_code("import os\nx = 1\nos.getcwd()", context=moved).text == moved.cwd
    assert box.run_code("x", context=plain).error.name == "NameError"
    assert box.run_code("x").error.name == "NameError"
    assert stdout(box.run_code("pwd", context=shell)) == "/tmp\n"

    other = Gateway(e2b.fleet)
    headers = {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": "49999"}
    with httpx.Client(base_url=other.url, headers=headers, timeout=PATIENCE) as client:
        for guess in ({}, {"E2B-Traffic-Access-Token": box.sandbox_id}):  # as a port's visitor
            for route in ("GET ", "POST ", "POST /python/restart", f"DELETE /{plain.id}"):
                method, path = route.split(" ")
                assert client.request(method, f"/contexts{path}", headers=guess).status_code == 401
        client.headers["E2B-Traffic-Access-Token"] = box.traffic_access_token
        assert [each["id"] for each in client.get("/contexts").json()[2:]] == [c.id for c in made]
        assert client.post(f"/contexts/{moved.id}/restart").status_code == 200
        assert client.post("/execute", json={"code": "1"}).status_code == 401
        assert client.get("/contexts", headers={"E2b-Sandbox-Id": "0" * 32}).status_code == 502
        client.headers["X-Access-Token"] = box._envd_access_token
        for body in ({}, {"code": "1", "language": "bash", "context_id": "python"}):
            assert client.post("/execute", json=body).status_code == 400
    other.daemon.stop()
    fresh = box.run_code("x", context=moved)
    assert (fresh.error.name, fresh.execution_count, fresh.logs.stderr) == ("NameError", 1, [])

    pid = box.run_code("import os\nos.getpid()", context=plain).text
    box.remove_code_context(plain)
    alive = f"import os\nos.path.exists('/proc/{pid}')"
    wait_for(lambda: box.run_code(alive).text == "False", "its interpreter to end")
    box.run_code("echo '{\"id\": 7' > /workspace/.e2b-contexts/damaged", language="bash")
    assert described(box.list_code_contexts()) == defaults + described(made[1:])
    for gone in (plain.id, "damaged", "a b"):
        for call in (box.remove_code_context, box.restart_code_context):
            with pytest.raises(NotFoundException):
                call(gone)
        with pytest.raises(NotFoundException):
            box.run_code("1", context=Context(gone, "python", "/"))


def test_a_long_home_is_not_repeated_for_each_context(e2b):
    with Sandbox.create(envs={"HOME": "/" + "h" * 30_000}) as box:
        box.create_code_context()
        assert [each.cwd for each in box.list_code_contexts()] == ["~", "~", "~/"]


def test_a_hang_up_interrupts_a_cell_and_a_restart_or_a_kill_ends_it(e2b, box):
    def hang_up(message):
        raise InterruptedError

    box.run_code("x = 1")
    with pytest.raises(InterruptedError):
        box.run_code(FOREVER, on_stdout=hang_up)
    with pytest.raises(TimeoutException):
        box.run_code(FOREVER, timeout=1)
    assert box.run_code("x", timeout=PATIENCE).text == "1"
    box.run_code("rm /tmp/began", language="bash")

    with ThreadPoolExecutor() as pool:
        running = pool.submit(box.run_code, FOREVER, timeout=PATIENCE)
        wait_until_began(e2b, box)
        box.restart_code_context("python")
        assert running.result().error.name == "KeyboardInterrupt"
        running = pool.submit(box.run_code, FOREVER, timeout=PATIENCE)
        wait_until_began(e2b, box)
        box.kill()
        with pytest.raises(TimeoutException, match="killed while the request was in progress"):
            running.result()
    with pytest.raises(TimeoutException):
        box.run_code("1")


def test_a_pause_keeps_contexts_and_says_that_variables_are_lost(box):
    context = box.create_code_context(cwd="/tmp")
    box.run_code("x = 1", context=context)
    box.pause()
    with pytest.raises(TimeoutException, match="paused"):
        box.run_code("1")
    box.connect()
    after = box.run_code("import os\nos.getcwd(), 'x' in dir()", context=context)
    assert after.text == "('/tmp', False)" and "variables are lost" in after.logs.stderr[0]


@pytest.mark.exhaustive
def test_a_client_that_does_not_read_is_told_where_its_output_is(e2b, box):
    small = Gateway(e2b.fleet, "--gateway-buffer-bytes", str(2**20))
    headers = {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": "49999"}
    headers["X-Access-Token"] = box._envd_access_token
    code = "print('x' * 30_000_000)\nopen('/tmp/began', 'w').close()"
    with contextlib.closing(small.connect()) as connection:
        connection.request("POST", "/execute", json.dumps({"code": code}), headers)
        wait_until_began(e2b, box)
        events = [json.loads(line) for line in connection.getresponse()]
    small.daemon.stop()
    sent = sum(len(each["text"]) for each in events if each["type"] == "stdout")
    [notice] = [each["text"] for each in events if each["type"] == "stderr"]
    assert f"stdout may be cut after {sent} bytes: see /" in notice
    assert box.files.get_info(notice.split()[-1].rstrip("]")).size == 30_000_001
    assert events[-1] == {"type": "end_of_execution"}


def test_a_cells_results_need_room_in_the_gateway(e2b, box):
    small = Gateway(e2b.fleet, "--gateway-buffer-bytes", str(2**20), key=e2b.key)
    headers = {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": "49999"}
    headers["X-Access-Token"] = box._envd_access_token
    code = """import os, time
open('/tmp/began', 'w').close()
while not os.path.exists('/tmp/go'): time.sleep(0.01)
'x' * 100_000"""
    with contextlib.closing(small.connect()) as connection:
        connection.request("POST", "/execute", json.dumps({"code": code}), headers)
        wait_until_began(e2b, box)
        with small.send_raw(small.head_of("POST", "/v1/jobs", "Content-Length: 1000000")):
            small.await_requests(2)
            box.files.write("/tmp/go", "")
            events = [json.loads(line) for line in connection.getresponse()]
    small.daemon.stop()
    box.files.remove("/tmp/go")
    error, end = (each for each in events if each["type"] != "keepalive")
    assert "gateway_buffer_bytes" in error["value"] and end == {"type": "end_of_execution"}


@pytest.mark.exhaustive
def test_the_profile_bounds_a_cell(new_e2b):
    new_e2b(profile={"max_timeout_sec": 2})
    with Sandbox.create() as box:
        for language, code in (("python", FOREVER), ("bash", "sleep 1000")):
            error = box.run_code(code, language=language, timeout=0).error
            assert error.name == "TimeoutError" and "2 s" in error.value


def test_the_async_sdk(e2b):
    async def tour():
        async with await AsyncSandbox.create() as box:
            context = await box.create_code_context()
            results = []
            await box.run_code("x = 2\nx", context=context, on_result=results.append)
            assert [each.text for each in results] == ["2"]
            await box.restart_code_context(context)
            assert (await box.run_code("x", context=context)).error.name == "NameError"
            await box.remove_code_context(context)
            assert context.id not in [each.id for each in await box.list_code_contexts()]

    asyncio.run(tour())


def test_these_are_all_the_methods_that_the_sdk_adds():
    tested = {"run_code", "list_code_contexts"}
    tested |= {f"{verb}_code_context" for verb in ("create", "restart", "remove")}
    for kind in (Sandbox, AsyncSandbox):
        assert {name for name in vars(kind) if name[0] != "_"} == tested | {"default_template"}


@pytest.mark.exhaustive
def test_tables_figures_and_magics(new_e2b):
    if not (packages := os.environ.get("BOXFLEET_TEST_CELL_PACKAGES")):
        pytest.skip("needs the packages that scripts/test --all installs")
    paths = packages.split(":")[:2]
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(public_folder())
        subprocess.run(["cp", "-aH", *paths, folder], check=True)
        search = ":".join(f"/opt/cells/{os.path.basename(path)}" for path in paths)
        new_e2b(profile={"mounts": [{"source": str(folder), "target": "/opt/cells"}]})
        box = stack.enter_context(Sandbox.create(envs={"PYTHONPATH": search}))
        assert stdout(box.run_code("!pwd")) == "/home/user\n"
        [table] = box.run_code("""
            import pandas as pd
            pd.DataFrame({"n": [1, None], "day": pd.to_datetime(["2020-01-02", None]), 3: "a"})
        """).results
        days = ["2020-01-02T00:00:00", None]
        assert table.data == {"n": [1, None], "day": days, "3": ["a", "a"]}
        assert "<table" in table.html
        figure, value = box.run_code("""
            import matplotlib.pyplot as plt, numpy
            plt.plot([1, 2])
            plt.show()
            [numpy.arange(2)]
        """).results
        assert base64.b64decode(figure.png).startswith(b"\x89PNG") and value.json == [[0, 1]]
        [image] = box.run_code("from PIL import Image\nImage.new('RGB', (2, 2)).show()").results
        assert image.png
