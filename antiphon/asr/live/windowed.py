"""A live stream's words, from windows of its audio. Positions are in samples since it began.

A window is decoded again and again as it grows, for partials, and once more when it is settled.
Where windows end depends on the audio alone, never on timing or on chunk sizes.
"""

import asyncio
import contextlib
import dataclasses
import time

from antiphon.asr.cutting import Cutting, Stretch
from antiphon.asr.language_id import Belief
from antiphon.asr.live.buffer import AudioBuffer, samples_in
from antiphon.asr.live.endpointer import Endpointer, lead_of, threshold_of
from antiphon.asr.live.events import Listening
from antiphon.asr.live.pacing import Pacing
from antiphon.asr.live.sentences import LOOK_AFTER_BREATH, LOOK_EVERY, SentenceEnd, sentence_end
from antiphon.asr.live.turn import Turn
from antiphon.asr.live.utterance import Utterance
from antiphon.asr.live.windows import Window, overlap
from antiphon.asr.recognizer import Options, Prior, Recognizer
from antiphon.asr.segments import has_stop
from antiphon.asr.speakers import Examined, SpeakerFollower, attributed, letters
from antiphon.asr.transcript import Word, Words
from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.audio.vad import FRAME
from antiphon.engine.messages import Urgency
from antiphon.errors import AntiphonError

_LEAST_LEAD, _MOST_LEAD = samples_in(0.2), samples_in(2.0)
_GRID = 3 * FRAME  # partials end on multiples of this
_FIRST_PARTIAL = samples_in(0.25)  # of speech
_CONTENDED_NEWS = samples_in(1.25)  # that a partial must add while others wait for the engine


@dataclasses.dataclass(frozen=True, slots=True)
class Pass:
    words: Words = ()  # with times on the stream's clock, if aligned
    language: str | None = None
    belief: Belief = dataclasses.field(default_factory=Belief)
    model: str | None = None
    voices: Examined = None


