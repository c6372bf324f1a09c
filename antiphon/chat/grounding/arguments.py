"""Parses a call's arguments into a tree that knows each value's place, and prunes that tree."""

import json
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

from antiphon.chat.grounding.schemas import ValueSchema

_SCALAR_OR_KEY = re.compile(rb'"(?:[^"\\]|\\.)*"(\s*:)?|-?\d[\d.eE+-]*|true|false|null')


@dataclass(eq=False)
class Argument:
    """A value of a call, or an array or an object of such."""

    name: str  # an item has its array's
    data: Any
    schema: ValueSchema
    span: range = range(0)  # a scalar's bytes in the reply, within any quotes
    children: list["Argument"] = field(default_factory=list)

    @classmethod
    def parse(cls, reply: bytes, span: range, parameters: dict[str, Any]) -> "Argument":
        """Returns the tree of the JSON at this `span` of the reply."""
        scalars: list[re.Match[bytes]] = []

        def numbered(found: re.Match[bytes]) -> bytes:
            scalars.append(found)
            return found[0] if found[1] else b"%d" % (len(scalars) - 1)

        def tree(name: str, node: Any, schema: ValueSchema) -> "Argument":
            if isinstance(node, dict):
                fields = [tree(key, each, schema.field(key)) for key, each in node.items()]
                return cls(name, {each.name: each.data for each in fields}, schema, children=fields)
            if isinstance(node, list):
                items = [tree(name, each, schema.item(at)) for at, each in enumerate(node)]
                return cls(name, [each.data for each in items], schema, children=items)
            data, (start, end) = json.loads(scalars[node][0]), scalars[node].span()
            quote = int(isinstance(data, str))
            return cls(name, data, schema, span[start + quote : end - quote])

        skeleton = json.loads(_SCALAR_OR_KEY.sub(numbered, reply[span.start : span.stop]))
        return tree("", skeleton, ValueSchema([parameters], parameters))

    def values(self) -> Iterator["Argument"]:
        """Yields the scalars in the order of the text, but for empty strings."""
        if self.span:
            yield self
        for child in self.children:
            yield from child.values()

    def prune(self, supported: Container["Argument"], missing: list[str]) -> Any:
        """Returns the data less all that has no support.

        A required value that has neither support nor a fallback stays, and is named in `missing`.
        """

        def is_given(argument: "Argument") -> bool:
            return any(value in supported for value in argument.values())

        if not isinstance(self.data, dict):
            given = [at for at, item in enumerate(self.children) if is_given(item)]
            gaps = set(range(min(self.schema.positional_items, max(given, default=0)))) - {*given}
            if self.children and (gaps or len(given) < self.schema.min_items):
                missing.append(self.name)  # it would be too short, or its items would shift
                return self.data
            kept = [self.children[at].prune(supported, missing) for at in given]
            return kept if self.children else self.data
        fields, required = {}, self.schema.required(self.data)
        for each in self.children:
            if is_given(each):
                fields[each.name] = each.prune(supported, missing)
            elif each.name not in required:
                continue
            elif fallbacks := each.schema.fallbacks:
                fields[each.name] = fallbacks[0]
            elif isinstance(each.data, dict) or each.data == []:
                fields[each.name] = each.prune(supported, missing)
            else:
                fields[each.name] = each.data
                missing.append(each.name)
        return fields
