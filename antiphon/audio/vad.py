"""Voice activity from Silero's model, batched across streams on one thread."""

import asyncio
import importlib.util
import queue
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from antiphon.audio.pcm import SAMPLE_RATE, Samples

FRAME = 512  # samples that get one probability: 32 ms
_LOOKBACK = 64  # samples of the previous frame that the model hears again
_STATE_SHAPE = (2, 128)

Probabilities = npt.NDArray[np.float32]


class VoiceState:
    """What the model remembers of one stream."""

    def __init__(self) -> None:
        self.memory = np.zeros(_STATE_SHAPE, np.float32)
        self.lookback = np.zeros(_LOOKBACK, np.float32)


class _Order(NamedTuple):
    state: VoiceState
    frames: Samples  # [frames, FRAME]
    done: list[float]
    future: Future[Probabilities]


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
        self._orders: queue.SimpleQueue[_Order | None] = queue.SimpleQueue()  # one a stream
        self._thread = threading.Thread(target=self._serve, name="voice-activity", daemon=True)
        self._thread.start()

    async def detect(self, state: VoiceState, samples: Samples) -> Probabilities:
        """Advance a stream by whole frames. A stream has one call open at a time."""
        if not len(samples):
            return np.zeros(0, np.float32)
        order = _Order(state, samples.reshape(-1, FRAME), [], Future())
        # Streams that are heard in one turn of the loop then reach the thread as one batch.
        asyncio.get_running_loop().call_soon(self._orders.put, order)
        return await asyncio.wrap_future(order.future)

    def scan(self, state: VoiceState, samples: Samples) -> Probabilities:
        """As `detect`, for a recording: all its frames in one call, on the caller's thread."""
        heard = np.concatenate([state.lookback, samples])
        windows = np.lib.stride_tricks.sliding_window_view(heard, _LOOKBACK + FRAME)[::FRAME]
        hidden, cell = state.memory[:, None, None]
        inputs = {"input": np.ascontiguousarray(windows), "h": hidden, "c": cell}
        probabilities, *memory = self._sequence_model.run(None, inputs)
        state.memory, state.lookback = np.reshape(memory, _STATE_SHAPE), heard[-_LOOKBACK:]
        return probabilities

    def close(self) -> None:
        self._orders.put(None)
        self._thread.join()

    def _serve(self) -> None:
        active: list[_Order] = []
        while True:
            while not active or not self._orders.empty():
                if (order := self._orders.get()) is None:
                    return
                active.append(order)
            try:
                self._advance(active)
            except Exception as error:  # the thread must live on for other streams
                for order in active:
                    if order.future.set_running_or_notify_cancel():
                        order.future.set_exception(error)
                active = []
            for order in active:
                is_whole = len(order.done) == len(order.frames)
                if is_whole and order.future.set_running_or_notify_cancel():
                    order.future.set_result(np.array(order.done, np.float32))
            active = [order for order in active if not order.future.done()]

    def _advance(self, orders: list[_Order]) -> None:
        heard = np.stack([np.append(o.state.lookback, o.frames[len(o.done)]) for o in orders])
        memory = np.stack([order.state.memory for order in orders], axis=1)
        inputs = {"input": heard.astype(np.float32), "state": memory, "sr": np.array(SAMPLE_RATE)}
        probabilities, memory = self._model.run(None, inputs)
        for index, order in enumerate(orders):
            order.state.memory, order.state.lookback = memory[:, index], heard[index, -_LOOKBACK:]
            order.done.append(probabilities[index, 0])
