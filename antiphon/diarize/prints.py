"""Voice prints: a speaker's embedding as text that a client keeps, and how voices match them.

Clients store this format, which docs/speakers.md describes. Any change to it, or to how an
embedding is made, needs a new `VERSION`. No message here may quote a print.
"""

import base64
import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from antiphon.diarize.voices import SpeakerEmbedding, similarity

PREFIX, VERSION = "voiceprint.", 1

_PRINT = re.compile(
    rf"({re.escape(PREFIX)}v\d+\.([0-9a-f]{{12}})\.([\w-]+))\.([0-9a-f]{{8}})", re.A
)
_VERSION = re.compile(rf"{re.escape(PREFIX)}v(\d{{1,6}})\.", re.A)
_MAX_LENGTH = 2**13  # characters; an embedding of 192 numbers takes 552
_MAX_SECONDS = 60_000  # about the most that a 16-bit float holds
# The similarity from which a voice is a known one, by whether each of the two is narrowband. A
# telephone's band makes strangers alike, and makes a voice less like its own wideband self.
_THRESHOLDS = np.array([[0.6, 0.5], [0.5, 0.75]])


class VoicePrint(NamedTuple):
    model: str  # the start of the SHA-256 of the speaker model's file
    voice: SpeakerEmbedding

    def encode(self) -> str:
        vector, seconds, narrowband = self.voice
        numbers = np.array([min(seconds, _MAX_SECONDS), narrowband, *vector], "<f2")
        data = base64.urlsafe_b64encode(numbers.tobytes()).decode().rstrip("=")
        text = f"{PREFIX}v{VERSION}.{self.model}.{data}"
        return f"{text}.{_checksum(text)}"

    @classmethod
    def decode(cls, text: str) -> Self:
        """Reads a print, or raises a `ValueError` whose message is a sentence with the cause."""
        if not is_print(text):
            raise ValueError(f"It is not a voice print, which starts with {PREFIX!r}.")
        text = "".join(text.split())
        if (version := _VERSION.match(text)) and int(version[1]) != VERSION:
            raise ValueError(
                f"It is a voice print of version {version[1]}, and this release reads {VERSION}."
            )
        damaged = ValueError("The voice print is damaged: it was cut short or changed.")
        match = _PRINT.fullmatch(text) if len(text) <= _MAX_LENGTH else None
        if not match or _checksum(match[1]) != match[4]:
            raise damaged
        try:
            numbers = np.frombuffer(base64.urlsafe_b64decode(match[3] + "=="), "<f2").astype("f4")
        except ValueError:
            raise damaged from None
        if len(numbers) < 3 or not np.isfinite(numbers).all() or not 0 <= numbers[1] <= 1:
            raise damaged
        return cls(match[2], SpeakerEmbedding(numbers[2:], *numbers[:2].tolist()))


def is_print(reference: object) -> bool:
    """Returns whether a known speaker's reference is meant as a print, and not as a sample."""
    return isinstance(reference, str) and reference.lstrip().startswith(PREFIX)


class KnownVoices:
    """Voices with names. Several may have one name, such as someone's voice on two microphones."""

    def __init__(self, names: Sequence[str] = (), voices: Sequence[SpeakerEmbedding] = ()) -> None:
        self.names = names
        self._voices = [voice.normalized() for voice in voices]

    def identify(self, voices: Sequence[SpeakerEmbedding]) -> list[int | None]:
        """Returns where each voice's name is in `names`. A name goes to its best match alone."""
        found: list[int | None] = [None] * len(voices)
        if not voices or not self._voices:
            return found
        bands = ([(1 - v.narrowband, v.narrowband) for v in own] for own in (voices, self._voices))
        thresholds = np.einsum("ai,bj,ij->ab", *bands, _THRESHOLDS)
        alike = similarity([voice.normalized() for voice in voices], self._voices)
        margins = (alike - thresholds) / (1 - thresholds)
        for voice, known in sorted(np.argwhere(margins >= 0), key=lambda at: -margins[*at]):
            if found[voice] is None and (name := self.names.index(self.names[known])) not in found:
                found[voice] = name
        return found


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
