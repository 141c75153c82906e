"""Figures printed in Table 1 of Chakraborty, Chandhok and Subrahmanian (PAKDD 2017).

Its "AUC" comes from hard labels. Susy and Sensor are left out: our copies of them are partial.
"""

from __future__ import annotations

import pandas as pd

TABLE_1 = pd.DataFrame.from_dict(
    {
        "titanic": (0.66, 0.67, 0.66),
        "spambase": (0.93, 0.95, 0.95),
        "magic": (0.55, 0.56, 0.56),
        "creditcard": (0.67, 0.70, 0.67),
        "adult": (0.78, 0.83, 0.80),
        "diabetes": (0.64, 0.65, 0.65),
        "iris": (0.97, 0.98, 0.98),
        "segment": (0.98, 0.98, 0.98),
        "waveform": (0.89, 0.91, 0.90),
        "satimage": (0.92, 0.95, 0.94),
        "letter": (0.49, 0.54, 0.50),
    },
    orient="index",
    columns=["printed baseline", "printed MC3-R", "printed MC3-S"],
)
