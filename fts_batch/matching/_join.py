"""One table's rows as queries against another's, by tf-idf cosine."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

from fts_batch._arrays import Filters, Groups, Hits, Repeats, Within, gather, row_codes, rows_of, spans_of, summed
from fts_batch._queries import QueryTerms
from fts_batch._runtime import Array, number, warn
from fts_batch._tables import (
    Columns,
    column,
    column_names,
    joined_stores,
    to_store,
    weighted_terms,
)
from fts_batch.index import Index, field_names, some_documents
from fts_batch.matching._names import TRIGRAMS, as_names
from fts_batch.scoring import TfIdf, by_field
from fts_batch.text import Analyzer

On: TypeAlias = str | Iterable[str] | Mapping[str, float]

# The most pairs that are held at one time, beyond a few for each row.
PAIRS_AT_ONCE = 1 << 20
# Equal rows have a cosine of 1 but for rounding, so anything this near counts as 1.
_NEARLY_ONE = 1 - 1e-5
# So many postings take minutes on two cores, and rows of so many n-grams would have far fewer as words.
_LONG_WORK, _LONG_ROW = 3e11, 100


class Join:
    """`tables` names the left frame and the right, whose statistics are used. A lone frame is joined to itself.

    Rows with the same terms and `within` values are one kind, and the join is of `left`'s kinds and `right`'s.
    """

    def __init__(
        self,
        tables: dict[str, pd.DataFrame],
        on: On,
        min_score: float,
        within: Columns,
        analyzer: Analyzer | None,
        n_jobs: int | None,
        progress: bool | None,
    ) -> None:
        fields, self._min_score = field_names(on, "on"), min(number("min_score", min_score, high=1), _NEARLY_ONE)
        weights = by_field("on", on if isinstance(on, Mapping) else None, fields, 1.0)
        if isinstance(within, bool) or not any(weights.values()):
            raise ValueError("on must give a column a weight above 0, and within must name its columns.")
        analyzer = Analyzer(**TRIGRAMS) if analyzer is None else analyzer
        blocks, indexes = column_names(within, (), "within"), []
        values = [to_store(frame, blocks, what, "within") for what, frame in tables.items()]
        for what, frame in tables.items():
            texts = {field: column(frame, field, what, "on").reset_index(drop=True) for field in fields}
            if isinstance(analyzer, Analyzer) and analyzer.ngrams:
                texts = {field: as_names(cells, analyzer) for field, cells in texts.items()}
            indexes.append(
                Index.build(pd.DataFrame(texts), fields, analyzer=analyzer, n_jobs=n_jobs, progress=progress)
            )

        counts = [summed(index.reader.counts[field] * weight for field, weight in weights.items()) for index in indexes]
        groups = joined_stores(values[-1:]).groups(blocks, "within") if blocks else None
        places = [
            groups.within(table).queries if groups else np.zeros(len(index), int)
            for table, index in zip(values, indexes, strict=True)
        ]
        repeats = [Repeats(row_codes(rows_of(tf)), place + 1) for tf, place in zip(counts, places, strict=True)]
        self.left, self.right = repeats[0], repeats[-1]
        self.shape = len(self.left.firsts), len(self.right.firsts)

        right, tf = some_documents(indexes[-1], self.right.firsts), counts[0][self.left.firsts]
        self._scorer = TfIdf(right, weights=weights, n_jobs=n_jobs, progress=progress)
        terms = weighted_terms(tf.indptr, gather(spans_of(indexes[0].reader.vocabulary), tf.indices), tf.data)
        self._vectors = self._scorer.core.vectors(QueryTerms(terms, "on", right.reader, 1, n_jobs))
        lefts, rights = places[0][self.left.firsts], places[-1][self.right.firsts]
        self._within = Within(Groups(rights, rights.max(initial=0) + 1), lefts) if blocks else None
        self.can_match = (np.diff(self._vectors.terms.indptr) > 0) & (lefts >= 0)
        work = right.reader.own_stats.terms.doc_freq[self._vectors.terms.indices].sum()
        if analyzer.ngrams and not blocks and work > _LONG_WORK and tf.nnz > _LONG_ROW * self.shape[0]:
            warn(
                "These texts are long and many, so comparing their n-grams will take many minutes or hours. Whole "
                "words are far faster: pass analyzer=fts.Analyzer() (--ngrams 0)."
            )

    def best(self, rows: Array, k: int, to_beat: Array | None = None) -> Hits:
        """The best `k` right kinds for each of some left ones. A pair must score over its right kind's `to_beat`."""
        vectors, matrix = self._vectors.part(rows), self._scorer.core.matrix
        within = self._within and self._within.part(rows)
        if to_beat is not None:
            return matrix.top_beating(vectors, k, within, self._min_score, to_beat)
        return matrix.top(vectors, k, Filters(within=within), None, self._min_score)


def as_cosines(scores: Array) -> Array:
    return np.where(scores >= _NEARLY_ONE, 1, scores).astype(np.float32)
