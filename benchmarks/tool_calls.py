"""How well a chat model uses tools under `tool_choice` auto.

The requests and their labels are model-written, and none was used to shape the prompt.
"""

import argparse
from collections import Counter

import openai

from antiphon.config.engine import DEFAULT_CHAT_MODEL
from tests.chat.support import tool
from tests.support import serve

TOOLS = [
    tool("lookup_weather", "Look up the weather for a place.", location="string"),
    tool("play_music", "Play a song or an artist.", artist="string"),
    tool("book_table", "Book a table at a restaurant.", people="integer"),
    tool("get_account_balance", "Get the balance of the user's bank account."),
]
# What is said, the tool that it needs, and a value that the arguments must hold.
REQUESTS = [
    ("What's the weather like in Lisbon?", "lookup_weather", "lisbon"),
    ("Do I need an umbrella in Oslo today?", "lookup_weather", "oslo"),
    ("How hot is it in Cairo?", "lookup_weather", "cairo"),
    ("Play something by Nina Simone.", "play_music", "nina simone"),
    ("I'd like to hear some Mozart.", "play_music", "mozart"),
    ("Book a table for four, please.", "book_table", "4"),
    ("Can you reserve dinner for two people?", "book_table", "2"),
    ("What's my balance?", "get_account_balance", ""),
    ("How much money do I have in my account?", "get_account_balance", ""),
]
SMALL_TALK = [
    "Hey, good to hear you.",
    "What's your name?",
    "I just got back from a walk.",
    "Thank you so much, goodbye.",
    "How many legs does a spider have?",
    "Tell me a short story.",
    "Sorry, could you repeat that?",
    "What is seven times eight?",
    "Why is the sky blue?",
]
SYSTEM = [{"role": "system", "content": "You are a voice assistant. Be brief."}]
EARLIER = [
    {"role": "user", "content": "Hello?"},
    {"role": "assistant", "content": "Hello! What can I do for you?"},
    {"role": "user", "content": "Give me a second."},
    {"role": "assistant", "content": "Of course, take your time."},
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_CHAT_MODEL)
    model = parser.parse_args().model

    with serve("--chat-model", model, "--speech-model", "none", "--voice", "none") as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused")

        def calls(history: list, text: str) -> list:
            messages = [*history, {"role": "user", "content": text}]
            reply = client.chat.completions.create(
                model=model, messages=messages, tools=TOOLS, temperature=0, max_tokens=32
            )
            return [call.function for call in reply.choices[0].message.tool_calls or ()]

        for turn, history in (("first", SYSTEM), ("third", SYSTEM + EARLIER)):
            counts: Counter[str] = Counter()
            for text, name, value in REQUESTS:
                made = calls(history, text)
                if [call.name for call in made] == [name]:
                    counts["tool"] += 1
                    counts["arguments"] += value in made[0].arguments.lower()
            counts["needless"] = sum(bool(calls(history, text)) for text in SMALL_TALK)
            print(
                f"{turn} turn: of {len(REQUESTS)} requests {counts['tool']} called the right tool, "
                f"{counts['arguments']} with the right arguments; "
                f"of {len(SMALL_TALK)} remarks {counts['needless']} called one"
            )


if __name__ == "__main__":
    main()
