"""Checks at the start that a library still has the private parts that Antiphon relies on.

A renamed attribute or a method that is no longer called would otherwise switch off a drain or a
limit without any error. pyproject.toml pins the minor version of each such library.
"""

import importlib.metadata
import operator

from antiphon.errors import StartupError


def require_internals(library: str, owner: object, *names: str) -> None:
    """Raises `StartupError` unless `owner` has each of these attributes, which may be dotted."""
    for name in names:
        try:
            operator.attrgetter(name)(owner)
        except AttributeError:
            label = getattr(owner, "__name__", type(owner).__name__)
            raise StartupError(
                f"{library} {importlib.metadata.version(library)} has no {label}.{name}, which "
                f"Antiphon relies on. Install Antiphon again, to get a {library} that it supports."
            ) from None
