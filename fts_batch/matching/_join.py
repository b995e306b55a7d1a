"""One table's rows as queries against another's, by tf-idf cosine."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import Groups, Hits, Repeats, Within, csr, gather, row_codes, rows_of, spans_of, summed
from fts_batch._engine import Search, Vectors, top_k
from fts_batch._queries import QueryTerms
from fts_batch._runtime import Array, flag, number, warn
from fts_batch._tables import (
    Columns,
    column,
    column_names,
    joined_stores,
    require_row_order,
    to_store,
    weighted_terms,
)
from fts_batch.index import Index, field_names, some_documents
from fts_batch.matching._names import TRIGRAMS, as_names
from fts_batch.scoring import DotProduct, LexicalScorer, TfIdf, by_field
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
        pooled: bool = True,
    ) -> None:
        fields, self._min_score = (
            field_names(list(on) if isinstance(on, Mapping) else on, "on"),
            min(number("min_score", min_score, high=1), _NEARLY_ONE),
        )
        weights = by_field("on", on if isinstance(on, Mapping) else None, fields, 1.0)
        if isinstance(within, bool) or not any(weights.values()):
            raise ValueError("on must give a column a weight above 0, and within must name its columns.")
        analyzer = Analyzer(**TRIGRAMS) if analyzer is None else analyzer
        blocks, indexes = column_names(within, (), "within"), []
        values = [to_store(frame, blocks, what, "within") for what, frame in tables.items()]
        for what, frame in tables.items():
            if len(tables) > 1:
                require_row_order(frame, what)
            texts = pd.DataFrame({field: cells_of(frame, field, what, analyzer) for field in fields}).rename_axis("row")
            parts = [fields] if flag("pooled", pooled) else [[field] for field in fields if weights[field]]
            indexes.append(
                [Index.build(texts, part, analyzer=analyzer, n_jobs=n_jobs, progress=progress) for part in parts]
            )

        counts = [
            [summed(index.reader.counts[name] * weights[name] for name in index.fields) for index in side]
            for side in indexes
        ]
        groups = joined_stores(values[-1:]).groups(blocks, "within") if blocks else None
        places = [
            groups.within(table).query_groups if groups else np.zeros(len(frame), int)
            for table, frame in zip(values, tables.values(), strict=True)
        ]
        repeats = [
            Repeats(*(row_codes(rows_of(tf)) for tf in side), place + 1)
            for side, place in zip(counts, places, strict=True)
        ]
        self.left, self.right = repeats[0], repeats[-1]
        self.shape = len(self.left.firsts), len(self.right.firsts)

        cosines = []
        for left, tf, right in zip(indexes[0], counts[0], indexes[-1], strict=True):
            of_part = {field: weights[field] for field in right.fields}
            scorer = TfIdf(some_documents(right, self.right.firsts), weights=of_part, n_jobs=n_jobs, progress=progress)
            cosines.append((scorer, _as_queries(tf[self.left.firsts], left.reader.vocabulary, scorer)))
        self._scorer, self._vectors = (
            cosines[0] if len(cosines) == 1 else _mean(cosines, [weight for weight in weights.values() if weight])
        )
        lefts, rights = places[0][self.left.firsts], places[-1][self.right.firsts]
        self._within = Within(Groups(rights, rights.max(initial=0) + 1), lefts) if blocks else None
        self.can_match = (np.diff(self._vectors.terms.indptr) > 0) & (lefts >= 0)
        work = self._scorer.index.reader.own_stats.terms.doc_freq[self._vectors.terms.indices].sum()
        if (
            analyzer.ngrams
            and not blocks
            and work > _LONG_WORK
            and len(self._vectors.terms.indices) > _LONG_ROW * self.shape[0]
        ):
            warn(
                "These texts are long and many, so comparing their n-grams will take many minutes or hours. Whole "
                "words are far faster: pass analyzer=fts.Analyzer() (--ngrams 0)."
            )

    def best(self, rows: Array, k: int, to_beat: Array | None = None) -> Hits:
        """The best `k` right kinds for each of some left ones. A pair must score over its right kind's `to_beat`."""
        search = Search(rows, k, self._min_score, within=self._within, to_beat=to_beat)
        return top_k(self._scorer.matrix, self._vectors, search)


def as_cosines(scores: Array) -> Array:
    return np.where(scores >= _NEARLY_ONE, 1, scores).astype(np.float32)


def cells_of(frame: pd.DataFrame, name: Any, what: str, analyzer: Analyzer) -> pd.Series:
    cells = column(frame, name, what, "on").reset_index(drop=True)
    return as_names(cells, analyzer) if isinstance(analyzer, Analyzer) and analyzer.ngrams else cells


def _as_queries(weights: sparse.csr_array, vocabulary: pa.LargeStringArray, scorer: LexicalScorer) -> Vectors:
    terms = weighted_terms(weights.indptr, gather(spans_of(vocabulary), weights.indices), weights.data)
    return scorer.query_vectors(QueryTerms(terms, "on", scorer.index.reader, 1, scorer.n_jobs))


def _mean(cosines: list[tuple[TfIdf, Vectors]], weights: list[float]) -> tuple[LexicalScorer, Vectors]:
    """With the columns' unit vectors side by side, one product is the weighted mean of their cosines."""
    documents = sparse.hstack([scorer.document_matrix() for scorer, _ in cosines], "csr")
    queries = [
        csr(vectors.terms, len(scorer.index.reader.vocabulary)) * (weight / sum(weights))
        for (scorer, vectors), weight in zip(cosines, weights, strict=True)
    ]
    terms = pa.array(np.arange(documents.shape[1])).cast(pa.large_string())
    index = Index.from_counts({"columns": documents}, terms.to_pandas(), analyzer=Analyzer(pretokenized=True))
    scorer = DotProduct(index, n_jobs=cosines[0][0].n_jobs, progress=cosines[0][0].progress)
    return scorer, _as_queries(sparse.hstack(queries, "csr"), terms, scorer)
