"""Log probabilities in the three shapes that they have on the wire."""

from collections.abc import Sequence
from typing import Any

from antiphon.chat.outputs import Logprobs
from antiphon.chat.tokenizer import Tokenizer

_MIN_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


class LogprobWriter:
    """Writes `top` alternatives for each token, named by their text or else `as_ids`."""

    def __init__(self, tokenizer: Tokenizer, top: int, *, as_ids: bool) -> None:
        self._tokenizer = tokenizer
        self._top = top
        self._as_ids = as_ids

    def for_chat(self, tokens: Sequence[int], logprobs: Sequence[Logprobs]) -> dict[str, Any]:
        def entry(token: int, at: Logprobs) -> dict[str, Any]:
            return {
                "token": self._name(token),
                "logprob": _finite(at[token].logprob),
                "bytes": list(self._tokenizer.token_bytes(token)),
            }

        return {
            "content": [
                entry(token, at) | {"top_logprobs": [entry(other, at) for other in self._best(at)]}
                for token, at in zip(tokens, logprobs, strict=True)
            ]
        }

    def for_completion(
        self, tokens: Sequence[int], logprobs: Sequence[Logprobs | None], offsets: Sequence[int]
    ) -> dict[str, Any]:
        """Returns a completion's logprobs. As with OpenAI, they always list the chosen token."""
        return {
            "tokens": [self._name(token) for token in tokens],
            "token_logprobs": [
                at and _finite(at[token].logprob)
                for token, at in zip(tokens, logprobs, strict=True)
            ],
            "top_logprobs": [
                at and {self._name(token): _finite(score.logprob) for token, score in at.items()}
                for at in logprobs
            ],
            "text_offset": offsets,
        }

    def _best(self, at: Logprobs) -> list[int]:
        return sorted(at, key=lambda token: -at[token].logprob)[: self._top]

    def _name(self, token: int) -> str:
        return f"token_id:{token}" if self._as_ids else self._tokenizer.text_of(token)


def for_prompt(logprobs: Sequence[Logprobs | None] | None) -> list[Any] | None:
    if logprobs is None:
        return None
    return [
        at
        and {
            token: {"logprob": _finite(s.logprob), "rank": s.rank, "decoded_token": s.decoded_token}
            for token, s in at.items()
        }
        for at in logprobs
    ]


def _finite(logprob: float) -> float:
    return logprob if logprob > _MIN_LOGPROB else _MIN_LOGPROB
