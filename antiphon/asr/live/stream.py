"""A live stream as a state machine without I/O. Positions are in samples since it began.

Audio and finished jobs go in, and jobs and events come out. Where turns and windows end depends on
the audio alone, never on timing or on the size of its chunks.
"""

import contextlib
import math
from collections import deque
from typing import Any

import numpy as np

from antiphon.asr.cutting import WINDOW
from antiphon.asr.live import events
from antiphon.asr.live.buffer import AudioBuffer, samples_in
from antiphon.asr.live.completeness import ends_with_whole_number, silence_share
from antiphon.asr.live.echo import EchoGate
from antiphon.asr.live.endpointer import Endpointer, padding_of, threshold_of
from antiphon.asr.live.events import AsrEvent, EventFormatter, StreamConfig, TurnDetection
from antiphon.asr.live.foreground import Foreground
from antiphon.asr.live.interruption import Interjection, has_question
from antiphon.asr.live.jobs import AsrJob, DecodeJob, Step, TurnModelJob, VadJob
from antiphon.asr.live.passes import Passes
from antiphon.asr.live.sentences import SentenceEnd, sentence_end
from antiphon.asr.live.smart_turn import INPUT_SAMPLES, TRAINED_PAUSE
from antiphon.asr.live.turn import Turn
from antiphon.asr.live.utterance import Utterance
from antiphon.asr.live.windows import Window, overlap
from antiphon.asr.router import Decoded, Router
from antiphon.asr.segments import has_stop
from antiphon.asr.speakers import SpeakerFollower, assign_speakers, label_of
from antiphon.asr.transcript import Words, text_of
from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.audio.vad import FRAME, VoiceState
from antiphon.errors import AntiphonError

