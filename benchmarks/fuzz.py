"""Looks for crashes and hangs. Needs `pip install ".[fuzz]"`.

python -m benchmarks.fuzz {events,audio,http} [--seconds N]

events and audio run in this process under atheris, which leaves any input that fails in the current
folder. http runs schemathesis against a real server, from its OpenAPI document.
"""

import argparse
import base64
import contextlib
import io
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

HANG_SECONDS = 30

Target = tuple[Callable[[bytes], None], list[bytes]]  # what is tried, and inputs to start from


def events() -> Target:
    """A session in either dialect, given a line of the input for each frame."""
    from tests.realtime.script import Script, spoken
    from tests.realtime.wire import WEATHER, message

    def attempt(data: bytes) -> None:
        script = Script(hinted=data[:1] != b" ", strict=False)
        for frame in data.decode(errors="replace").splitlines():
            answers = script.frame(frame)
            answers += script.advance(spoken("Hi", 0.01)) if script.reply else []
            assert "The server failed" not in json.dumps([each.get("error") for each in answers])

    hearing = {"format": {"type": "audio/pcmu"}, "turn_detection": {"silence_duration_ms": 200}}
    append = {"type": "input_audio_buffer.append", "audio": base64.b64encode(b"abcd").decode()}
    update = {
        "type": "session.update",
        "session": {"tools": [WEATHER], "audio": {"input": hearing}},
    }
    create = {"type": "conversation.item.create", "item": message("Hi", id="a")}
    respond = {"type": "response.create", "response": {"input": [message("Hi")], "metadata": {}}}
    commit = {"type": "input_audio_buffer.commit", "final": True}
    calls = [[update, append, commit], [create, respond, {"type": "response.cancel"}]]
    calls += [
        [create, {"type": f"conversation.item.{verb}", "item_id": "a", "audio_end_ms": 5}]
        for verb in ("retrieve", "delete", "truncate")
    ]
    calls += [[append, {"type": "session.update", "model": "ears"}, commit]]
    seeds = ["\n".join(map(json.dumps, call)).encode() for call in calls]
    return attempt, seeds + [b" " + seed for seed in seeds]


def audio() -> Target:
    """An uploaded file must give finite samples or a refusal."""
    import numpy as np

    from antiphon.audio.files import AudioFile
    from antiphon.errors import RequestError
    from tests.media import muxed, sound_file, tune

    def attempt(data: bytes) -> None:
        with contextlib.suppress(RequestError):
            for _, block in AudioFile(io.BytesIO(data), max_seconds=60).decode():
                assert np.isfinite(block).all()

    kinds = [("webm", "libopus"), ("ogg", "libopus"), ("mp4", "aac"), ("mp3", "libmp3lame")]
    seeds = [muxed(tune(0.1, 48_000), 48_000, *kind) for kind in kinds]
    plain = [("WAV", "PCM_16"), ("WAV", "FLOAT"), ("FLAC", "PCM_16"), ("AIFF", "PCM_24")]
    return attempt, seeds + [sound_file(tune(0.01), 16_000, *kind) for kind in plain]


def with_atheris(make: Callable[[], Target], seconds: int) -> None:
    import atheris

    with atheris.instrument_imports(include=["antiphon"]):
        attempt, seeds = make()
    with tempfile.TemporaryDirectory() as folder:
        for number, seed in enumerate(seeds):
            Path(folder, str(number)).write_bytes(seed)
        limits = [f"-max_total_time={seconds}", f"-timeout={HANG_SECONDS}", "-verbosity=0"]
        atheris.Setup([sys.argv[0], folder, *limits, "-print_final_stats=1"], attempt)
        atheris.Fuzz()


def with_schemathesis(seconds: int) -> None:
    from tests import support

    # A short context bounds every reply. The controls stay off, as one of them dials an address.
    flags = (*support.SMALL_MODELS, "--max-model-len", 64)
    with support.serve(*flags) as server, tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        command += ["--checks", "not_a_server_error", "--phases", "fuzzing", "--max-examples", "8"]
        command += ["--max-time", str(seconds), "--request-timeout", str(HANG_SECONDS)]
        found = subprocess.run([*command, "--suppress-health-check", "all"], cwd=folder).returncode
        server.wait_until_idle()
        sys.exit(server.log if found or "Traceback" in server.log else 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("events", "audio", "http"))
    parser.add_argument("--seconds", type=int, default=30)
    args = parser.parse_args()
    if args.part == "http":
        with_schemathesis(args.seconds)
    else:
        with_atheris({"events": events, "audio": audio}[args.part], args.seconds)


if __name__ == "__main__":
    main()
