"""Reports in a real browser: their time, their figures, their layout and any network request.

    python -m bench.report [--rows N] [--segments COL ...] [--out FOLDER] FILE ...

A file is Parquet or CSV, with the label in `target` or else in its last column; an HTML file is
only opened. It needs Playwright, and Chromium on the PATH. The folder gets the model, which a later
run reuses, the report, pictures of it at each width, and a PDF. The status is 1 if a check fails.
"""

from __future__ import annotations

import argparse
import re
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import pandas as pd
from playwright.sync_api import sync_playwright
from sklearn import metrics
from sklearn.model_selection import train_test_split

import mc3_gpu

WIDTHS = (400, 1400)
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
FAULTS = """async () => {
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
  return faults;
}"""


def written(path: Path, args: argparse.Namespace) -> tuple[Path, list[str]]:
    X = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
    y = X.pop("target" if "target" in X else X.columns[-1])
    train = min(args.rows, int(0.75 * len(y)))
    sizes = {"train_size": train, "test_size": train // 3}
    X, new, y, truth = train_test_split(X, y, **sizes, stratify=y, random_state=0)
    if not (model := args.out / f"{path.stem}-{train}.mc3").exists():
        start = time.process_time()
        clf = mc3_gpu.MC3RClassifier(device="cpu", n_jobs=1, random_state=0).fit(X, y)
        model.with_suffix(".seconds").write_text(str(time.process_time() - start))
        clf.save(model)
    clf, page, start = mc3_gpu.load(model), model.with_suffix(".html"), time.process_time()
    clf.report(page, new, truth, [name for name in args.segments if name in X])
    seconds, fit = time.process_time() - start, float(model.with_suffix(".seconds").read_text())
    print(f"{path.stem}: {train:,} rows, fit {fit:.1f} CPU s, report {seconds:.1f} s")
    faults = ["over twice the fit's time"] * (seconds > 2 * fit)
    proba, called = clf.predict_proba(new), clf.predict(new)
    two = proba.shape[1] == 2
    expected = {
        "Accuracy": metrics.accuracy_score(truth, called),
        "AUC": metrics.roc_auc_score(truth, proba[:, 1] if two else proba, multi_class="ovr"),
        "Log loss": metrics.log_loss(truth, proba),
        "Balanced accuracy": metrics.balanced_accuracy_score(truth, called),
    }
    for name, value in expected.items():
        shown = re.search(rf"<tr><th>{name}</th>.*?(\d\.\d+)", page.read_text("utf-8"))
        faults += [f"{name} is not {value:.3f}"] * (not shown or shown[1] != f"{value:.3f}")
    return page, faults


def opened(browser: Any, path: Path) -> list[str]:
    page, faults, address = browser.new_page(), [], path.resolve().as_uri()
    own = (address, "data:")
    page.on("request", lambda r: r.url.startswith(own) or faults.append(f"asks for {r.url}"))
    page.on("console", lambda message: faults.append(f"console: {message.text[:200]}"))
    page.goto(address)
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 900})
        faults += [f"at {width}, {fault}" for fault in page.evaluate(FAULTS)]
        page.screenshot(path=path.with_name(f"{path.stem}-{width}.png"), full_page=True)
    page.pdf(path=path.with_suffix(".pdf"), format="A4")
    page.close()
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--rows", type=int, default=6000, help="training rows, at most")
    parser.add_argument("--segments", nargs="*", default=[], metavar="COL")
    parser.add_argument("--out", type=Path, default=Path("bench/out/report"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        parser.error("Chromium is not on the PATH")
    pages = [(p, []) if p.suffix == ".html" else written(p, args) for p in args.files]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        for path, faults in pages:
            faults += opened(browser, path)
            print(f"{path.stem}: {len(faults)} faults", *faults[:10], sep="\n  ")
    return int(any(faults for _, faults in pages))


if __name__ == "__main__":
    sys.exit(main())
