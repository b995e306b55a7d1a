"""A neural model in any of its forms: running it, telling it from other models, and loading it safely."""

import contextlib
import copy
import hashlib
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from fts_batch._runtime import Array, cached_property, even_chunks, import_extra, short_repr, type_name, warn
from fts_batch._storage import local_path, location_of

# What a model is given to read.
Role: TypeAlias = Literal["query", "document", "pair"]
# The class in sentence-transformers that runs a model.
ModelKind: TypeAlias = Literal["SentenceTransformer", "CrossEncoder"]

# The owner on the hub of a model whose name gives none.
_DEFAULT_OWNERS = {"SentenceTransformer": "sentence-transformers", "CrossEncoder": "cross-encoder"}
# What a model's configuration may call the prompt of each role.
_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}
# The E5 models were trained with prompts, which only their model cards tell. A path may be in the hub's cache.
_E5_NAME = re.compile(r"(^|/|--)(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?(/snapshots/\w+)?$")
_E5_PROMPTS = {"query": "query: ", "document": "passage: "}

# A tokenizer takes about a hundred bytes for each character, so it is given text in slices.
_SLICE_CHARACTERS = 1 << 16
_SLICES_PER_CALL = 32
# A model with no limit has None, infinity or a huge number in its place.
_LARGEST_TOKEN_LIMIT = 1 << 20
_SMALLEST_WINDOW = 4


