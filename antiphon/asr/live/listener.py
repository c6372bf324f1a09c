"""Live recognition with any model: it joins a stream of words to an endpointer."""

import asyncio
import contextlib
import math
from collections import deque
from typing import Self

import numpy as np

from antiphon.asr.cutting import WINDOW
from antiphon.asr.live import events
from antiphon.asr.live.buffer import AudioBuffer, samples_in
from antiphon.asr.live.completeness import doubt
from antiphon.asr.live.echo import EchoGate
from antiphon.asr.live.endpointer import Endpointer, lead_of, threshold_of
from antiphon.asr.live.events import Heard, Listening, TurnDetection
from antiphon.asr.live.foreground import Foreground
from antiphon.asr.live.interruption import Interjection, asks
from antiphon.asr.live.smart_turn import HEARD, TRAINED_PAUSE, SmartTurn
from antiphon.asr.live.turn import Turn
from antiphon.asr.live.windowed import WindowedStream
from antiphon.asr.live.windows import Window
from antiphon.asr.recognizer import Recognizer
from antiphon.asr.speakers import SpeakerFollower
from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.audio.vad import FRAME, VoiceDetector, VoiceState
from antiphon.errors import AntiphonError

_MOST_UNREAD = 256  # events
# The pause that ends an interjection, and one within which it may still be going on.
_AFTER_INTERJECTION, _STILL_SOUNDING = samples_in(0.22), samples_in(0.1)


