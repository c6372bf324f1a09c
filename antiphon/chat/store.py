"""What callers may ask for again, kept in memory within a bound."""

from collections import Counter
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class _Kept(NamedTuple, Generic[T]):
    tenant: str
    value: T
    size: int


class TenantStore(Generic[T]):
    """When it is full, the tenant who holds most loses what was used longest ago."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._kept: dict[str, _Kept[T]] = {}  # by last use
        self._bytes: Counter[str] = Counter()  # by tenant

    def get(self, tenant: str, id: str) -> T | None:
        if (kept := self._kept.get(id)) is None or kept.tenant != tenant:
            return None
        self._kept[id] = self._kept.pop(id)
        return kept.value

    def put(self, tenant: str, id: str, value: T, size: int) -> None:
        """What has no size is never dropped for room."""
        self.forget(id)
        if size > self._most_bytes:
            return
        self._kept[id] = _Kept(tenant, value, size)
        self._bytes[tenant] += size
        while self._bytes.total() > self._most_bytes:
            [(most, _)] = self._bytes.most_common(1)
            self.forget(next(id for id, k in self._kept.items() if k.size and k.tenant == most))

    def forget(self, id: str) -> None:
        if kept := self._kept.pop(id, None):
            self._bytes[kept.tenant] -= kept.size
