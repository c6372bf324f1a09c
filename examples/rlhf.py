"""Teach SmolLM2-135M to alliterate, by policy gradient, with Antiphon making the rollouts.

    python examples/rlhf.py

Each step rolls out over HTTP, trains, pauses the server, broadcasts the changed weights, compares
checksums and resumes. The script starts its own server. Two cores are enough.
"""

import argparse
import contextlib
import os
import re
import socket
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx2
import torch
from torch import Tensor, distributed
from transformers import AutoModelForCausalLM

from antiphon import weight_checksums

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["On the beach,", "She looked at", "Every morning the", "I would like"]
SAMPLES, TOKENS = 8, 6  # rollouts of each prompt, and their length
TRAINED = "model.layers.29.mlp"  # the last block's, so the backward pass is short


@contextlib.contextmanager
def serve() -> Iterator[httpx2.Client]:
    flags = f"--port 0 --chat-model {MODEL} --speech-model none --voice none --device cpu"
    command = [sys.executable, "-m", "antiphon", "serve", "--enable-controls", *flags.split()]
    with subprocess.Popen([*command, "--disable-log-stats"], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            if not (ready := re.search(r"http://\S+", process.stdout.readline().decode())):
                sys.exit("The server did not start.")
            with httpx2.Client(base_url=ready[0], timeout=300) as server:
                yield server
        finally:
            process.terminate()


def post(server: httpx2.Client, path: str, **body: Any) -> Any:
    reply = server.post(path, json=body)
    if reply.is_error:
        sys.exit(f"{path}: {reply.text}")
    return reply.json()


def connect(server: httpx2.Client) -> None:
    """Form a group of two: this process is rank 0, and the server rank 1."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    info = {"master_address": "127.0.0.1", "master_port": port, "rank_offset": 1, "world_size": 2}
    with ThreadPoolExecutor() as thread:  # each side waits for the other
        joined = thread.submit(post, server, "/init_weight_transfer_engine", init_info=info)
        distributed.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=0, world_size=2)
        joined.result()


def push(server: httpx2.Client, weights: dict[str, Tensor], version: str) -> None:
    info = {
        "names": list(weights),
        "dtype_names": [str(tensor.dtype) for tensor in weights.values()],
        "shapes": [tensor.shape for tensor in weights.values()],
    }
    post(server, "/start_weight_update")
    with ThreadPoolExecutor() as thread:
        received = thread.submit(post, server, "/update_weights", update_info=info)
        for tensor in weights.values():
            distributed.broadcast(tensor.detach(), 0)
        received.result()
    post(server, "/finish_weight_update", weight_version=version)


def roll_out(server: httpx2.Client, seed: int) -> list[dict[str, Any]]:
    """Samples straight from the model's distribution, prompt after prompt."""
    sampling = {"temperature": 1, "top_p": 1, "max_tokens": TOKENS, "ignore_eos": True}
    wanted = {"n": SAMPLES, "seed": seed, "logprobs": 0, "return_token_ids": True}
    return post(server, "/v1/completions", prompt=PROMPTS, **sampling, **wanted)["choices"]


def reward(rollout: dict[str, Any]) -> float:
    """The share of its tokens that begin a word with an s."""
    return sum(token.lower().startswith(" s") for token in rollout["logprobs"]["tokens"]) / TOKENS


def logprobs_of(model: Any, rollouts: list[dict[str, Any]]) -> Tensor:
    """The trainer's own logprobs of the rollouts of one prompt."""
    ids = torch.tensor([each["prompt_token_ids"] + each["token_ids"] for each in rollouts])
    logits = model(ids[:, :-1], logits_to_keep=TOKENS, use_cache=False).logits
    return logits.log_softmax(-1).gather(-1, ids[:, -TOKENS:, None])[..., 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12)
    steps = parser.parse_args().steps

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False)
    trained = {n: p.requires_grad_() for n, p in model.named_parameters() if TRAINED in n}
    optimizer = torch.optim.Adam(trained.values(), lr=2e-3)

    with serve() as server:
        connect(server)
        for step in range(1, steps + 1):
            rollouts = roll_out(server, seed=step)
            rewards = torch.tensor([reward(each) for each in rollouts])
            groups = [rollouts[at : at + SAMPLES] for at in range(0, len(rollouts), SAMPLES)]
            logprobs = torch.cat([logprobs_of(model, group) for group in groups])
            served = torch.tensor([each["logprobs"]["token_logprobs"] for each in rollouts])
            gap = (logprobs.detach() - served).abs().max()

            optimizer.zero_grad()
            (-(rewards - rewards.mean()) * logprobs.sum(1)).mean().backward()
            optimizer.step()

            post(server, "/pause", mode="keep")
            push(server, trained, version=f"step-{step}")
            baseline = weight_checksums(model.state_dict())
            check = post(server, "/weight_checker", action="compare", baseline=baseline)
            if not check["match"]:
                sys.exit(f"The server's weights differ: {check['mismatches']}")
            post(server, "/resume")

            best = int(rewards.argmax())
            sample = PROMPTS[best // SAMPLES] + rollouts[best]["text"]
            print(
                f"step {step:2}  reward {rewards.mean():.3f}  logprob gap {gap:.1e}  {sample!r}",
                flush=True,
            )
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