class Model:
    """A hub name, a folder, a loaded model or a function, as a function from texts to checked numbers.

    A name or a folder is loaded only when it is first called, so work that is all cached needs no torch.

    Attributes
    ----------
    given
        The model as the user gave it, but with a name or a folder written out in full.
    name : str or None
        The name on the hub or the absolute path of the folder, if the model was given as one of those.
    prompts : dict
        For some roles, the prompt that takes the place of the one in the model's configuration.
    """

    def __init__(
        self,
        given: Any,
        kind: ModelKind,
        *,
        model_id: str | None,
        device: str | None,
        progress: bool | None,
        prompts: Mapping[str, str] | Literal["declared"] | None = "declared",
    ) -> None:
        if not isinstance(model_id, str | None) or model_id == "":
            raise TypeError(f"model_id must be a name for the model and its version; got {short_repr(model_id)}.")
        if isinstance(given, str | os.PathLike):
            given = _full_name(given, kind)
        elif not callable(given):
            raise TypeError(f"model must be a name, a folder, a loaded model or a function; got {type_name(given)}.")
        self.given = given
        self.name = str(given) if isinstance(given, str) else None
        self.model_id = model_id
        self.progress = progress
        self._kind = kind
        self._device = device
        self.prompts = {} if prompts == "declared" else self._undeclared_prompts() | _prompts_by_role(prompts)

    def __call__(self, role: Role, inputs: list[Any]) -> Array:
        """A row of numbers for each text or pair."""
        method = _method_name(role)
        if hasattr(self._loaded, method):
            result = getattr(self._loaded, method)(inputs, show_progress_bar=False, **self._prompt_options(role))
        elif role in self.prompts:
            result = self._loaded([self.prompts[role] + text for text in inputs])
        else:
            result = self._loaded(inputs)
        shape = (len(inputs),) if role == "pair" else (len(inputs), None)
        return checked_numbers(result, shape, "The model's result", inputs).reshape(len(inputs), -1)

    def count_tokens(self, texts: list[str]) -> Array:
        """A row with one number for each text. Prompts and special tokens are not counted."""
        starts = [(row, start) for row, text in enumerate(texts) for start in range(0, len(text), _SLICE_CHARACTERS)]
        counts = np.zeros((len(texts), 1))
        for chunk in even_chunks(len(starts), _SLICES_PER_CALL) if starts else []:
            slices = [texts[row][start : start + _SLICE_CHARACTERS] for row, start in starts[chunk]]
            tokens = self._tokenizer(slices, add_special_tokens=False, truncation=False, verbose=False)["input_ids"]
            np.add.at(counts[:, 0], [row for row, _ in starts[chunk]], list(map(len, tokens)))
        return counts

    def max_tokens(self, role: Role) -> float:
        """How many tokens of a text, or of a pair's two texts, the model reads. It is infinite if no limit is known."""
        limit = getattr(self._loaded, "max_seq_length", None) or math.inf
        if limit > _LARGEST_TOKEN_LIMIT or not hasattr(self._loaded, "preprocess") or not callable(self._tokenizer):
            return math.inf
        # Special tokens, a prompt and a chat template all take room, and a role may have a lower limit of its own.
        # To allow for them all, the longest input is compared with one whose texts are one token each.
        room = (
            self._input_length(role, "a " * int(limit)) - self._input_length(role, "a") + (2 if role == "pair" else 1)
        )
        if room < _SMALLEST_WINDOW:
            raise ValueError(
                f"The model's limit of {limit} tokens leaves no room for a {role}'s text. "
                "Pass shorter prompts, or a model with a higher max_seq_length."
            )
        return room

    @property
    def similarity(self) -> str:
        """How the model's vectors were trained to be compared."""
        return getattr(self._loaded, "similarity_fn_name", "cosine")

    @property
    def is_function(self) -> bool:
        """Whether the model is a plain function, which has no files or weights to be identified by."""
        return not (self.name or hasattr(self.given, "state_dict"))

    @cached_property
    def identity(self) -> str | None:
        """What tells this model from others in caches and saved scorers. A function has one only from its user."""
        if self.model_id or self.is_function:
            return self.model_id
        if self._is_on_hub:
            return f"{self.name}@{self._revision}" if self._revision else self.name
        return self._digest(_DIGEST_VERSION)

    def require_same_as_saved(self, worked_out: dict[str, Any]) -> None:
        """Check that this is the model that a scorer was saved with. A hub model is pinned to the saved revision."""
        saved_identity = worked_out["model"]
        saved_name, _, saved_revision = (saved_identity or "").partition("@")
        if self._is_on_hub and saved_name == self.name and saved_revision:
            self._revision = saved_revision  # The hub may have a newer one by now.
        if self.identity is None:
            warn("A function has no model_id=, so nothing checks that it is the one that the scorer was saved with.")
        elif saved_identity is not None and not self._matches(saved_identity, worked_out):
            raise ValueError(
                f"It was saved for another model: {saved_identity}, not {self.identity}. "
                "Make the scorer anew, or if it is that model, pass that model_id."
            )

    def _matches(self, saved_identity: str, worked_out: dict[str, Any]) -> bool:
        if saved_identity == self.identity:
            return True
        if self._is_on_hub:  # The revision may not have been known when the scorer was saved.
            return saved_identity == self.name
        version = worked_out.get("digest_version", _DIGEST_VERSION)  # Only a migration writes this setting.
        if version == _DIGEST_VERSION:
            return False
        if self.is_function:  # Version 1 identified a function by its bytecode, which cannot be checked.
            return True
        return saved_identity == self._digest(version)

    def _digest(self, version: int) -> str:
        """An identity from a folder's files, or from a loaded model's weights and settings."""
        if self.name:
            label = "a folder"
            parts = _folder_contents(Path(self.name), version)
        else:
            label = type(self.given).__name__
            parts = _model_contents(self.given, version)
        digest = hashlib.sha256()
        for part in parts:
            digest.update(part)
        return f"{label} ({digest.hexdigest()[:16]})"

    def _input_length(self, role: Role, text: str) -> int:
        """How many tokens the model is given for `text`, after its own additions and truncation."""
        if role == "pair":
            features = self._loaded.preprocess([("a", text)], **self._prompt_options(role))
        else:
            features = self._loaded.preprocess([text], task=role, **self._prompt_options(role))
        if "attention_mask" in features:
            return int(features["attention_mask"].sum())
        return int(features["input_ids"].shape[-1])

    def _prompt_options(self, role: Role) -> dict[str, str]:
        """The library gives every model an empty prompt named "document", which would hide one under another name."""
        if role in self.prompts:
            return {"prompt": self.prompts[role]}
        declared = getattr(self._loaded, "prompts", None) or {}
        names = _PROMPT_NAMES.get(role) or [getattr(self._loaded, "default_prompt_name", None)]
        prompts = [declared[name] for name in names if declared.get(name)]
        return {"prompt": prompts[0]} if prompts else {}

    def _undeclared_prompts(self) -> dict[str, str]:
        """The prompts that a model is known to need, if it declares none. Finding them does not load it."""
        source = self.name or getattr(getattr(self.given, "tokenizer", None), "name_or_path", "")
        if not _E5_NAME.search(Path(source).as_posix().lower()):
            return {}
        declared = getattr(self.given, "prompts", None)
        config = Path(source, "config_sentence_transformers.json")
        if self.name and not self._is_on_hub and config.is_file():
            declared = json.loads(config.read_bytes()).get("prompts")
        return {} if declared and any(declared.values()) else _E5_PROMPTS

    @cached_property
    def _tokenizer(self) -> Any:
        """A copy, because each call sets a tokenizer's truncation, and another thread may be running the model."""
        return copy.deepcopy(getattr(self._loaded, "tokenizer", None))

    @property
    def _is_on_hub(self) -> bool:
        return self.name is not None and not Path(self.name).is_absolute()

    @cached_property
    def _revision(self) -> str | None:
        return hub_revision(self.name) if self.name and self._is_on_hub else None

    @cached_property
    def _loaded(self) -> Any:
        if self.name:
            return load_model(self.name, self._kind, self._device, self.progress, self._revision)
        method = _method_name("pair" if self._kind == "CrossEncoder" else "document")
        if hasattr(self.given, "model_card_data") and not hasattr(self.given, method):
            # It is another kind of model from sentence-transformers.
            raise TypeError(f"model must be a {self._kind}; got {type_name(self.given)}.")
        return self.given


