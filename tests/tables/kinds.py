"""A random column of every kind, in every spelling that has its own path through the code."""

import datetime
import decimal

import numpy as np
import pandas as pd

WORDS = ["wool", "silk", "linen", "cotton", "denim", "felt", "lace", "satin", "tweed", "nylon"]
CHINESE = ["商店", "包装", "价格", "颜色", "快递", "今天", "尺寸", "卖家", "订单", "东西"]


def every_kind(rng, n):
    """A table with missing values, whose column names start with their expected kind."""
    x = rng.lognormal(7, 1, n).round(2)
    whole = rng.integers(60, size=n)
    times = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(6e7, size=n), "s")
    spans = pd.to_timedelta(rng.integers(-1e5, 1e6, n), "s")
    german = str.maketrans(",.", ".,")

    def some(words, least=2):
        return [rng.choice(words, rng.integers(least, 7), replace=False).tolist() for _ in range(n)]

    columns = {
        "number": x,
        "number, float32": rng.normal(size=n).astype(np.float32),
        "number, far from zero": 1.7e9 + rng.normal(size=n),
        "number, nullable": pd.array(whole, "Int16"),
        "number, decimal": [decimal.Decimal(f"{v:.2f}") for v in x],
        "number, dollars": [f"${v:,.2f}" for v in x],
        "number, currency code": [f"CHF {v:.2f}" for v in x],
        "number, decimal comma": [f"{v / 1000:,.3f}".translate(german) for v in x],
        "number, thousands points": [f"{v:,.{k % 2}f}".translate(german) for k, v in enumerate(x)],
        "number, unit": [f"{v:.1f} km/h" for v in x],
        "number, percent": [f"{k}%" for k in whole],
        "number, unparsed text": [
            str(v) if k else "unknown" for k, v in zip(whole, x, strict=True)
        ],
        "number, duration": spans,
        "number, clock": [datetime.time(k % 24, k) for k in whole],
        "boolean": pd.array(whole > 20, "boolean"),
        "boolean, text": np.where(whole > 30, "TRUE", "false"),
        "date": times,
        "date, zone": times.tz_localize("UTC").tz_convert("America/New_York"),
        "date, objects": times.date,
        "date, periods": times.to_period("M"),
        "date, day first": times.strftime("%d/%m/%Y %H:%M"),
        "date, month first": times.strftime("%m/%d/%y"),
        "date, named month": times.strftime("%B %d, %Y"),
        "category": rng.choice(WORDS, n),
        "category, many": rng.choice([a + b for a in WORDS for b in WORDS[:5]], n),
        "category, mixed": rng.choice(["1", "2", "3+"], n),
        "category, integers": pd.Categorical(whole % 7),
        "category, versions": pd.Categorical(rng.choice(["3.1", "3.10", "038", "38", "x"], n)),
        "category, ordered": pd.Categorical(rng.choice(WORDS, n), WORDS, ordered=True),
        "category, bins": pd.cut(x, [0, 500, 1000, 2000, np.inf]),
        "code": [f"{'ABC'[k % 3]}/{k}/{'PS'[k % 2]}" for k in whole],
        "code, amounts": [f"{v:.1f} {rng.choice(['kg', 'g', 'lb'])}" for v in x],
        "tags": list(map("|".join, some(WORDS))),
        "tags, lists": some(WORDS, 0),
        "list": rng.normal(size=(n, 3)).tolist(),
        "list, arrays": list(rng.normal(size=(n, 3)).round(4)),
        "list, ragged": some(x[:50]),
        "list, intervals": pd.arrays.IntervalArray.from_arrays(x, x + whole + 1),
        "text": [f'"{" ".join(words)}",\nor so' for words in some(WORDS)],
        "text, Chinese": list(map("".join, some(CHINESE, 4))),
    }
    series = {name: pd.Series(values) for name, values in columns.items()}
    return pd.DataFrame({name: s.where(rng.random(n) > 0.1) for name, s in series.items()})
