"""Plain BM25 for one pair, with no index."""

from collections.abc import Iterable, Mapping

from fts_batch._runtime import number
from fts_batch.scoring._bm25f import DEFAULT_B, IDF, Curve, length_norm, saturate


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
