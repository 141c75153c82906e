"""Locates pretrained weights locally or on the Hugging Face hub, and identifies them by hash."""

from __future__ import annotations

import functools
import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path

from mc3_gpu._utils.serializable import serializable

FOLDER_VARIABLE = "MC3_WEIGHTS"
CHECKPOINT = ".ckpt"
# The files that decide what an encoder computes. Saved hashes depend on these.
SETTINGS = (
    *("*config*.json", "modules.json", "*.index.json", "*tokens*.json"),
    *("tokenizer.json", "vocab.*", "merges.txt", "*.model"),
)
TENSORS = ("*.safetensors", "pytorch_model*.bin")
"""A folder's tensors are in the first of these formats that it has."""
OTHER_RUNTIMES = ("onnx", "openvino")
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?<!\.ckpt)(?:/[\w.-]+\.ckpt)?", re.ASCII)


class WeightsError(OSError):
    """The weights cannot be found or loaded, or differ from those that were fitted with."""


@dataclass(frozen=True)
class Source:
    """A learner's Python package and default model, with the file name of a single checkpoint."""

    package: str
    model: str
    checkpoint: str | None = None


SOURCES = {
    "embedding": Source(
        "sentence_transformers", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    ),
    "tabicl": Source("tabicl", "jingang/TabICL", "tabicl-classifier-v2-20260212.ckpt"),
}


@serializable("pretrained_weights")
@dataclass(eq=False)
class Weights:
    """A reference to pretrained weights, saved in place of the weights themselves.

    `name` is a hub name or a path, as the user gave it. `revision` is None for local weights.
    """

    learner: str
    name: str
    revision: str | None
    sha256: str
    _path: Path | None = field(default=None, init=False, repr=False)

    def __reduce__(self) -> tuple[type, tuple[str, str, str | None, str]]:
        return Weights, (self.learner, self.name, self.revision, self.sha256)

    @classmethod
    def locate(cls, learner: str, model: str) -> Weights:
        """Find and hash the weights called `model`, downloading only if there is no local copy."""
        require_extra(learner)
        path, revision = next(_find_copies(learner, model, None))
        return cls(learner, model, revision, _hash_weights(path))

    def path(self) -> Path:
        """Return the local path of the weights that have this hash, downloading them if needed."""
        path = self._path
        if path is None or not path.exists() or _hash_weights(path) != self.sha256:
            require_extra(self.learner)
            path = self._path = self._search()
        return path

    def size(self) -> int:
        """Return the size of the weights on disk, in bytes."""
        path = self.path()
        files = [path] if path.is_file() else _list_model_files(path)
        return sum(file.stat().st_size for file in files)

    def _search(self) -> Path:
        """Return the first copy whose hash matches, or raise `WeightsError`."""
        others, cause = [], None
        try:
            for path, _ in _find_copies(self.learner, self.name, self.revision):
                if _hash_weights(path) == self.sha256:
                    return path
                others.append(path)
        except WeightsError as error:
            if not others:
                raise
            cause = error
        version = f"revision {self.revision}" if self.revision else f"SHA-256 {self.sha256[:12]}"
        raise WeightsError(
            f"The learner {self.learner!r} was fitted with other weights than those in "
            f"{str(others[0])!r}. Put {self.name!r} ({version}) there or in a folder that "
            f"{FOLDER_VARIABLE} names, or refit."
        ) from cause


def missing_packages(learner: str) -> list[str]:
    """List the packages that the pretrained `learner` needs and that are not installed."""
    packages = ("torch", "huggingface_hub", SOURCES[learner].package)
    return [package for package in packages if find_spec(package) is None]


def require_extra(learner: str) -> None:
    """Raise ImportError, with installation advice, if `learner` lacks a package."""
    if missing := missing_packages(learner):
        raise ImportError(
            f"The learner {learner!r} needs {', '.join(missing)}. Install mc3_gpu with the extra "
            'pretrained: pip install ".[pretrained]". With RAPIDS, name both extras at once, as in '
            '".[cuda12,pretrained]", so that PyTorch takes the same version of CUDA.'
        )


def find_local_weights(learner: str) -> Path | None:
    """Return the path of the learner's default weights, or None if they need a download."""
    found = next(_find_copies(learner, SOURCES[learner].model, None, download=False), None)
    return found and found[0]


