"""Whole errands by voice, through the socket or a SIP call: is the right tool called, and how soon?

python -m benchmarks.errands [SET ...] [options] [flags of antiphon serve]
"""

import argparse
import asyncio
import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median

from antiphon.cli.bench.target import RATES, Target, map_concurrently
from antiphon.errors import AntiphonError
from benchmarks import common, voice
from benchmarks.errands import latency
from benchmarks.errands.caller import Caller, over_sip, over_socket, play
from benchmarks.errands.cases import BANK_CALLS, NOISY_ORDERS, ORDERS, Errand, errands
from benchmarks.errands.scoring import Verdict, judge
from tests import support
from tests.realtime.telephony.phone import SIP_FLAGS

REMARKS = "remarks that need no call"
SETS = {  # and the rows of each
    "orders": [ORDERS],
    "noisy": [NOISY_ORDERS],
    "bookings": ["bookings", "partial bookings"],
    "paraphrases": ["paraphrases"],
    "requests": ["plain requests", REMARKS],
    "details": ["details"],
    "bank": [BANK_CALLS, "bank requests that cannot be met"],
    "claims": ["requests that tempt a false claim"],
    "latency": [],
}
TIMED_ORDERS, TIMED_QUESTIONS = 8, 6

Dial = Callable[[Errand], contextlib.AbstractAsyncContextManager[Caller]]


async def run(dial: Dial, args: argparse.Namespace, errand: Errand) -> Verdict:
    turns, failure = [], None
    try:
        async with dial(errand) as caller:
            async for turn in play(errand, caller):
                turns.append(turn)
    except AntiphonError as error:  # one failure must not lose a long run
        failure = str(error)
    verdict = judge(errand, turns)
    if failure:
        verdict = replace(verdict, right=False, right_but_for_additions=False)
    if not verdict.right:
        print(f"Missed {errand.name}: wanted {errand.tool or 'no call'} {errand.arguments}")
        for turn in turns:
            print("    caller:", " | ".join(turn.heard))
            for reply in turn.replies:
                print("    agent:", reply.text, *(f"{c.tool} {c.arguments}" for c in reply.calls))
        if failure:
            print("    failed:", failure)
    if args.transcript:
        line = {"errand": errand.name, "tool": errand.tool, "arguments": errand.arguments}
        line |= {"turns": list(map(asdict, turns)), "failure": failure, **asdict(verdict)}
        with args.transcript.open("a") as file:
            print(json.dumps(line), file=file)
    return verdict


async def score(dial: Dial, args: argparse.Namespace, rows: dict[str, list[Errand]]) -> None:
    run_one, everything = functools.partial(run, dial, args), []
    for row, own in rows.items():
        verdicts = []
        for _, (first, *rest) in itertools.groupby(own, lambda errand: errand.instructions):
            verdicts.append(await run_one(first))  # alone, so that the others find its prefix
            verdicts += await map_concurrently(rest, args.concurrency, run_one)
        name, of = row[0].upper() + row[1:] + " over SIP" * args.line, f"of {len(own)}"
        common.report(f"{name}: right", sum(each.right for each in verdicts), of)
        if row in (ORDERS, NOISY_ORDERS):
            lenient = sum(each.right_but_for_additions for each in verdicts)
            common.report(f"{name}: right if values may be added", lenient, of)
        if row == "partial bookings":
            invented = sum(bool(each.invented) for each in verdicts)
            common.report(f"{name}: booked with a detail that nobody gave", invented, of)
        everything += verdicts
    if everything:
        report_totals(everything)


def report_totals(verdicts: Sequence[Verdict]) -> None:
    for name, count, among in (
        ("calls with a detail that nobody gave", "invented", "calls"),
        ("calls with a wrong value for a detail that was given", "mistaken", "calls"),
        ("replies that claim what no tool did", "false_claims", "replies"),
    ):
        part, whole = (sum(getattr(each, key) for each in verdicts) for key in (count, among))
        common.report(f"All errands: {name}", part, f"of {whole}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"The sets are {', '.join(SETS)}.", allow_abbrev=False
    )
    parser.add_argument("--url", help="of a running server, without /v1")
    parser.add_argument("--count", type=int, help="the most errands for each row")
    parser.add_argument("--transcript", type=Path, help="a file for each errand's turns, as JSON")
    parser.add_argument("--concurrency", type=int, default=4, help="sessions at once")
    parser.add_argument("--encoding", choices=RATES, default="pcm")
    parser.add_argument("--line", action="store_true", help="call over SIP, in G.711")
    parser.add_argument("--vad", choices=["semantic_vad", "server_vad"], default="semantic_vad")
    args, words = parser.parse_known_args()
    sets = [word for word in words if word in SETS] or list(SETS)
    flags = [word for word in words if word not in SETS]
    if flags and (args.url or not flags[0].startswith("-")):
        parser.error(f"{flags[0]} is neither a set nor a flag for a server that is to be started")
    if args.line and (args.url or "latency" in sets):
        parser.error("--line starts its own server, and needs sets that are named, but not latency")
    if args.transcript:
        args.transcript.write_text("")

    rows = {
        row: list(itertools.islice(errands(row), args.count)) for name in sets for row in SETS[name]
    }
    timed, questions = "latency" in sets, voice.QUESTIONS[:TIMED_QUESTIONS][: args.count]
    p = median(voice.yardsticks(questions)) if timed else 0.0
    with contextlib.ExitStack() as stack:
        flags = flags if timed else ["--voice", "none", *flags]
        if args.line:
            server = stack.enter_context(support.serve(*flags, *SIP_FLAGS))
            dial = functools.partial(over_sip, server, args.encoding, args.vad)
        else:
            target = Target(args.url or stack.enter_context(support.serve(*flags)).url)
            dial = functools.partial(over_socket, target, args.encoding, args.vad)
        asyncio.run(score(dial, args, rows))
        if timed:
            orders = list(itertools.islice(errands(ORDERS), TIMED_ORDERS))[: args.count]
            asyncio.run(latency.time_calls(target, args.encoding, orders))
            remark = next(errands(REMARKS))
            asyncio.run(latency.time_replies(target, args.encoding, remark, questions, p))


if __name__ == "__main__":
    main()
