"""Every operation in plain torch. It defines them, and serves wherever nothing faster does."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from antiphon.kernels.calls import Tape
from antiphon.kernels.operands import (
    Activation,
    DistanceKeys,
    Modulation,
    Norm,
    Pages,
    RelativeBias,
    SharedKeys,
    Spans,
    Strided,
)
from antiphon.kernels.quantization import PackedWeight, fake_quantize

_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    Activation.GELU: functional.gelu,
    Activation.SILU: functional.silu,
    Activation.RELU: functional.relu,
    Activation.GLU: functional.glu,
}


class Kernels:
    name = "torch"

    def own_thread_pool(self) -> contextlib.AbstractContextManager[None]:
        """Gives the cores to these kernels, for a block in which torch does little of the work."""
        return contextlib.nullcontext()

    def record(self, steps: Iterator[Tensor], inputs: Sequence[Tensor]) -> Tape | None:
        """Records `steps` on a tape, if these kernels can. Only `inputs` may move afterwards."""
        return None

    def prepare(self, x: Tensor, how: Norm | Activation | None) -> Tensor:
        """Normalise or activate each row."""
        if how is None:
            return x
        if how is Activation.SWIGLU:
            gate, up = x.chunk(2, dim=-1)
            return functional.silu(gate) * up
        if isinstance(how, Activation):
            return _ACTIVATIONS[how](x)
        if how.bias is None:
            unit = functional.rms_norm(x.float(), how.weight.shape, eps=how.epsilon)
            return how.weight * unit.to(x.dtype)
        return functional.layer_norm(x, how.weight.shape, how.weight, how.bias, how.epsilon)

    def glu(self, x: Tensor, out: Tensor) -> None:
        """Writes `Activation.GLU` of each row to the first rows of `out`."""
        out[: len(x)] = self.prepare(x, Activation.GLU)

    def embed(self, table: Tensor | PackedWeight, tokens: Tensor) -> Tensor:
        """Looks up each token's row of the table."""
        return table.index_select(0, tokens) if isinstance(table, Tensor) else table.rows(tokens)

    def linear(
        self,
        x: Tensor,
        weight: Tensor | PackedWeight,
        bias: Tensor | None = None,
        before: Norm | Activation | None = None,
        residual: Tensor | None = None,
        gain: float = 1.0,
    ) -> Tensor:
        """`residual + gain * (prepare(x, before) @ weight.T + bias)`. Packed weights round `x`."""
        x = self.prepare(x, before)
        if isinstance(weight, PackedWeight):
            x, weight = fake_quantize(x, weight.group, weight.span), weight.unpack()
        y = functional.linear(x, weight, bias)
        if residual is not None:
            return torch.add(residual, y, alpha=gain, out=y)
        return y if gain == 1 else y.mul_(gain)

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor, taps: Tensor) -> Tensor:
        """A depthwise convolution over any layout of rows, such as a ragged batch or an image.

        `weight` is [taps, features]. `taps` is int32 [outputs, taps]: the rows of `x` that each
        output reads, with -1 for padding.
        """
        padded, out = functional.pad(x, (0, 0, 0, 1)).float(), bias.float()
        for rows, factors in zip(taps.T, weight.float(), strict=True):
            out = out.addcmul(padded[rows], factors)
        return out.to(x.dtype)

    def downsample(self, x: Tensor, last: Strided, first: Strided | None = None) -> Tensor:
        """Applies a ReLU and then `last` to an image [times, bins, channels].

        With `first`, the image has one channel, from which that convolution makes them all.
        """
        if first is not None:
            points = functional.pad(x.flatten(), (0, 1))
            patches = points[_image_taps(first.taps, x.shape[1])]
            x = functional.linear(patches, first.weight.T, first.bias)
        taps = _image_taps(last.taps, x.shape[1])
        rectified = (x.relu() if first is None else x.relu_()).flatten(0, 1)
        out = self.convolve(rectified, last.weight, last.bias, taps.flatten(0, 1))
        return out.unflatten(0, taps.shape[:2])

    def conv1d(
        self,
        x: Tensor,
        weight: Tensor | PackedWeight,
        bias: Tensor | None,
        dilation: int,
        before: Modulation,
        residual: Tensor | None = None,
    ) -> Tensor:
        """A convolution over the rows, which are padded with zeros once they are modulated.

        `weight` is [outputs, taps * channels], with an odd number of taps.
        """
        if before.scale is not None and before.shift is not None:
            x = before.shift.addcmul(x, before.scale)
        if before.frequency is None:
            x = functional.leaky_relu(x, before.slope)
        else:
            x = x + (x * before.frequency).sin().square() / before.frequency
        if isinstance(weight, PackedWeight):
            x, weight = fake_quantize(x, weight.group, weight.span), weight.unpack()
        taps = weight.unflatten(1, (-1, x.shape[1])).unbind(1)
        padded = functional.pad(x, (0, 0, *[len(taps) // 2 * dilation] * 2))
        y = x.new_zeros(len(x), len(weight)) if residual is None else residual.clone()
        for index, tap in enumerate(taps):
            y.addmm_(padded[index * dilation :][: len(x)], tap.T)
        return y if bias is None else y.add_(bias)

    def store(self, qkv: Tensor, pages: Pages, slots: Tensor, rotary: Tensor | None = None) -> None:
        """Write each token's key and value, the last heads of `qkv`, to its slot of the cache.

        `rotary` holds each token's cosines, then its sines; with it, queries and keys are first
        rotated in place. A negative slot marks a padding token, which is not written.
        """
        _, kv_heads, size, block_size = pages.keys.shape
        heads = qkv.unflatten(1, (-1, size))
        if rotary is not None:
            cos, sin = rotary[:, None].chunk(2, dim=-1)
            low, high = heads[:, :-kv_heads].float().chunk(2, dim=-1)
            heads[:, :-kv_heads] = torch.cat([low * cos - high * sin, high * cos + low * sin], -1)
        real = slots >= 0
        blocks, offsets = slots[real] // block_size, slots[real] % block_size
        keys, values = heads[real, -2 * kv_heads :].to(pages.keys.dtype).chunk(2, dim=1)
        pages.keys[blocks, :, :, offsets] = keys
        pages.values[blocks, :, offsets] = values

    def attend(
        self,
        qkv: Tensor,
        heads: int,
        pages: Pages,
        spans: Spans,
        shared: SharedKeys | None = None,
        relative: RelativeBias | None = None,
    ) -> Tensor:
        """Attention of the queries, the first `heads` heads of `qkv`, to cached keys."""
        size = pages.keys.shape[2]
        out = qkv.new_zeros(len(qkv), heads, size)
        queries = qkv.unflatten(1, (-1, size))[:, :heads].transpose(0, 1)
        for i, (start, end) in enumerate(itertools.pairwise(spans.starts.tolist())):
            length = int(spans.lengths[i])
            if not length or start == end:
                continue
            keys, values = gather_kv(pages, length, spans.blocks[spans.rows[i]])
            mask = qkv.new_zeros(end - start, length)
            places = torch.arange(length, device=qkv.device)
            age = places[start - end :, None] - places
            if relative is not None:
                columns = (relative.own - age).expand(heads, -1, -1)
                mask = relative.scores[:, start:end].gather(2, columns)
            if spans.causal:
                mask.masked_fill_((age < 0) | (age >= (spans.window or length)), -torch.inf)
            if shared is not None:
                more_keys, more_values = gather_kv(shared.pages, int(shared.lengths[i]))
                keys, values = torch.cat([keys, more_keys], 1), torch.cat([values, more_values], 1)
                mask = functional.pad(mask, (0, more_keys.shape[1]), value=shared.bias)
            out[start:end] = functional.scaled_dot_product_attention(
                queries[None, :, start:end],
                keys[None].to(qkv.dtype),
                values[None].to(qkv.dtype),
                mask if mask.ndim == 2 else mask[None],
                enable_gqa=True,
            )[0].transpose(0, 1)
        return out.flatten(1)

    def attend_by_distance(
        self, qkv: Tensor, pages: Pages, spans: Spans, distances: DistanceKeys, max_keys: int
    ) -> Tensor:
        """Attention with relative positions, for sequences of up to `max_keys` keys."""
        keys, bias = distances
        (heads, size), own, middle = bias.shape, max_keys - 1, keys.shape[2] // 2
        queries = (qkv[:, : bias.numel()].unflatten(1, bias.shape) + bias).mul_(size**-0.5)
        near = keys[:, :, middle - own : middle + spans.max_query_len].to(qkv.dtype)
        relative = RelativeBias(queries.transpose(0, 1) @ near, own)
        return self.attend(qkv, heads, pages, spans, relative=relative)

    def sample(self, logits: Tensor, draws: Tensor) -> Tensor:
        """Draws an int32 token from each row of float32 logits, or -1 if none is possible.

        min_p, top_k and top_p apply in that order, and each keeps the ties at its edge.
        """
        temperature, top_k, top_p, min_p, uniform = draws[:, :, None].unbind(1)
        best, tokens = logits.max(dim=-1, keepdim=True)
        if temperature.any():
            weights = ((logits - best) / temperature.clamp(min=1e-30)).exp().nan_to_num()
            weights *= weights >= min_p
            ranked = weights.sort(dim=-1, descending=True).values
            last = torch.where(top_k > 0, top_k, torch.inf).clamp(max=logits.shape[1]).long() - 1
            ranked *= ranked >= ranked.gather(1, last)
            mass = ranked.cumsum(-1)
            enough = (mass < top_p * mass[:, -1:]).sum(-1, keepdim=True)
            weights *= weights >= ranked.gather(1, torch.where(top_p < 1, enough, last))
            mass = weights.cumsum(-1)
            drawn = (mass <= uniform * mass[:, -1:]).sum(-1, keepdim=True)
            tokens = torch.where(temperature > 0, drawn, tokens)
        return torch.where(best.isfinite(), tokens, -1)[:, 0].int()

    def score(self, logits: Tensor, tokens: Tensor) -> Tensor:
        """Returns, for each row, the token's logprob, its rank and the row's logsumexp."""
        chosen = logits.gather(1, tokens[:, None].long().clamp(min=0))
        divisor = logits.logsumexp(-1, keepdim=True)
        rank = (logits > chosen).sum(-1, keepdim=True) + 1
        return torch.cat([chosen - divisor, rank, divisor], dim=1)

    def scatter(self, table: Tensor, places: Tensor, values: Tensor) -> None:
        """Apply staged writes to a flat table. No place appears twice."""
        table[places] = values


def _image_taps(times: Tensor, bins: int) -> Tensor:
    """Returns the points around every other bin of these times, as [times, bins, 9], or -1."""
    columns = torch.arange(-1, bins + 1, dtype=torch.int32, device=times.device).unfold(0, 3, 2)
    times, columns = times[:, None, :, None], columns[:, None]
    padding = (times < 0) | (columns < 0) | (columns >= bins)
    return (times * bins + columns).masked_fill_(padding, -1).flatten(2)


def gather_kv(pages: Pages, length: int, blocks: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Returns the first `length` keys and values of `blocks`, as [heads, length, head size]."""
    count = -(-length // pages.keys.shape[3])
    chosen = slice(count) if blocks is None else blocks[:count]
    keys = pages.keys[chosen].permute(1, 0, 3, 2).flatten(1, 2)
    values = pages.values[chosen].transpose(0, 1).flatten(1, 2)
    return keys[:, :length], values[:, :length]
