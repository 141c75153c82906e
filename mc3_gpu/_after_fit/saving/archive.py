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

from mc3_gpu._after_fit.saving import released_pickles
from mc3_gpu._after_fit.saving.frames import decode_label, encode_label
from mc3_gpu._device import free_bytes, is_device_array, to_host
from mc3_gpu._utils.atomic import atomic_write
from mc3_gpu._utils.serializable import (
    TAGS,
    UnsupportedModelError,
    convert_to_serializable,
    decode,
    encode,
)
from mc3_gpu._version import __version__

FORMAT = "mc3_gpu model"
VERSION = 4
MANIFEST = "manifest.json"
# An archive that unpacks to more than these bytes, plus this many times its own size, is checked
# against its hashes before any of it is held in memory.
ORDINARY_BYTES = 64 << 20
ORDINARY_RATIO = 20
DAMAGE_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError),
    *(LookupError, TypeError, ValueError, AttributeError, RuntimeError),
)

File: TypeAlias = str | os.PathLike[str] | IO[bytes]
"""A path, or a file object in binary mode, which is left open."""


def write(file: File, content: Any) -> None:
    """Write `content` as a model file. Nothing reaches `file` unless all of it can be saved."""
    _require_binary(file, "wb")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        writer = _Writer(archive)
        manifest = {"format": FORMAT, "version": VERSION, "written_by": __version__}
        manifest |= {
            "content": encode(content, writer.encode_other),
            "pickled": sorted(writer.pickled),
        }
        archive.writestr(MANIFEST, json.dumps(manifest, allow_nan=False))
    with atomic_write(file) if isinstance(file, str | os.PathLike) else nullcontext(file) as stream:
        stream.write(buffer.getvalue())


def read(file: File, trusted: bool) -> Any:
    """Return the content of a model file. Pickled parts are refused unless `trusted`."""
    _require_binary(file, "rb")
    with open(file, "rb") if isinstance(file, str | os.PathLike) else nullcontext(file) as stream:
        name, data = getattr(stream, "name", "The file"), stream.read(2)
        if data != b"PK":
            raise ValueError(_not_a_model_message(name))
        data += stream.read()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            manifest = _read_manifest(archive, name, trusted)
            _check_sizes(archive, name, len(data))
            reader = _Reader(archive, manifest["version"], trusted)
            return decode(manifest["content"], reader.decode_other)
    except UnsupportedModelError as error:
        raise ValueError(str(error)) from None
    except DAMAGE_ERRORS as error:
        raise ValueError(
            f"{name} is cut short or damaged ({error}). Copy it again, or save the model anew."
        ) from error


