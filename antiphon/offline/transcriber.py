"""Speech to text in this process, without a server."""

import contextlib
import functools
import io
import os
import threading
from collections.abc import (
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import numpy.typing as npt

from antiphon.asr.dictation import check_language
from antiphon.asr.live.events import Final, Partial, StreamConfig, TurnDetection
from antiphon.asr.live.listener import Listener
from antiphon.asr.recognizer import MAX_BEAMS, UNCAPPED, Options
from antiphon.asr.registry import family_of
from antiphon.asr.router import Router
from antiphon.asr.segments import Transcript
from antiphon.audio.files import Audio, AudioArray, AudioFile, to_mono
from antiphon.audio.pcm import SAMPLE_RATE, PcmReader, Resampler, Samples
from antiphon.audio.tracks import TrackChoice
from antiphon.audio.vad import VoiceDetector
from antiphon.chat.model import ChatModel
from antiphon.chat.remote.client import RemoteChat
from antiphon.config import flags
from antiphon.config.engine import EngineArgs
from antiphon.config.models import (
    ChatArgs,
    RemoteChatArgs,
    SpeakerArgs,
    SpeechArgs,
    TranslationArgs,
)
from antiphon.diarize.diarizer import Diarizer, LiveDiarization
from antiphon.engine.client import Engine
from antiphon.engine.messages import Sampling
from antiphon.engine.text_worker import TextWorker
from antiphon.engine.worker import Loader
from antiphon.errors import EngineError, RequestError
from antiphon.offline.background import BackgroundLoop
from antiphon.offline.live import LiveWords
from antiphon.runtime.speakers import Speakers
from antiphon.translation.plan import ENGLISH, TranslationPlan, language_code, written_by
from antiphon.translation.recordings import in_language

T = TypeVar("T")
Recording = str | os.PathLike[str] | bytes | npt.NDArray[Any]
Chunk = bytes | npt.NDArray[Any]

_CHAT, _CHAT_TOKENS = "chat", 2048


class Transcriber:
    """Speech models, loaded once. Its methods block, and several threads may share it.

    A `chat_model`, or the server at `chat_url`, is for translating.
    `options` are those of `EngineArgs`, such as `device=` and `quantization=`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = SpeechArgs.speech_model,
        *,
        default_language: str | None = None,
        encoder_input: str = SpeechArgs.encoder_input,
        segmentation_model: str | os.PathLike[str] = SpeakerArgs.segmentation_model,
        speaker_model: str | os.PathLike[str] = SpeakerArgs.speaker_model,
        chat_model: str | os.PathLike[str] | None = None,
        chat_url: str | None = None,
        chat_url_key: str | None = None,
        chat_url_model: str | None = None,
        translation_languages: Sequence[str] = TranslationArgs.translation_languages,
        **options: Any,
    ) -> None:
        speech = SpeechArgs(
            speech_model=os.fspath(model),
            default_language=default_language,
            encoder_input=encoder_input,
        )
        speakers = SpeakerArgs(
            segmentation_model=os.fspath(segmentation_model), speaker_model=os.fspath(speaker_model)
        )
        remote = RemoteChatArgs(
            chat_url=chat_url, chat_url_key=chat_url_key, chat_url_model=chat_url_model
        )
        translation = flags.build(TranslationArgs, {"translation_languages": translation_languages})
        options.setdefault("disable_log_stats", True)
        if chat_model:  # a sentence and its context need no more room than this
            options = {"max_model_len": _CHAT_TOKENS, **options, "model": os.fspath(chat_model)}
        args = EngineArgs.from_keywords(**options)
        families = {each: family_of(each.speech_model, args) for each in speech.each()}
        loaders: dict[str, Loader] = {
            each.speech_model: functools.partial(f.worker, each) for each, f in families.items()
        }
        loaders |= {_CHAT: TextWorker} if chat_model and not chat_url else {}
        with contextlib.ExitStack() as stack:
            engine = stack.enter_context(contextlib.closing(Engine(args, loaders)))
            members = [f.recognizer(engine, each.speech_model) for each, f in families.items()]
            self._recognizer = Router(members, default_language)
            self._voice_detector = stack.enter_context(contextlib.closing(VoiceDetector()))
            self._diarizer = Diarizer(speakers, self._voice_detector, args.download_dir)
            stack.callback(self._diarizer.close)
            self._loop = stack.enter_context(contextlib.closing(BackgroundLoop()))
            writer: ChatModel | RemoteChat | None = None
            if chat_url:
                writer = other = RemoteChat(remote)
                stack.callback(lambda: self._loop.run(other.aclose()))
            elif chat_model:
                writer = ChatModel(engine, _CHAT, args, ChatArgs())
            self._ways = TranslationPlan(self._recognizer, writer, written_by(writer, translation))
            self._resources = stack.pop_all()

    def transcribe(
        self,
        audio: Recording,
        *,
        sample_rate: int = SAMPLE_RATE,
        language: str | None = None,
        languages: Sequence[str] = (),
        language_per_utterance: bool = False,
        translate: bool = False,
        to_language: str | None = None,
        prompt: str = "",
        hotwords: str = "",
        dictation: bool = False,
        temperature: float = 0.0,
        seed: int | None = None,
        beam_size: int = 1,
        audio_track: TrackChoice = None,
        allow_damaged: bool = False,
        diarize: bool = False,
        min_speakers: int | None = None,
        max_speakers: int | None = None,
        known_speakers: Mapping[str, Recording] | None = None,
        channels: str = "mixed",
        channel_names: Sequence[str] = (),
        progress: Callable[[float, float | None], object] | None = None,
    ) -> Transcript:
        """Transcribe a file's path, a file's bytes, or an array of samples at `sample_rate`.

        `known_speakers` has a sample of each named voice, in any of those forms.
        `progress` is called, on this thread, with the seconds done and those expected in all.
        """
        if not 1 <= beam_size <= MAX_BEAMS or not 0 <= temperature <= 2:
            raise RequestError(f"beam_size must be 1 to {MAX_BEAMS}, and temperature 0 to 2.")
        if beam_size > 1 and temperature:
            raise RequestError("Beam search takes no temperature.")
        target = language_code(to_language) if to_language else ENGLISH if translate else None
        options = Options(
            **self._languages(language, languages, language_per_utterance, target),
            language_per_utterance=language_per_utterance,
            prompt=prompt,
            hotwords=hotwords,
            dictation=dictation,
            sampling=Sampling(max_tokens=UNCAPPED, temperature=temperature, seed=seed),
            beams=beam_size if beam_size > 1 else 0,
            times=True,
        )
        with contextlib.ExitStack() as stack:
            reading = {"track": audio_track, "allow_damaged": allow_damaged}
            source = stack.enter_context(_opened(audio, sample_rate, **reading))
            known = known_speakers or {}
            if (known and channels == "separate") or (channel_names and channels != "separate"):
                raise RequestError(
                    "Separate channels take channel_names, and mixed ones known_speakers."
                )
            speakers = Speakers(
                diarize=diarize,
                channels=channels,
                min_speakers=min_speakers,
                max_speakers=max_speakers,
                names=[*known, *channel_names],
                references=[stack.enter_context(_opened(r, sample_rate)) for r in known.values()],
            )
            parts = self._voice_detector, self._diarizer, source
            transcribe = functools.partial(speakers.transcription, *parts)
            transcription = in_language(target, self._ways, options, transcribe)
            reports = transcription.progress()
            try:
                while report := self._loop.run(_next(reports)):
                    if progress:
                        progress(report.seconds_done, transcription.audio.seconds)
            finally:
                self._loop.run(reports.aclose())
        return transcription.transcript

    def listen(
        self,
        chunks: Iterable[Chunk],
        *,
        sample_rate: int = SAMPLE_RATE,
        language: str | None = None,
        languages: Sequence[str] = (),
        prompt: str = "",
        hotwords: str = "",
        dictation: bool = False,
        diarize: bool = False,
    ) -> Iterator[Partial | Final]:
        """Recognise live audio: arrays of samples, or bytes of 16-bit mono PCM cut anywhere.

        Yields partials while someone speaks and a final after each pause. `chunks` is read on
        another thread, so it may block, as a microphone does.
        """
        if isinstance(chunks, str | bytes | os.PathLike) or getattr(chunks, "ndim", None) == 1:
            raise RequestError("`listen` takes chunks: give a whole recording to `transcribe`.")
        listening = StreamConfig(
            turns=TurnDetection(),
            **self._languages(language, languages),
            prompt=prompt,
            hotwords=hotwords,
            dictation=dictation,
            word_times=True,
            diarize=diarize,
        )
        if dictation:
            check_language(listening.language)
        if diarize:
            self._loop.run(self._diarizer.load())
        parts = self._recognizer, self._voice_detector, listening, LiveDiarization(self._diarizer)
        live = self._loop.run(LiveWords.start(lambda: Listener(*parts)))
        feeding = functools.partial(self._feed, live, _samples(chunks, sample_rate))
        threading.Thread(target=feeding, name="live-chunks", daemon=True).start()
        try:
            while event := self._loop.run(live.next()):
                yield event
        finally:
            with contextlib.suppress(EngineError):  # closed already
                self._loop.run(live.close())

    def close(self) -> None:
        """Free the model."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _languages(
        self,
        language: str | None,
        languages: Sequence[str],
        per_utterance: bool = False,
        target: str | None = None,
    ) -> dict[str, Any]:
        known, detecting = self._recognizer.languages, bool(languages) or per_utterance
        return {
            "language": known.to_decode(language, detecting=detecting, into=target),
            "languages": tuple(dict.fromkeys(map(known.code, languages))),
        }

    def _feed(self, live: LiveWords, blocks: Iterator[Samples]) -> None:
        try:
            for samples in blocks:
                self._loop.run(live.hear(samples))
            self._loop.run(live.hear(None))
        except BaseException as error:
            if not live.closed:
                live.fed.set_exception(error)
        else:
            live.fed.set_result(None)


async def _next(items: AsyncIterator[T]) -> T | None:
    return await anext(items, None)


@contextlib.contextmanager
def _opened(audio: Any, sample_rate: int, **reading: Any) -> Iterator[Audio]:
    if isinstance(audio, bytes | bytearray | memoryview):
        yield AudioFile(io.BytesIO(audio), **reading)
    elif isinstance(audio, str | os.PathLike):
        with Path(audio).open("rb") as file:
            yield AudioFile(file if file.seekable() else io.BytesIO(file.read()), **reading)
    elif isinstance(audio, Iterator):
        raise RequestError("An iterator of chunks is live audio: give it to `listen`.")
    else:
        yield AudioArray(audio, sample_rate)


def _samples(chunks: Iterable[Chunk], rate: int) -> Iterator[Samples]:
    reader, resampler = PcmReader(SAMPLE_RATE), Resampler(rate)
    for chunk in chunks:
        raw = isinstance(chunk, bytes | bytearray | memoryview)
        yield resampler.push(reader.push(bytes(chunk)) if raw else to_mono(np.asarray(chunk)))
    yield resampler.flush()
