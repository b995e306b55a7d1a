"""Loading a model from the hub or a folder: with no pickle, no code of its own, and only for its own job."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from fts_batch._runtime import brief, import_extra
from fts_batch.neural._identity import model_folder

# From one of a model's files, and perhaps a subfolder, to its path if it exists.
Fetch: TypeAlias = Callable[..., str | None]

_SCORING_HEADS = ("ForSequenceClassification", "ForCausalLM")


def load_model(name: str, kind: str, device: str | None, progress: bool | None, revision: str | None) -> Any:
    library = import_extra("sentence_transformers", "neural")
    pinned = {"revision": revision} if revision else {}
    fetch = partial(library.util.load_file_path, name, cache_folder=model_folder(), **pinned)
    shows_bars = progress or (progress is None and sys.stderr and sys.stderr.isatty())
    try:
        with contextlib.nullcontext() if shows_bars else _without_bars():
            _refuse_pickles(fetch)
            if _suits(kind, fetch):
                options = {"device": device, "trust_remote_code": False, "model_kwargs": {"use_safetensors": True}}
                return getattr(library, kind)(name, cache_folder=model_folder(), **options, **pinned)
    except Exception as error:  # The hub's client, transformers and torch each have their own.
        raise OSError(
            f"The model {brief(name)} could not be fetched or loaded ({' '.join(str(error).split()):.300}). Check its "
            "name, the network and device=, or pass a folder. It must have safetensors weights and no code of its own."
        ) from error
    job, example = (
        ("score pairs", "a cross-encoder") if kind == "CrossEncoder" else ("give vectors", "an embedding model")
    )
    raise ValueError(
        f"The model {brief(name)} was not trained to {job}, so its scores would mean nothing. Name {example}. "
        "The output of a sparse encoder goes to DotProduct."
    )


@contextlib.contextmanager
def _without_bars() -> Iterator[None]:
    """The switch of transformers also sets the hub's, so each is put back as it was."""
    logging, hub = (import_extra(name, "neural") for name in ("transformers.utils.logging", "huggingface_hub.utils"))
    with contextlib.ExitStack() as stack:
        if logging.is_progress_bar_enabled():
            if hub.are_progress_bars_disabled():
                stack.callback(hub.disable_progress_bars)
            stack.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield


def _read(fetch: Fetch, file: str, folder: str = "") -> Any:
    return json.loads(Path(path).read_bytes()) if (path := fetch(file, subfolder=folder)) else {}


def _suits(kind: str, fetch: Fetch) -> bool:
    """The library converts one kind to the other, by dropping the scoring head or making a random one."""
    saved_as = _read(fetch, "config_sentence_transformers.json").get("model_type")
    layers = [layer["type"].lower() for layer in _read(fetch, "modules.json")]
    if any(mark in layer for layer in layers for mark in ("sparse_encoder", "pylate", "multi_vector")):
        return False
    if saved_as:
        return bool(saved_as == kind)
    architectures = _read(fetch, "config.json").get("architectures") or []
    if kind == "CrossEncoder":
        return not architectures or any(name.endswith(_SCORING_HEADS) for name in architectures)
    return bool(layers) or not any(name.endswith((_SCORING_HEADS[0], "ColBERT")) for name in architectures)


def _refuse_pickles(fetch: Fetch) -> None:
    """``use_safetensors`` covers the transformer alone. The layers around it would fall back on a pickle."""
    layers = [(layer["path"], layer["type"]) for layer in _read(fetch, "modules.json")]
    while layers:
        folder, kind = layers.pop()
        if kind.endswith((".Router", ".Asym")):
            routes = (_read(fetch, "router_config.json", folder) or _read(fetch, "config.json", folder))["types"]
            layers += [(Path(folder, route).as_posix(), routes[route]) for route in routes]
        elif (
            not kind.endswith((".Transformer", ".Pooling", ".Normalize"))
            and not fetch("model.safetensors", subfolder=folder)
            and fetch("pytorch_model.bin", subfolder=folder)
        ):
            raise ValueError(f"the weights in {folder!r} are a pickle")
