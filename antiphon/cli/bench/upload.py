"""Whole recordings over HTTP."""

from collections.abc import Sequence
from dataclasses import dataclass

from antiphon.cli.bench.corpus import Recording
from antiphon.cli.bench.figures import Figures, percentiles, word_error_rate
from antiphon.cli.bench.target import Target, map_concurrently, now


@dataclass(frozen=True)
class UploadResult:
    text: str
    seconds: float


async def measure(
    target: Target, recordings: Sequence[Recording], callers: int
) -> tuple[list[UploadResult], float]:
    """Upload each recording, and return the results and the seconds that all took."""
    async with target.http() as http:

        async def upload(recording: Recording) -> UploadResult:
            fields = {"model": target.model or "whisper-1", "language": recording.language}
            file = recording.path.name, recording.path.read_bytes()
            start = now()
            reply = await http.post(
                "/audio/transcriptions",
                data={name: value for name, value in fields.items() if value},
                files={"file": file},
            )
            return UploadResult(reply.json()["text"], now() - start)

        await upload(recordings[0])  # warms the connection and the server
        start = now()
        return await map_concurrently(recordings, callers, upload), now() - start


async def run(target: Target, recordings: Sequence[Recording], callers: int) -> Figures:
    uploads, seconds = await measure(target, recordings, callers)
    return {
        "uploads": len(uploads),
        "seconds": seconds,
        "audio_seconds_a_second": sum(each.seconds for each in recordings) / seconds,
        "latency_seconds": percentiles([upload.seconds for upload in uploads]),
        "word_error_percent": word_error_rate(
            [each.text for each in recordings], [upload.text for upload in uploads]
        ),
    }
