"""The manual's links lead somewhere, and its reference is the program's."""

import re
import subprocess

import pytest
from benchmarks.chart import chart
from support.manual import MANUAL, PAGES, anchors, links, name_of
from support.product import BUILD, ROOT


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings(page):
    broken = []
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if "://" in link:
            continue
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert [name_of(page) for page in MANUAL[1:] if page not in linked] == []


def test_the_pages_that_the_source_names_exist():
    folders = ("apps", "configs", "env", "launcher", "runtime", "scripts")
    files = [path for name in folders for path in (ROOT / name).rglob("*") if path.is_file()]
    named = {n for path in files for n in re.findall(rb"\bdocs/[\w-]+\.md", path.read_bytes())}
    assert named
    assert [name for name in named if not (ROOT / name.decode()).exists()] == []


def test_the_chart_is_that_of_the_table():
    assert (ROOT / "docs/performance.svg").read_text() == chart(), "run scripts/benchmarks/chart.py"


def test_the_settings_page_is_current():
    generated = subprocess.check_output([BUILD / "tests/settings-page"], text=True)
    assert (ROOT / "docs/settings.md").read_text() == generated, "run scripts/settings-page"
