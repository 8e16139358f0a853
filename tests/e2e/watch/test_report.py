"""`xlaunch report`, as Chromium shows it."""

import contextlib
import json
import re

import pytest
from support.browser import Browser
from support.product import ROOT
from support.training import Job
from support.watching import COMPUTING, Story, call

HOSTILE = "</pre></title></table>\"'><img src=x onerror=alert(1)><script>alert(2)</script>&amp;{0}"
OWN_TAGS = "html head meta style title body main header footer div h1 h2 h3 p small b span i u pre"
OWN_TAGS += " figure figcaption svg g path table tbody tr th td ol li details summary"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with contextlib.closing(Browser(tmp_path_factory.mktemp("browser"))) as browser:
        yield browser


def show(browser, *folders, **options):
    page = folders[0].parent / "page.html"
    call("report", *folders, "--output", page)
    browser.open(page.as_uri(), **options)
    assert [e["request"]["url"] for e in browser.heard("Network.requestWillBeSent")] == [
        page.as_uri()
    ]
    assert browser.heard("Log.entryAdded") == []
    assert set(browser.each("*", "e.localName")) <= set(OWN_TAGS.split())
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not re.search(r"\b(nan|inf)\b", page.read_text())
    return page


def table(browser, selector):
    return browser.each(f"{selector} tr", "[...e.cells].map(cell => cell.innerText)")[1:]


def test_a_report_shows_what_the_folder_holds(browser, tmp_path):
    story = Story(tmp_path / "run", hosts=["gpu-a", "gpu-b"], nodes=2).train(30)
    story.note("restarting", "first failure: rank 1 died of SIGKILL\n    | its last words")
    story.start(20, after=40, attempt=1).train(80, gib=30).finish()
    show(browser, story.folder)
    assert browser.each("h1, .state") == ["run", "finished"]
    assert browser.each(".tiles b") == ["1.1923", "2,000", "100", "1 min 50 s", "30.0 GiB"]
    assert browser.each("#findings h3") == ["1 restart cost 33% of the time"]
    assert table(browser, "#time")[1] == [
        *("0", "gpu-a", "", "96%", "4%", "0%", "1,000", "97%", "30.0 GiB", "4.0 GiB")
    ]
    widths = browser.each("#memory .bar", "[...e.children].reduce((a, i) => a + i.clientWidth, 0)")
    assert widths[1] / widths[0] == pytest.approx(30 / 40, abs=0.01)
    assert browser.each("#faults p") == ["67% of 2 min 30 s was useful."]
    assert table(browser, "#faults") == [["rank 1 died of SIGKILL", "10 s", "40 s", "step 20"]]
    assert browser.each("#events b") == [
        *("Started", "Failed after step 30", "Restarted after step 20", "Finished at step 100")
    ]
    assert browser.each("#events pre")[0].endswith("SIGKILL\n    | its last words")

    # The steps that were made twice are drawn once, and the curve is where the axes say.
    loss = "figure:first-child"
    (path,) = browser.each(f"{loss} .s0 path", "e.getAttribute('d')")
    numbers = list(map(float, path[1:].split()))
    assert numbers[::2] == list(range(1, 101))
    ticks = dict(browser.each(f"{loss} .y", "[e.innerText, parseFloat(e.style.top)]"))
    assert (numbers[1], numbers[2 * 15 + 1]) == (ticks["5"], ticks["2"])
    browser.point_at(f"{loss} .tip")
    assert browser.each(".tip:hover div") == ["step 100\n1.1923 training"]


