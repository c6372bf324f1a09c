"""Turns prompts into Whisper's tokens, and its tokens into words."""

import codecs
import functools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from tokenizers import Tokenizer
from transformers import AutoTokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from antiphon.asr.language.scripts import without_script
from antiphon.asr.transcript import Piece, Word
from antiphon.errors import StartupError

MAX_TOKENS = 448  # positions of every Whisper decoder
HINT_TOKENS = MAX_TOKENS // 2 - 5  # for the prompt and the hotwords together

_BYTE_OF = {character: byte for byte, character in bytes_to_unicode().items()}
_UNSPACED = {"zh", "yue", "ja", "th", "lo", "my", "km", "bo"}


class Vocabulary:
    def __init__(self, folder: Path) -> None:
        self._tokenizer: Tokenizer = AutoTokenizer.from_pretrained(folder).backend_tokenizer
        self._tokenizer.encode_special_tokens = True  # a caller's "<|en|>" is only text
        config = json.loads((folder / "config.json").read_text())
        self.multilingual: bool = config["vocab_size"] >= 51_865
        # Turbo and distil models, with their shallow decoders, were not trained to translate.
        self.translates = self.multilingual and config["decoder_layers"] == config["encoder_layers"]

        find = self._tokenizer.token_to_id
        self.end = self._special("endoftext")
        self.start = self._special("startoftranscript")
        self.no_speech: int = find("<|nospeech|>") or self._special("nocaptions")
        self.space: int = self.encode(" ")[0]
        self.languages: dict[str, int] = {
            code: token
            for code in (LANGUAGES if self.multilingual else ["en"])
            if (token := find(f"<|{code}|>")) is not None
        }

    def encode(self, text: str) -> list[int]:
        text = text.encode(errors="replace").decode()  # JSON can carry lone surrogates
        tokens: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        return tokens

    def hints(self, prompt: str, hotwords: str) -> list[int]:
        """Return the tokens before the transcript's start. A long prompt loses its beginning."""
        most_characters = 32 * HINT_TOKENS
        prompt, hotwords = prompt.strip()[-most_characters:], hotwords.strip()[:most_characters]
        earlier = self.encode(f" {prompt}") if prompt else []
        stop = "." * hotwords[-1:].isalnum()  # or Whisper would go on with the list
        favoured = self.encode(f" {hotwords}{stop}") if hotwords else []
        favoured = favoured[: max(HINT_TOKENS // 2, HINT_TOKENS - len(earlier))]
        tokens = favoured + earlier[max(0, len(earlier) + len(favoured) - HINT_TOKENS) :]
        return [self._special("startofprev"), *tokens] if tokens else []

    def opening(self, language: str, translate: bool = False) -> list[int]:
        """Return the tokens that start a transcript."""
        task = "translate" if translate else "transcribe"
        names = [without_script(language), task] if self.multilingual else []
        return [self.start, *map(self._special, [*names, "notimestamps"])]

    def pieces(self, tokens: Sequence[int], logprobs: Sequence[float]) -> list[Piece]:
        """Return the tokens that stand for text, with their bytes."""
        return [
            Piece(token, self._bytes(token), logprob)
            for token, logprob in zip(tokens, logprobs, strict=True)
            if token < self.end
        ]

    def _bytes(self, token: int) -> bytes:
        return bytes(_BYTE_OF[character] for character in self._tokenizer.id_to_token(token) or "")

    def _special(self, name: str) -> int:
        token: int | None = self._tokenizer.token_to_id(f"<|{name}|>")
        if token is None:
            raise StartupError(f"the speech model's tokenizer lacks Whisper's <|{name}|>")
        return token


# A model's worker reads it first, since that takes too long for the event loop.
vocabulary_of = functools.lru_cache(16)(Vocabulary)


def group_words(pieces: Iterable[Piece], language: str) -> tuple[Word, ...]:
    """Gather pieces into words of whole characters. Bytes of no character are left out."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
    words: list[Word] = []
    held: list[Piece] = []
    text = ""
    for piece in pieces:
        held.append(piece)
        text += decoder.decode(piece.data)
        if decoder.getstate()[0] or not text:
            continue
        if words and not _starts_word(text, words[-1].text, language):
            last = words.pop()
            text, held = last.text + text, [*last.pieces, *held]
        words.append(Word(text, tuple(held)))
        text, held = "", []
    if text:  # whole characters, then the start of one that never came
        words.append(Word(text, tuple(held)))
    return tuple(words)


def _starts_word(text: str, previous: str, language: str) -> bool:
    if not previous.strip():
        return False
    if text[0].isspace():
        return True
    in_latin_word = text[0].isascii() and previous[-1].isascii()
    return language in _UNSPACED and text[0].isalnum() and not in_latin_word
