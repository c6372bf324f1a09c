"""Runs Parakeet on ONNX Runtime with onnx-asr: an order on stdin, the passes on stdout."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import onnx_asr
import onnxruntime
import torch
from faster_whisper import decode_audio
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import nn


class Pointwise(nn.Module):
    """A convolution of width 1 as a matmul, for which ONNX Runtime has faster int8 code."""

    def __init__(self, conv: nn.Conv1d) -> None:
        super().__init__()
        self.weight = nn.Parameter(conv.weight[:, :, 0].T.contiguous())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x.transpose(1, 2) @ self.weight).transpose(1, 2)


class Encoder(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        for conv in (layer.conv for layer in model.encoder.layers):
            conv.pointwise_conv1 = Pointwise(conv.pointwise_conv1)
            conv.pointwise_conv2 = Pointwise(conv.pointwise_conv2)

    def forward(self, audio_signal: torch.Tensor, length: torch.Tensor) -> tuple[torch.Tensor, ...]:
        frames = self.model.encoder(audio_signal.transpose(1, 2)).last_hidden_state
        return self.model.encoder_projector(frames).transpose(1, 2), (length + 7) // 8


class DecoderJoint(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.decoder, self.joint = model.decoder, model.joint

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        frame, targets, length, *states = inputs
        hidden, states = self.decoder.lstm(self.decoder.embedding(targets), tuple(states))
        return (
            self.joint(self.decoder.decoder_projector(hidden), frame.transpose(1, 2)),
            length + 0,
            *states,
        )


def export(
    module: nn.Module, inputs: dict[str, torch.Tensor], outputs: list[str], to: Path
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        floats = Path(scratch, "model.onnx")
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            str(floats),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={"audio_signal": {2: "time"}} if "audio_signal" in inputs else None,
            dynamo=False,
        )
        # Without VNNI, its sums overflow unless the weights keep to 7 bits.
        narrow = "vnni" not in Path("/proc/cpuinfo").read_text()
        quantize_dynamic(
            floats,
            to,
            ["MatMul", "LSTM"],
            per_channel=True,
            reduce_range=narrow,
            weight_type=QuantType.QInt8,
        )


def converted(folder: Path) -> Path:
    """The same weights in int8, with the names that onnx-asr expects."""
    target = Path(sys.prefix, "models", folder.name)
    if not (target / "config.json").exists():
        from transformers import AutoTokenizer, ParakeetForTDT

        target.mkdir(parents=True, exist_ok=True)
        model = ParakeetForTDT.from_pretrained(folder, attn_implementation="eager")
        bins, width = model.config.encoder_config.num_mel_bins, model.config.decoder_hidden_size
        sound = {"audio_signal": torch.zeros(1, bins, 300), "length": torch.tensor([300])}
        export(
            Encoder(model),
            sound,
            ["outputs", "encoded_lengths"],
            target / "encoder-model.int8.onnx",
        )
        step = {
            "encoder_outputs": torch.zeros(1, width, 1),
            "targets": torch.tensor([[0]]),
            "target_length": torch.tensor([1]),
            **{f"input_states_{i}": torch.zeros(2, 1, width) for i in (1, 2)},
        }
        outputs = ["outputs", "lengths", "output_states_1", "output_states_2"]
        export(DecoderJoint(model), step, outputs, target / "decoder_joint-model.int8.onnx")
        blank = model.config.blank_token_id
        names = [
            *AutoTokenizer.from_pretrained(folder).convert_ids_to_tokens(range(blank)),
            "<blk>",
        ]
        (target / "vocab.txt").write_text("".join(f"{name} {i}\n" for i, name in enumerate(names)))
        (target / "config.json").write_text(json.dumps({"features_size": bins}))
    return target


def main() -> None:
    order, options = json.load(sys.stdin), onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    # With few cores, the idle threads of one session would spin against the next one's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    folder = converted(Path(order["folder"]))
    model = onnx_asr.load_model(
        "nemo-conformer-tdt", folder, quantization="int8", sess_options=options
    )

    def run(path: str) -> dict[str, object]:
        audio, started = decode_audio(path), time.perf_counter()
        return {"text": model.recognize(audio), "seconds": time.perf_counter() - started}

    run(order["clips"][0][0])  # warms it
    json.dump([run(path) for path, _ in order["clips"]], sys.stdout)


main()
