"""Named ranking features for pairs: which ones there are, and the table of their values.

The features of the words come from `_lexical.py`. The extra features are other scorers' scores, priors (numbers for
each document, such as its PageRank) and columns of the user's pairs.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import pair_keys, sorted_unique, split_keys
from fts_batch._kinds import MODELS, is_among
from fts_batch._queries import EVERY_ROW, BatchRows, QueryBatch
from fts_batch._runtime import (
    Array,
    cached_property,
    check_choice,
    check_flag,
    check_number,
    require_memory,
    type_name,
    warn,
)
from fts_batch._tables import (
    ColumnSelection,
    Ids,
    accepts_tables,
    arrow_series,
    attach_to_rows,
    by_id_remedy,
    column,
    column_names,
    frame_without_views,
    id_series,
    indexed_by_id,
    pair_docs,
    require_no_clash,
    rows_by_id,
    without_views,
)
from fts_batch.evaluation import as_floats, describe_ids
from fts_batch.index import IndexReader
from fts_batch.learning._lexical import (
    LexicalFeatures,
    PositionalFeatures,
    lexical_names,
    positional_names,
    query_idf,
)
from fts_batch.neural import Embeddings
from fts_batch.scoring import (
    BM25F,
    RM3,
    Hybrid,
    Neighbours,
    Prepared,
    QueryLikelihood,
    Scorer,
    checked_bm25f,
    is_registered,
    on_texts,
)

Priors: TypeAlias = pd.DataFrame | pd.Series | str | Sequence[str] | None
_WordFeatures: TypeAlias = LexicalFeatures | PositionalFeatures

_PAGERANK_TOLERANCE = 1e-12


@accepts_tables
def features(
    pairs: pd.DataFrame,
    bm25: BM25F,
    *,
    scorers: Mapping[str, Any] | Literal["auto"] | None = None,
    priors: Priors = None,
    columns: ColumnSelection = None,
    positional: bool = False,
    missing: Literal["raise", "nan"] = "raise",
    keep: bool = False,
    syntax: bool = False,
    query: str = "query",
    doc: str | None = None,
) -> pd.DataFrame:
    """A float column for each feature of each pair. Every value depends on its row alone.

    Parameters
    ----------
    pairs : DataFrame
    bm25 : BM25F
    scorers : dict or "auto", optional
        Names for more scores. A fitted `PLSA` gives the similarity of the query's topics and the document's. Anything
        else needs ``score(pairs)``, and gets all the pairs' columns, ``query`` and the index's id column. ``"auto"`` is
        a set that suits most corpora.
    priors : DataFrame, str or list of str, optional
        Numbers for each document: indexed by id, or stored columns by name. A document that has none gets NaN.
    columns : list of str, optional
        Columns of numbers in `pairs`, such as a click-through rate. They may have missing values.
    positional : bool
        Also give each field's ``_phrase``, ``_ordered_pairs``, ``_window_pairs``, ``_shortest_span`` and
        ``_first_match``. The index needs ``positions=True``.
    missing, keep, syntax, query, doc
        As for `BM25F.score`. A pair that would get NaN there gets it for every feature but its own `columns`.

    Returns
    -------
    DataFrame
        ``bm25f``; for each field, ``<field>_bm25``, ``_length``, ``_query_coverage`` (the share of the query's
        words that the field holds), ``_field_coverage`` (the share of the field's words that the query holds) and
        ``_same_words`` (1 if both shares are 1); ``query_length`` and ``query_idf``; then the scorers, priors and
        columns.
    """
    positional = check_flag("positional", positional)
    feature_set = FeatureSet(bm25, scorers=scorers, priors=priors, columns=columns, positional=positional)
    queries = column(pairs, query, "pairs", "query=")
    added = [name for name in feature_set.names if name not in feature_set.columns]
    if check_flag("keep", keep):
        require_no_clash(added, pairs.columns, "pairs")
    docs = pair_docs(pairs, bm25.ids, doc, missing, bm25.n_jobs)
    prepared = bm25.prepare_pairs(queries, pairs, syntax)
    table = FeatureExtractor(feature_set, prepared.batch).for_all_rows(prepared.matches(docs)).set_axis(pairs.index)
    if keep:
        return pd.concat([pairs, table[added]], axis=1)
    return attach_to_rows(pairs, table, copied=feature_set.columns)


class FeatureSet:
    """The features that a user asked for, checked. `names` lists them in the order of the table's columns."""

    def __init__(
        self,
        bm25: BM25F,
        *,
        scorers: Any,
        priors: Any,
        columns: ColumnSelection,
        positional: bool | None,
        retriever: Scorer | None = None,
    ) -> None:
        self.bm25 = checked_bm25f(bm25)
        self.positional = bm25.index.has_positions if positional is None else check_flag("positional", positional)
        if self.positional:
            bm25.index.reader.require_positions("positional=True")
        self.scorers = _named_scorers(scorers, bm25, bm25 if retriever is None else retriever)
        self.priors = _priors_by_document(priors, bm25)
        self.stored_priors = _stored_prior_names(priors)
        if columns is True:
            raise TypeError('columns must name the columns to learn from, as in ["ctr"].')
        self.columns = column_names(columns, (), "columns")

        self.names = lexical_names(bm25.index.fields)
        if self.positional:
            self.names += positional_names(bm25.index.fields)
        self.names += [*self.scorers, *self.priors, *self.columns]
        repeated = [name for place, name in enumerate(self.names) if name in self.names[:place]]
        if repeated:
            raise ValueError(f"Two features would be named {repeated[0]!r}. Rename the scorer, prior, column or field.")


class FeatureExtractor:
    """Computes a set of features for one batch of queries. The title rule needs `lexical_only`, which is cheaper."""

    def __init__(self, feature_set: FeatureSet, batch: QueryBatch, *, lexical_only: bool = False) -> None:
        self._names = feature_set.names
        self._bm25 = feature_set.bm25
        self._batch = batch
        self._is_positional = feature_set.positional and not lexical_only
        self._scorers = {} if lexical_only else feature_set.scorers
        self._priors = {} if lexical_only else feature_set.priors
        self._column_names = [] if lexical_only else feature_set.columns

    def for_pairs(self, rows: BatchRows, docs: Array) -> pd.DataFrame:
        """The features of some of the batch's rows, each paired with its indexed document in `docs`."""
        values = self._compute_word_features(self._indexed_word_features, rows, docs)
        values |= {name: given[rows] for name, given in self._columns.items()}
        values |= {name: prior[docs] for name, prior in self._priors.items()}
        ids = self._bm25.ids
        for name, scorer in self._scorers.items():
            if name in self._prepared_scorers:
                values[name] = self._prepared_scorers[name].score(rows, docs)
            else:
                pairs = self._user_pairs(rows)
                pairs[ids.name] = ids.take(docs).array
                values[name] = _checked_scores(name, scorer.score, pairs)
        return self._table(values)

    def for_all_rows(self, docs: Array) -> pd.DataFrame:
        """`for_pairs` of every row. Where its document is -1, a row has only the user's own columns."""
        if docs.min(initial=0) >= 0:
            return self.for_pairs(EVERY_ROW, docs)
        rows = np.flatnonzero(docs >= 0)
        values = {}
        for name, known in self.for_pairs(rows, docs[rows]).items():
            values[name] = np.full(len(docs), np.nan, known.dtype)
            values[name][rows] = known
        return self._table(values | self._columns)

    def for_texts(self) -> pd.DataFrame:
        """The features of all the batch's rows, which hold their document's text and priors.

        The corpus statistics are still the index's.
        """
        batch = self._batch
        docs, bm25_on_texts = on_texts(self._bm25, batch.table, self._is_positional)
        values = self._compute_word_features(self._word_features(bm25_on_texts), EVERY_ROW, docs)
        # A query's idf sums over the terms that the corpus has, and not over those that this batch's texts have.
        values["query_idf"] = query_idf(self._bm25, batch)[batch.codes]
        from_rows = [*self._priors, *self._column_names]
        values |= self._read_columns(from_rows, "Unindexed text brings its priors and columns.")
        for name, scorer in self._scorers.items():
            if name in self._prepared_scorers:
                values[name] = self._prepared_scorers[name].score_texts()
            else:
                score = getattr(scorer, "score_texts", scorer.score)
                values[name] = _checked_scores(name, score, self._user_pairs(EVERY_ROW))
        return self._table(values)

    @cached_property
    def _indexed_word_features(self) -> list[_WordFeatures]:
        return self._word_features(self._bm25)

    @cached_property
    def _columns(self) -> dict[Any, Array]:
        return self._read_columns(self._column_names, "The re-ranker's columns= are read from each row.")

    @cached_property
    def _prepared_scorers(self) -> dict[Any, Prepared[Any]]:
        """Our own scorers on the same documents, which can share the batch. Any other scorer is given a frame."""
        return {
            name: self._batch.prepared(scorer)
            for name, scorer in self._scorers.items()
            if is_registered(scorer) and scorer.ids.equals(self._bm25.ids)
        }

    def _word_features(self, bm25: BM25F) -> list[_WordFeatures]:
        groups: list[_WordFeatures] = [LexicalFeatures(bm25, self._batch)]
        if self._is_positional:
            groups.append(PositionalFeatures(bm25, self._batch))
        return groups

    def _compute_word_features(self, groups: list[_WordFeatures], rows: BatchRows, docs: Array) -> dict[Any, Array]:
        n_bytes = len(docs) * len(self._names) * self._bm25.dtype.itemsize
        require_memory(n_bytes, f"The features of {len(docs):,} pairs", "Pass the pairs in chunks.")
        values: dict[Any, Array] = {}
        for group in groups:
            values |= group.compute(rows, docs)
        return values

    def _user_pairs(self, rows: BatchRows) -> pd.DataFrame:
        """The user's columns, with the usual names for the query and its id, which other scorers expect."""
        batch = self._batch
        cells = without_views(batch.cells) if batch.syntax is None else arrow_series(batch.texts.take(batch.codes))
        pairs = frame_without_views(batch.table).iloc[rows].reset_index(drop=True).assign(query=cells.array[rows])
        if batch.qids is not None:
            pairs[batch.qids.name] = batch.qids.take(batch.numbers(rows)).array
        return pairs

    def _read_columns(self, names: list[Any], why: str) -> dict[Any, Array]:
        table = self._batch.table
        missing = [name for name in names if name not in table.columns]
        if missing:
            raise ValueError(f"The rows have no column {missing[0]!r}. {why} Add it, with NaN where it is unknown.")
        return {name: as_floats(column(table, name, "rows", None), f"Column {name!r}") for name in names}

    def _table(self, values: dict[Any, Array]) -> pd.DataFrame:
        columns = {name: values[name].astype(self._bm25.dtype, copy=False) for name in self._names if name in values}
        return pd.DataFrame(columns, copy=False)


# Scorers as features.


def _named_scorers(scorers: Any, bm25: BM25F, retriever: Scorer) -> dict[Any, Any]:
    if isinstance(scorers, str):
        check_choice("scorers, unless a dict,", scorers, ["auto"])
        return _auto_scorers(bm25, retriever)
    scorers = {} if scorers is None else scorers
    if not isinstance(scorers, Mapping) or not all(hasattr(each, "score") for each in scorers.values()):
        raise TypeError(
            'scorers must map names to topic models or to objects with score(pairs), as in {"rm3": fts.RM3(bm25)}. '
            "Open a spec or a saved folder first, with load_scorer or PLSA.load."
        )
    return {
        name: _topic_similarity(each, name, bm25) if is_among(each, MODELS) else each for name, each in scorers.items()
    }


def _topic_similarity(model: Any, name: Any, bm25: BM25F) -> Scorer:
    from fts_batch.topics import TopicScorer

    try:
        return TopicScorer(bm25.index, models=model, method="q", n_jobs=bm25.n_jobs, progress=bm25.progress)
    except ValueError as error:
        raise ValueError(f"The topic model {name!r} cannot be a feature: {error}") from None


def _auto_scorers(bm25: BM25F, retriever: Scorer) -> dict[str, Scorer]:
    """The features that ``scorers="auto"`` stands for."""
    rm3 = RM3(bm25)
    scorers: dict[str, Scorer] = {"bm25": bm25, "rm3": rm3, "near_rm3": Neighbours(rm3, weight=1)}
    scorers |= {f"near_{n}": Neighbours(bm25, n=n, weight=1) for n in (3, 10, 30)}
    embeddings = next((part for part in nested_scorers(retriever) if isinstance(part, Embeddings)), None)
    if embeddings is not None:
        scorers |= {f"feedback_{n}": embeddings.replace(feedback=n) for n in (1, 5, 20)}
        scorers |= {"embeddings": embeddings, "near_retriever": Neighbours(retriever, weight=1)}
    # A Hybrid of one scorer normalises its scores, which puts all queries on one scale.
    scorers = {name: Hybrid([scorer]) for name, scorer in scorers.items()}
    scorers["ql"] = QueryLikelihood(bm25.index, dtype=bm25.dtype, n_jobs=bm25.n_jobs, progress=bm25.progress)
    return scorers


def nested_scorers(value: Any) -> Iterator[Scorer]:
    """Every scorer in `value`, which is a scorer or a parameter of one, each before the scorers inside it."""
    if isinstance(value, Scorer):
        yield value
        yield from nested_scorers(list(value.params.values()))
    elif isinstance(value, list):
        for item in value:
            yield from nested_scorers(item)


def _checked_scores(name: str, score: Callable[[pd.DataFrame], Any], pairs: pd.DataFrame) -> Array:
    """Call a user's scorer. A Series may come back in any order, since its index says which pair is which."""
    scores = score(pairs) if len(pairs) else ()
    if isinstance(scores, pd.Series):
        scores = scores.sort_index().to_numpy(np.float64, na_value=np.nan)
    scores = np.asarray(scores, np.float64)
    if scores.shape != (len(pairs),):
        raise ValueError(f"scorers[{name!r}] gave shape {scores.shape} for {len(pairs):,} pairs.")
    return scores


# Priors.


def _priors_by_document(priors: Any, bm25: BM25F) -> dict[Any, Array]:
    """Each prior as an array in the order of the index."""
    if priors is None or (isinstance(priors, list | tuple) and not priors):
        return {}
    stored_names = _stored_prior_names(priors)
    if stored_names:
        return {name: _stored_prior(name, bm25) for name in stored_names}

    table = _prior_table(priors, bm25.ids)
    docs = _prior_documents(table, bm25.index.reader)
    is_indexed = docs >= 0
    by_document = {}
    for name in table.columns:
        values = as_floats(column(table, name, "priors", "priors"), f"priors[{name!r}]")
        by_document[name] = np.full(len(bm25.index), np.nan, bm25.dtype)
        by_document[name][docs[is_indexed]] = values[is_indexed]
    return by_document


def _stored_prior_names(priors: Any) -> list[str]:
    """The stored columns that `priors` names. A table of priors names none."""
    names = [priors] if isinstance(priors, str) else priors
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        return list(names)
    return []


def _stored_prior(name: str, bm25: BM25F) -> Array:
    values = bm25.index.reader.stored.numbers(name, bm25.ids.labels, "priors")
    return as_floats(values, f"The stored column {name!r}").astype(bm25.dtype)


def _prior_table(priors: Any, ids: Ids) -> pd.DataFrame:
    """A user's Series or table of priors, as a frame that is indexed by id."""
    priors = indexed_by_id(priors, ids.name)
    if isinstance(priors, pd.Series):
        priors = priors.to_frame("prior" if priors.name is None else priors.name)
    if not isinstance(priors, pd.DataFrame):
        raise TypeError(
            "priors must be a DataFrame of numbers, indexed by document id, or names of stored columns; "
            f"got {type_name(priors)}."
        )
    id_name = ids.labels.name
    if id_name in priors.columns:
        raise ValueError(f"priors must be indexed by id, but has a column {id_name!r}. Use .set_index({id_name!r}).")
    return priors


def _prior_documents(priors: pd.DataFrame, reader: IndexReader) -> Array:
    """The document of each row of `priors`, or -1."""
    ids = reader.ids
    docs = rows_by_id(priors, "priors", ids, not reader.contents.ids_are_a_column)
    n_found = int((docs >= 0).sum())
    if len(ids) and not n_found:
        raise ValueError(f"priors shares no id with the index. {by_id_remedy(ids)}")
    if n_found < min(len(docs), len(ids)):
        warn(
            f"Some ids of priors are not in the index: {describe_ids(priors.index[docs < 0])}, and "
            f"{len(ids) - n_found:,} documents get NaN. {by_id_remedy(ids)}"
        )
    return docs


@accepts_tables
def pagerank(links: pd.DataFrame, ids: Iterable[Any], *, damping: float = 0.85) -> pd.Series:
    """The PageRank of each of `ids`, summing to 1.

    `links` has the columns ``source`` and ``target``, or is a frame from `read_markdown`. A repeated link counts
    once. A link to the same page, or to or from anything outside `ids`, is passed over.

    Examples
    --------
    >>> pagerank(pd.DataFrame({"source": ["a", "b"], "target": "c"}), ["a", "b", "c"]).idxmax()
    'c'
    """
    damping = check_number("damping", damping, high=0.99)
    pages = Ids(id_series(ids, "ids").rename(getattr(ids, "name", None) or "docno"))
    sources, targets = _distinct_links(links, pages)
    size = max(len(pages), 1)
    out_degrees = np.bincount(sources)
    transitions = sparse.csr_array((damping / out_degrees[sources], (targets, sources)), (size, size))

    rank = np.full(size, 1 / size)
    change = 1.0
    while change > _PAGERANK_TOLERANCE:
        next_rank = transitions @ rank
        next_rank += (1 - next_rank.sum()) / size  # The random jumps, and the rank of pages that link nowhere.
        change = np.abs(next_rank - rank).sum()
        rank = next_rank
    return pd.Series(rank[: len(pages)], pages.labels, name="pagerank")


def _distinct_links(links: pd.DataFrame, pages: Ids) -> tuple[Array, Array]:
    """The source and the target of each distinct link between two different `pages`."""
    if isinstance(links, pd.DataFrame) and "source" not in links and {"docno", "links"} <= set(links):
        links = links[["docno", "links"]].explode("links").dropna().set_axis(["source", "target"], axis=1)
    sources = pages.find(column(links, "source", "links", None))
    targets = pages.find(column(links, "target", "links", None))
    is_known = (sources >= 0) & (targets >= 0)
    if len(links) and not is_known.any():
        raise ValueError("No link joins two of the ids. Check that they are the same ids.")
    keys = pair_keys(sources, targets)[is_known & (sources != targets)]
    return split_keys(sorted_unique(keys))
