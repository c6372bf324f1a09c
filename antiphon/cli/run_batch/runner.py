"""Keeps the engine full from a batch's lines, and writes each result as it comes."""

import asyncio
import logging
import sys
from collections.abc import Iterator
from typing import Any

from antiphon.cli.run_batch import journal
from antiphon.cli.run_batch.answers import Answerer
from antiphon.cli.run_batch.lines import Line
from antiphon.cli.run_batch.provenance import Provenance
from antiphon.errors import AntiphonError
from antiphon.runtime.wire import describe

logger = logging.getLogger(__name__)

_FAILURES_SHOWN = 10  # the output file has them all


async def run_lines(
    answerer: Answerer,
    provenance: Provenance,
    lines: Iterator[Line],
    output: journal.Journal,
    bar: Any,
    at_once: int,
) -> int:
    """Answer `at_once` lines at a time, and return how many failed."""
    failures = 0

    async def work() -> None:
        nonlocal failures
        for line in lines:
            about = line.id, line.custom_id, await asyncio.to_thread(provenance.of, line)
            try:
                result = journal.encode(*about, 200, await answerer.answer(line))
            except Exception as cause:
                if not isinstance(cause, AntiphonError):
                    logger.exception("Line %d failed", line.number)
                status, error = describe(cause)
                located = error | {"line": line.number}
                result = journal.encode(*about, status, {"error": error}, located)
                failures += 1
                if failures <= _FAILURES_SHOWN:
                    bar.write(f"antiphon: line {line.number}: {error['message']}", file=sys.stderr)
            output.append(result)
            bar.update()

    await asyncio.gather(*(work() for _ in range(at_once)))
    return failures
