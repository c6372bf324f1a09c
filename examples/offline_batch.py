"""Answer a batch of questions in this process, without a server.

python examples/offline_batch.py [MODEL]
"""

import sys

from antiphon import LLM, SamplingParams

QUESTIONS = [f"What is the capital of {country}?" for country in ("France", "Japan", "Italy")]

llm = LLM(sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-360M-Instruct")
conversations = [[{"role": "user", "content": question}] for question in QUESTIONS]
replies = llm.chat(conversations, SamplingParams(temperature=0, max_tokens=16))

for question, reply in zip(QUESTIONS, replies, strict=True):
    print(f"{question} {reply.outputs[0].text!r}")
