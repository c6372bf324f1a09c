"""Translation into English from the sound, by a speech model that was trained for it."""

import asyncio
import dataclasses
import itertools
from collections.abc import Collection, Sequence

from antiphon.asr.cutting import Stretch, frames
from antiphon.asr.dictation import apply_dictation
from antiphon.asr.language.tracker import is_written_in
from antiphon.asr.recognizer import Options, Prior
from antiphon.asr.router import Decoded, Router
from antiphon.asr.segments import Segment, TimedWord, segments_of, to_timed_words
from antiphon.asr.transcript import normalize, text_of

ENGLISH = "en"
_MIN_LENGTH = 0.25  # of a translation beside its source, in bytes
_MIN_COPIED_WORDS = 3  # fewer may be a name, which stays as it is
_RETRY_BEAMS = 5


class TranslatingRouter(Router):
    """Transcribes first, and then translates sentence by sentence, so that none can go missing.

    Speech in the `passthrough` languages stays as it was spoken, as does a sentence that fails.
    """

    def __init__(self, router: Router, passthrough: Collection[str]) -> None:
        super().__init__(router.members)
        self.first_language, self._passthrough = router.first_language, passthrough

    async def decode(self, stretch: Stretch, options: Options, prior: Prior) -> Decoded:
        async def translate(segment: Segment, first: int, last: int) -> Sequence[TimedWord]:
            if segment.language in self._passthrough:
                return segment.words
            audio = stretch.part(first, last)
            words = await translate_speech(self, audio, segment.text, segment.language, options)
            return words or segment.words

        plain = dataclasses.replace(options, translate=False, times=True)
        decoded = await super().decode(stretch, plain, prior)
        segments = segments_of(decoded.words)
        between = ((one.end + other.start) / 2 for one, other in itertools.pairwise(segments))
        cuts = [0, *(frames(time - stretch.start) for time in between), len(stretch.voice)]
        results = await asyncio.gather(*map(translate, segments, cuts, cuts[1:]))
        return decoded._replace(words=list(itertools.chain(*results)))


async def translate_speech(
    router: Router, audio: Stretch, source: str, language: str, options: Options
) -> list[TimedWord]:
    """Translate one sentence, whose transcript is `source`. If that fails, there are no words."""
    model = next(member for member in router.members if member.translates)
    if not (model.languages.knows(language) and len(audio.samples)):
        return []
    first = dataclasses.replace(options, translate=True, language=language, languages=())
    greedy = dataclasses.replace(first.sampling, temperature=0.0)
    retry = dataclasses.replace(first, beams=_RETRY_BEAMS, sampling=greedy, prompt="", hotwords="")
    for attempt in (first, retry):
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
