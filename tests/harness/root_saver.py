"""A guest with root and without a fleet, on each kind of root file system that backends give it.

Its image has the host's programs as mounts, and the files that tests change in /opt.
"""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

from harness import changes
from harness.guest import Guest
from harness.saver import Saver, inotify_instance, mounted_overlay, opened
from harness.util import BUILD, public_folder

DEFAULT_USER = 1000
CAPABILITIES = "CHOWN DAC_OVERRIDE FOWNER FSETID SETUID SETGID KILL NET_BIND_SERVICE SETPCAP"
HOST_FOLDERS = ["usr/bin", "usr/lib", "usr/lib64"]

# The options of each kind's overlay. Only with `layers` is the guest shown its layers.
KINDS = {
    "layers": "redirect_dir=off,index=off,metacopy=off",
    "overlay": "redirect_dir=off,index=off,metacopy=off",
    "redirecting_overlay": "redirect_dir=on,index=off,metacopy=on",
    "copy": None,
}


@contextlib.contextmanager
def new_image():
    with public_folder("/var/tmp") as folder:
        for name in ("etc", "opt", *HOST_FOLDERS):
            (folder / name).mkdir(parents=True)
        for name in ("bin", "lib", "lib64"):
            (folder / name).symlink_to(f"usr/{name}")
        (folder / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
        (folder / "etc/group").write_text("root:x:0:\n")
        yield folder


class RootGuest(Guest):
    """Its root is the host's, with the capabilities of a container."""

    def __init__(self, folder, fds, namespace):
        (folder / "program").mkdir()
        shutil.copy(BUILD / "boxfleet-guest", folder / "program")
        self.workspace, self.tmp = folder / "workspace", folder / "tmp"
        self.top = Path(f"/proc/{namespace}/root{folder}/merged")
        argv = ["nsenter", f"-t{namespace}", "-m", "bwrap", "--unshare-pid", "--unshare-net"]
        argv += ["--as-pid-1", "--die-with-parent", "--bind", folder / "merged", "/"]
        argv += ["--proc", "/proc", "--dev", "/dev", "--ro-bind", folder / "program", "/boxfleet"]
        argv += ["--ro-bind", "/proc/sys", "/proc/sys"]
        for name in HOST_FOLDERS:
            argv += ["--ro-bind-try", f"/{name}", f"/{name}"]
        for root in (self.workspace, self.tmp):
            root.mkdir()
            os.chown(root, DEFAULT_USER, DEFAULT_USER)
            argv += ["--bind", root, f"/{root.name}"]
        argv += ["--cap-drop", "ALL"]
        for name in CAPABILITIES.split():
            argv += ["--cap-add", f"CAP_{name}"]
        argv += ["/boxfleet/boxfleet-guest", "serve", f"--root={DEFAULT_USER}"]
        self.launch(folder, argv, fds)

    def start(self, run, command=None, **fields):
        return super().start(run, command, **{"user": "root"} | fields)


class RootSaver(Saver):
    def __init__(self, guest):
        super().__init__(guest)
        self.image = self.read_opt()

    def read_opt(self):
        return {"opt": changes.read_node(None, self.guest.top / "opt", DEFAULT_USER)}

    def live(self):
        return self.without_links_of_image(changes.describe(self.read_opt()))

    def describe(self, tree):
        changed = tree["rootfs"].children if "rootfs" in tree else {}
        merged = changes.merge(self.image, {name: changed[name] for name in {"opt"} & {*changed}})
        return self.without_links_of_image(changes.describe(merged))

    def without_links_of_image(self, files):
        """An overlay splits those even for a call that changes nothing."""
        linked = {path for path, file in changes.describe(self.image).items() if file["names"][1:]}
        return {
            path: file | {"names": set() if path in linked else set(file["names"]) - linked}
            for path, file in files.items()
        }


@contextlib.contextmanager
def new_root_saver(image, kind, max_watches=None):
    with public_folder("/var/tmp") as folder, contextlib.ExitStack() as stack:
        fds, namespace = {"--inotify-fd": inotify_instance(max_watches)}, os.getpid()
        stack.callback(os.close, fds["--inotify-fd"])
        if KINDS[kind]:
            for name in ("merged", "upper", "work"):
                (folder / name).mkdir()
            namespace = stack.enter_context(mounted_overlay(image, folder, KINDS[kind])).pid
        else:
            subprocess.run(["cp", "-a", image, folder / "merged"], check=True)
        if kind == "layers":
            fds["--image-fd"] = stack.enter_context(opened(image))
            fds["--image-upper-fd"] = stack.enter_context(opened(folder / "upper"))
        yield RootSaver(stack.enter_context(contextlib.closing(RootGuest(folder, fds, namespace))))
