"""A model in any of its forms, as a function from texts to checked numbers."""

import os
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from fts_batch._runtime import Array, brief, cached_property, type_name, warn
from fts_batch._storage import local_path, location_of
from fts_batch.neural._identity import DIGEST_VERSION, digest_of, hub_revision
from fts_batch.neural._loading import load_model

Role: TypeAlias = Literal["query", "document", "pair"]

_OWNERS = {"SentenceTransformer": "sentence-transformers", "CrossEncoder": "cross-encoder"}


class Model:
    """A name or a folder is loaded when it is first asked, so cached work needs no torch."""

    def __init__(self, given: Any, kind: str, device: str | None, progress: bool | None, model_id: str | None) -> None:
        if not isinstance(model_id, str | None) or model_id == "":
            raise TypeError(f"model_id must be a name for the model and its version; got {brief(model_id)}.")
        if isinstance(given, str | os.PathLike):
            if local_path(given).is_dir() and given:
                given = location_of(given)
            elif not isinstance(given, str) or not given or given.startswith((".", "/", "~")):
                raise FileNotFoundError(f"model names the folder {brief(str(given))}, which does not exist.")
            elif "/" not in given:  # The library would add the owner itself, after the files had been checked.
                given = f"{_OWNERS[kind]}/{given}"
        elif not callable(given):
            raise TypeError(f"model must be a name, a folder, a loaded model or a function; got {type_name(given)}.")
        self.name = str(given) if isinstance(given, str) else None
        self.given, self._kind, self.device, self.progress = given, kind, device, progress
        self.model_id = model_id

    @cached_property
    def identity(self) -> str | None:
        """Nothing tells what a function depends on, so only its user can name it."""
        if self.model_id or not (self.name or hasattr(self.given, "state_dict")):
            return self.model_id
        if self._is_on_hub:
            return f"{self.name}@{self._revision}" if self._revision else self.name
        return digest_of(Path(self.name) if self.name else self.given)

    def require(self, precomputed: dict[str, Any]) -> None:
        """Refuse to be another model than the one that made some saved results."""
        identity = precomputed["model"]
        name, _, revision = (identity or "").partition("@")
        if self._is_on_hub and name == self.name and revision:
            self._revision = revision  # The hub may have a newer one by now.
        if self.identity is None:
            warn("A function has no model_id=, so nothing checks that it is the one that the scorer was saved with.")
        elif identity is not None and identity != self.identity and not self._was_known_as(identity, precomputed):
            raise ValueError(
                f"It was saved for another model: {identity}, not {self.identity}. "
                "Make the scorer anew, or if it is that model, pass that model_id."
            )

    def __call__(self, role: Role, inputs: list[Any]) -> Array:
        """A row for each text or pair."""
        method = "predict" if role == "pair" else f"encode_{role}"
        if hasattr(self._loaded, method):
            result = getattr(self._loaded, method)(inputs, show_progress_bar=False, **self._prompt(role))
        elif hasattr(self._loaded, "model_card_data"):
            raise TypeError(f"model must be a {self._kind}; got {type_name(self._loaded)}.")
        else:
            result = self._loaded(inputs)
        shape = (len(inputs),) if role == "pair" else (len(inputs), None)
        return checked_numbers(result, shape, "The model's result", inputs).reshape(len(inputs), -1)

    def _prompt(self, role: Role) -> dict[str, str]:
        """The library gives every model an empty prompt for documents, which would hide one under another name."""
        prompts = getattr(self._loaded, "prompts", None) or {}
        names = [name for name in ("document", "passage", "corpus") if role == "document" and prompts.get(name)]
        return {"prompt_name": names[0]} if names else {}

    def _was_known_as(self, identity: str, precomputed: dict[str, Any]) -> bool:
        if self._is_on_hub:  # Its revision may not have been recorded.
            return identity == self.name
        if precomputed.get("digest_version", DIGEST_VERSION) == DIGEST_VERSION:
            return False
        if self.name or hasattr(self.given, "state_dict"):
            return identity == digest_of(Path(self.name) if self.name else self.given, precomputed["digest_version"])
        return True  # That version told a function by its bytecode, which cannot be checked.

    @property
    def _is_on_hub(self) -> bool:
        return self.name is not None and not Path(self.name).is_absolute()

    @cached_property
    def _revision(self) -> str | None:
        return hub_revision(self.name) if self.name and self._is_on_hub else None

    @cached_property
    def _loaded(self) -> Any:
        if self.name is None:
            return self.given
        loaded = load_model(self.name, self._kind, self.device, self.progress, self._revision)
        if (similarity := getattr(loaded, "similarity_fn_name", "cosine")) != "cosine" and self._kind != "CrossEncoder":
            warn(f"{self.name} was saved to be compared by {similarity}, but Embeddings ranks by cosine.")
        return loaded


def checked_numbers(values: Any, shape: tuple[int | None, ...], what: str, labels: Any) -> Array:
    """Finite floats of the given shape, where None is any size but 0. `labels` name the rows."""
    wanted = f"{what} must be numbers of shape {str(shape).replace('None', 'dimensions')}"
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{wanted}; got {type_name(values)} ({error!s:.200}).") from None
    if array.dtype.kind not in "fiub" or array.ndim != len(shape) or len(array) != shape[0] or 0 in array.shape[1:]:
        raise ValueError(f"{wanted}; got {type_name(values)} of {array.dtype} and shape {array.shape}.")
    largest = np.finfo(np.float32).max
    others = tuple(range(1, array.ndim))
    if not (is_finite := (array.min(others) >= -largest) & (array.max(others) <= largest)).all():
        row = int(is_finite.argmin())
        raise ValueError(f"{what} has NaN or infinity for {brief(next(iter(labels[row:])))}. Give finite numbers.")
    return array
