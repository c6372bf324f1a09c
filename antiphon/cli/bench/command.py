"""Measure any server that speaks OpenAI's protocols."""

import argparse
import asyncio
import json
from pathlib import Path
from typing import Any

from antiphon.errors import AntiphonError

_WORKLOADS = {
    "live": "transcription sessions at speaking pace",
    "voice": "spoken conversations at speaking pace",
    "upload": "whole recordings over HTTP",
    "chat": "streamed completions",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    workloads = parser.add_subparsers(dest="workload", required=True)
    for name, summary in _WORKLOADS.items():
        add = workloads.add_parser(name, help=summary, description=summary).add_argument
        add("--url", default="http://127.0.0.1:8000", help="the server (default: %(default)s)")
        add("--model", help="the model to ask for")
        add("--api-key", help="the key to send")
        add("--concurrency", type=_count, default=1, help="callers at once (default: 1)")
        add("--limit", type=_count, help="most requests (default: all recordings, or 4 a caller)")
        add("--json", type=Path, metavar="FILE", help="also write the figures here")
        if name == "chat":
            add("--prompt-tokens", type=_count, default=32, help="(default: %(default)s)")
            add("--max-tokens", type=_count, default=128, help="(default: %(default)s)")
        else:
            add("--corpus", type=Path, required=True, help="a manifest or a LibriSpeech folder")
            add("--kind", nargs="+", help="only the manifest's lines of these kinds")
        if name == "live":
            add("--server-vad", action="store_true", help="end turns by a pause, not a commit")
            add("--captions", action="store_true", help="count Antiphon's tentative words as shown")
        if name == "voice":
            add("--encoding", choices=("pcm", "pcmu", "pcma"), default="pcm")


def run(args: argparse.Namespace) -> int:
    import httpx2
    from websockets.exceptions import WebSocketException

    from antiphon.cli.bench.figures import table

    try:
        figures = asyncio.run(_measure(args))
        print(table(figures))
        if args.json:
            args.json.write_text(json.dumps(figures, indent=2) + "\n")
    except (OSError, httpx2.HTTPError, WebSocketException) as error:
        raise AntiphonError(f"cannot measure {args.url}: {error or type(error).__name__}") from None
    return 0


async def _measure(args: argparse.Namespace) -> dict[str, Any]:
    from antiphon.cli.bench import chat, live, upload, voice
    from antiphon.cli.bench.corpus import read_corpus
    from antiphon.cli.bench.target import Target

    target = Target(args.url.rstrip("/").removesuffix("/v1"), args.model, args.api_key)
    callers = args.concurrency
    if args.workload == "chat":
        requests = args.limit or 4 * callers
        return await chat.run(target, requests, callers, args.prompt_tokens, args.max_tokens)
    recordings = [r for r in read_corpus(args.corpus) if not args.kind or r.kind in args.kind]
    if not (recordings := recordings[: args.limit]):
        raise AntiphonError(f"{args.corpus} has no recordings of the kinds asked for")
    if args.workload == "live":
        return await live.run(
            target, recordings, callers, server_vad=args.server_vad, captions=args.captions
        )
    if args.workload == "voice":
        return await voice.run(target, recordings, callers, args.encoding)
    return await upload.run(target, recordings, callers)


def _count(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
