"""A recording's transcript in another language, segment for segment."""

import contextlib
import dataclasses
from collections.abc import AsyncGenerator

from antiphon.asr.recordings import BaseTranscription, Progress, RewrittenTranscription
from antiphon.asr.segments import Segment
from antiphon.engine.messages import Urgency
from antiphon.storage.checkpoints import Checkpoints
from antiphon.translation.plan import is_in
from antiphon.translation.timing import translated
from antiphon.translation.translator import Translator, Untranslatable

_ENOUGH_WORDS = 50  # to tell that a recording is not worth going on with


class Translation(RewrittenTranscription):
    """A segment that fails stays as it was spoken, and is marked. If most do, the whole fails."""

    def __init__(
        self,
        original: BaseTranscription,
        translator: Translator,
        urgency: Urgency,
        checkpoints: Checkpoints,
    ) -> None:
        super().__init__(original)
        self._translator, self._urgency = translator, urgency
        self._checkpoints = checkpoints
        self._words = self._words_left = 0
        self._failure: Untranslatable | None = None

    async def progress(self) -> AsyncGenerator[Progress, None]:
        """Whole segments, with the tokens that were heard for them."""
        done = 0.0
        async with contextlib.aclosing(self._original.progress()) as reports:
            async for report in reports:
                self.audio = self._original.audio
                for heard in report.segments:
                    segment = await self._translate(heard)
                    text = segment.text if self._segments else segment.text.lstrip()
                    self._segments.append(segment)
                    self._give_up_after(_ENOUGH_WORDS)
                    done = max(done, min(segment.end, report.seconds_done))
                    pieces = [piece for word in heard.words for piece in word.pieces]
                    yield Progress(done, text, pieces, [segment])
                yield Progress(done := max(done, report.seconds_done))
        self._give_up_after(0)

    async def _translate(self, segment: Segment) -> Segment:
        self._words += len(segment.words)
        if segment.words[0].decode.translated:
            return segment
        translator, key = self._translator, (len(self._segments), segment.text)

        async def translate() -> tuple[str, list[tuple[str, str]]]:
            text = await translator.translate(segment.text, segment.language, self._urgency)
            return text, list(translator.context)

        try:
            seconds = segment.end - segment.start
            text, translator.context = await self._checkpoints.recall(key, seconds, translate)
        except Untranslatable as failure:
            self._words_left += len(segment.words)
            self._failure = failure
            return dataclasses.replace(segment, untranslated=True)
        is_kept = is_in(segment.language, translator.target) or not text
        return segment if is_kept else translated(segment, text)

    def _give_up_after(self, words: int) -> None:
        if self._failure and self._words >= words and 2 * self._words_left > self._words:
            self._failure.param = "file" if self._failure.status == 400 else None
            raise self._failure
