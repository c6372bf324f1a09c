"""Structured outputs and tool calls as llguidance grammars."""

import contextlib
import functools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import llguidance
from pydantic_core import from_json

from antiphon.chat.conversation import Conversation, Function
from antiphon.chat.params import StructuredOutputsParams
from antiphon.chat.parser import END_CALL, END_THINK, INTENTS, THINK, ReplyFormat, ToolCallFormat
from antiphon.chat.schema_prompt import prompt_json
from antiphon.chat.tokenizer import Tokenizer
from antiphon.engine.structured.matcher import OVER_LIMITS, Matcher
from antiphon.errors import RequestError

MAX_GRAMMAR_CHARACTERS = 256 * 2**10
MAX_CALLS = 16  # in one reply

# One line, spaced as `json.dumps` spaces it. Left free, a small model can pad without end.
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# Or llguidance spells out, within one step, all the text that must come next: a{1000000000} too.
_NO_FORCING = {"name": "no_forcing", "lark_grammar": '%llguidance {"no_forcing": true}\nstart: ""'}
_ANY = "(?s:.*)"
_WORDS = r"/[^{\s](?s:.*)/"  # text that is not the arguments of a call that missed its label
_UNSUPPORTED_REGEX = r"\(\?<?[=!]|\\[1-9k]"  # llguidance has no look-around or back-references

Parts = list[dict[str, Any]]  # llguidance's named grammars; the first is the whole


def compile_grammar(wanted: StructuredOutputsParams, tokenizer: Tokenizer) -> str:
    """Returns the grammar for the engine, proven to build. This can take a second."""
    grammar = _serialised(wanted, tokenizer)
    if problem := _problem(grammar, tokenizer):
        raise _unusable(problem)
    return grammar


def _serialised(wanted: StructuredOutputsParams, tokenizer: Tokenizer) -> str:
    parts = [*_parts(wanted, tokenizer), _NO_FORCING]
    return _bounded(json.dumps({"grammars": parts}, ensure_ascii=False))


@functools.lru_cache(maxsize=32)  # a batch or a conversation brings the same one again and again
def _problem(grammar: str, tokenizer: Tokenizer) -> str:
    """Returns why the grammar gives no first mask, if it gives none."""
    with contextlib.closing(Matcher(tokenizer.matcher_server, grammar)) as matcher:
        matcher.advance()
        return matcher.receive().error


def reply_grammar(
    conversation: Conversation,
    form: ReplyFormat,
    answer: StructuredOutputsParams | None,
    tokenizer: Tokenizer,
    repeats: Mapping[str, Sequence[str]],
) -> StructuredOutputsParams | None:
    """Returns the grammar of a whole reply: reasoning, then the `answer` or valid tool calls.

    The functions in `repeats` may have only the arguments that it lists.
    """
    thinks = form.may_think or form.prefill == THINK
    if not form.markup and not (answer and thinks):
        return answer
    offered = [f for f in conversation.allowed_functions if repeats.get(f.name, True)]
    if conversation.must_call and not offered:
        offered, repeats = conversation.allowed_functions, {}

    def grammar(functions: Sequence[Function]) -> StructuredOutputsParams:
        lark = _Lark(tokenizer)
        body = lark.embed(_parts(answer, tokenizer)) if answer else None
        if form.markup:
            calls = [_call(lark, form, form.markup, f, repeats.get(f.name)) for f in functions]
            body = _with_calls(lark, conversation, form, form.markup, calls, body)
        reasoning = ""
        if thinks:
            reasoning = f"{lark.until(END_THINK)} /\\n{{1,2}}/?"
            reasoning = (
                reasoning if form.prefill == THINK else f"({lark.literal(THINK)} {reasoning})?"
            )
        return StructuredOutputsParams(grammar=lark.finish(f"{reasoning} ({body})"))

    whole = grammar(offered)
    if offered and _problem(_serialised(whole, tokenizer), tokenizer):
        return grammar(_enforceable(offered, tokenizer))
    return whole