def _find_copies(
    learner: str, model: str, revision: str | None, download: bool = True
) -> Iterator[tuple[Path, str | None]]:
    """Yield (path, hub revision) for each copy of the weights `model`, then raise if `download`.

    The order is: the path itself, the folder in MC3_WEIGHTS, the hub's cache, the hub.
    """
    hub, given = _HUB_NAME.fullmatch(model), Path(model).expanduser()
    repository, checkpoint = hub[1] if hub else "", SOURCES[learner].checkpoint
    if checkpoint and given.suffix == CHECKPOINT:
        checkpoint = given.name
    locations = [given]
    if folder := os.environ.get(FOLDER_VARIABLE):
        locations.append(Path(folder).expanduser() / given.name)
        if checkpoint:
            locations.append(Path(folder).expanduser() / checkpoint)
    for location in locations:
        if path := _find_weights_in(location, checkpoint):
            yield path, None
    cause = None
    for offline in (True, False)[: 1 + download] if repository else ():
        try:
            snapshot = _fetch_snapshot(repository, revision, checkpoint, offline)
        except Exception as error:  # the hub's client raises those of its HTTP library too
            cause = error
            continue
        if path := _find_weights_in(snapshot, checkpoint):
            yield path, snapshot.name
        cause = None
    if download:
        raise WeightsError(
            _describe_not_found(learner, model, checkpoint, bool(hub), cause)
        ) from cause


def _fetch_snapshot(
    repository: str, revision: str | None, checkpoint: str | None, offline: bool
) -> Path:
    """Fetch the needed files of a hub repository, or find them cached, and return their folder."""
    from huggingface_hub import snapshot_download

    choices = [[checkpoint]] if checkpoint else [[*SETTINGS, tensors] for tensors in TENSORS]
    for names in choices:
        folder = snapshot_download(
            repository,
            revision=revision,
            allow_patterns=[*names, *(f"*/{name}" for name in names if not checkpoint)],
            ignore_patterns=[f"{name}/*" for name in OTHER_RUNTIMES],
            local_files_only=offline,
        )
        if _find_weights_in(Path(folder), checkpoint):
            break
    return Path(folder)


def _find_weights_in(location: Path, checkpoint: str | None) -> Path | None:
    """Return the checkpoint file or the encoder's folder at `location`, or None if it has none."""
    if checkpoint is None:
        files = _list_model_files(location) if location.is_dir() else []
        return location if any(_name_matches(file, TENSORS) for file in files) else None
    file = location / checkpoint if location.is_dir() else location
    return file if file.is_file() else None


def _describe_not_found(
    learner: str, model: str, checkpoint: str | None, hub: bool, cause: object
) -> str:
    """Write the error message for weights that were not found, with where to put them."""
    what = f"the file {checkpoint!r}" if checkpoint else f"the folder {Path(model).name!r}"
    why = "no weights lie at that path"
    if hub:
        reason = f" ({type(cause).__name__})" if cause else ""
        why = f"they are not on this machine, and the Hugging Face hub did not give them{reason}"
    return (
        f"The learner {learner!r} cannot find the weights {model!r}: {why}. Put {what} into a "
        f"folder, and name that in the environment variable {FOLDER_VARIABLE}; or fit with "
        f'tune={{"{learner}": {{"model": [its path]}}}}.'
    )


def _name_matches(file: Path, patterns: tuple[str, ...]) -> bool:
    """Return whether the file's name matches any of the glob `patterns`."""
    return any(fnmatch(file.name, pattern) for pattern in patterns)


def _list_model_files(folder: Path) -> list[Path]:
    """List, sorted, the settings and tensor files in an encoder's folder and its subfolders."""
    inner = [p for p in folder.iterdir() if p.is_dir() and p.name not in OTHER_RUNTIMES]
    found = []
    for part in (folder, *(p for p in inner if not p.name.startswith("."))):
        files = [p for p in part.iterdir() if p.is_file() and not p.name.startswith(".")]
        tensors = next(((t,) for t in TENSORS if any(_name_matches(f, (t,)) for f in files)), ())
        found += [file for file in files if _name_matches(file, SETTINGS + tensors)]
    return sorted(found, key=Path.as_posix)


def _hash_weights(path: Path) -> str:
    """Hash a checkpoint file, or the names and contents of an encoder folder's model files."""
    if path.is_file():
        stat = path.stat()
        return _hash_file(path.resolve(), stat.st_size, stat.st_mtime_ns)
    files = _list_model_files(path)
    lines = (f"{_hash_weights(file)} {file.relative_to(path).as_posix()}\n" for file in files)
    return hashlib.sha256("".join(lines).encode()).hexdigest()


@functools.lru_cache(maxsize=256)
def _hash_file(path: Path, size: int, mtime: int) -> str:
    """Hash a file. Its `size` and modification time only serve as part of the cache key."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
