"""The chat model on a running engine, as coroutines see it."""

import contextlib
import copy
import dataclasses
import functools
import hashlib
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from typing import Any, Self

import pydantic

from antiphon.caller import PerCaller
from antiphon.chat.conversation import Conversation
from antiphon.chat.frontend import Frontend, PromptLike, Rendered
from antiphon.chat.generation import Generation, Prompt
from antiphon.chat.grounding import prompts
from antiphon.chat.grounding.reply import GroundedReply
from antiphon.chat.lora import Lora
from antiphon.chat.merging import merge
from antiphon.chat.outputs import RequestOutput
from antiphon.chat.params import RequestOutputKind, SamplingParams
from antiphon.chat.parser import ReplyFormat, ReplyParser
from antiphon.chat.replies import ReplyEnded, ReplyEvent, ReplyRequest
from antiphon.config.engine import EngineArgs
from antiphon.config.models import ChatArgs
from antiphon.config.version import __version__
from antiphon.engine.client import Engine, new_id
from antiphon.engine.messages import Generate, Tokens, Urgency
from antiphon.engine.threads import on_thread
from antiphon.errors import RequestError


class ChatModel(PerCaller):
    """Runs what its `frontend` prepares. It is also the `ReplyBackend` of voice sessions."""

    def __init__(
        self, engine: Engine, key: str, engine_args: EngineArgs, chat_args: ChatArgs
    ) -> None:
        facts = engine.models[key]
        self.name: str = facts["name"]
        self.model_type: str = facts["model_type"]
        self.frontend = Frontend(facts, engine_args, chat_args, key)
        self.fingerprint = _fingerprint(facts, engine_args, chat_args)
        self._engine = engine
        self._running: set[Generation] = set()
        self._lora: Lora | None = None

    def with_lora(self, lora: Lora) -> Self:
        """Return a handle on the same model with this adapter, under the adapter's name."""
        handle = copy.copy(self)
        handle.name, handle._lora = lora.request.lora_name, lora
        return handle

    def new_request(
        self, id: str, prompt: PromptLike, params: SamplingParams, **options: Any
    ) -> Generation:
        """As `Frontend.prepare`, with this handle's adapter and tenant. It may block."""
        tenant = self.caller.tenant
        return self.frontend.prepare(id, prompt, params, lora=self._lora, tenant=tenant, **options)

    async def render(
        self,
        conversation: Conversation,
        params: SamplingParams,
        urgency: Urgency,
        *,
        names: Collection[str] = (),
        cache_salt: str | None = None,
        live: bool = False,
        runs_here: bool = True,
    ) -> Rendered:
        """Renders a chat, after any trial that it needs. `names` can abort the trial.

        Only a chat that `runs_here` can be grounded.
        """

        def salted(chat: Rendered) -> Rendered:
            prompt = dataclasses.replace(chat.prompt, cache_salt=cache_salt)
            return dataclasses.replace(chat, prompt=prompt)

        frontend, proposed, aborted = self.frontend, "", False
        if trial := await on_thread(urgency, lambda: frontend.render_trial(conversation)):
            trial.params.truncate_prompt_tokens = params.truncate_prompt_tokens
            generation = await self.prepare(f"trial-{new_id()}", salted(trial), urgency, live=live)
            generation.names.update(names)
            [choice] = (await self.complete(generation)).outputs
            proposed, aborted = choice.text, choice.finish_reason == "abort"

        def render() -> Rendered:
            if runs_here and frontend.grounds(conversation, live=live):
                return frontend.render_draft(conversation, params, proposed, live=live)
            return frontend.render(conversation, params, None, proposed, live=live)

        return dataclasses.replace(salted(await on_thread(urgency, render)), aborted=aborted)

    async def prepare(
        self, id: str, chat: Rendered, urgency: Urgency, **options: Any
    ) -> Generation:
        generation = await on_thread(
            urgency,
            lambda: self.new_request(id, chat.prompt, chat.params, urgency=urgency, **options),
        )
        generation.aborted, generation.grounding = chat.aborted, chat.grounding
        return generation

    async def stream(self, generation: Generation) -> AsyncGenerator[RequestOutput, None]:
        """Yield outputs of the kind that its params ask for. Closing the stream frees the work."""
        self._running.add(generation)
        try:
            choices = [self._follow(generation, command) for command in generation.commands]
            async with contextlib.aclosing(merge(choices)) as outputs:
                async for _, output in outputs:
                    yield output
        finally:
            self._running.discard(generation)
            self.caller.usage.count_tokens(
                len(generation.prompt.tokens), generation.generated_tokens
            )

    async def complete(self, generation: Generation) -> RequestOutput:
        [output] = await self.complete_all([generation])
        return output

    async def complete_all(self, generations: Sequence[Generation]) -> list[RequestOutput]:
        streams = [self.stream(generation) for generation in generations]
        async with contextlib.aclosing(merge(streams)) as outputs:
            async for _ in outputs:
                pass
        return [generation.whole() for generation in generations]

    def abort(self, *request_ids: str) -> int:
        """End what runs under callers' ids, with finish reason "abort". Counts the ids found."""
        wanted = set(request_ids)
        found = [each for each in self._running if each.names & wanted and not each.aborted]
        for generation in found:
            generation.aborted = True
            for id in generation.sent_ids:
                self._engine.abort(id)
        return len({generation.request_id for generation in found})

    async def reply(self, request: ReplyRequest) -> AsyncGenerator[ReplyEvent, None]:
        urgency = request.urgency
        conversation = await on_thread(urgency, lambda: _conversation(request))
        params = self._reply_params(request, conversation)
        chat = await self.render(conversation, params, urgency, live=True)
        generation = await self.prepare(f"reply-{new_id()}", chat, urgency, live=True)
        parser = ReplyParser(chat.form)
        async with contextlib.aclosing(self.stream(generation)) as outputs:
            async for output in outputs:
                for piece in parser.read(output.outputs[0].text, last=output.finished):
                    yield piece
        whole = generation.whole()
        [choice] = whole.outputs
        reason = parser.finish_reason(choice.finish_reason or "abort")
        yield ReplyEnded(
            "length" if reason == "repetition" else reason,
            len(whole.prompt_token_ids),
            len(choice.token_ids),
            whole.num_cached_tokens,
        )

    async def warm(self, request: ReplyRequest) -> None:
        """Puts the prompt in the prefix cache, and also the others that grounding may use."""
        frontend, urgency = self.frontend, request.urgency
        chats = [conversation := await on_thread(urgency, lambda: _conversation(request))]
        if frontend.grounds(conversation, live=True):
            baseline = prompts.baseline(conversation, conversation.tools[0].function)
            chats += filter(
                None,
                [baseline, prompts.folded(conversation), frontend.small_talk_view(conversation)],
            )
        for chat in chats:
            tokens = await on_thread(
                urgency, functools.partial(frontend.tokens_of, chat, live=True)
            )
            rendered = Rendered(Prompt(tokens), SamplingParams(max_tokens=1), ReplyFormat())
            await self.complete(
                await self.prepare(f"warm-{new_id()}", rendered, urgency, live=True)
            )

    async def remaining_tokens(self, request: ReplyRequest) -> int:
        frontend = self.frontend
        tokens = await on_thread(
            request.urgency, lambda: frontend.tokens_of(_conversation(request), live=True)
        )
        return frontend.max_model_len - len(tokens)

    async def _follow(
        self, generation: Generation, command: Generate
    ) -> AsyncGenerator[RequestOutput, None]:
        params, generate = generation.params, functools.partial(self._generate, generation)
        if params.output_kind is RequestOutputKind.FINAL_ONLY and not params.stop:
            command = dataclasses.replace(command, stream=False)
        if grounding := generation.grounding:
            source = GroundedReply(self.frontend, generate, grounding, command).run()
        else:
            source = generate(command)
        async with contextlib.aclosing(source) as outputs:
            async for tokens_out in outputs:
                output = generation.update(tokens_out)
                if generation.has_finished(command.id):
                    break  # at a stop string, so that the engine is freed before the caller reads
                if output:
                    yield output
        if output:
            yield output

    async def _generate(
        self, generation: Generation, command: Generate
    ) -> AsyncGenerator[Tokens, None]:
        """Runs a command in the engine, where `abort` can find it."""
        if generation.aborted:
            yield Tokens(command.id, finish_reason="abort")
            return
        generation.sent_ids.add(command.id)
        try:
            async with contextlib.aclosing(self._engine.generate(command)) as outputs:
                async for output in outputs:
                    yield output
        finally:
            generation.sent_ids.discard(command.id)

    def _reply_params(self, request: ReplyRequest, conversation: Conversation) -> SamplingParams:
        # Unless its makers say otherwise a small model is best greedy, and then it may loop.
        sampling = {"temperature": 0.0, **self.frontend.sampling_for(conversation, live=True)}
        if request.temperature is not None:
            sampling["temperature"] = request.temperature
        return SamplingParams(
            **sampling,
            max_tokens=request.max_tokens,
            stop_looping=True,
            output_kind=RequestOutputKind.DELTA,
        )


