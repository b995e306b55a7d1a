"""Reading runs and judgments (qrels) as users give them: their columns, their ids, their ranks and their labels.

No result here depends on the order of a table's rows. Throughout, `what` is the table's name in error messages.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import factorize, find_indices, offsets_of, pair_keys, ranks
from fts_batch._runtime import Array, warn
from fts_batch._tables import (
    ColumnError,
    ColumnTypeError,
    Ids,
    Texts,
    column,
    decoded,
    distinct_texts,
    finite_numbers,
    first_occurrences,
    id_keys,
    row_label,
    without_decimals,
)

# trec_eval keeps a counter for every level up to the highest label.
HIGHEST_LABEL = 10_000


# Columns.


class ColumnNames(NamedTuple):
    """The names that the user's tables have for these columns."""

    query: str
    qid: str
    doc: str | None
    label: str = "label"


def nested_to_frame(nested: Any, qid: str, value: str, doc: Any = None) -> Any:
    """BEIR's ``{query id: {document id: value}}`` as a frame. Anything else is left as it is."""
    if not isinstance(nested, Mapping) or not all(isinstance(docs, Mapping) for docs in nested.values()):
        return nested
    rows = ((query_id, doc_id, number) for query_id, docs in nested.items() for doc_id, number in docs.items())
    return pd.DataFrame(rows, columns=[qid, "docno" if doc is None else doc, value])


def doc_column(run: pd.DataFrame, what: str, qid: str, doc: str | None, *other_frames: pd.DataFrame) -> Any:
    """The name of the column of document ids.

    That is `doc` if it is given. Otherwise it is ``docno``, or the only candidate that all the frames share.
    """
    column(run, qid, what, "qid=")
    if doc is not None:
        return doc
    candidates = candidate_doc_columns(run, qid)
    candidates_of_others = [candidate_doc_columns(frame, qid) for frame in other_frames]
    shared = [name for name in candidates if all(name in names for names in candidates_of_others)]
    # A shared column is preferred to docno only if some other frame has no other candidate.
    is_shared_forced = len(shared) == 1 and shared in candidates_of_others
    if "docno" in candidates and not is_shared_forced:
        return "docno"
    choices = shared or candidates
    if len(choices) != 1:
        raise ValueError(f"{what} has the columns {list(run.columns)}. Name the document id's column in doc=.")
    if not (other_frames and shared) and _may_hold_ids(run):
        raise ValueError(
            f"{what} has no column 'docno', and its index may hold the document ids. If it does, make it that column "
            f"with .reset_index(names='docno'). If {choices[0]!r} holds them, name it in doc=."
        )
    return choices[0]


def _may_hold_ids(frame: pd.DataFrame) -> bool:
    """Whether the index is more than row numbers or a copy of a column."""
    names = frame.index.names
    if all(name is None for name in names):
        return len(frame) > 0 and not pd.api.types.is_integer_dtype(frame.index)
    return any(name not in frame.columns for name in names)


def candidate_doc_columns(frame: pd.DataFrame, qid: str) -> list[Any]:
    """The columns that have no other standard meaning."""
    return [name for name in getattr(frame, "columns", ()) if name not in (qid, "query", "score", "rank", "label")]


def as_floats(values: pd.Series, what: str) -> Array:
    """Numbers or booleans as floats, with NaN for the missing ones."""
    if values.isna().all():
        return np.full(len(values), np.nan)
    values = without_decimals(values)
    values = decoded(values).convert_dtypes() if values.dtype == object else decoded(values)
    if not (pd.api.types.is_numeric_dtype(values) or pd.api.types.is_bool_dtype(values)):
        raise ColumnTypeError(f"{what} is {values.dtype}. Turn it into numbers, such as an age or a 0/1 flag.")
    return values.to_numpy(np.float64, na_value=np.nan)


# Ids.


def shared_codes(frames: dict[str, pd.DataFrame], name: Any, parameter: str) -> tuple[list[Array], Array]:
    """Number the ids in the column `name` across several frames, in order of first appearance.

    Gives the codes of each frame, and the same codes concatenated.
    """
    keys = {}
    for what, frame in frames.items():
        values = column(frame, name, what, parameter)
        if values.hasnans:
            raise ValueError(f"{what} has no {name!r} in {row_label(values, int(values.isna().argmax()))}. Drop it.")
        if len(values):
            keys[what] = comparable_ids(values)
    frame_with = {"integer" if values.dtype.kind in "iu" else "text": what for what, values in keys.items()}
    if len(frame_with) > 1:
        raise ColumnTypeError(
            f"Column {name!r} holds integer ids in {frame_with['integer']} but text ids in {frame_with['text']}. "
            "Convert one with .astype(str)."
        )
    codes = pd.factorize(pd.concat(keys.values()))[0] if keys else np.empty(0, np.int64)
    frame_ends = np.cumsum([len(frame) for frame in frames.values()])
    return np.split(codes, frame_ends[:-1]), codes


