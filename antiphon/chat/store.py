"""Keeps in memory, within a bound, what callers may ask for again."""

from collections import Counter
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class _Entry(NamedTuple, Generic[T]):
    tenant: str
    value: T
    size: int


class TenantStore(Generic[T]):
    """An LRU cache that evicts from the tenant who holds the most bytes."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._entries: dict[str, _Entry[T]] = {}  # by last use
        self._bytes: Counter[str] = Counter()  # by tenant

    def get(self, tenant: str, id: str) -> T | None:
        if (entry := self._entries.get(id)) is None or entry.tenant != tenant:
            return None
        self._entries[id] = self._entries.pop(id)
        return entry.value

    def put(self, tenant: str, id: str, value: T, size: int) -> None:
        """Stores a value. One of size 0 is never evicted."""
        self.delete(id)
        if size > self._max_bytes:
            return
        self._entries[id] = _Entry(tenant, value, size)
        self._bytes[tenant] += size
        while self._bytes.total() > self._max_bytes:
            [(largest, _)] = self._bytes.most_common(1)
            owned = (id for id, e in self._entries.items() if e.size and e.tenant == largest)
            self.delete(next(owned))

    def delete(self, id: str) -> None:
        if entry := self._entries.pop(id, None):
            self._bytes[entry.tenant] -= entry.size
