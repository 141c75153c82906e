"""Finds the code in the README and under docs/, and runs it as a reader would.

    python -m tests.docs.pages

runs the pages that show their results, and writes their outputs and pictures anew. A `text` block
right after a block of code is its output. The picture img/NAME.png or img/tutorial-NAME.png is the
NAME.png that the code saves, or else the top of its NAME.html, which takes Chromium.
"""

from __future__ import annotations

import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

from mc3_gpu._cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_RESULTS = [ROOT / f"docs/{name}.md" for name in ("tutorial", "plots", "customers-and-time")]

# Every Python block is run, and of a shell block every line that starts with `mc3`, so no install
# and no benchmark. The only exceptions are those that match one of these.
NOT_RUN = {
    "needs a GPU": r"""device=["']cuda|--device cuda|dask_cuda""",
    "needs pretrained weights": r"""["'](extreme|tabicl|embedding)["']|--preset extreme""",
    "needs other machines": r"--scheduler",
}
SHELLS = ("sh", "bash", "shell", "console", "")
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$(?:\n\n```text\n(.*?)^```$)?", re.M | re.S)
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
KAGGLE_FOLDER = re.compile(r"/kaggle/input/[\w-]+/")


@dataclass
class Example:
    page: Path
    line: int
    code: str
    is_command: bool = False
    output: slice | None = None
    """Where in the page its output stands."""

    def __str__(self) -> str:
        return f"{self.page.name}:{self.line}"

    @property
    def skip_reason(self) -> str | None:
        return next((why for why, sign in NOT_RUN.items() if re.search(sign, self.code)), None)

    @property
    def arguments(self) -> list[str]:
        return shlex.split(KAGGLE_FOLDER.sub("", self.code), comments=True)[1:]

    def compiled(self):
        return compile("\n" * (self.line - 1) + self.code, str(self.page), "exec")

    def run(self, names: dict) -> str:
        """Run it, and return what it prints. It works in the current folder and in `names`."""
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if self.is_command:
                status = main(self.arguments)
                assert status == 0, f"{self}: `{self.code}` ended with status {status}"
            else:
                exec(self.compiled(), names)
        return printed.getvalue()


def examples(page: Path) -> list[Example]:
    text, found = page.read_text("utf-8"), []
    for fence in FENCE.finditer(text):
        language, code = fence[1], textwrap.dedent(fence[2])
        line = text.count("\n", 0, fence.start(2)) + 1
        if language in ("python", "py"):
            output = None if fence[3] is None else slice(*fence.span(3))
            found.append(Example(page, line, code, output=output))
        elif language in SHELLS:
            for offset, row in enumerate(code.replace("\\\n", " ").splitlines()):
                commands = (part.strip().lstrip("!$ ") for part in row.split("&&"))
                ours = [command for command in commands if command.startswith("mc3 ")]
                found += [Example(page, line + offset, command, True) for command in ours]
    return found


def pictures(page: Path) -> dict[Path, Path]:
    """Map each picture of the page to the file in the current folder that it shows."""
    found = {}
    for link in re.findall(r"\]\((img/.*?\.png)\)", page.read_text("utf-8")):
        made = Path(Path(link).name.removeprefix("tutorial-"))
        found[page.parent / link] = made if made.exists() else made.with_suffix(".html")
    return found


def run_chromium(html: Path, *options: str) -> str:
    """Open a local file in a headless browser, and return what the browser prints."""
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--hide-scrollbars"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += [f"--user-data-dir={html.resolve().with_name('profile')}"]
    command = [CHROMIUM, *flags, *options, html.resolve().as_uri()]
    return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout


def take_screenshot(html: Path, picture: Path) -> None:
    if not CHROMIUM:
        raise SystemExit(f"{picture.name} needs Chromium on the PATH.")
    run_chromium(html, "--window-size=860,800", f"--screenshot={picture}")


def regenerate(page: Path) -> None:
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    printed = [(example.output, example.run(names)) for example in examples(page)]
    for place, output in reversed(printed):
        if place is not None:
            lines = "".join(f"{line.rstrip()}\n" for line in output.splitlines())
            text = text[: place.start] + lines + text[place.stop :]
    page.write_text(text, "utf-8")
    for picture, made in pictures(page).items():
        (take_screenshot if made.suffix == ".html" else shutil.copyfile)(made, picture)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for page in WITH_RESULTS:
            regenerate(page)
