"""Detects voice activity with Silero's model, batched across streams on one thread."""

import asyncio
import contextlib
import importlib.util
import queue
import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from antiphon.audio.pcm import SAMPLE_RATE, Samples

FRAME = 512  # samples that get one probability: 32 ms
_CONTEXT = 64  # samples of the previous frame that the model hears again
_STATE_SHAPE = (2, 128)

Probabilities = npt.NDArray[np.float32]


class VoiceState:
    """What the model remembers of one stream."""

    def __init__(self) -> None:
        self.memory = np.zeros(_STATE_SHAPE, np.float32)
        self.context = np.zeros(_CONTEXT, np.float32)


class _Request(NamedTuple):
    state: VoiceState
    windows: Samples  # [frames, _CONTEXT + FRAME]
    done: list[float]
    future: asyncio.Future[Probabilities]


class VoiceDetector:
    """Gives each frame its probability of holding speech.

    Streams advance together, a frame at a time, so a long buffer never holds up a live caller.
    """

    def __init__(self) -> None:
        import onnxruntime  # here, so that the GPU tests need no audio libraries

        # Importing the package would set torch to one thread, so only its file is used.
        spec = importlib.util.find_spec("silero_vad")
        assert spec is not None and spec.origin is not None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        onnxruntime.disable_telemetry_events()
        folder = Path(spec.origin).parent / "data"
        self._model, self._sequence_model = (
            onnxruntime.InferenceSession(folder / name, options, ["CPUExecutionProvider"])
            for name in ("silero_vad.onnx", "silero_vad_16k_sequence.onnx")
        )
        self._requests = queue.SimpleQueue[list[_Request] | None]()  # at most one for each stream
        self._gathered: dict[asyncio.AbstractEventLoop, list[_Request]] = {}
        self._thread = threading.Thread(target=self._serve, name="voice-activity", daemon=True)
        self._thread.start()

    async def detect(self, state: VoiceState, samples: Samples) -> Probabilities:
        """Advance a stream by whole frames. A stream has one call open at a time."""
        if not len(samples):
            return np.zeros(0, np.float32)
        loop = asyncio.get_running_loop()
        request = _Request(state, _windows(state, samples), [], loop.create_future())
        # Streams that are heard in one turn of the loop reach the thread as one batch.
        if loop not in self._gathered:
            loop.call_soon(lambda: self._requests.put(self._gathered.pop(loop)))
        self._gathered.setdefault(loop, []).append(request)
        return await request.future

    def scan(self, state: VoiceState, samples: Samples) -> Probabilities:
        """Detects as `detect` does, but all frames in one call, on the caller's thread."""
        hidden, cell = state.memory[:, None, None]
        inputs = {"input": np.ascontiguousarray(_windows(state, samples)), "h": hidden, "c": cell}
        probabilities, *memory = self._sequence_model.run(None, inputs)
        state.memory = np.reshape(memory, _STATE_SHAPE)
        return probabilities

    def close(self) -> None:
        self._requests.put(None)
        self._thread.join()

    def _serve(self) -> None:
        active: list[_Request] = []
        while True:
            while not active or not self._requests.empty():
                if (requests := self._requests.get()) is None:
                    return
                active += requests
            try:
                self._advance(active)
            except Exception as error:  # the thread must live on for other streams
                _resolve(active, error)
                active = []
            _resolve([request for request in active if len(request.done) == len(request.windows)])
            active = [o for o in active if len(o.done) < len(o.windows) and not o.future.done()]

    def _advance(self, requests: list[_Request]) -> None:
        audio = np.array([request.windows[len(request.done)] for request in requests])
        memory = np.array([request.state.memory for request in requests]).swapaxes(0, 1).copy()
        inputs = {"input": audio, "state": memory, "sr": np.array(SAMPLE_RATE)}
        probabilities, memory = self._model.run(None, inputs)
        for request, probability, own in zip(
            requests, probabilities[:, 0].tolist(), memory.swapaxes(0, 1), strict=True
        ):
            request.state.memory = own
            request.done.append(probability)


def _windows(state: VoiceState, samples: Samples) -> Samples:
    """Returns each whole frame with the samples before it, as a view."""
    audio = np.concatenate([state.context, samples], dtype=np.float32)
    state.context = audio[-_CONTEXT:]
    shape = len(samples) // FRAME, _CONTEXT + FRAME
    return np.ndarray(shape, np.float32, audio, strides=(FRAME * audio.itemsize, audio.itemsize))


def _resolve(requests: Sequence[_Request], error: Exception | None = None) -> None:
    """Completes the requests' futures, with one call to each event loop."""

    def settle(own: Sequence[_Request]) -> None:
        for _, _, done, future in own:
            if error and not future.done():
                future.set_exception(error)
            elif not future.done():
                future.set_result(np.array(done, np.float32))

    by_loop = defaultdict(list)
    for request in requests:
        by_loop[request.future.get_loop()].append(request)
    for loop, own in by_loop.items():
        with contextlib.suppress(RuntimeError):  # the caller's loop has closed
            loop.call_soon_threadsafe(settle, own)