@pytest.mark.parametrize("width", [360, 1200])
def test_names_and_logs_stay_text(browser, tmp_path, width):
    texts = {name: HOSTILE for name in ("model", "data", "device", "strategy", "precision")}
    folder = tmp_path / HOSTILE.replace("/", "")
    story = Story(folder, hosts=[HOSTILE, "x" * 999], **texts)
    story.start(0, planned_parts={HOSTILE: 1, "weights": 2}).name_slow(0, 2).train(3)
    story.note("ended", HOSTILE + "\n\u202e\x1b", 1)
    record = {"strategy": "ddp", "global_batch_size": 1, "world_size": 2}
    story.write("run.json", record | {"settings": {HOSTILE: HOSTILE}})
    show(browser, folder, width=width)
    assert browser.evaluate("document.title") == folder.name
    assert browser.each("#events pre") == [HOSTILE + "\n\ufffd\ufffd"]
    assert table(browser, "#time")[1][1] == HOSTILE
    assert browser.each(".settings td", "e.textContent") == [HOSTILE, HOSTILE]
    show(browser, folder, Story(tmp_path / "other", **texts).train(3).folder, width=width)
    names = browser.each("*", "e.getAttributeNames()")
    assert not [name for each in names for name in each if name.startswith(("on", "src"))]


def test_it_follows_the_readers_colour_scheme(browser, tmp_path):
    def brightness(name):
        colour = browser.evaluate(f"getComputedStyle(document.body).{name}")
        return sum(map(int, re.findall(r"\d+", colour))) / 3

    folder = Story(tmp_path / "run").train(3).folder
    show(browser, folder, scheme="light")
    assert brightness("color") < 60 < 200 < brightness("backgroundColor")
    show(browser, folder, scheme="dark")
    assert brightness("backgroundColor") < 60 < 200 < brightness("color")


def test_runs_are_compared_by_speed_and_scaling(browser, tmp_path):
    talking = {"backward": 0.6, "communication": 0.4}
    stories = [
        Story(tmp_path / "eight", 8, nodes=2).train(5, lambda _: talking, lambda _: 600),
        Story(tmp_path / "two", 2).train(5),
        Story(tmp_path / "another", 1, model="example/model-1b").train(5),
        Story(tmp_path / "unstarted", 1),
    ]
    show(browser, *(story.folder for story in stories))
    assert [row[4:] for row in table(browser, "#speed")] == [
        ["4,800", "600", "2.40×", "60%"],
        ["2,000", "1,000", "1.00×", "100%"],
        ["1,000", "1,000", "-", "-"],
        ["-", "-", "-", "-"],
    ]
    assert "efficiency of 60%. Communication takes 40%" in browser.each(".finding p")[0]
    assert "--dp_shard_size 4" in browser.each(".run .finding p", "e.textContent")[0]


def test_a_sweep_is_compared_by_its_settings_and_held_out_curves(browser, tmp_path):
    job = Job(tmp_path, eval_fraction=0.3, eval_steps=2)
    runs = [job.run(learning_rate=rate, seed=seed) for rate, seed in ((1e-2, 1), (1e-5, None))]
    folders = [run.folder for run in runs]
    best = [min((line["eval_loss"], line["step"]) for line in run.metrics[1::2]) for run in runs]
    expected = [
        ["learning_rate", "0.01", "1e-05"],
        ["seed", "1", "default"],
        ["best held-out loss", *(f"{loss:.4f} at {step}" for loss, step in best)],
    ]
    verdict = f"{folders[best.index(min(best))]} has the lowest held-out loss, {min(best)[0]:.4f}"
    page = show(browser, *folders)
    assert browser.each("h2")[0] == "What differs"
    assert table(browser, "#sweep")[:3] == expected
    assert browser.each("#verdict") == [verdict]
    assert "Held-out loss" in browser.each("figcaption")[0]
    assert all(str(folder) in browser.each("figure", "e.textContent")[0] for folder in folders)
    assert "times as fast" not in page.read_text() and "scaling efficiency" not in page.read_text()

    said = call("report", *folders, "--output", page)
    assert said.stdout == f"{page}\n" and verdict in said.stderr
    assert all(re.search(" +".join(row), said.stderr) for row in expected)
    plot = "".join(line for line in said.stderr.splitlines() if " |" in line)
    assert [plot.count(mark) for mark in "AB*"] == [3, 3, 1]


