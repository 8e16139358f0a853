"""Draws docs/performance.svg from the table of speeds in docs/performance.md."""

from __future__ import annotations

import html
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
HEADER = "| Work | Peer | xlaunch, tokens/s | Peer, tokens/s |"
WIDTH, LEFT, RIGHT = 720, 270, 110
ROW, BAR = 44, 15
STYLE = (
    "text{font:13px system-ui,sans-serif;fill:#1f2328}.faint{fill:#59636e}"
    ".ours{fill:#0969da}.peer{fill:#afb8c1}.page{fill:#fff}"
)


def read_table(page: str) -> list[tuple[str, str, float, float]]:
    table = page[page.index(HEADER) :].partition("\n\n")[0]
    cells = (line.replace("`", "").split(" | ") for line in table.splitlines()[2:])
    return [(row[0].lstrip("| "), row[1], float(row[2]), float(row[3])) for row in cells]


def draw(rows: list[tuple[str, str, float, float]]) -> str:
    scale = (WIDTH - LEFT - RIGHT) / max(max(ours, theirs) for _, _, ours, theirs in rows)
    height = ROW * len(rows) + 16
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img">',
        "<title>Tokens per second of xlaunch and its peers</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="page" width="{WIDTH}" height="{height}" rx="6"/>',
    ]

    def bar(top: int, is_ours: bool, name: str, value: float, note: str) -> None:
        fill, tone = ("ours", "") if is_ours else ("peer", ' class="faint"')
        end, baseline = LEFT + round(value * scale), top + BAR - 3
        lines.extend(
            (
                f'<text x="{LEFT - 8}" y="{baseline}" text-anchor="end"{tone}>{name}</text>',
                f'<rect class="{fill}" x="{LEFT}" y="{top}" width="{end - LEFT}" height="{BAR}"/>',
                f'<text x="{end + 6}" y="{baseline}"{tone}>{value:.0f}{note}</text>',
            )
        )

    for index, (work, peer, ours, theirs) in enumerate(rows):
        top = 14 + index * ROW
        bar(top, True, f"xlaunch: {html.escape(work)}", ours, " tokens/s")
        bar(top + BAR + 1, False, html.escape(peer), theirs, "")
    return "\n".join([*lines, "</svg>\n"])


def chart() -> str:
    return draw(read_table((DOCS / "performance.md").read_text()))


if __name__ == "__main__":
    (DOCS / "performance.svg").write_text(chart())
