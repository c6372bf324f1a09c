"""Assigns phrases to speakers' turns, for a whole recording or as a stream goes on."""

from collections.abc import Iterable, Sequence

import numpy as np

from antiphon.audio.turns import SpeakerTurn
from antiphon.config.transcription import MAX_SPEAKERS
from antiphon.diarize.counting import find_voices
from antiphon.diarize.phrases import Phrase, Phrases
from antiphon.diarize.prints import KnownVoices
from antiphon.diarize.voices import SpeakerEmbedding, closest, similarity

_SLOT_SECONDS = 1.25  # a phrase of this length counts as much as its slot's other phrases
_OVERLAP = 0.3  # share of a phrase that must be under another for the two to be two people's
_MAX_PAUSE = 0.5  # seconds of pause that do not end a turn
_SAME_THRESHOLD = 0.45  # the similarity from which a live voice is an earlier speaker's
_MIN_NEW_SPEECH = 1.0  # seconds of live speech that can introduce a speaker
_MIN_OVERLAPPED_SHARE = 0.02  # share of all speech that a voice needs if it is never heard alone
_DOUBLE_THRESHOLD = 0.85  # the similarity from which such a voice is a speaker, counted twice


def recording_turns(
    phrases: Phrases, min_speakers: int, max_speakers: int
) -> tuple[list[SpeakerTurn], list[SpeakerEmbedding]]:
    """Returns the turns, and their speakers' voices. One who is never heard alone has none."""
    voices = find_voices(phrases, min_speakers, max_speakers)
    turns = [turn for own in phrases for turn in _attributed(own, voices)]
    unvoiced = [turn for turn in turns if turn.speaker == len(voices)]
    if len(voices) == max_speakers or _seconds(unvoiced) < _MIN_OVERLAPPED_SHARE * _seconds(turns):
        turns = [turn for turn in turns if turn.speaker < len(voices)]
    return _joined(turns), voices


class SpeakerTracker:
    """Tracks the speakers of one live session, so that each keeps its number."""

    def __init__(self) -> None:
        self.known = KnownVoices()
        self.voices: list[SpeakerEmbedding] = []

    def turns(self, phrases: Phrases) -> list[SpeakerTurn]:
        for voice in find_voices(phrases):
            if (index := self._speaker_of(voice)) is None:
                self.voices.append(voice)
            else:
                self.voices[index] = self.voices[index].joined(voice)
        turns = (turn for own in phrases for turn in _attributed(own, self.voices))
        return _joined(turn for turn in turns if turn.speaker < len(self.voices))

    def _speaker_of(self, voice: SpeakerEmbedding) -> int | None:
        if voice.seconds < _MIN_NEW_SPEECH or len(self.voices) == MAX_SPEAKERS:
            return closest(voice, self.voices, -np.inf)
        # Two known people stay two, however alike they are.
        [name], names = self.known.identify([voice]), self.known.identify(self.voices)
        if name is not None and name in names:
            return names.index(name)
        free = [index for index, other in enumerate(names) if name is None or other is None]
        index = closest(voice, [self.voices[index] for index in free], _SAME_THRESHOLD)
        return None if index is None else free[index]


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
        start, end, _, voice = phrases[index]
        over = (
            t for t in turns if min(end, t.end) - max(start, t.start) > _OVERLAP * (end - start)
        )
        busy = {turn.speaker for turn in over}
        free = (speaker for speaker in np.argsort(-scores[index]).tolist() if speaker not in busy)
        speaker = next(free, len(voices))
        if speaker < len(voices) or closest(voice, voices, _DOUBLE_THRESHOLD) is None:
            turns.append(SpeakerTurn(start, end, speaker))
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