def _method_name(role: Role) -> str:
    return "predict" if role == "pair" else f"encode_{role}"


def _prompts_by_role(prompts: Any) -> dict[str, str]:
    """The user's prompts, which may have any of the names that a model's configuration does."""
    if prompts is None:
        return {}
    requirement = 'prompts must be a dict such as {"query": "query: ", "document": "passage: "}, or "declared"'
    if not isinstance(prompts, Mapping) or not all(isinstance(prompt, str) for prompt in prompts.values()):
        raise TypeError(f"{requirement}; got {short_repr(prompts)}.")
    by_role = {role: prompts[name] for role, names in _PROMPT_NAMES.items() for name in names if name in prompts}
    if len(by_role) < len(prompts):
        raise ValueError(f"{requirement}; got the keys {short_repr(list(prompts))}.")
    return by_role


def _full_name(given: str | os.PathLike[str], kind: ModelKind) -> str:
    """The absolute path of a folder, or a name on the hub with its owner."""
    if local_path(given, "model").is_dir() and given:
        return location_of(given)
    if not isinstance(given, str) or not given or given.startswith((".", "/", "~")):
        raise FileNotFoundError(f"model names the folder {short_repr(str(given))}, which does not exist.")
    if "/" not in given:  # The library would add the owner itself, but only after `load_model` had checked the files.
        return f"{_DEFAULT_OWNERS[kind]}/{given}"
    return given


def checked_numbers(values: Any, shape: tuple[int | None, ...], what: str, labels: Any) -> Array:
    """An array of the given shape whose numbers are finite in float32.

    In `shape`, None stands for any size but 0. `labels` name the rows in an error.
    """
    requirement = f"{what} must be numbers of shape {str(shape).replace('None', 'dimensions')}"
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{requirement}; got {type_name(values)} ({error!s:.200}).") from None
    has_shape = array.ndim == len(shape) and len(array) == shape[0] and 0 not in array.shape[1:]
    if array.dtype.kind not in "fiub" or not has_shape:
        raise ValueError(f"{requirement}; got {type_name(values)} of {array.dtype} and shape {array.shape}.")
    largest = np.finfo(np.float32).max
    row_axes = tuple(range(1, array.ndim))
    is_finite = (array.min(row_axes) >= -largest) & (array.max(row_axes) <= largest)
    if not is_finite.all():
        row = int(is_finite.argmin())
        raise ValueError(f"{what} has NaN or infinity for {short_repr(next(iter(labels[row:])))}. Give finite numbers.")
    return array


