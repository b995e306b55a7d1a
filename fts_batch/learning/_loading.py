"""Checking the parts that are given again to a saved re-ranker."""

from typing import Any

from fts_batch._kinds import KINDS
from fts_batch.scoring import LiveWriter, is_registered

_BESIDE_THE_POINT = ("worked_out", "index", "dtype")


def require_alike(given: Any, saved: Any, params: dict[str, Any], what: str) -> None:
    """A model that was fitted on one scorer's scores would misread another's."""
    is_fitted = {"weights", "trees"} & set(params.get("learned") or ())
    outline = _outline(saved)
    if is_fitted and is_registered(given) and outline not in ("...", _outline(LiveWriter(given).spec())):
        raise ValueError(f"The re-ranker was fitted with another {what}: {outline}. Pass that, or fit it again.")


def _outline(value: Any) -> str:
    """Text that tells a scorer's spec from that of one with other parameters, or another model."""
    if isinstance(value, list):
        return f"[{', '.join(map(_outline, value))}]"
    if isinstance(value, dict) and isinstance(kind := value.get("kind"), str):
        model = {name: made for name, made in value["params"].get("worked_out", {}).items() if name == "model"}
        params = {name: item for name, item in (value["params"] | model).items() if name not in _BESIDE_THE_POINT}
        return (
            f"{kind}({', '.join(f'{name}={_outline(params[name])}' for name in sorted(params))})"
            if kind in KINDS
            else "..."
        )
    return repr(value) if isinstance(value, str | int | float | dict | None) else "..."
