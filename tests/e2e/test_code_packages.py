"""Cells with pandas, matplotlib and IPython, and on the oldest Python."""

import base64
import contextlib
import os
import subprocess

import pytest

from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.util import b64, public_folder

pytestmark = pytest.mark.exhaustive

CSV = "month,sales\nJan,3\nFeb,5\n"


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    if not (packages := os.environ.get("BOXFLEET_TEST_CELL_PACKAGES")):
        pytest.skip("needs the packages that scripts/test --all installs")
    with public_folder() as folder:
        subprocess.run(["cp", "-aH", *packages.split(":"), folder], check=True)
        data, ipython, *old = (f"/opt/cells/{os.path.basename(p)}" for p in packages.split(":"))
        variables = {
            "default": {"PYTHONPATH": data},
            "ipython": {"PYTHONPATH": f"{data}:{ipython}"},
        }
        if old:
            variables["old"] = {"PATH": f"{old[0]}/bin:/usr/bin:/bin"}
        mounts = [{"source": str(folder), "target": "/opt/cells"}]
        profiles = {name: {"env": env, "mounts": mounts} for name, env in variables.items()}
        made = Fleet(brokers, tmp_path_factory.mktemp("fleet"), workers=1, profiles=profiles)
        with contextlib.closing(made):
            yield made


def pngs(result):
    images = [base64.b64decode(o["image/png"]) for o in result["outputs"] if "image/png" in o]
    assert all(image.startswith(b"\x89PNG\r\n") for image in images)
    return images


@pytest.mark.parametrize("profile", ["default", "ipython"])
def test_an_attached_csv_gives_a_table_and_a_chart(fleet, profile):
    session = fleet.session(profile=profile)
    [file] = expect_ok(session.put("t1", [{"name": "sales.csv", "base64": b64(CSV)}]))["files"]
    if profile == "ipython":
        expect_ok(session.code("%matplotlib inline"))
    result = session.code(
        "import pandas as pd, matplotlib.pyplot as plt\n"
        f"table = pd.read_csv('{file['path']}')\n"
        "table.plot.bar(x='month')\n"
        "plt.show()\n"
        "table"
    )
    chart, table = expect_ok(result)["outputs"]
    assert len(pngs(result)) == 1 and "Figure" in chart["text/plain"] and not result["stderr"]
    assert "<td>Feb</td>" in table["text/html"] and "Feb      5" in table["text/plain"]

    for code, count in [
        ("plt.plot([1]); plt.figure(); plt.plot([2, 1]);", 2),
        ("1", 0),
        ("figure, axes = plt.subplots(); figure", 1),
        ("display(figure); axes.plot([1, 2]); display(figure)", 2),
        ("plt.plot([1]); plt.savefig('a.png'); plt.close()", 0),
        ("from PIL import Image; Image.open('a.png')", 1),
        ("plt.switch_backend('agg'); plt.plot([1]); plt.show()", 1),
    ]:
        assert len(pngs(expect_ok(session.code(code)))) == count, code
    noise = "import numpy; plt.figure(figsize=(20, 20)); plt.imshow(numpy.random.rand(2000, 2000));"
    large = expect_ok(session.code(noise))
    assert len(pngs(large)) == 1 and "dpi" in large["warnings"][0]


def test_ipython_gives_magics_and_shell_commands(fleet):
    session = fleet.session(profile="ipython")
    assert session.value("import sys; In = name = 'x'; 'IPython' in sys.modules") == "False"
    assert expect_ok(session.code("!echo {name} $name"))["stdout"] == "x x\n"
    assert session.value("lines = !echo a; echo b\nlines, In") == "(['a', 'b'], 'x')"
    assert "Wall time" in expect_ok(session.code("%%time\ny = 2"))["stdout"]
    assert session.value("%time y + 1") == session.value("_") == "3"
    assert expect_ok(session.code("%%bash\necho hi"))["stdout"] == "hi\n"
    expect_ok(session.code("%%capture caught\nprint(1)"))
    assert session.value("caught.stdout") == "'1\\n'"
    assert session.value("import asyncio\n!true\nawait asyncio.sleep(0, 4)") == "4"
    assert "Return the number of items" in expect_ok(session.code("len?"))["stdout"]
    for code, name in [
        ("%time 1 / 0", "ZeroDivisionError"),
        ("%nothing", "UsageError"),
        ("x = (", "SyntaxError"),
    ]:
        assert session.code(code)["exception"]["name"] == name
    expect_error(session.code("!sleep 700\ny = 0", timeout_sec=1), "timed_out", "timed_out")
    assert session.value("y") == "2"
    assert session.sh("ls -A | grep -c ipython || :") == "0\n"

    shown = session.code(
        "from IPython.display import HTML, display\ndisplay(HTML('<b>a</b>')); HTML('b')",
        context="imports",
    )
    assert [output["text/html"] for output in expect_ok(shown)["outputs"]] == ["<b>a</b>", "b"]
    assert fleet.session().code("!ls")["exception"]["name"] == "SyntaxError"


def test_ipython_uses_only_a_directory_of_its_users(fleet):
    session = fleet.session(profile="ipython")
    session.sh("mkdir planted; ln -s /workspace/planted /tmp/ipython-$(id -u)")
    expect_ok(session.code("!true"))
    assert session.sh("ls -A planted") == ""


def test_the_oldest_python_runs_cells(fleet):
    if "old" not in fleet.config["profiles"]:
        pytest.skip("needs micromamba")
    session = fleet.session(profile="old")
    assert session.value("import sys; sys.version_info[:2]") == "(3, 5)"
    result = expect_ok(session.code("import os\nos.system('echo a'); print('é'); display(1)"))
    assert (result["stdout"], result["outputs"]) == ("a\né\n", [{"text/plain": "1"}])
    assert "1 / 0" in session.code("1 / 0")["exception"]["traceback"]
    expect_error(session.code("while True: pass", timeout_sec=0.5), "timed_out", "timed_out")
    assert session.value("os.getcwd()") == "'/workspace'"
