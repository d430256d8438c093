"""What a sampler may ask of a store."""

from abc import ABC, abstractmethod
from collections.abc import Sequence


class Sharded(ABC):
    """A dataset whose samples lie in shards, one after another."""

    @property
    @abstractmethod
    def shard_lengths(self) -> list[int]:
        """The number of samples in each shard."""

    @property
    @abstractmethod
    def shard_names(self) -> list[str]:
        """The checksum of each shard."""

    @property
    @abstractmethod
    def uses_cache(self) -> bool:
        """Whether shards are fetched into a cache before they are read."""

    @abstractmethod
    def fetch_ahead(self, shards: Sequence[int], share: float = 1) -> None:
        """Keep or start to fetch the first of these shards, as far as they fit this share of the cache."""
