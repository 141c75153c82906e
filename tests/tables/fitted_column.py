"""What the tests of each kind of column share."""

import numpy as np
import pandas as pd

from mc3_gpu._tables import TableEncoder

nan = np.nan
NOISE = np.random.default_rng(0).normal(size=200)
TIMES = pd.Timestamp("1969-01-01") + pd.to_timedelta(
    np.random.default_rng(0).integers(60 * 24 * 365 * 60, size=200), "min"
)


class FittedColumn:
    """An encoder fitted on one column. Calling it transforms other values of that column."""

    def __init__(self, values, name="x"):
        self.name = name
        self.encoder = TableEncoder.fit(pd.DataFrame({name: values}))
        self.kind = self.encoder.describe()["kind"][0]
        self.categories = self.encoder.categories
        self.result = self(values)

    def __call__(self, values):
        return self.encoder.transform(pd.DataFrame({self.name: values}))
