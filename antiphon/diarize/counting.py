"""Finds who is in some speech: clusters its phrases, and splits a cluster that holds two people.

One room or line can make two people as alike as one person is on two days, so no fixed similarity
parts them. A split compares a cluster's halves with each other and with themselves instead, and
asks the segmentation model, which heard them side by side.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from antiphon.config.transcription import MAX_SPEAKERS
from antiphon.diarize.phrases import Phrases
from antiphon.diarize.voices import (
    MERGE_THRESHOLD,
    MIN_SPEECH,
    SpeakerEmbedding,
    cluster,
    similarity,
    without_line,
)

_MAX_RATIO = 0.85  # of the similarity between two people to that within each, at most
# Of the excerpts that have both halves, the segmenter must part them in so many, and this share.
# It parts a reader from a character whom they act now and then, too.
_MIN_PARTED, _MIN_PARTED_SHARE = 2, 0.3
_STEPS = 8  # of each search for the halves


class _Member(NamedTuple):
    excerpt: int
    slot: int
    voice: SpeakerEmbedding


def find_voices(
    phrases: Phrases, min_speakers: int = 1, max_speakers: int = MAX_SPEAKERS
) -> list[SpeakerEmbedding]:
    """Returns the speakers, the most heard first. There may be fewer than `min_speakers`."""
    embeddings = [phrase.voice for own in phrases for phrase in own]
    voices = _split(cluster(embeddings, 1, max_speakers), phrases, max_speakers)
    if len(voices) < min_speakers:
        return cluster(embeddings, min_speakers, max_speakers)
    return voices


def _split(
    voices: Sequence[SpeakerEmbedding], phrases: Phrases, max_speakers: int
) -> list[SpeakerEmbedding]:
    members = [
        _Member(excerpt, phrase.slot, phrase.voice)
        for excerpt, own in enumerate(phrases)
        for phrase in own
        if phrase.voice.seconds
    ]
    if not members:
        return list(voices)
    nearest = similarity([member.voice for member in members], voices).argmax(axis=1)
    groups = [
        (voice, [member for member, own in zip(members, nearest, strict=True) if own == index])
        for index, voice in enumerate(voices)
    ]
    found: list[SpeakerEmbedding] = []
    while groups:
        voice, own = groups.pop(0)
        halves = _halves(own) if len(found) + len(groups) + 2 <= max_speakers else None
        if halves and _are_two_people(*halves):
            groups += [(_centroid(half), half) for half in halves]
        else:
            found.append(voice)
    return sorted(found, key=lambda voice: -voice.seconds)


def _halves(members: Sequence[_Member]) -> tuple[list[_Member], list[_Member]] | None:
    """Divides phrases across their principal axis, and refines the halves by 2-means."""
    if len(members) < 4:
        return None
    vectors = np.array([member.voice.vector for member in members])
    weights = np.array([member.voice.seconds for member in members])
    vectors = vectors - np.average(vectors, 0, weights)
    axis = vectors[weights.argmax()]
    for _ in range(4 * _STEPS):  # power iteration, since an SVD would wake the BLAS threads
        axis = np.einsum("p,pd->d", weights * np.einsum("pd,d->p", vectors, axis), vectors)
        axis /= np.abs(axis).max() or 1
    side = np.einsum("pd,d->p", vectors, axis) > 0
    for _ in range(_STEPS):
        if side.all() or not side.any():
            return None
        one, other = (np.average(vectors[own], 0, weights[own]) for own in (side, ~side))
        side = np.einsum("pd,d->p", vectors - (one + other) / 2, one - other) > 0
    pairs = list(zip(members, side, strict=True))
    return [m for m, first in pairs if first], [m for m, first in pairs if not first]


def _are_two_people(one: Sequence[_Member], other: Sequence[_Member]) -> bool:
    if any(len(half) < 2 or _seconds(half) < MIN_SPEECH for half in (one, other)):
        return False
    if (within := _cohesion(one) * _cohesion(other)) <= 0:
        return False
    voices = _centroid(one), _centroid(other)
    ratio = similarity(voices[:1], voices[1:]).item() / within**0.5
    if without_line(ratio, *voices) < MERGE_THRESHOLD:
        return True
    return ratio < _MAX_RATIO and _segmenter_agrees(one, other)


def _cohesion(members: Sequence[_Member]) -> float:
    """Returns the mean dot product of two different phrases, weighted by their seconds."""
    weights = np.array([member.voice.seconds for member in members])
    weighted = np.array([member.voice.vector for member in members]) * weights[:, None]
    products = (weighted.sum(axis=0) ** 2).sum() - (weighted**2).sum()
    return float(products / (weights.sum() ** 2 - (weights**2).sum()))


def _segmenter_agrees(one: Sequence[_Member], other: Sequence[_Member]) -> bool:
    first, second = _main_slots(one), _main_slots(other)
    shared = first.keys() & second.keys()
    parted = sum(first[excerpt] != second[excerpt] for excerpt in shared)
    return parted >= max(_MIN_PARTED, _MIN_PARTED_SHARE * len(shared))


def _main_slots(members: Sequence[_Member]) -> dict[int, int]:
    """Returns, for each excerpt, the segmenter's speaker who has most of these phrases."""
    seconds = defaultdict[tuple[int, int], float](float)
    for excerpt, slot, voice in members:
        seconds[excerpt, slot] += voice.seconds
    return dict(sorted(seconds, key=seconds.__getitem__))  # an excerpt's last pair counts


def _centroid(members: Sequence[_Member]) -> SpeakerEmbedding:
    return functools.reduce(SpeakerEmbedding.joined, (member.voice for member in members))


def _seconds(members: Sequence[_Member]) -> float:
    return sum(member.voice.seconds for member in members)