# Telling one model from another, so that neither gets the other's vectors.

# Scorers that were saved in format 2 have digests of version 1, which covers fewer files and settings.
_DIGEST_VERSION = 2
_MODEL_SETTINGS = {
    1: ("prompts", "max_seq_length", "truncate_dim"),
    2: ("prompts", "default_prompt_name", "max_seq_length", "max_length", "truncate_dim", "activation_fn"),
}
_TOKENIZER_SETTINGS = ("truncation_side", "padding_side", "do_lower_case")
# Documentation, and weights in the formats that are never loaded here.
_UNREAD_SUFFIXES = (".md", ".bin", ".h5", ".onnx", ".ot", ".msgpack")


def hub_revision(name: str) -> str | None:
    """The commit that a name stands for on the hub or, with no network, in the hub's cache.

    Any failure gives None here, and is reported when the model is loaded.
    """
    with contextlib.suppress(Exception):
        hub = import_extra("huggingface_hub", "neural")
        errors = import_extra("huggingface_hub.errors", "neural")
        for file in ("config.json", "modules.json"):
            with contextlib.suppress(errors.EntryNotFoundError):
                path = hub.hf_hub_download(name, file, cache_dir=_download_folder())
                return Path(path).parent.name  # The hub's cache names each snapshot's folder after its commit.
    return None


def _download_folder() -> str | None:
    """Where sentence-transformers keeps the hub's models, if not in the hub's own cache."""
    return os.environ.get("SENTENCE_TRANSFORMERS_HOME")


def _folder_contents(folder: Path, version: int) -> Iterator[bytes]:
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        if version == 1:
            is_covered = path.suffix in (".json", ".safetensors")
        else:
            is_hidden = any(name.startswith(".") for name in path.relative_to(folder).parts)
            is_covered = not is_hidden and path.suffix not in _UNREAD_SUFFIXES
        if is_covered:
            with path.open("rb") as file:
                yield hashlib.file_digest(file, "sha256").digest()


def _model_contents(model: Any, version: int) -> Iterator[bytes]:
    settings = [model]  # Its repr lists the layers.
    settings += [getattr(model, name, None) for name in _MODEL_SETTINGS[version]]
    tokenizer: Any = getattr(model, "tokenizer", None)
    if version > 1 and hasattr(tokenizer, "get_vocab"):
        settings.append(sorted(tokenizer.get_vocab().items()))
        settings += [getattr(tokenizer, name, None) for name in _TOKENIZER_SETTINGS]
    for setting in settings:
        yield repr(repr(setting)).encode()  # The outer repr adds quotes, which keep the settings apart.
    for tensor in model.state_dict().values():
        weights = tensor.float().cpu().numpy()
        yield repr(weights.shape).encode() + weights.tobytes()


# Loading a model from the hub or a folder.

# From the name of one of a model's files, and perhaps a `subfolder`, to its local path, or to None if it is absent.
_Fetch: TypeAlias = Callable[..., str | None]

# These are found in the lower-case type of a layer of a sparse or multi-vector encoder.
_UNSUPPORTED_LAYERS = ("sparse_encoder", "pylate", "multi_vector")
# These end the names of architectures.
_SCORING_ARCHITECTURES = ("ForSequenceClassification", "ForCausalLM")
_NON_EMBEDDING_ARCHITECTURES = ("ForSequenceClassification", "ColBERT")


