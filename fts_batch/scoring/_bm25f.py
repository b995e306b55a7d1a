"""BM25F. For term t, document d and fields f::

tf~   = sum over f of  weight[f] * tf(t, d, f) / (1 - b[f] + b[f] * length(d, f) / average_length(f))
score = sum over the query's terms with tf~ > 0 of  idf(t) * saturate(tf~)
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from fts_batch._engine import Formula, length_norm
from fts_batch._queries import EVERY_ROW, QueryBatch, QueryUnit
from fts_batch._runtime import Array, check_choice, check_number, short_repr, step, type_name
from fts_batch._tables import (
    ColumnError,
    accepts_tables,
    attach_to_rows,
    column,
    decoded,
    distinct_documents,
    first_occurrences,
    row_label,
)
from fts_batch.index import CorpusStats, Index, checked_index, field_names
from fts_batch.scoring._lexical import LexicalScorer
from fts_batch.scoring._weighting import Weighting, by_field
from fts_batch.text import Analyzer

DEFAULT_B = 0.75

# The variants are those compared by Kamphuis et al., "Which BM25 Do You Mean?", ECIR 2020.
IDF: dict[str, Callable[[Any, int], Any]] = {
    "lucene": lambda df, n: np.log1p((n - df + 0.5) / (df + 0.5)),
    "robertson": lambda df, n: np.maximum(0, np.log((n - df + 0.5) / (df + 0.5))),
    "atire": lambda df, n: np.log(max(n, 1) / np.maximum(df, 1)),
    "bm25l": lambda df, n: np.log((n + 1) / (df + 0.5)),
    "bm25+": lambda df, n: np.log((n + 1) / np.maximum(df, 1)),
}

_DEFAULT_DELTA = {"bm25l": 0.5, "bm25+": 1.0}


class Curve(NamedTuple):
    """The shape of the saturation. BM25L's delta is a `shift` before it, and BM25+'s a `bonus` after it."""

    k1: float
    shift: float = 0.0
    bonus: float = 0.0


@step
def saturate(tf: Any, curve: Curve) -> Any:
    """The term's part of the score, for tf~ above 0."""
    tf = tf + curve.shift
    return tf * (curve.k1 + 1) / (tf + curve.k1) + curve.bonus


@step
def _term_weight(tf: float, idf: float, curve: Curve) -> Any:
    return idf * saturate(tf, curve)


@dataclass(frozen=True)
class BM25FWeighting(Weighting):
    b: dict[str, float]
    k1: float
    variant: str
    delta: float | None
    piece_weight: float
    tuned: ClassVar = {"k1": 3.0}

    @property
    def weight_of_piece(self) -> float:
        return self.piece_weight

    @property
    def curve(self) -> Curve:
        delta = self.delta or 0.0
        return Curve(self.k1, shift=delta) if self.variant == "bm25l" else Curve(self.k1, bonus=delta)

    def length_normalisation(self, field: str) -> float:
        return self.b[field]

    def term_statistic(self, terms: Array, stats: CorpusStats) -> Array:
        return IDF[self.variant](stats.terms.of(terms, stats.terms.doc_freq), stats.n_docs)

    @property
    def formula(self) -> Formula:
        return Formula(_term_weight, self.curve)


