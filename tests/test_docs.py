"""The code in the docs, the docstrings and the examples runs, and all links resolve."""

import doctest
import inspect
import re
import runpy
import sys
from pathlib import Path

import pytest

import numballe

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize(
    "page", list(filter(extract_code_blocks, PAGES)), ids=lambda page: page.name
)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(extract_code_blocks(page)), {"__name__": "docs"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for name, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if section:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert section in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_api_reference_names_every_export_and_parameter():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    for name in [*numballe.__all__, *inspect.signature(numballe.LocallyLinearEmbedding).parameters]:
        assert f"`{name}" in reference


@pytest.mark.parametrize("name", numballe.__all__)
def test_getsource_finds_every_export(name):
    assert re.search(rf"^(class|def) {name}\b", inspect.getsource(getattr(numballe, name)), re.M)


def test_docstring_example_passes():
    results = doctest.testmod(inspect.getmodule(numballe.LocallyLinearEmbedding))
    assert results.attempted and not results.failed


@pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")
@pytest.mark.parametrize(
    "name", ["swiss_roll", "noisy_roll", "digits", "true_distances", "seams", "elastic_digits"]
)
def test_example_script_saves_figure(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, "2000"])
    runpy.run_path(ROOT / "examples" / f"{name}.py")
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000
