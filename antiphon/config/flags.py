"""Dataclass fields as the one source of flags, environment variables and keyword options."""

import argparse
import dataclasses
import functools
import json
import os
import re
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from antiphon.errors import StartupError

T = TypeVar("T")

BOOLEANS = {"1": True, "true": True, "yes": True, "on": True}
BOOLEANS |= {"0": False, "false": False, "no": False, "off": False}
_FACTORS = {"k": 10**3, "m": 10**6, "g": 10**9, "K": 2**10, "M": 2**20, "G": 2**30}  # as in vLLM
_type_hints: Any = functools.cache(typing.get_type_hints)  # as each request builds its options


def option(
    default: T,
    help: str,
    *,
    choices: Sequence[object] = (),
    ge: float | None = None,
    le: float | None = None,
    keys: bool = False,
    alias: str | None = None,
) -> T:
    """Declares a field that is also a flag. `check` holds it to its `choices`, `ge` and `le`.

    Of `keys` none may be blank, as it would match a request that brings none. An `alias` is
    another flag for it, which vLLM has.
    """
    metadata = {"help": help, "choices": choices, "ge": ge, "le": le}
    metadata |= {"keys": keys, "alias": alias}
    return dataclasses.field(default=default, metadata=metadata)


def check(settings: Any) -> None:
    """Refuse a value that its option does not allow, and name those that it does."""
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        choices, ge = field.metadata.get("choices"), field.metadata.get("ge")
        if choices and value not in choices:
            allowed = ", ".join(map(str, choices))
            raise StartupError(f"{field.name} cannot be {value!r}; choose from {allowed}")
        if ge is not None and value is not None and not value >= ge:
            raise StartupError(f"{field.name} must be at least {ge}, not {value!r}")
        if (le := field.metadata.get("le")) is not None and value > le:
            raise StartupError(f"{field.name} must be at most {le}, not {value!r}")
        if field.metadata.get("keys") and not all(map(str.strip, value)):
            flag = flag_of(field.name)
            raise StartupError(
                f"{flag} cannot be empty; look at its variable, and for stray commas"
            )


def add_flags(
    parser: argparse.ArgumentParser,
    cls: type,
    *,
    without: Sequence[str] = (),
    env: bool = False,
    common: Sequence[str] = (),
) -> None:
    """Add a flag for each option of `cls` and of the dataclasses nested in it.

    With `env`, a flag such as `--max-num-seqs` defaults to `ANTIPHON_MAX_NUM_SEQS`, once the
    result has been through `read_variables`. Help shows the `common` ones, then a group a class.
    """
    group = functools.cache(lambda owner: parser.add_argument_group(owner.__doc__.rstrip(".")))
    for field, hint, owner in _options(cls):
        if field.name in without:
            continue
        many = typing.get_origin(hint) is tuple
        parse = _parser(hint)
        default = _EnvDefault(field, hint) if env else field.default

        details: dict[str, Any] = {"type": parse}
        if parse is _boolean:
            details = {"action": argparse.BooleanOptionalAction}
        elif many:
            details |= {"nargs": "+", "action": _Collect}
        elif parse is json_object:
            details["action"] = _Collect
        elif choices := field.metadata["choices"]:
            details["metavar"] = "{" + ",".join(map(str, choices)) + "}"
        value = " ".join(map(str, field.default)) if many else field.default  # type: ignore[arg-type]
        shown = "" if value in (None, "") else f" (default: {value})"
        (group(owner) if common and field.name not in common else parser).add_argument(
            *filter(None, [flag_of(field.name), field.metadata["alias"]]),
            default=default,
            help=(field.metadata["help"] + shown).replace("%", "%%"),
            **details,
        )


def read_variables(args: argparse.Namespace) -> argparse.Namespace:
    """Fills in defaults from the environment, late, so that an unused variable stops no command."""
    for name, value in vars(args).items():
        if isinstance(value, _EnvDefault):
            setattr(args, name, _from_environment(value.field, value.hint))
    return args


