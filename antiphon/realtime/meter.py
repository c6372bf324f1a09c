"""What a session tells admission and /metrics of itself."""

import time
from dataclasses import replace
from typing import ClassVar

from antiphon.asr.live.events import Final, Heard
from antiphon.asr.live.pacing import Lead
from antiphon.realtime.commands import Feed
from antiphon.runtime import metrics
from antiphon.runtime.runtime import Runtime

_LIVE_SECONDS = metrics.AUDIO_SECONDS.labels("live")
_WINDOW_SECONDS = 20.0  # of audio, after which its urgent work has been done, final or not
# Nobody is speaking audio that is this many seconds ahead of this many times speaking pace.
_RECORDING_LEAD, _RECORDING_SPEED = 30.0, 1.25
_MOST_LEAD = _RECORDING_LEAD + 5  # so speech that follows a recording is urgent again after 20 s


class Meter:
    """Waits count from the arrival of the frame in hand, so they include any backlog."""

    busy: ClassVar[set["Meter"]] = set()  # those with a frame in hand

    def __init__(self, runtime: Runtime) -> None:
        self._admission, self._engine = runtime.admission, runtime.engine
        self._admitted = False
        self._arrived = time.monotonic()
        self._lead = Lead(_RECORDING_SPEED, _MOST_LEAD)
        self._unsettled = 0.0  # seconds of audio whose cost is not yet known
        self._asked: dict[str, float] = {}  # by reply, until its first sound

    @property
    def _is_recording(self) -> bool:
        return self._lead.seconds > _RECORDING_LEAD

    def began_frame(self, arrived: float) -> None:
        self._arrived = arrived
        self.busy.add(self)

    def ended_frame(self) -> None:
        self.busy.discard(self)

    def admit(self, feed: Feed) -> Feed:
        """The feed as it is to be heard: a session gets no more urgent work than a speaker needs.

        Raises if this is the session's first audio, and the engine can hear no more streams.
        """
        if not self._admitted:
            self._admission.admit_stream(self)
            self._admitted = True
        seconds = feed.format.seconds(feed.audio)
        _LIVE_SECONDS.inc(seconds)
        self._lead.heard(seconds, time.monotonic())
        if self._is_recording:
            return replace(feed, listening=replace(feed.listening, urgent=False))
        # A long silence must not make speech look cheap.
        self._unsettled = min(self._unsettled, _WINDOW_SECONDS) + seconds
        return feed

    def heard(self, heard: Heard) -> None:
        now, streams = time.monotonic(), self._admission.streams
        streams.spoke(self, now)
        if isinstance(heard, Final) and heard.model:
            metrics.WORDS.labels(heard.model).inc(len(heard.words))
        if isinstance(heard, Final) and not self._is_recording:
            metrics.COMMIT_TO_FINAL.observe(now - self._arrived)
        if isinstance(heard, Final) or self._unsettled >= _WINDOW_SECONDS:
            streams.learn(self._unsettled, now, self._engine.load)
            self._unsettled = 0.0

    def asked(self, reply: str) -> None:
        self._asked = {reply: self._arrived}

    def sounded(self, reply: str) -> None:
        if (asked := self._asked.pop(reply, None)) is not None:
            metrics.FIRST_SOUND.observe(time.monotonic() - asked)

    def close(self) -> None:
        self.ended_frame()
        self._admission.streams.leave(self)

    @classmethod
    def backlog(cls) -> float:
        now = time.monotonic()
        return max((now - m._arrived for m in cls.busy if not m._is_recording), default=0.0)


metrics.BACKLOG.set_function(Meter.backlog)
