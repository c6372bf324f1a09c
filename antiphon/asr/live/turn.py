"""One utterance's course, as the events that tell of it."""

from collections.abc import Callable

from antiphon.asr.live import events
from antiphon.asr.live.events import Heard, Listening
from antiphon.asr.live.passes import Pass
from antiphon.asr.live.utterance import Utterance, Words
from antiphon.audio.pcm import SAMPLE_RATE


class Turn:
    """Nothing is told of a sound until it is confirmed as speech, since clients act on the news."""

    def __init__(self, number: int, start: int, emit: Callable[[Heard], None]) -> None:
        self.number = number
        self.start = start
        self.utterance: Utterance | None = None  # from its first sound of a voice on
        self.onset = start  # of that sound, with the prefix padding
        self.confirmed = False
        self.failure: str | None = None
        self._emit = emit
        self._language: str | None = None
        self._detected = False  # by turn detection
        self._paused = False

    def begin(self, onset: int, listening: Listening) -> None:
        if self.utterance is None:
            self.utterance = Utterance(revise=listening.revise, standing=listening.standing)
            self.onset, self._detected = max(self.start, onset), bool(listening.turns)

    def confirm(self) -> None:
        if self._detected and not self.confirmed:
            self.start = self.onset
            self._emit(events.SpeechStarted(self.number, self.start / SAMPLE_RATE))
        self.confirmed = True

    def text(self, decoded: Words = ()) -> str:
        """What the final would say if `decoded` settled the present window."""
        words = self.utterance.preview(decoded) if self.utterance else ()
        return "".join(word.text for word in words)

    def show(self, done: Pass, position: int) -> None:
        if self.utterance and done.words:
            self.confirm()
            # While the language is in doubt, so is every word.
            stable, tentative = self.utterance.update(done.words, position, firm=done.belief.sure)
            self._emit(events.Partial(self.number, stable, tentative))

    def pause(self, done: Pass) -> None:
        if done.words:
            self.confirm()
        if self._detected and self.confirmed and not self.failure:
            self._paused = True
            self._emit(events.Paused(self.number, self.text(done.words)))

    def resume(self) -> None:
        if self._paused:
            self._paused = False
            self._emit(events.Resumed(self.number))

    def settle(self, words: Words, language: str | None, carried: int = 0) -> None:
        assert self.utterance is not None
        if words:
            self._language = language
            self.confirm()
        stable = self.utterance.settle(words, carried)
        if self.confirmed:
            self._emit(events.Partial(self.number, stable, ()))

    def commit(self, end: int, *, by_pause: bool) -> None:
        if by_pause:
            self._emit(events.SpeechStopped(self.number, end / SAMPLE_RATE))
        self._detected = False  # from here on it is too late to announce a start
        self._emit(events.Committed(self.number, self.start / SAMPLE_RATE, end / SAMPLE_RATE))

    def finish(self) -> None:
        if self.failure:
            self._emit(events.Failed(self.number, self.failure))
        else:
            words = self.utterance.preview(()) if self.utterance else ()
            self._emit(events.Final(self.number, words, self._language))
