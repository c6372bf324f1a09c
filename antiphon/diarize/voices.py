"""Clusters speaker embeddings."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from antiphon.config.transcription import MAX_SPEAKERS
from antiphon.diarize.models import Floats

MERGE_THRESHOLD = 0.5  # the similarity from which two groups are one speaker
MIN_SPEECH = 2.0  # seconds of speech that make a speaker

_NOISE = 1.0  # seconds of speech whose embedding is half voice and half noise
_LINE = 0.3  # the similarity that a telephone's band alone gives to two people's voices
# Someone who laughs or mimics is less like their usual self. So a voice with no more than these
# seconds, and this share of those of one that it resembles, is taken for that one.
_MINOR_SECONDS, _MINOR_SHARE, _MINOR_THRESHOLD = 60.0, 0.05, 0.3
_MAX_GROUPS = 256  # groups while clustering, so that its time grows only with the recording


class SpeakerEmbedding(NamedTuple):
    """The dot product of two vectors is their similarity: near 1 for one speaker, 0 for two."""

    vector: Floats
    seconds: float  # of clean speech, which is its weight in a group
    narrowband: float = 0.0  # the share of that speech that has a telephone's band

    @classmethod
    def of(
        cls, embedding: Floats, duration: float, seconds: float, narrowband: bool = False
    ) -> Self:
        """Scales an embedding up, as noise shrinks the similarities of a short `duration`."""
        return cls(embedding * (1 + _NOISE / duration) ** 0.5, seconds, float(narrowband))

    def normalized(self) -> "SpeakerEmbedding":
        """Returns it scaled so that the voice in it, without the noise, has a length of 1."""
        power = float((self.vector**2).sum()) - _NOISE / max(self.seconds, 1.0)
        return self._replace(vector=self.vector / max(power, 0.5) ** 0.5)

    def joined(self, other: "SpeakerEmbedding") -> "SpeakerEmbedding":
        seconds = self.seconds + other.seconds
        share = other.seconds / seconds if seconds else 0.5
        vector = self.vector + share * (other.vector - self.vector)
        narrowband = self.narrowband + share * (other.narrowband - self.narrowband)
        return SpeakerEmbedding(vector, seconds, narrowband)


def similarity(these: Sequence[SpeakerEmbedding], those: Sequence[SpeakerEmbedding]) -> Floats:
    # einsum, because a matrix product would wake the BLAS threads and take the engine's cores.
    return np.einsum("ad,bd->ab", [p.vector for p in these], [p.vector for p in those])


def without_line(alike: float, one: SpeakerEmbedding, other: SpeakerEmbedding) -> float:
    """Returns a similarity less the part that two voices owe to being both on a telephone."""
    line = _LINE * one.narrowband * other.narrowband
    return (alike - line) / (1 - line)


def closest(
    voice: SpeakerEmbedding, others: Sequence[SpeakerEmbedding], threshold: float
) -> int | None:
    """Returns the index of the most similar embedding, if it reaches the threshold."""
    if not others:
        return None
    pairs = zip(similarity([voice], others)[0], others, strict=True)
    scores = [without_line(alike, voice, other) for alike, other in pairs]
    return int(np.argmax(scores)) if max(scores) >= threshold else None


def cluster(
    embeddings: Sequence[SpeakerEmbedding], min_speakers: int = 1, max_speakers: int = MAX_SPEAKERS
) -> list[SpeakerEmbedding]:
    """Returns the speakers, the most heard first. There may be fewer than `min_speakers`."""
    groups: list[SpeakerEmbedding] = []
    for each in [each for each in embeddings if each.seconds] or embeddings:
        groups.append(each)
        if len(groups) > _MAX_GROUPS:
            groups, _ = next(itertools.islice(_merges(groups), _MAX_GROUPS // 2, None))
    voices: list[SpeakerEmbedding] = []
    for merged, nearest in _merges(groups):
        ranked = sorted(merged, key=lambda group: -group.seconds)
        found = [group for group in ranked if group.seconds >= MIN_SPEECH] or ranked[:1]
        if len(found) >= min(min_speakers, len(voices)):
            voices = found
        if nearest < MERGE_THRESHOLD:
            break
    for index in reversed(range(1, len(voices))):
        if len(voices) > min_speakers and _is_minor(voices[index], voices[:index]):
            del voices[index]
    voices = next((merged for merged, _ in _merges(voices) if len(merged) <= max_speakers), [])
    return sorted(voices, key=lambda voice: -voice.seconds)


def _is_minor(voice: SpeakerEmbedding, others: Sequence[SpeakerEmbedding]) -> bool:
    larger = [other for other in others if voice.seconds <= _MINOR_SHARE * other.seconds]
    return voice.seconds <= _MINOR_SECONDS and closest(voice, larger, _MINOR_THRESHOLD) is not None


def _merges(groups: Sequence[SpeakerEmbedding]) -> Iterator[tuple[list[SpeakerEmbedding], float]]:
    """Yields each step of average linkage: the groups, and the similarity of the next merge."""
    if not groups:
        return
    similarities = similarity(groups, groups)
    np.fill_diagonal(similarities, -np.inf)
    while True:
        yield list(groups), float(similarities.max())
        if len(groups) == 1:
            return
        kept, lost = sorted(divmod(int(similarities.argmax()), len(similarities)))
        joined = groups[kept].joined(groups[lost])
        groups = [joined if i == kept else group for i, group in enumerate(groups) if i != lost]
        similarities = np.delete(np.delete(similarities, lost, 0), lost, 1)
        similarities[kept] = similarities[:, kept] = similarity([joined], groups)[0]
        similarities[kept, kept] = -np.inf
