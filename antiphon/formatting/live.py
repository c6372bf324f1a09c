"""Formats a live stream's events, and tells the stream which pauses lie within a number."""

import dataclasses
from collections.abc import Sequence

from antiphon.asr.live.events import AsrEvent, Cleared, Failed, Final, Partial, Paused, StreamConfig
from antiphon.asr.transcript import Word, Words, text_of, without_leading_space
from antiphon.formatting import answers, pauses
from antiphon.formatting.formatter import WordFormatter
from antiphon.formatting.tokens import Token

_MAX_CODE_WORDS = 80


class LiveFormatter:
    """Stable words are held back, and shown as tentative, until what they belong to has ended."""

    def __init__(self, config: StreamConfig) -> None:
        self._config = config
        self._before = WordFormatter[Word](config)  # as it was when the utterance began
        self._before.expect(config.expected)
        self._formatter = self._before.copy()
        self._stable: list[Word] = []  # of the utterance, as they were sent
        self._flushed: list[Word] = []  # by a change of the options, and not sent yet
        self._has_words = self._was_changed = False

    def configure(self, config: StreamConfig) -> None:
        if config.formatting != self._config.formatting:
            self._flushed += self._formatter.feed([], final=True)
            self._before = WordFormatter[Word](config)
            self._formatter, self._was_changed = self._before.copy(), self._has_words
        self._config = config
        self._before.expect(config.expected)
        self._formatter.expect(config.expected)

    def process(self, event: AsrEvent) -> list[AsrEvent]:
        match event:
            case Partial(number, stable, tentative):
                self._has_words |= bool(stable)
                settled = self._send(self._formatter.feed(stable, expected=tentative))
                return [Partial(number, settled, self._shown(self._formatter.preview(tentative)))]
            case Paused(number, _, words):
                whole = without_leading_space(self._before.copy().feed(words, final=True))
                return [Paused(number, text_of(whole), whole)]
            case Final(number, words):
                rest = self._send(self._formatter.feed([], final=True))
                words = tuple(self._stable)
                # Words that were sent under other options are not formatted anew.
                if self._config.revise and not self._was_changed:
                    self._formatter = self._before
                    words = without_leading_space(self._formatter.feed(event.words, final=True))
                self._begin(self._formatter)
                final = dataclasses.replace(event, words=words)
                return [Partial(number, rest, ()), final] if rest else [final]
            case Failed() | Cleared():
                self._begin(self._before)
        return [event]

    def min_pause(self, words: Sequence[Word]) -> float:
        return pauses.min_pause(words) if self.joins_numbers else 0.0

    def code_at_end(self, words: Sequence[Word]) -> str:
        tokens = [Token.of(word, None)._replace(apart=False) for word in words[-_MAX_CODE_WORDS:]]
        return answers.code_at_end(tokens, self._config.expected)

    def is_within_number(self, words: Sequence[Word], count: int) -> bool:
        return self.joins_numbers and pauses.is_within_number(words[count - 1], words[count])

    @property
    def joins_numbers(self) -> bool:
        config = self._config
        return config.waits_for_numbers and (config.numbers == "written" or bool(config.redact))

    def _send(self, words: Sequence[Word]) -> Words:
        settled, self._flushed = self._shown([*self._flushed, *words]), []
        self._stable += settled
        return settled

    def _shown(self, words: Sequence[Word]) -> Words:
        return tuple(words) if self._stable else without_leading_space(words)

    def _begin(self, formatter: WordFormatter[Word]) -> None:
        self._before, self._formatter = formatter, formatter.copy()
        self._stable, self._flushed = [], []
        self._has_words = self._was_changed = False
