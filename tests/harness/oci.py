"""Images of several layers in the OCI formats, and a real registry for them."""

import functools
import gzip
import io
import json
import subprocess
import tarfile
from pathlib import Path

from harness import images
from harness.ports import free_port
from harness.util import b64, wait_for

MEDIA = "application/vnd.oci.image."
COMPRESSORS = {
    "tar": bytes,
    "tar+gzip": functools.partial(gzip.compress, compresslevel=1, mtime=0),
    "tar+zstd": lambda data: subprocess.check_output(["zstd", "-1"], input=data),
}


def entry(name, content=b"", kind=tarfile.REGTYPE, **attributes):
    """An entry for `layer`. The attributes are those of a TarInfo."""
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mode = kind, len(content), 0o755
    for key, value in attributes.items():
        setattr(info, key, value)
    return info, content


def directory(name, **attributes):
    return entry(name, kind=tarfile.DIRTYPE, **attributes)


def symlink(name, target):
    return entry(name, kind=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return entry(name, kind=tarfile.LNKTYPE, linkname=str(target))


def layer(*entries):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for info, content in entries:
            tar.addfile(info, io.BytesIO(content))
    return packed.getvalue()


class OciImage:
    """Busybox and more layers. `files` is its layout, and `settings` are as for an Image."""

    def __init__(self, *layers, compression="tar", architecture=images.ARCHITECTURE, **settings):
        layers = [images.busybox().layer, *layers]
        self.files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}
        rootfs = {"type": "layers", "diff_ids": [images.digest(tar) for tar in layers]}
        config = {"architecture": architecture, "os": "linux", "config": settings, "rootfs": rootfs}
        self.manifest = {
            "schemaVersion": 2,
            "mediaType": MEDIA + "manifest.v1+json",
            "config": self.add(config, "config.v1+json"),
            "layers": [
                self.add(COMPRESSORS[compression](tar), f"layer.v1.{compression}") for tar in layers
            ],
        }
        self.id = self.manifest["config"]["digest"]
        self.platform = {"architecture": architecture, "os": "linux"}
        self.seal()

    def add(self, content, kind):
        """Stores a blob, and returns its descriptor."""
        blob = content if isinstance(content, bytes) else json.dumps(content).encode()
        descriptor = {"mediaType": MEDIA + kind, "size": len(blob), "digest": images.digest(blob)}
        self.files[self.file_of(descriptor)] = blob
        return descriptor

    @staticmethod
    def file_of(descriptor):
        return "blobs/" + descriptor["digest"].replace(":", "/")

    def seal(self):
        """Makes the index name `manifest` as it is now."""
        self.descriptor = self.add(self.manifest, "manifest.v1+json")
        self.set_index(self.descriptor)

    def set_index(self, *descriptors):
        index = {"schemaVersion": 2, "manifests": descriptors}
        self.files["index.json"] = json.dumps(index).encode()

    def join(self, other):
        """Makes this an image for two platforms, with the other's first."""
        self.files = other.files | self.files
        listed = [image.descriptor | {"platform": image.platform} for image in (other, self)]
        index = {"schemaVersion": 2, "mediaType": MEDIA + "index.v1+json", "manifests": listed}
        self.descriptor = self.add(index, "index.v1+json")
        self.set_index(self.descriptor)
        return self

    def archive(self):
        return images.pack(self.files)

    def write_layout(self, folder):
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return str(folder)


def replace_file(path, content):
    """Atomically, as a worker may be looking."""
    Path(f"{path}.new").write_bytes(content)
    Path(f"{path}.new").replace(path)
    return str(path)


def cached_images(fleet):
    """The ids of the images in the cache of the fleet's host."""
    found = Path(fleet.config["state_dir"]).glob("images-*/image-*")
    return {path.name.replace("image-", "sha256:") for path in found}


def skopeo_env(home, host, login=None):
    """For a skopeo that knows one registry, which has no TLS, and may not ask Docker Hub."""
    config = home / ".config/containers"
    config.mkdir(parents=True)
    (config / "registries.conf").write_text(
        f'[[registry]]\nlocation = "{host}"\ninsecure = true\n'
        '[[registry]]\nlocation = "docker.io"\nblocked = true\n'
    )
    if login:
        (home / ".docker").mkdir()
        auths = {"auths": {host: {"auth": b64(login)}}}
        (home / ".docker/config.json").write_text(json.dumps(auths))
    return {
        "HOME": str(home),
        "XDG_RUNTIME_DIR": str(home),
        "XDG_CONFIG_HOME": str(home / ".config"),
        "NO_PROXY": "127.0.0.1",
    }


class DistributionRegistry:
    """Debian's docker-registry on loopback, which serves only LOGIN. `enter` is as for a Fleet."""

    LOGIN = "puller:secret"
    BCRYPT = "$2y$04$aaaaaaaaaaaaaaaaaaaaaOGY9KrC7e/pHj3EXQPxs8hKEBbvQhsvG"

    def __init__(self, folder, enter=()):
        self.folder, self.enter, self.host = folder, enter, f"127.0.0.1:{free_port()}"
        self.env = skopeo_env(folder / "home", self.host, self.LOGIN)
        (folder / "htpasswd").write_text(f"puller:{self.BCRYPT}\n")
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
            "http": {"addr": self.host},
            "auth": {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}},
        }
        (folder / "config.yml").write_text(json.dumps(config))
        self.log = folder / "log"
        with self.log.open("w") as log:
            argv = [*enter, "docker-registry", "serve", folder / "config.yml"]
            self.process = subprocess.Popen(argv, stdout=log, stderr=log)

        def listens():
            assert self.process.poll() is None, self.log.read_text()
            return "listening on" in self.log.read_text()

        wait_for(listens, "the registry")

    def push(self, image, name):
        """Returns the reference."""
        layout = image.write_layout(self.folder / image.descriptor["digest"][-12:])
        copy = ["skopeo", "copy", "-q", "--all", "--preserve-digests", "--dest-tls-verify=false"]
        subprocess.run(
            [*self.enter, *copy, f"oci:{layout}", f"docker://{self.host}/{name}"],
            env={"PATH": "/usr/bin:/bin"} | self.env,
            check=True,
        )
        return f"{self.host}/{name}"

    def downloads(self, descriptor):
        """How often a blob was sent."""
        lines = self.log.read_text().splitlines()
        return sum(
            '"GET ' in line and f'{descriptor["digest"]} HTTP/1.1" 200' in line for line in lines
        )

    def close(self):
        self.process.terminate()
        self.process.wait()
