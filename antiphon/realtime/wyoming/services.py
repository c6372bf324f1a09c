"""Wyoming's two services, speech to text and text to speech."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from wyoming import asr, audio, tts
from wyoming.event import Eventable

from antiphon.asr.live.events import Failed, Final, NothingToCommit, Partial, StreamConfig
from antiphon.audio import pcm
from antiphon.audio.files import check_rate, to_mono
from antiphon.engine.messages import Urgency
from antiphon.errors import EngineError, RequestError
from antiphon.realtime.commands import Feed, PcmFormat
from antiphon.realtime.input_buffer import InputBuffer
from antiphon.realtime.meter import Meter
from antiphon.runtime.runtime import Runtime
from antiphon.tts.speaker import Speaker
from antiphon.tts.ssml import SsmlBreak, SsmlReader, SsmlStyle, SsmlText
from antiphon.tts.voices import Voices

Send = Callable[[Eventable], Awaitable[None]]

_OUTPUT_FORMAT = 24_000, 2, 1  # rate, width and channels


class SpeechToText:
    """Transcribes one utterance, whose end the client marks."""

    def __init__(self, runtime: Runtime, request: asr.Transcribe, send: Send) -> None:
        known = runtime.recognizer(request.name).languages
        self._config = StreamConfig(
            model=runtime.catalog.speech_model(request.name),
            language=known.to_decode(request.language),
            hotwords=", ".join(
                [*(request.transcript_names or ()), *(request.transcript_terms or ())]
            ),
        )
        self._send, self._context = send, request.context
        self._converter = audio.AudioChunkConverter(width=2)  # its own mixing would clip
        with contextlib.ExitStack() as held:
            held.enter_context(runtime.admission.session(runtime.account))
            self._meter = held.enter_context(contextlib.closing(Meter(runtime)))
            listener = held.enter_context(contextlib.closing(runtime.listener(self._config)))
            self._input = InputBuffer(listener, self._config)
            self._sender = asyncio.create_task(self._send_transcripts())
            held.callback(self._sender.cancel)
            self.close = held.pop_all().close

    async def feed(self, chunk: audio.AudioChunk) -> None:
        check_rate(chunk.rate)
        if chunk.width not in (1, 2, 3, 4) or chunk.channels not in (1, 2):
            raise RequestError("Audio has 1 or 2 channels, and a width of 1 to 4 bytes.")
        if len(chunk.audio) % (chunk.width * chunk.channels):
            raise RequestError("An audio-chunk must hold whole samples.")
        if self._sender.done():  # only by a failure
            await self._sender
        self._meter.begin_frame(time.monotonic())
        samples = pcm.decode(self._converter.convert(chunk).audio).reshape(-1, chunk.channels)
        mono = pcm.encode(to_mono(samples)) if len(samples) else b""
        feed = Feed(mono, PcmFormat(chunk.rate), self._config)
        await self._input.feed(self._meter.admit(feed))
        self._meter.end_frame()

    async def finish(self) -> None:
        self._meter.begin_frame(time.monotonic())
        await self._input.commit()
        await self._sender

    async def _send_transcripts(self) -> None:
        listener, settled, shown = self._input.listener, "", ""
        await self._send(asr.TranscriptStart(self._context, self._config.language))
        async for event in listener:
            if not isinstance(event, NothingToCommit):
                self._meter.on_asr_event(event)
            match event:
                case Partial(_, stable, tentative):  # each chunk replaces the one before it
                    settled += "".join(word.text for word in stable)
                    if (text := settled + "".join(word.text for word in tentative)) != shown:
                        await self._send(asr.TranscriptChunk(shown := text))
                case Failed(_, message):
                    raise EngineError(message)
                case Final() | NothingToCommit():
                    final = event if isinstance(event, Final) else Final(0, (), None)
                    await self._send(asr.Transcript(final.text, self._context, final.language))
                    await self._send(asr.TranscriptStop())
                    return


class TextToSpeech:
    """Speaks one text, plain or in SSML, a clause at a time as it arrives."""

    def __init__(
        self,
        runtime: Runtime,
        voices: Voices,
        request: tts.Synthesize | tts.SynthesizeStart,
        send: Send,
    ) -> None:
        if request.text_format not in (None, "text", "ssml"):
            message = f"text_format is text or ssml, not {str(request.text_format)[:40]!r}."
            raise RequestError(message, code="unsupported_value")
        self._voices, self._send = voices, send
        self._name = _voice_name(request.voice, self._voices)
        locale = self._voices.find(self._name).locale
        self._ssml = SsmlReader(locale) if request.text_format == "ssml" else None
        self._restyle(SsmlStyle())
        self.has_text = False
        held = contextlib.ExitStack()
        held.enter_context(runtime.admission.request(runtime.account, needs_engine=True))
        self.close = held.close

    async def start(self) -> None:
        await self._send(audio.AudioStart(*_OUTPUT_FORMAT))

    async def push(self, text: str) -> None:
        self.has_text |= bool(text)
        await self._read(self._ssml.push(text) if self._ssml else [SsmlText(text, self._style)])

    async def finish(self) -> None:
        await self._read(self._ssml.flush() if self._ssml else [])
        await self._say(flush=True)
        await self._send(audio.AudioStop())

    async def _read(self, parts: list[SsmlText | SsmlBreak]) -> None:
        for part in parts:
            if isinstance(part, SsmlBreak):
                await self._say(flush=True)
                if samples := round(part.seconds * _OUTPUT_FORMAT[0]):
                    await self._send(audio.AudioChunk(*_OUTPUT_FORMAT, bytes(2 * samples)))
            else:
                if part.style != self._style and part.text.strip():
                    await self._say(flush=True)
                    self._restyle(part.style)
                await self._say(part.text)
            await asyncio.sleep(0)  # a text of many parts must not starve other callers

    def _restyle(self, style: SsmlStyle) -> None:
        name = style.voice or self._name
        if style.language:  # a voice that speaks it is kept
            voice = self._voices.find(name)
            is_able = voice.language in ("", style.language.partition("-")[0].lower())
            by_language = tts.SynthesizeVoice(language=style.language)
            name = voice.name if is_able else _voice_name(by_language, self._voices)
        self._speaker = Speaker(self._voices, name, style.speed, _OUTPUT_FORMAT[0], Urgency.VOICE)
        self._style = style

    async def _say(self, text: str = "", *, flush: bool = False) -> None:
        async with contextlib.aclosing(self._speaker.speak(text, flush=flush)) as speech:
            async for _, samples, _ in speech:
                if len(samples):
                    await self._send(audio.AudioChunk(*_OUTPUT_FORMAT, pcm.encode(samples)))


def _voice_name(request: tts.SynthesizeVoice | None, voices: Voices) -> str | None:
    if request and request.name:
        return f"{request.name}:{request.speaker}" if request.speaker else request.name
    if not (request and request.language):
        return None
    locale = request.language.replace("-", "_").lower()
    able = [each for each in voices.all.values() if each.language == locale.partition("_")[0]]
    if not able:
        raise RequestError(f"No loaded voice speaks {request.language[:40]!r}. See --voice.")
    return next((each for each in able if each.locale.lower() == locale), able[0]).name
