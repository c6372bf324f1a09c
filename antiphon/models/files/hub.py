"""Finds a model's files: in a folder, in the cache, or on the Hugging Face Hub."""

import contextlib
import errno
import fnmatch
import json
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors

from antiphon.errors import CacheUnwritable, DownloadFailed, NotOnHub, StartupError, Unobtainable
from antiphon.models.files.progress import current_download

logger = logging.getLogger(__name__)

_SETTINGS = ("*.json", "*.jinja", "merges.txt", "vocab.txt", "*.model")
_WEIGHTS = ("model.safetensors", "model-*-of-*.safetensors")
_TOKENIZERS = ("tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model")
_RECIPES = ("generation_config.json", "modules.json")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EPERM)
_ABANDONED_SECONDS = 3600


def fetch(
    name: str, *, revision: str | None = None, cache: str | None = None, weights: bool = True
) -> Path:
    """Returns a model's folder. With `weights=False` it needs only settings and a tokenizer."""

    def complete(folder: Path) -> bool:
        has_tokenizer = any((folder / file).exists() for file in _TOKENIZERS)
        if not weights:
            return has_tokenizer or (folder / "config.json").exists()
        # A folder may go with another's tokenizer, and so may a model that the hub lists without.
        whole = (
            has_tokenizer or Path(name).expanduser().is_dir() or _is_listed(name, revision, cache)
        )
        return whole and all(
            path.exists() for path in [folder / "config.json", *weight_files(folder)]
        )

    patterns = [*_SETTINGS, *(_WEIGHTS if weights else ())]
    wanted = (
        "config.json, a tokenizer or safetensors weights"
        if weights
        else "config.json or a tokenizer"
    )

    def surely_whole(folder: Path) -> bool:
        looks_whole = all(any((folder / f).exists() for f in fs) for fs in (_TOKENIZERS, _RECIPES))
        return looks_whole or _is_listed(name, revision, cache)

    return fetch_files(
        name, patterns, complete, wanted, revision=revision, cache=cache, trusted=surely_whole
    )


def cached_folder(name: str, file: str, revision: str | None, cache: str | None) -> Path | None:
    """Returns a model's folder if it is on this machine and has `file`. It never asks the hub."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder if (folder / file).exists() else None
    with contextlib.suppress(OSError, ValueError):
        path = huggingface_hub.try_to_load_from_cache(name, file, cache, revision)
        return Path(path).parent if isinstance(path, str) else None
    return None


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
    kind: str = "model",
    trusted: Callable[[Path], bool] = lambda _: True,
) -> Path:
    """Returns a folder that is `complete`. It asks the hub unless the cached one is `trusted`."""

    def snapshot(offline: bool) -> Path:
        return Path(
            huggingface_hub.snapshot_download(
                name,
                repo_type=kind,
                revision=revision,
                cache_dir=cache,
                allow_patterns=list(patterns),
                local_files_only=offline,
                tqdm_class=_bar_class(),
            )
        )

    def download() -> Path:
        if not _answers(name, revision, kind):
            return snapshot(offline=True)
        _remove_abandoned_parts(name, cache, kind)
        # A snapshot is listed by commit, and a mirror may know its copy by the branch alone.
        try:
            folder = snapshot(offline=False)
        except errors.LocalEntryNotFoundError:
            if not _download_each(name, patterns, revision, cache, kind):
                raise
        else:
            if complete(folder) or not _download_each(name, patterns, revision, cache, kind):
                return folder
        return snapshot(offline=True)

    folder = Path(name).expanduser()
    if not folder.is_dir():
        try:
            folder = snapshot(offline=True)
            cached = complete(folder) and trusted(folder)
        except (OSError, ValueError):
            cached = False
        try:
            if not cached:
                logger.info("Fetching %s from the hub", name)
                folder = download()
        except Exception as error:
            raise _explained(name, error, revision) from None
    if not complete(folder):
        raise StartupError(f"cannot load {name}: it lacks {wanted}")
    return folder


def fetch_matching(
    name: str, patterns: Sequence[str], cache: str | None, kind: str = "model", wanted: str = ""
) -> Path:
    """Returns a folder that has a file for each pattern. `wanted` names them in an error."""

    def complete(folder: Path) -> bool:
        return all(any(folder.glob(pattern)) for pattern in patterns)

    wanted = wanted or " or ".join(patterns)
    return fetch_files(name, patterns, complete, wanted, cache=cache, kind=kind)


def _answers(name: str, revision: str | None, kind: str) -> bool:
    """Returns whether the hub can be reached. Its client's other calls would wait for ever."""
    try:
        timeout = huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT
        huggingface_hub.repo_info(name, revision=revision, repo_type=kind, timeout=timeout)
    except Exception as error:
        return isinstance(error, errors.HfHubHTTPError)
    return True