class Listener:
    """Audio in, `Heard` events out.

    One task makes the calls, in the order of the audio, while another reads the events. When a
    call returns, its `SpeechStarted`, `SpeechStopped`, `Committed`, `Cleared` or `NothingToCommit`
    is ready to be read. The calls wait while recognition or the reader is behind.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        detector: VoiceDetector,
        listening: Listening,
        follower: SpeakerFollower | None = None,
        turn_model: SmartTurn | None = None,
    ) -> None:
        self._turn_model = turn_model
        self._verdict: asyncio.Future[float] | None = None  # the model's, on the present pause
        self._interjection: Interjection | None = None  # of the turn, if it was held
        self._foreground = Foreground()
        self._listening = listening
        self._detector, self._detector_state = detector, VoiceState()
        self._audio = AudioBuffer()
        self._gate, self._ungated_state = EchoGate(), VoiceState()
        self._endpointer = Endpointer()
        self._stream = WindowedStream(recognizer, self._audio, listening, follower)
        self._heard_to = 0  # the end of what has been marked as speech, or was cleared
        self._events: deque[Heard] = deque()
        self._readable, self._read = asyncio.Event(), asyncio.Event()
        self._turn: Turn
        self._begin(0, 0, 0)

    def configure(self, listening: Listening) -> None:
        self._stream.configure(listening)
        self._listening = listening

    async def feed(self, samples: Samples) -> None:
        """Hear more audio, at 16 kHz."""
        await self._await_reader()
        for at in range(0, len(samples), SAMPLE_RATE):
            self._audio.append(samples[at : at + SAMPLE_RATE])
            while self._endpointer.position + FRAME <= self._audio.end:
                await self._hear_frames()
            self._audio.forget(self._oldest_needed)

    async def commit(self) -> None:
        await self._await_reader()
        if self._audio.end == self._turn.start:
            self._emit(events.NothingToCommit())
        else:
            await self._end_turn(self._audio.end, by_pause=False)

    async def clear(self) -> None:
        await self._await_reader()
        self._turn.resume()
        self._emit(events.Cleared(self._turn.number))
        self._next_turn(self._audio.end, self._audio.end)

    def take(self) -> list[Heard]:
        ready = list(self._events)
        self._events.clear()
        self._read.set()
        return ready

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Heard:
        while not self._events:
            self._readable.clear()
            await self._readable.wait()
        self._read.set()
        return self._events.popleft()

    def close(self) -> None:
        self._stream.close()
        self._drop_verdict()

    @property
    def _oldest_needed(self) -> int:
        position, onset = self._endpointer.position, self._turn.onset
        kept = WINDOW if self._listening.sentences else HEARD
        turn = position if onset is None else max(onset, position - kept)
        return min(self._stream.start, (self._gate.faint or self._stream).start, turn)

    async def _hear_frames(self) -> None:
        """All that are in the buffer, or those until the detector has to start afresh."""
        gate, state, turns = self._gate, self._detector_state, self._listening.turns
        frames = self._audio.read(self._endpointer.position, self._audio.end // FRAME * FRAME)
        rows = frames.reshape(-1, FRAME)
        levels = [math.sqrt(energy / FRAME) for energy in np.vecdot(rows, rows).tolist()]
        gate.follow(turns)
        audible = gate.audible(levels)
        passed = frames if all(audible) else (rows * np.array(audible)[:, None]).ravel()
        gated = ungated = await self._detector.detect(state, passed)
        if gate.undecided:
            ungated = await self._detector.detect(self._ungated_state, frames)
        threshold = threshold_of(turns)
        for probability, whole, level in zip(gated.tolist(), ungated.tolist(), levels, strict=True):
            marks = self._endpointer
            self._audio.mark(marks.position, probability)
            if turns and turns.noise:
                voiced = probability >= threshold
                probability *= self._foreground.admits(level, turns, voiced=voiced)
            marks.hear(probability, level, threshold, is_echo=gate.is_faint(level))
            faint = gate.hear(
                marks.position, level, voiced=whole >= threshold, heard=marks.speaking
            )
            if faint and await self._is_caller(faint.start):
                self._rewind(faint.start)
            else:
                await self._hear()
            if self._detector_state is not state:
                return

    async def _is_caller(self, start: int) -> bool:
        turns, start = self._listening.turns, max(start, self._audio.start)
        with contextlib.suppress(AntiphonError):
            words = await self._stream.probe(start, self._endpointer.position)
            self._gate.judge(words, turns.echo_text if turns else "")
        return self._gate.echoes is False

    def _rewind(self, position: int) -> None:
        """Hear again what the gate had muted."""
        position = max(position, self._heard_to, self._audio.start)
        self._stream.rewind(position)
        position = min(-(-position // FRAME) * FRAME, self._endpointer.position)
        self._endpointer, self._detector_state = Endpointer(position), VoiceState()

    async def _hear(self) -> None:
        marks, stream = self._endpointer, self._stream
        turn, turns = self._turn, self._listening.turns
        # A commit falls inside a frame, whose speech belongs to the utterance before it.
        if marks.speaking and marks.end - FRAME >= stream.start:
            self._heard_to = marks.end
            turn.begin(marks.onset - lead_of(turns), self._listening)
            if turn.held:
                self._interjection = self._interjection or Interjection(marks.onset)
            if marks.certain:
                turn.confirm()
            self._drop_verdict()
            await stream.speech(marks)
        else:
            await stream.silence(marks)
        if self._listening.sentences and (end := stream.sentence_end) is not None:
            self._keep_sound(end := max(end, turn.start))
            turn.split(end)
            self._turn = Turn(turn.number + 1, end, self._emit)
            stream.carry_on(self._turn)
        elif not turns or turn.onset is None:
            turn.held = False
        elif turn.held and self._interjection:
            await self._examine(self._interjection, turns)
        else:
            await self._weigh_pause(turns)

    async def _examine(self, sound: Interjection, turns: TurnDetection) -> None:
        """Let a held turn begin once it has words for the reply, or drop it when it is over."""
        marks, turn = self._endpointer, self._turn
        is_over = marks.pause >= _AFTER_INTERJECTION
        if sound.is_long(marks.end):
            turn.held = False
        elif is_over or (sound.is_due(marks.position) and marks.pause < _STILL_SOUNDING):
            try:
                start = max(sound.onset - Window.TRAIL, self._audio.start)
                words = await self._stream.glimpse(start, marks.position)
            except AntiphonError:  # the turn's own pass will report it
                turn.held = False
                return
            # Over a question, or as the reply ends, even a "yeah" is the caller's turn.
            answers = is_over and words and (asks(turns.asked) or not turns.guarded)
            if sound.interrupts(words, is_over=is_over) or answers:
                turn.release()
            elif is_over:
                self._begin(turn.number, turn.start, marks.end)
                marks.reconsider()

    async def _weigh_pause(self, turns: TurnDetection) -> None:
        marks, stream, turn = self._endpointer, self._stream, self._turn
        if (
            self._turn_model
            and turns.patience
            and marks.pause >= TRAINED_PAUSE
            and not self._verdict
        ):
            start = max(turn.onset or 0, self._audio.start)
            self._verdict = self._turn_model.judge(self._audio.read(start, marks.position))
        ends = marks.ends_turn(turns)
        if ends is None and (text := await stream.preview(marks)) is not None:
            sounds_over = await self._verdict if self._verdict else None
            ends = marks.ends_turn(turns, doubt(text, turns, sounds_over))
        if ends and not turn.confirmed:
            await stream.finish(marks.position)
        if ends and turn.confirmed:
            await self._end_turn(marks.position, by_pause=True)
        elif ends:  # it was only a noise
            self._begin(turn.number, turn.start, stream.start)

    async def _end_turn(self, end: int, *, by_pause: bool) -> None:
        self._turn.commit(end, by_pause=by_pause)
        await self._stream.finish(end)
        self._keep_sound(min(end, self._endpointer.end + Window.TRAIL))
        self._turn.finish()
        # The next word may have begun as the pause ran out, and needs the quiet before it.
        self._next_turn(end, self._stream.start if by_pause else end)
        if by_pause:  # after speech, the detector misses short words that it would hear alone
            self._detector_state = VoiceState()

    def _keep_sound(self, end: int) -> None:
        start = max(self._turn.onset or 0, self._audio.start, end - WINDOW)
        if self._listening.sentences and start < end:
            self._turn.sound = self._stream.stretch(start, end)

    def _next_turn(self, start: int, heard_to: int) -> None:
        self._begin(self._turn.number + 1, start, heard_to)
        self._heard_to = heard_to
        self._endpointer.reconsider()

    def _begin(self, number: int, start: int, unheard: int) -> None:
        self._turn = Turn(number, start, self._emit)
        self._interjection = None
        self._drop_verdict()
        self._stream.begin(self._turn, unheard)

    def _drop_verdict(self) -> None:
        if self._verdict:
            self._verdict.cancel()
            self._verdict = None

    def _emit(self, event: Heard) -> None:
        self._events.append(event)
        self._readable.set()

    async def _await_reader(self) -> None:
        while len(self._events) >= _MOST_UNREAD:
            self._read.clear()
            await self._read.wait()
