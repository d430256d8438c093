"""Many arrays as one: a column holds their values end to end, and the offsets between them."""

from collections import defaultdict

import torch
import xxhash
from tensordict import TensorDict

from mmdata.errors import StoreError


def bytes_of(values: torch.Tensor) -> memoryview:
    """The memory of a flat, contiguous tensor, also for dtypes that NumPy lacks."""
    return values.view(torch.uint8).numpy().data if len(values) else memoryview(b"")


def tensor_of(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8) if data else torch.empty(0, dtype=torch.uint8)


def join(arrays: list[torch.Tensor]) -> TensorDict:
    offsets = torch.tensor([0, *map(len, arrays)]).cumsum(0)
    return TensorDict({"values": torch.cat(arrays), "offsets": offsets}, batch_size=[])


class ColumnWriter:
    """One column for each dtype, so the number of files depends on neither the samples nor their keys."""

    def __init__(self) -> None:
        self._arrays: dict[str, list[torch.Tensor]] = defaultdict(list)
        self._positions: dict[tuple[str, bytes], int] = {}
        self.n_bytes = 0

    def add(self, tensor: torch.Tensor) -> tuple[str, int]:
        """The column and position of the tensor's values. Values that were added before are not repeated."""
        # A copy, since a transform may reuse its buffer for the next sample.
        values = torch.empty(tensor.numel(), dtype=tensor.dtype)
        values.view(tensor.shape).copy_(tensor.detach())
        column = str(values.dtype).removeprefix("torch.")
        content = (column, xxhash.xxh3_128_digest(bytes_of(values)))
        if content not in self._positions:
            self._positions[content] = len(self._arrays[column])
            self._arrays[column].append(values)
            self.n_bytes += values.nbytes
        return column, self._positions[content]

    def to_tree(self) -> TensorDict:
        return TensorDict({name: join(self._arrays[name]) for name in sorted(self._arrays)}, batch_size=[])


class Column:
    def __init__(self, tree: TensorDict) -> None:
        self._values: torch.Tensor = tree.get("values")
        self._offsets = tree.get("offsets").numpy()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, position: int) -> torch.Tensor:
        """A view of the map. An edit would show in later reads, so copy what is handed out."""
        start, stop = self._offsets[position : position + 2].tolist()
        if not 0 <= start <= stop <= len(self._values):
            raise StoreError(f"the offsets {start} and {stop} do not fit a column of {len(self._values)}")
        return self._values[start:stop]
