"""Give the model a prompt piece by piece, in this process. Each piece is read as it arrives.

python examples/streaming_input.py [MODEL]
"""

import asyncio
import sys

from antiphon import AsyncEngineArgs, AsyncLLM, SamplingParams, StreamingInput

PIECES = ["The capital of Italy is Rome.", " The capital of Spain is Madrid.", " The capital of"]


async def dictation():
    for piece in PIECES:
        # An input's last token is dropped when the next input comes, so these add nothing.
        yield StreamingInput(piece, SamplingParams(max_tokens=1))
        await asyncio.sleep(0.1)
    yield StreamingInput(" France is")


async def main(model):
    llm = AsyncLLM.from_engine_args(AsyncEngineArgs(model=model))
    try:
        params = SamplingParams(temperature=0, max_tokens=2)
        outputs = [output async for output in llm.generate(dictation(), params, "dictation")]
        last = outputs[-1]
        tokens = last.prompt_token_ids + last.outputs[0].token_ids[-params.max_tokens :]
        print(llm.get_tokenizer().decode(tokens))
    finally:
        llm.shutdown()


asyncio.run(main(sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-360M-Instruct"))
