"""Markdown pages as fields."""

import posixpath
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd

from fts_batch._runtime import tracked
from fts_batch._storage import PathLike, local_path
from fts_batch._tables import accepts_tables, texts_of
from fts_batch.io._folders import markdown_files, root_of
from fts_batch.io._sources import decoding

MARKDOWN_FIELDS = ("title", "headers", "code", "body")

_TOML_FRONT_MATTER = re.compile(r"\A\+\+\+(\s*\n.*?\n)\+\+\+(?=\s|$)", re.DOTALL)
_DECLARED_TITLE = re.compile(r"""^title *[:=] *(["']?)(.+?)\1\s*$""", re.MULTILINE)
_HEADING_ANCHOR = re.compile(r"\{#[^{}]*\}")
_EXTERNAL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|//")
_FIELD_OF_TAG = {"pre": "code", "code": "code"} | {f"h{n}": "headers" for n in range(1, 7)}
_DEEPEST = 200
# Python's parser takes all that follows one of these tags as its content.
_RAW_TAGS = ("script", "style", "textarea", "title", "xmp", "iframe", "noembed", "noframes", "noscript", "plaintext")
_UNSEEN = re.compile(
    r"<!--(?:(?!<!--).)*?-->|<(script|style)\b(?:(?!<\1\b).)*?</\1\s*>|<(?:!doctype|\?xml)[^<>]*>", re.I | re.DOTALL
)
_NO_TAG = re.compile(r"""<(?!/?[A-Za-z](?:=\s*"[^"<]*"|=\s*'[^'<]*'|=(?!\s*["'])|[^<>=])*+>)""")
# These tags may stand inside a word. Any other parts words.
_INLINE_TAGS = frozenset(("a", "b", "em", "i", "s", "span", "strong", "sub", "sup", "u"))


@accepts_tables
def read_markdown(
    source: PathLike | pd.Series, *, encoding: str = "utf-8", progress: bool | None = None
) -> pd.DataFrame:
    """Read a folder or a glob of ``.md`` files, or a Series of Markdown, as a frame of fields.

    Returns
    -------
    DataFrame
        ``docno`` is the path below the folder, or the Series's index. ``title`` is the first top-level heading,
        or else the front matter's title; ``headers`` has the other headings; ``code`` has blocks and spans of
        code; ``body`` has the rest. ``links`` lists each page's targets, with relative ones resolved to a docno.

    Examples
    --------
    >>> read_markdown(pd.Series({"s3/a.md": "# Buckets\\nSee [keys](../kms/b.md#top)."})).iloc[0].tolist()
    ['s3/a.md', 'Buckets', '', '', 'See keys.', ['kms/b.md']]
    """
    from markdown_it import MarkdownIt
    from mdit_py_plugins.front_matter import front_matter_plugin

    if isinstance(source, pd.Series):
        ids, texts = source.index, iter(texts_of(source.rename(source.name or "source")).to_pylist())
    else:
        folder = root_of(local_path(source))
        if not (paths := markdown_files(source)):
            raise FileNotFoundError(f"{source} is not a folder with .md files. For Markdown text, pass a Series.")
        ids, texts = pd.Index([path.relative_to(folder).as_posix() for path in paths]), _read(paths, encoding)
    parser = MarkdownIt("commonmark", {"maxNesting": _DEEPEST}).enable(["table", "strikethrough"])
    parser.use(front_matter_plugin)
    pages = tracked(zip(ids, texts, strict=True), len(ids), progress, "Parsing Markdown")
    frame = pd.DataFrame([_parse(parser, docno, text) for docno, text in pages], columns=[*MARKDOWN_FIELDS, "links"])
    frame.insert(0, "docno", ids)
    return frame


def _read(paths: list[Path], encoding: str) -> Iterator[str]:
    for path in paths:
        with decoding(path, encoding):
            text = path.read_text(encoding)
        yield text


def _parse(parser: Any, docno: Any, text: Any) -> list[Any]:
    """Markdown may hold HTML, so the page is rendered and its fields are read from the one result."""
    if not isinstance(text, str):
        raise TypeError(f"Row {docno!r} holds a list. Each page must be one string of Markdown.")
    text = _TOML_FRONT_MATTER.sub(r"---\1---", text.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}"))
    tokens, page = parser.parse(text), _Page()
    if any(token.nesting > 0 and token.level >= _DEEPEST - 1 for token in tokens):
        raise ValueError(f"Page {docno!r} nests lists or quotes about {_DEEPEST // 2} deep or more. Flatten it.")
    for token in tokens:
        _open_tags_as_text(token.children or [])
    markup = _UNSEEN.sub(lambda unseen: " " if unseen[1] else "", parser.renderer.render(tokens, parser.options, {}))
    page.feed(_NO_TAG.sub("&lt;", markup))
    page.close()
    fields = {field: " ".join("".join(parts).split()) for field, parts in page.parts.items()}
    if tokens and tokens[0].type == "front_matter" and (declared := _DECLARED_TITLE.search(tokens[0].content)):
        fields["title"] = fields["title"] or declared[2]
    links = dict.fromkeys(filter(None, (_resolve(link, str(docno)) for link in page.links)))
    return [*(fields[field] for field in MARKDOWN_FIELDS), list(links)]


def _open_tags_as_text(tokens: list[Any]) -> None:
    """In "Run python <script> now", a tag that its paragraph never closes is a word, and takes nothing with it."""
    closed = set()
    for token in reversed(tokens):
        if token.type == "html_inline" and (tag := re.match(r"<(/?)([\w-]+)", token.content.lower())):
            if tag[1]:
                closed.add(tag[2])
            elif tag[2] in (*_FIELD_OF_TAG, *_RAW_TAGS) and tag[2] not in closed:
                token.type = "text"


def _resolve(link: str, docno: str) -> str:
    if _EXTERNAL.match(link):
        return link
    path = unquote(re.split("[#?]", link)[0])
    return path and posixpath.normpath(posixpath.join(posixpath.dirname(docno), path)).lstrip("/")


class _Page(HTMLParser):
    """Sends each stretch of text to the field of the outermost tag that has one."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: dict[str, list[str]] = {field: [] for field in MARKDOWN_FIELDS}
        self.links: list[str] = []
        self._field, self._opened_by = "body", ""

    def set_cdata_mode(self, *_: Any, **__: Any) -> None:
        """Scripts and styles are gone by now, so no tag may hide the markup after it."""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag not in _INLINE_TAGS:
            self.handle_data(" ")
        if not self._opened_by and tag in _FIELD_OF_TAG:
            self._field = "title" if tag == "h1" and not self.parts["title"] else _FIELD_OF_TAG[tag]
            self._opened_by = tag
        if tag == "a" and (link := dict(attrs).get("href")):
            self.links.append(link)
        if tag == "img":
            self.handle_data(f"{dict(attrs).get('alt') or ''} ")

    def handle_endtag(self, tag: str) -> None:
        if tag not in _INLINE_TAGS:
            self.handle_data(" ")
        if tag == self._opened_by:
            self._field, self._opened_by = "body", ""

    def handle_data(self, data: str) -> None:
        self.parts[self._field].append(_HEADING_ANCHOR.sub("", data) if self._field in MARKDOWN_FIELDS[:2] else data)
