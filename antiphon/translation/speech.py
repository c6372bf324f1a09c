"""Translation into English from the sound, by a speech model that was trained for it."""

import asyncio
import dataclasses
import itertools
from collections.abc import Awaitable, Callable, Sequence

from antiphon.asr.cutting import Stretch, frames
from antiphon.asr.dictation import apply_dictation
from antiphon.asr.language.tracker import is_written_in
from antiphon.asr.recognizer import Options, Prior, Recognizer
from antiphon.asr.router import Decoded, Router, with_available
from antiphon.asr.segments import Segment, TimedWord, segments_of, to_timed_words
from antiphon.asr.transcript import normalize, text_of

ENGLISH = "en"
_MIN_LENGTH = 0.25  # of a translation beside its source, in bytes
_MIN_COPIED_WORDS = 3  # fewer may be a name, which stays as it is
_RETRY_BEAMS = 5


class TranslatingRouter(Router):
    """Transcribes first, and then translates sentence by sentence, so that none can go missing.

    Speech in a language that `passes_through` stays as spoken, as does a sentence that fails.
    """

    def __init__(self, router: Router, passes_through: Callable[[str], Awaitable[bool]]) -> None:
        super().__init__(router.members)
        self.first_language, self._passes_through = router.first_language, passes_through

    async def decode(self, stretch: Stretch, options: Options, prior: Prior) -> Decoded:
        async def translate(segment: Segment, first: int, last: int) -> Sequence[TimedWord]:
            if await self._passes_through(segment.language):
                return segment.words
            audio = stretch.part(first, last)
            words = await translate_speech(self, audio, segment.text, segment.language, options)
            return words or segment.words

        plain = dataclasses.replace(options, translate=False, times=True)
        decoded = await super().decode(stretch, plain, prior)
        segments = segments_of(decoded.words)
        between = ((one.end + other.start) / 2 for one, other in itertools.pairwise(segments))
        cuts = [0, *(frames(time - stretch.start) for time in between), len(stretch.voice)]
        tasks = [asyncio.ensure_future(each) for each in map(translate, segments, cuts, cuts[1:])]
        try:
            results = await asyncio.gather(*tasks)
        finally:  # one failure ends them all
            for task in tasks:
                task.cancel()
        return decoded._replace(words=list(itertools.chain(*results)))


async def translate_speech(
    router: Router, audio: Stretch, source: str, language: str, options: Options
) -> list[TimedWord]:
    """Translate one sentence, whose transcript is `source`. If that fails, there are no words."""
    models = [m for m in router.members if m.translates and m.languages.knows(language)]
    if not (models and len(audio.samples)):
        return []
    return await with_available(
        models, lambda able: _translate(able[0], audio, source, language, options)
    )


async def _translate(
    model: Recognizer, audio: Stretch, source: str, language: str, options: Options
) -> list[TimedWord]:
    first = dataclasses.replace(options, translate=True, language=language, languages=())
    greedy = dataclasses.replace(first.sampling, temperature=0.0)
    retry = dataclasses.replace(first, beams=_RETRY_BEAMS, sampling=greedy, prompt="", hotwords="")
    for attempt in (first, retry):
        async with model.residency.use():
            hypothesis = await model.decode(audio, attempt, Prior(certain_voice=True))
        words = to_timed_words(hypothesis, audio, model.name)
        is_capped = hypothesis.finish_reason == "length"  # as the caller asked
        if is_capped or is_translation(text_of(words), source, language, ENGLISH):
            return apply_dictation(words, translated=True) if options.dictation else words
    return []


def is_translation(text: str, source: str, language: str, target: str) -> bool:
    """Whether a text is neither a mere scrap, nor still in the `language` of its source."""
    is_copy = normalize(text) == normalize(source) and len(source.split()) >= _MIN_COPIED_WORDS
    is_whole = len(text.encode()) >= _MIN_LENGTH * len(source.encode())
    is_unchanged = is_written_in(text, language) and not is_written_in(text, target)
    return is_whole and not (is_copy or is_unchanged)
