"""Weights and tables for the pretrained learners' tests, and the model file that holds both.

`python -m tests.learners.pretrained.support FOLDER` writes that file. Never rewrite a released one.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from mc3_gpu import MC3RClassifier
from mc3_gpu._after_fit.saving.archive import VERSION

MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
FIXTURES = Path(__file__).parents[2] / "after_fit" / "saving" / "fixtures" / "pretrained"
TINY = {
    "embed_dim": 8,
    "row_num_cls": 1,
    "col_num_inds": 4,
    "ff_factor": 1,
    "col_ssmax": False,
    "icl_ssmax": False,
    "zero_init": False,
    **{f"{part}_num_blocks": 1 for part in ("col", "row", "icl")},
    **{f"{part}_nhead": 2 for part in ("col", "row", "icl")},
}
KINDS = {
    "animal": "dog cat horse rabbit tiger sheep goat wolf zebra monkey lion deer",
    "food": "bread cheese soup pasta pizza rice salad cake butter noodles pie sandwich",
    "vehicle": "truck bus tram bicycle van taxi tractor scooter ferry jeep lorry motorbike",
}


def write_checkpoint(path, seed=0):
    """TabICL's own network, tiny and untrained."""
    import torch
    from tabicl._model.tabicl import TabICL

    torch.manual_seed(seed)
    torch.save({"config": TINY, "state_dict": TabICL(**TINY).state_dict()}, path)
    return path


def remarks(words=slice(0, 8)):
    """The label is the kind of thing that a sentence names, which only its meaning tells."""
    frames = ("we saw the {} there", "my uncle likes that {}", "is this your {} or not")
    rows = [
        (frame.format(word), kind)
        for frame in frames
        for kind, names in KINDS.items()
        for word in names.split()[words]
    ]
    texts, kinds = zip(*rows, strict=True)
    return pd.DataFrame({"remark": texts, "visits": np.arange(len(rows)) % 5}), np.array(kinds)


def write(folder):
    os.environ["MC3_WEIGHTS"] = folder
    write_checkpoint(Path(folder) / "tiny.ckpt")
    tune = {
        "embedding": {"model": [MINI_LM]},
        "tabicl": {"model": ["tiny.ckpt"], "max_rows": [30], "n_estimators": [2]},
    }
    model = MC3RClassifier(list(tune), tune=tune, cv=2, max_levels=1, combiner="vote")
    path = Path(folder) / f"v{VERSION}-pretrained.mc3"
    model.set_params(random_state=0).fit(*remarks()).save(path)
    probas = model.learner_proba(remarks(slice(8, None))[0])
    np.save(path.with_suffix(".npy"), np.stack(list(probas.values())))


if __name__ == "__main__":
    write(sys.argv[1])
