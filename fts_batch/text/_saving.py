"""An analyzer as saved settings, and noticing that its stemmer has changed since."""

import dataclasses
import importlib.metadata
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import Stemmer

from fts_batch._runtime import warn
from fts_batch.text._analysis import analyse_words
from fts_batch.text._analyzer import Analyzer
from fts_batch.text._synonyms import Synonyms


def analyzer_to_save(analyzer: Analyzer) -> dict[str, Any]:
    """The settings as plain data. Stop words and synonyms are listed, so that no later list changes an index."""
    synonyms = analyzer.synonyms and list(map(list, analyzer.synonyms))
    settings = dataclasses.asdict(analyzer) | {"stopwords": sorted(analyzer.stopwords or ()), "synonyms": synonyms}
    return {"settings": settings} | (vars(analyzer).get("stemmed_by") or _versions(analyzer))


def analyzer_from_saved(
    saved: dict[str, Any],
    path: Path,
    words: pa.LargeStringArray | None = None,
    terms: pa.LargeStringArray | None = None,
) -> Analyzer:
    """`terms` are what `words` gave when they were saved."""
    groups = saved["settings"]["synonyms"]
    checked = {"synonyms": Synonyms(map(tuple, groups))} if groups else {}
    analyzer = Analyzer(**saved["settings"] | checked)
    now = _versions(analyzer)
    then = {name: saved[name] for name in now}
    if then["stemmer_version"] == now["stemmer_version"] and not then["stemmer_package"]:
        # PyStemmer 2.2 and 3.0 share that number, so without the package's version the words must tell.
        if (
            not analyzer.stemmer
            or words is None
            or pc.all(pc.is_in(analyse_words(words, analyzer)[1], terms), min_count=0).as_py()
        ):
            return analyzer
    elif then == now:
        return analyzer
    warn(
        f"{path} was stemmed by another PyStemmer ({then['stemmer_package'] or 'version unknown'}) than this one "
        f"({now['stemmer_package']}), so a few query words may miss their terms. Install that, or index the text again."
    )
    vars(analyzer)["stemmed_by"] = then  # Saving it again must not vouch for the old stems.
    return analyzer


def _versions(analyzer: Analyzer) -> dict[str, str | None]:
    if not analyzer.stemmer:
        return {"stemmer_version": None, "stemmer_package": None}
    return {"stemmer_version": Stemmer.version(), "stemmer_package": importlib.metadata.version("PyStemmer")}
