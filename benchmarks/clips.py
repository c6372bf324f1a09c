"""Whole clips over HTTP beside faster-whisper: speed and word errors.

python -m benchmarks.clips [--count N] [--model ID] [flags of antiphon serve]
"""

import argparse
import asyncio

from antiphon.cli.bench import upload
from antiphon.cli.bench.target import Target
from benchmarks import common
from tests import support


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, help="LibriSpeech clips (default: all)")
    parser.add_argument("--model", default=common.SPEECH_MODEL)
    args, flags = parser.parse_known_args()
    clips = common.sentences(args.count) if args.count else common.corpus(*common.LIBRISPEECH)
    work = {
        "sentences": (clips, (1, 16)),
        "short commands": (common.corpus("short")[: args.count], (1,)),
    }

    with support.serve("--speech-model", args.model, *common.SPEECH_ONLY, *flags) as server:
        for name, (recordings, crowds) in work.items():
            references = [each.text for each in recordings]
            passes = common.peer_passes(recordings, args.model)
            theirs = sum(each.seconds for each in passes)
            errors = common.word_error_rate(references, [each.text for each in passes])
            each_ms = 1e3 / len(passes)
            for callers in crowds:
                uploads, ours = asyncio.run(upload.measure(Target(server.url), recordings, callers))
                label = f"{len(passes)} {name}, {callers} at a time"
                common.report(f"{label}: time for each", ours * each_ms, "ms", theirs * each_ms)
            heard = common.word_error_rate(references, [each.text for each in uploads])
            common.report(f"{len(passes)} {name}: WER", heard, "%", errors)


if __name__ == "__main__":
    main()
