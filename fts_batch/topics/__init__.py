"""What is the corpus about?"""

from fts_batch.topics._counts import HELD_OUT_SHARE, hold_out, predictable
from fts_batch.topics._documents import Documents, require_room
from fts_batch.topics._fitting import Trial, fit_topics
from fts_batch.topics._plsa import PLSA
from fts_batch.topics._report import report_path
from fts_batch.topics._scorer import TopicScorer
from fts_batch.topics._settings import FitSettings, fit_settings
from fts_batch.topics._starts import WarmStart, sampled_rows
from fts_batch.topics._state import Fitted, TopicState
from fts_batch.topics._vocabulary import Vocabulary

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
