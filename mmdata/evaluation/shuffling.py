"""Choosing, for each image or mesh of the held-out rows, one that really differs."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

# A row, and a position among its media.
Place = tuple[int, int]


class MediaShuffle:
    """Collects the images, or the meshes, of all rows. Equal ones are identified by their first place."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, int], Place] = {}
        self._distinct: dict[str, list[Place]] = defaultdict(list)
        self._of_row: dict[int, list[tuple[int, str, Place]]] = defaultdict(list)

    def add(self, place: Place, form: str, digests: Iterable[int]) -> None:
        """Register an image or mesh. Swaps stay within a `form`, so that rendered views replace views."""
        keys = [(form, digest) for digest in digests]
        first = next((self._first[key] for key in keys if key in self._first), place)
        for key in keys:
            self._first.setdefault(key, first)
        if first == place:
            self._distinct[form].append(place)
        self._of_row[place[0]].append((place[1], form, first))

    @property
    def n_rows(self) -> int:
        """How many rows have such media."""
        return len(self._of_row)

    def donors(self, seed: int) -> dict[int, dict[int, Place]]:
        """Choose a replacement's place for each row and position. Rows that cannot change are left out.

        Each is drawn at random. Where rows share an image, a permutation could give a row its own image back.
        """
        rng = np.random.default_rng(seed)
        donors: dict[int, dict[int, Place]] = defaultdict(dict)
        for row, media in self._of_row.items():
            for position, form, first in media:
                choices = self._distinct[form]
                own = {other for _, other_form, other in media if other_form == form}
                avoided = own if len(own) < len(choices) else {first}
                if len(choices) > 1:
                    while (donor := choices[rng.integers(len(choices))]) in avoided:
                        pass
                    donors[row][position] = donor
        return dict(donors)
