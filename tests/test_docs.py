import os
import re
import shlex
from functools import partial
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import pytest
from click.testing import CliRunner
from toy_models import encoder, judge

import fts_batch as fts
from fts_batch._kinds import KINDS
from fts_batch.cli import main
from fts_batch.distributed._scorer_tasks import works_on_shards
from fts_batch.scoring import LexicalScorer, parameters_of

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


EXAMPLE = re.compile(r"(?ms)^```(python|shell)\n(.*?)^```\n(?:```text\n(.*?)^```\n)?")


def require_current(page, text):
    """Numbers may differ in their last digits, and tables in their spacing."""
    if os.environ.get("FTS_BATCH_WRITE_DOCS"):
        page.write_text(text, "utf-8")
    shown, made = (
        [float(word) if re.fullmatch(r"-?\d+\.\d+", word) else word for word in version.split()]
        for version in (page.read_text("utf-8"), text)
    )
    assert made == pytest.approx(shown, abs=0.011)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_a_pages_examples_give_the_output_that_it_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}

    def with_output(example):
        language, code, _ = example.groups()
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for line in re.findall(r"(?m)^fts-batch .*", code.replace("\\\n", "")) if language == "shell" else ():
            result = CliRunner().invoke(main, shlex.split(line)[1:])
            assert result.exit_code == 0, result.output
        output = capsys.readouterr().out
        return f"```{language}\n{code}```\n" + f"```text\n{output}```\n" * bool(output)

    with pd.option_context("display.width", 120, "display.max_columns", None):
        require_current(page, EXAMPLE.sub(with_output, page.read_text("utf-8")))


def abilities(name, docs):
    def made(**options):
        index = fts.Index.build(
            docs, ["title", "body"], id_column="docno", **{"store": True, "positions": True} | options
        )
        first = next(iter(parameters := parameters_of(kind)))
        base = index if first == "index" else [fts.BM25F(index)] if first == "scorers" else fts.BM25F(index)
        extras = {
            "Embeddings": {"model": encoder()},
            "CrossEncoder": {"model": judge([])},
            "TopicScorer": {"n_topics": 3},
        }
        assert extras.get(name, {}).keys() <= set(parameters)
        return kind(base, **extras.get(name, {}))

    def works(call):
        try:
            call()
        except (TypeError, ValueError):
            return False
        return True

    kind, needs = getattr(fts, name), {"store": "stored text", "positions": "positions"}
    return {
        "the index needs": ", ".join(
            need for option, need in needs.items() if not works(partial(made, **{option: False}))
        ),
        "scores unindexed text": works(lambda: made().score_texts(docs[:1].assign(query="oak"))),
        "takes `boost` and `tune`": issubclass(kind, LexicalScorer),
        "runs on shards": works_on_shards(kind),
    }


@pytest.mark.slow
def test_the_table_of_scorers_is_the_registrys():
    page, docs = ROOT / "docs/choosing.md", fts.datasets.shop().products
    table = pd.DataFrame({f"`{name}`": abilities(name, docs) for name in KINDS}).T.rename_axis("scorer").reset_index()
    rows = [list(table), ["---"] * table.shape[1], *table.to_numpy()]
    lines = "".join(
        "| " + " | ".join({True: "yes", False: ""}.get(cell, cell) for cell in row) + " |\n" for row in rows
    )
    require_current(page, re.sub(r"(?s)(?<=<!-- scorers -->\n).*(?=<!-- end)", lines, page.read_text("utf-8")))


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        text = re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))
        for name, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", text):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8")) if heading else [""]
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], page.name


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
