"""When a listener ends a turn, stops a reply, or starts a turn in noise and echo.

Times are on the audio's clock, so the figures do not depend on the machine's speed.

python -m benchmarks.turn_taking [pauses] [calls] [interruptions] [echo] [noise] [--model ID]
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import soundfile

from antiphon.asr.expectation import expected_after
from antiphon.asr.live import events
from antiphon.asr.live.events import StreamConfig, TurnDetection
from antiphon.asr.live.listener import Listener
from antiphon.asr.live.smart_turn import TRAINED_PAUSE, SmartTurn, find_turn_model
from antiphon.audio.echo import EchoCanceller
from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.audio.vad import FRAME, VoiceState
from antiphon.config.settings import Settings
from antiphon.engine.messages import Urgency
from antiphon.runtime.runtime import Runtime
from antiphon.tts.speaker import Speaker
from benchmarks import common
from benchmarks.speech_sets import CALLER, CLERK, manifest
from benchmarks.voice import QUESTIONS
from tests.support import silence

VOICES = ("af_heart", "am_michael", "bf_emma", "am_fenrir", "bm_george", "af_bella")
HELP, PHONE = "How can I help you today?", "What is your phone number?"
CALLS = [  # what was asked, and the answer, with a bar at each pause
    (HELP, "Hi, my name is Dana Whitfield. | I would like to | check my balance."),
    (HELP, "Yeah, | I lost my card and | I need a new one."),
    (HELP, "I was wondering, | what time do you close on Sundays?"),
    (HELP, "Um, | can I move my appointment to, | next Thursday?"),
    (HELP, "My number is four one five, | five five five, | zero one two three."),
    (PHONE, "It's two one two, | six six four, | seven six six five."),
    (PHONE, "Sure. | Three oh three, | four nine nine, | seven one one one."),
    (
        "What is your card number?",
        "Four two four two, | one eight one eight, | nine zero zero five, | three three one seven.",
    ),
    ("What is your zip code?", "Nine four, | one zero seven."),
    ("What day would you like?", "Let me see. | Friday."),
    ("How many people are coming?", "There will be, | six of us."),
    ("And what is your name?", "My name is Omar Haddad."),
    ("Shall I book it?", "Yes."),
    ("Is there anything else?", "No, that's all, thank you."),
    ("What is the address?", "It's twelve Orchard Lane, | in Springfield."),
]
# What the corpus's listeners say, whatever the product's own list holds.
LISTENING = {
    "mm",
    "mm-hmm",
    "hmm",
    "uh-huh",
    "yeah",
    "yep",
    "okay",
    "'kay",
    "right",
    "alright",
    "oh",
    "ah",
}
SEMANTIC, GUARDED = TurnDetection(max_silence=4.0), TurnDetection(interrupt_on_words=True)


class Word(NamedTuple):
    start: float
    end: float
    speaker: str
    text: str


def meetings() -> Iterator[tuple[Samples, list[Word]]]:
    folder = Path(os.environ["SPEECH_CORPUS"], "conversation")
    for line in map(json.loads, (folder / "manifest.jsonl").read_text().splitlines()):
        samples, _ = soundfile.read(folder / line["path"], dtype="float32")
        yield samples, [Word(*word) for word in line["words"]]


def part(samples: Samples, start: float, end: float) -> Samples:
    return samples[max(0, round(start * SAMPLE_RATE)) : round(end * SAMPLE_RATE)]


def _from_its_onset(samples: Samples) -> Samples:
    return samples[np.argmax(np.abs(samples) > 0.1 * np.abs(samples).max()) :]


def at_level(samples: Samples, level: float) -> Samples:
    return (samples * level / samples.std()).astype(np.float32)


async def say(runtime: Runtime, text: str, number: int) -> Samples:
    speaker = Speaker(
        await runtime.voices(), VOICES[number % len(VOICES)], 1, SAMPLE_RATE, Urgency.FINAL
    )
    sounds = [sound async for sound in speaker.synthesize(text.strip())]
    return np.trim_zeros(np.concatenate(sounds))


async def hear(listener: Listener, *sounds: Samples) -> list[tuple[float, events.AsrEvent]]:
    """Each event, with the seconds of audio that had been heard."""
    samples, heard = np.concatenate(sounds), []
    with contextlib.closing(listener):
        for at in range(0, len(samples), FRAME):
            await listener.feed(samples[at : at + FRAME])
            heard += [((at + FRAME) / SAMPLE_RATE, event) for event in listener.take()]
    return heard


def times(heard: list[tuple[float, events.AsrEvent]], kind: type) -> list[float]:
    return [at for at, event in heard if isinstance(event, kind)]


class Pause(NamedTuple):
    before: Samples
    seconds: float  # 0 if the turn is over
    asked: str = ""


def meeting_pauses(runtime: Runtime) -> Iterator[Pause]:
    """Silences after three words or more of one speaker: over if another is the next to speak."""
    for samples, words in meetings():
        voiced = runtime.voice_detector.scan(VoiceState(), samples) > 0.35
        edges = (
            np.flatnonzero(np.diff(voiced, prepend=True, append=True)) * FRAME / SAMPLE_RATE
        ).tolist()
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            before = [word for word in words if word.start < start - 0.1][::-1]
            after = [word for word in words if word.start >= start - 0.1]
            own = list(itertools.takewhile(lambda w: w.speaker == before[0].speaker, before))  # noqa: B023
            if end - start < 0.45 or len(own) < 3 or not after or after[0].start < end - 0.5:
                continue
            goes_on = after[0].speaker == own[0].speaker
            if not goes_on or end - start < 3:
                heard = part(samples, max(own[-1].start, start - 8), start)
                yield Pause(heard, (end - start + 0.05) * goes_on)


async def scripted_pauses(runtime: Runtime) -> list[Pause]:
    """Each piece is synthesised by itself, and each pause in mid-turn lasts a second."""
    found = []
    for number, (asked, answer) in enumerate(CALLS * 2):
        sounds, pieces = [], answer.split("|")
        for piece in pieces:
            sounds.append(await say(runtime, piece, number))
            found.append(Pause(np.concatenate(sounds), float(piece != pieces[-1]), asked))
            sounds.append(silence(0.3))
    return found


async def pauses(runtime: Runtime) -> None:
    model = SmartTurn(find_turn_model(runtime.settings.sessions, None))

    async def ends(pause: Pause, judge: str) -> bool:
        if judge == "Smart Turn alone":
            return await model.predict(np.pad(pause.before, (0, TRAINED_PAUSE))) > 0.5
        listening = StreamConfig(SEMANTIC, expected_after(pause.asked), partials=False)
        used = model if judge == "semantic_vad" else None
        listener = Listener(runtime.recognizer(), runtime.voice_detector, listening, None, used)
        heard = await hear(listener, pause.before, silence(pause.seconds or 0.6))
        return any(
            at > len(pause.before) / SAMPLE_RATE for at in times(heard, events.SpeechStopped)
        )

    for name, cases in (
        ("AMI", list(meeting_pauses(runtime))),
        ("Scripted calls", await scripted_pauses(runtime)),
    ):
        for judge in ("semantic_vad", "Smart Turn alone", "Words alone"):
            for what, over in (
                ("pauses in mid-turn cut", False),
                ("turns ended within 600 ms", True),
            ):
                ended = [await ends(each, judge) for each in cases if over != bool(each.seconds)]
                common.report(f"{name}, {judge}: {what}", sum(ended), f"of {len(ended)}")


async def calls(runtime: Runtime) -> None:
    """An answer is all that one side of a real call says between two turns of the other."""
    for name, channel in (("Callers", CALLER), ("Clerks", CLERK)):
        for kind, turns in (("semantic_vad", SEMANTIC), ("server_vad", TurnDetection())):
            answers = [
                answer
                for call in manifest("calls")
                for answer in await _answers(runtime, call, channel, turns)
            ]
            cut, prompt = map(sum, zip(*answers, strict=True))
            common.report(f"{name}, {kind}: answers cut", cut, f"of {len(answers)}")
            common.report(f"{name}, {kind}: ended within 600 ms", prompt, f"of {len(answers)}")


async def _answers(
    runtime: Runtime, call: dict[str, Any], channel: int, turns: TurnDetection
) -> list[tuple[bool, bool]]:
    """Return whether each was cut in the middle, and whether it was ended in time."""
    samples = np.pad(call["channels"][channel], (0, 5 * SAMPLE_RATE))
    voiced = runtime.voice_detector.scan(VoiceState(), samples) > 0.5
    speech = (np.flatnonzero(voiced) + 1) * FRAME / SAMPLE_RATE
    runs = [list(run) for _, run in itertools.groupby(call["turns"], lambda turn: turn["channel"])]
    config, asked, fed, stops, spans = (
        StreamConfig(turns, language="en", partials=False),
        "",
        0,
        [],
        [],
    )
    with contextlib.closing(listener := runtime.listener(config)):
        for run, following in itertools.zip_longest(runs, runs[1:]):
            if run[0]["channel"] != channel:
                asked = _as_a_question(run[-1]["text"])
                continue
            end = max(following[-1]["end"], run[-1]["end"]) if following else len(samples)
            listener.configure(replace(config, expected=expected_after(asked)))
            await listener.feed(samples[fed : (fed := max(fed, round(end * SAMPLE_RATE)))])
            stops += [e.end for e in listener.take() if isinstance(e, events.SpeechStopped)]
            own = speech[(speech > run[0]["start"]) & (speech < run[-1]["end"] + 0.3)]
            spans += [(own[0], own[-1])] if len(own) else []
    return [
        (any(first < at < last for at in stops), any(last <= at <= last + 0.6 for at in stops))
        for first, last in spans
    ]


def _as_a_question(text: str) -> str:
    """The references have no punctuation, which an agent's words would have."""
    asks = re.search(r"\b(what|which|how can|can you|is there|did you|would you)\b", text)
    return text + ("?" if asks else ".")


