"""Smart Turn: whether a speaker sounds finished, by the melody and pace of their last words."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from antiphon.audio.mel import HOP, LogMel
from antiphon.audio.pcm import NO_SAMPLES, SAMPLE_RATE, Samples
from antiphon.config.server import SessionArgs
from antiphon.errors import StartupError
from antiphon.models.files.onnx_files import fetch_model, single_thread_session
from antiphon.models.files.packages import Package, fetch_or_unpack

logger = logging.getLogger(__name__)

INPUT_SAMPLES = 8 * SAMPLE_RATE  # the length of the model's input
TRAINED_PAUSE = SAMPLE_RATE // 5  # the silence with which its examples end
_BINS, _THREADS = 80, 2
_FILE = "smart-turn-v3.2-cpu.onnx"
_MAKERS_COPY = Package(
    "pip",
    "pipecat-ai==1.19.0",
    "c64cb496400753d764db4695a5ca0fc5d3280d069112ae26d64286c1a9ca2d19",
    f"*/{_FILE}",
)


def find_turn_model(args: SessionArgs, cache: str | None) -> Path | None:
    """Return the model's path. The default model may be missing, but not one that was named."""

    def fetch() -> Path:
        return fetch_model(args.turn_model, "--turn-model", cache)

    if args.turn_model != SessionArgs.turn_model:
        return None if args.turn_model == "none" else fetch()
    try:
        return fetch_or_unpack(lambda: fetch().parent, _MAKERS_COPY, cache) / _FILE
    except StartupError as error:
        logger.warning("semantic_vad will go by the words alone, without a turn model: %s", error)
        return None


class SmartTurn:
    """The model runs on threads of its own, since the engine is decoding the same pause."""

    def __init__(self, path: Path) -> None:
        self._mel = LogMel(_BINS, torch.device("cpu"))
        try:
            self._session = single_thread_session(path)
            self._predict(NO_SAMPLES)
        except Exception as error:
            raise StartupError(f"{path} is not a model for --turn-model: {error}") from None
        self._threads = ThreadPoolExecutor(_THREADS, "turn-model")

    def predict(self, samples: Samples) -> asyncio.Future[float]:
        """The probability that the turn which ends with these samples is over."""
        return asyncio.get_running_loop().run_in_executor(self._threads, self._predict, samples)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _predict(self, samples: Samples) -> float:
        wave = np.pad(samples[-INPUT_SAMPLES:], (max(0, INPUT_SAMPLES - len(samples)), 0))
        wave = (wave - wave.mean()) / np.sqrt(wave.var() + 1e-7)
        features = self._mel(torch.from_numpy(wave), INPUT_SAMPLES // HOP).T[None].contiguous()
        return float(self._session.run(None, {"input_features": features.numpy()})[0].item())
