"""Remembers what another server attaches to its tool calls, such as Gemini's thought signatures.

A session's items have no place for it, and many clients drop it, so it is remembered here.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from antiphon.chat.remote.chunks import Json
from antiphon.chat.replies import REPEATED_CALL
from antiphon.chat.store import TenantStore

_MAX_BYTES = 16 * 2**20
_ENTRY_BYTES = 400  # what an entry weighs beside its JSON
_STANDARD = ("index", "id", "type", "function")
_ENCRYPTED = "reasoning.encrypted"


class Signatures:
    def __init__(self) -> None:
        self._store = TenantStore[tuple[Json, list[Json]]](_MAX_BYTES)

    def keep(self, tenant: str, calls: Sequence[Json], details: Sequence[Any]) -> None:
        """Stores the calls' signatures. OpenRouter puts them among the reasoning `details`."""
        for call in calls:
            encrypted = [d for d in details if isinstance(d, dict) and d.get("type") == _ENCRYPTED]
            extras = {name: value for name, value in call.items() if name not in _STANDARD}
            if extras or encrypted:
                key = _key(tenant, call)
                size = len(json.dumps([key, extras, encrypted])) + _ENTRY_BYTES
                self._store.put(tenant, key, (extras, encrypted), size)

    def restored(self, tenant: str, message: Mapping[str, Any]) -> Mapping[str, Any]:
        """Returns the message with any stored signatures that it does not bring itself."""
        calls = []
        for call in message.get("tool_calls", ()):
            extras, encrypted = self._store.get(tenant, _key(tenant, call)) or ({}, [])
            calls.append(extras | call)
            message = {"reasoning_details": encrypted, **message} if encrypted else message
        return {**message, "tool_calls": calls} if calls else message


def _key(tenant: str, call: Json) -> str:
    return json.dumps([tenant, call["id"].removesuffix(REPEATED_CALL), call["function"]["name"]])
