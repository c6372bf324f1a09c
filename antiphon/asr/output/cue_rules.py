"""Settings of subtitles. Each is a field of an upload and a flag of `antiphon transcribe`."""

from dataclasses import dataclass

from antiphon.config import flags
from antiphon.config.flags import option


@dataclass(frozen=True, kw_only=True)
class CueRules:
    max_line_width: int = option(
        42, "most characters in a line of a subtitle; a wide one counts as two", ge=8, le=120
    )
    max_line_count: int = option(2, "most lines in a subtitle", ge=1, le=4)
    max_cue_seconds: float = option(7.0, "the longest that a subtitle stays", ge=1, le=30)
    min_cue_seconds: float = option(
        1.0, "the shortest that a subtitle stays, where the speech allows", ge=0, le=30
    )
    max_characters_per_second: float = option(
        20.0, "the reading speed to keep to, where the speech allows", ge=1
    )

    def __post_init__(self) -> None:
        flags.check(self)
