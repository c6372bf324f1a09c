"""What each key has used, and how much it may have open at once."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Literal

from antiphon.caller import UsageMeter
from antiphon.config.settings import Settings
from antiphon.errors import RequestError
from antiphon.runtime import metrics

ANONYMOUS = ""  # the name of callers who bring no key

Opened = Literal["sessions", "requests"]


class Account(UsageMeter):
    """The usage and limits of all the keys that have one name. It never sees a key."""

    def __init__(
        self,
        name: str,
        sessions: int | None = None,
        requests: int | None = None,
        transcripts: int | None = None,
    ) -> None:
        self.name = name
        self.limits = {"sessions": sessions, "requests": requests, "transcripts": transcripts}
        self._open = Counter[Opened]()

    @contextlib.contextmanager
    def opening(self, what: Opened, *, admitted: bool = False) -> Iterator[None]:
        """Count an open session or request. At the limit raise a 429, unless it was `admitted`."""
        most, shown = self.limits[what], metrics.KEY_OPEN[what].labels(self.name)
        if most is not None and self._open[what] >= most and not admitted:
            metrics.REFUSALS.labels(f"too_many_{what}_for_key").inc()
            raise RequestError(
                f"The key named {self.name} has as many {what} open as it may, {most} "
                f"(--max-{what}-per-key). Try again when one has ended.",
                status=429,
                code="rate_limit_exceeded",
            )
        self._open[what] += 1
        try:
            with shown.track_inprogress():
                yield
        finally:
            self._open[what] -= 1

    def count_audio(self, seconds: float, source: Literal["live", "upload"]) -> None:
        metrics.AUDIO_SECONDS.labels(source).inc(seconds)
        metrics.KEY_AUDIO_SECONDS.labels(self.name).inc(seconds)

    def count_tokens(self, prompt: int, completion: int) -> None:
        metrics.KEY_PROMPT_TOKENS.labels(self.name).inc(prompt)
        metrics.KEY_COMPLETION_TOKENS.labels(self.name).inc(completion)

    def count_characters(self, spoken: int) -> None:
        metrics.KEY_CHARACTERS.labels(self.name).inc(spoken)


def accounts_of(settings: Settings) -> dict[str, Account]:
    """Return the account of each key's name, and the anonymous one."""
    names = settings.key_names.values()
    keyed = {name: Account(name, *settings.team.limits_of(name)) for name in names}
    return keyed | {ANONYMOUS: Account(ANONYMOUS)}
