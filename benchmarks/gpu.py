"""The GPU path against torch's attention and transformers, on random weights and with no network.

python -m benchmarks.gpu [attention] [throughput] [live]
"""

import asyncio
import contextlib
import functools
import gc
import random
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right
from transformers import GenerationConfig, GenerationMixin

from antiphon.asr.live.pacing import Pacing
from antiphon.asr.parakeet.recognizer import ParakeetRecognizer
from antiphon.asr.parakeet.tasks import MAX_FRAMES, DecodeTask, Open, Rules, blocks_in
from antiphon.asr.recognizer import Options, Recognizer
from antiphon.asr.whisper.recognizer import WhisperRecognizer
from antiphon.audio.pcm import Samples
from antiphon.engine.client import Engine, new_id
from antiphon.engine.messages import Abort, Compute, Sampling, Urgency
from antiphon.kernels.operands import Pages, Spans
from antiphon.kernels.reference import Kernels
from antiphon.models.device.platform import choose_platform
from tests.gpu import dummies

Config = dict[str, Any]

PARTS = ("attention", "throughput", "live")
BLOCK = 16
TOKENS_PER_SECOND = 4  # of speech; random weights never stop by themselves
PARTIAL_SECONDS = 0.6
CROWDS, FINAL_MILLISECONDS = (1, 125, 250, 500, 1000), 100
AUDIO = dummies.noise(30)


def timed(run: Callable[[], object], device: torch.device, repeats: int = 1) -> float:
    """Seconds a call, after one call that warms up."""
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    run()
    wait()
    started = time.perf_counter()
    for _ in range(repeats):
        run()
    wait()
    return (time.perf_counter() - started) / repeats


def attention(
    kernels: Kernels,
    device: torch.device,
    name: str,
    sequences: int,
    queries: int,
    keys: int,
    config: Config,
) -> None:
    """Ours reads shuffled blocks; torch's reads the same keys laid side by side."""
    causal = config["model_type"] != "whisper"
    heads = config["num_attention_heads" if causal else "encoder_attention_heads"]
    kv_heads = config.get("num_key_value_heads", heads)
    size, a_row = config["hidden_size" if causal else "d_model"] // heads, -(-keys // BLOCK)
    noise = functools.partial(torch.randn, device=device, dtype=torch.float16)
    count = functools.partial(torch.arange, device=device, dtype=torch.int32)

    q = noise(sequences * queries, heads * size)
    pages = Pages(
        *(noise(sequences * a_row, kv_heads, *last) for last in [(size, BLOCK), (BLOCK, size)])
    )
    blocks = torch.randperm(sequences * a_row, device=device).int().view(sequences, a_row)
    rows = count(sequences)
    spans = Spans(
        count(sequences + 1) * queries, torch.full_like(rows, keys), rows, blocks, queries, causal
    )
    k = pages.keys[blocks].permute(0, 2, 1, 4, 3).flatten(2, 3)[:, :, :keys].contiguous()
    v = pages.values[blocks].transpose(1, 2).flatten(2, 3)[:, :, :keys].contiguous()
    mask = causal_lower_right(queries, keys) if causal and queries > 1 else None

    def ours() -> torch.Tensor:
        return kernels.attend(q, heads, pages, spans)

    def theirs() -> torch.Tensor:
        by_head = q.view(sequences, queries, heads, size).transpose(1, 2)
        return functional.scaled_dot_product_attention(by_head, k, v, mask, enable_gqa=True)

    torch.testing.assert_close(ours(), theirs().transpose(1, 2).reshape_as(q), atol=0.01, rtol=0.01)
    repeats = 100 if device.type == "cuda" else 1
    own, peer = timed(ours, device, repeats), timed(theirs, device, repeats)
    line = f"attention, {name}: {own * 1e6:.0f} us, {peer / own:.2f} x the speed of torch's"
    if queries == 1:
        share = (k.nbytes + v.nbytes) / own / rated_bandwidth(device)
        line += f", {share:.0%} of the rated memory bandwidth (target 70%)"
    print(line)


