"""Reads the Markdown pages as GitHub does."""

import re
from collections import Counter

from support.product import ROOT

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = [*MANUAL, ROOT / "CONTRIBUTING.md", *sorted((ROOT / "configs").rglob("*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


def prose(page):
    return FENCE.sub("", page.read_text())


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    slugs = Counter(re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles)
    return {f"{slug}-{i}" if i else slug for slug, count in slugs.items() for i in range(count)}


def shell_blocks(page):
    """Each as a list of its lines, with continued ones joined."""
    return [
        re.sub(r"\s*\\\n\s*", " ", text).splitlines()
        for language, text in FENCE.findall(page.read_text())
        if language in ("sh", "bash", "shell")
    ]
