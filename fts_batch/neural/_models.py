"""A model in any of its forms, as a function from texts to checked numbers."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from fts_batch._runtime import Array, brief, type_name
from fts_batch.neural._identity import identity_of
from fts_batch.neural._loading import load_model
from fts_batch.scoring import StaleError

Role: TypeAlias = Literal["query", "document", "pair"]

_OWNERS = {"SentenceTransformer": "sentence-transformers", "CrossEncoder": "cross-encoder"}


class Model:
    """A name or a folder is loaded when it is first asked, so cached work needs no torch."""

    def __init__(self, given: Any, kind: str, device: str | None, progress: bool | None) -> None:
        if isinstance(given, str | os.PathLike):
            if (folder := Path(given).expanduser()).is_dir() and given:
                given = str(folder.absolute())
            elif not isinstance(given, str) or not given or given.startswith((".", "/", "~")):
                raise FileNotFoundError(f"model names the folder {brief(str(given))}, which does not exist.")
            elif "/" not in given:  # The library would add the owner itself, after the files had been checked.
                given = f"{_OWNERS[kind]}/{given}"
        elif not callable(given):
            raise TypeError(f"model must be a name, a folder, a loaded model or a function; got {type_name(given)}.")
        self.name = given if isinstance(given, str) else None
        self.given, self._kind, self.device, self.progress = given, kind, device, progress
        # What a function holds may change as it runs. Weights do not, and take a while to read.
        self._identity = None if self.name or hasattr(given, "state_dict") else identity_of(given)

    @cached_property
    def identity(self) -> str:
        return self._identity or identity_of(self.given)

    def require(self, identity: str) -> None:
        if identity != self.identity:
            raise StaleError(f"It was saved for another model: {identity}, not {self.identity}. Encode again.")

    def __call__(self, role: Role, inputs: list[Any]) -> Array:
        """A row for each text or pair."""
        method = "predict" if role == "pair" else f"encode_{role}"
        if hasattr(self._loaded, method):
            result = getattr(self._loaded, method)(inputs, show_progress_bar=False)
        elif hasattr(self._loaded, "model_card_data"):
            raise TypeError(f"model must be a {self._kind}; got {type_name(self._loaded)}.")
        else:
            result = self._loaded(inputs)
        shape = (len(inputs),) if role == "pair" else (len(inputs), None)
        return checked_numbers(result, shape, "The model's result", inputs).reshape(len(inputs), -1)

    @cached_property
    def _loaded(self) -> Any:
        return self.given if self.name is None else load_model(self.name, self._kind, self.device, self.progress)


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
