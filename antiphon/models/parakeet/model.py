"""Parakeet: a Conformer, and one of three heads that score the next token at a frame."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from antiphon.errors import StartupError
from antiphon.kernels.operands import Activation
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


class Head(Protocol):
    """A decoder head. Its state is one row for the tokens so far, and starts as zeros."""

    blank: int
    state_size: int
    durations: Sequence[int]  # the frames that a step may skip, if the model chooses them
    max_symbols_per_step: int  # tokens
    collapses: bool  # whether a token that lasts for several frames is one token

    def project(self, encoded: Tensor) -> Tensor:
        """Returns the encoder's frames as `logits` takes them."""

    def predict(self, tokens: Tensor, states: Tensor) -> Tensor:
        """Returns each state once its token is added. Blank starts a transcript."""

    def logits(self, frames: Tensor, states: Tensor) -> Tensor:
        """Returns the logits of each token, and then of each duration."""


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

    collapses = False

    def __init__(self, weights: Weights, config: Mapping[str, Any], inputs: int) -> None:
        if config.get("hidden_act", "relu") != "relu":
            raise StartupError(f"a Parakeet's joint must use relu, not {config['hidden_act']}")
        self.blank, self.durations = config["blank_token_id"], config.get("durations", ())
        self.max_symbols_per_step = config.get("max_symbols_per_step", 10)
        self._width = width = config["decoder_hidden_size"]
        self._project = Linear(weights, {"encoder_projector": width}, inputs, bias=True)
        self._embedding = weights.tensor("decoder.embedding.weight", config["vocab_size"], width)
        names = "decoder.lstm.{kind}_{name}"
        self._lstm = [
            [
                Linear(weights, {f"{side}_l{i}": 4 * width}, width, bias=True, name_format=names)
                for side in ("ih", "hh")
            ]
            for i in range(config["num_decoder_layers"])
        ]
        self._predict = Linear(weights, {"decoder.decoder_projector": width}, width, bias=True)
        outputs = config["vocab_size"] + len(self.durations)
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


class Ctc(Head):
    """The CTC head. It scores each frame by itself, so it has no state."""

    state_size, durations, max_symbols_per_step, collapses = 0, (), 1, True

    def __init__(self, weights: Weights, config: Mapping[str, Any], inputs: int) -> None:
        self.blank = config["pad_token_id"]
        self._head = Linear(weights, {"ctc_head": config["vocab_size"]}, (inputs, 1), bias=True)

    def project(self, encoded: Tensor) -> Tensor:
        return self._head(encoded)

    def predict(self, tokens: Tensor, states: Tensor) -> Tensor:
        return states

    def logits(self, frames: Tensor, states: Tensor) -> Tensor:
        return frames
