"""Skills in the forms in which people bring them."""

import hashlib
import io
import stat
import tarfile
import zipfile

import zstandard

from harness.util import b64


class Link(str):
    """A symbolic link's target."""


class Executable(str):
    """The text of a file of mode 0755."""


class Program(bytes):
    """The bytes of a file of mode 0755."""


def skill_md(name="pdf", description="Reads PDFs.", body="Do it.\n"):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}"


def contents(name="pdf", **files):
    return {"contents": {"SKILL.md": skill_md(name)} | files}


def digest_of(files):
    """The digest as docs/skills.md defines it."""
    whole = hashlib.sha256()
    for path in sorted(files, key=str.encode):
        text = files[path]
        executable = isinstance(text, Executable) or text.startswith("#!")
        kind = "l" if isinstance(text, Link) else "x" if executable else "f"
        essence = text if kind == "l" else hashlib.sha256(text.encode()).hexdigest()
        whole.update(f"{kind}{path}\0{essence}\0".encode())
    return "sha256:" + whole.hexdigest()


def tar_of(files, mode="w", **options):
    """`files` maps a path to text, bytes, a Link, or the attributes of a TarInfo."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode=mode, **options) as archive:
        for path, value in files.items():
            entry, data = tarfile.TarInfo(path), b""
            if isinstance(value, Link):
                entry.type, entry.linkname = tarfile.SYMTYPE, value
            elif isinstance(value, dict):
                for attribute, setting in value.items():
                    setattr(entry, attribute, setting)
            else:
                data = value.encode() if isinstance(value, str) else value
                entry.size, entry.mode = (
                    len(data),
                    0o755 if isinstance(value, Executable | Program) else 0o644,
                )
            archive.addfile(entry, io.BytesIO(data))
    return out.getvalue()


def zstd_tar_of(files):
    return zstandard.ZstdCompressor(write_checksum=True).compress(tar_of(files))


def zip_of(files, modes=True):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for path, text in files.items():
            entry = zipfile.ZipInfo(path)
            entry.create_system = 3 if modes else 0
            kind = stat.S_IFLNK if isinstance(text, Link) else stat.S_IFREG
            if modes:
                entry.external_attr = (
                    kind | (0o755 if isinstance(text, Executable) else 0o644)
                ) << 16
            archive.writestr(entry, text, zipfile.ZIP_DEFLATED)
    return out.getvalue()


def inline(archive):
    return {"base64": b64(archive)}


def under(folder, files):
    return {f"{folder}/{path}": text for path, text in files.items()}


def store_blob(fleet, session, data):
    """Writes a blob into the folder store, as clients may. Returns its id."""
    digest = hashlib.sha256(data).hexdigest()
    path = fleet.blobs / session.common.get("tenant", "default") / "blobs" / digest
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return f"sha256:{digest}"


def wheel(version):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("bftoy.py", f"VERSION = {version}\n")
        about = f"bftoy-{version}.dist-info"
        archive.writestr(
            f"{about}/METADATA", f"Metadata-Version: 2.1\nName: bftoy\nVersion: {version}\n"
        )
        archive.writestr(
            f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{about}/RECORD", "")
    return {f"wheels/bftoy-{version}-py3-none-any.whl": out.getvalue()}
