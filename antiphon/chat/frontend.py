"""Turns a caller's request into the engine's commands. It needs no engine."""

import dataclasses
import datetime
import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic

from antiphon.chat import prompt_embeds
from antiphon.chat.conversation import Conversation, Tool
from antiphon.chat.generation import Generation, Prompt
from antiphon.chat.grammars import compile_grammar, reply_grammar
from antiphon.chat.grounding import prompts
from antiphon.chat.grounding.history import History
from antiphon.chat.grounding.request import Grounding
from antiphon.chat.grounding.times import with_times
from antiphon.chat.lora import Lora
from antiphon.chat.params import RequestOutputKind, SamplingParams, StructuredOutputsParams
from antiphon.chat.parser import INTENTS, ReplyFormat
from antiphon.chat.template import Template
from antiphon.chat.tokenizer import Tokenizer
from antiphon.chat.tools import repeats
from antiphon.config.engine import SUGGESTED_SAMPLING, AsyncEngineArgs, EngineArgs
from antiphon.config.models import ChatArgs
from antiphon.engine.client import new_id
from antiphon.engine.messages import Generate, Sampling, Urgency
from antiphon.engine.text_worker import MODEL
from antiphon.errors import RequestError, StartupError
from antiphon.models.files.checkpoint import read_settings

logger = logging.getLogger(__name__)

# Text, token ids, or vLLM's {"prompt": ...}, {"prompt_token_ids": ...} and {"prompt_embeds": ...}.
PromptLike = str | Sequence[int] | Mapping[str, Any] | Prompt

_TRIAL_TOKENS = 512
_TOKEN_IDS = pydantic.TypeAdapter(list[int])
_SEED_STRIDE = 0x9E3779B97F4A7C15  # so that the choices of seeds 1 and 2 do not overlap


@dataclass(frozen=True, slots=True)
class Rendered:
    """A chat as tokens: what to generate from, how, and how to read what comes back."""

    prompt: Prompt
    params: SamplingParams
    form: ReplyFormat
    aborted: bool = False  # during its trial
    grounding: Grounding | None = None  # if its replies are to be checked