_MIN_PADDING, _MAX_PADDING = samples_in(0.2), samples_in(2.0)  # of silence before a window's speech
# The pause that ends an interjection, and one within which it may still be going on.
_AFTER_INTERJECTION, _STILL_SOUNDING = samples_in(0.22), samples_in(0.1)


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
        self._config, self._follower, self._has_turn_model = config, follower, has_turn_model
        self._audio, self._formatter = AudioBuffer(), formatter
        self._passes = Passes(self._audio, config, router)
        self._endpointer, self._vad_state = Endpointer(), VoiceState()
        self._gate, self._ungated_state = EchoGate(), VoiceState()
        self._foreground = Foreground()
        self._now = 0.0
        self._processed_to = 0  # the end of what has been marked as speech, or was cleared
        self._turn = Turn(0, 0, self._emit)
        self._utterance = Utterance(revise=config.revise)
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
            self._report_pass(job)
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
        self.events += self._formatter.process(event) if self._formatter else [event]

    # Inputs

    def _configure(self, config: StreamConfig) -> Step[None]:
        if config.decoding != self._config.decoding:
            self._passes.open(self._passes.window)
            self._turn.resume()
        self._config = config
        self._passes.configure(config)
        if self._formatter:
            self._formatter.configure(config)
        yield from ()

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
            yield from self._close_window(endpointer.position)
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
            yield from self._cut_window(endpointer.position)
        yield from self._detect_turn()

    def _on_silence(self) -> Step[None]:
        endpointer, window = self._endpointer, self._passes.window
        if not window.has_speech:
            window.skip_to(endpointer.position - _MAX_PADDING)
        elif window.is_over(endpointer.position):
            yield from self._close_window(endpointer.position)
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
            self._emit(events.Overlap(undecided))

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
            answers = is_over and (has_question(turns.agent_text) or not turns.interrupt_on_words)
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
        if (ends := endpointer.ends_turn(turns)) is None:
            passes.start_speculative_final(endpointer)
            if passes.final and not passes.final.done:
                yield passes.final
            if passes.final or not passes.window.has_speech:
                text = text_of(self._utterance.preview(passes.final.words if passes.final else ()))
                probability = (yield from self._turn_job.result()) if self._turn_job else None
                ends = endpointer.ends_turn(turns, silence_share(text, turns, probability))
        ends = ends and not (yield from self._is_within_number(turns))
        if ends and not self._turn.confirmed:
            yield from self._close_window(endpointer.position, ends_turn=True)
        if ends and self._turn.confirmed:
            yield from self._end_turn(endpointer.position, by_pause=True)
        elif ends:  # it was only a noise
            self._begin(self._turn.number, self._turn.start, passes.window.start)

    def _is_within_number(self, turns: TurnDetection) -> Step[bool]:
        """Return whether the pause follows a number that may yet go on."""
        passes, formatter = self._passes, self._formatter
        if not (formatter and formatter.joins_numbers):
            return False
        if passes.window.has_speech and not passes.final:
            passes.start_final(min(self._endpointer.position, passes.window.end))
        if passes.final and not passes.final.done:
            yield passes.final
        words = self._utterance.preview(passes.final.words if passes.final else ())
        is_short = self._endpointer.pause < samples_in(formatter.min_pause(words))
        return is_short and not ends_with_whole_number(text_of(words), turns)

    def _end_turn(self, end: int, *, by_pause: bool) -> Step[None]:
        if self._config.sentences:  # earlier sentences are committed first
            yield from self._close_window(end, ends_turn=True)
        self._turn.commit(end, by_pause=by_pause)
        yield from self._close_window(end, ends_turn=True)
        self._keep_audio(min(end, self._endpointer.end + Window.TRAIL))
        self._turn.finish()
        # The next word may have begun as the pause ran out, and needs the quiet before it.
        self._next_turn(end, self._passes.window.start if by_pause else end)
        if by_pause:  # after speech, the detector misses short words that it would detect alone
            self._vad_state = VoiceState()

    def _end_sentence(self, end: int) -> None:
        """Commit what is settled as an utterance. The rest of the window opens the next one."""
        self._keep_audio(end := max(end, self._turn.start))
        self._turn.split(end)
        self._turn = Turn(self._turn.number + 1, end, self._emit)
        self._utterance.begin_next()
        if self._passes.window.has_speech:
            self._turn.begin(end, self._config.turns)

    def _keep_audio(self, end: int) -> None:
        start = max(self._turn.onset or 0, self._audio.start, end - WINDOW)
        if self._config.sentences and start < end:
            self._turn.audio = self._passes.stretch(start, end)

    def _next_turn(self, start: int, processed_to: int) -> None:
        self._begin(self._turn.number + 1, start, processed_to)
        self._processed_to = processed_to
        self._endpointer.reset_evidence()

    def _begin(self, number: int, start: int, window_start: int) -> None:
        """Drop whatever is unfinished, and begin a new utterance."""
        self._turn = Turn(number, start, self._emit)
        self._utterance = Utterance(revise=self._config.revise)
        self._interjection = self._turn_job = None
        self._passes.open(Window(window_start))

    # Words

    def _report_pass(self, job: DecodeJob) -> None:
        """Report a pass that nothing waits for: a partial, or the final of a pause."""
        turn, config, window = self._turn, self._config, self._passes.window
        in_pause = job.speculative
        if not isinstance(job.outcome, Decoded) or not (in_pause or job.options.partial):
            return
        if job.words and (in_pause or window.certain):
            turn.confirm()
            if config.partials:
                self._utterance.stable_after = config.stable_after
                position = min(job.end, window.speech_end)
                words = self._utterance.update(job.words, position, confident=job.outcome.sure)
                turn.emit_partial(*words)
        if in_pause:
            turn.pause(self._utterance.preview(job.words))
        if self._sentence_end(job):
            self._inputs.append(self._confirm_sentence(self.window))

    def _confirm_sentence(self, window: int) -> Step[None]:
        """Check a sentence's end with a final pass, as only that finds skipped or foreign words."""
        if window == self.window:
            yield from self._cut_window(self._endpointer.position)

    def _close_window(self, end: int, *, ends_turn: bool = False) -> Step[None]:
        """Settle the words of the window's speech, which has paused or was committed."""
        passes, window = self._passes, self._passes.window
        if not window.has_speech:
            return
        if passes.final and not passes.final.done:
            yield passes.final
        if not (job := passes.final) or job.failed:
            job = passes.start_final(min(end, window.end))
        words = yield from self._final_words(job)
        self._settle_sentences(job, words)
        self._settle(words)
        passes.update_context(job)
        passes.open(Window(window.speech_end))
        turn = self._turn
        is_whole = turn.words and (window.is_over(end) or has_stop(turn.words[-1]))
        if self._config.sentences and not ends_turn and (is_whole or turn.failure):
            self._end_sentence(window.speech_end)

    def _cut_window(self, end: int) -> Step[None]:
        """Settle whole sentences, or else most of a full window, while the speech goes on."""
        passes, window = self._passes, self._passes.window
        job = passes.final or passes.start_final(end, times=True)
        words = yield from self._final_words(job)
        passes.final = job if job.speculative else None
        if (start := self._settle_sentences(job, words)) is not None:
            self._utterance.carried = ()
        elif window.is_full:
            kept, carried, start = overlap(words, window.start, end)
            self._settle(words[:kept], carried)
        if start is not None:
            window.start = start
            passes.update_context(job, start)
            passes.open(window)

    def _final_words(self, job: DecodeJob) -> Step[Words]:
        """Wait for a final's words and speakers. If diarization fails, the words are still kept."""
        try:
            yield from job.result()
        except AntiphonError as error:
            self._turn.failure = str(error)
        if job.words and job.speakers and (follower := self._follower):
            try:
                turns = follower.turns((yield from job.speakers.result()), self._config)
            except AntiphonError as error:
                self._turn.speaker_failure = str(error)
            else:
                names = self._config.known_speaker_names
                return tuple(assign_speakers(job.words, turns, lambda who: label_of(who, names)))
        return job.words

    def _settle_sentences(self, job: DecodeJob, words: Words) -> int | None:
        """Commit the pass's whole sentences. Returns where the last ends, if it is safe to cut."""
        cut = None
        while found := self._sentence_end(job):
            self._settle(words[: found.words], carried=found.words)
            self._end_sentence(found.position)
            cut = found.position if found.in_pause else None
        return cut

    def _sentence_end(self, job: DecodeJob) -> SentenceEnd | None:
        if not self._config.sentences:
            return None
        onset, translated = self._turn.onset or 0, bool(self._config.to_language)
        return sentence_end(job, self._utterance, onset, self._formatter, translated=translated)

    def _settle(self, words: Words, carried: int = 0) -> None:
        if words:
            self._turn.confirm()
        self._turn.emit_partial(self._utterance.settle(words, carried))
        self._turn.words = self._utterance.preview(())
