"""What tells one model from another, so that neither gets the other's vectors."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fts_batch._runtime import import_extra

DIGEST_VERSION = 2
_SETTINGS = ("prompts", "default_prompt_name", "max_seq_length", "max_length", "truncate_dim", "activation_fn")
_OF_TOKENIZER = ("truncation_side", "padding_side", "do_lower_case")
# Files that a model is not read from.
_BESIDE_A_MODEL = (".md", ".bin", ".h5", ".onnx", ".ot", ".msgpack")


def model_folder() -> str | None:
    """Where sentence-transformers keeps the hub's models, if not in the hub's own cache."""
    return os.environ.get("SENTENCE_TRANSFORMERS_HOME")


def hub_revision(name: str) -> str | None:
    """The commit that the name stands for now or, with no network, in the hub's cache. Loading reports any failure."""
    with contextlib.suppress(Exception):
        hub = import_extra("huggingface_hub", "neural")
        errors = import_extra("huggingface_hub.errors", "neural")
        for file in ("config.json", "modules.json"):
            with contextlib.suppress(errors.EntryNotFoundError):
                return Path(hub.hf_hub_download(name, file, cache_dir=model_folder())).parent.name
    return None


def digest_of(model: Path | Any, version: int = DIGEST_VERSION) -> str:
    """Of a folder's files, or of a loaded model's weights and settings. Version 1 looks at fewer of them."""
    digest = hashlib.sha256()
    for part in (_folder_parts if isinstance(model, Path) else _model_parts)(model, version):
        digest.update(part)
    return f"{'a folder' if isinstance(model, Path) else type(model).__name__} ({digest.hexdigest()[:16]})"


def _folder_parts(folder: Path, version: int) -> Iterator[bytes]:
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        is_hidden = any(name.startswith(".") for name in path.relative_to(folder).parts)
        is_read = not is_hidden and path.suffix not in _BESIDE_A_MODEL
        if path.suffix in (".json", ".safetensors") if version == 1 else is_read:
            with path.open("rb") as file:
                yield hashlib.file_digest(file, "sha256").digest()


def _model_parts(model: Any, version: int) -> Iterator[bytes]:
    names = ("prompts", "max_seq_length", "truncate_dim") if version == 1 else _SETTINGS
    tokenizer: Any = getattr(model, "tokenizer", None)
    settings = [model, *(getattr(model, name, None) for name in names)]
    if version > 1 and hasattr(tokenizer, "get_vocab"):
        settings += [sorted(tokenizer.get_vocab().items()), *(getattr(tokenizer, name, None) for name in _OF_TOKENIZER)]
    for setting in settings:
        yield repr(repr(setting)).encode()
    for tensor in model.state_dict().values():
        weights = tensor.float().cpu().numpy()
        yield repr(weights.shape).encode() + weights.tobytes()
