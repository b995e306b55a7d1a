import pandas as pd
import polars as pl
import pytest

import fts_batch as fts
from fts_batch.io import read_markdown

PAGE = r"""---
layout: hidden
title: Declared
---
# API\_RunInstances<a name="anchor"></a>

Launches **inst**ances &amp; `volumes`\. See [tags](../iam/tags%20x.md#top) or <https://example.com>. <!-- note -->

Errors {#errors}
------

| code | meaning |
|---|---|
| one<br>two | ![a chart](chart.png) |

```sh
# not a heading
```

<div class="box"><style>p {}</style>Boxed</div>

# Second
"""


@pytest.mark.parametrize("start", ["", "\N{ZERO WIDTH NO-BREAK SPACE}"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_page_becomes_clean_fields(tmp_path, start, newline):
    (tmp_path / "ec2").mkdir()
    (tmp_path / "ec2/run.MD").write_text(start + PAGE, newline=newline)
    assert read_markdown(tmp_path).to_dict("records") == [
        {
            "docno": "ec2/run.MD",
            "title": "API_RunInstances",
            "headers": "Errors Second",
            "code": "volumes # not a heading",
            "body": "Launches instances & . See tags or https://example.com. code meaning one two a chart Boxed",
            "links": ["iam/tags x.md", "https://example.com"],
        }
    ]


def test_front_matter_gives_the_title_of_a_page_without_one():
    pages = read_markdown(pd.Series({7: '+++\ntitle = "Oak"\n+++\nA tree.', 8: None}))
    assert pages[["docno", "title", "body"]].to_numpy().tolist() == [[7, "Oak", "A tree."], [8, "", ""]]


def test_bad_folders_get_an_error_that_names_the_cause(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"\.md files"):
        read_markdown(tmp_path)
    (tmp_path / "a.md").write_bytes("café".encode("cp1252"))
    with pytest.raises(ValueError, match=r"a\.md.*--encoding"):
        read_markdown(tmp_path)
    assert read_markdown(tmp_path, encoding="cp1252").body[0] == "café"


@pytest.mark.parametrize(
    "start",
    [
        *(f"Run python <{tag}> now" for tag in ("script", "style", "code", "title", "textarea", "plaintext")),
        *(f"<div>\n{markup} now" for markup in ("<![foo]>", "<!-- open", "<script>", '<a href="x', "<?php")),
        "".join(f"{'  ' * depth}- now\n" for depth in range(98)),
        "> " * 40 + "now",
    ],
    ids=lambda start: start[:24],
)
def test_odd_markup_takes_no_text_with_it(start):
    page = read_markdown(pd.Series([f"{start}\n\nMore text.\n\n<script>hidden()</script>"])).iloc[0]
    assert "now More text." in page.body
    assert "hidden" not in page.body


def test_nesting_past_the_limit_is_refused():
    with pytest.raises(ValueError, match=r"'a\.md' nests"):
        read_markdown(pd.Series({"a.md": "- " * 101 + "deep"}))


def test_read_markdown_gives_polars_for_polars():
    pages = fts.io.read_markdown(pl.Series(["# Oak\n[elm](b.md)"]))
    assert pages.select("docno", "title", "links").rows() == [(0, "Oak", ["b.md"])]
