"""Whisper on the engine: encode a clip once, then detect, decode and align as often as needed."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from antiphon.asr.cutting import WINDOW, runs
from antiphon.asr.language.scripts import in_script, without_script
from antiphon.asr.recognizer import Options, Recognizer
from antiphon.asr.transcript import Hypothesis, pieces_of
from antiphon.asr.whisper.tasks import POSITION, POSITIONS, Align, Encode, positions_for
from antiphon.asr.whisper.vocabulary import MAX_TOKENS, Vocabulary, group_words, vocabulary_of
from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.engine.client import new_id
from antiphon.engine.messages import Generate, Probe, Sampling, Tokens, Urgency

_TOKENS_PER_SECOND = 25  # more than anyone says, in any script
_POSITION_SECONDS = POSITION / SAMPLE_RATE
_WORD_SECONDS = 0.5


class Clips:
    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer = recognizer

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return vocabulary_of(Path(self._recognizer.facts["folder"]))

    @contextlib.contextmanager
    def open(
        self, samples: Samples, urgency: Urgency, *, live: bool = False, naming: bool = False
    ) -> Iterator["Clip"]:
        """Start encoding up to 30 s of audio. Leaving the block frees all work on it.

        `live` audio is a session's, so its work goes on when all requests are aborted. `naming`
        says that its language will be asked for, which the silence tail spoils in some models.
        """
        if len(samples) > WINDOW:
            raise ValueError(f"a clip holds at most {WINDOW} samples, not {len(samples)}")
        recognizer, mode = self._recognizer, self._recognizer.facts["encoder_input"]
        suffices = recognizer.facts["tail_holds"] or urgency is Urgency.PARTIAL
        tail = mode != "padded" and (suffices or (mode == "tail" and not naming))
        positions = positions_for(len(samples)) if tail else POSITIONS
        cost = positions / recognizer.facts["batch_positions"]
        encode = recognizer.job(Encode(samples), urgency, cost=cost, context_tokens=positions)
        # If it fails, so does each command that names it.
        with recognizer.counting(urgency), recognizer.engine.open(encode):
            yield Clip(recognizer, self.vocabulary, encode.id, len(samples), urgency, live)


@dataclass(frozen=True, slots=True)
class Clip:
    """Audio whose encoder state is in the engine, or on its way there."""

    recognizer: Recognizer
    vocabulary: Vocabulary
    id: str  # of the engine's context
    length: int  # in samples
    urgency: Urgency
    live: bool

    async def languages(self, among: Sequence[str] = ()) -> dict[str, float]:
        """Return the probability of each language, or of each `among` a few."""
        vocabulary = self.vocabulary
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

    async def decode(self, options: Options, draft: Sequence[int] = ()) -> Hypothesis:
        return self.hypothesis(options, await self.run(self.command(options, draft)))

    async def align(self, hypothesis: Hypothesis, *, translated: bool = False) -> Hypothesis:
        """Return the same words with their times, in seconds from the clip's start."""
        if not hypothesis.words:
            return hypothesis
        opening = self.vocabulary.opening(hypothesis.language, translated)
        marks = [i for i, piece in enumerate(pieces_of(hypothesis.words)) if piece.is_punctuation]
        task = Align(opening, hypothesis.tokens, max(1, self.length // POSITION), marks)
        job = self.recognizer.job(task, self.urgency, context=self.id)
        starts, attended = await self.recognizer.engine.compute(job)
        words, first = [], 0
        for word in hypothesis.words:
            spoken = [i for i, piece in enumerate(word.pieces) if not piece.is_punctuation]
            last = first + (spoken[-1] + 1 if spoken else len(word.pieces))
            start, end = (starts[index] * _POSITION_SECONDS for index in (first, last))
            words.append(dataclasses.replace(word, start=start, end=end))
            first += len(word.pieces)
        times = tuple((a * _POSITION_SECONDS, b * _POSITION_SECONDS) for a, b in runs(attended))
        # The attention for such a word went to its punctuation, though the word was said there.
        times += tuple(
            (w.start, w.start + _WORD_SECONDS) for w in words if w.start and w.start == w.end
        )
        return dataclasses.replace(hypothesis, words=tuple(words), covered=tuple(sorted(times)))

    def command(self, options: Options, draft: Sequence[int] = ()) -> Generate:
        """Return the request that `decode` sends, with Whisper's own stop token and rules."""
        vocabulary = self.vocabulary
        hints = vocabulary.hints(options.prompt, options.hotwords)
        prompt = hints + vocabulary.opening(options.language or "en", options.translate)
        plausible = 16 + _TOKENS_PER_SECOND * self.length // SAMPLE_RATE
        sampling = dataclasses.replace(
            options.sampling,
            max_tokens=min(options.sampling.max_tokens, plausible, MAX_TOKENS - len(prompt) - 1),
            stop_tokens=frozenset([vocabulary.end]),
            stop_looping=True,
            banned_openings=(vocabulary.space, vocabulary.end),
            logprobs=options.sampling.logprobs or 0,
        )
        probe = Probe(len(hints), [vocabulary.no_speech])
        return self._generate(prompt, sampling, probe, draft)

    async def run(self, command: Generate) -> Tokens:
        """Return the whole output of a request that does not stream."""
        async with contextlib.aclosing(self.recognizer.engine.generate(command)) as outputs:
            return await anext(outputs)

    def hypothesis(self, options: Options, output: Tokens) -> Hypothesis:
        logprobs = [scores[0].logprob for scores in output.scores]
        pieces = self.vocabulary.pieces(output.tokens, logprobs)
        spoken = options.language or "en"
        written = "en" if options.translate else spoken
        return Hypothesis(
            words=in_script(group_words(pieces, without_script(written)), written),
            language=without_script(spoken),
            no_speech_prob=math.exp(output.probed[0]) if output.probed else 0.0,
            temperature=options.sampling.temperature,
            finish_reason=output.finish_reason,
            seconds=self.length / SAMPLE_RATE,
        )

    def _generate(
        self, prompt: list[int], sampling: Sampling, probe: Probe, draft: Sequence[int] = ()
    ) -> Generate:
        return Generate(
            id=new_id(),
            model=self.recognizer.key,
            prompt=prompt,
            sampling=sampling,
            urgency=self.urgency,
            context=self.id,
            draft=draft,
            probe=probe,
            live=self.live,
            stream=False,
        )
