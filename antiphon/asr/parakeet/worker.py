"""Parakeet in the engine: one kind of job encodes and decodes, for uploads and streams alike."""

import collections
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from antiphon.asr.parakeet import tasks
from antiphon.asr.parakeet.search import Search, advance, search_expected
from antiphon.asr.parakeet.tasks import MAX_FRAMES, DecodeTask, Open, Paths, Rules
from antiphon.asr.parakeet.vocabulary import Pieces
from antiphon.audio.mel import NormalizedLogMel
from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.config.engine import EngineArgs
from antiphon.config.models import CACHE_WINDOWS, SpeechArgs
from antiphon.engine import loading
from antiphon.engine.cache_size import memory_of, set_aside
from antiphon.engine.control.memory import ModelMemory
from antiphon.engine.scheduling.model_scheduler import Capacity
from antiphon.engine.worker import Assignment, Steps, Worker
from antiphon.models.device.platform import Platform
from antiphon.models.files.checkpoint import read_settings
from antiphon.models.parakeet.conformer import EncoderCache, EncoderInput
from antiphon.models.parakeet.model import Head, Parakeet

_BATCH_FRAMES = {"cpu": 400, "cuda": 8_000}  # beyond which batching gains nothing
_STREAMS_SHARE, _MAX_STREAMS = 0.1, 4096  # of the memory, for streams' state by default
_SILENT = 1e-4
_MAX_WAITING = 2  # blocks


class EncoderState(NamedTuple):
    """The encoded frames of some audio and their search. A stream keeps one in its context."""

    past: EncoderCache
    frames: Tensor  # as the head takes them
    search: Search  # through those frames
    blocks: int = 0  # that have been tried, whether or not they were frozen
    ahead: Paths = Paths()  # of all that the last pass encoded, which is more than it froze


