"""Finds pretrained weights on this machine or on the hub, and knows them again by their hash."""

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
    """The weights cannot be had, or are not the right ones."""


@dataclass(frozen=True)
class Source:
    """What a learner needs. With a `checkpoint`, its weights are one file, by default that one."""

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
    """`name` is a hub name or a path, as the user gave it. Only the hub has revisions."""

    learner: str
    name: str
    revision: str | None
    sha256: str
    _path: Path | None = field(default=None, init=False, repr=False)

    def __reduce__(self) -> tuple[type, tuple[str, str, str | None, str]]:
        return Weights, (self.learner, self.name, self.revision, self.sha256)

    @classmethod
    def named(cls, learner: str, model: str) -> Weights:
        """The first that go by this name. The hub is asked only if this machine has none."""
        require_extra(learner)
        path, revision = next(_copies(learner, model, None))
        return cls(learner, model, revision, _sha256(path))

    def path(self) -> Path:
        """Where these very weights are."""
        if self._path is None or not (self._path.exists() and _sha256(self._path) == self.sha256):
            require_extra(self.learner)
            self._path = self._found()
        return self._path

    def size(self) -> int:
        path = self.path()
        return sum(file.stat().st_size for file in ([path] if path.is_file() else _files(path)))

    def _found(self) -> Path:
        others, cause = [], None
        try:
            for path, _ in _copies(self.learner, self.name, self.revision):
                if _sha256(path) == self.sha256:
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
    packages = ("torch", "huggingface_hub", SOURCES[learner].package)
    return [package for package in packages if find_spec(package) is None]


def require_extra(learner: str) -> None:
    if missing := missing_packages(learner):
        raise ImportError(
            f"The learner {learner!r} needs {', '.join(missing)}. Install mc3_gpu with the extra "
            'pretrained: pip install ".[pretrained]". With RAPIDS, name both extras at once, as in '
            '".[cuda12,pretrained]", so that PyTorch takes the same version of CUDA.'
        )


def find_local_weights(learner: str) -> Path | None:
    """The learner's default weights, if they need no download."""
    found = next(_copies(learner, SOURCES[learner].model, None, download=False), None)
    return found and found[0]


def _copies(
    learner: str, model: str, revision: str | None, download: bool = True
) -> Iterator[tuple[Path, str | None]]:
    """The weights that go by the name `model`, the nearest first, each with its revision."""
    hub, given = _HUB_NAME.fullmatch(model), Path(model).expanduser()
    repository, checkpoint = hub[1] if hub else "", SOURCES[learner].checkpoint
    if checkpoint and given.suffix == CHECKPOINT:
        checkpoint = given.name
    places = [given]
    if folder := os.environ.get(FOLDER_VARIABLE):
        places.append(Path(folder).expanduser() / given.name)
        if checkpoint:
            places.append(Path(folder).expanduser() / checkpoint)
    for place in places:
        if path := _weights_in(place, checkpoint):
            yield path, None
    cause = None
    for offline in (True, False)[: 1 + download] if repository else ():
        try:
            snapshot = _snapshot(repository, revision, checkpoint, offline)
        except Exception as error:  # the hub's client raises those of its HTTP library too
            cause = error
            continue
        if path := _weights_in(snapshot, checkpoint):
            yield path, snapshot.name
        cause = None
    if download:
        raise WeightsError(_absence(learner, model, checkpoint, bool(hub), cause)) from cause


def _snapshot(repository: str, revision: str | None, checkpoint: str | None, offline: bool) -> Path:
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
        if _weights_in(Path(folder), checkpoint):
            break
    return Path(folder)


def _weights_in(place: Path, checkpoint: str | None) -> Path | None:
    if checkpoint is None:
        files = _files(place) if place.is_dir() else []
        return place if any(_matches(file, TENSORS) for file in files) else None
    file = place / checkpoint if place.is_dir() else place
    return file if file.is_file() else None


def _absence(learner: str, model: str, checkpoint: str | None, hub: bool, cause: object) -> str:
    what = f"the file {checkpoint!r}" if checkpoint else f"the folder {Path(model).name!r}"
    why = "no weights lie at that path"
    if hub:
        said = f" ({type(cause).__name__})" if cause else ""
        why = f"they are not on this machine, and the Hugging Face hub did not give them{said}"
    return (
        f"The learner {learner!r} cannot find the weights {model!r}: {why}. Put {what} into a "
        f"folder, and name that in the environment variable {FOLDER_VARIABLE}; or fit with "
        f'tune={{"{learner}": {{"model": [its path]}}}}.'
    )


def _matches(file: Path, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(file.name, pattern) for pattern in patterns)


def _files(folder: Path) -> list[Path]:
    """Those that matter, in an encoder's folder and in its modules' folders."""
    inner = [p for p in folder.iterdir() if p.is_dir() and p.name not in OTHER_RUNTIMES]
    found = []
    for part in (folder, *(p for p in inner if not p.name.startswith("."))):
        files = [p for p in part.iterdir() if p.is_file() and not p.name.startswith(".")]
        form = next(((t,) for t in TENSORS if any(_matches(f, (t,)) for f in files)), ())
        found += [file for file in files if _matches(file, SETTINGS + form)]
    return sorted(found, key=Path.as_posix)


def _sha256(path: Path) -> str:
    if path.is_file():
        facts = path.stat()
        return _file_sha256(path.resolve(), facts.st_size, facts.st_mtime_ns)
    lines = (f"{_sha256(file)} {file.relative_to(path).as_posix()}\n" for file in _files(path))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


@functools.lru_cache(maxsize=256)
def _file_sha256(path: Path, size: int, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
