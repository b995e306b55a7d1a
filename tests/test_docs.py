import re
from pathlib import Path

import nbclient
import nbformat
import pytest

import fts_batch as fts

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", re.sub(r"(?s)```.*?```", "", page.read_text())):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_on_a_sample_and_draws(path, tmp_path, monkeypatch):
    monkeypatch.setenv("FTS_BATCH_SAMPLE", "1")
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) >= 2


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/api.md").read_text()
    modules = (fts, fts.io, fts.plot, fts.datasets, fts.distributed)
    names = [name for module in modules for name in module.__all__]
    classes = [value for name in fts.__all__ if isinstance(value := getattr(fts, name), type)]
    names += [name for kind in classes for name in vars(kind) if not name.startswith(("_", "set_", "get_"))]
    reference += (ROOT / "docs/architecture.md").read_text()  # It names the seams.
    assert [name for name in names if not re.search(rf"[`. ]{name}[`(=]", reference)] == []
