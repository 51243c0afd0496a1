"""The README and the pages in docs/: their prose, headings and code blocks."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    name: str
    """The page and the heading above it, as in "engine#pinning"."""
    language: str
    code: str


def without_code(text):
    return _BLOCK.sub("", text)


def anchors(text):
    """Of its headings, as GitHub makes them."""
    headings = re.findall(r"^#+ (.*)$", without_code(text), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def blocks(*languages):
    """Those in these languages, or all."""
    found = []
    for page in PAGES:
        text = page.read_text()
        for match in _BLOCK.finditer(text):
            heading = anchors(text[: match.start()])[-1]
            found.append(Block(f"{page.stem}#{heading}", *match.groups()))
    return [block for block in found if not languages or block.language in languages]


def name_of(block):
    return block.name


def sources(*folders):
    """The text of all the code in these folders."""
    suffixes = {".c", ".cc", ".h", ".hpp", ".py"}
    files = [file for folder in folders for file in (ROOT / folder).rglob("*")]
    return "\n".join(file.read_text() for file in files if file.suffix in suffixes)