def _conversation(request: ReplyRequest) -> Conversation:
    fields = ("messages", "tools", "tool_choice", "parallel_tool_calls")
    values = {name: getattr(request, name) for name in fields}
    # Someone is waiting, so a model thinks only if it is told to.
    effort = "none" if request.reasoning_effort in (None, "minimal") else request.reasoning_effort
    try:
        return Conversation.model_validate(
            values | {"reasoning_effort": effort, "continue_final_message": request.continues}
        )
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "The conversation"
        raise RequestError(f"{where}: {problem['msg']}", code="invalid_value") from None


def _fingerprint(
    model: Mapping[str, Any], engine_args: EngineArgs, chat_args: ChatArgs
) -> str | None:
    """Returns a `system_fingerprint` that changes with whatever may change a seeded reply."""
    facts = [model[name] for name in ("name", "device", "kernels", "quantization")]
    names = ("tokenizer", "revision", "tokenizer_revision", "dtype", "kv_cache_dtype")
    settings = [getattr(engine_args, name) for name in (*names, "tensor_parallel_size")]
    settings += [engine_args.generation_config, engine_args.override_generation_config]
    settings += [engine_args.advised_sampling]
    template = chat_args.chat_template, chat_args.default_chat_template_kwargs, chat_args.grounding
    everything = repr([__version__, facts, settings, template])
    digest = hashlib.sha256(everything.encode()).hexdigest()[:8]
    return {
        "full": f"antiphon-{__version__}-{digest}",
        "hash": digest,
        "custom": chat_args.fingerprint_value,
    }.get(chat_args.fingerprint_mode)
