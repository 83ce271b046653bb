"""An SVG bar chart that is legible on a light or a dark background."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

_LABEL_WIDTH, _MAX_BAR_WIDTH, _ROW_HEIGHT, _TOP_MARGIN = 200, 440, 26, 34


class Bar(NamedTuple):
    label: str
    value: float
    is_highlighted: bool


def render_bar_chart(title: str, bars: Sequence[Bar]) -> str:
    max_value = max(bar.value for bar in bars)
    elements = []
    for index, bar in enumerate(bars):
        y = _TOP_MARGIN + index * _ROW_HEIGHT
        width = _MAX_BAR_WIDTH * bar.value / max_value
        colour = "#6672e8" if bar.is_highlighted else "#a3aab8"
        elements += [
            f'<text x="{_LABEL_WIDTH - 10}" y="{y + 13}" text-anchor="end">{escape(bar.label)}</text>',
            f'<rect x="{_LABEL_WIDTH}" y="{y}" width="{width:.1f}" height="18" rx="3" fill="{colour}"/>',
            f'<text x="{_LABEL_WIDTH + width + 6:.1f}" y="{y + 13}">{bar.value:.0f}</text>',
        ]
    size = f'width="{_LABEL_WIDTH + _MAX_BAR_WIDTH + 50}" height="{_TOP_MARGIN + len(bars) * _ROW_HEIGHT}"'
    svg_tag = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#768094">'
    heading = f'<text x="{_LABEL_WIDTH}" y="18" font-weight="bold">{escape(title)}</text>'
    return "\n".join((svg_tag, heading, *elements, "</svg>\n"))
