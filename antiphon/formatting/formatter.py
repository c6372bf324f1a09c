"""The one stage from recognised words to written words. It does no I/O."""

import copy
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Generic, Self, TypeVar, cast

from antiphon.asr.expectation import Expectation
from antiphon.asr.language.codes import language_name
from antiphon.asr.language.scripts import without_script
from antiphon.asr.transcript import Word
from antiphon.config.transcription import SpeechOptions, unsupported
from antiphon.formatting import answers, edits, figures
from antiphon.formatting.redaction import HIDDEN, Redactor, has_digits
from antiphon.formatting.scanner import RewriteRule, Scanner
from antiphon.formatting.tokens import SourceWord, Token, merged

W = TypeVar("W", bound=SourceWord)


def check_formatting(options: SpeechOptions) -> None:
    """Refuse what cannot be done in the languages that the options name by their codes."""
    for param, is_asked, known in (
        ("redact", options.redact, figures.LANGUAGES),
        ("numerals", options.numerals, figures.LANGUAGES),
        ("numbers", options.numbers == "spoken", ("en",)),
    ):
        if is_asked and options.to_language:
            raise unsupported(param, "It cannot be done reliably in a translation.")
        for code in options.wanted if is_asked else ():
            if without_script(code) not in known:
                raise unsupported(
                    param, f"It has no rules for the numbers of {language_name(code)}."
                )


def format_words(words: Sequence[W], options: SpeechOptions) -> list[W]:
    return WordFormatter[W](options).feed(words, final=True)


class WordFormatter(Generic[W]):
    """Formats one speaker's or one channel's words as they come, and holds back what may change.

    The result is the same however the words are divided among the calls.
    """

    def __init__(self, options: SpeechOptions) -> None:
        self._scanners = _scanners(options)
        self._redacts = bool(options.redact)
        self._last: SourceWord | None = None
        self._expects_code = False

    @property
    def held_from(self) -> float | None:
        """The start of the first word that is held back, if one is."""
        return (held[0].words[0].start or 0.0) if (held := self._held) else None

    @property
    def _held(self) -> list[Token]:
        return [token for scanner in reversed(self._scanners) for token in scanner.held]

    def expect(self, expectation: Expectation) -> None:
        """Take the words that follow for this answer."""
        self._expects_code = expectation.is_code
        for scanner in self._scanners:
            scanner.expectation = expectation

    def copy(self) -> Self:
        other = copy.copy(self)
        other._scanners = [scanner.copy() for scanner in self._scanners]
        return other

    def feed(
        self, words: Sequence[W], *, final: bool = False, expected: Sequence[W] = ()
    ) -> list[W]:
        """Return the words that are settled. After `final` ones, nothing is held or joined.

        The words that are `expected` next let an ordinary word go at once.
        """
        if not self._scanners:
            return list(words)
        tokens = self._tokens([*words, *expected])
        tokens, ahead = tokens[: len(words)], tokens[len(words) :]
        self._last = None if final else words[-1] if words else self._last
        for scanner in self._scanners:
            tokens = scanner.feed(tokens, final=final, expected=ahead)
            ahead = [*scanner.held, *ahead]
        return self._words(tokens)

    def preview(self, tentative: Sequence[W]) -> list[W]:
        """Return what is held and what may follow it, as far as that is safe to show."""
        trial = self.copy()
        shown = trial.feed(tentative, final=not self._redacts)
        if any(map(has_digits, held := trial._held)):
            shown += self._words([merged(held, HIDDEN, "hidden")._replace(trail="")])
        return shown

    def _tokens(self, words: Sequence[W]) -> list[Token]:
        tokens = list(map(Token.of, words, [self._last, *words]))
        if self._expects_code:  # which no pause divides, nor a word that is taken for foreign
            first = int(self._last is None)
            tokens[first:] = (token._replace(apart=False) for token in tokens[first:])
        return tokens

    def _words(self, tokens: Sequence[Token]) -> list[W]:
        words = [word for token in tokens for word in token.to_words()]
        return cast(list[W], list(map(_without_decode, words)) if self._redacts else words)


def _scanners(options: SpeechOptions) -> list[Scanner]:
    scanners, replacer = list[Scanner](), edits.replacer(options.replacements)
    fillers = [functools.partial(edits.omit, unwanted=edits.disfluency)] * options.remove_fillers
    scanners += map(Scanner, fillers)
    if any(not each.target for each in options.replacements):
        removal = functools.partial(edits.omit, unwanted=replacer.removal)
        scanners += map(Scanner, [removal, *fillers])  # a removal may leave a stutter
    if options.replace:
        scanners.append(Scanner(replacer.replace))
    if first_reading := list(_number_scanners(options, answers.answer)):
        # In their new form, neighbouring numbers may be one code, to be joined or hidden.
        scanners += [*first_reading, Scanner(figures.as_written), *_number_scanners(options)]
    if options.replace and (options.numbers != "unchanged" or options.numerals):
        scanners.append(Scanner(replacer.replace))  # a phrase may be given with its figures
    return scanners


def _number_scanners(options: SpeechOptions, *rules: RewriteRule) -> Iterator[Scanner]:
    """Yield the scanners that write and hide numbers. Redaction needs figures, even unwanted."""
    if options.numbers == "written" or options.redact:
        yield Scanner(figures.address, *rules, figures.written, hasty=figures.address)
    if options.redact:
        yield Scanner(Redactor(options.redact).redact)
        if options.numbers != "written":
            yield Scanner(figures.as_said)
    if options.numbers == "spoken":
        yield Scanner(figures.spelled)
    if options.numerals:
        yield Scanner(figures.numeral)


def _without_decode(word: SourceWord) -> SourceWord:
    """Drop the other words of its decode, among which may be those that were hidden."""
    if isinstance(word, Word):
        return word
    return dataclasses.replace(word, decode=dataclasses.replace(word.decode, words=()))
