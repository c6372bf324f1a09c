"""Text generation beside llama.cpp, both over HTTP from the same load generator.

python -m benchmarks.chat [--model ID] [--int4] [--alone] [--perplexity] [flags of antiphon serve]

The model `3b` has random weights in the shape of Llama 3.2 3B.
"""

import argparse
import asyncio
import json
import math
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from pydoc_data.topics import topics
from statistics import fmean, median

import httpx
import torch
import transformers
from safetensors.torch import save_file

from antiphon.cli.bench import chat
from antiphon.cli.bench.target import Target
from antiphon.config.engine import DEFAULT_CHAT_MODEL
from antiphon.models.files import hub
from antiphon.models.files.checkpoint import random_source
from benchmarks import servers
from benchmarks.common import PEERS, report
from tests import support

ROUNDS = 3
# The figure, then requests, callers, prompt tokens and generated tokens.
WORK = {
    "one stream": ("generated_tokens_a_second", 1, 1, 16, 64),
    "16 streams": ("generated_tokens_a_second", 16, 16, 16, 64),
    "prefill of 512 tokens": ("prompt_tokens_a_second", 2, 1, 512, 1),
}
LLAMA_3B = {
    "vocab_size": 128_256,
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_hidden_layers": 28,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
PASSAGES, PASSAGE_TOKENS = 6, 512


def race(ours: Target, theirs: Target, names: Iterable[str]) -> None:
    for name in names:
        figure, *shape = WORK[name]
        rounds = [
            [asyncio.run(chat.run(target, *shape))[figure] for target in (ours, theirs)]
            for _ in range(ROUNDS)
        ]
        rate, peer = map(median, zip(*rounds, strict=True))
        report(name.capitalize(), rate, "tokens/s", peer)


def random_3b() -> Path:
    """With the default model's tokenizer, which llama.cpp knows."""
    folder, small = PEERS / "models/3b", hub.fetch(DEFAULT_CHAT_MODEL)
    if not folder.exists():
        draft = folder.with_name("3b-draft")
        shutil.copytree(
            small, draft, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True
        )
        config = json.loads((small / "config.json").read_text()) | LLAMA_3B
        (draft / "config.json").write_text(json.dumps(config))
        with torch.device("meta"):
            model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**config))
        read = random_source(0)
        tensors = {name: read(name, p.shape).bfloat16() for name, p in model.named_parameters()}
        save_file(tensors, draft / "model.safetensors")
        draft.rename(folder)
    return folder


def perplexities(target: Target, folder: Path, weights: Path) -> tuple[float, float]:
    """On Python's reference manual, in llama.cpp's way: the second half of each passage counts."""
    text = "".join(topic[:3_000] for topic in sorted(topics.values(), key=len)[-2 * PASSAGES :])
    tokens, logprobs = transformers.AutoTokenizer.from_pretrained(folder).encode(text), []
    for start in range(0, PASSAGES * PASSAGE_TOKENS, PASSAGE_TOKENS):
        prompt = tokens[start : start + PASSAGE_TOKENS]
        body = {"prompt": prompt, "max_tokens": 1, "echo": True, "logprobs": 0}
        [choice] = httpx.post(f"{target.url}/v1/completions", json=body, timeout=600).json()[
            "choices"
        ]
        logprobs += choice["logprobs"]["token_logprobs"][PASSAGE_TOKENS // 2 + 1 : PASSAGE_TOKENS]
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(text), file.flush()
        flags = f"-t {servers.CORES} -c {PASSAGE_TOKENS} --chunks {PASSAGES} --no-escape".split()
        command = [servers.LLAMA_PROGRAMS / "llama-perplexity", "-m", weights, "-f", file.name]
        said = subprocess.check_output([*command, *flags], stderr=subprocess.STDOUT, text=True)
    return math.exp(-fmean(logprobs)), float(re.findall(r"PPL = ([\d.]+)", said)[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_CHAT_MODEL)
    parser.add_argument("--int4", action="store_true", help="beside Q4_K_M, not int8 beside Q8_0")
    parser.add_argument("--alone", action="store_true", help="only one stream, and its memory")
    parser.add_argument("--perplexity", action="store_true")
    args, flags = parser.parse_known_args()
    folder = random_3b() if args.model == "3b" else hub.fetch(args.model)
    weights = servers.gguf(folder, "Q4_K_M" if args.int4 else "Q8_0")
    flags += ["--chat-model", folder, "--quantization", "int4" if args.int4 else "int8"]
    with (
        support.serve("--speech-model", "none", "--voice", "none", *flags) as ours,
        servers.llama_cpp(weights, 1 if args.alone else 16) as theirs,
    ):
        race(Target(ours.url), Target(theirs.url), ["one stream"] if args.alone else WORK)
        if args.alone:
            own, peer = (servers.resident_megabytes(each.process.pid) for each in (ours, theirs))
            report("Resident memory", own, "MB", peer)
        if args.perplexity:
            own, peer = perplexities(Target(ours.url), folder, weights)
            report("Perplexity", own, "", peer)


if __name__ == "__main__":
    main()
