"""Collects the tokens that a grounded reply sends, as if one command had generated them."""

from collections.abc import Sequence

from antiphon.engine.messages import FinishReason, Generate, Scores, Tokens


class ReplyCut(Exception):
    """Ends a reply early."""

    def __init__(self, reason: FinishReason) -> None:
        self.reason = reason


class ReplyOutput:
    def __init__(self, command: Generate) -> None:
        self.tokens: list[int] = []
        self._command = command
        self._unsent = Tokens(command.id)

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent.tokens)

    def note(self, output: Tokens) -> None:
        """Keeps what an attempt's output says beside its tokens."""
        if output.finish_reason == "abort":
            raise ReplyCut("abort")
        unsent = self._unsent
        unsent.versions += [(len(self.tokens), name) for _, name in output.versions]
        if not self.tokens:
            unsent.prompt_scores = unsent.prompt_scores or output.prompt_scores
            unsent.queued_seconds = unsent.queued_seconds or output.queued_seconds
            cached = unsent.cached_tokens or output.cached_tokens
            unsent.cached_tokens = min(cached, len(self._command.prompt))

    def extend(self, tokens: Sequence[int], scores: Sequence[Scores]) -> None:
        sampling = self._command.sampling
        room = sampling.max_tokens - len(self.tokens)
        self.tokens += tokens[:room]
        self._unsent.tokens += tokens[:room]
        self._unsent.scores += [each[: 1 + (sampling.logprobs or 0)] for each in scores[:room]]
        if len(tokens) > room or (len(tokens) == room and tokens[-1] not in sampling.stop_tokens):
            raise ReplyCut("length")

    def take(self, reason: FinishReason | None = None) -> Tokens:
        output, self._unsent = self._unsent, Tokens(self._command.id)
        output.finish_reason = reason
        return output
