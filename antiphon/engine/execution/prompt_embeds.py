"""The embeddings that a step's requests bring in the place of their prompts' tokens."""

from collections.abc import Sequence

from antiphon.engine.scheduling.request import Chunk
from antiphon.models.decoder import Given


def given_in(chunks: Sequence[Chunk]) -> list[Given]:
    given, end = [], 0
    for chunk in chunks:
        start, end = end, end + chunk.size
        rows = chunk.request.command.prompt_embeds
        if rows is not None and chunk.start < len(rows):
            given.append(Given(start, rows[chunk.start : chunk.end]))
    return given
