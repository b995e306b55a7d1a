"""Mining hard negatives: documents that score well for a query, and are not among its positives."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._arrays import (
    Hits,
    Repeats,
    offsets_of,
    pair_keys,
    places_in,
    ranks,
    row_codes,
    row_numbers,
    rows_of,
    sorted_distinct,
    split_keys,
    take_rows,
)
from fts_batch._queries import Request
from fts_batch._runtime import Array, even_chunks, number, type_name, warn, whole_number
from fts_batch._tables import Columns, Queries, accepts_tables, first_rows
from fts_batch.evaluation import ColumnNames, judgments_for
from fts_batch.index import IndexReader
from fts_batch.learning._pairs import Pairs, found_pairs
from fts_batch.scoring import LexicalScorer

_HITS_PER_CHUNK = 1 << 20
_GROWTH = 4


@accepts_tables
def negatives(
    scorer: Any,
    queries: Queries,
    qrels: pd.DataFrame,
    n: int = 5,
    *,
    skip: int = 0,
    margin: float | None = None,
    fetch: Columns = None,
    within: Columns = None,
    label: str = "label",
    query: str = "query",
    qid: str = "qid",
    doc: str | None = None,
) -> pd.DataFrame:
    """For each query and each of its positives, the `n` best documents that are not positives of that query.

    Queries with the same terms share their positives in this, and a copy of a positive counts as one.

    Parameters
    ----------
    scorer
        Anything with ``index``, ``score`` and ``search``. Only what its search returns can be a negative.
    queries, qrels
        A positive has a `label` above 0.
    skip : int
        Leave out this many of the best others, which are often relevant but not judged.
    margin : float, optional
        Leave out any that score above this share of the positive's score. At 0.9, a negative is at least a tenth of
        the positive's size below it, also where scores are negative.
    fetch : str or list of str, optional
        Stored columns to add, as ``positive_<name>`` and ``negative_<name>``.
    within : str or list of str, optional
        Stored columns in which a negative equals the query or, if the queries lack the column, the positive.

    Returns
    -------
    DataFrame
        Query id, query, ``positive``, ``negative``, ``positive_score`` and ``negative_score``, best negative first.
    """
    if not all(hasattr(scorer, name) for name in ("index", "score", "search")):
        raise TypeError(f"scorer must be a scorer that can search, such as BM25F(index); got {type_name(scorer)}.")
    n, skip, reader = whole_number("n", n), whole_number("skip", skip, 0), scorer.index.reader
    share = None if margin is None else number("margin", margin)
    fetch, within, ids = reader.stored.chosen(fetch, "fetch"), reader.stored.chosen(within, "within"), reader.ids
    added = ["positive", "negative"] + [
        f"{side}_{name}" for name in ("score", *fetch) for side in ("positive", "negative")
    ]
    if len(set(columns := [qid, query, *added])) < len(columns):
        raise ValueError(f"The result would have the columns {columns}. Rename the one that stands twice.")

    pairs = _positives(queries, qrels, reader, ColumnNames(query, qid, doc, label))
    asked = pairs.rows.assign(query=pairs.texts.array)
    fetched = {name: reader.stored.fetched(name, pairs.docs).array for name in fetch}
    of_positive = {name: reader.stored.column(name, pairs.docs).array for name in within if name not in asked.columns}
    # Positives of one query that agree in those columns share a search.
    searches = pd.DataFrame(of_positive, asked.index).groupby(
        [pairs.queries, *of_positive], dropna=False, observed=True
    )
    scores = np.asarray(scorer.score(asked))
    limits = np.full(len(scores), np.inf) if share is None else scores * np.where(scores < 0, 2 - share, share)
    if share is not None and (n_blank := int((scores == 0).sum())):
        warn(f"{n_blank:,} positives score 0, so margin may leave them no negative. Drop margin to keep them.")
    batch = pairs.batch(1)
    miner = _Miner(
        scorer,
        pairs,
        row_codes(batch.terms(reader).counts)[batch.codes],
        asked.assign(**of_positive),
        searches.ngroup().to_numpy(),
        limits,
        within,
        skip,
        n,
    )
    owners, docs, found_scores = miner.mine()

    values = [pairs.qids.take(pairs.queries[owners]).array, pairs.texts.array.take(owners)]
    values += [ids.take(pairs.docs[owners]).array, ids.take(docs).array, scores[owners], found_scores]
    for name in fetch:
        values += [fetched[name].take(owners), reader.stored.fetched(name, docs).array]
    mined = pd.DataFrame(dict(zip(columns, values, strict=True)))
    if n_gaps := int(mined.iloc[:, 6:].isna().any(axis=1).sum()):
        warn(f"{n_gaps:,} rows have a missing value in a fetched column. Drop or fill those before you train on them.")
    return mined


def _positives(queries: Queries, qrels: pd.DataFrame, reader: IndexReader, names: ColumnNames) -> Pairs:
    """In the order of the queries, and then of the index."""
    batch = Request(1, names.query, names.qid).batch(queries, reader, 1)
    qids, ids = batch.qids, reader.ids
    assert qids is not None
    judged = judgments_for(qrels, qids, ids, names.doc, names.label)
    kept = (judged.labels > 0) & (judged.docs < len(ids))
    owners, docs = split_keys(np.sort(pair_keys(judged.queries[kept], judged.docs[kept])))
    hits = Hits(offsets_of(np.bincount(owners, minlength=len(qids))), docs, np.zeros(len(docs)))
    return found_pairs(hits, batch, ids)


class _Miner(NamedTuple):
    """`asked`, `searches` and `limits` have a row for each of `positives`."""

    scorer: Any
    positives: Pairs
    texts: Array  # A code for the query's terms.
    asked: pd.DataFrame
    searches: Array
    limits: Array
    within: list[str]
    skip: int
    n: int

    def mine(self) -> tuple[Array, Array, Array]:
        """Each negative's positive, document and score. The search goes deeper for those that have too few."""
        waiting, k = np.arange(len(self.limits)), 2 * (self.skip + self.n)
        parts: list[tuple[Array, Array, Array]] = []
        while len(waiting):
            chunks = even_chunks(len(waiting), max(_HITS_PER_CHUNK // k, 1))
            found, short = zip(*(self._to_depth(waiting[chunk], k) for chunk in chunks), strict=True)
            parts += found
            waiting, k = np.concatenate(short), k * _GROWTH
        owners, docs, scores = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(owners, kind="stable")
        return owners[order], docs[order], scores[order]

    def _to_depth(self, rows: Array, k: int) -> tuple[tuple[Array, Array, Array], Array]:
        """The negatives of those `rows` for which the top `k` settles them, and the other rows."""
        ids = self.scorer.index.reader.ids
        searches, _ = pd.factorize(self.searches[rows])
        firsts = rows[first_rows(searches)]
        asked = self.asked.iloc[firsts].drop(columns=ids.name).assign(qid=np.arange(len(firsts)))
        run = self.scorer.search(asked, k, **({"within": self.within} if self.within else {}))
        owners, docs, scores = run["qid"].to_numpy(), ids.find(run[ids.name]), run["score"].to_numpy()
        has_more = (np.bincount(owners, minlength=len(firsts)) >= k) & (k < len(ids))
        kept = np.flatnonzero(~self._are_positives(firsts[owners], docs))
        indptr = offsets_of(np.bincount(owners[kept], minlength=len(firsts)))
        # A search's scores fall, so a row's negatives are the next n from the first that is under its limit.
        places = np.unique(-np.append(scores[kept], self.limits[rows]), return_inverse=True)[1]
        under = np.searchsorted(pair_keys(owners[kept], places[: len(kept)]), pair_keys(searches, places[len(kept) :]))
        starts = np.maximum(under, indptr[searches] + min(self.skip, len(ids)))
        sizes = np.clip(indptr[searches + 1] - starts, 0, min(self.n, len(ids)))
        is_short = (sizes < self.n) & has_more[searches]
        bounds = offsets_of(np.where(is_short, 0, sizes))
        chosen = kept[starts[row_numbers(bounds)] + ranks(bounds) - 1]
        return (rows[row_numbers(bounds)], docs[chosen], scores[chosen]), rows[is_short]

    def _are_positives(self, rows: Array, docs: Array) -> Array:
        """Whether each document has the very counts of a positive, for the text of the query in that row."""
        is_asked, reader = np.isin(self.texts, self.texts[rows]), self.scorer.index.reader
        texts, docs = np.append(self.texts[is_asked], self.texts[rows]), np.append(self.positives.docs[is_asked], docs)
        weights = self.scorer.params["weights"] if isinstance(self.scorer, LexicalScorer) else {}
        n_positives, scored = (
            int(is_asked.sum()),
            [reader.counts[name] for name in reader.counts if weights.get(name, 1)],
        )

        def with_a_positive(some: Array, kinds: Array) -> Array:
            keys = pair_keys(texts[some], kinds)
            return some[places_in(sorted_distinct(keys[:n_positives]), keys) >= 0]

        sizes = sum(counts.indptr[docs + 1] - counts.indptr[docs] for counts in scored)
        alike = with_a_positive(np.arange(len(docs)), np.asarray(sizes))  # This spares reading most documents.
        places, distinct = pd.factorize(docs[alike])
        fields = [take_rows(rows_of(counts), distinct) for counts in scored]
        is_empty = sum(np.diff(field.indptr) for field in fields) == 0  # With no terms, nothing shows it to be a copy.
        kinds = Repeats(np.where(is_empty, distinct + 1, 0), *map(row_codes, fields)).codes[places]
        return np.bincount(with_a_positive(alike, kinds), minlength=len(docs))[n_positives:] > 0