def rated_bandwidth(device: torch.device) -> float:
    """Bytes a second, from the memory's clock in kHz, which moves data twice a cycle."""
    gpu = torch.cuda.get_device_properties(device)
    return 2 * gpu.memory_clock_rate * 1e3 * gpu.memory_bus_width / 8


def throughput(folder: Path, config: Config, device: torch.device, callers: int = 64) -> None:
    """Two requests a caller. transformers takes them in full batches, each run to its longest."""
    draw, whisper = random.Random(0), config["model_type"] == "whisper"
    commands: list[Any] = []
    for index in range(2 * callers):
        if whisper:
            seconds = draw.uniform(2, 30)
            most = round(seconds * TOKENS_PER_SECOND)
            commands += dummies.speech(str(index), dummies.noise(seconds, index), max_tokens=most)
        else:
            prompt = draw.choices(range(config["vocab_size"]), k=draw.randint(32, 512))
            most = draw.randint(32, 256)
            # Sampled, or random weights would loop and be guessed from their own history.
            commands.append(
                dummies.chat(str(index), prompt, max_tokens=most, temperature=1, logprobs=None)
            )
    requests = [command for command in commands if hasattr(command, "sampling")]
    clips = [command.task.samples for command in commands if hasattr(command, "task")]

    core = dummies.engine_for(
        folder,
        config,
        device=device.type,
        max_num_seqs=callers,
        enable_prefix_caching=False,
        speech={"encoder_cache_windows": 4 * callers},
    )
    dtype = next(iter(core.runners.values())).model.weights.platform.dtype
    outputs: dict[str, Any] = {}

    def ours(core: Any) -> None:
        outputs.update(dummies.run(core, commands))
        dummies.run(core, [Abort(command.id) for command in commands])

    own = timed(functools.partial(ours, core), device)
    del core
    release()
    model = dummies.peer_for(config, device, dtype)

    def theirs() -> None:
        for at in range(0, len(requests), callers):
            batch = requests[at : at + callers]
            longest = max(len(request.prompt) for request in batch)
            prompts = [[-1] * (longest - len(r.prompt)) + list(r.prompt) for r in batch]
            tokens = torch.tensor(prompts, device=device)
            if whisper:
                heard = dummies.peer_features(config, clips[at : at + callers], device)
                inputs = {"input_features": heard.to(dtype), "decoder_input_ids": tokens}
            else:
                inputs = {"input_ids": tokens.clamp(min=0), "attention_mask": (tokens >= 0).long()}
            most = max(request.sampling.max_tokens for request in batch)
            settings = GenerationConfig(max_new_tokens=most, do_sample=not whisper, pad_token_id=0)
            GenerationMixin.generate(model, **inputs, generation_config=settings)

    own_rate = sum(len(output.tokens) for output in outputs.values()) / own
    peer_rate = sum(request.sampling.max_tokens for request in requests) / timed(theirs, device)
    print(
        f"throughput, {config['model_type']}, {callers} callers: {own_rate:.0f} tokens/s, "
        f"{own_rate / peer_rate:.1f} x transformers'"
    )


def live(
    folder: Path,
    config: Config,
    device: torch.device,
    crowds: Sequence[int] = CROWDS,
    turns: int = 3,
) -> None:
    """The passes that live streams ask of the engine, without their sockets and voice detection.

    The crowd grows until its finals are late.
    """
    room, kind = {"encoder_cache_windows": max(crowds)}, config["model_type"]
    engine = dummies.engine_for(
        folder, config, kind=Engine, device=device.type, max_num_seqs=max(crowds), speech=room
    )

    async def everyone(streams: int) -> list[tuple[float, int]]:
        recognizer = (WhisperRecognizer if kind == "whisper" else ParakeetRecognizer)(
            engine, "speech"
        )
        talks = [talk(recognizer, random.Random(seed), turns) for seed in range(streams)]
        return [turn for each in await asyncio.gather(*talks) for turn in each]

    with contextlib.closing(engine):
        for streams in crowds:
            waits, partials = np.array(asyncio.run(everyone(streams))).T
            median, p95 = 1000 * np.percentile(waits, [50, 95])
            print(
                f"live, {kind}, {streams} streams: finals in {median:.0f} ms, p95 {p95:.0f} ms "
                f"(goal {FINAL_MILLISECONDS}), {partials.mean():.1f} partials a turn"
            )
            if p95 > 5 * FINAL_MILLISECONDS:
                return


