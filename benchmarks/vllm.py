"""Whisper and chat beside vLLM's CPU build, both over HTTP from the same load generator.

python -m benchmarks.vllm [--dtype TYPE]
"""

import argparse
import asyncio

from antiphon.cli.bench import upload
from antiphon.cli.bench.target import Target
from antiphon.config.engine import DEFAULT_CHAT_MODEL
from antiphon.models.files import hub
from benchmarks import chat, common, servers
from tests import support

SENTENCES = 16


def sentences(ours: Target, theirs: Target) -> None:
    clips = common.sentences(SENTENCES)
    for callers in (1, 16):
        runs = [asyncio.run(upload.measure(each, clips, callers)) for each in (ours, theirs)]
        own, peer = (1e3 * seconds / len(clips) for _, seconds in runs)
        common.report(
            f"{len(clips)} sentences, {callers} at a time: time for each", own, "ms", peer
        )
    references = [each.text for each in clips]
    own, peer = (common.word_error_rate(references, [u.text for u in ups]) for ups, _ in runs)
    common.report(f"{len(clips)} sentences: WER", own, "%", peer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", default="bfloat16", help="vLLM's (default: %(default)s)")
    dtype, whisper = parser.parse_args().dtype, common.WHISPER
    with support.serve("--speech-model", whisper, "--voice", "none") as ours:
        with servers.vllm(hub.fetch(whisper), whisper, dtype) as theirs:
            sentences(Target(ours.url, whisper), Target(theirs.url, whisper))
        with servers.vllm(hub.fetch(DEFAULT_CHAT_MODEL), DEFAULT_CHAT_MODEL, dtype) as theirs:
            targets = (Target(each.url, DEFAULT_CHAT_MODEL) for each in (ours, theirs))
            chat.race(*targets, chat.WORK)


if __name__ == "__main__":
    main()
