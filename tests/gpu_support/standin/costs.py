"""What one call costs in the real CuPy, as read from its source, where it is not one launch."""

import numpy as np

# Launches, and waits. The host waits where a result's size or an input's check depends on the data.
COSTS = {
    **dict.fromkeys(("argwhere", "flatnonzero", "nonzero"), (3, 1)),
    **dict.fromkeys(("compress", "extract", "trim_zeros", "histogram"), (4, 1)),
    **dict.fromkeys(("unique", "unique_values", "union1d"), (7, 1)),
    **dict.fromkeys(("unique_all", "unique_counts", "unique_inverse"), (10, 1)),
    **dict.fromkeys(("setdiff1d", "intersect1d"), (20, 3)),
    **dict.fromkeys(("eigh", "eigvalsh", "lstsq", "pinv", "svd"), (3, 1)),
    **dict.fromkeys(("nanmax", "nanmin"), (3, 1)),
    **dict.fromkeys(("bincount", "unravel_index"), (5, 2)),
    "argpartition": (9, 2),
    **dict.fromkeys(("solve", "inv", "qr"), (4, 0)),
    **dict.fromkeys(("sort", "argsort", "partition", "cholesky"), (3, 0)),
    **dict.fromkeys(("var", "std", "cumsum", "eye", "identity"), (2, 0)),
}
JOINING = {"concatenate", "stack", "hstack", "vstack", "column_stack"}
COPYING = {"array", "ascontiguousarray", "astype", "copy", "ravel", "reshape", "tile"}
PRECOMPILED = {"matmul", "sort", "argsort", "eigh", "cholesky", "solve", "zeros", "zeros_like"}
MAX_COPIED_SINGLY = 8
# Before 14.2, CuPy's unweighted bincount overflows an offset near this size on a large GPU.
MAX_BINS = 8_000_000


def launches(name, args=()):
    """`args` are host values."""
    if name in JOINING and len(args[0]) <= MAX_COPIED_SINGLY:
        return len(args[0])
    if name == "matmul" and max(np.ndim(arg) for arg in args[:2]) > 2:
        _refuse_dot_products(args[0].shape[-2:-1] == args[1].shape[-1:] == (1,), len(args[0]))
        return 1 + sum(not arg.flags.c_contiguous for arg in args[:2])  # which it copies
    if name == "einsum" and len(args) == 3:
        *inputs, output = map(set, args[0].replace("->", ",").split(","))
        _refuse_dot_products(bool(output) and output <= set.intersection(*inputs), len(args[1]))
    if name in ("getitem", "setitem"):
        n_arrays = sum(isinstance(part, np.ndarray) for part in args)
        return 1 if n_arrays < 2 else 2 + n_arrays  # which it first joins into one index
    return COSTS.get(name, (1, 0))[0]


def variants(name, args, result):
    """Estimate the kernels that CuPy compiles for a call: one for each operation, dtype and layout.

    It treats contiguous arrays of one shape as flat. Sorts, cuBLAS and cuSOLVER are precompiled.
    """
    if name in PRECOMPILED:
        return []
    args = args[0] if name in JOINING else args
    arrays = [getattr(arg, "_host", arg) for arg in args]
    arrays = [array for array in arrays if isinstance(array, np.ndarray)]
    flat = len({a.shape for a in arrays}) == 1 and all(a.flags.c_contiguous for a in arrays)
    layouts = tuple((a.dtype.char, 1 if flat else max(1, a.squeeze().ndim)) for a in arrays)
    output = None if result is None else (result.dtype.char, result.ndim > 0)
    if name in JOINING or name in COPYING:
        return [("copy", layout, output) for layout in layouts]
    return [(name, layouts, output, step) for step in range(COSTS.get(name, (1, 0))[0])]


def waits(name, args):
    return COSTS.get("nonzero" if name == "where" and len(args) == 1 else name, (1, 0))[1]


def _refuse_dot_products(batched, count):
    if batched and count > 1:
        raise TypeError("CuPy makes each of these dot products a matrix product. Multiply and sum.")