def _enforceable(functions: Sequence[Function], tokenizer: Tokenizer) -> list[Function]:
    """Returns the functions less any patterns that llguidance refuses, or blames a bad schema."""
    lark = _Lark(tokenizer)
    union = lark.finish(" | ".join(lark.embed(_arguments(function)) for function in functions))
    problem = _problem(_serialised(StructuredOutputsParams(grammar=union), tokenizer), tokenizer)
    if not problem:
        return list(functions)
    if half := len(functions) // 2:
        return _enforceable(functions[:half], tokenizer) + _enforceable(functions[half:], tokenizer)
    [function] = functions
    plain = _without_patterns(function.parameters)
    if function.strict or problem == OVER_LIMITS or plain == function.parameters:
        raise _unusable(problem, f"The schema of the tool {function.name}", "tools")
    return _enforceable([function.model_copy(update={"parameters": plain})], tokenizer)


class _Lark:
    """Collects rules and embedded grammars. Each method returns what to write in a rule."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._rules: list[str] = []
        self._embedded: Parts = []

    def rule(self, body: str, *, lazy: bool = False) -> str:
        name = f"rule{len(self._rules)}"
        self._rules.append(f"{name}{'[lazy]' if lazy else ''}: {body}")
        return name

    def terminal(self, body: str) -> str:
        name = f"TEXT{len(self._rules)}"
        self._rules.append(f"{name}: {body}")
        return name

    def literal(self, text: str) -> str:
        token = self._tokenizer.special_token_id(text)
        return json.dumps(text) if token is None else f"<[{token}]>"

    def without(self, marker: str) -> str:
        """Returns some text that does not spell `marker`."""
        return self.terminal(f"/(?s:.+)/ & ~(/{_ANY}/ {json.dumps(marker)} /{_ANY}/)")

    def until(self, marker: str) -> str:
        """Returns any text, up to and with the first `marker`."""
        if self._tokenizer.special_token_id(marker) is None:
            return self.rule(f"/{_ANY}/ {json.dumps(marker)}", lazy=True)
        return f"{self.without(marker)}? {self.literal(marker)}"

    def embed(self, parts: Parts) -> str:
        name = f"embedded{len(self._embedded)}"
        self._embedded += [{**parts[0], "name": name}, *parts[1:]]
        return f"@{name}"

    def finish(self, start: str) -> str:
        lark = "\n".join([f"start: {start}", *self._rules])
        return json.dumps({"grammars": [{"lark_grammar": lark}, *self._embedded]})


def _with_calls(
    lark: _Lark,
    conversation: Conversation,
    form: ReplyFormat,
    markup: ToolCallFormat,
    choices: Sequence[str],
    answer: str | None,
) -> str:
    opening = lark.literal(markup.opening)
    first = "" if form.prefill == markup.opening else opening

    if markup is INTENTS:
        taken = _either(map(markup.heading, form.functions))
        other = lark.terminal(f"/ [A-Za-z_]{{1,24}}\\n/ & ~({taken})")
        text = f"{first} {other} {answer or _WORDS}"
    else:
        text = answer or lark.without(markup.opening)
        if not answer and not conversation.must_call:
            first = lark.until(markup.opening)
    if not choices:
        return text

    call = lark.rule(" | ".join(choices))
    calls = f"{first} {call}"
    if conversation.may_call_many:
        calls += f' ("\\n" {opening} {call}){{0,{MAX_CALLS - 1}}}'
    return calls if conversation.must_call else f"{text} | {calls}"


def _call(
    lark: _Lark,
    form: ReplyFormat,
    markup: ToolCallFormat,
    function: Function,
    only: Sequence[str] | None,
) -> str:
    """Returns the rule for a call after its opening. A line break closes one of `INTENTS`."""
    labels = [label for label, name in form.functions.items() if name == function.name]
    headings = _either(map(markup.heading, labels))
    call = f"({headings}) ({_either(only) if only else lark.embed(_arguments(function))})"
    if markup is INTENTS:
        return call
    return f"{call} {json.dumps(markup.closing.removesuffix(END_CALL))} {lark.literal(END_CALL)}"


def _arguments(function: Function) -> Parts:
    schema = {"type": "object", **function.parameters}
    if not schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
        schema.setdefault("additionalProperties", False)  # or the model invents arguments
    lenient = not function.strict
    schema = _without_patterns(schema, _UNSUPPORTED_REGEX) if lenient else schema
    return _json(schema, lenient=lenient, coerce_one_of=lenient)


def _without_patterns(schema: Any, having: str = "") -> Any:
    if isinstance(schema, list):
        return [_without_patterns(each, having) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept: dict[str, Any] = {}
    for key, value in schema.items():
        if key in ("properties", "$defs") and isinstance(value, dict):  # whose keys are names
            kept[key] = {name: _without_patterns(each, having) for name, each in value.items()}
        elif not (key == "pattern" and re.search(having, str(value))):
            kept[key] = value if key in ("const", "enum") else _without_patterns(value, having)
    if "patternProperties" in kept and re.search(having, str(kept["patternProperties"])):
        del kept["patternProperties"]
        kept["additionalProperties"] = True
    return kept


def _parts(wanted: StructuredOutputsParams, tokenizer: Tokenizer) -> Parts:
    if wanted.json is not None:
        return _json(_object(wanted.json, "The JSON schema"))
    if wanted.json_object:
        return _json({"type": "object"})
    if wanted.structural_tag is not None:
        return _structural(_object(wanted.structural_tag, "structural_tag"), tokenizer)
    if wanted.choice is not None:
        return [{"lark_grammar": f"start: CHOICE\nCHOICE: {_either(wanted.choice)}"}]
    if wanted.regex is not None:
        return _unpacked(llguidance.grammar_from("regex", _bounded(wanted.regex)))
    text = _bounded(wanted.grammar or "")
    try:
        return _unpacked(text if text.startswith("{") else llguidance.grammar_from("grammar", text))
    except (ValueError, RecursionError) as error:
        raise _unusable(str(error)) from None


def _unpacked(grammar: str) -> Parts:
    if not grammar.startswith("{"):
        return [{"lark_grammar": grammar}]
    match _object(grammar, "The grammar"):
        case {"grammars": [dict(), *_] as parts}:
            return list(parts)
    raise _unusable("in JSON, a grammar needs a list of `grammars`")


def _json(schema: dict[str, Any], **options: bool) -> Parts:
    return [{"json_schema": {**schema, "x-guidance": _JSON_STYLE | options}}]


def _structural(tag: dict[str, Any], tokenizer: Tokenizer) -> Parts:
    """Returns a grammar of free text in which each trigger must go on as one of `structures`."""
    lark = _Lark(tokenizer)
    try:
        spans = []
        for structure in tag["structures"]:
            begin, end = structure["begin"], structure["end"]
            [trigger] = [t for t in tag["triggers"] if t and begin.startswith(t)]
            rest = [lark.literal(text) if text else "" for text in (begin[len(trigger) :], end)]
            schema = lark.embed(_json(structure["schema"]))
            spans.append(f"{lark.until(trigger)} {rest[0]} {schema} {rest[1]}")
    except (AttributeError, KeyError, TypeError, ValueError):
        raise _unusable(
            "structural_tag needs `triggers` and `structures`; each structure has a `schema`, "
            "an `end`, and a `begin` that starts with exactly one of the triggers"
        ) from None
    return _unpacked(lark.finish(f"({' | '.join(spans)})* /{_ANY}/"))


def _either(texts: Iterable[str]) -> str:
    return " | ".join(map(prompt_json, texts))


def _object(value: str | dict[str, Any], name: str) -> dict[str, Any]:
    try:
        parsed = from_json(_bounded(value)) if isinstance(value, str) else value
    except RequestError:
        raise
    except ValueError as error:
        raise RequestError(f"{name} is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise RequestError(f"{name} must be a JSON object.")
    return parsed


def _bounded(text: str) -> str:
    if len(text) > MAX_GRAMMAR_CHARACTERS:
        raise _unusable(f"it has {len(text)} characters, and the limit is {MAX_GRAMMAR_CHARACTERS}")
    return text


def _unusable(
    cause: str, what: str = "The schema or grammar", param: str | None = None
) -> RequestError:
    cause = " ".join(cause.split())[:400]
    return RequestError(f"{what} cannot be used: {cause}", code="invalid_grammar", param=param)
