"""The report in a real browser: nothing overflows, overlaps, is cut off or comes from elsewhere."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest

from mc3_gpu import MC3RClassifier, MC3Regressor
from tests.docs.pages import CHROMIUM, run_chromium

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="It needs Chromium.")]

WIDTHS = (400, 1400)
FIND_FAULTS = """(window) => {
  const {document, innerWidth} = window;
  const faults = [], box = (e) => e.getBoundingClientRect();
  const name = (e) => e.tagName + ' ' + e.textContent.trim().slice(0, 30);
  for (const e of document.body.querySelectorAll('*')) {
    if (box(e).right > innerWidth + 1 || box(e).left < -1) faults.push('off the page: ' + name(e));
    if (e.clientWidth && e.scrollWidth > e.clientWidth + 1) faults.push('overflows: ' + name(e));
  }
  for (const image of [...document.images]) {
    if (!image.naturalWidth) faults.push('broken: ' + image.alt);
    // The picture's own text can be measured only outside the image.
    const bytes = Uint8Array.from(atob(image.src.split(',')[1]), (c) => c.charCodeAt(0));
    const source = new TextDecoder().decode(bytes);
    const parsed = new DOMParser().parseFromString(source, 'image/svg+xml');
    const svg = document.body.appendChild(parsed.documentElement), frame = box(svg);
    const texts = [...svg.querySelectorAll('text')], where = ' in ' + image.alt.split('.')[0];
    const slanted = (e) => /rotate\\(-45/.test(e.getAttribute('transform'));
    texts.forEach((text, i) => {
      const a = box(text), out = Math.max(
        frame.left - a.left, a.right - frame.right, frame.top - a.top, a.bottom - frame.bottom);
      if (out > 1) faults.push('cut off: ' + name(text) + where);
      for (const other of slanted(text) ? [] : texts.slice(0, i).filter((e) => !slanted(e))) {
        const b = box(other), x = Math.min(a.right, b.right) - Math.max(a.left, b.left);
        const y = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
        if (x > 2 && y > 2) faults.push('overlap: ' + name(text) + ', ' + name(other) + where);
      }
    });
    svg.remove();
  }
  for (const {name} of window.performance.getEntriesByType('resource')) faults.push(name);
  return faults;
}"""


def find_faults(pages, folder):
    """Open each page's HTML in a frame of each width, and return a list of faults for each."""
    frames = "".join(
        f'<iframe width={width} height=900 srcdoc="{html.escape(page)}"></iframe>'
        for page in pages
        for width in WIDTHS
    )
    script = f"document.body.textContent = JSON.stringify(Array.from(frames).map({FIND_FAULTS}))"
    (path := folder / "frames.html").write_text(
        f"<meta charset=utf-8><script>onload = () => {{{script}}}</script><body>{frames}", "utf-8"
    )
    body = re.search(r"<body>(.*)</body>", run_chromium(path, "--dump-dom"), re.S)[1]
    return json.loads(html.unescape(body))


def test_reports_fit_a_phone_and_a_desktop(tmp_path):
    rng, pages = np.random.default_rng(0), []
    X = pd.DataFrame(
        rng.normal(size=(400, 3)),
        columns=["tenure", "客户累计支付的全部服务费用总额" * 2, "a long name " * 4],
    )
    X["contract"] = rng.choice(["Month-to-month", "One year", "Two years, paid in advance"], 400)
    for n_classes in (2, 5):
        y = "class " + pd.qcut(X["tenure"] + rng.normal(size=400), n_classes, False).astype(str)
        clf = MC3RClassifier(["lda", "naive_bayes"], max_levels=1, n_jobs=1).fit(X[:300], y[:300])
        clf.report(tmp_path / "report.html", X[300:], y[300:], segments=["contract"])
        pages.append((tmp_path / "report.html").read_text("utf-8"))
    y = 1e6 * np.exp(X["tenure"] + rng.normal(size=400))
    reg = MC3Regressor(["linear", "knn"], max_levels=1, n_jobs=1).fit(X[:300], y[:300])
    reg.report(tmp_path / "report.html", X[300:], y[300:], segments=["contract"], show_rows=True)
    pages.append((tmp_path / "report.html").read_text("utf-8"))
    *found, narrow, wide = find_faults([*pages, "<p style='width: 600px'>Too wide</p>"], tmp_path)
    assert found == [[]] * 6
    assert (narrow, wide) == (["off the page: P Too wide"], [])
