"""Kokoro's voices, on the CPU's kernels."""

import contextlib
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from antiphon.config.engine import EngineArgs
from antiphon.config.models import VoiceArgs
from antiphon.errors import StartupError
from antiphon.models.device.background import at_low_priority
from antiphon.models.device.platform import choose_platform
from antiphon.models.files.checkpoint import read_settings
from antiphon.models.files.onnx_graph import OnnxGraph
from antiphon.models.kokoro.acoustic import AcousticModel
from antiphon.models.kokoro.vocoder import RATE, Vocoder
from antiphon.tts.kokoro.files import fetch_kokoro
from antiphon.tts.kokoro.phonemes import LOCALES, espeak_voice, from_espeak
from antiphon.tts.synthesizer import Say
from antiphon.tts.worker import AudioChunks, VoiceWorker, chunk_ranges, split_phonemes

# Kokoro has namesakes of five. The others go to voices of the same sex.
ALIASES = {"alloy": "af_alloy", "echo": "am_echo", "fable": "bm_fable", "nova": "af_nova"}
ALIASES |= {"onyx": "am_onyx", "marin": "af_heart", "cedar": "am_michael", "coral": "af_bella"}
ALIASES |= {"sage": "af_sarah", "shimmer": "af_kore", "ash": "am_fenrir", "verse": "am_puck"}
ALIASES |= {"ballad": "bm_george"}
_DEFAULT = "af_heart"
_STYLE = 256  # floats. A voice has one style for each number of phonemes.
_MIN_SPEED, _MAX_SPEED = 0.75, 1.25  # beyond these speeds it drawls or swallows sounds
_FIRST_CHUNK, _MAX_CHUNK = 32, 96  # frames, of which a second has 80
_EARLY_FRAMES = 18  # sound may start this long before the opening token has ended
_TEST_SENTENCE = "The morning train leaves at seven."


class KokoroWorker(VoiceWorker):
    def __init__(self, args: VoiceArgs, engine: EngineArgs) -> None:
        files = fetch_kokoro(args, engine.download_dir)
        found = {
            p.stem: p for p in sorted(files.voices.glob("?[fm]_*.bin")) if p.name[0] in LOCALES
        }
        named = [name for name in args.kokoro if name != "kokoro"]
        if missing := [name for name in named if name not in found]:
            raise StartupError(f"--voice {missing[0]}: Kokoro's voices are {', '.join(found)}")
        self._platform = choose_platform("cpu")
        try:
            self._voices = {
                name: np.memmap(found[name], "<f4", "r").reshape(-1, _STYLE)
                for name in (*named, _DEFAULT, *found)
                if name in found
            }
            self._tokens = read_settings(files.tokenizer.parent, files.tokenizer.name)["model"][
                "vocab"
            ]
            self.acoustic, self.vocoder = at_low_priority(lambda: self._networks(files.model))
        except Exception as error:
            raise StartupError(f"cannot load {args.kokoro_model} as Kokoro: {error!r}") from None
        voice = next(iter(self._voices))
        self._trial = espeak_voice(voice).phonemize(_TEST_SENTENCE), voice
        self._real_time_factor = math.inf

    def start(self) -> Iterator[None]:
        """Times two trials, without the time that other work takes between their steps."""
        for _ in range(2):
            seconds, samples, resumed = 0.0, 0, time.monotonic()
            for sound in self._say(*self._trial, 1.0):
                seconds += time.monotonic() - resumed
                samples += 0 if sound is None else len(sound)
                yield
                resumed = time.monotonic()
            self._real_time_factor = min(self._real_time_factor, seconds * RATE / samples)

    def describe(self) -> Mapping[str, Any]:
        return self._platform.describe() | {
            "name": "kokoro",
            "voices": list(self._voices),
            "locales": {name: LOCALES[name[0]] for name in self._voices},
            "espeak": {name: espeak_voice(name) for name in self._voices},
            "aliases": {alias: name for alias, name in ALIASES.items() if name in self._voices},
            "real_time_factor": self._real_time_factor,
        }

    def computing(self) -> contextlib.AbstractContextManager[None]:
        return self._platform.kernels.own_thread_pool()

    def render(self, task: Say) -> tuple[AudioChunks, int, float]:
        own = min(max(task.speed, _MIN_SPEED), _MAX_SPEED)
        return self._say(task.phonemes, task.voice, own), RATE, task.speed / own

    def inputs(self, ipa: Sequence[str], voice: str) -> list[tuple[Tensor, Tensor]]:
        """Returns the tokens and the style of each pass."""
        phonemes = from_espeak(ipa, voice)
        return [
            (
                torch.tensor([0, *(self._tokens[phoneme] for phoneme in part), 0]),
                torch.tensor(self._voices[voice][len(part) - 1]),
            )
            for part in split_phonemes("".join(filter(self._tokens.__contains__, phonemes)))
        ]

    def _say(self, ipa: Sequence[str], voice: str, speed: float) -> AudioChunks:
        for tokens, style in self.inputs(ipa, voice):
            frames, pitch, durations = yield from self.acoustic(tokens, style, speed)
            signal = yield from self.vocoder.prepare(frames, pitch, style.chunk(2)[0])
            yield from self.vocoder.estimate_moments(signal)
            # Most of a second is silence around the words, and need not be made.
            start = max(0, 2 * int(durations[0]) - _EARLY_FRAMES)
            end = len(frames) - 2 * int(durations[-1])
            for span in chunk_ranges(start, end, _FIRST_CHUNK, _MAX_CHUNK):
                yield (yield from self.vocoder.decode(signal, *span)).numpy()

    def _networks(self, path: Path) -> tuple[AcousticModel, Vocoder]:
        graph = OnnxGraph(path)
        return AcousticModel(graph, self._platform), Vocoder(graph, self._platform)
