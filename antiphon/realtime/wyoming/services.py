"""One transcription, and one text that is spoken."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from wyoming import asr, audio, tts
from wyoming.event import Eventable

from antiphon.asr.live.events import Failed, Final, Listening, NothingToCommit, Partial
from antiphon.audio import pcm
from antiphon.audio.files import check_rate, to_mono
from antiphon.engine.messages import Urgency
from antiphon.errors import EngineError, RequestError
from antiphon.realtime.commands import Feed, PcmFormat
from antiphon.realtime.input_buffer import InputBuffer
from antiphon.realtime.meter import Meter
from antiphon.runtime.runtime import Runtime
from antiphon.tts.clauses import Clauses
from antiphon.tts.speaker import Speaker
from antiphon.tts.voices import Voices

Send = Callable[[Eventable], Awaitable[None]]

_SPOKEN = 24_000, 2, 1  # rate, width and channels


class SpeechToText:
    """The client says when the speech has ended."""

    def __init__(self, runtime: Runtime, address: str, wanted: asr.Transcribe, send: Send) -> None:
        known = runtime.recognizer(wanted.name).languages
        self._listening = Listening(
            model=runtime.catalog.speech_model(wanted.name),
            language=known.to_decode(wanted.language),
            hotwords=", ".join(
                [*(wanted.transcript_names or ()), *(wanted.transcript_terms or ())]
            ),
        )
        self._send, self._context = send, wanted.context
        self._converter = audio.AudioChunkConverter(width=2)  # its own mixing would clip
        with contextlib.ExitStack() as held:
            held.enter_context(runtime.admission.session(runtime.account))
            self._meter = held.enter_context(contextlib.closing(Meter(runtime, address)))
            listener = held.enter_context(contextlib.closing(runtime.listener(self._listening)))
            self._input = InputBuffer(listener, self._listening)
            self._telling = asyncio.create_task(self._tell())
            held.callback(self._telling.cancel)
            self.close = held.pop_all().close

    async def feed(self, chunk: audio.AudioChunk) -> None:
        check_rate(chunk.rate)
        if chunk.width not in (1, 2, 3, 4) or chunk.channels not in (1, 2):
            raise RequestError("Audio has 1 or 2 channels, and a width of 1 to 4 bytes.")
        if len(chunk.audio) % (chunk.width * chunk.channels):
            raise RequestError("An audio-chunk must hold whole samples.")
        if self._telling.done():  # only by a failure
            await self._telling
        self._meter.began_frame(time.monotonic())
        samples = pcm.decode(self._converter.convert(chunk).audio).reshape(-1, chunk.channels)
        mono = pcm.encode(to_mono(samples)) if len(samples) else b""
        feed = Feed(mono, PcmFormat(chunk.rate), self._listening)
        await self._input.feed(self._meter.admit(feed))
        self._meter.ended_frame()

    async def finish(self) -> None:
        self._meter.began_frame(time.monotonic())
        await self._input.commit()
        await self._telling

    async def _tell(self) -> None:
        listener = self._input.listener
        await self._send(asr.TranscriptStart(self._context, self._listening.language))
        async for heard in listener:
            if not isinstance(heard, NothingToCommit):
                self._meter.heard(heard)
            match heard:
                case Partial(_, stable) if stable:
                    await self._send(asr.TranscriptChunk("".join(word.text for word in stable)))
                case Failed(_, message):
                    raise EngineError(message)
                case Final() | NothingToCommit():
                    final = heard if isinstance(heard, Final) else Final(0, (), None)
                    await self._send(asr.Transcript(final.text, self._context, final.language))
                    await self._send(asr.TranscriptStop())
                    return


class TextToSpeech:
    """Each clause is spoken as soon as its text is whole."""

    def __init__(self, runtime: Runtime, voice: tts.SynthesizeVoice | None, send: Send) -> None:
        voices = runtime.voices()
        self._speaker = Speaker(voices, _name_of(voice, voices), 1.0, _SPOKEN[0], Urgency.VOICE)
        self._clauses, self._send = Clauses(), send
        self.has_text = False
        held = contextlib.ExitStack()
        held.enter_context(runtime.admission.request(runtime.account, needs_engine=True))
        self.close = held.close

    async def start(self) -> None:
        await self._send(audio.AudioStart(*_SPOKEN))

    async def push(self, text: str) -> None:
        self.has_text |= bool(text)
        self._speaker.read_ahead(text)
        await self._say(self._clauses.push(text))

    async def finish(self) -> None:
        await self._say(self._clauses.flush())
        await self._send(audio.AudioStop())

    async def _say(self, clauses: list[str]) -> None:
        for clause in clauses:
            async with contextlib.aclosing(self._speaker.say(clause)) as sounds:
                async for samples in sounds:
                    if len(samples):
                        await self._send(audio.AudioChunk(*_SPOKEN, pcm.encode(samples)))


def _name_of(wanted: tts.SynthesizeVoice | None, voices: Voices) -> str | None:
    if wanted and wanted.name:
        return f"{wanted.name}:{wanted.speaker}" if wanted.speaker else wanted.name
    if not (wanted and wanted.language):
        return None
    locale = wanted.language.replace("-", "_").lower()
    able = [each for each in voices.all.values() if each.language == locale.partition("_")[0]]
    if not able:
        raise RequestError(f"No loaded voice speaks {wanted.language[:40]!r}. See --voice.")
    return next((each for each in able if each.locale.lower() == locale), able[0]).name
