"""The BM25F formula and its parameters. For term t, document d and fields f::

tf~   = sum over f of  weight[f] * tf(t, d, f) / length_norm(d, f)
score = sum over the query's terms with tf~ > 0 of  idf(t) * saturate(tf~)
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fts_batch._checks import number, one_of
from fts_batch._jit import step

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


def length_norm(length: Any, average: float, b: float) -> Any:
    """What a field's counts are divided by. A field whose average length is 0 is not normalised."""
    return 1 - b + b * length / average if average > 0 else np.ones_like(length, np.float64)


@step
def saturate(tf: Any, curve: Curve) -> Any:
    """The term's part of the score, for tf~ above 0."""
    tf = tf + curve.shift
    return tf * (curve.k1 + 1) / (tf + curve.k1) + curve.bonus


class Parameters(NamedTuple):
    """BM25F's parameters, checked, with a weight and a b for every field."""

    weights: dict[str, float]
    b: dict[str, float]
    k1: float
    variant: str
    delta: float | None
    piece_weight: float

    @property
    def curve(self) -> Curve:
        delta = self.delta or 0.0
        return Curve(self.k1, shift=delta) if self.variant == "bm25l" else Curve(self.k1, bonus=delta)


def checked_parameters(
    fields: list[str], weights: Any, b: Any, k1: Any, variant: Any, delta: Any, piece_weight: Any
) -> Parameters:
    variant = one_of("variant", variant, IDF)
    if delta is not None and variant not in _DEFAULT_DELTA:
        raise ValueError(f"delta applies only to the variants 'bm25l' and 'bm25+', not {variant!r}. Leave it out.")
    if not hasattr(b, "items"):
        b = dict.fromkeys(fields, number("b", b, high=1))
    weights = _by_field("weights", {} if weights is None else weights, fields, 1.0)
    return Parameters(
        weights={field: number(f"weights[{field!r}]", value) for field, value in weights.items()},
        b={f: number(f"b[{f!r}]", value, high=1) for f, value in _by_field("b", b, fields, DEFAULT_B).items()},
        k1=number("k1", k1),
        variant=variant,
        delta=_DEFAULT_DELTA.get(variant) if delta is None else number("delta", delta),
        piece_weight=number("piece_weight", piece_weight, 0.001, 1),
    )


def _by_field(name: str, values: Any, fields: list[str], default: float) -> dict[str, Any]:
    if not hasattr(values, "items"):
        raise TypeError(f"{name} must map fields to numbers, as in {{{fields[0]!r}: 2}}; got {values!r}.")
    given = dict(values.items())
    for field in given:
        if field not in fields:
            raise ValueError(f"{name} names the unknown field {field!r}. Use the index's fields: {fields}.")
    return dict.fromkeys(fields, default) | given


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
    curve, b, largest = Curve(number("k1", k1)), number("b", b, high=1), 2.0**63
    norm = length_norm(number("doc_len", doc_len, high=largest), number("avg_doc_len", avg_doc_len, high=largest), b)
    if number("n_docs", n_docs, high=largest) == 0:
        return 0.0
    score = 0.0
    for term in query_terms:
        if tf := number(f"term_freq[{term!r}]", term_freq.get(term, 0), high=largest):
            if norm == 0:
                raise ValueError(f"doc_len is 0, but term_freq[{term!r}] is {tf:g}. Give the document's length.")
            df = number(f"doc_freq[{term!r}]", doc_freq.get(term, 0), high=n_docs)
            score += IDF["lucene"](df, n_docs) * saturate(tf / norm, curve)
    return float(score)
