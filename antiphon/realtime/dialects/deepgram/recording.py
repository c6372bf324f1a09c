"""Builds Deepgram's response for a whole recording."""

import dataclasses
from collections.abc import Iterator, Sequence

from antiphon.asr.output.paragraphs import paragraphs_of, runs_of, sentences_of
from antiphon.asr.segments import Segment, Transcript
from antiphon.realtime.commands import new_id
from antiphon.realtime.dialects.deepgram.formatter import Json, ResultFormatter
from antiphon.realtime.dialects.deepgram.query import ListenQuery


@dataclasses.dataclass
class RecordingReply:
    query: ListenQuery
    formatter: ResultFormatter

    def of(self, channels: Sequence[Transcript], sha256: str) -> Json:
        channels = list(map(self._numbered, channels))
        results: Json = {"channels": list(map(self._channel, channels))}
        if self.query.utterances:
            found = [u for at, each in enumerate(channels) for u in self._utterances(at, each)]
            results["utterances"] = sorted(found, key=lambda utterance: utterance["start"])
        seconds = max(each.duration for each in channels)
        metadata = self.formatter.metadata(sha256, seconds, len(channels))
        return {"metadata": metadata, "results": results}

    def _numbered(self, transcript: Transcript) -> Transcript:
        segments = (Segment(tuple(self.formatter.numbered(s.words))) for s in transcript.segments)
        return dataclasses.replace(transcript, segments=tuple(segments))

    def _channel(self, transcript: Transcript) -> Json:
        alternative = self.formatter.alternative(transcript.words)
        if self.query.paragraphs or self.query.smart_format:
            alternative["paragraphs"] = self._paragraphs(transcript)
        detected = {"detected_language": transcript.language} if self.query.detects else {}
        return {"alternatives": [alternative], **(detected if transcript.language else {})}

    def _utterances(self, channel: int, transcript: Transcript) -> Iterator[Json]:
        for run in runs_of(transcript.words, self.query.utt_split):
            said = self.formatter.alternative(run)
            if said["words"]:
                yield said | _span(said["words"]) | {"channel": channel, "id": new_id("utt")}

    def _paragraphs(self, transcript: Transcript) -> Json:
        paragraphs, text = [], ""
        for group in paragraphs_of(sentences_of(transcript.segments)):
            every = [self.formatter.alternative(each.words) for each in group]
            if said := [each for each in every if each["words"]]:
                words = [word for each in said for word in each["words"]]
                sentences = [
                    {"text": s["transcript"], "start": w[0]["start"], "end": w[-1]["end"]}
                    for s in said
                    if (w := s["words"])
                ]
                paragraphs.append({"sentences": sentences, "num_words": len(words), **_span(words)})
                label = f"Speaker {words[0]['speaker']}: " if "speaker" in words[0] else ""
                text += f"\n{label}{' '.join(each['transcript'] for each in said)}\n"
        return {"transcript": text.rstrip(), "paragraphs": paragraphs}


def _span(words: Sequence[Json]) -> Json:
    speaker = {"speaker": words[0]["speaker"]} if "speaker" in words[0] else {}
    return {"start": words[0]["start"], "end": words[-1]["end"], **speaker}
