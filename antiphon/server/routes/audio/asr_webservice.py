"""POST /asr and /detect-language, as whisper-asr-webservice serves them to Bazarr and Speakr."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import IO, Any, ClassVar, Literal
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response

from antiphon.asr.cutting import Cutting
from antiphon.asr.language.codes import language_name
from antiphon.asr.language.scripts import without_script
from antiphon.asr.output import formats
from antiphon.asr.output.cue_rules import CueRules
from antiphon.asr.output.paragraphs import plain_text
from antiphon.asr.output.subtitles import subtitles
from antiphon.asr.recognizer import Options
from antiphon.asr.recordings import BaseTranscription, most_spoken
from antiphon.asr.segments import Segment, Transcript
from antiphon.audio.files import Audio, too_long
from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.audio.streams import RawFile, RawStream
from antiphon.config.transcription import TranscriptionOptions
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.transcription import audio_of, transcribe
from antiphon.runtime.waiting import ModelScope
from antiphon.runtime.wire import KnownFields, dumps, parse
from antiphon.server.access import ASR, DETECT_LANGUAGE
from antiphon.server.endpoint import Endpoint
from antiphon.server.routes.audio.transcriptions import read_form

_ENOUGH_WORDS = 60  # to tell a recording's language


class DetectionQuery(KnownFields):
    idle: ClassVar = {"video_file": ...}  # Bazarr's name for the recording

    encode: bool = True  # false means bare 16-bit samples at 16 kHz, in one channel


class AsrQuery(DetectionQuery):
    task: Literal["transcribe", "translate"] = "transcribe"
    language: str | None = None
    output: Literal["txt", "vtt", "srt", "tsv", "json"] = "txt"
    initial_prompt: str = ""
    word_timestamps: bool = False
    vad_filter: bool = True
    diarize: bool = False
    min_speakers: int | None = None
    max_speakers: int | None = None
    # Speakr sends these for another server of this protocol.
    enable_diarization: bool = False
    hotwords: str = ""
    model: str | None = None

    def options(self) -> TranscriptionOptions:
        diarize = self.diarize or self.enable_diarization
        return TranscriptionOptions(
            model=self.model,
            language=self.language,
            translate=self.task == "translate",
            prompt=self.initial_prompt,
            hotwords=self.hotwords,
            diarize=diarize,
            min_speakers=self.min_speakers if diarize else None,
            max_speakers=self.max_speakers if diarize else None,
        )


async def _read(request: Request, schema: type[DetectionQuery]) -> tuple[Any, IO[bytes], str]:
    parse(schema, dict(request.query_params))  # refuses before the body is read
    file, fields = await read_form(request, "audio_file")
    query = parse(schema, {**dict(fields), **request.query_params})
    return query, file.file, file.filename or "audio"


@contextlib.asynccontextmanager
async def _transcription(
    runtime: Runtime, file: IO[bytes], encoded: bool, options: TranscriptionOptions, how: Options
) -> AsyncIterator[BaseTranscription]:
    audio: Audio = audio_of(runtime, file, options)
    if not encoded:
        audio = RawFile(file, RawStream("pcm", SAMPLE_RATE, 1))
        if (audio.seconds or 0) > (limit := runtime.settings.uploads.max_upload_seconds):
            raise too_long(limit)
    work = transcribe(runtime, audio, options, how)
    async with runtime.uploads.running:
        with ModelScope().entered():  # these clients wait long, and do not ask again after a 503
            yield work


async def asr(runtime: Runtime, upload: tuple[AsrQuery, IO[bytes], str]) -> Response:
    query, file, name = upload
    how = Options(times=True, cutting=Cutting() if query.vad_filter else Cutting(threshold=0))
    async with _transcription(runtime, file, query.encode, query.options(), how) as work:
        text = await asyncio.to_thread(_render, await work.run(), query)
    headers = {"asr-engine": "antiphon", "x-content-type-options": "nosniff"}
    headers["content-disposition"] = f'attachment; filename="{quote(name[:200])}.{query.output}"'
    media_type = {"json": "application/json", "vtt": "text/vtt"}.get(query.output, "text/plain")
    return Response(text, media_type=media_type, headers=headers)


async def detect_language(runtime: Runtime, upload: tuple[DetectionQuery, IO[bytes], str]) -> Any:
    """Judge by the first words, and not by the first 30 s, which in a film are often music."""
    query, file, _ = upload
    options, segments = TranscriptionOptions(language="auto"), list[Segment]()
    async with (
        _transcription(runtime, file, query.encode, options, Options()) as work,
        contextlib.aclosing(work.progress()) as reports,
    ):
        async for report in reports:
            segments += report.segments
            if sum(len(segment.words) for segment in segments) >= _ENOUGH_WORDS:
                break
    if not (code := most_spoken(segments)):
        return {"detected_language": "unknown", "language_code": "und", "confidence": 0.0}
    spoken = [segment.language for segment in segments for _ in segment.words]
    share = round(spoken.count(code) / len(spoken), 3)
    return {"detected_language": language_name(code), "language_code": code, "confidence": share}


def _render(transcript: Transcript, query: AsrQuery) -> str:
    if query.output == "txt":
        return plain_text(transcript)
    if query.output == "tsv":
        rows = (
            f"{round(1000 * each.start)}\t{round(1000 * each.end)}\t{' '.join(each.text.split())}\n"
            for each in transcript.segments
        )
        return "start\tend\ttext\n" + "".join(rows)
    if query.output != "json":
        return subtitles(transcript, query.output, CueRules())
    segments, numbers = formats.segment_objects(transcript.segments), dict[str, int]()
    for described, segment in zip(segments, transcript.segments, strict=True):
        words = formats.word_objects([segment])
        if segment.speaker:  # Speakr looks for whisperX's labels
            label = f"SPEAKER_{numbers.setdefault(segment.speaker, len(numbers)):02}"
            for each in (described, *words):
                each["speaker"] = label
        if query.word_timestamps:
            described["words"] = words
    language = transcript.language and without_script(transcript.language)
    return dumps({"text": transcript.text, "language": language, "segments": segments})


_FORM = ("multipart/form-data",)
_LANGUAGE = {"detected_language": str, "language_code": str, "confidence": float}
routes = [
    Endpoint(f"POST {ASR}", asr, AsrQuery, str, _read, takes=_FORM),
    Endpoint(
        f"POST {DETECT_LANGUAGE}", detect_language, DetectionQuery, _LANGUAGE, _read, takes=_FORM
    ),
]
