"""Draws docs/performance.svg from the table of speeds in docs/performance.md."""

from __future__ import annotations

import html
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
HEADER = "| Trainer | Tokens/s |"
WIDTH, LEFT, RIGHT = 720, 270, 110
ROW, BAR = 26, 16
STYLE = (
    "text{font:13px system-ui,sans-serif;fill:#1f2328}"
    ".ours{fill:#0969da}.peer{fill:#afb8c1}.page{fill:#fff}"
)


def read_table(page: str) -> list[tuple[str, float]]:
    table = page[page.index(HEADER) :].partition("\n\n")[0]
    cells = (line.split("|") for line in table.splitlines()[2:])
    return [(row[1].strip(), float(row[2])) for row in cells]


def draw(rows: list[tuple[str, float]]) -> str:
    """A bar for each row. The first row is xlaunch's."""
    scale = (WIDTH - LEFT - RIGHT) / max(speed for _, speed in rows)
    height = ROW * len(rows) + 18
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img">',
        "<title>Tokens per second of xlaunch and its peers</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="page" width="{WIDTH}" height="{height}" rx="6"/>',
    ]
    for index, (name, speed) in enumerate(rows):
        top, length = 14 + index * ROW, round(speed * scale)
        fill, baseline = "peer" if index else "ours", top + BAR - 3
        lines += [
            f'<text x="{LEFT - 8}" y="{baseline}" text-anchor="end">{html.escape(name)}</text>',
            f'<rect class="{fill}" x="{LEFT}" y="{top}" width="{length}" height="{BAR}"/>',
            f'<text x="{LEFT + length + 6}" y="{baseline}">{speed:.0f} tokens/s</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])


def chart() -> str:
    return draw(read_table((DOCS / "performance.md").read_text()))


if __name__ == "__main__":
    (DOCS / "performance.svg").write_text(chart())
