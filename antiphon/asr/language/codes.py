"""The languages that a recognizer knows, by the codes and names that clients give them."""

from collections.abc import Iterable

from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from antiphon.asr.language.scripts import with_script, without_script
from antiphon.errors import RequestError

_OTHER_CODES = {"jv": "jw", "nb": "no", "iw": "he", "fil": "tl", "cmn": "zh"}


class Languages:
    def __init__(self, codes: Iterable[str], default: str | None = None) -> None:
        self.codes = tuple(codes)
        self.default: str | None = None  # None detects it
        self.default = self.to_decode(default)

    def knows(self, code: str) -> bool:
        return without_script(code) in self.codes

    def code(self, name: str, param: str = "language") -> str:
        """Return the code for a code or an English name, in any case and with any region.

        Chinese keeps its script, as in zh-Hans, if the name tells of one.
        """
        wanted = name.strip().strip("<|>").lower().replace("_", "-")
        code = TO_LANGUAGE_CODE.get(wanted, wanted.partition("-")[0])
        code = _OTHER_CODES.get(code, code)
        if code not in self.codes:
            raise RequestError(
                f"The speech model does not know the language {name[:40]!r}. "
                f"It knows: {', '.join(self.codes)}.",
                code="invalid_value",
                param=param,
            )
        return with_script(code, wanted.split("-")[1:])

    def to_decode(
        self, name: str | None = None, *, detecting: bool = False, into: str | None = None
    ) -> str | None:
        """Return the code to decode with, or None to detect the language, as "auto" asks.

        No name means the default, unless the request is `detecting` by its other fields, or is for
        a translation `into` that very language.
        """
        if not name:
            detecting |= self.default == into
            return None if detecting else self.default
        return None if name.strip().lower() == "auto" else self.code(name)


EVERY_LANGUAGE = Languages(LANGUAGES)


def language_name(code: str) -> str:
    return str(LANGUAGES.get(without_script(code), code))
