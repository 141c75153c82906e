"""A strict stand-in for cuDF's DataFrame and Series, over pandas and the CuPy stand-in.

It has only what the project uses, and refuses implicit trips to the host as cuDF does.
`to_pandas` is counted as a download.
"""

import sys
import types

import numpy as np
import pandas as pd


def cudf_for(cupy):
    """The real cuDF beside the real CuPy (None if it is not installed), or else the stand-in."""
    if hasattr(cupy, "counters"):
        return types.SimpleNamespace(DataFrame=DataFrame, Series=Series)
    try:
        import cudf
    except ImportError:
        return None
    return cudf


class _Frame:
    __module__ = "cudf.core.frame"

    def __init__(self, data):
        self._data = data

    def __len__(self):
        return len(self._data)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a host NumPy array via __array__ is not allowed.")

    def __iter__(self):
        raise TypeError(f"{type(self).__name__} object is not iterable.")

    @property
    def shape(self):
        return self._data.shape

    def to_pandas(self):
        sys.modules["cupy"].counters.count_download(self.shape)
        return self._data.copy()


class Index(_Frame):
    pass


class Series(_Frame):
    @property
    def dtype(self):
        """cuDF keeps nulls in a mask, under a plain NumPy dtype."""
        return getattr(self._data.dtype, "numpy_dtype", self._data.dtype)

    @property
    def dt(self):
        return types.SimpleNamespace(tz_convert=lambda tz: Series(self._data.dt.tz_convert(tz)))

    def astype(self, dtype):
        if self.dtype.kind in "Mm" and dtype == "float64":
            raise TypeError(f"Cannot cast {self.dtype} to dtype {dtype}")
        if self.dtype.kind in "Mm" and dtype == "int64":
            return Series(self._data.astype("int64").astype("Int64").mask(self._data.isna()))
        return Series(self._data.astype(dtype))

    def to_cupy(self, dtype=None, copy=False, na_value=None):
        if self.dtype.kind not in "biuf":
            raise TypeError(f"CuPy does not support {self.dtype}.")
        if self._data.isna().any() and (na_value is None or self.dtype.kind != "f"):
            raise ValueError("Column must have no nulls.")
        return _on_device(self._data.to_numpy(dtype or self.dtype, na_value=na_value))

    def factorize(self, sort=False, use_na_sentinel=True):
        codes, distinct = self._data.factorize(sort=sort, use_na_sentinel=use_na_sentinel)
        smallest = np.min_scalar_type(-max(1, len(distinct)))
        return _on_device(codes.astype(smallest)), Index(distinct)


class DataFrame(_Frame):
    @property
    def columns(self):
        return self._data.columns

    @property
    def dtypes(self):
        return pd.Series([self.iloc[:, i].dtype for i in range(self.shape[1])], self.columns)

    @property
    def iloc(self):
        return _Columns(self._data)

    def take(self, indices, axis=0):
        return DataFrame(self._data.take(indices, axis))


class _Columns:
    def __init__(self, data):
        self._data = data

    def __getitem__(self, key):
        rows, column = key
        return Series(self._data.iloc[rows, int(column)])


def _on_device(array):
    """cuDF's data is on the device already, so this is no upload."""
    cupy = sys.modules["cupy"]
    result = cupy.asarray(array)
    cupy.counters.uploads.pop()
    return result