def lone_utterances() -> Iterator[tuple[list[str], Samples]]:
    """Those of the meetings that nobody talks over as they begin."""
    for samples, words in meetings():
        for speaker in sorted({word.speaker for word in words}):
            runs: list[list[Word]] = []
            for word in (word for word in words if word.speaker == speaker):
                runs += [] if runs and word.start - runs[-1][-1].end < 0.4 else [[]]
                runs[-1].append(word)
            for run in runs:
                start, end = run[0].start, min(run[-1].end, run[0].start + 1.5)
                if start and not any(
                    w.speaker != speaker and w.start < end and w.end > start for w in words
                ):
                    yield [word.text.lower() for word in run], part(samples, start, end)


async def interruptions(runtime: Runtime) -> None:
    async def stopped(samples: Samples, turns: TurnDetection = GUARDED) -> float | None:
        listener = runtime.listener(StreamConfig(turns, partials=False))
        starts = times(
            await hear(listener, silence(0.5), samples, silence(1)), events.SpeechStarted
        )
        return starts[0] - 0.5 if starts else None

    found = list(lone_utterances())
    murmurs = ("Mm-hmm.", "Yeah.", "Okay.", "Uh-huh.", "Right.", "I see.")
    harmless = {
        "AMI backchannels": [sound for words, sound in found if set(words) <= LISTENING],
        "Synthesised backchannels": [
            await say(runtime, t, n + k) for n, t in enumerate(murmurs) for k in (0, 1, 2)
        ],
        "Noises and music": [
            each.samples()[: 10 * SAMPLE_RATE] for each in common.corpus("nonspeech")
        ],
    }
    for name, sounds in harmless.items():
        for how, turns in (("", GUARDED), (", with --interrupt-on voice", TurnDetection())):
            count = sum([await stopped(sound, turns) is not None for sound in sounds])
            common.report(f"{name} that stop a reply{how}", count, f"of {len(sounds)}")
    objections = ("Stop.", "Wait.", "No.", "Hold on.", "Sorry, what?", *QUESTIONS[:13])
    real = {
        "AMI utterances": [s for words, s in found if len(words) > 2 and words[0] not in LISTENING],
        "Those that open with a backchannel": [
            s for words, s in found if words[0] in LISTENING and len(set(words) - LISTENING) > 2
        ],
        "Short commands": [_from_its_onset(each.samples()) for each in common.corpus("short")],
        "Synthesised interruptions": [await say(runtime, t, n) for n, t in enumerate(objections)],
    }
    for name, sounds in real.items():
        delays = [delay for sound in sounds if (delay := await stopped(sound))]
        common.report(f"{name} that stop a reply", len(delays), f"of {len(sounds)}")
        common.report(
            f"{name}: within 450 ms of audio", sum(d <= 0.45 for d in delays), f"of {len(sounds)}"
        )
        common.report(f"{name}: median", 1e3 * median(delays), "ms")


