"""What a bubblewrap sandbox without an image sees of the host's /etc, and of its own limits."""

import hashlib
import os
import uuid
from pathlib import Path

import pytest

from harness.host import altered_host
from harness.sites import Bubblewrap
from harness.util import wait_for

CANARY = "made-up-secret-7f3a"
STATUS = Path("/var/lib/dpkg/status")
KEY = f"-----BEGIN PRIVATE KEY-----\n{CANARY}\n-----END PRIVATE KEY-----\n"
MAVEN = f"<settings><servers><server><password>{CANARY}</password></server></servers></settings>"

UNPACKAGED = {
    "/etc/maven/settings.xml": MAVEN,
    "/etc/pip.conf": f"[global]\nindex-url = https://me:{CANARY}@example.invalid/\n",
    "/etc/npmrc": f"//example.invalid/:_authToken={CANARY}\n",
    "/etc/gitconfig": f"[http]\nextraHeader = Bearer {CANARY}\n",
    "/etc/app/notes": CANARY,
    "/etc/ssl/certs/site.pem": KEY,
    "/etc/java-99/net.properties": f"a=1\nproxyPassword=\\\n{CANARY}\n#secret={CANARY}\nb=2\n",
    "/usr/etc/npmrc": f"_auth={CANARY}\n",
    "/usr/local/etc/gitconfig": f"[a]\nb = {CANARY}\n",
    "/usr/local/apache-maven-9/conf/settings.xml": MAVEN,
}
PACKAGED = {
    "/etc/tool/plain.conf": "colour = blue\n",
    "/etc/tool/login.yaml": f"db:\n  password: {CANARY}\n",
    "/etc/tool/spaced.conf": f"user me\npassword {CANARY}\n",
    "/etc/tool/login.xml": f"<password>\n{CANARY}\n</password>\n",
    "/etc/tool/url.conf": f"server https://me:{CANARY}@example.invalid/\n",
    "/etc/tool/tls.conf": KEY,
    "/etc/tool/root-only.conf": (CANARY, 0o600),
    "/etc/tool/edited.conf": "as shipped\n",
}


def package_of(files):
    lines = ["Package: tool", "Status: install ok installed", "Conffiles:"]
    for path, content in files.items():
        text = content[0] if isinstance(content, tuple) else content
        lines.append(f" {path} {hashlib.md5(text.encode()).hexdigest()}")
    return "\n".join(lines) + "\n\n"


@pytest.mark.skipif(not STATUS.exists(), reason="needs dpkg")
def test_it_shows_what_packages_installed_and_no_secret(new_fleet, tmp_path):
    status = STATUS.read_text() + package_of(PACKAGED)
    files = UNPACKAGED | PACKAGED | {"/etc/tool/edited.conf": CANARY, str(STATUS): status}
    fleet = new_fleet(workers=1, enter=altered_host(tmp_path, files))
    host, session = Path(f"/proc/{fleet.workers[0].pid}/root"), fleet.session()
    assert (host / "usr/etc/npmrc").read_text() == UNPACKAGED["/usr/etc/npmrc"]

    places = "/etc /var /usr/etc /usr/local/etc /usr/local/apache-maven-9"
    assert session.exec(f"grep -rl {CANARY} {places}")["stdout"] == ""
    assert session.sh("ls /etc/tool; cat /etc/tool/*") == "plain.conf\ncolour = blue\n"
    assert session.sh("cat /etc/java-99/net.properties") == "a=1\nb=2\n"
    assert session.sh("cat /etc/os-release") == Path("/etc/os-release").read_text()
    assert session.sh("cut -d: -f1 /etc/passwd; cat /etc/hostname") == "sandbox\nnobody\nsandbox\n"
    assert session.sh("ls /etc/{shadow,ssh,ssl/private,resolv.conf} 2>/dev/null; true") == ""

    # A running sandbox follows the host's packages.
    later = {"/etc/tool/later.conf": "new\n"}
    (host / "etc/tool/later.conf").write_text("new\n")
    (host / "etc/tool/plain.conf").write_text(CANARY)
    (host / STATUS.relative_to("/")).write_text(status + package_of(later))
    wait_for(lambda: session.sh("ls /etc/tool") == "later.conf\n", "the sandbox's /etc to change")


def test_a_profile_mounts_files_in_etc_and_var(new_fleet):
    shared = Path("/usr/include")
    targets = {
        "/etc/pip.conf": "stdio.h",
        "/etc/os-release": "stdio.h",
        "/etc/a/b": "",
        "/var/tmp": "",
    }
    mounts = [{"source": str(shared / name), "target": target} for target, name in targets.items()]
    fleet = new_fleet(workers=1, profiles={"default": {}, "mounts": {"mounts": mounts}})
    command = "head -qc 100 /etc/pip.conf /etc/os-release /etc/a/b/stdio.h /var/tmp/stdio.h"
    assert fleet.session(profile="mounts").sh(command) == (shared / "stdio.h").read_text()[:100] * 4
    assert fleet.session().sh("ls -d /etc/pip.conf /etc/a 2>/dev/null; true") == ""


def test_it_has_a_boot_id_of_its_own(session):
    path = "/proc/sys/kernel/random/boot_id"
    own = session.sh(f"cat {path}")
    assert own == f"{uuid.UUID(own.strip(), version=4)}\n"
    assert own != Path(path).read_text()
    assert "Read-only" in session.exec(f"chmod 666 {path}")["stderr"]


@pytest.mark.skipif(not Bubblewrap.enforces_memory, reason="needs cgroups")
def test_it_shows_its_own_limits(session):
    limit = "cat /sys/fs/cgroup/{memory.max,memory/memory.limit_in_bytes} 2>/dev/null; true"
    assert int(session.sh(limit)) == 512 << 20
    assert session.sh("head -1 /proc/meminfo").split() == ["MemTotal:", "524288", "kB"]
    assert session.sh("nproc; getconf _NPROCESSORS_ONLN") == "1\n1\n"
    assert session.sh("OMP_NUM_THREADS= nproc") == f"{len(os.sched_getaffinity(0))}\n"
    raised = session.exec("for f in $(find /sys/fs/cgroup -name pids.max); do echo max >$f; done")
    assert "Read-only" in raised["stderr"]