def build(cls: type[T], values: Mapping[str, Any]) -> T:
    """Make `cls` and its nested dataclasses from flat values, ignoring those of no option."""
    hints = _type_hints(cls)
    arguments: dict[str, Any] = {}
    for field in dataclasses.fields(cls):  # type: ignore[arg-type]
        hint = hints[field.name]
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            arguments[field.name] = build(hint, values)
        elif field.name in values:
            value = values[field.name]
            if value is None and field.metadata.get("keys"):
                raise StartupError(f"{field.name} is None; give a key, or leave the option out")
            if typing.get_origin(hint) is tuple:
                value = (value,) if isinstance(value, str | int) else tuple(value or ())
            arguments[field.name] = value
    return cls(**arguments)


def names(cls: type) -> set[str]:
    """Returns the name of every option of `cls` and of the dataclasses nested in it."""
    return {field.name for field, *_ in _options(cls)}


def check_names(cls: type, values: Mapping[str, Any]) -> None:
    if unknown := sorted(values.keys() - names(cls)):
        raise StartupError(f"unknown options: {', '.join(unknown)}; see `antiphon serve --help`")


def read(cls: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Parses the options from a file of settings, where any value may be text."""
    check_names(cls, options)
    hints = {field.name: hint for field, hint, _ in _options(cls)}
    return {
        name: _parse(name, value, hints[name]) if type(value) is str else value
        for name, value in options.items()
    }


def with_variables(cls: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `options`, with the others that environment variables set."""
    values = dict(options)
    for field, hint, _ in _options(cls):
        if field.name not in options and (value := _from_environment(field, hint)) != field.default:
            values[field.name] = value
    return values


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _from_environment(field: dataclasses.Field[Any], hint: Any) -> Any:
    variable = f"ANTIPHON_{field.name.upper()}"
    text = os.environ.get(variable, "")
    if field.metadata["keys"] and variable in os.environ and not text.strip():
        raise StartupError(f"{variable} is set but empty, as when a key's file is missing")
    if field.name == "api_key" and not text and "VLLM_API_KEY" in os.environ:
        return [os.environ["VLLM_API_KEY"]]  # one key, whatever it holds
    # Kubernetes and Docker describe a service named antiphon as ANTIPHON_PORT=tcp://10.0.0.1:80.
    is_link = field.name == "port" and "://" in text
    return _parse(variable, text, hint) if text and not is_link else field.default


def _parse(name: str, text: str, hint: Any) -> Any:
    parse = _parser(hint)
    try:
        if typing.get_origin(hint) is tuple:
            return [parse(part.strip()) for part in text.split(",")]
        return parse(text)
    except ValueError:
        raise StartupError(f"{name} cannot be {text!r}") from None


def _options(cls: type) -> Iterator[tuple[dataclasses.Field[Any], Any, type]]:
    hints = typing.get_type_hints(cls)
    for field in dataclasses.fields(cls):
        hint = hints[field.name]
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            yield from _options(hint)
        elif "help" in field.metadata:
            yield field, hint, cls


def _parser(hint: Any) -> Callable[[str], Any]:
    if typing.Literal["auto"] in typing.get_args(hint):
        return integer_or_auto
    if typing.get_origin(hint) in (tuple, types.UnionType):
        hint = typing.get_args(hint)[0]
    parsers: dict[Any, Callable[[str], Any]] = {bool: _boolean, int: integer, dict: json_object}
    return parsers.get(typing.get_origin(hint) or hint, hint)


def integer(text: str) -> int:
    """Parses an integer that may have one of vLLM's suffixes, as in 32k and 4G."""
    if scaled := re.fullmatch(r"(\d+(?:\.\d+)?)([kmgKMG])", text):
        return round(float(scaled[1]) * _FACTORS[scaled[2]])
    return int(text)


def integer_or_auto(text: str) -> int | str:
    return text if text == "auto" else integer(text)


def json_object(text: str) -> dict[str, Any]:
    if not isinstance(value := json.loads(text), dict):
        raise ValueError(text)
    return value


def _boolean(text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise ValueError(text)
    return BOOLEANS[text.lower()]


@dataclasses.dataclass
class _EnvDefault:
    """The default of a flag whose environment variable is yet to be read."""

    field: dataclasses.Field[Any]
    hint: Any


class _Collect(argparse.Action):
    """Repeats of a list or a JSON object add up, and together they replace the default."""

    def __call__(
        self, parser: Any, namespace: Any, values: Any, option_string: str | None = None
    ) -> None:
        earlier = getattr(namespace, self.dest)
        if earlier is not self.default:
            values = earlier | values if isinstance(values, dict) else earlier + values
        setattr(namespace, self.dest, values)
