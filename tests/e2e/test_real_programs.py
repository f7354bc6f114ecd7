"""The host's real programs in the default sandbox. `scripts/test --all` installs them."""

import contextlib
import getpass
import io
import json
import re
import shutil
import ssl
import subprocess
import zipfile
from pathlib import Path

import pytest

from harness import images
from harness.client import expect_ok
from harness.fleet import Fleet
from harness.host import altered_host
from harness.sites import Bubblewrap
from harness.skills import wheel
from harness.ssh import Sshd
from harness.web import Web

pytestmark = pytest.mark.exhaustive

HOST = "served.test"  # Java sends no address of 127/8 to a proxy, so the servers have a name
SLOW = {"timeout_sec": 300}
INSTALL = "pip install -q ./*.whl && npm i -g --offline ./p >&2"
COMMIT = "git commit -q --allow-empty -m a && git log -1 --format='%an %ae'"
NO_PROMPTS = "-o StrictHostKeyChecking=no -o BatchMode=yes"

HEAP = """
import java.util.*;
public class A {
    public static void main(String[] args) {
        byte[] live = new byte[100 << 20];
        Arrays.fill(live, (byte) 1);
        List<byte[]> recent = new LinkedList<>();
        for (int i = 0; i < 20000; i++) {
            recent.add(new byte[100000]);
            if (recent.size() > 100) recent.remove(0);
        }
        Runtime runtime = Runtime.getRuntime();
        long heap = runtime.maxMemory() >> 20;
        System.out.println(live[7] + " " + runtime.availableProcessors() + " " + heap);
    }
}
"""

GET = """
public class Get {
    public static void main(String[] urls) throws Exception {
        for (String url : urls) new java.net.URL(url).openStream().transferTo(System.out);
    }
}
"""

FETCH = """
const [plain, secure] = process.argv.slice(2);
const text = async (url, options) => (await fetch(url, options)).text();
const local = require("http").createServer((_, reply) => reply.end("local"));
local.listen(0, "127.0.0.1", async () => {
  console.log(await text(plain), await text(secure), await text(`http://127.0.0.1:${local.address().port}`));
  console.log(await text(plain, { method: "POST", body: "x".repeat(5e6) }));
  console.log((await Promise.all(Array.from({ length: 20 }, () => text(secure)))).length);
  await text("http://denied.invalid/").catch((error) => console.log(error.cause.message));
  require("https").get(secure, (reply) => reply.pipe(process.stdout));
  local.close();
});
"""


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name, path="/usr/bin:/usr/local/bin")]
    return pytest.mark.skipif(bool(missing), reason=f"needs {missing}")


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory):
    """Its host has a password in Maven's settings, and an edited java.security."""
    folder = tmp_path_factory.mktemp("fleet")
    settings = "<settings><servers><server><password>a</password></server></servers></settings>"
    files = {"/etc/hosts": f"127.0.0.1 localhost {HOST}\n", "/etc/maven/settings.xml": settings}
    for path in Path("/etc").glob("java*/security/java.security"):
        files[str(path)] = path.read_text() + "networkaddress.cache.ttl=5\n"
    profiles = {
        "default": {},
        "online": {"network": {"allow": [HOST, "127.0.0.1"]}},
        "few": {"pids": 40},
    }
    made = Fleet(brokers, folder, workers=1, enter=altered_host(folder, files), profiles=profiles)
    with contextlib.closing(made):
        yield made


@pytest.fixture
def online(fleet):
    return fleet.session(profile="online")


def answer(request):
    if request.command == "POST":
        body = request.rfile.read(int(request.headers["Content-Length"]))
        request.reply(body=str(len(body)).encode())
    else:
        request.reply(body=b"hello")


