"""The contract of every scorer: frames in and frames out, over one method that prepares a batch of queries."""

from abc import abstractmethod
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, offsets_of, row_numbers, tallied
from fts_batch._queries import QueryBatch, Request, Searcher
from fts_batch._runtime import Array, fits_in_memory, flag, require_memory, type_name
from fts_batch._storage import PathLike
from fts_batch._tables import (
    Ids,
    Queries,
    accepts_tables,
    beside_pairs,
    column,
    doc_ids,
    for_rows,
    pair_docs,
    require_no_clash,
    run_frame,
)
from fts_batch.index import Index
from fts_batch.scoring._prepared import Prepared
from fts_batch.scoring._saving import save_scorer
from fts_batch.scoring._spec import Writer, arguments_of, known_arguments, parameters_of

_SAMPLED_QUERIES = 64
_BYTES_PER_FACET = 100


class Scorer(Searcher):
    """A subclass checks its arguments, gives them back in `params`, and implements `prepare`."""

    index: Index
    dtype: np.dtype[Any]
    n_jobs: int | None
    nesting = 1  # How many levels of scorers it is made of.

    @accepts_tables(copy=False)
    def score(
        self,
        pairs: pd.DataFrame,
        *,
        query: str = "query",
        doc: str | None = None,
        missing: Literal["raise", "nan"] = "raise",
        keep: bool = False,
        syntax: bool = False,
    ) -> Any:
        """Score each row's query against its document.

        Parameters
        ----------
        pairs : DataFrame
            In any order, with any repeats.
        query, doc : str
            The columns of query text and document ids. `doc` defaults to the index's id column.
        missing : {"raise", "nan"}
            What an id that is not in the index gives.
        keep : bool
            Give the pairs themselves, with a new column ``score``.
        syntax : bool
            Read operators, as `search` does. A pair that its query rules out gets NaN.

        Returns
        -------
        Series
            With the index and order of `pairs`. A DuckDB relation has no fixed order, so it gives its rows too.
        """
        queries = column(pairs, query, "pairs", "query=", copy=False)
        if flag("keep", keep):
            require_no_clash(["score"], pairs.columns, "pairs")
        docs = pair_docs(pairs, self.ids, doc, missing, self.n_jobs)
        scores = self._prepare_pairs(queries, pairs, syntax).score_if_held(docs)
        if keep:
            return pairs.assign(score=scores)
        return for_rows(pairs, pd.Series(scores, pairs.index, name="score", copy=False))

    @accepts_tables(copy=False)
    def score_texts(self, frame: pd.DataFrame, *, query: str = "query") -> pd.Series:
        """Score each row's query against the text in that row's field columns, by the index's statistics.

        Such text has no id, and so no boost.
        """
        batch = QueryBatch(column(frame, query, "frame", "query="), frame, self.n_jobs)
        return for_rows(frame, pd.Series(self.prepare(batch).score_texts(), frame.index, name="score", copy=False))

    @accepts_tables
    def explain(
        self, pairs: pd.DataFrame, *, query: str = "query", doc: str | None = None, syntax: bool = False
    ) -> pd.DataFrame:
        """Show where each pair's score comes from.

        Returns
        -------
        DataFrame
            A row for each part of a score, labelled as its pair is. It has the query, the document id, columns that
            depend on the scorer, and ``contribution``. A pair's contributions sum to its score.
        """
        docs, queries = pair_docs(pairs, self.ids, doc, "raise", self.n_jobs), column(pairs, query, "pairs", "query=")
        parts = self._prepare_pairs(queries, pairs, syntax).explain(docs)
        return beside_pairs(queries, doc_ids(pairs, "pairs", self.ids, doc), parts)

    @property
    @abstractmethod
    def params(self) -> dict[str, Any]:
        """The arguments that the scores depend on, beside the index and ``dtype``."""

    @property
    def spec(self) -> dict[str, Any]:
        """The scorer as plain JSON, from which `load_scorer` makes it again on an index."""
        return Writer(self).spec()

    def replace(self, **params: Any) -> Self:
        """A scorer of the same kind, with other values for some arguments. Another model loses the old `model_id`."""
        arguments = arguments_of(self)
        if "model_id" in arguments and params.get("model", arguments["model"]) is not arguments["model"]:
            del arguments["model_id"]
        return type(self)(**arguments | known_arguments(type(self), params))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the spec to a folder, with all that was worked out for it and any second index.

        The scorer's own index is not part of it. `load_scorer` opens the folder.
        """
        save_scorer(self, path, overwrite)

    def __repr__(self) -> str:
        shown = [repr(self.index)] * ("index" in parameters_of(type(self)))
        for name, value in self.params.items():
            is_long = hasattr(value, "shape") or (name in ("learned", "models") and value)
            shown.append(f"{name}={'...' if is_long else repr(value)}")
        return f"{type(self).__name__}({', '.join(shown)})"

    # The rest is the seam for the package's other parts.

    @abstractmethod
    def prepare(self, batch: QueryBatch) -> Prepared[Any]:
        """For the package's own parts: what scores and searches a batch of queries, by row number."""

    @property
    def ids(self) -> Ids:
        return self.index.reader.ids

    @property
    def worked_out(self) -> dict[str, Any] | None:
        """What took time to make. `save` stores it, and the constructor gets it back as ``worked_out=``."""
        return None

    def _prepare_pairs(self, queries: pd.Series, pairs: pd.DataFrame, syntax: bool) -> Prepared[Any]:
        conditions = Request(1, syntax=flag("syntax", syntax)).conditions(self.index.fields)
        return self.prepare(QueryBatch(queries, pairs, self.n_jobs, None, conditions))

    def _answer(self, queries: Queries, request: Request) -> pd.DataFrame:
        return answer(self, queries, request)


