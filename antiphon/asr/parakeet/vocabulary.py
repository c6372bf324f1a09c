"""Parakeet's tokens as text, and the languages that they can write."""

import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt
from tokenizers import Tokenizer

from antiphon.asr.parakeet.tasks import STRIDE, Emission
from antiphon.asr.transcript import Piece, Word, Words
from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.errors import StartupError

# No checkpoint lists its languages. These are those of the one that knows more than English.
_WRITTEN_IN = {
    "LATIN": "en cs da de es et fi fr hr hu it lt lv mt nl pl pt ro sk sl sv",
    "CYRILLIC": "bg ru uk",
    "GREEK": "el",
}
ALPHABET_OF = {code: name for name, codes in _WRITTEN_IN.items() for code in codes.split()}

_FRAME_SECONDS = STRIDE / SAMPLE_RATE


class Pieces:
    """The text of each token. One that is not speech, such as <unk>, has none."""

    def __init__(self, folder: Path) -> None:
        try:
            tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        except Exception as error:
            raise StartupError(f"cannot read {folder / 'tokenizer.json'}: {error}") from None
        names = (tokenizer.id_to_token(id) or "" for id in range(tokenizer.get_vocab_size()))
        self.texts = [
            "" if re.fullmatch("<.+>", name) else name.replace("▁", " ") for name in names
        ]
        self._tokenizer = tokenizer
        self.by_text: dict[str, list[int]] = defaultdict(list)  # in lower case
        for token, text in enumerate(self.texts):
            self.by_text[text.lower()].append(token)
        self.has_capitals = any(map(str.isupper, self.texts))
        self._alphabets = [alphabets_in(text) for text in self.texts]
        multilingual = set(ALPHABET_OF.values()) <= set().union(*self._alphabets)
        self.languages = list(ALPHABET_OF) if multilingual else ["en"]
        self.outside = functools.cache(self._outside)

    def count(self, word: str) -> int:
        """Return the tokens in a word's usual spelling. The more there are, the rarer it is."""
        return len(self._tokenizer.encode(word.lower(), add_special_tokens=False).ids)

    def words(self, emissions: Sequence[Emission]) -> Words:
        """Group tokens into words. A word lasts until the end of its last spoken token."""
        groups: list[list[Emission]] = []
        for emission in emissions:
            if not (text := self.texts[emission.token]):
                continue
            if not groups or text.startswith(" "):
                groups.append([])
            groups[-1].append(emission)
        return tuple(word for word in map(self._word, groups) if word.text.strip())

    def _word(self, group: Sequence[Emission]) -> Word:
        texts = [self.texts[each.token] for each in group]
        pieces = (Piece(e.token, t.encode(), e.logprob) for e, t in zip(group, texts, strict=True))
        spoken = [e for e, t in zip(group, texts, strict=True) if any(map(str.isalnum, t))]
        last = (spoken or group)[-1]
        start, end = group[0].frame, last.frame + max(last.frames, 1)
        return Word("".join(texts), tuple(pieces), start * _FRAME_SECONDS, end * _FRAME_SECONDS)

    def _outside(self, alphabets: frozenset[str]) -> npt.NDArray[np.intp]:
        """Return the tokens that have a letter of any other alphabet."""
        return np.flatnonzero([not found <= alphabets for found in self._alphabets])


def alphabet_of(text: str) -> str | None:
    """Return the alphabet of most of the text's letters."""
    counts = Counter(alphabet for letter in text for alphabet in alphabets_in(letter))
    return max(counts, key=counts.__getitem__, default=None)


def alphabets_in(text: str) -> set[str]:
    return {unicodedata.name(c, "").partition(" ")[0] for c in text if c.isalpha()}