def _remove_abandoned_parts(name: str, cache: str | None, kind: str) -> None:
    """Deletes what a killed download has left, which the hub's client never resumes."""
    root = Path(cache or huggingface_hub.constants.HF_HUB_CACHE).expanduser()
    for part in root.glob(f"{kind}s--{name.replace('/', '--')}/blobs/*.incomplete"):
        with contextlib.suppress(OSError):
            if time.time() - part.stat().st_mtime > _ABANDONED_SECONDS:
                part.unlink()


def _download_each(
    name: str, patterns: Sequence[str], revision: str | None, cache: str | None, kind: str
) -> bool:
    """Downloads the files one by one. Returns False if the hub does not list them."""
    try:
        # This fails at once for a refusal, where the listing would try again and again.
        huggingface_hub.repo_info(name, revision=revision, repo_type=kind)
        files = huggingface_hub.list_repo_files(name, revision=revision, repo_type=kind)
    except Exception:
        return False
    for file in (file for pattern in patterns for file in fnmatch.filter(files, pattern)):
        huggingface_hub.hf_hub_download(
            name, file, repo_type=kind, revision=revision, cache_dir=cache, tqdm_class=_bar_class()
        )
    return True


def _is_listed(name: str, revision: str | None, cache: str | None) -> bool:
    """Returns whether the cache lists all the model's files. Other programs fetch only a few."""
    try:
        huggingface_hub.get_cached_repo_tree(name, revision=revision, cache_dir=cache)
    except errors.CachedRepoTreeNotFoundError:
        return False
    return True


def _bar_class() -> Any:
    progress = current_download.get()
    return progress.bar_class() if progress else None


def _explained(name: str, error: Exception, revision: str | None) -> StartupError:
    """Returns an `Unobtainable`, unless the hub or the connection was merely faulty."""
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    status = getattr(response, "status_code", None)
    kind: type[StartupError] = NotOnHub
    if isinstance(error, errors.HFValidationError):
        cause = "it is neither a folder nor a hub id such as openai/whisper-base"
    elif isinstance(error, errors.GatedRepoError):
        cause = "it is gated; accept its terms on huggingface.co and set HF_TOKEN"
    elif isinstance(error, errors.RevisionNotFoundError):
        cause = f"it has no revision {revision!r}"
    elif status in (401, 403, 404):
        cause = "there is no such folder, and the hub offers no such model; check the name"
    elif status:
        kind, cause = DownloadFailed, f"the hub answers with the status {status}"
    elif isinstance(error, errors.IncompleteSnapshotError):
        kind, cause = Unobtainable, "its download was cut short, and the hub cannot be reached"
    elif isinstance(error, OSError) and error.strerror and not isinstance(error, ConnectionError):
        kind, cause = CacheUnwritable if error.errno in _NO_ROOM else DownloadFailed, error.strerror
    elif (progress := current_download.get()) and progress.total:
        kind, cause = DownloadFailed, "its download broke off; check the network"
    else:
        kind, cause = Unobtainable, "it is not in the cache and the hub cannot be reached"
    return kind(
        f"cannot load {name}: {cause}" + ("; check the network" if kind is Unobtainable else "")
    )
