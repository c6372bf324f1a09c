"""Words and metadata as Deepgram writes them, live or for a recording."""

import dataclasses
import datetime
import itertools
import math
import re
import statistics
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from antiphon.asr.segments import TimedWord
from antiphon.asr.transcript import PUNCTUATION, Word
from antiphon.config.version import __version__
from antiphon.formatting.redaction import HIDDEN, PLACEHOLDER
from antiphon.realtime.dialects.deepgram import profanity
from antiphon.realtime.dialects.deepgram.query import ListenQuery

Json = dict[str, Any]
W = TypeVar("W", Word, TimedWord)

_FILLERS = ("uh", "um")  # in English


class ResultFormatter:
    def __init__(self, query: ListenQuery, model: str) -> None:
        self.id = str(uuid.uuid4())
        self.model_uuid = str(uuid.uuid5(uuid.NAMESPACE_URL, model))
        self.model_info = {"name": model, "version": __version__, "arch": "antiphon"}
        self._query = query
        self._created = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
        self._speakers: dict[str, int] = {}  # by their first words
        self._hidden = Counter[str]()  # how many of each kind were redacted
        targets = (pair.partition(":")[2] for pair in query.replace)
        self._replacing = {word.strip(PUNCTUATION) for target in targets for word in target.split()}

    def numbered(self, words: Sequence[W]) -> list[W]:
        """Number the placeholders of each kind, as in [SSN_2]. No word may come here twice."""

        def number(found: re.Match[str]) -> str:
            self._hidden[found[0]] += 1
            return found[0] if found[0] == HIDDEN else f"{found[0][:-1]}_{self._hidden[found[0]]}]"

        return _relabelled(words, number) if self._query.redact else list(words)

    def unnumbered(self, words: Sequence[W]) -> list[W]:
        """Make every placeholder the generic one, as in an interim result."""
        return _relabelled(words, lambda _: HIDDEN) if self._query.redact else list(words)

    def alternative(self, words: Sequence[Word | TimedWord], *, guessed: bool = False) -> Json:
        """Format the words. If their language is `guessed`, all profanity lists apply."""
        query = self._query
        if not query.filler_words:
            words = [word for word in words if word.language != "en" or not _is_filler(word)]
        if query.profanity_filter:
            words = list(_masked(words, guessed=guessed))
        spoken = [word for word in words if _plain(word.text)]
        text = "".join(word.text for word in words)
        if not query.punctuates:
            text = "".join(" " * word.text[0].isspace() + self._bare(word) for word in spoken)
        listed = list(map(self._word, spoken))
        confidence = statistics.fmean(word["confidence"] for word in listed) if listed else 0.0
        found = {"transcript": text.strip(), "confidence": round(confidence, 4), "words": listed}
        if counts := Counter(word["language"] for word in listed if "language" in word):
            found["languages"] = [code for code, _ in counts.most_common()]
        return found

    def metadata(self, sha256: str, seconds: float, channels: int) -> Json:
        query = self._query
        return {
            "transaction_key": "deprecated",
            "request_id": self.id,
            "sha256": sha256,
            "created": self._created.replace("+00:00", "Z"),
            "duration": round(seconds, 3),
            "channels": channels,
            "models": [self.model_uuid],
            "model_info": {self.model_uuid: self.model_info},
            **({"tags": query.tag} if query.tag else {}),
            **({"extra": dict(e.partition(":")[::2] for e in query.extra)} if query.extra else {}),
        }

    def _bare(self, word: Word | TimedWord) -> str:
        """Return the word without punctuation. Only a placeholder or a replacement has capitals."""
        if self._query.redact and (hidden := re.search(r"\[[A-Z_\d]+\]", word.text)):
            return hidden[0]
        return (
            core if (core := word.text.strip(PUNCTUATION)) in self._replacing else _plain(word.text)
        )

    def _word(self, word: Word | TimedWord) -> Json:
        logprob = statistics.fmean(piece.logprob for piece in word.pieces) if word.pieces else 0.0
        described: Json = {
            "word": self._bare(word),
            "start": round(word.start or 0.0, 3),
            "end": round(word.end or 0.0, 3),
            "confidence": round(math.exp(min(logprob, 0.0)), 4),
        }
        if self._query.punctuates:
            described["punctuated_word"] = word.text.strip()
        if self._query.language == "multi" and word.language:
            described["language"] = word.language
        if word.speaker:
            described["speaker"] = self._speakers.setdefault(word.speaker, len(self._speakers))
        return described


def _relabelled(words: Sequence[W], label: Callable[[re.Match[str]], str]) -> list[W]:
    return [
        dataclasses.replace(word, text=PLACEHOLDER.sub(label, word.text))
        if "[" in word.text
        else word
        for word in words
    ]


def _masked(words: Sequence[Word | TimedWord], *, guessed: bool) -> Iterator[Word | TimedWord]:
    for language, group in itertools.groupby(words, key=lambda word: word.language):
        run = list(group)
        texts = profanity.mask([word.text for word in run], None if guessed else language)
        for word, text in zip(run, texts, strict=True):
            yield dataclasses.replace(word, text=text)


def _is_filler(word: Word | TimedWord) -> bool:
    return _plain(word.text) in _FILLERS


def _plain(word: str) -> str:
    """Return the word in lower case, without the punctuation around it."""
    return word.strip(PUNCTUATION).rstrip("-").lower()
