"""Text to phonemes with eSpeak, which gets a new process for each text.

Some texts crash eSpeak, and some leave state behind that adds a word to the next caller's text.
"""

import asyncio
import functools
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from antiphon.errors import RequestError
from antiphon.isolation.fork_server import ForkDied, ForkServer
from antiphon.tts import espeak_fork

_MEMORY_BYTES = 2**27
_MAX_CRASHES = 2  # on a text and then on its half, before the text is refused
# eSpeak drops what overflows its buffers, and says nothing. These sizes are safely below theirs.
_MAX_WORD_BYTES, _MAX_WORD_PHONEMES, _MAX_PHONEMES = 120, 120, 600
_CUTS = (r"(?<=\S) (?=\S)", r"(?<=[-.,:;/_，、；：])(?=.)", r"(?<=.)(?=.)")  # the best kind first

_forks = ForkServer("eSpeak", "from antiphon.tts.espeak_fork import load; load()", cpu_seconds=1.0)
# The threads bound the forks, and a slow text holds up none of the server's other work.
_threads = ThreadPoolExecutor(8, thread_name_prefix="espeak")


class EspeakVoice(NamedTuple):
    name: str  # such as en-us
    vowel_clusters: tuple[tuple[str, ...], ...] = ()  # each of these counts as one phoneme

    def phonemize(self, text: str) -> list[str]:
        """Returns the text's IPA symbols and punctuation, with a space between words."""
        return self._phonemize(_arabic_vowels()(text) if self.name == "ar" else text, 0)

    async def phonemize_async(self, text: str) -> list[str]:
        return await asyncio.get_running_loop().run_in_executor(_threads, self.phonemize, text)

    def _phonemize(self, text: str, crashes: int) -> list[str]:
        """Reads the text in halves if eSpeak crashes on it or may have dropped some of it."""
        if all(len(word.encode()) <= _MAX_WORD_BYTES for word in text.split()):
            call = functools.partial(espeak_fork.phonemize, self.name, self.vowel_clusters, text)
            try:
                [phonemes] = map(joined, _forks.iterate(call, _MEMORY_BYTES))
                if len(text) < 2 or not _may_be_truncated("".join(phonemes)):
                    return phonemes
            except ForkDied:
                if (crashes := crashes + 1) > _MAX_CRASHES or len(text) < 2:
                    message = f"The voice cannot pronounce {text[:40]!r}."
                    raise RequestError(message, code="unpronounceable_text") from None
        first, second = (self._phonemize(half, crashes) for half in _halves(text))
        return [*first, " ", *second]


def joined(sentences: list[list[str]]) -> list[str]:
    """Returns the sentences' phonemes in one list, with a space between sentences."""
    return [phoneme for sentence in sentences for phoneme in (*sentence, " ")][:-1]


def _may_be_truncated(ipa: str) -> bool:
    return len(ipa) > _MAX_PHONEMES or any(len(word) > _MAX_WORD_PHONEMES for word in ipa.split())


def _halves(text: str) -> tuple[str, str]:
    cuts = next(found for kind in _CUTS if (found := list(re.finditer(kind, text, re.DOTALL))))
    cut = min(cuts, key=lambda cut: abs(cut.start() - len(text) / 2))
    return text[: cut.start()], text[cut.end() :]


@functools.cache
def _arabic_vowels() -> Any:
    """Returns Piper's diacritizer, which puts in the vowels that written Arabic lacks."""
    from piper.tashkeel import TashkeelDiacritizer

    return TashkeelDiacritizer()
