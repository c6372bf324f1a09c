"""A YAML file that knows the line of each value, so that a mistake can name it."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pydantic
import yaml

from antiphon.errors import RequestError, StartupError

Keys = tuple[str | int, ...]  # the way to a value

# Any other plain value stays text. YAML would make false of the language `no`, and 8 of 010.
_JSON_LITERAL = re.compile(r"true|false|-?(0|[1-9]\d*)(\.\d+)?")
_MAX_VALUES = 100_000  # which a few aliases could exceed


class YamlDocument:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[Keys, int] = {(): 1}
        try:
            root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
            if not isinstance(root, yaml.MappingNode):
                raise self.mistake((), "it must hold lines such as `greeting: Hello.`")
            self.data: dict[str, Any] = self._read(root, ())
        except yaml.MarkedYAMLError as error:
            # A scanner fails after the text that is at fault, such as a quote that is never closed.
            is_late = isinstance(error, yaml.scanner.ScannerError) and error.context_mark
            mark = error.context_mark if is_late else error.problem_mark
            self.lines[()] = mark.line + 1 if mark else 1
            cause = ", ".join(filter(None, [error.context, error.problem]))
            advice = "Use plain spaces, and quote any text that has a colon."
            raise self.mistake((), f"this is not YAML ({cause}). {advice}") from None
        except yaml.reader.ReaderError as error:
            self.lines[()] += path.read_bytes()[: error.position].count(b"\n")
            raise self.mistake((), "this is not text in UTF-8") from None
        except (OSError, RecursionError) as error:
            cause = getattr(error, "strerror", "it is nested without end")
            raise StartupError(f"{path}: {cause}") from None

    def where(self, keys: Sequence[str | int]) -> str:
        """Name the file and the line of a value. Keys that the file lacks are passed over."""
        found: Keys = ()
        for key in keys:
            found = (*found, key) if (*found, key) in self.lines else found
        return f"{self.path}, line {self.lines[found]}"

    def mistake(self, keys: Sequence[str | int], message: str) -> StartupError:
        return StartupError(f"{self.where(keys)}: {message}")

    @contextlib.contextmanager
    def checking(self, *keys: str | int) -> Iterator[None]:
        """Turn a failed check of the value at `keys` into a mistake that names its line."""
        try:
            yield
        except pydantic.ValidationError as error:
            problem = max(error.errors(include_input=False), key=lambda each: len(each["loc"]))
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                message = "There is no such setting"
            # Pydantic puts the names of a union's types among those of the fields.
            at = [*keys, *(key for key in problem["loc"] if not re.search(r"^[A-Z]|\[", str(key)))]
            name = next((f"{key}: " for key in reversed(at) if isinstance(key, str)), "")
            # A check of a whole group begins its message with the field at fault.
            raise self.mistake([*at, message.split()[0]], name + message) from None
        except RequestError as error:
            name = (error.param or "").rpartition(".")[2]
            named = (each for each in self.lines if each[-1:] == (name,))
            raise self.mistake(next(named, keys), str(error)) from None

    def _read(self, node: yaml.Node, keys: Keys) -> Any:
        if len(self.lines) > _MAX_VALUES:
            raise self.mistake(keys[:1], "there are too many values")
        if isinstance(node, yaml.ScalarNode):
            if node.tag.endswith(":null"):
                return None
            is_literal = not node.style and _JSON_LITERAL.fullmatch(node.value)
            return json.loads(node.value) if is_literal else node.value
        is_list, values = isinstance(node, yaml.SequenceNode), {}
        for index, entry in enumerate(node.value):
            head, value = (entry, entry) if is_list else entry
            if not (is_list or isinstance(head, yaml.ScalarNode)):
                raise self.mistake(keys, "text that begins with {{ needs quotes around it")
            key = index if is_list else head.value
            self.lines[*keys, key] = head.start_mark.line + 1
            if key in values:
                raise self.mistake((*keys, key), f"{key} is repeated")
            values[key] = self._read(value, (*keys, key))
        return list(values.values()) if is_list else values
