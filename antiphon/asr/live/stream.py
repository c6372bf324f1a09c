"""A live stream as a state machine without I/O. Positions are in samples since it began.

Audio and finished jobs go in, and jobs and events come out. Where turns and windows end depends on
the audio alone, never on timing or on the size of its chunks.
"""

import contextlib
import dataclasses
import math
from collections import deque
from typing import Any

import numpy as np

from antiphon.asr.cutting import WINDOW
from antiphon.asr.expectation import NO_EXPECTATION
from antiphon.asr.live import events
from antiphon.asr.live.buffer import AudioBuffer, samples_in
from antiphon.asr.live.completeness import (
    answer_pause,
    ends_with_whole_number,
    is_bare_yes,
    silence_share,
)
from antiphon.asr.live.echo import EchoGate
from antiphon.asr.live.endpointer import Endpointer, padding_of, threshold_of
from antiphon.asr.live.events import AsrEvent, EventFormatter, StreamConfig, TurnDetection
from antiphon.asr.live.foreground import Foreground
from antiphon.asr.live.interruption import Interjection
from antiphon.asr.live.jobs import AsrJob, DecodeJob, Step, TurnModelJob, VadJob
from antiphon.asr.live.passes import Passes
from antiphon.asr.live.settler import Settler
from antiphon.asr.live.smart_turn import INPUT_SAMPLES, TRAINED_PAUSE
from antiphon.asr.live.turn import Turn
from antiphon.asr.live.windows import Window
from antiphon.asr.router import Router
from antiphon.asr.speakers import SpeakerFollower
from antiphon.asr.transcript import Words, text_of
from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.audio.vad import FRAME, VoiceState
from antiphon.errors import AntiphonError

_MIN_PADDING, _MAX_PADDING = samples_in(0.2), samples_in(2.0)  # of silence before a window's speech
# The pause that ends an interjection, and one within which it may still be going on.
_AFTER_INTERJECTION, _STILL_SOUNDING = samples_in(0.22), samples_in(0.1)
_AFTER_ANSWER = 0.3  # seconds that end a whole code, or a bare yes, with semantic turn detection
_SOUNDS_OVER = 0.5  # the turn model's probability that a yes needs for that


