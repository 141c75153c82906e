"""Model files: a ZIP archive of one JSON manifest and the arrays that it points to.

docs/saving.md describes the format. Every version that was released must stay readable.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import io
import json
import math
import os
import pickle
import zipfile
import zlib
from contextlib import nullcontext
from typing import IO, Any, TypeAlias

import numpy as np

from mc3_gpu._atomic import replacing
from mc3_gpu._device import free_bytes, is_device_array, to_host
from mc3_gpu._plain import CLASSES, TAGS, fields_of
from mc3_gpu._version import __version__

FORMAT = "mc3_gpu model"
VERSION = 2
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
        manifest |= {"content": writer.encode(content), "pickled": sorted(writer.pickled)}
        archive.writestr(MANIFEST, json.dumps(manifest, allow_nan=False))
    with replacing(file) if isinstance(file, str | os.PathLike) else nullcontext(file) as stream:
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
            return _Reader(archive, trusted).decode(manifest["content"])
    except _Refused as error:
        raise ValueError(str(error)) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, *_MALFORMED) as error:
        raise ValueError(
            f"{name} is cut short or damaged ({error}). Copy it again, or save the model anew."
        ) from error


_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RuntimeError)


class _Refused(Exception):
    """A file that is intact, but will not be opened."""


def _require_binary(file: File, mode: str) -> None:
    if isinstance(file, io.TextIOBase):
        raise TypeError(f"A model file is binary. Open it with mode {mode!r}.")


def _foreign(path: object) -> str:
    return f"{path} is not an mc3_gpu model. Name a file written by `save` or `mc3 fit`."


def _manifest(archive: zipfile.ZipFile, path: object, trusted: bool) -> dict[str, Any]:
    if MANIFEST not in archive.namelist():
        raise _Refused(_foreign(path))
    # Python unpacks the other methods without any bound.
    if {m.compress_type for m in archive.infolist()} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise ValueError("it was packed anew by another method")
    entry = archive.getinfo(MANIFEST)
    if entry.file_size > ORDINARY_BYTES + ORDINARY_RATIO * entry.compress_size:
        raise ValueError(f"its manifest unpacks to {entry.file_size >> 20:,} MiB")
    manifest = json.loads(_unpacked(archive, MANIFEST))
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise _Refused(_foreign(path))
    if manifest["version"] > VERSION:
        raise _Refused(
            f"{path} has format version {manifest['version']}, newer than the {VERSION} that "
            f"mc3_gpu {__version__} reads. Upgrade mc3_gpu."
        )
    if manifest["pickled"] and not trusted:
        raise _Refused(
            f"{path} holds pickled objects ({', '.join(manifest['pickled'])}), and loading them "
            "can run any code. If you trust its source, load it with trusted=True."
        )
    return manifest


def _check_sizes(archive: zipfile.ZipFile, path: object, packed: int) -> None:
    size = sum(member.file_size for member in archive.infolist())
    if size <= ORDINARY_BYTES:
        return
    if size > (free := free_bytes(np)):
        raise _Refused(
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
    """JSON scalars and lists stand for themselves; anything else is {kind: details}."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.pickled: set[str] = set()
        self._written: set[str] = set()

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if type(value) is float and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) is list:
            return [self.encode(item) for item in value]
        if type(value) is tuple:
            return {"tuple": self.encode(list(value))}
        if type(value) is dict:
            return {"dict": [[self.encode(k), self.encode(v)] for k, v in value.items()]}
        if type(value) is bytes:
            return {"bytes": self._member(value, "bin")}
        if isinstance(value, np.ndarray) or is_device_array(value):
            return self._array(to_host(value))
        if type(value) in TAGS:
            fields = {name: self.encode(item) for name, item in fields_of(value).items()}
            return {"plain": [TAGS[type(value)], fields]}
        if hasattr(value, "to_plain"):
            return self.encode(value.to_plain())
        return self._pickle(value)

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        if array.dtype.hasobject:
            return {"objects": self.encode(array.tolist())}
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

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((kind, details),) = node.items()
        match kind:
            case "float":
                return float(details)
            case "tuple":
                return tuple(self.decode(details))
            case "dict":
                return dict(self.decode(details))
            case "bytes" | "array":
                if (kind, details) not in self._members:
                    data = _unpacked(self.archive, details)
                    self._members[kind, details] = data if kind == "bytes" else _array(data)
                return self._members[kind, details]
            case "objects":
                return np.array(self.decode(details), object)
            case "plain":
                tag, fields = details
                if tag not in CLASSES or fields.keys() - _field_names(tag):
                    raise _Refused(
                        f"The model holds a {tag!r} of a kind that mc3_gpu {__version__} does not "
                        "know. Upgrade mc3_gpu."
                    )
                return CLASSES[tag](**{name: self.decode(item) for name, item in fields.items()})
            case "pickle" if self.trusted:
                return _unpickled(_unpacked(self.archive, details))
        raise ValueError(f"an unexpected entry of kind {kind!r}")


@functools.cache
def _field_names(tag: str) -> set[str]:
    return {field.name for field in dataclasses.fields(CLASSES[tag])}


def _array(data: bytes) -> np.ndarray:
    stream = io.BytesIO(data)
    try:
        array = np.load(stream, allow_pickle=False)
    except MemoryError as error:
        raise ValueError("an array is shorter than its header says") from error
    if stream.read(1):
        raise ValueError("an array is longer than its header says")
    return array


def _unpickled(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        raise _Refused(
            f"A pickled object in the model cannot be rebuilt ({error}). Make its class "
            "importable, at the version that trained it."
        ) from error
