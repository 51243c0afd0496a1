"""Horizontal bar charts as SVG. They have no background, and read on light and dark pages."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

TEXT_COLOUR = "#737d88"  # Of equal contrast with white and with near black.
PANEL_WIDTH, LABEL_WIDTH, LONGEST_BAR = 410, 150, 195
TITLE_HEIGHT, HEADING_HEIGHT, BAR_PITCH, BAR_HEIGHT = 40, 28, 19, 14


class Bar(NamedTuple):
    label: str
    value: float
    text: str
    colour: str


class Group(NamedTuple):
    heading: str
    bars: Sequence[Bar]


class Panel(NamedTuple):
    """All its bars start at zero, and have one scale."""

    title: str
    subtitle: str
    groups: Sequence[Group]

    @property
    def height(self) -> int:
        return TITLE_HEIGHT + sum(HEADING_HEIGHT + BAR_PITCH * len(g.bars) for g in self.groups)


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style and " "}{style}>{escape(words)}</text>'


def _elements(panel: Panel, left: int) -> Iterator[str]:
    yield _text(left, 16, panel.title, 'font-size="15" font-weight="bold"')
    yield _text(left, 34, panel.subtitle)
    scale = LONGEST_BAR / max(bar.value for group in panel.groups for bar in group.bars)
    start, y = left + LABEL_WIDTH, TITLE_HEIGHT
    for group in panel.groups:
        y += HEADING_HEIGHT
        yield _text(left, y - 7, group.heading, 'font-weight="bold"')
        for bar in group.bars:
            length, baseline = bar.value * scale, y + BAR_HEIGHT - 2
            yield _text(start - 8, baseline, bar.label, 'text-anchor="end"')
            size = f'width="{length:.1f}" height="{BAR_HEIGHT}"'
            yield f'<rect x="{start}" y="{y}" {size} rx="2" fill="{bar.colour}"/>'
            yield _text(start + length + 6, baseline, bar.text)
            y += BAR_PITCH


def draw(panels: Sequence[Panel]) -> str:
    """Side by side."""
    width, height = PANEL_WIDTH * len(panels), max(panel.height for panel in panels) + 4
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" fill="{TEXT_COLOUR}" font-size="13" '
        'font-family="Helvetica, Arial, Liberation Sans, sans-serif">',
        f"<title>{escape('; '.join(panel.title for panel in panels))}</title>",
    ]
    for place, panel in enumerate(panels):
        lines += _elements(panel, place * PANEL_WIDTH + 2)
    return "\n".join([*lines, "</svg>\n"])