def comparable_ids(values: pd.Series) -> pd.Series:
    """Ids in one type for all text and one for integers, whatever types the users' tables have."""
    ids = id_keys(values)
    return pd.Series(ids if isinstance(ids, pd.Index) else pd.arrays.ArrowExtensionArray(ids))


def query_groups(rows: pd.DataFrame, query: str, qid: str, *, allow_empty: bool = False) -> tuple[Ids, Array]:
    """A table's distinct queries, and each row's number among them. Without a column of ids, they go by their text."""
    if qid != "qid" or qid in getattr(rows, "columns", ()):
        _, codes = shared_codes({"rows": rows}, qid, "qid=")
        return Ids(column(rows, qid, "rows", "qid=").iloc[first_occurrences(codes)]), codes
    cells = column(rows, query, "rows", "query= or qid=")
    codes, texts = merge_spacings(*distinct_texts(cells, 1))
    if not allow_empty:
        require_no_empty_query(cells, codes, texts)
    if isinstance(texts, pa.LargeListArray):  # An id must be one string, so the tokens are joined by a control code.
        texts = pc.binary_join(texts, pa.scalar("\x1f", pa.large_string()))
    return Ids(texts.to_pandas().rename(query), known_unique=True), codes


def merge_spacings(codes: Array, texts: Texts) -> tuple[Array, Texts]:
    """Rows' codes and their distinct queries, once each text is trimmed and has single spaces between its words."""
    if isinstance(texts, pa.LargeListArray):
        return codes, texts
    words = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(texts))
    spaced = pc.binary_join(words, pa.scalar(" ", pa.large_string()))
    if spaced.equals(texts):
        return codes, texts
    new_codes, distinct = factorize(spaced, 1)
    return new_codes[codes], distinct


def require_no_empty_query(cells: pd.Series, codes: Array, texts: Texts) -> None:
    """Rows without a query have nothing in common, but would be taken for the results of one query."""
    lengths = pc.list_value_length(texts) if isinstance(texts, pa.LargeListArray) else pc.binary_length(texts)
    is_empty = lengths.to_numpy() == 0
    if is_empty.any():
        row = row_label(cells, int(is_empty[codes].argmax()))
        raise ColumnError(f"Column {cells.name!r} has no query in {row}. Drop the rows that have none.")


def query_numbers(qids: pd.Series) -> Array:
    """The position of each distinct id in sorted order. Shorter ids come first, so "9" and "10" sort as 9 and 10 do."""
    lengths = pc.binary_length(_as_text(qids)).to_numpy()
    text_order = -tie_break_key(qids)
    return np.argsort(np.lexsort((text_order, lengths)))


def require_distinct(frame: pd.DataFrame, what: str, queries: Array, docs: Array) -> None:
    is_repeat = _is_repeat(queries, docs)
    if is_repeat.any():
        row = row_label(frame.iloc[:, 0], int(is_repeat.argmax()))
        raise ValueError(f"{what} has the same query and document again in {row}. Drop the repeats.")


def mostly_repeats(queries: Array, docs: Array) -> bool:
    """Whether most rows repeat an earlier pair, as in a click log. A few documents would then fill the top ranks."""
    return bool(_is_repeat(queries, docs).sum() > len(docs) / 2)


def describe_ids(ids: pd.Series | pd.Index) -> str:
    """The first of some ids and their number, for a warning."""
    return f"the id {ids.take([0]).tolist()[0]!r:.60} ({len(ids):,} in all)"


def _is_repeat(queries: Array, docs: Array) -> Array:
    return pd.Index(pair_keys(queries, docs)).duplicated()


def _as_text(ids: pd.Series) -> pa.Array:
    keys = id_keys(ids)
    return keys if isinstance(keys, pa.Array) else pa.array(keys.to_numpy()).cast(pa.large_string())


# Ranks.


