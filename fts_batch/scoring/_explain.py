"""Taking scores apart, term by term and field by field."""

import numpy as np
import pandas as pd

from fts_batch._checks import require_memory
from fts_batch._jit import Array
from fts_batch._sparse import Rows, entries_of
from fts_batch.index import Index
from fts_batch.scoring._formula import Parameters, length_norm, saturate
from fts_batch.scoring._weights import term_idf


def explain(index: Index, parameters: Parameters, vectors: Rows, queries: Array, docs: Array) -> pd.DataFrame:
    """A row for each field that holds a term of a pair's query, indexed by the pair's position."""
    fields, averages = index.fields, index.stats.avg_length
    n_rows = int(np.diff(vectors.indptr)[queries].sum()) * len(fields)
    require_memory(n_rows * 250, f"Explaining {len(docs):,} pairs", "Explain them in chunks.")
    pairs, entries = entries_of(vectors.indptr, queries)
    docs, terms = docs[pairs], vectors.indices[entries]
    tf, norms = np.zeros((2, len(pairs), len(fields)))
    for number, field in enumerate(fields if len(pairs) else ()):
        tf[:, number] = index._discounted(field, parameters.piece_weight)[docs, terms]
        norms[:, number] = length_norm(index.lengths(field)[docs], averages[field], parameters.b[field])
    weights = np.array([parameters.weights[field] for field in fields])
    norm_tf = np.divide(tf, norms, out=np.zeros_like(tf), where=tf > 0)
    total = norm_tf @ weights

    rows, columns = np.nonzero(norm_tf * weights)
    idf = term_idf(index, parameters.variant)[terms[rows]]
    term_score = vectors.data[entries[rows]] * idf * saturate(total[rows], parameters.curve)
    table = {
        "term": index.terms.take(terms[rows]),
        "field": pd.Index(fields).take(columns),
        "tf": tf[rows, columns].astype(index.counts(fields[0]).dtype if parameters.piece_weight == 1 else float),
        "norm_tf": norm_tf[rows, columns],
        "weight": weights[columns],
        "idf": idf,
        # Saturation comes after the fields are summed, so each field gets its share of the term's score.
        "contribution": term_score * norm_tf[rows, columns] * weights[columns] / total[rows],
    }
    return pd.DataFrame(table).set_axis(pairs[rows])
