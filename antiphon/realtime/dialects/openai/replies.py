"""Asks the driver for replies, and for the work that can be done ahead of them."""

from dataclasses import replace

from antiphon.realtime.commands import (
    Drop,
    Outputs,
    Release,
    Reply,
    ReplySpec,
    Resumption,
    Warm,
    new_id,
)
from antiphon.realtime.dialects.openai.conversation import turns_of
from antiphon.realtime.dialects.openai.response import Response


class Replies:
    def __init__(self, out: Outputs) -> None:
        self._out = out
        self._prepared: Reply | None = None
        self._warmed: ReplySpec | None = None

    def warm(self, spec: ReplySpec) -> None:
        if spec != self._warmed:
            self._warmed = spec
            self._out.reply_commands.append(Warm(spec))

    def prepare(self, spec: ReplySpec) -> None:
        """Start a speculative reply, which is held until a response asks for the same."""
        self._prepared = Reply(new_id("reply"), spec, held=True)
        self._out.reply_commands.append(self._prepared)

    def drop_prepared(self) -> None:
        if self._prepared:
            self._out.reply_commands.append(Drop(self._prepared.id))
            self._prepared = None

    def start(self, response: Response, usual: ReplySpec) -> str:
        """Start a response's reply and return its id. `usual` is the whole conversation's."""
        spec = response.setup.spec(turns_of(response.context))
        fixed = Resumption(response.script, response.script, True) if response.script else None
        spec = replace(spec, resumes=fixed or response.resumes, keeps_truncation=spec == usual)
        if (reply := self._prepared) and reply.spec == spec:
            self._prepared = None
            self._out.reply_commands.append(Release(reply.id))
        else:
            if response.conversation:  # first, so that the new reply is the urgent one
                self.drop_prepared()
            reply = Reply(new_id("reply"), spec)
            self._out.reply_commands.append(reply)
        return reply.id
