"""From a run of passages to a run of their documents: MaxP, from Dai and Callan, SIGIR 2019."""

import numpy as np
import pandas as pd

from fts_batch._arrays import offsets_of, pair_keys, ranks
from fts_batch._runtime import whole_number
from fts_batch._tables import accepts_tables, column, first_rows
from fts_batch.evaluation._runs import as_rows, doc_column, places, shared_codes, unclaimed_columns
from fts_batch.text import are_passage_ids, documents_of


@accepts_tables
def best_passage(run: pd.DataFrame, *, k: int | None = None, qid: str = "qid", doc: str | None = None) -> pd.DataFrame:
    """Rank each document where its best passage stands, with that passage's score and other columns.

    Parameters
    ----------
    run : DataFrame
        With the ids that `passages` gave.
    k : int, optional
        How many documents to keep for each query. By default, all.
    qid, doc : str
        The id columns. `doc` defaults to the first that holds passages' ids.

    Examples
    --------
    >>> run = pd.DataFrame({"qid": 1, "docno": ["b#4", "b#1", "a#2"], "score": [9, 7, 5]})
    >>> best_passage(run).to_numpy().tolist()
    [[1, 'b', 9, 1], [1, 'a', 5, 2]]
    """
    _, queries = shared_codes({"run": (run := as_rows(run, qid, "score", doc))}, qid, "qid=")
    if doc is None:
        fitting = (name for name in unclaimed_columns(run, qid) if are_passage_ids(run[name].iloc[:1]).all())
        doc = next(fitting, None) or doc_column(run, "run", qid, None)
    documents = documents_of(column(run, doc, "run", "doc="))
    order = np.lexsort((places(run, "run", queries, doc), queries))
    rows = order[first_rows(pd.factorize(pair_keys(queries, pd.factorize(documents)[0])[order])[0])]
    new_ranks = ranks(offsets_of(np.bincount(queries[rows])))
    kept = new_ranks <= (len(rows) if k is None else min(whole_number("k", k), len(rows)))
    result = run.iloc[rows[kept]].reset_index(drop=True)
    result[doc] = documents.iloc[rows[kept]].reset_index(drop=True)
    return result.assign(rank=new_ranks[kept])
