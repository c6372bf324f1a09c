"""Parakeet: a Conformer, and one of three heads that score the next token at a frame."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from antiphon.errors import StartupError
from antiphon.kernels.cpu import CpuKernels
from antiphon.kernels.operands import Activation, GreedyPaths
from antiphon.kernels.quantization import PackedWeight
from antiphon.models.device.platform import Platform
from antiphon.models.layers import Linear, Weights
from antiphon.models.parakeet.conformer import Conformer
from antiphon.models.parakeet.subsampling import FACTOR

# The variants that the forward pass has code for.
_SUPPORTED = {
    "hidden_act": "silu",
    "subsampler_hidden_act": "relu",
    "subsampling_factor": FACTOR,
    "subsampling_conv_kernel_size": 3,
    "subsampling_conv_stride": 2,
}


class Head(ABC):
    """A decoder head. Its state is one row for the tokens so far, and starts as zeros."""

    state_size = 0
    max_symbols_per_step = 1  # tokens
    collapses = False  # whether a token that lasts for several frames is one token

    def __init__(
        self, platform: Platform, vocab_size: int, blank: int, durations: Sequence[int] = ()
    ) -> None:
        """`durations` are the frames that a step may skip, if the model chooses them."""
        self.platform, self.vocab_size, self.blank = platform, vocab_size, blank
        self._durations = torch.tensor(durations, dtype=torch.int32, device=platform.device)

    @abstractmethod
    def project(self, encoded: Tensor) -> Tensor:
        """Returns the encoder's frames as `logits` takes them."""

    def predict(self, tokens: Tensor, states: Tensor) -> Tensor:
        """Returns each state once its token is added. Blank starts a transcript."""
        return states

    def logits(self, frames: Tensor, states: Tensor) -> Tensor:
        """Returns the logits of each token, and then of each duration."""
        return frames

    def scores(self, frames: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each row's logprobs of the tokens, and its likeliest duration or 0."""
        logits = self.logits(frames, states).float()
        logprobs = logits[:, : self.vocab_size].log_softmax(1)
        if not len(self._durations):
            return logprobs, self._durations.new_zeros(len(logits))
        return logprobs, self._durations[logits[:, self.vocab_size :].argmax(1)]

    def greedy_search(self, paths: GreedyPaths, steps: int) -> Tensor:
        """Takes so many steps on each path, updates the states, and never waits for the device.

        Returns [steps, paths, 3]: a token, its duration and its logprob. The token is -1 once a
        path has reached its end.
        """
        frames, cursors, states, penalties = paths
        (frame, end, unfed, stalled), taken = cursors.unbind(1), []
        for _ in range(steps):
            active = frame < end
            predicted = self.predict(unfed.clamp(min=0), states)
            states.copy_(predicted.where((active & (unfed >= 0))[:, None], states))
            logprobs, duration = self.scores(frames[frame.minimum(end - 1)], states)
            token = (logprobs + penalties).argmax(1)
            is_blank = token == self.blank
            skip = duration.maximum(is_blank | (stalled + 1 >= self.max_symbols_per_step))
            frame, stalled = frame + skip, (stalled + 1) * (skip == 0)
            unfed = token.masked_fill(is_blank, -1)
            logprob = logprobs.gather(1, token[:, None])[:, 0]
            taken.append(torch.stack([token.where(active, -1), duration, logprob], 1))
        return torch.stack(taken)


class Parakeet:
    def __init__(self, config: Mapping[str, Any], platform: Platform, max_frames: int) -> None:
        encoder = config["encoder_config"]
        supported = _SUPPORTED | {"num_key_value_heads": encoder["num_attention_heads"]}
        for name, value in supported.items():
            if encoder.get(name, value) != value:
                raise StartupError(f"a Parakeet's {name} must be {value}, not {encoder[name]}")
        self.weights = Weights(platform)
        self.encoder = Conformer(self.weights, encoder, max_frames)
        kind = Ctc if config["model_type"] == "parakeet_ctc" else Transducer
        self.head: Head = kind(self.weights, config, self.encoder.width)


class Transducer(Head):
    """RNN-T, or with durations TDT. A state is the prediction, then each LSTM layer's two rows."""

    def __init__(self, weights: Weights, config: Mapping[str, Any], inputs: int) -> None:
        if config.get("hidden_act", "relu") != "relu":
            raise StartupError(f"a Parakeet's joint must use relu, not {config['hidden_act']}")
        size, durations = config["vocab_size"], config.get("durations", ())
        super().__init__(weights.platform, size, config["blank_token_id"], durations)
        self.max_symbols_per_step = config.get("max_symbols_per_step", 10)
        self._width = width = config["decoder_hidden_size"]
        self._project = Linear(weights, {"encoder_projector": width}, inputs, bias=True)
        self._embedding = weights.tensor("decoder.embedding.weight", size, width)
        names = "decoder.lstm.{kind}_{name}"
        self._lstm = [
            [
                Linear(weights, {f"{side}_l{i}": 4 * width}, width, bias=True, name_format=names)
                for side in ("ih", "hh")
            ]
            for i in range(config["num_decoder_layers"])
        ]
        self._predict = Linear(weights, {"decoder.decoder_projector": width}, width, bias=True)
        outputs = size + len(durations)
        self._joint = Linear(
            weights, {"joint.head": outputs}, width, bias=True, before=Activation.RELU
        )
        self.state_size = width * (1 + 2 * len(self._lstm))

    def project(self, encoded: Tensor) -> Tensor:
        return self._project(encoded)

    def predict(self, tokens: Tensor, states: Tensor) -> Tensor:
        x, rows, new = self._embedding.index_select(0, tokens), states.split(self._width, 1), []
        for (inputs, recurrent), hidden, cell in zip(
            self._lstm, rows[1::2], rows[2::2], strict=True
        ):
            gates = recurrent(hidden, residual=inputs(x))
            input_gate, forget_gate, _, output_gate = gates.sigmoid().chunk(4, 1)
            cell = (forget_gate * cell).addcmul_(
                input_gate, gates[:, 2 * self._width : 3 * self._width].tanh()
            )
            x = output_gate * cell.tanh()
            new += [x, cell]
        return torch.cat([self._predict(x), *new], 1)

    def logits(self, frames: Tensor, states: Tensor) -> Tensor:
        return self._joint(frames + states[:, : self._width])

    def greedy_search(self, paths: GreedyPaths, steps: int) -> Tensor:
        linears = [*itertools.chain(*self._lstm), self._predict, self._joint]
        packed = [(w, e.bias, e.before) for e in linears if isinstance(w := e.weight, PackedWeight)]
        if len(packed) < len(linears) or not isinstance(self.platform.kernels, CpuKernels):
            return super().greedy_search(paths, steps)
        rules = self.blank, self.max_symbols_per_step, self._durations
        return self.platform.kernels.greedy_search(paths, steps, self._embedding, packed, *rules)


class Ctc(Head):
    """The CTC head. It scores each frame by itself, so it has no state."""

    collapses = True

    def __init__(self, weights: Weights, config: Mapping[str, Any], inputs: int) -> None:
        super().__init__(weights.platform, config["vocab_size"], config["pad_token_id"])
        self._head = Linear(weights, {"ctc_head": config["vocab_size"]}, (inputs, 1), bias=True)

    def project(self, encoded: Tensor) -> Tensor:
        return self._head(encoded)
