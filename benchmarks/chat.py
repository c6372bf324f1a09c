"""Text generation beside llama.cpp at Q8_0, both over HTTP from the same load generator.

python -m benchmarks.chat [flags of antiphon serve]
"""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from statistics import median

import httpx

from antiphon.cli.bench import chat
from antiphon.cli.bench.target import Target
from antiphon.config.engine import DEFAULT_CHAT_MODEL
from antiphon.models import hub
from benchmarks.common import PEERS, report
from tests import support

ROUNDS = 3
# The figure, then requests, callers, prompt tokens and generated tokens.
WORK = {
    "one stream": ("generated_tokens_a_second", 1, 1, 16, 128),
    "16 streams": ("generated_tokens_a_second", 16, 16, 16, 64),
    "prefill of 512 tokens": ("prompt_tokens_a_second", 2, 1, 512, 1),
}


@contextlib.contextmanager
def llama_cpp(model: str) -> Iterator[str]:
    folder = hub.fetch(model)
    weights = PEERS / "models" / f"{folder.name}.gguf"
    if not weights.exists():
        weights.parent.mkdir(exist_ok=True)
        convert = [PEERS / "bin/python", PEERS / "llama/convert_hf_to_gguf.py", folder]
        subprocess.run([*convert, "--outtype", "q8_0", "--outfile", weights], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    cores = str(len(os.sched_getaffinity(0)))
    flags = ["--port", str(port), "-t", cores, "-np", "16", "-c", "16384", "--cache-ram", "0"]
    server = [PEERS / "llama/build/bin/llama-server", "-m", weights, *flags]
    with subprocess.Popen(server, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            url = f"http://127.0.0.1:{port}"
            while not _healthy(url):
                assert process.poll() is None, "llama-server did not start"
                time.sleep(0.2)
            yield url
        finally:
            process.terminate()


def _healthy(url: str) -> bool:
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"{url}/health").is_success
    return False


def main() -> None:
    with (
        support.serve("--speech-model", "none", "--voice", "none", *sys.argv[1:]) as ours,
        llama_cpp(DEFAULT_CHAT_MODEL) as theirs,
    ):
        for name, (figure, *shape) in WORK.items():
            rounds = [
                [asyncio.run(chat.run(Target(url), *shape))[figure] for url in (ours.url, theirs)]
                for _ in range(ROUNDS)
            ]
            rate, peer = map(median, zip(*rounds, strict=True))
            report(name.capitalize(), rate, "tokens/s", peer)


if __name__ == "__main__":
    main()