class TieRule(NamedTuple):
    """How the program behind a measure orders a run: by its scores as `dtype`, and then by id as text."""

    dtype: Any
    ascending_ids: bool

    def compared(self, scores: Array) -> Array:
        with np.errstate(over="ignore"):
            return scores.astype(self.dtype, copy=False)

    def ranks(self, queries: Array, scores: Array, ids: pd.Series) -> Array:
        """Each row's rank within its query, from 1. Rows with one score and one id keep their order."""
        return _ranks_from_order(queries, _sort_order(queries, [-self.compared(scores)], ids, self.ascending_ids))


class Ranking(NamedTuple):
    """A run's query ids and document ids, with each row's rank within its query, from 1."""

    qids: pd.Series
    ids: pd.Series
    ranks: Array

    def rows(self, mask: Array) -> pd.DataFrame:
        """Some rows, as ``qid``, ``docno`` and ``rank``."""
        ids = {"qid": comparable_ids(self.qids[mask]), "docno": comparable_ids(self.ids[mask])}
        return pd.DataFrame(ids).assign(rank=self.ranks[mask])

    def top(self, k: int) -> pd.DataFrame:
        return self.rows(self.ranks <= k)


def run_scores(run: pd.DataFrame, what: str) -> Array:
    """The scores that a run is measured by. Its ranks stand in only if it has no scores."""
    has_scores = "score" in run.columns and column(run, "score", what, None).notna().any()
    if not has_scores and "rank" in run.columns:
        return -finite_numbers(run, "rank", what)
    return finite_numbers(run, "score", what)


def run_ranks(run: pd.DataFrame, what: str, queries: Array, doc: Any) -> Array:
    """Each row's rank within its query, from 1, for a run that is written or fused.

    Rows go by score, then by the column ``rank`` if that agrees with the scores, and then by the id column `doc`.
    """
    ids = run[doc]
    if "rank" not in run.columns:
        return ranks_by(queries, [-finite_numbers(run, "score", what)], ids)
    given_ranks = finite_numbers(run, "rank", what)
    scores = tie_breaking_column(run, "score")
    order = _sort_order(queries, [given_ranks, -scores], ids)
    is_score_rising = scores[order[1:]] > scores[order[:-1]]
    is_same_query = np.diff(queries[order]) == 0
    if (is_score_rising & is_same_query).any():  # The run has been scored again, and its ranks are the old ones.
        return ranks_by(queries, [-scores], ids)
    return _ranks_from_order(queries, order)


def ranks_by(queries: Array, keys: list[Array], ids: pd.Series) -> Array:
    """Each row's rank within its query, from 1. Rows ascend by each key in turn, and then by `tie_break_key`."""
    return _ranks_from_order(queries, _sort_order(queries, keys, ids))


def tie_breaking_column(run: pd.DataFrame, name: str) -> Array:
    """A column as floats. It only breaks ties, so it may have gaps, and gives zeros if it is absent or not numeric."""
    if name in run.columns:
        values = run[name].infer_objects()
        if pd.api.types.is_numeric_dtype(values):
            return values.to_numpy(np.float64, na_value=np.nan)
    return np.zeros(len(run))


def tie_break_key(ids: pd.Series) -> Array:
    """A key that sorts document ids as trec_eval does: as text, descending, so that 9 comes before 10."""
    return -pc.rank(_as_text(ids), tiebreaker="dense").to_numpy().astype(np.int64)


def _sort_order(queries: Array, keys: list[Array], ids: pd.Series, ascending_ids: bool = False) -> Array:
    order = _lexical_order([queries, *keys])
    ties_previous = np.ones(len(order), bool)
    ties_previous[:1] = False
    for key in (queries, *keys):
        values = key[order]
        are_both_nan = np.isnan(values[1:]) & np.isnan(values[:-1])
        ties_previous[1:] &= (values[1:] == values[:-1]) | are_both_nan
    # Text sorts slowly, so only the ids of tied rows are sorted.
    is_tied = ties_previous | np.roll(ties_previous, -1)
    tied_rows = order[is_tied]
    tie_groups = np.cumsum(~ties_previous)[is_tied]
    id_order = tie_break_key(ids.iloc[tied_rows])
    order[is_tied] = tied_rows[np.lexsort((-id_order if ascending_ids else id_order, tie_groups))]
    return order