@pytest.fixture
def urls(online, tmp_path):
    """Of a plain server and a TLS one, whose certificate is the session's file `ca`."""
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=t -keyout key -out crt -addext"
    subprocess.run([*request.split(), f"subjectAltName=DNS:{HOST}"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    online.sh("cat >ca", stdin=(tmp_path / "crt").read_text())
    with contextlib.closing(Web(answer)) as plain, contextlib.closing(Web(answer)) as secure:
        secure.socket = context.wrap_socket(secure.socket, server_side=True)
        yield f"http://{HOST}:{plain.server_port}/ https://{HOST}:{secure.server_port}/"


@needs("javac")
def test_java_fits_its_heap_to_the_sandbox(session):
    live, cpus, heap_mb = session.sh(
        "cat >A.java; javac A.java; java A", stdin=HEAP, **SLOW
    ).split()
    assert (live, cpus) == ("1", "1") and 256 < int(heap_mb) < 512
    assert int(session.sh("java -Xmx200m A", **SLOW).split()[2]) <= 200


@needs("mvn")
def test_maven_runs_without_the_hosts_settings(session):
    assert "Apache Maven" in session.sh("mvn -v", **SLOW)
    parts = {"modelVersion": "4.0.0", "groupId": "g", "artifactId": "a", "version": "1"}
    pom = "".join(f"<{name}>{value}</{name}>" for name, value in parts.items())
    built = session.sh(
        "cat >pom.xml; mvn -B -o validate", stdin=f"<project>{pom}</project>", **SLOW
    )
    assert "BUILD SUCCESS" in built
    assert not session.exec("grep -r password /etc/maven")["stdout"]


@needs("chromium")
@pytest.mark.parametrize("flag", ["", "--no-sandbox"])
def test_chromium_prints_a_page(session, flag):
    command = f"echo '<h1>Hi</h1>' >a.html; chromium --headless {flag} --print-to-pdf=a.pdf a.html"
    assert "limits_hit" not in expect_ok(session.exec(command, **SLOW))
    assert session.sh("grep -aq /FontName a.pdf && head -c 4 a.pdf") == "%PDF"


@needs("chromium")
@pytest.mark.skipif(not Bubblewrap.enforces_memory, reason="needs cgroups")
def test_chromium_with_too_few_pids_is_told_so(fleet):
    result = fleet.session(profile="few").exec("chromium --headless --dump-dom about:blank")
    assert result["limits_hit"] == ["pids"]


@needs("soffice")
def test_libreoffice_converts_a_document(session):
    session.sh("echo hello >a.txt; soffice --headless --convert-to pdf a.txt", **SLOW)
    session.sh("soffice --headless --convert-to docx a.txt", **SLOW)
    assert session.sh("head -c 4 a.pdf; head -c 2 a.docx") == "%PDFPK"


@needs("node")
@pytest.mark.skipif(not Bubblewrap.enforces_memory, reason="needs cgroups")
def test_node_and_python_see_the_limits(session):
    heap = "v8.getHeapStatistics().heap_size_limit"
    total, fits = session.sh(f"node -p 'os.totalmem() + \" \" + ({heap} <= 512 * 2 ** 20)'").split()
    assert (int(total), fits) == (512 << 20, "true")
    assert session.sh("python -c 'import os; print(os.cpu_count())'") == "1\n"


def wheel_with_program():
    [content] = wheel(7).values()
    packed = io.BytesIO(content)
    with zipfile.ZipFile(packed, "a") as archive:
        archive.writestr("bfcli.py", "def main(): print('toy')\n")
        archive.writestr(
            "bftoy-7.dist-info/entry_points.txt", "[console_scripts]\ntoy=bfcli:main\n"
        )
    return packed.getvalue().hex()


def put_wheel(session):
    write = "import sys; open('bftoy-7-py3-none-any.whl', 'wb').write(bytes.fromhex(input()))"
    session.sh(f'python -c "{write}"', stdin=wheel_with_program())


def put_packages(session):
    put_wheel(session)
    package = json.dumps({"name": "p", "version": "1.0.0", "bin": {"hi": "hi.js"}})
    session.sh("mkdir p; cat >p/package.json", stdin=package)
    session.sh("cat >p/hi.js", stdin="#!/usr/bin/env node\nconsole.log('hi')\n")


@needs("pip")
def test_pip_installs_for_the_user_and_that_is_saved(session):
    put_wheel(session)
    assert session.sh("pip install -q ./*.whl && toy", **SLOW) == "toy\n"
    expect_ok(session.op("hibernate"))
    assert session.sh("toy; command -v toy") == "toy\n/workspace/.local/bin/toy\n"

    session.sh("python -m pip config set --user global.break-system-packages false")
    assert "externally-managed" in session.exec("pip install ./*.whl", **SLOW)["stderr"]


@needs("pip")
def test_pip_installs_into_a_venv(session):
    put_wheel(session)
    command = "python -m venv v && . v/bin/activate && pip install -q ./*.whl && command -v toy"
    assert session.sh(command, **SLOW) == "/workspace/v/bin/toy\n"
    expect_ok(session.op("hibernate"))
    assert session.sh("v/bin/toy; ls -A | grep local; true") == "toy\n"


@needs("pip")
def test_a_skill_gets_the_profiles_variables_and_its_own_python(new_fleet):
    profile = {"env": {"PIP_FIND_LINKS": "/workspace"}}
    session = new_fleet(workers=1, profiles={"default": profile}).session()
    put_wheel(session)
    files = {"SKILL.md": "Toy.", "requirements.txt": "bftoy\n"}
    expect_ok(session.register({"contents": files}, name="toy"))
    expect_ok(session.activate("toy"))
    found = session.sh("python -c 'import bftoy; print(bftoy.__file__)'", skill="toy", **SLOW)
    assert found.startswith("/workspace/.skill-envs/toy/")


@needs("npm")
def test_npm_installs_globally_where_the_user_says(session):
    put_packages(session)
    install = "npm i -g --offline ./p >&2"
    assert session.sh(f"{install} && hi", **SLOW) == "hi\n"
    assert session.sh(f"npm config set prefix ~/own && {install} && own/bin/hi", **SLOW) == "hi\n"


@needs("git")
def test_git_commits_with_a_default_identity(session):
    assert session.sh(f"git init -q && {COMMIT}") == "sandbox sandbox@localhost\n"
    session.sh("git config --global user.name Ann; git config --global user.email a@b")
    assert session.sh(COMMIT) == "Ann a@b\n"


@needs("git", "npm")
def test_git_stages_only_the_users_files(session):
    expect_ok(session.register({"contents": {"SKILL.md": "Toy."}}, name="toy"))
    expect_ok(session.activate("toy"))
    expect_ok(session.put("1", [{"name": "a.txt", "base64": "YQ=="}]))
    assert session.exec("head -c 600000 /dev/zero")["stdout_path"]
    session.sh("npm cache verify; git config --global a.b c; mkdir -p src/inbox", **SLOW)
    session.sh("touch mine a.log src/inbox/a")
    staged = "git init -q; git add -A; git ls-files"
    assert session.sh(staged).split() == ["a.log", "mine", "src/inbox/a"]

    session.sh("rm -rf .git; mkdir -p .config/git; echo '*.log' >.config/git/ignore")
    assert session.sh(staged).split() == ["mine", "src/inbox/a"]
    assert session.sh(f"cd src; touch b.log; {staged}") == "inbox/a\n"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """A folder with busybox, the host's git, Python, pip, Node and npm, and settings for them."""
    root = tmp_path_factory.mktemp("image")
    programs = [Path("/usr/bin", name) for name in ("git", "python3", "node", "pip3", "npm")]
    python = Path("/usr/bin/python3").resolve()
    paths = {*programs, python, Path("/usr/bin/env")}
    paths |= {Path("/usr/bin/npm").resolve().parents[1], Path("/usr/lib", python.name)}
    paths |= set(Path("/usr/lib/python3/dist-packages").glob("pip*"))
    paths |= set(Path("/usr/share").glob("nodejs"))
    modules = Path("/usr/lib", python.name).glob("lib-dynload/*.so")
    needed = subprocess.run(["ldd", *programs[:3], *modules], capture_output=True, text=True).stdout
    subprocess.run(["tar", "-xC", root], input=images.busybox().layer, check=True)
    relative = [path.relative_to("/") for path in paths]
    subprocess.run(["cp", "-a", "--parents", *relative, root], cwd="/", check=True)
    subprocess.run(["cp", "--parents", *set(re.findall(r"(/\S+) \(", needed)), root], check=True)
    (root / "etc").mkdir()
    (root / "etc/gitconfig").write_text("[user]\nname = Image\n")
    return root


def image_session(new_fleet, image, **profile):
    profiles = {"default": {"image": str(image), **profile}}
    return new_fleet(workers=1, profiles=profiles, guest=str(images.STATIC_GUEST)).session()


@needs("git", "npm", "pip3")
@pytest.mark.parametrize("root", [False, True], ids=["read-only", "root"])
def test_the_default_user_of_an_image_installs_for_itself(new_fleet, image, root):
    session = image_session(new_fleet, image, root=root)
    put_packages(session)
    found = session.sh(f"{INSTALL} && which toy hi", **SLOW)
    assert found.split() == ["/workspace/.local/bin/toy", "/workspace/.local/bin/hi"]
    assert session.sh(f"git init -q && {COMMIT}") == "Image sandbox@localhost\n"


@needs("git", "npm", "pip3")
@pytest.mark.parametrize("way", ["user", "sudo"])
def test_root_installs_for_the_system(new_fleet, image, way):
    session = image_session(new_fleet, image, root=True)
    put_packages(session)
    command = f"{INSTALL} && git config --system user.email root@image && git init -q"
    if way == "user":
        session.sh(command, user="root", **SLOW)
    else:
        session.sh(f"sudo sh -c '{command}'", **SLOW)
    expect_ok(session.op("hibernate"))
    assert [path[:5] for path in session.sh("which toy hi").split()] == ["/usr/"] * 2
    assert session.sh(COMMIT, user="root") == "Image root@image\n"


@needs("node")
def test_node_fetches_through_the_proxy(online, urls):
    env = {"NODE_EXTRA_CA_CERTS": "ca", "NODE_OPTIONS": "--max-old-space-size=200"}
    lines = online.sh(f"cat >a.js; node a.js {urls}", stdin=FETCH, env=env, **SLOW).splitlines()
    assert lines[:3] == ["hello hello local", "5000000", "20"]
    assert "denied the host denied.invalid" in lines[3] and lines[4:] == ["hello"]
    untrusted = online.exec(f"node -e 'fetch(process.argv[2])' {urls}", **SLOW)
    assert "self-signed" in untrusted["stderr"].replace("self signed", "self-signed")


@needs("javac")
def test_java_opens_urls_through_the_proxy(online, urls):
    online.sh("keytool -importcert -noprompt -file ca -keystore trust -storepass public", **SLOW)
    trust = "-Djavax.net.ssl.trustStore=trust -Djavax.net.ssl.trustStorePassword=public"
    command = f"cat >Get.java; java {trust} Get.java {urls}"
    assert online.sh(command, stdin=GET, **SLOW) == "hellohello"


@needs("git", "ssh")
def test_ssh_goes_through_the_proxy(online, tmp_path):
    origin = tmp_path / "origin"
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", origin], check=True)
    sshd = Sshd(tmp_path)
    with contextlib.ExitStack() as stack:
        stack.callback(sshd.stop)
        key = (sshd.folder / "user_key").read_text()
        online.sh("umask 077; mkdir .ssh; cat >.ssh/id_ed25519", stdin=key)
        login = f"{getpass.getuser()}@{HOST}"
        assert online.sh(f"ssh {NO_PROMPTS} -F /dev/null -p {sshd.port} {login} echo hi") == "hi\n"

        online.sh(f"git clone -q ssh://{login}:{sshd.port}{origin} r")
        push = "touch a; git add a; git commit -qm pushed; git push -q origin HEAD:main"
        online.sh(push, workdir="r", env={"GIT_SSH_COMMAND": f"ssh {NO_PROMPTS}"})
        assert b"pushed" in subprocess.check_output(["git", "-C", origin, "log", "main"])
        assert "main" in online.sh(f"scp -O -P {sshd.port} {login}:{origin}/HEAD . && cat HEAD")

    assert "denied the host denied.invalid" in online.exec("ssh denied.invalid")["stderr"]
    online.sh("echo 'ProxyCommand touch own' >.ssh/config; ssh denied.invalid; ls own")


@pytest.mark.parametrize(
    "client",
    [
        "python3 -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read())'",
        pytest.param("curl -sSf", marks=needs("curl")),
        pytest.param("java Get.java", marks=needs("javac")),
    ],
    ids=["python", "curl", "java"],
)
def test_a_server_in_the_sandbox_is_reached_by_its_own_names(online, client):
    online.sh("echo hello > page; cat > Get.java", stdin=GET)
    online.spawn("web", "python3 -m http.server 8000")
    online.sh("until grep -q ':1F40 ' /proc/net/tcp*; do sleep 0.1; done", **SLOW)
    for host in ("0.0.0.0", "$(uname -n)"):
        assert "hello" in online.sh(f"{client} http://{host}:8000/page", **SLOW)
