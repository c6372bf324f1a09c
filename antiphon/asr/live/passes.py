"""Decides when a live stream's window is decoded, and how. Positions are in samples.

A window is decoded again and again as it grows, for partials, and once more when it is settled.
"""

import dataclasses
import math
from typing import Any

from antiphon.asr.context import SpeechHistory
from antiphon.asr.cutting import Cutting, Stretch
from antiphon.asr.language.tracker import LanguageState
from antiphon.asr.live.buffer import AudioBuffer, samples_in
from antiphon.asr.live.endpointer import Endpointer, threshold_of
from antiphon.asr.live.events import StreamConfig
from antiphon.asr.live.jobs import AsrJob, DecodeJob, SpeakerJob, Timer
from antiphon.asr.live.pacing import Pacing
from antiphon.asr.live.windows import Window
from antiphon.asr.recognizer import Options, Prior
from antiphon.asr.router import Decoded, Router
from antiphon.audio.vad import FRAME
from antiphon.engine.messages import Urgency

_FIRST_PARTIAL = samples_in(0.25)  # of speech
_OVERDUE = samples_in(1.7)  # of new audio, after which a partial joins other streams' queue
_NEAR_CHECKPOINT = samples_in(0.7)  # within which a partial on a shared engine would only delay it
_SHARED_SECONDS = 10.0  # for which another stream's pass marks the engine as shared
_LIVE = Urgency.FINAL, Urgency.PARTIAL


