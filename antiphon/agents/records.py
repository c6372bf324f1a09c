"""Writes the records of calls to the store, redacted and with their sound if the file asks."""

import asyncio
import contextlib
import json
import logging
import re
import struct
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection
from typing import Any

import numpy as np
import pydantic_core

from antiphon.asr.transcript import Word
from antiphon.audio import pcm
from antiphon.config.transcription import SpeechOptions
from antiphon.formatting.formatter import format_words
from antiphon.formatting.redaction import HIDDEN
from antiphon.storage.store import DataStore, Record, StorageFull

logger = logging.getLogger(__name__)

KIND, TEXT, SOUND = "call", "call.json", "call.wav"
RECORD_FORMAT = 1

_FRAME_BYTES = 4  # of both channels
_WRITE_BYTES = 2**16
_MAX_UNWRITTEN_BYTES = 2**24
_MAX_SOUND_BYTES = 8 * 3600 * pcm.SAMPLE_RATE * _FRAME_BYTES
_MAX_DEPTH = 32  # of JSON, below which it is redacted as plain text
_KEYS = re.compile(r"(?<=\(Keypad: )[^)]*")
_CONTENT = ("text", "arguments", "output", "error")  # the fields of an entry that are redacted


class RecordWriter:
    """Sound is written as it comes, and the rest at the end. A failure never disturbs the call."""

    def __init__(self, store: DataStore, tenant: str) -> None:
        self._store, self._record = store, Record(KIND, tenant)
        self._format: tuple[int, pcm.Encoding] | None = None
        self._reader = pcm.PcmReader(pcm.SAMPLE_RATE)
        self._caller, self._agent = bytearray(), bytearray()  # a resampler holds a little back
        self._size, self._is_over = 0, False
        self._has_more = asyncio.Event()
        self._writing: asyncio.Task[bool] | None = None

    def add_sound(self, audio: bytes, format: tuple[int, pcm.Encoding], played: bytes) -> None:
        """Take the caller's audio, and what the agent `played` meanwhile as PCM at 16 kHz."""
        self._writing = self._writing or asyncio.create_task(self._write_sound())
        self._is_over |= len(self._agent) > _MAX_UNWRITTEN_BYTES or self._size > _MAX_SOUND_BYTES
        if not self._is_over:
            if format != self._format:
                self._caller += pcm.encode(self._reader.flush()) if self._format else b""
                self._format, self._reader = format, pcm.PcmReader(*format)
            self._caller += pcm.encode(self._reader.push(audio))
            self._agent += played
        if self._is_over or len(self._agent) >= _WRITE_BYTES:
            self._has_more.set()

    async def save(self, call: dict[str, Any]) -> None:
        is_cut, self._is_over = self._is_over, True
        self._has_more.set()
        sound = self._writing and (
            "lost" if not await self._writing else "cut" if is_cut else "whole"
        )
        record = self._record
        record.ended, record.status = time.time(), call["outcome"]
        record.facts = {name: call[name] for name in ("agent", "call_id", "seconds")}
        call = {"format": RECORD_FORMAT, "id": record.id, "sound": sound} | call
        text = await asyncio.to_thread(lambda: json.dumps(redacted(call), indent=1))
        try:
            await self._store.add(record, {TEXT: text.encode()})
        except StorageFull as error:
            logger.error("The record of a call to %s is lost. %s", call["agent"], error)

    async def _write_sound(self) -> bool:
        try:
            await self._store.write(self._record.id, SOUND, self._wav())
            await asyncio.to_thread(self._complete_header)
        except (StorageFull, OSError) as error:
            logger.error("The sound of the record %s is lost. %s", self._record.id, error)
            self._is_over = True
            return False
        return True

    async def _wav(self) -> AsyncIterator[bytes]:
        yield _wav_header(0)
        is_last = False
        while not is_last:
            await self._has_more.wait()
            self._has_more.clear()
            is_last, size = self._is_over, min(len(self._caller), len(self._agent))
            sides = [np.frombuffer(side[:size], "<i2") for side in (self._caller, self._agent)]
            del self._caller[:size], self._agent[:size]
            self._size += 2 * size
            yield np.column_stack(sides).tobytes()

    def _complete_header(self) -> None:
        with self._store.path(self._record.id, SOUND).open("r+b") as file:
            file.write(_wav_header(self._size))


def _wav_header(size: int) -> bytes:
    layout = 16, 1, 2, pcm.SAMPLE_RATE, pcm.SAMPLE_RATE * _FRAME_BYTES, _FRAME_BYTES, 16
    return struct.pack("<4sI8sIHHIIHH4sI", b"RIFF", 36 + size, b"WAVEfmt ", *layout, b"data", size)


def redacted(call: dict[str, Any]) -> dict[str, Any]:
    """Hide the kinds that the record's `redact` lists, in all that anybody said or sent."""
    if not call["redact"]:
        return call

    def rewritten(change: Callable[[str, str, str], str]) -> dict[str, Any]:
        entries = {
            name: [
                entry
                | {k: _mapped(entry[k], change, entry["language"]) for k in _CONTENT if k in entry}
                for entry in call[name]
            ]
            for name in ("turns", "tool_calls")
        }
        return call | entries | {"variables": _mapped(call["variables"], change, "en")}

    texts: list[tuple[str, str, str]] = []
    rewritten(lambda *text: texts.append(text) or "")  # type: ignore[func-returns-value]
    hidden = iter(_redacted_texts(texts, call["redact"]))
    return rewritten(lambda *_: next(hidden))


def _mapped(
    value: Any, change: Callable[[str, str, str], str], language: str, key: str = "", depth: int = 0
) -> Any:
    """Change each text and number in a value. `change` also gets its key, and its language."""

    def within(inner: Any, key: str) -> Any:
        return _mapped(inner, change, language, key, depth + 1)

    if depth > _MAX_DEPTH:
        return change(str(value), key, language)
    if isinstance(value, dict):
        return {change(k, "", language): within(v, k) for k, v in value.items()}
    if isinstance(value, list):
        return [within(each, key) for each in value]
    if isinstance(value, str) and value.startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            return json.dumps(
                within(pydantic_core.from_json(value.encode()), key), ensure_ascii=False
            )
    if value is None or isinstance(value, bool):
        return value
    changed = change(str(value), key, language)
    return value if changed == str(value) else changed


def _redacted_texts(texts: list[tuple[str, str, str]], kinds: Collection[str]) -> list[str]:
    """Redact texts as one stream, as a number may go on in the next. Times tell them apart."""
    words = []
    for index, (text, key, language) in enumerate(texts):
        if set(kinds) != {"email_address"}:  # a card's number may be keyed a few digits at a time
            text = _KEYS.sub(HIDDEN, text)
        # A key announces its value, as "my security code is" does.
        cue = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", key)).lower() + " is" if key else ""
        for source, said in (("key", cue), ("text", text)):
            for word in re.findall(r"\s*\S+", f" {said}"):
                words.append(Word(word, (), index * 10, index * 10, None, language, source))
    hidden: defaultdict[float | None, str] = defaultdict(str)
    for word in format_words(words, SpeechOptions(redact=tuple(kinds), numbers="unchanged")):
        hidden[word.start] += word.text * (word.model == "text")
    return [hidden[index * 10].removeprefix(" ") for index in range(len(texts))]