def answer(scorer: Scorer, queries: Queries, request: Request) -> pd.DataFrame:
    """`Scorer.search` or `count`, with its arguments checked."""
    batch, stored = request.batch(queries, scorer.index.reader, scorer.n_jobs), scorer.index.reader.stored
    fetched, kept = request.extra_columns(batch.table, scorer.ids, stored)
    prepared = scorer.prepare(batch)
    if request.by is not None:
        _require_room_for_facets(prepared, request)
    hits = prepared.answer(batch.search(request.k, request.min_score), request)
    assert batch.qids is not None
    if request.is_count:
        hits = summed_up(hits, batch.groups_of(hits.docs), request)
        table: list[Any] = [
            batch.qids.take(row_numbers(hits.indptr)),
            *(stored.fetched(name, hits.docs) for name in fetched),
        ]
        table.append(pd.Series(hits.scores, name="hits"))
    else:
        table = [
            run_frame(hits, batch.qids, scorer.ids, scorer.n_jobs),
            *(stored.fetched(name, hits.docs) for name in fetched),
        ]
    n_kept_bytes = kept.memory_usage(index=False).sum() / max(len(kept), 1) * hits.indptr[-1]
    require_memory(n_kept_bytes, "The kept columns", "Keep fewer, and merge the others in for the rows that need them.")
    table += [kept[name].iloc[row_numbers(hits.indptr)].reset_index(drop=True) for name in kept]
    return pd.concat(table, axis=1) if len(table) > 1 else table[0]


def _require_room_for_facets(prepared: Prepared[Any], request: Request) -> None:
    """If every query having hits in every group would not fit, a sample of the queries tells how many do."""
    batch, stored = prepared.batch, prepared.scorer.index.reader.stored
    assert batch.groups is not None
    assert request.by is not None
    values = stored.array(request.by)
    bytes_each = _BYTES_PER_FACET + values.nbytes / max(len(values), 1)
    if len(batch) > _SAMPLED_QUERIES and not fits_in_memory(len(batch) * len(batch.groups.bounds) * bytes_each):
        sample = np.arange(_SAMPLED_QUERIES) * len(batch) // _SAMPLED_QUERIES
        counts = prepared.count(batch.search(1, request.min_score)._replace(rows=sample))
        n_rows = len(counts.docs) * len(batch) // _SAMPLED_QUERIES
        remedy = "Count by a column with fewer values, or count the queries in chunks."
        require_memory(n_rows * bytes_each, f"A count of about {n_rows:,} rows", remedy)


def summed_up(counts: Hits, groups: Array, request: Request) -> Hits:
    """The rows of `count`, from numbers of hits in `groups`, in any order and with any repeats."""
    n_queries, numbers = len(counts.indptr) - 1, np.arange(len(groups))
    sums = tallied(row_numbers(counts.indptr), numbers, groups, counts.scores, n_queries)
    if request.by is not None:
        return sums._replace(docs=counts.docs[sums.docs])
    if request.collapse:
        sums = sums._replace(
            scores=np.where(groups[sums.docs] < 0, sums.scores, np.minimum(sums.scores, request.collapse[1]))
        )
    return Hits(np.arange(n_queries + 1), numbers[:0], np.diff(offsets_of(sums.scores)[sums.indptr]))


def checked_scorer(name: str, scorer: Any, like: Scorer | None = None) -> Scorer:
    """One of this package's scorers, on the same documents as `like`."""
    if not isinstance(scorer, Scorer):
        raise TypeError(
            f"{name} must be one of this package's scorers; got {type_name(scorer)}. A run from elsewhere can go to "
            "Reranker.rerank or fuse."
        )
    if like is not None and not scorer.ids.equals(like.ids):
        raise ValueError(f"{name} and the other scorers have different documents, or another order. Use one index.")
    return scorer


def shares(parts: list[dict[str, Any]]) -> pd.DataFrame:
    """An explanation with a row for each of some `parts` of every pair's score."""
    return pd.concat(map(pd.DataFrame, parts)).sort_index(kind="stable")
