"""Whisper on the engine: encode a clip once, then detect, decode and align as often as needed."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from antiphon.asr.cutting import WINDOW, runs
from antiphon.asr.language.scripts import in_script, without_script
from antiphon.asr.recognizer import Recognizer
from antiphon.asr.transcript import Hypothesis
from antiphon.asr.whisper.tasks import POSITION, POSITIONS, Align, Encode, positions_for
from antiphon.asr.whisper.vocabulary import MAX_TOKENS, Vocabulary, group_words
from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.engine.client import new_id
from antiphon.engine.messages import Compute, Generate, Probe, Sampling, Tokens, Urgency

_TOKENS_PER_SECOND = 25  # more than anyone says, in any script
_POSITION_SECONDS = POSITION / SAMPLE_RATE


@dataclass(frozen=True, slots=True, kw_only=True)
class DecodingOptions:
    language: str
    translate: bool = False
    prompt: str = ""
    hotwords: str = ""
    draft: Sequence[int] = ()
    # How to choose tokens. Whisper's own stop token and rules are added to it.
    sampling: Sampling = dataclasses.field(default_factory=lambda: Sampling(max_tokens=MAX_TOKENS))


class Clips:
    def __init__(self, recognizer: Recognizer) -> None:
        self.engine, self.key, facts = recognizer.engine, recognizer.key, recognizer.facts
        self.vocabulary = Vocabulary(Path(facts["folder"]))
        self._counting = recognizer.counting
        self._encoder_input: str = facts["encoder_input"]
        self._batch_positions: int = facts["batch_positions"]

    @contextlib.contextmanager
    def open(self, samples: Samples, urgency: Urgency, *, live: bool = False) -> Iterator["Clip"]:
        """Start encoding up to 30 s of audio. Leaving the block frees all work on it.

        `live` audio is a session's, and so is spared when all requests are aborted.
        """
        if len(samples) > WINDOW:
            raise ValueError(f"a clip holds at most {WINDOW} samples, not {len(samples)}")
        tail = self._encoder_input == "tail" or (
            self._encoder_input == "tail-for-partials" and urgency is Urgency.PARTIAL
        )
        positions = positions_for(len(samples)) if tail else POSITIONS
        encode = Compute(
            id=new_id(),
            model=self.key,
            task=Encode(samples),
            urgency=urgency,
            cost=positions / self._batch_positions,
            context_tokens=positions,
        )
        # If it fails, so does each command that names it.
        with self._counting(urgency), self.engine.open(encode):
            yield Clip(self, encode.id, len(samples), urgency, live)


class Clip:
    """Audio whose encoder state is in the engine, or on its way there."""

    def __init__(self, clips: Clips, id: str, samples: int, urgency: Urgency, live: bool) -> None:
        self._engine, self._key = clips.engine, clips.key
        self._vocabulary = clips.vocabulary
        self._id = id
        self._samples = samples
        self._urgency = urgency
        self._live = live

    async def languages(self, among: Sequence[str] = ()) -> dict[str, float]:
        """The probability of each language, or of each `among` a few."""
        vocabulary = self._vocabulary
        codes = list(among or vocabulary.languages)
        if len(codes) == 1:
            return {codes[0]: 1.0}
        probe = Probe(0, [vocabulary.languages[without_script(code)] for code in codes])
        command = self._generate([vocabulary.start], Sampling(max_tokens=1), probe)
        logprobs = (await self.run(command)).probed
        best = max(logprobs)
        weights = [math.exp(logprob - best) for logprob in logprobs]
        total = sum(weights)
        return {code: weight / total for code, weight in zip(codes, weights, strict=True)}

    async def decode(self, options: DecodingOptions) -> Hypothesis:
        return self.hypothesis(options, await self.run(self.command(options)))

    async def align(self, hypothesis: Hypothesis, *, translated: bool = False) -> Hypothesis:
        """The same words with their times, in seconds from the clip's start."""
        if not hypothesis.words:
            return hypothesis
        opening = self._vocabulary.opening(hypothesis.language, translated)
        marks = [i for i, piece in enumerate(hypothesis.pieces) if _is_punctuation(piece.data)]
        task = Align(opening, hypothesis.tokens, max(1, self._samples // POSITION), marks)
        starts, attended = await self._engine.compute(
            Compute(
                id=new_id(), model=self._key, task=task, urgency=self._urgency, context=self._id
            )
        )
        words, first = [], 0
        for word in hypothesis.words:
            spoken = [i for i, piece in enumerate(word.pieces) if not _is_punctuation(piece.data)]
            last = first + (spoken[-1] + 1 if spoken else len(word.pieces))
            start, end = (starts[index] * _POSITION_SECONDS for index in (first, last))
            words.append(dataclasses.replace(word, start=start, end=end))
            first += len(word.pieces)
        times = tuple((a * _POSITION_SECONDS, b * _POSITION_SECONDS) for a, b in runs(attended))
        return dataclasses.replace(hypothesis, words=tuple(words), covered=times)

    def command(self, options: DecodingOptions) -> Generate:
        """The request that `decode` sends, for a search to build on."""
        vocabulary = self._vocabulary
        hints = vocabulary.hints(options.prompt, options.hotwords)
        prompt = hints + vocabulary.opening(options.language, options.translate)
        plausible = 16 + _TOKENS_PER_SECOND * self._samples // SAMPLE_RATE
        sampling = dataclasses.replace(
            options.sampling,
            max_tokens=min(options.sampling.max_tokens, plausible, MAX_TOKENS - len(prompt) - 1),
            stop_tokens=frozenset([vocabulary.end]),
            stop_looping=True,
            banned_openings=(vocabulary.space, vocabulary.end),
            logprobs=options.sampling.logprobs or 0,
        )
        probe = Probe(len(hints), [vocabulary.no_speech])
        return self._generate(prompt, sampling, probe, options.draft)

    async def run(self, command: Generate) -> Tokens:
        """The whole output of a request that does not stream."""
        async with contextlib.aclosing(self._engine.generate(command)) as outputs:
            return await anext(outputs)

    def hypothesis(self, options: DecodingOptions, output: Tokens) -> Hypothesis:
        logprobs = [scores[0].logprob for scores in output.scores]
        pieces = self._vocabulary.pieces(output.tokens, logprobs)
        written = "en" if options.translate else options.language
        return Hypothesis(
            words=in_script(group_words(pieces, without_script(written)), written),
            language=without_script(options.language),
            no_speech_prob=math.exp(output.probed[0]) if output.probed else 0.0,
            temperature=options.sampling.temperature,
            finish_reason=output.finish_reason,
            seconds=self._samples / SAMPLE_RATE,
        )

    def _generate(
        self, prompt: list[int], sampling: Sampling, probe: Probe, draft: Sequence[int] = ()
    ) -> Generate:
        return Generate(
            id=new_id(),
            model=self._key,
            prompt=prompt,
            sampling=sampling,
            urgency=self._urgency,
            context=self._id,
            draft=draft,
            probe=probe,
            live=self._live,
            stream=False,
        )


def _is_punctuation(data: bytes) -> bool:
    return data.isascii() and not any(character.isalnum() for character in data.decode())
