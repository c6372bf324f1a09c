"""Turns the course of one utterance into its events."""

import statistics
from collections.abc import Callable

from antiphon.asr.cutting import Stretch
from antiphon.asr.live import events
from antiphon.asr.live.events import AsrEvent, TurnDetection
from antiphon.asr.transcript import Words, text_of
from antiphon.audio.pcm import SAMPLE_RATE


class Turn:
    """A turn emits nothing until its sound is confirmed as speech, since clients act on events."""

    def __init__(self, number: int, start: int, emit: Callable[[AsrEvent], None]) -> None:
        self.number = number
        self.start = start
        self.onset: int | None = None  # of its first sound of a voice, with the prefix padding
        self.confirmed = False
        self.held = False  # while it is, the turn cannot be confirmed
        self.words: Words = ()  # those that are settled
        self.failure: str | None = None
        self.speaker_failure: str | None = None
        self.audio: Stretch | None = None
        self._emit = emit
        self._detected = False  # by turn detection
        self._paused = False
        self._held_words: Words = ()  # words that became stable while it was held

    def begin(self, onset: int, turns: TurnDetection | None) -> None:
        if self.onset is None:
            self.onset, self._detected = max(self.start, onset), bool(turns)
            self.held = bool(turns and turns.interrupt_on_words and not self.confirmed)

    def release(self) -> None:
        self.held = False
        self.confirm()

    def confirm(self) -> None:
        if self.held:
            return
        if self._detected and not self.confirmed:
            self.start = self.onset or self.start
            self._emit(events.SpeechStarted(self.number, self.start / SAMPLE_RATE))
        self.confirmed = True
        if self._held_words:
            stable, self._held_words = self._held_words, ()
            self.emit_partial(stable)

    def emit_partial(self, stable: Words, tentative: Words = ()) -> None:
        if self.confirmed:
            self._emit(events.Partial(self.number, stable, tentative))
        else:
            self._held_words += stable

    def pause(self, words: Words) -> None:
        """Report a pause, with the words that the final will have unless speech resumes."""
        if self._detected and self.confirmed and not self.failure:
            self._paused = True
            self._emit(events.Paused(self.number, text_of(words), words))

    def resume(self) -> None:
        if self._paused:
            self._paused = False
            self._emit(events.Resumed(self.number))

    def commit(self, end: int, *, by_pause: bool) -> None:
        if by_pause:
            self._emit(events.SpeechStopped(self.number, end / SAMPLE_RATE))
        self._detected = False  # from here on it is too late to announce a start
        self._emit(events.Committed(self.number, self.start / SAMPLE_RATE, end / SAMPLE_RATE))
        if self.held:
            self.release()

    def split(self, end: int) -> None:
        """End the turn at the end of a sentence, though the speaker may be going on."""
        self.resume()
        if self._detected and self.confirmed:
            self._emit(events.SpeechStopped(self.number, end / SAMPLE_RATE))
        times = self.start / SAMPLE_RATE, end / SAMPLE_RATE
        self._emit(events.Committed(self.number, *times, by_sentence=True))
        self.finish()

    def finish(self) -> None:
        if self.failure:
            self._emit(events.Failed(self.number, self.failure))
        else:
            language = statistics.mode(w.language for w in self.words) if self.words else None
            model = statistics.mode(w.model for w in self.words) if self.words else None
            outcome = self.words, language, model, self.speaker_failure, self.audio
            self._emit(events.Final(self.number, *outcome))
