"""Turns a live stream's passes into its utterances' words, and closes its windows."""

from collections.abc import Callable

from antiphon.asr.cutting import WINDOW
from antiphon.asr.live.buffer import AudioBuffer
from antiphon.asr.live.events import AsrEvent, EventFormatter, StreamConfig
from antiphon.asr.live.jobs import DecodeJob, Step
from antiphon.asr.live.passes import Passes
from antiphon.asr.live.sentences import SentenceEnd, sentence_end
from antiphon.asr.live.turn import Turn
from antiphon.asr.live.utterance import Utterance
from antiphon.asr.live.windows import Window, overlap
from antiphon.asr.router import Decoded
from antiphon.asr.segments import has_stop
from antiphon.asr.speakers import SpeakerFollower, assign_speakers, label_of
from antiphon.asr.transcript import Words
from antiphon.errors import AntiphonError


class Settler:
    """Holds the present `turn`. The stream says when a window or a turn ends."""

    def __init__(
        self,
        audio: AudioBuffer,
        passes: Passes,
        follower: SpeakerFollower | None,
        formatter: EventFormatter | None,
        emit: Callable[[AsrEvent], None],
    ) -> None:
        self._audio, self._passes, self._emit = audio, passes, emit
        self._follower, self._formatter = follower, formatter
        self.begin(0, 0)

    @property
    def config(self) -> StreamConfig:
        return self._passes.config

    def begin(self, number: int, start: int) -> None:
        self.turn = Turn(number, start, self._emit)
        self._utterance = Utterance(revise=self.config.revise)

    def preview(self) -> Step[Words]:
        """Wait for any final that has been started, and return the turn's words with its own."""
        if (final := self._passes.final) and not final.done:
            yield final
        return self._utterance.preview(final.words if (final := self._passes.final) else ())

    def report_pass(self, job: DecodeJob) -> bool:
        """Report a partial, or the final of a pause. Returns whether a sentence ends in it."""
        turn, config, window = self.turn, self.config, self._passes.window
        in_pause = job.speculative
        if not isinstance(job.outcome, Decoded) or not (in_pause or job.options.partial):
            return False
        if job.words and (in_pause or window.certain):
            turn.confirm()
            if config.partials:
                self._utterance.stable_after = config.stable_after
                position = min(job.end, window.speech_end)
                words = self._utterance.update(job.words, position, confident=job.outcome.sure)
                turn.emit_partial(*words)
        if in_pause:
            turn.pause(self._utterance.preview(job.words))
        return bool(self._sentence_end(job))

    def close_window(self, end: int, *, ends_turn: bool = False) -> Step[None]:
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
        turn = self.turn
        is_whole = turn.words and (window.is_over(end) or has_stop(turn.words[-1]))
        if self.config.sentences and not ends_turn and (is_whole or turn.failure):
            self._end_sentence(window.speech_end)

    def cut_window(self, end: int) -> Step[None]:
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
            self.turn.failure = str(error)
        if job.words and job.speakers and (follower := self._follower):
            try:
                turns = follower.turns((yield from job.speakers.result()), self.config)
            except AntiphonError as error:
                self.turn.speaker_failure = str(error)
            else:
                names = self.config.known_speaker_names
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
        if not self.config.sentences:
            return None
        onset, translated = self.turn.onset or 0, bool(self.config.to_language)
        return sentence_end(job, self._utterance, onset, self._formatter, translated=translated)

    def _settle(self, words: Words, carried: int = 0) -> None:
        if words:
            self.turn.confirm()
        self.turn.emit_partial(self._utterance.settle(words, carried))
        self.turn.words = self._utterance.preview(())

    def _end_sentence(self, end: int) -> None:
        """Commit what is settled as an utterance. The rest of the window opens the next one."""
        self.keep_audio(end := max(end, self.turn.start))
        self.turn.split(end)
        self.turn = Turn(self.turn.number + 1, end, self._emit)
        self._utterance.begin_next()
        if self._passes.window.has_speech:
            self.turn.begin(end, self.config.turns)

    def keep_audio(self, end: int) -> None:
        start = max(self.turn.onset or 0, self._audio.start, end - WINDOW)
        if self.config.sentences and start < end:
            self.turn.audio = self._passes.stretch(start, end)
