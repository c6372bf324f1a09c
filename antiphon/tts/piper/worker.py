"""Piper voices as jobs on the engine's thread, where they cannot fight the models for cores."""

import functools
import json
import re
from collections.abc import AsyncGenerator, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import soxr
import torch

from antiphon.audio.encode import change_tempo
from antiphon.audio.pcm import NO_SAMPLES, Samples
from antiphon.config.engine import EngineArgs
from antiphon.config.models import VoiceArgs
from antiphon.engine.client import new_id
from antiphon.engine.messages import Compute, Urgency
from antiphon.engine.worker import Assignment, Steps, Worker
from antiphon.errors import StartupError
from antiphon.tts.piper import pinyin
from antiphon.tts.piper.voices import config_of, fetch_voices, reads_pinyin
from antiphon.tts.synthesizer import Say, Synthesizer

LOUDNESS = 0.08  # RMS that every voice is brought to
_AUDIBLE = 0.01  # amplitude below which the ends of a clause count as silence
_MARGIN_SECONDS = 0.04  # kept around what is audible, for soft consonants
_CALIBRATION = "1, 2, 3, 4, 5."  # can be read in any language
_PASS_PHONEMES = 160  # more than a clause of prose has, but a few numbers may have far more
_LONG_NUMBER = re.compile(r"\d{16,}")  # is a code, not an amount, and eSpeak would not finish it


class PiperSynthesizer(Synthesizer):
    def synthesize(self, task: Say, urgency: Urgency) -> AsyncGenerator[Samples, None]:
        return self.engine.results(Compute(id=new_id(), model=self.key, task=task, urgency=urgency))


class PiperWorker(Worker):
    def __init__(self, args: VoiceArgs, engine: EngineArgs) -> None:
        models = fetch_voices(args, engine.download_dir)
        self._voices = {name: _Voice(model, engine.download_dir) for name, model in models.items()}

    def describe(self) -> Mapping[str, Any]:
        return {"name": next(iter(self._voices)), "voices": list(self._voices)}

    def compute(self, assignments: Sequence[Assignment]) -> Steps:
        spoken: list[Samples] = []
        for task, _ in assignments:
            if spoken:
                yield None
            spoken.append((yield from self._voices[task.voice].say(task)))
        return spoken


class _Voice:
    def __init__(self, model: Path, cache: str | None) -> None:
        from piper import PiperConfig, PiperVoice

        chinese = pinyin.fetch_pinyin(cache) if reads_pinyin(model) else None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        _share_arena()
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.enable_mem_pattern = False  # a plan for each length of text, and none fits twice
        # Its idle threads would otherwise take the cores from the models.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            config = json.loads(config_of(model).read_text(encoding="utf-8-sig"))
            session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
            self._piper = PiperVoice(session, PiperConfig.from_dict(config))
            self._reader = pinyin.phonemizer(chinese) if chinese else self._piper
            # One gain for the voice: levelling each clause would make the loudness jump.
            sample = np.concatenate([NO_SAMPLES, *map(self._render, self._passes(_CALIBRATION))])
            self._gain = LOUDNESS / max(float(sample.std()), 1e-3)
        except ModuleNotFoundError as error:
            raise StartupError(
                f"the voice {model.stem} needs the package {error.name}; install Piper's extra for "
                "its language, as in pip install 'piper-tts[zh]'"
            ) from None
        except Exception as error:
            raise StartupError(f"cannot load the voice {model}: {error!r}") from None

    def say(self, task: Say) -> Generator[None, None, Samples]:
        parts: list[Samples] = []
        for phonemes in self._passes(task.text):
            if parts:
                yield
            parts.append(self._render(phonemes))
        rate = self._piper.config.sample_rate
        samples = np.clip(np.concatenate([NO_SAMPLES, *parts]) * self._gain, -1, 1)
        audible = np.flatnonzero(np.abs(samples) > _AUDIBLE)
        if not len(audible):
            return NO_SAMPLES
        margin = round(_MARGIN_SECONDS * rate)
        samples = samples[max(0, audible[0] - margin) : audible[-1] + margin]
        # Piper's own speed rounds each sound up to whole frames, and so falls far short when fast.
        return soxr.resample(change_tempo(samples, rate, task.speed), rate, task.rate)

    def _passes(self, text: str) -> Iterator[list[str]]:
        """The text's phonemes, cut between words: a pass's time and memory grow with its length."""
        text = _LONG_NUMBER.sub(lambda number: ", ".join(number[0]), text)
        phonemes = [p for sentence in self._reader.phonemize(text) for p in (*sentence, " ")][:-1]
        known = [phoneme for phoneme in phonemes if phoneme in self._piper.config.phoneme_id_map]
        while len(known) > _PASS_PHONEMES:
            gaps = (at for at in range(1, _PASS_PHONEMES) if known[at] == " ")
            cut = max(gaps, default=_PASS_PHONEMES)
            yield known[:cut]
            known = known[cut:]
        if known:
            yield known

    def _render(self, phonemes: list[str]) -> Samples:
        return np.asarray(self._piper.phoneme_ids_to_audio(self._piper.phonemes_to_ids(phonemes)))


@functools.cache
def _share_arena() -> None:
    """One pool for all voices. From malloc, their buffers scatter over thrice the memory."""
    kind = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = onnxruntime.OrtMemoryInfo("Cpu", kind, 0, onnxruntime.OrtMemType.DEFAULT)
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({}))
