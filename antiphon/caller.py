"""Who a request is for: whose caches it may share, and to whom its work is counted."""

import copy
from dataclasses import dataclass, field
from typing import Literal, Self


class UsageMeter:
    """Counts a caller's work. This base counts nothing, as suits the Python API."""

    def count_audio(self, seconds: float, source: Literal["live", "upload"]) -> None:
        pass

    def count_tokens(self, prompt: int, completion: int) -> None:
        pass

    def count_characters(self, spoken: int) -> None:
        pass


@dataclass(frozen=True)
class Caller:
    tenant: str = ""  # callers of one tenant share cached prompts and stored responses
    usage: UsageMeter = field(default_factory=UsageMeter)
    minter: str | None = None  # the tenant who made the caller's client secret


class PerCaller:
    """A service whose handles share all their state, and differ in their `caller`."""

    caller = Caller()

    def for_caller(self, caller: Caller) -> Self:
        handle = copy.copy(self)
        handle.caller = caller
        return handle
