"""The dialects of /v1/realtime. Its greeting is one that all their clients understand."""

from antiphon.config.server import SessionArgs
from antiphon.realtime.commands import Outputs, new_id
from antiphon.realtime.dialects.openai.dialect import OpenAIDialect
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.realtime.dialects.vllm import VllmDialect
from antiphon.realtime.session import Session


def open_session(setup: Setup, args: SessionArgs, *, created: int, hinted: bool) -> Session:
    """Start a session. `hinted` says that the handshake was that of an OpenAI client."""
    out, id = Outputs(), new_id("sess")
    openai, vllm = OpenAIDialect(out, id, setup, args), VllmDialect(out, setup.capabilities, args)
    out.emit("session.created", id=id, created=created, session=setup.describe(id))
    return Session(out, [openai, vllm], presumed=openai if hinted else vllm)
