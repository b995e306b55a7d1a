"""Judged collections in the BEIR layout."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

import fts_batch as fts

ENGLISH = fts.Analyzer(stopwords="english", stemmer="english")


class Collection(NamedTuple):
    docs: pd.DataFrame
    queries: pd.DataFrame
    qrels: pd.DataFrame

    def plain_index(self, analyzer: fts.Analyzer = ENGLISH) -> fts.Index:
        """Title and text as one field."""
        docs = self.docs.assign(text=self.docs.title.fillna("") + " " + self.docs.text.fillna(""))
        return fts.Index.build(docs, ["text"], id_column="docno", analyzer=analyzer)


def read_collection(folder: Path) -> Collection:
    """The collection, with only the queries that have a relevant document."""
    docs, queries, qrels = fts.io.read_beir(folder)
    queries = queries[queries.qid.isin(qrels.qid[qrels.label > 0])].reset_index(drop=True)
    return Collection(docs, queries, qrels[qrels.qid.isin(queries.qid)])
