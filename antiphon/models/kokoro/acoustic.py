"""From phonemes to the frames and the pitch that the vocoder turns into sound."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from antiphon.models.device.platform import Platform
from antiphon.models.files.onnx_graph import OnnxGraph
from antiphon.models.kokoro.layers import SLOPE, Conv, Sliced, Style, StyledBlock, StyleProjection

_ALBERT_LAYERS, _ALBERT_HEADS, _ALBERT_EPSILON = 12, 12, 1e-12
_DECODER = "/decoder/decoder"


class Acoustics(NamedTuple):
    """The vocoder's inputs for one clause, at 80 frames a second."""

    frames: Tensor
    pitch: Tensor  # Hz
    durations: Tensor  # of each token, in pairs of frames


def _projection(graph: OnnxGraph, node: str, platform: Platform) -> Conv:
    [weight], [bias] = graph.weights(f"{node}/MatMul"), graph.weights(f"{node}/Add")
    return Conv(platform, weight.T[:, :, None], bias)


def _normalized(x: Tensor, weights: list[Tensor], epsilon: float = 1e-5) -> Tensor:
    return functional.layer_norm(x, x.shape[1:], weights[0], weights[1], epsilon)


def _with_style(x: Tensor, style: Tensor) -> Tensor:
    return torch.cat([x, style.expand(len(x), -1)], 1)


class Albert:
    """The text encoder, which applies one shared layer again and again."""

    def __init__(self, graph: OnnxGraph, platform: Platform) -> None:
        self._words, self._positions, self._types = (
            graph.tensor(f"encoder.bert.embeddings.{name}_embeddings.weight")
            for name in ("word", "position", "token_type")
        )
        layer = "/encoder/bert/encoder/albert_layer_groups.0/albert_layers.0"
        self._norms = [
            graph.weights(f"{node}/LayerNormalization")
            for node in (
                "/encoder/bert/embeddings/LayerNorm",
                f"{layer}/attention/LayerNorm",
                f"{layer}/full_layer_layer_norm",
            )
        ]
        *self._qkv, self._mix, self._up, self._down, self._project_in, self._project_out = (
            _projection(graph, node, platform)
            for node in (
                *(f"{layer}/attention/{name}" for name in ("query", "key", "value", "dense")),
                *(f"{layer}/ffn", f"{layer}/ffn_output"),
                *("/encoder/bert/encoder/embedding_hidden_mapping_in", "/encoder/bert_encoder"),
            )
        )

    def __call__(self, tokens: Tensor) -> Sliced[Tensor]:
        x = self._words[tokens] + self._positions[: len(tokens)] + self._types[0]
        x = self._project_in(_normalized(x, self._norms[0], _ALBERT_EPSILON))
        for _ in range(_ALBERT_LAYERS):
            q, k, v = (f(x).view(1, len(x), _ALBERT_HEADS, -1).transpose(1, 2) for f in self._qkv)
            attended = functional.scaled_dot_product_attention(q, k, v)[0].transpose(0, 1)
            x = self._mix(attended.flatten(1), residual=x)
            x = _normalized(x, self._norms[1], _ALBERT_EPSILON)
            x = self._down(functional.gelu(self._up(x), approximate="tanh"), residual=x)
            x = _normalized(x, self._norms[2], _ALBERT_EPSILON)
            yield
        return self._project_out(x)


class BidirectionalLstm:
    def __init__(self, graph: OnnxGraph, node: str) -> None:
        inputs, states, biases, *_ = graph.weights(f"{node}/LSTM")
        self._lstm = torch.nn.LSTM(inputs.shape[2], states.shape[2], bidirectional=True)
        for side, own in enumerate(self._lstm.all_weights):
            values = inputs[side], states[side], *biases[side].chunk(2)
            for parameter, value in zip(own, values, strict=True):
                input_gate, output_gate, forget_gate, cell = value.chunk(4)  # in ONNX's order
                parameter.data = torch.cat([input_gate, forget_gate, cell, output_gate])

    def __call__(self, x: Tensor) -> Tensor:
        return self._lstm(x)[0]


class AcousticModel:
    def __init__(self, graph: OnnxGraph, platform: Platform) -> None:
        def blocks(*nodes: str) -> list[StyledBlock]:
            return [StyledBlock(graph, node, platform) for node in nodes]

        self._albert = Albert(graph, platform)
        prosody, text = "/encoder/predictor/text_encoder", "/encoder/text_encoder"
        self._prosody = [
            (
                BidirectionalLstm(graph, f"{prosody}/lstms.{i}"),
                StyleProjection(graph, f"{prosody}/lstms.{i + 1}"),
            )
            for i in (0, 2, 4)
        ]
        self._timing, self._shared, self._text = (
            BidirectionalLstm(graph, node)
            for node in ("/encoder/predictor/lstm", "/encoder/shared", f"{text}/lstm")
        )
        self._durations = _projection(
            graph, "/encoder/predictor/duration_proj/linear_layer", platform
        )
        self._phonemes = graph.tensor("encoder.text_encoder.embedding.weight")
        self._text_convs = [
            (
                Conv.of(graph, f"{text}/cnn.{i}/cnn.{i}.0", platform),
                graph.weights(f"{text}/cnn.{i}/cnn.{i}.1/LayerNormalization"),
            )
            for i in range(3)
        ]
        self._curves = [  # of pitch, and of energy
            (
                blocks(*(f"/encoder/{name}.{i}" for i in range(3))),
                graph.weights(f"/encoder/{name}_proj/Conv"),
                graph.weights(f"{_DECODER}/{name}_conv/Conv"),
            )
            for name in ("F0", "N")
        ]
        self._summary = Conv.of(graph, f"{_DECODER}/asr_res/asr_res.0", platform)
        self._decoder = blocks(f"{_DECODER}/encode", *(f"{_DECODER}/decode.{i}" for i in range(4)))

    def __call__(
        self, tokens: Tensor, voice: Tensor, speed: float, durations: Tensor | None = None
    ) -> Sliced[Acoustics]:
        """Predicts a clause's acoustics. `voice` is its timbre and then its prosody.

        Given `durations`, it keeps to another run's timing, so that the two can be compared.
        """
        timbre, prosody = map(Style, voice.chunk(2))
        x = _with_style((yield from self._albert(tokens)), prosody.vector)
        for lstm, styler in self._prosody:
            gain, shift = styler(prosody.vector)
            x = _with_style(_normalized(lstm(x), [gain, shift]), prosody.vector)
            yield
        if durations is None:
            exact = self._durations(self._timing(x)).sigmoid().sum(1) / speed
            durations = exact.round().clamp(min=1).long()
        x = self._shared(x.repeat_interleave(durations, 0))

        curves, halved = [], []
        for blocks, (weight, bias), (taps, offset) in self._curves:
            yield
            y = x
            for block in blocks:
                y = block(y, prosody)
            curves.append(y @ weight.flatten() + bias)
            halved.append(torch.conv1d(curves[-1][None], taps, offset, stride=2, padding=1).T)

        yield
        x = self._encode_text(tokens).repeat_interleave(durations, 0)
        skips, summary = halved, self._summary(x)
        for block in self._decoder:
            yield
            x, skips = block(torch.cat([x, *skips], 1), timbre), [summary, *halved]
        return Acoustics(x, curves[0], durations)

    def _encode_text(self, tokens: Tensor) -> Tensor:
        x = self._phonemes[tokens]
        for conv, norm in self._text_convs:
            x = functional.leaky_relu(_normalized(conv(x), norm), SLOPE)
        return self._text(x)
