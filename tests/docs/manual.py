"""The manual's pages, taken apart."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
_FENCED = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")


def blocks(text, language):
    return [body for named, body in _FENCED.findall(text) if named == language]


def prose(page):
    return _FENCED.sub("", page.read_text())


def section(name, heading):
    """The text of a page from this heading to the next."""
    return (DOCS / name).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]


def commands(text):
    """Each line of the shell blocks, as words."""
    lines = (line for block in blocks(text, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True) for line in lines]
