"""One pass of Whisper over a live window, and what passes hand on to each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from antiphon.asr.cutting import Cutting, Stretch
from antiphon.asr.languages import Belief
from antiphon.asr.live.endpointer import threshold_of
from antiphon.asr.live.events import Listening
from antiphon.asr.live.window import AudioBuffer, Window
from antiphon.asr.transcript import Word
from antiphon.asr.whisper.recognizer import Recognizer
from antiphon.asr.whisper.stretch_decoder import Options, StretchDecoder
from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.engine.messages import Urgency


@dataclass(frozen=True, slots=True)
class Pass:
    words: tuple[Word, ...] = ()  # with times on the stream's clock, if aligned
    language: str | None = None
    belief: Belief = field(default_factory=Belief)


class Passes:
    def __init__(self, recognizer: Recognizer, audio: AudioBuffer) -> None:
        self._recognizer, self._audio = recognizer, audio
        self.draft: Sequence[int] = ()  # the last hypothesis
        self._belief = Belief()

    async def run(
        self, window: Window, end: int, listening: Listening, *, final: bool, align: bool = False
    ) -> Pass:
        """Decode a window, from its start to `end`."""
        settling = Urgency.FINAL if listening.urgent else Urgency.BULK
        options = Options(
            language=listening.language,
            languages=listening.languages,
            prompt=listening.prompt,
            hotwords=listening.hotwords,
            times=align or listening.word_times,
            urgency=settling if final else Urgency.PARTIAL,
            live=True,
        )
        start, cutting = window.start, Cutting(threshold=threshold_of(listening.turns))
        stretch = Stretch(0, self._audio.read(start, end), self._audio.voice(start, end), cutting)
        decoder = StretchDecoder(self._recognizer, options, self.draft, window.certain)
        found, belief = await decoder.decode(stretch, self._belief)
        if not found:
            return Pass()

        def time(seconds: float) -> float | None:
            return start / SAMPLE_RATE + seconds if options.times else None

        self.draft = [piece.token for word in found for piece in word.pieces]
        words = tuple(Word(w.text, w.pieces, time(w.start), time(w.end)) for w in found)
        return Pass(words, found[-1].decode.language, belief)

    def adopt(self, settled: Pass) -> None:
        """Only settled passes count, so the language does not depend on which others ran."""
        if settled.words:
            self._belief = settled.belief
        self.draft = ()
