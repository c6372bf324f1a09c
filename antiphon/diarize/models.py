"""The two networks: speaker segmentation of 10 s windows, and speaker embedding."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import kaldi_native_fbank as kaldi
import numpy as np
import numpy.typing as npt

from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.config.engine import EngineArgs
from antiphon.config.models import SpeakerArgs
from antiphon.engine.worker import Worker
from antiphon.errors import StartupError
from antiphon.models.files.onnx_files import fetch_model, single_thread_session
from antiphon.models.files.provenance import file_digest

WINDOW = 10 * SAMPLE_RATE  # samples that the segmenter was trained to hear at once
FRAMES, HOP = 589, 270  # the frames that it makes of them, and the samples of each
LEAD = 360  # samples before the first frame, which hears 991 around its own 270

# The segmenter's classes: nobody, each of three speakers, and each pair of them.
_POWERSET = np.array([[0, 1, 0, 0, 1, 1, 0], [0, 0, 1, 0, 1, 0, 1], [0, 0, 0, 1, 0, 1, 1]])
_BINS = 80

Floats = npt.NDArray[np.float32]
Network = Callable[[Samples], Floats]


class _OnnxNetwork:
    flag: str  # the flag that names the model

    def __init__(self, name: str, cache: str | None) -> None:
        self._path = path = fetch_model(name, self.flag, cache)
        try:
            self._session = single_thread_session(path)
            self._input = self._session.get_inputs()[0].name
            self.size = len(self(np.zeros(SAMPLE_RATE, np.float32)))  # of its output
        except Exception as error:
            raise StartupError(f"{name} is not a model for {self.flag}: {error}") from None

    def __call__(self, samples: Samples) -> Floats:
        raise NotImplementedError

    def _run(self, features: Floats) -> Floats:
        return self._session.run(None, {self._input: features[None]})[0][0]


class Segmenter(_OnnxNetwork):
    flag = "--segmentation-model"

    def __call__(self, samples: Samples) -> Floats:
        """Returns each speaker's probability as [frames, 3]. Their order holds for one call."""
        logs = self._run(np.pad(samples, (0, WINDOW - len(samples)))[None])
        frames = logs[: max(0, len(samples) - LEAD) // HOP]
        return np.einsum("fc,sc->fs", np.exp(frames), _POWERSET.astype(np.float32))


class Embedder(_OnnxNetwork):
    flag = "--speaker-model"

    def __init__(self, name: str, cache: str | None) -> None:
        super().__init__(name, cache)
        with self._path.open("rb") as file:
            self.id = file_digest(file)[:12]  # voice prints name their model by it

    def __call__(self, samples: Samples) -> Floats:
        """Returns a speaker embedding of length 1."""
        options = kaldi.FbankOptions()
        options.frame_opts.dither, options.mel_opts.num_bins = 0, _BINS
        bank = kaldi.OnlineFbank(options)
        # At full level, so that no bin of a quiet voice sinks to the floor of the logarithm.
        bank.accept_waveform(SAMPLE_RATE, (samples / (np.abs(samples).max() + 1e-9)).tolist())
        features = np.array([bank.get_frame(i) for i in range(bank.num_frames_ready)])
        vector = self._run(features - features.mean(axis=0))
        return vector / np.linalg.norm(vector)


class SpeakerNetworks(Worker):
    """Both networks, as one model to load and unload. They run on the diarizer's threads."""

    NAME = "diarization"

    def __init__(self, args: SpeakerArgs, engine: EngineArgs) -> None:
        self.segmenter = Segmenter(args.segmentation_model, engine.download_dir)
        self.embedder = Embedder(args.speaker_model, engine.download_dir)

    def describe(self) -> Mapping[str, Any]:
        return {"name": self.NAME}


def fetch_networks(args: SpeakerArgs, cache: str | None) -> list[Path]:
    names = {Segmenter.flag: args.segmentation_model, Embedder.flag: args.speaker_model}
    return [fetch_model(name, flag, cache) for flag, name in names.items()]
