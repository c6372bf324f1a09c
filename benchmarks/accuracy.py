"""What the silence tail and int8 cost in accuracy. Nothing here is timed.

python -m benchmarks.accuracy english [--model ID] [--peer] [--padded]
python -m benchmarks.accuracy languages [--model ID]
python -m benchmarks.accuracy perplexity [--model ID]
"""

import argparse
import asyncio
import contextlib
import functools
import math
import pydoc_data.topics
from collections.abc import Sequence

import jiwer
from transformers import AutoTokenizer

from antiphon import LLM, SamplingParams
from antiphon.asr.cutting import WINDOW
from antiphon.asr.recognizer import Options
from antiphon.asr.whisper.hallucinations import without_loop
from antiphon.asr.whisper.recognizer import WhisperRecognizer
from antiphon.asr.whisper.worker import WhisperWorker
from antiphon.cli.bench.corpus import Recording
from antiphon.cli.bench.target import map_concurrently
from antiphon.config.engine import DEFAULT_CHAT_MODEL, EngineArgs
from antiphon.config.models import SpeechArgs
from antiphon.engine.client import Engine
from antiphon.engine.messages import Urgency
from antiphon.models.files import hub
from benchmarks import common


def recognize(
    model: str, encoder_input: str, recordings: Sequence[Recording]
) -> list[tuple[str, str]]:
    """Each recording's text in its own language, and the language that was detected."""
    loader = functools.partial(
        WhisperWorker, SpeechArgs(speech_model=model, encoder_input=encoder_input)
    )
    with contextlib.closing(
        Engine(EngineArgs(disable_log_stats=True), {"speech": loader})
    ) as engine:
        recognizer = WhisperRecognizer(engine, "speech")

        async def one(recording: Recording) -> tuple[str, str]:
            with recognizer.clips.open(recording.samples(), Urgency.BULK) as clip:
                odds = await clip.languages()
                hypothesis = without_loop(await clip.decode(Options(language=recording.language)))
            return hypothesis.text, max(odds, key=odds.__getitem__)

        return asyncio.run(map_concurrently(recordings, 16, one))


def english(model: str, encoder_input: str, peer: bool) -> None:
    recordings = [r for r in common.corpus(*common.LIBRISPEECH) if len(r.samples()) <= WINDOW]
    references = [each.text for each in recordings]
    texts = [text for text, _ in recognize(model, encoder_input, recordings)]
    errors = common.word_error_rate(references, texts)
    print(f"{model}, {len(texts)} clips: WER {errors:.2f}, {encoder_input}")
    if peer:
        texts = [each.text for each in common.peer_passes(recordings, model)]
        print(f"  faster-whisper: {common.word_error_rate(references, texts):.2f}")


def languages(model: str) -> None:
    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, text.casefold()))

    recordings = common.corpus("multilingual", "telephone")
    for encoder_input in ("padded", "tail"):
        results = list(zip(recordings, recognize(model, encoder_input, recordings), strict=True))
        for kind in ("multilingual", "telephone"):
            rows = [(r, text, found) for r, (text, found) in results if r.kind == kind]
            errors = jiwer.cer(
                [letters(r.text) for r, _, _ in rows], [letters(t) for _, t, _ in rows]
            )
            right = sum(r.language == found for r, _, found in rows)
            print(f"{encoder_input}, {kind}: CER {100 * errors:.2f}, found {right} of {len(rows)}")


def perplexity(model: str) -> None:
    """On 8 passages of 512 tokens from Python's own reference manual."""
    tokenizer, topics = AutoTokenizer.from_pretrained(hub.fetch(model)), pydoc_data.topics.topics
    longest = sorted(topics.values(), key=len)[-8:]
    prompts = [{"prompt_token_ids": tokenizer.encode(text[:9_000])[:512]} for text in longest]
    for quantization in ("none", "int8"):
        llm = LLM(model, quantization=quantization)
        outputs = llm.generate(
            prompts, SamplingParams(max_tokens=1, prompt_logprobs=0), use_tqdm=False
        )
        logprobs = [
            scores[token].logprob
            for output in outputs
            for token, scores in zip(
                output.prompt_token_ids[1:], output.prompt_logprobs[1:], strict=True
            )
        ]
        print(f"{model}, {quantization}: perplexity {math.exp(-sum(logprobs) / len(logprobs)):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("english", "languages", "perplexity"))
    parser.add_argument("--model")
    parser.add_argument("--peer", action="store_true", help="also run faster-whisper")
    parser.add_argument("--padded", action="store_true", help="instead of the tail")
    args = parser.parse_args()
    if args.part == "english":
        english(args.model or common.WHISPER, "padded" if args.padded else "tail", args.peer)
    elif args.part == "languages":
        languages(args.model or common.WHISPER)
    else:
        perplexity(args.model or DEFAULT_CHAT_MODEL)


if __name__ == "__main__":
    main()
