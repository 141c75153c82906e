"""A folder of finished levels, from which a killed fit resumes.

Levels are pickled, so that any learner resumes exactly. Unlike a model file, a checkpoint is
therefore good only for the version that wrote it, and only from a source that you trust.
"""

from __future__ import annotations

import json
import logging
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from mc3_gpu._atomic import replacing
from mc3_gpu._cascade.level import LevelResult
from mc3_gpu._plain import moved

logger = logging.getLogger("mc3_gpu")

INDEX = "checkpoint.json"


class Checkpoint:
    """Without a folder, it keeps nothing."""

    def __init__(self, folder: Any) -> None:
        self.folder = None if folder is None else Path(folder)

    def claim(self, fingerprint: dict[str, str], seed: int) -> int:
        """Bind the folder to this fit, and return the seed that the fit began with."""
        if self.folder is None:
            return seed
        index = self.folder / INDEX
        if not index.exists():
            if any(self.folder.glob("pass-*-level-*.pkl")):
                raise ValueError(self._refusal("fit"))
            self.folder.mkdir(parents=True, exist_ok=True)
            with replacing(index) as file:
                file.write(json.dumps({"fingerprint": fingerprint, "seed": seed}).encode())
            return seed
        try:
            found = json.loads(index.read_bytes())
            differing = [k for k, value in fingerprint.items() if found["fingerprint"][k] != value]
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(self._refusal("program, or is damaged")) from error
        if differing:
            raise ValueError(self._refusal(f"fit (other {' and '.join(differing)})"))
        return int(found["seed"])

    def load(self, iteration: int, level: int, xp: Any) -> LevelResult | None:
        path = self._path(iteration, level)
        if path is None or not path.exists():
            return None
        try:
            result = pickle.loads(path.read_bytes())
        except (pickle.UnpicklingError, EOFError) as error:
            raise ValueError(f"{path} is damaged. Delete it to refit that level.") from error
        logger.info("Level %d: taken from the checkpoint.", level)
        return moved(result, xp)

    def save(self, iteration: int, level: int, result: LevelResult) -> None:
        path = self._path(iteration, level)
        if path is not None:
            with replacing(path) as file:
                pickle.dump(moved(result, np), file, pickle.HIGHEST_PROTOCOL)

    def _path(self, iteration: int, level: int) -> Path | None:
        return self.folder and self.folder / f"pass-{iteration}-level-{level}.pkl"

    def _refusal(self, origin: str) -> str:
        return (
            f"The checkpoint in {self.folder} comes from another {origin}. "
            "Name an empty folder, or delete this one to start again."
        )
