"""The manual and the examples run, link to what exists, and cover the public names."""

import inspect
import json
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import isdm

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def python_blocks(page):
    """Each block, padded so that a traceback gives the page's line numbers."""
    text = read(page)
    blocks = (block for block in FENCED.finditer(text) if block[1] == "python")
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in blocks]


def run(blocks, path):
    namespace = {"__name__": "__main__"}
    for block in blocks:
        exec(compile(block, str(path), "exec"), namespace)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def in_source(pattern):
    found = {
        match for path in ROOT.glob("src/**/*.py") for match in re.findall(pattern, read(path))
    }
    assert found
    return found


def public(owner):
    return {name: getattr(owner, name) for name in dir(owner) if not name.startswith("_")}


@pytest.fixture(autouse=True)
def _empty_folder_and_no_screen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=lambda page: page.name)
def test_code_runs(page):
    run(python_blocks(page), page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", FENCED.sub("", read(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_reference_has_every_public_name_and_keyword():
    names = {name: getattr(isdm, name) for name in isdm.__all__}
    names |= {name: getattr(isdm.datasets, name) for name in isdm.datasets.__all__}
    members = [*names.items(), *public(isdm.Fit).items(), *public(isdm.Grid).items()]
    sources = [isdm.PresenceOnly, isdm.PresenceAbsence, isdm.Occupancy, isdm.Counts]
    calls = [value for _, value in members if callable(value) and inspect.isroutine(value)]
    calls += [*sources, isdm.PresenceOnly.from_points]
    keywords = {keyword for call in calls for keyword in inspect.signature(call).parameters}
    code = " ".join(re.findall(r"`([^`]+)`", read("docs/api.md")))
    assert not ({name for name, _ in members} | keywords) - {"self", *re.findall(r"\w+", code)}


def test_every_check_is_explained():
    explained = re.findall(r"^\| `(\w+)`", read("docs/checking.md"), re.MULTILINE)
    assert not in_source(r'Finding\.of\(\s*"(\w+)"') - set(explained)


def test_every_size_limit_is_stated():
    stated = re.findall(r"\d+(?:,\d{3})*", read("docs/limits.md"))
    assert not {f"{int(n):,}" for n in in_source(r"\n_?MAX_\w+ = ([\d_]+)\n")} - set(stated)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("wetland.py", "pd_hessian"), ("two_sources.py", "'records' and 'survey' disagree")],
)
def test_example_runs(name, expected, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    assert expected in capsys.readouterr().out


def test_the_notebook_was_executed_and_still_runs():
    path = ROOT / "examples" / "tour.ipynb"
    cells = [cell for cell in json.loads(read(path))["cells"] if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    run(["".join(cell["source"]) for cell in cells], path)
