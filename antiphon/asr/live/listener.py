"""Live recognition with Whisper, which can only decode whole windows.

A window is decoded again and again as it grows, for partials, and once more when it is settled.
Where windows and utterances end depends on the audio alone, never on timing or on chunk sizes.
"""

import asyncio
import contextlib
import time
from collections import deque
from typing import Self

import numpy as np

from antiphon.asr.live import events
from antiphon.asr.live.echo import EchoGate
from antiphon.asr.live.endpointer import Endpointer, doubt, threshold_of
from antiphon.asr.live.events import Heard, Listening, TurnDetection
from antiphon.asr.live.pacing import Pacing
from antiphon.asr.live.passes import Pass, Passes
from antiphon.asr.live.turn import Turn
from antiphon.asr.live.window import AudioBuffer, Window, overlap, samples_in
from antiphon.asr.whisper.recognizer import Recognizer
from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.audio.vad import FRAME, VoiceDetector, VoiceState
from antiphon.errors import AntiphonError

_LEAD = samples_in(1.0)  # silence that is decoded before speech when turns are manual
_LEAST_LEAD, _MOST_LEAD = samples_in(0.2), samples_in(2.0)
_GRID = 3 * FRAME  # partials end on multiples of this
_FIRST_PARTIAL = samples_in(0.25)  # of speech
_MOST_UNREAD = 256  # events


