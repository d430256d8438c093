"""A cache that is bounded in bytes."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class LRUCache:
    """Keeps the values that were used last, up to `max_bytes`, and always the very last. It pickles empty."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._n_bytes = 0
        self._entries: dict[Hashable, tuple[Any, int]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T], size_of: Callable[[T], int]) -> T:
        with self._lock:
            entry = self._entries.get(key)
        if entry is None:
            made = make()
            # The Python objects around a tiny value count too.
            entry = (made, size_of(made) + 4096)
        with self._lock:
            self._n_bytes += entry[1] - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = entry
            while self._n_bytes > self._max_bytes and len(self._entries) > 1:
                self._n_bytes -= self._entries.pop(next(iter(self._entries)))[1]
        value: T = entry[0]
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return LRUCache, (self._max_bytes,)
