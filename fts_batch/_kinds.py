"""The registry of scorers: each kind that a spec may name, and its module. Nothing else is imported for a spec."""

KINDS = {
    "BM25F": "scoring._bm25f",
    "TfIdf": "scoring._tfidf",
    "QueryLikelihood": "scoring._likelihood",
    "DotProduct": "scoring._dot_product",
    "Proximity": "scoring._proximity",
    "RM3": "scoring._rm3",
    "Neighbours": "scoring._neighbours",
    "Hybrid": "scoring._hybrid",
    "TopicScorer": "topics._scorer",
    "Embeddings": "neural._embeddings",
    "CrossEncoder": "neural._cross_encoder",
    "Reranker": "learning._reranker",
}
