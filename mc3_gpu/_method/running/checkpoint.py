"""A folder of finished tasks, from which a killed fit resumes.

They are pickled, so that any learner resumes exactly. Unlike a model file, a checkpoint is
therefore good only for the version that wrote it, and only from a source that you trust.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
import pickle
import re
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from mc3_gpu._method.crossfit.tasks import Outcome, Task
from mc3_gpu._utils.atomic import atomic_write
from mc3_gpu._utils.serializable import move_arrays

logger = logging.getLogger("mc3_gpu")

INDEX = "checkpoint.json"
SIGNATURE_BYTES = 32


class Checkpoint:
    """Stores the outcomes of a fit's tasks in `folder`. With None, it stores nothing."""

    def __init__(self, folder: Any) -> None:
        self.folder = None if folder is None else Path(folder)
        self._owner = b""

    def claim(self, fingerprint: dict[str, str], seed: int) -> int:
        """Bind the folder to the fit with these hashes, and return the seed that it began with.

        A folder that belongs to another fit is an error.
        """
        assert self.folder is not None
        index = self.folder / INDEX
        if any(self.folder.glob("pass-*.pkl")) and not index.exists():
            raise ValueError(self._explain_mismatch("fit"))
        if not index.exists():
            _create_atomically(index, json.dumps(_make_index(fingerprint, seed)).encode())
        try:
            found = json.loads(index.read_bytes())
            seed = found["seed"]
            if found != _make_index(found["fingerprint"], seed):
                raise ValueError("Its digest does not match.")
            differing = [k for k, v in fingerprint.items() if found["fingerprint"][k] != v]
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(self._explain_mismatch("program, or is damaged")) from error
        if differing:
            raise ValueError(self._explain_mismatch(f"fit (other {' and '.join(differing)})"))
        self._owner = json.dumps([fingerprint, seed]).encode()
        return seed

    def load(self, run: int, task: Task, xp: Any) -> Outcome | None:
        """Return the task's stored outcome in the namespace `xp`, or None if none is intact.

        Logs a warning for a file that is damaged or from another fit.
        """
        path, name = self._find_path(run, task), task.candidate.name
        if path is None or not path.exists():
            return None
        content = path.read_bytes()
        if content[:SIGNATURE_BYTES] != self._sign(path, content[SIGNATURE_BYTES:]):
            logger.warning("%s is damaged or from another fit, so %r is fitted again.", path, name)
            return None
        logger.info("Folds %s of %r are taken from the checkpoint.", task.fold_numbers, name)
        return move_arrays(pickle.loads(content[SIGNATURE_BYTES:]), xp)

    def save(self, run: int, task: Task, outcome: Outcome) -> None:
        """Store the outcome of a task in the fit's batch of tasks number `run`."""
        path = self._find_path(run, task)
        if path is not None:
            content = pickle.dumps(move_arrays(outcome, np), pickle.HIGHEST_PROTOCOL)
            with atomic_write(path) as file:
                file.write(self._sign(path, content))
                file.write(content)

    def _sign(self, path: Path, content: bytes) -> bytes:
        """Return a SHA-256 digest of the content, its file name and the fit's fingerprint."""
        digest = hashlib.sha256(self._owner + path.name.encode())
        digest.update(content)
        return digest.digest()

    def _find_path(self, run: int, task: Task) -> Path | None:
        """Return the task's file, or None without a folder."""
        name = task.candidate.name
        digest = hashlib.sha256(f"{name} {task.fold_numbers}".encode()).hexdigest()[:8]
        readable = re.sub(r"[^a-z0-9]+", "-", name[:40].lower())
        return self.folder and self.folder / f"pass-{run}-{readable}-{digest}.pkl"

    def _explain_mismatch(self, origin: str) -> str:
        """Word the error for a folder that belongs to another fit or program."""
        return (
            f"The checkpoint in {self.folder} comes from another {origin}. "
            "Name an empty folder, or delete this one to start again."
        )


def _create_atomically(path: Path, content: bytes) -> None:
    """Create a file whole or not at all. Of two fits that start together, the first wins."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    try:
        with atomic_write(draft) as file:
            file.write(content)
        try:
            os.link(draft, path)
        except OSError:
            if not path.exists():  # a file system without links
                draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _make_index(fingerprint: dict[str, str], seed: int) -> dict[str, Any]:
    """Return the content of the index file, with a digest that reveals damage."""
    digest = hashlib.sha256(json.dumps([fingerprint, seed]).encode()).hexdigest()
    return {"fingerprint": fingerprint, "seed": seed, "digest": digest}
