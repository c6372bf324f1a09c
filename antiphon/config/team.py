"""Keys with names, and how much of the server each may take."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from antiphon.config import flags
from antiphon.config.flags import option
from antiphon.errors import StartupError

_NAMED_KEY = re.compile(r"([\w.@-]{1,64})=([^=\s].*)")  # a key's own padding makes no name
_LIMITS = ("max_sessions_per_key", "max_requests_per_key", "max_transcripts_per_key")


@dataclass(frozen=True, kw_only=True)
class TeamArgs:
    """Keys for a team."""

    named_key: tuple[str, ...] = option(
        (), "API keys as NAME=KEY; the metrics count usage by the name", keys=True
    )
    max_sessions_per_key: tuple[str, ...] = option(
        (), "most sessions at once: a number for every key, and NAME=NUMBER for any that differs"
    )
    max_requests_per_key: tuple[str, ...] = option((), "the same for POST requests")
    max_transcripts_per_key: tuple[str, ...] = option((), "the same for unfinished transcript jobs")

    def __post_init__(self) -> None:
        flags.check(self)
        # These messages quote nothing, as what was meant for a name may be a key.
        if not all(map(_NAMED_KEY.fullmatch, self.named_key)):
            raise StartupError(
                "--named-key takes NAME=KEY, with a name of up to 64 letters, digits and . _ - @"
            )
        if len(self.names) < len(set(self.named_key)):
            raise StartupError("--named-key gives one key two names")
        for limit in _LIMITS:
            if not all(re.fullmatch(r"(.+=)?[0-9]{1,9}", str(v)) for v in getattr(self, limit)):
                raise StartupError(f"{flags.flag_of(limit)} takes NUMBER or NAME=NUMBER")

    @property
    def names(self) -> dict[str, str]:
        """Returns each key's name. Keys that share a name share its usage and its limits."""
        return {key: name for name, _, key in (each.partition("=") for each in self.named_key)}

    def limits_of(self, name: str) -> list[int | None]:
        """Returns the limits on a name's sessions, requests and transcript jobs."""
        return [each.get(name, each.get("")) for each in map(self._by_name, _LIMITS)]

    def check_limits(self, names: Collection[str]) -> None:
        for limit in _LIMITS:
            if (limited := self._by_name(limit)) and not (names and {*limited} <= {"", *names}):
                known = f"the names are {', '.join(sorted({*names}))}" if names else "there is none"
                raise StartupError(f"{flags.flag_of(limit)} needs a key to limit, and {known}")

    def _by_name(self, limit: str) -> dict[str, int]:
        parts = (str(each).rpartition("=") for each in getattr(self, limit))
        return {name: int(number) for name, _, number in parts}
