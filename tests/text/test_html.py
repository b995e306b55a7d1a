from html.parser import HTMLParser

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fts_batch import Analyzer, Index
from fts_batch.text._html import plain_text

HTML = Analyzer(strip_html=True)
BITS = ["oak", " ", "é", "<p>", "</P >", "<b>", "</b>", "<br/>", "<a href='x>y' id=z>", '<img alt = "a<b">', "1 < 2"]
BITS += [
    "<!-- <p> -->",
    "<script>a<b</script>",
    "<STYLE a=b>p{}</style>",
    "&amp;",
    "&lt;p&gt;",
    "&#233;",
    "&#xE9;",
    ">",
]


class Reader(HTMLParser):
    text, is_hidden = "", False

    def handle_starttag(self, tag, attrs):
        self.is_hidden = tag in ("script", "style")
        self.text += "" if tag in ("a", "b") else " "

    def handle_endtag(self, tag):
        self.is_hidden = False
        self.text += "" if tag in ("a", "b") else " "

    def handle_data(self, data):
        self.text += "" if self.is_hidden else data


def plain(*texts):
    return plain_text(pa.array(["<p>", *texts], pa.large_string())[1:], HTML).to_pylist()


@given(st.lists(st.lists(st.sampled_from(BITS), max_size=8).map("".join), max_size=4))
def test_the_text_is_what_the_standard_parser_reads(pages):
    for page, text in zip(pages, plain(*pages), strict=True):
        (reader := Reader()).feed(page)
        reader.close()
        assert text.split() == reader.text.split()


@pytest.mark.parametrize("text", ["a < b > c", "x<y then", "<3", "<ann@x.org>", "<http://x.org>", "AT&T &nix; &", "<"])
def test_what_is_no_markup_stays(text):
    assert plain(text, ">") == [text, ">"]


def test_unclosed_markup_ends_with_its_cell():
    assert plain("a<!-- b", "c<script>d", "<!DOCTYPE html>e") == ["a", "c ", " e"]


def test_lists_and_long_columns_are_stripped():
    assert HTML.tokenize(["<i>oak</i>", "elm&nbsp;ash"]) == ["oak", "elm", "ash"]
    docs = pd.DataFrame({"text": [f"<p class='{'x' * 999}'>{'oak ' * 250}w{n}</p>" for n in range(3000)]})
    index = Index.build(docs, ["text"], analyzer=HTML, n_jobs=2)
    assert set(index.terms) == {"oak", *(f"w{n}" for n in range(3000))}


@pytest.mark.parametrize(
    ("page", "text", "under_second_rules"),
    [
        ("<ruby>図<rt>と</rt></ruby><ruby>書<rp>(<rt>しょ<rp>)</ruby>", "図書", "図 と 書 ( しょ )"),
        ("<title><![CDATA[oak table]]></title>", "oak table", ""),
        ("<d><![CDATA[<p>oak</p>]]>elm", "oak elm", "<![CDATA[ oak ]]>elm"),
        ("<!-- x --!> oak", "oak", ""),
        ("<!--!> x --><!-->oak", "oak", "oak"),
        ("<title>a <style> guide</title><p>oak", "a <style> guide oak", "a"),
        ("<script>a='</scripts>'; leak()</script>oak", "oak", "'; leak() oak"),
        ("<p><ruby>a<rt><b>x</b>y</p>oak", "a oak", "a xy oak"),
        ("<iframe><style></iframe>oak<xmp><script></xmp>elm", "oak <script> elm", ""),
        ("<script><!-- <script> </script> leak() --></script>oak", "oak", "leak() --> oak"),
        ("<script><!-- a </script>oak", "oak", "oak"),
        ("<my_tag>oak", "oak", "<my_tag>oak"),
        ("a&nbspb", "a b", "a&nbspb"),
    ],
)
def test_odd_markup_is_read_as_a_browser_reads_it(page, text, under_second_rules):
    assert plain(page)[0].split() == text.split()
    older = plain_text(pa.array([page], pa.large_string()), Analyzer(strip_html=True, rules=2))
    assert older[0].as_py().split() == under_second_rules.split()
