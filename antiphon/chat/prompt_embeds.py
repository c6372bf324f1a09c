"""A prompt that is given as the embeddings of its tokens."""

import base64
import hashlib
import io
import pickletools
import re
import zipfile
from typing import Any

import torch
from torch import Tensor

from antiphon.errors import RequestError

_LARGEST = torch.finfo(torch.float16).max  # so that no type of weights overflows
# torch's own list also has constructors with which a few bytes could take all memory.
_NEEDED = re.compile(
    r"torch\._utils _rebuild_(tensor_v2|parameter)|torch \w+Storage|collections OrderedDict"
)


def load(encoded: str) -> Any:
    """What `torch.save` has written, from base64. No code of the caller's runs."""
    try:
        file = io.BytesIO(data := base64.b64decode(encoded, validate=True))
        with zipfile.ZipFile(file) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > len(data):
                raise ValueError("it is compressed")
            for entry in (e for e in archive.infolist() if e.filename.lower().endswith(".pkl")):
                for code, name, _ in pickletools.genops(archive.read(entry)):
                    if "GLOBAL" in code.name and not _NEEDED.fullmatch(str(name)):
                        raise ValueError(f"it needs {name}")
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises errors of many types
        cause = str(error).partition("\n")[0][:200]
        raise _refusal(f"is not base64 of a dense tensor from torch.save: {cause}") from None


def checked(given: Any, width: int) -> Tensor:
    """A copy of its own, as [tokens, width]."""
    if (
        not (isinstance(given, Tensor) and given.is_floating_point())
        or given.layout != torch.strided
    ):
        raise _refusal("must be a dense tensor of floats")
    rows = given[0] if given.ndim == 3 and len(given) == 1 else given
    if rows.ndim != 2 or rows.shape[1] != width or not len(rows):
        raise _refusal(f"must have the shape [tokens, {width}], not {list(given.shape)}")
    if rows.nbytes > rows.untyped_storage().nbytes():
        raise _refusal("repeats its values; make it contiguous")
    rows = rows.detach().to("cpu", torch.float32, copy=True).contiguous()
    if not rows.abs().max() <= _LARGEST:
        raise _refusal(f"must be finite, and within ±{_LARGEST:g}")
    return rows


def digest(rows: Tensor) -> str:
    return hashlib.sha256(rows.numpy().data).hexdigest()


def _refusal(problem: str) -> RequestError:
    return RequestError(f"prompt_embeds {problem}.", code="invalid_value", param="prompt_embeds")
