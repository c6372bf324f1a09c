"""The words of one utterance, as successive decodes of successive windows reveal them."""

from collections.abc import Sequence

from antiphon.asr.joining import aligned_prefix_length, common_prefix_length
from antiphon.asr.transcript import Word, Words, without_leading_space
from antiphon.audio.pcm import SAMPLE_RATE

# A word is stable once it has stood through some further audio and others follow it. One
# decode alone never makes it so, since a model may invent a long continuation of a broken-off word.
_MIN_FOLLOWING = 2


class Utterance:
    """Each decode covers the present window. Settling one fixes its words and opens the next."""

    def __init__(self, *, revise: bool, stable_after: float = 1.0) -> None:
        self.settled: list[Word] = []  # of the windows before this one
        self.carried: Words = ()  # the last settled words, which this window decodes again
        self._revise = revise
        self.stable_after = stable_after  # seconds
        self._stable: Words = ()  # of this window
        self._tentative: list[tuple[Word, int]] = []  # each with the position since which it stands
        self._opened = False  # whether any word has been given out as stable

    def update(
        self, decoded: Sequence[Word], position: int, *, confident: bool = True
    ) -> tuple[Words, Words]:
        """Take a decode of the window up to `position`. Returns new stable and tentative words.

        A decode that is not `confident` makes no word stable.
        """
        words = self._after_stable(decoded)
        agreed = common_prefix_length([word for word, _ in self._tentative], words)
        since = [since for _, since in self._tentative[:agreed]] + [position] * (
            len(words) - agreed
        )
        aged = sum(position - start >= self.stable_after * SAMPLE_RATE for start in since)
        count = max(0, min(aged, agreed, len(words) - _MIN_FOLLOWING)) if confident else 0
        self._stable += words[:count]
        self._tentative = list(zip(words[count:], since[count:], strict=True))
        shown = self._shown(words, stable=count)
        return shown[:count], shown[count:]

    def preview(self, decoded: Sequence[Word]) -> Words:
        """Return the whole utterance as it would be if `decoded` settled the window."""
        return without_leading_space((*self.settled, *self._best(decoded)))

    def settle(self, decoded: Sequence[Word], carried: int = 0) -> Words:
        """Close the window and return new stable words. The next decodes `carried` words again."""
        rest = self._after_stable(decoded)
        self.settled += self._best(decoded)
        # Stable words may reach beyond what is settled; they then belong to the next window.
        known = (*self.carried, *self._stable)
        ahead = known[aligned_prefix_length(decoded, known) :] if carried and not rest else ()
        # So may those of a sentence that has ended, which stay settled.
        ended = ahead[: max(0, len(ahead) - len(self._stable))]
        ahead = ahead[len(ended) :]
        if ahead and not self._revise:
            del self.settled[-len(ahead) :]
        self.carried, self._stable = (*decoded[len(decoded) - carried :], *ended), ahead
        self._tentative = []
        return self._shown(rest, stable=len(rest))

    def begin_next(self) -> None:
        """Start a new utterance in the present window, after the words that are settled."""
        self.settled, self._opened = [], False

    def min_words(self, decoded: Sequence[Word]) -> int:
        """Count the decoded words that the utterance must take: all stable ones, or one."""
        given = len(decoded) - len(self._after_stable(decoded))
        return max(given, 1) if self.settled or self._stable else given + 1

    def _best(self, decoded: Sequence[Word]) -> Words:
        if self._revise:
            return tuple(decoded[aligned_prefix_length(self.carried, decoded) :])
        return self._stable + self._after_stable(decoded)

    def _after_stable(self, decoded: Sequence[Word]) -> Words:
        return tuple(decoded[aligned_prefix_length((*self.carried, *self._stable), decoded) :])

    def _shown(self, words: Words, stable: int) -> Words:
        shown = words if self._opened else without_leading_space(words)
        self._opened |= stable > 0
        return shown
