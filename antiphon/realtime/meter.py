"""Measures a session's pace, cost and latency, for its priority, admission and /metrics."""

import contextlib
import time
from dataclasses import replace
from typing import ClassVar

from antiphon.asr.live.events import AsrEvent, Final
from antiphon.audio.leaky_bucket import LeakyBucket
from antiphon.engine.messages import Urgency
from antiphon.errors import RequestError
from antiphon.realtime.commands import Feed
from antiphon.runtime import metrics
from antiphon.runtime.runtime import Runtime

_WINDOW_SECONDS = 20.0  # of audio, after which its urgent work has been done, final or not
# Nobody is speaking audio that is this many seconds ahead of this many times speaking pace.
_RECORDING_LEAD, _RECORDING_SPEED = 30.0, 1.25
_MAX_LEAD = _RECORDING_LEAD + 5  # so speech that follows a recording is urgent again after 20 s
_SPEAKING_LEAD = 3.0  # a session with more causes its own waits
_LOOP_SHARE = 0.1  # enough for audio in 20 ms frames at some thirty times speaking pace
_BURST_SECONDS = 0.5  # of work on the event loop that may be done at once
_MIN_SLEEP = 0.05  # seconds; sleeps are few and long, as each costs a turn of the loop


class Meter:
    """Latency counts from the arrival of the frame in hand, so it includes any backlog."""

    busy: ClassVar[set["Meter"]] = set()  # those with a frame in hand

    def __init__(self, runtime: Runtime) -> None:
        self._admission, self._engine = runtime.admission, runtime.engine
        self._recognizer, self._account = runtime.recognizer, runtime.account
        self._channels = set[int]()  # each counts as a stream, and as one of the key's sessions
        self._key_sessions = contextlib.ExitStack()  # for the channels after the first
        self._arrived = time.monotonic()
        self._lead = LeakyBucket(_RECORDING_SPEED, _MAX_LEAD)
        self._loop_time = LeakyBucket(_LOOP_SHARE)
        self._uncosted = 0.0  # seconds of audio whose cost is not yet known
        self._requested_at: dict[str, float] = {}  # by reply, until its first sound

    @property
    def is_recording(self) -> bool:
        return self._lead.level > _RECORDING_LEAD

    @property
    def keeps_pace(self) -> bool:
        """Whether the session's audio comes as it is spoken."""
        return self._lead.level < _SPEAKING_LEAD

    def begin_frame(self, arrived: float) -> None:
        self._arrived = arrived
        self.busy.add(self)

    def end_frame(self) -> None:
        self.busy.discard(self)

    def throttle(self, seconds: float, now: float) -> float:
        """Count time on the event loop. Returns how long to sleep, so a flood slows only itself."""
        self._loop_time.add(seconds, now)
        sleep = (self._loop_time.level - _BURST_SECONDS) / _LOOP_SHARE
        return sleep if sleep > _MIN_SLEEP else 0.0

    def admit(self, feed: Feed) -> Feed:
        """Count a feed, and return it with its priority lowered if the session is a recording.

        Raises if this is a channel's first audio, and the engine or the key has no room for it.
        """
        if feed.channel not in self._channels:
            if self._channels:
                self._key_sessions.enter_context(self._account.opening("sessions"))
            self._admission.admit_stream((self, feed.channel))
            self._channels.add(feed.channel)
        seconds = feed.format.seconds(feed.audio)
        self._account.count_audio(seconds, "live")
        if not feed.channel:
            self._lead.add(seconds, time.monotonic())
        if self.is_recording:
            return replace(feed, config=replace(feed.config, urgent=False))
        # A long silence must not make speech look cheap.
        self._uncosted = min(self._uncosted, _WINDOW_SECONDS) + seconds
        return feed

    def on_asr_event(self, event: AsrEvent, channel: int = 0) -> None:
        now, streams = time.monotonic(), self._admission.streams
        streams.spoke((self, channel), now)
        if isinstance(event, Final) and event.model:
            metrics.WORDS.labels(event.model).inc(len(event.words))
        if isinstance(event, Final) and not self.is_recording:
            metrics.COMMIT_TO_FINAL.observe(now - self._arrived)
        if isinstance(event, Final) and self.keeps_pace:
            streams.waited((self, channel), now - self._arrived, now)
        if isinstance(event, Final) or self._uncosted >= _WINDOW_SECONDS:
            partials = self._recognizer().passes_made(Urgency.PARTIAL)
            streams.learn(self._uncosted, now, self._engine.load, partials)
            self._uncosted = 0.0

    def on_reply_request(self, reply: str) -> None:
        self._requested_at = {reply: self._arrived}

    def on_reply_audio(self, reply: str) -> None:
        if (requested := self._requested_at.pop(reply, None)) is not None:
            metrics.FIRST_SOUND.observe(time.monotonic() - requested)

    def close(self) -> None:
        self.end_frame()
        self._key_sessions.close()
        for channel in self._channels:
            self._admission.streams.leave((self, channel))

    @classmethod
    def backlog(cls) -> float:
        now = time.monotonic()
        return max((now - m._arrived for m in cls.busy if not m.is_recording), default=0.0)


def check_channels(runtime: Runtime, count: int) -> None:
    """Refuses, for good, more channels than one socket could have on an idle server."""
    sessions, streams = runtime.account.limits["sessions"], runtime.admission.streams.idle_capacity
    if sessions and count > sessions:
        limit = f"a session, and this key may have {sessions} (--max-sessions-per-key)"
    elif count > streams:
        limit = f"a live stream, and this server can hear at most {streams} (--max-live-streams)"
    else:
        return
    metrics.REFUSALS.labels("too_many_channels").inc()
    raise RequestError(
        f"{count} channels cannot be heard apart: each counts as {limit}. "
        "Send fewer, have them mixed, or upload the recording.",
        code="too_many_channels",
        param="channels",
    )


metrics.BACKLOG.set_function(Meter.backlog)
