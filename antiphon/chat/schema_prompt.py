"""Writes a JSON schema as a form to fill in, which a small model follows better."""

import contextlib
import json
from typing import Any

_MAX_DEPTH = 32


def describe_schema(schema: dict[str, Any]) -> str | None:
    """Returns the form, or None if no field has a description, as the grammar does the rest."""
    followed: set[str] = set()  # each reference once, or a short schema could fill pages
    described = False

    def form(node: Any, depth: int) -> str:
        nonlocal described
        if not isinstance(node, dict) or depth > _MAX_DEPTH:
            return "<value>"
        inner = None
        if isinstance(path := node.get("$ref"), str):
            inner = "<as before>" if path in followed else None
            followed.add(path)
            inner = inner or form(resolve_reference(schema, path), depth + 1)
        elif isinstance(fields := node.get("properties"), dict):
            pairs = (
                f"{prompt_json(name)}: {form(field, depth + 1)}" for name, field in fields.items()
            )
            inner = f"{{{', '.join(pairs)}}}"
        elif isinstance(items := node.get("prefixItems") or node.get("items"), dict | list):
            listed = [items] if isinstance(items, dict) else items
            inner = f"[{', '.join(form(item, depth + 1) for item in listed)}]"
        elif isinstance(parts := node.get("anyOf") or node.get("oneOf") or node.get("allOf"), list):
            inner = " or ".join(form(part, depth + 1) for part in parts)
        elif isinstance(values := node.get("enum"), list):
            inner = " or ".join(map(prompt_json, values))
        if not isinstance(description := node.get("description"), str) or not description:
            return inner or f"<{node.get('type', 'value')}>"
        described = True
        return f"<{description}> {inner}" if inner else f"<{description}>"

    whole = form(schema, 0)
    return whole if described else None


def resolve_reference(schema: Any, path: str) -> Any:
    with contextlib.suppress(KeyError, TypeError):  # the grammar will say what is wrong
        for name in path.split("/")[1:]:
            schema = schema[name]
        return schema
    return None


def prompt_json(value: Any) -> str:
    """Returns JSON as a model writes it, with no character escaped that need not be."""
    return json.dumps(value, ensure_ascii=False)
