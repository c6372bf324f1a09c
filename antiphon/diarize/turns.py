"""Assigns phrases to speakers' turns, for a whole recording or as a stream goes on."""

from collections.abc import Iterable, Sequence

import numpy as np

from antiphon.audio.turns import SpeakerTurn
from antiphon.config.transcription import MAX_SPEAKERS
from antiphon.diarize.phrases import Phrase
from antiphon.diarize.voices import SpeakerEmbedding, closest, cluster, similarity

Phrases = Sequence[Sequence[Phrase]]  # of each excerpt

_SLOT_SECONDS = 1.25  # a phrase of this length counts as much as its slot's other phrases
_OVERLAP = 0.3  # share of a phrase that must be under another for the two to be two people's
_MAX_PAUSE = 0.5  # seconds of pause that do not end a turn
_KNOWN_THRESHOLD = 0.45  # the similarity from which a voice is a known speaker's
_MIN_NEW_SPEECH = 1.0  # seconds of live speech that can introduce a speaker
_MIN_OVERLAPPED_SHARE = 0.02  # share of all speech that a voice needs if it is never heard alone


def embeddings_of(phrases: Phrases) -> list[SpeakerEmbedding]:
    return [phrase.voice for own in phrases for phrase in own]


def recording_turns(
    phrases: Phrases, known: Sequence[SpeakerEmbedding], min_speakers: int, max_speakers: int
) -> list[SpeakerTurn]:
    voices = cluster(embeddings_of(phrases), min_speakers, max_speakers)
    turns = [turn for own in phrases for turn in _attributed(own, voices)]
    unvoiced = [turn for turn in turns if turn.speaker == len(voices)]
    if len(voices) == max_speakers or _seconds(unvoiced) < _MIN_OVERLAPPED_SHARE * _seconds(turns):
        turns = [turn for turn in turns if turn.speaker < len(voices)]
    names = [*(closest(voice, known, _KNOWN_THRESHOLD) for voice in voices), None]
    numbers = [len(known) + index if name is None else name for index, name in enumerate(names)]
    return _joined(turn._replace(speaker=numbers[turn.speaker]) for turn in turns)


class SpeakerTracker:
    """Tracks the speakers of one live session, so that each keeps its number."""

    def __init__(self) -> None:
        self._voices: list[SpeakerEmbedding] = []

    def turns(self, phrases: Phrases) -> list[SpeakerTurn]:
        voices = self._voices
        for voice in cluster(embeddings_of(phrases)):
            can_be_new = voice.seconds >= _MIN_NEW_SPEECH and len(voices) < MAX_SPEAKERS
            index = closest(voice, voices, _KNOWN_THRESHOLD if can_be_new else -np.inf)
            if index is None:
                index = len(voices)
                voices.append(voice)
            else:
                voices[index] = voices[index].joined(voice)
        turns = (turn for own in phrases for turn in _attributed(own, voices))
        return _joined(turn for turn in turns if turn.speaker < len(voices))


def _attributed(phrases: Sequence[Phrase], voices: Sequence[SpeakerEmbedding]) -> list[SpeakerTurn]:
    """Assigns one excerpt's phrases. One that overlaps every speaker gets the next number."""
    if not phrases:
        return []
    similarities = similarity([phrase.voice for phrase in phrases], voices)
    weights = np.array([phrase.voice.seconds + 0.01 for phrase in phrases])
    slots = np.array([phrase.slot for phrase in phrases])
    scores = [
        weight * own
        + _SLOT_SECONDS * np.average(similarities[slots == slot], 0, weights[slots == slot])
        for own, weight, slot in zip(similarities, weights, slots, strict=True)
    ]
    turns: list[SpeakerTurn] = []
    for index in sorted(range(len(phrases)), key=lambda index: -scores[index].max()):
        start, end, *_ = phrases[index]
        over = (
            t for t in turns if min(end, t.end) - max(start, t.start) > _OVERLAP * (end - start)
        )
        busy = {turn.speaker for turn in over}
        free = (speaker for speaker in np.argsort(-scores[index]).tolist() if speaker not in busy)
        turns.append(SpeakerTurn(start, end, next(free, len(voices))))
    return turns


def _joined(turns: Iterable[SpeakerTurn]) -> list[SpeakerTurn]:
    joined: list[SpeakerTurn] = []
    for turn in sorted(turns, key=lambda turn: (turn.speaker, turn.start)):
        last = joined[-1] if joined else None
        if last and last.speaker == turn.speaker and turn.start - last.end < _MAX_PAUSE:
            joined[-1] = last._replace(end=max(last.end, turn.end))
        else:
            joined.append(turn)
    return sorted(joined)


def _seconds(turns: Iterable[SpeakerTurn]) -> float:
    return sum(turn.end - turn.start for turn in turns)