def load_model(name: str, kind: ModelKind, device: str | None, progress: bool | None, revision: str | None) -> Any:
    """Load a model only if it was trained as this `kind`. No pickle is read, and no code of the model's own is run."""
    library = import_extra("sentence_transformers", "neural")
    source = {"cache_folder": _download_folder()}
    if revision:
        source["revision"] = revision
    fetch = partial(library.util.load_file_path, name, **source)
    shows_progress = progress or (progress is None and sys.stderr and sys.stderr.isatty())
    try:
        with contextlib.nullcontext() if shows_progress else _without_progress_bars():
            _refuse_pickles(fetch)
            if _was_trained_as(kind, fetch):
                return getattr(library, kind)(
                    name, device=device, trust_remote_code=False, model_kwargs={"use_safetensors": True}, **source
                )
    except Exception as error:  # The hub's client, transformers and torch each have their own types of error.
        raise OSError(
            f"The model {short_repr(name)} could not be fetched or loaded ({' '.join(str(error).split()):.300}). Check "
            "its name, the network and device=, or pass a folder. It must have safetensors weights and no code of "
            "its own."
        ) from error
    job = "score pairs" if kind == "CrossEncoder" else "give vectors"
    wanted = "a cross-encoder" if kind == "CrossEncoder" else "an embedding model"
    raise ValueError(
        f"The model {short_repr(name)} was not trained to {job}, so its scores would mean nothing. Name {wanted}. "
        "The output of a sparse encoder goes to DotProduct."
    )


@contextlib.contextmanager
def _without_progress_bars() -> Iterator[None]:
    """Switching the bars of transformers also switches those of the hub, so each is put back as it was."""
    logging = import_extra("transformers.utils.logging", "neural")
    hub = import_extra("huggingface_hub.utils", "neural")
    with contextlib.ExitStack() as stack:
        if logging.is_progress_bar_enabled():
            if hub.are_progress_bars_disabled():
                stack.callback(hub.disable_progress_bars)
            stack.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield


def _refuse_pickles(fetch: _Fetch) -> None:
    """``use_safetensors`` covers only the transformer. The layers around it would fall back on a pickle."""
    layers = [(layer["path"], layer["type"]) for layer in _read_json(fetch, "modules.json")]
    while layers:
        folder, layer_type = layers.pop()
        if layer_type.endswith((".Router", ".Asym")):  # These hold more layers, each in a subfolder.
            config = _read_json(fetch, "router_config.json", folder) or _read_json(fetch, "config.json", folder)
            layers += [(Path(folder, route).as_posix(), route_type) for route, route_type in config["types"].items()]
        elif (
            not layer_type.endswith((".Transformer", ".Pooling", ".Normalize"))
            and not fetch("model.safetensors", subfolder=folder)
            and fetch("pytorch_model.bin", subfolder=folder)
        ):
            raise ValueError(f"the weights in {folder!r} are a pickle")


def _was_trained_as(kind: ModelKind, fetch: _Fetch) -> bool:
    """The library would convert one kind to the other, by dropping the scoring head or by making a random one."""
    saved_kind = _read_json(fetch, "config_sentence_transformers.json").get("model_type")
    layer_types = [layer["type"].lower() for layer in _read_json(fetch, "modules.json")]
    if any(unsupported in layer_type for layer_type in layer_types for unsupported in _UNSUPPORTED_LAYERS):
        return False
    if saved_kind:
        return bool(saved_kind == kind)
    # Many models on the hub do not record their kind, so it is told from their architecture.
    architectures = _read_json(fetch, "config.json").get("architectures") or []
    if kind == "CrossEncoder":
        return not architectures or any(name.endswith(_SCORING_ARCHITECTURES) for name in architectures)
    return bool(layer_types) or not any(name.endswith(_NON_EMBEDDING_ARCHITECTURES) for name in architectures)


def _read_json(fetch: _Fetch, file: str, folder: str = "") -> Any:
    """The contents of one of a model's files, or an empty dict if it has no such file."""
    path = fetch(file, subfolder=folder)
    return json.loads(Path(path).read_bytes()) if path else {}
