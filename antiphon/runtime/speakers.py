"""What a caller asks about a recording's speakers, and the transcription that gives it."""

import dataclasses
import unicodedata
from collections.abc import Sequence

from antiphon.asr.channels import SeparateChannels
from antiphon.asr.recognizer import Options
from antiphon.asr.recordings import Transcribing, Transcription
from antiphon.asr.router import Router
from antiphon.audio.files import Audio
from antiphon.audio.vad import VoiceDetector
from antiphon.diarize.diarizer import Diarization, Diarizer
from antiphon.diarize.voices import MAX_SPEAKERS
from antiphon.errors import RequestError

MAX_NAMES = 16
_NAME_LENGTH = 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class Speakers:
    """Any hint about voices implies `diarize`."""

    diarize: bool = False
    channels: str = "mixed"
    min_speakers: int | None = None
    max_speakers: int | None = None
    names: Sequence[str] = ()
    references: Sequence[Audio] = ()  # of each name, unless they name channels

    def __post_init__(self) -> None:
        counts = {"min_speakers": self.min_speakers, "max_speakers": self.max_speakers}
        for param, count in counts.items():
            if count is not None and not 1 <= count <= MAX_SPEAKERS:
                raise _invalid(param, f"It must be from 1 to {MAX_SPEAKERS}.")
        if self._counts[0] > self._counts[1]:
            raise _invalid("min_speakers", "It is more than max_speakers.")
        if self.channels not in ("mixed", "separate"):
            raise _invalid("channels", "It must be mixed or separate.")
        if len(self.names) > MAX_NAMES:
            raise _invalid("known_speaker_names", f"There may be at most {MAX_NAMES}.")
        if not all(n.strip() and _is_one_line(n) and len(n) <= _NAME_LENGTH for n in self.names):
            raise _invalid(
                "known_speaker_names", f"Each is 1 to {_NAME_LENGTH} characters in a line."
            )
        if len(set(self.names)) < len(self.names):
            raise _invalid("known_speaker_names", "No two may be the same.")
        if self.channels == "separate":
            hints = counts | {"known_speaker_references": self.references}
            if param := next((param for param, given in hints.items() if given), ""):
                raise _invalid(param, "With channels=separate, each channel is one speaker.")
        elif len(self.names) != len(self.references):
            raise _invalid("known_speaker_references", "Each of known_speaker_names needs one.")

    @property
    def wanted(self) -> bool:
        hinted = self.min_speakers or self.max_speakers or self.names
        return bool(self.diarize or hinted or self.channels == "separate")

    def transcription(
        self,
        detector: VoiceDetector,
        diarizer: Diarizer,
        audio: Audio,
        router: Router,
        options: Options,
    ) -> Transcribing:
        options = dataclasses.replace(options, times=options.times or self.wanted)
        if self.channels == "separate":
            return SeparateChannels(
                lambda channel: Transcription(router, detector, channel, options),
                audio,
                self.names,
            )
        known = list(zip(self.names, self.references, strict=True))
        finder = Diarization(diarizer, audio, known, self._counts) if self.wanted else None
        return Transcription(router, detector, audio, options, finder)

    @property
    def _counts(self) -> tuple[int, int]:
        return self.min_speakers or 1, self.max_speakers or MAX_SPEAKERS


def _is_one_line(name: str) -> bool:
    return not any(
        unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in name
    )


def _invalid(param: str, reason: str) -> RequestError:
    return RequestError(f"{param}: {reason}", code="invalid_value", param=param)
