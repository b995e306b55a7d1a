"""Opening a saved re-ranker with some of its parts given again, on an index that may have changed since."""

from collections.abc import Mapping
from typing import Any

from fts_batch._kinds import KINDS
from fts_batch._runtime import warn
from fts_batch._storage import PathLike
from fts_batch.index import checked_index
from fts_batch.scoring import BM25F, GIVEN, MAPPING, LiveWriter, is_registered, nodes_in, source_of

_BESIDE_THE_POINT = ("worked_out", "index", "dtype")


def load_reranker(path: PathLike, base: Any, scorers: Any, priors: Any, retriever: Any) -> Any:
    """`base` is the index, or a BM25F that takes the place of the saved one wherever that stands."""
    source, running = source_of(path, "Reranker"), dict[str, Any]()
    params = source.spec["params"]
    is_fitted = bool({"weights", "trees"} & set(params.get("learned") or ()))
    if isinstance(base, BM25F):
        if is_fitted and _outline(LiveWriter(base).spec()) != _outline(params["bm25"]):
            warn(f"{path} was fitted on a BM25F with other parameters: {_outline(params['bm25'])}.")
        running = {"n_jobs": base.n_jobs, "progress": base.progress}
    elif _lacks_a_part(params["bm25"]):
        raise ValueError(f"{path} has a boost that is not a stored column. Pass its BM25F in place of the index.")
    if isinstance(scorers, Mapping):
        saved = (
            dict(params["scorers"]["params"]["items"])
            if params["scorers"].get("kind") == MAPPING
            else params["scorers"]
        )
        for name in scorers.keys() & saved.keys() if is_fitted else ():
            outline = _outline(saved[name])
            if (
                outline != "..."
                and is_registered(given := scorers[name])
                and _outline(LiveWriter(given).spec()) != outline
            ):
                warn(f"{path} was fitted with another scorers[{name!r}], so its scores will differ: {outline}.")
        scorers = saved | dict(scorers)
    if is_fitted and params["learned"].get("start") and is_registered(retriever):
        outline = _outline(params["retriever"] or params["bm25"])
        if outline not in ("...", _outline(LiveWriter(retriever).spec())):
            warn(f"{path} starts from the score of another retriever, so its scores will differ: {outline}.")
    replaced = {"scorers": scorers, "priors": priors, "retriever": retriever}
    params |= {name: value for name, value in replaced.items() if value is not None}
    if running:
        params |= _with(params, params["bm25"], base)
    _require_parts(path, params)
    return source.made(base.index if running else checked_index(base), refresh=True, **running)


def _require_parts(path: PathLike, params: dict[str, Any]) -> None:
    scorers = params["scorers"].items() if isinstance(params["scorers"], dict) else ()
    lacking = [name for name, spec in scorers if _lacks_a_part(spec)]
    if _lacks_a_part(params["retriever"]):
        also = f", and {lacking} as scorers=" if lacking else ""
        raise ValueError(f"{path} has a retriever that cannot be made from the index. Pass it as retriever={also}.")
    if lacking:
        raise ValueError(f"{path} has features that cannot be made from the index. Pass {lacking} as scorers=.")


def _lacks_a_part(spec: Any) -> bool:
    return any(part["kind"] == GIVEN for part in nodes_in(spec))


def _with(value: Any, old: dict[str, Any], new: BM25F) -> Any:
    if isinstance(value, dict):
        return new if value == old else {key: _with(item, old, new) for key, item in value.items()}
    return [_with(item, old, new) for item in value] if isinstance(value, list) else value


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
