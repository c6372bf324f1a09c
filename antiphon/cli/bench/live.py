"""Live transcription at speaking pace, on the client's clock."""

import asyncio
import difflib
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import soundfile

from antiphon.audio.pcm import Samples
from antiphon.cli.bench.corpus import Recording
from antiphon.cli.bench.figures import Figures, percentiles, word_error_rate
from antiphon.cli.bench.target import FRAME, PAUSE, RATES, Connection, Target, now, speech_end

_RATE = RATES["pcm"]
_DELTA = "conversation.item.input_audio_transcription.delta"
_COMPLETED = "conversation.item.input_audio_transcription.completed"
_CAPTION = "antiphon.caption"
_STAGGER, _MAX_STAGGER = 0.7, 7.0  # seconds between the starts of two streams, and of all
_RECENT_WORDS = 40  # of a caption, among which a new word is looked for

TimedWords = list[tuple[str, float]]  # each with the time of its end


@dataclass(frozen=True)
class LiveResult:
    final: str
    deltas: str
    wait: float  # from the commit, or from the end of the pause, to the last final
    shown: list[tuple[float, str]]  # seconds since the audio began, and the text on show by then


async def measure(
    target: Target,
    clips: Sequence[Samples],
    language: str | None,
    *,
    streams: int = 1,
    server_vad: bool = False,
    captions: bool = True,
) -> list[LiveResult]:
    """Speak each clip, at 24 kHz, on whichever stream is free."""
    settings = _settings(target, language, server_vad=server_vad, captions=captions)
    waiting, results = iter(enumerate(clips)), {}

    async def stream(number: int) -> None:
        await asyncio.sleep(number * min(_STAGGER, _MAX_STAGGER / streams))
        async with target.session("intent=transcription", settings) as conn:
            for index, clip in waiting:
                results[index] = await (_until_pause if server_vad else _until_commit)(conn, clip)

    await asyncio.gather(*map(stream, range(streams)))
    return [results[index] for index in range(len(clips))]


async def final_of(target: Target, clip: Samples, language: str | None) -> str:
    """Return the final transcript of a clip that is sent at once."""
    async with target.session("intent=transcription", _settings(target, language)) as conn:
        await conn.speak(clip, now() - len(clip) / _RATE)
        await conn.send("input_audio_buffer.commit")
        return str((await conn.until(_COMPLETED))[1]["transcript"])


async def timed_words(target: Target, clip: Samples, language: str | None) -> TimedWords:
    """Upload the clip, and return its words with their times."""
    file = io.BytesIO()
    soundfile.write(file, clip, _RATE, format="WAV")
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
    fields |= {"model": target.model or "whisper-1", **({"language": language} if language else {})}
    async with target.http() as http:
        reply = await http.post(
            "/audio/transcriptions", data=fields, files={"file": file.getvalue()}
        )
    return [(text, w["end"]) for w in reply.json()["words"] or () for text in _words(w["word"])]


def word_delays(timed: TimedWords, spoken: LiveResult) -> list[float]:
    """Return for each word the seconds from its end in the audio until it was shown rightly."""
    delays: dict[int, float] = {}
    for at, text in spoken.shown:
        said = sum(end <= at + PAUSE for _, end in timed)
        first = max(0, said - _RECENT_WORDS)
        expected = [word for word, _ in timed[first:said]]
        matcher = difflib.SequenceMatcher(
            None, expected, _words(text[-20 * _RECENT_WORDS :])[-_RECENT_WORDS:]
        )
        for start, _, size in matcher.get_matching_blocks():
            for index in range(first + start, first + start + size):
                delays.setdefault(index, at - timed[index][1])
    return list(delays.values())


async def run(
    target: Target,
    recordings: Sequence[Recording],
    streams: int,
    *,
    server_vad: bool,
    captions: bool,
) -> Figures:
    clips, language = [each.samples(_RATE) for each in recordings], recordings[0].language
    start = now()
    spoken = await measure(
        target, clips, language, streams=streams, server_vad=server_vad, captions=captions
    )
    seconds, references = now() - start, [each.text for each in recordings]
    delays = []
    for clip, each in zip(clips, spoken, strict=True):
        delays += word_delays(await timed_words(target, clip, language), each)
    wait = "pause_to_final_seconds" if server_vad else "commit_to_final_seconds"
    return {
        "utterances": len(spoken),
        "audio_seconds_a_second": sum(map(len, clips)) / _RATE / seconds,
        wait: percentiles([each.wait for each in spoken]),
        "word_to_shown_seconds": percentiles(delays),
        "word_error_percent": word_error_rate(references, [each.final for each in spoken]),
        "deltas_word_error_percent": word_error_rate(references, [each.deltas for each in spoken]),
    }


def _settings(
    target: Target, language: str | None, *, server_vad: bool = False, captions: bool = False
) -> dict[str, Any]:
    turns = (
        {"type": "server_vad", "silence_duration_ms": round(1e3 * PAUSE)} if server_vad else None
    )
    transcription = {"model": target.model or "whisper-1", "language": language}
    return {
        "type": "transcription",
        "audio": {"input": {"transcription": transcription, "turn_detection": turns}},
        "include": ["antiphon.captions"] if captions else [],
    }


async def _until_commit(conn: Connection, clip: Samples) -> LiveResult:
    conn.events.clear()
    start = _next_frame()
    await conn.speak(clip, start)
    await conn.send("input_audio_buffer.commit")
    await conn.until(_COMPLETED)
    return _spoken(conn.events, start, start + len(clip) / _RATE)


async def _until_pause(conn: Connection, clip: Samples) -> LiveResult:
    conn.events.clear()
    start = _next_frame()
    await conn.speak(np.pad(clip, (0, round(2 * PAUSE * _RATE))), start)
    await conn.send("input_audio_buffer.clear")  # is answered once all before it has been decoded
    await conn.until("input_audio_buffer.cleared")
    while _count(conn, _COMPLETED) < _count(conn, "input_audio_buffer.committed"):
        await conn.until(_COMPLETED)
    return _spoken(conn.events, start, start + speech_end(clip, _RATE) + PAUSE)


def _next_frame() -> float:
    """Return the next frame's start. All streams send together, so that the client wakes seldom."""
    return -(-now() // FRAME) * FRAME


def _spoken(events: Sequence[tuple[float, dict[str, Any]]], start: float, end: float) -> LiveResult:
    finals, deltas, shown, last = [], [], [], now()
    stable = pending = ""
    for at, event in events:
        if event["type"] == _DELTA:
            pending += event["delta"]
            text = pending
        elif event["type"] == _CAPTION and not event["final"]:
            stable += "".join(word["text"] for word in event["stable"])
            text = stable + "".join(word["text"] for word in event["tentative"])
        elif event["type"] == _COMPLETED:
            finals.append(event["transcript"])
            deltas.append(pending)
            text = stable = pending = ""
            last = at
        else:
            continue
        shown.append((at - start, " ".join([*finals, text])))
    return LiveResult(" ".join(finals), " ".join(deltas), last - end, shown)


def _count(conn: Connection, type: str) -> int:
    return sum(event["type"] == type for _, event in conn.events)


def _words(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.casefold())
