"""Chooses which of a file's sound tracks to decode."""

from collections.abc import Sequence
from typing import Literal

import av
from av.container import InputContainer
from av.stream import Disposition

from antiphon.errors import RequestError

TrackChoice = int | Literal["all"] | None  # a track's number, from 1; None leaves it to the file

_MAX_MIXED = 16
_EXTRAS = (
    Disposition.dub
    | Disposition.comment
    | Disposition.visual_impaired
    | Disposition.hearing_impaired
)


def choose_tracks(container: InputContainer, choice: TrackChoice) -> list[int]:
    """Returns the chosen tracks' indexes. Two tracks may be two speakers, or a film and its dub."""
    tracks = container.streams.audio
    if choice == "all" and len(tracks) <= _MAX_MIXED:
        return list(range(len(tracks)))
    if isinstance(choice, int) and 1 <= choice <= len(tracks):
        return [choice - 1]
    if choice is None and len(main := _main(tracks)) == 1:
        return [tracks.index(main[0])]
    listing = ", ".join(
        f"{n} {_described(track)}" for n, track in enumerate(tracks[:_MAX_MIXED], 1)
    )
    problem = "" if choice else ", and does not say whether they belong together"
    raise RequestError(
        f"The file has the sound tracks {listing}{problem}. Set audio_track (--audio-track) to "
        f"one's number, or to all if each of up to {_MAX_MIXED} holds a speaker.",
        code="ambiguous_audio_track",
        param="file",
    )


def _main(tracks: Sequence[av.AudioStream]) -> Sequence[av.AudioStream]:
    """Drops the tracks that cannot be read, or are alternatives by their role or language."""
    tracks = [track for track in tracks if track.codec_context and track.format] or tracks
    tracks = [track for track in tracks if not track.disposition & _EXTRAS] or tracks
    first = next((track for track in tracks if track.disposition & Disposition.default), tracks[0])
    return [track for track in tracks if len({_language(track), _language(first)} - {None}) < 2]


def _language(track: av.AudioStream) -> str | None:
    return None if track.language == "und" else track.language


def _described(track: av.AudioStream) -> str:
    names = (
        track.metadata.get("title"),
        _language(track),
        track.codec_context and track.codec_context.name,
    )
    return repr(" ".join(str(name) for name in names if name)[:60])