class ParakeetWorker(Worker):
    def __init__(self, speech: SpeechArgs, args: EngineArgs) -> None:
        self._platform = platform = loading.platform_for(args)
        folder, source = loading.fetch(speech.speech_model, args)
        config = read_settings(folder, "config.json")
        self._pieces = Pieces(folder)
        self.model = model = Parakeet(config, platform, MAX_FRAMES)
        loading.load_weights(model.weights, source, folder, args, mapped=True)
        self._mel = NormalizedLogMel(config["encoder_config"]["num_mel_bins"], platform.device)
        each = _stream_bytes(config, platform)
        fitting = int(_STREAMS_SHARE * memory_of(platform.device) / each)
        streams = speech.encoder_cache_windows or min(max(fitting, CACHE_WINDOWS), _MAX_STREAMS)
        if platform.device.type != "cpu":
            set_aside[self] = streams * each
        self.capacity = Capacity(
            block_size=MAX_FRAMES, context_blocks=streams, max_context_length=MAX_FRAMES
        )
        self.memory = ModelMemory(model.weights, [], None)
        self._zeros = torch.zeros(
            model.head.state_size, dtype=platform.dtype, device=platform.device
        )
        self.warm()
        self._facts = {
            "name": speech.speech_model,
            "folder": str(folder),
            "languages": self._pieces.languages,
            "streams": streams,
            "batch_frames": _BATCH_FRAMES.get(platform.device.type, _BATCH_FRAMES["cpu"]),
            **platform.describe(),
        }

    def describe(self) -> Mapping[str, Any]:
        return self._facts

    def refresh(self) -> None:
        self.model.encoder.refresh()

    def warm(self) -> None:
        self.refresh()
        # A GPU has one kernel for few frames and another for many, and a beam has its own.
        for seconds, beams in (1, 2), (2, 1):
            silence = np.zeros(seconds * SAMPLE_RATE, np.float32)
            task = DecodeTask(silence, Rules(beams=beams))
            collections.deque(self.compute([Assignment(task, None)]))

    def compute(self, assignments: Sequence[Assignment]) -> Steps:
        if isinstance(assignments[0].task, Open):
            return [None] * len(assignments)
        jobs: list[DecodeTask] = [task for task, _ in assignments]
        states = [context.state if context else None for _, context in assignments]
        known = [self._cached_state(job, state) for job, state in zip(jobs, states, strict=True)]
        pending = list(range(len(jobs)))
        while passes := {i: each for i in pending if (each := self._next(jobs[i], known[i]))}:
            mels = self._mel.batch([_scaled(passes[i][0], jobs[i].peak) for i in passes])
            freezes = {i: freeze for i, (_, freeze) in passes.items()}
            before = [known[i] for i in passes]
            inputs = list(map(EncoderInput, mels, [each.past for each in before], freezes.values()))
            ends = [freeze or jobs[i].frames for i, freeze in freezes.items()]
            decoded = yield from self._decode(inputs, before, ends)
            pending = [i for i, freeze in freezes.items() if freeze]
            for i, after in zip(passes, decoded, strict=True):
                known[i] = after
                if i in pending and (state := states[i]) is not None:
                    state["encoder"] = after
        found = [k.search.result if j.rest else k.ahead for j, k in zip(jobs, known, strict=True)]
        work = [(job, paths, k.frames) for job, paths, k in zip(jobs, found, known, strict=True)]
        return (yield from search_expected(self.model.head, self._pieces, work, self._zeros))

    def _cached_state(self, job: DecodeTask, state: Mapping[str, Any] | None) -> EncoderState:
        """Return the stream's state. Under other rules it keeps its frames, with a new search."""
        head, zeros = self.model.head, self._zeros
        kept: EncoderState | None = state.get("encoder") if state else None
        if kept and kept.search.rules == job.rules:
            return kept
        search = Search(head, self._pieces, job.rules, zeros)
        return (kept or EncoderState(EncoderCache(), zeros[:0], search))._replace(search=search)

    def _next(self, job: DecodeTask, known: EncoderState) -> tuple[Samples, int] | None:
        """Return the audio and the frames to freeze of the next missing block, or of the rest."""
        blocks = known.blocks + 1
        if blocks <= job.blocks:
            return job.samples[: tasks.samples_for(blocks)], blocks * tasks.BLOCK
        if job.rest and len(job.samples) >= (known.past.frames + 1) * tasks.STRIDE:
            return job.samples, 0
        return None

    def _decode(
        self,
        inputs: Sequence[EncoderInput],
        known: Sequence[EncoderState],
        ends: Sequence[int | None],
    ) -> Generator[None, None, list[EncoderState]]:
        encoded = yield from self.model.encoder.encode(inputs)
        head, decoded, whole = self.model.head, [], []
        joined = _appended(head, [before.frames for before in known], [new for new, _ in encoded])
        for input, before, end, frames, (_, past) in zip(
            inputs, known, ends, joined, encoded, strict=True
        ):
            whole.append(frames if input.freeze else frames[:end])
            decoded.append(EncoderState(past, frames[:end], before.search.fork()))
        yield from advance(head, [(each.search, each.frames) for each in decoded])
        onwards = [each.search.fork() for each in decoded]
        yield from advance(head, list(zip(onwards, whole, strict=True)))
        return [
            (_frozen(before, after) if input.freeze else after)._replace(ahead=search.result)
            for input, before, after, search in zip(inputs, known, decoded, onwards, strict=True)
        ]


def _stream_bytes(config: Mapping[str, Any], platform: Platform) -> int:
    """Return the most that a stream keeps: each layer's keys and values, and a little more."""
    encoder = config["encoder_config"]
    rows = (2 * encoder["num_hidden_layers"] + 2) * tasks.MAX_BLOCKS * tasks.BLOCK
    return rows * encoder["hidden_size"] * platform.cache_dtype.itemsize


def _scaled(samples: Samples, peak: float | None) -> Tensor:
    gain = peak / max(float(np.abs(samples).max()), _SILENT) if peak else 1.0
    return torch.tensor(samples).mul_(gain)


def _appended(head: Head, earlier: Sequence[Tensor], encoded: Sequence[Tensor]) -> list[Tensor]:
    """Return each clip's frames for the head, in memory of its own, as a stream may keep them."""
    projected = head.project(torch.cat(list(encoded))).split(list(map(len, encoded)))
    pairs = list(zip(earlier, projected, strict=True))
    sizes = [len(old) + len(new) for old, new in pairs]
    joined = torch.cat([part for pair in pairs for part in pair])
    apart = [joined.new_empty((size, joined.shape[1])) for size in sizes]
    torch.split_with_sizes_copy(joined, sizes, out=apart)
    return apart


def _frozen(before: EncoderState, after: EncoderState) -> EncoderState:
    """Return the state to keep. Now and then Parakeet takes a whole pass for silence.

    So a block without words waits for the next one's pass, which has more audio.
    """
    wordless = len(after.search.best) == len(before.search.best)
    waits = wordless and after.past.frames - before.past.frames <= _MAX_WAITING * tasks.BLOCK
    return (before if waits else after)._replace(blocks=before.blocks + 1)
