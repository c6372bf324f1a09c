"""Beam search over a clip, as one-token requests that share their cache blocks."""

import asyncio
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from antiphon.asr.transcript import Hypothesis
from antiphon.asr.whisper.clip import Clip, DecodingOptions
from antiphon.engine.client import new_id
from antiphon.engine.messages import FinishReason, Generate, Tokens, TokenScore

Beam = tuple[TokenScore, ...]


@dataclass(frozen=True, slots=True)
class BeamSearch:
    width: int
    length_penalty: float

    async def decode(self, clip: Clip, options: DecodingOptions) -> Hypothesis:
        command = dataclasses.replace(clip.command(options), family=new_id())
        [end] = command.sampling.stop_tokens
        beams: list[Beam] = [()]
        ended: list[Beam] = []
        probed: list[float] = []
        for _ in range(command.sampling.max_tokens):
            outputs = await asyncio.gather(*(clip.run(self._step(command, b)) for b in beams))
            probed = probed or outputs[0].probed
            longer = [
                (*beam, score)
                for beam, output in zip(beams, outputs, strict=True)
                for score in _choices(command, beam, output, end)
            ]
            longer.sort(key=_logprob, reverse=True)
            ended += [beam for beam in longer[: self.width] if beam[-1].token == end]
            beams = [beam for beam in longer if beam[-1].token != end][: self.width]
            if not beams or self._settled(ended, beams[0]):
                break
        best = max([*ended, *beams], key=self._score)
        reason: FinishReason = "stop" if best[-1].token == end else "length"
        tokens, scores = [score.token for score in best], [[score] for score in best]
        output = Tokens(command.id, tokens, scores, probed=probed, finish_reason=reason)
        return clip.hypothesis(options, output)

    def _step(self, command: Generate, beam: Beam) -> Generate:
        sampling = dataclasses.replace(
            command.sampling,
            max_tokens=1,
            logprobs=self.width + 1,  # enough to go on with, should one of them be the end
            banned_openings=() if beam else command.sampling.banned_openings,
        )
        return dataclasses.replace(
            command,
            id=new_id(),
            prompt=[*command.prompt, *(score.token for score in beam)],
            sampling=sampling,
            probe=None if beam else command.probe,
        )

    def _score(self, beam: Beam) -> float:
        return _logprob(beam) / len(beam) ** self.length_penalty

    def _settled(self, ended: list[Beam], leader: Beam) -> bool:
        """Whether a finished beam is ahead of the best that goes on, and by now will stay so."""
        ahead = [beam for beam in ended if self._score(beam) >= self._score(leader)]
        return bool(ahead) and (len(ended) >= self.width or len(leader) >= len(ahead[0]) + 4)


def _choices(command: Generate, beam: Beam, output: Tokens, end: int) -> Iterator[TokenScore]:
    """The tokens that may follow. The engine's alternatives include those that it would mask."""
    banned = () if beam else command.sampling.banned_openings
    chosen, *others = output.scores[0]
    yield chosen
    for score in others:
        if score.rank > chosen.rank and score.token <= end and score.token not in banned:
            yield score


def _logprob(beam: Beam) -> float:
    return sum(score.logprob for score in beam)
