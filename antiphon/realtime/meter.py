"""What a session tells admission and /metrics of itself."""

import contextlib
import time
from dataclasses import replace
from typing import ClassVar

from antiphon.asr.live.events import AsrEvent, Final
from antiphon.asr.live.pacing import Lead
from antiphon.engine.messages import Urgency
from antiphon.errors import RequestError
from antiphon.realtime.commands import Feed
from antiphon.runtime import metrics
from antiphon.runtime.runtime import Runtime

_WINDOW_SECONDS = 20.0  # of audio, after which its urgent work has been done, final or not
# Nobody is speaking audio that is this many seconds ahead of this many times speaking pace.
_RECORDING_LEAD, _RECORDING_SPEED = 30.0, 1.25
_MAX_LEAD = _RECORDING_LEAD + 5  # so speech that follows a recording is urgent again after 20 s
# Many callers may share an address, so one who speaks at a natural pace sheds this within 2 s.
_MAX_INHERITED = _RECORDING_LEAD + 0.5
_UTTERANCE_LEAD = 15.0  # a session with less may have sent one utterance whole, and passes none on
_SPEAKING_LEAD = 3.0  # a session with more causes its own waits
_MAX_ADDRESSES = 4_096


class Meter:
    """Waits count from the arrival of the frame in hand, so they include any backlog."""

    busy: ClassVar[set["Meter"]] = set()  # those with a frame in hand

    def __init__(self, runtime: Runtime, address: str) -> None:
        self._admission, self._engine = runtime.admission, runtime.engine
        self._recognizer, self._account = runtime.recognizer, runtime.account
        self._channels: set[int] = (
            set()
        )  # each counts as a stream, and as one of the key's sessions
        self._key_sessions = contextlib.ExitStack()  # for the channels after the first
        self._arrived = time.monotonic()
        self._lead = Lead(_RECORDING_SPEED, _MAX_LEAD)
        self._own_lead = Lead(_RECORDING_SPEED, _MAX_LEAD)  # without what it inherited
        self._caller, self._leads = (runtime.tenant, address), runtime.shared(_leads_left_behind)
        self._unsettled = 0.0  # seconds of audio whose cost is not yet known
        self._asked: dict[str, float] = {}  # by reply, until its first sound

    @property
    def is_recording(self) -> bool:
        return self._lead.seconds > _RECORDING_LEAD

    @property
    def keeps_pace(self) -> bool:
        """Whether its audio comes as it is spoken."""
        return self._own_lead.seconds < _SPEAKING_LEAD

    def began_frame(self, arrived: float) -> None:
        self._arrived = arrived
        self.busy.add(self)

    def ended_frame(self) -> None:
        self.busy.discard(self)

    def admit(self, feed: Feed) -> Feed:
        """The feed as it is to be heard: a session gets no more urgent work than a speaker needs.

        Raises if this is a channel's first audio, and the engine or the key has no room for it.
        """
        if feed.channel not in self._channels:
            if self._channels:
                self._key_sessions.enter_context(self._account.opening("sessions"))
            self._admission.admit_stream((self, feed.channel))
            if not self._channels:
                self._lead.heard(self._inherited(), time.monotonic())
            self._channels.add(feed.channel)
        seconds = feed.format.seconds(feed.audio)
        self._account.count_audio(seconds, "live")
        for lead in () if feed.channel else (self._lead, self._own_lead):
            lead.heard(seconds, time.monotonic())
        if self.is_recording:
            return replace(feed, listening=replace(feed.listening, urgent=False))
        # A long silence must not make speech look cheap.
        self._unsettled = min(self._unsettled, _WINDOW_SECONDS) + seconds
        return feed

    def heard(self, heard: AsrEvent, channel: int = 0) -> None:
        now, streams = time.monotonic(), self._admission.streams
        streams.spoke((self, channel), now)
        if isinstance(heard, Final) and heard.model:
            metrics.WORDS.labels(heard.model).inc(len(heard.words))
        if isinstance(heard, Final) and not self.is_recording:
            metrics.COMMIT_TO_FINAL.observe(now - self._arrived)
        if isinstance(heard, Final) and self.keeps_pace:
            streams.waited((self, channel), now - self._arrived, now)
        if isinstance(heard, Final) or self._unsettled >= _WINDOW_SECONDS:
            partials = self._recognizer().passes_made(Urgency.PARTIAL)
            streams.learn(self._unsettled, now, self._engine.load, partials)
            self._unsettled = 0.0

    def asked(self, reply: str) -> None:
        self._asked = {reply: self._arrived}

    def sounded(self, reply: str) -> None:
        if (asked := self._asked.pop(reply, None)) is not None:
            metrics.FIRST_SOUND.observe(time.monotonic() - asked)

    def close(self) -> None:
        self.ended_frame()
        self._key_sessions.close()
        for channel in self._channels:
            self._admission.streams.leave((self, channel))
        flooded = self._own_lead.left(now := time.monotonic()) > _UTTERANCE_LEAD
        if flooded and self._lead.left(now) > self._inherited():
            self._leads.pop(self._caller, None)
            self._leads[self._caller] = self._lead
            if len(self._leads) > _MAX_ADDRESSES:
                del self._leads[next(iter(self._leads))]

    def _inherited(self) -> float:
        """A caller cannot shed its lead by connecting again."""
        lead = self._leads.get(self._caller)
        return min(lead.left(time.monotonic()), _MAX_INHERITED) if lead else 0.0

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


def _leads_left_behind(_: Runtime) -> dict[tuple[str, str], Lead]:
    """By tenant and address, oldest first."""
    return {}


metrics.BACKLOG.set_function(Meter.backlog)
