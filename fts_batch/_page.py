"""The frame of every report: one HTML file with no script, in which users' text stays text."""

import html
from importlib.resources import files
from typing import Any

import pandas as pd

from fts_batch._storage import (
    AnyPath,
    PathLike,
    StorageOptions,
    atomic_write,
    holds_saved_file,
    path_of,
    require_file_path,
)

MAX_TEXT_LENGTH = 240
MAX_WORD_LENGTH = 60

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{style}</style>
</head>
<body>
<header id="top"><h1>{title}</h1><p>{summary}</p></header>
{overview}
<main>
{sections}
</main>
</body>
</html>
"""


def report_path(path: PathLike, storage_options: StorageOptions = None) -> AnyPath:
    """Where a report would go. It is checked ahead, so that a bad path wastes no work and overwrites no saved file."""
    target = path_of(path, storage_options).resolve()
    require_file_path(target)
    if holds_saved_file(target.parent, target):
        raise FileExistsError(f"{path} is a part of a saved folder, so it is left alone. Choose another name.")
    return target


def write_page(path: AnyPath, *, title: str, summary: str, overview: str, sections: list[str]) -> None:
    """All the parts are HTML."""
    style = files("fts_batch").joinpath("_page.css").read_text("utf-8")
    page = _PAGE.format(title=title, style=style, summary=summary, overview=overview, sections="\n".join(sections))
    with atomic_write(path) as file:
        file.write(page.encode("utf-8", "replace"))


def escaped(value: Any, max_length: int = MAX_TEXT_LENGTH) -> str:
    """Any value as HTML text of a bounded length. ``bdi`` keeps its writing direction from affecting its neighbours."""
    text = str(value)
    ellipsis = "&hellip;" if len(text) > max_length else ""
    return f"<bdi>{html.escape(text[:max_length])}{ellipsis}</bdi>"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def cell_html(value: Any) -> str:
    """A stored value, or nothing if it is missing or blank. `pd.isna` gives an array for a list."""
    return escaped(value) if pd.isna(value) is not True and str(value).strip() else ""


def document_html(docno: Any, cells: dict[Any, str]) -> str:
    """A paragraph for each of the `cells` that has any HTML, with its column's name, and then the id."""
    paragraphs = "".join(
        f'<p>{cell} <span class="column">{escaped(name, MAX_WORD_LENGTH)}</span></p>'
        for name, cell in cells.items()
        if cell
    )
    return f"<div>{paragraphs}<code>{escaped(docno)}</code></div>"
