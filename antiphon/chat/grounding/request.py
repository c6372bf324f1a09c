"""What grounding keeps of a request, to check its replies and to ask for them again."""

from typing import NamedTuple

from antiphon.chat.conversation import Conversation, Tool
from antiphon.chat.grounding.history import History
from antiphon.chat.params import SamplingParams
from antiphon.chat.parser import ReplyFormat


class Grounding(NamedTuple):
    conversation: Conversation
    for_words: Conversation  # the same, or another in which the model writes better text
    history: History
    params: SamplingParams  # the caller's, without the tools' grammar
    proposed: str  # the output of the trial for repeated calls
    tools: list[Tool]  # with the schemas that a draft follows
    form: ReplyFormat
