"""Bringing the manifest of an older format up to today's."""

from typing import Any


def upgrade(kind: str, version: int, manifest: dict[str, Any]) -> dict[str, Any]:
    analyzer = manifest["settings"].get("analyzer")
    if version < 4 and analyzer and analyzer["settings"]["pretokenized"]:
        analyzer["settings"] |= {"connectors": "", "fold_accents": bool(analyzer["settings"]["fold_accents"])}
    return manifest
