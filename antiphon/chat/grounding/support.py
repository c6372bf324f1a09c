"""Decides whether the conversation supports a value that the model has put into a call.

A model invents the same values whatever it was told. So the call is scored again after a
*baseline*, which is a bare request for the tool, and a value has support if the real conversation
makes it far likelier than that does. This covers other words for the same thing.
"""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from antiphon.chat.grounding.arguments import Argument
from antiphon.chat.grounding.history import History
from antiphon.chat.grounding.mentions import Mentions, words_of
from antiphon.chat.grounding.times import spellings
from antiphon.chat.tokenizer import Tokenizer
from antiphon.engine.messages import Scores

ALTERNATIVES = 8  # logprobs for each token

# A model's probability for a value, as a logprob.
_SURE, _LIKELY, _POSSIBLE = math.log(0.9), math.log(0.4), math.log(0.2)
_RULED_OUT = math.log(0.02)
_PLACEHOLDERS = {"caller", "customer", "guest", "i", "me", "my", "name", "unknown", "user", "you"}
_NUMERIC_FIELD = re.compile(r"(phone|zip)[_ ]?(number|code)?$", re.IGNORECASE)
_MAX_OPTIONS = 256
_MAX_DETAIL_WORDS = 8  # a longer text is the model's own composition


class ScoredCalls(NamedTuple):
    """The tokens of a reply's calls, as the model scores them after some prompt."""

    spans: Sequence[range]  # each token's bytes in the reply
    scores: Sequence[Scores]

    def over(self, span: range) -> list[Scores]:
        pairs = zip(self.spans, self.scores, strict=False)
        return [scores for at, scores in pairs if at.start < span.stop and span.start < at.stop]

    def logprob(self, span: range) -> float:
        return sum(scores[0].logprob for scores in self.over(span))


def plain_verdict(
    value: Argument, rivals: Sequence[Any], history: History, scored: ScoredCalls
) -> bool | None:
    """Returns whether a value has support, or None if only the baseline can tell.

    `rivals` are the options of all the call's fields.
    """
    data, logprob = value.data, scored.logprob(value.span)
    is_text, is_open = isinstance(data, str), not value.schema.options
    is_said = any(history.unused.has(each, rivals) for each in spellings(data))
    if is_text and is_open and data.casefold() in _PLACEHOLDERS and logprob < _SURE:
        return False
    if is_text and is_open and _NUMERIC_FIELD.search(value.name) and not re.search(r"\d", data):
        return False  # words that were said, but for another field
    # The model gives a word that was negated next to no chance. A number may be another field's.
    if is_said and logprob > (_POSSIBLE if is_text else _SURE):
        return True
    if is_text and is_open:
        if logprob > _SURE and history.told.has(data):
            return True
        if len(data.split()) > _MAX_DETAIL_WORDS:
            return None
        if _has_invented_number(value, history.told, scored):
            return False
        words = words_of(data)
        is_said = 2 * sum(_is_said(word, history.told) for word in words) > len(words)
        if not is_said and not any(map(str.isdecimal, words)):
            return None if logprob > _SURE else False  # any word beats the baseline's guess
    return None if is_said or logprob > _LIKELY else False


def respelled(
    value: Argument,
    rivals: Sequence[Any],
    history: History,
    scored: ScoredCalls,
    tokenizer: Tokenizer,
) -> Any | None:
    """Returns the named option that the model would have begun, had the grammar let it.

    A model that wants "Americano" cannot have it where the schema says "americano", and may then
    write any option.
    """
    written, favourite, *_ = scored.over(value.span)[0]
    start = tokenizer.text_of(favourite.token).strip().casefold()
    if favourite.token == written.token or not start:
        return None
    begun = [each for each in value.schema.options if str(each).casefold().startswith(start)]
    named = [each for each in begun if history.unused.has(each, rivals)]
    return named[0] if len(named) == 1 else None


def named_instead(
    value: Argument, rivals: Sequence[Any], history: History, scored: ScoredCalls
) -> Any | None:
    """Returns the option that the user has named, where the model has written a similar one."""
    said = history.unused
    if not value.schema.options or said.has(value.data, rivals):
        return None
    named = [option for option in value.schema.options if said.has(option, rivals)]
    whole = [option for option in named if Mentions([str(option)]).has(value.data)]
    # "house coffee" has become "coffee", or "sweetener" has become "sugar".
    logprob = scored.logprob(value.span)
    may_be_outdated = logprob > _SURE and not any(map(history.is_news, named))
    is_doubtful = said.has(value.data) or (logprob > _POSSIBLE and not may_be_outdated)
    candidates = whole or (named if is_doubtful else [])
    return candidates[0] if len(candidates) == 1 and not history.has_retraction else None


def gain(
    value: Argument, scored: ScoredCalls, baseline: ScoredCalls, tokenizer: Tokenizer
) -> float:
    """Returns the rise in log odds, at the token of the value that the baseline expects least.

    "A big one" leaves "large" and "twenty ounce" open, but it rules out "medium". So where the
    baseline's own guess is ruled out, the odds are taken against that guess alone.
    """
    pairs = zip(scored.over(value.span), baseline.over(value.span), strict=True)
    told, (untold, *guesses) = min(pairs, key=lambda pair: pair[1][0].logprob)
    if options := [each for each in value.schema.options[:_MAX_OPTIONS] if isinstance(each, str)]:
        valid = {token for option in options for token in tokenizer.encode(option)}
        guesses = [each for each in guesses if each.token in valid]
    guess = guesses[0] if guesses else untold
    # A guess that is not among the alternatives is no likelier than the last of them.
    left = next((each for each in told if each.token == guess.token), told[-1])
    if guess.token == untold.token or left.logprob > _RULED_OUT:
        return _log_odds(told[0].logprob) - _log_odds(untold.logprob)
    return (told[0].logprob - left.logprob) - (untold.logprob - guess.logprob)


def _log_odds(logprob: float) -> float:
    return logprob - math.log(max(-math.expm1(logprob), 1e-6))


def _has_invented_number(value: Argument, told: Mentions, scored: ScoredCalls) -> bool:
    """Finds a guess in a value that is otherwise right, such as the hour after a date."""
    return any(
        not _is_said(found[0].decode(), told)
        and scored.logprob(value.span[found.start() : found.end()]) < _LIKELY
        for found in re.finditer(rb"\d+", value.data.encode())
    )


def _is_said(word: str, told: Mentions) -> bool:
    """Also takes a number that is padded with zeros, and an hour of the 24-hour clock."""
    if not (word.isdecimal() and len(word) <= 2):
        return told.has(word)
    number = int(word)
    return not number or any(map(told.has, (word, number, number - 12 * (12 < number < 24))))