class Passes:
    """Makes the decode jobs. It asks the `router` only about its models and their load."""

    def __init__(self, audio: AudioBuffer, config: StreamConfig, router: Router) -> None:
        self.configure(config)
        self.pacing = Pacing()
        self.window, self.number = Window(0), 0
        self.partial: DecodeJob | None = None
        self.final: DecodeJob | None = None
        self._audio, self._router = audio, router
        self._last_language, self._history = router.first_language, SpeechHistory()
        self._draft: list[int] = []
        self._timer: Timer | None = None
        self._decoded_to = self._checkpoint = self._cached = 0
        self._partial_began, self._shared_until = 0.0, -math.inf
        self._dropped = False  # a final, which the router counts until the listener cancels it

    @property
    def jobs(self) -> list[AsrJob[Any]]:
        speakers = self.final.speakers if self.final else None
        jobs = self.partial, self.final, speakers, self._timer
        return [job for job in jobs if job and not job.done]

    @property
    def may_speculate(self) -> bool:
        """Whether a final is worth a guess. Without turn detection, few pauses are the last."""
        if self.config.turns:
            return not self._router.contended
        return not (self._others_decode or self.pacing.is_racing)

    @property
    def _others_decode(self) -> bool:
        return sum(map(self._router.passes_open, _LIVE)) > bool(self.partial) + self._dropped

    @property
    def _language(self) -> LanguageState:
        """A word or a digit says little of its language, so it is taken to be the question's."""
        asked_in = self.config.expected.language
        return LanguageState(asked_in, {asked_in: 1.0}) if asked_in else self._last_language

    def configure(self, config: StreamConfig) -> None:
        urgency = Urgency.FINAL if config.urgent else Urgency.BULK
        self.config = config
        self._options = Options(
            **config.speech_options,
            phrases=config.phrases,
            answer=config.expected.answer,
            urgency=urgency,
            live=True,
        )

    def open(self, window: Window) -> None:
        """Drop all work on the present window, and go on with this one."""
        self.window, self.number = window, self.number + 1
        self.partial, self.final, self._timer, self._draft = None, None, None, []
        self._checkpoint = self._cached = 0

    def extend(self, endpointer: Endpointer) -> None:
        """Take in a frame of speech."""
        if self.final or not self.window.has_speech:
            self._decoded_to = max(endpointer.onset, self.window.start) + _FIRST_PARTIAL
        self._dropped |= bool(self.final and not self.final.done)
        self.final, self.window.speech_end = None, endpointer.end
        self.window.certain |= endpointer.certain
        self._checkpoint = self._checkpoint_by(endpointer.position)

    def start_partial(self, position: int, now: float) -> None:
        """Start a partial if one is due. One to a new checkpoint always is, as finals need it."""
        if self.window.has_speech and not (self.final or self.partial):
            self._start_if_due(position, now)
        self._dropped = False

    def _start_if_due(self, position: int, now: float) -> None:
        if self._checkpoint > self._cached:
            position, self._cached = self.window.start + self._checkpoint, self._checkpoint
        elif not self._is_worth_a_partial(position, now):
            return
        elif (delay := self.pacing.delay(now)) > 0:
            if not self._timer or self._timer.done:
                self._timer = Timer(delay)
            return
        self._decoded_to, self._partial_began = position, now
        self.partial = self._pass(position, final=False, times=self.config.sentences)

    def start_speculative_final(self, endpointer: Endpointer) -> None:
        """Start the window's last pass early, so that it is ready if the pause lasts."""
        if self.window.has_speech and endpointer.pause >= Window.TRAIL and not self.final:
            self.start_final(self.window.end).speculative = True

    def start_final(self, end: int, *, times: bool = False) -> DecodeJob:
        # A checkpoint's pass goes on, as the final would have to repeat it.
        is_checkpoint = self.partial and len(self.partial.stretch.samples) == self._checkpoint
        if not is_checkpoint or self._router.contended:
            self.partial = None
        config = self.config
        self.final = job = self._pass(end, final=True, times=times or config.sentences)
        if config.diarize:
            job.speakers = SpeakerJob(job.stretch.samples, job.start, config.urgent)
        return job

    def finished(self, job: DecodeJob, now: float) -> None:
        if job is self.partial:
            self.partial = None
            self.pacing.record_pass(self._partial_began, now)
        if isinstance(job.outcome, Decoded) and job.outcome.words:
            self._draft = [piece.token for word in job.outcome.words for piece in word.pieces]

    def update_context(self, job: DecodeJob, cut: int | None = None) -> None:
        """Keep a settled pass's words and language as context, up to where its window was `cut`."""
        if isinstance(job.outcome, Decoded):
            stretch, words = job.stretch, job.outcome.words
            if cut is not None:
                stretch = stretch.part(0, (cut - job.start) // FRAME)
                words = [word for word in words if word.start + word.end < 2 * stretch.end]
            self._history = self._history.after(stretch, words)
            self._last_language = job.outcome.language

    def side_decode(self, start: int, end: int, *, interjection: bool = False) -> DecodeJob:
        """Make a decode that belongs to no utterance. An `interjection` is a syllable or two."""
        options, prior = self._options, Prior(self._language, certain_voice=interjection or None)
        if interjection:  # which are too short to tell a language by
            language = self._router.expected_language(options, self._language)
            options = dataclasses.replace(options, language=language, dictation=False)
        return DecodeJob(start, self.stretch(start, end), options, prior)

    def stretch(self, start: int, end: int) -> Stretch:
        cutting = Cutting(threshold=threshold_of(self.config.turns))
        return Stretch(0, self._audio.read(start, end), self._audio.voice(start, end), cutting)

    def _is_worth_a_partial(self, position: int, now: float) -> bool:
        """Partials between checkpoints fill the engine's idle time, until words are overdue."""
        if others := self._others_decode:
            self._shared_until = now + _SHARED_SECONDS
        wanted = self.window.certain and (self.config.partials or self.config.sentences)
        if not wanted or position - self._decoded_to < (_OVERDUE if others else FRAME):
            return False
        if now < self._shared_until:
            soon = self._checkpoint_by(position + _NEAR_CHECKPOINT)
            return soon == self._checkpoint and not self._router.crowded
        return True

    def _checkpoint_by(self, position: int) -> int:
        length = position - self.window.start
        return self._router.checkpoint(length, self._options, self._language)

    def _pass(self, end: int, *, final: bool, times: bool) -> DecodeJob:
        config, window = self.config, self.window
        options = self._options
        options = dataclasses.replace(
            options,
            times=times or config.word_times or (final and config.diarize),
            urgency=options.urgency if final else max(options.urgency, Urgency.PARTIAL),
            partial=not final,
        )
        prior = Prior(self._language, self._history, self._draft, window.certain, self._checkpoint)
        return DecodeJob(window.start, self.stretch(window.start, end), options, prior, self.number)
