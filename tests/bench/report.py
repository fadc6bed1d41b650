"""Tables for the terminal and the manual, and the manual's chart."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/performance.md"
COLOURS = ["#0b6bcb", "#6b7785", "#a3adb8", "#d0d6dd"]


def row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def header(*cells: str) -> Iterator[str]:
    yield row(*cells)
    yield "|" + "---|" * len(cells)


def judged(figure: str, is_met: bool) -> str:
    return figure if is_met else f"{figure} **(miss)**"


def publish(part: str, lines: Iterable[str]) -> None:
    """Replaces what stands between the part's two markers in the manual."""
    block = "\n".join([f"<!-- {part} -->", "", *lines, "", f"<!-- /{part} -->"])
    markers = re.compile(f"<!-- {part} -->.*<!-- /{part} -->", re.DOTALL)
    page, count = markers.subn(lambda _: block, PAGE.read_text())
    if count != 1:
        raise SystemExit(f"{PAGE} has no markers for {part}")
    PAGE.write_text(page)


def publish_chart(title: str, groups: Mapping[str, Mapping[str, float]]) -> None:
    """Draws a group of bars for each case, all to one scale."""
    most = max(value for bars in groups.values() for value in bars.values())
    shapes = [f'<text x="20" y="30" font-size="16" font-weight="600">{title}</text>']
    for index, name in enumerate(next(iter(groups.values()))):
        x = 20 + index * 190
        shapes.append(f'<rect x="{x}" y="46" width="12" height="12" fill="{COLOURS[index]}"/>')
        shapes.append(f'<text x="{x + 18}" y="56">{name}</text>')
    y = 78
    for label, bars in groups.items():
        shapes.append(f'<text x="140" y="{y + len(bars) * 8 + 3}" text-anchor="end">{label}</text>')
        for colour, value in zip(COLOURS, bars.values(), strict=False):
            width = round(value / most * 560)
            shapes.append(f'<rect x="150" y="{y}" width="{width}" height="14" fill="{colour}"/>')
            shapes.append(f'<text x="{156 + width}" y="{y + 11}">{value:,.0f}</text>')
            y += 16
        y += 14
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 780 {y}" role="img" aria-label="{title}"'
        ' font-family="system-ui, sans-serif" font-size="12" fill="#1c2530">'
    )
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    PAGE.with_suffix(".svg").write_text("\n".join([start, background, *shapes, "</svg>\n"]))
