"""Whisper's front end, which decodes a stretch and checks the result."""

import dataclasses
from collections.abc import Sequence

from antiphon.asr.cutting import Stretch, normalize_level
from antiphon.asr.language.tracker import LanguageProbs, sound_evidence
from antiphon.asr.recognizer import Options, Prior, Recognizer
from antiphon.asr.transcript import Hypothesis
from antiphon.asr.whisper.beam_search import beam_search
from antiphon.asr.whisper.clip import Clip, Clips
from antiphon.asr.whisper.hallucinations import is_hallucination, is_looping, without_loop
from antiphon.asr.whisper.hints import reconcile
from antiphon.asr.whisper.vocabulary import MAX_TOKENS
from antiphon.audio.pcm import Samples
from antiphon.engine.client import Engine
from antiphon.engine.messages import Sampling, Urgency

_PASS = Sampling(max_tokens=16, min_tokens=16)  # steps, as long as its tokens and its alignment
_UNCHECKED_SECONDS = 4.5  # in one phrase of up to this length it skips nothing


class WhisperRecognizer(Recognizer):
    min_confidence = 0.4

    def __init__(self, engine: Engine, key: str) -> None:
        super().__init__(engine, key)
        self.clips = Clips(self)
        self.translates = self.facts["translates"]
        self.detects = len(self.languages.codes) > 1

    async def decode(self, stretch: Stretch, options: Options, prior: Prior) -> Hypothesis:
        """Decode a stretch, and align it where times are needed or speech may have been skipped."""
        samples, naming = (
            normalize_level(stretch.samples),
            self.detects and len(options.wanted) != 1,
        )
        with self.clips.open(samples, options.urgency, live=options.live, naming=naming) as clip:
            probs = await clip.languages(options.wanted)
            state = prior.language.updated(list(probs), sound_evidence(probs, stretch.spoken))
            options = dataclasses.replace(options, language=state.likeliest())
            best, unhinted = await _hypotheses(clip, options, prior.draft)
            if is_hallucination(unhinted, certain_voice=prior.is_voice(stretch)):
                best = dataclasses.replace(best, words=(), finish_reason="stop")
            elif options.sampling.max_tokens >= MAX_TOKENS and not _is_complete(best):
                best = dataclasses.replace(without_loop(best), finish_reason="stop")
            # Whether to check never depends on `times`, so that all formats get the same words.
            checked = stretch.pauses() or stretch.seconds > _UNCHECKED_SECONDS
            if options.times or stretch.overlaps or (checked and not options.partial):
                aligned = await clip.align(best, translated=options.translate)
                best = aligned if checked else dataclasses.replace(aligned, covered=())
        return dataclasses.replace(best, translated=options.translate, language_probs=probs)

    async def detect(
        self, samples: Samples, among: Sequence[str], urgency: Urgency
    ) -> LanguageProbs:
        with self.clips.open(normalize_level(samples), urgency, naming=True) as clip:
            return await clip.languages(among)

    async def calibrate(self, silence: Samples) -> None:
        with self.clips.open(silence, Urgency.FINAL) as clip:
            await clip.decode(Options(language="en", sampling=_PASS))


async def _hypotheses(
    clip: Clip, options: Options, draft: Sequence[int]
) -> tuple[Hypothesis, Hypothesis]:
    """Return the best decode, and one without hints, since those can fake speech in noise."""
    if options.beams > 1:
        found = await beam_search(clip, options, draft)
    else:
        found = await clip.decode(options, draft)
    if hints := f"{options.hotwords} {options.prompt}".strip():
        unhinted = dataclasses.replace(options, prompt="", hotwords="")
        if _is_complete(plain := await clip.decode(unhinted, found.tokens)):
            return reconcile(found, plain, hints) if _is_complete(found) else plain, plain
    return found, found


def _is_complete(hypothesis: Hypothesis) -> bool:
    return hypothesis.finish_reason == "stop" and not is_looping(hypothesis)
