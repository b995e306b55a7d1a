"""Text relevance in bulk. Each name is imported on first use, so that ``import fts_batch`` is quick."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from fts_batch._kinds import KINDS as _KINDS

if TYPE_CHECKING:
    from fts_batch import datasets as datasets
    from fts_batch import distributed as distributed
    from fts_batch import io as io
    from fts_batch import plot as plot
    from fts_batch import pyterrier as pyterrier
    from fts_batch.evaluation import best_passage as best_passage
    from fts_batch.evaluation import compare as compare
    from fts_batch.evaluation import evaluate as evaluate
    from fts_batch.evaluation import fuse as fuse
    from fts_batch.evaluation import report as report
    from fts_batch.highlighting import highlight as highlight
    from fts_batch.index import CorpusStats as CorpusStats
    from fts_batch.index import Index as Index
    from fts_batch.learning import Reranker as Reranker
    from fts_batch.learning import click_model as click_model
    from fts_batch.learning import features as features
    from fts_batch.learning import negatives as negatives
    from fts_batch.learning import pagerank as pagerank
    from fts_batch.learning import tune as tune
    from fts_batch.matching import Matcher as Matcher
    from fts_batch.matching import duplicates as duplicates
    from fts_batch.matching import match as match
    from fts_batch.neural import CrossEncoder as CrossEncoder
    from fts_batch.neural import Embeddings as Embeddings
    from fts_batch.scoring import BM25F as BM25F
    from fts_batch.scoring import RM3 as RM3
    from fts_batch.scoring import DotProduct as DotProduct
    from fts_batch.scoring import Hybrid as Hybrid
    from fts_batch.scoring import Neighbours as Neighbours
    from fts_batch.scoring import Proximity as Proximity
    from fts_batch.scoring import QueryLikelihood as QueryLikelihood
    from fts_batch.scoring import TfIdf as TfIdf
    from fts_batch.scoring import bm25_score as bm25_score
    from fts_batch.scoring import load_scorer as load_scorer
    from fts_batch.scoring import score_frame as score_frame
    from fts_batch.spelling import Speller as Speller
    from fts_batch.text import Analyzer as Analyzer
    from fts_batch.text import passages as passages
    from fts_batch.topics import PLSA as PLSA
    from fts_batch.topics import TopicScorer as TopicScorer

__version__ = "0.4.0"

_MODULES = ("datasets", "plot", "pyterrier", "io", "distributed")
_PARTS = _KINDS | {
    "Analyzer": "text",
    "CorpusStats": "index",
    "Index": "index",
    "load_scorer": "scoring",
    "bm25_score": "scoring",
    "score_frame": "scoring",
    "highlight": "highlighting",
    "passages": "text",
    "best_passage": "evaluation",
    "PLSA": "topics",
    "fuse": "evaluation",
    "match": "matching",
    "duplicates": "matching",
    "Speller": "spelling",
    "compare": "evaluation",
    "evaluate": "evaluation",
    "report": "evaluation",
    "click_model": "learning",
    "Matcher": "matching",
    "features": "learning",
    "negatives": "learning",
    "pagerank": "learning",
    "tune": "learning",
}
__all__ = list(_PARTS)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return _import_module(f"fts_batch.{name}")
    if name in _PARTS:
        return getattr(_import_module(f"fts_batch.{_PARTS[name]}"), name)
    raise AttributeError(f"module 'fts_batch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_PARTS, *_MODULES, "__version__"]
