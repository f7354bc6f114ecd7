"""A fleet and a gateway for E2B's SDKs."""

import copy
import hashlib
import os
import shutil

import pytest
import yaml

from harness import debian, images
from harness.fleet import Fleet
from harness.gateway import Gateway, create_key
from harness.ports import free_port
from harness.util import ROOT, unique

PROFILE = yaml.safe_load((ROOT / "examples/e2b/boxfleet.yaml").read_text())["profiles"]["e2b"]
PACKAGES = ("attr", "curl", "git", "procps", "python3")

# Fleets that share a state_dir share its images, so each is unpacked once for the machine.
STATE_DIR = debian.CACHE / "e2b-state"


def image_path(packages=PACKAGES):
    """An archive of plain Debian with these packages. It is made on first use."""
    layer = debian.bootstrap(packages)
    path = layer.with_suffix(".image")
    if not path.exists():
        staged = path.with_name(unique("staged"))
        staged.write_bytes(images.Image("e2b", layer.read_bytes()).archive())
        staged.rename(path)
    return path


class E2BFleet:
    """`profile` has more keys for the profile e2b. The rest are arguments of Fleet."""

    def __init__(self, brokers, site, profile=None, **options):
        if os.geteuid() != 0:
            pytest.skip("sandboxes with root need root")
        site = copy.copy(site)
        site.profile = site.profile | {"root": True, "image": str(image_path())}
        site.settings = site.settings | {"guest": str(images.STATIC_GUEST)}
        site.settings["state_dir"] = str(STATE_DIR)
        profiles = {"default": {}, "e2b": PROFILE | site.profile | (profile or {})}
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
        try:
            self.fleet.close()
        finally:
            shutil.rmtree(STATE_DIR / self.fleet.config["fleet"], ignore_errors=True)
