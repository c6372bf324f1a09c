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

_MAX_VALUE = torch.finfo(torch.float16).max  # so that no type of weights overflows
_DTYPES = {
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
}
_ALLOWED_WORDS = re.compile(
    r"torch(\._utils)?|_rebuild_(tensor_v2|parameter)|storage|collections|OrderedDict|0|cpu|\w+:\d+|mps"
)
_MAX_PICKLE_BYTES = 1024


def load(encoded: str) -> Tensor:
    """Returns the one tensor that `torch.save` has written, from base64.

    Its pickle is read and never run: even with `weights_only`, a small one can take all memory.
    """
    try:
        data = base64.b64decode(encoded, validate=True)
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries.values()):
                raise ValueError("it is compressed")
            pickled, values = (archive.read(entries[name]) for name in ("data.pkl", "data/0"))
        operations = list(pickletools.genops(pickled[:_MAX_PICKLE_BYTES]))
        words = [word for _, arg, _ in operations if isinstance(arg, str) for word in arg.split()]
        if stray := [w for w in words if w not in _DTYPES and not _ALLOWED_WORDS.fullmatch(w)]:
            raise ValueError(f"it holds {stray[0]}")
        [dtype] = (_DTYPES[word] for word in words if word in _DTYPES)
        numbers: list[Any] = [arg for code, arg, _ in operations if code.name.startswith("BININT")]
        _, offset, *sizes = numbers
        shape, strides = sizes[: len(sizes) // 2], sizes[len(sizes) // 2 :]
        return torch.frombuffer(bytearray(values), dtype=dtype).as_strided(shape, strides, offset)
    except (ValueError, LookupError, RuntimeError, EOFError, zipfile.BadZipFile) as error:
        cause = str(error).partition("\n")[0][:200]
        raise _refusal(
            f"is not base64 of a dense tensor of floats from torch.save: {cause}"
        ) from None


def checked(embeds: Any, width: int) -> Tensor:
    """Validates a prompt's embeddings, and returns a float32 copy as [tokens, width]."""
    is_dense = isinstance(embeds, Tensor) and embeds.layout == torch.strided and not embeds.is_meta
    if not (is_dense and embeds.is_floating_point()):
        raise _refusal("must be a dense tensor of floats")
    rows = embeds[0] if embeds.ndim == 3 and len(embeds) == 1 else embeds
    if rows.ndim != 2 or rows.shape[1] != width or not len(rows):
        raise _refusal(f"must have the shape [tokens, {width}], not {list(embeds.shape)}")
    if rows.nbytes > rows.untyped_storage().nbytes():
        raise _refusal("repeats its values; make it contiguous")
    rows = rows.detach().to("cpu", torch.float32, copy=True).contiguous()
    if not rows.abs().max() <= _MAX_VALUE:
        raise _refusal(f"must be finite, and within ±{_MAX_VALUE:g}")
    return rows


def digest(rows: Tensor) -> str:
    return hashlib.sha256(rows.numpy().data).hexdigest()


def _refusal(problem: str) -> RequestError:
    return RequestError(f"prompt_embeds {problem}.", code="invalid_value", param="prompt_embeds")