class BM25F(LexicalScorer):
    """Scores queries against an index's documents. With one field, this is plain BM25.

    Parameters
    ----------
    index : Index
    weights : dict, optional
        Each field's weight, 0 or more. A field left out gets 1.
    b : float or dict
        How much a field's length counts, from 0 to 1. A field left out gets 0.75.
    k1 : float
        How slowly repeats of a term saturate, 0 or more.
    variant : {"lucene", "robertson", "atire", "bm25l", "bm25+"}
    delta : float, optional
        For ``"bm25l"`` (default 0.5) and ``"bm25+"`` (default 1).
    piece_weight : float
        What a piece of a compound counts for beside a whole word, up to 1, in documents and in queries.
    boost : Series or str, optional
        A factor, 0 or more, for every document's score: by id, or a stored column. It applies before the top k is cut.
    query_unit : {"word", "token"}
        What counts once in a query: a word, whose pieces and accented form share its weight, or each of those.
    dtype : {"float32", "float64"}
        The type of the scores.
    n_jobs : int, optional
        The number of threads. By default, all usable cores.
    progress : bool, optional
        By default, a bar appears for long work on a terminal or in a notebook.

    Examples
    --------
    >>> import pandas as pd
    >>> docs = pd.DataFrame({"text": ["rust rust db", "rust db lang", "python db tool"]})
    >>> BM25F(Index.build(docs, ["text"])).search("rust")
       qid  docno     score  rank
    0    0      0  0.671434     1
    1    0      1  0.470004     2
    """

    def __init__(
        self,
        index: Index,
        *,
        weights: Mapping[str, float] | None = None,
        b: float | Mapping[str, float] = DEFAULT_B,
        k1: float = 1.5,
        variant: str = "lucene",
        delta: float | None = None,
        piece_weight: float = 1.0,
        boost: Any = None,
        query_unit: QueryUnit = "word",
        dtype: Any = "float32",
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        fields = checked_index(index).fields
        variant = check_choice("variant", variant, IDF)
        if delta is not None and variant not in _DEFAULT_DELTA:
            raise ValueError(f"delta applies only to the variants 'bm25l' and 'bm25+', not {variant!r}. Leave it out.")
        if not hasattr(b, "items"):
            b = dict.fromkeys(fields, check_number("b", b, high=1))
        weighting = BM25FWeighting(
            weights=by_field("weights", weights, fields, 1.0),
            b=by_field("b", b, fields, DEFAULT_B, high=1),
            k1=check_number("k1", k1),
            variant=variant,
            delta=_DEFAULT_DELTA.get(variant) if delta is None else check_number("delta", delta),
            piece_weight=check_number("piece_weight", piece_weight, 0.001, 1),
        )
        super().__init__(index, weighting, boost, query_unit, dtype, n_jobs, progress)

    def replace(self, **params: Any) -> Self:
        """A BM25F with other values for some arguments. Another `variant` gets its own default for `delta`."""
        if "variant" in params and params["variant"] != self.params["variant"]:
            params = {"delta": None} | params
        return super().replace(**params)


def checked_bm25f(bm25: Any) -> BM25F:
    if not isinstance(bm25, BM25F):
        raise TypeError(
            f"bm25 must be an fts_batch.BM25F, as from BM25F(index); got {type_name(bm25)}. "
            "A Reranker takes any other scorer as retriever=."
        )
    return bm25


def curve_of(bm25: BM25F) -> Curve:
    weighting = bm25.weighting
    assert isinstance(weighting, BM25FWeighting)
    return weighting.curve


@accepts_tables(copy=False)
def score_frame(
    frame: pd.DataFrame,
    fields: Iterable[str] | Mapping[str, float],
    *,
    query: str = "query",
    id_column: str | None = None,
    analyzer: Analyzer | None = None,
    **bm25f_options: Any,
) -> pd.Series:
    """Score each row's query against that row's text, with the frame's own documents as the corpus.

    Scores depend on the whole frame. To score in chunks, build an `Index` once and use `BM25F.score_texts`.

    Parameters
    ----------
    frame : DataFrame
    fields : list or dict
        The text columns, or a map from them to their weights.
    query : str
        The column of query text.
    id_column : str, optional
        The corpus has a document per id, or by default per distinct combination of texts.
    analyzer : Analyzer, optional
    **bm25f_options
        As for `BM25F`.

    Examples
    --------
    >>> clicks = pd.DataFrame({"query": ["oak", "oak"], "title": ["red oak", "red elm"]})
    >>> score_frame(clicks, {"title": 3}).gt(0).tolist()
    [True, False]
    """
    names = field_names(list(fields) if isinstance(fields, Mapping) else fields)
    n_jobs = bm25f_options.get("n_jobs")
    if isinstance(fields, Mapping):
        if "weights" in bm25f_options:
            raise ValueError("The weights are given twice. Leave weights= out, or make fields a list.")
        bm25f_options["weights"] = fields
    queries = column(frame, query, "frame", "query=")
    docs, corpus = distinct_documents(frame, names, n_jobs)
    if id_column is not None:
        docs, texts = _documents_by_id(decoded(column(frame, id_column, "frame", "id_column")), docs)
        corpus = corpus.iloc[texts].reset_index(drop=True).rename_axis("document")
    index = Index.build(corpus, names, analyzer=analyzer, n_jobs=n_jobs, progress=bm25f_options.get("progress"))
    scores = BM25F(index, **bm25f_options).prepare(QueryBatch(queries, frame, n_jobs)).score(EVERY_ROW, docs)
    return attach_to_rows(frame, pd.Series(scores, frame.index, name="score", copy=False))


def _documents_by_id(ids: pd.Series, texts: Array) -> tuple[Array, Array]:
    """Each row's document and each document's text, given a code for each row's text."""
    docs, _ = pd.factorize(ids)
    if (docs < 0).any():
        row = row_label(ids, int(docs.argmin()))
        raise ColumnError(f"Column {ids.name!r} has no id in {row}. Fill it in, or drop the row.")
    firsts = first_occurrences(docs)
    differing = np.flatnonzero(texts != texts[firsts][docs])
    if len(differing):
        row = differing[0]
        raise ColumnError(
            f"Column {ids.name!r} has the id {short_repr(ids.iloc[[row]].tolist()[0])} with different text in "
            f"{row_label(ids, firsts[docs[row]])} and {row_label(ids, row)}. "
            "Give each version its own id, or leave id_column out."
        )
    return docs, texts[firsts]


def bm25_score(
    query_terms: Iterable[str],
    term_freq: Mapping[str, float],
    doc_len: float,
    avg_doc_len: float,
    doc_freq: Mapping[str, int],
    n_docs: int,
    *,
    k1: float = 1.5,
    b: float = DEFAULT_B,
) -> float:
    """Plain BM25 for one pair, from statistics that you supply.

    Parameters
    ----------
    query_terms : list of str
        The query's terms. Repeats count.
    term_freq, doc_freq : dict
        Each term's count in the document, and its number of documents. A term left out has 0.
    doc_len, avg_doc_len : float
        The document's length, and the corpus's mean length.
    n_docs : int
        The number of documents in the corpus.

    Examples
    --------
    >>> round(bm25_score(["rust"], {"rust": 2, "db": 1}, 3, 3.0, {"rust": 2}, 3), 4)
    0.6714
    """
    if isinstance(query_terms, str):
        raise TypeError("query_terms must be a list of terms, not a string. Use Analyzer().tokenize(query).")
    largest = 2.0**63
    curve = Curve(check_number("k1", k1))
    b = check_number("b", b, high=1)
    doc_len = check_number("doc_len", doc_len, high=largest)
    avg_doc_len = check_number("avg_doc_len", avg_doc_len, high=largest)
    norm = length_norm(doc_len, avg_doc_len, b) if avg_doc_len > 0 else 1.0
    if check_number("n_docs", n_docs, high=largest) == 0:
        return 0.0
    score = 0.0
    for term in query_terms:
        tf = check_number(f"term_freq[{term!r}]", term_freq.get(term, 0), high=largest)
        if tf == 0:
            continue
        if norm == 0:
            raise ValueError(f"doc_len is 0, but term_freq[{term!r}] is {tf:g}. Give the document's length.")
        df = check_number(f"doc_freq[{term!r}]", doc_freq.get(term, 0), high=n_docs)
        score += IDF["lucene"](df, n_docs) * saturate(tf / norm, curve)
    return float(score)
