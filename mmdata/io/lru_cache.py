"""A cache that is bounded in bytes."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

T = TypeVar("T")
_ABSENT = object()


class LRUCache:
    """Keeps the most recently used values, up to `max_bytes` but at least one. A pickled copy is empty."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._n_bytes = 0
        self._entries: dict[Hashable, tuple[Any, int]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T], size_of: Callable[[T], int]) -> T:
        if (value := self.peek(key, _ABSENT)) is _ABSENT:
            return self.put(key, made := make(), size_of(made))
        return cast(T, value)

    def peek(self, key: Hashable, default: Any = None) -> Any:
        """Return the key's value, which counts as a use, or `default`."""
        with self._lock:
            if key not in self._entries:
                return default
            entry = self._entries[key] = self._entries.pop(key)
            return entry[0]

    def put(self, key: Hashable, value: T, n_bytes: int) -> T:
        # The Python objects around a tiny value count too.
        n_bytes += 4096
        with self._lock:
            self._n_bytes += n_bytes - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = (value, n_bytes)
            while self._n_bytes > self._max_bytes and len(self._entries) > 1:
                self._n_bytes -= self._entries.pop(next(iter(self._entries)))[1]
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return LRUCache, (self._max_bytes,)
