"""Whisper in the engine: its decoder takes requests, and its encoder and aligner take jobs."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from antiphon.asr.whisper.alignment import Alignment, align
from antiphon.asr.whisper.tasks import POSITION, POSITIONS, TAIL_POOL, Align, Encode, positions_for
from antiphon.asr.whisper.vocabulary import MAX_TOKENS, vocabulary_of
from antiphon.audio.mel import HOP, LogMel
from antiphon.audio.pcm import NO_SAMPLES
from antiphon.config.engine import EngineArgs
from antiphon.config.models import CACHE_WINDOWS, SpeechArgs
from antiphon.engine import loading
from antiphon.engine.execution.runner import Runner
from antiphon.engine.scheduling.blocks import Context
from antiphon.engine.scheduling.model_scheduler import Capacity
from antiphon.engine.worker import Assignment, Steps, Worker
from antiphon.models.decoder import slots_of
from antiphon.models.files.checkpoint import read_settings
from antiphon.models.whisper import Whisper

# Checkpoints that are as accurate with the silence tail as with padding; see docs/performance.md.
TAIL_HOLDS = ("openai/whisper-tiny", "openai/whisper-base", "openai/whisper-small")

_MAX_ALIGNMENT_HEADS = 32
_BATCH_POSITIONS = {"cpu": 1_000, "cuda": 8 * POSITIONS}  # beyond which batching gains nothing


class WhisperWorker(Worker):
    runner: Runner

    def __init__(self, speech: SpeechArgs, args: EngineArgs) -> None:
        self._platform = platform = loading.platform_for(args)
        name = str(speech.speech_model)
        folder, source = loading.fetch(name, args)
        config = read_settings(folder, "config.json")
        generation = config | read_settings(folder, "generation_config.json")
        vocabulary = vocabulary_of(folder)

        self.model = model = Whisper(config, platform, args.block_size, TAIL_POOL)
        loading.load_weights(model.weights, source, folder, args)
        # Times come from alignment, so no special token but the last is ever wanted.
        model.suppressed = torch.zeros(model.vocab_size, device=platform.device)
        model.suppressed[vocabulary.end + 1 :] = -torch.inf
        model.suppressed[generation.get("suppress_tokens") or []] = -torch.inf
        self._mel = LogMel(config["num_mel_bins"], platform.device)
        layers, heads, _ = model.cache_shape
        upper_half = [
            (layer, head) for layer in range(layers // 2, layers) for head in range(heads)
        ]
        # A distilled model may have kept its teacher's list, which says nothing of its own heads.
        listed = generation.get("alignment_heads") or []
        is_own = listed and all(layer < layers and head < heads for layer, head in listed)
        self._alignment_heads = listed if is_own else upper_half[:_MAX_ALIGNMENT_HEADS]

        size = args.block_size
        capacity = Capacity(
            rows=args.max_num_seqs,
            blocks=args.max_num_seqs * -(-MAX_TOKENS // size),
            block_size=size,
            max_length=MAX_TOKENS,
            max_step_tokens=args.max_num_batched_tokens,
            context_blocks=(speech.encoder_cache_windows or CACHE_WINDOWS) * -(-POSITIONS // size),
            max_context_length=POSITIONS,
        )
        self.runner = Runner(model, capacity)

        self._facts = {
            "name": name,
            "folder": str(folder),
            "encoder_input": speech.encoder_input,
            "tail_holds": _hub_id(name) in TAIL_HOLDS,
            "batch_positions": _BATCH_POSITIONS.get(platform.device.type, _BATCH_POSITIONS["cpu"]),
            "languages": list(vocabulary.languages),
            "translates": vocabulary.translates,
            "default_language": None if speech.default_language else generation.get("language"),
            **platform.describe(),
        }

    def describe(self) -> Mapping[str, Any]:
        return self._facts

    def start(self) -> Iterator[None]:
        """Run each part once."""
        yield from self._encode_silence()
        context = Context(range(self.runner.capacity.context_blocks), positions_for(0))
        for _ in self.compute([Assignment(Encode(NO_SAMPLES), context)]):
            yield
        self.runner.warm(context._replace(blocks=context.blocks[:2]))

    def refresh(self) -> None:
        collections.deque(self._encode_silence())

    def warm(self) -> None:
        collections.deque(self.start())

    def compute(self, assignments: Sequence[Assignment]) -> Steps:
        work = [(task, context) for task, context in assignments if context]
        if isinstance(assignments[0].task, Align):
            return [self._align(task, context) for task, context in work]
        clips, frames, slots = [], [], []
        for task, context in work:
            clips.append(torch.tensor(task.samples))
            frames.append(context.length * POSITION // HOP)
            slots += slots_of(context.blocks, 0, context.length, self.runner.capacity.block_size)
        places = torch.tensor(slots, dtype=torch.int32, device=self._platform.device)
        mels = self._mel.batch(clips, frames)
        yield from self.model.encode(mels, self.runner.contexts, places)
        return [None] * len(work)

    def _encode_silence(self) -> Iterator[None]:
        return self.model.encode_silence(self._mel(torch.zeros(0), POSITIONS * POSITION // HOP))

    def _align(self, task: Align, context: Context) -> Alignment:
        weights = self.model.cross_attention(
            [*task.opening, *task.tokens],
            self.runner.contexts,
            context.blocks,
            context.length,
            self._alignment_heads,
        )
        # A token starts where the one before it attends; the last row marks the end.
        rows = weights[:, len(task.opening) - 1 :, : task.positions]
        return align(rows.cpu().numpy(), task.punctuation)


def _hub_id(name: str) -> str:
    """Return the id of a model that is named by its folder in the hub's cache, or else the name."""
    return name.rpartition("models--")[2].partition("/snapshots/")[0].replace("--", "/")