async def echo(runtime: Runtime) -> None:
    """Each reply comes back at -10 dB, after a delay of its own. Real commands interrupt it."""
    random, commands = np.random.default_rng(0), common.corpus("short")
    stops = [
        at_level(each.samples(), 0.04) for each in commands if each.text.lower() in ("stop", "no")
    ]
    tail = random.normal(0, 1, 4000) * np.geomspace(1, 0.003, 4000)
    lines = {
        "A bridge": [1.0],
        "A room": np.r_[0.7, 0.7 * tail / np.linalg.norm(tail)],
        "No echo": [0.0],
    }
    replies = [
        np.concatenate([await say(runtime, " ".join(pair), 0), silence(1.5)])
        for pair in itertools.pairwise([*QUESTIONS, QUESTIONS[0]])
    ]

    async def starts_a_turn(canceller: EchoCanceller, reply: Samples, heard: Samples) -> bool:
        canceller.play(reply)
        listener = runtime.listener(StreamConfig(GUARDED, partials=False))
        cleaned = canceller.process(heard.astype(np.float32), flush=True)
        return bool(times(await hear(listener, cleaned), events.SpeechStarted))

    for name, response in lines.items():
        canceller, false, real = EchoCanceller(), 0, 0
        for reply, stop in zip(replies, itertools.cycle(stops)):
            heard = np.convolve(np.roll(reply, random.integers(800, 4800)), response)[: len(reply)]
            heard = heard * 10**-0.5 + random.normal(0, 3e-4, len(reply))
            false += await starts_a_turn(canceller, reply, heard)
            start = random.integers(8_000, 48_000)
            heard[start : start + len(stop)] += stop
            real += await starts_a_turn(canceller, reply, heard)
        common.report(f"{name}, with cancelling: replies whose echo starts a turn", false, "of 20")
        common.report(f'{name}, with cancelling: a "stop" or a "no" is heard', real, "of 20")


