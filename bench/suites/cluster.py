"""Measure ensemble clustering: its quality, LWEA's speed and LWGP's scaling.

The data folder's clusterings/NAME.npz holds the authors' base clusterings and the true classes.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from scipy.stats import entropy
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from bench import ROOT
from bench.datasets import data_folder
from bench.timing import GIB, in_fresh_process, peak_bytes, timed
from mc3_gpu.cluster import LocallyWeightedClustering, consensus_labels

# Mean NMI of 100 draws of 10 clusterings, from Huang, Wang and Lai (2018).
PUBLISHED = {
    "segment": {"eac": 0.599, "lwea": 0.621, "lwgp": 0.629},
    "satimage": {"eac": 0.559, "lwea": 0.616, "lwgp": 0.644},
    "pendigits": {"eac": 0.697, "lwea": 0.769, "lwgp": 0.774},
    "letter": {"eac": 0.365, "lwea": 0.416, "lwgp": 0.411},
}
nmi = partial(normalized_mutual_info_score, average_method="max")
consensus = partial(consensus_labels, device="cpu", random_state=0)


def read_pool(name: str) -> tuple[list[np.ndarray], np.ndarray, int]:
    """Return ten ensembles of ten clusterings, the true classes and their number."""
    pool = np.load(data_folder() / "clusterings" / f"{name}.npz")
    return np.split(pool["members"], 10, axis=1), pool["truth"], len(np.unique(pool["truth"]))


def plain_lwea(members: np.ndarray, n_clusters: int, theta: float = 0.4) -> np.ndarray:
    """Compute LWEA by its definition, with an n x n matrix and SciPy's linkage."""
    n_rows, n_members = members.shape
    blocks = [column[:, None] == np.unique(column) for column in members.T]
    incidence = np.hstack(blocks).astype(float)
    held = sparse.csr_array(incidence)
    uncertainty = sum(entropy(held.T @ block, base=2, axis=1) for block in blocks)
    weighted = held @ sparse.diags_array(np.exp(-uncertainty / (theta * n_members)) / n_members)
    distance = np.empty((n_rows, n_rows))
    for start in range(0, n_rows, 64):
        distance[start : start + 64] = 1 - (weighted @ incidence[start : start + 64].T).T
    condensed = squareform(distance, checks=False)
    del distance
    return fcluster(linkage(condensed, "average"), n_clusters, "maxclust")


def quality(sets: Sequence[str] = tuple(PUBLISHED)) -> pd.DataFrame:
    """Measure each method's mean NMI with the true classes, beside the published value."""
    rows = []
    for name in sets:
        ensembles, y, k = read_pool(name)
        row = {"pool": name, "base": np.mean([nmi(y, c) for c in np.hstack(ensembles).T])}
        for method, value in PUBLISHED[name].items():
            row[method] = np.mean([nmi(y, consensus(e, k, method)) for e in ensembles])
            row[f"{method} published"] = value
        rows.append(row)
    return pd.DataFrame(rows)


def speed(sets: Sequence[str] = tuple(PUBLISHED)) -> None:
    """Time LWEA against the plain computation, on each pool's first two ensembles."""
    for name in sets:
        ensembles, _, k = read_pool(name)
        for members in ensembles[:2]:
            ours, _, our_time = timed(consensus, members, k, "lwea")
            plain, _, plain_time = timed(plain_lwea, members, k)
            print(
                f"{name}: {len(np.unique(members, axis=0))} distinct of {len(members)} rows, "
                f"{our_time:.2f} s against {plain_time:.2f} s ({plain_time / our_time:.1f}x), "
                f"adjusted Rand index {adjusted_rand_score(ours, plain)}"
            )


def generate_ensemble(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Generate ten clusterings that split ten classes at random, with a fifth of labels redrawn.

    Nearly all label vectors differ, so merging them would gain nothing.
    """
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=n_rows)
    members = np.empty((n_rows, 10), np.int64)
    for member in range(10):
        parts = member + 1
        members[:, member] = y * parts + rng.integers(parts, size=n_rows)
        redrawn = rng.random(n_rows) < 0.2
        members[redrawn, member] = rng.integers(10 * parts, size=redrawn.sum())
    return members, y


def run_lwgp(n_rows: int) -> dict[str, float]:
    members, y = generate_ensemble(n_rows)
    labels, _, seconds = timed(consensus, members, 10, "lwgp")
    peak = peak_bytes() / GIB
    return {"rows": n_rows, "cpu_seconds": seconds, "peak_gib": peak, "nmi": nmi(y, labels)}


def scaling(rows: Sequence[int] = (50_000, 500_000, 5_000_000)) -> pd.DataFrame:
    """Time LWGP at each size in a fresh process, whose peak memory includes the input."""
    return pd.DataFrame([in_fresh_process(run_lwgp, n_rows) for n_rows in rows])


def picture(out: Path = ROOT / "docs" / "img") -> None:
    """Draw the picture of docs/clustering.md."""
    import matplotlib.pyplot as plt

    X, _ = make_moons(1500, noise=0.12, random_state=0)
    model = LocallyWeightedClustering(2, random_state=0).fit(X)
    figure, axes = plt.subplots(1, 3, figsize=(9, 2.5), layout="constrained")
    panels = (
        ("One of the k-means runs", model.members_[:, 1] % 20, "tab20"),
        ("Consensus", model.labels_, "Paired"),
        ("Reliability", model.reliability_, "viridis"),
    )
    for axis, (title, colour, palette) in zip(axes, panels, strict=True):
        dots = axis.scatter(*X.T, c=colour, cmap=palette, s=6, linewidths=0)
        axis.set(title=title, xticks=[], yticks=[])
    figure.colorbar(dots)
    figure.savefig(out / "clustering.png", dpi=72)


PARTS = (quality, speed, scaling, picture)