async def talk(recognizer: Recognizer, draw: random.Random, turns: int) -> list[tuple[float, int]]:
    """Each turn's wait for its final, and its number of partials."""
    results = []
    for _ in range(turns):
        await asyncio.sleep(draw.uniform(0.5, 3))
        started, length, pacing, partials = time.monotonic(), draw.uniform(2, 8), Pacing(), 0
        with passes(recognizer) as recognise:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(length):
                    while True:
                        await asyncio.sleep(max(PARTIAL_SECONDS, pacing.delay(time.monotonic())))
                        asked = time.monotonic()
                        await recognise(AUDIO[: round((asked - started) * 16_000)], Urgency.PARTIAL)
                        pacing.record_pass(asked, time.monotonic())
                        partials += 1
            await recognise(AUDIO[: round(length * 16_000)], Urgency.FINAL)
        results.append((time.monotonic() - started - length, partials))
    return results


@contextlib.contextmanager
def passes(recognizer: Recognizer) -> Iterator[Callable[[Samples, Urgency], Awaitable[object]]]:
    """One turn's. None has a draft, which random weights would bear out more often than speech."""

    async def whisper(samples: Samples, urgency: Urgency) -> None:
        sampling = Sampling(max_tokens=1 + round(len(samples) / 16_000 * TOKENS_PER_SECOND))
        with recognizer.clips.open(samples, urgency) as clip:
            await clip.decode(Options(language="en", sampling=sampling))

    def parakeet(samples: Samples, urgency: Urgency) -> Awaitable[object]:
        return recognizer.run(
            DecodeTask(samples, Rules(), blocks_in(len(samples))), urgency, context.id
        )

    if isinstance(recognizer, WhisperRecognizer):
        yield whisper
        return
    context = Compute(
        id=new_id(),
        model="speech",
        task=Open(),
        urgency=Urgency.FINAL,
        context_tokens=MAX_FRAMES,
        cost=0,
    )
    with recognizer.engine.open(context):
        yield parakeet


def release() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def main(parts: list[str]) -> None:
    if not set(parts) <= set(PARTS):
        sys.exit(f"Choose from: {', '.join(PARTS)}.")
    platform = choose_platform()
    kernels, device = platform.kernels, platform.device
    if kernels.name != "triton":
        sys.exit("This benchmark needs an NVIDIA GPU on which the Triton kernels pass their check.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {platform.dtype}")

    llama, whisper = dummies.LLAMA_8B, dummies.WHISPER_TURBO
    if "attention" in parts:
        attention(kernels, device, "decoding 64 x 4,096 keys", 64, 1, 4096, llama)
        attention(kernels, device, "decoding 4 x 65,536 keys", 4, 1, 65_536, llama)
        attention(kernels, device, "prefill of 512 at 8,192", 1, 512, 8192, llama)
        attention(kernels, device, "encoding 8 x 30 s", 8, 1500, 1500, whisper)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for config, callers in (
            ((llama, 1), (llama, 64), (whisper, 64)) if "throughput" in parts else ()
        ):
            release()
            throughput(folder / config["model_type"], config, device, callers)
        # These durations make random weights write about as many tokens as speech has.
        for config in (
            (dummies.PARAKEET | {"durations": [3, 4]}, whisper) if "live" in parts else ()
        ):
            release()
            live(folder / config["model_type"], config, device)


if __name__ == "__main__":
    main(sys.argv[1:] or list(PARTS))