class StreamState:
    """Inputs take effect in their order. While a job is `awaited`, further ones wait."""

    def __init__(
        self,
        config: StreamConfig,
        router: Router,
        follower: SpeakerFollower | None = None,
        formatter: EventFormatter | None = None,
        *,
        has_turn_model: bool = False,
    ) -> None:
        self.events: deque[AsrEvent] = deque()
        self.awaited: AsrJob[Any] | None = None
        self._inputs: deque[Step[None]] = deque()
        self._requested, self._has_turn_model = config, has_turn_model
        self._spent = 0  # the serial of the last expectation that a client's turn has used up
        self._audio, self._formatter = AudioBuffer(), formatter
        self._passes = Passes(self._audio, config, router)
        self._endpointer, self._vad_state = Endpointer(), VoiceState()
        self._gate, self._ungated_state = EchoGate(), VoiceState()
        self._foreground = Foreground()
        self._now = 0.0
        self._processed_to = 0  # the end of what has been marked as speech, or was cleared
        self._settler = Settler(self._audio, self._passes, follower, formatter, self._emit)
        self._interjection: Interjection | None = None  # of the turn, if it was held
        self._overlaps = False  # as last reported
        self._turn_job: TurnModelJob | None = None  # on the present pause

    @property
    def background_jobs(self) -> list[AsrJob[Any]]:
        """The jobs that run while audio goes on. The listener cancels one that leaves this list."""
        turn_job = [self._turn_job] if self._turn_job and not self._turn_job.done else []
        return [*self._passes.jobs, *turn_job]

    @property
    def window(self) -> int:
        return self._passes.number

    @property
    def _config(self) -> StreamConfig:
        return self._passes.config

    @property
    def _turn(self) -> Turn:
        return self._settler.turn

    def configure(self, config: StreamConfig) -> None:
        self._enqueue(self._configure(config))

    def feed(self, samples: Samples, now: float) -> None:
        self._now = now
        self._passes.pacing.lead.add(len(samples) / SAMPLE_RATE, now)
        self._enqueue(self._feed(samples))

    def commit(self) -> None:
        self._enqueue(self._commit())

    def clear(self) -> None:
        self._enqueue(self._clear())

    def finish(self, job: AsrJob[Any], outcome: Any, now: float) -> None:
        """Take a job's result, or the `AntiphonError` with which it failed."""
        job.done, job.outcome, self._now = True, outcome, now
        if isinstance(job, DecodeJob) and job.window == self.window:
            if self._settler.report_pass(job):
                self._inputs.append(self._confirm_sentence(self.window))
            self._passes.finished(job, now)
        self._run()

    def _enqueue(self, step: Step[None]) -> None:
        self._inputs.append(step)
        self._run()

    def _run(self) -> None:
        while self._inputs and (self.awaited is None or self.awaited.done):
            self.awaited = next(self._inputs[0], None)
            if self.awaited is None:
                self._inputs.popleft()
        if not self._inputs:
            self._passes.start_partial(self._endpointer.position, self._now)

    def _emit(self, event: AsrEvent) -> None:
        if isinstance(event, events.Final) and event.words:
            event = dataclasses.replace(event, expected=self._config.expected)
            self._spent = event.expected.serial or self._spent
        self.events += self._formatter.process(event) if self._formatter else [event]

    # Inputs

    def _configure(self, config: StreamConfig) -> Step[None]:
        self._requested = config
        self._apply_config()
        yield from ()

    def _apply_config(self) -> None:
        """A turn keeps its first expectation, as its start cuts short what the agent has said."""
        config, expected = self._requested, self._requested.expected
        if self._turn.confirmed:
            config = dataclasses.replace(config, expected=self._config.expected)
        elif expected.serial and expected.serial == self._spent:
            config = dataclasses.replace(config, expected=NO_EXPECTATION)
        if config.decoding != self._config.decoding:
            self._passes.open(self._passes.window)
            self._turn.resume()
        self._passes.configure(config)
        if self._formatter:
            self._formatter.configure(config)

    def _feed(self, samples: Samples) -> Step[None]:
        self._audio.append(samples)
        while self._endpointer.position + FRAME <= self._audio.end:
            yield from self._process_frames()
        position, onset = self._endpointer.position, self._turn.onset
        kept = WINDOW if self._config.sentences else INPUT_SAMPLES
        turn_start = position if onset is None else max(onset, position - kept)
        windows = self._passes.window, self._gate.faint
        self._audio.forget(min(turn_start, *(window.start for window in windows if window)))

    def _commit(self) -> Step[None]:
        if self._audio.end == self._turn.start:
            self.events.append(events.NothingToCommit())
        else:
            yield from self._end_turn(self._audio.end, by_pause=False)

    def _clear(self) -> Step[None]:
        self._turn.resume()
        self._emit(events.Cleared(self._turn.number))
        self._next_turn(self._audio.end, self._audio.end)
        yield from ()

    # Frames

    def _process_frames(self) -> Step[None]:
        """Take all frames in the buffer, or those until the voice detector has to start afresh."""
        gate, state, turns = self._gate, self._vad_state, self._config.turns
        frames = self._audio.read(self._endpointer.position, self._audio.end // FRAME * FRAME)
        rows = frames.reshape(-1, FRAME)
        levels = [math.sqrt(energy / FRAME) for energy in np.vecdot(rows, rows).tolist()]
        gate.configure(turns)
        audible = gate.audible(levels)
        passed = frames if all(audible) else (rows * np.array(audible)[:, None]).ravel()
        gated = ungated = yield from VadJob(state, passed).result()
        if gate.undecided:
            ungated = yield from VadJob(self._ungated_state, frames).result()
        endpointer, threshold = self._endpointer, threshold_of(turns)
        for probability, whole, level in zip(gated.tolist(), ungated.tolist(), levels, strict=True):
            self._audio.mark(endpointer.position, probability)
            if turns and turns.noise:
                voiced = probability >= threshold
                probability *= self._foreground.admits(level, turns, voiced=voiced)
            endpointer.feed(probability, level, threshold, is_echo=gate.is_faint(level))
            faint = gate.feed(
                endpointer.position, level, voiced=whole >= threshold, passed=endpointer.speaking
            )
            if faint and (yield from self._is_caller(faint.start)):
                self._rewind(faint.start)
            # A commit falls inside a frame, whose speech belongs to the utterance before it.
            elif endpointer.speaking and endpointer.end - FRAME >= self._passes.window.start:
                yield from self._on_speech()
            else:
                yield from self._on_silence()
            if self._vad_state is not state:
                return

    def _is_caller(self, start: int) -> Step[bool]:
        job = self._passes.side_decode(max(start, self._audio.start), self._endpointer.position)
        with contextlib.suppress(AntiphonError):
            yield from job.result()
            turns = self._config.turns
            self._gate.classify(job.words, turns.echo_text if turns else "")
        return self._gate.echoes is False

    def _rewind(self, position: int) -> None:
        """Go through the frames again that the echo gate had muted."""
        window, position = self._passes.window, max(position, self._processed_to, self._audio.start)
        window.start = min(window.start, position)
        self._passes.open(window)
        position = min(-(-position // FRAME) * FRAME, self._endpointer.position)
        self._endpointer, self._vad_state = Endpointer(position), VoiceState()

    def _on_speech(self) -> Step[None]:
        endpointer, passes, padding = self._endpointer, self._passes, padding_of(self._config.turns)
        self._processed_to, self._turn_job = endpointer.end, None
        # A model puts a full stop wherever a window ends, which would split a translation.
        if passes.window.ends_before(endpointer.onset) and not self._config.to_language:
            yield from self._settler.close_window(endpointer.position)
        self._turn.begin(endpointer.onset - padding, self._config.turns)
        if self._turn.held:
            self._interjection = self._interjection or Interjection(endpointer.onset)
        if endpointer.certain:
            self._turn.confirm()
        self._turn.resume()
        if not passes.window.has_speech:
            passes.window.skip_to(endpointer.onset - max(padding, _MIN_PADDING))
        passes.extend(endpointer)
        if passes.window.is_full:
            yield from self._settler.cut_window(endpointer.position)
        yield from self._detect_turn()

    def _on_silence(self) -> Step[None]:
        endpointer, window = self._endpointer, self._passes.window
        if not window.has_speech:
            window.skip_to(endpointer.position - _MAX_PADDING)
        elif window.is_over(endpointer.position):
            yield from self._settler.close_window(endpointer.position)
        elif self._passes.may_speculate:
            self._passes.start_speculative_final(endpointer)
        yield from self._detect_turn()

    # Turns

    def _detect_turn(self) -> Step[None]:
        turn, turns = self._turn, self._config.turns
        if not turns or turn.onset is None:
            turn.held = False
        elif turn.held and self._interjection:
            yield from self._check_interjection(self._interjection, turns)
        elif self._endpointer.pause:
            yield from self._check_pause(turns)
        if not self._turn.held or (self._interjection and self._interjection.seems_backchannel):
            self._report_overlap(False)

    def _report_overlap(self, undecided: bool) -> None:
        if undecided != self._overlaps:
            self._overlaps = undecided
            self._emit(events.ReplyOverlap(undecided))

    def _check_interjection(self, interjection: Interjection, turns: TurnDetection) -> Step[None]:
        """Let a held turn begin once it has words for the reply, or drop it when it is over."""
        endpointer, turn = self._endpointer, self._turn
        is_over = endpointer.pause >= _AFTER_INTERJECTION
        is_due = interjection.is_due(endpointer.position) and endpointer.pause < _STILL_SOUNDING
        if interjection.is_long(endpointer.end):
            turn.held = False
        elif is_over or is_due:
            if turns.reports_overlap and not (is_over or interjection.seems_backchannel):
                self._report_overlap(True)
            start = max(interjection.onset - Window.TRAIL, self._audio.start)
            job = self._passes.side_decode(start, endpointer.position, interjection=True)
            try:
                yield from job.result()
            except AntiphonError:  # the turn's own pass will report it
                turn.held = False
                return
            # Over a question, or as the reply ends, even a "yeah" is the caller's turn.
            answers = is_over and (self._config.expected.asked or not turns.interrupt_on_words)
            if interjection.interrupts(job.words, is_over=is_over) or (answers and job.words):
                turn.release()
            elif is_over:
                self._begin(turn.number, turn.start, endpointer.end)
                endpointer.reset_evidence()

    def _check_pause(self, turns: TurnDetection) -> Step[None]:
        endpointer, passes = self._endpointer, self._passes
        is_semantic = self._has_turn_model and turns.max_silence
        if is_semantic and endpointer.pause >= TRAINED_PAUSE and not self._turn_job:
            start = max(self._turn.onset or 0, self._audio.start)
            self._turn_job = TurnModelJob(self._audio.read(start, endpointer.position))
        if (ends := (yield from self._ends_answer(turns))) is None:
            ends = (yield from self._ends_speech(turns)) and not (yield from self._is_in_number())
        if ends and not self._turn.confirmed:
            yield from self._settler.close_window(endpointer.position, ends_turn=True)
        if ends and self._turn.confirmed:
            yield from self._end_turn(endpointer.position, by_pause=True)
        elif ends:  # it was only a noise
            self._begin(self._turn.number, self._turn.start, passes.window.start)

    def _ends_answer(self, turns: TurnDetection) -> Step[bool | None]:
        """Return whether the pause ends the answer that was expected, or None if it is not that."""
        expected, formatter, is_semantic = self._config.expected, self._formatter, turns.max_silence
        shortest = min(turns.silence, _AFTER_ANSWER) if is_semantic else turns.silence
        if not (expected.is_closed and self._endpointer.has_paused(shortest)):
            return None
        if expected.is_code and formatter:
            if is_semantic or expected.serial or formatter.joins_numbers:
                words = yield from self._paused_words()
                code = formatter.code_at_end(words)
                if not self._endpointer.has_paused(
                    answer_pause(text_of(words), code, expected, turns)
                ):
                    return False
                return True if code else None
        elif self._turn_job and is_bare_yes(text_of((yield from self._paused_words()))):
            return (yield from self._turn_job.result()) > _SOUNDS_OVER or None
        return None

    def _ends_speech(self, turns: TurnDetection) -> Step[bool]:
        endpointer, passes = self._endpointer, self._passes
        if (ends := endpointer.ends_turn(turns)) is None:
            passes.start_speculative_final(endpointer)
            text = text_of((yield from self._settler.preview()))
            if passes.final or not passes.window.has_speech:
                probability = (yield from self._turn_job.result()) if self._turn_job else None
                share = silence_share(text, self._config.expected, turns, probability)
                ends = endpointer.ends_turn(turns, share)
        return bool(ends)

    def _is_in_number(self) -> Step[bool]:
        """Return whether the pause follows a number that may yet go on."""
        if not ((formatter := self._formatter) and formatter.joins_numbers):
            return False
        words = yield from self._paused_words()
        is_short = self._endpointer.pause < samples_in(formatter.min_pause(words))
        return is_short and not ends_with_whole_number(text_of(words), self._config.expected)

    def _paused_words(self) -> Step[Words]:
        passes = self._passes
        passes.start_speculative_final(self._endpointer)
        if passes.window.has_speech and not passes.final:
            passes.start_final(min(self._endpointer.position, passes.window.end))
        return (yield from self._settler.preview())

    def _end_turn(self, end: int, *, by_pause: bool) -> Step[None]:
        if self._config.sentences:  # earlier sentences are committed first
            yield from self._settler.close_window(end, ends_turn=True)
        self._turn.commit(end, by_pause=by_pause)
        yield from self._settler.close_window(end, ends_turn=True)
        self._settler.keep_audio(min(end, self._endpointer.end + Window.TRAIL))
        self._turn.finish()
        # The next word may have begun as the pause ran out, and needs the quiet before it.
        self._next_turn(end, self._passes.window.start if by_pause else end)
        if by_pause:  # after speech, the detector misses short words that it would detect alone
            self._vad_state = VoiceState()

    def _confirm_sentence(self, window: int) -> Step[None]:
        """Check a sentence's end with a final pass, as only that finds skipped or foreign words."""
        if window == self.window:
            yield from self._settler.cut_window(self._endpointer.position)

    def _next_turn(self, start: int, processed_to: int) -> None:
        self._begin(self._turn.number + 1, start, processed_to)
        self._processed_to = processed_to
        self._endpointer.reset_evidence()

    def _begin(self, number: int, start: int, window_start: int) -> None:
        """Drop whatever is unfinished, and begin a new utterance."""
        self._settler.begin(number, start)
        self._interjection = self._turn_job = None
        self._passes.open(Window(window_start))
        self._apply_config()
