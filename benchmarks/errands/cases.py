"""Makes errands of agents.yaml, cases.yaml and the corpus."""

import functools
import itertools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
import yaml

from antiphon.audio.pcm import SAMPLE_RATE, Samples
from benchmarks.speech_sets import CALLER, in_babble, manifest, with_hiss
from tests import support

AGENTS, CASES = (
    yaml.safe_load(Path(__file__).with_name(f"{name}.yaml").read_text())
    for name in ("agents", "cases")
)
ORDERS, NOISY_ORDERS, BANK_CALLS = "orders", "orders in babble at 12 dB", "bank calls"
_VOICES = ("en_US-john-medium", support.VOICE)
_MARGIN = 0.5  # seconds around a part of a call, whose times are loose
_DIGIT_GAP, _GROUP_GAP = 0.2, 0.7  # seconds


@dataclass(frozen=True)
class Errand:
    """cases.yaml describes the fields."""

    name: str
    instructions: str
    tools: Sequence[dict[str, Any]]
    results: Mapping[str, Any]  # by tool; a call of any other ends the errand
    history: Sequence[dict[str, str]] = ()
    turns: Sequence[Samples] = ()
    tool: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    given_in: Mapping[str, int] = field(default_factory=dict)
    never: str | None = None

    def is_lookup(self, tool: str) -> bool:
        """Whether the agent may call this tool on the way, without being scored for it."""
        return tool in self.results and tool != self.tool


def errands(row: str) -> Iterator[Errand]:
    if row in (ORDERS, NOISY_ORDERS):
        cases = _orders(noisy=row == NOISY_ORDERS)
    else:
        cases = _bank_calls() if row == BANK_CALLS else CASES[row]
    for number, case in enumerate(cases):
        agent, tool = AGENTS[case["agent"]], case.get("call")
        tools = agent.get("tools", {})
        results = {name: each["result"] for name, each in tools.items() if "result" in each}
        yield Errand(
            name=f"{row} {number + 1}",
            instructions=agent["instructions"],
            tools=functions(case["agent"]),
            results=results | ({tool: case["result"]} if "result" in case else {}),
            history=case.get("history", ()),
            turns=[_sound(turn, _VOICES[number % len(_VOICES)]) for turn in case["say"]],
            tool=tool,
            arguments=case.get("with", {}),
            given_in=case.get("given_in", {}),
            never=case.get("never"),
        )


@functools.cache
def functions(agent: str) -> list[dict[str, Any]]:
    """Return an agent's tools as a realtime session takes them."""
    if path := AGENTS[agent].get("tools_from"):
        return [json.loads(_in_corpus(path).read_text())]
    return [
        {
            "type": "function",
            "name": name,
            "description": tool["description"],
            "parameters": {
                "type": "object",
                "properties": tool.get("required", {}) | tool.get("optional", {}),
                "required": list(tool.get("required", ())),
            },
        }
        for name, tool in AGENTS[agent]["tools"].items()
    ]


def _orders(*, noisy: bool) -> Iterator[dict[str, Any]]:
    [tool] = functions("coffee")
    for number, order in enumerate(manifest("orders")):
        samples = order["channels"][0]
        say = [in_babble(samples, 12, number) if noisy else samples]
        yield {"agent": "coffee", "say": say, "call": tool["name"], "with": order["arguments"]}


def _bank_calls() -> Iterator[dict[str, Any]]:
    """A turn is all that the caller says until the clerk says more than one word."""
    for call in manifest("calls"):
        task = {key.replace(" ", "_"): value for key, value in call["task"].items()}
        tool, notes = task["task_type"].replace(" ", "_"), CASES[BANK_CALLS][task["task_type"]]
        lines = [line for line in call["turns"] if line["channel"] == CALLER or " " in line["text"]]
        runs = [list(run) for _, run in itertools.groupby(lines, lambda line: line["channel"])]
        values = {key: task[key] for key in AGENTS["bank"]["tools"][tool].get("required", ())}
        yield notes | {
            "agent": "bank",
            "history": [{"assistant": "Harper Valley National Bank, how can I help you today?"}],
            "say": [
                _part(call["channels"][CALLER], run[0]["start"], run[-1]["end"])
                for run in runs
                if run[0]["channel"] == CALLER
            ],
            "call": tool,
            "with": values | notes.get("with", {}),
        }


def _sound(turn: str | dict[str, Any] | Samples, voice: str) -> Samples:
    match turn:
        case str():
            return np.pad(support.speak(turn, voice=voice), (SAMPLE_RATE // 2, 0))
        case {"file": path, "start": start, "end": end}:
            return _part(_recording(path), start, end)
        case {"file": path}:
            return _recording(path)
        case {"digits": digits, "speaker": speaker}:  # a space stands for a longer pause
            sounds = [support.silence(_MARGIN)]
            for place, digit in enumerate(digits):
                if digit == " ":
                    sounds[-1] = support.silence(_GROUP_GAP)
                else:
                    take = _recording(f"digits/{digit}_{speaker}_{place % 3}.flac")
                    sounds += [take, support.silence(_DIGIT_GAP)]
            return with_hiss(np.concatenate(sounds))
    return turn


def _part(samples: Samples, start: float, end: float) -> Samples:
    return samples[round((start - _MARGIN) * SAMPLE_RATE) : round((end + _MARGIN) * SAMPLE_RATE)]


def _recording(path: str) -> Samples:
    samples, rate = soundfile.read(_in_corpus(path), dtype="f4", always_2d=True)
    return soxr.resample(samples[:, CALLER], rate, SAMPLE_RATE)


def _in_corpus(path: str) -> Path:
    return Path(os.environ["SPEECH_CORPUS"], path)