def peek(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    """Return the still encoded fields of the model at `path`, or None if that is no model."""
    if not os.path.isfile(path):
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            return _read_manifest(archive, path, trusted=True)["content"]["plain"][1]
    except DAMAGE_ERRORS:
        return None


def check_not_model(path: str | os.PathLike[str]) -> None:
    """Refuse to let a file of another kind, such as a report, replace a saved model."""
    if peek(path) is not None:
        raise FileExistsError(f"{path} is a saved model, which would be lost. Name another file.")


def _require_binary(file: File, mode: str) -> None:
    """Raise TypeError if `file` is open as text. The message recommends `mode`."""
    if isinstance(file, io.TextIOBase):
        raise TypeError(f"A model file is binary. Open it with mode {mode!r}.")


def _not_a_model_message(path: object) -> str:
    return f"{path} is not an mc3_gpu model. Name a file written by `save` or `mc3 fit`."


def _read_manifest(archive: zipfile.ZipFile, path: object, trusted: bool) -> dict[str, Any]:
    """Parse the manifest, and refuse a file that is foreign, too new or needs `trusted`."""
    if MANIFEST not in archive.namelist():
        raise UnsupportedModelError(_not_a_model_message(path))
    # Python unpacks the other methods without any bound.
    if {m.compress_type for m in archive.infolist()} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise ValueError("it was packed_bytes anew by another method")
    entry = archive.getinfo(MANIFEST)
    if entry.file_size > ORDINARY_BYTES + ORDINARY_RATIO * entry.compress_size:
        raise ValueError(f"its manifest unpacks to {entry.file_size >> 20:,} MiB")
    manifest = json.loads(_read_member(archive, MANIFEST))
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise UnsupportedModelError(_not_a_model_message(path))
    if manifest["version"] > VERSION:
        raise UnsupportedModelError(
            f"{path} has format version {manifest['version']}, newer than the {VERSION} that "
            f"mc3_gpu {__version__} reads. Upgrade mc3_gpu."
        )
    if manifest["pickled"] and not trusted:
        raise UnsupportedModelError(
            f"{path} holds pickled objects ({', '.join(manifest['pickled'])}), and loading them "
            "can run any code. If you trust its source, load it with trusted=True."
        )
    return manifest


def _check_sizes(archive: zipfile.ZipFile, path: object, packed_bytes: int) -> None:
    """Refuse an archive that would not fit in memory, or that unpacks to padded members."""
    size = sum(member.file_size for member in archive.infolist())
    if size <= ORDINARY_BYTES:
        return
    if size > (free := free_bytes(np)):
        raise UnsupportedModelError(
            f"{path} unpacks to {size >> 20:,} MiB, and {free >> 20:,} MiB of memory is free. "
            "Open it on a larger machine."
        )
    if size > ORDINARY_BYTES + ORDINARY_RATIO * packed_bytes:
        for name in set(archive.namelist()) - {MANIFEST}:
            digest = _hash()
            with archive.open(name) as member:
                while block := member.read(1 << 20):
                    digest.update(block)
            if not name.startswith(digest.hexdigest()):
                raise ValueError(f"{name} holds more than was saved in it")


def _hash(data: bytes = b"") -> Any:
    """Return a 12-byte BLAKE2 hash object that has read `data`."""
    return hashlib.blake2b(data, digest_size=12)


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Unpack one member, to at most its stated size, which Python does not enforce by itself."""
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size)


class _Writer:
    """Stores what JSON cannot hold as members of an open archive."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.pickled: set[str] = set()
        self._written: set[str] = set()

    def encode_other(self, value: Any) -> dict[str, Any]:
        """Store bytes, a label, an array or a foreign object, and return `{kind: details}`."""
        if type(value) is bytes:
            return {"bytes": self._add_member(value, "bin")}
        if (label := encode_label(value)) is not None:
            return {"label": self._add_member(label, "bin")}
        if not (isinstance(value, np.ndarray) or is_device_array(value)):
            return self._pickle(value)
        if (array := to_host(value)).dtype.hasobject:
            return {"objects": encode(array.tolist(), self.encode_other)}
        buffer = io.BytesIO()
        np.save(buffer, array.copy(order="C"), allow_pickle=False)
        return {"array": self._add_member(buffer.getvalue(), "npy")}

    def _pickle(self, value: Any) -> dict[str, str]:
        """Store a foreign object as a pickle, and return its entry for the manifest.

        Raises TypeError if it cannot be pickled.
        """
        name, stream = type(value).__name__, io.BytesIO()
        try:
            _Pickler(stream, self).dump(value)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise TypeError(
                f"The model cannot be saved, because its {name} cannot be pickled ({error}). "
                "Define classes and functions at the top level of a module."
            ) from error
        self.pickled.add(name)
        return {"pickle": self._add_member(stream.getvalue(), "pkl")}

    def _add_member(self, data: bytes, suffix: str) -> str:
        """Store `data` and return its name: a hash, so that equal arrays are stored once."""
        name = f"{_hash(data).hexdigest()}.{suffix}"
        if name not in self._written:
            self._written.add(name)
            self.archive.writestr(name, data)
        return name


class _Reader:
    """Loads the members that `_Writer` stored."""

    def __init__(self, archive: zipfile.ZipFile, version: int, trusted: bool) -> None:
        self.archive, self.version, self.trusted = archive, version, trusted
        self._members: dict[tuple[str, str], Any] = {}

    def decode_other(self, kind: str, details: Any) -> Any:
        """Return the value that the manifest entry `{kind: details}` stands for."""
        if kind == "objects":
            return np.array(decode(details, self.decode_other), object)
        if kind == "label":
            return decode_label(self.decode_other("bytes", details))
        if kind == "pickle" and self.trusted:
            return self._unpickle(_read_member(self.archive, details))
        if kind not in ("bytes", "array"):
            raise ValueError(f"an unexpected entry of kind {kind!r}")
        if (kind, details) not in self._members:
            data = _read_member(self.archive, details)
            self._members[kind, details] = data if kind == "bytes" else _load_array(data)
        return self._members[kind, details]

    def _unpickle(self, data: bytes) -> Any:
        """Load a pickled part, which may run code. Raise `UnsupportedModelError` if that fails."""
        unpickler: pickle.Unpickler = _Unpickler(io.BytesIO(data), self)
        if self.version <= released_pickles.LAST_VERSION:
            unpickler = released_pickles.ReleasedUnpickler(io.BytesIO(data))
        try:
            return unpickler.load()
        except Exception as error:
            raise UnsupportedModelError(
                f"A pickled object in the model cannot be rebuilt ({error}). Make its class "
                "importable, at the version that trained it."
            ) from error


class _Pickler(pickle.Pickler):
    """A pickler that encodes our own objects by tag, so that no pickle names a private class."""

    def __init__(self, stream: IO[bytes], writer: _Writer) -> None:
        super().__init__(stream, 5)
        self.writer = writer

    def persistent_id(self, value: Any) -> Any:
        """Return the manifest entry that replaces a serializable object, or None to pickle it."""
        value = convert_to_serializable(value)
        return encode(value, self.writer.encode_other) if type(value) in TAGS else None


class _Unpickler(pickle.Unpickler):
    """The inverse of `_Pickler`."""

    def __init__(self, stream: IO[bytes], reader: _Reader) -> None:
        super().__init__(stream)
        self.reader = reader

    def persistent_load(self, node: Any) -> Any:
        """Rebuild the object that `persistent_id` replaced with the manifest entry `node`."""
        return decode(node, self.reader.decode_other)


def _load_array(data: bytes) -> np.ndarray:
    """Parse the bytes of a `.npy` file, whose length must match its header."""
    stream = io.BytesIO(data)
    try:
        array = np.load(stream, allow_pickle=False)
    except MemoryError as error:
        raise ValueError("an array is shorter than its header says") from error
    if stream.read(1):
        raise ValueError("an array is longer than its header says")
    return array
