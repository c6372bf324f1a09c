"""Runs Parakeet with onnx-asr or sherpa-onnx: an order on stdin, the passes on stdout."""

import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import onnx
import onnx_asr
import onnxruntime
import sherpa_onnx
import torch
from faster_whisper import decode_audio
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import nn

CORES = len(os.sched_getaffinity(0))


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


def with_onnx_asr(folder: Path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    # With few cores, the idle threads of one session would spin against the next one's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnx_asr.load_model(
        "nemo-conformer-tdt", folder, quantization="int8", sess_options=options
    ).recognize


def split_for_sherpa(folder: Path, to: Path) -> None:
    """The same graphs as sherpa-onnx takes them: described, and with decoder and joiner apart."""
    step = onnx.shape_inference.infer_shapes(onnx.load(folder / "decoder_joint-model.int8.onnx"))
    graph, helper, int32 = step.graph, onnx.helper, onnx.TensorProto.INT32
    layers, _, width = (size.dim_value for size in graph.input[-1].type.tensor_type.shape.dim)
    makers = {name: node for node in graph.node for name in node.output}
    [relu] = (node for node in graph.node if node.op_type == "Relu")
    [prediction] = (name for name in makers[relu.input[0]].input if "projector" in name)
    graph.value_info.append(helper.make_tensor_value_info(prediction, 1, [1, 1, width]))
    makers["lengths"].CopyFrom(helper.make_node("Identity", ["target_length"], ["lengths"]))
    for value in (*graph.input, *graph.output):
        if value.name in ("targets", "target_length", "lengths"):
            value.type.tensor_type.elem_type = int32
    inputs, outputs = ([value.name for value in values] for values in (graph.input, graph.output))
    part = onnx.utils.Extractor(step).extract_model
    onnx.save(part(inputs[1:], [prediction, *outputs[1:]]), to / "decoder.onnx")
    onnx.save(part([inputs[0], prediction], outputs[:1]), to / "joiner.onnx")

    facts = {"pred_rnn_layers": layers, "pred_hidden": width, "subsampling_factor": 8, "url": "tdt"}
    facts["vocab_size"] = len((folder / "vocab.txt").read_text().splitlines()) - 1
    facts["feat_dim"] = json.loads((folder / "config.json").read_text())["features_size"]
    facts["normalize_type"] = "per_feature"
    helper.set_model_props(described := onnx.ModelProto(), {k: str(v) for k, v in facts.items()})
    with Path(shutil.copy(folder / "encoder-model.int8.onnx", to / "encoder.onnx")).open("ab") as f:
        f.write(described.SerializeToString())  # a message that follows another adds to it


def with_sherpa_onnx(folder: Path):
    with tempfile.TemporaryDirectory() as scratch:
        split_for_sherpa(folder, Path(scratch))
        parts = (f"{scratch}/{part}.onnx" for part in ("encoder", "decoder", "joiner"))
        model = sherpa_onnx.OfflineRecognizer.from_transducer(
            *parts, str(folder / "vocab.txt"), num_threads=CORES, model_type="nemo_transducer"
        )

    def recognize(audio) -> str:
        stream = model.create_stream()
        stream.accept_waveform(16_000, audio)
        model.decode_stream(stream)
        return stream.result.text.strip()

    return recognize


def main() -> None:
    order = json.load(sys.stdin)
    load = {"onnx-asr": with_onnx_asr, "sherpa-onnx": with_sherpa_onnx}[order["program"]]
    recognize = load(converted(Path(order["folder"])))

    def run(path: str) -> dict[str, object]:
        audio, started = decode_audio(path), time.perf_counter()
        return {"text": recognize(audio), "seconds": time.perf_counter() - started}

    run(order["clips"][0])  # warms it
    json.dump(list(map(run, order["clips"])), sys.stdout)


main()
