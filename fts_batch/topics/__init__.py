"""What is the corpus about?"""

from fts_batch.topics._documents import HELD_OUT_SHARE, Documents, hold_out, predictable, require_room
from fts_batch.topics._fitting import FitSettings, Trial, WarmStart, fit_settings, fit_topics, sampled_rows
from fts_batch.topics._plsa import PLSA
from fts_batch.topics._report import report_path
from fts_batch.topics._scorer import TopicScorer
from fts_batch.topics._state import Fitted, TopicState, Vocabulary

__all__ = [
    "HELD_OUT_SHARE",
    "PLSA",
    "Documents",
    "FitSettings",
    "Fitted",
    "TopicScorer",
    "TopicState",
    "Trial",
    "Vocabulary",
    "WarmStart",
    "fit_settings",
    "fit_topics",
    "hold_out",
    "predictable",
    "report_path",
    "require_room",
    "sampled_rows",
]
