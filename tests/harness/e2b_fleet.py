"""A fleet and a gateway for E2B's SDKs."""

import copy
import functools
import hashlib
import io
import tarfile

from harness import debian
from harness.fleet import Fleet
from harness.gateway import Gateway, create_key
from harness.images import Image, pack
from harness.ports import free_port
from harness.util import unique

PROFILE = {"idle_sec": 0, "public_ports": True, "env": {"HOME": "/home/user"}}


@functools.cache
def image():
    """Debian with the programs that the SDKs' users expect."""
    layer = io.BytesIO(debian.bootstrap(["curl", "git", "procps", "python3"]).read_bytes())
    with tarfile.open(fileobj=layer) as tar:
        passwd, group = (tar.extractfile(f"./etc/{name}").read() for name in ("passwd", "group"))
    more = {
        "etc/passwd": passwd + b"user:x:1000:1000::/home/user:/bin/bash\n",
        "etc/group": group + b"user:x:1000:\n",
        "home/user": None,
    }
    layer.seek(0)
    with (
        tarfile.open(fileobj=layer, mode="a") as tar,
        tarfile.open(fileobj=io.BytesIO(pack(more))) as added,
    ):
        for entry in added:
            entry.uid = entry.gid = 1000 if entry.name == "home/user" else 0
            tar.addfile(entry, added.extractfile(entry))
    path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    return Image("e2b", layer.getvalue(), Env=[path])


class E2BFleet:
    """`profile` has more keys for the profile e2b. The rest are arguments of Fleet."""

    def __init__(self, brokers, site, profile=None, **options):
        site = site.with_root(image())
        profiles = {"default": {}, "e2b": PROFILE | (profile or {})}
        port = free_port()
        previews = f"http://localhost:{port}"
        options = {"workers": 1, "profiles": profiles, "preview_url": previews} | options
        self.fleet = Fleet(brokers, site.folder, site=site, **options)
        try:
            self.gateway = Gateway(self.fleet, port=port)
        except BaseException:
            self.close()
            raise

    def as_new_tenant(self, monkeypatch):
        """A copy with a `tenant` and its `key`, at which it points the SDKs."""
        view = copy.copy(self)
        view.tenant = unique("t")
        view.key = create_key(self.fleet, "--tenant", view.tenant)
        view.gateway = copy.copy(self.gateway)
        view.gateway.key = view.key
        for name, value in view.variables().items():
            monkeypatch.setenv(name, value)
        return view

    def variables(self):
        """With all of them, no call falls back to the vendor's hosts."""
        urls = ("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL")
        domain = f"localhost:{self.gateway.port}"
        return dict.fromkeys(urls, self.gateway.url) | {
            "E2B_DOMAIN": domain,
            "E2B_API_KEY": self.key,
        }

    def session_of(self, sandbox):
        """The sandbox as a session, for jobs through Kafka."""
        name = f"e2b-{hashlib.sha256(sandbox.sandbox_id.encode()).hexdigest()[:24]}"
        return self.fleet.session(name, tenant=self.tenant)

    def close(self):
        self.fleet.close()
