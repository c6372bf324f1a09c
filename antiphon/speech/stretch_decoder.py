"""One stretch of a recording to words that can be trusted: no inventions, loops or omissions."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from antiphon.engine.messages import Sampling, Urgency
from antiphon.speech.beam_search import BeamSearch
from antiphon.speech.cutting import FRAME_SECONDS, Cutting, Stretch, audible
from antiphon.speech.faults import RECOVERED_TOKENS, is_invented, loops, without_loop
from antiphon.speech.recognizer import Clip, Decoding, Recognizer
from antiphon.speech.segments import TimedWord, beyond, place
from antiphon.speech.transcript import Hypothesis, Word, bare
from antiphon.speech.vocabulary import MAX_TOKENS

_MOST_SPLITS = 3  # one within another
_SHORTEST_HALF = 2.0  # seconds; above the overlap, so that each half is shorter than the whole
_UNSAID = 2.5  # seconds of speech in which some word must start
_ALWAYS_CHECKED = 12.0  # seconds of speech from which a count of tokens cannot show an omission
_TOKENS_A_SECOND = 2.5  # slow speech
_CLEARLY_SPOKEN = 2.0  # seconds of clear voice beyond which text is never taken for noise
_CERTAIN_FRAMES = 3  # or this many frames of which the detector has no doubt
_PHRASE = 3  # words whose return may be the start of a loop
_HELD_BACK = 6  # words of a growing decode; enough for a short loop to show itself


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """How to transcribe a recording. Languages are Whisper's codes."""

    language: str | None = None  # None detects it
    languages: tuple[str, ...] = ()  # what detection may choose from; empty means all
    language_per_utterance: bool = False
    translate: bool = False
    prompt: str = ""
    hotwords: str = ""
    sampling: Sampling = field(default_factory=lambda: Sampling(max_tokens=MAX_TOKENS))
    beams: BeamSearch | None = None
    cutting: Cutting = field(default_factory=Cutting)
    times: bool = False  # without them a word may span its whole stretch
    urgency: Urgency = Urgency.BULK


Watcher = Callable[[Sequence[Word]], None]


async def decode_stretch(
    recognizer: Recognizer,
    stretch: Stretch,
    options: Options,
    watcher: Watcher | None = None,
    splits: int = 0,
) -> list[TimedWord]:
    """The stretch's words. `watcher` is told the first of them, all but certain, as they come.

    A decode that loops or leaves speech unsaid is done again as two halves. Only one clip is open
    at a time, so that no stretch waits for room in the engine while it holds some.
    """
    divisible = splits < _MOST_SPLITS and stretch.seconds > 2 * _SHORTEST_HALF + 0.5
    with recognizer.clip(audible(stretch.samples), options.urgency) as clip:
        language = options.language or likeliest(await clip.languages(options.languages))
        decoding = Decoding(
            language=language,
            translate=options.translate,
            prompt=options.prompt,
            hotwords=options.hotwords,
            sampling=options.sampling,
        )
        hypothesis = await _decode(clip, decoding, stretch, options, watcher)
        if is_invented(hypothesis, certain_voice=_certain_voice(stretch)):
            return []
        capped = hypothesis.finish_reason == "length" and options.sampling.max_tokens < MAX_TOKENS
        ran_on = loops(hypothesis) or (hypothesis.finish_reason == "length" and not capped)
        if ran_on and not divisible:
            hypothesis, ran_on = without_loop(await clip.transcribe(decoding)), False
        # Whether to look for omissions never depends on `times`: all formats get the same words.
        checked = divisible and not (ran_on or capped) and _may_omit(hypothesis, stretch)
        overlaps = stretch.shares_start or stretch.seam is not None
        if not ran_on and (checked or overlaps or options.times):
            hypothesis = await clip.align(hypothesis, translated=options.translate)

    words = place(hypothesis, stretch.start, stretch.end, stretch.speech())
    trouble = stretch.seconds / 2 if ran_on else _omission(words, stretch) if checked else None
    words = [word for word in words if stretch.seam is None or word.start < stretch.seam]
    if trouble is None:
        return words

    plain = dataclasses.replace(options, language=language, prompt="", hotwords="")
    again: list[TimedWord] = []
    for half in _halves(stretch, trouble):
        more = await decode_stretch(recognizer, half, plain, splits=splits + 1)
        again += beyond(again[-1], more) if again and half.shares_start else more
    return again if ran_on or _tokens(again) >= _tokens(words) + RECOVERED_TOKENS else words


def likeliest(languages: dict[str, float]) -> str:
    return max(languages, key=languages.__getitem__)


async def _decode(
    clip: Clip, decoding: Decoding, stretch: Stretch, options: Options, watcher: Watcher | None
) -> Hypothesis:
    if options.beams:
        return await options.beams.decode(clip, decoding)
    overlaps = stretch.shares_start or stretch.seam is not None
    if not watcher or overlaps or not _clearly_spoken(stretch):
        return await clip.decode(decoding)
    async with contextlib.aclosing(clip.stream(decoding)) as growing:
        async for hypothesis in growing:
            watcher(_before_repetition(hypothesis.words)[:-_HELD_BACK])
    return hypothesis


def _clearly_spoken(stretch: Stretch) -> bool:
    return float((stretch.voice > 0.9).sum()) * FRAME_SECONDS >= _CLEARLY_SPOKEN


def _certain_voice(stretch: Stretch) -> bool:
    return _clearly_spoken(stretch) or bool((stretch.voice > 0.98).sum() >= _CERTAIN_FRAMES)


def _may_omit(hypothesis: Hypothesis, stretch: Stretch) -> bool:
    spoken = stretch.spoken
    return spoken >= _ALWAYS_CHECKED or len(hypothesis.tokens) < _TOKENS_A_SECOND * spoken


def _omission(words: Sequence[TimedWord], stretch: Stretch) -> float | None:
    """Where to cut, in seconds into the stretch, if some of its speech has no words."""
    speech = stretch.speech()
    marks = [stretch.start, *(word.start for word in words), stretch.end]
    for first, last in itertools.pairwise(marks):
        unsaid = sum(max(0.0, min(last, end) - max(first, start)) for start, end in speech)
        if unsaid > _UNSAID:
            return (first if first - stretch.start > _SHORTEST_HALF else last) - stretch.start
    return None


def _halves(stretch: Stretch, near: float) -> list[Stretch]:
    reach, latest = 2.0, stretch.seconds - _SHORTEST_HALF
    if not _SHORTEST_HALF < near < latest:
        near = stretch.seconds / 2
    halves = stretch.split(max(near - reach, _SHORTEST_HALF), min(near + reach, latest))
    return [half for half in halves if half.voiced()]


def _before_repetition(words: tuple[Word, ...]) -> tuple[Word, ...]:
    texts = [bare(word.text) for word in words]
    seen = set()
    for index in range(len(words) - _PHRASE + 1):
        if (phrase := tuple(texts[index : index + _PHRASE])) in seen:
            return words[:index]
        seen.add(phrase)
    return words


def _tokens(words: Sequence[TimedWord]) -> int:
    return sum(len(word.pieces) for word in words)
