"""Recognizers on the fakes' tones that need no engine, and whose faults can be chosen."""

import dataclasses
from types import SimpleNamespace

import numpy as np

from antiphon.asr.cutting import Cutting, Stretch
from antiphon.asr.recognizer import Recognizer
from antiphon.asr.transcript import Hypothesis, Piece, Word
from antiphon.audio.vad import FRAME
from antiphon.engine.residency import Residency
from tests import fakes

FOX = "the quick brown fox jumps over the lazy dog"


def stretch_of(*sounds):
    samples = np.concatenate(sounds)
    samples = samples[: len(samples) // FRAME * FRAME]
    return Stretch(0, samples, fakes.Loudness().scan(None, samples), Cutting())


def written(text, logprob=-0.01, pace=0.35):
    return tuple(
        Word(f" {w}", (Piece(1, f" {w}".encode(), logprob),), pace * i, pace * (i + 1))
        for i, w in enumerate(text.split())
    )


class Scripted(Recognizer):
    """`fault` may change the words, given the pass. With a `sound`, it tells languages apart."""

    min_confidence = 0.8

    def __init__(self, name, languages, fault=lambda words, _: words, sound=None, **abilities):
        facts = {"name": name, "languages": languages}
        super().__init__(SimpleNamespace(models={name: facts}, residency={name: Residency()}), name)
        self.fault, self.sound, self.detects, self.passes = fault, sound, bool(sound), []
        vars(self).update(abilities)

    def hypothesis(self, stretch, options, prior):
        self.passes.append(SimpleNamespace(stretch=stretch, options=options, prior=prior))
        words = tuple(self.fault(tuple(fakes.words_in(stretch.samples)), self.passes[-1]))
        covered = tuple((word.start - 0.1, word.end + 0.1) for word in words)
        return Hypothesis(words, "", covered=covered, translated=options.translate)

    async def decode(self, stretch, options, prior):
        hypothesis = self.hypothesis(stretch, options, prior)
        probs = self.sound(stretch.samples) if self.sound else None
        return dataclasses.replace(hypothesis, language_probs=probs)

    async def detect(self, samples, among, urgency):
        return self.sound(samples)
