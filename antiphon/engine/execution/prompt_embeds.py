"""The embeddings that a step's requests bring in the place of their prompts' tokens."""

from collections.abc import Sequence

from antiphon.engine.scheduling.request import Chunk
from antiphon.models.decoder import InputEmbeds


def input_embeds_of(chunks: Sequence[Chunk]) -> list[InputEmbeds]:
    input_embeds, end = [], 0
    for chunk in chunks:
        start, end = end, end + chunk.size
        rows = chunk.request.command.prompt_embeds
        if rows is not None and chunk.start < len(rows):
            input_embeds.append(InputEmbeds(start, rows[chunk.start : chunk.end]))
    return input_embeds
