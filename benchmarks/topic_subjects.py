"""How well topics recover known subjects: pLSA with its defaults, beside NMF and LDA."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.metrics import normalized_mutual_info_score
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

import fts_batch as fts
from benchmarks.measure import THREADS
from benchmarks.settings import Settings
from benchmarks.topic_fits import LDA_ITERATIONS, Fit, coherence_of, factorise, lda, timed

SEEDS = (0, 1, 2)
N_SERVICES = 20
N_ARTICLES = 50
# LDA gets as many iterations as this many draws of a token's topic allow, from `LDA_ITERATIONS` up to the maximum.
LDA_DRAWS = 100_000_000
MAX_LDA_ITERATIONS = 500


def labelled_sets(settings: Settings) -> Iterator[tuple[str, pd.DataFrame]]:
    """Tables of `text` and `subject`. The defaults were chosen on the first three."""
    for name in ("agnews", "banking77"):
        yield name, pd.read_parquet(settings.folder("subjects") / f"{name}.parquet")

    pages = pd.read_json(settings.folder("awsdocs") / "corpus.jsonl.gz", lines=True)
    yield (
        "awsdocs",
        pd.DataFrame({"text": pages.title + " " + pages.text, "subject": pages["_id"].str.split("/").str[0]}),
    )

    operations = fts.datasets.aws_api().query("kind == 'operation'")
    yield "aws-api", largest_subjects(operations.body, operations.service, N_SERVICES)

    paragraphs = pd.read_parquet(settings.folder("simplewiki") / "docs.parquet")
    paragraphs = paragraphs[~paragraphs.title.str.contains(":")]  # Those are the wiki's pages about itself.
    yield "simplewiki", largest_subjects(paragraphs.text, paragraphs.title, N_ARTICLES)


def largest_subjects(texts: pd.Series, subjects: pd.Series, count: int) -> pd.DataFrame:
    docs = pd.DataFrame({"text": texts, "subject": subjects})
    return docs[subjects.isin(subjects.value_counts().index[:count])].reset_index(drop=True)


def counts_for_peers(index: fts.Index) -> sparse.csr_array:
    """Without scikit-learn's stop words, and without the rarest and commonest terms."""
    doc_freq = index.stats.doc_freq.to_numpy()
    kept = (doc_freq >= 3) & (doc_freq <= len(index) / 2) & ~index.terms.isin(ENGLISH_STOP_WORDS)
    return index.counts()[:, np.flatnonzero(kept)]


def tfidf(counts: sparse.csr_array) -> sparse.csr_array:
    """NMF finds the subjects better with this than with scikit-learn's own tf-idf, whose idf is larger by 1."""
    doc_freq = np.bincount(counts.indices)
    weights = counts.astype(np.float32)
    weights.data = (1 + np.log(weights.data)) * np.log(counts.shape[0] / doc_freq[weights.indices]).astype(np.float32)
    return normalize(weights)


def figures(fit: Fit, counts: sparse.csr_array, subjects: pd.Series) -> list[float]:
    agreement = normalized_mutual_info_score(subjects, fit.doc_topic.argmax(axis=1))
    return [agreement, coherence_of(fit.components, counts), fit.seconds]


def our_figures(index: fts.Index, subjects: pd.Series, seed: int) -> list[float]:
    model = fts.PLSA(subjects.nunique(), random_state=seed, n_jobs=THREADS, progress=False)
    seconds, _ = timed(partial(model.fit, index))
    counts = index.counts()[:, index.terms.get_indexer(model.terms_)]
    return figures(Fit(seconds, model.components_, model.doc_topic_), counts, subjects)


def subject_cells(docs: pd.DataFrame, seeds: list[int]) -> list[str]:
    index = fts.Index.build(docs, "text", progress=False)
    n_topics = docs.subject.nunique()
    counts = counts_for_peers(index)
    n_lda_iterations = int(np.clip(LDA_DRAWS // counts.sum(), LDA_ITERATIONS, MAX_LDA_ITERATIONS))
    our_figures(index, docs.subject, seeds[0])  # Loads the kernels.
    lda_fits = (lda(counts, n_topics, n_lda_iterations, seed) for seed in seeds)
    by_library = [
        np.mean([our_figures(index, docs.subject, seed) for seed in seeds], axis=0),
        figures(factorise(tfidf(counts), n_topics, tol=1e-4), counts, docs.subject),
        np.mean([figures(fit, counts, docs.subject) for fit in lda_fits], axis=0),
    ]
    cells = [f"{agreement:.2f}, {coherence:.2f}, {seconds:.1f} s" for agreement, coherence, seconds in by_library]
    return [f"{len(docs):,}", str(n_topics), *cells]


def topic_subjects(settings: Settings) -> None:
    header = ["set", "texts", "subjects", "fts_batch", "scikit-learn's NMF", "tomotopy's LDA"]
    with threadpool_limits(THREADS):
        sets = settings.some(labelled_sets(settings))
        rows = ([name, *subject_cells(docs, settings.some(SEEDS))] for name, docs in sets)
        settings.publish("topic-subjects", header, rows)
