"""Model files: a ZIP archive of one JSON manifest and the arrays that it points to.

docs/saving.md describes the format. Every version that was released must stay readable.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import pickle
import zipfile
import zlib
from contextlib import nullcontext
from typing import IO, Any, TypeAlias

import numpy as np

from mc3_gpu._after_fit.saving.encoding import Refused, decoded, encoded
from mc3_gpu._after_fit.saving.frames import label_bytes, label_from
from mc3_gpu._device import free_bytes, is_device_array, to_host
from mc3_gpu._utils.atomic import atomic_write
from mc3_gpu._utils.serializable import TAGS
from mc3_gpu._version import __version__

FORMAT = "mc3_gpu model"
VERSION = 4
MANIFEST = "manifest.json"
# An archive that unpacks to more than these bytes, plus this many times its own size, is checked
# against its hashes before any of it is held in memory.
ORDINARY_BYTES = 64 << 20
ORDINARY_RATIO = 20

File: TypeAlias = str | os.PathLike[str] | IO[bytes]
"""A path, or a file object in binary mode, which is left open."""


def write(file: File, content: Any) -> None:
    """Nothing reaches `file` unless all of `content` can be saved."""
    _require_binary(file, "wb")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        writer = _Writer(archive)
        manifest = {"format": FORMAT, "version": VERSION, "written_by": __version__}
        manifest |= {"content": encoded(content, writer.entry), "pickled": sorted(writer.pickled)}
        archive.writestr(MANIFEST, json.dumps(manifest, allow_nan=False))
    with atomic_write(file) if isinstance(file, str | os.PathLike) else nullcontext(file) as stream:
        stream.write(buffer.getvalue())


def read(file: File, trusted: bool) -> Any:
    _require_binary(file, "rb")
    with open(file, "rb") if isinstance(file, str | os.PathLike) else nullcontext(file) as stream:
        name, data = getattr(stream, "name", "The file"), stream.read(2)
        if data != b"PK":
            raise ValueError(_foreign(name))
        data += stream.read()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            manifest = _manifest(archive, name, trusted)
            _check_sizes(archive, name, len(data))
            return decoded(manifest["content"], _Reader(archive, trusted).value)
    except Refused as error:
        raise ValueError(str(error)) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, *_MALFORMED) as error:
        raise ValueError(
            f"{name} is cut short or damaged ({error}). Copy it again, or save the model anew."
        ) from error


_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RuntimeError)


def peek(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    """Return the still encoded fields of the model at `path`, or None if that is no model."""
    if not os.path.isfile(path):
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            return _manifest(archive, path, trusted=True)["content"]["plain"][1]
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, *_MALFORMED):
        return None


def check_not_model(path: str | os.PathLike[str]) -> None:
    """Refuse to let a file of another kind, such as a report, replace a saved model."""
    if peek(path) is not None:
        raise FileExistsError(f"{path} is a saved model, which would be lost. Name another file.")


def _require_binary(file: File, mode: str) -> None:
    if isinstance(file, io.TextIOBase):
        raise TypeError(f"A model file is binary. Open it with mode {mode!r}.")


def _foreign(path: object) -> str:
    return f"{path} is not an mc3_gpu model. Name a file written by `save` or `mc3 fit`."


def _manifest(archive: zipfile.ZipFile, path: object, trusted: bool) -> dict[str, Any]:
    if MANIFEST not in archive.namelist():
        raise Refused(_foreign(path))
    # Python unpacks the other methods without any bound.
    if {m.compress_type for m in archive.infolist()} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise ValueError("it was packed anew by another method")
    entry = archive.getinfo(MANIFEST)
    if entry.file_size > ORDINARY_BYTES + ORDINARY_RATIO * entry.compress_size:
        raise ValueError(f"its manifest unpacks to {entry.file_size >> 20:,} MiB")
    manifest = json.loads(_unpacked(archive, MANIFEST))
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise Refused(_foreign(path))
    if manifest["version"] > VERSION:
        raise Refused(
            f"{path} has format version {manifest['version']}, newer than the {VERSION} that "
            f"mc3_gpu {__version__} reads. Upgrade mc3_gpu."
        )
    if manifest["pickled"] and not trusted:
        raise Refused(
            f"{path} holds pickled objects ({', '.join(manifest['pickled'])}), and loading them "
            "can run any code. If you trust its source, load it with trusted=True."
        )
    return manifest


def _check_sizes(archive: zipfile.ZipFile, path: object, packed: int) -> None:
    size = sum(member.file_size for member in archive.infolist())
    if size <= ORDINARY_BYTES:
        return
    if size > (free := free_bytes(np)):
        raise Refused(
            f"{path} unpacks to {size >> 20:,} MiB, and {free >> 20:,} MiB of memory is free. "
            "Open it on a larger machine."
        )
    if size > ORDINARY_BYTES + ORDINARY_RATIO * packed:
        for name in set(archive.namelist()) - {MANIFEST}:
            digest = _digest()
            with archive.open(name) as member:
                while block := member.read(1 << 20):
                    digest.update(block)
            if not name.startswith(digest.hexdigest()):
                raise ValueError(f"{name} holds more than was saved in it")


def _digest(data: bytes = b"") -> Any:
    return hashlib.blake2b(data, digest_size=12)


def _unpacked(archive: zipfile.ZipFile, name: str) -> bytes:
    """Asked for no size, Python would unpack far past the one that the archive states."""
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size)


class _Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.pickled: set[str] = set()
        self._written: set[str] = set()

    def entry(self, value: Any) -> dict[str, Any]:
        if type(value) is bytes:
            return {"bytes": self._member(value, "bin")}
        if (label := label_bytes(value)) is not None:
            return {"label": self._member(label, "bin")}
        if not (isinstance(value, np.ndarray) or is_device_array(value)):
            return self._pickle(value)
        if (array := to_host(value)).dtype.hasobject:
            return {"objects": encoded(array.tolist(), self.entry)}
        buffer = io.BytesIO()
        np.save(buffer, array.copy(order="C"), allow_pickle=False)
        return {"array": self._member(buffer.getvalue(), "npy")}

    def _pickle(self, value: Any) -> dict[str, str]:
        name = type(value).__name__
        try:
            data = pickle.dumps(value, 5)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise TypeError(
                f"The model cannot be saved, because its {name} cannot be pickled ({error}). "
                "Define classes and functions at the top level of a module."
            ) from error
        self.pickled.add(name)
        return {"pickle": self._member(data, "pkl")}

    def _member(self, data: bytes, suffix: str) -> str:
        """Members are named by their content, so that equal arrays are stored once."""
        name = f"{_digest(data).hexdigest()}.{suffix}"
        if name not in self._written:
            self._written.add(name)
            self.archive.writestr(name, data)
        return name


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, trusted: bool) -> None:
        self.archive, self.trusted = archive, trusted
        self._members: dict[tuple[str, str], Any] = {}

    def value(self, kind: str, details: Any) -> Any:
        if kind == "objects":
            return np.array(decoded(details, self.value), object)
        if kind == "label":
            return label_from(self.value("bytes", details))
        if kind == "pickle" and self.trusted:
            return _unpickled(_unpacked(self.archive, details))
        if kind not in ("bytes", "array"):
            raise ValueError(f"an unexpected entry of kind {kind!r}")
        if (kind, details) not in self._members:
            data = _unpacked(self.archive, details)
            self._members[kind, details] = data if kind == "bytes" else _array(data)
        return self._members[kind, details]


def _array(data: bytes) -> np.ndarray:
    stream = io.BytesIO(data)
    try:
        array = np.load(stream, allow_pickle=False)
    except MemoryError as error:
        raise ValueError("an array is shorter than its header says") from error
    if stream.read(1):
        raise ValueError("an array is longer than its header says")
    return array


class _Unpickler(pickle.Unpickler):
    """A user's learner may hold one of our models, whose classes have moved since it was saved."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("mc3_gpu._"):
            for cls in TAGS:
                if cls.__name__ == {"Pool": "LogitBlend"}.get(name, name):
                    return cls
        return super().find_class(module, name)


def _unpickled(data: bytes) -> Any:
    try:
        return _Unpickler(io.BytesIO(data)).load()
    except Exception as error:
        raise Refused(
            f"A pickled object in the model cannot be rebuilt ({error}). Make its class "
            "importable, at the version that trained it."
        ) from error
