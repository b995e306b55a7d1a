"""What is the corpus about?"""

from fts_batch.topics._documents import (
    HELD_OUT_SHARE,
    Background,
    Documents,
    background_of,
    hold_out,
    require_topic_memory,
    without_unseen_terms,
)
from fts_batch.topics._fitting import FitSettings, HeldOutSplit, WarmStart, fit_settings, fit_topics, sampled_rows
from fts_batch.topics._labels import digest_keys, edited, mixtures_and_topics, recorded_share, with_records
from fts_batch.topics._plsa import PLSA
from fts_batch.topics._scorer import TopicScorer
from fts_batch.topics._state import FittedDocuments, TopicState, Vocabulary, binary_counts

__all__ = [
    "HELD_OUT_SHARE",
    "PLSA",
    "Background",
    "Documents",
    "FitSettings",
    "FittedDocuments",
    "HeldOutSplit",
    "TopicScorer",
    "TopicState",
    "Vocabulary",
    "WarmStart",
    "background_of",
    "binary_counts",
    "digest_keys",
    "edited",
    "fit_settings",
    "fit_topics",
    "hold_out",
    "mixtures_and_topics",
    "recorded_share",
    "require_topic_memory",
    "sampled_rows",
    "with_records",
    "without_unseen_terms",
]
