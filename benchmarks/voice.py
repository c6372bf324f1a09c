"""How soon a voice agent answers and falls silent, on the client's clock, beside P.

python -m benchmarks.voice [flags of antiphon serve]
"""

import argparse
import asyncio
import io
import tempfile
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import soundfile

from antiphon.audio.pcm import SAMPLE_RATE, Encoding, Samples
from antiphon.cli.bench import voice
from antiphon.cli.bench.target import RATES, Target
from benchmarks import common
from tests import support

LONG_REQUEST = "Tell me a very long story about a dragon."
QUESTIONS = [  # 2 to 4 s each
    "Can you tell me what the capital of France is?",
    "How many legs does a spider usually have?",
    "What should I cook for dinner this evening?",
    "Why does the sky look blue during the day?",
    "Which planet is the closest one to the sun?",
    "How long does it take to boil an egg?",
    "What is a good name for a small black cat?",
    "Who wrote the play about Romeo and Juliet?",
    "Where do penguins live in the wild?",
    "What is the best way to learn a new language?",
    "How much water should I drink every day?",
    "Which ocean is the largest in the world?",
    "Can you suggest a game for a rainy afternoon?",
    "What do bees collect from the flowers?",
    "How far away is the moon from the earth?",
    "What colour do you get from blue and yellow?",
    "Which animal is the fastest runner on land?",
    "When is the best time to plant tomatoes?",
    "What should I pack for a week in the mountains?",
    "How many days are there in a leap year?",
]


def speech(text: str, rate: int) -> Samples:
    """From its first sound to its last, so that the pause is counted from the right sample."""
    samples = support.speak(text, rate)
    audible = np.flatnonzero(np.abs(samples) > 0.01)
    return samples[audible[0] : audible[-1] + 1]


async def barge_in(target: Target) -> list[float]:
    """Seconds from the first sample of speech to the cancelled response's end."""
    delays = []
    for question in QUESTIONS:
        samples = speech(question, RATES["pcm"])
        async with voice.call(target, "pcm", "en", instructions="Write at great length.") as line:
            item = {"role": "user", "content": [{"type": "input_text", "text": LONG_REQUEST}]}
            await line.send("response.create", response={"input": [item]})
            await line.until("response.output_audio.delta")
            async with line.talking(np.pad(samples, (line.rate // 2, 0))) as start:
                at, done = await line.until("response.done")
            if done["response"]["status"] == "cancelled":
                delays.append(at - start - 0.5)
    return delays


async def ageing(target: Target) -> tuple[list[float], list[float]]:
    """The waits for the same questions as a call's first turn, and as about its twentieth.

    They take turns, so that a drift in the machine's speed touches both alike.
    """
    questions, first, late = [speech(each, RATES["pcm"]) for each in QUESTIONS], [], []
    async with voice.call(target, "pcm", "en") as old:
        for question in QUESTIONS[:-3]:
            item = {"role": "user", "content": [{"type": "input_text", "text": question}]}
            await old.send("conversation.item.create", item={"type": "message", **item})
            await old.send("response.create", response={"output_modalities": ["text"]})
            await old.until("response.done")
        for question in questions[-3:] + questions[:4]:
            late.append((await voice.ask(old, question)).wait)
            async with voice.call(target, "pcm", "en") as new:
                first.append((await voice.ask(new, question)).wait)
    return first, late


def yardsticks(questions: list[str]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.wav") for number in range(len(questions))]
        for path, question in zip(paths, questions, strict=True):
            soundfile.write(path, speech(question, SAMPLE_RATE), SAMPLE_RATE)
        passes = common.faster_whisper(common.WHISPER, [(path, "en") for path in paths])
    return [each.seconds for each in passes]


def transcribed_back(target: Target, samples: Samples) -> str:
    file = io.BytesIO()
    soundfile.write(file, samples, RATES["pcm"], format="WAV")
    route, files = f"{target.url}/v1/audio/transcriptions", {"file": file.getvalue()}
    return httpx.post(route, files=files, data={"language": "en"}, timeout=120).json()["text"]


def converse(
    target: Target, calls: int, encoding: Encoding, p: list[float]
) -> list[voice.Exchange]:
    questions = [speech(question, RATES[encoding]) for question in QUESTIONS]
    exchanges = asyncio.run(voice.measure(target, questions, "en", calls, encoding))
    waits, name = [exchange.wait for exchange in exchanges], f"Calls: {calls}, in {encoding}"
    common.report_waits(f"{name}. End of the pause to first audio", waits, p)
    gaps = sum(bool(exchange.gaps) for exchange in exchanges)
    common.report(f"{name}. Replies with a gap", gaps, f"of {len(exchanges)}")
    return exchanges


def main() -> None:
    _, flags = argparse.ArgumentParser(description=__doc__).parse_known_args()
    p = yardsticks(QUESTIONS)
    print(f"P: median {median(p):.2f} s")
    with support.serve(*flags) as server:
        target = Target(server.url)
        turns = converse(target, 1, "pcm", p)
        heard = [transcribed_back(target, turn.audio) for turn in turns]
        errors = common.word_error_rate([turn.transcript for turn in turns], heard)
        common.report("WER of the replies, transcribed back", errors, "%")
        for name, waits in zip(
            ("first turn", "turns 18 to 24"), asyncio.run(ageing(target)), strict=True
        ):
            common.report(f"The same wait in a call's {name}, median", 1e3 * median(waits), "ms")
        converse(target, 3, "pcmu", p)
        delays = asyncio.run(barge_in(target))
        common.report("Speech to the cancelled reply, median", 1e3 * median(delays), "ms")
        common.report(f"The slowest of those {len(delays)}", 1e3 * max(delays), "ms")


if __name__ == "__main__":
    main()