def _lexical_order(keys: list[Array]) -> Array:
    """The stable order by each key in turn. A run from a search is in order already, which is far quicker to check."""
    is_in_order = np.ones(max(len(keys[0]) - 1, 0), bool)
    for key in reversed(keys):
        is_in_order = (key[:-1] < key[1:]) | (is_in_order & (key[:-1] == key[1:]))
    return np.arange(len(keys[0])) if is_in_order.all() else np.lexsort(keys[::-1])


def _ranks_from_order(queries: Array, order: Array) -> Array:
    result = np.empty(len(order), np.int64)
    result[order] = ranks(offsets_of(np.bincount(queries)))
    return result


# Judgments.


class Judgments(NamedTuple):
    """Relevance labels for pairs of a query's number and a document's number."""

    queries: Array
    docs: Array
    labels: Array

    def labels_of(self, queries: Array, docs: Array) -> Array:
        """A pair that was not judged gets 0."""
        found = find_indices(pair_keys(self.queries, self.docs), pair_keys(queries, docs))
        return np.append(self.labels, 0)[found]  # Where nothing is found, -1 picks the appended 0.


def judgments_for(qrels: pd.DataFrame, qids: Ids, ids: Ids, doc: str | None, label: str = "label") -> Judgments:
    """The judgments of the queries `qids`, with queries and documents numbered by their rows in `qids` and `ids`.

    A judged document that the index lacks still counts towards recall, so it gets a number past the index's end.
    """
    qid = qids.labels.name
    doc = ids.labels.name if doc is None else doc
    qrels = standard_qrels(qrels, qid, doc, label)
    _, query_codes = shared_codes({"qrels": qrels}, qid, "qid= or doc=")
    _, doc_codes = shared_codes({"qrels": qrels}, doc, "qid= or doc=")
    require_distinct(qrels, "qrels", query_codes, doc_codes)

    queries = qids.find(qrels[qid])
    docs = ids.find(qrels[doc])
    is_asked = queries >= 0
    is_indexed = docs >= 0
    if not (is_asked & is_indexed & (qrels["label"] > 0)).any():
        raise ValueError("qrels has no relevant document that is in the index, for any of the queries. Check the ids.")
    unjudged = np.flatnonzero(np.bincount(queries[is_asked], minlength=len(qids)) == 0)
    if len(unjudged):
        warn(f"Some queries have no judgments, and are left out: {describe_ids(qids.take(unjudged))}.")
    is_unknown = is_asked & ~is_indexed
    if is_unknown.any():
        warn(f"Some judged documents are not in the index: {describe_ids(qrels[doc][is_unknown].drop_duplicates())}.")

    docs = np.where(is_indexed, docs, len(ids) + doc_codes)
    return Judgments(queries=queries[is_asked], docs=docs[is_asked], labels=qrels["label"].to_numpy()[is_asked])


def standard_qrels(qrels: pd.DataFrame, qid: str, doc: Any, label: str = "label") -> pd.DataFrame:
    """The judgments with just the columns `qid`, `doc` and ``label``, with integer labels, and with no row twice."""
    qrels = nested_to_frame(qrels, qid, label)
    labels = whole_labels(qrels, label, "qrels")
    qrels = qrels.drop(columns=label)
    own_doc = doc if doc in qrels.columns else doc_column(qrels, "qrels", qid, None)
    pairs = pd.DataFrame({qid: column(qrels, qid, "qrels", "qid="), doc: qrels[own_doc]})
    return pairs.assign(label=labels).drop_duplicates()


def whole_labels(frame: pd.DataFrame, label: str, what: str) -> Array:
    """The column `label` as integer grades that trec_eval can take."""
    labels = read_labels(frame, label, what)
    is_invalid = (labels % 1 != 0) | (labels > HIGHEST_LABEL)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise ValueError(
            f"{what} has the label {labels[row]:g} in {row_label(frame[label], row)}. Labels must be whole numbers "
            f"up to {HIGHEST_LABEL:,}: round them into grades."
        )
    return labels.clip(-HIGHEST_LABEL).astype(np.int64)


def read_labels(frame: pd.DataFrame, label: str, what: str) -> Array:
    """The column `label`, of numbers or booleans, as finite floats."""
    values = column(frame, label, what, "label=")
    if not len(values):
        raise ValueError(f"{what} is empty. It needs a row for each judged query and document.")
    if pd.api.types.is_bool_dtype(values):
        frame = pd.DataFrame({label: as_floats(values, label)}, frame.index)
    return finite_numbers(frame, label, what)
