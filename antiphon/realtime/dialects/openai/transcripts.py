"""The events that show a client what was said, in OpenAI's dialect."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from antiphon.asr.live.events import Failed, Final, Partial
from antiphon.asr.transcript import Word
from antiphon.errors import RequestError
from antiphon.realtime.commands import Event, Outputs, new_id
from antiphon.realtime.dialects.openai.conversation import ItemPart
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.translation.live import SourceText

_TRANSCRIPTION = "conversation.item.input_audio_transcription"


@dataclass(slots=True)
class InputTranscript:
    """The transcript of one utterance or clip, and the part of an item that it fills."""

    item_id: str = field(default_factory=lambda: new_id("item"))
    part: ItemPart = field(default_factory=lambda: ItemPart("input_audio", text=None))
    content_index: int = 0
    seconds: float = 0.0
    shown: bool = True  # False if its item is no part of the conversation
    source: str | None = None  # what was said, once that is being translated

    def report(
        self, event: Partial | Final | Failed | SourceText, setup: Setup, out: Outputs
    ) -> None:
        """Emit the client's events. Captions show what was said, even if the rest is translated."""
        if isinstance(event, Final | Failed):
            self.part.text = event.text if isinstance(event, Final) else ""
            self.part.language = event.language if isinstance(event, Final) else None
        if not self.shown:
            return
        said = event.event if isinstance(event, SourceText) else event
        if setup.captions and self.source is None and not isinstance(said, Failed):
            out.emit("antiphon.caption", item_id=self.item_id, **_caption(said))
        source = {} if self.source is None else {"source_transcript": self.source}
        place = {"item_id": self.item_id, "content_index": self.content_index}
        match event:
            case SourceText(_, Final(text=text)):
                self.source = text
            case Failed(_, message):
                error = {"type": "transcription_error", "code": "server_error", "message": message}
                out.emit(f"{_TRANSCRIPTION}.failed", **place, error=error, **source)
            case Partial(_, stable) if stable and setup.transcribes:
                delta = "".join(word.text for word in stable)
                out.emit(f"{_TRANSCRIPTION}.delta", **place, delta=delta, **_scores(stable, setup))
            case Final(_, words, language) if setup.transcribes:
                speakers = [word.speaker for word in words if word.speaker]
                for segment in _segments(words):
                    out.emit(f"{_TRANSCRIPTION}.segment", **place, **segment)
                if event.speaker_failure:
                    failure = RequestError(
                        event.speaker_failure, status=503, code="model_not_found"
                    )
                    out.emit_error(failure)
                out.emit(
                    f"{_TRANSCRIPTION}.completed",
                    **place,
                    transcript=event.text,
                    **source,
                    usage={"type": "duration", "seconds": round(self.seconds, 3)},
                    languages=[{"code": language}] if language else [],
                    **({"model": event.model} if event.model else {}),
                    **({"speaker": statistics.mode(speakers)} if speakers else {}),
                    **_scores(words, setup),
                )


def _segments(words: Sequence[Word]) -> Iterator[Event]:
    """Yield a segment for each run of one speaker's words."""
    for speaker, run in itertools.groupby(words, lambda word: word.speaker):
        if speaker and (own := list(run)):
            yield {
                "id": new_id("seg"),
                "speaker": speaker,
                "start": round(own[0].start or 0, 3),
                "end": round(own[-1].end or 0, 3),
                "text": "".join(word.text for word in own),
            }


def _caption(event: Partial | Final) -> Event:
    if isinstance(event, Final):
        words = _timed(event.words)
        return {"final": True, "stable": words, "tentative": [], "language": event.language}
    stable, tentative = _timed(event.stable), _timed(event.tentative)
    return {"final": False, "stable": stable, "tentative": tentative, "language": None}


def _timed(words: Sequence[Word]) -> list[Event]:
    return [
        {"text": w.text, "start": w.start and round(w.start, 3), "end": w.end and round(w.end, 3)}
        for w in words
    ]


def _scores(words: Sequence[Word], setup: Setup) -> Event:
    if not setup.logprobs:
        return {}
    return {
        "logprobs": [
            {"token": data.decode(errors="replace"), "bytes": list(data), "logprob": logprob}
            for word in words
            for _, data, logprob in word.pieces
        ]
    }
