"""Telephone prompts translated, against the English prompts of the same names. Nothing is timed.

python -m benchmarks.translation [--model ID]

The English texts come from Debian's package asterisk-core-sounds-en.
"""

import argparse
import gzip
import re
from pathlib import Path

from antiphon import Transcriber
from benchmarks import common

ENGLISH = Path("/usr/share/doc/asterisk-core-sounds-en/core-sounds-en.txt.gz")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=common.SPEECH_MODEL)
    english = dict(re.findall(r"(?m)^(\S+): (.+)", gzip.decompress(ENGLISH.read_bytes()).decode()))
    clips = [c for c in common.corpus("telephone") if c.language != "en" and c.path.stem in english]
    with Transcriber(parser.parse_args().model) as ours:
        texts = [ours.transcribe(c.path, language=c.language, translate=True).text for c in clips]
    order = [(clip.path, clip.language) for clip in clips]
    theirs = [each.text for each in common.faster_whisper(common.WHISPER, order, task="translate")]
    references = [english[clip.path.stem] for clip in clips]
    errors = (common.word_error_rate(references, each) for each in (texts, theirs))
    common.report(f"{len(clips)} prompts: WER", next(errors), "%", next(errors))


if __name__ == "__main__":
    main()
