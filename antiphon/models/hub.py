"""Finds a model's files: in a folder, in the cache, or on the Hugging Face Hub."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from antiphon.errors import StartupError

_SETTINGS = ("*.json", "*.jinja", "merges.txt", "vocab.txt", "*.model")
_WEIGHTS = ("model.safetensors", "model-*-of-*.safetensors")
_TOKENIZERS = ("tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model")


def fetch(
    name: str, *, revision: str | None = None, cache: str | None = None, weights: bool = True
) -> Path:
    """The folder of a transformers model, or with `weights=False` of its settings and tokenizer."""

    def complete(folder: Path) -> bool:
        if not weights:
            return any((folder / file).exists() for file in ("config.json", *_TOKENIZERS))
        return all(path.exists() for path in [folder / "config.json", *weight_files(folder)])

    patterns = [*_SETTINGS, *(_WEIGHTS if weights else ())]
    wanted = "config.json and safetensors weights" if weights else "config.json or a tokenizer"
    return fetch_files(name, patterns, complete, wanted, revision=revision, cache=cache)


def weight_files(folder: Path) -> list[Path]:
    index = folder / "model.safetensors.index.json"
    if not index.exists() or (folder / "model.safetensors").exists():
        return [folder / "model.safetensors"]
    shards = set(json.loads(index.read_text(encoding="utf-8-sig"))["weight_map"].values())
    return [folder / shard for shard in sorted(shards)]


def fetch_files(
    name: str,
    patterns: Sequence[str],
    complete: Callable[[Path], bool],
    wanted: str,
    *,
    revision: str | None = None,
    cache: str | None = None,
) -> Path:
    """A folder for which `complete` holds. The network is used only if the cache has none."""

    def snapshot(offline: bool) -> Path:
        return Path(
            huggingface_hub.snapshot_download(
                name,
                revision=revision,
                cache_dir=cache,
                allow_patterns=list(patterns),
                local_files_only=offline,
            )
        )

    folder = Path(name).expanduser()
    if not folder.is_dir():
        try:
            folder = snapshot(offline=True)
            cached = complete(folder)
        except (OSError, ValueError):
            cached = False
        try:
            folder = folder if cached else snapshot(offline=False)
        except Exception as error:
            raise StartupError(f"cannot load {name}: {_cause(error, revision)}") from None
    if not complete(folder):
        raise StartupError(f"cannot load {name}: it lacks {wanted}")
    return folder


def _cause(error: BaseException, revision: str | None) -> str:
    if isinstance(error, errors.HFValidationError):
        return "it is neither a folder nor a hub id such as openai/whisper-base"
    if isinstance(error, errors.GatedRepoError):
        return "it is gated; accept its terms on huggingface.co and set HF_TOKEN"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"it has no revision {revision!r}"
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    if getattr(response, "status_code", None) in (401, 403, 404):
        return "there is no such folder, and the hub offers no such model; check the name"
    if isinstance(error, OSError) and error.strerror and not isinstance(error, ConnectionError):
        return error.strerror
    return "it is not in the cache and the hub cannot be reached; check the network"