async def noise(runtime: Runtime) -> None:
    """Eight sentences, with 4 s before each. A turn is false if it starts in such a gap."""
    clips = sorted(common.sentences(48), key=lambda each: len(each.text))
    sounds = [at_level(each.samples(), 0.05) for each in clips]
    speech = np.concatenate(
        [*(x for sound in sounds[8:16] for x in (silence(4), sound)), silence(4)]
    )
    ends = np.cumsum([4 + len(sound) / SAMPLE_RATE for sound in sounds[8:16]])
    gaps = list(zip([0, *ends], [3.5, *(ends + 3.5)], strict=True))
    noises = [at_level(each.samples(), 1)[: 8 * SAMPLE_RATE] for each in common.corpus("nonspeech")]
    voices = [np.resize(np.concatenate(sounds[16 + first :: 6]), len(speech)) for first in range(6)]
    for name, background in (
        ("Noises and music", np.concatenate(noises)),
        ("Six voices", sum(voices)),
    ):
        mixed = speech + at_level(np.resize(background, len(speech)), 0.05 / 10**0.25)
        for kind in (None, "near_field", "far_field"):
            listener = runtime.listener(StreamConfig(TurnDetection(noise=kind), partials=False))
            heard = await hear(listener, mixed, silence(1))
            starts = times(heard, events.SpeechStarted)
            false = sum(a < at < b for at in starts for a, b in gaps)
            spans = zip(starts, [*times(heard, events.SpeechStopped), np.inf], strict=False)
            held = sum(max(0, min(z, b) - max(s, a + 1)) for s, z in spans for a, b in gaps)
            text = " ".join(event.text for _, event in heard if isinstance(event, events.Final))
            label = f"{name} at 5 dB, {kind or 'no noise reduction'}"
            common.report(f"{label}: false turns", false, "in all")
            share = held / sum(b - a - 1 for a, b in gaps)
            common.report(f"{label}: of the gaps, taken for a turn", 100 * share, "%")
            said = " ".join(each.text for each in clips[8:16])
            common.report(f"{label}: WER", common.word_error_rate([said], [text]), "%")


def main() -> None:
    works = {work.__name__: work for work in (pauses, calls, interruptions, echo, noise)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", help=", ".join(works))
    parser.add_argument("--model", default=common.SPEECH_MODEL)
    args = parser.parse_args()
    options = {"speech_model": args.model, "chat_model": "none", "voice": "kokoro"}
    with contextlib.closing(Runtime(Settings.from_options(options))) as runtime:
        for name in args.works or works:
            asyncio.run(works[name](runtime))


if __name__ == "__main__":
    main()
