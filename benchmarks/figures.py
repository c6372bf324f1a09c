"""Whether numbers are written as they usually are, and only where they should be.

python -m benchmarks.figures [--model ID] [--every N]

It prints each value that is not in its usual form, and each change to prose, for a person to judge.
"""

import argparse
import dataclasses
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

from antiphon import Transcriber
from antiphon.asr.live.events import Final, Partial
from antiphon.asr.transcript import Word, diff, text_of
from antiphon.config.transcription import SpeechOptions
from antiphon.formatting.formatter import format_words
from antiphon.formatting.live import LiveFormatter
from benchmarks import common
from benchmarks import speech_sets as sets
from benchmarks.scoreboard import letters_of, spoken_form

_VALUES = re.compile(r"\d+:\d\d [ap]m|\d[\d-]+", re.IGNORECASE)
_COMMANDS = re.compile(r"^(ENTER|ERASE|RUBOUT) ")


@dataclasses.dataclass
class Tally:
    heard: int = 0
    usual: int = 0

    def add(self, heard: int, usual: int, text: str) -> None:
        self.heard, self.usual = self.heard + heard, self.usual + min(usual, heard)
        if usual < heard:
            print(f"  Not in its usual form: {text}")

    def add_call(self, task: dict[str, Any], said: str, written: str) -> None:
        for value in values_of(task):
            heard = len(re.findall(rf"(?<!\d ){_read(value)}(?! \d)", _read(said)))
            usual = len(re.findall(rf"(?<![\d$-]){re.escape(value)}(?![\d-])", written))
            self.add(heard, usual, f"{value} in {written}")

    def add_spelling(self, reference: str, said: str, written: str) -> None:
        """The letters must be one word and the digits one figure, with or without a space."""
        letters, digits = re.match(r"(\D*)(\d*)", letters_of(_COMMANDS.sub("", reference))).groups()
        heard = bool(digits) and letters_of(said).endswith(letters + digits)
        self.add(heard, bool(re.search(rf"\b{letters.upper()} ?{digits}\b", written)), written)


def _read(text: str) -> str:
    """Read a text with Whisper's normalizer, which alone would drop zeros and take O for one."""
    text = re.sub(r"(?<=\b[A-Z])-(?=[A-Z]\b)", "", text)
    text = re.sub(
        r"(?<![:.,\d])0\d+", lambda found: " ".join(sets.DIGITS[int(d)] for d in found[0]), text
    )
    return spoken_form(text.replace("-", " "))


def values_of(task: dict[str, Any]) -> Iterator[str]:
    """Yield the usual form of each value that a caller was told to say."""
    for name, value in task.items():
        for found in _VALUES.findall(str(value)):
            yield "$" * ("amount" in name) + found.replace(":00", "").upper()


def changes(words: Sequence[Word], written: Sequence[Word]) -> Iterator[tuple[str, str]]:
    for kind, a, b, c, d in diff([w.text for w in words], [w.text for w in written]):
        if kind != "equal":
            yield text_of(words[a:b]).strip(), text_of(written[c:d]).strip()


def is_same_value(said: str, written: str) -> bool:
    return re.findall(r"\d", _read(said)) == re.findall(r"\d", _read(written))


def uploads(models: Transcriber, every: int) -> None:
    tally, seconds, changed = Tally(), [0.0, 0.0], []

    def run(samples: Any) -> tuple[list[Any], list[Any]]:
        began = time.process_time()
        words = models.transcribe(samples, language="en", numbers="unchanged").words
        transcribed = time.process_time()
        written = format_words(words, SpeechOptions())
        seconds[0] += transcribed - began
        seconds[1] += time.process_time() - transcribed
        return words, written

    for call in sets.manifest("calls"):
        for words, written in map(run, call["channels"]):
            tally.add_call(call["task"], text_of(words), text_of(written))
            changed += changes(words, written)
    for line in sets.manifest("spelling"):
        words, written = run(line["channels"][0])
        tally.add_spelling(line["text"], text_of(words), text_of(written))
        changed += changes(words, written)
    common.report("Values in their usual form", tally.usual, f"of {tally.heard}")
    wrong = [pair for pair in changed if not is_same_value(*pair)]
    common.report("Values that changed", len(wrong), f"of {len(changed)} {wrong or ''}")

    clips = common.corpus(*common.LIBRISPEECH, "ami-meetings")
    texts = [clip.text.lower() if clip.text.isupper() else clip.text for clip in clips]
    references = [[Word(f" {word}", ()) for word in text.split()] for text in texts]
    pairs = [(words, format_words(words, SpeechOptions())) for words in references]
    pairs += [run(clip.samples()) for clip in clips[::every]]
    changed = [change for pair in pairs for change in changes(*pair)]
    print("  Changes to prose:", "; ".join(f"{said} > {written}" for said, written in changed))
    wrong = [
        pair for pair in changed if not is_same_value(*pair) or re.fullmatch(r"\d\W*", pair[1])
    ]
    count = sum(len(words) for words, _ in pairs)
    common.report("Prose: lone digits and changed values", len(wrong), f"in {count} words")
    common.report("CPU time added", 100 * seconds[1] / seconds[0], "%")


def live(models: Transcriber) -> None:
    """A recognizer may correct its own stable words, so deltas count only where it did not."""
    tally, log, process = Tally(), [], LiveFormatter.process

    def logged(formatter: LiveFormatter, event: Any) -> Any:
        log.append((event, events := process(formatter, event)))
        return events

    finals = same = comparable = joined = 0
    for call in sets.manifest("calls"):
        log.clear()
        with mock.patch.object(LiveFormatter, "process", logged):
            list(models.listen([call["channels"][sets.CALLER]], language="en"))
        said, written, stable, deltas = [], [], "", ""
        for event, events in log:
            stable += text_of(event.stable) if isinstance(event, Partial) else ""
            deltas += "".join(text_of(e.stable) for e in events if isinstance(e, Partial))
            if isinstance(event, Final) and event.words:
                text, is_kept = events[-1].text, stable == event.text
                finals += 1
                same += text == text_of(format_words(event.words, SpeechOptions()))
                comparable, joined = comparable + is_kept, joined + (is_kept and deltas == text)
                said, written = [*said, event.text], [*written, text]
            if isinstance(event, Final):
                stable = deltas = ""
        tally.add_call(call["task"], " ".join(said), " | ".join(written))
    common.report("Live: values in their usual form", tally.usual, f"of {tally.heard}")
    common.report("Live: finals that are as an upload's rules give", same, f"of {finals}")
    common.report("Live: finals to which the deltas join", joined, f"of {comparable}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=common.SPEECH_MODEL)
    parser.add_argument("--every", type=int, default=4, help="transcribe every Nth clip of prose")
    args = parser.parse_args()
    with Transcriber(args.model) as models:
        uploads(models, args.every)
        live(models)


if __name__ == "__main__":
    main()
