"""Markdown pages as the fields title, headers, code and body, with their links.

Markdown may hold HTML, so each page is rendered to HTML, and the fields are read from that alone.
"""

import posixpath
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import Any
from urllib.parse import unquote

import pandas as pd

from fts_batch._runtime import with_progress
from fts_batch._storage import AnyPath, PathLike, StorageOptions, path_of
from fts_batch._tables import accepts_tables, texts_of
from fts_batch.io._files import decoding_errors, markdown_files, root_folder

MARKDOWN_FIELDS = ("title", "headers", "code", "body")

_TOML_FRONT_MATTER = re.compile(r"\A\+\+\+(\s*\n.*?\n)\+\+\+(?=\s|$)", re.DOTALL)
_DECLARED_TITLE = re.compile(r"""^title *[:=] *(["']?)(.+?)\1\s*$""", re.MULTILINE)
_HEADING_ANCHOR = re.compile(r"\{#[^{}]*\}")
_EXTERNAL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|//")
_FIELD_OF_TAG = {"pre": "code", "code": "code"} | {f"h{n}": "headers" for n in range(1, 7)}
_MAX_NESTING = 200
# Python's HTML parser takes all that follows one of these tags as its content.
_RAW_TAGS = ("script", "style", "textarea", "title", "xmp", "iframe", "noembed", "noframes", "noscript", "plaintext")
# Comments, scripts, styles and declarations, which a browser does not show.
_INVISIBLE = re.compile(
    r"<!--(?:(?!<!--).)*?-->|<(script|style)\b(?:(?!<\1\b).)*?</\1\s*>|<(?:!doctype|\?xml)[^<>]*>", re.I | re.DOTALL
)
# A "<" that starts no well-formed tag.
_STRAY_BRACKET = re.compile(r"""<(?!/?[A-Za-z](?:=\s*"[^"<]*"|=\s*'[^'<]*'|=(?!\s*["'])|[^<>=])*+>)""")
# These tags may stand inside a word. Any other tag separates words.
_INLINE_TAGS = frozenset(("a", "b", "em", "i", "s", "span", "strong", "sub", "sup", "u"))


@accepts_tables
def read_markdown(
    source: PathLike | pd.Series,
    *,
    encoding: str = "utf-8",
    progress: bool | None = None,
    storage_options: StorageOptions = None,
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
        ids = source.index
        texts = iter(texts_of(source.rename(source.name or "source")).to_pylist())
    else:
        source = path_of(source, storage_options)
        folder: Any = root_folder(source)
        paths = markdown_files(source)
        if not paths:
            raise FileNotFoundError(f"{source} is not a folder with .md files. For Markdown text, pass a Series.")
        ids = pd.Index([path.relative_to(folder).as_posix() for path in paths])
        texts = _read_pages(paths, encoding)

    parser = MarkdownIt("commonmark", {"maxNesting": _MAX_NESTING}).enable(["table", "strikethrough"])
    parser.use(front_matter_plugin)
    pages = with_progress(zip(ids, texts, strict=True), len(ids), progress, "Parsing Markdown")
    rows = [_parse_page(parser, docno, text) for docno, text in pages]
    frame = pd.DataFrame(rows, columns=[*MARKDOWN_FIELDS, "links"])
    frame.insert(0, "docno", ids)
    return frame


def _read_pages(paths: list[AnyPath], encoding: str) -> Iterator[str]:
    for path in paths:
        with decoding_errors(path, encoding):
            text = path.read_text(encoding)
        yield text


def _parse_page(parser: Any, docno: Any, text: Any) -> list[Any]:
    """The text of each field, and then the list of links."""
    if not isinstance(text, str):
        raise TypeError(f"Row {docno!r} holds a list. Each page must be one string of Markdown.")
    text = text.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")
    text = _TOML_FRONT_MATTER.sub(r"---\1---", text)  # The plugin knows only YAML's delimiters.
    tokens = parser.parse(text)
    if any(token.nesting > 0 and token.level >= _MAX_NESTING - 1 for token in tokens):
        raise ValueError(f"Page {docno!r} nests lists or quotes about {_MAX_NESTING // 2} deep or more. Flatten it.")
    for token in tokens:
        _unclosed_tags_to_text(token.children or [])

    html = parser.renderer.render(tokens, parser.options, {})
    # A script or a style separates words, and a comment does not.
    html = _INVISIBLE.sub(lambda match: " " if match[1] else "", html)
    page = _FieldCollector()
    page.feed(_STRAY_BRACKET.sub("&lt;", html))
    page.close()

    fields = {field: " ".join("".join(parts).split()) for field, parts in page.parts.items()}
    fields["title"] = fields["title"] or _front_matter_title(tokens)
    targets = (_resolve_link(link, str(docno)) for link in page.links)
    distinct_targets = list(dict.fromkeys(filter(None, targets)))
    return [*(fields[field] for field in MARKDOWN_FIELDS), distinct_targets]


def _unclosed_tags_to_text(tokens: list[Any]) -> None:
    """In "Run python <script> now", a tag that its paragraph never closes is a word, and hides nothing after it."""
    closed = set()
    for token in reversed(tokens):
        if token.type != "html_inline":
            continue
        tag = re.match(r"<(/?)([\w-]+)", token.content.lower())
        if tag is None:
            continue
        slash, name = tag.groups()
        if slash:
            closed.add(name)
        elif name in (*_FIELD_OF_TAG, *_RAW_TAGS) and name not in closed:
            token.type = "text"


def _front_matter_title(tokens: list[Any]) -> str:
    if not tokens or tokens[0].type != "front_matter":
        return ""
    declared = _DECLARED_TITLE.search(tokens[0].content)
    return declared[2] if declared else ""


def _resolve_link(link: str, docno: str) -> str:
    """A relative link as the docno of its target. A link within the page gives an empty string."""
    if _EXTERNAL.match(link):
        return link
    path = unquote(re.split("[#?]", link)[0])
    if not path:
        return ""
    return posixpath.normpath(posixpath.join(posixpath.dirname(docno), path)).lstrip("/")


class _FieldCollector(HTMLParser):
    """Sends each piece of text to the field of the outermost tag that has one, or else to the body."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: dict[str, list[str]] = {field: [] for field in MARKDOWN_FIELDS}
        self.links: list[str] = []
        self._field = "body"
        self._field_tag = ""  # The open tag that chose the field.

    def set_cdata_mode(self, *_: Any, **__: Any) -> None:
        """Scripts and styles have been removed, so no tag may hide the markup after it."""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag not in _INLINE_TAGS:
            self.handle_data(" ")
        if not self._field_tag and tag in _FIELD_OF_TAG:
            is_title = tag == "h1" and not self.parts["title"]
            self._field = "title" if is_title else _FIELD_OF_TAG[tag]
            self._field_tag = tag
        if tag == "a":
            link = dict(attrs).get("href")
            if link:
                self.links.append(link)
        if tag == "img":
            description = dict(attrs).get("alt") or ""
            self.handle_data(f"{description} ")

    def handle_endtag(self, tag: str) -> None:
        if tag not in _INLINE_TAGS:
            self.handle_data(" ")
        if tag == self._field_tag:
            self._field = "body"
            self._field_tag = ""

    def handle_data(self, data: str) -> None:
        if self._field in ("title", "headers"):
            data = _HEADING_ANCHOR.sub("", data)
        self.parts[self._field].append(data)
