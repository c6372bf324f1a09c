"""A model's next weights, gathered and checked in a folder before any of them is used.

Each tensor has a file of its own, so that a version shares the unchanged ones with the last.
"""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from antiphon.errors import RequestError, StartupError
from antiphon.models.files.checkpoint import Shape, Source, read_settings
from antiphon.models.layers import tied_heads
from antiphon.models.weights.experts import fused_layout, unfused

DTYPES = ("float32", "bfloat16", "float16")

_INDEX = "model.safetensors.index.json"
_SETTINGS = (".json", ".jinja", ".txt", ".model")


def staging_failure(cause: object) -> RequestError:
    message = f"The server cannot write to its --weight-staging-dir: {cause}."
    return RequestError(message, status=507, code="insufficient_storage")


def staging_root(parent: str | None) -> tempfile.TemporaryDirectory[str]:
    """Returns a new folder for stages, under `parent` or else in the system's temporary folder."""
    if parent:
        Path(parent).mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory("", "antiphon-", parent, ignore_cleanup_errors=True)


class StagedWeights:
    def __init__(self, folder: Path, layout: Mapping[str, Shape]) -> None:
        self.folder = folder
        self.names: set[str] = set()  # of the tensors that have come
        self._expected: set[str] = set()  # tensors and shards that a folder has told of
        self._shards: set[str] = set()  # those that have come, and fused tensors
        self._layout = layout
        self._heads = tied_heads(layout)  # a state_dict lists these beside the embeddings
        self._fused = fused_layout(layout)
        folder.mkdir()

    def check(self, name: str, shape: Sequence[int], dtype: str) -> None:
        wanted = self._layout.get(self._heads.get(name, name), self._fused.get(name))
        if wanted is None:
            raise RequestError(f"The model has no weight named {name!r:.200}.")
        if tuple(shape) != wanted:
            raise RequestError(f"{name} has the shape {list(wanted)}, not {list(shape)}.")
        if dtype not in DTYPES:
            raise RequestError(f"{name} cannot be {dtype:.40}; choose from {', '.join(DTYPES)}.")

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def adopt(self, name: str) -> None:
        """Checks and counts in the tensor that has been written to its `path`."""
        if not (tensor := self._read(name)).isfinite().all():
            raise RequestError(f"{name} is not finite, or is smaller than was declared.")
        parts = unfused({name: tensor})
        if name in self._fused:
            for part, value in parts.items():
                self._write(part, value.clone())
            self.path(name).unlink()
            self._shards.add(name)
        self.names |= parts.keys()

    def add_folder(self, folder: Path) -> None:
        """Take every tensor of a folder's safetensors files."""
        if not (files := sorted(folder.glob("*.safetensors"))):
            raise RequestError(f"There are no .safetensors files in {folder}.")
        self._expected |= _expected_in(folder, files)
        self._shards |= {file.name for file in files}
        seen: set[str] = set()
        copy = self.folder / "incoming"  # a mapped file that its writer shortens kills the reader
        for file in files:
            try:
                source = file.open("rb")
            except OSError as error:
                raise RequestError(f"Cannot read {file.name}: {error.strerror}.") from None
            with source, copy.open("wb") as target:  # what fails here is not the caller's fault
                shutil.copyfileobj(source, target)
            try:
                tensors = safetensors.torch.load_file(copy)
            except safetensors.SafetensorError as error:
                raise RequestError(f"Cannot read {file.name}: {error}.") from None
            for name, tensor in tensors.items():
                self.check(name, tensor.shape, str(tensor.dtype).removeprefix("torch."))
                if name in seen:
                    raise RequestError(f"{name} is in more than one file of {folder}.")
                seen.add(name)
                self._write(name, tensor)
                self.adopt(name)
            copy.unlink()

    def seal(self, version: str | None, last: Path | None, original: Path, source: Source) -> str:
        """Make it a whole checkpoint, from the `last` stage or else from the original's weights.

        Returns the version, which is the count of updates unless it is given.
        """
        if not self.names:
            raise RequestError("The update holds no weights.")
        if missing := self._expected - self.names - self._shards:
            first = min(missing, key=lambda name: (not name.endswith(".safetensors"), name))
            raise RequestError(f"The checkpoint lacks {first:.200}, so none of it is applied.")
        for head in self.names & self._heads.keys():
            self._untie(head)
        for name in self._layout.keys() - self.names:
            if last is None:
                self._write(name, source(name, self._layout[name]))
            else:
                _link_or_copy(last / self.path(name).name, self.path(name))
        for file in (last or original).iterdir():
            if file.suffix in _SETTINGS and file.is_file():
                shutil.copyfile(file, self.folder / file.name)
        weight_map = {name: self.path(name).name for name in self._layout}
        updates = 1 + (read_settings(last, _INDEX)["metadata"]["updates"] if last else 0)
        version = str(updates) if version is None else version
        metadata = {"weight_version": version, "updates": updates}
        index = {"metadata": metadata, "weight_map": weight_map}
        (self.folder / _INDEX).write_text(json.dumps(index))
        return version

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _untie(self, head: str) -> None:
        table, tensor = self._heads[head], self._read(head)
        if table not in self.names:
            self._write(table, tensor)
        elif not torch.equal(tensor.float(), self._read(table).float()):
            raise RequestError(f"{head} and {table} are one weight in this model, but they differ.")
        self.path(head).unlink()
        self.names = self.names - {head} | {table}

    def _read(self, name: str) -> Tensor:
        return safetensors.torch.load_file(self.path(name))[name]

    def _write(self, name: str, tensor: Tensor) -> None:
        safetensors.torch.save_file({name: tensor.contiguous()}, self.path(name), {"format": "pt"})


def _expected_in(folder: Path, files: Sequence[Path]) -> set[str]:
    """Returns the shards and tensors that a folder names, to catch a half-written checkpoint."""
    expected = set()
    for file in files:
        if shard := re.fullmatch(r"(.*-)(\d{1,5})(-of-(\d{1,5})\.safetensors)", file.name):
            numbers = range(1, int(shard[4]) + 1)
            expected |= {f"{shard[1]}{n:0{len(shard[2])}}{shard[3]}" for n in numbers}
    if not (folder / "model.safetensors").exists():  # beside that, an index is an earlier save's
        try:
            weight_map = dict(read_settings(folder, _INDEX).get("weight_map", {}))
        except (StartupError, TypeError, ValueError):
            raise RequestError(f"{_INDEX} cannot be read; it may be half written.") from None
        expected |= {*map(str, weight_map), *map(str, weight_map.values())}
    return expected


def _link_or_copy(file: Path, link: Path) -> None:
    try:
        os.link(file, link)
    except OSError:  # not every file system has hard links
        shutil.copyfile(file, link)
