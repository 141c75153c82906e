"""What a notebook shows of a fitted model."""

from __future__ import annotations

from html import escape
from typing import Any

from mc3_gpu._after_fit.leaderboard import get_scoring_name

SHOWN = ["level", "learner", "weight", "score", "auc", "log_loss", "accuracy", "role"]
MAX_CLASSES_NAMED = 6


def summary(model: Any) -> str:
    """HTML, in which the user's names stay text: for the browser, and for MathJax too."""
    classes = [str(label) for label in model.classes_.tolist()]
    named = f" ({', '.join(classes)})" if len(classes) <= MAX_CLASSES_NAMED else ""
    facts = f"{model.n_features_in_:,} columns, {len(classes)} classes{named}"
    if hasattr(model, "leaderboard"):
        score = f"out-of-fold {get_scoring_name(model.scoring)} {model.oof_score_:.4f}"
        facts = f"{len(model.folds_):,} rows, {facts}"
        table = model.leaderboard().reindex(columns=SHOWN)
    else:
        score = f"agrees with its ensemble on {model.report_['agreement']['student']:.1%} of rows"
        table = model.report_.reset_index(names="model")
    lines = table.to_html(index=False, float_format="{:.4f}".format, na_rep="", border=0)
    warnings = "".join(
        f"<p><b>Warning:</b> {escape(text)}</p>" for text in model._notes.get("warnings", [])
    )
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(type(model).__name__)}</b>: '
        f"{escape(score)}<br>{escape(facts)}</p>{warnings}{lines}</div>"
    )
