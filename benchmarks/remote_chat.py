"""Checks `--chat-url` against llama.cpp's real server: tools, cancelling, errors and a stall.

python -m benchmarks.remote_chat
"""

import asyncio
import json
import signal
import time

import httpx

from antiphon.models.files import hub
from benchmarks import servers
from benchmarks.servers import PeerServer
from tests import support
from tests.realtime.wire import WEATHER, audio_of, joined, message, session

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
# SmolLM2's own template does not show the model its tools.
TEMPLATE = "models/templates/Qwen-Qwen2.5-7B-Instruct.jinja"
CLOCK = {"type": "function", "name": "get_time", "parameters": {"type": "object", "properties": {}}}
STALL_SECONDS = 15


def outcome(events: list[dict]) -> dict:
    return events[-1]["response"]


def is_busy(llama: PeerServer) -> bool:
    return any(slot["is_processing"] for slot in httpx.get(f"{llama.url}/slots").json())


async def check(server: support.Server, llama: PeerServer) -> None:
    async with session(server, settings={"max_output_tokens": 60}) as client:
        events = await client.ask("What is the capital of France?")
        assert "Paris" in joined(events, "response.output_audio_transcript.delta")
        assert len(audio_of(events)) and outcome(events)["usage"]["input_tokens"]
        print("A reply is spoken, with its usage")

        events = await client.ask("Count to fifty.", max_output_tokens=5)
        assert outcome(events)["status_details"]["reason"] == "max_output_tokens"
        print("max_output_tokens ends a reply")

    async with session(
        server, settings={"tools": [CLOCK, WEATHER], "max_output_tokens": 80}
    ) as client:
        named = {"type": "function", "name": "get_weather"}
        events = await client.ask(
            "Is it raining in Rome?", tool_choice=named, parallel_tool_calls=False
        )
        [call] = [item for item in outcome(events)["output"] if item["type"] == "function_call"]
        assert (call["name"], json.loads(call["arguments"])) == ("get_weather", {"city": "Rome"})
        result = {"type": "function_call_output", "call_id": call["call_id"], "output": "Sunny."}
        await client.send("conversation.item.create", item=result)
        await client.send("response.create", response={"tool_choice": "none"})
        events = await client.until("response.done")
        assert {item["type"] for item in outcome(events)["output"]} == {"message"}
        print("A named tool is called, and its result is answered")

    async with session(server, settings={"instructions": "Write at great length."}) as client:
        await client.send("conversation.item.create", item=message("Tell me a very long story."))
        await client.send("response.create")
        await client.until("response.output_audio.delta")
        assert is_busy(llama)
        await client.send("response.cancel")
        assert outcome(await client.until("response.done"))["status"] == "cancelled"
        cancelled = time.monotonic()
        while is_busy(llama):
            assert time.monotonic() - cancelled < 5
        print(f"Cancelling frees llama.cpp's slot in {time.monotonic() - cancelled:.2f} s")

    async with session(server, settings={"max_output_tokens": 8}) as client:
        failed = outcome(await client.ask("Hello.", instructions="la " * 2000))
        assert "context" in failed["status_details"]["error"]["message"]
        print("A prompt beyond its context fails that response alone, with the cause")

        llama.process.send_signal(signal.SIGSTOP)
        asyncio.get_running_loop().call_later(
            STALL_SECONDS, llama.process.send_signal, signal.SIGCONT
        )
        await client.send("response.create")
        asked = time.monotonic()
        await client.caught_up()
        assert time.monotonic() - asked < STALL_SECONDS / 2
        assert len(audio_of(await client.until("response.done")))
        print(f"A first token after {STALL_SECONDS} s is waited for, and the session stays alert")

        llama.process.kill()
        failed = outcome(await client.ask("Are you there?"))
        assert "--chat-url" in failed["status_details"]["error"]["message"]
        print("A server that has gone fails the response, and not the session")


def main() -> None:
    weights = servers.gguf(hub.fetch(MODEL), "Q8_0")
    template = "--chat-template-file", servers.PEERS / "llama" / TEMPLATE
    with servers.llama_cpp(weights, 1, *template) as llama:
        flags = "--speech-model", "none", "--chat-model", "none", "--voice", support.VOICE
        with support.serve(*flags, "--chat-url", f"{llama.url}/v1") as server:
            asyncio.run(check(server, llama))


if __name__ == "__main__":
    main()