class Frontend:
    """Call `tokenize` or `render`, then `prepare`. All use the CPU, so run them on a thread.

    `facts` is what the engine says of its chat model.
    """

    def __init__(
        self,
        facts: Mapping[str, Any],
        args: EngineArgs,
        chat: ChatArgs | None = None,
        key: str = MODEL,
    ) -> None:
        self._key = key
        self.max_model_len: int = facts["max_model_len"]
        self.tokenizer = Tokenizer(
            facts["tokenizer_folder"],
            vocab_size=facts["vocab_size"],
            eos_tokens=facts["eos_tokens"],
            max_model_len=self.max_model_len,
            trust_remote_code=args.trust_remote_code,
        )
        chat = chat or ChatArgs()
        is_chosen = args.advised_sampling is not None
        variables = {"enable_thinking": False} if is_chosen else {}
        variables |= chat.default_chat_template_kwargs or {}
        self._grounds_sessions = chat.grounding != "off"
        self._grounds_chats = chat.grounding == "on" or (chat.grounding == "auto" and is_chosen)
        self.template = Template(self.tokenizer, chat.chat_template, variables)
        self.default_sampling = _default_sampling(Path(facts["folder"]), args)
        self._eos_tokens = frozenset(facts["eos_tokens"])
        self._args, self._facts = args, facts

    def tokenize(self, prompt: PromptLike, *, add_special_tokens: bool = True) -> Prompt:
        match prompt:
            case Prompt():
                return prompt
            case str():
                tokens = self.tokenizer.encode(prompt, add_special_tokens=add_special_tokens)
                return Prompt(tokens, self.tokenizer.unescape(prompt))
            case {"prompt_embeds": embeds} if isinstance(prompt, Mapping):
                self.check_embeds_allowed()
                if "prompt_token_ids" in prompt:
                    raise RequestError("A prompt has prompt_embeds or prompt_token_ids, not both.")
                rows = prompt_embeds.checked(embeds, self._facts["width"])
                text = prompt.get("prompt")
                others = {name: value for name, value in prompt.items() if name != "prompt_embeds"}
                placeholders = self.tokenize(others | {"prompt_token_ids": [0] * len(rows)})
                return dataclasses.replace(placeholders, text=text, embeds=rows)
            case {"prompt_token_ids": content} | {"prompt": content} if isinstance(prompt, Mapping):
                if unknown := prompt.keys() - {"prompt", "prompt_token_ids", "cache_salt"}:
                    raise RequestError(f"A prompt's {min(unknown)} is not supported.")
                inner = self.tokenize(content, add_special_tokens=add_special_tokens)
                salt = prompt.get("cache_salt")
                return dataclasses.replace(inner, cache_salt=None if salt is None else str(salt))
        try:
            return Prompt(_TOKEN_IDS.validate_python(prompt))
        except pydantic.ValidationError:
            raise RequestError(
                "A prompt is text, token ids, or a dict with `prompt`, `prompt_token_ids` or "
                "`prompt_embeds`."
            ) from None

    def check_embeds_allowed(self) -> None:
        if not self._args.enable_prompt_embeds:
            message = "prompt_embeds is off: start with --enable-prompt-embeds."
            raise RequestError(message, param="prompt_embeds")

    def grounds(self, conversation: Conversation, *, live: bool = False) -> bool:
        """Returns whether the reply's calls and claims are checked. A session's reply is `live`."""
        return self._is_grounded(conversation, live) and conversation.starts_reply

    def _is_grounded(self, conversation: Conversation, live: bool) -> bool:
        is_on = self._grounds_sessions if live else self._grounds_chats
        return is_on and bool(conversation.tools)

    def small_talk_view(self, conversation: Conversation) -> Conversation | None:
        """Returns the conversation in which to write a reply's words, if not the one given.

        Shown tools and no earlier reply, SmolLM3 refuses all that they do not cover. Shown some
        plain answers, it answers well but seldom calls. So it decides without them.
        """
        is_narrow = self._facts.get("model_type") == "smollm3"
        return prompts.after_small_talk(conversation) if is_narrow else None

    def sampling_for(self, conversation: Conversation, *, live: bool = False) -> dict[str, Any]:
        """Returns the default sampling. Whether to call a tool is not left to chance."""
        is_greedy = (
            self.grounds(conversation, live=live) and not self._args.override_generation_config
        )
        return self.default_sampling | ({"temperature": 0.0} if is_greedy else {})

    def tokens_of(self, conversation: Conversation, *, live: bool = False) -> list[int]:
        text, _ = self.template.render(self._prepared(conversation, live))
        return self.tokenize(text, add_special_tokens=conversation.add_special_tokens).tokens

    def render_trial(
        self, conversation: Conversation, template: Template | None = None
    ) -> Rendered | None:
        """Returns the trial whose output `render` needs, if it needs one. See `repeats`."""
        template = template or self.template
        called = repeats.just_called(conversation) if template.labels_calls else set()
        allowed = {function.name for function in conversation.allowed_functions}
        if not (conversation.starts_reply and called & allowed):
            return None
        free = conversation.model_copy(update={"tool_choice": "auto", "reasoning_effort": "none"})
        text, form = template.render(free)
        no_words = StructuredOutputsParams(choice=[""])
        grammar = reply_grammar(free, form, no_words, self.tokenizer, {})
        params = SamplingParams(temperature=0, max_tokens=_TRIAL_TOKENS, structured_outputs=grammar)
        prompt = self.tokenize(text, add_special_tokens=conversation.add_special_tokens)
        return Rendered(prompt, params, form)

    def render(
        self,
        conversation: Conversation,
        params: SamplingParams,
        template: Template | None = None,
        proposed: str = "",
        enforced: list[Tool] | None = None,
        *,
        live: bool = False,
    ) -> Rendered:
        """Renders a chat. The grammar follows the `enforced` tools in place of the prompt's."""
        text, form = (template or self.template).render(self._prepared(conversation, live))
        _check_calls(form, params)
        prompt = self.tokenize(text, add_special_tokens=conversation.add_special_tokens)
        again = (
            repeats.allowed_again(conversation, form, proposed) if form.markup is INTENTS else {}
        )
        if enforced:
            conversation = conversation.model_copy(update={"tools": enforced})
        grammar = reply_grammar(
            conversation, form, params.structured_outputs, self.tokenizer, again
        )
        return Rendered(prompt, dataclasses.replace(params, structured_outputs=grammar), form)

    def render_draft(
        self, conversation: Conversation, params: SamplingParams, proposed: str, *, live: bool
    ) -> Rendered:
        """Renders a chat whose output is fit only for a `GroundedReply`."""
        history = History(self._prepared(conversation, live))
        tools = prompts.drafting_tools(conversation)
        chat = self.render(conversation, params, None, proposed, tools, live=live)
        for_words = self.small_talk_view(conversation) or conversation
        grounding = Grounding(conversation, for_words, history, params, proposed, tools, chat.form)
        return dataclasses.replace(chat, grounding=grounding)

    def _prepared(self, conversation: Conversation, live: bool) -> Conversation:
        if self._is_grounded(conversation, live):
            return with_times(prompts.with_opening(conversation), datetime.date.today())
        return conversation

    def prepare(
        self,
        request_id: str,
        prompt: PromptLike,
        params: SamplingParams,
        *,
        urgency: Urgency = Urgency.CHAT,
        priority: int = 0,
        family: str | None = None,
        live: bool = False,
        lora: Lora | None = None,
        tenant: str = "",
    ) -> Generation:
        """Check a request whole, so that a refusal comes before any work."""
        params = params.clone()  # the caller may go on changing theirs
        prompt = self._truncate(self.tokenize(prompt), params.truncate_prompt_tokens)
        sampling = self._sampling(params, room=self.max_model_len - len(prompt.tokens))
        lora_request, adapter = lora or (None, None)
        salt = tenant, prompt.cache_salt
        if prompt.embeds is not None and params.prompt_logprobs is not None:
            raise RequestError("prompt_embeds has no tokens to score.", param="prompt_logprobs")
        content = () if prompt.embeds is None else (prompt_embeds.digest(prompt.embeds),)
        first = Generate(
            id=new_id(),
            model=self._key,
            prompt=prompt.tokens,
            prompt_embeds=prompt.embeds,
            sampling=sampling,
            urgency=urgency,
            priority=int(priority),
            cache_salt=repr((*salt, *content)),
            family=family or (new_id() if params.n > 1 else None),
            adapter=adapter,
            live=live,
        )
        others = [
            dataclasses.replace(first, id=new_id(), sampling=_for_choice(sampling, index, params))
            for index in range(1, params.n)
        ]
        self._log(request_id, prompt, params)
        return Generation(
            request_id, prompt, params, [first, *others], self.tokenizer, lora_request
        )

    def _truncate(self, prompt: Prompt, keep: int | None) -> Prompt:
        limit = self.max_model_len - 1
        if keep is not None and len(prompt.tokens) > (keep := limit if keep == -1 else keep):
            embeds = None if prompt.embeds is None else prompt.embeds[-keep:]
            prompt = Prompt(prompt.tokens[-keep:], None, prompt.cache_salt, embeds)
        if not prompt.tokens:
            raise RequestError("The prompt is empty.", param="prompt")
        if len(prompt.tokens) > limit:
            raise RequestError(
                f"This model's maximum context length is {self.max_model_len} tokens, for the "
                f"prompt and its reply, but the prompt alone has {len(prompt.tokens)} tokens.",
                code="context_length_exceeded",
            )
        self.tokenizer.check(prompt.tokens, "prompt")
        return prompt

    def _sampling(self, params: SamplingParams, room: int) -> Sampling:
        for name in ("logprobs", "prompt_logprobs"):
            if (count := getattr(params, name) or 0) > self._args.max_logprobs:
                raise RequestError(
                    f"{name} asks for {count} alternatives, and --max-logprobs allows "
                    f"{self._args.max_logprobs}.",
                    param=name,
                )
        for name in ("logit_bias", "allowed_token_ids", "stop_token_ids"):
            self.tokenizer.check(list(getattr(params, name) or ()), name)
        eos_tokens = frozenset() if params.ignore_eos else self._eos_tokens
        # A word is other tokens after a space than at the start of a line.
        spellings = [gap + word.strip() for word in params.bad_words or () for gap in ("", " ")]
        wanted = params.structured_outputs
        return Sampling(
            max_tokens=min(params.max_tokens or room, room),
            min_tokens=min(params.min_tokens, room),
            stop_tokens=eos_tokens.union(params.stop_token_ids or ()),
            stop_looping=params.stop_looping,
            temperature=params.temperature,
            top_k=max(params.top_k, 0),
            top_p=params.top_p,
            min_p=params.min_p,
            seed=params.seed,
            presence_penalty=params.presence_penalty,
            frequency_penalty=params.frequency_penalty,
            repetition_penalty=params.repetition_penalty,
            logit_bias=params.logit_bias or {},
            allowed_tokens=sorted(set(params.allowed_token_ids or ())),
            banned_phrases=[self.tokenizer.encode(word) for word in spellings if word.strip()],
            grammar=compile_grammar(wanted, self.tokenizer) if wanted else None,
            logprobs=params.logprobs,
            prompt_logprobs=params.prompt_logprobs,
        )

    def _log(self, request_id: str, prompt: Prompt, params: SamplingParams) -> None:
        args = self._args
        if isinstance(args, AsyncEngineArgs) and args.logs_requests:
            shown = (prompt.text or prompt.tokens)[: args.max_log_len]
            bare = dataclasses.replace(params, structured_outputs=None)  # a grammar can be pages
            logger.info("Request %r: prompt %r, %r", request_id, shown, bare)


