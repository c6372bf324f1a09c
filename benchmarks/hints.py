"""What hotwords mend, and what they spoil, in real speech. Nothing here is timed.

python -m benchmarks.hints [--model ID]
"""

import argparse
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from antiphon import Transcriber
from benchmarks import common
from benchmarks.speech_sets import sentences

TERMS = 20


def spelled(text: str) -> Counter[str]:
    return Counter(re.findall("[a-z]+", text.lower()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=common.SPEECH_MODEL)
    clips = sentences()
    references = [clip.text for clip in clips]
    with Transcriber(parser.parse_args().model) as ours, ThreadPoolExecutor(4) as callers:

        def hear(**hints: str) -> list[str]:
            return list(callers.map(lambda c: ours.transcribe(c.samples, **hints).text, clips))

        plain = hear()
        # The rare words are the longest that the model never writes.
        unknown = set(spelled(" ".join(references))) - set(spelled(" ".join(plain)))
        terms = sorted(unknown, key=lambda word: (-len(word), word))[:TERMS]
        print(", ".join(terms))
        hinted = hear(hotwords=", ".join(term.title() for term in terms))

    def missed(texts: Sequence[str]) -> int:
        lacking = (spelled(r) - spelled(t) for r, t in zip(references, texts, strict=True))
        return sum(each[term] for each in lacking for term in terms)

    others = [i for i, text in enumerate(references) if not set(terms) & set(spelled(text))]
    for name, texts in (("Without hotwords", plain), ("With them", hinted)):
        common.report(f"{name}: the terms are missed", missed(texts), "times")
        errors = common.word_error_rate(
            *([each[i] for i in others] for each in (references, texts))
        )
        common.report(f"{name}: WER of the {len(others)} other clips", errors, "%")


if __name__ == "__main__":
    main()
