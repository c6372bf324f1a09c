"""Builds the transcription of a recording from its options, for every interface."""

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import AsyncGenerator
from typing import IO, Any, TypeVar

from antiphon.asr.channels import SeparateChannels
from antiphon.asr.language.codes import Languages
from antiphon.asr.recognizer import Options
from antiphon.asr.recordings import BaseTranscription, Progress, Transcription
from antiphon.asr.segments import Transcript
from antiphon.audio.files import Audio, AudioFile
from antiphon.caller import UsageMeter
from antiphon.config.transcription import SpeechOptions, TranscriptionOptions, unsupported
from antiphon.diarize.diarizer import Diarization
from antiphon.formatting.formatter import check_formatting
from antiphon.formatting.recordings import FormattedTranscription
from antiphon.runtime import metrics
from antiphon.runtime.models import Models
from antiphon.storage.checkpoints import NO_CHECKPOINTS, Checkpoints
from antiphon.translation.plan import ENGLISH, is_in, language_code
from antiphon.translation.recordings import Translation
from antiphon.translation.translator import Translator

S = TypeVar("S", bound=SpeechOptions)

SPEAKERS = "speakers"  # the name of the diarization's checkpoints


def audio_of(models: Models, file: IO[bytes], options: TranscriptionOptions) -> AudioFile:
    limit = models.settings.uploads.max_upload_seconds
    return AudioFile(file, limit, track=options.audio_track, allow_damaged=options.allow_damaged)


def transcribe(
    models: Models,
    audio: Audio,
    options: TranscriptionOptions,
    decoding: Options,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> "MeteredTranscription":
    """Return a transcription that is ready to run, or refuse what the models cannot do.

    `decoding` has what the interface itself decides, such as the urgency and whether words need
    times.
    """
    plan, names = models.translation_plan(options.model), options.known_speaker_names
    decoding = _decoder_options(options, decoding, plan.router.languages)

    router, target, translator = plan.router, decoding.to_language, None
    if target and not all(is_in(c, target) for c in decoding.wanted or router.languages.codes):
        router, translator = plan.router_for(target, decoding.wanted), Translator(plan, target)
        # All formats get times, so that they have the same segments.
        decoding = dataclasses.replace(decoding, times=True, translate=router is not plan.router)

    channels = map(checkpoints.within, itertools.count())

    def of_channel(channel: Audio, diarization: Diarization | None = None) -> BaseTranscription:
        work = Transcription(
            router, models.voice_detector, channel, decoding, diarization, next(channels)
        )
        return FormattedTranscription(work, decoding)

    work: BaseTranscription
    if options.channels == "separate":
        by_voice = options.known_speaker_references or options.voice_prints
        finder = Diarization(models.diarizer, audio, options) if by_voice else None
        work = SeparateChannels(of_channel, audio, names, finder)
    elif options.labels_speakers:
        work = of_channel(
            audio, Diarization(models.diarizer, audio, options, checkpoints.within(SPEAKERS))
        )
    else:
        work = of_channel(audio)
    if translator:
        work = Translation(work, translator, decoding.urgency, checkpoints.within("translation"))
    return MeteredTranscription(work, decoding, models.caller.usage)


def with_language_codes(options: S, known: Languages, *, detecting: bool = False) -> S:
    """Return the options with codes for the languages' names. A `language` of None detects it."""
    target = language_code(options.to_language) if options.to_language else None
    detecting |= bool(options.languages)
    language = known.to_decode(options.language, detecting=detecting, into=target)
    languages = tuple({known.code(name, "languages"): None for name in options.languages})
    coded = dataclasses.replace(options, language=language, languages=languages, to_language=target)
    check_formatting(coded)
    return coded


class MeteredTranscription(BaseTranscription):
    """Counts as much audio and as many words as were done, even if the caller leaves."""

    def __init__(self, work: BaseTranscription, options: Options, usage: UsageMeter) -> None:
        self.audio, self.options = work.audio, options
        self._work, self._usage = work, usage

    @property
    def seconds_decoded(self) -> float:
        return self._work.seconds_decoded

    @property
    def transcript(self) -> Transcript:
        return self._work.transcript

    async def progress(self) -> AsyncGenerator[Progress, None]:
        try:
            async with contextlib.aclosing(self._work.progress()) as reports:
                async for report in reports:
                    self.audio = self._work.audio
                    yield report
        finally:
            transcript = self.transcript
            self._usage.count_audio(transcript.duration, "upload")
            for model, count in Counter(word.model for word in transcript.words).items():
                metrics.WORDS.labels(model).inc(count)


def _decoder_options(options: TranscriptionOptions, base: Options, known: Languages) -> Options:
    per_utterance = options.language_detection == "utterance"
    target = options.to_language or (ENGLISH if options.translate else None)
    shared: dict[str, Any] = options.speech_options | {"model": None, "to_language": target}
    decoding = dataclasses.replace(
        base,
        **shared,
        language_per_utterance=per_utterance,
        sampling=dataclasses.replace(
            base.sampling, temperature=options.temperature, seed=options.seed
        ),
        beams=options.beam_size,
        times=base.times or options.labels_speakers,
    )
    decoding = with_language_codes(decoding, known, detecting=per_utterance)
    if decoding.language and per_utterance:
        raise unsupported("language", "To detect each utterance's, give `languages` instead.")
    return decoding
