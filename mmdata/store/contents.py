"""What a store keeps of each sample."""

from dataclasses import dataclass
from typing import Any

from mmdata.errors import DataError

IMAGE_CHOICES = ("auto", "tiles", "encoded")


@dataclass(frozen=True)
class Contents:
    settings: dict[str, Any]
    description: str

    def builder(self, dataset: Any) -> Any:
        """A dataset of the same kind, whose items go to `ShardWriter.add`."""
        return dataset


def plan_contents(dataset: Any, images: str = "auto") -> Contents:
    if images not in IMAGE_CHOICES:
        raise DataError(f"images must be 'auto', 'tiles' or 'encoded', not {images!r}")
    return Contents({"images": images}, "Samples are stored as they are built.")
