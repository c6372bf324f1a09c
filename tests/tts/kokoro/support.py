"""Kokoro as its makers run it, and how far two sounds are apart."""

import numpy as np
import onnx
import onnxruntime
import torch
from transformers.audio_utils import mel_filter_bank

from antiphon.config.models import VoiceArgs
from antiphon.tts.kokoro.files import fetch_kokoro
from antiphon.tts.worker import chunk_ranges


def onnx_runtime():
    """A function from tokens and a style to the sound, and each token's duration."""
    model = onnx.load(fetch_kokoro(VoiceArgs(), None).model)
    model.graph.output.append(onnx.ValueInfoProto(name="/encoder/Clip_output_0"))
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def run(tokens, style):
        inputs = {"input_ids": tokens[None].numpy(), "style": style[None].numpy()}
        sound, durations = session.run(None, inputs | {"speed": np.ones(1, np.float32)})
        return torch.tensor(sound[0]), torch.tensor(durations[0]).long()

    return run


def finished(steps):
    try:
        while True:
            next(steps)
    except StopIteration as done:
        return done.value


def with_its_timing(worker, tokens, style, durations):
    """Piece by piece, as the worker makes it, but with its silences and the given durations."""
    frames, pitch, _ = finished(worker.acoustic(tokens, style, 1.0, durations))
    signal = finished(worker.vocoder.prepare(frames, pitch, style[:128]))
    finished(worker.vocoder.estimate_moments(signal))
    spans = chunk_ranges(0, len(frames), 32, 96)
    return torch.cat([finished(worker.vocoder.decode(signal, *span)) for span in spans])


def distance(reference, sound):
    """The mean difference in dB of 80 mel bands, down to 60 dB below the peak, without pauses."""
    bands = torch.tensor(mel_filter_bank(513, 80, 0, 12_000, 24_000, "slaney", "slaney")).float()
    one, other = (
        torch.stft(x, 1024, 256, window=torch.hann_window(1024), return_complex=True).abs().T ** 2
        @ bands
        for x in (reference, sound)
    )
    floor, spoken = one.max() / 1e6, one.amax(1) > one.max() / 1e4
    return float(10 * (one.clamp(min=floor) / other.clamp(min=floor))[spoken].log10().abs().mean())
