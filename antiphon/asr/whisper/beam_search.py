"""Beam search over a clip, as one-token requests that share their cache blocks."""

import asyncio
import dataclasses
from collections.abc import Iterator, Sequence

from antiphon.asr.recognizer import Options
from antiphon.asr.transcript import Hypothesis
from antiphon.asr.whisper.clip import Clip
from antiphon.engine.client import new_id
from antiphon.engine.messages import FinishReason, Generate, Tokens, TokenScore

Beam = tuple[TokenScore, ...]


async def beam_search(clip: Clip, options: Options, draft: Sequence[int] = ()) -> Hypothesis:
    def score(beam: Beam) -> float:
        return _logprob(beam) / len(beam) ** options.length_penalty

    command = dataclasses.replace(clip.command(options, draft), family=new_id())
    width, [end] = options.beams, command.sampling.stop_tokens
    beams: list[Beam] = [()]
    ended: list[Beam] = []
    probed: list[float] = []
    for _ in range(command.sampling.max_tokens):
        outputs = await asyncio.gather(*(clip.run(_step(command, beam, width)) for beam in beams))
        probed = probed or outputs[0].probed
        longer = [
            (*beam, choice)
            for beam, output in zip(beams, outputs, strict=True)
            for choice in _choices(command, beam, output, end)
        ]
        longer.sort(key=_logprob, reverse=True)
        ended += [beam for beam in longer[:width] if beam[-1].token == end]
        if not (beams := [beam for beam in longer if beam[-1].token != end][:width]):
            break
        # It stops once a finished beam is ahead of the best that goes on, and will stay so.
        ahead = [beam for beam in ended if score(beam) >= score(beams[0])]
        if ahead and (len(ended) >= width or len(beams[0]) >= len(ahead[0]) + 4):
            break
    best = max([*ended, *beams], key=score)
    reason: FinishReason = "stop" if best[-1].token == end else "length"
    tokens, scores = [choice.token for choice in best], [[choice] for choice in best]
    output = Tokens(command.id, tokens, scores, probed=probed, finish_reason=reason)
    return clip.hypothesis(options, output)


def _step(command: Generate, beam: Beam, width: int) -> Generate:
    sampling = dataclasses.replace(
        command.sampling,
        max_tokens=1,
        logprobs=width + 1,  # enough to go on with, should one of them be the end
        banned_openings=() if beam else command.sampling.banned_openings,
    )
    prompt = [*command.prompt, *(choice.token for choice in beam)]
    probe = None if beam else command.probe
    return dataclasses.replace(command, id=new_id(), prompt=prompt, sampling=sampling, probe=probe)


def _choices(command: Generate, beam: Beam, output: Tokens, end: int) -> Iterator[TokenScore]:
    """Yield the tokens that may follow. The engine's alternatives include masked ones."""
    banned = () if beam else command.sampling.banned_openings
    chosen, *others = output.scores[0]
    yield chosen
    for score in others:
        if score.rank > chosen.rank and score.token <= end and score.token not in banned:
            yield score


def _logprob(beam: Beam) -> float:
    return sum(score.logprob for score in beam)