class WindowedStream:
    """Reads the listener's `AudioBuffer`, and reports words to the present `Turn` as it finds them.

    One task makes the calls, in the order of the audio. A call that waits slows the caller down.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        audio: AudioBuffer,
        listening: Listening,
        follower: SpeakerFollower | None,
    ) -> None:
        self._recognizer, self._audio, self._listening = recognizer, audio, listening
        self._follower = follower
        self._belief, self._draft = Belief(), list[int]()
        self._pacing, self._advanced = Pacing(), asyncio.Event()
        self._position = self._received = 0
        self._looked = 0  # for a sentence's end
        self.sentence_end: int | None = None  # where the last frame has settled a whole sentence
        self._partials: asyncio.Task[None] | None = None
        self._pause_pass: asyncio.Task[Pass | None] | None = None
        self._tracker = recognizer.track()  # of the present window

    def configure(self, listening: Listening) -> None:
        if listening.decoding != self._listening.decoding:
            self._drop_pause()
            self._track_afresh()
        self._listening = listening

    @property
    def start(self) -> int:
        """The oldest audio that it may still read."""
        return self._window.start

    def rewind(self, position: int) -> None:
        """The frames from here on will be marked again, as they were wrongly taken for echo."""
        self._window.start = min(self._window.start, position)
        self._track_afresh()

    def begin(self, turn: Turn, start: int) -> None:
        """Drop whatever is unfinished, and take the audio from `start` on as a new utterance."""
        self.close()
        self._turn, self._window, self._draft = turn, Window(start), []
        self._utterance = Utterance(revise=self._listening.revise)

    def carry_on(self, turn: Turn) -> None:
        """What is settled was an utterance. The rest of the window belongs to this one."""
        self._turn = turn
        self._utterance.begin_next()
        if self._window.has_speech:
            turn.begin(self._window.start, self._listening)

    async def speech(self, marks: Endpointer) -> None:
        """The frame that ends at `marks.position` is speech."""
        self._advance(marks.position)
        if self._window.ends_before(marks.onset):
            await self.finish(marks.position)
        self._drop_pause()
        window, listening = self._window, self._listening
        self._utterance.standing = listening.standing
        if not window.has_speech:
            window.skip_to(marks.onset - max(lead_of(listening.turns), _LEAST_LEAD))
            self._looked = marks.position
        window.speech_end = marks.end
        window.certain |= marks.certain
        if window.is_full:
            await self._settle_overlapping(marks.position)
        elif listening.sentences and window.certain and self._should_look(marks):
            await self._look_for_sentence(marks.position)
        if self._tracker.is_due(marks.position - window.start):
            self._tracker.advance(*self._request(window, marks.position, final=True))
        if window.certain and listening.partials and not (self._partials or listening.sentences):
            self._partials = asyncio.create_task(self._run_partials(marks))

    async def silence(self, marks: Endpointer) -> None:
        """That frame is silence, in which to prepare the final."""
        self._advance(marks.position)
        if not self._window.has_speech:
            self._window.skip_to(marks.position - _MOST_LEAD)
        elif self._window.is_over(marks.position):
            await self.finish(marks.position)
        elif not self._recognizer.contended:
            self._use_pause(marks)

    async def preview(self, marks: Endpointer) -> str | None:
        """What the final would say if this pause ended the turn, or None if it is too soon."""
        self._use_pause(marks)
        if self._window.has_speech and not self._pause_pass:
            return None
        return self._text(await self._pause_pass if self._pause_pass else None)

    async def finish(self, end: int) -> None:
        """Settle the words of the audio before `end`, or set the turn's `failure`."""
        if not self._window.has_speech:
            return
        self._stop_partials()
        done = await self._pause_pass if self._pause_pass else None
        self._pause_pass = None
        done = done or await self._settling_pass(min(end, self._window.end))
        self._settle(done, done.words)
        is_over, turn = self._window.is_over(end), self._turn
        self._window = Window(self._window.speech_end)
        self._move_window(self._window.start)
        if turn.failure or (turn.words and (is_over or has_stop(turn.words[-1]))):
            self.sentence_end = self._window.start

    async def probe(self, start: int, end: int) -> Words:
        """The words of some audio, apart from any utterance."""
        decoded = await self._recognizer.decode(*self._request(Window(start), end, final=True))
        return tuple(Word(word.text, word.pieces) for word in decoded.words)

    async def glimpse(self, start: int, end: int) -> Words:
        """As `probe`, of a syllable or two. They are too short to tell a language by."""
        stretch, options, _ = self._request(Window(start), end, final=True)
        known = self._recognizer.languages
        guesses = *options.wanted[:1], self._belief.held, known.default, "en"
        language = next((code for code in guesses if code and known.knows(code)), None)
        options = dataclasses.replace(options, language=language, languages=(), dictation=False)
        decoded = await self._recognizer.decode(stretch, options, Prior(certain_voice=True))
        return tuple(Word(word.text, word.pieces) for word in decoded.words)

    def close(self) -> None:
        self._stop_partials()
        self._stop_pause_pass()
        self._track_afresh()

    def _track_afresh(self) -> None:
        self._stop_partials()
        self._tracker.close()
        self._tracker = self._recognizer.track()

    def _advance(self, position: int) -> None:
        if arrived := self._audio.end - self._received:
            self._pacing.lead.heard(arrived / SAMPLE_RATE, time.monotonic())
        self._position, self._received = position, self._audio.end
        self.sentence_end = None
        self._advanced.set()

    async def _settle_overlapping(self, end: int) -> None:
        """Settle a full window in the middle of speech. The next one overlaps it by a few words."""
        self._stop_partials()
        done = await self._settling_pass(end, align=True)
        kept, carried, start = overlap(done.words, self._window.start, end)
        self._settle(done, done.words[:kept], carried)
        self._move_window(start)

    def _move_window(self, start: int) -> None:
        self._window.start, self._draft = start, []
        self._track_afresh()

    def _should_look(self, marks: Endpointer) -> bool:
        after_breath = marks.onset + LOOK_AFTER_BREATH
        due = after_breath if after_breath > self._looked else self._looked + LOOK_EVERY
        return marks.position >= min(due, self._looked + 2 * LOOK_EVERY)

    async def _look_for_sentence(self, end: int) -> None:
        """Settle the window as far as a sentence has ended. If none has, this is a partial."""
        self._looked = end
        self._stop_partials()
        try:
            done, found = await self._look(end, final=False)
            if found:  # only a final pass checks for skipped words and for other languages
                done, found = await self._look(end, final=True)
        except AntiphonError:  # the settling pass will report it
            return
        if not found:
            if self._listening.partials:
                self._show(done, end)
            return
        diarize, start = self._listening.diarize, self._window.start
        voices = await self._voices(start, found.position) if diarize else None
        words = done.words[: found.words]
        self._settle(
            dataclasses.replace(done, voices=voices), words, 0 if found.in_pause else len(words)
        )
        self.sentence_end = found.position
        if found.in_pause:
            self._move_window(found.position)

    async def _look(self, end: int, *, final: bool) -> tuple[Pass, SentenceEnd | None]:
        done, start = await self._pass(end, final=final, align=True), self._window.start
        fewest, begun = self._utterance.fewest_of(done.words), self._turn.onset or 0
        sound = self.stretch(start, end)
        return done, sentence_end(done.words, sound, start, fewest=fewest, begun=begun)

    def _settle(self, done: Pass, words: Words, carried: int = 0) -> None:
        turn = self._turn
        if done.words:  # only settled passes count, so that it does not matter which others ran
            self._belief = done.belief
        if words and self._follower and done.voices:
            turns, last = self._follower.turns(done.voices), self._follower.last_speaker
            words = tuple(
                attributed(words, turns, lambda who: letters(last if who is None else who))
            )
        if words:
            turn.language, turn.model = done.language, done.model
            turn.confirm()
        turn.show(self._utterance.settle(words, carried))
        turn.words = self._utterance.preview(())

    def _show(self, done: Pass, position: int) -> None:
        if done.words:
            self._turn.confirm()
            # While the language is in doubt, so is every word.
            self._turn.show(*self._utterance.update(done.words, position, firm=done.belief.sure))

    def _text(self, done: Pass | None) -> str:
        return "".join(word.text for word in self._utterance.preview(done.words if done else ()))

    def _request(
        self, window: Window, end: int, *, final: bool, align: bool = False
    ) -> tuple[Stretch, Options, Prior]:
        listening = self._listening
        settling = Urgency.FINAL if listening.urgent else Urgency.BULK
        options = Options(
            model=listening.model,
            language=listening.language,
            languages=listening.languages,
            prompt=listening.prompt,
            hotwords=listening.hotwords,
            dictation=listening.dictation,
            times=align or listening.word_times or (final and listening.diarize),
            urgency=settling if final else Urgency.PARTIAL,
            live=True,
        )
        prior = Prior(self._belief, self._draft, window.certain)
        return self.stretch(window.start, end), options, prior

    def stretch(self, start: int, end: int) -> Stretch:
        cutting = Cutting(threshold=threshold_of(self._listening.turns))
        return Stretch(0, self._audio.read(start, end), self._audio.voice(start, end), cutting)

    async def _pass(self, end: int, *, final: bool, align: bool = False) -> Pass:
        start = self._window.start
        stretch, options, prior = self._request(self._window, end, final=final, align=align)
        found, belief, *_ = await self._tracker.decode(stretch, options, prior)
        if not found:
            return Pass()

        def time(seconds: float) -> float | None:
            return start / SAMPLE_RATE + seconds if options.times else None

        self._draft = [piece.token for word in found for piece in word.pieces]
        words = tuple(Word(w.text, w.pieces, time(w.start), time(w.end)) for w in found)
        return Pass(words, found[-1].decode.language, belief, found[-1].model)

    async def _final_pass(self, end: int, *, align: bool = False) -> Pass:
        if not self._listening.diarize:
            return await self._pass(end, final=True, align=align)
        voices = asyncio.create_task(self._voices(self._window.start, end))
        try:
            done = await self._pass(end, final=True, align=align)
            return dataclasses.replace(done, voices=await voices)
        finally:
            voices.cancel()

    async def _voices(self, start: int, end: int) -> Examined:
        """No word is lost for want of its speaker."""
        assert self._follower
        try:
            samples, urgent = self._audio.read(start, end), self._listening.urgent
            return await self._follower.examine(samples, start, urgent=urgent)
        except AntiphonError as error:
            self._turn.speaker_failure = str(error)

    async def _settling_pass(self, end: int, *, align: bool = False) -> Pass:
        try:
            return await self._final_pass(end, align=align)
        except AntiphonError as error:
            self._turn.failure = str(error)
            return Pass()

    def _use_pause(self, marks: Endpointer) -> None:
        if self._window.has_speech and marks.pause >= Window.TRAIL and not self._pause_pass:
            self._stop_partials()
            self._pause_pass = asyncio.create_task(self._pass_in_pause())

    async def _pass_in_pause(self) -> Pass | None:
        """The window's last pass, should the pause last. If it fails, settling tries again."""
        try:
            done = await self._final_pass(self._window.end)
        except AntiphonError:
            return None
        if done.words:
            self._turn.confirm()
        if self._listening.partials:
            self._show(done, self._window.speech_end)
        self._turn.pause(self._text(done))
        return done

    def _drop_pause(self) -> None:
        self._stop_pause_pass()
        self._turn.resume()

    def _stop_pause_pass(self) -> None:
        if self._pause_pass:
            self._pause_pass.cancel()
            self._pause_pass = None

    async def _run_partials(self, marks: Endpointer) -> None:
        decoded = max(marks.onset, self._window.start) + _FIRST_PARTIAL
        while True:
            ready, now = self._window.start + self._tracker.ready, time.monotonic()
            free = ready > decoded  # the tracker has heard that far for its own ends
            end = ready if free else self._position // _GRID * _GRID
            if not free and not self._is_worth_a_pass(end - decoded):
                self._advanced.clear()
                await self._advanced.wait()
            elif (delay := self._pacing.delay(now, free=free)) > 0:
                await asyncio.sleep(min(delay, _GRID / SAMPLE_RATE))
            else:
                decoded = end
                with contextlib.suppress(AntiphonError):  # the final pass will report it
                    self._show(await self._pass(end, final=False), end)
                self._pacing.passed(now, time.monotonic())

    def _is_worth_a_pass(self, new_samples: int) -> bool:
        least = _CONTENDED_NEWS if self._recognizer.contended else 0
        return new_samples > least and not self._recognizer.crowded

    def _stop_partials(self) -> None:
        if self._partials:
            self._partials.cancel()
            self._partials = None
