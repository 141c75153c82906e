"""Model files: a ZIP archive of one JSON manifest and the arrays that it points to.

docs/saving.md describes the format. Every version that was released must stay readable.
"""

from __future__ import annotations

import hashlib
import io
import json
import math
import os
import pickle
import zipfile
import zlib
from typing import Any

import numpy as np

from mc3_gpu._atomic import replacing
from mc3_gpu._device import is_device_array, to_host
from mc3_gpu._plain import CLASSES, TAGS, fields_of
from mc3_gpu._version import __version__

FORMAT = "mc3_gpu model"
VERSION = 1
MANIFEST = "manifest.json"


def write(path: str | os.PathLike[str], content: Any) -> None:
    with (
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        writer = _Writer(archive)
        manifest = {"format": FORMAT, "version": VERSION, "written_by": __version__}
        manifest |= {"content": writer.encode(content), "pickled": sorted(writer.pickled)}
        archive.writestr(MANIFEST, json.dumps(manifest, allow_nan=False))


def read(path: str | os.PathLike[str], trusted: bool) -> Any:
    with open(path, "rb") as file:
        is_zip = file.read(2) == b"PK"
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = _manifest(archive, path, trusted)
                return _Reader(archive, trusted).decode(manifest["content"])
        except _Refused as error:
            raise ValueError(str(error)) from None
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, *_MALFORMED) as error:
            if not is_zip:
                raise ValueError(_foreign(path)) from None
            raise ValueError(
                f"{path} is cut short or damaged ({error}). Copy it again, or save the model anew."
            ) from error


_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, NotImplementedError)


class _Refused(Exception):
    """A file that is intact, but will not be opened."""


def _foreign(path: object) -> str:
    return f"{path} is not an mc3_gpu model. Name a file written by `save` or `mc3 fit`."


def _manifest(archive: zipfile.ZipFile, path: object, trusted: bool) -> dict[str, Any]:
    manifest = json.loads(archive.read(MANIFEST)) if MANIFEST in archive.namelist() else None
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
        name = f"{hashlib.blake2b(data, digest_size=12).hexdigest()}.{suffix}"
        if name not in self._written:
            self._written.add(name)
            self.archive.writestr(name, data)
        return name


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, trusted: bool) -> None:
        self.archive, self.trusted = archive, trusted
        self._arrays: dict[str, np.ndarray] = {}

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
            case "bytes":
                return self.archive.read(details)
            case "objects":
                return np.array(self.decode(details), object)
            case "array":
                if details not in self._arrays:
                    data = io.BytesIO(self.archive.read(details))
                    self._arrays[details] = np.load(data, allow_pickle=False)
                return self._arrays[details]
            case "plain":
                tag, fields = details
                return CLASSES[tag](**{name: self.decode(item) for name, item in fields.items()})
            case "pickle" if self.trusted:
                return _unpickled(self.archive.read(details))
        raise ValueError(f"an unexpected entry of kind {kind!r}")


def _unpickled(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        raise _Refused(
            f"A pickled object in the model cannot be rebuilt ({error}). Make its class "
            "importable, at the version that trained it."
        ) from error