def _check_calls(form: ReplyFormat, params: SamplingParams) -> None:
    """Refuse sampling under which a reply cannot keep the form that tools give it."""
    if form.markup and (params.allowed_token_ids or params.ignore_eos):
        message = "Chats that offer or have called tools exclude allowed_token_ids and ignore_eos."
        raise RequestError(message, param="tools")
    if form.markup is INTENTS:
        for stop, label in itertools.product(params.stop or (), form.functions):
            if stop in (heading := INTENTS.heading(label)):
                raise RequestError(
                    f"With tools, this model's replies open with a label such as {heading!r}, "
                    f"and the stop string {stop!r} would end them there.",
                    param="stop",
                )


def _for_choice(sampling: Sampling, index: int, params: SamplingParams) -> Sampling:
    """Returns choice `index`'s sampling. It scores the prompt only if it may be reported first."""
    seed = None if sampling.seed is None else (sampling.seed + index * _SEED_STRIDE) % 2**63
    scoring = sampling.prompt_logprobs if params.output_kind is RequestOutputKind.DELTA else None
    return dataclasses.replace(sampling, seed=seed, prompt_logprobs=scoring)


def _default_sampling(folder: Path, args: EngineArgs) -> dict[str, Any]:
    """Returns the sampling that the model's makers suggest, with the operator's over it."""
    config: dict[str, Any] = {}
    if args.generation_config == "auto":
        config = read_settings(folder, "generation_config.json") | (args.advised_sampling or {})
    overrides = args.override_generation_config or {}
    try:
        SamplingParams(**overrides)
    except pydantic.ValidationError as error:
        [name], problem = error.errors()[0]["loc"], error.errors()[0]["msg"]
        raise StartupError(f"override_generation_config: {name}: {problem}") from None
    return {k: config[k] for k in SUGGESTED_SAMPLING if config.get(k) is not None} | overrides
