"""Writes the reply to a transcription request, whole or streamed, for HTTP and for batches."""

import asyncio
import contextlib
import math
import time
import uuid
from collections.abc import AsyncGenerator, Iterable
from itertools import starmap
from typing import IO, Any
from urllib.parse import quote

from antiphon.asr.output import formats
from antiphon.asr.output.paragraphs import plain_text
from antiphon.asr.output.subtitles import SubtitleWriter, subtitles
from antiphon.asr.recognizer import TOKENS_PER_SECOND
from antiphon.asr.recordings import Progress
from antiphon.asr.segments import Transcript
from antiphon.asr.transcript import Piece, pieces_of
from antiphon.errors import RequestError
from antiphon.runtime.models import Models
from antiphon.runtime.transcription import audio_of, transcribe
from antiphon.server.routes.audio.transcription_request import TranscriptionRequest

HEARTBEAT_SECONDS = 1.0  # the longest that a stream is silent, so that no read times out
_MAX_SPANS = 50  # in a header, since proxies refuse long ones
_MANY_SEGMENTS = 50  # from which writing them out would hold up the event loop

Json = dict[str, Any]


class TranscriptionReply:
    """Runs one request, `whole` or as `frames`. The constructor refuses what cannot be done."""

    def __init__(
        self,
        models: Models,
        request: TranscriptionRequest,
        file: IO[bytes],
        name: str = "",
        *,
        translate: bool,
    ) -> None:
        options = request.options(translate=translate)
        work = transcribe(models, audio_of(models, file, options), options, request.decoding())
        if request.include and (target := work.options.to_language):
            plan = models.translation_plan(options.model)
            if plan.any_via_text(work.options.wanted or plan.router.languages.codes, target):
                message = "include: A translation that a chat model writes has no logprobs."
                raise RequestError(message, code="unsupported_value", param="include")
        self._transcription, self._name = work, name
        self._request, self._rules = request, request.cue_rules()
        self._with_speakers, self._translated = options.labels_speakers, options.translates
        self._with_words = "word" in request.timestamp_granularities
        # The default stands until it is known which model transcribed the recording.
        self.model = models.catalog.resolve(["speech"], request.model).id
        self.headers: dict[str, str] = {}  # for a format that has no fields
        self._envelope = {
            "id": f"{'trsl' if translate else 'trsc'}-{uuid.uuid4().hex}",
            "object": "translation.chunk" if translate else "transcription.chunk",
            "created": int(time.time()),
        }

    async def whole(self) -> Json | str:
        transcript = await self._transcription.run()
        self.model = transcript.model or self.model
        self.headers = {"x-antiphon-model": quote(self.model)} | {
            f"x-antiphon-{name}": ",".join(f"{s['start']}-{s['end']}" for s in spans[:_MAX_SPANS])
            for name, spans in formats.omissions(transcript).items()
        }
        if len(transcript.segments) < _MANY_SEGMENTS:
            return self._render(transcript)
        return await asyncio.to_thread(self._render, transcript)

    def _render(self, transcript: Transcript) -> Json | str:
        format = self._request.response_format
        if format == "text":
            times = self._request.paragraph_times
            is_plain = not (self._with_speakers or times)
            return f"{transcript.text}\n" if is_plain else plain_text(transcript, times=times)
        if format == "rttm":
            return formats.rttm(transcript, self._name)
        if format in ("srt", "vtt"):
            return subtitles(transcript, format, self._rules)
        usage = {"type": "duration", "seconds": math.ceil(transcript.duration)}
        body: Json = {"text": transcript.text}
        if format == "verbose_json":
            body = formats.verbose(transcript, translated=self._translated, words=self._with_words)
        elif self._with_speakers:
            body |= formats.heading(transcript, self._translated)
            body["segments"] = list(
                starmap(formats.diarized_segment, enumerate(transcript.segments))
            )
        return (
            body
            | _languages(transcript)
            | formats.omissions(transcript)
            | self._voice_prints(transcript)
            | self._logprobs(pieces_of(transcript.words))
            | {"usage": usage, "model": self.model}
        )

    async def frames(self) -> AsyncGenerator[Json, None]:
        """Yield the streamed reply. Each frame is both OpenAI's event and vLLM's chunk."""
        request, format = self._request, self._request.response_format
        cues = SubtitleWriter(format, self._rules) if format in ("srt", "vtt") else None
        deltas: list[str] = []
        pieces: list[Piece] = []
        segments = 0
        by_segment = self._with_speakers and not cues
        progress = self._transcription.progress()
        reports = _with_heartbeat(_by_segment(progress) if by_segment else progress)
        async with contextlib.aclosing(reports):
            async for report in reports:
                deltas.append(cues.push(report.segments) if cues else report.text)
                pieces += report.pieces
                self.model = report.segments[-1].model if report.segments else self.model
                frame = self._delta(deltas[-1]) | self._logprobs(report.pieces)
                if format == "verbose_json":
                    frame |= self._times(report, segments)
                if request.stream_continuous_usage_stats:
                    frame["usage"] = self._usage(len(pieces))
                if by_segment and report.segments:
                    event = formats.diarized_segment(segments, report.segments[0])
                    yield frame | {"segment_id": event["id"]}
                    frame = self._chunk("") | event
                segments += len(report.segments)
                yield frame

        transcript = self._transcription.transcript
        self.model = transcript.model or self.model
        if cues:
            deltas.append(cues.flush(transcript.duration))
            yield self._delta(deltas[-1])
        usage = self._usage(len(pieces))
        yield {
            "type": "transcript.text.done",
            "text": "".join(deltas),
            **(formats.heading(transcript, self._translated) if format == "verbose_json" else {}),
            **_languages(transcript),
            **formats.omissions(transcript),
            **self._voice_prints(transcript),
            **self._logprobs(pieces),
            "usage": usage,
            **self._envelope,
            "model": self.model,
            "choices": [{"delta": {"content": ""}, "finish_reason": "stop", "stop_reason": None}],
        }
        if request.stream_include_usage:
            yield {**self._envelope, "model": self.model, "choices": [], "usage": usage}

    def _delta(self, text: str) -> Json:
        return {"type": "transcript.text.delta", "delta": text, **self._chunk(text)}

    def _chunk(self, text: str) -> Json:
        return {**self._envelope, "model": self.model, "choices": [{"delta": {"content": text}}]}

    def _times(self, report: Progress, first_id: int) -> Json:
        expected = self._transcription.audio.seconds
        times = {
            "seconds_done": round(report.seconds_done, 3),
            "duration": expected and round(max(expected, report.seconds_done), 3),
            "segments": formats.segment_objects(report.segments, first_id),
        }
        words = {"words": formats.word_objects(report.segments)} if self._with_words else {}
        return times | words

    def _voice_prints(self, transcript: Transcript) -> Json:
        return {"voice_prints": transcript.voice_prints} if self._request.voice_prints else {}

    def _logprobs(self, pieces: Iterable[Piece]) -> Json:
        if not self._request.include:
            return {}
        logprobs = [
            {"token": data.decode(errors="replace"), "logprob": logprob, "bytes": list(data)}
            for _, data, logprob in pieces
        ]
        return {"logprobs": logprobs}

    def _usage(self, generated: int) -> Json:
        """Return usage under OpenAI's and vLLM's names. An input token is 20 ms of speech."""
        audio = round(self._transcription.seconds_decoded * TOKENS_PER_SECOND)
        return {
            "type": "tokens",
            "input_tokens": audio,
            "output_tokens": generated,
            "prompt_tokens": audio,
            "completion_tokens": generated,
            "total_tokens": audio + generated,
        }


def _languages(transcript: Transcript) -> Json:
    codes = dict.fromkeys(segment.language for segment in transcript.segments)
    return {"languages": [{"code": code} for code in codes]}


async def _by_segment(reports: AsyncGenerator[Progress, None]) -> AsyncGenerator[Progress, None]:
    """Yield the same reports, with at most one segment in each."""
    opening = True
    async with contextlib.aclosing(reports):
        async for report in reports:
            if not report.segments:
                yield report
            for segment in report.segments:
                yield Progress.of(report.seconds_done, segment.words, [segment], opening=opening)
                opening = False


async def _with_heartbeat(
    reports: AsyncGenerator[Progress, None],
) -> AsyncGenerator[Progress, None]:
    """Add empty reports while none comes, but not before the first, which may be a refusal."""
    async with contextlib.aclosing(reports):
        report: Progress | None = await anext(reports)
        while report:
            yield report
            coming = asyncio.ensure_future(anext(reports, None))
            try:
                while not (await asyncio.wait([coming], timeout=HEARTBEAT_SECONDS))[0]:
                    yield Progress(report.seconds_done)
            finally:
                if coming.cancel():
                    await asyncio.wait([coming])
            report = coming.result()
