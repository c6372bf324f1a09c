"""Reads what a JSON schema says about one place in a call's arguments."""

from collections.abc import Iterable
from typing import Any

from antiphon.chat.schema_prompt import resolve_reference


class ValueSchema:
    """Holds the schemas that may apply at one place, with references and unions unfolded."""

    def __init__(self, schemas: Iterable[Any], root: Any) -> None:
        self._root = root
        self._schemas: list[dict[str, Any]] = []
        pending, seen = list(schemas), set()
        while pending:
            if isinstance(schema := pending.pop(), dict) and id(schema) not in seen:
                seen.add(id(schema))
                self._schemas.append(schema)
                if isinstance(reference := schema.get("$ref"), str):
                    pending.append(resolve_reference(root, reference))
                for keyword in ("allOf", "anyOf", "oneOf"):
                    pending += _listed(schema.get(keyword))

    def field(self, name: str) -> "ValueSchema":
        return ValueSchema(
            (fields.get(name) for fields in self._all("properties", dict)), self._root
        )

    def item(self, index: int) -> "ValueSchema":
        placed = [each[index] for each in self._all("prefixItems", list) if index < len(each)]
        return ValueSchema(placed or self._all("items", dict), self._root)

    @property
    def min_items(self) -> int:
        return max(self._all("minItems", int), default=0)

    @property
    def positional_items(self) -> int:
        return max(map(len, self._all("prefixItems", list)), default=0)

    def required(self, given: Iterable[str]) -> set[str]:
        """Returns the fields that are required by the alternatives which the `given` ones meet."""
        names = list(given)
        met = (each for each in self._all("required", list) if all(n in names for n in each))
        return {name for each in met for name in each}

    @property
    def options(self) -> list[Any]:
        """Returns the values of an enumeration or a boolean, and none for an open type."""
        listed = [value for values in self._all("enum", list) for value in values]
        listed += self._all("const")
        options = listed or ([True, False] if self._has_type("boolean") else [])
        return [value for value in options if value is not None]

    @property
    def fallbacks(self) -> list[Any]:
        """Returns what may stand here although nobody has given it, best first."""
        null = [None] if self._has_type("null") else []
        # Pydantic writes `name: str = None` as a string whose default is null.
        is_typed = bool(self._all("type"))
        defaults = [each for each in self._all("default") if each is not None or not is_typed]
        return [*defaults, *null, *(self.options if len(self.options) == 1 else ())]

    def _has_type(self, name: str) -> bool:
        return any(name in _listed(kind) for kind in self._all("type"))

    def _all(self, keyword: str, kind: type = object) -> list[Any]:
        found = (schema[keyword] for schema in self._schemas if keyword in schema)
        return [value for value in found if isinstance(value, kind)]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
