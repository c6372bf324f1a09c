"""Speech to text in this process, without a server."""

import contextlib
import dataclasses
import functools
import inspect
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
from antiphon.asr.recognizer import Options
from antiphon.asr.segments import Transcript
from antiphon.audio.files import Audio, AudioArray, AudioFile, to_mono
from antiphon.audio.pcm import SAMPLE_RATE, PcmReader, Resampler, Samples
from antiphon.config import flags
from antiphon.config.engine import AsyncEngineArgs
from antiphon.config.models import (
    NO_MODEL,
    RemoteChatArgs,
    SpeakerArgs,
    SpeechArgs,
    TranslationArgs,
)
from antiphon.config.settings import Settings
from antiphon.config.transcription import SpeechOptions, TranscriptionOptions
from antiphon.diarize.diarizer import LiveDiarization
from antiphon.diarize.prints import is_print
from antiphon.errors import EngineError, RequestError
from antiphon.offline.background import BackgroundLoop
from antiphon.offline.live import LiveWords
from antiphon.runtime.models import Models
from antiphon.runtime.transcription import transcribe, with_language_codes

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Recording = str | os.PathLike[str] | bytes | npt.NDArray[Any]
KnownSpeakers = Mapping[str, Recording] | Iterable[tuple[str, Recording]]
Chunk = bytes | npt.NDArray[Any]

_CHAT_TOKENS = 2048  # a sentence to translate and its context need no more room
_MODEL_ARGS = SpeechArgs, SpeakerArgs, RemoteChatArgs, TranslationArgs


def _with_keywords(*classes: type) -> Callable[[F], F]:
    """List the options of these dataclasses in a method's signature, for `help` to show."""

    def decorate(method: F) -> F:
        *named, rest = inspect.signature(method).parameters.values()
        named += [
            inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
            for options in classes
            for field in dataclasses.fields(options)
            if not field.name.startswith("known_speaker_")
        ]
        method.__signature__ = inspect.Signature([*named, rest])  # type: ignore[attr-defined]
        return method

    return decorate


class Transcriber:
    """Speech models, loaded once. Its methods block, and several threads may share it.

    A `chat_model`, or the server at `chat_url`, is for translating.
    `options` are the server's for those models, such as `default_language=`, and those of
    `EngineArgs`, such as `device=` and `quantization=`.
    """

    @_with_keywords(*_MODEL_ARGS)
    def __init__(
        self,
        model: str | os.PathLike[str] = SpeechArgs.speech_model,
        *,
        chat_model: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        options = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in options.items()}
        names = {name for args in _MODEL_ARGS for name in flags.names(args)}
        own = {name: options.pop(name) for name in names & options.keys()}
        own = {"speech_model": os.fspath(model), "voice": "none", "turn_model": "none"} | own
        options.setdefault("disable_log_stats", True)
        chat = NO_MODEL
        if chat_model and not own.get("chat_url"):
            chat = options["model"] = os.fspath(chat_model)
            options.setdefault("max_model_len", _CHAT_TOKENS)
        settings = flags.build(Settings, own | {"chat_model": chat})
        engine = AsyncEngineArgs.from_keywords(**options)
        with contextlib.ExitStack() as stack:
            self._models = Models(dataclasses.replace(settings, engine=engine))
            stack.callback(self._models.close)
            self._loop = stack.enter_context(contextlib.closing(BackgroundLoop()))
            if remote := self._models.remote():
                stack.callback(lambda: self._loop.run(remote.aclose()))
            self._resources = stack.pop_all()

    @_with_keywords(TranscriptionOptions)
    def transcribe(
        self,
        audio: Recording,
        *,
        sample_rate: int = SAMPLE_RATE,
        language_per_utterance: bool = False,
        known_speakers: KnownSpeakers | None = None,
        channel_names: Sequence[str] = (),
        progress: Callable[[float, float | None], object] | None = None,
        **options: Any,
    ) -> Transcript:
        """Transcribe a file's path, a file's bytes, or an array of samples at `sample_rate`.

        `options` are those of `TranscriptionOptions`, such as `language=` and `diarize=`.
        `known_speakers` has for each name a voice print, or a sample in any of a recording's forms.
        `progress` is called, on this thread, with the seconds done and those expected in all.
        """
        names, references = _unzipped(known_speakers)
        if channel_names and (names or options.get("channels") != "separate"):
            raise RequestError("channel_names need channels='separate', and no known_speakers.")
        options |= {"language_detection": "utterance"} if language_per_utterance else {}
        with contextlib.ExitStack() as stack:
            chosen = TranscriptionOptions(
                **options,
                known_speaker_names=(*names, *channel_names),
                known_speaker_references=tuple(
                    each if is_print(each) else stack.enter_context(_opened(each, sample_rate))
                    for each in references
                ),
            )
            reading = {"track": chosen.audio_track, "allow_damaged": chosen.allow_damaged}
            source = stack.enter_context(_opened(audio, sample_rate, **reading))
            work = transcribe(self._models, source, chosen, Options(times=True))
            reports = work.progress()
            try:
                while report := self._loop.run(_next(reports)):
                    if progress:
                        progress(report.seconds_done, work.audio.seconds)
            finally:
                self._loop.run(reports.aclose())
        return work.transcript

    @_with_keywords(SpeechOptions)
    def listen(
        self,
        chunks: Iterable[Chunk],
        *,
        sample_rate: int = SAMPLE_RATE,
        known_speakers: KnownSpeakers | None = None,
        **options: Any,
    ) -> Iterator[Partial | Final]:
        """Recognise live audio: arrays of samples, or bytes of 16-bit mono PCM cut anywhere.

        Yields partials while someone speaks and a final after each pause. `chunks` is read on
        another thread, so it may block, as a microphone does. `options` are those of
        `SpeechOptions`, but for `to_language`. `known_speakers` has a voice print for each name.
        """
        if isinstance(chunks, str | bytes | os.PathLike) or getattr(chunks, "ndim", None) == 1:
            raise RequestError("`listen` takes chunks: give a whole recording to `transcribe`.")
        models, (names, prints) = self._models, _unzipped(known_speakers)
        options |= {"diarize": True} if names else {}
        given = SpeechOptions(**options, known_speaker_names=names, known_speaker_references=prints)
        if given.to_language:
            raise RequestError("`listen` does not translate; `transcribe` does.")
        given = with_language_codes(given, models.recognizer(given.model).languages)
        given = dataclasses.replace(given, model=models.catalog.speech_model(given.model))
        config = StreamConfig(TurnDetection(), **given.speech_options, word_times=True)
        if config.dictation:
            check_language(config.language)
        if config.diarize:
            self._loop.run(models.diarizer.load())
            models.diarizer.known_voices(config)  # refuses a bad print before any audio is read
        follower = LiveDiarization(models.diarizer)
        live = self._loop.run(LiveWords.start(lambda: models.listener(config, follower)))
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

    def _feed(self, live: LiveWords, blocks: Iterator[Samples]) -> None:
        try:
            for samples in blocks:
                self._loop.run(live.feed(samples))
            self._loop.run(live.feed(None))
        except BaseException as error:
            if not live.closed:
                live.fed.set_exception(error)
        else:
            live.fed.set_result(None)


def _unzipped(known: KnownSpeakers | None) -> tuple[tuple[str, ...], tuple[Recording, ...]]:
    pairs = list(known.items() if isinstance(known, Mapping) else known or ())
    return tuple(name for name, _ in pairs), tuple(reference for _, reference in pairs)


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
