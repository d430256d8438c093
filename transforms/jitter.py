"""A mesh transform: noise on the points, as a scanner adds."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Jitter:
    """Moves each coordinate by normal noise of standard deviation `sigma`."""

    sigma: float = 0.01
    # Asks for a generator that depends only on the seed, the epoch and the row.
    random = True

    def __call__(self, mesh, rng):
        noise = torch.from_numpy(rng.normal(0, self.sigma, mesh.points.shape)).to(mesh.points)
        return mesh.replace(points=mesh.points + noise)