@pytest.mark.parametrize(
    ("training", "words"),
    [
        ({}, "Computation limits this run"),
        ({"shares": lambda _: COMPUTING | {"data": 1}}, "Reading data takes 50%"),
        ({"shares": lambda _: COMPUTING | {"saving": 0.25}}, "Saving takes 20%"),
        ({"gib": 50}, "Memory is 25% over the plan"),
        (
            {"shares": lambda r: {"forward": 1 - r / 2, "waiting": r / 2}}
            | {"tokens": lambda r: 1000 - 500 * r},
            "one got 3,000 tokens and another 1,500",
        ),
    ],
)
def test_it_says_what_limits_the_run(tmp_path, training, words):
    Story(tmp_path).train(3, **training)
    assert words in call("report", tmp_path, "--output", "-").stdout


def test_a_long_wide_run_gives_a_small_page_that_keeps_its_spikes(browser, tmp_path):
    story = Story(tmp_path / "run", 1024, nodes=128).train(2).name_slow(777, 1.3)
    for attempt in range(1, 150):
        story.note("restarting", "a line of the log\n" * 20).start(2, attempt=attempt)
    with (story.folder / "metrics.jsonl").open("w") as file:
        for step in range(1, 200_001):
            file.write(f'{{"step":{step},"loss":{9 if step == 123_457 else 1},"grad_norm":null}}\n')
    assert show(browser, story.folder).stat().st_size < 200_000
    assert browser.each("figure:first-child .y")[-1] == "10"
    assert len(table(browser, "#time")) == 1 + 64


@pytest.mark.parametrize("name", ["format-1/finished", "format-1/run", "history-1"])
def test_folders_of_earlier_releases_open(browser, tmp_path, name):
    (tmp_path / "run").symlink_to(ROOT / "tests/fixtures" / name)
    show(browser, tmp_path / "run")
    assert browser.each("figure h3")[0].startswith("Loss")
    assert browser.each(".finding.bad") == []
    if (summary := tmp_path / "run/summary.json").exists():
        planned = json.loads(summary.read_text())["planned_memory_bytes"]
        assert f"{planned / 2**20:.1f} MiB" in browser.each("#memory tr")[0]


def test_a_failure_is_not_placed_before_the_checkpoint_that_outlived_it(browser, tmp_path):
    story = Story(tmp_path / "run").train(10).note("restarting", "rank 1 died")
    show(browser, story.start(12, attempt=1).train(1).folder)
    assert browser.each("#events b")[1:3] == ["Failed after step 12", "Restarted after step 12"]


def test_it_replaces_only_its_own_pages(tmp_path):
    for name in "a", "b":
        Story(tmp_path / name).train(1)
    for _ in range(2):
        assert call("report", "a", cwd=tmp_path).stdout == "a/report.html\n"
    assert call("report", "a", "b", cwd=tmp_path).stdout == "comparison.html\n"
    (tmp_path / "b/report.html").write_text("the user's own")
    assert "is not a report" in call("report", "b", cwd=tmp_path, status=2).stderr
    assert (tmp_path / "b/report.html").read_text() == "the user's own"
    refused = call("report", "a", "--output", "absent/a.html", cwd=tmp_path, status=2)
    assert "cannot write absent/a.html: No such file" in refused.stderr


def test_an_objectives_figures_get_a_tile_and_curves(browser, tmp_path):
    runs = [Story(tmp_path / name).train(20).log_rewards().finish().folder for name in "ab"]
    show(browser, runs[0])
    assert browser.each(".tiles div")[0].split("\n") == [
        *("Reward", "0.7000", "from -0.2500; held out 0.5000")
    ]
    titles = [caption.split("\n")[0] for caption in browser.each("figcaption")]
    assert titles[-2:] == ["Reward by step", "Tokens in a completion by step"]
    show(browser, *runs)
    assert browser.each("main > .charts figcaption")[1].startswith("Reward")
