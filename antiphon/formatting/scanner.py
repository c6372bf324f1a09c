"""Applies rules to tokens from left to right, as they arrive.

A rule that looks past the last token so far is tried again once there are more. So the result is
the same however the tokens are divided, and no rule needs to know of streaming.
"""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from antiphon.asr.expectation import NO_EXPECTATION, Expectation
from antiphon.formatting.tokens import Change, Token, merged

END = Token()  # stands beyond a run of tokens
_CONTEXT = 12  # tokens that a rule can look back on
_MAX_REACH = 80  # tokens that a rule can look ahead, which bounds what is held back


class Undecided(Exception):
    """A rule has asked for a token that has not come yet."""


class Cursor:
    """A rule's view of the tokens. Index 0 is the one at which the rule is tried."""

    __slots__ = ("_complete", "_tokens", "expected", "history")

    def __init__(
        self,
        tokens: Sequence[Token],
        history: Sequence[Token],
        complete: bool,
        expected: Expectation = NO_EXPECTATION,
    ) -> None:
        self._tokens, self._complete, self.expected = tokens, complete, expected
        self.history = history  # as it was written

    def __getitem__(self, index: int) -> Token:
        if index < len(self._tokens):
            return self._tokens[index]
        if self._complete:
            return END
        raise Undecided

    def joined(self, index: int) -> Token:
        """Return the token, or `END` if punctuation or a replacement parts it from the last."""
        if index and (self[index - 1].trail or self[index].lead.strip()):
            return END
        return END if self[index].change == "replaced" else self[index]

    def key(self, index: int) -> str:
        return self.joined(index).key

    @property
    def previous(self) -> str:
        """The key of the word before, unless punctuation comes between."""
        is_joined = self.history and not (self.history[-1].trail or self[0].apart)
        return self.history[-1].key if is_joined else ""

    @property
    def context(self) -> str:
        """The keys of the words before."""
        return " ".join(token.key for token in self.history)

    @property
    def opens_sentence(self) -> bool:
        return not self.history or self.history[-1].has_stop or self[0].apart

    def after(self, count: int) -> "Cursor":
        """Return the view from a later token."""
        history = (*self.history, *self.span(0, count))
        return Cursor(self._tokens[count:], history, self._complete, self.expected)

    def span(self, start: int, end: int) -> list[Token]:
        return [self[index] for index in range(start, end)]

    def merge(self, start: int, end: int, text: str, change: Change = "figure") -> Token:
        return merged(self.span(start, end), text, change)

    def rewrite(self, end: int, text: str, change: Change = "figure") -> "Rewrite":
        return Rewrite(end, [self.merge(0, end, text, change)])

    def keep(self, end: int) -> "Rewrite":
        """Leave these tokens as they are, so that no rule takes a part of them."""
        return Rewrite(end, self.span(0, end))


class Rewrite(NamedTuple):
    end: int  # how many tokens it replaces
    tokens: Sequence[Token]
    rescan: bool = False  # the rules are tried on its tokens too, so it must not apply for ever


RewriteRule = Callable[[Cursor], Rewrite | None]


class Scanner:
    """Takes the first rule that applies at each token.

    A rule that is `hasty` looks ahead from any word, and so would hold every word back.
    """

    def __init__(self, *rules: RewriteRule, hasty: RewriteRule | None = None) -> None:
        self.held: tuple[Token, ...] = ()
        self.expectation = NO_EXPECTATION
        self._rules, self._hasty = rules, hasty
        self._history: tuple[Token, ...] = ()

    def copy(self) -> Self:
        return copy.copy(self)

    def feed(
        self, tokens: Sequence[Token], *, final: bool, expected: Sequence[Token] = ()
    ) -> list[Token]:
        """Return the tokens that are settled. The `expected` ones can rule out the hasty rule."""
        pending, done = [*self.held, *tokens], list[Token]()
        starts = [index for index, token in enumerate(pending) if token.apart or not index]
        run: list[Token] = []
        for start, end in zip(starts, [*starts[1:], len(pending)], strict=False):
            run = pending[start:end]
            while run and (found := self._next(run, final or end < len(pending), expected)):
                run[: found.end] = found.tokens if found.rescan else ()
                if not found.rescan:
                    done += found.tokens
                    self._history = (*self._history, *found.tokens)[-_CONTEXT:]
        self.held = tuple(run)
        return done

    def _next(self, run: list[Token], complete: bool, expected: Sequence[Token]) -> Rewrite | None:
        complete |= len(run) >= _MAX_REACH
        cursor = Cursor(run[:_MAX_REACH], self._history, complete, self.expectation)
        for rule in self._rules:
            try:
                if found := rule(cursor):
                    return found
            except Undecided:
                if rule is not self._hasty or not self._is_ruled_out(rule, [*run, *expected]):
                    return None
        return Rewrite(1, run[:1])

    def _is_ruled_out(self, rule: RewriteRule, tokens: Sequence[Token]) -> bool:
        try:
            return rule(Cursor(tokens, self._history, False)) is None
        except Undecided:
            return False