class WhisperListener:
    """A `Listener`. Settling a window holds up the audio behind it, which is the back-pressure."""

    def __init__(
        self, recognizer: Recognizer, detector: VoiceDetector, listening: Listening
    ) -> None:
        self._listening = listening
        self._detector, self._detector_state = detector, VoiceState()
        self._audio = AudioBuffer()
        self._recognizer, self._passes = recognizer, Passes(recognizer, self._audio)
        self._gate, self._ungated_state = EchoGate(), VoiceState()
        self._voice = Endpointer()
        self._pacing = Pacing()
        self._window = Window(0)
        self._heard_to = 0  # the end of what has gone into windows, or was cleared
        self._turn = Turn(0, 0, self._emit)

        self._partials: asyncio.Task[None] | None = None
        self._pause_pass: asyncio.Task[Pass | None] | None = None
        self._events: deque[Heard] = deque()
        self._readable, self._read, self._advanced = (asyncio.Event() for _ in range(3))

    def configure(self, listening: Listening) -> None:
        if listening.decoding != self._listening.decoding:
            self._drop_pause()
        self._listening = listening

    async def feed(self, samples: Samples) -> None:
        await self._await_reader()
        for at in range(0, len(samples), SAMPLE_RATE):
            second = samples[at : at + SAMPLE_RATE]
            self._audio.append(second)
            self._pacing.lead.heard(len(second) / SAMPLE_RATE, time.monotonic())
            while self._voice.position + FRAME <= self._audio.end:
                await self._hear_frames()
            faint = self._gate.faint or self._window
            self._audio.forget(min(self._window.start, faint.start, self._voice.position))
        self._advanced.set()

    async def commit(self) -> None:
        await self._await_reader()
        if self._audio.end == self._turn.start:
            self._emit(events.NothingToCommit())
        else:
            await self._end_turn(self._audio.end, by_pause=False)

    async def clear(self) -> None:
        await self._await_reader()
        self._drop_pause()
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
        self._stop_partials()
        self._drop_pause()

    # The audio, a frame at a time.

    async def _hear_frames(self) -> None:
        """All that are on the tape, or those until the detector has to start afresh."""
        gate, state, turns = self._gate, self._detector_state, self._listening.turns
        frames = self._audio.read(self._voice.position, self._audio.end // FRAME * FRAME)
        levels = np.sqrt(np.square(frames.reshape(-1, FRAME)).mean(axis=1)).tolist()
        gate.follow(turns)
        audible = np.repeat(np.array(gate.audible(levels), np.float32), FRAME)
        gated = ungated = await self._detector.detect(state, frames * audible)
        if gate.undecided:
            ungated = await self._detector.detect(self._ungated_state, frames)
        threshold = threshold_of(turns)
        for probability, whole, level in zip(gated.tolist(), ungated.tolist(), levels, strict=True):
            voice = self._voice
            self._audio.mark(voice.position, probability)
            voice.hear(probability, level, threshold, is_echo=gate.is_faint(level))
            faint = gate.hear(
                voice.position, level, voiced=whole >= threshold, heard=voice.speaking
            )
            if faint and await self._is_caller(faint):
                self._rewind(faint.start)
            else:
                await self._hear()
            if self._detector_state is not state:
                return

    async def _is_caller(self, faint: Window) -> bool:
        listening = self._listening
        faint.skip_to(self._audio.start)
        with contextlib.suppress(AntiphonError):
            done = await self._passes.run(faint, self._voice.position, listening, final=True)
            self._gate.judge(done.words, listening.turns.echo_text if listening.turns else "")
        return self._gate.echoes is False

    def _rewind(self, position: int) -> None:
        """Hear again what the gate had muted."""
        position = max(position, self._heard_to)
        self._window.start = min(self._window.start, position)
        position = min(-(-position // FRAME) * FRAME, self._voice.position)
        self._voice, self._detector_state = Endpointer(position), VoiceState()

    async def _hear(self) -> None:
        voice, window, turns = self._voice, self._window, self._listening.turns
        # A commit falls inside a frame, whose speech belongs to the utterance before it.
        if voice.speaking and voice.end - FRAME >= window.start:
            await self._hear_speech()
        elif not window.has_speech:
            window.skip_to(voice.position - _MOST_LEAD)
        elif window.is_over(voice.position):
            await self._settle(voice.position)
        elif not self._recognizer.crowded:
            self._use_pause()

        if turns and self._turn.utterance and await self._pause_ends_turn(turns):
            if not self._turn.confirmed:
                await self._settle(voice.position)
            if self._turn.confirmed:
                await self._end_turn(voice.position, by_pause=True)
            else:  # it was only a noise
                self._turn = Turn(self._turn.number, self._turn.start, self._emit)

    async def _hear_speech(self) -> None:
        voice, turns = self._voice, self._listening.turns
        if self._window.ends_before(voice.onset):
            await self._settle(voice.position)
        self._drop_pause()

        window = self._window
        if not window.has_speech:
            lead = samples_in(turns.prefix_padding) if turns else _LEAD
            window.skip_to(voice.onset - max(lead, _LEAST_LEAD))
            self._turn.begin(voice.onset - lead, self._listening)
        window.speech_end = self._heard_to = voice.end
        window.certain |= voice.certain
        if window.certain:
            self._turn.confirm()
        if window.is_full:
            await self._settle_overlapping()
        if window.certain and self._listening.partials and not self._partials:
            self._partials = asyncio.create_task(self._run_partials())

    async def _pause_ends_turn(self, turns: TurnDetection) -> bool:
        # Both ends of a pause are known only to the frame, each half a frame late on average.
        pause = (self._voice.pause + FRAME) / SAMPLE_RATE
        if not self._voice.pause or pause < turns.silence:
            return False
        if pause >= turns.patience:
            return True
        self._use_pause()
        if self._window.has_speech and not self._pause_pass:
            return False
        done = await self._pause_pass if self._pause_pass else None
        return pause >= turns.patience * doubt(self._turn.text(done.words if done else ()))

    # Settling.

    async def _end_turn(self, end: int, *, by_pause: bool) -> None:
        self._turn.commit(end, by_pause=by_pause)
        await self._settle(end)
        self._turn.finish()
        # The next word may have begun as the pause ran out, and needs the quiet before it.
        self._next_turn(end, self._window.start if by_pause else end)
        if by_pause:  # after speech, the detector misses short words that it would hear alone
            self._detector_state = VoiceState()

    def _next_turn(self, start: int, heard_to: int) -> None:
        self._stop_partials()
        self._turn = Turn(self._turn.number + 1, start, self._emit)
        self._window, self._heard_to = Window(heard_to), heard_to
        self._passes.draft = ()
        self._voice.reconsider()

    async def _settle(self, limit: int) -> None:
        """Fix the window's words, from the audio before `limit`, and open the next window."""
        if not self._window.has_speech:
            return
        self._stop_partials()
        done = await self._pause_pass if self._pause_pass else None
        self._pause_pass = None
        done = done or await self._settling_pass(min(limit, self._window.end))
        self._turn.settle(done.words, done.language)
        self._passes.adopt(done)
        self._window = Window(self._window.speech_end)

    async def _settle_overlapping(self) -> None:
        """Settle a full window in the middle of speech. The next one overlaps it by a few words."""
        self._stop_partials()
        window, end = self._window, self._voice.position
        done = await self._settling_pass(end, align=True)
        kept, carried, window.start = overlap(done.words, window.start, end)
        self._turn.settle(done.words[:kept], done.language, carried)
        self._passes.adopt(done)

    # Passes.

    async def _pass(self, end: int, *, final: bool, align: bool = False) -> Pass:
        return await self._passes.run(self._window, end, self._listening, final=final, align=align)

    async def _settling_pass(self, end: int, *, align: bool = False) -> Pass:
        try:
            return await self._pass(end, final=True, align=align)
        except AntiphonError as error:
            self._turn.failure = str(error)
            return Pass()

    def _use_pause(self) -> None:
        if self._window.has_speech and self._voice.pause >= Window.TRAIL and not self._pause_pass:
            self._stop_partials()
            self._pause_pass = asyncio.create_task(self._pass_in_pause())

    async def _pass_in_pause(self) -> Pass | None:
        """The window's last pass, should the pause last. If it fails, settling tries again."""
        try:
            done = await self._pass(self._window.end, final=True)
        except AntiphonError:
            return None
        if self._listening.partials:
            self._turn.show(done, self._window.speech_end)
        self._turn.pause(done)
        return done

    def _drop_pause(self) -> None:
        if self._pause_pass:
            self._pause_pass.cancel()
            self._pause_pass = None
        self._turn.resume()

    async def _run_partials(self) -> None:
        decoded = max(self._voice.onset, self._window.start) + _FIRST_PARTIAL
        while True:
            end, now = self._voice.position // _GRID * _GRID, time.monotonic()
            if end <= decoded or len(self._events) >= _MOST_UNREAD or self._recognizer.crowded:
                self._advanced.clear()
                await self._advanced.wait()
            elif (delay := self._pacing.delay(now)) > 0:
                await asyncio.sleep(delay)
            else:
                decoded = end
                with contextlib.suppress(AntiphonError):  # the final pass will report it
                    self._turn.show(await self._pass(end, final=False), end)
                self._pacing.passed(now, time.monotonic())

    def _stop_partials(self) -> None:
        if self._partials:
            self._partials.cancel()
            self._partials = None

    # Events.

    def _emit(self, event: Heard) -> None:
        self._events.append(event)
        self._readable.set()

    async def _await_reader(self) -> None:
        while len(self._events) >= _MOST_UNREAD:
            self._read.clear()
            await self._read.wait()
