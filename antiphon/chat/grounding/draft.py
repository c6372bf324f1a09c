"""Holds a reply's tokens back until they are known to be no call and no claim. It does no I/O."""

import codecs
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from antiphon.chat.grounding.attempts import Attempt, AttemptKind
from antiphon.chat.parser import ReplyFormat, ReplyParser
from antiphon.chat.replies import ArgumentsDelta, CallStarted, TextDelta
from antiphon.chat.tokenizer import Tokenizer
from antiphon.engine.messages import Scores

_CLAUSE_ENDS = tuple(",.!?:;\n\u3002\uff01\uff0c\uff1f")
# How likely the model must be to open a call by itself, for a forced one to stand. Instructions
# that speak of asking make it reluctant even when it has been told everything.
_MIN_OPENING = math.log(0.02)
_MAX_HELD_TOKENS = 24  # of one clause
_STUCK_TOKENS = 40
_CLAIM_CHARACTERS = 400  # at the end of the text, which hold any new claim


class DraftCall(NamedTuple):
    name: str
    arguments: range  # bytes of `Draft.data`


class Draft:
    """Reads one attempt at a reply, which goes on from the tokens that have been `sent`."""

    def __init__(
        self, tokenizer: Tokenizer, form: ReplyFormat, sent: Sequence[int], attempt: Attempt
    ) -> None:
        self.tokens: list[int] = []
        self.scores: list[Scores] = []
        self.cleared = 0  # tokens that may be sent
        self.is_refused = False
        self.tokenizer = tokenizer
        self._parser = ReplyParser(form)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._opening = form.markup.opening.encode() if form.markup else b""
        self._pieces: list[bytes] = []
        self._text = ""
        self._calls: list[tuple[str, int, list[str]]] = []  # name, token of it, arguments
        self._attempt = attempt
        for token in sent:
            self._parse(token, [], last=False)
        self.cleared = self._begun = len(sent)
        self.has_cleared_text = bool(self._text)

    @property
    def data(self) -> bytes:
        return b"".join(self._pieces)

    @property
    def spans(self) -> list[range]:
        """Returns each token's bytes in `data`."""
        ends = itertools.accumulate(map(len, self._pieces), initial=0)
        return list(itertools.starmap(range, itertools.pairwise(ends)))

    @property
    def is_calling(self) -> bool:
        return bool(self._calls) or self._parser.is_in_markup

    @property
    def is_stuck(self) -> bool:
        """Returns whether a call repeats one token without end, as in an invented 1000000..."""
        last = self.tokens[-_STUCK_TOKENS:]
        return bool(self._calls) and last == [last[0]] * _STUCK_TOKENS

    @property
    def calls(self) -> list[DraftCall]:
        calls, data, spans = [], self.data, self.spans
        for name, token, parts in self._calls:
            arguments = "".join(parts).encode()
            # A thought may have the same text, and a cut within a character is found nowhere.
            start = max(data.find(arguments, spans[token].start), spans[token].start)
            calls.append(DraftCall(name, range(start, start + len(arguments))))
        return calls

    @property
    def first_call_token(self) -> int:
        """Returns the index of the token in which the first call opens."""
        opening = self.data.rfind(self._opening, 0, self.calls[0].arguments.start)
        return sum(span.stop <= opening for span in self.spans)

    @property
    def held_preamble(self) -> str:
        """Returns what stands between the cleared tokens and the first call."""
        held = self.data[sum(map(len, self._pieces[: self.cleared])) :]
        before, opening, _ = held.partition(self._opening)
        return before.decode(errors="ignore") if opening and self.first_call_token else ""

    @property
    def has_preamble(self) -> bool:
        """Returns whether the model saw words of its own before it wrote the calls."""
        return not self._attempt.is_forced and self.first_call_token > 0

    @property
    def asks_before_calling(self) -> bool:
        """Returns whether it has put a question, and has not waited for the answer."""
        return not self._attempt.is_forced and self._text.rstrip().endswith("?")

    def append(self, token: int, scores: Scores, *, last: bool = False) -> None:
        self._parse(token, scores, last=last)
        if self._attempt.is_forced:
            self.is_refused = self.scores[self._begun][0].logprob < _MIN_OPENING
        elif self._attempt.kind is AttemptKind.OWN_CALL:
            self.is_refused = not (self.is_calling or self._parser.may_open_markup)
        elif not self.is_calling and (last or not self._waits_for_clause):
            refuses = self._attempt.refuses
            self.is_refused = bool(refuses and refuses(self._text))
            if not self.is_refused and (last or not self._parser.may_open_markup):
                self.cleared, self.has_cleared_text = len(self.tokens), bool(self._text)

    def _parse(self, token: int, scores: Scores, *, last: bool) -> None:
        self.tokens.append(token)
        self.scores.append(scores)
        self._pieces.append(self.tokenizer.token_bytes(token, skip_special=True))
        for delta in self._parser.read(self._decoder.decode(self._pieces[-1]), last=last):
            match delta:
                case CallStarted(_, name):
                    self._calls.append((name, len(self.tokens) - 1, []))
                case ArgumentsDelta(text):
                    self._calls[-1][2].append(text)
                case TextDelta(text):
                    self._text = (self._text + text)[-_CLAIM_CHARACTERS:]

    @property
    def _waits_for_clause(self) -> bool:
        in_clause = self._text and not self._text.rstrip(" ").endswith(_CLAUSE_ENDS)
        is_short = len(self.tokens) - self.cleared < _MAX_HELD_TOKENS
        return bool(self._attempt.refuses and in_clause and is_short)
