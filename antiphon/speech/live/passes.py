"""One pass of Whisper over a live window, and the language that passes agree on."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.engine.messages import Urgency
from antiphon.speech.faults import RECOVERED_TOKENS, is_invented, without_loop
from antiphon.speech.live.events import Listening
from antiphon.speech.live.utterance import Words
from antiphon.speech.live.window import Window, quiet_middle
from antiphon.speech.recognizer import Decoding, Recognizer
from antiphon.speech.transcript import Word, spaced

# A language is trusted once it has this share of the evidence from this many seconds.
_TRUSTED_SHARE, _TRUSTED_SECONDS = 0.75, 1.5
_HOLDING_SECONDS = 3.0  # it is then held, but not for an opening "okay", which anyone may say

_FEW_TOKENS = 2.0  # a second: below even slow speech, as a second try delays the final
_QUIET_SECONDS = 1.25  # at a window's two ends
_DIVISIBLE_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class Pass:
    words: tuple[Word, ...] = ()  # with times on the stream's clock, if aligned
    language: str | None = None
    evidence: Mapping[str, float] = field(default_factory=dict)  # seconds for each language
    confident: bool = False  # of the language


class Passes:
    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer = recognizer
        self.draft: Sequence[int] = ()  # the last hypothesis
        self._evidence: Counter[str] = Counter()

    async def run(
        self,
        samples: Samples,
        window: Window,
        listening: Listening,
        *,
        final: bool,
        align: bool = False,
    ) -> Pass:
        """Decode the samples of a window, from its start."""
        settling = Urgency.FINAL if listening.urgent else Urgency.BULK
        urgency = settling if final else Urgency.PARTIAL
        with self._recognizer.clip(samples, urgency, live=True) as clip:
            evidence: dict[str, float] = {}
            language, confident = _leader(self._evidence, listening)
            held = confident and self._evidence.total() >= _HOLDING_SECONDS
            if not (held or listening.language):
                odds = await clip.languages(listening.languages)
                evidence = {code: p * len(samples) / SAMPLE_RATE for code, p in odds.items()}
                language, confident = _leader(self._evidence + Counter(evidence), listening)

            decoding = Decoding(
                language=language,
                prompt=listening.prompt,
                hotwords=listening.hotwords,
                draft=self.draft,
            )
            decode = clip.transcribe if final else clip.decode
            hypothesis = await decode(decoding)
            if is_invented(hypothesis, certain_voice=window.certain):
                return Pass()
            hypothesis = without_loop(hypothesis)
            timed = align or listening.word_times
            words = (await clip.align(hypothesis) if timed else hypothesis).words

        if final and window.certain:
            words = await self._completed(words, samples, decoding, urgency, timed)
        self.draft = _tokens(words)
        words = _later(words, window.start)
        return Pass(spaced(words), hypothesis.language, evidence, confident)

    async def _completed(
        self, words: Words, samples: Samples, decoding: Decoding, urgency: Urgency, timed: bool
    ) -> Words:
        """Whisper sometimes stops after a sentence, so too few words get a second try, in halves.

        Alignment cannot tell where it stopped: it spreads the words over all the audio.
        """
        seconds, tokens = len(samples) / SAMPLE_RATE, _tokens(words)
        if seconds < _DIVISIBLE_SECONDS or len(tokens) >= _FEW_TOKENS * (seconds - _QUIET_SECONDS):
            return words
        cut, again = quiet_middle(samples), list[Word]()
        for start, half in ((0, samples[:cut]), (cut, samples[cut:])):
            with self._recognizer.clip(half, urgency, live=True) as clip:
                hypothesis = without_loop(await clip.transcribe(decoding))
                if is_invented(hypothesis, certain_voice=False):
                    continue
                found = (await clip.align(hypothesis) if timed else hypothesis).words
            found = await self._completed(found, half, decoding, urgency, timed)
            again += spaced(_later(found, start))
        return tuple(again) if len(_tokens(again)) >= len(tokens) + RECOVERED_TOKENS else words

    def adopt(self, settled: Pass) -> None:
        """Only settled passes count, so the language does not depend on which others ran."""
        self._evidence.update(settled.evidence)
        self.draft = ()


def _leader(evidence: Mapping[str, float], listening: Listening) -> tuple[str, bool]:
    """The language to decode in, and whether to trust it."""
    if listening.language:
        return listening.language, True
    allowed = {c: s for c, s in evidence.items() if c in (listening.languages or evidence)}
    seconds = sum(allowed.values())
    language = max(allowed, key=allowed.__getitem__, default="")
    return language, seconds >= _TRUSTED_SECONDS and allowed[language] >= _TRUSTED_SHARE * seconds


def _tokens(words: Sequence[Word]) -> list[int]:
    return [piece.token for word in words for piece in word.pieces]


def _later(words: Words, samples: int) -> Words:
    def later(seconds: float | None) -> float | None:
        return None if seconds is None else seconds + samples / SAMPLE_RATE

    return tuple(dataclasses.replace(w, start=later(w.start), end=later(w.end)) for w in words)
